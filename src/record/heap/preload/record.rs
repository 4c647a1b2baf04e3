//! Puts calls and their stacks in the ring.

use core::ops::ControlFlow;
use core::sync::atomic::Ordering;

use crate::protocol::functions::HookedFunction;
use crate::protocol::{SlotTag, kind};
use crate::ring::{self, PROCESS, RingSender};
use crate::thread::{self, ThreadLocals};
use crate::unwind::{self, UnwindRegisters, UnwoundFrame};
use crate::{BlockPointer, sandbox};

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
#[inline(never)]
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

/// Records a free, unless the block cannot have been sampled. Returns whether it was put in the
/// ring. `is_resized` says that the thread's next allocation will take the block's contents.
#[inline(always)]
pub fn free(block: BlockPointer, is_resized: bool) -> bool {
    #[inline(never)]
    fn put_free(sender: RingSender, address: u64, is_resized: bool) -> bool {
        sender.put_call(tag(kind::FREE), [address, is_resized.into(), 0, 0])
    }
    let address = block as u64;
    let Some(sender) = ring::existing_sender().filter(|_| address != 0) else {
        return false;
    };
    let may_be_known = ring::interval() == 0
        || sender
            .ring
            .sampled_count(sender.writer, address)
            .load(Ordering::Relaxed)
            != 0;
    may_be_known && put_free(sender, address, is_resized)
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
    unwind::walk(thread, start, |UnwoundFrame { pc, is_signal, .. }| {
        if !own_code.contains(&pc) {
            // No call comes before the return address of a handler, and readers look one byte back.
            visit(pc + u64::from(is_signal));
        }
        ControlFlow::Continue(())
    })
}

/// Returns the hash of the caller's stack. The frames are sent first, unless the recorder has them
/// already.
#[inline(always)]
fn stack(thread: &ThreadLocals, sender: RingSender) -> u64 {
    let start = UnwindRegisters::here();
    let mut hash = unwind::generation();
    let mut count = 0;
    let is_whole = return_addresses(thread, start, |address| {
        let product = u128::from(hash ^ address) * 0x9e37_79b9_7f4a_7c15;
        hash = product as u64 ^ (product >> 64) as u64;
        count += 1;
    });
    // 0 marks an empty entry in the table of sent stacks.
    let hash = hash.max(1);
    let places = &PROCESS.stacks[hash as usize % PROCESS.stacks.len()];
    if places
        .iter()
        .all(|place| place.load(Ordering::Acquire) != hash)
        && send_stack(thread, sender, start, [hash, count, (!is_whole).into(), 0])
    {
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
