//! Joins samples to their deferred user call chains.
//!
//! The kernel can put off walking a user stack until the thread returns to user code. The sample
//! then has a cookie in place of its user frames, and a later `CALLCHAIN_DEFERRED` record has the
//! same cookie and the frames. All the records in between wait too, so that their order is kept.

use std::collections::VecDeque;

use hashbrown::hash_map::Entry;

use crate::input::formats::perf::layout::attr::EventAttrs;
use crate::input::formats::perf::layout::markers::deferred_cookie;
use crate::input::formats::perf::layout::record;
use crate::input::formats::perf::layout::words::{LittleEndianCursor, PerfRecord, numbers};
use crate::model::Map;

/// How many records may wait behind a sample for the rest of its call chain.
const MAX_WAITING: usize = 1 << 18;

/// A tid and a cookie, which together identify a deferred call chain.
type DeferredKey = (u32, u64);

/// A copy of a record that is held back.
pub struct WaitingRecord {
    kind: u32,
    misc: u16,
    body: Vec<u8>,
    /// The deferred chain that it lacks, or `None` if it only waits behind another record.
    needs: Option<DeferredKey>,
}

impl WaitingRecord {
    pub fn record(&self) -> PerfRecord<'_> {
        PerfRecord {
            kind: self.kind,
            misc: self.misc,
            body: &self.body,
            chain: None,
        }
    }
}

/// The queue of records that are held back, and the chains that they wait for.
#[derive(Default)]
pub struct DeferredChains {
    waiting: VecDeque<WaitingRecord>,
    /// For each deferred chain, how many waiting samples need it, and its addresses once they have
    /// come.
    stacks: Map<DeferredKey, (usize, Option<Vec<u64>>)>,
}

impl DeferredChains {
    /// Takes `record` if it is a deferred chain, lacks one, or comes behind a record that does.
    /// Returns false if the caller should handle it now.
    #[inline]
    pub fn keeps(&mut self, attrs: &EventAttrs, record: &PerfRecord<'_>) -> bool {
        let attr = attrs.owner(record).map(|index| &attrs.all[index]);
        if record.kind == record::CALLCHAIN_DEFERRED {
            let mut words = LittleEndianCursor(record.body);
            let key = attr.and_then(|attr| Some((attr.sample_id(record.body)?.tid, words.u64()?)));
            if let Some((_, stack)) = key.and_then(|key| self.stacks.get_mut(&key)) {
                *stack = words
                    .u64()
                    .and_then(|count| words.items(count, 8))
                    .map(|chain| numbers(chain).collect());
            }
            return true;
        }
        let needs = attr
            .filter(|attr| attr.defers_chains && record.kind == record::SAMPLE)
            .and_then(|attr| attr.sample(record.body))
            .and_then(|sample| Some((sample.sample_id.tid, deferred_cookie(&sample)?)));
        needs
            .into_iter()
            .for_each(|key| self.stacks.entry(key).or_default().0 += 1);
        let must_wait = needs.is_some() || !self.waiting.is_empty();
        if must_wait {
            self.waiting.push_back(WaitingRecord {
                kind: record.kind,
                misc: record.misc,
                body: record.body.to_vec(),
                needs,
            });
        }
        must_wait
    }

    /// Removes the oldest record, and returns it with its deferred chain, which is empty if it has
    /// none. Returns `None` while that chain is still worth waiting for.
    pub fn next_ready(&mut self, at_end: bool) -> Option<(WaitingRecord, Vec<u64>)> {
        let stack = self
            .waiting
            .front()?
            .needs
            .map(|key| self.stacks.get(&key).and_then(|known| known.1.clone()));
        if stack == Some(None) && !at_end && self.waiting.len() < MAX_WAITING {
            return None;
        }
        let first = self.waiting.pop_front()?;
        if let Some(Entry::Occupied(mut known)) = first.needs.map(|key| self.stacks.entry(key)) {
            known.get_mut().0 -= 1;
            if known.get().0 == 0 {
                known.remove();
            }
        }
        Some((first, stack.flatten().unwrap_or_default()))
    }
}
