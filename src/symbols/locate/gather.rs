//! Collects the files that a recording was symbolized from, each under the path at which the reader
//! of a pack will look for it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::binary::Binary;
use super::search;
use super::search::{DebugFile, by_build_id};
use crate::model::{Module, PackedFiles, ReplacedFile, base_name};
use crate::symbols::Locator;
use crate::symbols::formats::kernel;
use crate::symbols::mapped::SharedBytes;

/// Why a file is in a pack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileRole {
    Recording,
    Binary,
    DebugData,
    /// Symbols that are not in a binary, such as a JIT map or kallsyms.
    Names,
    Source,
}

/// One file to put into a pack.
pub struct PackedContent {
    pub role: FileRole,
    /// Where it came from, as shown to the user.
    pub origin: String,
    pub bytes: SharedBytes,
}

/// The files to put into a pack, and what its manifest must say about them.
#[derive(Default)]
pub struct PackFiles {
    /// The files, by their paths in the pack.
    pub files: BTreeMap<String, PackedContent>,
    /// The manifest's list of binaries that the user gave.
    pub executables: Vec<String>,
    /// The manifest's list of modules whose files have been replaced.
    pub replaced: Vec<ReplacedFile>,
}

/// The path in a pack for a path on the recorded machine.
fn in_root(path: impl AsRef<Path>) -> String {
    PackedFiles::key(PackedFiles::ROOT, &path.as_ref().to_string_lossy())
}

/// The path in a pack for the debug file with this build id.
fn debug_file_by_id(build_id: &[u8]) -> Option<String> {
    by_build_id(build_id, ".debug")
        .map(|path| in_root(Path::new(search::SYSTEM_DEBUG_FILES).join(path)))
}

impl PackFiles {
    /// Adds a file at the path `key` in the pack, unless that path is taken.
    pub fn add(
        &mut self,
        key: String,
        role: FileRole,
        origin: impl AsRef<Path>,
        bytes: impl Into<SharedBytes>,
    ) {
        let origin = origin.as_ref().display().to_string();
        self.files.entry(key).or_insert_with(|| PackedContent {
            role,
            origin,
            bytes: bytes.into(),
        });
    }

    /// Adds a file of symbols at the path that it had on the recorded machine.
    pub(crate) fn add_symbol_file(&mut self, path: &str, bytes: impl Into<SharedBytes>) {
        self.add(in_root(path), FileRole::Names, path, bytes);
    }

    /// Adds the binary of `module`, with the debug data that has been read for it.
    pub(crate) fn add_module(&mut self, locator: &Locator, module: &Module, binary: &Arc<Binary>) {
        if locator
            .user_binaries
            .iter()
            .any(|given| Arc::ptr_eq(given, binary))
        {
            return self.add_user_binary(locator, binary);
        }
        let at_its_path = in_root(module.file_path());
        let is_taken = self
            .files
            .get(&at_its_path)
            .is_some_and(|other| *other.bytes != *binary.file.bytes);
        // Two builds may have had the same path. The second is then stored by its build id.
        let by_id = by_build_id(&module.build_id, "/elf").filter(|_| is_taken);
        let key = by_id.map_or_else(
            || at_its_path.clone(),
            |path| in_root(Path::new(".debug").join(path)),
        );
        self.add_binary(locator, binary, key, &at_its_path);
    }

    /// Adds a binary that the reader is to use as if it were given with `-e`.
    pub(crate) fn add_user_binary(&mut self, locator: &Locator, binary: &Arc<Binary>) {
        let position = locator
            .user_binaries
            .iter()
            .position(|given| Arc::ptr_eq(given, binary))
            .unwrap_or(locator.user_binaries.len());
        let name = binary
            .file
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let key = PackedFiles::key(PackedFiles::GIVEN, &format!("{position:03}/{name}"));
        self.add_binary(locator, binary, key.clone(), &key);
        self.executables.push(key);
        self.executables.sort();
        self.executables.dedup();
    }

    /// Adds a binary at `key`, and its debug files. `assumed_path` is the path that the reader will
    /// assume for the binary when it looks for files beside it.
    fn add_binary(&mut self, locator: &Locator, binary: &Binary, key: String, assumed_path: &str) {
        let file = &binary.file;
        self.add(
            key,
            FileRole::Binary,
            &file.original_path,
            file.bytes.clone(),
        );
        let beside =
            |name: &str| PackedFiles::key("", &format!("{assumed_path}/../{}", base_name(name)));
        match binary.debug_file(&locator.options) {
            Some(DebugFile::Dwarf(path, bytes)) if *path != file.path => {
                let by_name = || beside(&search::debug_link_name(file));
                self.add(
                    debug_file_by_id(&file.build_id).unwrap_or_else(by_name),
                    FileRole::DebugData,
                    path,
                    bytes.clone(),
                );
            }
            Some(DebugFile::Pdb(bytes)) if file.object().is_some() => {
                let name = PathBuf::from(base_name(assumed_path)).with_extension("pdb");
                self.add(
                    beside(&name.to_string_lossy()),
                    FileRole::DebugData,
                    &name,
                    bytes.clone(),
                );
            }
            _ => {}
        }
        let Some(data) = binary.loaded_debug_data() else {
            return;
        };
        if let Some(supplement) = &data.supplement
            && let Some(key) = debug_file_by_id(&data.supplement_id)
        {
            self.add(
                key,
                FileRole::DebugData,
                &supplement.path,
                supplement.file.clone(),
            );
        }
        if let Some(package) = &data.package {
            self.add(
                format!("{assumed_path}.dwp"),
                FileRole::DebugData,
                &package.path,
                package.file.clone(),
            );
        }
        for unit in data.split_units_read() {
            self.add(
                in_root(&unit.recorded_path),
                FileRole::DebugData,
                &unit.recorded_path,
                unit.file,
            );
        }
    }

    /// Adds the kernel symbols that cover `addresses`.
    pub(crate) fn add_kallsyms(&mut self, kallsyms: &kernel::Kallsyms, addresses: &[u64]) {
        let excerpt = kallsyms.excerpt(addresses);
        if !excerpt.is_empty() {
            self.add(
                in_root(kernel::KALLSYMS),
                FileRole::Names,
                "the sampled part of kallsyms",
                excerpt.into_bytes(),
            );
        }
    }
}
