//! Counts runs of calls in the [`ledger`](super::ledger), and writes its counts back to the cells.
//!
//! While the ledger has a site, that site's cell is out of date, so the rest of the analysis
//! follows two rules:
//!
//! - Before it reads or changes a site's cell, it calls `flush_site`.
//! - Before anything that depends on all the cells at one moment, it calls `flush_ledger`. Those
//!   are a new peak, a new bin, the end of a process, a sweep, and the end of the input.

use super::HeapAggregator;
use crate::model::{HeapCall, SiteId};

impl HeapAggregator {
    /// Counts calls in the ledger, and gives it each site as that site first comes up. It stops at
    /// a call that the ledger cannot take, which the reader then sends as an event.
    pub(super) fn count_in_ledger(&mut self, calls: &[HeapCall]) -> usize {
        let mut taken = 0;
        while self.level.peak_bytes < 1 << 62 && !self.options.by_lifetime {
            if self.ledger.is_full() {
                self.flush_ledger();
            }
            let ceiling = self
                .timeline
                .last()
                .copied()
                .unwrap_or(self.level.peak_bytes);
            let count = self.ledger.count(&mut self.level, ceiling, &calls[taken..]);
            if self.calls_have_lifetimes {
                for call in &calls[taken..][..count] {
                    self.short_lived[call.site().index()] += u32::from(call.lifetime().is_short());
                }
            }
            taken += count;
            if !calls
                .get(taken)
                .is_some_and(|call| self.open_in_ledger(call.site()))
            {
                break;
            }
        }
        taken
    }

    /// Hands the counting for a site's open cell to the ledger. Returns false if the site has no
    /// open cell in this bin, if the ledger has the site already, or if its numbers are too large.
    fn open_in_ledger(&mut self, site: SiteId) -> bool {
        let bin = self.bin();
        // Among very many sizes, most are allocated once, and are not worth room in the ledger.
        let least_allocations = if self.retired.order.is_empty() { 0 } else { 2 };
        let cell = self
            .sites
            .get(site.index())
            .and_then(|state| self.cells.get_mut(state.open_cell as usize));
        cell.filter(|cell| {
            cell.bin == bin && cell.rare().carried == 0 && cell.allocations >= least_allocations
        })
        .is_some_and(|cell| {
            cell.catch_up_with_peak(self.peaks);
            if self.calls_have_lifetimes && self.short_lived.len() <= site.index() {
                self.short_lived.resize(site.index() + 1, 0);
            }
            self.ledger.open(site, cell.size, cell.open)
        })
    }

    /// Takes a site out of the ledger, if it is there, and adds its counts to its open cell.
    #[inline]
    pub(super) fn flush_site(&mut self, site: SiteId) {
        if let Some(counters) = self.ledger.close(site) {
            let cell = &mut self.cells[self.sites[site.index()].open_cell as usize];
            let allocations = counters.allocations(cell.open);
            cell.frees_in_bin += cell.open + allocations - counters.open();
            cell.open = counters.open();
            cell.allocations += allocations;
            cell.temporary += counters.temporary();
            let short_lived = self.short_lived.get_mut(site.index());
            cell.short_lived += u64::from(short_lived.map_or(0, std::mem::take));
        }
    }

    /// Takes every site out of the ledger, which brings all the cells up to date.
    pub(super) fn flush_ledger(&mut self) {
        while let Some(site) = self.ledger.next_to_close() {
            self.flush_site(site);
        }
    }
}
