//! Puts calls and their stacks in the ring.

use core::ops::ControlFlow;
use core::sync::atomic::Ordering;

use crate::allocator::Allocator;
use crate::protocol::{Tag, function, kind};
use crate::ring::{self, PROCESS, Sender};
use crate::thread::{self, Thread};
use crate::unwind::{self, Frame, Registers};
use crate::{Block, sandbox};

#[derive(Clone, Copy)]
pub struct Request {
    pub function: u8,
    pub size: usize,
    /// 0 if none was asked for.
    pub alignment: usize,
}

impl Request {
    pub fn new(function: u8, size: usize) -> Self {
        Self {
            function,
            size,
            alignment: 0,
        }
    }

    pub fn aligned(size: usize, alignment: usize) -> Self {
        Self {
            function: function::ALIGNED,
            size,
            alignment,
        }
    }
}

fn tag(kind: u8) -> Tag {
    Tag {
        kind,
        ..Tag::default()
    }
}

/// Tells the recorder of something that is not a call.
pub fn note(kind: u8, words: [u64; 4]) {
    if let Some(sender) = ring::sender() {
        sender.put(tag(kind), words);
    }
}

/// A note about the program with this path, which the recorder knows by the name that the kernel gives its process.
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

/// Whether a block that reached the thread's sample point is a sample. A thread's first block reaches a point that was
/// never drawn.
fn is_sample(thread: &Thread, sender: Sender, size: usize) -> bool {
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

/// # Safety
///
/// `block` is a live block of `allocator`.
#[inline(never)]
pub unsafe fn allocation(thread: &Thread, allocator: &Allocator, block: Block, request: Request) {
    let Some(sender) = ring::sender() else { return };
    let is_sampling = ring::interval() != 0;
    if is_sampling && !is_sample(thread, sender, request.size) {
        return;
    }
    // SAFETY: as the caller promised.
    let given = unsafe { allocator.usable_size(thread, block) };
    let stack = stack(thread, sender);
    let alignment = request.alignment.checked_ilog2().unwrap_or(0) as u8;
    let tag = Tag {
        function: request.function,
        alignment,
        ..tag(kind::ALLOCATE)
    };
    if sender.put_call(
        tag,
        [block as u64, stack, request.size as u64, given as u64],
    ) && is_sampling
    {
        sender
            .ring
            .mark(sender.writer, block as u64)
            .fetch_add(1, Ordering::Relaxed);
    }
}

/// Says whether the free was put in the ring.
#[inline(always)]
pub fn free(block: Block) -> bool {
    #[inline(never)]
    fn put_free(sender: Sender, address: u64) -> bool {
        sender.put_call(tag(kind::FREE), [address, 0, 0, 0])
    }
    let address = block as u64;
    let Some(sender) = ring::existing_sender().filter(|_| address != 0) else {
        return false;
    };
    let may_be_known = ring::interval() == 0
        || sender
            .ring
            .mark(sender.writer, address)
            .load(Ordering::Relaxed)
            != 0;
    may_be_known && put_free(sender, address)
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

/// Shows `visit` each return address outside this library, innermost first. Returns whether they reach the thread's start.
#[inline(always)]
fn return_addresses(thread: &Thread, start: Registers, mut visit: impl FnMut(u64)) -> bool {
    let own_code = unwind::own_code();
    unwind::walk(thread, start, |Frame { pc, is_signal, .. }| {
        if !own_code.contains(&pc) {
            // No call comes before the return address of a handler, and readers look one byte back.
            visit(pc + u64::from(is_signal));
        }
        ControlFlow::Continue(())
    })
}

/// The hash of the caller's stack, which the recorder has been sent by the time that this returns.
#[inline(always)]
fn stack(thread: &Thread, sender: Sender) -> u64 {
    let start = Registers::here();
    let mut hash = unwind::generation();
    let mut count = 0;
    let is_whole = return_addresses(thread, start, |address| {
        let product = u128::from(hash ^ address) * 0x9e37_79b9_7f4a_7c15;
        hash = product as u64 ^ (product >> 64) as u64;
        count += 1;
    });
    // 0 is an empty place in the table.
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

/// Walks the stack again rather than keep its frames, for which a small stack might have no room. Returns whether all of
/// it was sent.
#[inline(never)]
fn send_stack(thread: &Thread, sender: Sender, start: Registers, heading: [u64; 4]) -> bool {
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
    if thread.met_library.take() && ring::is_unaided() {
        sender.wait_until_read();
    }
    is_sent && added == count
}
