//! Recognises the allocation sites that a recording of fixed size defines again in each segment.

use crate::model::{AllocationSite, Catalog, Map, SiteId, ThreadId};

/// Each site by its pid, its tid and the rest. Its thread's name is left out: that may have changed
/// by the time that a block is freed, or be forgotten.
#[derive(Default)]
pub struct SiteIdentities(Map<(Option<u32>, u64, AllocationSite), SiteId>);

fn nameless(site: AllocationSite) -> AllocationSite {
    AllocationSite {
        thread: ThreadId::default(),
        ..site
    }
}

impl SiteIdentities {
    /// Starts with the sites that have `live` blocks, which is indexed by `SiteId`.
    pub fn of_past(catalog: &Catalog, live: &[u64]) -> Self {
        let sites = (0..).map(SiteId).zip(catalog.sites.iter());
        let identity = |(id, site): (SiteId, AllocationSite)| {
            let thread = catalog[site.thread];
            ((thread.pid, thread.id, nameless(site)), id)
        };
        Self(
            sites
                .filter(|(id, _)| live[id.index()] > 0)
                .map(identity)
                .collect(),
        )
    }

    /// The id of `site`, which is of the thread `tid` whatever its own `thread` says.
    pub fn intern(&mut self, catalog: &mut Catalog, site: AllocationSite, tid: u64) -> SiteId {
        let key = (catalog[site.thread].pid, tid, nameless(site));
        *self.0.entry(key).or_insert_with(|| catalog.site(site))
    }
}
