//! What became of the blocks of each allocation site, and what each weight of the heap makes of
//! that. The matches here cover every such weight, so a new one must be decided in each.
#![warn(clippy::wildcard_enum_match_arm)]

use std::sync::Arc;

use crate::analysis::{Bins, HeapHistory, HeapRows, PeakMargins, ResidentMemory, WeightSum};
use crate::diagnostics::{EmptyReason, MissingData};
use crate::model::sums::SitePart;
use crate::model::{AllocatorModel, HeapWeight, HolderId, Lifetime, RecorderFamily, StrId, Weight};

/// What became of some allocations. `allocations`, `temporary`, `short_lived` and the fields that
/// end in `_blocks` count blocks. The rest are bytes, of the requested size unless they say
/// otherwise.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct HeapUsage {
    pub allocations: u64,
    /// Blocks that were freed before any other block was allocated.
    pub temporary: u64,
    /// Blocks that were freed within a millisecond.
    pub short_lived: u64,
    pub requested: u64,
    /// The usable size of all the blocks, which includes the allocator's rounding.
    pub allocated: u64,
    pub leaked_blocks: u64,
    /// Bytes that were never freed, and that no scan found to be reachable.
    pub leaked: u64,
    /// The usable size of those blocks.
    pub leaked_allocated: u64,
    pub lost_blocks: u64,
    /// The part of `leaked` that a scan found to be lost. The rest was not scanned.
    pub lost: u64,
    /// The part of `lost` that other lost blocks point to.
    pub indirectly_lost: u64,
    /// The bytes, from any site, that are indirectly lost because these blocks are.
    pub lost_behind: u64,
    pub reachable_blocks: u64,
    pub reachable: u64,
    pub live_blocks: u64,
    /// Bytes that were live at the end of the time slice.
    pub live: u64,
    pub peak_blocks: u64,
    /// Bytes that were live when the heap as a whole was at its peak.
    pub peak: u64,
    /// The usable size of those blocks.
    pub peak_allocated: u64,
    pub copied_blocks: u64,
    /// Bytes that `realloc` copied into the blocks.
    pub copied: u64,
    pub pinning_blocks: u64,
    /// Free bytes that the blocks kept resident, at the widest gap between resident and live
    /// memory.
    pub pinned: u64,
    /// Bytes that leaked but match a suppression, and so are not part of `leaked`.
    pub suppressed: u64,
}

impl HeapUsage {
    /// The bytes that the allocator added by rounding up sizes.
    pub fn wasted(&self) -> u64 {
        self.allocated.saturating_sub(self.requested)
    }

    /// Those of the wasted bytes that were held at the peak.
    pub fn peak_wasted(&self) -> u64 {
        self.peak_allocated.saturating_sub(self.peak)
    }

    pub fn wasted_percent(&self) -> f64 {
        self.wasted() as f64 * 100.0 / self.allocated.max(1) as f64
    }

    /// The value of `weight`, with the number of blocks behind it as its hits. A weight that is
    /// not the heap's has none.
    #[inline(always)]
    pub fn sum_for(&self, weight: &Weight) -> WeightSum {
        let sum = |hits, weight| WeightSum { weight, hits };
        weight
            .of_heap()
            .map_or_else(WeightSum::default, |weight| match weight {
                HeapWeight::Allocations => sum(self.allocations, self.allocations),
                HeapWeight::Temporary => sum(self.temporary, self.temporary),
                HeapWeight::ShortLived => sum(self.short_lived, self.short_lived),
                HeapWeight::Copied => sum(self.copied_blocks, self.copied),
                HeapWeight::Pinned => sum(self.pinning_blocks, self.pinned),
                HeapWeight::Requested => sum(self.allocations, self.requested),
                HeapWeight::Allocated => sum(self.allocations, self.allocated),
                HeapWeight::Leaked => sum(self.leaked_blocks, self.leaked),
                HeapWeight::Reachable | HeapWeight::Retained => {
                    sum(self.reachable_blocks, self.reachable)
                }
                HeapWeight::Live => sum(self.live_blocks, self.live),
                HeapWeight::Peak => sum(self.peak_blocks, self.peak),
                HeapWeight::Wasted if self.wasted() == 0 => WeightSum::default(),
                HeapWeight::Wasted => sum(self.allocations, self.wasted()),
            })
    }

    /// Whether any block counts under `weight`.
    pub fn has_any(&self, weight: &Weight) -> bool {
        self.sum_for(weight) != WeightSum::default()
    }

    /// Whether a sum has saturated. The sums that are not tested are never larger than these.
    pub fn has_overflowed(&self) -> bool {
        [
            self.allocations,
            self.requested,
            self.allocated,
            self.live_blocks,
            self.live,
            self.peak,
            self.copied,
            self.pinned,
            self.pinning_blocks,
        ]
        .contains(&u64::MAX)
    }

    /// Moves the leaked bytes to `suppressed`.
    pub fn suppress(&mut self) {
        *self = Self {
            suppressed: self.leaked,
            leaked: 0,
            leaked_blocks: 0,
            leaked_allocated: 0,
            lost_blocks: 0,
            lost: 0,
            indirectly_lost: 0,
            lost_behind: 0,
            ..*self
        };
    }

    #[inline(always)]
    pub fn plus(mut self, other: &Self) -> Self {
        macro_rules! add {
            ($($field:ident),*) => { $(self.$field = self.$field.saturating_add(other.$field);)* };
        }
        add!(
            allocations,
            temporary,
            requested,
            allocated,
            leaked_blocks,
            leaked,
            leaked_allocated
        );
        add!(
            lost_blocks,
            lost,
            indirectly_lost,
            lost_behind,
            reachable_blocks,
            reachable
        );
        add!(
            live_blocks,
            live,
            peak_blocks,
            peak,
            peak_allocated,
            suppressed
        );
        add!(short_lived, copied_blocks, copied, pinning_blocks, pinned);
        self
    }
}

/// The allocations of one site, or of several that differ only in their sizes. Where there are
/// bins of time, they are those of one bin.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct HeapRow {
    pub usage: HeapUsage,
    /// The requested size of each block, or of the first if sites were merged. For a snapshot,
    /// which has only sums, it is the mean.
    pub size: u64,
    /// The usable size of each block. It equals `size` if it is not known.
    pub usable_size: u64,
    pub alignment: u64,
    pub allocator: StrId,
    /// How much the site's live bytes changed during the bin.
    pub growth: i64,
    /// The row's index in [`HeapFacts::history`]. A row that has one covers the whole time, and
    /// has no `growth`.
    pub in_history: Option<u32>,
    /// What holds the blocks, in a row that has only those of a site that one holder keeps alive.
    /// There are such rows only under the weight `retained`.
    pub holder: Option<HolderId>,
    /// In a view by lifetime, that of the blocks. It is unknown for those that were never freed.
    pub lifetime: Lifetime,
    /// The sizes mean nothing unless the site is a whole one.
    pub part: SitePart,
    /// How many more sites were added to the first.
    pub merged_sites: u32,
}

impl HeapRow {
    /// How many real blocks `count` of its site's are.
    pub fn blocks(&self, count: u64) -> u64 {
        count * u64::from(self.part.counts_blocks())
    }
}

/// What is known about an input's heap as a whole, including which weights it can give.
#[derive(Debug, Clone, Default)]
pub struct HeapFacts {
    /// Whether the input is a log of calls, as opposed to a snapshot of sums.
    pub has_calls: bool,
    /// Whether all its blocks come from a walk of the heap, which gives their exact usable sizes.
    pub is_walked: bool,
    /// The bytes of the blocks that such a walk found, and that no log has.
    pub found_bytes: u64,
    /// Whether allocations were counted even if they were later freed.
    pub has_totals: bool,
    pub has_frees: bool,
    pub has_peaks: bool,
    /// Whether any process was scanned for pointers.
    pub has_scan: bool,
    /// Whether an account of resident memory says which blocks pinned free memory.
    pub has_pins: bool,
    pub has_lifetimes: bool,
    /// Whether the input says what `realloc` copied.
    pub has_copies: bool,
    /// Whether `live` and `peak` leave out the blocks from before the time slice.
    pub is_born_in_slice: bool,
    /// Whether the input has the bytes in use, but not the number of blocks.
    pub lacks_blocks: bool,
    /// Whether usable sizes are known, from the input or from `model`.
    pub has_usable_sizes: bool,
    /// Whether the program's own calls to `mmap` are counted, instead of the allocator's blocks.
    pub is_of_mappings: bool,
    /// The model that supplied the usable sizes, if the input had none.
    pub model: Option<AllocatorModel>,
    pub bins: Option<Bins>,
    /// For each of the `bins`, the most bytes that were live in it.
    pub timeline: Vec<u64>,
    /// The mean bytes between samples, if the figures are scaled up from those.
    pub sample_interval: Option<u64>,
    /// `None` unless the heap is sampled, and its calls are in the input.
    pub peak_margins: Option<PeakMargins>,
    pub resident: Option<Arc<ResidentMemory>>,
    /// It is empty unless it was asked for, and also once several inputs have been merged.
    pub history: Arc<HeapHistory>,
}

impl HeapFacts {
    /// Whether the input has the data that `weight` needs.
    pub fn supports(&self, weight: &Weight) -> bool {
        weight.of_heap().is_some_and(|weight| match weight {
            HeapWeight::Allocations | HeapWeight::Requested | HeapWeight::Allocated => {
                self.has_totals
            }
            HeapWeight::Leaked | HeapWeight::Live => self.has_frees,
            HeapWeight::Reachable | HeapWeight::Retained => self.has_scan,
            HeapWeight::Peak => self.has_peaks,
            HeapWeight::Pinned => self.has_pins,
            HeapWeight::Copied => self.has_copies,
            HeapWeight::ShortLived => self.has_lifetimes,
            HeapWeight::Temporary => {
                self.has_frees && self.has_calls && self.sample_interval.is_none()
            }
            HeapWeight::Wasted => self.has_usable_sizes,
        })
    }

    /// Why `weight` came to nothing, in an input that does have allocations.
    pub fn empty_reason(&self, weight: &Weight, recorder: RecorderFamily) -> EmptyReason {
        let not_in_snapshot = EmptyReason::NotInSnapshot(weight.clone());
        let no_frees = EmptyReason::Lacks(MissingData::Frees, recorder);
        let Some(unsupported) = weight.of_heap().filter(|_| !self.supports(weight)) else {
            return match *weight == Weight::Peak && !self.has_frees {
                true => no_frees,
                false => EmptyReason::NoBlockCounts(weight.label(self.has_scan).to_owned()),
            };
        };
        if self.is_walked && !weight.needs_scan() && *weight != Weight::Pinned {
            return EmptyReason::NotInWalk(weight.clone());
        }
        match unsupported {
            HeapWeight::Reachable | HeapWeight::Retained => EmptyReason::NotScanned,
            HeapWeight::Pinned => EmptyReason::NoAccount,
            HeapWeight::Copied => EmptyReason::NoCopies,
            HeapWeight::ShortLived => EmptyReason::NoLifetimes,
            HeapWeight::Wasted if self.has_calls => EmptyReason::NoUsableSizes,
            HeapWeight::Wasted => not_in_snapshot,
            HeapWeight::Peak | HeapWeight::Temporary if !self.has_calls => not_in_snapshot,
            HeapWeight::Peak | HeapWeight::Temporary if !self.has_frees => no_frees,
            HeapWeight::Leaked | HeapWeight::Live => no_frees,
            HeapWeight::Temporary => EmptyReason::HeapIsSampled,
            HeapWeight::Allocations
            | HeapWeight::Requested
            | HeapWeight::Allocated
            | HeapWeight::Peak => EmptyReason::OnlyLiveBlocks,
        }
    }

    /// Whether the explorer and the page should offer `weight`, given the input's `rows`.
    pub fn is_worth_offering(&self, weight: &Weight, rows: &HeapRows) -> bool {
        let is_worth = |counted| match counted {
            // Without usable sizes it would be `requested` under another name.
            HeapWeight::Allocated => self.has_usable_sizes,
            // These are offered even when they are zero, since finding no leak is an answer.
            HeapWeight::Leaked | HeapWeight::Live => true,
            HeapWeight::Allocations
            | HeapWeight::Temporary
            | HeapWeight::Requested
            | HeapWeight::Reachable
            | HeapWeight::Retained
            | HeapWeight::Peak
            | HeapWeight::Pinned
            | HeapWeight::Copied
            | HeapWeight::ShortLived
            | HeapWeight::Wasted => rows.iter().any(|row| row.usage.sum_for(weight).weight > 0),
        };
        !rows.is_empty() && self.supports(weight) && weight.of_heap().is_some_and(is_worth)
    }

    /// Whether the weight of any range of time can be added up from the heap's history, so that
    /// the page can show a range without running the analysis again.
    pub fn adds_up_over_time(&self, weight: &Weight) -> bool {
        weight.of_heap().is_some_and(|weight| match weight {
            HeapWeight::Peak | HeapWeight::Pinned | HeapWeight::Retained => false,
            HeapWeight::Live | HeapWeight::Leaked | HeapWeight::Reachable => self.has_calls,
            // In a sampled heap, each site's estimate is rounded.
            HeapWeight::Allocations | HeapWeight::ShortLived => self.sample_interval.is_none(),
            HeapWeight::Temporary
            | HeapWeight::Requested
            | HeapWeight::Allocated
            | HeapWeight::Copied
            | HeapWeight::Wasted => true,
        })
    }

    /// Combines the facts of two inputs. A weight is then available only if both can give it.
    pub fn merge(&mut self, other: &Self) {
        self.has_calls &= other.has_calls;
        self.is_walked &= other.is_walked;
        self.found_bytes = self.found_bytes.saturating_add(other.found_bytes);
        self.has_totals &= other.has_totals;
        self.has_frees &= other.has_frees;
        self.has_peaks &= other.has_peaks;
        self.has_scan &= other.has_scan;
        self.has_pins &= other.has_pins;
        self.has_lifetimes &= other.has_lifetimes;
        self.has_copies &= other.has_copies;
        let margins = [self.peak_margins, other.peak_margins]
            .into_iter()
            .flatten();
        self.peak_margins = margins.reduce(|one, other| PeakMargins {
            below: one.below.saturating_add(other.below),
            above: one.above.saturating_add(other.above),
        });
        self.is_of_mappings &= other.is_of_mappings;
        self.lacks_blocks |= other.lacks_blocks;
        self.has_usable_sizes &= other.has_usable_sizes;
        self.model = self.model.or(other.model);
        self.sample_interval = self.sample_interval.max(other.sample_interval);
        self.resident = None;
        self.timeline.clear();
        self.history = Arc::default();
    }
}
