//! This process's end of the ring that it shares with the recorder.

use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, Ordering};

use crate::protocol::{Ring, SLOTS, TOKEN_BYTES, Tag, Writer};
use crate::system::{
    self, File, MADV_DONTDUMP, MADV_WIPEONFORK, MAP_SHARED, PROT_READ, PROT_WRITE,
};
use crate::{sandbox, thread};

const NAP_NS: u64 = 200_000;
/// How long a thread waits for a recorder that reads nothing, before calls are dropped. A complete log is worth waiting
/// for, but sampling is left on in production.
const PATIENCE_NS: u64 = 10_000_000_000;
const PATIENCE_WHEN_SAMPLING_NS: u64 = 50_000_000;

/// The kernel zeroes this in a forked child, however it was forked. That is how a child knows that it is a new process.
#[repr(C, align(4096))]
pub struct Process {
    /// Its [`Writer`], or 0 until it first writes. The recorder reads this to learn which process a writer is.
    pub writer: AtomicU64,
    /// The bytes that it has in static variables and has mapped itself.
    pub own_bytes: AtomicU64,
    /// Hashes of stacks that the recorder has been sent. One that is pushed out is sent again.
    pub stacks: [[AtomicU64; 2]; 1 << 15],
}

pub static PROCESS: Process = Process {
    writer: AtomicU64::new(0),
    own_bytes: AtomicU64::new(0),
    stacks: [const { [const { AtomicU64::new(0) }; 2] }; 1 << 15],
};

/// Null while nothing is recorded.
static RING: AtomicPtr<Ring> = AtomicPtr::new(null_mut());
/// The ring's token and interval, as they were when it was opened.
static TOKEN: [AtomicU64; TOKEN_BYTES / 8] = [const { AtomicU64::new(0) }; _];
static INTERVAL: AtomicU64 = AtomicU64::new(0);
/// The number of this process, or of its nearest ancestor that has one.
static LATEST_NUMBER: AtomicU32 = AtomicU32::new(0);

/// Maps the ring that `setup`, the value of the protocol's variable, names.
pub fn open(setup: &[u8]) -> Option<&'static Ring> {
    let mut parts = setup.split(|&byte| byte == b':');
    let token: [u8; TOKEN_BYTES] = parts.next()?.try_into().ok()?;
    let mut files = parts.filter_map(|path| File::open(&[path], File::READ_WRITE).ok());
    let file = files.find(|file| file.start() == Some(token))?;
    // SAFETY: the advice is about our own memory. The mapping is new and is never unmapped, the file with the token is as
    // large as a ring, and a ring holds only atomic numbers.
    let ring = unsafe {
        system::call(
            system::MADVISE,
            [
                &raw const PROCESS as usize,
                size_of::<Process>(),
                MADV_WIPEONFORK,
            ],
        )
        .ok()?;
        let address = system::call(
            system::MMAP,
            [
                0,
                size_of::<Ring>(),
                PROT_READ | PROT_WRITE,
                MAP_SHARED,
                file.0,
                0,
            ],
        )
        .ok()?;
        system::call(system::MADVISE, [address, size_of::<Ring>(), MADV_DONTDUMP]).ok();
        &*(address as *const Ring)
    };
    TOKEN
        .iter()
        .zip(token.as_chunks().0)
        .for_each(|(word, &bytes)| word.store(u64::from_ne_bytes(bytes), Ordering::Relaxed));
    INTERVAL.store(ring.interval.load(Ordering::Relaxed), Ordering::Relaxed);
    RING.store(core::ptr::from_ref(ring).cast_mut(), Ordering::Release);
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

pub fn is_unaided() -> bool {
    mapped().is_some_and(|ring| ring.is_unaided.load(Ordering::Relaxed) != 0)
}

/// The mean bytes between samples, or 0 if every call is recorded.
#[inline(always)]
pub fn interval() -> u64 {
    INTERVAL.load(Ordering::Relaxed)
}

#[inline(always)]
fn mapped() -> Option<&'static Ring> {
    // SAFETY: that is null or the address of the ring, which is never unmapped.
    unsafe { RING.load(Ordering::Acquire).as_ref() }
}

/// The ring, and who this process is in it.
#[derive(Clone, Copy)]
pub struct Sender {
    pub ring: &'static Ring,
    pub writer: Writer,
}

/// `None` in a process that has written nothing so far, and so has nothing to free.
#[inline(always)]
pub fn existing_sender() -> Option<Sender> {
    let writer = Writer(PROCESS.writer.load(Ordering::Relaxed));
    mapped()
        .filter(|_| writer.0 != 0)
        .map(|ring| Sender { ring, writer })
}

/// `None` if nothing is recorded.
#[inline(always)]
pub fn sender() -> Option<Sender> {
    #[cold]
    fn take_number() -> Option<Sender> {
        let number = (mapped()?.processes.0.fetch_add(1, Ordering::Relaxed) as u32).wrapping_add(1);
        let writer = Writer::new(number, LATEST_NUMBER.load(Ordering::Relaxed));
        if PROCESS
            .writer
            .compare_exchange(0, writer.0, Ordering::Relaxed, Ordering::Relaxed)
            .is_ok()
        {
            LATEST_NUMBER.store(number, Ordering::Relaxed);
        }
        existing_sender()
    }
    existing_sender().or_else(take_number)
}

impl Sender {
    /// Fills a slot, and returns false if there was no room for it. It holds nothing that a signal's handler could need.
    #[inline(always)]
    pub fn put(self, tag: Tag, words: [u64; 4]) -> bool {
        let ring = self.ring;
        let (position, cycles) = loop {
            let head = ring.head.0.load(Ordering::Relaxed);
            let tail = ring.tail.0.load(Ordering::Acquire);
            if head >= tail.wrapping_add(SLOTS) {
                if self.wait_for_recorder(tail) {
                    continue;
                }
                return false;
            }
            // The recorder may clear the bit as soon as `head` has passed it.
            let is_skipped = ring.is_skipped(head);
            // A time that was read later could hold up the earlier calls of others, which lie behind this slot.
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
        let slot = ring.slot(position);
        slot.writer.store(self.writer.0, Ordering::Relaxed);
        slot.cycles.store(cycles, Ordering::Relaxed);
        slot.words
            .iter()
            .zip(words)
            .for_each(|(place, word)| place.store(word, Ordering::Relaxed));
        slot.tag.store(
            Tag {
                tid: thread::id(),
                ..tag
            }
            .pack(position),
            Ordering::Release,
        );
        true
    }

    /// As [`put`](Self::put), for a call that must be counted if it is dropped.
    #[inline(always)]
    pub fn put_call(self, tag: Tag, words: [u64; 4]) -> bool {
        let is_put = self.put(tag, words);
        if !is_put {
            self.ring.dropped.0.fetch_add(1, Ordering::Relaxed);
        }
        is_put
    }

    /// Waits until the recorder has moved on from `tail`. Returns false if it has stalled, or is gone.
    #[cold]
    fn wait_for_recorder(self, tail: u64) -> bool {
        let ring = self.ring;
        let patience = if interval() == 0 {
            PATIENCE_NS
        } else {
            PATIENCE_WHEN_SAMPLING_NS
        };
        for _ in 0..patience / NAP_NS {
            if ring.is_closed() {
                RING.store(null_mut(), Ordering::Release);
                return false;
            }
            if ring.tail.0.load(Ordering::Acquire) != tail {
                return true;
            }
            if ring.stalled_at.0.load(Ordering::Relaxed) == tail.wrapping_add(1) {
                return false;
            }
            nap();
        }
        ring.stalled_at
            .0
            .store(tail.wrapping_add(1), Ordering::Relaxed);
        false
    }

    /// Waits until the recorder has read all that there is so far.
    #[cold]
    pub fn wait_until_read(self) {
        let head = self.ring.head.0.load(Ordering::Relaxed);
        loop {
            let tail = self.ring.tail.0.load(Ordering::Acquire);
            if tail >= head || !self.wait_for_recorder(tail) {
                return;
            }
        }
    }
}

/// Lets about [`NAP_NS`] pass.
fn nap() {
    /// The instruction takes from a few to some tens of nanoseconds, by the processor.
    const PAUSE_NS: u64 = 20;
    if sandbox::allows_futex() {
        system::sleep(NAP_NS);
    } else {
        (0..NAP_NS / PAUSE_NS).for_each(|_| core::hint::spin_loop());
    }
}
