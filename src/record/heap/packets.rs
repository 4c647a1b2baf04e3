//! Packs calls to the allocator into the payloads of samples. `input::perf::heap_calls` reads them, and gives the layout.

use flate2::{Compress, Compression, FlushCompress, Status};

use crate::input::formats::perf::heap_calls::{DEFLATED, PLAIN, VERSION, step};
use crate::record::records::Task;

/// A packet is full at this size, which leaves room for the deepest stack.
const FULL_BYTES: usize = 36 << 10;
/// A smaller packet is not worth compressing.
const LARGE_BYTES: usize = 1 << 10;
/// Times are kept to within this, so that calls come in runs.
const TICK_NS: u64 = 10_000;

/// Allocations that are alike.
#[derive(Clone, Copy)]
pub struct Site {
    pub stack: u32,
    pub function: u8,
    pub alignment: u8,
    pub requested: u64,
    pub given: u64,
}

pub struct Packets {
    interval: u64,
    steps: Vec<u8>,
    /// The time of the first step in `steps`, and that which they have come to.
    start: u64,
    time: u64,
    thread: Option<Task>,
    stacks: u32,
    sites: u32,
    compressor: Compress,
    packet: Vec<u8>,
}

#[inline]
fn put(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

impl Packets {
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
            packet: Vec::new(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.steps.len() >= FULL_BYTES
    }

    /// The time that the packet in the making will have.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// No later step is taken to be earlier than this.
    pub fn pass(&mut self, time: u64) {
        self.time = self.time.max(time);
    }

    /// Says who takes the next steps, and when.
    #[inline]
    pub fn enter(&mut self, thread: Task, time: u64) {
        if self.steps.is_empty() {
            self.pass(time);
            self.start = self.time;
        } else if time.saturating_sub(self.time) >= TICK_NS {
            put(&mut self.steps, (time - self.time) << 2 | step::WAIT);
            self.time = time;
        }
        if self.thread != Some(thread) {
            self.thread = Some(thread);
            self.step(step::THREAD, &[thread.pid.into(), thread.tid.into()]);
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
        put(&mut self.steps, u64::from(site) << 2 | step::ALLOCATE);
    }

    #[inline]
    pub fn free(&mut self, site: u32) {
        put(&mut self.steps, u64::from(site) << 2 | step::FREE);
    }

    /// Returns its number.
    pub fn add_stack(&mut self, frames: &[u64], is_cut: bool) -> u32 {
        self.step(step::STACK, &[is_cut.into(), frames.len() as u64]);
        let mut last = 0;
        for &frame in frames {
            let change = frame.wrapping_sub(last) as i64;
            put(&mut self.steps, (change << 1 ^ change >> 63) as u64);
            last = frame;
        }
        self.stacks += 1;
        self.stacks - 1
    }

    /// Returns its number.
    pub fn add_site(&mut self, site: Site) -> u32 {
        self.step(
            step::SITE,
            &[
                site.stack.into(),
                site.function.into(),
                site.alignment.into(),
                site.requested,
                site.given,
            ],
        );
        self.sites += 1;
        self.sites - 1
    }

    pub fn end_process(&mut self) {
        self.step(step::PROCESS_END, &[]);
    }

    /// The payload that holds the steps since the last call, if there are any.
    pub fn take(&mut self) -> Option<&[u8]> {
        if self.steps.is_empty() {
            return None;
        }
        let mut deflated = Vec::new();
        let is_deflated = self.steps.len() >= LARGE_BYTES && {
            deflated.reserve(self.steps.len());
            self.compressor.reset();
            matches!(
                self.compressor
                    .compress_vec(&self.steps, &mut deflated, FlushCompress::Finish),
                Ok(Status::StreamEnd)
            )
        };
        let body = if is_deflated { &deflated } else { &self.steps };
        self.packet.clear();
        for number in [
            VERSION,
            self.interval,
            if is_deflated { DEFLATED } else { PLAIN },
            body.len() as u64,
        ] {
            put(&mut self.packet, number);
        }
        self.packet.extend_from_slice(body);
        self.steps.clear();
        self.thread = None;
        Some(&self.packet)
    }
}
