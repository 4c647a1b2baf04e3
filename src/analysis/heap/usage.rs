//! The results of following a heap.

use std::sync::Arc;

use crate::analysis::{AllocatorModel, Bins, HeapHistory, ResidentPeak, Sum};
use crate::model::{StrId, Weight};

/// What became of some allocations. Bytes are those asked for unless the name says otherwise.
#[derive(Debug, Clone, Copy, Default)]
pub struct HeapUsage {
    pub allocations: u64,
    pub temporary: u64,
    pub requested: u64,
    pub allocated: u64,
    pub leaked_blocks: u64,
    pub leaked: u64,
    pub leaked_allocated: u64,
    pub live_blocks: u64,
    pub live: u64,
    pub peak_blocks: u64,
    pub peak: u64,
    /// Leaked, but matched by a suppression, and so not part of `leaked`.
    pub suppressed: u64,
}

impl HeapUsage {
    pub fn wasted(&self) -> u64 {
        self.allocated.saturating_sub(self.requested)
    }

    pub fn wasted_percent(&self) -> f64 {
        self.wasted() as f64 * 100.0 / self.allocated.max(1) as f64
    }

    /// `weight`, with the number of blocks behind it.
    pub fn weigh(&self, weight: &Weight) -> Sum {
        let sum = |hits, weight| Sum { weight, hits };
        match weight {
            Weight::Allocations => sum(self.allocations, self.allocations),
            Weight::Temporary => sum(self.temporary, self.temporary),
            Weight::Allocated => sum(self.allocations, self.allocated),
            Weight::Leaked => sum(self.leaked_blocks, self.leaked),
            Weight::Live => sum(self.live_blocks, self.live),
            Weight::Peak => sum(self.peak_blocks, self.peak),
            Weight::Wasted if self.wasted() == 0 => Sum::default(),
            Weight::Wasted => sum(self.allocations, self.wasted()),
            _ => sum(self.allocations, self.requested),
        }
    }

    /// Whether a sum has stuck at the largest number. The sums that are not listed are never larger than these.
    pub fn has_overflowed(&self) -> bool {
        [
            self.allocations,
            self.requested,
            self.allocated,
            self.live_blocks,
            self.live,
            self.peak,
        ]
        .contains(&u64::MAX)
    }

    pub fn suppress(&mut self) {
        *self = Self {
            suppressed: self.leaked,
            leaked: 0,
            leaked_blocks: 0,
            leaked_allocated: 0,
            ..*self
        };
    }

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
        add!(live_blocks, live, peak_blocks, peak, suppressed);
        self
    }
}

/// The allocations of one site, in one bin of time where there are bins.
#[derive(Debug, Clone, Copy, Default)]
pub struct HeapRow {
    pub used: HeapUsage,
    /// The size of each block, asked for and given. A snapshot has neither, and shows the mean.
    pub size: u64,
    pub given_size: u64,
    pub alignment: u64,
    pub allocator: StrId,
    /// How much the site's live bytes changed during the bin.
    pub growth: i64,
    /// Which site it is in [`HeapFacts::history`]. Such a row is of the whole time, and has no `growth`.
    pub in_history: Option<u32>,
}

/// What the input could tell.
#[derive(Debug, Clone, Default)]
pub struct HeapFacts {
    /// Each call was logged, as opposed to a snapshot of sums.
    pub has_calls: bool,
    /// Allocations were counted even if they were later freed.
    pub has_totals: bool,
    pub has_frees: bool,
    pub has_peaks: bool,
    /// It has the bytes in use, but not how many blocks those are.
    pub lacks_blocks: bool,
    pub has_given_sizes: bool,
    /// It counts the program's own calls to `mmap`, and not the allocator's blocks.
    pub is_of_mappings: bool,
    /// The model that stood in for given sizes.
    pub model: Option<AllocatorModel>,
    pub bins: Option<Bins>,
    /// By bin, the most bytes that were live.
    pub timeline: Vec<u64>,
    /// The mean bytes between samples, if the figures are scaled up from those.
    pub sample_interval: Option<u64>,
    pub resident: Option<ResidentPeak>,
    /// Empty unless it was asked for, and of several inputs.
    pub history: Arc<HeapHistory>,
}

impl HeapFacts {
    pub fn can_tell(&self, weight: &Weight) -> bool {
        match weight {
            Weight::Leaked | Weight::Live => self.has_frees,
            Weight::Peak => self.has_peaks,
            Weight::Temporary => self.has_frees && self.has_calls && self.sample_interval.is_none(),
            Weight::Wasted => self.has_given_sizes,
            _ => self.has_totals,
        }
    }

    /// Of several inputs, only what all of them can tell is known.
    pub fn merge(&mut self, other: &Self) {
        self.has_calls &= other.has_calls;
        self.has_totals &= other.has_totals;
        self.has_frees &= other.has_frees;
        self.has_peaks &= other.has_peaks;
        self.is_of_mappings &= other.is_of_mappings;
        self.lacks_blocks |= other.lacks_blocks;
        self.has_given_sizes &= other.has_given_sizes;
        self.model = self.model.or(other.model);
        self.sample_interval = self.sample_interval.max(other.sample_interval);
        self.resident = None;
        self.timeline.clear();
        self.history = Arc::default();
    }
}
