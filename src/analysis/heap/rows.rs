//! Works out the figures of cells, and adds up those that a view does not tell apart.

use super::history::Cohort;
use super::weights::{HeapOptions, SizeDetail};
use super::{NONE, SiteCell};
use crate::analysis::{Bins, HeapRow, HeapRows, HeapUsage, StackRow};
use crate::model::{
    AllocationSite, AllocatorModel, Catalog, KindId, Lifetime, Map, OriginId, SiteId, Weight,
};

/// Turns a cell's numbers of blocks into figures.
pub struct CellFigures<'a> {
    pub catalog: &'a Catalog,
    /// The model that gives the usable sizes which the input lacks.
    pub model: Option<AllocatorModel>,
}

impl CellFigures<'_> {
    #[inline]
    fn usable_size(&self, site: &AllocationSite) -> u64 {
        site.allocated
            .or(self.model.map(|model| model.usable_size(site.requested)))
            .unwrap_or(0)
            .max(site.requested)
    }

    /// The row of `cell` alone, without what scans and accounts say of it.
    #[inline]
    pub fn row(&self, cell: &SiteCell) -> HeapRow {
        let site = self.catalog.sites.get(cell.site);
        let usable_size = self.usable_size(&site);
        let scale = self.catalog.scale_of(&site);
        let bytes = |blocks: u64| scale.bytes(blocks, site.requested);
        let (leaked_blocks, live_blocks) = (cell.unfreed(), cell.live());
        let usage = HeapUsage {
            allocations: scale.blocks(cell.allocations),
            temporary: match self.catalog.heap_interval() {
                0 => scale.blocks(cell.temporary),
                _ => 0,
            },
            requested: bytes(cell.allocations),
            allocated: scale.bytes(cell.allocations, usable_size),
            leaked_blocks: scale.blocks(leaked_blocks),
            leaked: bytes(leaked_blocks),
            leaked_allocated: scale.bytes(leaked_blocks, usable_size),
            live_blocks: scale.blocks(live_blocks),
            live: bytes(live_blocks),
            peak_blocks: scale.blocks(cell.open_at_peak),
            peak: bytes(cell.open_at_peak),
            peak_allocated: scale.bytes(cell.open_at_peak, usable_size),
            short_lived: scale.blocks(cell.short_lived),
            copied_blocks: match site.copied {
                0 => 0,
                _ => scale.blocks(cell.allocations),
            },
            copied: site.copied.saturating_mul(cell.allocations),
            ..HeapUsage::default()
        };
        HeapRow {
            usage,
            size: site.requested,
            usable_size,
            alignment: site.alignment,
            allocator: site.allocator,
            growth: bytes(cell.added()).wrapping_sub(bytes(cell.frees_in_bin)) as i64,
            lifetime: cell.lifetime,
            part: site.part,
            ..HeapRow::default()
        }
    }

    /// The cohort of `cell`, without its row.
    pub fn cohort(&self, cell: &SiteCell) -> Cohort {
        let site = self.catalog.sites.get(cell.site);
        let usable = (self.catalog.scale_of(&site)).bytes(1, self.usable_size(&site));
        let blocks_each = u64::from(site.part.counts_blocks());
        let bytes = |blocks: u64| blocks.saturating_mul(cell.size);
        Cohort {
            row: NONE,
            bin: cell.bin,
            allocations: cell.allocations * blocks_each,
            temporary: cell.temporary * blocks_each,
            short_lived: cell.short_lived * blocks_each,
            requested: bytes(cell.allocations),
            allocated: cell.allocations.saturating_mul(usable),
            copied: cell.allocations.saturating_mul(site.copied),
            kept: bytes(cell.added() - cell.frees_in_bin),
            live: bytes(cell.live()),
            leaked: bytes(cell.unfreed()),
            reachable: 0,
        }
    }
}

/// What the cells that may be added up have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CellGroup {
    origin: OriginId,
    bin: u32,
    /// The logarithm of the next power of two of the size, if the view keeps those apart.
    size_class: u8,
    /// A bit for each weight that matters, set if they have any of it.
    weights: u8,
}

impl CellGroup {
    #[inline]
    pub fn of(catalog: &Catalog, sizes: SizeDetail, site: SiteId, bin: u32, weights: u8) -> Self {
        let class = |size: u64| size.checked_next_power_of_two().map_or(64, u64::ilog2) as u8;
        Self {
            origin: catalog.sites.origin_of(site),
            bin,
            weights,
            size_class: match sizes {
                SizeDetail::PowersOfTwo => class(catalog.sites.get(site).requested),
                SizeDetail::Summed | SizeDetail::Exact => 0,
            },
        }
    }
}

/// What the cells of one row have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RowKey {
    group: CellGroup,
    lifetime: Lifetime,
    /// The list of leaks takes whole rows, and keeps those that a scan found apart.
    has_leaks: bool,
    has_lost_blocks: bool,
}

/// The rows of a heap, in the order in which each first got a cell.
pub struct RowTable<'a> {
    catalog: &'a Catalog,
    options: HeapOptions,
    weight: Weight,
    kind: KindId,
    bins: Option<Bins>,
    rows: Vec<StackRow>,
    heap_rows: HeapRows,
    /// The first key of each origin, and its row. Most origins have no other.
    first_of_origin: Vec<Option<(RowKey, u32)>>,
    others: Map<RowKey, u32>,
}

impl<'a> RowTable<'a> {
    pub fn new(
        catalog: &'a Catalog,
        options: HeapOptions,
        weight: Weight,
        kind: KindId,
        bins: Option<Bins>,
    ) -> Self {
        Self {
            catalog,
            options,
            weight,
            kind,
            bins,
            rows: Vec::new(),
            heap_rows: HeapRows::default(),
            first_of_origin: vec![None; catalog.sites.origin_count()],
            others: Map::default(),
        }
    }

    /// Adds `figures` to the row for `site` in `bin`, and returns that row's index.
    #[inline]
    pub fn merge(&mut self, site: SiteId, bin: u32, figures: &HeapRow) -> u32 {
        if self.options.sizes == SizeDetail::Exact {
            return self.push(site, bin, figures);
        }
        // A tree gives all the figures of the rows that have its weight, and none of the others.
        let has_weight = figures.usage.has_any(&self.weight);
        let key = RowKey {
            group: CellGroup::of(
                self.catalog,
                self.options.sizes,
                site,
                bin,
                has_weight.into(),
            ),
            lifetime: figures.lifetime,
            has_leaks: figures.usage.leaked_blocks > 0 || figures.usage.leaked > 0,
            has_lost_blocks: figures.usage.lost_blocks > 0,
        };
        let next = self.rows.len() as u32;
        let index = match *self.first_of_origin[key.group.origin.index()].get_or_insert((key, next))
        {
            (first, index) if first == key => index,
            _ => *self.others.entry(key).or_insert(next),
        };
        if index == next {
            return self.push(site, bin, figures);
        }
        self.heap_rows.change(index as usize, |row| {
            row.usage = row.usage.plus(&figures.usage);
            if row.in_history.is_none() {
                row.growth = row.growth.saturating_add(figures.growth);
            }
            row.merged_sites = row.merged_sites.saturating_add(1);
        });
        index
    }

    /// Like [`Self::merge`], but the figures get a row of their own.
    #[inline]
    pub fn push(&mut self, site: SiteId, bin: u32, figures: &HeapRow) -> u32 {
        let index = self.rows.len() as u32;
        let site = self.catalog.sites.get(site);
        self.rows.push(StackRow {
            stack: site.stack,
            kind: self.kind,
            thread: site.thread,
            cpu: site.cpu,
            time: self.bins.map_or(0, |bins| bins.start_of(bin as usize)),
            ..StackRow::default()
        });
        let keeps_history = self.options.keeps_history();
        self.heap_rows.push(&HeapRow {
            growth: if keeps_history { 0 } else { figures.growth },
            in_history: keeps_history.then_some(index),
            ..*figures
        });
        index
    }

    pub fn finish(self) -> (Vec<StackRow>, HeapRows) {
        (self.rows, self.heap_rows)
    }
}
