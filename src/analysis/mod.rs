//! From events to weights. Each analysis keeps only what is open or live, and knows nothing of formats or names.

mod allocator;
mod census;
mod condition;
mod feed;
mod heap;
mod heap_ledger;
mod heap_use;
mod idle;
mod load;
mod outcome;
mod pairs;
mod question;
mod select;
mod slow_tail;
mod spans;
mod switches;
mod tally;
mod wakeups;
mod weigher;

pub(crate) use allocator::AllocatorModel;
pub(crate) use census::{Census, CensusQuestion, Latencies};
pub(crate) use condition::Condition;
pub(crate) use feed::{Feed, Player};
pub(crate) use heap_use::{HeapFacts, HeapRow, HeapUse};
pub(crate) use load::Loads;
pub(crate) use outcome::Outcome;
pub(crate) use pairs::Pair;
pub(crate) use question::{Answer, Binning, Purpose, Question};
pub(crate) use select::{Analysis, Filter, Selection};
pub(crate) use slow_tail::SlowerThan;
pub(crate) use spans::{Span, Spans};
pub(crate) use tally::{Bins, Detail, Row, Sum, Times};
pub(crate) use wakeups::{Wakeup, Wakeups};
