//! When a heap's blocks were allocated and freed. This form takes a tenth of the memory of a row
//! for each site in each bin.

use crate::model::sums::SitePart;

/// The numbers of blocks that one site allocated in one bin of time. A cohort of the first bin may
/// instead be of the blocks from before the slice, and then has no allocations.
#[derive(Debug, Clone, Copy)]
pub struct Cohort {
    /// An index into [`HeapHistory::sizes`].
    pub site: u32,
    pub bin: u32,
    pub allocations: u64,
    pub temporary: u64,
    pub short_lived: u64,
    /// Blocks that were still live at the end of the bin.
    pub kept: u64,
    /// Blocks that were still live at the end of the time slice.
    pub live: u64,
    /// Blocks that were never freed, apart from the reachable ones.
    pub leaked: u64,
    pub reachable: u64,
}

/// Blocks of one cohort that were freed, or went with their process, in one later bin.
#[derive(Debug, Clone, Copy)]
pub struct CohortRelease {
    /// An index into [`HeapHistory::cohorts`].
    pub cohort: u32,
    pub bin: u32,
    pub blocks: u64,
}

/// The bytes that each block of a site stands for.
#[derive(Debug, Clone, Copy)]
pub struct BlockSize {
    pub requested: u64,
    /// The usable size, which is never less than the requested one.
    pub usable: u64,
    /// What `realloc` copied into it.
    pub copied: u64,
    pub part: SitePart,
}

/// The allocations and frees of every site, by bin of time. Cohorts and releases are in time order.
#[derive(Debug, Default)]
pub struct HeapHistory {
    /// One entry for each site. A row's [`in_history`](crate::analysis::HeapRow::in_history) is an
    /// index into this.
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
    /// The requested bytes of this many `blocks` of `cohort`.
    pub fn bytes(&self, cohort: &Cohort, blocks: u64) -> u64 {
        blocks.saturating_mul(self.sizes[cohort.site as usize].requested)
    }

    /// Every change in a site's live bytes from one bin to the next, in no particular order.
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
