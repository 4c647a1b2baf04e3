//! Finds the pool that a live block has gone into.
//!
//! The recorder names the true site of every block that it frees or scans. If the block is from the
//! summed past, that site may since have been [pooled](SitePart) with the other sizes of its stack,
//! or with the other callees of some caller.

use crate::model::sums::{MERGED_CALLEES, SitePart, Sums};
use crate::model::{Catalog, FrameId, HeapCall, Map, SiteId, StackId};

/// The sites of one pool's parts, in the order of
/// [`pool_shares`](crate::model::SamplingScale::pool_shares).
type PoolParts = [Option<SiteId>; 4];

/// Counts the live blocks of all sites, to know when a free must come from a pool.
pub struct PoolRouter {
    /// Indexed by `SiteId`.
    live: Vec<u64>,
    /// The blocks that the current scan has mentioned, which are taken out of `live` until it ends.
    mentioned: Map<SiteId, u64>,
    /// The pools that had live blocks at the end of the past, by pid and by their stack's frames.
    pools: Map<u32, Map<Vec<FrameId>, Vec<PoolParts>>>,
    merged_frame: FrameId,
    /// By pid and stack, the pools that its blocks may be in, the likeliest first.
    candidates: Map<(u32, StackId), Vec<PoolParts>>,
}

/// The live blocks of each site after the last step, indexed by `SiteId`.
pub fn live_blocks(sums: &Sums, sites: usize) -> Vec<u64> {
    let mut live = vec![0u64; sites];
    for (site, sum) in sums.steps.iter().flat_map(|step| &step.blocks) {
        let level = i128::from(live[site.index()]) + sum.whole_move().net();
        live[site.index()] = level.max(0) as u64;
    }
    live
}

impl PoolRouter {
    /// `None` if no pool has any of the `live` blocks.
    pub fn new(catalog: &mut Catalog, live: Vec<u64>) -> Option<Self> {
        let mut parts = Map::<_, PoolParts>::default();
        let mut order = Vec::new();
        for (id, site) in (0..).map(SiteId).zip(catalog.sites.iter()) {
            if !site.part.is_whole() && live[id.index()] > 0 {
                let key = site.in_pool(SitePart::Count);
                order.extend((!parts.contains_key(&key)).then_some(key));
                parts.entry(key).or_default()[site.part as usize - 1] = Some(id);
            }
        }
        let mut pools = Map::<u32, Map<_, Vec<_>>>::default();
        for key in &order {
            let of_process = pools
                .entry(catalog[key.thread].pid.unwrap_or(0))
                .or_default();
            let frames = catalog.stacks.to_vec(key.stack);
            of_process.entry(frames).or_default().push(parts[key]);
        }
        (!pools.is_empty()).then(|| Self {
            live,
            mentioned: Map::default(),
            pools,
            merged_frame: catalog.named_frame(MERGED_CALLEES),
            candidates: Map::default(),
        })
    }

    /// Counts a call. Returns false for the free of a block that its own site does not have.
    #[inline]
    pub fn count(&mut self, call: HeapCall) -> bool {
        self.end_scan();
        let live = self.live_of(call.site());
        match call.is_free() {
            true if *live == 0 => return false,
            true => *live -= 1,
            false => *live += 1,
        }
        true
    }

    #[inline]
    fn live_of(&mut self, site: SiteId) -> &mut u64 {
        if site.index() >= self.live.len() {
            self.live.resize(site.index() + 1, 0);
        }
        &mut self.live[site.index()]
    }

    #[inline]
    pub fn end_scan(&mut self) {
        if !self.mentioned.is_empty() {
            for (site, blocks) in std::mem::take(&mut self.mentioned) {
                self.live[site.index()] += blocks;
            }
        }
    }

    /// Forgets the pools of a process that has ended, since another may get its pid.
    pub fn end_process(&mut self, pid: u32) {
        if self.pools.remove(&pid).is_some() {
            self.candidates.retain(|&(own, _), _| own != pid);
        }
    }

    /// The sites that have some `blocks` of `site` which a scan mentions, with how many each has.
    pub fn mention(&mut self, catalog: &Catalog, site: SiteId, blocks: u64) -> Vec<(SiteId, u64)> {
        let own = blocks.min(*self.live_of(site));
        self.live[site.index()] -= own;
        let mut found = self.take(catalog, site, blocks - own);
        found.extend((own > 0).then_some((site, own)));
        for &(site, blocks) in &found {
            *self.mentioned.entry(site).or_default() += blocks;
        }
        // The walk of a heap finds blocks that no call allocated.
        if found.is_empty() {
            found.push((site, blocks));
        }
        found
    }

    /// A site that has the live blocks of `site`, for what is said of them as a whole.
    pub fn stand_in(&mut self, catalog: &Catalog, site: SiteId) -> SiteId {
        if *self.live_of(site) > 0 || self.mentioned.contains_key(&site) {
            return site;
        }
        let pools = self.candidates(catalog, site);
        pools.iter().find_map(|parts| parts[0]).unwrap_or(site)
    }

    /// Takes some `blocks` of `site` out of the pools. Returns how much came from each part.
    pub fn take(&mut self, catalog: &Catalog, site: SiteId, blocks: u64) -> Vec<(SiteId, u64)> {
        let mut taken = Vec::new();
        if blocks == 0 {
            return taken;
        }
        let about = &catalog.sites.get(site);
        let shares = catalog.scale_of(about).pool_shares(about);
        let mut wanted = shares.map(|(_, share)| share.saturating_mul(blocks));
        let mut pools = self.candidates(catalog, site);
        let has_all = |parts: &PoolParts| {
            let live = parts.map(|part| part.map_or(0, |site| self.live[site.index()]));
            live.iter()
                .zip(wanted)
                .all(|(&live, wanted)| live >= wanted)
        };
        if let Some(first) = pools.iter().position(has_all) {
            pools[..=first].rotate_right(1);
        }
        self.take_from(&pools, &mut wanted, &mut taken);
        if wanted != [0; 4] {
            // Its stack has other frames now, as after its library was replaced by another.
            let of_process = self.pools.get(&catalog[about.thread].pid.unwrap_or(0));
            let mut all = Vec::from_iter(
                of_process
                    .into_iter()
                    .flat_map(Map::values)
                    .flatten()
                    .copied(),
            );
            all.retain(|parts| is_alike(catalog, parts, site));
            all.sort_unstable();
            self.take_from(&all, &mut wanted, &mut taken);
        }
        taken
    }

    fn take_from(
        &mut self,
        pools: &[PoolParts],
        wanted: &mut [u64; 4],
        taken: &mut Vec<(SiteId, u64)>,
    ) {
        for parts in pools {
            for (part, wanted) in parts.iter().zip(&mut *wanted) {
                let Some(part) = *part else { continue };
                let amount = self.live[part.index()].min(*wanted);
                self.live[part.index()] -= amount;
                *wanted -= amount;
                taken.extend((amount > 0).then_some((part, amount)));
            }
        }
    }

    /// The pools that may have the blocks of `site`: those of its stack, and then those of each of
    /// its callers. Among those of one stack, its own thread's and function's come first.
    fn candidates(&mut self, catalog: &Catalog, site: SiteId) -> Vec<PoolParts> {
        let about = &catalog.sites.get(site);
        let thread = catalog[about.thread];
        let pid = thread.pid.unwrap_or(0);
        let Some(of_process) = self.pools.get(&pid) else {
            return Vec::new();
        };
        let all = self
            .candidates
            .entry((pid, about.stack))
            .or_insert_with(|| {
                let mut frames = catalog.stacks.to_vec(about.stack);
                let mut found = of_process.get(&frames).cloned().unwrap_or_default();
                for innermost in 0..frames.len() {
                    frames[innermost] = self.merged_frame;
                    found.extend(of_process.get(&frames[innermost..]).into_iter().flatten());
                }
                found
            });
        let mut alike = all.clone();
        alike.retain(|parts| is_alike(catalog, parts, site));
        let first_part = |parts: &PoolParts| {
            parts
                .iter()
                .flatten()
                .next()
                .map(|&one| catalog.sites.get(one))
        };
        let stack_of = |parts: &PoolParts| first_part(parts).map(|one| one.stack);
        for of_stack in alike.chunk_by_mut(|one, next| stack_of(one) == stack_of(next)) {
            of_stack.sort_by_key(|parts| {
                first_part(parts).map(|one| {
                    (
                        catalog[one.thread].id != thread.id,
                        one.allocator != about.allocator,
                    )
                })
            });
        }
        alike
    }
}

/// Whether a pool and `site` are both of mappings, or both of an allocator's blocks.
fn is_alike(catalog: &Catalog, parts: &PoolParts, site: SiteId) -> bool {
    let is_mapping = |site: SiteId| catalog.is_mapping(&catalog.sites.get(site));
    parts
        .iter()
        .flatten()
        .take(1)
        .all(|&part| is_mapping(part) == is_mapping(site))
}
