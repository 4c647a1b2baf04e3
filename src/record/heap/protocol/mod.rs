//! The shared-memory ring buffer through which the preloaded library sends calls to the recorder.
//! Both sides are built from this folder and nothing in it is stored, so it needs no version.
//!
//! All threads of all recorded processes write to one [`HeapRing`], and the recorder is its only
//! reader. A program maps the ring once, as it starts. A forked child inherits the mapping, so it
//! needs no system call, descriptor or memory of its own to be recorded.
//!
//! # Positions and slots
//!
//! Entries have *positions* that count up for ever. Position `p` is stored in slot `p % SLOTS`, on
//! *lap* `p / SLOTS`. `head` is the next position to write, and the recorder has finished with all
//! before `tail`. The ring is full when `head` is `SLOTS` ahead of `tail`.
//!
//! A writer (`RingSender::put` in `preload/ring.rs`) takes no lock:
//!
//! 1. It *reserves* a position, by advancing `head` with a compare-and-swap.
//! 2. It fills the slot.
//! 3. It *publishes* the slot, by storing the [`SlotTag`] last. The tag includes the lap, so what
//!    an earlier lap left in the slot does not pass for a new entry.
//!
//! A thread can be preempted, stopped or killed between steps 1 and 3, and that must not hold up
//! the other processes. So the reader (`ring_reader.rs`) never waits. It takes such a slot out of
//! use by setting its bit in `skipped`, moves on, and looks at the slot again in each round.
//!
//! # Example
//!
//! Take a ring of 4 slots, with writers A and B. `A0` is A's entry for position 0, `?` is a slot
//! that is reserved but not published, and brackets mark a slot whose `skipped` bit is set.
//!
//! ```text
//!                                                  slot 0   1   2   3   head  tail
//! 1. A reserves 0, and is stopped                       ?   .   .   .     1     0
//! 2. B writes 1 and 2                                   ?   B1  B2  .     3     0
//! 3. The reader skips 0, and reads B1 and B2           [?]  .   .   .     3     3
//! 4. B writes 3. It sees the bit at 4, so it
//!    leaves that position empty, and writes 5          [?]  B5  .   B3    6     3
//! 5. The reader reads B3, passes 4, and reads B5       [?]  .   .   .     6     6
//! 6. A resumes, and publishes 0                        [A0] .   .   .     6     6
//! 7. B writes 6                                        [A0] .   B6  .     7     6
//! 8. The reader reads the late A0 first, then B6       [.]  .   .   .     7     7
//! 9. B writes 7, leaves 8 empty, and writes 9          [.]  B9  .   B7   10     7
//! 10. The reader reads B7, clears the bit as it
//!     passes 8, and reads B9                            .   .   .   .    10    10
//! ```
//!
//! The bit is what keeps B from overwriting A's slot in step 4. It is cleared only as the reader
//! passes a position that writers have already left empty (step 10), so both sides always agree on
//! which positions hold entries. Had A been killed, the ring would have gone on with one slot
//! fewer.
//!
//! Reading A0 after B5 is sound. A's call had not returned when B wrote, so none of those calls can
//! depend on it: none can free the block that A is allocating, for example.
//!
//! # When the ring is full
//!
//! A writer waits for `tail` to move. If it does not move in time, the writer sets `stalled_at`,
//! and all writers then drop their calls, counting them in `dropped`, until it does. If the
//! recorder dies, the kernel marks the `recorder` futex, and writers stop for good.
//!
//! A recorder that is only busy, as with the scan of a large heap, keeps `heartbeat` moving. A
//! writer that sees it move starts its wait anew.

pub mod functions;
pub mod state;

use core::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering};

/// The environment variable that tells the library where the ring is. It holds the ring's
/// [`token`](HeapRing::token), and then the paths at which the ring may be opened, each after a
/// colon.
pub const RING_VARIABLE: &str = "TRACE_HEAP";

/// The most frames that are recorded of one stack.
pub const MAX_FRAMES: usize = 2048;
/// How many sets the library's cache of the stacks that it has sent has. A stack's set is its hash
/// modulo this.
pub const SENT_STACK_SETS: usize = 1 << 15;
/// The number of slots. A larger ring would take too much of the 8 MiB that an ordinary user's
/// `mlockall` may lock.
pub const SLOTS: u64 = 1 << 15;
pub const TOKEN_BYTES: usize = 32;
/// Less memory than this outside all blocks is ordinary: an interpreter's first arenas, or a
/// buffer.
pub const MIN_UNEXPLAINED_BYTES: u64 = 4 << 20;

/// A counter in a cache line of its own, so that updating it does not slow access to its
/// neighbours.
#[repr(C, align(64))]
pub struct PaddedCounter(pub AtomicU64);

/// The layout of the shared memory. Any recorded process can write anything here, so neither side
/// trusts its contents as pointers or lengths.
#[repr(C)]
pub struct HeapRing {
    /// Random hexadecimal digits, which tell this file from any other that a path may lead to.
    pub token: [AtomicU64; TOKEN_BYTES / 8],
    /// The mean number of bytes from one sample to the next, or 0 to record every call.
    pub interval: AtomicU64,
    /// Not 0 if the recorder has no perf events. It then learns of libraries from `/proc` alone, so
    /// a process that uses a new library must wait until the recorder has caught up.
    pub polls_procfs: AtomicU32,
    /// Not 0 if the recorder scans each process for pointers as that ends.
    pub scans: AtomicU32,
    /// Not 0 if a process is to wait for its scan before SIGINT kills it. See
    /// `preload/ending/interrupt.rs`.
    pub delays_interrupts: AtomicU32,
    /// Not 0 once calls are wanted. Until then hooks only pass them on, so that no process fills
    /// the ring while the recorder is busy hooking another.
    pub is_recording: AtomicU32,
    /// The nanoseconds that a thread waits for a recorder that neither reads nor beats, before
    /// calls are dropped.
    pub stall_timeout: AtomicU64,
    /// A robust futex that the recorder holds. The kernel marks it when the recorder finishes or is
    /// killed.
    pub recorder: AtomicU32,
    /// The next position that a writer will reserve.
    pub head: PaddedCounter,
    /// The first position that the recorder has not yet released.
    pub tail: PaddedCounter,
    /// The number that the latest process took. See [`WriterId`].
    pub processes: PaddedCounter,
    /// The recorder's latest reading of the time-stamp counter. It serves processes that may no
    /// longer read that themselves, and tells the others that a reading of theirs is out of date.
    pub cycles: PaddedCounter,
    /// One more than the `tail` at which some process gave up waiting for room. Until that moves,
    /// nobody waits.
    pub stalled_at: PaddedCounter,
    /// Counts up while the recorder is busy, to show that it has not been stopped.
    pub heartbeat: PaddedCounter,
    /// How many calls were dropped because the ring was full.
    pub dropped: PaddedCounter,
    /// How many calls were made while inside an allocator, and could not be told from the
    /// allocator's own.
    pub reentered: PaddedCounter,
    /// A bit for each slot that is out of use, because a writer reserved it and had not published
    /// it in time.
    pub skipped: [AtomicU64; SLOTS as usize / 64],
    /// A counting filter over the live sampled blocks. See [`sampled_count`](Self::sampled_count).
    sampled_counts: [AtomicU16; 1 << 16],
    /// See [`answer`](Self::answer).
    answers: [AtomicU16; 1 << 11],
    pub slots: [RingSlot; SLOTS as usize],
}

impl HeapRing {
    /// Whether the recorder has finished or died.
    pub fn is_closed(&self) -> bool {
        !Self::is_held(self.recorder.load(Ordering::Relaxed))
    }

    /// Whether this value of [`recorder`](Self::recorder) is that of a live recorder. It is 0 once
    /// the ring has been replaced with empty pages.
    pub fn is_held(recorder: u32) -> bool {
        const FUTEX_OWNER_DIED: u32 = 1 << 30;
        recorder != 0 && recorder & FUTEX_OWNER_DIED == 0
    }

    /// A counter that the recorder increments once it has dealt with an entry of this writer that
    /// waits for that. The tail would not do, since it passes an entry that is published late.
    pub fn answer(&self, writer: WriterId) -> &AtomicU16 {
        &self.answers[writer.number() as usize % self.answers.len()]
    }

    #[inline(always)]
    pub fn slot(&self, position: u64) -> &RingSlot {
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

    /// When sampling, how many live sampled blocks hash to the same counter as this address. The
    /// library increments it, and the recorder decrements it. A free whose counter is 0 cannot be
    /// of a sampled block, so it is not sent.
    #[inline(always)]
    pub fn sampled_count(&self, writer: WriterId, address: u64) -> &AtomicU16 {
        &self.sampled_counts
            [((address ^ writer.0).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize]
    }
}

/// One entry of the ring.
#[repr(C)]
pub struct RingSlot {
    /// A packed [`SlotTag`]. Storing it publishes the slot.
    pub tag: AtomicU64,
    /// The [`WriterId`] of the process that wrote it.
    pub writer: AtomicU64,
    /// The time-stamp counter. Unlike the clocks, it needs no system call, and neither a time
    /// namespace nor libfaketime changes it.
    pub cycles: AtomicU64,
    /// The entry's data, whose meaning depends on its [`kind`].
    pub words: [AtomicU64; 4],
}

/// Identifies one program in one process. It holds a number of its own, and the number of the
/// nearest ancestor that it was forked from.
///
/// A pid would not do, as it takes a system call to learn and means something else in each pid
/// namespace.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct WriterId(pub u64);

impl WriterId {
    pub fn new(number: u32, parent: u32) -> Self {
        Self(u64::from(parent) << 32 | u64::from(number))
    }

    pub fn number(self) -> u32 {
        self.0 as u32
    }

    /// The number of the writer that it was forked from, or 0 after an `exec`.
    pub fn parent(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// The kinds of entry, each with the meaning of its slot's words. No kind is 0, which marks an
/// empty slot.
pub mod kind {
    /// An allocation: the address, the stack's hash, the requested size and the usable size.
    pub const ALLOCATE: u8 = 1;
    /// A free: the address, and 1 if it is the first half of a `realloc`.
    pub const FREE: u8 = 2;
    /// The start of a new stack: its hash, the number of frames, and whether it is truncated.
    pub const STACK: u8 = 3;
    /// More of a stack that this thread has begun: its hash and the next three return addresses,
    /// innermost first.
    pub const FRAMES: u8 = 4;
    /// An anonymous `mmap`: the address, the stack's hash, the length and the flags.
    pub const MAP: u8 = 5;
    /// A `munmap`: the address and the length.
    pub const UNMAP: u8 = 6;
    /// The new range of an `mremap`, after the thread's `MOVE`: the address, the stack's hash and
    /// the length.
    pub const REMAP: u8 = 7;
    /// The old range of an `mremap`: the address and the length.
    pub const MOVE: u8 = 8;
    /// This and the kinds after it are notes rather than calls.
    ///
    /// A program has started: the address at which it keeps its [`WriterId`](super::WriterId), that
    /// of the ring, that of the executable's static variables, and the bytes of data that the
    /// loader may have written to.
    pub const START: u8 = 9;
    /// This program is not recorded in full: an [`obstacle`](super::obstacle).
    pub const OBSTACLE: u8 = 10;
    /// A program is about to be started without the library: an obstacle, and the first 15 bytes of
    /// its file's name.
    pub const LEFT_OUT: u8 = 11;
    /// The process is about to end, and waits for an [answer](super::HeapRing::answer). The words
    /// are the address of the thread's registers, in perf's order, and that of its control block.
    /// If a signal ends it, the third is the address of its XMM registers.
    pub const ENDING: u8 = 12;
    /// A plug-in is about to be loaded that looks for `malloc` in its own libraries first.
    pub const ISOLATED_PLUGIN: u8 = 13;
    /// A program is about to be started with the library. It is sent only without perf events. The
    /// second and third words are the name, as for `LEFT_OUT`.
    pub const EXPECTED: u8 = 14;
    /// A program that was `EXPECTED` has started with the library. It has the same words.
    pub const ARRIVED: u8 = 15;
    /// The process is about to fork, or has just done so.
    pub const FORK: u8 = 16;
    /// Some memory has a special meaning to a scan or an account: its start, its end and its
    /// [`owner`](super::owner). For an allocator's library, then its index in
    /// `AllocatorModel::ALL`.
    pub const OWNER: u8 = 17;
    /// The layout of thread-local storage: the distance from a thread's control block to its
    /// [`ResizeState`](super::ResizeState), and the bytes of all the static thread-local variables.
    pub const THREAD_LOCALS: u8 = 18;
    /// The executable may have an allocator linked in. None of its code has run yet, and it waits
    /// for an [answer](super::HeapRing::answer).
    pub const READY_FOR_HOOKS: u8 = 19;
    /// No process sends this. The recorder marks with it an entry that it has read ahead of its
    /// turn.
    pub const TAKEN: u8 = 20;
}

/// Codes for what a range of memory belongs to. See `MemoryOwner` for their meanings.
pub mod owner {
    pub const RECORDER: u64 = 1;
    pub const ALLOCATOR: u64 = 2;
    pub const ALLOCATOR_LIBRARY: u64 = 3;
    pub const C_LIBRARY: u64 = 4;
    pub const PROGRAM: u64 = 5;
}

/// What a thread says of the `realloc` that it is in. The log has a free and then an allocation for
/// that call, and between the two no block accounts for the pointers that are being moved.
#[repr(C)]
pub struct ResizeState {
    /// Where the contents are, or 0 outside `realloc`.
    pub address: AtomicU64,
    pub bytes: AtomicU64,
    /// Not 0 while the allocator has the call, so that `address` may be out of date.
    pub is_moving: AtomicU64,
}

/// Codes for the reasons why a program's heap is not recorded. See `HeapObstacle` for their
/// meanings.
pub mod obstacle {
    pub const SANITIZER: u64 = 1;
    pub const NOT_REDIRECTED: u64 = 2;
    pub const ENVIRONMENT_CLEARED: u64 = 3;
    pub const LIBRARY_UNREACHABLE: u64 = 4;
    pub const OTHER_PROCESSOR: u64 = 5;
    pub const SECCOMP: u64 = 6;
}

/// The functions that the runtimes of sanitizers define. Such a runtime replaces the allocator and
/// checks its callers.
pub const SANITIZERS: [&str; 5] = [
    "__asan_init",
    "__lsan_init",
    "__tsan_init",
    "__msan_init",
    "__hwasan_init",
];

/// Codes for the function that allocated a block. Recordings store these numbers, so they must not
/// change.
pub mod function {
    pub const MALLOC: u8 = 0;
    pub const CALLOC: u8 = 1;
    pub const REALLOC: u8 = 2;
    pub const ALIGNED: u8 = 3;
    pub const NEW: u8 = 4;
    pub const MMAP: u8 = 5;
}

/// The header of an entry. It packs into one word, so that a single store can publish the slot.
#[derive(Debug, Clone, Copy, Default)]
pub struct SlotTag {
    pub kind: u8,
    pub function: u8,
    /// The base-2 logarithm of the requested alignment, or 0 if that is unknown.
    pub alignment: u8,
    /// The thread id that the C library holds. That is the id in the process's own pid namespace,
    /// or the parent's after a raw `clone`.
    pub tid: u32,
}

impl SlotTag {
    /// How often the ring has wrapped by `position`, modulo 256. It tells a new entry from the one
    /// that the previous lap left in the slot.
    #[inline(always)]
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
    #[inline(always)]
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
