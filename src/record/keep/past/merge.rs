//! Replaces stacks, threads and sites by those that they are merged into, all over the past.

use super::Past;
use super::steps::{combine, normalise};
use crate::model::sums::{SampleKey, SitePart, SpanKey, WaitCause};
use crate::model::{
    AllocationSite, Catalog, HeapScan, Holder, HolderId, Interner, Map, PinningBlocks,
    Reachability, ScannedBlocks, Set, SiteId, StackId, ThreadId,
};

/// What is to be merged.
#[derive(Default)]
pub struct Merger {
    pub stacks: Map<StackId, StackId>,
    pub threads: Map<ThreadId, ThreadId>,
    pub pooled: Set<SiteId>,
    pub without_cause: Set<SpanKey>,
    /// For each site that changes, the sites that take its blocks, with how many each gets for one.
    /// The first is the one that counts them.
    sites: Map<SiteId, Vec<(SiteId, u64)>>,
}

impl Merger {
    fn stack(&self, stack: &mut StackId) {
        *stack = *self.stacks.get(stack).unwrap_or(stack);
    }

    fn thread(&self, thread: &mut ThreadId) {
        *thread = *self.threads.get(thread).unwrap_or(thread);
    }

    fn sample_key(&self, key: &mut SampleKey) {
        self.stack(&mut key.stack);
        self.thread(&mut key.thread);
    }

    fn span_key(&self, key: &mut SpanKey) {
        if self.without_cause.contains(key) {
            key.cause = WaitCause::default();
        }
        key.stacks().for_each(|stack| self.stack(stack));
        key.threads().for_each(|thread| self.thread(thread));
    }

    /// Decides where the blocks of each site go. Returns whether any are pooled.
    fn plan_sites(&mut self, catalog: &mut Catalog, live: &[u64]) -> bool {
        let mut has_pooled = false;
        for (id, &live) in (0..).map(SiteId).zip(live) {
            let old = catalog.sites.get(id);
            let mut new = old;
            self.stack(&mut new.stack);
            self.thread(&mut new.thread);
            // A later free names the old site, and can find its block elsewhere only in a pool.
            let must_pool = new.stack != old.stack || (new != old && live > 0);
            let parts = match old.part.is_whole() && (must_pool || self.pooled.contains(&id)) {
                true => {
                    has_pooled = true;
                    let shares = catalog.scale_of(&old).pool_shares(&old);
                    let wanted = shares
                        .into_iter()
                        .filter(|&(part, share)| share > 0 || part == SitePart::Count);
                    wanted
                        .map(|(part, share)| (new.in_pool(part), share))
                        .collect()
                }
                false if new != old => vec![(new, 1)],
                false => continue,
            };
            let intern = |(site, share): (AllocationSite, u64)| (catalog.site(site), share);
            self.sites
                .insert(id, parts.into_iter().map(intern).collect());
        }
        has_pooled
    }

    fn parts_of(&self, site: SiteId) -> impl Iterator<Item = (SiteId, u64)> {
        let parts = self.sites.get(&site);
        parts
            .into_iter()
            .flatten()
            .copied()
            .chain(parts.is_none().then_some((site, 1)))
    }

    fn stand_in(&self, site: SiteId) -> SiteId {
        self.sites.get(&site).map_or(site, |parts| parts[0].0)
    }

    /// The same numbers of blocks, by the sites that take them.
    fn counts(&self, counts: impl Iterator<Item = (SiteId, u64)>) -> Vec<(SiteId, u64)> {
        let mut merged = Vec::from_iter(counts.flat_map(|(site, count)| {
            self.parts_of(site)
                .map(move |(part, share)| (part, count * share))
        }));
        combine(&mut merged, |one, other| one + other);
        merged
    }

    /// The same scan with each holder once, and with one group for the blocks that are now alike.
    fn scan(&self, scan: HeapScan) -> HeapScan {
        let (mut holders, mut numbers) = (Interner::default(), Vec::<HolderId>::new());
        for mut holder in scan.holders {
            holder
                .stack_mut()
                .into_iter()
                .for_each(|stack| self.stack(stack));
            let mut same = None;
            match &mut holder {
                Holder::SeveralRoots(roots) => *roots = roots.map(|root| numbers[root.index()]),
                Holder::Blocks { parent, stack } => {
                    *parent = numbers[parent.index()];
                    let is_alike = matches!(&holders[parent.index()], Holder::Blocks { stack: own, .. } if own == stack);
                    same = is_alike.then_some(*parent);
                }
                _ => {}
            }
            numbers.push(same.unwrap_or_else(|| HolderId(holders.intern(holder))));
        }
        let (mut blocks, mut places) = (Vec::<ScannedBlocks>::new(), Map::default());
        for group in scan.blocks {
            let reachability = match group.reachability {
                Reachability::Held(holder) => Reachability::Held(numbers[holder.index()]),
                Reachability::IndirectlyLost(head) => {
                    Reachability::IndirectlyLost(self.stand_in(head))
                }
                Reachability::Lost => Reachability::Lost,
            };
            for (site, share) in self.parts_of(group.site) {
                let place = *places.entry((site, reachability)).or_insert_with(|| {
                    blocks.push(ScannedBlocks {
                        site,
                        count: 0,
                        reachability,
                    });
                    blocks.len() - 1
                });
                blocks[place].count += group.count * share;
            }
        }
        HeapScan {
            holders: holders.to_vec(),
            blocks,
        }
    }

    fn pins(&self, pins: &[PinningBlocks]) -> Vec<PinningBlocks> {
        let mut keyed = Vec::from_iter(
            pins.iter()
                .map(|pin| (self.stand_in(pin.site), (pin.blocks, pin.bytes))),
        );
        combine(&mut keyed, |one, other| (one.0 + other.0, one.1 + other.1));
        let pin = |(site, (blocks, bytes))| PinningBlocks {
            site,
            blocks,
            bytes,
        };
        keyed.into_iter().map(pin).collect()
    }
}

impl Past<'_> {
    /// `live` has the live blocks of each site.
    pub(super) fn merge(&mut self, mut merger: Merger, live: &[u64]) {
        let (catalog, sums) = (&mut self.catalog, &mut self.sums);
        sums.merges.sizes |= merger.plan_sites(catalog, live);
        for step in &mut sums.steps {
            step.samples
                .iter_mut()
                .for_each(|(key, _)| merger.sample_key(key));
            step.spans
                .iter_mut()
                .for_each(|(key, _)| merger.span_key(key));
            let blocks = std::mem::take(&mut step.blocks);
            step.blocks.reserve(blocks.len());
            for (site, sum) in &blocks {
                step.blocks.extend(
                    merger
                        .parts_of(*site)
                        .map(|(part, share)| (part, sum.times(share))),
                );
            }
            normalise(step);
        }
        sums.whole_spans
            .iter_mut()
            .for_each(|span| merger.span_key(&mut span.key));
        // An open wait keeps its thread, by whose events it will be ended.
        for event in &mut sums.open_events {
            merger.stack(&mut event.stack);
        }
        sums.found = merger.counts(sums.found.drain(..));
        sums.newest_site
            .take_if(|site| merger.sites.contains_key(site));
        catalog.scan = catalog.scan.take().map(|scan| merger.scan(scan));
        for interim in &mut catalog.interim_scans {
            interim.scan = merger.scan(std::mem::take(&mut interim.scan));
            interim.found = merger.counts(interim.found.drain(..));
            interim.unfreed = Map::from_iter(merger.counts(interim.unfreed.drain()));
        }
        for account in &mut catalog.accounts {
            account.pins = merger.pins(&account.pins);
        }
        self.sum_shorter_spans(usize::MAX);
    }
}
