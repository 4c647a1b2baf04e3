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
pub(crate) use counter::{Bins, Detail, Row, Sum, Times};
pub(crate) use driver::{Feed, Player};
pub(crate) use heap::history::{Cohort, HeapHistory};
pub(crate) use heap::resident::ResidentPeak;
pub(crate) use heap::size_classes::AllocatorModel;
pub(crate) use heap::usage::{HeapFacts, HeapRow, HeapUse};
pub(crate) use outcome::Outcome;
pub(crate) use request::{Answer, Binning, Purpose, Question};
pub(crate) use samples::aggregator::time_on_cpu;
pub(crate) use schedule::critical_path::{Judge, Leg, Need, critical_path};
pub(crate) use schedule::critical_rows::weigh_path;
pub(crate) use schedule::run_queues::Loads;
pub(crate) use schedule::{Pause, Schedule, Track, TrackId};
pub(crate) use select::{Analysis, Filter, Selection};
pub(crate) use statistics::{Census, CensusQuestion, Latencies};
pub(crate) use waits::attribution::{Waker, Waking};
pub(crate) use waits::links::{Link, Linking, Phase};
pub(crate) use waits::pairs::Pair;
pub(crate) use waits::slow_tail::SlowerThan;
pub(crate) use waits::spans::{Span, Spans};
pub(crate) use waits::wakeups::{Wakeup, Wakeups};
