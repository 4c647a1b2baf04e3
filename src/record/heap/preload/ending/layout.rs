//! Tells the recorder what a scan or an account of resident memory needs to know of a process, and
//! cannot see from outside.

use core::ops::Range;
use core::sync::atomic::Ordering;

use crate::exports::{Decision, ExportedFunction, SavedCall, hook_address};
use crate::objects::{self, ElfSegment, LinkMap};
use crate::protocol::{HeapRing, kind, owner};
use crate::{allocator, record, ring, thread};

/// A library that defines `malloc` and one of these is jemalloc, tcmalloc or mimalloc, in the order
/// of `AllocatorModel`. Any other may be a part of the program that only wraps `malloc`.
const ALLOCATOR_MARKS: [&str; 3] = ["mallctl", "tc_malloc", "mi_malloc"];

pub fn note_owner(range: Range<usize>, owner: u64) {
    record::note(
        kind::OWNER,
        [range.start as u64, range.end as u64, owner, 0],
    );
}

/// Describes a program that has just started, and asks to hear of its forks.
pub fn describe(ring: &HeapRing, c_library: &LinkMap) {
    let ring = core::ptr::from_ref(ring) as usize;
    note_owner(ring..ring + size_of::<HeapRing>(), owner::RECORDER);
    for this_library in objects::all().filter(|object| object.is_this_library()) {
        note_owner(this_library.range(), owner::RECORDER);
    }
    note_owner(c_library.range(), owner::C_LIBRARY);
    for library in allocator::libraries() {
        let has_mark = |mark: &&str| library.symbol(mark).is_some();
        if let Some(index) = ALLOCATOR_MARKS.iter().position(has_mark) {
            let Range { start, end } = library.range();
            let words = [start, end, owner::ALLOCATOR_LIBRARY as usize, 1 + index];
            record::note(kind::OWNER, words.map(|word| word as u64));
        }
    }

    let segments = objects::all().flat_map(LinkMap::segments);
    let static_bytes: usize = segments
        .filter(|segment| segment.kind == ElfSegment::TLS)
        .map(|segment| segment.size + segment.alignment)
        .sum();
    let resize = &raw const thread::current().resize as u64;
    let distance = resize.wrapping_sub(thread::control_block());
    record::note(kind::THREAD_LOCALS, [distance, static_bytes as u64, 0, 0]);

    // Other threads may allocate between the first handler and the fork, hence the second.
    let handlers = [
        note_fork as *const () as usize,
        hook_address!(after_fork),
        0,
        0,
    ];
    // SAFETY: it takes three optional functions and a library's handle. The first few handlers need
    // no memory.
    unsafe { c_library.call("__register_atfork", handlers) };
}

/// An injected library cannot register handlers, which takes a lock and cannot be undone.
pub fn hook_fork() {
    extern "C" fn fork(call: &SavedCall) -> Decision {
        note_fork();
        // SAFETY: it takes no arguments. The child returns through its own copy of this frame.
        let pid = unsafe { ExportedFunction::fork.call_next(call.arguments) };
        note_fork();
        Decision::returning(pid)
    }
    ExportedFunction::fork.send_to(hook_address!(fork));
}

/// Runs in the parent.
extern "C" fn after_fork(call: &SavedCall) -> Decision {
    note_fork();
    if ring::PROCESS.is_daemonizing.swap(false, Ordering::Relaxed) {
        super::announce_exit(call);
    }
    Decision::returning(0)
}

extern "C" fn note_fork() {
    if ring::existing_sender().is_some() {
        record::note(kind::FORK, [0; 4]);
    }
}
