//! Puts the cells into rows once the input has ended, with what is left of the retired ones, and
//! with what scans and accounts say of them.

use super::history::HeapHistory;
use super::reachability::CellBlocks;
use super::retire::RetiredCells;
use super::rows::{CellFigures, RowTable};
use super::site_state::SiteState;
use super::{NONE, SiteCell};
use crate::model::{Map, PinningBlocks, SiteId};

pub struct RowMaker<'a> {
    pub table: RowTable<'a>,
    pub figures: CellFigures<'a>,
    pub sites: &'a mut [SiteState],
    /// In order of cells.
    pub scanned: &'a [CellBlocks],
    pub pinned: Map<SiteId, PinningBlocks>,
    /// In a sampled heap, the share of each cell's blocks at the peak that is kept.
    pub peak_factors: Option<&'a [f64]>,
    /// The row of each site that stands for a sum of retired cells.
    pub summed_rows: Map<SiteId, u32>,
}

impl RowMaker<'_> {
    /// Adds everything to the table, and returns the row of each of `cells`. The first
    /// `older_cells` are those with blocks from before the slice or the log. The cohorts of a
    /// `history` must have the indices of their cells, and get those of their rows.
    pub fn add_all(
        &mut self,
        cells: Vec<SiteCell>,
        older_cells: usize,
        retired: RetiredCells,
        history: Option<&mut HeapHistory>,
    ) -> Vec<u32> {
        self.summed_rows
            .extend(retired.sums.iter().map(|sum| (sum.site, NONE)));
        // A site's pins go to its last cell.
        let mut pins = Map::default();
        for (index, cell) in cells.iter().enumerate().rev() {
            if self.pinned.is_empty() {
                break;
            }
            if !cell.is_older() || self.sites[cell.site.index()].retired.is_empty() {
                pins.extend(self.pinned.remove(&cell.site).map(|pin| (index, pin)));
            }
        }
        let row_of = match retired.order.is_empty() {
            true => self.add_in_order(cells, &pins),
            false => self.add_among_retired(&cells, older_cells, &retired.order, &pins),
        };
        if let Some(history) = history {
            for cohort in &mut history.cohorts {
                cohort.row = row_of[cohort.row as usize];
            }
            let sums = retired.sums.iter();
            (history.cohorts).extend(sums.map(|sum| sum.cohort(self.summed_rows[&sum.site])));
        } else {
            for sum in &retired.sums {
                self.table.merge(sum.site, sum.bin, &sum.figures);
            }
        }
        row_of
    }

    /// This is when the analysis itself uses the most memory, so cells are freed as they become
    /// rows.
    fn add_in_order(
        &mut self,
        mut cells: Vec<SiteCell>,
        pins: &Map<usize, PinningBlocks>,
    ) -> Vec<u32> {
        // A vector can give back only its end.
        cells.reverse();
        let mut row_of = Vec::with_capacity(cells.len());
        while let Some(cell) = cells.pop() {
            let index = row_of.len();
            row_of.push(self.add(cell, Some(index), pins.get(&index).copied()));
            if cells.len().is_multiple_of(1 << 14) {
                cells.shrink_to_fit();
            }
        }
        row_of
    }

    /// Adds the cells and the retired sites in the order that their cells would have had, if there
    /// had been no sweep. A site has at most one cell beyond the older ones.
    fn add_among_retired(
        &mut self,
        cells: &[SiteCell],
        older_cells: usize,
        order: &[SiteId],
        pins: &Map<usize, PinningBlocks>,
    ) -> Vec<u32> {
        let mut row_of = vec![NONE; cells.len()];
        let mut add_cell = |maker: &mut Self, index: usize| {
            if row_of[index] == NONE {
                row_of[index] =
                    maker.add(cells[index].clone(), Some(index), pins.get(&index).copied());
            }
        };
        (0..older_cells).for_each(|index| add_cell(self, index));
        let newer = (older_cells..cells.len()).map(|index| (cells[index].site, index));
        let cell_of = Map::from_iter(newer);
        for &site in order {
            if let Some(&index) = cell_of.get(&site) {
                add_cell(self, index);
            } else if !self.sites[site.index()].retired.is_empty()
                || self.summed_rows.get(&site) == Some(&NONE)
            {
                let pin = self.pinned.remove(&site);
                let empty = SiteCell {
                    site,
                    ..SiteCell::default()
                };
                self.add(empty, None, pin);
            }
        }
        (older_cells..cells.len()).for_each(|index| add_cell(self, index));
        row_of
    }

    /// Adds a cell with the retired blocks of its site, and returns its row. It has no `index` if
    /// it stands for those alone.
    #[inline]
    fn add(&mut self, mut cell: SiteCell, index: Option<usize>, pin: Option<PinningBlocks>) -> u32 {
        if !cell.is_older() {
            std::mem::take(&mut self.sites[cell.site.index()].retired).add_to(&mut cell);
        }
        let mut row = self.figures.row(&cell);
        let usage = &mut row.usage;
        if let Some((factors, index)) = self.peak_factors.zip(index) {
            for highest in [
                &mut usage.peak_blocks,
                &mut usage.peak,
                &mut usage.peak_allocated,
            ] {
                *highest = (*highest as f64 * factors[index]).round() as u64;
            }
        }
        if let Some(pin) = pin {
            (usage.pinning_blocks, usage.pinned) = (pin.blocks, pin.bytes);
        }
        let up_to = |end: usize| (self.scanned).partition_point(|it| (it.index as usize) < end);
        let scanned = &self.scanned[index.map_or(0..0, |index| up_to(index)..up_to(index + 1))];
        scanned.iter().for_each(|blocks| blocks.add_to(&mut row));
        // A suppression goes by the heads of the structures that a row's blocks are lost in.
        let index = match scanned.iter().any(CellBlocks::is_indirectly_lost) {
            true => self.table.push(cell.site, cell.bin, &row),
            false => self.table.merge(cell.site, cell.bin, &row),
        };
        if let Some(summed) = self.summed_rows.get_mut(&cell.site) {
            *summed = index;
        }
        index
    }
}
