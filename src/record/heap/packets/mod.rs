//! Encodes calls to the allocator as packets, which become the payloads of samples.
//! [`heap_calls`](crate::input::formats::perf::heap_calls) reads them, and documents the layout.

mod interim;
mod segments;

use flate2::{Compress, Compression, FlushCompress, Status};

pub use segments::SegmentTables;

use super::protocol::function;
use crate::input::formats::perf::heap_calls::{DEFLATED, PLAIN, VERSION, step};
use crate::input::formats::perf::heap_scan::{holder, reachability};
use crate::model::{Holder, PageAccount, PinningBlocks, Reachability, SiteId};
use crate::record::records::TaskId;

/// A packet is full at this size, which leaves room for the deepest stack.
const FULL_BYTES: usize = 36 << 10;
/// A smaller packet is not worth compressing.
const LARGE_BYTES: usize = 1 << 10;
/// How many times a new stack's bytes count again in the work of a packet.
const NEW_STACK_WORK: usize = 4;
/// Times are rounded to this many nanoseconds, so that most calls need no time of their own.
const TICK_NS: u64 = 10_000;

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

/// Appends `number` as a LEB128 varint.
#[inline]
pub fn put(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

impl PacketEncoder {
    pub fn new(interval: u64) -> Self {
        Self {
            interval,
            steps: Vec::new(),
            start: 0,
            time: 0,
            thread: None,
            stacks: 0,
            sites: 0,
            compressor: Compress::new(Compression::fast(), false),
            finished: Vec::new(),
            process: None,
            segments: None,
            new_stack_bytes: 0,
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
        Some(tables)
    }

    pub fn is_full(&self) -> bool {
        self.steps.len() >= FULL_BYTES || !self.finished.is_empty()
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
        } else if time.saturating_sub(self.time) >= TICK_NS {
            put(&mut self.steps, (time - self.time) << 2 | step::WAIT);
            self.time = time;
        }
        if self.thread != Some(thread) {
            self.thread = Some(thread);
            self.step(step::THREAD, &[thread.pid.into(), thread.tid.into()]);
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
        if self.steps.len() >= FULL_BYTES {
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

    #[inline]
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
        let mut deflated = Vec::new();
        let is_deflated = self.steps.len() >= LARGE_BYTES && {
            // A smaller saving is not worth the time that every reader would take to inflate it.
            deflated.reserve_exact(self.steps.len() - self.steps.len() / 16);
            self.compressor.reset();
            matches!(
                self.compressor
                    .compress_vec(&self.steps, &mut deflated, FlushCompress::Finish),
                Ok(Status::StreamEnd)
            )
        };
        let body = if is_deflated { &deflated } else { &self.steps };
        let mut bytes = Vec::with_capacity(body.len() + 16);
        for number in [
            VERSION,
            self.interval,
            if is_deflated { DEFLATED } else { PLAIN },
            body.len() as u64,
        ] {
            put(&mut bytes, number);
        }
        bytes.extend_from_slice(body);
        self.finished.push(Packet {
            time: self.start,
            bytes,
            work: (self.steps.len() + NEW_STACK_WORK * std::mem::take(&mut self.new_stack_bytes))
                as u64,
        });
        self.steps.clear();
        (self.thread, self.process) = (None, None);
    }
}
