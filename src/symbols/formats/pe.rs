//! Reads a Windows program or DLL: which PDB belongs to it, and which functions it exports.

use std::ops::Range;

use object::read::pe::{ImageNtHeaders, PeFile};
use object::{Object, ObjectSection, SectionKind};

pub use super::pdb::identity;
use super::table::SymbolTable;

/// The GUID and age of the image's PDB, which serve as its build id.
pub(crate) fn build_id(object: &object::File<'_>) -> Option<Vec<u8>> {
    object
        .pdb_info()
        .ok()?
        .map(|reference| identity(reference.guid(), reference.age()))
}

/// Adds the exported functions to `table`. Each covers only the addresses that it is known to
/// reach, since the functions between exports have no symbols.
///
/// `functions` are the address ranges from the unwind tables, sorted.
pub(crate) fn add_exports(
    object: &object::File<'_>,
    functions: &[Range<u64>],
    table: &mut SymbolTable,
) {
    let exports = match object {
        object::File::Pe32(file) => exports(file),
        object::File::Pe64(file) => exports(file),
        _ => None,
    };
    let code: Vec<_> = object
        .sections()
        .filter(|section| section.kind() == SectionKind::Text)
        .collect();
    for PeExport { name, start } in exports.unwrap_or_default() {
        let bytes_from = |section: &object::Section<'_, '_>| {
            let rest = section
                .data()
                .ok()?
                .get(start.checked_sub(section.address())?.try_into().ok()?..)?;
            Some(length_before_padding(rest, start)).filter(|&length| length > 0)
        };
        let Some(max_bytes) = code.iter().find_map(bytes_from) else {
            continue;
        };
        match functions.get(functions.partition_point(|function| function.start < start)) {
            Some(own) if own.start == start => table.add(&name, start, own.end),
            // A leaf function has no entry in the unwind tables.
            next => {
                let bound = start.saturating_add(max_bytes);
                table.add_unsized(
                    &name,
                    start,
                    next.map_or(bound, |next| next.start.min(bound)),
                );
            }
        }
    }
}

/// An exported function.
struct PeExport {
    name: String,
    /// Its address as linked.
    start: u64,
}

fn exports<Headers: ImageNtHeaders>(file: &PeFile<'_, Headers>) -> Option<Vec<PeExport>> {
    let table = file.export_table().ok()??;
    let export = |(name, index)| {
        let address = table
            .address_by_index(index)
            .ok()
            .filter(|&address| !table.is_forward(address))?;
        let name = String::from_utf8_lossy(table.name_from_pointer(name).ok()?).into_owned();
        Some(PeExport {
            name,
            start: file.relative_address_base().checked_add(address.into())?,
        })
    };
    Some(table.name_iter().filter_map(export).collect())
}

/// How many bytes of `code`, which is at `start`, come before the `int3`s with which a linker pads
/// between functions.
fn length_before_padding(code: &[u8], start: u64) -> u64 {
    const ALIGNMENT: u64 = 16;
    /// How far to look, in bytes. Only leaf functions are measured this way, and they are short.
    const MAX_LEAF_BYTES: usize = 1 << 13;
    let code = &code[..code.len().min(MAX_LEAF_BYTES)];
    let first_boundary = (ALIGNMENT - start % ALIGNMENT) as usize;
    let is_padded = |&end: &usize| matches!(code[..end], [.., 0xc3 | 0xcc, 0xcc]);
    (first_boundary..code.len())
        .step_by(ALIGNMENT as usize)
        .find(is_padded)
        .unwrap_or(code.len()) as u64
}
