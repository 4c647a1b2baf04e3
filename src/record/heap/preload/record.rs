//! Puts calls and their stacks in the ring.

use core::ops::ControlFlow;
use core::sync::atomic::{AtomicU64, Ordering};

use crate::eh_frame::CfaBase;
use crate::protocol::functions::HookedFunction;
use crate::protocol::{SlotTag, kind};
use crate::ring::{self, PROCESS, RingSender};
use crate::thread::{self, ThreadLocals};
use crate::unwind::{self, UnwindRegisters};
use crate::{BlockPointer, recent_stacks, sandbox};

/// What the program asked an allocator for.
#[derive(Clone, Copy)]
pub struct AllocationRequest {
    pub function: u8,
    pub size: usize,
    /// 1 if none was asked for.
    pub alignment: usize,
}

impl AllocationRequest {
    pub fn new(function: u8, size: usize) -> Self {
        Self {
            function,
            size,
            alignment: 1,
        }
    }
}

fn tag(kind: u8) -> SlotTag {
    SlotTag {
        kind,
        ..SlotTag::default()
    }
}

/// Tells the recorder of something that is not a call.
pub fn note(kind: u8, words: [u64; 4]) {
    if let Some(sender) = ring::sender() {
        sender.put(tag(kind), words);
    }
}

/// A note about the program with this path, which the recorder knows by the name that the kernel
/// gives its process.
pub fn note_program(kind: u8, program: &[u8], obstacle: u64) {
    let name = program
        .rsplit(|&byte| byte == b'/')
        .next()
        .unwrap_or_default();
    let mut bytes = [[0; 8]; 2];
    bytes
        .as_flattened_mut()
        .iter_mut()
        .zip(name.iter().take(15))
        .for_each(|(place, &byte)| *place = byte);
    let [first, second] = bytes.map(u64::from_ne_bytes);
    note(kind, [obstacle, first, second, 0]);
}

pub fn count_reentered() {
    if let Some(sender) = ring::sender() {
        sender.ring.reentered.0.fetch_add(1, Ordering::Relaxed);
    }
}

/// Decides whether a block that reached the thread's sample point is a sample, and draws the next
/// point. A thread starts with a point of 0 that was never drawn, so its first block is tested
/// again against a real one.
fn is_sample(thread: &ThreadLocals, sender: RingSender, size: usize) -> bool {
    let is_first = thread.random.get() == 0;
    // A forked child would otherwise draw the same points as its parent.
    if thread.writer.replace(sender.writer.0) != sender.writer.0 {
        thread
            .random
            .set(sandbox::cycles(sender.ring) ^ u64::from(thread::id()) << 40);
    }
    if is_first {
        thread.draw_sample_point(ring::interval());
        if !thread.passes_sample_point(size) {
            return false;
        }
    }
    thread.draw_sample_point(ring::interval());
    true
}

/// Records an allocation that has reached the thread's sample point.
///
/// # Safety
///
/// `block` is a live block of the allocator of `hooked`.
#[inline(always)]
pub unsafe fn allocation(
    thread: &ThreadLocals,
    hooked: &HookedFunction,
    block: BlockPointer,
    request: AllocationRequest,
) {
    let Some(sender) = ring::sender() else { return };
    let is_sampling = ring::interval() != 0;
    if is_sampling && !is_sample(thread, sender, request.size) {
        return;
    }
    // SAFETY: as the caller promised.
    let usable = unsafe { hooked.usable_size(thread, block) };
    let stack = stack(thread, sender);
    let alignment = request.alignment.checked_ilog2().unwrap_or(0) as u8;
    let tag = SlotTag {
        function: request.function,
        alignment,
        ..tag(kind::ALLOCATE)
    };
    if sender.put_call(
        tag,
        [block as u64, stack, request.size as u64, usable as u64],
    ) && is_sampling
    {
        sender
            .ring
            .sampled_count(sender.writer, block as u64)
            .fetch_add(1, Ordering::Relaxed);
    }
}

/// The sender for the free of `block`, unless that cannot have been recorded.
#[inline(always)]
pub fn sender_of_free(block: BlockPointer) -> Option<RingSender> {
    let address = block as u64;
    let may_be_known = |sender: &RingSender| {
        let sampled = sender.ring.sampled_count(sender.writer, address);
        (ring::interval() == 0 || sampled.load(Ordering::Relaxed) != 0) && address != 0
    };
    ring::existing_sender().filter(may_be_known)
}

/// Records a free, unless the block cannot have been recorded. Returns whether it was put in the
/// ring. `is_resized` says that the thread's next allocation will take the block's contents.
#[inline(always)]
pub fn free(block: BlockPointer, is_resized: bool) -> bool {
    let words = [block as u64, is_resized.into(), 0, 0];
    sender_of_free(block).is_some_and(|sender| sender.put_call(tag(kind::FREE), words))
}

#[inline(never)]
pub fn mapping(address: usize, length: usize, flags: u32) {
    if let Some(sender) = ring::sender() {
        let stack = stack(thread::current(), sender);
        sender.put_call(
            tag(kind::MAP),
            [address as u64, stack, length as u64, flags.into()],
        );
    }
}

pub fn unmapping(address: usize, length: usize) {
    if let Some(sender) = ring::existing_sender() {
        sender.put_call(tag(kind::UNMAP), [address as u64, length as u64, 0, 0]);
    }
}

#[inline(never)]
pub fn remapping(old: usize, old_length: usize, address: usize, length: usize) {
    let Some(sender) = ring::sender() else { return };
    let stack = stack(thread::current(), sender);
    if sender.put_call(tag(kind::MOVE), [old as u64, old_length as u64, 0, 0]) {
        sender.put_call(tag(kind::REMAP), [address as u64, stack, length as u64, 0]);
    }
}

/// Calls `visit` with each return address outside this library, innermost first. Returns whether
/// the stack is complete.
#[inline(always)]
fn return_addresses(
    thread: &ThreadLocals,
    start: UnwindRegisters,
    mut visit: impl FnMut(u64),
) -> bool {
    let own_code = unwind::own_code();
    unwind::walk(thread, start, |UnwindRegisters { pc, .. }, base| {
        if !own_code.contains(&pc) {
            // No call comes before the return address of a handler, and readers look one byte back.
            visit(pc + u64::from(base == CfaBase::Signal));
        }
        ControlFlow::Continue(())
    })
}

/// Returns the hash of the stack of the function that this is inlined into. The frames are sent
/// first, unless the recorder has them already.
#[inline(always)]
fn stack(thread: &ThreadLocals, sender: RingSender) -> u64 {
    let start = UnwindRegisters::of_caller();
    recent_stacks::find(thread, start)
        .filter(|&hash| has_been_sent(hash))
        .unwrap_or_else(|| unwind_stack(thread, sender, start))
}

/// The set that has `hash` if its stack has been sent.
#[inline(always)]
fn sent_set(hash: u64) -> &'static [AtomicU64; 2] {
    &PROCESS.stacks[hash as usize % PROCESS.stacks.len()]
}

#[inline(always)]
fn has_been_sent(hash: u64) -> bool {
    let mut places = sent_set(hash).iter();
    places.any(|place| place.load(Ordering::Acquire) == hash)
}

#[inline(never)]
fn unwind_stack(thread: &ThreadLocals, sender: RingSender, start: UnwindRegisters) -> u64 {
    let generation = unwind::generation();
    let mut hash = generation;
    let mut count = 0;
    let is_whole = return_addresses(thread, start, |address| {
        let product = u128::from(hash ^ address) * 0x9e37_79b9_7f4a_7c15;
        hash = product as u64 ^ (product >> 64) as u64;
        count += 1;
    });
    // 0 marks an empty entry in the table of sent stacks.
    let hash = hash.max(1);
    if has_been_sent(hash) {
        if is_whole {
            recent_stacks::offer(thread, start, generation, hash);
        }
    } else if send_stack(thread, sender, start, [hash, count, (!is_whole).into(), 0]) {
        let places = sent_set(hash);
        places[1].store(places[0].swap(hash, Ordering::AcqRel), Ordering::Release);
    }
    hash
}

/// Walks the stack again rather than keep its frames, for which a small stack might have no room.
/// Returns whether all of it was sent.
#[inline(never)]
fn send_stack(
    thread: &ThreadLocals,
    sender: RingSender,
    start: UnwindRegisters,
    heading: [u64; 4],
) -> bool {
    let [hash, count, ..] = heading;
    let mut is_sent = sender.put(tag(kind::STACK), heading);
    let mut words = [hash, 0, 0, 0];
    let mut added = 0;
    return_addresses(thread, start, |address| {
        words[1 + added as usize % 3] = address;
        added += 1;
        if added % 3 == 0 || added == count {
            is_sent = is_sent && sender.put(tag(kind::FRAMES), words);
        }
    });
    if thread.found_new_library.take() && ring::polls_procfs() {
        sender.wait_until_read();
    }
    is_sent && added == count
}
