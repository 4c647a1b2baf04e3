//! Opens the archives that `trace pack` makes.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::Arc;

use super::origin::{Origin, no_room};
use super::source::Source;
use crate::model::{Error, Manifest, Map, PackedFiles, Result};

/// How many bytes [`is_pack`] needs.
pub const HEAD_BYTES: usize = 512;
const LARGEST_MANIFEST: u64 = 16 << 20;

pub struct Unpacked {
    pub recording: Origin,
    pub files: Arc<PackedFiles>,
}

pub fn is_pack(head: &[u8]) -> bool {
    let is_tar = head.get(257..262) == Some(b"ustar");
    is_tar && head.strip_prefix(Manifest::NAME.as_bytes()).is_some_and(|rest| rest.starts_with(b"\0"))
}

/// Copies the pack in `source` to two temporary files without names: one for its recording, and one for all the rest.
pub fn unpack(source: &mut Source, name: &str) -> Result<Unpacked> {
    let outcome = read_archive(source, name);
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

fn read_archive(source: &mut Source, name: &str) -> Result<Unpacked> {
    let mut archive = tar::Archive::new(&mut *source);
    let mut entries = archive.entries().map_err(damaged)?;
    let manifest = read_manifest(entries.next().ok_or_else(|| damaged("it is empty"))?.map_err(damaged)?)?;
    let mut recording = None;
    let mut store = tempfile::tempfile().map_err(no_room)?;
    let mut index = Map::default();
    for entry in entries {
        let mut entry = entry.map_err(damaged)?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let kind = entry.header().entry_type();
        if kind.is_dir() {
            continue;
        }
        if !kind.is_file() || path.starts_with('/') || path.split('/').any(|part| part == "..") {
            return Err(Error::input(format!("the pack has '{path}', which is no plain file inside it")));
        }
        let size = entry.size();
        if path == manifest.recording {
            let mut file = tempfile::tempfile().map_err(no_room)?;
            copy(&mut entry, size, &mut file, &path)?;
            recording = Some(file);
            continue;
        }
        let start = store.stream_position().map_err(no_room)? as usize;
        copy(&mut entry, size, &mut store, &path)?;
        index.insert(PackedFiles::key("", &path), start..start + size as usize);
        // Readers of binaries expect them to be aligned.
        store.write_all(&[0; 16][size as usize % 16..]).map_err(no_room)?;
    }
    // Between two files, only the lack of the second of the closing blocks shows a cut.
    if source.peek(HEAD_BYTES).len() < HEAD_BYTES {
        return Err(damaged("it stops before its end"));
    }
    let recording = recording.ok_or_else(|| damaged(format!("it lacks its recording, '{}'", manifest.recording)))?;
    // SAFETY: the file has no name, so nothing else can change it, and we do not.
    let contents = unsafe { memmap2::Mmap::map(&store) }.map_err(no_room)?;
    Ok(Unpacked {
        recording: Origin::Spooled(name.to_owned(), Arc::new(recording)),
        files: Arc::new(PackedFiles { base: name.into(), manifest, contents, index }),
    })
}

fn read_manifest(entry: impl Read) -> Result<Manifest> {
    let unreadable = |error| damaged(format!("{}: {error}", Manifest::NAME));
    let manifest: serde_json::Value = serde_json::from_reader(entry.take(LARGEST_MANIFEST)).map_err(unreadable)?;
    if let Some(version) = manifest["version"].as_u64().filter(|&version| version != u64::from(Manifest::VERSION)) {
        let known = Manifest::VERSION;
        return Err(Error::input(format!(
            "the pack is of version {version}, and this trace reads only {known}; update it"
        )));
    }
    serde_json::from_value(manifest).map_err(unreadable)
}

fn copy(entry: &mut impl Read, size: u64, file: &mut File, path: &str) -> Result<()> {
    let mut buffered = io::BufWriter::with_capacity(1 << 18, file);
    // A source never fails; it ends early, and says why afterwards.
    let copied = io::copy(entry, &mut buffered).map_err(no_room)?;
    buffered.flush().map_err(no_room)?;
    if copied < size { Err(damaged(format!("it stops inside '{path}'"))) } else { Ok(()) }
}
