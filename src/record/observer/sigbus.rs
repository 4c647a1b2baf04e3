//! Keeps the recorder alive when a binary that it has mapped is truncated.
//!
//! Stacks are unwound a moment after they were taken. By then the program may have ended and `cp`
//! may be writing over its file, and to touch a page past the new end raises SIGBUS. Zeros there
//! cost a few stacks their callers instead.

use std::ffi::{c_int, c_void};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use crate::record::linux::procfs::page_bytes;

/// Installs a SIGBUS handler that maps zeros in place of the missing page.
pub fn read_zeros_past_the_end() {
    let action = SigAction::new(
        SigHandler::SigAction(map_zeros),
        SaFlags::empty(),
        SigSet::empty(),
    );
    // SAFETY: the handler takes no lock and allocates nothing.
    unsafe { sigaction(Signal::SIGBUS, &action) }.ok();
}

/// The instruction that faulted runs again when this returns.
extern "C" fn map_zeros(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    const FLAGS: c_int = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the kernel fills in `info`, with an address for this code. The page that is replaced
    // is one of a mapped file that has nothing behind it, and it is unmapped with the rest of that
    // file.
    unsafe {
        if (*info).si_code == libc::BUS_ADRERR {
            let page = (*info)
                .si_addr()
                .map_addr(|address| address - address % page_bytes());
            if libc::mmap(page, page_bytes(), libc::PROT_READ, FLAGS, -1, 0) == page {
                return;
            }
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
