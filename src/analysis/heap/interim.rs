//! Joins the snapshots that were taken during a recording to the blocks of the log.
//!
//! What is reachable is as of the snapshot, even if it was freed later: a buffer that has doubled
//! once more is still the answer to what held the memory. The snapshot's blocks that were never
//! freed are the oldest that their sites have left. The newer ones stay "not freed".

use super::HeapAggregator;
use super::reachability::CellBlocks;
use crate::analysis::EventSelector;
use crate::model::{Catalog, Event, HolderId, Map, Reachability, ScannedBlocks, SiteId};

/// Blocks of one site, as counts with the next to be taken on top. Each has its cell, unless those
/// blocks are not counted.
type BlockStack = Vec<(Option<u32>, u64)>;

/// Takes up to `count` blocks from the top, and tells `each` of those that have a cell.
fn take(stack: &mut BlockStack, mut count: u64, mut each: impl FnMut(u32, u64)) {
    while count > 0
        && let Some((cell, available)) = stack.last_mut()
    {
        let taken = count.min(*available);
        if let Some(index) = cell.filter(|_| taken > 0) {
            each(index, taken);
        }
        count -= taken;
        *available -= taken;
        stack.pop_if(|(_, available)| *available == 0);
    }
}

impl HeapAggregator {
    /// Counts the older blocks that the snapshots' walks found, of which there are no events.
    pub(super) fn note_interim_found(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
    ) {
        for scan in &catalog.interim_scans {
            for &(site, count) in &scan.found {
                let event = Event::of_found_blocks(catalog, scan.found_kind, site, count);
                self.note_found(catalog, selector, &event, site);
            }
        }
    }

    /// Adds the blocks of the snapshots to `paired`, which has those of the last scans.
    pub(super) fn pair_with_interim_scans(
        &self,
        catalog: &Catalog,
        selector: &EventSelector<'_>,
        paired: &mut Vec<CellBlocks>,
    ) {
        let (mut unfreed, mut freed) = self.stacks_by_site(catalog, paired);
        let mut first_holder = catalog.scan.as_ref().map_or(0, |scan| scan.holders.len());
        for interim in &catalog.interim_scans {
            let mut left = interim.unfreed.clone();
            let groups = &interim.scan.blocks;
            // A lost block cannot have been freed, and of the others the newest are taken to be.
            let mut kept = vec![0; groups.len()];
            for is_held in [false, true] {
                for (group, kept) in groups.iter().zip(&mut kept).rev() {
                    if matches!(group.reachability, Reachability::Held(_)) == is_held {
                        let left = left.entry(group.site).or_default();
                        *kept = group.count.min(*left);
                        *left -= *kept;
                    }
                }
            }
            for (
                &ScannedBlocks {
                    site,
                    count,
                    reachability,
                },
                unfreed_count,
            ) in groups.iter().zip(kept)
            {
                let reachability = match reachability {
                    Reachability::Held(id) => {
                        Reachability::Held(HolderId(id.0 + first_holder as u32))
                    }
                    lost => lost,
                };
                let mut add = |stacks: &mut Map<_, BlockStack>, count, is_freed| {
                    take(stacks.entry(site).or_default(), count, |index, count| {
                        paired.push(CellBlocks {
                            index,
                            site,
                            count,
                            reachability,
                            is_freed,
                        });
                    });
                };
                add(&mut unfreed, unfreed_count, false);
                if matches!(reachability, Reachability::Held(_))
                    && interim.time >= selector.range.start
                {
                    add(&mut freed, count - unfreed_count, true);
                }
            }
            first_holder += interim.scan.holders.len();
        }
    }

    /// For the sites of the snapshots: the blocks that were never freed and are not `paired`, from
    /// the newest that a snapshot has on, and the blocks that were freed, from the oldest on.
    fn stacks_by_site(
        &self,
        catalog: &Catalog,
        paired: &[CellBlocks],
    ) -> (Map<SiteId, BlockStack>, Map<SiteId, BlockStack>) {
        let mut wanted = Map::<SiteId, u64>::default();
        for (&site, &count) in catalog.interim_scans.iter().flat_map(|one| &one.unfreed) {
            let sum = wanted.entry(site).or_default();
            *sum = sum.saturating_add(count);
        }
        let mut taken = vec![0; self.cells.len()];
        for blocks in paired {
            taken[blocks.index as usize] += blocks.count;
        }
        let (mut unfreed, mut freed) = <(Map<_, BlockStack>, Map<_, BlockStack>)>::default();
        for (index, cell) in (0..).zip(&self.cells) {
            let Some(wanted) = wanted.get_mut(&cell.site) else {
                continue;
            };
            let stack = unfreed.entry(cell.site).or_insert_with(|| {
                let older = self.uncounted.of(cell.site).before_slice.min(*wanted);
                *wanted -= older;
                vec![(None, older)]
            });
            let (place, count) = match cell.rare().carried {
                0 => (Some(index), cell.unfreed() - taken[index as usize]),
                _ => (None, cell.open + cell.rare().abandoned),
            };
            let count = count.min(*wanted);
            *wanted -= count;
            stack.push((place, count));
            let gone = cell.allocations.saturating_sub(cell.unfreed());
            freed
                .entry(cell.site)
                .or_default()
                .push((Some(index), gone));
        }
        // The rest are from after the slice.
        for (site, stack) in &mut unfreed {
            stack.push((None, wanted[site]));
        }
        freed.values_mut().for_each(|stack| stack.reverse());
        (unfreed, freed)
    }
}
