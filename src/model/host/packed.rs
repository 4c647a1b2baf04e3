//! The layout of a pack, and the files of one that has been opened.
//!
//! A pack bundles a recording with the binaries and sources that are needed to read it on another
//! machine. It is a tar archive: a [`PackManifest`], and then the folders that [`PackedFiles`]
//! names. No member is ever extracted under its own name, so a hostile path in it can do no harm.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use memmap2::Mmap;
use serde::{Deserialize, Serialize};

use crate::model::Map;

/// The first file of a pack, in JSON, which says what the others are.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PackManifest {
    pub version: u32,
    /// The path of the recording in the pack. For a folder that perf wrote, it is that of the file
    /// `data`.
    pub recording: String,
    /// The paths in the pack of the binaries that were given with `-e`, in order.
    pub executables: Vec<String>,
    /// The modules without a build id whose files had been replaced since they ran. A file at the
    /// same path must not be used to symbolize them.
    pub replaced: Vec<ReplacedFile>,
}

/// The recorded path and inode of a module whose file has since been replaced.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplacedFile {
    pub path: String,
    pub inode: u64,
}

impl PackManifest {
    pub const NAME: &str = "trace-pack.json";
    pub const VERSION: u32 = 1;
}

/// All the files of a pack but its recording.
#[derive(Debug)]
pub struct PackedFiles {
    /// The pack's own path. Its files are addressed as if that were a folder that holds them.
    pub base: PathBuf,
    pub manifest: PackManifest,
    /// The bytes of the files that have been copied out of the archive.
    pub contents: Arc<Mmap>,
    /// Where each file is, by its [`key`](Self::key).
    pub index: Map<String, PackedFile>,
}

/// Copies one file out of the archive.
type Unpack = Box<dyn FnOnce() -> Option<Arc<Mmap>> + Send>;

/// Where the bytes of one file of a pack are.
#[derive(Debug)]
pub enum PackedFile {
    /// In this part of [`PackedFiles::contents`].
    Copied(Range<usize>),
    /// Still in the archive, until they are first asked for. `None` if they could not be copied
    /// then.
    OnDemand(LazyLock<Option<Arc<Mmap>>, Unpack>),
}

impl PackedFile {
    pub fn on_demand(unpack: impl FnOnce() -> Option<Arc<Mmap>> + Send + 'static) -> Self {
        Self::OnDemand(LazyLock::new(Box::new(unpack)))
    }
}

impl PackedFiles {
    /// The folder for the recording, and the files that lay beside it.
    pub const RECORDING: &str = "recording";
    /// The folder for binaries and debug data, laid out as `--symfs` expects.
    pub const ROOT: &str = "root";
    /// The folder for binaries that were given with `-e`.
    pub const GIVEN: &str = "given";
    /// The folder for source files, under the paths that the recording has for them.
    pub const SOURCES: &str = "sources";

    /// The path inside a pack for `path` in `folder`. `path` may be from any operating system, and
    /// `..` in it cannot leave the folder.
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

    /// The contents of the file with this key.
    pub fn get(&self, key: &str) -> Option<&[u8]> {
        self.find(key).map(|(map, range)| &map[range])
    }

    /// The memory map that holds a file, and the file's range in it.
    pub fn find(&self, key: &str) -> Option<(&Arc<Mmap>, Range<usize>)> {
        match self.index.get(key)? {
            PackedFile::Copied(range) => Some((&self.contents, range.clone())),
            PackedFile::OnDemand(map) => map.as_ref().map(|map| (map, 0..map.len())),
        }
    }
}
