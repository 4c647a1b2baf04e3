//! The counters of one allocation site in one bin of time.

use std::hint::select_unpredictable;

use crate::model::{Lifetime, SiteId};

/// The counts of the blocks that one site allocated in one bin of time.
#[derive(Default)]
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
    /// Blocks from before the time slice that were live at its start. A cell that has any has no
    /// `allocations`.
    pub carried: u64,
    /// Blocks that a walk of the heap found, unless they are `carried`. They are no `allocations`.
    pub found: u64,
    /// How long its blocks lived, if it is a cell for those of one lifetime.
    pub lifetime: Lifetime,
    /// Blocks that have not been freed so far.
    pub open: u64,
    /// Blocks that were live at the end of the time slice, but did not leak.
    pub freed_after_slice: u64,
    /// Blocks that were never freed but went with their process, and so are not `open`.
    pub abandoned: u64,
    /// `open` as it was at the peak numbered `peak_number`. See `catch_up_with_peak`.
    pub open_at_peak: u64,
    pub peak_number: u64,
    /// Blocks of this site that were freed during this bin. With a history, only the cell's own
    /// blocks count here, and frees of older ones are releases.
    pub frees_in_bin: u64,
    /// The index of the cell's latest [`CohortRelease`], or `NONE`.
    pub release: u32,
}

impl SiteCell {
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
        if self.carried == 0 {
            self.temporary += blocks * u64::from(is_temporary);
            self.short_lived += blocks * u64::from(lifetime.is_short());
        }
    }

    /// The blocks of the slice that were never freed.
    pub fn unfreed(&self) -> u64 {
        match self.carried {
            0 => self.open + self.abandoned,
            _ => 0,
        }
    }

    /// The blocks that it added to the heap in its bin, freed or not.
    pub fn added(&self) -> u64 {
        self.allocations + self.carried + self.found
    }

    /// The blocks that were live at the end of the slice.
    pub fn live(&self) -> u64 {
        self.open + self.freed_after_slice
    }

    /// Adds the figures of `other` to a cell that is not carried.
    pub fn absorb(&mut self, other: &Self) {
        self.allocations += other.allocations;
        self.temporary += other.temporary;
        self.short_lived += other.short_lived;
        self.open_at_peak += other.open_at_peak;
        match other.carried {
            0 => {
                self.open += other.open;
                self.abandoned += other.abandoned;
                self.freed_after_slice += other.freed_after_slice;
            }
            _ => self.freed_after_slice += other.live(),
        }
    }
}
