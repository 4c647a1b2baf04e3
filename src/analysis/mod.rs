//! From events to weights. Each analysis keeps only what is open or live, and knows nothing of formats or names.

mod condition;
pub(crate) mod counter;
mod driver;
mod field_labels;
mod heap;
mod outcome;
mod request;
mod samples;
mod schedule;
mod select;
mod statistics;
mod waits;

pub(crate) use condition::Condition;
pub(crate) use counter::{Bins, Detail, Row, Sum, TimeDetail};
pub(crate) use driver::{Driver, EventSource};
pub(crate) use heap::history::{Cohort, HeapHistory};
pub(crate) use heap::resident::ResidentPeak;
pub(crate) use heap::size_classes::AllocatorModel;
pub(crate) use heap::usage::{HeapFacts, HeapRow, HeapUsage};
pub(crate) use outcome::RunReport;
pub(crate) use request::{Aggregate, Binning, EventOptions, StackPurpose};
pub(crate) use samples::aggregator::time_on_cpu;
pub(crate) use schedule::critical_path::{Segment, WaitClassifier, WaitDependency, critical_path};
pub(crate) use schedule::critical_rows::weigh_path;
pub(crate) use schedule::run_queues::RunQueueLengths;
pub(crate) use schedule::{Pause, Schedule, Track, TrackId};
pub(crate) use select::{Analysis, EventFilter, EventSelector};
pub(crate) use statistics::{Latencies, Statistics, StatisticsRequest};
pub(crate) use waits::attribution::{Waker, Waking};
pub(crate) use waits::links::{Phase, WaitDetail, WaitKey};
pub(crate) use waits::pairs::Pair;
pub(crate) use waits::slow_tail::SlowerThan;
pub(crate) use waits::spans::{Span, Spans};
pub(crate) use waits::wakeups::{Wakeup, Wakeups};
