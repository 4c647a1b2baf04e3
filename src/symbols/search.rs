//! The places where debug data is kept apart from its binary.

use std::path::{Path, PathBuf};

use object::{Object, ObjectSection};

use super::build_id::{self, hex};
use super::debuginfod::Artifact;
use super::dwarf::{DebugData, Sections};
use super::mapped::Bytes;
use super::object_file::{ObjectFile, thin_slices};
use super::{Cache, NameOptions, pdb_search};
use crate::model::{PackedFiles, base_name};

pub const SYSTEM_DEBUG_FILES: &str = "/usr/lib/debug";

/// The file that holds a binary's debug data, which may be the binary itself.
pub enum DebugFile {
    Dwarf(PathBuf, Bytes),
    Pdb(Bytes),
}

/// `.build-id/ab/cdef…`, with `suffix` added.
pub fn by_build_id(build_id: &[u8], suffix: &str) -> Option<PathBuf> {
    let (first, rest) = build_id.split_at_checked(1)?;
    Some(Path::new(".build-id").join(hex(first)).join(hex(rest) + suffix))
}

impl NameOptions {
    /// The file at `path`, which may lie in a pack.
    pub(super) fn read(&self, path: &Path) -> std::io::Result<Bytes> {
        match self.pack.as_ref().and_then(|pack| Some(Bytes::packed(pack, &pack.key_of(path)?))) {
            Some(packed) => packed.ok_or_else(|| std::io::Error::other("it is not in the pack")),
            None => Bytes::map(path),
        }
    }

    pub(super) fn read_text(&self, path: &Path) -> std::io::Result<String> {
        if !self.is_packed(path) {
            return super::mapped::read_text(path);
        }
        Ok(String::from_utf8_lossy(&self.read(path)?).into_owned())
    }

    pub(super) fn is_file(&self, path: &Path) -> bool {
        if self.is_packed(path) { self.read(path).is_ok() } else { path.is_file() }
    }

    fn is_packed(&self, path: &Path) -> bool {
        self.pack.as_ref().is_some_and(|pack| path.starts_with(&pack.base))
    }

    /// Where a path of the recorded machine is on this one.
    pub(super) fn rooted(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        match (&self.pack, &self.symfs) {
            (Some(pack), _) => pack.base.join(PackedFiles::key(PackedFiles::ROOT, &path.to_string_lossy())),
            (None, Some(root)) => root.join(path.strip_prefix("/").unwrap_or(path)),
            (None, None) => path.to_owned(),
        }
    }

    /// What to call a file in a message: one in a pack goes by the path that it was packed from.
    pub(super) fn shown(&self, path: &Path) -> PathBuf {
        let inside = self.pack.as_ref().and_then(|pack| path.strip_prefix(pack.base.join(PackedFiles::ROOT)).ok());
        inside.map_or_else(|| path.to_owned(), |inside| Path::new("/").join(inside))
    }

    /// Whether `--debuginfod` is still worth suggesting.
    pub(super) fn could_ask_server(&self, build_id: &[u8]) -> bool {
        cfg!(feature = "download") && self.servers.is_none() && !build_id.is_empty()
    }

    /// What a debuginfod server has for a build, from an earlier download or else, if the user allows, from a new one.
    pub(super) fn downloaded(&self, build_id: &[u8], artifact: Artifact) -> Option<PathBuf> {
        let is_right = |path: &Path| self.same_build(path, build_id).is_some();
        let may_look = self.symfs.is_none() || self.servers.is_some();
        let earlier = artifact.cached_path(build_id).filter(|path| may_look && is_right(path));
        earlier.or_else(|| self.servers.as_ref()?.fetch(build_id, artifact, is_right))
    }

    /// The file at `path`, or its part of a fat file, if it belongs to the build with this id.
    fn same_build(&self, path: &Path, build_id: &[u8]) -> Option<Bytes> {
        let bytes = self.read(path).ok()?;
        let mut parts = thin_slices(&bytes).into_iter().map(|slice| slice.1).chain([bytes]);
        parts.find(|part| {
            object::File::parse(&**part).is_ok_and(|object| build_id::is_same(build_id, &build_id::of(&object)))
        })
    }

    /// What perf's build-id cache and the user's folders keep for `build_id`. perf names its copies by `role`.
    pub(super) fn cached(&self, build_id: &[u8], role: &str) -> Vec<PathBuf> {
        let home = || Cache::locate().map(|cache| cache.root().to_owned());
        let cache = self.symfs.as_ref().map(|root| root.join(".debug")).or_else(home);
        let entries =
            self.directories.iter().chain(&cache).filter_map(|dir| Some(dir.join(by_build_id(build_id, "")?)));
        entries.flat_map(|entry| [entry.join(role), entry]).collect()
    }

    /// The user's folders, then the system's, each with debug files by build id.
    pub(super) fn debug_files(&self, build_id: &[u8]) -> Vec<PathBuf> {
        let roots = self.directories.iter().cloned().chain([self.rooted(SYSTEM_DEBUG_FILES)]);
        let mut paths: Vec<_> = roots.filter_map(|root| Some(root.join(by_build_id(build_id, ".debug")?))).collect();
        paths.extend(self.cached(build_id, "debug"));
        paths
    }
}

/// The folder that really holds `path`, and then the user's folders.
fn neighbourhood(path: &Path, options: &NameOptions) -> Vec<PathBuf> {
    let homes = [Some(path.to_owned()), path.canonicalize().ok()];
    homes
        .iter()
        .flatten()
        .filter_map(|path| path.parent())
        .map(Path::to_owned)
        .chain(options.directories.clone())
        .collect()
}

fn has_dwarf(object: &object::File<'_>) -> bool {
    [".debug_info", ".zdebug_info"]
        .iter()
        .any(|name| object.section_by_name(name).is_some_and(|s| s.file_range().is_some()))
}

/// What a binary says that its debug file is called, or what that usually is.
pub fn debug_link_name(binary: &ObjectFile) -> String {
    let linked = || Some(String::from_utf8_lossy(binary.object()?.gnu_debuglink().ok()??.0).into_owned());
    linked().unwrap_or_else(|| format!("{}.debug", binary.home.file_name().unwrap_or_default().display()))
}

pub fn debug_file(binary: &ObjectFile, options: &NameOptions) -> Option<DebugFile> {
    // Beside a PDB, any DWARF is only that of some library that was linked in.
    if let Some(pdb_search::Outcome::Found(bytes)) = pdb_search::search(binary, options) {
        return Some(DebugFile::Pdb(bytes));
    }
    let object = binary.object()?;
    if has_dwarf(&object) {
        return Some(DebugFile::Dwarf(binary.path.clone(), binary.bytes.clone()));
    }
    let near = neighbourhood(&binary.home, options);
    let own_name = binary.home.file_name()?.to_string_lossy();
    let mut paths = options.debug_files(&binary.build_id);
    let link = object.gnu_debuglink().ok().flatten();
    let link_name = debug_link_name(binary);
    for dir in &near {
        let on_target = options.symfs.as_ref().and_then(|root| dir.strip_prefix(root).ok()).unwrap_or(dir);
        let system = options.rooted(SYSTEM_DEBUG_FILES).join(on_target.strip_prefix("/").unwrap_or(on_target));
        paths.extend([dir.clone(), dir.join(".debug"), system].map(|dir| dir.join(base_name(&link_name))));
        paths.push(dir.join(format!("{own_name}.dSYM/Contents/Resources/DWARF/{own_name}")));
    }
    let has_linked_checksum = |bytes: &Bytes| {
        let mut checksum = flate2::Crc::new();
        checksum.update(bytes);
        link.is_some_and(|(_, expected)| checksum.sum() == expected)
    };
    let download = std::iter::once_with(|| options.downloaded(&binary.build_id, Artifact::DebugData)).flatten();
    paths.into_iter().chain(download).filter(|path| *path != binary.path).find_map(|path| {
        let bytes = match binary.build_id.as_slice() {
            [] => options.read(&path).ok().filter(has_linked_checksum),
            build_id => options.same_build(&path, build_id),
        };
        Some(DebugFile::Dwarf(path, bytes?))
    })
}

/// How a file names the one to which dwz moved what several files share.
struct SupplementLink {
    name: String,
    /// A build id or a checksum.
    id: Vec<u8>,
    is_the_supplement: bool,
}

fn supplement_link(bytes: &Bytes) -> Option<SupplementLink> {
    use gimli::Reader;
    let object = object::File::parse(&**bytes).ok()?;
    let text = |name| String::from_utf8_lossy(name).into_owned();
    if let Ok(Some((name, id))) = object.gnu_debugaltlink() {
        return Some(SupplementLink { name: text(name), id: id.to_vec(), is_the_supplement: false });
    }
    let section = bytes.section(&object, ".debug_sup")?;
    let mut rest = gimli::EndianSlice::new(&section, gimli::LittleEndian);
    let _version = rest.read_u16().ok()?;
    let is_the_supplement = rest.read_u8().ok()? != 0;
    let name = text(rest.read_null_terminated_slice().ok()?.slice());
    let length = rest.read_uleb128().ok()?;
    Some(SupplementLink { name, id: rest.get(..length.try_into().ok()?)?.to_vec(), is_the_supplement })
}

/// The file that `link`, in the debug file at `path`, refers to.
fn supplement(link: &SupplementLink, path: &Path, options: &NameOptions) -> Option<Sections> {
    let mut paths = options.debug_files(&link.id);
    paths.push(options.rooted(&link.name));
    for folder in neighbourhood(path, options) {
        paths.extend([folder.join(link.name.trim_start_matches('/')), folder.join(base_name(&link.name))]);
    }
    let has_same_checksum = |bytes: &Bytes| {
        supplement_link(bytes).is_some_and(|its_own| its_own.is_the_supplement && its_own.id == link.id)
    };
    let download = std::iter::once_with(|| options.downloaded(&link.id, Artifact::DebugData)).flatten();
    paths.into_iter().chain(download).find_map(|path| {
        let bytes = options.same_build(&path, &link.id).or_else(|| options.read(&path).ok().filter(has_same_checksum));
        Sections::load(&path, &bytes?, false)
    })
}

/// The DWARF in `bytes`, from the file at `path`, with whatever parts of it are kept elsewhere.
pub fn dwarf(binary: &ObjectFile, path: &Path, bytes: &Bytes, options: &NameOptions) -> Option<DebugData> {
    let directories = neighbourhood(&binary.home, options);
    let package_name = format!("{}.dwp", binary.home.file_name()?.to_string_lossy());
    let mut packages = directories.iter().map(|dir| dir.join(&package_name));
    let link = supplement_link(bytes);
    Some(DebugData {
        main: Sections::load(path, bytes, false)?,
        supplement: link.as_ref().and_then(|link| supplement(link, path, options)),
        supplement_id: link.map(|link| link.id).unwrap_or_default(),
        package: packages.find_map(|path| Sections::load(&path, &options.read(&path).ok()?, true)),
        directories,
        options: options.clone(),
        split_units: Default::default(),
    })
}
