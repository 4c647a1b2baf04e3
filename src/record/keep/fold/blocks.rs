//! Sums the calls to an allocator, a step at a time.

use crate::input::formats::perf::sums::pools::live_blocks;
use crate::model::sums::{BlockChange, BlockFate, BlockSum, LevelMove, Sums};
use crate::model::{Catalog, Event, HeapCall, Lifetime, Map, Meaning, SiteId};

#[derive(Default)]
struct SiteCounts {
    /// What each block adds to the heap's level.
    size: u64,
    live: u64,
    /// The number of the latest peak that `sum` knows of, or 0 if the step has no call of the site.
    peak_number: u64,
    sum: BlockSum,
}

#[derive(Default)]
pub struct BlockFolder {
    /// Indexed by `SiteId`.
    sites: Vec<SiteCounts>,
    /// The sites that have had a call in this step.
    active: Vec<SiteId>,
    by_process: Map<Option<u32>, Vec<SiteId>>,
    /// How far the live bytes are below the highest that they have been in this step.
    below_peak: u64,
    /// How many times they have risen above that.
    peaks: u64,
    pub newest_site: Option<SiteId>,
}

/// What one block of `site` adds to the level of the heap, of which mappings are no part.
pub fn level_bytes(catalog: &Catalog, site: SiteId) -> u64 {
    let site = &catalog.sites.get(site);
    match catalog.is_mapping(site) {
        true => 0,
        false => catalog.scale_of(site).bytes(1, site.requested),
    }
}

impl SiteCounts {
    /// If there has been a new peak since the site's last call, all its calls came before that.
    #[inline]
    fn catch_up(&mut self, peak_number: u64) {
        if std::mem::replace(&mut self.peak_number, peak_number) != peak_number {
            self.sum.to_peak = self.sum.whole_move();
            self.sum.from_peak = LevelMove::default();
        }
    }
}

impl BlockFolder {
    /// Starts with the blocks that are live at the end of `sums`.
    pub fn after(catalog: &Catalog, sums: &Sums) -> Self {
        let mut folder = Self {
            newest_site: sums.newest_site,
            ..Self::default()
        };
        folder.learn_sites(catalog);
        let live = live_blocks(sums, catalog.sites.len());
        for (site, live) in folder.sites.iter_mut().zip(live) {
            site.live = live;
        }
        folder
    }

    fn learn_sites(&mut self, catalog: &Catalog) {
        for site in (self.sites.len() as u32..catalog.sites.len() as u32).map(SiteId) {
            let pid = catalog[catalog.sites.get(site).thread].pid;
            self.by_process.entry(pid).or_default().push(site);
            self.sites.push(SiteCounts {
                size: level_bytes(catalog, site),
                ..SiteCounts::default()
            });
        }
    }

    pub fn event(&mut self, catalog: &Catalog, event: &Event<'_>) {
        self.learn_sites(catalog);
        match event.meaning {
            Meaning::Alloc { site, .. } => self.allocate(site),
            Meaning::FreeFromSite(site, lifetime) => self.free(site, lifetime, 1),
            Meaning::SummedBlocks(
                site,
                BlockChange::Ended(BlockFate::Freed { lifetime, .. }),
                blocks,
            ) => {
                self.free(site, lifetime, blocks);
            }
            Meaning::ProcessEnd => self.abandon(catalog[event.thread].pid),
            _ => {}
        }
    }

    /// Counts calls up to the first of a new site, and returns how many.
    pub fn calls(&mut self, calls: &[HeapCall]) -> usize {
        for (taken, call) in calls.iter().enumerate() {
            match (call.site().index() < self.sites.len(), call.is_free()) {
                (false, _) => return taken,
                (true, false) => self.allocate(call.site()),
                (true, true) => self.free(call.site(), call.lifetime(), 1),
            }
        }
        calls.len()
    }

    /// Adds `change` to a site's move since the peak.
    #[inline(always)]
    fn move_level(&mut self, site: SiteId, change: LevelMove) -> &mut SiteCounts {
        let counts = &mut self.sites[site.index()];
        if counts.peak_number == 0 {
            self.active.push(site);
        }
        counts.catch_up(self.peaks + 1);
        counts.sum.from_peak = counts.sum.from_peak.then(change);
        let ended = change.freed + change.abandoned;
        counts.live = counts.live + change.added - ended;
        self.below_peak = self
            .below_peak
            .saturating_add(ended.saturating_mul(counts.size));
        counts
    }

    #[inline(always)]
    fn allocate(&mut self, site: SiteId) {
        let size = self
            .move_level(
                site,
                LevelMove {
                    added: 1,
                    ..LevelMove::default()
                },
            )
            .size;
        self.peaks += u64::from(size > self.below_peak);
        self.below_peak = self.below_peak.saturating_sub(size);
        self.newest_site = Some(site);
    }

    #[inline(always)]
    fn free(&mut self, site: SiteId, lifetime: Lifetime, blocks: u64) {
        let freed = blocks.min(self.sites[site.index()].live);
        let is_temporary = self.newest_site.take_if(|newest| *newest == site).is_some();
        let counts = self.move_level(
            site,
            LevelMove {
                freed,
                ..LevelMove::default()
            },
        );
        counts.sum.frees[lifetime.number() as usize] += freed;
        counts.sum.temporary += freed.min(is_temporary.into());
    }

    fn abandon(&mut self, pid: Option<u32>) {
        for site in self.by_process.get(&pid).cloned().unwrap_or_default() {
            if let abandoned @ 1.. = self.sites[site.index()].live {
                let change = LevelMove {
                    abandoned,
                    ..LevelMove::default()
                };
                self.move_level(site, change).sum.abandoned += abandoned;
            }
        }
    }

    /// The sums of the step that ends here.
    pub fn end_step(&mut self) -> Vec<(SiteId, BlockSum)> {
        self.below_peak = 0;
        let take = |site: SiteId| {
            let counts = &mut self.sites[site.index()];
            counts.catch_up(self.peaks + 1);
            counts.peak_number = 0;
            (site, std::mem::take(&mut counts.sum))
        };
        self.active.drain(..).map(take).collect()
    }
}
