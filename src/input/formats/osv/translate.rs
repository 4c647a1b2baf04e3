//! Turns OSv records into events: what each tracepoint means, whichever file it came from.

use std::sync::Arc;

use super::modules::Modules;
use super::signature::{Arguments, Signature};
use super::{Record, Tracepoint, thread_name};
use crate::diagnostics::Result;
use crate::model::{
    AllocationLayer, AllocationSite, Callers, Catalog, DataAddress, Deduplication, Event,
    EventKind, FieldValue, Fingerprint, Fingerprints, Frame, Guest, KindId, Lock, LockId, LockKind,
    Map, Meaning, NO_CPU, Set, Sink, SpanClass, StackId, StrId, Thread, ThreadId,
};

#[derive(Clone, Copy)]
enum Role {
    Fixed(Meaning<'static>),
    /// A wait for the lock that is the first argument, with the span that it begins.
    Await(LockKind, Option<StrId>),
    Release(Option<StrId>),
    Wake,
    Load,
    Malloc,
    /// One of the allocators below `malloc`, by name.
    Allocator(StrId),
    Free,
    Packet {
        repeat: bool,
    },
}

struct Declared {
    kind: KindId,
    role: Role,
    signature: Signature,
}

/// How much of its ring a CPU's events must have filled.
#[derive(Clone, Copy, Default)]
struct RingUse {
    first_time: u64,
    bytes: u64,
}

pub struct Translator<'a> {
    pub catalog: &'a mut Catalog,
    sink: &'a mut dyn Sink,
    declared: Vec<Declared>,
    modules: Modules,
    /// Backtraces, numbered, and by that number their stacks.
    chains: Fingerprints,
    stacks: Vec<StackId>,
    wants_stacks: bool,
    /// By a record's bytes of thread address and name.
    threads: Map<[u8; 24], ThreadId>,
    latest_thread: Option<([u8; 24], ThreadId)>,
    has_malloc: bool,
    /// What an allocator said of blocks that `malloc` has not returned yet.
    reserved: Map<u64, AllocationSite>,
    rings: Vec<RingUse>,
}

impl<'a> Translator<'a> {
    /// `tracepoints` are those that have events.
    pub fn new(
        catalog: &'a mut Catalog,
        sink: &'a mut dyn Sink,
        tracepoints: &[Tracepoint],
        guest: Guest,
    ) -> Self {
        let names: Set<&str> = tracepoints
            .iter()
            .map(|tracepoint| tracepoint.name.as_str())
            .collect();
        let needs = sink.needs();
        let modules = Modules::new(catalog, &guest.modules);
        catalog.guest = guest;
        catalog.has_times = true;
        catalog.kinds_add_up = true;
        catalog.has_frees = names.contains("memory_free");
        let declared = tracepoints.iter().map(|tracepoint| {
            let name = tracepoint.name.as_str();
            let is_tick = name == "sampler_tick";
            let decoder = Some(Arc::new(Arguments::new(tracepoint)) as _);
            let kind = catalog.declare(EventKind {
                decoder,
                sampled: is_tick,
                from_timer: is_tick,
                ..EventKind::new(name)
            });
            let role = match name {
                "sched_wake" => Role::Wake,
                "sched_load" => Role::Load,
                "memory_malloc" if needs.heap => Role::Malloc,
                "memory_free" if needs.heap => Role::Free,
                "memory_malloc_mempool" | "memory_malloc_page" | "memory_malloc_large"
                    if needs.heap =>
                {
                    Role::Allocator(catalog.strings.intern(&name["memory_malloc_".len()..]))
                }
                "net_packet_in" | "net_packet_out" => Role::Packet { repeat: false },
                "net_packet_handling" => Role::Packet { repeat: true },
                _ => role_of_edge(name, span_edge(catalog, name, |name| names.contains(name))),
            };
            Declared {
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

    /// Sends the event of a record.
    #[inline(always)]
    pub fn push(&mut self, record: &Record<'_>) -> Result<()> {
        let time = record.time();
        let cpu = record.cpu();
        let payload = record.payload;
        self.measure_ring(record, time, cpu);
        let thread = self.thread(record);
        let stack = if self.wants_stacks && !record.backtrace.is_empty() {
            self.stack(record)?
        } else {
            StackId(0)
        };
        let declared = &self.declared[record.tracepoint];
        let mut event = Event {
            time,
            thread,
            cpu,
            payload,
            ..Event::new(declared.kind, stack)
        };
        match &declared.role {
            Role::Fixed(meaning) => event.meaning = *meaning,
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
    fn thread(&mut self, record: &Record<'_>) -> ThreadId {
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
    fn stack(&mut self, record: &Record<'_>) -> Result<StackId> {
        match self
            .stacks
            .get(self.chains.number(Fingerprint::of(record.backtrace)) as usize)
        {
            Some(&stack) => Ok(stack),
            None => self.new_stack(record),
        }
    }

    #[cold]
    fn new_stack(&mut self, record: &Record<'_>) -> Result<StackId> {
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

    fn meaning<'r>(&mut self, record: &Record<'r>, here: AllocationSite) -> Meaning<'r> {
        let Declared {
            role, signature, ..
        } = &self.declared[record.tracepoint];
        let [first, requested, third, fourth] = signature.numbers(record.payload);
        let (site, layer) = match *role {
            Role::Fixed(meaning) => return meaning,
            Role::Await(sort, call) => {
                return Meaning::Await {
                    call,
                    lock: self.lock(first),
                    sort: Some(sort),
                };
            }
            Role::Release(call) => {
                return Meaning::Release {
                    call,
                    lock: self.lock(first),
                    has_callers: here.stack != StackId::default(),
                };
            }
            Role::Wake => return Meaning::Wake(first),
            Role::Load => return Meaning::Load(first),
            Role::Packet { repeat } => {
                return packet(first, &signature.values(record.payload), repeat);
            }
            // A failed malloc, or free(NULL).
            _ if first == 0 => return Meaning::Plain,
            Role::Free => return Meaning::Free(first),
            Role::Malloc => {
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
            Role::Allocator(allocator) => {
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
            place: Some(place),
        })
    }

    #[inline]
    fn measure_ring(&mut self, record: &Record<'_>, time: u64, cpu: u32) {
        const MOST_CPUS: u32 = 64;
        if cpu < MOST_CPUS && cpu != NO_CPU {
            if self.rings.len() <= cpu as usize {
                self.rings.resize(cpu as usize + 1, RingUse::default());
            }
            let ring = &mut self.rings[cpu as usize];
            if ring.bytes == 0 {
                ring.first_time = time;
            }
            let slots = if record.backtrace.is_empty() { 0 } else { 80 };
            ring.bytes += (48 + slots + record.payload.len()).next_multiple_of(8) as u64;
        }
    }

    /// Nothing in a file marks a wrapped ring: the only sign is that a CPU's events nearly fill it.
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
fn role_of_edge(name: &str, edge: Meaning<'static>) -> Role {
    let call = match edge {
        Meaning::Plain => None,
        Meaning::Enter(span, _) => Some(span),
        _ => return Role::Fixed(edge),
    };
    match name {
        "mutex_lock_wait" => Role::Await(LockKind::Mutex, call),
        "condvar_wait" if call.is_none() => Role::Await(LockKind::Condition, None),
        "mutex_unlock" | "condvar_wake_one" | "condvar_wake_all" => Role::Release(call),
        _ => Role::Fixed(edge),
    }
}

/// Whether a tracepoint begins or ends a span, going by its name and the other names that `exist`.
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
        // IEEE's type for local experiments: the bytes are kept, and nothing pretends to decode them.
        _ => Some(0x88b5),
    };
    Meaning::Packet {
        ether_type,
        bytes,
        repeat,
    }
}
