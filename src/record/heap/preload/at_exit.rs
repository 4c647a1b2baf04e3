//! Delays the exit of a process that may have an allocator of its own, until the recorder has
//! measured its resident memory.
//!
//! The recorder finds such an allocator by resident memory that no block explains. A process that
//! lives for milliseconds is gone before its size is read, and its huge pages cause too few faults
//! to be sampled. So a process with enough static or mapped memory to hide an allocator waits as it
//! exits. All others exit at once.

use core::sync::atomic::Ordering;

use crate::exports::{Decision, ExportedFunction, SavedCall, hook_address};
use crate::protocol::{MIN_UNEXPLAINED_BYTES, kind};
use crate::record;
use crate::ring::{self, PROCESS};

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = wait_for_measurement;

/// Hooks `_exit`. `static_bytes` is the size of the executable's zeroed variables.
pub fn install(static_bytes: usize) {
    note_own_memory(static_bytes);
    ExportedFunction::_exit.send_to(hook_address!(exit));
}

/// Notes memory that the process has got other than from a hooked allocator. A forked child starts
/// without any.
pub fn note_own_memory(bytes: usize) {
    PROCESS.own_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
}

extern "C" fn wait_for_measurement() {
    if let Some(sender) = ring::existing_sender()
        .filter(|_| PROCESS.own_bytes.load(Ordering::Relaxed) >= MIN_UNEXPLAINED_BYTES)
    {
        record::note(kind::ENDING, [0; 4]);
        sender.wait_until_read();
    }
}

extern "C" fn exit(_: &SavedCall) -> Decision {
    wait_for_measurement();
    Decision::jumping_to(ExportedFunction::_exit.next())
}
