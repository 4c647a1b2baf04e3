//! The heap ledger: the fast path for counting the calls of a heap log that has no addresses.
//!
//! Such a log, as heaptrack writes it, is tens of millions of calls that each say only "site S
//! allocated a block" or "a block of site S was freed". The sites come in nearly random order, so
//! much of the time goes on cache misses. The ledger therefore keeps just 16 bytes for each site,
//! so that all of them fit in the CPU's cache. Its loop does branch on the kind of call: that
//! follows the recorded program's own loops, so the processor predicts it well.
//!
//! It works as a write-back cache in front of the aggregator's much larger cells. A site is
//! *opened* with its block size and its number of live blocks. The ledger then counts the site's
//! calls until the site is *closed*, when the aggregator adds those counts to the cell.
//!
//! The ledger takes only the calls that change nothing but these counters. It stops at:
//!
//! - a call on a site that is not open;
//! - a free for which the site has no live block;
//! - an allocation that would take the live bytes above a *ceiling*, which is the peak so far, or
//!   the highest level in the current bin of a timeline.
//!
//! The aggregator then opens the site and tries again, or handles that call itself.
//!
//! # Example
//!
//! Site A has blocks of 10 bytes and is opened with 2 live. Site B has blocks of 30 bytes and is
//! opened with 1 live. So 50 bytes are live. The peak so far is 80, which leaves 30 of headroom.
//! Each site is shown as its live blocks, allocations and temporary blocks:
//!
//! ```text
//! call       A        B        headroom
//! (opened)   2 0 0    1 0 0    30
//! alloc A    3 1 0    1 0 0    20
//! free A     2 1 1    1 0 0    30         temporary: nothing was allocated in between
//! alloc B    2 1 1    2 1 0     0         equals the peak, but does not pass it
//! free A     1 1 1    2 1 0    10         not temporary: the newest block is B's
//! alloc B    not taken, since 30 bytes do not fit in the headroom
//! ```
//!
//! [`HeapLedger::count`] returns 4, with 70 bytes live. The fifth call makes a new peak of 100
//! bytes. The aggregator closes every site for it, because each cell has to know how many blocks it
//! had at the peak. A heap that is not growing seldom has a new peak, so nearly all its calls stay
//! here.

use std::hint::select_unpredictable;

use crate::model::{HeapCall, Lifetime, SiteId};

/// What has happened to a site since it was opened in the ledger.
#[derive(Clone, Copy)]
#[repr(align(16))]
pub struct SiteCounters {
    /// The bytes of each block.
    size: u32,
    /// Blocks not yet freed, including those that the site was opened with. It is negative if the
    /// site is not open.
    open: i32,
    /// Calls in the low 32 bits and temporary blocks in the high 32, so that one addition counts
    /// both.
    counts: u64,
}

impl SiteCounters {
    pub fn open(self) -> u64 {
        self.open as u64
    }

    /// The allocations, given how many live blocks the site was `opened_with`.
    pub fn allocations(self, opened_with: u64) -> u64 {
        ((self.counts & u64::from(u32::MAX)) + self.open() - opened_with) / 2
    }

    pub fn temporary(self) -> u64 {
        self.counts >> 32
    }
}

/// The counters of a site that is not open.
const CLOSED: SiteCounters = SiteCounters {
    size: 0,
    open: -1,
    counts: 0,
};
/// One temporary block, in [`SiteCounters::counts`].
const TEMPORARY: u64 = 1 << 32;
/// No 32-bit counter can overflow if it starts below this, and takes fewer calls than this.
const MAX_COUNT: u32 = 1 << 30;

/// The state of the heap as a whole, which the ledger and the aggregator both update.
#[derive(Default)]
pub struct HeapLevel {
    pub live_bytes: u64,
    pub peak_bytes: u64,
    /// The address of the latest allocation, or its site if it has none, until that block is freed.
    /// A free of this block makes it a temporary one.
    pub newest_block: Option<u64>,
}

/// Compact counters for the sites that are open. The module's header explains their use.
#[derive(Default)]
pub struct HeapLedger {
    /// Indexed by `SiteId`.
    sites: Vec<SiteCounters>,
    /// Every site that has been opened since all were last closed. Some may be closed again, or be
    /// listed twice.
    opened: Vec<SiteId>,
    /// The calls that have been counted since all sites were last closed.
    calls: usize,
}

impl HeapLedger {
    /// Opens `site` with `open` live blocks of `size` bytes. Returns false if it is open already,
    /// or if those numbers are too large for the counters.
    pub fn open(&mut self, site: SiteId, size: u64, open: u64) -> bool {
        self.sites
            .resize(self.sites.len().max(site.index() + 1), CLOSED);
        let is_possible = self.sites[site.index()].open < 0 && size.max(open) < MAX_COUNT.into();
        if is_possible {
            self.sites[site.index()] = SiteCounters {
                size: size as u32,
                open: open as i32,
                ..CLOSED
            };
            self.opened.push(site);
        }
        is_possible
    }

    /// Closes `site` and returns its counters, if it was open.
    #[inline]
    pub fn close(&mut self, site: SiteId) -> Option<SiteCounters> {
        let counters = self
            .sites
            .get_mut(site.index())
            .filter(|counters| counters.open >= 0)?;
        Some(std::mem::replace(counters, CLOSED))
    }

    /// Returns a site that may be open. Closing each one until there is none empties the ledger.
    pub fn next_to_close(&mut self) -> Option<SiteId> {
        self.calls = 0;
        self.opened.pop()
    }

    /// Whether all sites must be closed before more calls are counted, so that no counter overflows
    /// and `opened` stays short.
    pub fn is_full(&self) -> bool {
        self.calls >= MAX_COUNT as usize / 2 || self.opened.len() > self.sites.len() * 2
    }

    /// Counts calls from the front of `calls`, and returns how many. It stops at one whose site is
    /// not open, that frees a block which its site lacks, or that would take the live bytes above
    /// `ceiling`.
    #[inline(never)]
    pub fn count(&mut self, level: &mut HeapLevel, ceiling: u64, calls: &[HeapCall]) -> usize {
        let mut headroom = (ceiling - level.live_bytes) as i64;
        // The call that would make the newest block a temporary one.
        let mut temporary_free = level.newest_block.map_or(HeapCall::NONE, |site| {
            HeapCall::new(SiteId(site as u32), true)
        });
        let sites = &mut self.sites[..];
        let calls = &calls[..calls.len().min(MAX_COUNT as usize / 2)];
        let bare = |call: HeapCall| call.after(Lifetime::UNKNOWN);
        let mut taken = 0;
        while let Some(&call) = calls.get(taken)
            && let Some(counters) = sites.get_mut(call.site().index())
        {
            let size = i64::from(counters.size);
            if call.is_free() {
                if counters.open <= 0 {
                    break;
                }
                let is_temporary = bare(call) == temporary_free;
                counters.open -= 1;
                counters.counts += select_unpredictable(is_temporary, TEMPORARY + 1, 1);
                temporary_free = select_unpredictable(is_temporary, HeapCall::NONE, temporary_free);
                headroom += size;
                taken += 1;
                continue;
            }
            if counters.open < 0 || size > headroom {
                break;
            }
            temporary_free = HeapCall::new(call.site(), true);
            // Many blocks are freed by the very next call, and the two leave all else as it was.
            if taken + 1 < calls.len() && bare(calls[taken + 1]) == temporary_free {
                counters.counts += TEMPORARY + 2;
                temporary_free = HeapCall::NONE;
                taken += 2;
            } else {
                counters.open += 1;
                counters.counts += 1;
                headroom -= size;
                taken += 1;
            }
        }
        level.live_bytes = ceiling - headroom as u64;
        level.newest_block =
            (temporary_free != HeapCall::NONE).then(|| temporary_free.site().0.into());
        self.calls += taken;
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: SiteId = SiteId(0);
    const B: SiteId = SiteId(1);

    fn allocate(site: SiteId) -> HeapCall {
        HeapCall::new(site, false)
    }

    fn free(site: SiteId) -> HeapCall {
        HeapCall::new(site, true)
    }

    #[test]
    fn it_counts_the_example_in_the_header() {
        let mut ledger = HeapLedger::default();
        assert!(ledger.open(A, 10, 2) && ledger.open(B, 30, 1));
        let mut level = HeapLevel {
            live_bytes: 50,
            peak_bytes: 80,
            newest_block: None,
        };
        let calls = [allocate(A), free(A), allocate(B), free(A), allocate(B)];
        assert_eq!(ledger.count(&mut level, 80, &calls), 4);
        assert_eq!((level.live_bytes, level.newest_block), (70, Some(1)));
        let counts = [(A, 2), (B, 1)].map(|(site, opened_with)| {
            let counters = ledger.close(site).unwrap();
            (
                counters.open(),
                counters.allocations(opened_with),
                counters.temporary(),
            )
        });
        assert_eq!(counts, [(1, 1, 1), (2, 1, 0)]);
    }

    #[test]
    fn it_stops_at_a_closed_site_and_at_a_free_of_nothing() {
        let mut ledger = HeapLedger::default();
        assert!(ledger.open(B, 10, 0));
        for stop in [allocate(A), allocate(SiteId(2)), free(B)] {
            let calls = [allocate(B), free(B), stop, allocate(B)];
            assert_eq!(ledger.count(&mut HeapLevel::default(), 1 << 40, &calls), 2);
        }
    }

    #[test]
    fn it_refuses_a_site_that_is_open_or_too_large() {
        let mut ledger = HeapLedger::default();
        assert!(!ledger.open(A, MAX_COUNT.into(), 0));
        assert!(!ledger.open(A, 8, MAX_COUNT.into()));
        assert!(ledger.open(A, 8, 0));
        assert!(!ledger.open(A, 8, 0));
    }
}
