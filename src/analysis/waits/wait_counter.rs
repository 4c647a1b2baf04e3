//! Adds up waits by stack, while keeping their locks and their wakers apart.

use crate::analysis::row::StackRowKey;
use crate::analysis::span::WaitAttribution;
use crate::analysis::{RowDetail, StackRow, TimeDetail};
use crate::model::{LockUse, Map, SpanClass, StackId, Waker};

/// What a thread was doing for the time that a row counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum ThreadPhase {
    #[default]
    Running,
    /// The thread was running, but there is no sample to say where.
    Unsampled,
    /// The thread was runnable, but had no CPU.
    Ready,
    Waiting,
    /// The recording does not say what the thread was doing.
    Unknown,
}

/// What a row's time was spent on, and who ended it. Waits on one stack are added together only if
/// their keys are equal.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct WaitKey {
    pub phase: ThreadPhase,
    pub waker: Option<Waker>,
    pub lock: Option<LockUse>,
    /// The thread that held the lock for the longest part of the wait. It is set only in a report
    /// on locks.
    pub holder: Option<Waker>,
    /// Whether the wait was still going on when the recording ended.
    pub is_unended: bool,
}

impl WaitKey {
    /// The key of time in `phase` of a wait with this attribution, leaving out the holder.
    pub fn of(phase: ThreadPhase, attribution: WaitAttribution) -> Self {
        let waker = attribution.waking.map(|waking| waking.waker);
        Self {
            phase,
            waker,
            lock: attribution.lock,
            holder: None,
            is_unended: attribution.is_unended,
        }
    }

    /// The waker and the holder, where they are known.
    pub fn wakers(&self) -> impl Iterator<Item = Waker> {
        self.waker.into_iter().chain(self.holder)
    }
}

/// What is known about the waits that one row adds up.
#[derive(Debug, Clone, Copy, Default)]
pub struct AttributedWait {
    pub key: WaitKey,
    /// The length of the longest of them, in nanoseconds.
    pub longest: u64,
}

/// Everything that two waits must share to be added into one row.
#[derive(PartialEq, Eq, Hash)]
struct WaitRowKey {
    stack: StackId,
    row: StackRowKey,
    switch: Option<SpanClass>,
    wait: WaitKey,
}

/// Adds up rows as a `StackCounter` does, and also keeps them apart by their [`WaitKey`].
pub struct WaitCounter {
    detail: RowDetail,
    pub rows: Vec<StackRow>,
    /// Entry `i` belongs to row `i`.
    pub waits: Vec<AttributedWait>,
    row_indices: Map<WaitRowKey, usize>,
}

impl WaitCounter {
    pub fn new(detail: RowDetail) -> Self {
        Self {
            detail,
            rows: Vec::new(),
            waits: Vec::new(),
            row_indices: Map::default(),
        }
    }

    pub fn add(&mut self, row: StackRow, wait: WaitKey) {
        self.add_waits(row, wait, true);
    }

    /// `is_one_wait` says that the row is not a sum already.
    pub fn add_waits(&mut self, mut row: StackRow, wait: WaitKey, is_one_wait: bool) {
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
            self.rows.push(StackRow {
                hits: 0,
                weight: 0,
                ..row
            });
            self.waits.push(AttributedWait {
                key: wait,
                longest: 0,
            });
        }
        let sum = &mut self.rows[index];
        sum.hits = sum.hits.saturating_add(row.hits);
        sum.weight = sum.weight.saturating_add(row.weight);
        if is_one_wait {
            self.waits[index].longest = self.waits[index].longest.max(row.weight);
        }
    }

    /// Appends the rows of `other` whose keys pass `is_wanted`.
    pub fn absorb(&mut self, other: Self, is_wanted: impl Fn(&WaitKey) -> bool) {
        for (row, wait) in other
            .rows
            .into_iter()
            .zip(other.waits)
            .filter(|(_, wait)| is_wanted(&wait.key))
        {
            self.rows.push(row);
            self.waits.push(wait);
        }
    }
}
