//! The data model that every other layer shares. Start here.
//!
//! A reader turns its input into a stream of [`Event`]s, and pushes them into a [`Sink`]. An event
//! is small, because it holds only ids. The tables behind those ids are in the input's [`Catalog`]:
//!
//! ```text
//! Event.kind   -> EventKind                  what the input calls it, and its unit
//! Event.thread -> Thread                     tid, pid and name
//! Event.stack  -> Stacks -> Frame -> Module  addresses as recorded, innermost first
//! ```
//!
//! An analysis sums events into a [`Weight`] for each stack. Only then is each distinct frame
//! symbolized, into the tables of a [`Code`]:
//!
//! ```text
//! Frame -> Location -> FunctionLine (one more for each inlined call) -> Symbol -> FunctionIdentity
//! ```
//!
//! | Module | What it has |
//! |---|---|
//! | `event`, `sink` | Events, their kinds and meanings, and the trait that receives them |
//! | `catalog`, `host`, `conventions` | What is known of one input, its machine and its recorder |
//! | `stacks` | The table of call stacks |
//! | `code` | Modules, frames, functions and source lines |
//! | `tables` | Ids, interning, fingerprints and prefetching |
//! | `time`, `weight`, `threads` | What reports slice, sum and group by |
//! | `allocator`, `resident` | The well-known allocators, and the parts of resident memory |
//! | `sums` | The summed past of a recording of fixed size |
//! | `pprof` | The messages of `profile.proto` |
//! | `limits` | How much an input may ask for |

mod allocator;
pub(crate) mod beside;
mod catalog;
mod code;
mod conventions;
mod event;
mod host;
pub(crate) mod limits;
pub(crate) mod pprof;
#[cfg(test)]
pub(crate) mod random;
mod resident;
mod sink;
mod sites;
mod stacks;
#[cfg_attr(
    not(all(feature = "cli", target_os = "linux")),
    allow(dead_code, reason = "a part of it is the recorder's")
)]
pub(crate) mod sums;
mod tables;
mod threads;
mod time;
mod weight;

pub(crate) use allocator::AllocatorModel;
pub(crate) use beside::{beside, beside_in_pool};
pub(crate) use catalog::{Catalog, SamplingRate, Thread};
pub(crate) use code::{
    AddressSpace, Addressing, Code, Declaration, Frame, FramePointerUse, FunctionDetails,
    FunctionIdentity, FunctionLine, Location, Mapping, Module, NamedFrame, SOUND_WALK_FRAMES,
    Symbol, base_name,
};
pub(crate) use conventions::{ClockScope, Conventions, RecorderFamily, SnapshotSource, Stripping};
pub(crate) use event::{
    AllocationLayer, CpuContext, DataAddress, DeadlockWait, Decode, Event, EventKind, EventName,
    FieldValue, HeapScan, HeapTotals, Holder, HolderId, InterimScan, Lifetime, Lock, LockId,
    LockKind, LockUse, Locks, MAPPING_ALLOCATOR, Meaning, NO_CPU, Reachability, SamplingScale,
    ScannedBlocks, SnapshotPart, SpanClass, SwitchReason, Waker, blocks_per_sample,
};
pub(crate) use host::*;
pub(crate) use resident::{PageAccount, PinningBlocks, ResidentPart, ResidentParts};
pub(crate) use sink::{HeapCall, HeapLog, Needs, Sink, StacksOnly, Summing};
pub(crate) use sites::{AllocationSite, OriginId, Sites};
pub(crate) use stacks::{
    Callers, Deduplication, FRAMES_PER_STRETCH, StackCursor, StackPart, StackQueue, StackSummaries,
    StackWalker, Stacks,
};
#[cfg(feature = "explore")]
pub(crate) use stacks::{StackBundle, StackBundles};
pub(crate) use tables::{
    Fingerprint, Fingerprints, FrameId, FunctionId, Id, Interner, KindId, LocationId, ModuleId,
    PrefetchQueue, SiteId, SliceInterner, StackId, StrId, Strings, SymbolId, ThreadId, ids,
    index_by, prefetch, prefetch_item,
};
pub(crate) use threads::{SharedTids, ThreadKey};
pub use time::TimeBound;
pub(crate) use time::{
    SECOND, TimeRange, TimeSlice, duration, parse_decimal, parse_duration, seconds,
};
#[cfg(feature = "cli")]
pub(crate) use time::{decimal_duration, scaled};
pub(crate) use weight::{
    DecimalWeight, EventWeight, HeapWeight, Threshold, UnitKind, WeightFamily, gcd,
};
pub use weight::{Unit, Weight};

/// A hash map with a fast hasher. Its order varies between runs, so sort before printing.
pub(crate) type Map<K, V> = hashbrown::HashMap<K, V, foldhash::fast::RandomState>;
/// A hash set with a fast hasher. Its order varies between runs, so sort before printing.
pub(crate) type Set<T> = hashbrown::HashSet<T, foldhash::fast::RandomState>;
