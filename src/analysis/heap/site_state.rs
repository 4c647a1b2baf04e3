//! Where the live blocks of each site are counted.
//!
//! A free without an address does not say which block it is of, so it is taken to be of the newest:
//! first those allocated after the time slice, then those of the site's open cell and the cells
//! below it, and then those allocated before the slice.

use super::NONE;
use super::retire::RetiredCounts;
use crate::model::{Map, SiteId};

/// All that the analysis keeps for every site, however many there are.
#[derive(Clone, Copy)]
pub struct SiteState {
    /// The site's cell for the latest bin in which it has one, or `NONE`.
    pub newest_cell: u32,
    /// The site's newest cell that may have open blocks, or `NONE`.
    pub open_cell: u32,
    /// Whether the site's thread, CPU and allocator pass the filter.
    pub is_selected: bool,
    /// Whether it is in the order of sites that sweeps keep.
    pub is_listed: bool,
    pub retired: RetiredCounts,
}

impl SiteState {
    pub fn new(is_selected: bool) -> Self {
        Self {
            newest_cell: NONE,
            open_cell: NONE,
            is_selected,
            is_listed: false,
            retired: RetiredCounts::default(),
        }
    }
}

/// The live blocks of one site that are in no cell.
#[derive(Clone, Copy, Default)]
pub struct UncountedOfSite {
    /// Those that were allocated after the time slice.
    pub after_slice: u64,
    /// The others, such as those from before the time slice.
    pub before_slice: u64,
}

/// The blocks that the filter leaves out. Without a filter there are none, and it takes no memory.
#[derive(Default)]
pub struct UncountedBlocks {
    /// Indexed by `SiteId`, as far as the last site that has had any.
    live: Vec<UncountedOfSite>,
    /// Blocks from after the slice that went with their process, in a summed step.
    abandoned: Map<SiteId, u64>,
}

impl UncountedBlocks {
    #[inline]
    pub fn of(&self, site: SiteId) -> UncountedOfSite {
        self.live.get(site.index()).copied().unwrap_or_default()
    }

    #[inline]
    pub fn of_mut(&mut self, site: SiteId) -> &mut UncountedOfSite {
        if self.live.len() <= site.index() {
            self.live.resize(site.index() + 1, Default::default());
        }
        &mut self.live[site.index()]
    }

    pub fn abandon(&mut self, site: SiteId, blocks: u64) {
        *self.abandoned.entry(site).or_default() += blocks;
    }

    /// The blocks of `site` from after the slice that were never freed.
    pub fn unfreed_after_slice(&self, site: SiteId) -> u64 {
        self.of(site).after_slice + self.abandoned.get(&site).unwrap_or(&0)
    }
}
