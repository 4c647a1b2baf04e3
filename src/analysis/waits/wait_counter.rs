//! Sums of waits that keep their locks and their wakers apart.

use crate::analysis::row::RowKey;
use crate::analysis::span::{LockUse, WaitAttribution, Waker};
use crate::analysis::{Detail, Row, TimeDetail};
use crate::model::{Map, SpanClass, StackId};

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
    pub fn of(phase: Phase, attribution: WaitAttribution) -> Self {
        let waker = attribution.waking.map(|waking| waking.waker);
        Self {
            phase,
            waker,
            lock: attribution.lock,
            holder: None,
            is_unended: attribution.is_unended,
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
struct WaitRowKey {
    stack: StackId,
    row: RowKey,
    switch: Option<SpanClass>,
    wait: WaitKey,
}

pub struct WaitCounter {
    detail: Detail,
    pub rows: Vec<Row>,
    /// One for each row.
    pub waits: Vec<AttributedWait>,
    row_indices: Map<WaitRowKey, usize>,
}

impl WaitCounter {
    pub fn new(detail: Detail) -> Self {
        Self {
            detail,
            rows: Vec::new(),
            waits: Vec::new(),
            row_indices: Map::default(),
        }
    }

    pub fn add(&mut self, mut row: Row, wait: WaitKey) {
        let mut index = self.rows.len();
        if self.detail.times == TimeDetail::Summed {
            row = self.detail.coarsen(row);
            let key = WaitRowKey {
                stack: row.stack,
                row: self.detail.key(&row),
                switch: row.switch,
                wait,
            };
            index = *self.row_indices.entry(key).or_insert(index);
        }
        if index == self.rows.len() {
            self.rows.push(Row {
                hits: 0,
                weight: 0,
                ..row
            });
            self.waits.push(AttributedWait {
                link: wait,
                longest: 0,
            });
        }
        let sum = &mut self.rows[index];
        sum.hits = sum.hits.saturating_add(row.hits);
        sum.weight = sum.weight.saturating_add(row.weight);
        self.waits[index].longest = self.waits[index].longest.max(row.weight);
    }

    /// Takes the rows of `other` whose links are wanted.
    pub fn absorb(&mut self, other: Self, is_wanted: impl Fn(&WaitKey) -> bool) {
        for (row, wait) in other
            .rows
            .into_iter()
            .zip(other.waits)
            .filter(|(_, wait)| is_wanted(&wait.link))
        {
            self.rows.push(row);
            self.waits.push(wait);
        }
    }
}
