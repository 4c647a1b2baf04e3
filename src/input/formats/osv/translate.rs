//! Turns OSv's records into events. What each tracepoint means is decided here, for both formats.

use std::sync::Arc;

use super::modules::ModuleRanges;
use super::signature::{ArgumentDecoder, PayloadSignature};
use super::{OsvRecord, OsvTracepoint, thread_name};
use crate::diagnostics::Result;
use crate::model::{
    AllocationLayer, AllocationSite, Callers, Catalog, DataAddress, Deduplication, Event,
    EventKind, FieldValue, Fingerprint, Fingerprints, Frame, Guest, KindId, Lock, LockId, LockKind,
    Map, Meaning, NO_CPU, Set, Sink, SpanClass, StackId, StrId, Thread, ThreadId, TimeRange,
};

/// What the events of one tracepoint mean, as decided once from its name.
#[derive(Clone, Copy)]
enum OsvRole {
    /// A meaning that does not depend on the arguments.
    Fixed(Meaning<'static>),
    /// A wait for the lock that is the first argument, with the span that it begins.
    Await(LockKind, Option<StrId>),
    /// The release of the lock that is the first argument, with the span that it begins.
    Release(Option<StrId>),
    Wake,
    /// A report of the length of a CPU's run queue.
    Load,
    Malloc,
    /// An allocation by one of the allocators below `malloc`, which has this name.
    Allocator(StrId),
    Free,
    /// A network packet. With `repeat`, another tracepoint has logged it already.
    Packet {
        repeat: bool,
    },
}

/// What is needed to translate the records of one tracepoint.
struct TracepointInfo {
    kind: KindId,
    role: OsvRole,
    signature: PayloadSignature,
}

/// How much of a CPU's ring buffer its events must have filled, and the time of the first one.
#[derive(Clone, Copy, Default)]
struct RingUse {
    first_time: u64,
    bytes: u64,
}

/// Some records that are alike.
#[derive(Clone, Copy, Default)]
pub struct RecordSum {
    count: u64,
    /// The bytes that they took in the guest's ring buffer.
    ring_bytes: u64,
}

impl RecordSum {
    #[inline(always)]
    pub fn of(record: &OsvRecord<'_>) -> Self {
        let slots = if record.backtrace.is_empty() { 0 } else { 80 };
        Self {
            count: 1,
            ring_bytes: (48 + slots + record.payload.len()).next_multiple_of(8) as u64,
        }
    }

    #[inline(always)]
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.ring_bytes += other.ring_bytes;
    }
}

/// Turns the records of one file, in time order, into events.
pub struct OsvTranslator<'a> {
    pub catalog: &'a mut Catalog,
    sink: &'a mut dyn Sink,
    /// One for each tracepoint, indexed as records refer to them.
    declared: Vec<TracepointInfo>,
    modules: ModuleRanges,
    /// Numbers the distinct backtraces.
    chains: Fingerprints,
    /// The stack of each backtrace, indexed by its number.
    stacks: Vec<StackId>,
    wants_stacks: bool,
    /// The threads, by the bytes of a record that hold the thread's address and name.
    threads: Map<[u8; 24], ThreadId>,
    /// The thread of the previous record, which is usually that of the next one too.
    latest_thread: Option<([u8; 24], ThreadId)>,
    has_malloc: bool,
    /// The blocks that an allocator has logged and `malloc` has not returned yet, by address.
    reserved: Map<u64, AllocationSite>,
    /// The use of each CPU's ring buffer, indexed by CPU.
    rings: Vec<RingUse>,
}

impl<'a> OsvTranslator<'a> {
    /// Declares a kind of event for each of `tracepoints`, which must be those that have events.
    pub fn new(
        catalog: &'a mut Catalog,
        sink: &'a mut dyn Sink,
        tracepoints: &[OsvTracepoint],
        guest: Guest,
    ) -> Self {
        let names: Set<&str> = tracepoints
            .iter()
            .map(|tracepoint| tracepoint.name.as_str())
            .collect();
        let needs = sink.needs();
        let modules = ModuleRanges::new(catalog, &guest.modules);
        catalog.guest = guest;
        catalog.has_times = true;
        catalog.kinds_add_up = true;
        catalog.has_frees = names.contains("memory_free");
        let declared = tracepoints.iter().map(|tracepoint| {
            let name = tracepoint.name.as_str();
            let is_tick = name == "sampler_tick";
            let decoder = Some(Arc::new(ArgumentDecoder::new(tracepoint)) as _);
            let kind = catalog.declare_kind(EventKind {
                decoder,
                sampled: is_tick,
                from_timer: is_tick,
                ..EventKind::new(name)
            });
            let role = match name {
                "sched_wake" => OsvRole::Wake,
                "sched_load" => OsvRole::Load,
                "memory_malloc" if needs.heap => OsvRole::Malloc,
                "memory_free" if needs.heap => OsvRole::Free,
                "memory_malloc_mempool" | "memory_malloc_page" | "memory_malloc_large"
                    if needs.heap =>
                {
                    OsvRole::Allocator(catalog.strings.intern(&name["memory_malloc_".len()..]))
                }
                "net_packet_in" | "net_packet_out" => OsvRole::Packet { repeat: false },
                "net_packet_handling" => OsvRole::Packet { repeat: true },
                _ => role_of_edge(name, span_edge(catalog, name, |name| names.contains(name))),
            };
            TracepointInfo {
                kind,
                role,
                signature: tracepoint.signature.clone(),
            }
        });
        Self {
            declared: declared.collect(),
            modules,
            catalog,
            sink,
            chains: Fingerprints::default(),
            stacks: Vec::new(),
            wants_stacks: needs.stacks,
            threads: Map::default(),
            latest_thread: None,
            has_malloc: names.contains("memory_malloc"),
            reserved: Map::default(),
            rings: Vec::new(),
        }
    }

    /// Begins to send sums, if the sink takes them, and returns the slice whose edges they must not
    /// cross. `time` is that of the first record.
    pub fn start_sums(&mut self, time: u64) -> Result<Option<TimeRange>> {
        // Otherwise the slice is counted from some later record.
        if self.sink.summing().is_some() && self.catalog.conventions.clock.is_running_at(time) {
            self.sink.expect_sums(self.catalog, time)?;
            return Ok(self.sink.summing().map(|summing| summing.slice));
        }
        Ok(None)
    }

    /// Says that the last record of any sum is at `time`.
    pub fn end_sums(&mut self, time: u64) -> Result<()> {
        self.sink.expect_sums(self.catalog, time)
    }

    /// Sends one event for some records, of which `first` is the first.
    pub fn push_sum(&mut self, first: &OsvRecord<'_>, sum: RecordSum) -> Result<()> {
        let event = self.plain_event(first, sum)?;
        self.sink.event(self.catalog, &event)
    }

    #[inline(always)]
    fn plain_event<'r>(&mut self, record: &OsvRecord<'r>, sum: RecordSum) -> Result<Event<'r>> {
        let time = record.time();
        let cpu = record.cpu();
        self.measure_ring(sum, time, cpu);
        let thread = self.thread(record);
        let stack = if self.wants_stacks && !record.backtrace.is_empty() {
            self.stack(record)?
        } else {
            StackId(0)
        };
        Ok(Event {
            time,
            thread,
            cpu,
            count: sum.count,
            period: sum.count,
            payload: record.payload,
            ..Event::new(self.declared[record.tracepoint].kind, stack)
        })
    }

    /// Sends the event of a record.
    #[inline(always)]
    pub fn push(&mut self, record: &OsvRecord<'_>) -> Result<()> {
        let mut event = self.plain_event(record, RecordSum::of(record))?;
        let Event {
            stack, thread, cpu, ..
        } = event;
        match &self.declared[record.tracepoint].role {
            OsvRole::Fixed(meaning) => event.meaning = *meaning,
            _ => {
                event.meaning = self.meaning(
                    record,
                    AllocationSite {
                        stack,
                        thread,
                        cpu,
                        ..AllocationSite::default()
                    },
                )
            }
        }
        self.sink.event(self.catalog, &event)
    }

    #[inline(always)]
    fn thread(&mut self, record: &OsvRecord<'_>) -> ThreadId {
        let key: &[u8; 24] = record.head[8..].first_chunk().unwrap_or(&[0; 24]);
        match &self.latest_thread {
            Some((latest, thread)) if latest == key => *thread,
            _ => self.other_thread(key, record.thread()),
        }
    }

    #[inline(never)]
    fn other_thread(&mut self, key: &[u8; 24], id: u64) -> ThreadId {
        let thread = *self.threads.entry(*key).or_insert_with(|| {
            let name = self.catalog.strings.intern_lossy(thread_name(&key[8..]));
            self.catalog.thread(Thread {
                id,
                pid: None,
                name,
            })
        });
        self.latest_thread = Some((*key, thread));
        thread
    }

    #[inline(always)]
    fn stack(&mut self, record: &OsvRecord<'_>) -> Result<StackId> {
        match self
            .stacks
            .get(self.chains.number(Fingerprint::of(record.backtrace)) as usize)
        {
            Some(&stack) => Ok(stack),
            None => self.new_stack(record),
        }
    }

    #[cold]
    fn new_stack(&mut self, record: &OsvRecord<'_>) -> Result<StackId> {
        let frame = |address: u64| Frame::Address {
            module: self.modules.at(address - 1),
            address: address - 1,
        };
        let frames: Vec<_> = record
            .addresses()
            .map(|address| self.catalog.frame(frame(address)))
            .collect();
        self.catalog
            .stacks
            .add(&frames, Callers::default(), Deduplication::New)
            .inspect(|&stack| self.stacks.push(stack))
    }

    /// The meaning of a record whose arguments matter. `here` has its stack, thread and CPU.
    fn meaning<'r>(&mut self, record: &OsvRecord<'r>, here: AllocationSite) -> Meaning<'r> {
        let TracepointInfo {
            role, signature, ..
        } = &self.declared[record.tracepoint];
        let [first, requested, third, fourth] = signature.numbers(record.payload);
        let (site, layer) = match *role {
            OsvRole::Fixed(meaning) => return meaning,
            OsvRole::Await(sort, call) => {
                return Meaning::LockWait {
                    call,
                    lock: self.lock(first),
                    sort: Some(sort),
                };
            }
            OsvRole::Release(call) => {
                return Meaning::LockRelease {
                    call,
                    lock: self.lock(first),
                    has_callers: here.stack != StackId::default(),
                };
            }
            OsvRole::Wake => return Meaning::Wake(first),
            OsvRole::Load => return Meaning::RunQueueLength(first),
            OsvRole::Packet { repeat } => {
                return packet(first, &signature.values(record.payload), repeat);
            }
            // A failed malloc, or free(NULL).
            _ if first == 0 => return Meaning::Plain,
            OsvRole::Free => return Meaning::Free(first),
            OsvRole::Malloc => {
                let below = self.reserved.remove(&first).unwrap_or_default();
                let allocator = below.allocator;
                let allocated = below.allocated;
                (
                    AllocationSite {
                        requested,
                        alignment: third,
                        allocator,
                        allocated,
                        ..here
                    },
                    AllocationLayer::Caller,
                )
            }
            OsvRole::Allocator(allocator) => {
                let site = AllocationSite {
                    requested,
                    allocated: Some(third),
                    alignment: fourth,
                    allocator,
                    ..here
                };
                if self.has_malloc {
                    self.reserved.insert(first, site);
                }
                (
                    site,
                    if self.has_malloc {
                        AllocationLayer::Allocator
                    } else {
                        AllocationLayer::Both
                    },
                )
            }
        };
        Meaning::Alloc {
            site: self.catalog.site(site),
            address: Some(first),
            layer,
        }
    }

    fn lock(&mut self, address: u64) -> LockId {
        let place = DataAddress {
            module: self.modules.at(address),
            address,
        };
        self.catalog.locks.add(Lock {
            pid: None,
            address,
            data_address: Some(place),
        })
    }

    /// Adds the bytes that some records took in the guest to the use of their CPU's ring buffer.
    #[inline]
    fn measure_ring(&mut self, sum: RecordSum, time: u64, cpu: u32) {
        const MAX_CPUS: u32 = 64;
        if cpu < MAX_CPUS && cpu != NO_CPU {
            if self.rings.len() <= cpu as usize {
                self.rings.resize(cpu as usize + 1, RingUse::default());
            }
            let ring = &mut self.rings[cpu as usize];
            if ring.bytes == 0 {
                ring.first_time = time;
            }
            ring.bytes += sum.ring_bytes;
        }
    }

    /// Notes the time from which the log is complete, if a ring buffer has wrapped and so lost its
    /// oldest events. Nothing in a file marks that: the only sign is that a CPU's events nearly
    /// fill its buffer. `cpus` is the number of CPUs, if the file gives it.
    pub fn finish(self, cpus: Option<usize>) {
        let cpus = cpus.unwrap_or(0).max(self.rings.len());
        let capacity = 4096 * (1024 / cpus.next_power_of_two()).max(256) as u64;
        let wrapped = self
            .rings
            .iter()
            .filter(|ring| (capacity / 100 * 94..=capacity).contains(&ring.bytes));
        self.catalog.complete_from = wrapped.map(|ring| ring.first_time).max();
    }
}

/// The role of a tracepoint that may begin or end a span, and may be about a lock too.
fn role_of_edge(name: &str, edge: Meaning<'static>) -> OsvRole {
    let call = match edge {
        Meaning::Plain => None,
        Meaning::Enter(span, _) => Some(span),
        _ => return OsvRole::Fixed(edge),
    };
    match name {
        "mutex_lock_wait" => OsvRole::Await(LockKind::Mutex, call),
        "condvar_wait" if call.is_none() => OsvRole::Await(LockKind::Condition, None),
        "mutex_unlock" | "condvar_wake_one" | "condvar_wake_all" => OsvRole::Release(call),
        _ => OsvRole::Fixed(edge),
    }
}

/// Whether the tracepoint `name` begins or ends a span. `NAME_ret` and `NAME_err` end the span that
/// `NAME` begins. `exist` says whether the file has a tracepoint with some name.
fn span_edge(catalog: &mut Catalog, name: &str, exist: impl Fn(&str) -> bool) -> Meaning<'static> {
    let class = |span: &str| match span {
        "sched_wait" => SpanClass::Wait,
        "sched_idle" => SpanClass::Idle,
        "mutex_lock_wait" => SpanClass::Lock,
        _ => SpanClass::Call,
    };
    let ended = name
        .strip_suffix("_ret")
        .or_else(|| name.strip_suffix("_err"));
    if let Some(span) = if name == "mutex_lock_wake" {
        Some("mutex_lock_wait")
    } else {
        ended
    } {
        return Meaning::Leave(catalog.strings.intern(span), class(span));
    }
    if name != "mutex_lock_wait" && !exist(&format!("{name}_ret")) && !exist(&format!("{name}_err"))
    {
        return Meaning::Plain;
    }
    let span = catalog.strings.intern(name);
    catalog.closable_spans.push(span);
    Meaning::Enter(span, class(name))
}

/// The meaning of a network tracepoint, whose second argument is the packet.
fn packet<'r>(protocol: u64, values: &[FieldValue<'r>], repeat: bool) -> Meaning<'r> {
    let Some(&FieldValue::Bytes(bytes)) = values.get(1) else {
        return Meaning::Plain;
    };
    // The numbers are the BSD network stack's NETISR_* protocols.
    let ether_type = match protocol {
        9 => None,
        1 => Some(0x0800),
        3 => Some(0x8035),
        4 | 7 => Some(0x0806),
        8 => Some(0x8137),
        10 => Some(0x86dd),
        // IEEE's type for local experiments: the bytes are kept, and nothing pretends to decode
        // them.
        _ => Some(0x88b5),
    };
    Meaning::Packet {
        ether_type,
        bytes,
        repeat,
    }
}
