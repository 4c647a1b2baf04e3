//! Finds where functions start and end from the unwind tables, which even a stripped binary keeps.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, RunTimeEndian, UnwindSection};
use object::{Architecture, Object, ObjectSection};

use super::object_file::ObjectFile;

/// The address range of each function as linked, sorted.
pub fn of(file: &ObjectFile) -> Vec<Range<u64>> {
    let Some(object) = file.object() else {
        return Vec::new();
    };
    let mut entries = Vec::new();
    add_eh_frame(&object, &mut entries);
    add_pdata(&object, &mut entries);
    entries.sort_unstable_by_key(|entry| entry.start);
    entries
}

fn add_eh_frame(object: &object::File<'_>, entries: &mut Vec<Range<u64>>) {
    let Some(section) = object.section_by_name(".eh_frame") else {
        return;
    };
    let order = if object.is_little_endian() {
        RunTimeEndian::Little
    } else {
        RunTimeEndian::Big
    };
    let mut eh_frame = EhFrame::new(section.data().unwrap_or_default(), order);
    eh_frame.set_address_size(if object.is_64() { 8 } else { 4 });
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let mut records = eh_frame.entries(&bases);
    while let Ok(Some(record)) = records.next() {
        if let CieOrFde::Fde(partial) = record
            && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
        {
            entries.push(entry.initial_address()..entry.end_address());
        }
    }
}

/// On x86-64 Windows, each entry is three offsets from the image's base: a start, an end and the
/// unwinding codes.
fn add_pdata(object: &object::File<'_>, entries: &mut Vec<Range<u64>>) {
    let section = object
        .section_by_name(".pdata")
        .filter(|_| object.architecture() == Architecture::X86_64);
    let bytes = section
        .and_then(|section| section.data().ok())
        .unwrap_or_default();
    let address = |offset: [u8; 4]| {
        object
            .relative_address_base()
            .wrapping_add(u32::from_le_bytes(offset).into())
    };
    let offsets = bytes.as_chunks::<4>().0;
    entries.extend(
        offsets
            .as_chunks::<3>()
            .0
            .iter()
            .map(|&[start, end, _]| address(start)..address(end)),
    );
}
