//! The counters of one allocation site in one bin of time.

use std::hint::select_unpredictable;

use crate::model::{Lifetime, SiteId};

/// The counts of the blocks that one site allocated in one bin of time.
#[derive(Clone, Default)]
pub struct SiteCell {
    pub site: SiteId,
    pub bin: u32,
    /// The site's previous cell that may still have open blocks, or `NONE`.
    pub below: u32,
    /// The bytes that each block stands for. In a sampled log, that is more than its own size.
    pub size: u64,
    pub allocations: u64,
    /// Blocks that were freed before any other block was allocated.
    pub temporary: u64,
    /// Blocks that were freed within a millisecond.
    pub short_lived: u64,
    /// A heap may have a cell for each of many stacks, and few of them have any of these.
    pub rare: Option<Box<RareBlocks>>,
    /// How long its blocks lived, if it is a cell for those of one lifetime.
    pub lifetime: Lifetime,
    /// Blocks that have not been freed so far.
    pub open: u64,
    /// `open` as it was at the peak numbered `peak_number`. See `catch_up_with_peak`.
    pub open_at_peak: u64,
    pub peak_number: u64,
    /// Blocks of this site that were freed during this bin. With a history, only the cell's own
    /// blocks count here, and frees of older ones are releases.
    pub frees_in_bin: u64,
    /// The index of the cell's latest [`CohortRelease`], or `NONE`.
    pub release: u32,
}

/// The blocks of a cell that only a slice, a walk or the end of a process gives it.
#[derive(Clone, Copy, Default)]
pub struct RareBlocks {
    /// Blocks from before the time slice that were live at its start. A cell that has any has no
    /// `allocations`.
    pub carried: u64,
    /// Blocks that a walk of the heap found, unless they are `carried`. They are no `allocations`.
    pub found: u64,
    /// Blocks that were live at the end of the time slice, but did not leak.
    pub freed_after_slice: u64,
    /// Blocks that were never freed but went with their process, and so are not `open`.
    pub abandoned: u64,
}

impl RareBlocks {
    /// What a cell starts with that has this many carried blocks.
    pub fn of_carried(carried: u64) -> Option<Box<Self>> {
        (carried > 0).then(|| {
            Box::new(Self {
                carried,
                ..Self::default()
            })
        })
    }
}

impl SiteCell {
    #[inline(always)]
    pub fn rare(&self) -> RareBlocks {
        self.rare.as_deref().copied().unwrap_or_default()
    }

    pub fn rare_mut(&mut self) -> &mut RareBlocks {
        self.rare.get_or_insert_default()
    }

    /// Whether its blocks are from before the slice or the log.
    #[inline]
    pub fn is_older(&self) -> bool {
        self.rare().carried + self.rare().found > 0
    }

    /// Brings `open_at_peak` up to date, and must be called before `open` changes.
    ///
    /// Copying every cell's count at every new peak would be quadratic in a growing heap. Instead,
    /// a peak only gets a number. If the cell has not seen the latest number, then it has not
    /// changed since that peak, so `open` is still what it was then.
    #[inline]
    pub fn catch_up_with_peak(&mut self, peaks: u64) {
        self.open_at_peak =
            select_unpredictable(self.peak_number == peaks, self.open_at_peak, self.open);
        self.peak_number = peaks;
    }

    /// Counts how briefly some of its `blocks` lived, which have been freed.
    #[inline]
    pub fn count_frees(&mut self, blocks: u64, lifetime: Lifetime, is_temporary: bool) {
        if self.rare().carried == 0 {
            self.temporary += blocks * u64::from(is_temporary);
            self.short_lived += blocks * u64::from(lifetime.is_short());
        }
    }

    /// The blocks of the slice that were never freed.
    pub fn unfreed(&self) -> u64 {
        match self.rare().carried {
            0 => self.open + self.rare().abandoned,
            _ => 0,
        }
    }

    /// The blocks that it added to the heap in its bin, freed or not.
    pub fn added(&self) -> u64 {
        self.allocations + self.rare().carried + self.rare().found
    }

    /// The blocks that were live at the end of the slice.
    pub fn live(&self) -> u64 {
        self.open + self.rare().freed_after_slice
    }

    /// Adds the figures of `other` to a cell that is not carried.
    pub fn absorb(&mut self, other: &Self) {
        self.allocations += other.allocations;
        self.temporary += other.temporary;
        self.short_lived += other.short_lived;
        self.open_at_peak += other.open_at_peak;
        match other.rare().carried {
            0 if other.rare.is_none() => self.open += other.open,
            0 => {
                self.open += other.open;
                self.rare_mut().abandoned += other.rare().abandoned;
                self.rare_mut().freed_after_slice += other.rare().freed_after_slice;
            }
            _ => self.rare_mut().freed_after_slice += other.live(),
        }
    }
}
