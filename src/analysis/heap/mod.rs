//! Matches frees with allocations, and counts the blocks of each allocation site.
//!
//! A site is a stack, a thread and a size, so all its blocks are alike and only their numbers have
//! to be kept. Those are in a [`SiteCell`], one for each site in each bin of time in which it was
//! active. Without bins, each site has one cell.
//!
//! Calls arrive in two ways. [`Analysis::event`] takes one at a time and handles every case.
//! [`Analysis::heap_calls`] takes long runs of calls that have no addresses, and `bulk` counts the
//! ordinary ones in the [`ledger`], whose header has a worked example.
//!
//! `retire` drops the cells that have no live blocks, so that memory does not follow the number of
//! sizes. `finish` completes the others, `into_rows` adds them to the table in `rows`,
//! `packed_rows` stores those, `usage` defines their figures, and `weights` puts one weight on
//! them. `slice` carries earlier blocks into a slice of time, `lifetimes` splits cells by how long
//! their blocks lived, and `sampled_peak` corrects the peak of a sampled heap. `reachability` and
//! `interim` add what scans for pointers found, `found` what a walk did, and `resident` what was in
//! memory. `snapshots` handles inputs that have sums, and `summed` the past under `--keep`.

mod bulk;
mod cell;
mod finish;
mod found;
pub(crate) mod history;
mod interim;
mod into_rows;
mod ledger;
mod lifetimes;
pub(crate) mod packed_rows;
mod reachability;
pub(crate) mod resident;
mod retire;
mod rows;
pub(crate) mod sampled_peak;
mod site_state;
mod slice;
mod snapshots;
mod summed;
#[cfg(test)]
mod tests;
pub(crate) mod usage;
pub(crate) mod weights;

use std::collections::BTreeMap;

use cell::{RareBlocks, SiteCell};
pub use finish::HeapResult;
use history::CohortRelease;
use ledger::{HeapLedger, HeapLevel};
use retire::RetiredCells;
use sampled_peak::LevelCrossings;
use site_state::{SiteState, UncountedBlocks};
use snapshots::SnapshotAggregator;
use weights::HeapOptions;

use super::{Analysis, Bins, EventSelector};
use crate::diagnostics::Result;
use crate::model::{
    AllocationLayer, AllocationSite, Catalog, Event, FieldValue, HeapCall, KindId, Lifetime, Map,
    Meaning, Needs, SiteId,
};

/// Stands for no cell, or no release, in place of an index.
const NONE: u32 = u32::MAX;

/// The analysis that finds what was allocated in the time slice, and what the heap held in it.
pub struct HeapAggregator {
    /// Where an allocation is logged by two layers, the one whose events are not counted.
    ignored_layer: AllocationLayer,
    options: HeapOptions,
    /// Whether the time slice has begun.
    is_in_slice: bool,
    bins: Option<Bins>,
    /// When the latest bin ends.
    bin_end: u64,
    /// Whether the bins go into a history, which leaves one row for each site.
    keeps_history: bool,
    /// The kind of event of the allocations that are counted.
    kind: KindId,
    /// Indexed by `SiteId`.
    sites: Vec<SiteState>,
    uncounted: UncountedBlocks,
    /// The sites of each process that have cells, keyed by its pid. A site may be listed twice.
    by_process: Map<u32, Vec<SiteId>>,
    cells: Vec<SiteCell>,
    retired: RetiredCells,
    /// The cell for each ordinary cell's blocks of each lifetime, if those are kept apart.
    lifetime_cells: Map<(u32, Lifetime), u32>,
    /// Whether any free has said how long its block lived.
    has_lifetimes: bool,
    /// Whether lifetimes can be told from the times of a block's two calls.
    has_fine_times: bool,
    /// Whether the frees that come in bulk say how long their blocks lived.
    calls_have_lifetimes: bool,
    /// If so, the short-lived blocks that the ledger has freed since it was last flushed, for each
    /// site that it has had.
    short_lived: Vec<u32>,
    /// `None` unless the heap is sampled.
    crossings: Option<LevelCrossings>,
    /// The live blocks, keyed by address. Each has its cell, or `NONE` if it is not counted, and
    /// the time of its allocation.
    blocks: Map<u64, (u32, u64)>,
    level: HeapLevel,
    /// Holds the latest counts of some sites. Their open cells lack those until they are flushed.
    ledger: HeapLedger,
    /// How many times the live bytes have reached a new peak.
    peaks: u64,
    /// For each bin so far, the most bytes that were live in it.
    timeline: Vec<u64>,
    releases: Vec<CohortRelease>,
    snapshots: SnapshotAggregator,
    /// How many blocks of each site a walk of the heap found.
    found: BTreeMap<SiteId, u64>,
    /// Frees of blocks whose allocations are not in the input.
    unmatched_frees: u64,
    /// Allocations at the address of a live block, whose free must therefore be missing.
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
        if !self.is_in_slice && event.time >= selector.range.start {
            self.begin_slice();
        }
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
                Some((cell, born)) => {
                    let lifetime = self.lifetime_since(born, event.time);
                    self.release(cell, address, lifetime, event.time, selector);
                }
                None => self.unmatched_frees += 1,
            },
            Meaning::FreeFromSite(site, lifetime) => {
                self.free_newest(site, lifetime, event.time, selector)
            }
            Meaning::ProcessEnd if event.time < selector.range.end => {
                self.abandon(catalog[event.thread].pid)
            }
            Meaning::SummedBlocks(site, change, blocks) => {
                self.change_blocks(catalog, selector, event, (site, change, blocks))
            }
            Meaning::FoundBlocks(site) => self.note_found(catalog, selector, event, site),
            Meaning::Heap(totals) => self.snapshots.event(catalog, selector, event, totals),
            _ => {}
        }
        if self.cells.len() >= self.retired.next_sweep {
            self.sweep(catalog, event.time);
        }
        Ok(())
    }

    fn heap_calls(&mut self, calls: &[HeapCall]) -> usize {
        self.count_in_ledger(calls)
    }
}

impl HeapAggregator {
    /// Keeps apart the `bins` of time in which allocations were made.
    pub fn new(options: HeapOptions, bins: Option<Bins>) -> Self {
        Self {
            ignored_layer: match options.from_allocators {
                true => AllocationLayer::Caller,
                false => AllocationLayer::Allocator,
            },
            options,
            is_in_slice: false,
            bins,
            bin_end: u64::MAX,
            keeps_history: options.keeps_history(),
            kind: KindId::default(),
            sites: Vec::new(),
            by_process: Map::default(),
            uncounted: UncountedBlocks::default(),
            cells: Vec::new(),
            retired: RetiredCells::default(),
            lifetime_cells: Map::default(),
            has_lifetimes: false,
            has_fine_times: false,
            calls_have_lifetimes: false,
            short_lived: Vec::new(),
            crossings: None,
            blocks: Map::default(),
            level: HeapLevel::default(),
            ledger: HeapLedger::default(),
            peaks: 0,
            timeline: Vec::new(),
            releases: Vec::new(),
            snapshots: SnapshotAggregator::new(bins, options.born_in_slice),
            found: BTreeMap::new(),
            unmatched_frees: 0,
            lost_frees: 0,
        }
    }

    /// Moves on to the bin that holds `time`.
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
        if let Some((cell, born)) = address.and_then(|address| self.blocks.remove(&address)) {
            self.lost_frees += 1;
            self.level.newest_block = None;
            let lifetime = self.lifetime_since(born, event.time);
            self.release(cell, 0, lifetime, event.time, selector);
        }
        self.flush_site(site);
        let index = self.add_blocks(catalog, selector, event, site, 1);
        self.level.newest_block = Some(address.unwrap_or(site.0.into()));
        if let Some(address) = address {
            self.blocks.insert(address, (index, event.time));
        }
    }

    /// Whether the blocks that `event` allocates at `site` go into a cell.
    #[inline]
    fn is_counted(
        &self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
        site: SiteId,
    ) -> bool {
        let is_carried = !self.is_in_slice && !self.options.born_in_slice;
        self.sites[site.index()].is_selected
            && (is_carried || selector.range.contains(event.time))
            && selector.wants_kind(event.kind)
            && (selector.filter.condition.is_none()
                || meets_condition(catalog, selector, event, &catalog.sites.get(site)))
    }

    /// Adds live blocks to `site`. Returns their cell, or `NONE` if they are not counted.
    #[inline(always)]
    fn add_blocks(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
        site: SiteId,
        blocks: u64,
    ) -> u32 {
        if !self.is_counted(catalog, selector, event, site) {
            let state = self.uncounted.of_mut(site);
            match event.time >= selector.range.end {
                true => state.after_slice += blocks,
                false => state.before_slice += blocks,
            }
            return NONE;
        }
        self.kind = event.kind;
        let index = self.cell(catalog, site);
        let state = &mut self.sites[site.index()];
        let cell = &mut self.cells[index as usize];
        if state.open_cell != index {
            cell.below = state.open_cell;
            state.open_cell = index;
        }
        cell.catch_up_with_peak(self.peaks);
        cell.allocations += blocks;
        cell.open += blocks;
        let before = self.level.live_bytes;
        self.level.live_bytes = before.saturating_add(cell.size.saturating_mul(blocks));
        if let Some(crossings) = &mut self.crossings {
            crossings.rise(before, self.level.live_bytes, 1);
        }
        if self.level.live_bytes > self.level.peak_bytes {
            self.flush_ledger();
            self.level.peak_bytes = self.level.live_bytes;
            self.peaks += 1;
        }
        if let Some(highest) = self.timeline.last_mut() {
            *highest = self.level.live_bytes.max(*highest);
        }
        index
    }

    /// Adds the state of the sites that the reader has interned since the last call.
    #[cold]
    fn learn_sites(&mut self, catalog: &Catalog, selector: &mut EventSelector<'_>) {
        self.has_fine_times = catalog.has_times && !catalog.has_coarse_times;
        self.has_lifetimes |= catalog.describes_churn;
        self.calls_have_lifetimes = catalog.describes_churn;
        if let interval @ 1.. = catalog.heap_interval() {
            self.crossings
                .get_or_insert_with(|| LevelCrossings::new(interval));
        }
        for id in (self.sites.len() as u32..catalog.sites.len() as u32).map(SiteId) {
            let site = catalog.sites.get(id);
            let is_wanted = selector.filter.event.is_some() || !catalog.is_mapping(&site);
            self.sites.push(SiteState::new(
                is_wanted && selector.wants_thread_and_cpu(catalog, site.thread, site.cpu),
            ));
        }
    }

    /// Takes the blocks of a process that has ended out of the live bytes. They still count as
    /// leaked.
    #[cold]
    fn abandon(&mut self, pid: Option<u32>) {
        self.flush_ledger();
        // A later process may have the same pid, and with it the same sites.
        let sites = pid.and_then(|pid| self.by_process.get(&pid));
        let mut sites = sites.cloned().unwrap_or_default();
        sites.sort_unstable();
        for site in sites {
            let mut index = std::mem::replace(&mut self.sites[site.index()].open_cell, NONE);
            while let Some(cell) = self.cells.get_mut(index as usize) {
                cell.catch_up_with_peak(self.peaks);
                let blocks = std::mem::take(&mut cell.open);
                if blocks > 0 {
                    cell.rare_mut().abandoned += blocks;
                }
                let below = std::mem::replace(&mut cell.below, NONE);
                self.lower_level(index, blocks);
                index = below;
            }
        }
    }

    /// The index of the cell of `site` for the latest bin, which is created if there is none.
    #[inline]
    fn cell(&mut self, catalog: &Catalog, site: SiteId) -> u32 {
        if self.sites[site.index()].newest_cell == NONE
            && let Some(pid) = catalog[catalog.sites.get(site).thread].pid
        {
            self.by_process.entry(pid).or_default().push(site);
        }
        self.cell_of_size(site, || {
            let about = catalog.sites.get(site);
            catalog.scale_of(&about).bytes(1, about.requested)
        })
    }

    #[inline]
    fn cell_of_size(&mut self, site: SiteId, size: impl FnOnce() -> u64) -> u32 {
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

    /// Frees the newest live block of `site`, for a free that has no address.
    #[inline]
    fn free_newest(
        &mut self,
        site: SiteId,
        lifetime: Lifetime,
        time: u64,
        selector: &EventSelector<'_>,
    ) {
        self.flush_site(site);
        if site.index() >= self.sites.len() {
            self.unmatched_frees += 1;
            return;
        }
        let (cell, _) = self.take_newest(site, 1);
        self.release(cell, site.0.into(), lifetime, time, selector);
    }

    /// Finds the newest live blocks of `site` that are in one place, up to `most` of them. Returns
    /// their cell and their number. If they have no cell, they are forgotten here.
    #[inline]
    fn take_newest(&mut self, site: SiteId, most: u64) -> (u32, u64) {
        let state = &mut self.sites[site.index()];
        while let Some(cell) = self
            .cells
            .get(state.open_cell as usize)
            .filter(|cell| cell.open == 0)
        {
            state.open_cell = cell.below;
        }
        let outside = self.uncounted.of(site);
        let uncounted = if outside.after_slice > 0 {
            &mut self.uncounted.of_mut(site).after_slice
        } else if let Some(cell) = self.cells.get(state.open_cell as usize) {
            return (state.open_cell, cell.open.min(most));
        } else if outside.before_slice > 0 {
            &mut self.uncounted.of_mut(site).before_slice
        } else {
            self.unmatched_frees += most;
            return (NONE, most);
        };
        let count = most.min(*uncounted);
        *uncounted -= count;
        (NONE, count)
    }

    /// The lifetime of a block that is known by its address.
    fn lifetime_since(&mut self, born: u64, time: u64) -> Lifetime {
        self.has_lifetimes |= self.has_fine_times;
        match self.has_fine_times {
            true => Lifetime::of(time.saturating_sub(born)),
            false => Lifetime::UNKNOWN,
        }
    }

    /// Counts the free of a block of the cell `index`, which is `NONE` if the block is not counted.
    /// `block` is the block's address, or its site if it has no address.
    #[inline]
    fn release(
        &mut self,
        index: u32,
        block: u64,
        lifetime: Lifetime,
        time: u64,
        selector: &EventSelector<'_>,
    ) {
        let is_temporary = self
            .level
            .newest_block
            .take_if(|newest| *newest == block)
            .is_some();
        self.release_blocks(index, 1, lifetime, is_temporary, time >= selector.range.end);
    }

    /// Takes some `blocks` of the cell `index` out of the live bytes, in the latest bin.
    #[inline]
    fn lower_level(&mut self, index: u32, blocks: u64) {
        let bin = self.bin();
        let cell = &mut self.cells[index as usize];
        let (site, size) = (cell.site, cell.size);
        if cell.bin == bin {
            cell.frees_in_bin += blocks;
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
                    bytes: 0,
                });
            }
            let bytes = &mut self.releases[cell.release as usize].bytes;
            *bytes = bytes.saturating_add(size.saturating_mul(blocks));
        } else {
            let now = self.cell_of_size(site, || size);
            self.cells[now as usize].frees_in_bin += blocks;
        }
        self.level.live_bytes = self
            .level
            .live_bytes
            .saturating_sub(size.saturating_mul(blocks));
    }
}

/// Whether an allocation meets the filter's condition. Whatever its payload has, it also has the
/// requested size as `size`, `len` and `req_len`, and any known usable size as `alloc_len`. The
/// sizes in a pool are not known.
fn meets_condition(
    catalog: &Catalog,
    selector: &mut EventSelector<'_>,
    event: &Event<'_>,
    site: &AllocationSite,
) -> bool {
    if !site.part.is_whole() {
        return false;
    }
    let mut fields = catalog[event.kind].fields(event.payload);
    fields.extend(
        ["size", "len", "req_len"].map(|name| (name, FieldValue::Int(site.requested.into()))),
    );
    fields.extend(
        site.allocated
            .map(|usable| ("alloc_len", FieldValue::Int(usable.into()))),
    );
    selector.test_fields(&fields) == Some(true)
}
