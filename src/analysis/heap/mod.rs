//! Matches frees with allocations, and counts the blocks of each site.

mod finish;
pub(crate) mod history;
mod ledger;
pub(crate) mod resident;
pub(crate) mod size_classes;
mod snapshots;
pub(crate) mod usage;
pub(crate) mod weights;

use std::hint::select_unpredictable;

pub use finish::HeapResult;
use history::CohortRelease;
use ledger::{HeapLedger, HeapLevel};
use snapshots::SnapshotAggregator;

use super::{Analysis, Bins, EventSelector};
use crate::diagnostics::Result;
use crate::model::{
    AllocationLayer, AllocationSite, Catalog, Event, FieldValue, HeapCall, KindId,
    MAPPING_ALLOCATOR, Map, Meaning, Needs, SamplingScale, SiteId,
};

const NONE: u32 = u32::MAX;

/// Counts of blocks, for a site in a bin.
#[derive(Default)]
struct SiteCell {
    site: SiteId,
    bin: u32,
    /// The site's previous cell that may still have open blocks.
    below: u32,
    /// The bytes that each block stands for.
    size: u64,
    allocations: u64,
    temporary: u64,
    open: u64,
    freed_after_slice: u64,
    /// Never freed, but gone with their process, and so not `open`.
    abandoned: u64,
    /// `open` as it was at the peak numbered `peak_seen`. Copied lazily, so that a new peak costs nothing.
    open_at_peak: u64,
    peak_number: u64,
    frees_in_bin: u64,
    /// Its latest release, or `NONE`.
    release: u32,
}

#[derive(Clone, Copy)]
struct SiteState {
    is_picked: bool,
    newest_cell: u32,
    /// Blocks without addresses are taken to be freed newest first: those after the slice, then `open_cell` and the
    /// cells below it, then those before.
    open_cell: u32,
    after_slice: u64,
    before_slice: u64,
}

pub struct HeapAggregator {
    /// The layer whose events are not counted.
    ignored_layer: AllocationLayer,
    bins: Option<Bins>,
    /// When the latest bin ends.
    bin_end: u64,
    /// Whether bins go into a history, and leave one row for each site.
    keeps_history: bool,
    /// That of the allocations that are counted.
    kind: KindId,
    sites: Vec<SiteState>,
    /// The sites of each process that has not ended.
    by_process: Map<u32, Vec<SiteId>>,
    cells: Vec<SiteCell>,
    /// By address: the block's cell, if it is counted, and when it was allocated.
    blocks: Map<u64, (u32, u64)>,
    level: HeapLevel,
    /// Has the latest counts of some sites, which their open cells lack until the accounts are closed.
    ledger: HeapLedger,
    peaks: u64,
    timeline: Vec<u64>,
    releases: Vec<CohortRelease>,
    snapshots: SnapshotAggregator,
    unmatched_frees: u64,
    lost_frees: u64,
}

impl Analysis for HeapAggregator {
    fn needs(&self) -> Needs {
        Needs {
            stacks: true,
            heap: true,
        }
    }

    #[inline]
    fn event(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Result<()> {
        if event.time >= self.bin_end {
            self.start_bin(event.time);
        }
        match event.meaning {
            Meaning::Alloc {
                site,
                address,
                layer,
            } if layer != self.ignored_layer => {
                self.allocate(catalog, selector, event, site, address);
            }
            Meaning::Free(address) => match self.blocks.remove(&address) {
                Some((cell, _)) => self.release(cell, address, event.time, selector),
                None => self.unmatched_frees += 1,
            },
            Meaning::FreeAt(site) => self.free_newest(site, event.time, selector),
            Meaning::ProcessEnd if event.time < selector.range.end => {
                self.abandon(catalog[event.thread].pid)
            }
            Meaning::Heap(totals) => self.snapshots.event(catalog, selector, event, totals),
            _ => {}
        }
        Ok(())
    }

    fn heap_calls(&mut self, calls: &[HeapCall]) -> usize {
        let mut taken = 0;
        while self.level.peak_bytes < 1 << 62 {
            if self.ledger.is_full() {
                self.flush_ledger();
            }
            let ceiling = self
                .timeline
                .last()
                .copied()
                .unwrap_or(self.level.peak_bytes);
            taken += self.ledger.count(&mut self.level, ceiling, &calls[taken..]);
            if !calls
                .get(taken)
                .is_some_and(|call| self.open_in_ledger(call.site()))
            {
                break;
            }
        }
        taken
    }
}

impl HeapAggregator {
    /// Counts allocations as `layer` logged them, and keeps apart the `bins` of time in which they were made.
    pub fn new(layer: AllocationLayer, bins: Option<Bins>, keeps_history: bool) -> Self {
        Self {
            ignored_layer: if layer == AllocationLayer::Allocator {
                AllocationLayer::Caller
            } else {
                AllocationLayer::Allocator
            },
            bins,
            bin_end: if bins.is_some() { 0 } else { u64::MAX },
            keeps_history,
            kind: KindId::default(),
            sites: Vec::new(),
            by_process: Map::default(),
            cells: Vec::new(),
            blocks: Map::default(),
            level: HeapLevel::default(),
            ledger: HeapLedger::default(),
            peaks: 0,
            timeline: Vec::new(),
            releases: Vec::new(),
            snapshots: SnapshotAggregator::new(bins),
            unmatched_frees: 0,
            lost_frees: 0,
        }
    }

    #[cold]
    fn start_bin(&mut self, time: u64) {
        let Some(bins) = self.bins else { return };
        let count = bins.index(time) + 1;
        self.flush_ledger();
        self.timeline.resize(count, self.level.live_bytes);
        self.bin_end = if count < bins.count {
            bins.start_of(count)
        } else {
            u64::MAX
        };
    }

    /// The latest bin, which is 0 if there are none.
    #[inline]
    fn bin(&self) -> u32 {
        self.timeline.len().saturating_sub(1) as u32
    }

    /// Hands the counting for a site's open cell to the ledger, if that can take it and does not have it yet.
    fn open_in_ledger(&mut self, site: SiteId) -> bool {
        let bin = self.bin();
        let cell = self
            .sites
            .get(site.index())
            .and_then(|state| self.cells.get_mut(state.open_cell as usize));
        cell.filter(|cell| cell.bin == bin).is_some_and(|cell| {
            cell.catch_up_with_peak(self.peaks);
            self.ledger.open(site, cell.size, cell.open)
        })
    }

    #[inline]
    fn flush_site(&mut self, site: SiteId) {
        if let Some(counters) = self.ledger.close(site) {
            let cell = &mut self.cells[self.sites[site.index()].open_cell as usize];
            cell.frees_in_bin += cell.open + counters.allocations() - u64::from(counters.open);
            cell.open = counters.open.into();
            cell.allocations += counters.allocations();
            cell.temporary += counters.temporary();
        }
    }

    fn flush_ledger(&mut self) {
        while let Some(site) = self.ledger.next_to_close() {
            self.flush_site(site);
        }
    }

    #[inline]
    fn allocate(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
        site: SiteId,
        address: Option<u64>,
    ) {
        if site.index() >= self.sites.len() {
            self.learn_sites(catalog, selector);
        }
        if let Some((cell, _)) = address.and_then(|address| self.blocks.remove(&address)) {
            self.lost_frees += 1;
            self.level.newest_block = None;
            self.release(cell, 0, event.time, selector);
        }
        self.flush_site(site);
        let state = &mut self.sites[site.index()];
        let is_counted = state.is_picked
            && selector.range.contains(event.time)
            && selector.wants_kind(event.kind)
            && (selector.filter.condition.is_none()
                || meets_condition(catalog, selector, event, &catalog[site]));
        let mut index = NONE;
        if is_counted {
            self.kind = event.kind;
            index = self.cell(site, || {
                scale_of(catalog, site).bytes(1, catalog[site].requested)
            });
            let state = &mut self.sites[site.index()];
            let cell = &mut self.cells[index as usize];
            if state.open_cell != index {
                cell.below = state.open_cell;
                state.open_cell = index;
            }
            cell.catch_up_with_peak(self.peaks);
            cell.allocations += 1;
            cell.open += 1;
            self.level.live_bytes = self.level.live_bytes.saturating_add(cell.size);
            if self.level.live_bytes > self.level.peak_bytes {
                self.flush_ledger();
                self.level.peak_bytes = self.level.live_bytes;
                self.peaks += 1;
            }
            if let Some(highest) = self.timeline.last_mut() {
                *highest = self.level.live_bytes.max(*highest);
            }
        } else if event.time >= selector.range.end {
            state.after_slice += 1;
        } else {
            state.before_slice += 1;
        }
        self.level.newest_block = Some(address.unwrap_or(site.0.into()));
        if let Some(address) = address {
            self.blocks.insert(address, (index, event.time));
        }
    }

    #[cold]
    fn learn_sites(&mut self, catalog: &Catalog, selector: &mut EventSelector<'_>) {
        for (id, site) in (self.sites.len() as u32..)
            .map(SiteId)
            .zip(&catalog.sites[self.sites.len()..])
        {
            let is_wanted = selector.filter.event.is_some()
                || &catalog.strings[site.allocator] != MAPPING_ALLOCATOR;
            self.sites.push(SiteState {
                is_picked: is_wanted
                    && selector.wants_thread_and_cpu(catalog, site.thread, site.cpu),
                newest_cell: NONE,
                open_cell: NONE,
                after_slice: 0,
                before_slice: 0,
            });
            if let Some(pid) = catalog[site.thread].pid {
                self.by_process.entry(pid).or_default().push(id);
            }
        }
    }

    /// Takes the blocks of a process that has ended out of the live bytes. They stay leaked.
    #[cold]
    fn abandon(&mut self, pid: Option<u32>) {
        self.flush_ledger();
        for site in pid
            .and_then(|pid| self.by_process.remove(&pid))
            .unwrap_or_default()
        {
            let mut index = std::mem::replace(&mut self.sites[site.index()].open_cell, NONE);
            while let Some(cell) = self.cells.get_mut(index as usize) {
                cell.catch_up_with_peak(self.peaks);
                self.level.live_bytes = self
                    .level
                    .live_bytes
                    .saturating_sub(cell.open.saturating_mul(cell.size));
                cell.abandoned += std::mem::take(&mut cell.open);
                index = std::mem::replace(&mut cell.below, NONE);
            }
        }
    }

    /// The cell of `site` for the latest bin.
    #[inline]
    fn cell(&mut self, site: SiteId, size: impl FnOnce() -> u64) -> u32 {
        let bin = self.bin();
        let newest = &mut self.sites[site.index()].newest_cell;
        if self
            .cells
            .get(*newest as usize)
            .is_none_or(|cell| cell.bin != bin)
        {
            *newest = self.cells.len() as u32;
            let peak_number = self.peaks;
            self.cells.push(SiteCell {
                site,
                bin,
                below: NONE,
                release: NONE,
                size: size(),
                peak_number,
                ..SiteCell::default()
            });
        }
        *newest
    }

    #[inline]
    fn free_newest(&mut self, site: SiteId, time: u64, selector: &EventSelector<'_>) {
        self.flush_site(site);
        let Some(state) = self.sites.get_mut(site.index()) else {
            self.unmatched_frees += 1;
            return;
        };
        while let Some(cell) = self
            .cells
            .get(state.open_cell as usize)
            .filter(|cell| cell.open == 0)
        {
            state.open_cell = cell.below;
        }
        let mut cell = NONE;
        if state.after_slice > 0 {
            state.after_slice -= 1;
        } else if state.open_cell != NONE {
            cell = state.open_cell;
        } else if state.before_slice > 0 {
            state.before_slice -= 1;
        } else {
            self.unmatched_frees += 1;
        }
        self.release(cell, site.0.into(), time, selector);
    }

    #[inline]
    fn release(&mut self, index: u32, block: u64, time: u64, selector: &EventSelector<'_>) {
        let is_temporary = self
            .level
            .newest_block
            .take_if(|newest| *newest == block)
            .is_some();
        let bin = self.bin();
        let Some(cell) = self.cells.get_mut(index as usize) else {
            return;
        };
        cell.catch_up_with_peak(self.peaks);
        cell.open -= 1;
        cell.temporary += u64::from(is_temporary);
        let site = cell.site;
        let size = cell.size;
        if time >= selector.range.end {
            cell.freed_after_slice += 1;
            return;
        }
        if cell.bin == bin {
            cell.frees_in_bin += 1;
        } else if self.keeps_history {
            if self
                .releases
                .get(cell.release as usize)
                .is_none_or(|release| release.bin != bin)
            {
                cell.release = self.releases.len() as u32;
                self.releases.push(CohortRelease {
                    cohort: index,
                    bin,
                    blocks: 0,
                });
            }
            self.releases[cell.release as usize].blocks += 1;
        } else {
            let now = self.cell(site, || size);
            self.cells[now as usize].frees_in_bin += 1;
        }
        self.level.live_bytes = self.level.live_bytes.saturating_sub(size);
    }
}

impl SiteCell {
    #[inline]
    fn catch_up_with_peak(&mut self, peaks: u64) {
        self.open_at_peak =
            select_unpredictable(self.peak_number == peaks, self.open_at_peak, self.open);
        self.peak_number = peaks;
    }
}

/// The mean bytes between the samples of a log of calls, or 0 if it has every call.
fn sample_interval(catalog: &Catalog) -> u64 {
    catalog
        .sampling
        .as_ref()
        .filter(|sampling| sampling.unit == "bytes")
        .map_or(0, |sampling| sampling.period)
}

fn scale_of(catalog: &Catalog, site: SiteId) -> SamplingScale {
    let site = &catalog[site];
    let is_mapping = &catalog.strings[site.allocator] == MAPPING_ALLOCATOR;
    SamplingScale::new(
        site.requested,
        if is_mapping {
            0
        } else {
            sample_interval(catalog)
        },
    )
}

/// Every allocation has the fields `size`, `len` and `alloc_len`, whatever its payload calls them.
fn meets_condition(
    catalog: &Catalog,
    selector: &mut EventSelector<'_>,
    event: &Event<'_>,
    site: &AllocationSite,
) -> bool {
    let mut fields = catalog[event.kind].fields(event.payload);
    fields.extend(
        ["size", "len", "req_len"].map(|name| (name, FieldValue::Int(site.requested.into()))),
    );
    fields.extend(
        site.allocated
            .map(|usable| ("alloc_len", FieldValue::Int(usable.into()))),
    );
    selector.judge(&fields) == Some(true)
}
