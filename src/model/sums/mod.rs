//! The summed past of a recording of fixed size, which `trace record --keep` writes.
//!
//! Such a recording keeps its recent events whole. The older ones are sums over *steps* of time,
//! which are wider the older they are. A reader sends those sums as events of their own, so every
//! analysis works on them. A slice of time begins and ends between steps.

mod blocks;

#[cfg(all(feature = "cli", target_os = "linux"))]
pub use blocks::LevelMove;
pub use blocks::{BlockChange, BlockFate, BlockSum, SitePart};

use super::{
    Event, KindId, LockUse, Map, SiteId, SpanClass, StackId, StrId, ThreadId, TimeRange, Waker,
};

/// The name of the frame that stands for the callees which were merged into their caller.
pub const MERGED_CALLEES: &str = "[merged callees]";

/// All that is kept of the events before some time.
#[derive(Debug, Default)]
pub struct Sums {
    /// In order, and without gaps.
    pub steps: Vec<SummedStep>,
    /// The longest calls and waits, which keep their own times and are in no step.
    pub whole_spans: Vec<WholeSpan>,
    /// The events that began the calls and waits which were still open after the last step, in
    /// order. The steps have counted them already.
    pub open_events: Vec<Event<'static>>,
    /// How many blocks of each site a walk of the heap found.
    pub found: Vec<(SiteId, u64)>,
    /// The site of the last allocation, unless its block has been freed. A free of it is still that
    /// of a temporary block.
    pub newest_site: Option<SiteId>,
    pub merges: Merges,
    pub losses: PastLosses,
}

/// The sums of one step of time. Each list is sorted, and has no key twice.
#[derive(Debug, Clone)]
pub struct SummedStep {
    pub time: TimeRange,
    pub samples: Vec<(SampleKey, SampleSum)>,
    pub spans: Vec<(SpanKey, SpanSum)>,
    pub blocks: Vec<(SiteId, BlockSum)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SampleKey {
    pub kind: KindId,
    pub thread: ThreadId,
    pub stack: StackId,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SampleSum {
    pub count: u64,
    pub period: u64,
}

/// What the calls or the waits of one sum have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SpanKey {
    /// The kind, the thread and the stack of the events that began them.
    pub start: SampleKey,
    /// The empty string if they are named after their kind of event.
    pub name: StrId,
    pub class: SpanClass,
    pub is_from_switches: bool,
    pub cause: WaitCause,
}

/// What some waits were for, and who ended them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WaitCause {
    pub lock: Option<LockUse>,
    pub waker: Option<Waker>,
    pub holder: Option<Waker>,
}

/// A span that crosses steps is counted in the one where it began, and each has its part of the
/// length.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SpanSum {
    pub count: u64,
    pub nanoseconds: u64,
    /// The part of those that came after the wake-up.
    pub ready: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WholeSpan {
    pub key: SpanKey,
    pub time: TimeRange,
    /// The nanoseconds from the wake-up to its end.
    pub ready: u64,
}

/// Calls or waits that the recorder has paired already, as one event brings them. They are laid end
/// to end from the event's time on.
#[derive(Debug, Clone, Copy)]
pub struct StoredSpans {
    pub key: SpanKey,
    pub sum: SpanSum,
    /// Whether this is one span with its own times.
    pub is_whole: bool,
}

/// Which details the recorder has given up to stay within its size. Totals are exact all the same.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Merges {
    pub stacks: bool,
    pub sizes: bool,
    pub threads: bool,
    /// The locks and the wakers of waits.
    pub causes: bool,
}

/// What the records that have been summed said was lost or cut.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PastLosses {
    /// How many samples there were, which the other counts are measured against.
    pub samples: u64,
    pub lost_events: u64,
    pub throttlings: u64,
    pub cut_stacks: u64,
}

/// The heap's stacks that a recording of fixed size may define again, by their keys, each with the
/// pid of its process. A stack stays what it first was, whatever is mapped at its addresses later.
pub type StackKeys = Map<u64, (u32, StackId)>;

impl SpanKey {
    /// Its stacks, to be listed or renumbered.
    pub fn stacks(&mut self) -> impl Iterator<Item = &mut StackId> {
        let wakers = self.cause.waker.iter_mut().chain(&mut self.cause.holder);
        std::iter::once(&mut self.start.stack).chain(wakers.map(|waker| &mut waker.stack))
    }

    /// Its threads, to be listed or renumbered.
    pub fn threads(&mut self) -> impl Iterator<Item = &mut ThreadId> {
        let wakers = self.cause.waker.iter_mut().chain(&mut self.cause.holder);
        std::iter::once(&mut self.start.thread).chain(wakers.map(|waker| &mut waker.thread))
    }
}

impl SummedStep {
    pub fn new(time: TimeRange) -> Self {
        Self {
            time,
            samples: Vec::new(),
            spans: Vec::new(),
            blocks: Vec::new(),
        }
    }

    pub fn entries(&self) -> usize {
        self.samples.len() + self.spans.len() + self.blocks.len()
    }
}

/// The step of `steps` that has `time` within it, but not as its start.
pub fn step_around(steps: &[TimeRange], time: u64) -> Option<TimeRange> {
    let step = *steps.get(steps.partition_point(|step| step.end <= time))?;
    (step.start < time).then_some(step)
}

/// Moves each edge of `range` that is inside one of `steps` to the nearer end of that step. If that
/// would leave nothing, the edges move outwards instead.
pub fn round_to_steps(steps: &[TimeRange], range: TimeRange) -> TimeRange {
    let nearest = |time| match step_around(steps, time) {
        Some(step) if time - step.start < step.end - time => step.start,
        Some(step) => step.end,
        None => time,
    };
    let (start, end) = (nearest(range.start), nearest(range.end));
    if start < end || range.length() == 0 {
        return TimeRange { start, end };
    }
    TimeRange {
        start: step_around(steps, range.start).map_or(range.start, |step| step.start),
        end: step_around(steps, range.end).map_or(range.end, |step| step.end),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edge_moves_to_the_nearer_end_of_its_step_unless_nothing_is_left() {
        let range = |[start, end]: [u64; 2]| TimeRange { start, end };
        let steps = [[10, 50], [50, 70], [70, 80]].map(range);
        for (asked, rounded) in [
            ([0, 100], [0, 100]),
            ([20, 65], [10, 70]),
            ([45, 90], [50, 90]),
            ([50, 70], [50, 70]),
            ([20, 25], [10, 50]),
            ([45, 55], [10, 70]),
            ([85, 90], [85, 90]),
        ] {
            assert_eq!(round_to_steps(&steps, range(asked)), range(rounded));
        }
    }
}
