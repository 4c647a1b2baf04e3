//! What heap events carry, and how sampled allocations are scaled. The heap recorder, the readers
//! and the heap analysis must agree on these.

use crate::model::AllocationSite;
use crate::model::sums::SitePart;

/// Which layer logged an allocation. Some inputs log one block twice: at the entry point that the
/// program called, and in the allocator below it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AllocationLayer {
    /// The entry point that the program called, such as `malloc`.
    Caller,
    /// The allocator below the entry point.
    Allocator,
    /// The input logs each block once, so this event stands for both layers.
    Both,
}

/// The totals of one stack in a heap profile or snapshot.
#[derive(Debug, Clone, Copy, Default)]
pub struct HeapTotals {
    /// The number of blocks allocated, whether or not they were freed. `bytes` is their size.
    pub allocations: u64,
    pub bytes: u64,
    pub live_blocks: u64,
    pub live_bytes: u64,
    /// The blocks that the stack held when the whole heap was at its largest, if the input says.
    pub peak_blocks: u64,
    pub peak_bytes: u64,
    pub part: SnapshotPart,
}

/// How to read a [`HeapTotals`]: as sums over the run, or as part of a series of snapshots.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SnapshotPart {
    /// Sums over the run. In an input with times, one sample of an allocation.
    #[default]
    Whole,
    /// The start of one snapshot in a series. It has the live bytes of the whole heap at the
    /// event's time.
    Level,
    /// One stack's live bytes, in the snapshot that the latest `Level` started.
    InSeries,
}

/// The allocator name of the sites that are anonymous mappings. `malloc` may carve its blocks out
/// of these, so they are counted only when their event is asked for.
pub const MAPPING_ALLOCATOR: &str = "mmap";

/// How many blocks of `size` bytes one sampled block stands for: the inverse of its chance of being
/// sampled. `interval` is the mean number of bytes between samples, or 0 if every block was
/// recorded. Samples are the points of a Poisson process, and an empty block counts as a byte.
pub fn blocks_per_sample(size: u64, interval: u64) -> f64 {
    if interval == 0 {
        1.0
    } else {
        -1.0 / (-(size.max(1) as f64) / interval as f64).exp_m1()
    }
}

/// Scales the counts of one site's sampled blocks up to estimates of all its blocks. Each factor is
/// `None` if it is 1.
#[derive(Clone, Copy)]
pub struct SamplingScale {
    blocks: Option<f64>,
    bytes: Option<f64>,
}

impl SamplingScale {
    /// A pool in a sampled heap counts its blocks in this many parts, since a sample seldom stands
    /// for a whole number of them.
    const PARTS_OF_BLOCK: f64 = 1024.0;

    pub fn of_site(site: &AllocationSite, interval: u64) -> Self {
        let factor = (interval != 0).then(|| blocks_per_sample(site.requested, interval));
        let (blocks, bytes) = match site.part {
            SitePart::Whole => (factor, factor),
            SitePart::Count => (factor.map(|_| Self::PARTS_OF_BLOCK.recip()), None),
            SitePart::RequestedBytes | SitePart::SpareBytes | SitePart::CopiedBytes => {
                (Some(0.0), None)
            }
        };
        Self { blocks, bytes }
    }

    /// What one block of the whole site `site`, which has this scale, adds to each part of a pool.
    pub fn pool_shares(self, site: &AllocationSite) -> [(SitePart, u64); 4] {
        let count = |factor: f64| (factor * Self::PARTS_OF_BLOCK).round() as u64;
        let requested = self.bytes(1, site.requested);
        let usable = self.bytes(1, site.allocated.unwrap_or(0));
        [
            (SitePart::Count, self.blocks.map_or(1, count)),
            (SitePart::RequestedBytes, requested),
            (SitePart::SpareBytes, usable.saturating_sub(requested)),
            (SitePart::CopiedBytes, site.copied),
        ]
    }

    /// The number of blocks that `count` sampled blocks stand for.
    pub fn blocks(self, count: u64) -> u64 {
        self.blocks
            .map_or(count, |factor| (count as f64 * factor).round() as u64)
    }

    /// The bytes that `count` blocks of `size` stand for.
    pub fn bytes(self, count: u64, size: u64) -> u64 {
        self.bytes.map_or(count.saturating_mul(size), |factor| {
            count.saturating_mul((size as f64 * factor).round() as u64)
        })
    }
}
