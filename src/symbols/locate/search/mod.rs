//! Finds debug data that is kept apart from its binary: debug links, build-id folders, dSYM
//! bundles, dwz supplements and `.dwp` packages.

mod paths;

use std::path::{Path, PathBuf};

use object::{Object, ObjectSection};
pub use paths::{SYSTEM_DEBUG_FILES, build_id_cache_root, by_build_id};

use super::debuginfod::Artifact;
use super::pdb_search;
use crate::model::base_name;
use crate::symbols::SymbolOptions;
use crate::symbols::formats::dwarf::{DebugData, DwarfSections};
use crate::symbols::formats::object_file::ObjectFile;
use crate::symbols::mapped::SharedBytes;

/// The file that holds a binary's debug data, which may be the binary itself.
pub enum DebugFile {
    Dwarf(PathBuf, SharedBytes),
    Pdb(SharedBytes),
}

/// The folders to search for a file's companions: its own, both as given and with links resolved,
/// and then the user's.
fn search_folders(path: &Path, options: &SymbolOptions) -> Vec<PathBuf> {
    let own_paths = [Some(path.to_owned()), path.canonicalize().ok()];
    own_paths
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

/// The name in the binary's `.gnu_debuglink`, or else its own name with `.debug` added.
pub fn debug_link_name(binary: &ObjectFile) -> String {
    let linked =
        || Some(String::from_utf8_lossy(binary.object()?.gnu_debuglink().ok()??.0).into_owned());
    linked().unwrap_or_else(|| {
        format!(
            "{}.debug",
            binary
                .original_path
                .file_name()
                .unwrap_or_default()
                .display()
        )
    })
}

/// Finds the file that holds the debug data of `binary`. A separate file must match by build id, or
/// by the debug link's checksum if there is no build id.
pub fn debug_file(binary: &ObjectFile, options: &SymbolOptions) -> Option<DebugFile> {
    // If there is a PDB, any DWARF in the binary covers only some library that was linked in.
    if let Some(pdb_search::PdbSearch::Found(bytes)) = pdb_search::search(binary, options) {
        return Some(DebugFile::Pdb(bytes));
    }
    let object = binary.object()?;
    if has_dwarf(&object) {
        return Some(DebugFile::Dwarf(binary.path.clone(), binary.bytes.clone()));
    }
    let near = search_folders(&binary.original_path, options);
    let own_name = binary.original_path.file_name()?.to_string_lossy();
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
            .local_path(SYSTEM_DEBUG_FILES)
            .join(on_target.strip_prefix("/").unwrap_or(on_target));
        paths.extend(
            [dir.clone(), dir.join(".debug"), system].map(|dir| dir.join(base_name(&link_name))),
        );
        paths.push(dir.join(format!(
            "{own_name}.dSYM/Contents/Resources/DWARF/{own_name}"
        )));
    }
    let has_linked_checksum = |bytes: &SharedBytes| {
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
                build_id => options.read_if_same_build(&path, build_id),
            };
            Some(DebugFile::Dwarf(path, bytes?))
        })
}

/// A debug file's reference to its supplement: the file into which dwz moved the DWARF that several
/// files share.
struct SupplementLink {
    name: String,
    /// A build id or a checksum.
    id: Vec<u8>,
    /// Whether the file that holds this link is itself the supplement.
    is_the_supplement: bool,
}

/// Reads the link from `.gnu_debugaltlink`, or from DWARF 5's `.debug_sup`.
fn supplement_link(bytes: &SharedBytes) -> Option<SupplementLink> {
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

/// Finds the supplement that `link` refers to. `path` is the debug file that has the link.
fn supplement(
    link: &SupplementLink,
    path: &Path,
    options: &SymbolOptions,
) -> Option<DwarfSections> {
    let mut paths = options.debug_files(&link.id);
    paths.push(options.local_path(&link.name));
    for folder in search_folders(path, options) {
        paths.extend([
            folder.join(link.name.trim_start_matches('/')),
            folder.join(base_name(&link.name)),
        ]);
    }
    let has_same_checksum = |bytes: &SharedBytes| {
        supplement_link(bytes)
            .is_some_and(|its_own| its_own.is_the_supplement && its_own.id == link.id)
    };
    let download =
        std::iter::once_with(|| options.downloaded(&link.id, Artifact::DebugData)).flatten();
    paths.into_iter().chain(download).find_map(|path| {
        let bytes = options
            .read_if_same_build(&path, &link.id)
            .or_else(|| options.read(&path).ok().filter(has_same_checksum));
        DwarfSections::load(&path, &bytes?, false)
    })
}

/// Loads the DWARF in `bytes`, the contents of the file at `path`, and finds its supplement and its
/// `.dwp` package.
pub fn dwarf(
    binary: &ObjectFile,
    path: &Path,
    bytes: &SharedBytes,
    options: &SymbolOptions,
) -> Option<DebugData> {
    let directories = search_folders(&binary.original_path, options);
    let package_name = format!(
        "{}.dwp",
        binary.original_path.file_name()?.to_string_lossy()
    );
    let mut packages = directories.iter().map(|dir| dir.join(&package_name));
    let link = supplement_link(bytes);
    Some(DebugData {
        main: DwarfSections::load(path, bytes, false)?,
        supplement: link
            .as_ref()
            .and_then(|link| supplement(link, path, options)),
        supplement_id: link.map(|link| link.id).unwrap_or_default(),
        package: packages
            .find_map(|path| DwarfSections::load(&path, &options.read(&path).ok()?, true)),
        directories,
        options: options.clone(),
        split_units: Default::default(),
    })
}
