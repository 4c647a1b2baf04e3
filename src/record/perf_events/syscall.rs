//! The `perf_event_open` system call.

use std::os::fd::{FromRawFd, OwnedFd};

use nix::errno::Errno;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use perf_event_open_sys::perf_event_open;

/// Opens an event for thread `tid` on `cpu`. A `tid` of 0 is the calling thread, and a `cpu` of -1
/// is any.
pub fn open(attr: &perf_event_attr, tid: u32, cpu: i32) -> nix::Result<OwnedFd> {
    let mut attr = *attr;
    // SAFETY: the attribute outlives the call, and is no smaller than its `size` says.
    let descriptor = Errno::result(unsafe {
        perf_event_open(
            &raw mut attr,
            tid as i32,
            cpu,
            -1,
            sys::PERF_FLAG_FD_CLOEXEC.into(),
        )
    })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}
