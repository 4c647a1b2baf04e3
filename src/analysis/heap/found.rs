//! Adds the blocks that a walk of the heap found, and that no log has.
//!
//! They are older than every call in the input, and were still there at its end. So they are live
//! throughout, and are part of every peak, but count as no allocation. Like other blocks from
//! before a slice, they are neither leaked nor reachable in one that has a start.

use super::{HeapAggregator, NONE, RareBlocks, SiteCell, meets_condition};
use crate::analysis::EventSelector;
use crate::model::{Catalog, Event, SiteId};

impl HeapAggregator {
    #[cold]
    pub(super) fn note_found(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
        site: SiteId,
    ) {
        if site.index() >= self.sites.len() {
            self.learn_sites(catalog, selector);
        }
        let is_counted = self.sites[site.index()].is_selected
            && (selector.filter.event.is_none() || selector.wants_kind(event.kind))
            && (selector.filter.condition.is_none()
                || meets_condition(catalog, selector, event, &catalog.sites.get(site)));
        if is_counted {
            *self.found.entry(site).or_default() += event.count;
        }
    }

    /// Gives them their cells, once all other cells are complete. Returns their bytes.
    pub(super) fn add_found(&mut self, catalog: &Catalog, selector: &EventSelector<'_>) -> u64 {
        let is_carried = selector.filter.slice.since.is_some();
        let (mut cells, mut bytes) = (Vec::new(), 0u64);
        for (&site, &count) in self.found.iter().filter(|_| !self.options.born_in_slice) {
            let size = catalog.sites.get(site).requested;
            bytes = bytes.saturating_add(size.saturating_mul(count));
            cells.push(SiteCell {
                site,
                size,
                open: count,
                open_at_peak: count,
                rare: Some(Box::new(RareBlocks {
                    carried: if is_carried { count } else { 0 },
                    found: if is_carried { 0 } else { count },
                    ..RareBlocks::default()
                })),
                below: NONE,
                release: NONE,
                ..SiteCell::default()
            });
        }
        // A history is in order of time, so they come first.
        for release in &mut self.releases {
            release.cohort += cells.len() as u32;
        }
        self.cells.splice(..0, cells);
        bytes
    }
}
