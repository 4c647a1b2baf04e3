//! Joins the results of a scan for pointers to the blocks that the log left live.
//!
//! Neither has addresses. But both know the blocks of each site in the order of their allocation,
//! so the newest of one are paired with the newest of the other. That decides which of them are in
//! a slice of time.

use super::HeapAggregator;
use super::history::Cohort;
use super::usage::{HeapRow, HeapUsage};
use crate::model::{HeapScan, HolderId, Map, Reachability, SiteId};

/// Some blocks of one cell, of which the scan found the same.
pub struct CellBlocks {
    /// The index of the cell, and later that of its row.
    pub(super) index: u32,
    pub(super) site: SiteId,
    pub(super) count: u64,
    pub(super) reachability: Reachability,
    /// Whether they were freed after a snapshot had found them reachable.
    pub(super) is_freed: bool,
}

/// The blocks of one row that one holder keeps alive.
#[derive(Debug, Clone, Copy)]
pub struct HeldBlocks {
    pub row: u32,
    pub holder: HolderId,
    pub count: u64,
}

/// What links the rows of a scanned heap to their holders, and to each other.
#[derive(Debug, Default)]
pub struct RowLinks {
    /// In order of row and holder.
    pub held: Vec<HeldBlocks>,
    /// For each row with indirectly lost blocks, the rows of their structures' heads. A head has
    /// none if it is not counted.
    pub heads: Map<u32, Vec<Option<u32>>>,
}

impl HeapAggregator {
    /// Shares out the blocks of `scan` among the cells. Those that are not counted are left out.
    pub(super) fn pair_with_scan(&self, scan: &HeapScan) -> Vec<CellBlocks> {
        // For each site, its live blocks as a stack of counts with the newest on top. Each has its
        // cell, unless the blocks came after the slice.
        let mut live: Map<SiteId, Vec<(Option<u32>, u64)>> = Map::default();
        for (index, cell) in (0..).zip(&self.cells) {
            if let count @ 1.. = cell.unfreed() {
                live.entry(cell.site)
                    .or_default()
                    .push((Some(index), count));
            }
        }
        for (site, counts) in &mut live {
            let state = &self.sites[site.index()];
            counts.push((None, state.after_slice + state.abandoned_after_slice));
        }
        let mut paired = Vec::new();
        for group in &scan.blocks {
            let Some(counts) = live.get_mut(&group.site) else {
                continue;
            };
            let mut left = group.count;
            while left > 0
                && let Some((cell, available)) = counts.last_mut()
            {
                let count = left.min(*available);
                paired.extend(cell.map(|index| CellBlocks {
                    index,
                    site: group.site,
                    count,
                    reachability: group.reachability,
                    is_freed: false,
                }));
                left -= count;
                *available -= count;
                counts.pop_if(|(_, available)| *available == 0);
            }
        }
        paired
    }
}

/// Moves the reachable blocks of each cohort out of its leaks. Each cell has become the cohort with
/// its index, and `paired` is changed to refer to the cohorts' sites, which become the rows.
pub fn add_to_cohorts(paired: &mut [CellBlocks], cohorts: &mut [Cohort]) {
    for blocks in paired {
        let cohort = &mut cohorts[blocks.index as usize];
        if let Reachability::Held(_) = blocks.reachability {
            cohort.leaked -= if blocks.is_freed { 0 } else { blocks.count };
            cohort.reachable += blocks.count;
        }
        blocks.index = cohort.site;
    }
}

/// Divides the blocks that `rows` never freed into lost and reachable ones.
pub fn add_to_rows(paired: &[CellBlocks], rows: &mut [HeapRow]) -> RowLinks {
    let heads = paired
        .iter()
        .filter(|blocks| blocks.reachability == Reachability::Lost);
    let head_rows: Map<_, _> = heads.map(|blocks| (blocks.site, blocks.index)).collect();
    let mut links = RowLinks::default();
    for &CellBlocks {
        index,
        count,
        reachability,
        is_freed,
        ..
    } in paired
    {
        let row = &mut rows[index as usize];
        let bytes = count.saturating_mul(row.size);
        let blocks = row.blocks(count);
        let mut found = HeapUsage::default();
        if let Reachability::Held(holder) = reachability {
            if !is_freed {
                let usage = &mut row.usage;
                usage.leaked_blocks = usage.leaked_blocks.saturating_sub(blocks);
                usage.leaked = usage.leaked.saturating_sub(bytes);
                usage.leaked_allocated = usage
                    .leaked_allocated
                    .saturating_sub(count.saturating_mul(row.usable_size));
            }
            (found.reachable_blocks, found.reachable) = (blocks, bytes);
            links.held.push(HeldBlocks {
                row: index,
                holder,
                count,
            });
        } else {
            (found.lost_blocks, found.lost) = (blocks, bytes);
        }
        row.usage = row.usage.plus(&found);
        if let Reachability::IndirectlyLost(head) = reachability {
            row.usage.indirectly_lost = row.usage.indirectly_lost.saturating_add(bytes);
            let head = head_rows.get(&head).copied();
            links.heads.entry(index).or_default().push(head);
            if let Some(head) = head.map(|head| &mut rows[head as usize].usage) {
                head.lost_behind = head.lost_behind.saturating_add(bytes);
            }
        }
    }
    links
        .held
        .sort_unstable_by_key(|held| (held.row, held.holder));
    links.held.dedup_by(|next, kept| {
        let is_same = (next.row, next.holder) == (kept.row, kept.holder);
        kept.count += if is_same { next.count } else { 0 };
        is_same
    });
    links
}
