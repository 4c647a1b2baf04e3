//! Events, the one form into which every reader turns its input.
//!
//! An [`Event`] has what all formats share: a time, a thread, a stack and a cost. Its [`EventKind`]
//! says what the input calls it, and its [`Meaning`] says what analyses should make of it, so that
//! they need not know any format.

mod cpu_context;
mod heap;
mod kind;
mod lifetime;
mod lock;
mod name;
mod payload;
mod scan;

pub use cpu_context::{CpuContext, Waker};
pub use heap::{
    AllocationLayer, HeapTotals, MAPPING_ALLOCATOR, SamplingScale, SnapshotPart, blocks_per_sample,
};
pub use kind::EventKind;
pub use lifetime::Lifetime;
pub use lock::{DataAddress, DeadlockWait, Lock, LockId, LockKind, LockUse, Locks};
pub use name::EventName;
pub use payload::{Decode, FieldValue};
pub use scan::{HeapScan, Holder, HolderId, InterimScan, Reachability, ScannedBlocks};

use super::sums::{BlockChange, StoredSpans};
use super::{Catalog, KindId, SiteId, StackId, StrId, ThreadId};

/// The CPU number of an event whose input does not say where it happened.
pub const NO_CPU: u32 = u32::MAX;

/// One thing that happened, such as a sample, a context switch or an allocation.
///
/// It borrows from the reader's buffer, and its ids refer to the input's `Catalog`.
#[derive(Debug, Clone, Copy)]
pub struct Event<'a> {
    pub kind: KindId,
    /// Nanoseconds on the recording's clock; 0 when it has none.
    pub time: u64,
    pub thread: ThreadId,
    /// The number of the CPU, or [`NO_CPU`].
    pub cpu: u32,
    pub stack: StackId,
    /// How many samples this stands for: more than one in formats that are already summed.
    pub count: u64,
    /// Its cost, in the [unit](EventKind::unit) of its kind, like the period of a perf sample.
    pub period: u64,
    /// Its undecoded fields, for the [decoder](EventKind::decoder) of its kind.
    pub payload: &'a [u8],
    pub meaning: Meaning<'a>,
}

impl Event<'_> {
    /// The event for `count` [found blocks](Meaning::FoundBlocks) of `site`.
    pub fn of_found_blocks(catalog: &Catalog, kind: KindId, site: SiteId, count: u64) -> Self {
        Self {
            thread: catalog.sites.get(site).thread,
            count,
            period: count.saturating_mul(catalog.sites.get(site).requested),
            meaning: Meaning::FoundBlocks(site),
            ..Self::new(kind, catalog.sites.get(site).stack)
        }
    }

    /// One sample with nothing but a kind and a stack.
    pub fn new(kind: KindId, stack: StackId) -> Self {
        let thread = ThreadId::default();
        let meaning = Meaning::Plain;
        Self {
            kind,
            time: 0,
            thread,
            cpu: NO_CPU,
            stack,
            count: 1,
            period: 1,
            payload: &[],
            meaning,
        }
    }
}

/// What an event tells the analyses, in terms that do not depend on the format.
///
/// A span is a named interval on one thread, such as a system call.
#[derive(Debug, Clone, Copy)]
pub enum Meaning<'a> {
    /// Nothing more than its stack and its cost, as for a CPU sample.
    Plain,
    /// The span of this name begins.
    Enter(StrId, SpanClass),
    /// The latest open span of this name ends.
    Leave(StrId, SpanClass),
    /// A span of this name begins, and lasts for the event's period. The spans of calls nest on
    /// each thread, and an outer one is sent before those inside it.
    CompleteSpan(StrId, SpanClass),
    /// The scheduler is about to take the thread off its CPU. `next` is the id of the thread that
    /// will run there, if the input says.
    Deschedule {
        why: SwitchReason,
        next: Option<u64>,
    },
    /// The exact moment at which the thread left its CPU.
    SwitchOut(SwitchReason),
    /// The exact moment at which the thread got a CPU.
    SwitchIn,
    /// The thread has just been blocked for the event's period, in nanoseconds.
    WasBlocked,
    /// The thread started the thread with this id, in its own process or in a new one.
    Fork(u64),
    /// The event's thread exited.
    ThreadEnd,
    /// The event's process is gone, and with it the blocks that it never freed.
    ProcessEnd,
    /// The recorder looked at the memory of the event's process, which so had a heap at this time.
    HeapSeen,
    /// The recording begins or ends here, whether or not anything happened at this time.
    RecordingEdge,
    /// The thread with this id was made runnable, by the event's thread or by an interrupt of it.
    Wake(u64),
    /// The thread with this id was made runnable, and the input says whether the event's thread or
    /// an interrupt did that.
    WakeFrom(CpuContext, u64),
    /// The thread is about to wait for a lock. The span called `call`, if any, begins.
    LockWait {
        call: Option<StrId>,
        lock: LockId,
        sort: Option<LockKind>,
    },
    /// The thread lets go of a lock, or signals it. The span called `call`, if any, begins.
    LockRelease {
        call: Option<StrId>,
        lock: LockId,
        /// False if the event was recorded without a call chain, so that its stack names only the
        /// system call.
        has_callers: bool,
    },
    /// The number of threads in the run queue of the event's CPU.
    RunQueueLength(u64),
    /// A block was allocated. A block without an address is known only by its site.
    Alloc {
        site: SiteId,
        address: Option<u64>,
        layer: AllocationLayer,
    },
    /// A walk of the heap found as many live blocks of this site as the event's count. They are
    /// older than any that the input logs, and their stack is only a name.
    FoundBlocks(SiteId),
    /// The block at this address was freed.
    Free(u64),
    /// One block from this site was freed. The input does not say which, but may say how long it
    /// lived.
    FreeFromSite(SiteId, Lifetime),
    /// This many blocks of this site had this change, at some times in a summed step.
    SummedBlocks(SiteId, BlockChange, u64),
    /// Calls or waits from the summed past of a recording.
    StoredSpans(&'a StoredSpans),
    /// The totals that a heap profile or snapshot has for the event's stack.
    Heap(&'a HeapTotals),
    /// A network frame. If `ether_type` is given, `bytes` has no Ethernet header. `repeat` marks a
    /// packet that an earlier event has logged already.
    Packet {
        ether_type: Option<u16>,
        bytes: &'a [u8],
        repeat: bool,
    },
}

impl Meaning<'_> {
    /// The same meaning, unless it borrows from the reader.
    pub fn detached(self) -> Option<Meaning<'static>> {
        Some(match self {
            Self::Heap(_) | Self::StoredSpans(_) | Self::Packet { .. } => return None,
            Self::Plain => Meaning::Plain,
            Self::SummedBlocks(site, change, count) => Meaning::SummedBlocks(site, change, count),
            Self::Enter(name, class) => Meaning::Enter(name, class),
            Self::Leave(name, class) => Meaning::Leave(name, class),
            Self::CompleteSpan(name, class) => Meaning::CompleteSpan(name, class),
            Self::Deschedule { why, next } => Meaning::Deschedule { why, next },
            Self::SwitchOut(why) => Meaning::SwitchOut(why),
            Self::SwitchIn => Meaning::SwitchIn,
            Self::ThreadEnd => Meaning::ThreadEnd,
            Self::Wake(thread) => Meaning::Wake(thread),
            Self::WakeFrom(context, thread) => Meaning::WakeFrom(context, thread),
            Self::ProcessEnd => Meaning::ProcessEnd,
            Self::HeapSeen => Meaning::HeapSeen,
            Self::RecordingEdge => Meaning::RecordingEdge,
            Self::WasBlocked => Meaning::WasBlocked,
            Self::Fork(child) => Meaning::Fork(child),
            Self::LockWait { call, lock, sort } => Meaning::LockWait { call, lock, sort },
            Self::LockRelease {
                call,
                lock,
                has_callers,
            } => Meaning::LockRelease {
                call,
                lock,
                has_callers,
            },
            Self::RunQueueLength(load) => Meaning::RunQueueLength(load),
            Self::Alloc {
                site,
                address,
                layer,
            } => Meaning::Alloc {
                site,
                address,
                layer,
            },
            Self::FoundBlocks(site) => Meaning::FoundBlocks(site),
            Self::Free(address) => Meaning::Free(address),
            Self::FreeFromSite(site, lifetime) => Meaning::FreeFromSite(site, lifetime),
        })
    }
}

/// Why a thread leaves its CPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SwitchReason {
    Blocked,
    Preempted,
    Dead,
}

impl SwitchReason {
    /// Files store a reason as its index here.
    pub const ALL: [Self; 3] = [Self::Blocked, Self::Preempted, Self::Dead];
}

/// What the time in a span was spent on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum SpanClass {
    Call,
    Wait,
    Preempted,
    Lock,
    /// A CPU, rather than a thread, had nothing to do.
    Idle,
}

impl SpanClass {
    /// Files store a class as its index here.
    pub const ALL: [Self; 5] = [
        Self::Call,
        Self::Wait,
        Self::Preempted,
        Self::Lock,
        Self::Idle,
    ];

    /// The name that reports give to a span of this class between two context switches.
    pub fn off_cpu_name(self) -> &'static str {
        if self == Self::Preempted {
            "preempted"
        } else {
            "blocked"
        }
    }
}
