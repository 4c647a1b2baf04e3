//! The clock that records are stamped with on Linux: the kernel's `CLOCK_MONOTONIC`, outside any
//! time namespace.

use std::sync::LazyLock;

use syscalls::{Sysno, syscall};

use crate::model::SECOND;
use crate::record::records::ClockReference;

/// Reads a clock by a raw system call, since libfaketime replaces the C library's function.
fn nanoseconds(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec::default();
    // SAFETY: the call only writes the time.
    unsafe { syscall!(Sysno::clock_gettime, clock, &raw mut time) }.ok();
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

/// How far our time namespace is ahead of the kernel's own clock, which perf's records are on.
fn namespace_offset() -> Option<i64> {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let mut numbers = offsets
        .lines()
        .find_map(|line| line.strip_prefix("monotonic"))?
        .split_whitespace();
    let mut next = || numbers.next()?.parse::<i64>().ok();
    Some(next()? * SECOND as i64 + next()?)
}

/// The time on the clock of the records.
pub fn now() -> u64 {
    static OFFSET: LazyLock<i64> = LazyLock::new(|| namespace_offset().unwrap_or(0));
    nanoseconds(libc::CLOCK_MONOTONIC).wrapping_sub_signed(*OFFSET)
}

/// The current time, both as calendar time and on the clock of the records.
pub fn moment() -> ClockReference {
    ClockReference {
        since_1970: nanoseconds(libc::CLOCK_REALTIME),
        monotonic: now(),
    }
}

/// The nanoseconds that the calling thread has spent on a CPU.
pub fn thread_time() -> u64 {
    nanoseconds(libc::CLOCK_THREAD_CPUTIME_ID)
}
