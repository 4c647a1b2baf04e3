//! Keeps the blocks of a site apart by how long they lived, for a report that groups by that.
//!
//! A block's lifetime is not known until its free. So it is counted in its site's ordinary cell,
//! and is then moved to a cell for that lifetime. What stays behind was never freed.

use super::{HeapAggregator, NONE, SiteCell};
use crate::model::Lifetime;

impl HeapAggregator {
    /// Moves a block that is being freed from the cell `index` to the cell for its `lifetime`, and
    /// returns that cell's index. The block must still be open.
    #[cold]
    pub(super) fn move_to_lifetime(&mut self, index: u32, lifetime: Lifetime) -> u32 {
        let peaks = self.peaks;
        let cell = &mut self.cells[index as usize];
        cell.catch_up_with_peak(peaks);
        cell.open -= 1;
        // Blocks from after the peak are taken to go first, as the newest always are.
        let was_at_peak = u64::from(cell.open < cell.open_at_peak);
        cell.open_at_peak -= was_at_peak;
        let is_carried = cell.carried > 0;
        cell.allocations -= u64::from(!is_carried);
        let empty = SiteCell {
            site: cell.site,
            size: cell.size,
            carried: is_carried.into(),
            below: NONE,
            release: NONE,
            lifetime,
            ..SiteCell::default()
        };
        let target = *self
            .lifetime_cells
            .entry((index, lifetime))
            .or_insert_with(|| {
                self.cells.push(empty);
                self.cells.len() as u32 - 1
            });
        let cell = &mut self.cells[target as usize];
        cell.catch_up_with_peak(peaks);
        cell.open += 1;
        cell.open_at_peak += was_at_peak;
        cell.allocations += u64::from(!is_carried);
        target
    }
}
