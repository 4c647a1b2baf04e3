//! The vocabulary that every other layer shares: ids, interned tables, events, times, weights and diagnostics.

mod address_space;
pub(crate) mod beside;
mod catalog;
mod code;
mod conventions;
mod event;
mod event_name;
mod fingerprint;
mod frame;
mod heap;
mod host;
mod intern;
pub(crate) mod limits;
mod lock;
mod payload;
pub(crate) mod pprof;
pub(crate) mod prefetch;
mod stacks;
mod threads;
mod time;
mod weight;

pub(crate) use address_space::{AddressSpace, Mapping};
pub(crate) use beside::beside;
pub(crate) use catalog::{
    AllocationSite, Catalog, EventKind, Guest, GuestModule, GuestSymbol, SamplingRate, Thread,
};
pub(crate) use code::{
    Code, Declaration, FramePointerUse, FunctionDetails, FunctionIdentity, FunctionLine, Location,
    Symbol,
};
pub(crate) use conventions::{Clock, Conventions, Recorder, Stripping};
pub(crate) use event::{
    AllocationLayer, CpuContext, Event, HeapCall, HeapLog, HeapTotals, Meaning, NO_CPU, Needs,
    Sink, SnapshotPart, SpanClass, SwitchReason,
};
pub(crate) use event_name::EventName;
pub(crate) use fingerprint::{Fingerprint, Fingerprints};
pub(crate) use frame::{Addressing, Frame, Module, NamedFrame, base_name};
pub(crate) use heap::{MAPPING_ALLOCATOR, SamplingScale, blocks_per_sample};
pub(crate) use host::*;
pub(crate) use intern::{
    FrameId, FunctionId, Id, Interner, KindId, LocationId, ModuleId, SiteId, Slices, StackId,
    StrId, Strings, SymbolId, ThreadId, ids, index_by,
};
pub(crate) use lock::{DataAddress, Lock, LockId, LockKind, Locks};
pub(crate) use payload::{Decode, FieldValue};
pub(crate) use prefetch::{PrefetchQueue, prefetch};
pub(crate) use stacks::{
    Callers, Deduplication, STRETCH, StackCursor, StackPart, StackQueue, StackSummaries,
    StackWalker, Stacks,
};
pub(crate) use threads::{SharedTids, ThreadKey};
pub use time::TimeBound;
pub(crate) use time::{SECOND, TimeRange, TimeSlice, parse_decimal, parse_duration, seconds};
pub(crate) use weight::{Amount, EventWeight, HeapWeight, Measure, Threshold, WeightFamily, gcd};
pub use weight::{Unit, Weight};

/// A hash map with a fast hasher. Its order varies between runs, so it is never printed in order.
pub(crate) type Map<K, V> = hashbrown::HashMap<K, V, foldhash::fast::RandomState>;
pub(crate) type Set<T> = hashbrown::HashSet<T, foldhash::fast::RandomState>;
