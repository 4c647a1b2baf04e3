//! Finds or makes the `.eh_frame_hdr` by which the library looks up a binary's unwind rules. gcc
//! links none into a static program.

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Object, ObjectSection, elf};

use super::detour::displacement;

/// Addresses are those at link time.
#[derive(Default)]
pub enum UnwindIndex {
    #[default]
    None,
    /// The binary has one at this address.
    Loaded(u64),
    /// The address of each function and of its Frame Description Entry, in order.
    Rows(Vec<[u64; 2]>),
}

impl UnwindIndex {
    pub fn of(file: &ElfFile64<'_>) -> Self {
        let mut headers = file.elf_program_headers().iter();
        match headers.find(|header| header.p_type(file.endian()) == elf::PT_GNU_EH_FRAME) {
            Some(header) => Self::Loaded(header.p_vaddr(file.endian())),
            None => rows(file).map_or(Self::None, Self::Rows),
        }
    }

    /// The length of what [`encode`](Self::encode) gives.
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Rows(rows) => 12 + 8 * rows.len() as u64,
            Self::None | Self::Loaded(_) => 0,
        }
    }

    /// The index, if it has to be made, for the address `at` in a process that has loaded the binary
    /// with this `bias`.
    pub fn encode(&self, bias: u64, at: u64) -> Option<Vec<u8>> {
        let Self::Rows(rows) = self else {
            return Some(Vec::new());
        };
        // The version and the encodings, and a pointer to `.eh_frame` that the library does not use.
        let mut bytes = vec![1, 0x1b, 0x03, 0x3b, 0, 0, 0, 0];
        bytes.extend((rows.len() as u32).to_le_bytes());
        for address in rows.as_flattened() {
            bytes.extend(displacement(at, address.wrapping_add(bias))?);
        }
        Some(bytes)
    }
}

fn rows(file: &ElfFile64<'_>) -> Option<Vec<[u64; 2]>> {
    let section = file.section_by_name(".eh_frame")?;
    let frames = EhFrame::new(section.data().ok()?, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let mut entries = frames.entries(&bases);
    let mut rows = Vec::new();
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
        {
            rows.push([
                entry.initial_address(),
                section.address() + entry.offset() as u64,
            ]);
        }
    }
    rows.sort_unstable();
    Some(rows)
}
