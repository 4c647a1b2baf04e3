//! From events to weights. Each analysis keeps only what is open or live, and knows nothing of formats or names.

mod allocator;
mod census;
mod condition;
mod heap;
mod heap_ledger;
mod heap_use;
mod idle;
mod load;
mod pairs;
mod select;
mod spans;
mod switches;
mod tally;
mod wakeups;
mod weigher;

pub(crate) use allocator::AllocatorModel;
pub(crate) use census::{Census, Latencies};
pub(crate) use condition::Condition;
pub(crate) use heap::Heap;
pub(crate) use heap_use::{HeapFacts, HeapRow, HeapUse};
pub(crate) use load::Loads;
pub(crate) use pairs::Pair;
pub(crate) use select::{Analysis, Filter, Selected, Selection};
pub(crate) use spans::{SlowerThan, Span, Spans};
pub(crate) use tally::{Bins, Detail, Row, Times};
pub(crate) use wakeups::{Wakeup, Wakeups};
pub(crate) use weigher::{Weighed, Weigher};
