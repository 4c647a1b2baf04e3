//! When a heap's blocks were allocated and freed. This form takes a fraction of the memory of a row
//! for each site in each bin.

use super::usage::HeapUsage;

/// The blocks that some sites of one row allocated in one bin of time. A cohort of the first bin
/// may instead be of the blocks from before the slice, and then has no allocations.
///
/// The first three figures count blocks, and the others bytes. In a sampled log, the bytes are
/// scaled up but the blocks are not.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cohort {
    /// The [`in_history`](crate::analysis::HeapRow::in_history) of its row.
    pub row: u32,
    pub bin: u32,
    pub allocations: u64,
    pub temporary: u64,
    pub short_lived: u64,
    pub requested: u64,
    pub allocated: u64,
    pub copied: u64,
    /// What was still live at the end of the bin.
    pub kept: u64,
    /// What was still live at the end of the time slice.
    pub live: u64,
    /// What was never freed, apart from what was reachable.
    pub leaked: u64,
    pub reachable: u64,
}

impl Cohort {
    /// Its usage. That has no peak, which belongs to the whole time.
    #[inline]
    pub fn usage(&self) -> HeapUsage {
        HeapUsage {
            allocations: self.allocations,
            temporary: self.temporary,
            short_lived: self.short_lived,
            copied: self.copied,
            requested: self.requested,
            allocated: self.allocated,
            leaked: self.leaked,
            reachable: self.reachable,
            live: self.live,
            ..HeapUsage::default()
        }
    }
}

/// Bytes of one cohort that were freed, or went with their process, in one later bin.
#[derive(Debug, Clone, Copy)]
pub struct CohortRelease {
    /// An index into [`HeapHistory::cohorts`]. The bytes may be those of another cohort of the same
    /// bin, whose blocks differ only in size.
    pub cohort: u32,
    pub bin: u32,
    pub bytes: u64,
}

/// The allocations and frees of every row, by bin of time.
#[derive(Debug, Default)]
pub struct HeapHistory {
    /// How many rows it is of.
    pub rows: usize,
    pub cohorts: Vec<Cohort>,
    pub releases: Vec<CohortRelease>,
}

/// A rise or a fall in the live bytes of a row.
#[derive(Clone, Copy)]
pub struct LiveChange {
    pub row: u32,
    pub bin: u32,
    pub bytes: i64,
}

impl HeapHistory {
    /// Every change in a row's live bytes from one bin to the next, in no particular order.
    pub fn changes(&self) -> impl Iterator<Item = LiveChange> {
        let signed = |bytes| i64::try_from(bytes).unwrap_or(i64::MAX);
        let rises = self
            .cohorts
            .iter()
            .filter(|cohort| cohort.kept > 0)
            .map(move |cohort| LiveChange {
                row: cohort.row,
                bin: cohort.bin,
                bytes: signed(cohort.kept),
            });
        let falls = self.releases.iter().map(move |release| LiveChange {
            row: self.cohorts[release.cohort as usize].row,
            bin: release.bin,
            bytes: -signed(release.bytes),
        });
        rises.chain(falls)
    }
}
