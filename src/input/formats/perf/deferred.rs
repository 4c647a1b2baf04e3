//! Holds records back behind samples whose user stacks come later, once their threads return to user code.

use std::collections::VecDeque;

use hashbrown::hash_map::Entry;

use super::attr::Attrs;
use super::markers::deferred_cookie;
use super::record;
use super::words::{Record, Words, numbers};
use crate::model::Map;

/// How many records may wait behind a sample for the rest of its call chain.
const MOST_WAITING: usize = 1 << 18;

/// A thread and a cookie.
type Key = (u32, u64);

pub struct Waiting {
    kind: u32,
    misc: u16,
    body: Vec<u8>,
    needs: Option<Key>,
}

impl Waiting {
    pub fn record(&self) -> Record<'_> {
        Record {
            kind: self.kind,
            misc: self.misc,
            body: &self.body,
            chain: None,
        }
    }
}

#[derive(Default)]
pub struct Deferred {
    waiting: VecDeque<Waiting>,
    /// How many waiting samples need a user stack, and the stack once it has come.
    stacks: Map<Key, (usize, Option<Vec<u64>>)>,
}

impl Deferred {
    /// Takes `record` if it is a user stack, lacks one, or comes behind one that does.
    #[inline]
    pub fn keeps(&mut self, attrs: &Attrs, record: &Record<'_>) -> bool {
        let attr = attrs.owner(record).map(|index| &attrs.all[index]);
        if record.kind == record::CALLCHAIN_DEFERRED {
            let mut words = Words(record.body);
            let key = attr.and_then(|attr| Some((attr.stamp(record.body)?.tid, words.u64()?)));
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
            .and_then(|sample| Some((sample.stamp.tid, deferred_cookie(&sample)?)));
        needs
            .into_iter()
            .for_each(|key| self.stacks.entry(key).or_default().0 += 1);
        let must_wait = needs.is_some() || !self.waiting.is_empty();
        if must_wait {
            self.waiting.push_back(Waiting {
                kind: record.kind,
                misc: record.misc,
                body: record.body.to_vec(),
                needs,
            });
        }
        must_wait
    }

    /// The oldest record with the user stack that it needed, unless that is still worth waiting for.
    pub fn next_ready(&mut self, at_end: bool) -> Option<(Waiting, Vec<u64>)> {
        let stack = self
            .waiting
            .front()?
            .needs
            .map(|key| self.stacks.get(&key).and_then(|known| known.1.clone()));
        if stack == Some(None) && !at_end && self.waiting.len() < MOST_WAITING {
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
