//! Opens the archives that `trace pack` makes.
//!
//! Binaries have to be mapped, so a pack's files are copied to temporary ones. Which of them a report uses is known only
//! later. They are all copied in one pass while that takes little room for the pack's size, as it does with real binaries.
//! A file beyond that is copied only if it is asked for, by reading the pack again.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::Mmap;

use super::decompress::unwrap;
use super::origin::{Origin, Progress, file_source, no_room};
use super::source::ByteWindow;
use crate::diagnostics::{Error, Result};
use crate::model::{Manifest, Map, PackedFile, PackedFiles};

/// How many bytes [`is_pack`] needs.
pub const HEAD_BYTES: usize = 512;
const LARGEST_MANIFEST: u64 = 16 << 20;
/// The most that a file's name and tar's other headers for it may take.
const LARGEST_HEADERS: u64 = 64 << 10;
/// The most that the names of all files may take, each with [`BYTES_PER_ENTRY`] more for its place in the index.
const LARGEST_INDEX: usize = 64 << 20;
const BYTES_PER_ENTRY: usize = 128;
/// The room for files that nothing has asked for yet: this much, and so many times the size of the pack.
const FREE_ROOM: u64 = 16 << 20;
const ROOM_PER_BYTE: u64 = 16;
/// A pipe cannot be read again, so more than this is refused.
const ROOM_PER_PIPED_BYTE: u64 = 256;

pub struct Unpacked {
    pub recording: Origin,
    pub files: Arc<PackedFiles>,
}

/// Where a pack's bytes come from, before they are decompressed.
#[derive(Clone, Copy)]
pub enum Supply<'a> {
    File(&'a Arc<File>),
    /// With the count of the bytes that have come.
    Pipe(&'a Progress),
}

pub fn is_pack(head: &[u8]) -> bool {
    let is_tar = head.get(257..262) == Some(b"ustar");
    is_tar
        && head
            .strip_prefix(Manifest::NAME.as_bytes())
            .is_some_and(|rest| rest.starts_with(b"\0"))
}

/// Copies the pack in `source` to two temporary files without names: one for its recording, and one for the rest.
pub fn unpack(source: &mut ByteWindow, supply: Supply<'_>, name: &str) -> Result<Unpacked> {
    let outcome = read_archive(source, supply, name);
    // A checksum comes last.
    source.skip(u64::MAX);
    match source.damage() {
        Some(damage) => Err(damaged(damage)),
        None => outcome,
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("the pack is truncated or damaged: {cause}"))
}

/// Keeps tar from reading a name of any length into memory.
struct Rationed<'a> {
    source: &'a mut ByteWindow,
    allowance: &'a Cell<u64>,
}

impl Read for Rationed<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.allowance.get() == 0 {
            return Err(io::Error::other(format!(
                "a file's headers are over the limit of {} KiB",
                LARGEST_HEADERS >> 10
            )));
        }
        let count = self.source.take(self.allowance.get()).read(into)?;
        self.allowance.set(self.allowance.get() - count as u64);
        Ok(count)
    }
}

fn read_archive(source: &mut ByteWindow, supply: Supply<'_>, name: &str) -> Result<Unpacked> {
    let allowance = Cell::new(LARGEST_HEADERS);
    let mut archive = tar::Archive::new(Rationed {
        source,
        allowance: &allowance,
    });
    let mut manifest: Option<Manifest> = None;
    let mut recording = None;
    let mut store = Store::new(supply)?;
    for entry in archive.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        allowance.set(u64::MAX);
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let (kind, size, offset) = (
            entry.header().entry_type(),
            entry.size(),
            entry.raw_file_position(),
        );
        match &manifest {
            None => manifest = Some(read_manifest(&mut entry)?),
            Some(_) if kind.is_dir() => {}
            Some(_)
                if !kind.is_file()
                    || path.starts_with('/')
                    || path.split('/').any(|part| part == "..") =>
            {
                return Err(Error::input(format!(
                    "the pack has '{path}', which is no plain file inside it"
                )));
            }
            Some(manifest) if path == manifest.recording => {
                recording = Some(copy_apart(&mut entry, size, &path)?)
            }
            Some(_) => store.add(&mut entry, &path, offset, size)?,
        }
        io::copy(&mut entry, &mut io::sink()).map_err(damaged)?;
        allowance.set(LARGEST_HEADERS);
    }
    let manifest = manifest.ok_or_else(|| damaged("it is empty"))?;
    // Between two files, only the lack of the second of the closing blocks shows a cut.
    if source.peek(HEAD_BYTES).len() < HEAD_BYTES {
        return Err(damaged("it stops before its end"));
    }
    let recording = recording
        .ok_or_else(|| damaged(format!("it lacks its recording, '{}'", manifest.recording)))?;
    Ok(Unpacked {
        recording: Origin::Spooled(name.to_owned(), Arc::new(recording)),
        files: Arc::new(PackedFiles {
            base: name.into(),
            manifest,
            contents: map(&store.file)?,
            index: store.index,
        }),
    })
}

/// The files of a pack other than its recording, as they are read.
struct Store<'a> {
    supply: Supply<'a>,
    file: File,
    index: Map<String, PackedFile>,
    index_bytes: usize,
}

impl<'a> Store<'a> {
    fn new(supply: Supply<'a>) -> Result<Self> {
        Ok(Self {
            supply,
            file: tempfile::tempfile().map_err(no_room)?,
            index: Map::default(),
            index_bytes: 0,
        })
    }

    /// Takes the file at `offset` in the archive. It is left unread if it is put off.
    fn add(&mut self, entry: &mut impl Read, path: &str, offset: u64, size: u64) -> Result<()> {
        self.index_bytes += path.len() + BYTES_PER_ENTRY;
        if self.index_bytes > LARGEST_INDEX {
            return Err(Error::input(format!(
                "the pack's list of files is over the limit of {} MiB",
                LARGEST_INDEX >> 20
            )));
        }
        let start = self.file.stream_position().map_err(no_room)?;
        let key = PackedFiles::key("", path);
        match self.supply {
            Supply::File(pack) => {
                let room =
                    FREE_ROOM + ROOM_PER_BYTE * pack.metadata().map_err(Error::input_from)?.len();
                if start.saturating_add(size) > room {
                    let pack = pack.clone();
                    self.index.insert(
                        key,
                        PackedFile::on_demand(move || read_again(&pack, offset, size).ok()),
                    );
                    return Ok(());
                }
                copy(entry, size, &mut self.file, path)?;
            }
            Supply::Pipe(progress) => self.copy_from_pipe(entry, size, path, progress)?,
        }
        self.index.insert(
            key,
            PackedFile::Copied(start as usize..(start + size) as usize),
        );
        // Readers of binaries expect them to be aligned.
        self.file
            .write_all(&[0; 16][size as usize % 16..])
            .map_err(no_room)
    }

    fn copy_from_pipe(
        &mut self,
        entry: &mut impl Read,
        size: u64,
        path: &str,
        progress: &Progress,
    ) -> Result<()> {
        for copied in (0..size).step_by(FREE_ROOM as usize) {
            let room = FREE_ROOM + ROOM_PER_PIPED_BYTE * progress.done.load(Relaxed);
            if self.file.stream_position().map_err(no_room)? > room {
                return Err(Error::input(format!(
                    "at '{path}', the pack has grown past the limit for a pipe, which is {ROOM_PER_PIPED_BYTE} times its \
                     size; give it as a file"
                )));
            }
            copy(entry, FREE_ROOM.min(size - copied), &mut self.file, path)?;
        }
        Ok(())
    }
}

/// The `size` bytes at `offset` in the archive that `pack` decompresses to.
fn read_again(pack: &Arc<File>, offset: u64, size: u64) -> Result<Arc<Mmap>> {
    let (mut source, _) = unwrap(file_source(pack, 0, &Arc::default()))?;
    source.skip(offset);
    map(&copy_apart(&mut source, size, "a file")?)
}

fn map(temporary: &File) -> Result<Arc<Mmap>> {
    // SAFETY: the file has no name, so nothing else can change it, and we do not.
    unsafe { Mmap::map(temporary) }
        .map(Arc::new)
        .map_err(no_room)
}

fn read_manifest(entry: impl Read) -> Result<Manifest> {
    let unreadable = |error| damaged(format!("{}: {error}", Manifest::NAME));
    let manifest: serde_json::Value =
        serde_json::from_reader(entry.take(LARGEST_MANIFEST)).map_err(unreadable)?;
    if let Some(version) = manifest["version"]
        .as_u64()
        .filter(|&version| version != u64::from(Manifest::VERSION))
    {
        let known = Manifest::VERSION;
        return Err(Error::input(format!(
            "the pack is of version {version}, and this trace reads only {known}; update it"
        )));
    }
    serde_json::from_value(manifest).map_err(unreadable)
}

/// Copies to a temporary file of its own.
fn copy_apart(entry: &mut impl Read, size: u64, path: &str) -> Result<File> {
    let mut file = tempfile::tempfile().map_err(no_room)?;
    copy(entry, size, &mut file, path).map(|()| file)
}

fn copy(entry: &mut impl Read, size: u64, file: &mut File, path: &str) -> Result<()> {
    let mut buffered = io::BufWriter::with_capacity(1 << 18, file);
    // A source never fails; it ends early, and says why afterwards.
    let copied = io::copy(&mut entry.take(size), &mut buffered).map_err(no_room)?;
    buffered.flush().map_err(no_room)?;
    if copied < size {
        Err(damaged(format!("it stops inside '{path}'")))
    } else {
        Ok(())
    }
}
