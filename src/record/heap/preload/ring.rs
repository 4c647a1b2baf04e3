//! The writing end of the heap ring, inside a recorded process.
//!
//! [`RingSender::put`] reserves, fills and publishes one slot. `protocol/mod.rs` explains those
//! steps and the reader's part in them, with an example.

use core::arch::asm;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use crate::protocol::{
    HeapRing, RingSlot, SENT_STACK_SETS, SLOTS, SlotTag, TOKEN_BYTES, WriterId, kind,
};
use crate::system::{
    self, MADV_DONTDUMP, MADV_WIPEONFORK, MAP_SHARED, PROT_READ, PROT_WRITE, RawFile,
};
use crate::{STATE, sandbox, thread};

/// How long a waiting thread sleeps between checks on the recorder.
const POLL_INTERVAL_NS: u64 = 200_000;
/// How far ahead of its own slot a writer prefetches.
const PREFETCHED_SLOTS: u64 = 16;

/// The state that a forked child must not inherit. The kernel zeroes it in the child
/// (`MADV_WIPEONFORK`), however that was forked, which is how a child knows that it is a new
/// process.
#[repr(C, align(4096))]
pub struct ProcessState {
    /// Its [`WriterId`], or 0 until it first writes. The recorder reads this to learn which process
    /// a writer is.
    pub writer: AtomicU64,
    /// The bytes that it has in static variables and has mapped itself.
    pub own_bytes: AtomicU64,
    /// While a thread waits for its process to be scanned, one more than the
    /// [answer](HeapRing::answer) from before it asked. Otherwise 0.
    pub ending: AtomicU32,
    /// Whether it is in `daemon`, where the parent exits without a call that can be hooked.
    pub is_daemonizing: AtomicBool,
    /// A two-way set-associative cache of the hashes of stacks that have been sent. A stack that is
    /// evicted is sent again.
    pub stacks: [[AtomicU64; 2]; SENT_STACK_SETS],
}

pub static PROCESS: ProcessState = ProcessState {
    writer: AtomicU64::new(0),
    own_bytes: AtomicU64::new(0),
    ending: AtomicU32::new(0),
    is_daemonizing: AtomicBool::new(false),
    stacks: [const { [const { AtomicU64::new(0) }; 2] }; SENT_STACK_SETS],
};

/// The ring's token, as it was when the ring was opened.
static TOKEN: [AtomicU64; TOKEN_BYTES / 8] = [const { AtomicU64::new(0) }; _];

/// Maps the ring that `setup`, the value of the protocol's variable, names.
pub fn open(setup: &[u8]) -> Option<&'static HeapRing> {
    let mut parts = setup.split(|&byte| byte == b':');
    let token: [u8; TOKEN_BYTES] = parts.next()?.try_into().ok()?;
    let mut files = parts.filter_map(|path| RawFile::open(&[path], RawFile::READ_WRITE).ok());
    let file = files.find(|file| file.start() == Some(token))?;
    // SAFETY: the advice is about our own memory. The mapping is new and is never unmapped, the
    // file with the token is as large as a ring, and a ring holds only atomic numbers.
    let ring = unsafe {
        system::call(
            system::MADVISE,
            [
                &raw const PROCESS as usize,
                size_of::<ProcessState>(),
                MADV_WIPEONFORK,
            ],
        )
        .ok()?;
        let address = system::call(
            system::MMAP,
            [
                0,
                size_of::<HeapRing>(),
                PROT_READ | PROT_WRITE,
                MAP_SHARED,
                file.0,
                0,
            ],
        )
        .ok()?;
        system::call(
            system::MADVISE,
            [address, size_of::<HeapRing>(), MADV_DONTDUMP],
        )
        .ok();
        &*(address as *const HeapRing)
    };
    TOKEN
        .iter()
        .zip(token.as_chunks().0)
        .for_each(|(word, &bytes)| word.store(u64::from_ne_bytes(bytes), Ordering::Relaxed));
    let interval = ring.interval.load(Ordering::Relaxed);
    STATE.interval.store(interval, Ordering::Relaxed);
    let address = core::ptr::from_ref(ring) as usize;
    STATE.ring.store(address, Ordering::Release);
    Some(ring)
}

/// Whether `setup`, a value of the protocol's variable, is that of our ring.
pub fn is_named_by(setup: &[u8]) -> bool {
    setup.starts_with(
        TOKEN
            .each_ref()
            .map(|word| word.load(Ordering::Relaxed).to_ne_bytes())
            .as_flattened(),
    )
}

/// Whether the recorder still reads.
pub fn is_open() -> bool {
    mapped().is_some_and(|ring| !ring.is_closed())
}

/// Whether the recorder has no perf events, and so learns of processes from `/proc` alone.
pub fn polls_procfs() -> bool {
    mapped().is_some_and(|ring| ring.polls_procfs.load(Ordering::Relaxed) != 0)
}

/// Whether the recorder scans each process for pointers as that ends.
pub fn is_scanned() -> bool {
    mapped().is_some_and(|ring| ring.scans.load(Ordering::Relaxed) != 0)
}

/// Keeps the programs that start from now on from installing a handler of SIGINT.
pub fn stop_delaying_interrupts() {
    if let Some(ring) = mapped() {
        ring.delays_interrupts.store(0, Ordering::Relaxed);
    }
}

/// The mean bytes between samples, or 0 if every call is recorded.
#[inline(always)]
pub fn interval() -> u64 {
    STATE.interval.load(Ordering::Relaxed)
}

#[inline(always)]
fn mapped() -> Option<&'static HeapRing> {
    // SAFETY: that is 0 or the address of the ring, which may be replaced but is never unmapped.
    let ring = unsafe { (STATE.ring.load(Ordering::Acquire) as *const HeapRing).as_ref() };
    ring.filter(|ring| ring.is_recording.load(Ordering::Relaxed) != 0)
}

/// A handle for writing to the ring as this process.
#[derive(Clone, Copy)]
pub struct RingSender {
    pub ring: &'static HeapRing,
    pub writer: WriterId,
}

/// The sender of a process that has written before. A process that has not has no recorded block to
/// free.
#[inline(always)]
pub fn existing_sender() -> Option<RingSender> {
    let writer = WriterId(PROCESS.writer.load(Ordering::Relaxed));
    mapped()
        .filter(|_| writer.0 != 0)
        .map(|ring| RingSender { ring, writer })
}

/// This process's sender, which takes a writer number on first use. `None` if nothing is recorded.
#[inline(always)]
pub fn sender() -> Option<RingSender> {
    #[cold]
    fn take_number() -> Option<RingSender> {
        let number = (mapped()?.processes.0.fetch_add(1, Ordering::Relaxed) as u32).wrapping_add(1);
        let writer = WriterId::new(number, STATE.latest_number.load(Ordering::Relaxed) as u32);
        if PROCESS
            .writer
            .compare_exchange(0, writer.0, Ordering::Relaxed, Ordering::Relaxed)
            .is_ok()
        {
            STATE.latest_number.store(number.into(), Ordering::Relaxed);
        }
        existing_sender()
    }
    existing_sender().or_else(take_number)
}

impl RingSender {
    /// Writes one entry, and returns false if the ring stayed full. It holds no lock, so a signal
    /// handler may interrupt it and write too.
    #[inline(always)]
    pub fn put(self, tag: SlotTag, words: [u64; 4]) -> bool {
        let ring = self.ring;
        let (position, cycles) = loop {
            let head = ring.head.0.load(Ordering::Relaxed);
            let tail = ring.tail.0.load(Ordering::Acquire);
            if head >= tail.wrapping_add(SLOTS) {
                if self.wait_for_recorder(tail, || false) {
                    continue;
                }
                return false;
            }
            // Read the bit before reserving, since the recorder may clear it as soon as `head` has
            // passed this position.
            let is_skipped = ring.is_skipped(head);
            // Read the time before reserving too. The recorder stops at the first entry that is too
            // new, so a later time here could hold up earlier calls in the slots after this one.
            // Every call reads the counter, although that is slow. Reusing the previous call's time
            // would give a wrong lifetime whenever the thread has paused in between.
            let cycles = sandbox::cycles(ring);
            let moved = ring.head.0.compare_exchange_weak(
                head,
                head + 1,
                Ordering::AcqRel,
                Ordering::Relaxed,
            );
            if moved.is_ok() && !is_skipped {
                break (head, cycles);
            }
        };
        claim_cache_line(ring.slot(position.wrapping_add(PREFETCHED_SLOTS)));
        let slot = ring.slot(position);
        slot.writer.store(self.writer.0, Ordering::Relaxed);
        slot.cycles.store(cycles, Ordering::Relaxed);
        slot.words
            .iter()
            .zip(words)
            .for_each(|(place, word)| place.store(word, Ordering::Relaxed));
        slot.tag.store(
            SlotTag {
                tid: thread::id(),
                ..tag
            }
            .pack(position),
            Ordering::Release,
        );
        true
    }

    /// Writes an entry like [`put`](Self::put), and counts it as a lost call if it is dropped.
    #[inline(always)]
    pub fn put_call(self, tag: SlotTag, words: [u64; 4]) -> bool {
        let is_put = self.put(tag, words);
        if !is_put && mapped().is_some() {
            self.ring.dropped.0.fetch_add(1, Ordering::Relaxed);
        }
        is_put
    }

    /// Waits until the recorder has moved on from `tail`, has shown that it is only busy, or
    /// `is_done`. Returns false if it has stalled, is gone, or wants no more calls.
    #[cold]
    fn wait_for_recorder(self, tail: u64, is_done: impl Fn() -> bool) -> bool {
        let ring = self.ring;
        let timeout = ring.stall_timeout.load(Ordering::Relaxed);
        let heartbeat = ring.heartbeat.0.load(Ordering::Relaxed);
        for _ in 0..timeout / POLL_INTERVAL_NS {
            if ring.is_closed() {
                STATE.ring.store(0, Ordering::Release);
            }
            if mapped().is_none() {
                return false;
            }
            if ring.tail.0.load(Ordering::Acquire) != tail
                || ring.heartbeat.0.load(Ordering::Relaxed) != heartbeat
                || is_done()
            {
                return true;
            }
            if ring.stalled_at.0.load(Ordering::Relaxed) == tail.wrapping_add(1) {
                return false;
            }
            pause();
        }
        ring.stalled_at
            .0
            .store(tail.wrapping_add(1), Ordering::Relaxed);
        false
    }

    /// Sends an `ENDING` note, and waits until the recorder has answered it.
    #[cold]
    pub fn announce_ending(self, words: [u64; 4]) {
        let before = self.ring.answer(self.writer).load(Ordering::Acquire);
        PROCESS
            .ending
            .store(u32::from(before) + 1, Ordering::Release);
        let tag = SlotTag {
            kind: kind::ENDING,
            ..SlotTag::default()
        };
        if self.put(tag, words) {
            self.wait_for_answer(before);
        }
        PROCESS.ending.store(0, Ordering::Release);
    }

    /// Sends a note without words, and waits until the recorder has answered it.
    #[cold]
    pub fn ask(self, kind: u8) {
        let before = self.ring.answer(self.writer).load(Ordering::Acquire);
        let tag = SlotTag {
            kind,
            ..SlotTag::default()
        };
        if self.put(tag, [0; 4]) {
            self.wait_for_answer(before);
        }
    }

    /// If another thread is ending the process, waits for that to happen. Alone, the process would
    /// be gone by now, so this thread must not end it in a way of its own. It does go on if the
    /// other turns out to be a child of `vfork`.
    #[cold]
    pub fn yield_to_ending(self) {
        const GRACE_NS: u64 = 200_000_000;
        if let Some(before) = PROCESS.ending.load(Ordering::Acquire).checked_sub(1) {
            self.wait_for_answer(before as u16);
            (0..GRACE_NS / POLL_INTERVAL_NS).for_each(|_| pause());
        }
    }

    fn wait_for_answer(self, before: u16) {
        let is_answered = || self.ring.answer(self.writer).load(Ordering::Acquire) != before;
        let tail = || self.ring.tail.0.load(Ordering::Acquire);
        while !is_answered() && self.wait_for_recorder(tail(), is_answered) {}
    }

    /// Waits until the recorder has read all that there is so far.
    #[cold]
    pub fn wait_until_read(self) {
        let head = self.ring.head.0.load(Ordering::Relaxed);
        loop {
            let tail = self.ring.tail.0.load(Ordering::Acquire);
            if tail >= head || !self.wait_for_recorder(tail, || false) {
                return;
            }
        }
    }
}

/// Starts to take the cache line of `slot` from the recorder's processor, which read it last. The
/// next compare-and-swap after a store to that slot would otherwise wait for the line.
#[inline(always)]
fn claim_cache_line(slot: &RingSlot) {
    // SAFETY: a prefetch changes nothing that a program can see.
    unsafe { asm!("prefetchw [{}]", in(reg) slot, options(nostack, readonly, preserves_flags)) };
}

/// Lets about [`POLL_INTERVAL_NS`] pass.
fn pause() {
    /// The instruction takes from a few to some tens of nanoseconds, by the processor.
    const PAUSE_NS: u64 = 20;
    if sandbox::allows_futex() {
        system::sleep(POLL_INTERVAL_NS);
    } else {
        (0..POLL_INTERVAL_NS / PAUSE_NS).for_each(|_| core::hint::spin_loop());
    }
}
