//! The vocabulary that every other layer shares: ids, interned tables, events, times, weights and diagnostics.

mod address_space;
mod beside;
mod catalog;
mod diagnostics;
mod event;
mod fingerprint;
mod frame;
mod intern;
pub(crate) mod limits;
mod payload;
pub(crate) mod pprof;
mod prefetch;
mod recorded;
mod stacks;
mod time;
mod weight;

pub(crate) use address_space::{AddressSpace, Mapping};
pub(crate) use beside::beside;
pub(crate) use catalog::{Catalog, Guest, GuestModule, GuestSymbol, Host, Kind, Site, Thread};
pub(crate) use diagnostics::counted;
pub use diagnostics::{Error, ErrorKind, Result, Warning};
pub(crate) use event::{Event, HeapCall, HeapTotals, Layer, Leaving, Meaning, NO_CPU, Needs, Sink, SpanClass};
pub(crate) use fingerprint::{Fingerprint, Fingerprints};
pub(crate) use frame::{Addressing, Frame, Module, NamedFrame, base_name};
pub(crate) use intern::{FrameId, Interner, KindId, ModuleId, SiteId, Slices, StackId, StrId, Strings, ThreadId};
pub(crate) use payload::{Decode, Value};
pub(crate) use prefetch::{Delay, prefetch};
pub(crate) use recorded::{Callers, Novelty, RecordedStacks};
pub(crate) use stacks::{StackQueue, Stacks};
pub use time::TimeBound;
pub(crate) use time::{SECOND, Slice, TimeRange, parse_decimal, parse_duration, seconds};
pub(crate) use weight::{Amount, Measure, Threshold};
pub use weight::{Unit, Weight};

/// A hash map with a fast hasher. Its order varies between runs, so it is never printed in order.
pub(crate) type Map<K, V> = hashbrown::HashMap<K, V, foldhash::fast::RandomState>;
