//! Collects the files that named a recording's code, each under the path at which a pack's reader will look for it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::search;
use super::search::{DebugFile, by_build_id};
use crate::model::{Module, PackedFiles, ReplacedFile, base_name};
use crate::symbols::Locator;
use crate::symbols::binary::Binary;
use crate::symbols::formats::kernel;
use crate::symbols::mapped::Bytes;

/// What a file is to its recording.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileRole {
    Recording,
    Binary,
    DebugData,
    Names,
    Source,
}

pub struct Piece {
    pub role: FileRole,
    /// Where it came from, for people.
    pub origin: String,
    pub bytes: Bytes,
}

#[derive(Default)]
pub struct PackFiles {
    /// By path in the pack.
    pub pieces: BTreeMap<String, Piece>,
    /// As in the pack's manifest.
    pub executables: Vec<String>,
    pub replaced: Vec<ReplacedFile>,
}

fn in_root(path: impl AsRef<Path>) -> String {
    PackedFiles::key(PackedFiles::ROOT, &path.as_ref().to_string_lossy())
}

fn debug_file_by_id(build_id: &[u8]) -> Option<String> {
    by_build_id(build_id, ".debug")
        .map(|path| in_root(Path::new(search::SYSTEM_DEBUG_FILES).join(path)))
}

impl PackFiles {
    pub fn add(
        &mut self,
        key: String,
        role: FileRole,
        origin: impl AsRef<Path>,
        bytes: impl Into<Bytes>,
    ) {
        let origin = origin.as_ref().display().to_string();
        self.pieces.entry(key).or_insert_with(|| Piece {
            role,
            origin,
            bytes: bytes.into(),
        });
    }

    /// Adds a file at the path that it had on the recorded machine.
    pub(crate) fn add_names(&mut self, path: &str, bytes: impl Into<Bytes>) {
        self.add(in_root(path), FileRole::Names, path, bytes);
    }

    /// Adds the binary of `module`, with the debug data that has been read for it.
    pub(crate) fn add_module(&mut self, locator: &Locator, module: &Module, binary: &Arc<Binary>) {
        if locator.given.iter().any(|given| Arc::ptr_eq(given, binary)) {
            return self.add_given(locator, binary);
        }
        let at_its_path = in_root(module.file_path());
        let is_taken = self
            .pieces
            .get(&at_its_path)
            .is_some_and(|other| *other.bytes != *binary.file.bytes);
        // Two builds may have had one path.
        let by_id = by_build_id(&module.build_id, "/elf").filter(|_| is_taken);
        let key = by_id.map_or_else(
            || at_its_path.clone(),
            |path| in_root(Path::new(".debug").join(path)),
        );
        self.add_binary(locator, binary, key, &at_its_path);
    }

    /// Adds a binary that the reader is to use as if it were given with `-e`.
    pub(crate) fn add_given(&mut self, locator: &Locator, binary: &Arc<Binary>) {
        let position = locator
            .given
            .iter()
            .position(|given| Arc::ptr_eq(given, binary))
            .unwrap_or(locator.given.len());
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

    /// `home` is where the reader will take the binary to be, when it looks for files beside it.
    fn add_binary(&mut self, locator: &Locator, binary: &Binary, key: String, home: &str) {
        let file = &binary.file;
        self.add(key, FileRole::Binary, &file.home, file.bytes.clone());
        let beside = |name: &str| PackedFiles::key("", &format!("{home}/../{}", base_name(name)));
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
                let name = PathBuf::from(base_name(home)).with_extension("pdb");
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
                format!("{home}.dwp"),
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

    /// Adds those of the kernel's symbols that name `addresses`.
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
