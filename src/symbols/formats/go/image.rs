//! The data sections of a Go binary, read by their addresses as linked.

use object::{Object, ObjectSection, SectionKind};

use crate::symbols::mapped::SharedBytes;

/// The size and byte order of the target's pointers.
#[derive(Clone, Copy)]
pub struct WordFormat {
    pub size: usize,
    pub is_little_endian: bool,
}

impl WordFormat {
    /// The 32-bit number at `offset` in `bytes`.
    pub fn u32(self, bytes: &[u8], offset: usize) -> Option<u32> {
        let bytes = *bytes.get(offset..)?.first_chunk()?;
        Some(match self.is_little_endian {
            true => u32::from_le_bytes(bytes),
            false => u32::from_be_bytes(bytes),
        })
    }

    /// The pointer-sized number at `offset` in `bytes`.
    pub fn word(self, bytes: &[u8], offset: usize) -> Option<u64> {
        if self.size == 4 {
            return self.u32(bytes, offset).map(u64::from);
        }
        let bytes = *bytes.get(offset..)?.first_chunk()?;
        Some(match self.is_little_endian {
            true => u64::from_le_bytes(bytes),
            false => u64::from_be_bytes(bytes),
        })
    }
}

/// A loaded section that holds data.
#[derive(Clone)]
pub struct DataSection {
    pub address: u64,
    pub bytes: SharedBytes,
    pub is_writable: bool,
}

/// The data of a binary as it would be in memory, before any relocation.
#[derive(Clone)]
pub struct GoImage {
    pub words: WordFormat,
    pub sections: Vec<DataSection>,
}

impl GoImage {
    /// `object` was parsed from `file`.
    pub fn new(file: &SharedBytes, object: &object::File<'_>) -> Self {
        /// Real binaries have about a dozen. Each may be searched, and a damaged header could list
        /// the same bytes thousands of times.
        const MAX_SECTIONS: usize = 64;
        let data = |section: object::Section<'_, '_>| {
            let is_writable = match section.kind() {
                SectionKind::Data => true,
                // Mach-O's sections have a kind only if their names are well known.
                SectionKind::Unknown => section.name() != Ok("__gopclntab"),
                SectionKind::ReadOnlyData | SectionKind::ReadOnlyDataWithRel => false,
                _ => return None,
            };
            let (offset, size) = section.file_range()?;
            Some(DataSection {
                address: section.address(),
                bytes: file.slice(offset, size)?,
                is_writable,
            })
        };
        let sections = object.sections().filter_map(data);
        Self {
            words: WordFormat {
                size: if object.is_64() { 8 } else { 4 },
                is_little_endian: object.is_little_endian(),
            },
            sections: sections.take(MAX_SECTIONS).collect(),
        }
    }

    /// The bytes from `address` to the end of its section.
    pub fn bytes_from(&self, address: u64) -> Option<SharedBytes> {
        self.sections.iter().find_map(|section| {
            let offset = address.checked_sub(section.address)?;
            let size = (section.bytes.len() as u64).checked_sub(offset)?;
            section.bytes.slice(offset, size).filter(|_| size > 0)
        })
    }

    pub fn word_at(&self, address: u64) -> Option<u64> {
        self.words.word(&self.bytes_from(address)?, 0)
    }
}
