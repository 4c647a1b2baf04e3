//! Estimates the peak of a sampled heap.
//!
//! The live bytes of the sampled blocks are a fair estimate at any one moment. But their highest
//! value is not a fair estimate of the peak: a heap that stays at 2 MB while gigabytes pass through
//! it draws thousands of samples of itself, and the largest is near 7 MB.
//!
//! So the peak is taken to be the lowest level from which noise alone would be expected to reach
//! that highest value once. How many chances the noise had is known: it is how often the estimate
//! rose through that level. A spike, or a heap that only grows, rises through each level once, and
//! so keeps its highest value.

use super::{HeapAggregator, SiteCell};
use crate::model::{Catalog, Map, StackId};

/// How far the true peak may lie from its estimate, in bytes. It does so less than once in twenty.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PeakMargins {
    pub below: u64,
    /// This is the larger, since a brief spike cannot be told from noise.
    pub above: u64,
}

/// Counts how often the estimate of the live bytes rose through each of some levels.
pub struct LevelCrossings {
    interval: f64,
    /// By the number of a level, how many more rises passed the next level than this one.
    differences: Map<u64, i64>,
}

/// Level `n` is `n` over this, squared, times the interval. That puts them a quarter of a standard
/// error apart.
const LEVELS_PER_ROOT: f64 = 8.0;

/// The part of an estimate that is uncertain.
#[derive(Clone, Copy, Default)]
struct Noise {
    /// The bytes that the sampled blocks stand for beyond their own.
    bytes: f64,
    variance: f64,
}

impl Noise {
    /// That of `count` blocks of `size` bytes, each of which stands for `weight`.
    fn of(count: u64, size: u64, weight: u64) -> Self {
        let bytes = count as f64 * weight.saturating_sub(size) as f64;
        Self {
            bytes,
            variance: bytes * weight as f64,
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            variance: self.variance + other.variance,
        }
    }
}

impl LevelCrossings {
    pub fn new(interval: u64) -> Self {
        Self {
            interval: interval as f64,
            differences: Map::default(),
        }
    }

    /// The number of the highest level that `bytes` has reached.
    fn level(&self, bytes: u64) -> u64 {
        ((bytes as f64 / self.interval).sqrt() * LEVELS_PER_ROOT) as u64
    }

    pub fn clear(&mut self) {
        self.differences.clear();
    }

    pub fn rise(&mut self, from: u64, to: u64, times: u64) {
        *self.differences.entry(self.level(from)).or_default() += times as i64;
        *self.differences.entry(self.level(to)).or_default() -= times as i64;
    }

    /// How much of the `highest` estimate is likely to be chance, given the `noise` in it that is
    /// drawn anew as blocks come and go.
    fn excess(&self, highest: u64, noise: Noise) -> f64 {
        // The noise is that of a Poisson count of samples, each of `unit` bytes.
        let unit = noise.variance / noise.bytes;
        let count = noise.bytes / unit;
        let (mut rises, mut excess) = (0, 0.0);
        for level in (1..=self.level(highest)).rev().take(1 << 20) {
            rises -= self.differences.get(&level).unwrap_or(&0);
            let drop = highest as f64 - (level as f64 / LEVELS_PER_ROOT).powi(2) * self.interval;
            let mean = count - drop / unit;
            // The logarithm of how much rarer `count` is than the `mean` itself.
            let surprise = count * (count / mean).ln() - (count - mean);
            if rises > 1 && surprise <= (rises as f64).ln() {
                excess = drop;
            } else if surprise.is_nan() || surprise > 50.0 {
                break;
            }
        }
        excess
    }
}

/// The margins of an estimate that is `excess` below the highest value, and has this `variance`.
/// The terms in the `interval` allow for there being few samples, or none.
fn margins(excess: f64, variance: f64, interval: f64) -> PeakMargins {
    PeakMargins {
        below: (2.0 * variance.sqrt()) as u64,
        above: (excess + 2.0 * (interval + (variance + interval * interval).sqrt())) as u64,
    }
}

/// What to make of the highest value of a sampled heap.
pub struct SampledPeak {
    pub margins: PeakMargins,
    /// For each cell, the share of its blocks at the highest value that is kept.
    pub factors: Vec<f64>,
    pub bytes: u64,
}

impl HeapAggregator {
    /// Estimates the peak, if the heap is sampled. Every cell must have caught up with it.
    pub(super) fn sampled_peak(&self, catalog: &Catalog) -> Option<SampledPeak> {
        /// With this many blocks at the peak, a stack that has not replaced them is a lasting one.
        const MIN_LASTING_BLOCKS: u64 = 4;
        let crossings = self.crossings.as_ref()?;
        let mut by_stack = Map::<StackId, (u64, u64)>::default();
        for cell in &self.cells {
            let counts = by_stack
                .entry(catalog.sites.get(cell.site).stack)
                .or_default();
            counts.0 += cell.allocations + cell.rare().carried;
            counts.1 += cell.open_at_peak;
        }
        let (mut all, mut changing) = (Noise::default(), Noise::default());
        let variances = self.cells.iter().map(|cell| {
            let site = &catalog.sites.get(cell.site);
            let (ever, at_peak) = by_stack[&site.stack];
            let noise = Noise::of(cell.open_at_peak, site.requested, cell.size);
            all = all.plus(noise);
            // The error in blocks that stay is the same at every moment, so no moment wins by it.
            if at_peak >= MIN_LASTING_BLOCKS && ever < 2 * at_peak {
                return 0.0;
            }
            changing = changing.plus(noise);
            noise.variance
        });
        let variances: Vec<_> = variances.collect();
        let excess = crossings.excess(self.level.peak_bytes, changing);
        // Each cell gives up a part of the excess in proportion to its variance.
        let factor = |(cell, variance): (&SiteCell, f64)| match variance > 0.0 {
            true => {
                let bytes = cell.open_at_peak as f64 * cell.size as f64;
                (1.0 - excess * variance / changing.variance / bytes).max(0.0)
            }
            false => 1.0,
        };
        Some(SampledPeak {
            margins: margins(excess, all.variance, crossings.interval),
            factors: self.cells.iter().zip(variances).map(factor).collect(),
            bytes: self.level.peak_bytes.saturating_sub(excess as u64),
        })
    }
}
