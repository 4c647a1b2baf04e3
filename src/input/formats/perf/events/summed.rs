//! What reading by ranges asks of the builder: to take single records, and to send sums of samples.

use super::EventBuilder;
use crate::diagnostics::Result;
use crate::input::Unwind;
use crate::input::formats::perf::layout::attr::EventAttrs;
use crate::input::formats::perf::layout::record;
use crate::input::formats::perf::layout::words::PerfRecord;
use crate::input::formats::perf::machine::MachineState;
use crate::input::formats::perf::stacks::truncation::TruncationCounts;
use crate::input::formats::perf::stacks::user_part::UserPart;
use crate::model::{
    Catalog, Event, Frame, FrameId, Interner, KindId, ModuleId, Sink, StackId, Stacks, Summing,
    ThreadId,
};

/// What the workers need to know of the recording and of the sink.
#[derive(Clone, Copy)]
pub struct SummingContext<'a> {
    pub catalog: &'a Catalog,
    pub unwinder: &'a dyn Unwind,
    pub attrs: &'a EventAttrs,
    pub summing: Summing,
    pub wants_stacks: bool,
    pub reduces_addresses: bool,
}

/// Some plain samples that the sink does not tell apart.
pub struct SampleSum {
    /// The index of their event among the attributes.
    pub attr: u32,
    pub thread: ThreadId,
    pub cpu: u32,
    pub stack: StackId,
    /// The time of the first.
    pub time: u64,
    pub count: u64,
    pub period: u64,
}

/// The catalog's frames and stacks, to which another thread can add while sums are sent.
pub struct BorrowedCode<'a> {
    machine: &'a MachineState,
    frames: Interner<Frame>,
    pub stacks: Stacks<FrameId>,
}

impl BorrowedCode<'_> {
    pub fn frame(&mut self, module: ModuleId, address: u64) -> FrameId {
        let frame = self.machine.named(Frame::Address { module, address });
        FrameId(self.frames.intern(frame))
    }
}

pub struct SumSender<'a> {
    catalog: &'a mut Catalog,
    sink: &'a mut dyn Sink,
    /// Indexed like the attributes.
    kinds: &'a [KindId],
    /// The count of all the recording's events.
    events: &'a mut u64,
}

impl SumSender<'_> {
    #[inline]
    pub fn send(&mut self, sum: SampleSum) -> Result<()> {
        *self.events += sum.count;
        let event = Event {
            time: sum.time,
            thread: sum.thread,
            cpu: sum.cpu,
            count: sum.count,
            period: sum.period,
            ..Event::new(self.kinds[sum.attr as usize], sum.stack)
        };
        self.sink.event(self.catalog, &event)
    }

    pub fn finish(self, code: BorrowedCode<'_>) {
        self.catalog.frames = code.frames;
        self.catalog.stacks = code.stacks;
    }
}

impl EventBuilder<'_> {
    /// Sends the events of the next record in time order.
    pub fn take_record(&mut self, record: &PerfRecord<'_>) -> Result<()> {
        if record.kind < record::HEADER_ATTR {
            self.declare_kinds();
        }
        let user_part = match self.stacks {
            Some(_) => self.copies().unwind_whole(record),
            None => UserPart::None,
        };
        self.handle(record, user_part)
    }

    /// Notes that a thread has a sample at `time` that will come in a sum, and returns the thread.
    pub fn expect_sums(&mut self, pid: u32, tid: u32, time: u64) -> Result<ThreadId> {
        self.declare_kinds();
        self.latest = time;
        self.sink.expect_sums(self.catalog, time)?;
        Ok(self.thread(pid, tid))
    }

    pub fn machine(&self) -> &MachineState {
        &self.machine
    }

    pub fn thread(&mut self, pid: u32, tid: u32) -> ThreadId {
        self.machine.thread(self.catalog, pid, tid)
    }

    /// Whether the sink needs the stacks of each thread, by its id.
    pub fn wanted_threads(&self) -> Vec<bool> {
        let threads = (0..self.catalog.threads.len() as u32).map(ThreadId);
        let is_wanted = |thread| self.sink.wants_thread(self.catalog, thread);
        threads.map(is_wanted).collect()
    }

    /// It is `None` if the sink takes no sums.
    pub fn summing_context(&mut self) -> Option<SummingContext<'_>> {
        // Binaries are found with the help of these.
        let attachments = std::mem::take(&mut self.header.attachments);
        self.catalog.host.attach(attachments);
        Some(SummingContext {
            catalog: self.catalog,
            unwinder: self.unwinder,
            attrs: &self.header.attrs,
            summing: self.sink.summing()?,
            wants_stacks: self.stacks.is_some(),
            reduces_addresses: self.unwinder.reduces_addresses(),
        })
    }

    /// Takes the frames and the stacks out of the catalog, until [`SumSender::finish`] puts them back.
    pub fn sum_sender(&mut self) -> (BorrowedCode<'_>, SumSender<'_>) {
        let code = BorrowedCode {
            machine: &self.machine,
            frames: std::mem::take(&mut self.catalog.frames),
            stacks: std::mem::take(&mut self.catalog.stacks),
        };
        let sender = SumSender {
            catalog: self.catalog,
            sink: self.sink,
            kinds: &self.kinds,
            events: &mut self.translator.events,
        };
        (code, sender)
    }

    /// Adds what the workers found wrong with their samples.
    pub fn count_summed(&mut self, truncations: &TruncationCounts, malformed: u64) {
        self.malformed += malformed;
        if let Some(stacks) = &mut self.stacks {
            stacks.truncations.add(truncations);
        }
    }
}
