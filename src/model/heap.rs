//! What the recorder, the reader and the analysis of a heap agree on.

/// The allocator of the sites that are anonymous mappings. They may be where a heap's blocks come from, so they count only
/// when their event is asked for.
pub const MAPPING_ALLOCATOR: &str = "mmap";

/// How many blocks of `size` bytes one sampled block stands for: the inverse of its chance of being sampled. `interval`
/// is the mean number of bytes between samples, or 0 if every block was recorded. Samples are the points of a
/// Poisson process, and an empty block counts as a byte.
pub fn blocks_per_sample(size: u64, interval: u64) -> f64 {
    if interval == 0 {
        1.0
    } else {
        -1.0 / (-(size.max(1) as f64) / interval as f64).exp_m1()
    }
}

/// Turns the counts of one site's sampled blocks into estimates.
#[derive(Clone, Copy)]
pub struct SamplingScale(Option<f64>);

impl SamplingScale {
    pub fn new(size: u64, interval: u64) -> Self {
        Self((interval != 0).then(|| blocks_per_sample(size, interval)))
    }

    pub fn blocks(self, count: u64) -> u64 {
        self.0
            .map_or(count, |factor| (count as f64 * factor).round() as u64)
    }

    /// The bytes that `count` blocks of `size` stand for.
    pub fn bytes(self, count: u64, size: u64) -> u64 {
        self.0.map_or(count.saturating_mul(size), |factor| {
            count.saturating_mul((size as f64 * factor).round() as u64)
        })
    }
}
