//! Turns perf's records, once they are in time order, into events.

mod edges;
mod summed;

use std::fs::File;

pub use summed::{BorrowedCode, SampleSum, SummingContext};

use super::chunk::{NewChains, RecordSummary, SUMMARY_ONLY};
use super::findings;
use super::heap_calls::{self, HeapCallDecoder, HeapContext};
use super::kinds::event_kind;
use super::layout::attr::{EventAttr, PerfSample, SampleId};
use super::layout::header::PerfHeader;
use super::layout::record;
use super::layout::words::{LittleEndianCursor, PerfRecord};
use super::machine::{MachineState, ThreadView};
use super::order::SortedBatch;
use super::stacks::StackBuilder;
use super::stacks::copies::CopyUnwinder;
use super::stacks::deferred::DeferredChains;
use super::stacks::user_part::UserPart;
use super::sums::{self, PastAssembler};
use crate::diagnostics::Result;
use crate::input::Unwind;
use crate::input::shared::linux::LinuxTranslator;
use crate::model::{
    AttachmentKind, Catalog, Event, KindId, Map, Meaning, NO_CPU, Sink, StackId, SwitchReason,
};

/// How many records ahead the stack of a call chain is prefetched.
const PREFETCH_DISTANCE: usize = 16;
/// The most samples that are unwound in one go, which bounds the memory for their stacks.
const MAX_UNWOUND: usize = 1 << 14;
/// `PERF_TYPE_TRACEPOINT`, the source of an event that is a tracepoint.
const TRACEPOINT: u32 = 2;

/// Follows a recording record by record, and sends its events to the sink.
pub struct EventBuilder<'a> {
    catalog: &'a mut Catalog,
    sink: &'a mut dyn Sink,
    unwinder: &'a dyn Unwind,
    header: PerfHeader,
    /// The file that the records came from, if stack copies can be read from it again.
    file: Option<&'a File>,
    machine: MachineState,
    /// Builds the samples' stacks. It is `None` if the sink has no use for them.
    stacks: Option<StackBuilder<'a>>,
    translator: LinuxTranslator,
    /// The kind of each event that has been declared, indexed like the header's attributes.
    kinds: Vec<KindId>,
    /// The last value of each counter, by its id and its thread. The thread is 0 unless each thread
    /// counts for itself.
    counters: Map<(u64, u32), u64>,
    deferred: DeferredChains,
    /// The decoder of heap calls, if the recording has them.
    heap: Option<HeapCallDecoder>,
    past: PastAssembler,
    /// The time of the latest sample that had a real one.
    latest: u64,
    /// The lost events as counted by `LOST` records and by `LOST_SAMPLES` records. Newer versions
    /// of perf write both for the same losses.
    lost: [u64; 2],
    /// How many times the kernel throttled sampling.
    throttled: u64,
    /// How many records could not be parsed.
    malformed: u64,
}

impl<'a> EventBuilder<'a> {
    pub fn new(
        catalog: &'a mut Catalog,
        sink: &'a mut dyn Sink,
        unwinder: &'a dyn Unwind,
        header: PerfHeader,
        file: Option<&'a File>,
    ) -> Self {
        Self {
            stacks: sink.needs().stacks.then(|| StackBuilder::new(unwinder)),
            catalog,
            sink,
            unwinder,
            header,
            file,
            machine: MachineState::default(),
            translator: LinuxTranslator::default(),
            kinds: Vec::new(),
            counters: Map::default(),
            deferred: DeferredChains::default(),
            heap: None,
            past: PastAssembler::default(),
            latest: 0,
            lost: [0; 2],
            throttled: 0,
            malformed: 0,
        }
    }

    /// Takes the call chains that a chunk introduces. This must come before its records are taken.
    pub fn add_chains(&mut self, new: &NewChains) -> Result<()> {
        self.stacks
            .iter_mut()
            .try_for_each(|stacks| stacks.chains.add(new))
    }

    /// Sends the events of a batch. If samples have stack copies, the batch is split at each change
    /// to the machine, and the copies of each part are unwound in parallel.
    pub fn take(&mut self, mut batch: SortedBatch<'_>) -> Result<()> {
        while batch.len() > 0 {
            let changes = |&index: &usize| {
                batch.kind(index) >= record::HEADER_ATTR
                    || MachineState::is_changed_by(batch.kind(index))
            };
            let copies_stacks =
                self.stacks.is_some() && self.header.attrs.all.iter().any(EventAttr::copies_stacks);
            // Until the machine next changes, stack copies can be unwound in any order.
            let limit = batch.len().min(if copies_stacks {
                MAX_UNWOUND
            } else {
                usize::MAX
            });
            let change = if copies_stacks || self.kinds.is_empty() {
                (0..limit).find(changes)
            } else {
                None
            };
            let part = batch.split_off_first(change.map_or(limit, |at| at + 1));
            if part.kind(0) < record::HEADER_ATTR {
                self.declare_kinds();
            }
            let unwound = if copies_stacks {
                self.copies().unwind_all(part)?
            } else {
                Vec::new()
            };
            self.take_unwound(part, unwound)?;
        }
        Ok(())
    }

    /// Sends the events of records whose stack copies have been unwound. `unwound` has an entry for
    /// each record, or is empty if there are no copies.
    fn take_unwound(&mut self, batch: SortedBatch<'_>, mut unwound: Vec<UserPart>) -> Result<()> {
        for index in 0..batch.len() {
            if let Some(stacks) = self
                .stacks
                .as_ref()
                .filter(|_| index + PREFETCH_DISTANCE < batch.len())
            {
                stacks
                    .chains
                    .prefetch(batch.item(index + PREFETCH_DISTANCE).chain);
            }
            let item = batch.item(index);
            if item.kept == SUMMARY_ONLY {
                self.summarised_sample(item)?;
            } else if let Some(record) = batch.record(index) {
                self.admit(
                    &record,
                    unwound
                        .get_mut(index)
                        .map(std::mem::take)
                        .unwrap_or_default(),
                )?;
            }
        }
        Ok(())
    }

    /// Sends the event of a sample that has only a summary. This is the hot path.
    #[inline(always)]
    fn summarised_sample(
        &mut self,
        &RecordSummary {
            time,
            period,
            pid,
            tid,
            cpu,
            attr,
            chain,
            ..
        }: &RecordSummary,
    ) -> Result<()> {
        let Some((&kind, attr)) = self
            .kinds
            .get(attr as usize)
            .zip(self.header.attrs.all.get(attr as usize))
        else {
            self.malformed += 1;
            return Ok(());
        };
        self.machine.advance_to(time);
        let ThreadView { thread, versions } = self.machine.task(self.catalog, pid, tid);
        let stack = match &mut self.stacks {
            Some(stacks) => {
                stacks.numbered(self.catalog, &self.machine, attr, (pid, versions), chain)?
            }
            None => StackId::default(),
        };
        self.latest = time;
        let mut event = Event {
            time,
            thread,
            cpu,
            period,
            ..Event::new(kind, stack)
        };
        self.translator.set_meaning(self.catalog, &mut event);
        self.sink.event(self.catalog, &event)
    }

    fn copies(&self) -> CopyUnwinder<'_> {
        let Self {
            catalog,
            machine,
            unwinder,
            header,
            file,
            ..
        } = self;
        CopyUnwinder {
            catalog,
            machine,
            unwinder: *unwinder,
            attrs: &header.attrs,
            file: *file,
        }
    }

    /// Declares the events that have been described since the last call.
    fn declare_kinds(&mut self) {
        let header = &mut self.header;
        let catalog = &mut *self.catalog;
        if self.kinds.len() == header.attrs.all.len() {
            return;
        }
        catalog.host.name = header.host_name.clone();
        catalog.host.arch = header.arch.clone();
        catalog.host.release = header.release.clone();
        catalog.host.attach(std::mem::take(&mut header.attachments));
        for attr in &header.attrs.all[self.kinds.len()..] {
            let layout = header
                .layouts
                .get(&attr.config)
                .filter(|_| attr.source == TRACEPOINT);
            let name = attr
                .name
                .clone()
                .or(layout.map(|layout| layout.name.clone()))
                .unwrap_or_else(|| attr.standard_name());
            if [heap_calls::EVENT, heap_calls::SNAPSHOT_EVENT].contains(&&*name) {
                self.kinds.push(
                    self.heap
                        .insert(HeapCallDecoder::new(catalog, &mut self.translator))
                        .carrier,
                );
                continue;
            }
            let kind = event_kind(attr, name, layout);
            self.kinds.push(self.translator.declare(catalog, kind));
            self.machine.keeps_ended |= attr.is_bpf_output();
            self.machine.locates_data |=
                layout.is_some_and(|layout| layout.name.contains("sys_enter"));
            catalog.host.has_stack_copies |= attr.copies_stacks();
            catalog.has_times |= attr.has_times();
            catalog.frame_pointer_walk |= attr.walks_frame_pointers();
        }
        self.translator.pair_probes(catalog);
    }

    /// Handles a record, unless it must wait its turn behind a sample whose user stack is still to
    /// come.
    #[inline(never)]
    fn admit(&mut self, record: &PerfRecord<'_>, user_part: UserPart) -> Result<()> {
        if self.deferred.keeps(&self.header.attrs, record) {
            self.release(false)
        } else {
            self.handle(record, user_part)
        }
    }

    /// Handles the records that no longer wait for a deferred user stack. With `at_end`, none
    /// waits.
    fn release(&mut self, at_end: bool) -> Result<()> {
        while let Some((waiting, user_part)) = self.deferred.next_ready(at_end) {
            self.handle(
                &waiting.record(),
                if user_part.is_empty() {
                    UserPart::None
                } else {
                    UserPart::Deferred(user_part)
                },
            )?;
        }
        Ok(())
    }

    /// Acts on a record of any type, whose turn has come.
    #[inline]
    fn handle(&mut self, record: &PerfRecord<'_>, user_part: UserPart) -> Result<()> {
        let mut words = LittleEndianCursor(record.body);
        let understood = match record.kind {
            record::SAMPLE => return self.sample(record, user_part),
            record::SWITCH | record::SWITCH_CPU_WIDE | record::EXIT => {
                return self.side_band(record);
            }
            record::ATTACHMENT if record.misc == sums::MARK => return self.take_past(record.body),
            record::LOST => words
                .u64()
                .and(words.u64())
                .map(|count| self.lost[0] = self.lost[0].saturating_add(count)),
            // With `PERF_RECORD_MISC_LOST_SAMPLES_BPF`, a BPF filter dropped the samples on
            // purpose.
            record::LOST_SAMPLES if record.misc & 1 << 15 != 0 => Some(()),
            record::LOST_SAMPLES => words
                .u64()
                .map(|count| self.lost[1] = self.lost[1].saturating_add(count)),
            record::THROTTLE => {
                self.throttled += 1;
                Some(())
            }
            record::FORK => {
                self.fork(record)?;
                self.machine
                    .apply(self.catalog, record, &self.header, self.unwinder)
            }
            kind if MachineState::is_changed_by(kind) => {
                self.machine
                    .apply(self.catalog, record, &self.header, self.unwinder)
            }
            _ => {
                let known = self.header.attachments.len();
                self.header.take_record(record);
                let mut new = self.header.attachments[known..].iter();
                if let Some(subject) = new.find(|one| one.kind == AttachmentKind::Subject) {
                    self.begin_recording(subject.time)?;
                }
                Some(())
            }
        };
        self.malformed += u64::from(understood.is_none());
        self.machine.check_size()
    }

    /// Sends the events of a sample that was stored whole: one, or one for each counter that was
    /// read with it and has advanced.
    #[inline]
    fn sample(&mut self, record: &PerfRecord<'_>, user_part: UserPart) -> Result<()> {
        let attrs = &self.header.attrs;
        let parsed = attrs.owner(record).and_then(|index| {
            Some((
                *self.kinds.get(index)?,
                &attrs.all[index],
                attrs.all[index].sample(record.body)?,
            ))
        });
        let Some((kind, attr, mut sample)) = parsed else {
            self.malformed += 1;
            return Ok(());
        };
        if let Some(heap) = self.heap.as_mut().filter(|heap| heap.carrier == kind) {
            self.machine.advance_to(sample.sample_id.time);
            let context = HeapContext {
                catalog: self.catalog,
                machine: &mut self.machine,
                sink: self.sink,
            };
            return heap.take(sample.raw, sample.sample_id.time, context);
        }
        let mut record = *record;
        if attr.is_bpf_output()
            && !sample.raw.is_empty()
            && self.catalog[kind].matches_name("offcpu-time")
        {
            self.malformed += u64::from(sample.unpack_off_cpu().is_none());
            record.chain = None;
        }
        let PerfSample {
            sample_id,
            period,
            raw: payload,
            ..
        } = sample;
        if !attr.has_chains() && !payload.is_empty() {
            // An allocation's own address is in the allocator, but its payload has the caller's.
            let caller = self.catalog[kind]
                .decoder
                .as_ref()
                .and_then(|decoder| decoder.field(payload, "call_site")?.as_int());
            sample.ip = caller
                .map(|caller| (caller as u64).saturating_sub(1))
                .or(sample.ip);
        }
        // `perf record --off-cpu` writes its sums last, with placeholders for their times.
        self.latest = if sample_id.has_real_time() {
            sample_id.time
        } else {
            self.latest
        };
        self.machine.advance_to(self.latest);
        let stack = match &mut self.stacks {
            Some(stacks) => stacks.stack(
                self.catalog,
                &self.machine,
                (attr, &record),
                &sample,
                user_part,
            )?,
            None => StackId::default(),
        };
        let stack = match self.catalog.has_polled_waits && self.stacks.is_some() {
            true => findings::polled_stack(self.catalog, kind, &sample, stack)?,
            false => stack,
        };
        let thread = self
            .machine
            .thread(self.catalog, sample_id.pid, sample_id.tid);
        let mut event = Event {
            time: self.latest,
            thread,
            cpu: sample_id.cpu,
            period,
            payload,
            ..Event::new(kind, stack)
        };
        let mut emit = |mut event: Event<'_>| {
            let known_locks = self.catalog.locks.all.len();
            self.translator.set_meaning(self.catalog, &mut event);
            for lock in &mut self.catalog.locks.all[known_locks..] {
                lock.data_address = self.machine.data_address(sample_id.pid, lock.address);
            }
            self.sink.event(self.catalog, &event)
        };
        if !attr.reads_counters() || sample.counters().next().is_none() {
            return emit(event);
        }
        for (id, total) in sample.counters() {
            let last = self
                .counters
                .entry((id, if attr.is_inherited { sample_id.tid } else { 0 }))
                .or_default();
            event.period = total.saturating_sub(std::mem::replace(last, total));
            if let Some(&kind) = attrs
                .index_of(id)
                .and_then(|index| self.kinds.get(index))
                .filter(|_| event.period > 0)
            {
                emit(Event { kind, ..event })?;
            }
        }
        Ok(())
    }

    /// Sends an event for a new thread, unless perf synthesized the record for a thread that was
    /// already there. Such a record has the time 0.
    fn fork(&mut self, record: &PerfRecord<'_>) -> Result<()> {
        let mut words = LittleEndianCursor(record.body);
        let [_, Some(parent_pid), Some(child), Some(parent)] = [(); 4].map(|()| words.u32()) else {
            return Ok(());
        };
        let attrs = &self.header.attrs;
        let sample_id = attrs
            .owner(record)
            .and_then(|index| attrs.all[index].sample_id(record.body));
        let Some(SampleId {
            time: time @ 1..,
            cpu,
            ..
        }) = sample_id
        else {
            return Ok(());
        };
        let kind = self.translator.side_band_kind(self.catalog);
        let thread = self.machine.thread(self.catalog, parent_pid, parent);
        let meaning = Meaning::Fork(child.into());
        self.sink.event(
            self.catalog,
            &Event {
                time,
                thread,
                cpu,
                meaning,
                ..Event::new(kind, StackId::default())
            },
        )
    }

    /// Sends the event of a context switch or of a thread's exit.
    fn side_band(&mut self, record: &PerfRecord<'_>) -> Result<()> {
        let attrs = &self.header.attrs;
        let Some(attr) = attrs.owner(record).map(|index| &attrs.all[index]) else {
            return Ok(());
        };
        let Some(sample_id) = attr.sample_id(record.body) else {
            return Ok(());
        };
        if record.kind == record::EXIT {
            self.machine.end_thread(sample_id.pid, sample_id.tid);
            if let Some(stitcher) = self
                .stacks
                .as_mut()
                .and_then(|stacks| stacks.stitcher.as_mut())
            {
                stitcher.forget(sample_id.tid);
            }
        }
        let meaning = match (record.kind, record.misc >> 13 & 3) {
            (record::EXIT, _) => Meaning::ThreadEnd,
            (_, 0b01) => Meaning::SwitchOut(SwitchReason::Blocked),
            (_, 0b11) => Meaning::SwitchOut(SwitchReason::Preempted),
            // `trace record` ends with a return to no CPU for each thread that was still blocked.
            _ if attr.has_cpus() && sample_id.cpu == NO_CPU => Meaning::Plain,
            _ => Meaning::SwitchIn,
        };
        let kind = self.translator.side_band_kind(self.catalog);
        let thread = self
            .machine
            .thread(self.catalog, sample_id.pid, sample_id.tid);
        self.sink.event(
            self.catalog,
            &Event {
                time: sample_id.time,
                thread,
                cpu: sample_id.cpu,
                meaning,
                ..Event::new(kind, StackId::default())
            },
        )
    }
}
