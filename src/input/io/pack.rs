//! Opens the tar archives that `trace pack` makes: a manifest, a recording, and the binaries and
//! other files that go with it.
//!
//! Binaries have to be mapped into memory, so the members of a pack are copied to temporary files.
//! Which of them a report will use is not known yet, so all are copied in one pass, as long as they
//! take little room for the size of the pack. That holds for real binaries. A member beyond that
//! budget is copied only if it is asked for, by reading the pack again.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::Mmap;

use super::decompress::decode;
use super::origin::{Origin, ReadProgress, file_source, temp_file_error};
use super::source::ByteWindow;
use crate::diagnostics::{Error, Result};
use crate::model::{Map, PackManifest, PackedFile, PackedFiles};

/// How many bytes [`is_pack`] needs.
pub const HEAD_BYTES: usize = 512;
const MAX_MANIFEST_BYTES: u64 = 16 << 20;
/// The limit on a member's name and tar's other headers for it.
const MAX_HEADER_BYTES: u64 = 64 << 10;
/// The limit on the names of all members together. Each counts [`BYTES_PER_ENTRY`] more, for its
/// entry in the index.
const MAX_INDEX_BYTES: usize = 64 << 20;
const BYTES_PER_ENTRY: usize = 128;
/// The budget for members that nothing has asked for yet is this many bytes, and [`ROOM_PER_BYTE`]
/// more for each byte of the pack.
const FREE_ROOM: u64 = 16 << 20;
const ROOM_PER_BYTE: u64 = 16;
/// Replaces [`ROOM_PER_BYTE`] for a pipe. A pipe cannot be read again, so a pack that exceeds this
/// budget is refused.
const ROOM_PER_PIPED_BYTE: u64 = 256;

/// A pack's recording, and the other files that came with it.
pub struct OpenedPack {
    pub recording: Origin,
    pub files: Arc<PackedFiles>,
}

/// Where a pack's bytes come from, before they are decompressed.
#[derive(Clone, Copy)]
pub enum PackSupply<'a> {
    File(&'a Arc<File>),
    /// A stream of unknown size. The progress counter says how many bytes have arrived.
    Pipe(&'a ReadProgress),
}

/// Whether `head` is the start of a tar archive whose first member is our manifest.
pub fn is_pack(head: &[u8]) -> bool {
    let is_tar = head.get(257..262) == Some(b"ustar");
    is_tar
        && head
            .strip_prefix(PackManifest::NAME.as_bytes())
            .is_some_and(|rest| rest.starts_with(b"\0"))
}

/// Copies the pack in `source` to two anonymous temporary files: one for its recording, and one for
/// all the other members.
pub fn unpack(source: &mut ByteWindow, supply: PackSupply<'_>, name: &str) -> Result<OpenedPack> {
    let outcome = read_archive(source, supply, name);
    // The compression's checksum comes last, so damage may show only at the very end.
    source.skip(u64::MAX);
    match source.damage() {
        Some(damage) => Err(damaged(damage)),
        None => outcome,
    }
}

/// The refusal of a pack that `cause`, an error or some words of ours, shows to be damaged.
fn damaged(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::input("the pack is truncated or damaged").caused_by(cause)
}

/// Fails once `allowance` bytes have been read. This keeps the tar crate from reading a name of any
/// length into memory.
struct LimitedReader<'a> {
    source: &'a mut ByteWindow,
    allowance: &'a Cell<u64>,
}

impl Read for LimitedReader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.allowance.get() == 0 {
            return Err(io::Error::other(format!(
                "a file's headers are over the limit of {} KiB",
                MAX_HEADER_BYTES >> 10
            )));
        }
        let count = self.source.take(self.allowance.get()).read(into)?;
        self.allowance.set(self.allowance.get() - count as u64);
        Ok(count)
    }
}

fn read_archive(source: &mut ByteWindow, supply: PackSupply<'_>, name: &str) -> Result<OpenedPack> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = tar::Archive::new(LimitedReader {
        source,
        allowance: &allowance,
    });
    let mut manifest: Option<PackManifest> = None;
    let mut recording = None;
    let mut store = MemberStore::new(supply)?;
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
                recording = Some(copy_to_temp_file(&mut entry, size, &path)?)
            }
            Some(_) => store.add(&mut entry, &path, offset, size)?,
        }
        io::copy(&mut entry, &mut io::sink()).map_err(damaged)?;
        allowance.set(MAX_HEADER_BYTES);
    }
    let manifest = manifest.ok_or_else(|| damaged("it is empty"))?;
    // If the pack was cut between two members, the only sign is that the second of tar's two
    // closing blocks is missing.
    if source.peek(HEAD_BYTES).len() < HEAD_BYTES {
        return Err(damaged("it stops before its end"));
    }
    let recording = recording
        .ok_or_else(|| damaged(format!("it lacks its recording, '{}'", manifest.recording)))?;
    Ok(OpenedPack {
        recording: Origin::Spooled(name.to_owned(), Arc::new(recording)),
        files: Arc::new(PackedFiles {
            base: name.into(),
            manifest,
            contents: map(&store.file)?,
            index: store.index,
        }),
    })
}

/// Collects the members of a pack other than its recording, end to end in one temporary file.
struct MemberStore<'a> {
    supply: PackSupply<'a>,
    file: File,
    index: Map<String, PackedFile>,
    /// About how much memory the index takes.
    index_bytes: usize,
}

impl<'a> MemberStore<'a> {
    fn new(supply: PackSupply<'a>) -> Result<Self> {
        Ok(Self {
            supply,
            file: tempfile::tempfile().map_err(temp_file_error)?,
            index: Map::default(),
            index_bytes: 0,
        })
    }

    /// Adds the member at `offset` in the archive. One that does not fit the budget is left unread,
    /// to be copied on demand.
    fn add(&mut self, entry: &mut impl Read, path: &str, offset: u64, size: u64) -> Result<()> {
        self.index_bytes += path.len() + BYTES_PER_ENTRY;
        if self.index_bytes > MAX_INDEX_BYTES {
            return Err(Error::input(format!(
                "the pack's list of files is over the limit of {} MiB",
                MAX_INDEX_BYTES >> 20
            )));
        }
        let start = self.file.stream_position().map_err(temp_file_error)?;
        let key = PackedFiles::key("", path);
        match self.supply {
            PackSupply::File(pack) => {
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
            PackSupply::Pipe(progress) => self.copy_from_pipe(entry, size, path, progress)?,
        }
        self.index.insert(
            key,
            PackedFile::Copied(start as usize..(start + size) as usize),
        );
        // Pad each member, since parsers of binaries expect them to be aligned.
        self.file
            .write_all(&[0; 16][size as usize % 16..])
            .map_err(temp_file_error)
    }

    /// Copies a member in steps, and checks before each that the pack is within its budget.
    fn copy_from_pipe(
        &mut self,
        entry: &mut impl Read,
        size: u64,
        path: &str,
        progress: &ReadProgress,
    ) -> Result<()> {
        for copied in (0..size).step_by(FREE_ROOM as usize) {
            let room = FREE_ROOM + ROOM_PER_PIPED_BYTE * progress.done.load(Relaxed);
            if self.file.stream_position().map_err(temp_file_error)? > room {
                return Err(Error::input(format!(
                    "at '{path}', the pack has grown past the limit for a pipe, which is \
                     {ROOM_PER_PIPED_BYTE} times its size; give it as a file"
                )));
            }
            copy(entry, FREE_ROOM.min(size - copied), &mut self.file, path)?;
        }
        Ok(())
    }
}

/// Maps the `size` bytes at `offset` in the archive that `pack` decompresses to.
fn read_again(pack: &Arc<File>, offset: u64, size: u64) -> Result<Arc<Mmap>> {
    let (mut source, _) = decode(file_source(pack, 0, &Arc::default()))?;
    source.skip(offset);
    map(&copy_to_temp_file(&mut source, size, "a file")?)
}

/// Maps one of our temporary files into memory.
fn map(temporary: &File) -> Result<Arc<Mmap>> {
    // SAFETY: the file has no name, so nothing else can change it, and we do not.
    unsafe { Mmap::map(temporary) }
        .map(Arc::new)
        .map_err(temp_file_error)
}

/// Parses the manifest. Its version is checked first, since a later one may have other fields.
fn read_manifest(entry: impl Read) -> Result<PackManifest> {
    let unreadable = |error| damaged(PackManifest::NAME).caused_by(error);
    let manifest: serde_json::Value =
        serde_json::from_reader(entry.take(MAX_MANIFEST_BYTES)).map_err(unreadable)?;
    if let Some(version) = manifest["version"]
        .as_u64()
        .filter(|&version| version != u64::from(PackManifest::VERSION))
    {
        let known = PackManifest::VERSION;
        return Err(Error::input(format!(
            "the pack is of version {version}, and this trace reads only {known}; update it"
        )));
    }
    serde_json::from_value(manifest).map_err(unreadable)
}

/// Copies a member to a temporary file of its own.
fn copy_to_temp_file(entry: &mut impl Read, size: u64, path: &str) -> Result<File> {
    let mut file = tempfile::tempfile().map_err(temp_file_error)?;
    copy(entry, size, &mut file, path).map(|()| file)
}

/// Appends `size` bytes of `entry` to `file`. `path` names the member in messages.
fn copy(entry: &mut impl Read, size: u64, file: &mut File, path: &str) -> Result<()> {
    let mut buffered = io::BufWriter::with_capacity(1 << 18, file);
    // An error here is taken to be in writing. Damage to the pack is reported by `unpack`.
    let copied = io::copy(&mut entry.take(size), &mut buffered).map_err(temp_file_error)?;
    buffered.flush().map_err(temp_file_error)?;
    if copied < size {
        Err(damaged(format!("it stops inside '{path}'")))
    } else {
        Ok(())
    }
}
