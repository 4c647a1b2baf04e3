//! Finds the binaries of a process that is in a core file.
//!
//! A core has the first page of each binary, which gives its size in memory and its build id. So
//! the variables of one that is missing or rebuilt still count as roots, and only lack names.

use std::path::Path;

use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, elf};

use super::memory::CoreMemory;
use crate::diagnostics::{ReadingNotice, WhyUnnamed};
use crate::input::formats::core::CoreFile;
use crate::input::shared::linux::user_module;
use crate::model::{AddressSpace, Catalog, Map, Mapping, Module, ModuleId};
use crate::snapshot::memory::{Memory, PAGE};
use crate::snapshot::process::LoadedImage;
use crate::symbols::Locator;
use crate::unwind::UnwindTables;

/// The binaries of a core, and where they were mapped.
#[derive(Default)]
pub struct CoreBinaries {
    pub images: Vec<LoadedImage>,
    pub space: AddressSpace,
    pub tables: Map<ModuleId, UnwindTables>,
}

/// The size in memory and the build id of the binary that starts with `page`.
fn parse_first_page(page: &[u8]) -> Option<(u64, Vec<u8>)> {
    let endian = LittleEndian;
    let header = elf::FileHeader64::<LittleEndian>::parse(page).ok()?;
    let headers = header.program_headers(endian, page).ok()?;
    let loaded = || {
        headers
            .iter()
            .filter(|it| it.p_type(endian) == elf::PT_LOAD)
    };
    let start = loaded().map(|it| it.p_vaddr(endian)).min()?;
    let ends = loaded().map(|it| it.p_vaddr(endian).saturating_add(it.p_memsz(endian)));
    let notes = headers.iter().filter_map(|it| it.notes(endian, page).ok()?);
    let build_id = notes
        .flat_map(|notes| notes.map_while(Result::ok))
        .find(|note| {
            note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID
        });
    Some((
        ends.max()? - start,
        build_id.map_or(Vec::new(), |note| note.desc().to_vec()),
    ))
}

impl CoreBinaries {
    /// Adds each binary to `catalog` as a module, and to `memory` if its file is found. `path` is
    /// that of the core.
    pub fn find<'a>(
        core: &'a CoreFile,
        memory: &mut CoreMemory<'a>,
        catalog: &mut Catalog,
        locator: &Locator,
        path: Option<&Path>,
    ) -> Self {
        let locator = locator.for_host(&catalog.host);
        let (mut found, mut missing) = (Self::default(), Vec::<(String, WhyUnnamed)>::new());
        let mut files = &core.notes.files[..];
        while let [first, rest @ ..] = files {
            let further = rest
                .iter()
                .take_while(|it| it.path == first.path && it.offset != 0);
            let parts;
            (parts, files) = files.split_at(1 + further.count());
            // A loaded binary has several mappings, and one that is mapped as data has one.
            if first.offset != 0 || parts.len() == 1 {
                continue;
            }
            let start = first.addresses.start;
            let header = parse_first_page(&(memory as &dyn Memory).bytes(start, PAGE as usize));
            let (bytes, build_id) = header.unzip();
            let module = Module {
                build_id: build_id.unwrap_or_default(),
                ..user_module(&first.path)
            };
            let binary = locator.find(&module, &catalog.host, path);
            let in_file = binary
                .as_ref()
                .ok()
                .map(|it| it.file.image.end.saturating_sub(it.file.image.start));
            let Some(end) = bytes.or(in_file).and_then(|bytes| start.checked_add(bytes)) else {
                continue;
            };
            let name = module.short_name().to_owned();
            let module = catalog.module(module);
            for part in parts {
                found.space.map(Mapping {
                    start: part.addresses.start,
                    end: part.addresses.end,
                    offset: part.offset,
                    module,
                });
            }
            match &binary {
                Ok(binary) => {
                    memory.binaries.insert(&first.path, binary.clone());
                    let tables = UnwindTables::of(binary.clone(), &locator.options);
                    found.tables.insert(module, tables);
                }
                Err(why) => missing.push((name, why.clone())),
            }
            let image = LoadedImage {
                path: first.path.clone(),
                range: start..end,
                binary: binary.ok(),
            };
            image.load_variables(&locator.options);
            found.images.push(image);
        }
        if let Some((_, why)) = missing.first().cloned() {
            let names = missing.into_iter().map(|(name, _)| name).collect();
            catalog.warn(ReadingNotice::CoreLacksBinaries { names, why });
        }
        found
    }
}
