//! Totals of allocated, leaked and live memory for a profile or a part of one.

use crate::analysis::HeapUsage;
use crate::model::Weight;
use crate::profile::Profile;

/// Totals for a set of allocations. A figure is `None` if the input lacks the data for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct HeapFigures {
    /// Calls to the allocator.
    pub allocations: Option<u64>,
    /// Allocations that were freed before the next allocation.
    pub temporary_allocations: Option<u64>,
    /// The bytes that the program requested.
    pub requested_bytes: Option<u64>,
    /// The usable size of the blocks, as `malloc_usable_size` reports it.
    pub allocated_bytes: Option<u64>,
    /// The usable bytes beyond those requested, which is internal fragmentation.
    pub wasted_bytes: Option<u64>,
    /// Blocks that were never freed, apart from those that a scan for pointers found reachable.
    pub leaked_blocks: Option<u64>,
    /// The requested size of the leaked blocks.
    pub leaked_bytes: Option<u64>,
    /// The usable size of the leaked blocks.
    pub leaked_allocated_bytes: Option<u64>,
    /// The part of the leaked bytes that only other lost blocks point to. It needs a scan.
    pub indirectly_leaked_bytes: Option<u64>,
    /// The part of the leaked bytes that no scan covered, and that may so have been in use.
    pub unscanned_bytes: Option<u64>,
    /// Blocks that were never freed, but that a scan found a chain of pointers to.
    pub reachable_blocks: Option<u64>,
    /// The requested size of the reachable blocks.
    pub reachable_bytes: Option<u64>,
    /// Bytes that leaked but match a suppression, and so are not in the figures above.
    pub suppressed_bytes: Option<u64>,
    /// The bytes that were live at the end of the selected time range.
    pub live_bytes: Option<u64>,
    /// The bytes that were live at the peak of the selected time range.
    pub peak_bytes: Option<u64>,
    /// The part of the wasted bytes that was held at the peak. The rest is a sum over time.
    pub peak_wasted_bytes: Option<u64>,
    /// Allocations that were freed within a millisecond.
    pub short_lived_allocations: Option<u64>,
    /// The bytes that `realloc` copied to a new place.
    pub copied_bytes: Option<u64>,
    /// The free bytes that the blocks kept resident, when there were the most of those.
    pub pinned_bytes: Option<u64>,
}

/// The totals of all of `profile`, or `None` unless it has a heap weight.
pub(crate) fn totals(profile: &Profile) -> Option<HeapFigures> {
    profile
        .weight()
        .is_heap()
        .then(|| HeapFigures::new(profile, total_usage(profile)))
}

impl HeapFigures {
    /// The figures in `used` that the input of `profile` has the data for.
    pub(crate) fn new(profile: &Profile, used: HeapUsage) -> Self {
        let facts = &profile.series.heap_facts;
        HeapFigures {
            allocations: facts.has_totals.then_some(used.allocations),
            temporary_allocations: facts.supports(&Weight::Temporary).then_some(used.temporary),
            requested_bytes: facts.has_totals.then_some(used.requested),
            allocated_bytes: facts.has_usable_sizes.then_some(used.allocated),
            wasted_bytes: facts.has_usable_sizes.then_some(used.wasted()),
            leaked_blocks: (facts.has_frees && !facts.lacks_blocks).then_some(used.leaked_blocks),
            leaked_bytes: facts.has_frees.then_some(used.leaked),
            leaked_allocated_bytes: (facts.has_frees && facts.has_usable_sizes)
                .then_some(used.leaked_allocated),
            indirectly_leaked_bytes: facts.has_scan.then_some(used.indirectly_lost),
            unscanned_bytes: facts
                .has_frees
                .then_some(used.leaked.saturating_sub(used.lost)),
            reachable_blocks: facts.has_scan.then_some(used.reachable_blocks),
            reachable_bytes: facts.has_scan.then_some(used.reachable),
            suppressed_bytes: facts.has_frees.then_some(used.suppressed),
            live_bytes: facts.has_frees.then_some(used.live),
            peak_bytes: facts.has_peaks.then_some(used.peak),
            peak_wasted_bytes: (facts.has_peaks && facts.has_usable_sizes)
                .then_some(used.peak_wasted()),
            short_lived_allocations: facts.has_lifetimes.then_some(used.short_lived),
            copied_bytes: facts.has_copies.then_some(used.copied),
            pinned_bytes: facts.has_pins.then_some(used.pinned),
        }
    }
}

/// The summed heap usage of `samples`.
pub(crate) fn usage_of(profile: &Profile, samples: &[u32]) -> HeapUsage {
    profile.series.heap.usage_of(samples.iter().copied())
}

/// The summed heap usage of all the samples.
pub(crate) fn total_usage(profile: &Profile) -> HeapUsage {
    profile.series.heap.total_usage()
}

/// The range that holds the true value of `estimate` 19 times in 20, if that is the bytes of
/// `weight` in a sampled heap.
pub(crate) fn interval(profile: &Profile, weight: &Weight, estimate: u64) -> Option<[u64; 2]> {
    let facts = &profile.series.heap_facts;
    let interval = facts
        .sample_interval
        .filter(|_| !weight.counts_allocations())?;
    let margins = facts.peak_margins.filter(|_| *weight == Weight::Peak);
    // This is twice the most that the standard error of a sampled size can be.
    let spread = 2 * estimate.saturating_mul(interval).isqrt();
    let (below, above) = margins.map_or((spread, spread), |peak| (peak.below, peak.above));
    Some([
        estimate.saturating_sub(below),
        estimate.saturating_add(above),
    ])
}
