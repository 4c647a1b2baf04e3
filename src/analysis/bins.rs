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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::testing::Random;

    #[test]
    fn each_nanosecond_of_a_span_goes_to_its_own_bin() {
        let mut random = Random(1);
        for _ in 0..500 {
            let start = random.below(50);
            let extent = TimeRange {
                start,
                end: start + random.below(100),
            };
            let bins = Bins::at_most(1 + random.below(12), extent);
            // The span may begin before the first bin, and end after the last.
            let (time, length) = (random.below(160), random.below(100));
            let mut expected = vec![0; bins.count];
            (time..time + length).for_each(|moment| expected[bins.index(moment)] += 1);
            let mut shared = vec![0; bins.count];
            bins.share(time, length, true, |bin, part| shared[bin] += part);
            assert_eq!(shared, expected, "{length} ns from {time} in {bins:?}");
        }
    }

    #[test]
    fn a_sample_goes_whole_to_one_bin() {
        let bins = Bins::of_width(
            TimeRange {
                start: 100,
                end: 200,
            },
            10,
        );
        let mut parts = Vec::new();
        bins.share(125, 50, false, |bin, part| parts.push((bin, part)));
        assert_eq!(parts, [(2, 50)]);
    }

    #[test]
    fn round_bins_have_the_narrowest_round_width_that_fits() {
        let width = |end| Bins::round_to(10, TimeRange { start: 0, end }).width;
        assert_eq!([0, 10, 11, 21, 101, 201].map(width), [1, 1, 2, 10, 20, 100]);
    }
}
