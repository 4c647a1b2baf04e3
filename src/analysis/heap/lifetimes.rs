//! Keeps the blocks of a site apart by how long they lived, for a report that groups by that.
//!
//! A block's lifetime is not known until its free. So it is counted in its site's ordinary cell,
//! and is then moved to a cell for that lifetime. What stays behind was never freed.

use super::{HeapAggregator, NONE, RareBlocks, SiteCell};
use crate::model::Lifetime;

impl HeapAggregator {
    /// Moves `blocks` that are being freed from the cell `index` to the cell for their `lifetime`,
    /// and returns that cell's index. They must still be open.
    #[cold]
    pub(super) fn move_to_lifetime(&mut self, index: u32, lifetime: Lifetime, blocks: u64) -> u32 {
        let peaks = self.peaks;
        let cell = &mut self.cells[index as usize];
        cell.catch_up_with_peak(peaks);
        cell.open -= blocks;
        // Blocks from after the peak are taken to go first, as the newest always are.
        let were_at_peak = cell.open_at_peak.saturating_sub(cell.open).min(blocks);
        cell.open_at_peak -= were_at_peak;
        let allocations = if cell.rare().carried > 0 { 0 } else { blocks };
        cell.allocations -= allocations;
        let target = self.lifetime_cell(index, lifetime);
        let cell = &mut self.cells[target as usize];
        cell.catch_up_with_peak(peaks);
        cell.open += blocks;
        cell.open_at_peak += were_at_peak;
        cell.allocations += allocations;
        target
    }

    /// The cell for those blocks of the cell `index` that had this `lifetime`.
    pub(super) fn lifetime_cell(&mut self, index: u32, lifetime: Lifetime) -> u32 {
        let cell = &self.cells[index as usize];
        let empty = SiteCell {
            site: cell.site,
            size: cell.size,
            rare: RareBlocks::of_carried(cell.rare().carried.min(1)),
            below: NONE,
            release: NONE,
            lifetime,
            ..SiteCell::default()
        };
        *self
            .lifetime_cells
            .entry((index, lifetime))
            .or_insert_with(|| {
                self.cells.push(empty);
                self.cells.len() as u32 - 1
            })
    }
}
