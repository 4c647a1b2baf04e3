//! Takes JFR's events out of their chunks. Every event that has a stack is kept, and all are put in order of time.

use std::sync::Arc;

use super::constants::{Constants, is_virtual};
use super::first_samples::AllocationSample;
use super::header::{Clock, Header};
use super::roles::{ROLES, Role, is_lock_class};
use super::schema::{Class, Datum};
use super::sender::{Sender, Statistics};
use super::settings::Settings;
use crate::diagnostics::{JavaNotice, Result};
use crate::input::io::sorter::Sorter;
use crate::input::shared::labels;
use crate::input::shared::labels::Labels;
use crate::model::{Catalog, EventKind, KindId, Map, Sink, StackId, ThreadId, Unit};

/// Where the fields of one class of event are among its values.
pub struct Plan {
    kind: KindId,
    time: usize,
    stack: Option<usize>,
    thread: Option<usize>,
    duration: Option<usize>,
    /// Its samples, bytes or ticks.
    cost: Option<usize>,
    /// The ticks from the first sample of a batch to its last.
    span: Option<usize>,
    address: Option<usize>,
    blocker: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Record {
    pub time: u64,
    /// Its place in the file.
    pub number: u64,
    /// Its cost, in the unit of its role.
    pub period: u64,
    /// The nanoseconds from the first sample of a batch to its last; otherwise 0.
    pub span: u64,
    /// Of a block, or of the lock that it waits for; otherwise 0.
    pub address: u64,
    pub kind: u32,
    pub thread: u32,
    pub stack: u32,
    pub is_lock: u32,
}

/// What the events of one chunk refer to.
pub struct Chunk<'a> {
    pub constants: Constants<'a>,
    pub clock: Clock,
}

#[derive(Default)]
pub struct Events {
    sorter: Sorter<Record>,
    kinds: Map<String, KindId>,
    count: u64,
    statistics: Statistics,
    pub settings: Settings,
    /// When the previous chunk ended.
    chunk_end: Option<u64>,
    payload: Vec<u8>,
    pub payload_bytes: u64,
}

impl Events {
    pub fn new(catalog: &mut Catalog) -> Self {
        let mut events = Self::default();
        for (name, _) in ROLES {
            events.kind(catalog, name);
        }
        events
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    fn kind(&mut self, catalog: &mut Catalog, name: &str) -> KindId {
        let role = Role::of(KindId(self.kinds.len() as u32));
        *self.kinds.entry_ref(name).or_insert_with(|| {
            let decoder = Some(Arc::new(Labels) as _);
            catalog.declare(EventKind {
                unit: role.unit(),
                sampled: role.is_sampled(),
                decoder,
                ..EventKind::new(name)
            })
        })
    }

    pub fn start_chunk(&mut self, header: &Header, constants: &mut Constants<'_>) {
        self.statistics.start_chunk();
        // Within a recording, the JDK starts each chunk at the very nanosecond at which the one before it ended.
        if self.chunk_end.replace(header.time.end) != Some(header.time.start) {
            self.statistics
                .first_samples
                .start_recording(&constants.old_threads());
        }
    }

    /// `None` for a class of event that has neither a stack nor a role that needs none.
    pub fn plan(&mut self, catalog: &mut Catalog, class: &Class) -> Option<Plan> {
        let start = class.position("startTime")?;
        let stack = class.position("stackTrace");
        if stack.is_none()
            && self
                .kinds
                .get(&*class.name)
                .is_none_or(|&kind| Role::of(kind) != Role::LostCpuTime)
        {
            return None;
        }
        let kind = self.kind(catalog, &class.name);
        let role = Role::of(kind);
        Some(Plan {
            kind,
            // Live objects are all listed at the end, but a slice is about what was allocated in it.
            time: class
                .position("allocationTime")
                .filter(|_| role == Role::LiveObject)
                .unwrap_or(start),
            stack,
            thread: class
                .position("sampledThread")
                .or(class.position("eventThread")),
            duration: class.position("duration"),
            cost: role.cost_field().and_then(|field| class.position(field)),
            span: class
                .position("timeSpan")
                .filter(|_| role == Role::WallBatch),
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
        let role = Role::of(plan.kind);
        let value = |position: Option<usize>| position.map(|position| values[position]);
        let stack = value(plan.stack)
            .map(|key| chunk.constants.stack(catalog, key))
            .transpose()?
            .unwrap_or_default();
        if role == Role::Other && stack.id == StackId::default() {
            return Ok(());
        }
        let number = |position| {
            if let Datum::Int(number) = value(position)? {
                Some(number)
            } else {
                None
            }
        };
        let amount = |position| value(position)?.amount();
        let period = match role {
            _ if role.unit() == Unit::NANOSECONDS => {
                chunk.clock.length(number(plan.cost).unwrap_or(0))
            }
            // As much as async-profiler made it stand for when it was allocated.
            Role::LiveObject => amount(plan.cost)
                .unwrap_or(0)
                .max(self.settings.allocation_interval()),
            _ => amount(plan.cost).unwrap_or(1),
        };
        let span = match (role, number(plan.span)) {
            (_, Some(ticks)) => chunk.clock.length(ticks),
            // Before version 4.3, async-profiler does not record a batch's span.
            (Role::WallBatch, None) => period
                .saturating_sub(1)
                .saturating_mul(self.settings.wall_interval()),
            _ => 0,
        };
        let record = Record {
            time: chunk.clock.time(number(Some(plan.time)).unwrap_or(0)),
            number: self.count,
            period,
            span,
            address: number(plan.address).unwrap_or(0) as u64,
            kind: plan.kind.0,
            thread: value(plan.thread)
                .map(|thread| chunk.constants.thread(catalog, thread))
                .unwrap_or_default()
                .0,
            stack: stack.id.0,
            is_lock: (role == Role::Lock
                || is_lock_class(&chunk.constants.text(value(plan.blocker))))
            .into(),
        };
        catalog.cut_stacks += u64::from(stack.is_cut);
        self.count += 1;
        self.statistics.add(&record);
        if let (Role::AllocationSample, Some(Datum::Key { key, .. })) = (role, value(plan.thread)) {
            let sample = AllocationSample {
                time: record.time,
                number: record.number,
                bytes: period,
            };
            if is_virtual(&catalog[ThreadId(record.thread)]) {
                self.statistics.first_samples.add_virtual(sample);
            } else {
                self.statistics.first_samples.add(key, sample);
            }
        }
        self.write_payload(chunk, plan, class, values);
        self.sorter.push(record, &[&self.payload])
    }

    fn write_payload<'a>(
        &mut self,
        chunk: &mut Chunk<'a>,
        plan: &Plan,
        class: &Class,
        values: &[Datum<'a>],
    ) {
        let role = Role::of(plan.kind);
        // Each sample that a batch is spread into gets a count of its own.
        let batch_size = plan.cost.filter(|_| role == Role::WallBatch);
        let left_out = [
            Some(plan.time),
            plan.stack,
            plan.thread,
            plan.span,
            batch_size,
        ];
        let in_ticks = [plan.duration, plan.cost.filter(|_| role == Role::CpuTime)];
        let payload = &mut self.payload;
        payload.clear();
        for (position, (field, &datum)) in class.fields.iter().zip(values).enumerate() {
            match datum {
                _ if left_out.contains(&Some(position)) || &*field.name == "startTime" => {}
                Datum::Int(ticks) if in_ticks.contains(&Some(position)) => {
                    labels::push(payload, &field.name, chunk.clock.length(ticks))
                }
                Datum::Boolean(truth) => labels::push(payload, &field.name, truth),
                Datum::Int(number) => labels::push(payload, &field.name, number),
                Datum::Float(number) => labels::push(payload, &field.name, number),
                Datum::Key { .. } | Datum::Text(_) => {
                    labels::push(payload, &field.name, chunk.constants.text(Some(datum)))
                }
                Datum::Compound(_) => {}
            }
        }
        self.payload_bytes += payload.len() as u64;
    }

    pub fn send(self, catalog: &mut Catalog, sink: &mut dyn Sink, input_bytes: u64) -> Result<()> {
        let sender = Sender::new(catalog, self.statistics, sink.needs().heap, input_bytes)?;
        if let count @ 1.. = catalog.cut_stacks {
            let all = self.count;
            catalog.warn(if count * 100 < all {
                JavaNotice::FewCutJavaStacks { count, all }
            } else {
                JavaNotice::CutJavaStacks { count, all }
            });
        }
        sender.send_all(catalog, sink, self.sorter)
    }
}
