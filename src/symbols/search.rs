//! The places where debug data is kept apart from its binary.

use std::path::{Path, PathBuf};

use object::{Object, ObjectSection};

use super::build_id::{self, hex};
use super::dwarf::{DebugData, Sections};
use super::mapped::Bytes;
use super::object_file::{ObjectFile, thin_slices};
use super::{Cache, NameOptions, pdb_search};
use crate::model::base_name;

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
    pub(super) fn read(&self, path: &Path) -> std::io::Result<Bytes> {
        Bytes::map(path)
    }

    pub(super) fn read_text(&self, path: &Path) -> std::io::Result<String> {
        super::mapped::read_text(path)
    }

    /// Where a path of the recorded machine is on this one.
    pub(super) fn rooted(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.symfs.as_ref().map_or_else(|| path.to_owned(), |root| root.join(path.strip_prefix("/").unwrap_or(path)))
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
        let roots = self.directories.iter().cloned().chain([self.rooted("/usr/lib/debug")]);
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

/// The file at `path`, or its part of a fat file, if it belongs to the build with this id.
fn same_build(path: &Path, build_id: &[u8]) -> Option<Bytes> {
    let bytes = Bytes::map(path).ok()?;
    let mut parts = thin_slices(&bytes).into_iter().map(|slice| slice.1).chain([bytes]);
    parts.find(|part| {
        object::File::parse(&**part).is_ok_and(|object| !build_id.is_empty() && build_id::of(&object) == build_id)
    })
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
    let near = neighbourhood(&binary.path, options);
    let own_name = binary.path.file_name()?.to_string_lossy();
    let mut paths = options.debug_files(&binary.build_id);
    let link = object.gnu_debuglink().ok().flatten();
    let link_name =
        link.map_or_else(|| format!("{own_name}.debug"), |(name, _)| String::from_utf8_lossy(name).into_owned());
    for dir in &near {
        let on_target = options.symfs.as_ref().and_then(|root| dir.strip_prefix(root).ok()).unwrap_or(dir);
        let system = options.rooted("/usr/lib/debug").join(on_target.strip_prefix("/").unwrap_or(on_target));
        paths.extend([dir.clone(), dir.join(".debug"), system].map(|dir| dir.join(base_name(&link_name))));
        paths.push(dir.join(format!("{own_name}.dSYM/Contents/Resources/DWARF/{own_name}")));
    }
    let has_linked_checksum = |bytes: &Bytes| {
        let mut checksum = flate2::Crc::new();
        checksum.update(bytes);
        link.is_some_and(|(_, expected)| checksum.sum() == expected)
    };
    paths.into_iter().filter(|path| *path != binary.path).find_map(|path| {
        let bytes = match binary.build_id.as_slice() {
            [] => Bytes::map(&path).ok().filter(has_linked_checksum),
            build_id => same_build(&path, build_id),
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

fn supplement_link(bytes: &Bytes, object: &object::File<'_>) -> Option<SupplementLink> {
    use gimli::Reader;
    let text = |name| String::from_utf8_lossy(name).into_owned();
    if let Ok(Some((name, id))) = object.gnu_debugaltlink() {
        return Some(SupplementLink { name: text(name), id: id.to_vec(), is_the_supplement: false });
    }
    let section = bytes.section(object, ".debug_sup")?;
    let mut rest = gimli::EndianSlice::new(&section, gimli::LittleEndian);
    let _version = rest.read_u16().ok()?;
    let is_the_supplement = rest.read_u8().ok()? != 0;
    let name = text(rest.read_null_terminated_slice().ok()?.slice());
    let length = rest.read_uleb128().ok()?;
    Some(SupplementLink { name, id: rest.get(..length.try_into().ok()?)?.to_vec(), is_the_supplement })
}

/// The DWARF in `bytes`, from the file at `path`, with whatever parts of it are kept elsewhere.
pub fn dwarf(binary: &ObjectFile, path: &Path, bytes: &Bytes, options: &NameOptions) -> Option<DebugData> {
    let directories = neighbourhood(&binary.path, options);
    let supplement = || {
        let object = object::File::parse(&**bytes).ok()?;
        let link = supplement_link(bytes, &object)?;
        let name = link.name;
        let mut paths = options.debug_files(&link.id);
        paths.push(options.rooted(&name));
        paths.extend(
            neighbourhood(path, options)
                .iter()
                .flat_map(|dir| [dir.join(name.trim_start_matches('/')), dir.join(base_name(&name))]),
        );
        let has_same_checksum = |other: &Bytes| {
            let its_link = object::File::parse(&**other).ok().and_then(|object| supplement_link(other, &object));
            its_link.is_some_and(|its| its.is_the_supplement && its.id == link.id)
        };
        let open =
            |path: &PathBuf| same_build(path, &link.id).or_else(|| Bytes::map(path).ok().filter(has_same_checksum));
        Sections::load(&paths.iter().find_map(open)?, false)
    };
    let package_name = format!("{}.dwp", binary.path.file_name()?.to_string_lossy());
    let package = directories.iter().find_map(|dir| Sections::load(&Bytes::map(&dir.join(&package_name)).ok()?, true));
    Some(DebugData {
        main: Sections::load(bytes, false)?,
        supplement: supplement(),
        package,
        directories,
        root: options.rooted("/"),
    })
}
