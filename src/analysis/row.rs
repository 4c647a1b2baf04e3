//! x

use crate::model::{KindId, SpanClass, StackId, StrId, ThreadId};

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

/// What to keep apart, beside stacks and kinds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Detail {
    pub threads: bool,
    pub split: Split,
    pub times: TimeDetail,
    /// A span that others lie in keeps their time too, so that its length is known. Weights then do not add up.
    pub whole_spans: bool,
    pub linking: WaitDetail,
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

impl RowKey {
    /// Equal to the key of no real row.
    pub const NONE: Self = Self {
        kind: KindId(u32::MAX),
        thread: ThreadId(0),
        split: 0,
    };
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
