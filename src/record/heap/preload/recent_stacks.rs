//! Recognises a stack that has been unwound before, without unwinding it again.
//!
//! Each step of a walk waits for the step before. But a walk depends only on the registers that it
//! starts from and on a few words of the stack: the return addresses, and the saved frame pointers
//! that a rule goes by. If those are all as they were, then so is its result. They can be compared
//! side by side, which takes a fraction of the time.
//!
//! All threads share the cache. Each entry has a sequence lock for which nobody waits: a reader
//! that meets a writer unwinds, and a second writer gives up.

use core::ops::ControlFlow;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, fence};

use crate::eh_frame::CfaBase;
use crate::stack::StackReader;
use crate::thread::ThreadLocals;
use crate::unwind::{self, CACHES, UnwindRegisters};

const SET_BITS: u32 = 7;
const WAYS: usize = 4;
/// A stack that depends on more words than this is unwound each time.
const MAX_WORDS: usize = 49;
/// The bits of an address. The rest of a packed word say where on the stack it is.
const VALUE_BITS: u32 = 48;
/// One miss in this many is stored. A stack that is used often is soon in the cache all the same,
/// and a program whose stacks are ever new pays little for it.
const MISSES_PER_STORE: u8 = 16;

pub struct RecentStacks([[Entry; WAYS]; 1 << SET_BITS]);

#[repr(C, align(64))]
struct Entry {
    /// It is odd while the entry is being written.
    sequence: AtomicU64,
    sp: AtomicU64,
    pc: AtomicU64,
    /// The frame pointer at the start, or 0 if the walk does not depend on it.
    fp: AtomicU64,
    generation: AtomicU64,
    hash: AtomicU64,
    count: AtomicU64,
    /// Each has a word's distance from `sp`, in words, above that word's value.
    words: [AtomicU64; MAX_WORDS],
}

#[inline(always)]
fn set_of(start: UnwindRegisters) -> &'static [Entry; WAYS] {
    let mixed = (start.sp ^ start.pc << 16).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    &CACHES.stacks.0[(mixed >> (64 - SET_BITS)) as usize]
}

/// The hash that was [offered](offer) for the stack that begins at `start`, if that is still known.
#[inline(always)]
pub fn find(thread: &ThreadLocals, start: UnwindRegisters) -> Option<u64> {
    let stack = StackReader::from(thread, start.sp);
    set_of(start)
        .iter()
        .find_map(|entry| entry.hash_of(start, stack))
}

/// Offers the hash of a complete stack that [`find`] did not know. `generation` is the one in
/// which it was unwound.
#[inline(always)]
pub fn offer(thread: &ThreadLocals, start: UnwindRegisters, generation: u64, hash: u64) {
    let misses = thread.stack_misses.get().wrapping_add(1);
    thread.stack_misses.set(misses);
    if misses.is_multiple_of(MISSES_PER_STORE) {
        let set = set_of(start);
        let unused = set.iter().find(|entry| entry.sp.load(Relaxed) == 0);
        let evicted = &set[usize::from(misses / MISSES_PER_STORE) % WAYS];
        unused
            .unwrap_or(evicted)
            .store(thread, start, generation, hash);
    }
}

impl Entry {
    #[inline(always)]
    fn hash_of(&self, start: UnwindRegisters, stack: StackReader) -> Option<u64> {
        let sequence = self.sequence.load(Acquire);
        let fp = self.fp.load(Relaxed);
        let has_same_start = self.sp.load(Relaxed) == start.sp
            && self.pc.load(Relaxed) == start.pc
            && (fp == 0 || fp == start.fp)
            && self.generation.load(Relaxed) == unwind::generation();
        if !has_same_start {
            return None;
        }
        for word in self.words.get(..self.count.load(Relaxed) as usize)? {
            let word = word.load(Relaxed);
            if stack.read_known((word >> VALUE_BITS) * 8)? != word % (1 << VALUE_BITS) {
                return None;
            }
        }
        let hash = self.hash.load(Relaxed);
        fence(Acquire);
        (sequence.is_multiple_of(2) && self.sequence.load(Relaxed) == sequence).then_some(hash)
    }

    #[inline(never)]
    fn store(&self, thread: &ThreadLocals, start: UnwindRegisters, generation: u64, hash: u64) {
        let even = self.sequence.load(Relaxed) & !1;
        let locked = self
            .sequence
            .compare_exchange(even, even + 1, Acquire, Relaxed);
        if locked.is_err() {
            return;
        }
        fence(Release);
        let is_described = self.describe(thread, start);
        self.sp
            .store(if is_described { start.sp } else { 0 }, Relaxed);
        self.pc.store(start.pc, Relaxed);
        self.generation.store(generation, Relaxed);
        self.hash.store(hash, Relaxed);
        self.sequence.store(even + 2, Release);
    }

    /// Walks the stack to note what the walk depends on. Returns whether all of that was noted.
    fn describe(&self, thread: &ThreadLocals, start: UnwindRegisters) -> bool {
        let mut count = 0;
        let mut note = |address: u64, value: u64| {
            let distance = address.wrapping_sub(start.sp);
            let fits = distance.is_multiple_of(8)
                && distance / 8 < 1 << (64 - VALUE_BITS)
                && value < 1 << VALUE_BITS;
            let place = self.words.get(count).filter(|_| fits)?;
            place.store((distance / 8) << VALUE_BITS | value, Relaxed);
            count += 1;
            Some(())
        };
        self.fp.store(0, Relaxed);
        let mut is_complete = false;
        unwind::walk(thread, start, |registers, base| {
            let UnwindRegisters { pc, sp, fp, .. } = registers;
            let is_noted = (sp == start.sp || note(sp - 8, pc).is_some())
                && match (base, registers.fp_address) {
                    (CfaBase::StackPointer | CfaBase::Outermost, _) => true,
                    (CfaBase::FramePointer, 0) => {
                        self.fp.store(fp, Relaxed);
                        fp != 0
                    }
                    (CfaBase::FramePointer, address) => note(address, fp).is_some(),
                    (CfaBase::Realigned | CfaBase::Signal | CfaBase::Unknown, _) => false,
                };
            is_complete = is_noted && base == CfaBase::Outermost;
            match is_noted {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            }
        });
        self.count.store(count as u64, Relaxed);
        is_complete
    }
}
