//! Turns the aggregator's cells into rows, once the input has ended.

use std::sync::Arc;

use super::history::{BlockSize, Cohort, HeapHistory};
use super::reachability::{self, RowLinks};
use super::resident::{self, ResidentMemory};
use super::{HeapAggregator, NONE, SiteCell};
use crate::analysis::{Bins, EventSelector, HeapFacts, HeapRow, HeapUsage, StackRow};
use crate::diagnostics::{AnalysisNotice, Warning};
use crate::model::{
    AllocationLayer, AllocationSite, Catalog, MAPPING_ALLOCATOR, Map, PinningBlocks, Set, SiteId,
};

/// What became of an input's allocations.
pub struct HeapResult {
    pub rows: Vec<StackRow>,
    /// Entry `i` has the figures of row `i`.
    pub heap_rows: Vec<HeapRow>,
    pub links: RowLinks,
    pub facts: HeapFacts,
    pub warnings: Vec<Warning>,
}

impl HeapAggregator {
    /// Merges the cells of each site into one, and returns the former cells as cohorts.
    fn fold_cells(&mut self) -> Vec<Cohort> {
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
                site: *index,
                bin: cell.bin,
                allocations: cell.allocations,
                temporary: cell.temporary,
                short_lived: cell.short_lived,
                kept: cell.added() - cell.frees_in_bin,
                live: cell.live(),
                leaked: cell.unfreed(),
                reachable: 0,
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

    /// Returns a row for each site in each bin, or for each site if there is a history. The caller
    /// fills in their hits and weights.
    pub fn finish(mut self, catalog: &Catalog, selector: &mut EventSelector<'_>) -> HeapResult {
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
        let found_bytes = self.add_found(catalog, selector);
        let is_log = catalog.conventions.snapshot.is_none();
        let has_usable_sizes = self
            .cells
            .iter()
            .any(|cell| catalog[cell.site].allocated.is_some());
        let model = self.options.model.filter(|_| !has_usable_sizes);
        self.timeline.resize(
            self.bins.map_or(0, |bins| bins.count),
            self.level.live_bytes,
        );
        for bytes in &mut self.timeline {
            *bytes = bytes.saturating_add(found_bytes);
        }
        let usable_size = |site: &AllocationSite| {
            site.allocated
                .or(model.map(|model| model.usable_size(site.requested)))
                .unwrap_or(0)
                .max(site.requested)
        };
        let is_of_mappings = selector.filter.event.as_deref() == Some(MAPPING_ALLOCATOR);
        let scan = catalog.scan.as_ref().filter(|_| !is_of_mappings);
        let mut scanned = scan
            .map(|scan| self.pair_with_scan(scan))
            .unwrap_or_default();
        let has_interim_scans = !catalog.interim_scans.is_empty() && !is_of_mappings;
        if has_interim_scans {
            self.pair_with_interim_scans(catalog, selector, &mut scanned);
        }
        let mut history = HeapHistory::default();
        if self.keeps_history {
            history.cohorts = self.fold_cells();
            reachability::add_to_cohorts(&mut scanned, &mut history.cohorts);
            history.releases = std::mem::take(&mut self.releases);
            history.sizes.extend(self.cells.iter().map(|cell| {
                let usable = catalog
                    .scale_of(&catalog[cell.site])
                    .bytes(1, usable_size(&catalog[cell.site]));
                BlockSize {
                    requested: cell.size,
                    usable,
                    copied: catalog[cell.site].copied,
                    part: catalog[cell.site].part,
                }
            }));
        }
        let sampled_peak = self.sampled_peak(catalog).filter(|_| !is_of_mappings);
        if let Some(peak) = &sampled_peak {
            self.timeline
                .iter_mut()
                .for_each(|bytes| *bytes = peak.bytes.min(*bytes));
        }
        let pids = selector.selected_processes(catalog);
        let pins = resident::pins(catalog, selector.range, pids.as_ref()).filter(|_| {
            !is_of_mappings && !self.options.born_in_slice && !self.options.by_lifetime
        });
        let facts = HeapFacts {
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
            history: Arc::new(history),
        };
        let warnings = self.warnings(catalog, doubtful);
        let Self {
            mut cells,
            snapshots,
            bins,
            kind,
            keeps_history,
            sites,
            ledger,
            ..
        } = self;
        drop((sites, ledger));
        let mut pinned = by_site(pins.unwrap_or_default());
        let mut describe = |index: u32, cell: &SiteCell| {
            let AllocationSite {
                stack,
                thread,
                cpu,
                allocator,
                requested: size,
                alignment,
                copied,
                part,
                ..
            } = catalog[cell.site];
            let usable_size = usable_size(&catalog[cell.site]);
            let scale = catalog.scale_of(&catalog[cell.site]);
            let bytes = |blocks: u64| scale.bytes(blocks, size);
            let (leaked_blocks, live_blocks) = (cell.unfreed(), cell.live());
            let at_peak = |highest: u64| match &sampled_peak {
                Some(peak) => (highest as f64 * peak.factors[index as usize]).round() as u64,
                None => highest,
            };
            let pin = pinned.remove(&cell.site);
            let usage = HeapUsage {
                allocations: scale.blocks(cell.allocations),
                temporary: if facts.sample_interval.is_some() {
                    0
                } else {
                    scale.blocks(cell.temporary)
                },
                requested: bytes(cell.allocations),
                allocated: scale.bytes(cell.allocations, usable_size),
                leaked_blocks: scale.blocks(leaked_blocks),
                leaked: bytes(leaked_blocks),
                leaked_allocated: scale.bytes(leaked_blocks, usable_size),
                live_blocks: scale.blocks(live_blocks),
                live: bytes(live_blocks),
                peak_blocks: at_peak(scale.blocks(cell.open_at_peak)),
                peak: at_peak(bytes(cell.open_at_peak)),
                peak_allocated: at_peak(scale.bytes(cell.open_at_peak, usable_size)),
                short_lived: scale.blocks(cell.short_lived),
                copied_blocks: if copied > 0 {
                    scale.blocks(cell.allocations)
                } else {
                    0
                },
                copied: copied.saturating_mul(cell.allocations),
                pinning_blocks: pin.map_or(0, |pin| pin.blocks),
                pinned: pin.map_or(0, |pin| pin.bytes),
                ..HeapUsage::default()
            };
            let in_history = keeps_history.then_some(index);
            let change = bytes(cell.added()).wrapping_sub(bytes(cell.frees_in_bin)) as i64;
            let growth = if keeps_history { 0 } else { change };
            let time = bins.map_or(0, |bins| bins.start_of(cell.bin as usize));
            let row = StackRow {
                stack,
                kind,
                thread,
                cpu,
                time,
                ..StackRow::default()
            };
            (
                row,
                HeapRow {
                    usage,
                    size,
                    usable_size,
                    alignment,
                    allocator,
                    growth,
                    in_history,
                    holder: None,
                    lifetime: cell.lifetime,
                    part,
                },
            )
        };
        // Cells are freed as they become rows, from the last, since this is when the analysis
        // itself uses the most memory.
        let mut rows = Vec::with_capacity(cells.len());
        let mut heap_rows = Vec::with_capacity(cells.len());
        while let Some(cell) = cells.pop() {
            let (row, heap_row) = describe(cells.len() as u32, &cell);
            rows.push(row);
            heap_rows.push(heap_row);
            if cells.len() % (1 << 14) == 0 {
                cells.shrink_to_fit();
            }
        }
        rows.reverse();
        heap_rows.reverse();
        snapshots.finish(HeapResult {
            rows,
            links: reachability::add_to_rows(&scanned, &mut heap_rows),
            heap_rows,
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
