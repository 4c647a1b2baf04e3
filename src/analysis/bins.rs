//! Divides a range of time into equal bins, for timelines.

use crate::model::TimeRange;

/// `count` consecutive intervals of `width` nanoseconds each, from `start`. There is at least one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bins {
    pub start: u64,
    pub width: u64,
    pub count: usize,
}

impl Bins {
    /// At most 2,000 bins of a round width that cover `extent`.
    pub fn round(extent: TimeRange) -> Self {
        Self::round_to(2000, extent)
    }

    /// At most `max_count` bins, whose width is one of 1, 2, 10, 20, 100 and so on. Each of those
    /// divides the next, so finer bins can be merged exactly into coarser ones.
    pub fn round_to(max_count: u64, extent: TimeRange) -> Self {
        let mut width = 1u64;
        for factor in [2, 5].into_iter().cycle() {
            if extent.length().div_ceil(width) <= max_count {
                break;
            }
            width *= factor;
        }
        Self::of_width(extent, width)
    }

    /// The narrowest bins of which at most `count` cover `extent`.
    pub fn at_most(count: u64, extent: TimeRange) -> Self {
        Self::of_width(extent, extent.length().div_ceil(count).max(1))
    }

    pub fn of_width(extent: TimeRange, width: u64) -> Self {
        Self {
            start: extent.start,
            width,
            count: extent.length().div_ceil(width).max(1) as usize,
        }
    }

    /// The bin that holds `time`. A time outside all the bins goes to the nearest one.
    pub fn index(&self, time: u64) -> usize {
        (time.saturating_sub(self.start) / self.width).min(self.count as u64 - 1) as usize
    }

    pub fn start_of(&self, index: usize) -> u64 {
        self.start
            .saturating_add(self.width.saturating_mul(index as u64))
    }

    /// Divides a weight among bins, and calls `emit` with each bin's index and part. The weight of
    /// a span is its length, and is divided by its overlap with each bin. Any other weight goes to
    /// the bin of its `time`. The parts add up to `weight`.
    pub fn share(&self, time: u64, weight: u64, is_span: bool, mut emit: impl FnMut(usize, u64)) {
        let mut index = self.index(time);
        let mut time = time;
        let mut left = weight;
        while is_span && index + 1 < self.count {
            let part = self.start_of(index + 1).saturating_sub(time);
            if part >= left {
                break;
            }
            emit(index, part);
            index += 1;
            time += part;
            left -= part;
        }
        emit(index, left);
    }
}
