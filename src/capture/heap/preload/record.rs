//! Puts calls and their stacks in the ring.

use core::sync::atomic::Ordering;

use crate::next::{self, Next};
use crate::protocol::{Tag, function, kind, mark_of};
use crate::ring::{self, PROCESS, Ring};
use crate::thread::{self, Thread};
use crate::unwind::{self, Place};
use crate::{Block, system};

#[derive(Clone, Copy)]
pub struct Request {
    pub function: u8,
    pub size: usize,
    /// 0 if none was asked for.
    pub alignment: usize,
}

impl Request {
    pub fn new(function: u8, size: usize) -> Self {
        Self { function, size, alignment: 0 }
    }

    pub fn aligned(size: usize, alignment: usize) -> Self {
        Self { function: function::ALIGNED, size, alignment }
    }
}

fn tag(kind: u8) -> Tag {
    Tag { kind, ..Tag::default() }
}

/// Readies a thread for `ring`, and says whether it is new to it.
#[inline(always)]
fn join(thread: &Thread, ring: Ring) -> bool {
    let address = core::ptr::from_ref(ring.0) as usize;
    let is_new = thread.ring.get() != address;
    if is_new {
        thread.id.set(system::thread_id());
        thread.ring.set(address);
    }
    is_new
}

#[inline(always)]
fn put(thread: &Thread, ring: Ring, tag: Tag, words: [u64; 4]) {
    if let Some(mut reservation) = ring.reserve(thread, 1) {
        reservation.put(tag, words);
    }
}

/// Whether a block that reached the thread's sample point is a sample. A thread's first block reaches a point that was
/// never drawn.
fn is_sample(thread: &Thread, is_new: bool, size: usize) -> bool {
    let interval = ring::setup().interval;
    let is_first = thread.random.get() == 0;
    if is_first || is_new {
        thread.random.set(system::now() ^ u64::from(thread.id.get()) << 40);
    }
    if is_first {
        thread.draw_sample_point(interval);
        if !thread.passes_sample_point(size) {
            return false;
        }
    }
    thread.draw_sample_point(interval);
    true
}

/// Of a live block, or 0 if the allocator does not say.
#[inline(always)]
fn given_size(thread: &Thread, next: &Next, block: Block) -> usize {
    // tcmalloc allocates the first time that it is asked.
    let was_in_allocator = thread.is_in_allocator.replace(true);
    // SAFETY: the block is the allocator's, and live.
    let size = next.usable_size.map_or(0, |usable_size| unsafe { usable_size(block) });
    thread.is_in_allocator.set(was_in_allocator);
    size
}

#[inline(never)]
pub fn allocation(thread: &Thread, next: &Next, block: Block, request: Request) {
    let Some(ring) = ring::connect(thread) else { return };
    let is_new = join(thread, ring);
    if ring::setup().interval != 0 {
        if !is_sample(thread, is_new, request.size) {
            return;
        }
        ring.0.marks[mark_of(block as u64)].fetch_add(1, Ordering::Relaxed);
    }
    let given = given_size(thread, next, block);
    let stack = stack(thread, ring);
    let alignment = request.alignment.checked_ilog2().unwrap_or(0) as u8;
    let tag = Tag { function: request.function, alignment, ..tag(kind::ALLOCATE) };
    put(thread, ring, tag, [block as u64, stack, request.size as u64, given as u64]);
}

/// Says whether the free was put in the ring.
#[inline(always)]
pub fn free(block: Block) -> bool {
    #[inline(never)]
    fn put_free(ring: Ring, block: Block) {
        let thread = thread::current();
        join(thread, ring);
        put(thread, ring, tag(kind::FREE), [block as u64, 0, 0, 0]);
    }
    let is_wanted = |ring: &Ring| {
        let may_be_known =
            ring::setup().interval == 0 || ring.0.marks[mark_of(block as u64)].load(Ordering::Relaxed) != 0;
        may_be_known && !thread::current().is_in_allocator.get()
    };
    let Some(ring) = ring::current().filter(is_wanted) else { return false };
    put_free(ring, block);
    true
}

/// The block that `realloc` was to replace lives on, although its free has been recorded.
#[cold]
pub fn failed_resize(block: Block) {
    let Some(next) = next::get() else { return };
    let thread = thread::current();
    let size = given_size(thread, next, block);
    if thread.passes_sample_point(size) {
        allocation(thread, next, block, Request::new(function::REALLOC, size));
    }
}

/// The ring, for a mapping that is the program's own and not its allocator's.
fn ring_for_mappings(thread: &Thread) -> Option<Ring> {
    if thread.is_in_allocator.get() || thread.is_starting.get() {
        return None;
    }
    let ring = ring::connect(thread)?;
    join(thread, ring);
    Some(ring)
}

#[inline(never)]
pub fn mapping(place: Block, length: usize, is_populated: bool) {
    let thread = thread::current();
    if let Some(ring) = ring_for_mappings(thread) {
        let stack = stack(thread, ring);
        put(thread, ring, tag(kind::MAP), [place as u64, stack, length as u64, is_populated.into()]);
    }
}

pub fn unmapping(place: Block, length: usize) {
    let thread = thread::current();
    if let Some(ring) = ring::current().filter(|_| !thread.is_starting.get()) {
        join(thread, ring);
        put(thread, ring, tag(kind::UNMAP), [place as u64, length as u64, 0, 0]);
    }
}

#[inline(never)]
pub fn remapping(old: Block, old_length: usize, place: Block, length: usize) {
    let thread = thread::current();
    let Some(ring) = ring_for_mappings(thread) else { return };
    let stack = stack(thread, ring);
    if let Some(mut reservation) = ring.reserve(thread, 2) {
        reservation.put(tag(kind::MOVE), [old as u64, old_length as u64, 0, 0]);
        reservation.put(tag(kind::REMAP), [place as u64, stack, length as u64, 0]);
    }
}

/// The hash of the caller's stack, which the recorder has been sent by the time that this returns.
#[inline(always)]
fn stack(thread: &Thread, ring: Ring) -> u64 {
    let start = Place::here();
    let mut hash = unwind::generation();
    let mut count = 0;
    let is_whole = unwind::walk(start, |address| {
        let product = u128::from(hash ^ address) * 0x9e37_79b9_7f4a_7c15;
        hash = product as u64 ^ (product >> 64) as u64;
        count += 1;
    });
    // 0 is an empty place in the table.
    let hash = hash.max(1);
    let places = &PROCESS.stacks[hash as usize % PROCESS.stacks.len()];
    if places.iter().all(|place| place.load(Ordering::Acquire) != hash)
        && send_stack(thread, ring, start, [hash, count, (!is_whole).into(), 0])
    {
        places[1].store(places[0].swap(hash, Ordering::AcqRel), Ordering::Release);
    }
    hash
}

/// Walks the stack again rather than keep its frames, for which a small stack might have no room.
#[inline(never)]
fn send_stack(thread: &Thread, ring: Ring, start: Place, heading: [u64; 4]) -> bool {
    let count = heading[1];
    let Some(mut reservation) = ring.reserve(thread, 1 + count.div_ceil(4)) else { return false };
    reservation.put(tag(kind::STACK), heading);
    let mut words = [0; 4];
    let mut sent = 0;
    let mut add = |address: u64| {
        if sent < count.next_multiple_of(4) {
            words[sent as usize % 4] = address;
            sent += 1;
            if sent % 4 == 0 {
                reservation.put(tag(kind::FRAMES), words);
            }
        }
    };
    unwind::walk(start, &mut add);
    // Every slot must be filled, even if this walk was shorter.
    (0..count + 3).for_each(|_| add(0));
    drop(reservation);
    if thread.met_library.take() && ring::setup().waits_for_libraries {
        ring.wait_until_read(thread);
    }
    true
}
