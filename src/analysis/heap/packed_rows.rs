//! Stores the rows of a heap compactly.
//!
//! A row has over thirty figures, and a large heap has a row for each of its stacks. But most rows
//! have only blocks that were freed, and small numbers of them. Those take a quarter of the room.

use super::usage::{HeapRow, HeapUsage};
use crate::model::StrId;

/// The figures that a row can have if none of its blocks is left.
#[derive(Debug, Clone, Copy, Default)]
struct PackedRow {
    /// If the row does not fit, this is its index in [`HeapRows::whole`].
    requested: u64,
    allocated: u64,
    allocations: u32,
    temporary: u32,
    short_lived: u32,
    peak_blocks: u32,
    peak: u32,
    peak_allocated: u32,
    size: u32,
    usable_size: u32,
    merged_sites: u32,
    allocator: StrId,
    in_history: u32,
    alignment: u16,
    has_history: bool,
    is_whole: bool,
}

impl PackedRow {
    /// Returns `None` if that would lose anything.
    #[inline]
    fn of(row: &HeapRow) -> Option<Self> {
        let usage = &row.usage;
        let packed = Self {
            requested: usage.requested,
            allocated: usage.allocated,
            allocations: usage.allocations as u32,
            temporary: usage.temporary as u32,
            short_lived: usage.short_lived as u32,
            peak_blocks: usage.peak_blocks as u32,
            peak: usage.peak as u32,
            peak_allocated: usage.peak_allocated as u32,
            size: row.size as u32,
            usable_size: row.usable_size as u32,
            merged_sites: row.merged_sites,
            allocator: row.allocator,
            in_history: row.in_history.unwrap_or(0),
            alignment: row.alignment as u16,
            has_history: row.in_history.is_some(),
            is_whole: false,
        };
        (packed.unpacked() == *row).then_some(packed)
    }

    #[inline(always)]
    fn unpacked(&self) -> HeapRow {
        HeapRow {
            usage: HeapUsage {
                requested: self.requested,
                allocated: self.allocated,
                allocations: self.allocations.into(),
                temporary: self.temporary.into(),
                short_lived: self.short_lived.into(),
                peak_blocks: self.peak_blocks.into(),
                peak: self.peak.into(),
                peak_allocated: self.peak_allocated.into(),
                ..HeapUsage::default()
            },
            size: self.size.into(),
            usable_size: self.usable_size.into(),
            merged_sites: self.merged_sites,
            allocator: self.allocator,
            in_history: self.has_history.then_some(self.in_history),
            alignment: self.alignment.into(),
            ..HeapRow::default()
        }
    }
}

/// A list of [`HeapRow`]s.
#[derive(Debug, Clone, Default)]
pub struct HeapRows {
    packed: Vec<PackedRow>,
    /// The rows that do not fit, or that once did not.
    whole: Vec<HeapRow>,
}

impl HeapRows {
    pub fn len(&self) -> usize {
        self.packed.len()
    }

    pub fn is_empty(&self) -> bool {
        self.packed.is_empty()
    }

    /// Gives a row to `read`. That is compiled once for each form of row, so it costs only the
    /// figures that it uses and that the form has.
    #[inline(always)]
    pub fn with<T>(&self, index: usize, read: impl FnOnce(&HeapRow) -> T) -> T {
        match &self.packed[index] {
            row if row.is_whole => read(&self.whole[row.requested as usize]),
            row => read(&row.unpacked()),
        }
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> HeapRow {
        self.with(index, |row| *row)
    }

    pub fn iter(&self) -> impl Iterator<Item = HeapRow> {
        (0..self.len()).map(|index| self.row(index))
    }

    #[inline]
    fn store(&mut self, row: &HeapRow) -> PackedRow {
        PackedRow::of(row).unwrap_or_else(|| {
            self.whole.push(*row);
            PackedRow {
                requested: self.whole.len() as u64 - 1,
                is_whole: true,
                ..PackedRow::default()
            }
        })
    }

    #[inline]
    pub fn push(&mut self, row: &HeapRow) {
        let packed = self.store(row);
        self.packed.push(packed);
    }

    #[inline]
    pub fn change(&mut self, index: usize, change: impl FnOnce(&mut HeapRow)) {
        let packed = self.packed[index];
        if packed.is_whole {
            return change(&mut self.whole[packed.requested as usize]);
        }
        let mut row = packed.unpacked();
        change(&mut row);
        self.packed[index] = self.store(&row);
    }
}

impl FromIterator<HeapRow> for HeapRows {
    fn from_iter<I: IntoIterator<Item = HeapRow>>(rows: I) -> Self {
        let mut all = Self::default();
        rows.into_iter().for_each(|row| all.push(&row));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_keeps_its_figures_as_it_outgrows_the_packed_form() {
        let changes: [fn(&mut HeapRow); 4] = [
            |row| row.usage.allocations += 1,
            |row| row.usage.leaked += 1,
            |row| row.alignment += 1 << 16,
            |row| row.growth -= 1,
        ];
        let mut small = HeapRow::default();
        small.usage.allocations = u32::MAX.into();
        let mut rows = HeapRows::from_iter([small; 4]);
        assert!(rows.whole.is_empty());
        let mut expected = [small; 4];
        for _ in 0..2 {
            for (index, change) in changes.into_iter().enumerate() {
                rows.change(index, change);
                change(&mut expected[index]);
            }
            assert_eq!(Vec::from_iter(rows.iter()), expected);
            assert_eq!(rows.whole.len(), 4);
        }
    }
}
