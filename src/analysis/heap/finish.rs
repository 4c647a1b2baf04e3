//! Turns the aggregator's cells into rows, once the input has ended.

use std::sync::Arc;

use super::history::{Cohort, HeapHistory};
use super::into_rows::RowMaker;
use super::reachability::{self, RowLinks};
use super::resident::{self, ResidentMemory};
use super::rows::{CellFigures, RowTable};
use super::{HeapAggregator, NONE, SiteCell};
use crate::analysis::{Bins, EventSelector, HeapFacts, HeapRows, StackRow};
use crate::diagnostics::{AnalysisNotice, Warning};
use crate::model::{
    AllocationLayer, Catalog, MAPPING_ALLOCATOR, Map, PinningBlocks, Set, SiteId, Weight,
};

/// What became of an input's allocations.
pub struct HeapResult {
    pub rows: Vec<StackRow>,
    /// Entry `i` has the figures of row `i`.
    pub heap_rows: HeapRows,
    pub links: RowLinks,
    pub facts: HeapFacts,
    pub warnings: Vec<Warning>,
}

impl HeapAggregator {
    /// Merges the cells of each site into one, and returns the former cells as cohorts. Until
    /// there are rows, each has the index of its site's cell in place of its row.
    fn fold_cells(&mut self, figures: &CellFigures<'_>) -> Vec<Cohort> {
        let mut indices = vec![NONE; self.sites.len()];
        let mut folded: Vec<SiteCell> = Vec::new();
        let fold = |cell: SiteCell| {
            let index = &mut indices[cell.site.index()];
            if *index == NONE {
                *index = folded.len() as u32;
                folded.push(SiteCell {
                    site: cell.site,
                    size: cell.size,
                    ..SiteCell::default()
                });
            }
            folded[*index as usize].absorb(&cell);
            Cohort {
                row: *index,
                ..figures.cohort(&cell)
            }
        };
        let mut cohorts: Vec<_> = std::mem::take(&mut self.cells)
            .into_iter()
            .map(fold)
            .collect();
        cohorts.shrink_to_fit();
        self.cells = folded;
        cohorts
    }

    /// Returns the rows, which are split by bin unless there is a history. The caller fills in
    /// their hits and weights. `weight` is the one that the view counts.
    pub fn finish(
        mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        weight: &Weight,
    ) -> HeapResult {
        self.note_interim_found(catalog, selector);
        let selector = &*selector;
        if !self.is_in_slice {
            self.begin_slice();
        }
        self.flush_ledger();
        let peaks = self.peaks;
        self.cells
            .iter_mut()
            .for_each(|cell| cell.catch_up_with_peak(peaks));
        let doubtful = self.forget_doubtful_blocks(catalog.complete_from.unwrap_or(0));
        let is_of_mappings = selector.filter.event.as_deref() == Some(MAPPING_ALLOCATOR);
        let pids = selector.selected_processes(catalog);
        let pins = resident::pins(catalog, selector.range, pids.as_ref()).filter(|_| {
            !is_of_mappings && !self.options.born_in_slice && !self.options.by_lifetime
        });
        let found_bytes = self.add_found(catalog, selector);
        let is_log = catalog.conventions.snapshot.is_none();
        let has_usable_sizes = self.retired.has_usable_sizes
            || self
                .cells
                .iter()
                .any(|cell| catalog.sites.get(cell.site).allocated.is_some());
        let model = self.options.model.filter(|_| !has_usable_sizes);
        self.timeline.resize(
            self.bins.map_or(0, |bins| bins.count),
            self.level.live_bytes,
        );
        for bytes in &mut self.timeline {
            *bytes = bytes.saturating_add(found_bytes);
        }
        let figures = CellFigures { catalog, model };
        let scan = catalog.scan.as_ref().filter(|_| !is_of_mappings);
        let mut scanned = scan
            .map(|scan| self.pair_with_scan(scan))
            .unwrap_or_default();
        let has_interim_scans = !catalog.interim_scans.is_empty() && !is_of_mappings;
        if has_interim_scans {
            self.pair_with_interim_scans(catalog, selector, &mut scanned);
        }
        let mut history = HeapHistory::default();
        let is_older = |cell: &&SiteCell| cell.is_older();
        let mut older_cells = self.cells.iter().take_while(is_older).count();
        if self.keeps_history {
            history.cohorts = self.fold_cells(&figures);
            reachability::add_to_cohorts(&mut scanned, &mut history.cohorts, &self.cells);
            let older = history.cohorts[..older_cells].iter();
            older_cells = older
                .map(|cohort| cohort.row as usize + 1)
                .max()
                .unwrap_or(0);
            history.releases = std::mem::take(&mut self.releases);
        }
        let sampled_peak = self.sampled_peak(catalog).filter(|_| !is_of_mappings);
        if let Some(peak) = &sampled_peak {
            self.timeline
                .iter_mut()
                .for_each(|bytes| *bytes = peak.bytes.min(*bytes));
        }
        let mut facts = HeapFacts {
            has_calls: is_log,
            has_totals: is_log,
            has_peaks: catalog.has_frees && is_log,
            is_walked: !is_log,
            found_bytes,
            lacks_blocks: false,
            has_frees: catalog.has_frees,
            // A walk has only usable sizes, and so nothing to set them against.
            has_usable_sizes: is_log && (has_usable_sizes || model.is_some()),
            has_scan: scan.is_some() || has_interim_scans,
            has_pins: pins.is_some(),
            has_lifetimes: self.has_lifetimes && is_log,
            has_copies: catalog.describes_churn && catalog.heap_interval() == 0 && !is_of_mappings,
            is_born_in_slice: self.options.born_in_slice,
            peak_margins: sampled_peak.as_ref().map(|peak| peak.margins),
            is_of_mappings,
            model,
            bins: self.bins,
            timeline: std::mem::take(&mut self.timeline),
            sample_interval: Some(catalog.heap_interval())
                .filter(|&interval| interval > 0 && !self.cells.is_empty()),
            resident: resident_memory(catalog, selector, pids.as_ref(), self.bins).map(Arc::new),
            history: Arc::default(),
        };
        let warnings = self.warnings(catalog, doubtful);
        let heads = reachability::head_cells(&scanned);
        scanned.sort_by_key(|blocks| blocks.index);
        (self.ledger, self.blocks, self.short_lived) = Default::default();
        let mut maker = RowMaker {
            table: RowTable::new(catalog, self.options, weight.clone(), self.kind, self.bins),
            figures,
            sites: &mut self.sites,
            scanned: &scanned,
            pinned: by_site(pins.unwrap_or_default()),
            peak_factors: sampled_peak.as_ref().map(|peak| &peak.factors[..]),
            summed_rows: Map::default(),
        };
        let history_to_fill = self.keeps_history.then_some(&mut history);
        let row_of = maker.add_all(self.cells, older_cells, self.retired, history_to_fill);
        let table = maker.table;
        let (rows, mut heap_rows) = table.finish();
        let links = reachability::link_rows(&scanned, &heads, catalog, &row_of, &mut heap_rows);
        history.rows = if self.keeps_history { rows.len() } else { 0 };
        facts.history = Arc::new(history);
        self.snapshots.finish(HeapResult {
            rows,
            heap_rows,
            links,
            facts,
            warnings,
        })
    }

    /// Stops counting as live the blocks that were allocated before `complete_from`, and returns
    /// how many there were. Each may have been freed on a CPU whose record of that was overwritten.
    fn forget_doubtful_blocks(&mut self, complete_from: u64) -> u64 {
        let doubtful = self
            .blocks
            .values()
            .filter(|&&(cell, time)| cell != NONE && time < complete_from);
        doubtful
            .map(|&(cell, _)| self.cells[cell as usize].open -= 1)
            .count() as u64
    }

    fn warnings(&self, catalog: &Catalog, doubtful: u64) -> Vec<Warning> {
        if self.ignored_layer == AllocationLayer::Caller || !catalog.has_frees {
            return Vec::new();
        }
        let notices = [
            catalog.is_truncated.then_some(AnalysisNotice::LeaksPastCut),
            (doubtful > 0).then_some(AnalysisNotice::DoubtfulBlocks { count: doubtful }),
            (self.lost_frees > 0).then_some(AnalysisNotice::LostFrees {
                count: self.lost_frees,
            }),
            (self.unmatched_frees > 0).then_some(AnalysisNotice::UnmatchedFrees {
                count: self.unmatched_frees,
            }),
        ];
        notices.into_iter().flatten().map(Warning::from).collect()
    }
}

/// The resident memory of the processes with these `pids`, or of all. A page belongs to no one
/// thread or block, so there is none for a narrower filter.
fn resident_memory(
    catalog: &Catalog,
    selector: &EventSelector<'_>,
    pids: Option<&Set<u32>>,
    bins: Option<Bins>,
) -> Option<ResidentMemory> {
    let first = selector.first.or(catalog.host.start_time()).unwrap_or(0);
    ResidentMemory::of(catalog, selector.range, pids, first, bins)
        .filter(|_| selector.is_simple() || pids.is_some())
}

/// Adds up the pins of each site. The recorder tells apart some sites that are the same to us.
fn by_site(pins: Vec<PinningBlocks>) -> Map<SiteId, PinningBlocks> {
    let mut sums = Map::<_, PinningBlocks>::default();
    for pin in pins {
        let add = |sum: &mut PinningBlocks| {
            sum.blocks = sum.blocks.saturating_add(pin.blocks);
            sum.bytes = sum.bytes.saturating_add(pin.bytes);
        };
        sums.entry(pin.site).and_modify(add).or_insert(pin);
    }
    sums
}
