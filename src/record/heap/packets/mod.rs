//! Encodes calls to the allocator as packets, which become the payloads of samples.
//! [`heap_calls`](crate::input::formats::perf::heap_calls) reads them, and documents the layout.

mod interim;
mod segments;
#[cfg(feature = "zstd")]
mod stream;
#[cfg(test)]
mod tests;

use flate2::{Compress, Compression, FlushCompress, Status};

pub use segments::SegmentTables;

use super::protocol::function;
use crate::input::formats::perf::heap_calls::storage::{self, DEFLATED, PLAIN, WAIT_UNIT};
use crate::input::formats::perf::heap_calls::{VERSION, step};
use crate::input::formats::perf::heap_numbers::put;
use crate::input::formats::perf::heap_scan::{holder, reachability};
use crate::model::{Holder, PageAccount, PinningBlocks, Reachability, SiteId};
use crate::record::records::TaskId;

/// A packet is full at this size, which leaves room for the deepest stack.
const FULL_BYTES: usize = 36 << 10;
/// A smaller packet is not worth compressing.
const LARGE_BYTES: usize = 1 << 10;
/// How many times a new stack's bytes count again in the work of a packet.
const NEW_STACK_WORK: usize = 4;
/// Times are rounded down to a tick, so that most calls need no time of their own. A tick is the
/// recording's age divided by this, but at least a [`WAIT_UNIT`] and at most [`MAX_TICK_NS`].
const TICKS_OF_AGE: u64 = 256;
const MAX_TICK_NS: u64 = 1_000_000;

/// An allocation site: what a group of identical allocations have in common.
#[derive(Clone, Copy, Default)]
pub struct PacketSite {
    /// The number that [`PacketEncoder::add_stack`] gave.
    pub stack: u32,
    /// One of [`function`].
    pub function: u8,
    /// The base-2 logarithm of the requested alignment, or 0.
    pub alignment: u8,
    pub requested: u64,
    /// The usable size, as `malloc_usable_size` gives it, or 0 if it is unknown.
    pub usable: u64,
    /// The bytes that `realloc` copied into each block.
    pub copied: u64,
}

/// Builds one packet at a time. A packet is a list of steps, such as "allocate at site 3".
pub struct PacketEncoder {
    interval: u64,
    /// The encoded steps of the unfinished packet.
    steps: Vec<u8>,
    /// Its waits, as [`storage::with_waits`] takes them, and the length of `steps` at the last.
    waits: Vec<u8>,
    waited_at: usize,
    /// The time of the first packet.
    origin: Option<u64>,
    /// The time of the first step in `steps`.
    start: u64,
    /// The time that the steps have advanced to.
    time: u64,
    /// The thread that the latest steps belong to.
    thread: Option<TaskId>,
    /// How many stacks have been defined, which is the number of the next. Sites are numbered
    /// likewise.
    stacks: u32,
    sites: u32,
    compressor: Compress,
    /// Present if a packet may depend on those before it.
    #[cfg(feature = "zstd")]
    stream: Option<stream::StepStream>,
    /// The packets that are finished, and have not been taken.
    finished: Vec<Packet>,
    /// The process that the latest steps are about, if they have no thread.
    process: Option<u32>,
    /// Present in a recording of fixed size.
    segments: Option<SegmentTables>,
    /// The bytes of the stacks that the unfinished packet is the first to define.
    new_stack_bytes: usize,
}

pub struct Packet {
    /// The time of its first step.
    pub time: u64,
    pub bytes: Vec<u8>,
    /// The size of its steps before compression, in which a new stack counts several times. That
    /// is about the work that it is to read and to sum.
    pub work: u64,
}

impl PacketEncoder {
    /// An encoder that compresses each packet alone.
    pub fn new(interval: u64) -> Self {
        Self {
            interval,
            steps: Vec::new(),
            waits: Vec::new(),
            waited_at: 0,
            origin: None,
            start: 0,
            time: 0,
            thread: None,
            stacks: 0,
            sites: 0,
            compressor: Compress::new(Compression::fast(), false),
            #[cfg(feature = "zstd")]
            stream: None,
            finished: Vec::new(),
            process: None,
            segments: None,
            new_stack_bytes: 0,
        }
    }

    /// An encoder for a log of calls, which compresses the packets of a segment together.
    pub fn of_log(interval: u64) -> Self {
        Self {
            #[cfg(feature = "zstd")]
            stream: Some(stream::StepStream::default()),
            ..Self::new(interval)
        }
    }

    pub fn use_segments(&mut self) {
        self.segments = Some(SegmentTables::default());
    }

    /// Numbers stacks and sites anew from the next packet on. All packets must have been taken.
    pub fn end_segment(&mut self) -> Option<&mut SegmentTables> {
        let tables = self.segments.as_mut()?;
        tables.end_segment();
        (self.stacks, self.sites) = (0, 0);
        #[cfg(feature = "zstd")]
        self.stream.iter_mut().for_each(stream::StepStream::restart);
        Some(tables)
    }

    /// The bytes of the unfinished packet.
    #[inline]
    fn len(&self) -> usize {
        self.steps.len() + self.waits.len()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len() >= FULL_BYTES || !self.finished.is_empty()
    }

    /// Whether there is an unfinished packet that began after `time`.
    pub fn began_after(&self, time: u64) -> bool {
        !self.steps.is_empty() && self.start > time
    }

    /// The time of the unfinished packet's first step.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// Advances the clock between two packets, so that no later step gets a time before `time`.
    /// Returns the clock's time, which may be later.
    pub fn pass(&mut self, time: u64) -> u64 {
        self.time = self.time.max(time);
        self.time
    }

    /// Sets the thread and the time of the steps that follow.
    #[inline]
    pub fn enter(&mut self, thread: TaskId, time: u64) {
        if self.steps.is_empty() {
            self.start = self.pass(time);
            if self.segments.as_mut().is_some_and(SegmentTables::begins) {
                self.step(step::RESTART, &[]);
            }
        } else if time.saturating_sub(self.time) >= WAIT_UNIT {
            self.tick(time);
        }
        if self.thread != Some(thread) {
            self.thread = Some(thread);
            self.step(step::THREAD, &[thread.pid.into(), thread.tid.into()]);
        }
    }

    /// Lets the time pass until about `time`, if that is at least a tick away.
    fn tick(&mut self, time: u64) {
        let age = self.time - *self.origin.get_or_insert(self.start);
        if time - self.time >= (age / TICKS_OF_AGE).min(MAX_TICK_NS) {
            let units = (time - self.time) / WAIT_UNIT;
            put(&mut self.waits, (self.steps.len() - self.waited_at) as u64);
            put(&mut self.waits, units);
            self.waited_at = self.steps.len();
            self.time += units * WAIT_UNIT;
        }
    }

    /// Sets the process that the steps which follow are about, and their exact time.
    pub fn enter_process(&mut self, pid: u32, time: u64) -> &mut Self {
        self.make_room();
        if self.steps.is_empty() {
            self.start = self.pass(time);
        } else if time > self.time {
            put(&mut self.steps, (time - self.time) << 2 | step::WAIT);
            self.time = time;
        }
        if self.process.replace(pid) != Some(pid) {
            self.step(step::PROCESS, &[pid.into()]);
        }
        self
    }

    /// Goes on in a new packet, with the same thread and time, if this one is full.
    fn make_room(&mut self) {
        if self.len() >= FULL_BYTES {
            let thread = self.thread;
            self.finish_packet();
            thread
                .into_iter()
                .for_each(|thread| self.enter(thread, self.time));
        }
    }

    fn step(&mut self, code: u64, numbers: &[u64]) {
        put(&mut self.steps, code << 2 | step::OTHER);
        numbers
            .iter()
            .for_each(|&number| put(&mut self.steps, number));
    }

    #[inline(always)]
    pub fn allocate(&mut self, site: u32) {
        let site = self.local_site(site);
        put(&mut self.steps, u64::from(site) << 2 | step::ALLOCATE);
    }

    /// Defines a stack, and returns its number. Each address is stored as a zigzag-encoded
    /// difference from the one before.
    pub fn add_stack(&mut self, frames: &[u64], is_truncated: bool) -> u32 {
        let start = self.steps.len();
        self.step(step::STACK, &[is_truncated.into(), frames.len() as u64]);
        let mut last = 0;
        for &frame in frames {
            let change = frame.wrapping_sub(last) as i64;
            put(&mut self.steps, (change << 1 ^ change >> 63) as u64);
            last = frame;
        }
        self.number_stack(start)
    }

    /// Numbers the stack whose definition is in the steps from `start` on. With segments, that is
    /// put by until it is needed.
    fn number_stack(&mut self, start: usize) -> u32 {
        if let Some(tables) = &mut self.segments {
            self.new_stack_bytes += self.steps.len() - start;
            return tables.add_stack(self.steps.split_off(start).into());
        }
        self.stacks += 1;
        self.stacks - 1
    }

    /// Defines an allocation site, and returns its number.
    pub fn add_site(&mut self, site: PacketSite) -> u32 {
        match &mut self.segments {
            Some(tables) => tables.add_site(site, self.thread.unwrap_or_default().tid, None),
            None => self.define_site(site),
        }
    }

    fn define_site(&mut self, site: PacketSite) -> u32 {
        self.step(
            step::SITE,
            &[
                site.stack.into(),
                site.function.into(),
                site.alignment.into(),
                site.requested,
                site.usable,
            ],
        );
        if site.function == function::REALLOC {
            put(&mut self.steps, site.copied);
        }
        self.sites += 1;
        self.sites - 1
    }

    /// Defines a stack of one frame that is called `name`, and returns its number.
    pub fn add_name(&mut self, name: &str) -> u32 {
        let start = self.steps.len();
        self.step(step::NAME, &[]);
        self.put_name(name);
        self.number_stack(start)
    }

    /// Defines the site of `count` blocks that a walk of the heap found, and returns its number.
    pub fn add_found(&mut self, stack: u32, size: u64, count: u64) -> u32 {
        let stack = self.local_stack(stack);
        self.step(step::FOUND, &[stack.into(), size, count]);
        let number = self.sites;
        self.sites += 1;
        // Only the scan that found it refers to it, and a scan is within one segment.
        let tables = self.segments.as_mut();
        tables.map_or(number, |tables| {
            tables.add_site(PacketSite::default(), 0, Some(number))
        })
    }

    fn put_name(&mut self, name: &str) {
        /// It must fit in a packet, and the names of Rust's statics can be very long.
        const MAX_NAME_BYTES: usize = 4 << 10;
        let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
        put(&mut self.steps, name.len() as u64);
        self.steps.extend_from_slice(name.as_bytes());
    }

    pub fn end_process(&mut self) {
        self.step(step::PROCESS_END, &[]);
    }

    /// Begins the results of a scan of the current process. Its holders are numbered from 0.
    pub fn begin_scan(&mut self) {
        self.step(step::SCAN, &[]);
    }

    /// Defines the next holder of the scan. `stack` is the number of its stack, if it has one.
    pub fn add_holder<S>(&mut self, added: &Holder<S>, stack: Option<u32>) {
        let (code, holders, name): (_, &[_], _) = match added {
            Holder::Variable(name) => (holder::VARIABLE, &[], Some(name)),
            Holder::Globals(name) => (holder::GLOBALS, &[], Some(name)),
            Holder::OtherMemory(name) => (holder::OTHER_MEMORY, &[], Some(name)),
            Holder::ThreadStack(_) => (holder::THREAD_STACK, &[], None),
            Holder::ThreadLocals => (holder::THREAD_LOCALS, &[], None),
            Holder::Mapping(_) => (holder::MAPPING, &[], None),
            Holder::SeveralRoots(roots) => (holder::SEVERAL_ROOTS, roots, None),
            Holder::Blocks {
                parent,
                stack: Some(_),
            } => (holder::BLOCKS, &[*parent], None),
            Holder::Blocks {
                parent,
                stack: None,
            } => (holder::INHERITED_BLOCKS, &[*parent], None),
        };
        let stack = stack.map(|stack| self.local_stack(stack));
        self.step(step::HOLDER, &[code]);
        for number in holders.iter().map(|id| id.0).chain(stack) {
            put(&mut self.steps, number.into());
        }
        name.into_iter().for_each(|name| self.put_name(name));
    }

    /// Says what the scan found of the newest `count` live blocks of `site` that it has not
    /// mentioned yet. A site in `found` has its number in the recording too.
    pub fn add_scanned(&mut self, site: u32, count: u64, found: Reachability) {
        let (code, other) = match found {
            Reachability::Held(holder) => (reachability::HELD, holder.0),
            Reachability::Lost => (reachability::LOST, 0),
            Reachability::IndirectlyLost(SiteId(head)) => {
                (reachability::INDIRECTLY_LOST, self.local_site(head))
            }
        };
        let site = self.local_site(site);
        self.step(step::SCANNED, &[site.into(), count, code, other.into()]);
    }

    /// Adds an account of the current process, without its pins.
    pub fn add_account(&mut self, account: &PageAccount) {
        let heading = [
            account.is_teardown.into(),
            account.allocator.map_or(0, |model| 1 + model as u64),
            account.arena_excess,
            account.parts.0.len() as u64,
        ];
        self.step(step::ACCOUNT, &[&heading[..], &account.parts.0].concat());
    }

    /// Adds to the latest account. The site of `pin` has its number in the recording.
    pub fn add_pin(&mut self, pin: &PinningBlocks) {
        let site = self.local_site(pin.site.0);
        self.step(step::PIN, &[site.into(), pin.blocks, pin.bytes]);
    }

    /// Finishes the packet, and returns all that have not been taken.
    pub fn take(&mut self) -> impl Iterator<Item = Packet> {
        self.finish_packet();
        self.finished.drain(..)
    }

    fn finish_packet(&mut self) {
        if self.steps.is_empty() {
            return;
        }
        let (storage, body) = self.streamed().unwrap_or_else(|| self.stored_alone());
        let mut bytes = Vec::with_capacity(body.len() + 16);
        for number in [VERSION, self.interval, storage, body.len() as u64] {
            put(&mut bytes, number);
        }
        bytes.extend_from_slice(&body);
        self.finished.push(Packet {
            time: self.start,
            bytes,
            work: (self.len() + NEW_STACK_WORK * std::mem::take(&mut self.new_stack_bytes)) as u64,
        });
        self.origin.get_or_insert(self.start);
        self.steps.clear();
        self.waits.clear();
        (self.thread, self.process, self.waited_at) = (None, None, 0);
    }

    /// How the packet is stored as a part of the stream, and its body. `None` if it cannot be.
    fn streamed(&mut self) -> Option<(u64, Vec<u8>)> {
        #[cfg(feature = "zstd")]
        if let Some(stream) = &mut self.stream {
            let mut body = Vec::new();
            put(&mut body, self.waits.len() as u64);
            body.extend_from_slice(&self.waits);
            return Some((stream.compress(&self.steps, &mut body).ok()?, body));
        }
        None
    }

    /// How the packet is stored without any other, and its body.
    fn stored_alone(&mut self) -> (u64, Vec<u8>) {
        let steps = storage::with_waits(&self.steps, &self.waits).ok();
        let steps = steps.expect("each wait lies among the steps");
        if steps.len() >= LARGE_BYTES {
            // A smaller saving is not worth the time that every reader would take to inflate it.
            let mut deflated = Vec::with_capacity(steps.len() - steps.len() / 16);
            self.compressor.reset();
            let compressor = &mut self.compressor;
            let status = compressor.compress_vec(&steps, &mut deflated, FlushCompress::Finish);
            if matches!(status, Ok(Status::StreamEnd)) {
                return (DEFLATED, deflated);
            }
        }
        (PLAIN, steps)
    }
}
