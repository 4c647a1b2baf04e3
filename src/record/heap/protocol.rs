//! What the preloaded library and the recorder say to each other. Both are built from this file, and nothing in it is
//! stored, so it needs no version.
//!
//! All processes of a recording write to one [`Ring`] in shared memory. A program maps it once, as it starts. A forked
//! child inherits the mapping, so it needs no system call, descriptor or memory of its own to be recorded.
//!
//! A thread reserves a slot by moving `head`, fills it, and stores its tag last. The recorder reads the slots in order and
//! moves `tail`. A thread can be stopped or killed between reserving and filling, and that must not hold up the other
//! processes. So the recorder passes over such a slot, sets its bit in `skipped`, and looks at it again later:
//!
//! ```text
//! position   6        7          8        ...   7 + SLOTS
//! slot       filled   reserved   filled         the same slot as 7
//! recorder   reads    sets bit   reads          passes over it, and clears the bit if 7 has been read since
//! writers                                       see the bit, and reserve the next position instead
//! ```
//!
//! Reading a slot late is sound, because its call has not returned, so no later call can depend on it.

use core::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering};

/// Holds the ring's [`token`](Ring::token), and then paths at which the ring may be opened, each after a colon.
pub const VARIABLE: &str = "TRACE_HEAP";

pub const MOST_FRAMES: usize = 2048;
/// A larger ring would count against the 8 MiB that an ordinary user's `mlockall` may lock.
pub const SLOTS: u64 = 1 << 15;
pub const TOKEN_BYTES: usize = 32;
/// Less memory than this outside all blocks is ordinary: an interpreter's first arenas, or a buffer.
pub const LEAST_UNEXPLAINED: u64 = 4 << 20;

/// A number in a cache line of its own.
#[repr(C, align(64))]
pub struct Counter(pub AtomicU64);

/// Any recorded process can write anything here, so neither side takes its contents for more than numbers.
#[repr(C)]
pub struct Ring {
    /// Random hexadecimal digits, which tell this file from any other that a path may lead to.
    pub token: [AtomicU64; TOKEN_BYTES / 8],
    /// The mean number of bytes from one sample to the next, or 0 to record every call.
    pub interval: AtomicU64,
    /// Not 0 if the recorder has no perf events. It then learns of libraries from `/proc` alone, so a process must not get
    /// ahead of it with a new one.
    pub is_unaided: AtomicU32,
    /// How far a process's [`Writer`] is kept from the address of code that its [`START`](kind::START) gives.
    pub writer_offset: AtomicU64,
    /// A robust futex that the recorder holds. The kernel marks it when the recorder lets go or is killed.
    pub recorder: AtomicU32,
    pub head: Counter,
    pub tail: Counter,
    /// The number that the latest process took. See [`Writer`].
    pub processes: Counter,
    /// The recorder's latest reading of the time-stamp counter, for processes that may no longer read it themselves.
    pub cycles: Counter,
    /// One more than the `tail` at which some process gave up waiting for room. Until that moves, nobody waits.
    pub stalled_at: Counter,
    /// Calls that were dropped for want of room.
    pub dropped: Counter,
    /// Calls that came from inside the allocator, and could not be told from the allocator's own.
    pub reentered: Counter,
    /// A bit for each slot that is out of use.
    pub skipped: [AtomicU64; SLOTS as usize / 64],
    /// When sampling, how many sampled blocks are live among those that share each [`mark`](Self::mark). The library adds
    /// and the recorder subtracts. A free whose mark is 0 is of no interest.
    marks: [AtomicU16; 1 << 16],
    pub slots: [Slot; SLOTS as usize],
}

impl Ring {
    pub fn is_closed(&self) -> bool {
        const FUTEX_OWNER_DIED: u32 = 1 << 30;
        self.recorder.load(Ordering::Relaxed) & FUTEX_OWNER_DIED != 0
    }

    #[inline(always)]
    pub fn slot(&self, position: u64) -> &Slot {
        &self.slots[(position % SLOTS) as usize]
    }

    /// The word of `skipped` that has the bit of a position, and that bit.
    #[inline(always)]
    pub fn skip_bit(&self, position: u64) -> (&AtomicU64, u64) {
        (
            &self.skipped[(position % SLOTS / 64) as usize],
            1 << (position % 64),
        )
    }

    #[inline(always)]
    pub fn is_skipped(&self, position: u64) -> bool {
        let (word, bit) = self.skip_bit(position);
        word.load(Ordering::Acquire) & bit != 0
    }

    #[inline(always)]
    pub fn mark(&self, writer: Writer, address: u64) -> &AtomicU16 {
        &self.marks[((address ^ writer.0).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize]
    }
}

#[repr(C)]
pub struct Slot {
    pub tag: AtomicU64,
    pub writer: AtomicU64,
    /// The time-stamp counter. Unlike the clocks, it needs no system call, and neither a time namespace nor libfaketime
    /// changes it.
    pub cycles: AtomicU64,
    pub words: [AtomicU64; 4],
}

/// One program in one process: a number of its own, and that of the nearest ancestor that it was forked from.
///
/// A pid would not do, as it takes a system call to learn and means something else in each pid namespace.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Writer(pub u64);

impl Writer {
    pub fn new(number: u32, parent: u32) -> Self {
        Self(u64::from(parent) << 32 | u64::from(number))
    }

    pub fn number(self) -> u32 {
        self.0 as u32
    }

    /// 0 after an `exec`.
    pub fn parent(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// What a slot's words are. No kind is 0, which is that of an empty slot.
pub mod kind {
    /// The address, the stack's hash, the size asked for and the size given.
    pub const ALLOCATE: u8 = 1;
    /// The address.
    pub const FREE: u8 = 2;
    /// The hash, the number of frames, and whether they stop short of the thread's start.
    pub const STACK: u8 = 3;
    /// The hash of a stack that this thread has begun, and its next three return addresses, innermost first.
    pub const FRAMES: u8 = 4;
    /// The address, the stack's hash, the length, and the flags that `mmap` was given.
    pub const MAP: u8 = 5;
    /// The address and the length.
    pub const UNMAP: u8 = 6;
    /// The address, the stack's hash and the length of what the thread's last `MOVE` became.
    pub const REMAP: u8 = 7;
    /// As `UNMAP`, of a range that is about to be mapped again.
    pub const MOVE: u8 = 8;
    /// This and the kinds after it are notes rather than calls.
    ///
    /// A program has started: an address in the library's code, the address of the ring, that of the executable's static
    /// variables, and the bytes of data that the loader may have written to.
    pub const START: u8 = 9;
    /// This program is not recorded in full: an [`obstacle`](super::obstacle).
    pub const OBSTACLE: u8 = 10;
    /// A program is about to be started without the library: an obstacle, and the first 15 bytes of its file's name.
    pub const LEFT_OUT: u8 = 11;
    /// The process is about to end, and waits until this has been read.
    pub const ENDING: u8 = 12;
    /// A plug-in is about to be loaded that looks for `malloc` in its own libraries first.
    pub const ISOLATED_PLUGIN: u8 = 13;
    /// Where the kernel does not tell of it: a program is about to be started, and one has started with the library. The
    /// second and third words are the name, as for `LEFT_OUT`.
    pub const EXPECTED: u8 = 14;
    pub const ARRIVED: u8 = 15;
}

pub mod obstacle {
    pub const SANITIZER: u64 = 1;
    pub const NOT_REDIRECTED: u64 = 2;
    pub const ENVIRONMENT_CLEARED: u64 = 3;
    pub const LIBRARY_UNREACHABLE: u64 = 4;
    pub const OTHER_PROCESSOR: u64 = 5;
    pub const SECCOMP: u64 = 6;
}

/// The functions that the runtimes of sanitizers define. Such a runtime replaces the allocator and checks its callers.
pub const SANITIZERS: [&str; 5] = [
    "__asan_init",
    "__lsan_init",
    "__tsan_init",
    "__msan_init",
    "__hwasan_init",
];

/// The call that made a block. Recordings store these numbers.
pub mod function {
    pub const MALLOC: u8 = 0;
    pub const CALLOC: u8 = 1;
    pub const REALLOC: u8 = 2;
    pub const ALIGNED: u8 = 3;
    pub const NEW: u8 = 4;
    pub const MMAP: u8 = 5;
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Tag {
    pub kind: u8,
    pub function: u8,
    /// The alignment asked for is 2 to this power, or unknown for 0.
    pub alignment: u8,
    /// As the C library has it. That is the id in the process's own pid namespace, or the parent's after a raw `clone`.
    pub tid: u32,
}

impl Tag {
    /// Tells a slot's contents from those of the time before around the ring.
    fn lap(position: u64) -> u8 {
        (position / SLOTS) as u8
    }

    pub fn pack(self, position: u64) -> u64 {
        let low = u32::from_le_bytes([
            Self::lap(position),
            self.kind,
            self.function,
            self.alignment,
        ]);
        u64::from(low) | u64::from(self.tid) << 32
    }

    /// `None` if the slot at `position` has not been filled yet.
    pub fn unpack(word: u64, position: u64) -> Option<Self> {
        let [lap, kind, function, alignment] = (word as u32).to_le_bytes();
        (lap == Self::lap(position) && kind != 0).then_some(Self {
            kind,
            function,
            alignment,
            tid: (word >> 32) as u32,
        })
    }
}
