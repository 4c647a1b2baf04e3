//! Joins the heap's calls to the summed past of a recording of fixed size.

use super::{DeclaredSite, HeapCallDecoder, HeapContext};
use crate::diagnostics::Result;
use crate::input::formats::perf::heap_numbers::{Leb128Reader, PacketError, look_up};
use crate::input::formats::perf::sums::decode::DecodedPast;
use crate::input::formats::perf::sums::identities::SiteIdentities;
use crate::input::formats::perf::sums::pools::{PoolRouter, live_blocks};
use crate::input::formats::perf::sums::replay::HeapKinds;
use crate::model::sums::{BlockChange, BlockFate};
use crate::model::{Catalog, HeapCall, Lifetime, Reachability, ScannedBlocks, SiteId};

impl HeapCallDecoder {
    pub fn kinds(&self) -> HeapKinds {
        HeapKinds {
            blocks: self.blocks,
            mappings: self.mappings,
            found: self.found,
        }
    }

    /// Starts from the end of the `past`. Until the first segment, steps refer to its tables.
    pub fn resume(&mut self, catalog: &mut Catalog, past: &DecodedPast) {
        // A past from before the first packet does not know the interval.
        if past.heap_interval != 0 || !past.sites.is_empty() {
            self.begin(catalog, super::VERSION, past.heap_interval);
        }
        self.stacks.clone_from(&past.holder_stacks);
        let declared = |&site: &SiteId| DeclaredSite {
            site,
            is_mapping: catalog.is_mapping(&catalog.sites.get(site)),
            lifetime: Lifetime::UNKNOWN,
        };
        self.sites = past.sites.iter().map(declared).collect();
        let live = live_blocks(&past.sums, catalog.sites.len());
        self.identities = Some(SiteIdentities::of_past(catalog, &live));
        self.waiting_pools = PoolRouter::new(catalog, live);
    }

    pub(super) fn begin_segment(&mut self) {
        self.stacks.clear();
        self.sites.clear();
        self.identities.get_or_insert_default();
        self.pools = self.pools.take().or(self.waiting_pools.take());
    }

    /// Sends the free of a block that has gone into a pool. Returns what each part of that lost.
    #[inline(never)]
    pub(super) fn free_pooled(
        &mut self,
        call: HeapCall,
        context: &mut HeapContext<'_>,
    ) -> Result<Vec<(SiteId, u64)>> {
        self.send_run(context)?;
        let fate = BlockFate::Freed {
            lifetime: call.lifetime(),
            is_temporary: false,
        };
        let (catalog, kinds) = (&*context.catalog, self.kinds());
        let pools = self.pools.as_mut();
        let parts = pools.map_or(Vec::new(), |pools| pools.take(catalog, call.site(), 1));
        for &(site, blocks) in &parts {
            let event = kinds.event(catalog, (site, BlockChange::Ended(fate), blocks), self.time);
            context.sink.event(catalog, &event)?;
        }
        Ok(parts)
    }

    /// Reads the number of a site, for something that is said of its live blocks as a whole.
    pub(super) fn read_live_site(
        &mut self,
        steps: &mut Leb128Reader<'_>,
        catalog: &Catalog,
    ) -> Result<SiteId, PacketError> {
        let site = look_up(&self.sites, steps.next()?)?.site;
        Ok(self
            .pools
            .as_mut()
            .map_or(site, |pools| pools.stand_in(catalog, site)))
    }

    /// Reads what a scan found of some blocks.
    pub(super) fn read_scanned(
        &mut self,
        steps: &mut Leb128Reader<'_>,
        catalog: &Catalog,
    ) -> Result<(), PacketError> {
        let scans = Self::open_scan(&mut self.interim, &mut self.scans)?;
        let mut group =
            scans.read_blocks(steps, |number| Ok(look_up(&self.sites, number)?.site))?;
        let Some(pools) = &mut self.pools else {
            return scans.add_blocks(group);
        };
        if let Reachability::IndirectlyLost(head) = &mut group.reachability
            && !self.found_sites.contains(head)
        {
            *head = pools.stand_in(catalog, *head);
        }
        if self.found_sites.contains(&group.site) {
            return scans.add_blocks(group);
        }
        let mut parts = pools.mention(catalog, group.site, group.count).into_iter();
        parts.try_for_each(|(site, count)| {
            scans.add_blocks(ScannedBlocks {
                site,
                count,
                ..group
            })
        })
    }
}
