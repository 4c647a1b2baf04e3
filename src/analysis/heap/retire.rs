//! Drops the cells that have no live blocks, so that memory does not follow the number of sizes.
//!
//! Nothing more can happen to the blocks of such a cell. Once there are many cells, a *sweep* moves
//! the three counts that are left of each to its site, where they take six bytes. If the site
//! allocates again it gets a new cell, and the two are added up at the end.
//!
//! Those counts have no times. So with bins, the figures of the cells also go to one sum for each
//! [`CellGroup`]. The first cell of each group stays, for the history's releases to refer to.

use super::history::Cohort;
use super::rows::{CellFigures, CellGroup};
use super::weights::SizeDetail;
use super::{HeapAggregator, NONE, SiteCell};
use crate::analysis::HeapRow;
use crate::model::{Catalog, Map, SiteId};

/// This many cells may be made between sweeps in any case. Unit tests sweep as often as they can.
const MIN_CELLS_PER_SWEEP: usize = if cfg!(test) { 1 } else { 1 << 15 };
/// A sum takes the memory of three cells, so fewer than this in a group are left as they are.
const MIN_GROUP_CELLS: usize = 4;

/// The blocks of the retired cells of one site. A site that has more than fit keeps its cell, which
/// is little for so many calls.
#[derive(Clone, Copy, Default)]
pub struct RetiredCounts {
    allocations: u16,
    temporary: u16,
    short_lived: u16,
}

impl RetiredCounts {
    /// These and the blocks of `cell`, if they fit.
    fn plus(self, cell: &SiteCell) -> Option<Self> {
        let add = |own: u16, more: u64| own.checked_add(more.try_into().ok()?);
        Some(Self {
            allocations: add(self.allocations, cell.allocations)?,
            temporary: add(self.temporary, cell.temporary)?,
            short_lived: add(self.short_lived, cell.short_lived)?,
        })
    }

    pub fn is_empty(self) -> bool {
        self.allocations == 0
    }

    pub fn add_to(self, cell: &mut SiteCell) {
        cell.allocations += u64::from(self.allocations);
        cell.frees_in_bin += u64::from(self.allocations);
        cell.temporary += u64::from(self.temporary);
        cell.short_lived += u64::from(self.short_lived);
    }
}

/// The figures of the retired cells of one group.
pub struct RetiredSum {
    /// The first of their sites.
    pub site: SiteId,
    pub bin: u32,
    pub figures: HeapRow,
    /// The bytes that were still live at the end of the bin.
    kept: u64,
}

impl RetiredSum {
    pub fn cohort(&self, row: u32) -> Cohort {
        let usage = &self.figures.usage;
        Cohort {
            row,
            bin: self.bin,
            allocations: usage.allocations,
            temporary: usage.temporary,
            short_lived: usage.short_lived,
            requested: usage.requested,
            allocated: usage.allocated,
            copied: usage.copied,
            kept: self.kept,
            ..Cohort::default()
        }
    }
}

/// What is left of the cells that sweeps have dropped, besides the counts of their sites.
#[derive(Default)]
pub struct RetiredCells {
    /// The number of cells at which the next sweep is due.
    pub next_sweep: usize,
    /// Whether the input gives the usable size of any of their blocks.
    pub has_usable_sizes: bool,
    /// The sites that sweeps have seen, in the order of their first cells. Where weights tie,
    /// reports go by that order.
    pub order: Vec<SiteId>,
    /// It is empty without bins.
    pub sums: Vec<RetiredSum>,
    by_group: Map<CellGroup, usize>,
}

/// What has become of a cell in a sweep, as indices into the cells that are left.
#[derive(Clone, Copy)]
struct CellMove {
    /// The cell itself, or `NONE` if it was retired.
    own: u32,
    /// The cell itself, or else the first one below it that is left.
    open: u32,
    /// The cell itself, or else the one that stays for its group.
    stand_in: u32,
}

impl HeapAggregator {
    /// Whether a sweep at `time` would keep the results exact, and could save much.
    fn is_worth_sweeping(&self, catalog: &Catalog, time: u64) -> bool {
        let asks_for_sites = self.options.sizes == SizeDetail::Exact
            || (self.options.model.is_some() && self.bins.is_some())
            || self.options.by_lifetime;
        // The estimate of each site of a sampled heap is rounded as a whole.
        let is_sampled = catalog.heap_interval() > 0;
        // The snapshots in a summed past are read only after its steps.
        let is_in_past = !catalog.summed_steps.is_empty() && time <= catalog.summed_until();
        let has_many_sizes = catalog.sites.len() >= MIN_GROUP_CELLS * catalog.sites.origin_count();
        has_many_sizes && !asks_for_sites && !is_sampled && !is_in_past
    }

    /// Retires the cells that can be, if that is worth it. `time` is that of the latest event.
    #[cold]
    pub(super) fn sweep(&mut self, catalog: &Catalog, time: u64) {
        if self.is_worth_sweeping(catalog, time) {
            self.flush_ledger();
            self.retire_cells(catalog);
        }
        // A sweep goes over all of these, so this keeps its cost constant for each new cell.
        let work = self.cells.len() + (self.blocks.len() + self.releases.len()) / 4;
        self.retired.next_sweep = self.cells.len() + (work / 2).max(MIN_CELLS_PER_SWEEP);
    }

    /// Whether all the cells of a site go to one row. Unless there is a history, bins have rows of
    /// their own, which the sums make. Before the slice, there are no bins yet.
    fn has_row_for_site(&self) -> bool {
        self.bins.is_none() || self.keeps_history || !self.is_in_slice
    }

    fn can_retire(&self, catalog: &Catalog, cell: &SiteCell) -> bool {
        // Where each bin has its own rows, the site may still add to the cell of the latest one.
        let may_change_rows = !self.has_row_for_site() && cell.bin == self.bin();
        cell.live() + cell.rare().abandoned + cell.rare().carried + cell.open_at_peak == 0
            && !may_change_rows
            && self.sites[cell.site.index()].retired.plus(cell).is_some()
            // A snapshot's blocks are paired with the cells of their sites, even once freed.
            && !catalog.snapshot_sites.contains(&cell.site)
    }

    fn retire_cells(&mut self, catalog: &Catalog) {
        let model = None;
        let figures = CellFigures { catalog, model };
        let sizes = self.options.sizes;
        // A sum is shown only if the row of its first site has the weight, so its cells must all
        // have the same weights.
        let group_of = |cell: &SiteCell| {
            let usage = figures.row(cell).usage;
            let weights = [
                usage.allocations,
                usage.temporary,
                usage.short_lived,
                usage.requested,
                usage.wasted(),
                usage.copied,
            ];
            let weights = (weights.iter()).fold(0, |bits, &one| bits << 1 | u8::from(one > 0));
            CellGroup::of(catalog, sizes, cell.site, cell.bin, weights)
        };
        let mut cells = std::mem::take(&mut self.cells);
        // For each group, how many cells it could retire, and the one that stays.
        let mut groups = Map::<CellGroup, (usize, u32)>::default();
        for cell in &mut cells {
            cell.catch_up_with_peak(self.peaks);
            if self.bins.is_some() && self.can_retire(catalog, cell) {
                groups.entry(group_of(cell)).or_insert((0, NONE)).0 += 1;
            }
        }
        let mut moves: Vec<CellMove> = Vec::with_capacity(cells.len());
        let mut left = 0;
        cells.retain_mut(|cell| {
            cell.below = moves.get(cell.below as usize).map_or(NONE, |to| to.open);
            cell.release = NONE;
            let stand_in = match self.can_retire(catalog, cell) {
                false => left,
                true if self.bins.is_none() => NONE,
                true => {
                    let group = group_of(cell);
                    let first = match groups.get_mut(&group) {
                        Some((MIN_GROUP_CELLS.., first)) => first,
                        _ => &mut { NONE },
                    };
                    match *first {
                        NONE => *first = left,
                        _ => self.add_to_sum(&figures, group, cell),
                    }
                    *first
                }
            };
            let stays = stand_in == left;
            let to = CellMove {
                own: if stays { left } else { NONE },
                open: if stays { left } else { cell.below },
                stand_in,
            };
            self.move_cell(catalog, cell, moves.len() as u32, to);
            moves.push(to);
            left += u32::from(stays);
            stays
        });
        self.cells = cells;
        self.follow_moves(&moves);
    }

    /// Tells the site of `cell`, which had this `index`, what has become of it.
    fn move_cell(&mut self, catalog: &Catalog, cell: &SiteCell, index: u32, to: CellMove) {
        let has_row_for_site = self.has_row_for_site();
        let state = &mut self.sites[cell.site.index()];
        // Cells only move down, so a new index is never taken for the old one of a later cell.
        if state.newest_cell == index {
            state.newest_cell = to.own;
        }
        if state.open_cell == index {
            state.open_cell = to.open;
        }
        if has_row_for_site
            && cell.rare().carried == 0
            && !std::mem::replace(&mut state.is_listed, true)
        {
            self.retired.order.push(cell.site);
        }
        if to.own == NONE {
            if has_row_for_site && let Some(counts) = state.retired.plus(cell) {
                state.retired = counts;
            }
            self.retired.has_usable_sizes |= catalog.sites.get(cell.site).allocated.is_some();
        }
    }

    /// Corrects what else refers to cells, after a sweep.
    fn follow_moves(&mut self, moves: &[CellMove]) {
        for (index, _) in self.blocks.values_mut() {
            *index = moves.get(*index as usize).map_or(NONE, |to| to.own);
        }
        for release in &mut self.releases {
            release.cohort = moves[release.cohort as usize].stand_in;
        }
        self.releases
            .sort_unstable_by_key(|release| (release.bin, release.cohort));
        self.releases.dedup_by(|next, kept| {
            let is_same = (next.bin, next.cohort) == (kept.bin, kept.cohort);
            if is_same {
                kept.bytes = kept.bytes.saturating_add(next.bytes);
            }
            is_same
        });
        self.by_process.retain(|_, sites| {
            sites.retain(|site| {
                let state = self.sites[site.index()];
                state.newest_cell != NONE || state.open_cell != NONE
            });
            sites.sort_unstable();
            sites.dedup();
            !sites.is_empty()
        });
    }

    fn add_to_sum(&mut self, figures: &CellFigures<'_>, group: CellGroup, cell: &SiteCell) {
        let row = figures.row(cell);
        let kept = match self.keeps_history {
            true => figures.cohort(cell).kept,
            false => 0,
        };
        let RetiredCells { sums, by_group, .. } = &mut self.retired;
        let index = *by_group.entry(group).or_insert(sums.len());
        let Some(sum) = sums.get_mut(index) else {
            return sums.push(RetiredSum {
                site: cell.site,
                bin: cell.bin,
                figures: row,
                kept,
            });
        };
        sum.figures.usage = sum.figures.usage.plus(&row.usage);
        sum.figures.growth = sum.figures.growth.saturating_add(row.growth);
        sum.kept = sum.kept.saturating_add(kept);
    }
}
