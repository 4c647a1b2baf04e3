//! Adds up a log's calls to the allocator, for the analyses to which their order does not matter.
//! Those then take an event for each stack, rather than for each of millions of calls.

use crate::diagnostics::Result;
use crate::model::{Catalog, Event, HeapCall, HeapLog, Sink, SiteId, StackId};

/// The allocations of the sites of one origin.
#[derive(Debug, Clone, Copy, Default)]
struct OriginTotal {
    /// Any of those sites.
    site: SiteId,
    blocks: u64,
    bytes: u64,
}

/// The sums of some calls.
#[derive(Debug)]
pub struct CallTotals {
    /// Indexed by `OriginId`.
    origins: Vec<OriginTotal>,
    frees: u64,
}

impl CallTotals {
    /// Returns `None` if a sum of bytes does not fit.
    pub fn of(catalog: &Catalog, calls: &[HeapCall]) -> Option<Self> {
        let mut origins = vec![OriginTotal::default(); catalog.sites.origin_count()];
        let mut frees = calls.len() as u64;
        // The counters are narrow so that more of them fit in the cache.
        for calls in calls.chunks(u32::MAX as usize) {
            let mut counts = vec![0u32; catalog.sites.len()];
            for call in calls {
                counts[call.site().index()] += u32::from(!call.is_free());
            }
            for (site, count) in (0..).map(SiteId).zip(counts) {
                let total = &mut origins[catalog.sites.origin_of(site).index()];
                let bytes = catalog
                    .sites
                    .get(site)
                    .requested
                    .checked_mul(count.into())?;
                *total = OriginTotal {
                    site,
                    blocks: total.blocks + u64::from(count),
                    bytes: total.bytes.checked_add(bytes)?,
                };
                frees -= u64::from(count);
            }
        }
        Some(Self { origins, frees })
    }

    /// Sends the sums as events of `log`, with the stacks and threads that the calls would have.
    pub fn send(&self, log: HeapLog, catalog: &Catalog, sink: &mut dyn Sink) -> Result<()> {
        let allocations = self.origins.iter().map(|total| {
            let site = catalog.sites.get(total.site);
            Event {
                thread: site.thread,
                count: total.blocks,
                period: total.bytes,
                ..Event::new(log.allocation, site.stack)
            }
        });
        let frees = Event {
            count: self.frees,
            period: self.frees,
            ..Event::new(log.free, StackId::default())
        };
        let time = log.time;
        (allocations.chain([frees]).filter(|event| event.count > 0))
            .try_for_each(|event| sink.event(catalog, &Event { time, ..event }))
    }
}
