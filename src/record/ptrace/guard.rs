//! Keeps our tracing threads running when the recorder is stopped.
//!
//! SIGSTOP cannot be caught. If it came while a thread of the program was stopped for a sample,
//! that thread would stay stopped until the recorder went on. But a thread that is itself traced
//! obeys its tracer rather than the signal. So a small child process traces our threads, and does
//! nothing but let them go on.
//!
//! The sampling could not simply move to that child: under Yama, only an ancestor may trace the
//! program.

use std::io::Read;
use std::os::fd::AsRawFd;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork};

/// The child process that traces our threads. Where it may not, as under a debugger, it ends at
/// once.
pub struct StopGuard(Pid);

impl StopGuard {
    /// Starts the child, and waits until it traces `threads`.
    pub fn over(threads: &[Pid]) -> Option<Self> {
        let (mut is_ready, ready) = std::io::pipe().ok()?;
        let (may_start, start) = std::io::pipe().ok()?;
        // SAFETY: the child makes only system calls, and ends without returning.
        match unsafe { fork() }.ok()? {
            ForkResult::Child => {
                drop(start);
                nix::unistd::read(&may_start, &mut [0]).ok();
                keep_running(threads, ready.as_raw_fd())
            }
            ForkResult::Parent { child } => {
                // SAFETY: the call takes no pointers. Without Yama it fails, and is not needed.
                unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::c_long::from(child.as_raw())) };
                drop((start, ready));
                // The pipe's end comes once the child has closed its own copy.
                is_ready.read_to_end(&mut Vec::new()).ok();
                Some(Self(child))
            }
        }
    }

    pub fn pid(&self) -> u32 {
        self.0.as_raw() as u32
    }
}

impl Drop for StopGuard {
    fn drop(&mut self) {
        kill(self.0, Signal::SIGKILL)
            .and_then(|()| waitpid(self.0, None))
            .ok();
    }
}

/// The child's whole life. It closes `ready` once it traces `threads`, and ends when they have.
fn keep_running(threads: &[Pid], ready: libc::c_int) -> ! {
    // SAFETY: these calls read and write only local variables, and this process uses none of its
    // descriptors.
    unsafe {
        // Neither the terminal's signals nor the recorder's handlers are for this process.
        libc::setsid();
        libc::sigprocmask(
            libc::SIG_SETMASK,
            nix::sys::signal::SigSet::all().as_ref(),
            std::ptr::null_mut(),
        );
        for thread in threads {
            libc::ptrace(libc::PTRACE_SEIZE, thread.as_raw(), 0usize, 0usize);
        }
        libc::close(ready);
        let mut status = 0;
        while let thread @ 1.. = libc::waitpid(-1, &raw mut status, libc::__WALL) {
            // A signal on its way to the thread is passed on. A stop of the whole process has an
            // event's number instead.
            let signal = if status >> 16 == 0 {
                libc::WSTOPSIG(status)
            } else {
                0
            };
            libc::ptrace(libc::PTRACE_CONT, thread, 0usize, signal as usize);
        }
        libc::_exit(0)
    }
}
