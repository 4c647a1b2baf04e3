//! Joins the results of a scan for pointers to the blocks that the log left live.
//!
//! Neither has addresses. But both know the blocks of each site in the order of their allocation,
//! so the newest of one are paired with the newest of the other. That decides which of them are in
//! a slice of time.

use super::history::Cohort;
use super::packed_rows::HeapRows;
use super::usage::{HeapRow, HeapUsage};
use super::{HeapAggregator, SiteCell};
use crate::model::{Catalog, HeapScan, HolderId, Map, Reachability, SiteId};

/// Some blocks of one cell, of which the scan found the same.
pub struct CellBlocks {
    /// The index of the cell.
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
    pub bytes: u64,
    /// How many sites they are from.
    pub sites: u32,
}

/// What links the rows of a scanned heap to their holders, and to each other.
#[derive(Debug, Default)]
pub struct RowLinks {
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
            counts.push((None, self.uncounted.unfreed_after_slice(*site)));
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
/// its index, and `paired` is changed to refer to the `folded` cells, one for each site.
pub fn add_to_cohorts(paired: &mut [CellBlocks], cohorts: &mut [Cohort], folded: &[SiteCell]) {
    for blocks in paired {
        let cohort = &mut cohorts[blocks.index as usize];
        if let Reachability::Held(_) = blocks.reachability {
            let bytes = blocks
                .count
                .saturating_mul(folded[cohort.row as usize].size);
            if !blocks.is_freed {
                cohort.leaked = cohort.leaked.saturating_sub(bytes);
            }
            cohort.reachable = cohort.reachable.saturating_add(bytes);
        }
        blocks.index = cohort.row;
    }
}

impl CellBlocks {
    /// Counts these blocks as lost or as reachable in `row`, which is that of their cell alone.
    pub(super) fn add_to(&self, row: &mut HeapRow) {
        let bytes = self.count.saturating_mul(row.size);
        let blocks = row.blocks(self.count);
        let mut found = HeapUsage::default();
        if let Reachability::Held(_) = self.reachability {
            if !self.is_freed {
                let usage = &mut row.usage;
                usage.leaked_blocks = usage.leaked_blocks.saturating_sub(blocks);
                usage.leaked = usage.leaked.saturating_sub(bytes);
                usage.leaked_allocated = usage
                    .leaked_allocated
                    .saturating_sub(self.count.saturating_mul(row.usable_size));
            }
            (found.reachable_blocks, found.reachable) = (blocks, bytes);
        } else {
            (found.lost_blocks, found.lost) = (blocks, bytes);
        }
        if self.is_indirectly_lost() {
            found.indirectly_lost = bytes;
        }
        row.usage = row.usage.plus(&found);
    }

    pub(super) fn is_indirectly_lost(&self) -> bool {
        matches!(self.reachability, Reachability::IndirectlyLost(_))
    }
}

/// Links `rows` to their holders and to their structures' heads, and gives each head the bytes that
/// are lost behind it. `row_of` has the row of each cell, and `paired` is in order of cells.
pub fn link_rows(
    paired: &[CellBlocks],
    heads: &Map<SiteId, u32>,
    catalog: &Catalog,
    row_of: &[u32],
    rows: &mut HeapRows,
) -> RowLinks {
    let mut links = RowLinks::default();
    let mut held = Vec::new();
    for blocks in paired {
        let row = row_of[blocks.index as usize];
        let size = catalog.sites.get(blocks.site).requested;
        let bytes = blocks.count.saturating_mul(size);
        match blocks.reachability {
            Reachability::Held(holder) => held.push((
                blocks.index,
                HeldBlocks {
                    row,
                    holder,
                    count: blocks.count,
                    bytes,
                    sites: 1,
                },
            )),
            Reachability::Lost => {}
            Reachability::IndirectlyLost(head) => {
                let head = heads.get(&head).map(|&cell| row_of[cell as usize]);
                links.heads.entry(row).or_default().push(head);
                if let Some(head) = head {
                    rows.change(head as usize, |HeapRow { usage, .. }| {
                        usage.lost_behind = usage.lost_behind.saturating_add(bytes);
                    });
                }
            }
        }
    }
    // Holders get their rows in the order in which the cells first have them.
    held.sort_by_key(|(cell, blocks)| (*cell, blocks.holder));
    let mut known = Map::<_, (usize, u32)>::default();
    for (cell, blocks) in held {
        let fresh = (links.held.len(), cell);
        let (at, last_cell) = known.entry((blocks.row, blocks.holder)).or_insert(fresh);
        let Some(sum) = links.held.get_mut(*at) else {
            links.held.push(blocks);
            continue;
        };
        sum.count += blocks.count;
        sum.bytes = sum.bytes.saturating_add(blocks.bytes);
        sum.sites += u32::from(std::mem::replace(last_cell, cell) != cell);
    }
    links
}

/// For each site that has the head of a lost structure, the cell of that head.
pub fn head_cells(paired: &[CellBlocks]) -> Map<SiteId, u32> {
    let heads = paired
        .iter()
        .filter(|blocks| blocks.reachability == Reachability::Lost);
    heads.map(|blocks| (blocks.site, blocks.index)).collect()
}
