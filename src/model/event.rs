//! Events, and the sinks that readers push them into.

use super::{Catalog, KindId, LockId, LockKind, SiteId, StackId, StrId, ThreadId};
use crate::diagnostics::Result;

/// The CPU of an event that does not say.
pub const NO_CPU: u32 = u32::MAX;

/// One thing that happened, borrowed from the reader's buffer.
#[derive(Debug, Clone, Copy)]
pub struct Event<'a> {
    pub kind: KindId,
    /// Nanoseconds on the recording's clock; 0 when it has none.
    pub time: u64,
    pub thread: ThreadId,
    pub cpu: u32,
    pub stack: StackId,
    /// How many samples this stands for: more than one in formats that are already summed.
    pub count: u64,
    /// Its cost, in the unit of its kind.
    pub period: u64,
    pub payload: &'a [u8],
    pub meaning: Meaning<'a>,
}

impl Event<'_> {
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

/// What an event says, in terms that do not depend on the format.
#[derive(Debug, Clone, Copy)]
pub enum Meaning<'a> {
    Plain,
    /// The span of this name begins.
    Enter(StrId, SpanClass),
    /// The latest open span of this name ends.
    Leave(StrId, SpanClass),
    /// A span of this name begins, and lasts for the event's period. Those of calls lie inside one another on a thread,
    /// and an outer one comes first.
    Lasts(StrId, SpanClass),
    /// The thread is about to leave its CPU, for the thread `next` where the scheduler said so.
    Yield {
        why: SwitchReason,
        next: Option<u64>,
    },
    /// The exact moment at which the thread left its CPU.
    SwitchOut(SwitchReason),
    SwitchIn,
    /// The thread has just been blocked for the event's period, in nanoseconds.
    Waited,
    /// The thread started the one with this id, in its own process or a new one.
    Fork(u64),
    ThreadEnd,
    /// The event's process is gone, and with it the blocks that it never freed.
    ProcessEnd,
    /// The thread with this id was made runnable, by the event's thread or by an interrupt of it.
    Wake(u64),
    /// The same, where the input says which.
    WakeFrom(CpuContext, u64),
    /// The thread is about to wait for a lock. The span called `call`, if any, begins.
    Await {
        call: Option<StrId>,
        lock: LockId,
        sort: Option<LockKind>,
    },
    /// The thread lets go of a lock, or signals it. The span called `call`, if any, begins.
    Release {
        call: Option<StrId>,
        lock: LockId,
        /// False if the event was recorded without a call chain, so that its stack names only the system call.
        has_callers: bool,
    },
    /// The length of this CPU's run queue.
    Load(u64),
    /// A block was allocated. Without an address it is known by its site alone.
    Alloc {
        site: SiteId,
        address: Option<u64>,
        layer: AllocationLayer,
    },
    Free(u64),
    /// One block of this site was freed.
    FreeAt(SiteId),
    /// What a heap snapshot says of the event's stack.
    Heap(&'a HeapTotals),
    /// A network frame, without its Ethernet header when `ether_type` stands in for one. A `repeat` was logged before.
    Packet {
        ether_type: Option<u16>,
        bytes: &'a [u8],
        repeat: bool,
    },
}

/// What a CPU was running when an event happened.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum CpuContext {
    Thread,
    /// Deferred work of the kernel, which may follow an interrupt or be the thread's own, as for a local socket.
    SoftInterrupt,
    Interrupt,
}

impl CpuContext {
    /// From the `common_flags` of a Linux tracepoint.
    pub fn of_trace_flags(flags: u8) -> Self {
        const HARD_OR_UNMASKABLE: u8 = 0x08 | 0x40;
        const SOFT: u8 = 0x10;
        match flags {
            _ if flags & HARD_OR_UNMASKABLE != 0 => Self::Interrupt,
            _ if flags & SOFT != 0 => Self::SoftInterrupt,
            _ => Self::Thread,
        }
    }
}

/// Why a thread leaves its CPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SwitchReason {
    Blocked,
    Preempted,
    Dead,
}

/// What the time in a span was spent on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum SpanClass {
    Call,
    Wait,
    Preempted,
    Lock,
    /// A CPU, rather than a thread, had nothing to do.
    Idle,
}

impl SpanClass {
    /// What a span between two context switches is called.
    pub fn off_cpu_name(self) -> &'static str {
        if self == Self::Preempted {
            "preempted"
        } else {
            "blocked"
        }
    }
}

/// Who logged an allocation, where both the entry point and the allocator below it can.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AllocationLayer {
    Caller,
    Allocator,
    /// It was logged once.
    Both,
}

/// One stack's line in a heap snapshot.
#[derive(Debug, Clone, Copy, Default)]
pub struct HeapTotals {
    pub allocations: u64,
    pub bytes: u64,
    pub live_blocks: u64,
    pub live_bytes: u64,
    /// What it held when the whole heap was at its largest, if the input says.
    pub peak_blocks: u64,
    pub peak_bytes: u64,
    pub moment: SnapshotPart,
}

/// What a line of [`HeapTotals`] is part of.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SnapshotPart {
    /// Sums over the run. In an input with times, one sample of an allocation.
    #[default]
    Whole,
    /// It starts one of a series of snapshots, and has the live bytes of the whole heap at the event's time.
    Level,
    /// A stack's live bytes in the snapshot that the last level started.
    InSeries,
}

/// An allocation or a free of a block that is known by its site alone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct HeapCall(u32);

impl HeapCall {
    /// Equal to no real call.
    pub const NONE: Self = Self(u32::MAX);

    #[inline(always)]
    pub fn new(site: SiteId, is_free: bool) -> Self {
        Self(site.0 << 1 | u32::from(is_free))
    }

    #[inline(always)]
    pub fn site(self) -> SiteId {
        SiteId(self.0 >> 1)
    }

    #[inline(always)]
    pub fn is_free(self) -> bool {
        self.0 & 1 == 1
    }
}

/// The costly parts of events, which a reader may leave out when the sink has no use for them.
#[derive(Debug, Clone, Copy)]
pub struct Needs {
    pub stacks: bool,
    pub heap: bool,
}

/// Receives events in time order.
pub trait Sink {
    fn needs(&self) -> Needs;

    /// Whether it looks at the fields of events. A reader that would have to keep them may otherwise leave them out.
    fn reads_payloads(&self) -> bool {
        true
    }

    /// Takes one event. An error stops the reader.
    fn event(&mut self, catalog: &Catalog, event: &Event<'_>) -> Result<()>;

    /// Offers a run of calls. Returns how many it took from the front; the rest come as events. A heap log has
    /// millions, and this is several times faster.
    fn heap_calls(&mut self, _log: HeapLog, _calls: &[HeapCall]) -> usize {
        0
    }
}

/// Where a log of an allocator's calls has come to: its two kinds of event, and the time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HeapLog {
    pub allocation: KindId,
    pub free: KindId,
    pub time: u64,
}

impl HeapLog {
    /// Sends an allocation, whose payload is its size.
    #[inline]
    pub fn allocate(
        self,
        sink: &mut dyn Sink,
        catalog: &Catalog,
        site: SiteId,
        address: Option<u64>,
    ) -> Result<()> {
        let size = catalog[site].requested;
        let event = Event {
            time: self.time,
            thread: catalog[site].thread,
            period: size,
            payload: &size.to_le_bytes(),
            meaning: Meaning::Alloc {
                site,
                address,
                layer: AllocationLayer::Both,
            },
            ..Event::new(self.allocation, catalog[site].stack)
        };
        sink.event(catalog, &event)
    }

    /// Sends a free, whose payload is `number`: the block's address or size.
    #[inline]
    pub fn free(
        self,
        sink: &mut dyn Sink,
        catalog: &Catalog,
        meaning: Meaning<'_>,
        number: u64,
    ) -> Result<()> {
        let event = Event::new(self.free, StackId::default());
        sink.event(
            catalog,
            &Event {
                time: self.time,
                payload: &number.to_le_bytes(),
                meaning,
                ..event
            },
        )
    }

    /// Sends calls on blocks that have no addresses, in runs where the sink takes them so.
    pub fn send_calls(
        self,
        sink: &mut dyn Sink,
        catalog: &Catalog,
        mut calls: &[HeapCall],
    ) -> Result<()> {
        while let Some((call, rest)) = calls[sink.heap_calls(self, calls)..].split_first() {
            let site = call.site();
            if call.is_free() {
                self.free(
                    sink,
                    catalog,
                    Meaning::FreeAt(site),
                    catalog[site].requested,
                )?;
            } else {
                self.allocate(sink, catalog, site, None)?;
            }
            calls = rest;
        }
        Ok(())
    }
}
