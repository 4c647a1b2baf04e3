//! What JFR's events mean. Every event that has a stack is kept, and all are put in order of time.

use std::sync::Arc;

use super::constants::Constants;
use super::header::Clock;
use super::schema::{Class, Datum};
use crate::input::labels::{self, Labels};
use crate::input::sorter::Sorter;
use crate::model::{
    Catalog, Event, HeapTotals, JavaNotice, Kind, KindId, Layer, Lock, LockSort, Map, Meaning, NO_CPU, Result, Sink,
    Site, SpanClass, StackId, StrId, ThreadId, Unit,
};

/// What a kind of event is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Sample,
    /// A sample of the Java heap, which stands for the bytes in this field.
    Allocation(&'static str),
    /// An object that is still in use.
    Survivor,
    Malloc,
    Free,
    Monitor,
    /// On a lock, or on anything else.
    Park,
    Wait,
    Other,
}

const ALLOCATION_SAMPLE: &str = "jdk.ObjectAllocationSample";

/// In the order in which a report prefers them.
const ROLES: [(&str, Role); 18] = [
    ("jdk.ExecutionSample", Role::Sample),
    ("jdk.CPUTimeSample", Role::Sample),
    ("profiler.WallClockSample", Role::Sample),
    ("jdk.NativeMethodSample", Role::Sample),
    ("jdk.ObjectAllocationInNewTLAB", Role::Allocation("tlabSize")),
    ("jdk.ObjectAllocationOutsideTLAB", Role::Allocation("allocationSize")),
    (ALLOCATION_SAMPLE, Role::Allocation("weight")),
    ("profiler.LiveObject", Role::Survivor),
    ("profiler.Malloc", Role::Malloc),
    ("profiler.Free", Role::Free),
    ("jdk.JavaMonitorEnter", Role::Monitor),
    ("jdk.ThreadPark", Role::Park),
    ("jdk.JavaMonitorWait", Role::Wait),
    ("jdk.ThreadSleep", Role::Wait),
    ("jdk.SocketRead", Role::Wait),
    ("jdk.SocketWrite", Role::Wait),
    ("jdk.FileRead", Role::Wait),
    ("jdk.FileWrite", Role::Wait),
];

fn role_of(kind: KindId) -> Role {
    ROLES.get(kind.index()).map_or(Role::Other, |&(_, role)| role)
}

/// Where the fields of one class of event are among its values.
pub struct Plan {
    kind: KindId,
    time: usize,
    stack: usize,
    thread: Option<usize>,
    duration: Option<usize>,
    /// Its samples or bytes.
    amount: Option<usize>,
    address: Option<usize>,
    blocker: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Record {
    time: u64,
    /// Its place in the file.
    number: u64,
    period: u64,
    /// Of a block, or of the lock that it waits for; otherwise 0.
    address: u64,
    kind: u32,
    thread: u32,
    stack: u32,
    is_lock: u32,
}

pub struct Events {
    sorter: Sorter<Record>,
    kinds: Map<String, KindId>,
    /// By kind.
    counts: Vec<u64>,
    count: u64,
    payload: Vec<u8>,
    pub payload_bytes: u64,
}

impl Events {
    pub fn new(catalog: &mut Catalog) -> Self {
        let mut events = Self {
            sorter: Sorter::default(),
            kinds: Map::default(),
            counts: Vec::new(),
            count: 0,
            payload: Vec::new(),
            payload_bytes: 0,
        };
        for (name, _) in ROLES {
            events.kind(catalog, name);
        }
        events
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    fn kind(&mut self, catalog: &mut Catalog, name: &str) -> KindId {
        *self.kinds.entry_ref(name).or_insert_with(|| {
            let role = role_of(KindId(self.counts.len() as u32));
            let unit = match role {
                Role::Sample | Role::Free | Role::Other => Unit::SAMPLES,
                Role::Allocation(_) | Role::Survivor | Role::Malloc => Unit::BYTES,
                Role::Monitor | Role::Park | Role::Wait => Unit::NANOSECONDS,
            };
            let sampled = matches!(role, Role::Sample | Role::Allocation(_) | Role::Survivor);
            self.counts.push(0);
            catalog.declare(Kind { unit, sampled, decoder: Some(Arc::new(Labels)), ..Kind::new(name) })
        })
    }

    /// `None` for a class of event that has no stack.
    pub fn plan(&mut self, catalog: &mut Catalog, class: &Class) -> Option<Plan> {
        let time = class.position("startTime")?;
        let stack = class.position("stackTrace")?;
        let kind = self.kind(catalog, &class.name);
        let amount = match role_of(kind) {
            Role::Sample => "samples",
            Role::Allocation(field) => field,
            Role::Survivor => "allocationSize",
            Role::Malloc => "size",
            _ => "",
        };
        Some(Plan {
            kind,
            time,
            stack,
            thread: class.position("sampledThread").or(class.position("eventThread")),
            duration: class.position("duration"),
            amount: class.position(amount),
            address: class.position("address"),
            blocker: class.position("parkedClass"),
        })
    }

    pub fn take<'a>(
        &mut self,
        catalog: &mut Catalog,
        chunk: &mut Chunk<'a>,
        plan: &Plan,
        class: &Class,
        values: &[Datum<'a>],
    ) -> Result<()> {
        let role = role_of(plan.kind);
        let stack = chunk.constants.stack(catalog, values[plan.stack])?;
        if role == Role::Other && stack.id == StackId::default() {
            return Ok(());
        }
        let number =
            |position: Option<usize>| if let Datum::Int(number) = values[position?] { Some(number) } else { None };
        let amount = |position: Option<usize>| values[position?].amount();
        let duration = chunk.clock.nanoseconds(number(plan.duration).unwrap_or(0)).max(0) as u64;
        let is_wait = matches!(role, Role::Monitor | Role::Park | Role::Wait);
        let is_lock =
            role == Role::Monitor || is_lock_class(&chunk.constants.text(plan.blocker.map(|blocker| values[blocker])));
        let record = Record {
            time: chunk.clock.time(number(Some(plan.time)).unwrap_or(0)),
            number: self.count,
            period: if is_wait { duration } else { amount(plan.amount).unwrap_or(1) },
            address: number(plan.address).unwrap_or(0) as u64,
            kind: plan.kind.0,
            thread: plan.thread.map(|thread| chunk.constants.thread(catalog, values[thread])).unwrap_or_default().0,
            stack: stack.id.0,
            is_lock: is_lock.into(),
        };
        catalog.cut_stacks += u64::from(stack.is_cut);
        self.count += 1;
        self.counts[plan.kind.index()] += 1;
        self.write_payload(&mut chunk.constants, plan, class, values, duration);
        self.sorter.push(record, &[&self.payload])
    }

    fn write_payload<'a>(
        &mut self,
        constants: &mut Constants<'a>,
        plan: &Plan,
        class: &Class,
        values: &[Datum<'a>],
        duration: u64,
    ) {
        let payload = &mut self.payload;
        payload.clear();
        for (position, (field, &datum)) in class.fields.iter().zip(values).enumerate() {
            match datum {
                _ if [Some(plan.time), Some(plan.stack), plan.thread].contains(&Some(position)) => {}
                _ if plan.duration == Some(position) => labels::push(payload, &field.name, duration),
                Datum::Boolean(truth) => labels::push(payload, &field.name, truth),
                Datum::Int(number) => labels::push(payload, &field.name, number),
                Datum::Float(number) => labels::push(payload, &field.name, number),
                Datum::Key { .. } | Datum::Text(_) => labels::push(payload, &field.name, constants.text(Some(datum))),
                Datum::Compound(_) => {}
            }
        }
        self.payload_bytes += payload.len() as u64;
    }

    fn count_of(&self, is_wanted: impl Fn(&str, Role) -> bool) -> u64 {
        ROLES.iter().zip(&self.counts).filter(|&(&(name, role), _)| is_wanted(name, role)).map(|(_, count)| count).sum()
    }

    pub fn send(self, catalog: &mut Catalog, sink: &mut dyn Sink) -> Result<()> {
        let is_allocation = |role| matches!(role, Role::Allocation(_));
        catalog.has_frees = self.count_of(|_, role| role == Role::Free) > 0;
        if sink.needs().heap && self.count_of(|_, role| is_allocation(role)) > 0 {
            catalog.warn(JavaNotice::SampledJavaHeap);
        }
        if let count @ 1.. = catalog.cut_stacks {
            let all = self.count;
            catalog.warn(if count * 100 < all {
                JavaNotice::FewCutJavaStacks { count, all }
            } else {
                JavaNotice::CutJavaStacks { count, all }
            });
        }
        let sender = Sender {
            // Both sorts of sample stand for all the bytes, so only one may count as the heap.
            has_buffer_samples: self.count_of(|name, role| is_allocation(role) && name != ALLOCATION_SAMPLE) > 0,
            awaiting: catalog.declare(Kind::side_band("lock")),
        };
        self.sorter.drain(|record, payload| sender.send(catalog, sink, &record, payload))
    }
}

/// What the events of one chunk refer to.
pub struct Chunk<'a> {
    pub constants: Constants<'a>,
    pub clock: Clock,
}

/// Whether a thread that parks on an object of this class waits for a lock, rather than for work or a result.
fn is_lock_class(name: &str) -> bool {
    let locks = ["locks.ReentrantLock", "locks.ReentrantReadWriteLock", "locks.StampedLock", "Semaphore"];
    name.strip_prefix("java.util.concurrent.").is_some_and(|rest| locks.iter().any(|lock| rest.starts_with(lock)))
}

struct Sender {
    has_buffer_samples: bool,
    awaiting: KindId,
}

impl Sender {
    fn send(&self, catalog: &mut Catalog, sink: &mut dyn Sink, record: &Record, payload: &[u8]) -> Result<()> {
        let &Record { time, period, address, .. } = record;
        let kind = KindId(record.kind);
        let thread = ThreadId(record.thread);
        let stack = StackId(record.stack);
        let mut event = Event { time, thread, period, payload, ..Event::new(kind, stack) };
        let sample = HeapTotals { allocations: 1, bytes: period, ..HeapTotals::default() };
        match role_of(kind) {
            Role::Sample => event.count = period,
            Role::Allocation(_) if self.has_buffer_samples && catalog[kind].name == ALLOCATION_SAMPLE => {}
            Role::Allocation(_) => event.meaning = Meaning::Heap(&sample),
            Role::Malloc => {
                let site = catalog.site(Site { stack, thread, cpu: NO_CPU, requested: period, ..Site::default() });
                event.meaning = Meaning::Alloc { site, address: Some(address), layer: Layer::Both };
            }
            Role::Free => event.meaning = Meaning::Free(address),
            Role::Monitor | Role::Park if record.is_lock != 0 => {
                let lock = catalog.locks.add(Lock { pid: None, address, place: None });
                let meaning = Meaning::Await { call: None, lock, sort: Some(LockSort::Mutex) };
                sink.event(catalog, &Event { kind: self.awaiting, payload: &[], meaning, ..event })?;
                event.meaning = Meaning::Lasts(StrId::default(), SpanClass::Lock);
            }
            Role::Monitor | Role::Park | Role::Wait => {
                event.meaning = Meaning::Lasts(StrId::default(), SpanClass::Wait)
            }
            Role::Survivor | Role::Other => {}
        }
        sink.event(catalog, &event)
    }
}
