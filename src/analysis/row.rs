//! A row of weights, and the level of detail that decides which rows are added together.

use crate::model::{KindId, SpanClass, StackId, StrId, ThreadId};

/// A weight on a stack. It stands for one event or span, or for the sum of all those that the
/// view's [`RowDetail`] does not tell apart.
#[derive(Debug, Clone, Copy, Default)]
pub struct StackRow {
    pub stack: StackId,
    pub kind: KindId,
    pub thread: ThreadId,
    pub cpu: u32,
    /// In a view by label, the label's value, as an id in [`labels`](super::WeightedRows::labels).
    pub label: StrId,
    /// The name of a span, or the empty string if the span is named after its kind of event.
    pub name: StrId,
    /// For a span between context switches, why the thread was off its CPU.
    pub switch: Option<SpanClass>,
    /// Whether the weight is the length of a span that starts at `time`.
    pub is_span: bool,
    /// The number of samples or spans.
    pub hits: u64,
    /// Their total cost, in the unit of the weight that is counted.
    pub weight: u64,
    /// When the event happened, or when its span or bin starts. It means nothing in a row that is
    /// summed over all time.
    pub time: u64,
}

/// What keeps two rows apart, besides their stacks and their kinds of event. Each detail costs
/// rows, so a view asks only for those that it shows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RowDetail {
    /// Whether each thread has rows of its own.
    pub threads: bool,
    pub split: RowSplit,
    pub times: TimeDetail,
    /// Whether a span keeps the time of the spans nested in it, so that its full length is known.
    /// The weights then add up to more than the elapsed time.
    pub whole_spans: bool,
    pub waits: WaitDetail,
}

/// Which further field of a row keeps it apart from others. A view has one grouping, so it never
/// needs both, and that keeps the key of a row small.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum RowSplit {
    #[default]
    None,
    ByCpu,
    ByLabel,
}

impl RowDetail {
    /// `row` without the thread and the CPU, unless the view keeps those apart.
    #[inline(always)]
    pub fn coarsen(self, row: StackRow) -> StackRow {
        StackRow {
            thread: if self.threads {
                row.thread
            } else {
                ThreadId::default()
            },
            cpu: if self.split == RowSplit::ByCpu {
                row.cpu
            } else {
                0
            },
            ..row
        }
    }

    /// What distinguishes `row` from the other rows of its stack.
    #[inline(always)]
    pub fn key(self, row: &StackRow) -> StackRowKey {
        StackRowKey {
            kind: row.kind,
            thread: if self.threads {
                row.thread
            } else {
                ThreadId::default()
            },
            split: match self.split {
                RowSplit::None => 0,
                RowSplit::ByCpu => row.cpu,
                RowSplit::ByLabel => row.label.0,
            },
        }
    }
}

/// Rows of one stack that have the same key are added up.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StackRowKey {
    kind: KindId,
    thread: ThreadId,
    /// The value of the field that [`RowSplit`] names.
    split: u32,
}

impl StackRowKey {
    /// Equal to the key of no real row.
    pub const NONE: Self = Self {
        kind: KindId(u32::MAX),
        thread: ThreadId(0),
        split: 0,
    };
}

/// How much of the times of events the rows keep.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TimeDetail {
    /// No times are kept, so memory follows the number of distinct stacks.
    #[default]
    Summed,
    /// One row for each event, so memory follows the number of events.
    Exact,
    /// One row for each event until there are many, and then one for each stack in each of the
    /// [`Bins`](super::Bins).
    Binned,
}

/// What a report wants to know about waits, besides their stacks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct WaitDetail {
    /// Whether it shows the thread and the stack that ended each wait.
    pub wakers: bool,
    /// Whether it groups waits by their reason. The time from a wake-up until the thread runs again
    /// is then counted separately.
    pub reasons: bool,
    /// Whether it reports on locks. Waits on every kind of lock then count, each with its lock.
    pub locks: bool,
}

impl WaitDetail {
    /// Whether waits have to be attributed to their locks and wakers at all.
    pub fn is_wanted(self) -> bool {
        self != Self::default()
    }
}
