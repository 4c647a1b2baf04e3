//! Finds the PDB of a Windows program or DLL, and checks that it belongs to the same build.

use std::path::{Path, PathBuf};

use object::Object;

use crate::model::{Module, base_name};
use crate::symbols::SymbolOptions;
use crate::symbols::formats::build_id::hex;
use crate::symbols::formats::object_file::ObjectFile;
use crate::symbols::formats::pdb;
use crate::symbols::mapped::SharedBytes;

/// The result of searching for a binary's PDB.
pub enum PdbSearch {
    Found(SharedBytes),
    /// This file has the right name, but another GUID or age.
    OtherBuild(PathBuf),
    Missing,
}

impl PdbSearch {
    pub fn other_build(self) -> Option<PathBuf> {
        match self {
            Self::OtherBuild(path) => Some(path),
            _ => None,
        }
    }
}

/// Where the linker wrote the PDB, if it wrote one.
fn recorded_path(object: &object::File<'_>) -> Option<String> {
    let path = String::from_utf8_lossy(object.pdb_info().ok()??.path());
    (!base_name(&path).is_empty()).then(|| path.into_owned())
}

/// The name of the PDB that `binary` was linked with, if that PDB cannot be found.
pub fn missing_name(binary: &ObjectFile, options: &SymbolOptions) -> Option<String> {
    let recorded = recorded_path(&binary.object()?)?;
    (!matches!(search(binary, options)?, PdbSearch::Found(_)))
        .then(|| base_name(&recorded).to_owned())
}

/// Looks for the PDB of `binary`. `None` if it was linked without one.
pub fn search(binary: &ObjectFile, options: &SymbolOptions) -> Option<PdbSearch> {
    let Some(object) = binary.object() else {
        return Some(PdbSearch::Found(binary.bytes.clone()));
    };
    let recorded = recorded_path(&object)?;
    let name = base_name(&recorded);
    let own_name = binary.path.with_extension("pdb");
    let own_name = own_name.file_name()?.to_string_lossy();

    let own_paths = [Some(binary.path.clone()), binary.path.canonicalize().ok()];
    let mut folders: Vec<_> = own_paths
        .iter()
        .flatten()
        .filter_map(|path| path.parent())
        .map(Path::to_owned)
        .collect();
    folders.extend(symbol_folders(options));
    let mut paths = vec![options.local_path(&recorded)];
    for folder in &folders {
        paths.extend([
            folder.join(name),
            folder.join(&*own_name),
            in_store(folder, name, &binary.build_id),
        ]);
    }
    let has_expected_name = |path: &PathBuf| has_name(path, name) || has_name(path, &own_name);
    // Listing a folder is slow, and is needed only where the case of a name matters.
    let in_other_case = folders
        .iter()
        .flat_map(|folder| entries(folder))
        .filter(has_expected_name);
    let given = options
        .executables
        .iter()
        .filter(|path| is_pdb(path))
        .cloned();

    let mut outcome = PdbSearch::Missing;
    for path in given.chain(paths).chain(in_other_case) {
        let Ok(bytes) = options.read(&path) else {
            continue;
        };
        if pdb::build_id(&bytes).is_some_and(|id| id == binary.build_id) {
            return Some(PdbSearch::Found(bytes));
        }
        if matches!(outcome, PdbSearch::Missing) && has_expected_name(&path) {
            outcome = PdbSearch::OtherBuild(path);
        }
    }
    Some(outcome)
}

/// More candidates for the binary of a module that was recorded on Windows. First comes its file
/// with the name in any case. Then comes a PDB alone, which has everything but the instructions.
pub fn windows_candidates(
    module: &Module,
    options: &SymbolOptions,
    recording: Option<&Path>,
) -> Vec<PathBuf> {
    if !module.path.contains('\\') {
        return Vec::new();
    }
    let name = base_name(&module.path);
    let mut folders = symbol_folders(options);
    if options.symfs.is_none() && !module.build_id.is_empty() {
        folders.extend(recording.and_then(Path::parent).map(Path::to_owned));
        folders.extend(
            Path::new(&module.path)
                .parent()
                .filter(|folder| folder.is_absolute())
                .map(Path::to_owned),
        );
    }
    let listed: Vec<_> = folders.iter().flat_map(|folder| entries(folder)).collect();
    let mut paths: Vec<_> = listed
        .iter()
        .filter(|path| has_name(path, name))
        .cloned()
        .collect();
    if module.build_id.is_empty() {
        return paths;
    }
    // Only the missing image knows the name of its PDB, so every PDB has to be tried.
    let file_of = |entry: &PathBuf| match (entry.is_dir(), entry.parent(), entry.file_name()) {
        (true, Some(store), Some(name)) => {
            in_store(store, &name.to_string_lossy(), &module.build_id)
        }
        _ => entry.clone(),
    };
    let is_own = |path: &PathBuf| {
        SharedBytes::map(path)
            .is_ok_and(|bytes| pdb::build_id(&bytes).is_some_and(|id| id == module.build_id))
    };
    paths.extend(
        listed
            .iter()
            .filter(|path| is_pdb(path))
            .map(file_of)
            .find(is_own),
    );
    // A PDB of another build is worth finding too, so that the user can be told.
    let usual_name = Path::new(name).with_extension("pdb");
    paths.extend(
        listed
            .into_iter()
            .filter(|path| has_name(path, &usual_name.to_string_lossy())),
    );
    paths
}

/// The user's folders, and then those of `_NT_SYMBOL_PATH`.
fn symbol_folders(options: &SymbolOptions) -> Vec<PathBuf> {
    let variable = std::env::var("_NT_SYMBOL_PATH")
        .ok()
        .filter(|_| options.symfs.is_none())
        .unwrap_or_default();
    options
        .directories
        .iter()
        .cloned()
        .chain(local_folders(&variable))
        .collect()
}

/// The folders in a list such as `C:\mine;srv*C:\cache*https://example.com/symbols`.
fn local_folders(list: &str) -> impl Iterator<Item = PathBuf> {
    let is_folder = |part: &&str| {
        let is_keyword = ["", "srv", "symsrv", "symsrv.dll", "cache"]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(part));
        !is_keyword && !part.contains("://")
    };
    list.split([';', '*'])
        .map(|part| part.trim().trim_matches('"'))
        .filter(is_folder)
        .map(PathBuf::from)
}

/// Where a symbol store, or a debugger's cache of one, keeps a PDB: under its name, and then its
/// GUID and age.
fn in_store(store: &Path, name: &str, build_id: &[u8]) -> PathBuf {
    let (guid, age) = build_id.split_at(build_id.len().min(16));
    let key = hex(guid) + hex(age).trim_start_matches('0');
    store.join(name).join(key.to_uppercase()).join(name)
}

/// The paths in a folder, sorted so that the same file is always chosen.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let listing = std::fs::read_dir(Path::new(".").join(folder))
        .into_iter()
        .flatten()
        .flatten();
    let mut paths: Vec<_> = listing
        .map(|entry| folder.join(entry.file_name()))
        .collect();
    paths.sort();
    paths
}

fn has_name(path: &Path, name: &str) -> bool {
    path.file_name()
        .is_some_and(|own| own.eq_ignore_ascii_case(name))
}

fn is_pdb(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("pdb"))
}
