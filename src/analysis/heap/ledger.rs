//! Small counters for the sites of a heap log that has no addresses. Such a log has tens of millions of calls, and is
//! counted fastest if the counters of all its sites fit in the CPU's cache.

use std::hint::select_unpredictable;

use crate::model::{HeapCall, SiteId, prefetch};

/// What has happened to a site since its account was opened.
#[derive(Clone, Copy)]
pub struct SiteCounters {
    size: u32,
    /// Blocks not yet freed, including those that the account was opened with.
    pub open: u32,
    /// Allocations in the low half and temporary ones in the high, so that one addition counts either.
    counts: u64,
}

impl SiteCounters {
    pub fn allocations(self) -> u64 {
        self.counts & u64::from(u32::MAX)
    }

    pub fn temporary(self) -> u64 {
        self.counts >> 32
    }
}

const CLOSED: SiteCounters = SiteCounters {
    size: u32::MAX,
    open: 0,
    counts: 0,
};
/// No count can overflow if it starts below this, and takes no more calls than this.
const MAX_COUNT: u32 = 1 << 30;

/// The heap as a whole.
#[derive(Default)]
pub struct HeapLevel {
    pub live_bytes: u64,
    pub peak_bytes: u64,
    /// The address or site of the latest allocation, until it is freed.
    pub newest_block: Option<u64>,
}

#[derive(Default)]
pub struct HeapLedger {
    /// By site.
    sites: Vec<SiteCounters>,
    /// The sites whose accounts may be open.
    opened: Vec<SiteId>,
    calls: usize,
}

impl HeapLedger {
    /// Opens an account that takes over `open` blocks, unless the site has one or its numbers are too large.
    pub fn open(&mut self, site: SiteId, size: u64, open: u64) -> bool {
        self.sites
            .resize(self.sites.len().max(site.index() + 1), CLOSED);
        let is_possible =
            self.sites[site.index()].size == CLOSED.size && size.max(open) < MAX_COUNT.into();
        if is_possible {
            self.sites[site.index()] = SiteCounters {
                size: size as u32,
                open: open as u32,
                ..CLOSED
            };
            self.opened.push(site);
        }
        is_possible
    }

    #[inline]
    pub fn close(&mut self, site: SiteId) -> Option<SiteCounters> {
        let counters = self
            .sites
            .get_mut(site.index())
            .filter(|counters| counters.size != CLOSED.size)?;
        Some(std::mem::replace(counters, CLOSED))
    }

    /// A site whose account may be open. Asking until there is none starts the ledger afresh.
    pub fn next_to_close(&mut self) -> Option<SiteId> {
        self.calls = 0;
        self.opened.pop()
    }

    /// Whether all accounts must be closed before more calls are counted.
    pub fn is_full(&self) -> bool {
        self.calls >= MAX_COUNT as usize / 2 || self.opened.len() > self.sites.len() * 2
    }

    /// Counts calls, up to one that has no account, frees a block that its account lacks, or would take the live
    /// bytes above `ceiling`.
    #[inline(never)]
    pub fn count(&mut self, level: &mut HeapLevel, ceiling: u64, calls: &[HeapCall]) -> usize {
        const PREFETCH_DISTANCE: usize = 16;
        let mut headroom = (ceiling - level.live_bytes) as i64;
        // The call that would make the newest block a temporary one.
        let mut temporary_free = level.newest_block.map_or(HeapCall::NONE, |site| {
            HeapCall::new(SiteId(site as u32), true)
        });
        let sites = &mut self.sites[..];
        let calls = &calls[..calls.len().min(MAX_COUNT as usize / 2)];
        let mut taken = 0;
        // Whether a call is a free is as good as random, so nothing branches on it.
        while let Some(&call) = calls.get(taken) {
            prefetch(
                calls
                    .get(taken + PREFETCH_DISTANCE)
                    .and_then(|later| sites.get(later.site().index())),
            );
            let Some(counters) = sites.get_mut(call.site().index()) else {
                break;
            };
            let step = 1 - 2 * i64::from(call.is_free());
            let open = i64::from(counters.open) + step;
            let new_headroom = headroom - i64::from(counters.size) * step;
            if (open | new_headroom) < 0 || counters.size == CLOSED.size {
                break;
            }
            counters.open = open as u32;
            counters.counts +=
                select_unpredictable(call == temporary_free, 1 << 32, u64::from(!call.is_free()));
            let after_free =
                select_unpredictable(call == temporary_free, HeapCall::NONE, temporary_free);
            temporary_free =
                select_unpredictable(call.is_free(), after_free, HeapCall::new(call.site(), true));
            headroom = new_headroom;
            taken += 1;
        }
        level.live_bytes = ceiling - headroom as u64;
        level.newest_block =
            (temporary_free != HeapCall::NONE).then(|| temporary_free.site().0.into());
        self.calls += taken;
        taken
    }
}
