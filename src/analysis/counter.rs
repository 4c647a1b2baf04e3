//! Sums weights by stack, and by as much else as the report will ask about.

use crate::diagnostics::{Error, Result};
use crate::model::{
    KindId, Map, PrefetchQueue, SpanClass, StackId, StrId, ThreadId, TimeRange, prefetch,
};

/// What to keep apart, beside stacks and kinds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Detail {
    pub threads: bool,
    pub split: Split,
    pub times: TimeDetail,
    /// A span that others lie in keeps their time too, so that its length is known. Weights then do not add up.
    pub whole_spans: bool,
    pub linking: super::WaitDetail,
}

/// Which further field of a row keeps it apart from others. A view has one grouping, so it never
/// needs both, and that keeps the key of a row small.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Split {
    #[default]
    None,
    ByCpu,
    ByLabel,
}

impl Detail {
    /// `row` without the thread and the CPU, unless the view keeps those apart.
    #[inline(always)]
    pub fn coarsen(self, row: Row) -> Row {
        Row {
            thread: if self.threads {
                row.thread
            } else {
                ThreadId::default()
            },
            cpu: if self.split == Split::ByCpu {
                row.cpu
            } else {
                0
            },
            ..row
        }
    }

    /// What tells `row` from the other rows of its stack.
    #[inline(always)]
    pub fn key(self, row: &Row) -> RowKey {
        RowKey {
            kind: row.kind,
            thread: if self.threads {
                row.thread
            } else {
                ThreadId::default()
            },
            split: match self.split {
                Split::None => 0,
                Split::ByCpu => row.cpu,
                Split::ByLabel => row.label.0,
            },
        }
    }
}

/// Rows of one stack that have the same key are added up.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RowKey {
    kind: KindId,
    thread: ThreadId,
    /// The value of the field that [`Split`] names.
    split: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TimeDetail {
    #[default]
    Summed,
    /// One row for each event, so memory follows the number of events.
    Exact,
    /// Exact until there are many rows, and then by [`Bins`].
    Binned,
}

/// A weight and the number of events behind it. Sums order by weight, then by hits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sum {
    pub weight: u64,
    pub hits: u64,
}

impl Sum {
    pub fn reaches(self, floor: Self) -> bool {
        self.weight >= floor.weight && self.hits >= floor.hits
    }
}

impl std::ops::AddAssign for Sum {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.weight += other.weight;
        self.hits += other.hits;
    }
}

impl std::iter::Sum for Sum {
    fn sum<I: Iterator<Item = Self>>(sums: I) -> Self {
        let mut all = Self::default();
        sums.for_each(|one| all += one);
        all
    }
}

/// Events that are alike, or one event.
#[derive(Debug, Clone, Copy, Default)]
pub struct Row {
    pub stack: StackId,
    pub kind: KindId,
    pub thread: ThreadId,
    pub cpu: u32,
    /// In a view by label, the label's value, as an id in [`labels`](super::WeightedRows::labels).
    pub label: StrId,
    /// The span's name, where that is not the kind's.
    pub name: StrId,
    /// For a span between context switches, why the thread was off its CPU.
    pub switch: Option<SpanClass>,
    /// Whether the weight is the length of a span that starts at `time`.
    pub is_span: bool,
    pub hits: u64,
    pub weight: u64,
    pub time: u64,
}

/// Equal divisions of a stretch of time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bins {
    pub start: u64,
    pub width: u64,
    pub count: usize,
}

impl Bins {
    /// At most 2,000 bins of a round width. Each possible width divides the next, so bins can be merged exactly.
    pub fn round(extent: TimeRange) -> Self {
        Self::round_to(2000, extent)
    }

    pub fn round_to(most: u64, extent: TimeRange) -> Self {
        let mut width = 1u64;
        for factor in [2, 5].into_iter().cycle() {
            if extent.length().div_ceil(width) <= most {
                break;
            }
            width *= factor;
        }
        Self::of_width(extent, width)
    }

    pub fn at_most(count: u64, extent: TimeRange) -> Self {
        Self::of_width(extent, extent.length().div_ceil(count).max(1))
    }

    pub fn of_width(extent: TimeRange, width: u64) -> Self {
        Self {
            start: extent.start,
            width,
            count: extent.length().div_ceil(width).max(1) as usize,
        }
    }

    pub fn index(&self, time: u64) -> usize {
        (time.saturating_sub(self.start) / self.width).min(self.count as u64 - 1) as usize
    }

    pub fn start_of(&self, index: usize) -> u64 {
        self.start
            .saturating_add(self.width.saturating_mul(index as u64))
    }

    /// Shares a weight out among bins: a span by its overlap with each, and anything else to the bin of its time.
    pub fn share(&self, time: u64, weight: u64, is_span: bool, mut give: impl FnMut(usize, u64)) {
        let mut index = self.index(time);
        let mut time = time;
        let mut left = weight;
        while is_span && index + 1 < self.count {
            let part = self.start_of(index + 1).saturating_sub(time);
            if part >= left {
                break;
            }
            give(index, part);
            index += 1;
            time += part;
            left -= part;
        }
        give(index, left);
    }
}

const ROWS_BEFORE_BINNING: usize = 1 << 20;
const STACKS_IN_CACHE: usize = 4096;

/// The sums of the row that a stack last added to, kept apart from the rows so that few share a line of the cache.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct Running {
    key: RowKey,
    row: u32,
    hits: u64,
    weight: u64,
}

impl Running {
    const NONE: Self = Self {
        key: RowKey {
            kind: KindId(u32::MAX),
            thread: ThreadId(0),
            split: 0,
        },
        row: u32::MAX,
        hits: 0,
        weight: 0,
    };
}

pub struct StackCounter {
    detail: Detail,
    rows: Vec<Row>,
    /// By stack. Most stacks only ever have one row, so rows are hashed only once another takes their turn.
    running: Vec<Running>,
    places: Map<(StackId, RowKey), u32>,
    waiting: PrefetchQueue<Row>,
    bin_at: usize,
    overflowed: bool,
}

impl StackCounter {
    pub fn new(detail: Detail) -> Self {
        Self {
            detail,
            rows: Vec::new(),
            running: Vec::new(),
            places: Map::default(),
            waiting: PrefetchQueue::default(),
            bin_at: ROWS_BEFORE_BINNING,
            overflowed: false,
        }
    }

    #[inline(always)]
    pub fn add(&mut self, row: Row) {
        if self.detail.times != TimeDetail::Summed {
            return self.rows.push(row);
        }
        if self.running.len() < STACKS_IN_CACHE {
            return self.sum(row);
        }
        prefetch(self.running.get(row.stack.index()));
        if let Some(due) = self.waiting.pass(row) {
            self.sum(due);
        }
    }

    #[inline(always)]
    fn sum(&mut self, row: Row) {
        let key = self.detail.key(&row);
        if self
            .running
            .get(row.stack.index())
            .is_none_or(|running| running.key != key)
        {
            self.switch_row(self.detail.coarsen(row), key);
        }
        let running = &mut self.running[row.stack.index()];
        let (weight, overflowed) = running.weight.overflowing_add(row.weight);
        running.hits = running.hits.saturating_add(row.hits);
        running.weight = weight;
        self.overflowed |= overflowed;
    }

    #[inline(never)]
    fn switch_row(&mut self, row: Row, key: RowKey) {
        self.running
            .resize(self.running.len().max(row.stack.index() + 1), Running::NONE);
        let running = &mut self.running[row.stack.index()];
        let mut known = None;
        if let Some(last) = self.rows.get_mut(running.row as usize) {
            last.hits = running.hits;
            last.weight = running.weight;
            self.places.insert((row.stack, running.key), running.row);
            known = self.places.get(&(row.stack, key)).copied();
        }
        let index = known.unwrap_or_else(|| {
            self.rows.push(Row {
                hits: 0,
                weight: 0,
                ..row
            });
            self.rows.len() as u32 - 1
        });
        let Row { hits, weight, .. } = self.rows[index as usize];
        *running = Running {
            key,
            row: index,
            hits,
            weight,
        };
    }

    /// The rows, in order of first appearance.
    pub fn finish(mut self) -> Result<Vec<Row>> {
        self.waiting.drain().for_each(|row| self.sum(row));
        for running in &self.running {
            if let Some(row) = self.rows.get_mut(running.row as usize) {
                row.hits = running.hits;
                row.weight = running.weight;
            }
        }
        if self.overflowed {
            Err(Error::input(
                "its weights add up to more than 64 bits can hold",
            ))
        } else {
            Ok(self.rows)
        }
    }

    /// Keeps the rows of a long recording few, by merging those that share a bin of the time seen so far.
    #[inline]
    pub fn compact(&mut self, extent: impl FnOnce() -> TimeRange) {
        if self.detail.times == TimeDetail::Binned && self.rows.len() >= self.bin_at {
            self.bin(Bins::round(extent()));
        }
    }

    #[cold]
    fn bin(&mut self, bins: Bins) {
        let mut places: Map<_, usize> = Map::default();
        for row in std::mem::take(&mut self.rows) {
            let mut hits = row.hits;
            bins.share(row.time, row.weight, row.is_span, |bin, weight| {
                let place = *places
                    .entry((row.stack, row.kind, row.thread, row.label, bin))
                    .or_insert_with(|| {
                        self.rows.push(Row {
                            hits: 0,
                            weight: 0,
                            time: bins.start_of(bin),
                            is_span: false,
                            ..row
                        });
                        self.rows.len() - 1
                    });
                let sum = &mut self.rows[place];
                sum.hits = sum.hits.saturating_add(std::mem::take(&mut hits));
                self.overflowed |= sum.weight.checked_add(weight).is_none();
                sum.weight = sum.weight.saturating_add(weight);
            });
        }
        self.bin_at = self.bin_at.max(self.rows.len() * 2);
    }
}
