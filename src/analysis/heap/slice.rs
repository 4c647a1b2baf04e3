//! Carries the heap from before a slice of time into it.
//!
//! `live` and `peak` are of the whole heap, so blocks are counted from the input's start. As the
//! slice begins, the cells so far forget all but their live blocks, and are called *carried*. Such
//! a cell has no allocations and no leaks, since those are of the slice alone.

use super::{HeapAggregator, NONE, RareBlocks, RetiredCells, SiteCell};

impl HeapAggregator {
    #[cold]
    pub(super) fn begin_slice(&mut self) {
        self.is_in_slice = true;
        self.flush_ledger();
        let cells = std::mem::take(&mut self.cells);
        let (mut kept, mut indices) = (Vec::new(), vec![NONE; cells.len()]);
        // A site that was retired and came back keeps the place of its first cell.
        let listed = self.retired.order.iter();
        let listed = listed.map(|site| self.sites[site.index()].newest_cell as usize);
        for index in listed.chain(0..cells.len()) {
            let is_due = |cell: &&SiteCell| cell.open > 0 && indices[index] == NONE;
            let Some(cell) = cells.get(index).filter(is_due) else {
                continue;
            };
            indices[index] = kept.len() as u32;
            kept.push(SiteCell {
                site: cell.site,
                size: cell.size,
                open: cell.open,
                rare: RareBlocks::of_carried(cell.open),
                open_at_peak: cell.open,
                below: NONE,
                release: NONE,
                ..SiteCell::default()
            });
        }
        self.cells = kept;
        let new_index = |index: u32| indices.get(index as usize).copied().unwrap_or(NONE);
        // There are no bins before the slice, so each site had one cell.
        for state in &mut self.sites {
            (state.newest_cell, state.open_cell) = (NONE, new_index(state.open_cell));
            (state.is_listed, state.retired) = Default::default();
        }
        self.retired = RetiredCells::default();
        for (index, _) in self.blocks.values_mut() {
            *index = new_index(*index);
        }
        self.lifetime_cells.clear();
        self.peaks = 0;
        self.level.peak_bytes = self.level.live_bytes;
        self.crossings
            .iter_mut()
            .for_each(|crossings| crossings.clear());
        self.bin_end = if self.bins.is_some() { 0 } else { u64::MAX };
    }
}
