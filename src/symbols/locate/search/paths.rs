//! Maps a recorded path or a build id to files that can be read here: under `--symfs`, in a pack,
//! in a cache or on a server.

use std::path::{Path, PathBuf};

use crate::model::PackedFiles;
use crate::symbols::formats::build_id;
use crate::symbols::formats::build_id::hex;
use crate::symbols::formats::object_file::thin_slices;
use crate::symbols::locate::debuginfod::Artifact;
use crate::symbols::mapped::SharedBytes;
use crate::symbols::{SymbolOptions, mapped};

/// Where Linux distributions install debug files.
pub const SYSTEM_DEBUG_FILES: &str = "/usr/lib/debug";

/// The relative path `.build-id/ab/cdef…` with `suffix` added. `None` for an empty build id.
pub fn by_build_id(build_id: &[u8], suffix: &str) -> Option<PathBuf> {
    let (first, rest) = build_id.split_at_checked(1)?;
    Some(
        Path::new(".build-id")
            .join(hex(first))
            .join(hex(rest) + suffix),
    )
}

/// The folder of perf's build-id cache: `PERF_BUILDID_DIR`, or else `~/.debug`.
pub fn build_id_cache_root() -> Option<PathBuf> {
    std::env::var_os("PERF_BUILDID_DIR")
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".debug")))
}

impl SymbolOptions {
    /// Maps the file at `path`, which may lie in a pack.
    pub(in crate::symbols) fn read(&self, path: &Path) -> std::io::Result<SharedBytes> {
        match self
            .pack
            .as_ref()
            .and_then(|pack| Some(SharedBytes::packed(pack, &pack.key_of(path)?)))
        {
            Some(packed) => packed.ok_or_else(|| std::io::Error::other("it is not in the pack")),
            None => SharedBytes::map(path),
        }
    }

    /// Reads the text file at `path`, which may lie in a pack.
    pub(in crate::symbols) fn read_text(&self, path: &Path) -> std::io::Result<String> {
        if !self.is_packed(path) {
            return mapped::read_text(path);
        }
        Ok(String::from_utf8_lossy(&self.read(path)?).into_owned())
    }

    pub(in crate::symbols) fn is_file(&self, path: &Path) -> bool {
        if self.is_packed(path) {
            self.read(path).is_ok()
        } else {
            path.is_file()
        }
    }

    fn is_packed(&self, path: &Path) -> bool {
        self.pack
            .as_ref()
            .is_some_and(|pack| path.starts_with(&pack.base))
    }

    /// Where a path of the recorded machine is on this one.
    pub(in crate::symbols) fn local_path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        match (&self.pack, &self.symfs) {
            (Some(pack), _) => pack
                .base
                .join(PackedFiles::key(PackedFiles::ROOT, &path.to_string_lossy())),
            (None, Some(root)) => root.join(path.strip_prefix("/").unwrap_or(path)),
            (None, None) => path.to_owned(),
        }
    }

    /// The path to show for a file in a message. A file in a pack goes by the path that it was
    /// packed from.
    pub(in crate::symbols) fn display_path(&self, path: &Path) -> PathBuf {
        let inside = self
            .pack
            .as_ref()
            .and_then(|pack| path.strip_prefix(pack.base.join(PackedFiles::ROOT)).ok());
        inside.map_or_else(|| path.to_owned(), |inside| Path::new("/").join(inside))
    }

    /// Whether `--debuginfod` is still worth suggesting.
    pub(in crate::symbols) fn could_ask_server(&self, build_id: &[u8]) -> bool {
        cfg!(feature = "download") && self.servers.is_none() && !build_id.is_empty()
    }

    /// A file from debuginfod for this build: an earlier download, or else a new one if the user
    /// allows that.
    pub(in crate::symbols) fn downloaded(
        &self,
        build_id: &[u8],
        artifact: Artifact,
    ) -> Option<PathBuf> {
        let is_right = |path: &Path| self.read_if_same_build(path, build_id).is_some();
        let may_look = self.symfs.is_none() || self.servers.is_some();
        let earlier = artifact
            .cached_path(build_id)
            .filter(|path| may_look && is_right(path));
        earlier.or_else(|| self.servers.as_ref()?.fetch(build_id, artifact, is_right))
    }

    /// The file at `path`, or its part of a fat file, if it belongs to the build with this id.
    pub(super) fn read_if_same_build(&self, path: &Path, build_id: &[u8]) -> Option<SharedBytes> {
        let bytes = self.read(path).ok()?;
        let mut parts = thin_slices(&bytes)
            .into_iter()
            .map(|slice| slice.1)
            .chain([bytes]);
        parts.find(|part| {
            object::File::parse(&**part)
                .is_ok_and(|object| build_id::is_same(build_id, &build_id::of(&object)))
        })
    }

    /// The paths at which the user's folders and perf's build-id cache may have a file for
    /// `build_id`. `role` is perf's name for the file in an entry, such as `elf` or `debug`.
    pub(in crate::symbols) fn cache_paths(&self, build_id: &[u8], role: &str) -> Vec<PathBuf> {
        let cache = self
            .symfs
            .as_ref()
            .map(|root| root.join(".debug"))
            .or_else(build_id_cache_root);
        let entries = self
            .directories
            .iter()
            .chain(&cache)
            .filter_map(|dir| Some(dir.join(by_build_id(build_id, "")?)));
        entries
            .flat_map(|entry| [entry.join(role), entry])
            .collect()
    }

    /// The paths at which the debug file for `build_id` may be: in the user's folders, in the
    /// system's, and in the build-id cache.
    pub(in crate::symbols) fn debug_files(&self, build_id: &[u8]) -> Vec<PathBuf> {
        let roots = self
            .directories
            .iter()
            .cloned()
            .chain([self.local_path(SYSTEM_DEBUG_FILES)]);
        let mut paths: Vec<_> = roots
            .filter_map(|root| Some(root.join(by_build_id(build_id, ".debug")?)))
            .collect();
        paths.extend(self.cache_paths(build_id, "debug"));
        paths
    }
}
