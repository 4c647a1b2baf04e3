//! Finds or makes the `.eh_frame_hdr` by which the library looks up a binary's unwind rules. gcc
//! links none into a static program, and musl's code has no rules for one to list.

use std::collections::BTreeMap;

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Object, ObjectSection, elf};

use super::call_frames::{self, FrameShape};
use super::detour::displacement;

const HEADER_BYTES: usize = 12;
/// Every Frame Description Entry that we make is padded to this length.
const ENTRY_BYTES: usize = 32;
/// Its length and id, version 1, "zR", factors of 1 and -8, the return address's column, and
/// addresses of four bytes.
const COMMON_ENTRY: [u8; 20] = [
    16, 0, 0, 0, 0, 0, 0, 0, 1, b'z', b'R', 0, 1, 0x78, 16, 1, 0x1b, 0, 0, 0,
];

/// Addresses are those at link time.
#[derive(Default)]
pub enum UnwindIndex {
    #[default]
    None,
    /// The binary has one at this address.
    Loaded(u64),
    /// One is to be made, of these rules by the first address that each holds for.
    Rows(BTreeMap<u64, UnwindRow>),
}

pub enum UnwindRow {
    /// The binary has a Frame Description Entry at `entry`, for the code up to `end`.
    Described { entry: u64, end: u64 },
    /// The last byte of a call.
    Inferred(FrameShape),
}

impl UnwindIndex {
    pub fn of(file: &ElfFile64<'_>) -> Self {
        let mut headers = file.elf_program_headers().iter();
        match headers.find(|header| header.p_type(file.endian()) == elf::PT_GNU_EH_FRAME) {
            Some(header) => Self::Loaded(header.p_vaddr(file.endian())),
            None => Self::Rows(described_rows(file).unwrap_or_default()),
        }
    }

    /// An index that also has rules for those of `functions` that the binary has none for.
    pub fn completed(file: &ElfFile64<'_>, functions: impl Iterator<Item = u64>) -> Self {
        let mut rows = described_rows(file).unwrap_or_default();
        let has_rules = |address| {
            let row = rows.range(..=address).next_back();
            matches!(row, Some((_, &UnwindRow::Described { end, .. })) if address < end)
        };
        let text = file.section_by_name(".text");
        let calls = text.and_then(|text| {
            let functions = functions.chain([file.entry()]);
            Some(call_frames::at_calls(
                text.data().ok()?,
                text.address(),
                functions,
                has_rules,
            ))
        });
        let calls = calls.into_iter().flatten();
        rows.extend(calls.map(|(next, shape)| (next - 1, UnwindRow::Inferred(shape))));
        Self::Rows(rows)
    }

    /// Whether the binary lacks an index, and has rules for one to list.
    pub fn is_made(&self) -> bool {
        matches!(self, Self::Rows(rows) if !rows.is_empty())
    }

    /// The length of what [`encode`](Self::encode) gives.
    pub fn bytes(&self) -> u64 {
        let Self::Rows(rows) = self else { return 0 };
        let inferred = rows
            .values()
            .filter(|row| matches!(row, UnwindRow::Inferred(_)));
        (HEADER_BYTES + 8 * rows.len() + COMMON_ENTRY.len() + ENTRY_BYTES * inferred.count()) as u64
    }

    /// The index, if it has to be made, for the address `at` in a process that has loaded the
    /// binary with this `bias`. The entries for inferred rules follow it.
    pub fn encode(&self, bias: u64, at: u64) -> Option<Vec<u8>> {
        let Self::Rows(rows) = self else {
            return Some(Vec::new());
        };
        // The version and the encodings, and a pointer to `.eh_frame` that the library does not
        // use.
        let mut index = vec![1, 0x1b, 0x03, 0x3b, 0, 0, 0, 0];
        index.extend((rows.len() as u32).to_le_bytes());
        let entries_at = at + (HEADER_BYTES + 8 * rows.len()) as u64;
        let mut entries = Vec::from(COMMON_ENTRY);
        for (start, row) in rows {
            let entry = match row {
                UnwindRow::Described { entry, .. } => entry.wrapping_add(bias),
                UnwindRow::Inferred(shape) => {
                    let offset = entries.len();
                    add_entry(&mut entries, shape);
                    entries_at + offset as u64
                }
            };
            index.extend(displacement(at, start.wrapping_add(bias))?);
            index.extend(displacement(at, entry)?);
        }
        index.append(&mut entries);
        Some(index)
    }
}

/// Adds an entry for one byte of code. The library takes that byte's address from the index.
fn add_entry(entries: &mut Vec<u8>, shape: &FrameShape) {
    const RBP: u8 = 6;
    const RSP: u8 = 7;
    const RETURN_ADDRESS: u8 = 16;
    // A LEB128 number may be longer than it need be.
    let number = |value: u64| {
        [
            value as u8 | 0x80,
            (value >> 7) as u8 | 0x80,
            (value >> 14) as u8 & 0x7f,
        ]
    };
    let start = entries.len();
    let heading = [ENTRY_BYTES as u32 - 4, start as u32 + 4, 0, 1];
    entries.extend(heading.into_iter().flat_map(u32::to_le_bytes).chain([0]));
    let base = shape.depth.map(|depth| (RSP, depth));
    let (register, offset) = match base.or(shape.frame_pointer.map(|offset| (RBP, offset))) {
        Some(base) => base,
        None if shape.is_outermost => (RSP, 8),
        // The library unwinds by no other register.
        None => (0, 0),
    };
    entries.extend(
        [gimli::DW_CFA_def_cfa.0, register]
            .into_iter()
            .chain(number(offset)),
    );
    entries.extend(match shape.is_outermost {
        true => [gimli::DW_CFA_undefined.0, RETURN_ADDRESS],
        false => [gimli::DW_CFA_offset.0 | RETURN_ADDRESS, 1],
    });
    if let Some(offset) = shape.saved_rbp {
        entries.extend(
            [gimli::DW_CFA_offset.0 | RBP]
                .into_iter()
                .chain(number(offset / 8)),
        );
    }
    entries.resize(start + ENTRY_BYTES, gimli::DW_CFA_nop.0);
}

fn described_rows(file: &ElfFile64<'_>) -> Option<BTreeMap<u64, UnwindRow>> {
    let section = file.section_by_name(".eh_frame")?;
    let frames = EhFrame::new(section.data().ok()?, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let mut entries = frames.entries(&bases);
    let mut rows = BTreeMap::new();
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(parsed) = partial.parse(EhFrame::cie_from_offset)
        {
            let row = UnwindRow::Described {
                entry: section.address() + parsed.offset() as u64,
                end: parsed.end_address(),
            };
            rows.insert(parsed.initial_address(), row);
        }
    }
    Some(rows)
}
