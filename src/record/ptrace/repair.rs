//! Undoes what our stop has done to the system call that a running thread turned out to be in.
//!
//! Only on x86-64. Other processors have lost the call's first argument by the time of the stop.

use nix::sys::ptrace;
use nix::unistd::Pid;

use super::transfer::Transfer;
use crate::record::linux::system_call::{is_sandboxed, name_of};
use crate::record::records::TaskId;

/// What the kernel leaves in place of a result, to restart the call unless a signal's handler runs
/// first.
const RESTART_UNLESS_HANDLED: i64 = -514;
/// What the kernel leaves in place of a result, to resume the call through `restart_syscall` with
/// the time that was left.
const RESTART_WITH_TIME_LEFT: i64 = -516;
const CODE_SEGMENT_64: u64 = 0x33;

/// Whether a call that has failed with `EINTR` has done nothing, and so may be made again. These
/// are the calls that signal(7) lists as failing after a stop, even where the program has no
/// handler.
fn may_be_repeated(number: libc::c_long) -> bool {
    let name = name_of(number);
    let families = [
        "epoll_wait",
        "epoll_pwait",
        "accept",
        "recv",
        "send",
        "read",
        "write",
    ];
    let others = [
        "connect",
        "rt_sigtimedwait",
        "semop",
        "semtimedop",
        "io_getevents",
        "io_uring_enter",
    ];
    families.iter().any(|family| name.starts_with(family)) || others.contains(&name)
}

/// Repairs the call of a stopped thread. Returns false while that takes longer, with what is left
/// in `transfer`.
pub fn finish_call(task: TaskId, transfer: &mut Option<Transfer>) -> bool {
    let thread = Pid::from_raw(task.tid as i32);
    let Some(r) = ptrace::getregs(thread)
        .ok()
        .filter(|r| r.orig_rax as i64 >= 0 && r.cs == CODE_SEGMENT_64)
    else {
        return true;
    };
    let set_result = |result: i64| {
        ptrace::setregs(
            thread,
            libc::user_regs_struct {
                rax: result as u64,
                ..r
            },
        )
        .ok()
    };
    let (number, result) = (r.orig_rax as i64, r.rax as i64);
    // A seccomp filter that allows a sleep need not allow `restart_syscall`. The thread has only
    // just begun this one.
    if (result == -i64::from(libc::EINTR) && may_be_repeated(number))
        || (result == RESTART_WITH_TIME_LEFT && is_sandboxed(task))
    {
        set_result(RESTART_UNLESS_HANDLED);
    }
    if transfer.is_none() && result > 0 {
        *transfer = Transfer::of(task, number, [r.rdi, r.rsi, r.rdx, r.r10], r.rax);
    }
    let Some(transfer) = transfer else {
        return true;
    };
    let goes_on = transfer.advance();
    set_result(transfer.done as i64);
    !goes_on
}
