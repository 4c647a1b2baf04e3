//! Sums of waits that keep their locks and their wakers apart.

use super::attribution::{LockUse, WaitAttribution, Waker};
use crate::analysis::counter::RowKey;
use crate::analysis::{Detail, Row, TimeDetail};
use crate::model::{Map, SpanClass, StackId};

/// What a report wants to know of waits, beyond their stacks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct WaitDetail {
    pub wakers: bool,
    /// The time from a wake-up until the thread runs is counted apart.
    pub causes: bool,
    /// Waits on every sort of lock count, each with its lock.
    pub locks: bool,
}

impl WaitDetail {
    pub fn is_wanted(self) -> bool {
        self != Self::default()
    }
}

/// What a thread was doing for the time that a row counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Phase {
    #[default]
    Running,
    /// Running, with no sample to say where.
    Unsampled,
    /// It could have run, but had no CPU.
    Ready,
    Waiting,
    /// The recording does not say.
    Unknown,
}

/// What a row's time was spent on, and who ended it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct WaitKey {
    pub phase: Phase,
    pub waker: Option<Waker>,
    pub lock: Option<LockUse>,
    /// Only in a report on locks: who had the lock for most of the wait.
    pub holder: Option<Waker>,
    pub is_unended: bool,
}

impl WaitKey {
    pub fn of(phase: Phase, ties: WaitAttribution) -> Self {
        let waker = ties.waking.map(|waking| waking.waker);
        Self {
            phase,
            waker,
            lock: ties.lock,
            holder: None,
            is_unended: ties.is_unended,
        }
    }

    pub fn wakers(&self) -> impl Iterator<Item = Waker> {
        self.waker.into_iter().chain(self.holder)
    }
}

/// The link of one row, and the longest of its spans.
#[derive(Debug, Clone, Copy, Default)]
pub struct AttributedWait {
    pub link: WaitKey,
    pub longest: u64,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    stack: StackId,
    row: RowKey,
    switch: Option<SpanClass>,
    link: WaitKey,
}

pub struct WaitCounter {
    detail: Detail,
    pub rows: Vec<Row>,
    /// One for each row.
    pub links: Vec<AttributedWait>,
    places: Map<Key, usize>,
}

impl WaitCounter {
    pub fn new(detail: Detail) -> Self {
        Self {
            detail,
            rows: Vec::new(),
            links: Vec::new(),
            places: Map::default(),
        }
    }

    pub fn add(&mut self, mut row: Row, link: WaitKey) {
        let mut place = self.rows.len();
        if self.detail.times == TimeDetail::Summed {
            row = self.detail.coarsen(row);
            let key = Key {
                stack: row.stack,
                row: self.detail.key(&row),
                switch: row.switch,
                link,
            };
            place = *self.places.entry(key).or_insert(place);
        }
        if place == self.rows.len() {
            self.rows.push(Row {
                hits: 0,
                weight: 0,
                ..row
            });
            self.links.push(AttributedWait { link, longest: 0 });
        }
        let sum = &mut self.rows[place];
        sum.hits = sum.hits.saturating_add(row.hits);
        sum.weight = sum.weight.saturating_add(row.weight);
        self.links[place].longest = self.links[place].longest.max(row.weight);
    }

    /// Takes the rows of `other` whose links are wanted.
    pub fn absorb(&mut self, other: Self, is_wanted: impl Fn(&WaitKey) -> bool) {
        for (row, linked) in other
            .rows
            .into_iter()
            .zip(other.links)
            .filter(|(_, linked)| is_wanted(&linked.link))
        {
            self.rows.push(row);
            self.links.push(linked);
        }
    }
}
