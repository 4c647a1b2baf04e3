//! What a Windows program or DLL says of itself: which PDB is its own, and what it exports.

use std::ops::Range;

use object::read::pe::{ImageNtHeaders, PeFile};
use object::{Object, ObjectSection, SectionKind};

pub use super::pdb::identity;
use super::table::SymbolTable;

pub(crate) fn build_id(object: &object::File<'_>) -> Option<Vec<u8>> {
    object
        .pdb_info()
        .ok()?
        .map(|reference| identity(reference.guid(), reference.age()))
}

/// Adds the exported functions, each only as far as it is known to reach, since most functions are not exported.
///
/// `functions` are the bounds that the unwinding tables give, in order.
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
    for Export { name, start } in exports.unwrap_or_default() {
        let bytes_from = |section: &object::Section<'_, '_>| {
            let rest = section
                .data()
                .ok()?
                .get(start.checked_sub(section.address())?.try_into().ok()?..)?;
            Some(length_before_padding(rest, start)).filter(|&length| length > 0)
        };
        let Some(most_bytes) = code.iter().find_map(bytes_from) else {
            continue;
        };
        match functions.get(functions.partition_point(|function| function.start < start)) {
            Some(own) if own.start == start => table.add(&name, start, own.end),
            // A function that calls nothing has no entry.
            next => {
                let bound = start.saturating_add(most_bytes);
                table.add_unsized(
                    &name,
                    start,
                    next.map_or(bound, |next| next.start.min(bound)),
                );
            }
        }
    }
}

struct Export {
    name: String,
    /// As linked.
    start: u64,
}

fn exports<Headers: ImageNtHeaders>(file: &PeFile<'_, Headers>) -> Option<Vec<Export>> {
    let table = file.export_table().ok()??;
    let export = |(name, index)| {
        let address = table
            .address_by_index(index)
            .ok()
            .filter(|&address| !table.is_forward(address))?;
        let name = String::from_utf8_lossy(table.name_from_pointer(name).ok()?).into_owned();
        Some(Export {
            name,
            start: file.relative_address_base().checked_add(address.into())?,
        })
    };
    Some(table.name_iter().filter_map(export).collect())
}

/// How many bytes of `code`, which is at `start`, come before the `int3`s with which a linker pads between functions.
fn length_before_padding(code: &[u8], start: u64) -> u64 {
    const ALIGNMENT: u64 = 16;
    /// Functions that call nothing are short.
    const LONGEST: usize = 1 << 13;
    let code = &code[..code.len().min(LONGEST)];
    let first_boundary = (ALIGNMENT - start % ALIGNMENT) as usize;
    let is_padded = |&end: &usize| matches!(code[..end], [.., 0xc3 | 0xcc, 0xcc]);
    (first_boundary..code.len())
        .step_by(ALIGNMENT as usize)
        .find(is_padded)
        .unwrap_or(code.len()) as u64
}
