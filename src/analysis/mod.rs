//! Turns the events of one input into weights on its stacks.
//!
//! An analysis sees each event once, in time order, and keeps only its sums and whatever is still
//! open: a call that has not returned, a block that has not been freed. It knows nothing of file
//! formats, and its stacks are ids whose frames have not been symbolized yet.
//!
//! # Map
//!
//! | Module | Its job |
//! |---|---|
//! | `request`, `aggregate` | What is asked of an analysis, and what it gives back |
//! | `filter`, `condition` | Which events the user wants |
//! | `selector`, `driver` | Applying that filter while the events are read into an analysis |
//! | `row`, `counter`, `bins` | Adding up weights by stack, and by thread or time if needed |
//! | `weighted_rows`, `run_report` | The sums, and the warnings and time range that go with them |
//! | `samples/` | Every weight that is not about the heap |
//! | `span`, `waits/` | Finding calls and waits, and who ended each wait |
//! | `heap/` | Matching frees with allocations: leaks, the peak, and waste |
//! | `schedule/` | When each thread ran and waited, and the critical path |
//! | `statistics` | Counts of events and latencies of spans, for a summary |
//!
//! # One request, from events to an aggregate
//!
//! Suppose that the user asks where thread 7 waited, in a perf.data file with context switches.
//!
//! 1. The view becomes an [`AnalysisRequest::Weights`], with the weight `wait` and an
//!    [`EventFilter`] that names the thread. [`AnalysisRequest::run`] checks the options, and
//!    chooses the analysis from the weight's family: here, the `EventAggregator` of `samples/`.
//! 2. A [`Driver`] has the [`EventSource`] read the input. Each event goes first to the
//!    [`EventSelector`], which notes its time and kind, and then to the aggregator. Events that the
//!    filter excludes go there too, since a wait may begin before the time slice.
//! 3. Thread 7 is switched out at 10 ms and in again at 14 ms. At the second event, `waits/` yields
//!    a [`Span`] of 4 ms, with the stack on which the thread blocked. The selector confirms that
//!    the span passes the filter.
//! 4. The aggregator clips the span to the time slice, and adds it to a `StackCounter` as a
//!    [`StackRow`] with one hit and a weight of 4,000,000 ns. Later waits on that stack add to that
//!    row.
//! 5. When the input ends, waits that are still open are closed and counted. The rows are returned
//!    as [`Aggregate::Events`] in an [`AnalysisResult`], from which `profile` builds a view.

mod aggregate;
mod bins;
mod condition;
mod counter;
mod driver;
mod field_labels;
mod filter;
mod heap;
mod request;
mod row;
mod run_report;
mod samples;
mod schedule;
mod selector;
mod span;
mod statistics;
#[cfg(test)]
mod testing;
mod time_account;
mod waits;
mod weighted_rows;

pub(crate) use aggregate::{Aggregate, AnalysisResult};
pub(crate) use bins::Bins;
pub(crate) use condition::Condition;
pub(crate) use counter::WeightSum;
pub(crate) use driver::{Driver, EventSource};
pub(crate) use filter::{EventFilter, EventPair, SlowerThan};
pub(crate) use heap::history::{Cohort, HeapHistory};
pub(crate) use heap::packed_rows::HeapRows;
pub(crate) use heap::resident::{
    AllocatorAdvice, ReadingDetail, Remedy, ResidentAccount, ResidentMemory, notable_bytes,
};
pub(crate) use heap::sampled_peak::PeakMargins;
pub(crate) use heap::usage::{HeapFacts, HeapRow, HeapUsage};
pub(crate) use heap::weights::{Binning, HeapWeights, SizeDetail};
pub(crate) use request::{AnalysisRequest, EventOptions};
pub(crate) use row::{RowDetail, RowSplit, StackRow, TimeDetail, WaitDetail};
pub(crate) use run_report::RunReport;
pub(crate) use samples::aggregator::time_on_cpu;
pub(crate) use schedule::critical_path::{
    CriticalSegment, WaitClassifier, WaitDependency, critical_path,
};
pub(crate) use schedule::critical_rows::critical_path_rows;
pub(crate) use schedule::run_queues::RunQueueLengths;
pub(crate) use schedule::{Pause, Schedule, ThreadTrack, TrackId};
pub(crate) use selector::{Analysis, EventSelector};
pub(crate) use span::{Span, WakeEvent};
pub(crate) use statistics::{InputStatistics, Latencies, StatisticsRequest};
pub(crate) use time_account::TimeAccount;
pub(crate) use waits::spans::SelectedSpans;
pub(crate) use waits::wait_counter::{AttributedWait, ThreadPhase, WaitKey};
pub(crate) use waits::wakeups::{Wakeup, WakeupFinder};
pub(crate) use weighted_rows::WeightedRows;
#[cfg(all(feature = "cli", target_os = "linux"))]
pub(crate) use {heap::resident::moments::ResidentLog, waits::spans::SpanFinder};
