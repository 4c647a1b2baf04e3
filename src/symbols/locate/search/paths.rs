//! Where a file of the recorded machine or of a build is here: under `--symfs`, in a pack, in a cache or on a server.

use std::path::{Path, PathBuf};

use crate::model::PackedFiles;
use crate::symbols::formats::build_id;
use crate::symbols::formats::build_id::hex;
use crate::symbols::formats::object_file::thin_slices;
use crate::symbols::locate::debuginfod::Artifact;
use crate::symbols::mapped::Bytes;
use crate::symbols::{BuildIdCache, SymbolOptions, mapped};

pub const SYSTEM_DEBUG_FILES: &str = "/usr/lib/debug";

/// `.build-id/ab/cdef…`, with `suffix` added.
pub fn by_build_id(build_id: &[u8], suffix: &str) -> Option<PathBuf> {
    let (first, rest) = build_id.split_at_checked(1)?;
    Some(
        Path::new(".build-id")
            .join(hex(first))
            .join(hex(rest) + suffix),
    )
}

impl SymbolOptions {
    /// The file at `path`, which may lie in a pack.
    pub(in crate::symbols) fn read(&self, path: &Path) -> std::io::Result<Bytes> {
        match self
            .pack
            .as_ref()
            .and_then(|pack| Some(Bytes::packed(pack, &pack.key_of(path)?)))
        {
            Some(packed) => packed.ok_or_else(|| std::io::Error::other("it is not in the pack")),
            None => Bytes::map(path),
        }
    }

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
    pub(in crate::symbols) fn rooted(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        match (&self.pack, &self.symfs) {
            (Some(pack), _) => pack
                .base
                .join(PackedFiles::key(PackedFiles::ROOT, &path.to_string_lossy())),
            (None, Some(root)) => root.join(path.strip_prefix("/").unwrap_or(path)),
            (None, None) => path.to_owned(),
        }
    }

    /// What to call a file in a message: one in a pack goes by the path that it was packed from.
    pub(in crate::symbols) fn shown(&self, path: &Path) -> PathBuf {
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

    /// What a debuginfod server has for a build, from an earlier download or else, if the user allows, from a new one.
    pub(in crate::symbols) fn downloaded(
        &self,
        build_id: &[u8],
        artifact: Artifact,
    ) -> Option<PathBuf> {
        let is_right = |path: &Path| self.same_build(path, build_id).is_some();
        let may_look = self.symfs.is_none() || self.servers.is_some();
        let earlier = artifact
            .cached_path(build_id)
            .filter(|path| may_look && is_right(path));
        earlier.or_else(|| self.servers.as_ref()?.fetch(build_id, artifact, is_right))
    }

    /// The file at `path`, or its part of a fat file, if it belongs to the build with this id.
    pub(super) fn same_build(&self, path: &Path, build_id: &[u8]) -> Option<Bytes> {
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

    /// What perf's build-id cache and the user's folders keep for `build_id`. perf names its copies by `role`.
    pub(in crate::symbols) fn cached(&self, build_id: &[u8], role: &str) -> Vec<PathBuf> {
        let home = || BuildIdCache::locate().map(|cache| cache.root().to_owned());
        let cache = self
            .symfs
            .as_ref()
            .map(|root| root.join(".debug"))
            .or_else(home);
        let entries = self
            .directories
            .iter()
            .chain(&cache)
            .filter_map(|dir| Some(dir.join(by_build_id(build_id, "")?)));
        entries
            .flat_map(|entry| [entry.join(role), entry])
            .collect()
    }

    /// The user's folders, then the system's, each with debug files by build id.
    pub(in crate::symbols) fn debug_files(&self, build_id: &[u8]) -> Vec<PathBuf> {
        let roots = self
            .directories
            .iter()
            .cloned()
            .chain([self.rooted(SYSTEM_DEBUG_FILES)]);
        let mut paths: Vec<_> = roots
            .filter_map(|root| Some(root.join(by_build_id(build_id, ".debug")?)))
            .collect();
        paths.extend(self.cached(build_id, "debug"));
        paths
    }
}
