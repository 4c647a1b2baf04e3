//! Copies some units of a compressed section, each to the offset that it has in the whole.
//!
//! `.debug_info` and `.debug_line` are both lists of units that start with their lengths. The copy
//! is as long as the section, so that every offset stays valid, but the pages that are never
//! written take no memory.

use std::io::BufRead;
use std::ops::Range;

use gimli::{Endianity, Reader, RunTimeEndian};
use memmap2::MmapMut;

use super::DwarfSlice;

/// The length of the header that [`SparseCopy::cover`] writes.
pub const COVER_BYTES: usize = 40;

/// A section that is read once from start to end, and the copy of the units that are kept.
pub struct SparseCopy<R> {
    stream: R,
    order: RunTimeEndian,
    /// The offset of the next byte of `stream`.
    pub position: usize,
    /// The unit that was read last, which ends at `position`.
    unit: Vec<u8>,
    copy: MmapMut,
}

impl<R: BufRead> SparseCopy<R> {
    /// `size` is that of the whole section.
    pub fn new(stream: R, size: usize, order: RunTimeEndian) -> Option<Self> {
        let copy = MmapMut::map_anon(size).ok()?;
        // With huge pages, most of the gaps would take memory too.
        #[cfg(target_os = "linux")]
        copy.advise(memmap2::Advice::NoHugePage).ok();
        Some(Self {
            stream,
            order,
            position: 0,
            unit: Vec::new(),
            copy,
        })
    }

    pub fn size(&self) -> usize {
        self.copy.len()
    }

    pub fn is_at_end(&self) -> bool {
        self.position == self.copy.len()
    }

    /// Reads the unit at `offset`. `None` if the stream is past it, or the section is damaged.
    pub fn read_unit(&mut self, offset: usize) -> Option<&[u8]> {
        self.advance(offset.checked_sub(self.position)?, false)?;
        self.unit.clear();
        self.advance(4, true)?;
        if self.unit == [0xff; 4] {
            self.advance(8, true)?;
        }
        let mut start = DwarfSlice::new(&self.unit, self.order);
        let (length, _) = start.read_initial_length().ok()?;
        self.advance(length, true)?;
        Some(&self.unit)
    }

    /// Passes `count` bytes, and adds them to the current unit if they are `of_unit`.
    fn advance(&mut self, count: usize, of_unit: bool) -> Option<()> {
        let end = self.position.checked_add(count)?;
        if end > self.copy.len() {
            return None;
        }
        while self.position < end {
            let bytes = self
                .stream
                .fill_buf()
                .ok()
                .filter(|bytes| !bytes.is_empty())?;
            let count = bytes.len().min(end - self.position);
            if of_unit {
                self.unit.extend_from_slice(&bytes[..count]);
            }
            self.stream.consume(count);
            self.position += count;
        }
        Some(())
    }

    /// Copies the unit that was read last.
    pub fn keep_unit(&mut self) {
        self.copy[self.position - self.unit.len()..self.position].copy_from_slice(&self.unit);
    }

    /// Makes a gap in `.debug_info` look like one type unit, which addr2line steps over. The gap
    /// must be empty, or have at least [`COVER_BYTES`].
    pub fn cover(&mut self, gap: Range<usize>) {
        if gap.is_empty() {
            return;
        }
        // This is a header of 64-bit DWARF 5. Its offsets and its signature stay zero.
        let header = &mut self.copy[gap.start..];
        header[..4].fill(0xff);
        self.order
            .write_u64(&mut header[4..], gap.len() as u64 - 12);
        self.order.write_u16(&mut header[12..], 5);
        header[14..16].copy_from_slice(&[gimli::DW_UT_type.0, 8]);
    }

    /// The copy, as far as the section has been read.
    pub fn so_far(&self) -> &[u8] {
        &self.copy[..self.position]
    }

    /// The copy. `None` unless the stream ends where it should, with the right checksum.
    pub fn finish(mut self) -> Option<MmapMut> {
        self.advance(self.copy.len() - self.position, false)?;
        self.stream.fill_buf().ok()?.is_empty().then_some(self.copy)
    }
}
