//! The places where debug data is kept apart from its binary.

mod paths;

use std::path::{Path, PathBuf};

use object::{Object, ObjectSection};
pub use paths::{SYSTEM_DEBUG_FILES, by_build_id};

use super::debuginfod::Artifact;
use super::pdb_search;
use crate::model::base_name;
use crate::symbols::SymbolOptions;
use crate::symbols::formats::dwarf::{DebugData, Sections};
use crate::symbols::formats::object_file::ObjectFile;
use crate::symbols::mapped::Bytes;

/// The file that holds a binary's debug data, which may be the binary itself.
pub enum DebugFile {
    Dwarf(PathBuf, Bytes),
    Pdb(Bytes),
}

/// The folder that really holds `path`, and then the user's folders.
fn neighbourhood(path: &Path, options: &SymbolOptions) -> Vec<PathBuf> {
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
    [".debug_info", ".zdebug_info"].iter().any(|name| {
        object
            .section_by_name(name)
            .is_some_and(|s| s.file_range().is_some())
    })
}

/// What a binary says that its debug file is called, or what that usually is.
pub fn debug_link_name(binary: &ObjectFile) -> String {
    let linked =
        || Some(String::from_utf8_lossy(binary.object()?.gnu_debuglink().ok()??.0).into_owned());
    linked().unwrap_or_else(|| {
        format!(
            "{}.debug",
            binary.home.file_name().unwrap_or_default().display()
        )
    })
}

pub fn debug_file(binary: &ObjectFile, options: &SymbolOptions) -> Option<DebugFile> {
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
        let on_target = options
            .symfs
            .as_ref()
            .and_then(|root| dir.strip_prefix(root).ok())
            .unwrap_or(dir);
        let system = options
            .rooted(SYSTEM_DEBUG_FILES)
            .join(on_target.strip_prefix("/").unwrap_or(on_target));
        paths.extend(
            [dir.clone(), dir.join(".debug"), system].map(|dir| dir.join(base_name(&link_name))),
        );
        paths.push(dir.join(format!(
            "{own_name}.dSYM/Contents/Resources/DWARF/{own_name}"
        )));
    }
    let has_linked_checksum = |bytes: &Bytes| {
        let mut checksum = flate2::Crc::new();
        checksum.update(bytes);
        link.is_some_and(|(_, expected)| checksum.sum() == expected)
    };
    let download =
        std::iter::once_with(|| options.downloaded(&binary.build_id, Artifact::DebugData))
            .flatten();
    paths
        .into_iter()
        .chain(download)
        .filter(|path| *path != binary.path)
        .find_map(|path| {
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
        return Some(SupplementLink {
            name: text(name),
            id: id.to_vec(),
            is_the_supplement: false,
        });
    }
    let section = bytes.section(&object, ".debug_sup")?;
    let mut rest = gimli::EndianSlice::new(&section, gimli::LittleEndian);
    let _version = rest.read_u16().ok()?;
    let is_the_supplement = rest.read_u8().ok()? != 0;
    let name = text(rest.read_null_terminated_slice().ok()?.slice());
    let length = rest.read_uleb128().ok()?;
    Some(SupplementLink {
        name,
        id: rest.get(..length.try_into().ok()?)?.to_vec(),
        is_the_supplement,
    })
}

/// The file that `link`, in the debug file at `path`, refers to.
fn supplement(link: &SupplementLink, path: &Path, options: &SymbolOptions) -> Option<Sections> {
    let mut paths = options.debug_files(&link.id);
    paths.push(options.rooted(&link.name));
    for folder in neighbourhood(path, options) {
        paths.extend([
            folder.join(link.name.trim_start_matches('/')),
            folder.join(base_name(&link.name)),
        ]);
    }
    let has_same_checksum = |bytes: &Bytes| {
        supplement_link(bytes)
            .is_some_and(|its_own| its_own.is_the_supplement && its_own.id == link.id)
    };
    let download =
        std::iter::once_with(|| options.downloaded(&link.id, Artifact::DebugData)).flatten();
    paths.into_iter().chain(download).find_map(|path| {
        let bytes = options
            .same_build(&path, &link.id)
            .or_else(|| options.read(&path).ok().filter(has_same_checksum));
        Sections::load(&path, &bytes?, false)
    })
}

/// The DWARF in `bytes`, from the file at `path`, with whatever parts of it are kept elsewhere.
pub fn dwarf(
    binary: &ObjectFile,
    path: &Path,
    bytes: &Bytes,
    options: &SymbolOptions,
) -> Option<DebugData> {
    let directories = neighbourhood(&binary.home, options);
    let package_name = format!("{}.dwp", binary.home.file_name()?.to_string_lossy());
    let mut packages = directories.iter().map(|dir| dir.join(&package_name));
    let link = supplement_link(bytes);
    Some(DebugData {
        main: Sections::load(path, bytes, false)?,
        supplement: link
            .as_ref()
            .and_then(|link| supplement(link, path, options)),
        supplement_id: link.map(|link| link.id).unwrap_or_default(),
        package: packages.find_map(|path| Sections::load(&path, &options.read(&path).ok()?, true)),
        directories,
        options: options.clone(),
        split_units: Default::default(),
    })
}
