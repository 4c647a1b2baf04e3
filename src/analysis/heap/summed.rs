//! Counts the blocks in the summed past of a recording, many at a time.

use super::{HeapAggregator, NONE};
use crate::analysis::EventSelector;
use crate::model::sums::{BlockChange, BlockFate};
use crate::model::{Catalog, Event, Lifetime, SiteId};

impl HeapAggregator {
    #[inline(never)]
    pub(super) fn change_blocks(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
        (site, change, blocks): (SiteId, BlockChange, u64),
    ) {
        if site.index() >= self.sites.len() {
            self.learn_sites(catalog, selector);
        }
        self.flush_site(site);
        match change {
            BlockChange::Allocated => drop(self.add_blocks(catalog, selector, event, site, blocks)),
            BlockChange::Ended(fate) => self.end_newest(selector, event.time, site, fate, blocks),
            BlockChange::Passed(fate) => self.pass(catalog, selector, event, site, fate, blocks),
        }
        if blocks == 0 {
            self.level.newest_block = Some(site.0.into());
        }
    }

    /// Counts blocks that came and went without changing the heap's level.
    fn pass(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
        site: SiteId,
        fate: BlockFate,
        blocks: u64,
    ) {
        if event.time >= selector.range.end && fate == BlockFate::Abandoned {
            self.uncounted.abandon(site, blocks);
        }
        if !self.is_in_slice || !self.is_counted(catalog, selector, event, site) {
            return;
        }
        self.kind = event.kind;
        let mut index = self.cell(catalog, site);
        let size = self.cells[index as usize].size;
        // The level between two steps is a fair sample of those from which these blocks raised it.
        if let Some(crossings) = &mut self.crossings {
            let level = self.level.live_bytes;
            crossings.rise(level, level.saturating_add(size), blocks);
        }
        if let (BlockFate::Freed { lifetime, .. }, true) = (fate, self.options.by_lifetime) {
            index = self.lifetime_cell(index, lifetime);
        }
        let cell = &mut self.cells[index as usize];
        cell.allocations += blocks;
        cell.frees_in_bin += blocks;
        match fate {
            BlockFate::Freed {
                lifetime,
                is_temporary,
            } => cell.count_frees(blocks, lifetime, is_temporary),
            BlockFate::Abandoned => cell.rare_mut().abandoned += blocks,
        }
    }

    /// Takes the newest live `blocks` of `site` out of the heap.
    fn end_newest(
        &mut self,
        selector: &EventSelector<'_>,
        time: u64,
        site: SiteId,
        fate: BlockFate,
        mut blocks: u64,
    ) {
        let is_after_slice = time >= selector.range.end;
        while blocks > 0 {
            let was_after_slice = self.uncounted.of(site).after_slice > 0;
            let (index, count) = self.take_newest(site, blocks);
            blocks -= count;
            match fate {
                BlockFate::Freed {
                    lifetime,
                    is_temporary,
                } => self.release_blocks(index, count, lifetime, is_temporary, is_after_slice),
                BlockFate::Abandoned if was_after_slice => {
                    self.uncounted.abandon(site, count);
                }
                BlockFate::Abandoned if index != NONE => {
                    self.cells[index as usize].rare_mut().abandoned += count;
                    self.take_out(index, count, is_after_slice);
                }
                BlockFate::Abandoned => {}
            }
        }
    }

    /// Counts the frees of some `blocks` of the cell `index`, which is `NONE` if they are not
    /// counted.
    #[inline]
    pub(super) fn release_blocks(
        &mut self,
        mut index: u32,
        blocks: u64,
        lifetime: Lifetime,
        is_temporary: bool,
        is_after_slice: bool,
    ) {
        if index == NONE {
            return;
        } else if self.options.by_lifetime {
            index = self.move_to_lifetime(index, lifetime, blocks);
        }
        self.cells[index as usize].count_frees(blocks, lifetime, is_temporary);
        self.take_out(index, blocks, is_after_slice);
    }

    #[inline]
    fn take_out(&mut self, index: u32, blocks: u64, is_after_slice: bool) {
        let cell = &mut self.cells[index as usize];
        cell.catch_up_with_peak(self.peaks);
        cell.open -= blocks;
        match is_after_slice {
            false => self.lower_level(index, blocks),
            true => cell.rare_mut().freed_after_slice += blocks,
        }
    }
}
