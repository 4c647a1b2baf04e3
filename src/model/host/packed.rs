//! The layout of a pack, and the files of one that has been opened.
//!
//! A pack is a tar archive: its [`Manifest`], and then the folders below. None of it is ever written out under its own
//! name, so no path in it can lead anywhere.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use memmap2::Mmap;
use serde::{Deserialize, Serialize};

use crate::model::Map;

/// The first file of a pack.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub version: u32,
    /// Where in the pack the recording is. For a folder that perf wrote, its file `data`.
    pub recording: String,
    /// Where in the pack the binaries are that were given with `-e`, in order.
    pub executables: Vec<String>,
    /// Modules without a build id whose files had been replaced, which no file of the same path may stand for.
    pub replaced: Vec<ReplacedFile>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplacedFile {
    pub path: String,
    pub inode: u64,
}

impl Manifest {
    pub const NAME: &str = "trace-pack.json";
    pub const VERSION: u32 = 1;
}

/// All the files of a pack but its recording.
#[derive(Debug)]
pub struct PackedFiles {
    /// The pack's own path. Its files count as lying under that, as if it were a folder.
    pub base: PathBuf,
    pub manifest: Manifest,
    pub contents: Arc<Mmap>,
    /// By [`key`](Self::key).
    pub index: Map<String, PackedFile>,
}

type Unpack = Box<dyn FnOnce() -> Option<Arc<Mmap>> + Send>;

/// Where the bytes of one file of a pack are.
#[derive(Debug)]
pub enum PackedFile {
    /// In this part of [`PackedFiles::contents`].
    Copied(Range<usize>),
    /// Still in the archive, until they are first asked for. `None` if they could not be copied then.
    OnDemand(LazyLock<Option<Arc<Mmap>>, Unpack>),
}

impl PackedFile {
    pub fn on_demand(unpack: impl FnOnce() -> Option<Arc<Mmap>> + Send + 'static) -> Self {
        Self::OnDemand(LazyLock::new(Box::new(unpack)))
    }
}

impl PackedFiles {
    /// The recording, and what lay beside it.
    pub const RECORDING: &str = "recording";
    /// Binaries and debug data, as `--symfs` expects them.
    pub const ROOT: &str = "root";
    /// Binaries that were given with `-e`.
    pub const GIVEN: &str = "given";
    /// Source files, by the paths that the recording has for them.
    pub const SOURCES: &str = "sources";

    /// Where a path from any system goes in one of a pack's folders.
    pub fn key(folder: &str, path: &str) -> String {
        let mut parts = Vec::new();
        for part in path.split(['/', '\\']) {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop()),
                // A drive's colon would make a path absolute on Windows.
                _ => parts.push(
                    part.strip_suffix(':')
                        .filter(|drive| drive.len() == 1)
                        .unwrap_or(part),
                ),
            }
        }
        parts.splice(..0, Some(folder).filter(|folder| !folder.is_empty()));
        parts.join("/")
    }

    /// The key of a path under [`base`](Self::base).
    pub fn key_of(&self, path: &Path) -> Option<String> {
        Some(Self::key(
            "",
            &path.strip_prefix(&self.base).ok()?.to_string_lossy(),
        ))
    }

    pub fn get(&self, key: &str) -> Option<&[u8]> {
        self.find(key).map(|(map, range)| &map[range])
    }

    /// The mapping that holds a file, and its place there.
    pub fn find(&self, key: &str) -> Option<(&Arc<Mmap>, Range<usize>)> {
        match self.index.get(key)? {
            PackedFile::Copied(range) => Some((&self.contents, range.clone())),
            PackedFile::OnDemand(map) => map.as_ref().map(|map| (map, 0..map.len())),
        }
    }
}
