//! When a heap's blocks came and went. This takes a tenth of the memory of a row for each site in each bin.

/// The blocks that one site allocated in one bin.
#[derive(Debug, Clone, Copy)]
pub struct Cohort {
    /// An index into [`HeapHistory::sizes`], as [`HeapRow::in_history`](crate::analysis::HeapRow::in_history) is.
    pub site: u32,
    pub bin: u32,
    pub allocations: u64,
    pub temporary: u64,
    /// Still held at the end of the bin, at the end of the slice, and at the end of the input.
    pub kept: u64,
    pub live: u64,
    pub leaked: u64,
}

/// Blocks of one cohort that were freed in one later bin.
#[derive(Debug, Clone, Copy)]
pub struct CohortRelease {
    pub cohort: u32,
    pub bin: u32,
    pub blocks: u64,
}

/// The bytes that each block of a site stands for.
#[derive(Debug, Clone, Copy)]
pub struct BlockSize {
    pub requested: u64,
    pub given: u64,
}

/// Cohorts and releases are in time order.
#[derive(Debug, Default)]
pub struct HeapHistory {
    pub sizes: Vec<BlockSize>,
    pub cohorts: Vec<Cohort>,
    pub releases: Vec<CohortRelease>,
}

/// A rise or a fall in the live bytes of a site.
#[derive(Clone, Copy)]
pub struct LiveChange {
    pub site: u32,
    pub bin: u32,
    pub bytes: i64,
}

impl HeapHistory {
    /// The bytes asked for by some blocks of `cohort`.
    pub fn bytes(&self, cohort: &Cohort, blocks: u64) -> u64 {
        blocks.saturating_mul(self.sizes[cohort.site as usize].requested)
    }

    /// In no order.
    pub fn changes(&self) -> impl Iterator<Item = LiveChange> {
        let signed = |cohort, blocks| i64::try_from(self.bytes(cohort, blocks)).unwrap_or(i64::MAX);
        let rises = self
            .cohorts
            .iter()
            .filter(|cohort| cohort.kept > 0)
            .map(move |cohort| LiveChange {
                site: cohort.site,
                bin: cohort.bin,
                bytes: signed(cohort, cohort.kept),
            });
        let falls = self.releases.iter().map(move |release| {
            let cohort = &self.cohorts[release.cohort as usize];
            LiveChange {
                site: cohort.site,
                bin: release.bin,
                bytes: -signed(cohort, release.blocks),
            }
        });
        rises.chain(falls)
    }
}
