//! perf's build-id cache, `~/.debug`, in which the recorder keeps the binaries that it sampled.
//!
//! An entry is the folder `PATH/ID`, where `PATH` is where the binary was, and `.build-id/ab/cdef…`
//! links to it. perf may keep its own entries here. So ours have a marker file, and no others are
//! ever removed.

#[cfg(target_os = "linux")]
mod storing;

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::search::build_id_cache_root;

/// The name of an empty file in each of our entries. Its modification time is when a recording last
/// needed the entry.
const MARKER_FILE: &str = "kept-by-trace";
const DEFAULT_CAP_MIB: u64 = 2048;

/// The cache's folder, which need not exist yet.
pub struct BuildIdCache {
    root: PathBuf,
}

/// One build of one binary in the cache.
pub struct CacheEntry {
    /// In hex.
    pub build_id: String,
    /// Where the binary was, or its name in brackets.
    pub binary: String,
    pub bytes: u64,
    pub last_recorded: SystemTime,
    /// Its symbolic link under `.build-id`, which leads to `folder`.
    link: PathBuf,
    folder: PathBuf,
}

impl BuildIdCache {
    /// The current user's cache. `None` if the user has no home folder and has named no other.
    pub fn locate() -> Option<Self> {
        build_id_cache_root().map(|root| Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The most bytes that our entries may take, which `TRACE_CACHE_MIB` sets.
    pub fn cap() -> io::Result<u64> {
        let Some(text) = std::env::var_os("TRACE_CACHE_MIB") else {
            return Ok(DEFAULT_CAP_MIB << 20);
        };
        let mebibytes = text.to_str().and_then(|text| text.parse::<u64>().ok());
        let refusal = || {
            io::Error::other(format!(
                "TRACE_CACHE_MIB is '{}', not a whole number",
                text.display()
            ))
        };
        mebibytes
            .map(|mebibytes| mebibytes.saturating_mul(1 << 20))
            .ok_or_else(refusal)
    }

    /// Our entries, the most recently recorded first.
    pub fn entries(&self) -> io::Result<Vec<CacheEntry>> {
        let groups = match self.root.join(".build-id").read_dir() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            groups => groups?,
        };
        let root = self.root.canonicalize()?;
        let links = groups
            .flatten()
            .filter_map(|group| group.path().read_dir().ok())
            .flatten()
            .flatten();
        let mut entries: Vec<_> = links
            .filter_map(|link| CacheEntry::at(&root, link.path()))
            .collect();
        entries.sort_by(|a, b| {
            b.last_recorded
                .cmp(&a.last_recorded)
                .then_with(|| a.binary.cmp(&b.binary))
        });
        Ok(entries)
    }

    /// Deletes an entry, its link, and the folders that this leaves empty.
    pub fn remove(&self, entry: &CacheEntry) -> io::Result<()> {
        let root = self.root.canonicalize()?;
        // Another recorder may be trimming too.
        let unless_gone = |outcome: io::Result<()>| match outcome {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        };
        unless_gone(std::fs::remove_dir_all(&entry.folder))?;
        unless_gone(std::fs::remove_file(&entry.link))?;
        let emptied = entry
            .folder
            .ancestors()
            .skip(1)
            .take_while(|folder| *folder != root);
        // This stops at the first folder that still holds something.
        emptied.into_iter().try_for_each(std::fs::remove_dir).ok();
        Ok(())
    }
}

impl CacheEntry {
    /// The entry that `link` leads to, if that is ours.
    fn at(root: &Path, link: PathBuf) -> Option<Self> {
        let folder = link.canonicalize().ok()?;
        let last_recorded = folder.join(MARKER_FILE).metadata().ok()?.modified().ok()?;
        let binary = folder.strip_prefix(root).ok()?.parent()?.to_string_lossy();
        let files = folder.read_dir().ok()?.flatten();
        Some(Self {
            build_id: folder.file_name()?.to_string_lossy().into_owned(),
            binary: if binary.starts_with('[') {
                binary.into_owned()
            } else {
                format!("/{binary}")
            },
            bytes: files
                .filter_map(|file| file.metadata().ok())
                .map(|about| about.len())
                .sum(),
            last_recorded,
            link,
            folder,
        })
    }
}
