//! Collects the events of all chunks, to be sorted by time. Every event that has a stack is kept.

use std::sync::Arc;

use super::constants::{ConstantPools, is_virtual};
use super::first_samples::AllocationSample;
use super::header::{ChunkClock, ChunkHeader};
use super::record::JfrRecord;
use super::roles::{EventRole, ROLES, is_lock_class};
use super::schema::{JfrClass, JfrValue};
use super::sender::{JfrSender, JfrTotals};
use super::settings::ProfilerSettings;
use crate::diagnostics::{JavaNotice, Result};
use crate::input::io::sorter::ExternalSorter;
use crate::input::shared::labels;
use crate::input::shared::labels::LabelDecoder;
use crate::model::{Catalog, EventKind, KindId, Map, Sink, StackId, ThreadId, Unit};

/// The indexes, among the fields of one class of event, of those that we interpret. They are looked
/// up once for each class in a chunk.
pub struct FieldPositions {
    kind: KindId,
    time: usize,
    stack: Option<usize>,
    thread: Option<usize>,
    duration: Option<usize>,
    /// The field with the event's weight: a number of samples, bytes or ticks.
    cost: Option<usize>,
    /// The field with the ticks from the first sample of a batch to its last.
    span: Option<usize>,
    address: Option<usize>,
    /// The field with the class of the object that a thread is parked on.
    parked_class: Option<usize>,
}

/// What is needed to interpret the events of one chunk.
pub struct JfrChunk<'a> {
    pub constants: ConstantPools<'a>,
    pub clock: ChunkClock,
}

/// Converts events to [`JfrRecord`]s with payloads, and holds them until the whole input is read.
#[derive(Default)]
pub struct JfrEventCollector {
    sorter: ExternalSorter<JfrRecord>,
    /// The kind of each class of event, by its name.
    kinds: Map<String, KindId>,
    /// How many events have been kept.
    count: u64,
    totals: JfrTotals,
    pub settings: ProfilerSettings,
    /// When the previous chunk ended, in nanoseconds since 1970.
    chunk_end: Option<u64>,
    /// A buffer for the payload of the event being added.
    payload: Vec<u8>,
    /// The total size of all payloads, which is limited by the size of the input.
    pub payload_bytes: u64,
}

impl JfrEventCollector {
    /// Declares the kinds in [`ROLES`] first, so that their ids are their indexes there.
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
        let role = EventRole::of(KindId(self.kinds.len() as u32));
        *self.kinds.entry_ref(name).or_insert_with(|| {
            let decoder = Some(Arc::new(LabelDecoder) as _);
            catalog.declare_kind(EventKind {
                unit: role.unit(),
                sampled: role.is_sampled(),
                decoder,
                ..EventKind::new(name)
            })
        })
    }

    /// Must be called before a chunk's events are added. It detects where a new recording starts,
    /// since one file may hold several.
    pub fn start_chunk(&mut self, header: &ChunkHeader, constants: &mut ConstantPools<'_>) {
        self.totals.start_chunk();
        // Within a recording, the JDK starts each chunk at the very nanosecond at which the one
        // before it ended.
        if self.chunk_end.replace(header.time.end) != Some(header.time.start) {
            self.totals
                .first_samples
                .start_recording(&constants.preexisting_threads());
        }
    }

    /// Finds the fields of a class of event. Returns `None` for a class that is ignored: one
    /// without a start time, or without a stack unless it counts lost samples.
    pub fn field_positions(
        &mut self,
        catalog: &mut Catalog,
        class: &JfrClass,
    ) -> Option<FieldPositions> {
        let start = class.position("startTime")?;
        let stack = class.position("stackTrace");
        if stack.is_none()
            && self
                .kinds
                .get(&*class.name)
                .is_none_or(|&kind| EventRole::of(kind) != EventRole::LostCpuTime)
        {
            return None;
        }
        let kind = self.kind(catalog, &class.name);
        let role = EventRole::of(kind);
        Some(FieldPositions {
            kind,
            // Live objects are all listed at the end, but a time slice should select those that
            // were allocated in it.
            time: class
                .position("allocationTime")
                .filter(|_| role == EventRole::LiveObject)
                .unwrap_or(start),
            stack,
            thread: class
                .position("sampledThread")
                .or(class.position("eventThread")),
            duration: class.position("duration"),
            cost: role.cost_field().and_then(|field| class.position(field)),
            span: class
                .position("timeSpan")
                .filter(|_| role == EventRole::WallBatch),
            address: class.position("address"),
            parked_class: class.position("parkedClass"),
        })
    }

    /// Adds one event, whose `values` are in the order of the fields of `class`.
    pub fn add<'a>(
        &mut self,
        catalog: &mut Catalog,
        chunk: &mut JfrChunk<'a>,
        positions: &FieldPositions,
        class: &JfrClass,
        values: &[JfrValue<'a>],
    ) -> Result<()> {
        let role = EventRole::of(positions.kind);
        let value = |position: Option<usize>| position.map(|position| values[position]);
        let stack = value(positions.stack)
            .map(|key| chunk.constants.stack(catalog, key))
            .transpose()?
            .unwrap_or_default();
        if role == EventRole::Other && stack.id == StackId::default() {
            return Ok(());
        }
        let number = |position| {
            if let JfrValue::Int(number) = value(position)? {
                Some(number)
            } else {
                None
            }
        };
        let as_unsigned = |position| value(position)?.as_unsigned();
        let period = match role {
            _ if role.unit() == Unit::NANOSECONDS => {
                chunk.clock.duration(number(positions.cost).unwrap_or(0))
            }
            // A live object weighs as much as async-profiler made its allocation weigh.
            EventRole::LiveObject => as_unsigned(positions.cost)
                .unwrap_or(0)
                .max(self.settings.allocation_interval()),
            _ => as_unsigned(positions.cost).unwrap_or(1),
        };
        let span = match (role, number(positions.span)) {
            (_, Some(ticks)) => chunk.clock.duration(ticks),
            // Before version 4.3, async-profiler does not record a batch's span.
            (EventRole::WallBatch, None) => period
                .saturating_sub(1)
                .saturating_mul(self.settings.wall_interval()),
            _ => 0,
        };
        let record = JfrRecord {
            time: chunk.clock.time(number(Some(positions.time)).unwrap_or(0)),
            number: self.count,
            period,
            span,
            address: number(positions.address).unwrap_or(0) as u64,
            kind: positions.kind.0,
            thread: value(positions.thread)
                .map(|thread| chunk.constants.thread(catalog, thread))
                .unwrap_or_default()
                .0,
            stack: stack.id.0,
            is_lock: (role == EventRole::Lock
                || is_lock_class(&chunk.constants.text(value(positions.parked_class))))
            .into(),
        };
        catalog.truncated_stacks += u64::from(stack.is_truncated);
        self.count += 1;
        self.totals.add(&record);
        if let (EventRole::AllocationSample, Some(JfrValue::Key { key, .. })) =
            (role, value(positions.thread))
        {
            let sample = AllocationSample {
                time: record.time,
                number: record.number,
                bytes: period,
            };
            if is_virtual(&catalog[ThreadId(record.thread)]) {
                self.totals.first_samples.add_virtual(sample);
            } else {
                self.totals.first_samples.add(key, sample);
            }
        }
        self.write_payload(chunk, positions, class, values);
        self.sorter.push(record, &[&self.payload])
    }

    /// Fills `self.payload` with the event's remaining fields as labels, with durations in
    /// nanoseconds.
    fn write_payload<'a>(
        &mut self,
        chunk: &mut JfrChunk<'a>,
        positions: &FieldPositions,
        class: &JfrClass,
        values: &[JfrValue<'a>],
    ) {
        let role = EventRole::of(positions.kind);
        // Each sample that a batch is spread into gets a count of its own.
        let batch_size = positions.cost.filter(|_| role == EventRole::WallBatch);
        let left_out = [
            Some(positions.time),
            positions.stack,
            positions.thread,
            positions.span,
            batch_size,
        ];
        let in_ticks = [
            positions.duration,
            positions.cost.filter(|_| role == EventRole::CpuTime),
        ];
        let payload = &mut self.payload;
        payload.clear();
        for (position, (field, &value)) in class.fields.iter().zip(values).enumerate() {
            match value {
                _ if left_out.contains(&Some(position)) || &*field.name == "startTime" => {}
                JfrValue::Int(ticks) if in_ticks.contains(&Some(position)) => {
                    labels::push(payload, &field.name, chunk.clock.duration(ticks))
                }
                JfrValue::Boolean(truth) => labels::push(payload, &field.name, truth),
                JfrValue::Int(number) => labels::push(payload, &field.name, number),
                JfrValue::Float(number) => labels::push(payload, &field.name, number),
                JfrValue::Key { .. } | JfrValue::Text(_) => {
                    labels::push(payload, &field.name, chunk.constants.text(Some(value)))
                }
                JfrValue::Compound(_) => {}
            }
        }
        self.payload_bytes += payload.len() as u64;
    }

    /// Warns of truncated stacks, and sends all the events in order of time.
    pub fn send(self, catalog: &mut Catalog, sink: &mut dyn Sink, input_bytes: u64) -> Result<()> {
        let sender = JfrSender::new(catalog, self.totals, sink.needs().heap, input_bytes)?;
        if let count @ 1.. = catalog.truncated_stacks {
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
