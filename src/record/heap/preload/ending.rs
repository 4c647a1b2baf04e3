//! Gives the recorder a last look at a process that may have an allocator of its own.
//!
//! The recorder finds such an allocator by resident memory that no block explains. A process that lives for milliseconds
//! is gone before its size is read, and its huge pages are too few faults to be sampled. So one that has room for such
//! memory waits for that look as it ends. All others end at once.

use core::sync::atomic::Ordering;

use crate::exports::{Call, Decision, Export, deciding};
use crate::protocol::{LEAST_UNEXPLAINED, kind};
use crate::record;
use crate::ring::{self, PROCESS};

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = wait_for_last_look;

/// `static_bytes` are those of the executable's zeroed variables.
pub fn install(static_bytes: usize) {
    note_room(static_bytes);
    Export::_exit.send_to(deciding!(exit));
}

/// Notes memory that the process has got other than from a hooked allocator. A forked child starts without any.
pub fn note_room(bytes: usize) {
    PROCESS.own_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
}

extern "C" fn wait_for_last_look() {
    if let Some(sender) = ring::existing_sender()
        .filter(|_| PROCESS.own_bytes.load(Ordering::Relaxed) >= LEAST_UNEXPLAINED)
    {
        record::note(kind::ENDING, [0; 4]);
        sender.wait_until_read();
    }
}

extern "C" fn exit(_: &Call) -> Decision {
    wait_for_last_look();
    Decision::jumping_to(Export::_exit.next())
}
