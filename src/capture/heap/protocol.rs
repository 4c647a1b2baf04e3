//! What the preloaded library and the recorder say to each other. Both are built from this file, and nothing in it is
//! stored, so it needs no version.
//!
//! Each process makes a ring in shared memory and sends it to the recorder's socket. Any thread reserves slots by moving
//! `head`, fills them, and stores each one's tag last. The recorder reads them in order and moves `tail`.

use core::sync::atomic::{AtomicU16, AtomicU64};

/// Holds numbers in hex, with a colon between each two: the fields of [`Setup`], in order.
pub const VARIABLE: &core::ffi::CStr = c"TRACE_HEAP";

pub const MOST_FRAMES: usize = 2048;

#[derive(Debug, Clone, Copy)]
pub struct Setup {
    /// What the name of the recorder's socket is made from.
    pub socket: u64,
    /// Sent with a ring, since any process may write to the socket.
    pub secret: u64,
    /// The mean number of bytes from one sample to the next, or 0 to record every call.
    pub interval: u64,
    /// The recorder learns of libraries from `/proc` alone, so a process must not get ahead of it with a new one.
    pub waits_for_libraries: bool,
}

impl Setup {
    /// In the abstract namespace, which needs no file and ends with the recorder.
    pub fn socket_name(&self) -> [u8; 27] {
        let mut name = *b"trace-heap-0000000000000000";
        for (place, digit) in name.iter_mut().rev().take(16).enumerate() {
            *digit = b"0123456789abcdef"[(self.socket >> (4 * place)) as usize % 16];
        }
        name
    }

    /// A power of two.
    pub fn slots(&self) -> u64 {
        if self.interval == 0 { 1 << 17 } else { 1 << 14 }
    }

    pub fn ring_bytes(&self) -> usize {
        (size_of::<Header>() + self.slots() as usize * size_of::<Slot>()).next_multiple_of(4096)
    }
}

/// A number in a cache line of its own.
#[repr(C, align(64))]
pub struct Counter(pub AtomicU64);

/// The slots follow it.
#[repr(C)]
pub struct Header {
    pub head: Counter,
    pub tail: Counter,
    /// Not 0 once the recorder wants no more.
    pub is_closed: Counter,
    /// How often a thread has found the ring full and slept.
    pub naps: Counter,
    /// Calls that could not be recorded.
    pub lost: Counter,
    /// When sampling, how many sampled blocks are live among the addresses with each [`mark_of`]. The library adds and
    /// the recorder subtracts. A free whose mark is 0 is of no interest.
    pub marks: [AtomicU16; 1 << 16],
}

pub fn mark_of(address: u64) -> usize {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize
}

#[repr(C)]
pub struct Slot {
    pub tag: AtomicU64,
    /// On the monotonic clock.
    pub time: AtomicU64,
    pub words: [AtomicU64; 4],
}

/// What a slot's words are.
pub mod kind {
    /// The address, the stack's hash, the size asked for and the size given.
    pub const ALLOCATE: u8 = 1;
    /// The address.
    pub const FREE: u8 = 2;
    /// The hash, the number of frames, and whether they stop short of the thread's start. The frames come next.
    pub const STACK: u8 = 3;
    /// Return addresses, innermost first.
    pub const FRAMES: u8 = 4;
    /// The address, the stack's hash, the length, and whether the pages are in memory already.
    pub const MAP: u8 = 5;
    /// The address and the length.
    pub const UNMAP: u8 = 6;
    /// The address, the stack's hash and the length of what the thread's last `MOVE` became.
    pub const REMAP: u8 = 7;
    /// As `UNMAP`, of a range that is about to be mapped again.
    pub const MOVE: u8 = 8;
}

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
    pub tid: u32,
}

impl Tag {
    /// Tells a slot's contents from those of the time before around the ring.
    fn lap(position: u64, slots: u64) -> u8 {
        ((position >> slots.trailing_zeros()) as u8).wrapping_add(1)
    }

    pub fn pack(self, position: u64, slots: u64) -> u64 {
        let low = u32::from_le_bytes([Self::lap(position, slots), self.kind, self.function, self.alignment]);
        u64::from(low) | u64::from(self.tid) << 32
    }

    /// `None` if the slot at `position` has not been filled yet.
    pub fn unpack(word: u64, position: u64, slots: u64) -> Option<Self> {
        let [lap, kind, function, alignment] = (word as u32).to_le_bytes();
        (lap == Self::lap(position, slots)).then_some(Self { kind, function, alignment, tid: (word >> 32) as u32 })
    }
}
