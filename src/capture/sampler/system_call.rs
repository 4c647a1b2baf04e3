//! The system call that a thread sleeps in, and whether the program could tell if we interrupted it.

use syscalls::Sysno;

use crate::capture::procfs;
use crate::capture::records::Task;
use crate::capture::registers::{self, Registers};
use crate::input::UNKNOWN_FRAME_POINTER;

/// What `/proc` shows of a blocked thread, without disturbing it.
#[derive(PartialEq, Eq)]
pub struct SystemCall {
    /// Negative if it is blocked outside any call, as in a page fault.
    pub number: libc::c_long,
    pub arguments: Vec<u64>,
    pub sp: u64,
    pc: u64,
}

fn name_of(number: libc::c_long) -> &'static str {
    usize::try_from(number).ok().and_then(Sysno::new).map_or("", |call| call.name())
}

/// Whether a call that has failed with `EINTR` has done nothing, and so may be made again. These are the calls that
/// signal(7) lists as failing after a stop, even where the program has no handler.
#[cfg(target_arch = "x86_64")]
pub fn may_be_repeated(number: libc::c_long) -> bool {
    let name = name_of(number);
    let families = ["epoll_wait", "epoll_pwait", "accept", "recv", "send", "read", "write"];
    let others = ["connect", "rt_sigtimedwait", "semop", "semtimedop", "io_getevents", "io_uring_enter"];
    families.iter().any(|family| name.starts_with(family)) || others.contains(&name)
}

impl SystemCall {
    /// `None` if the thread is running, or we may not trace it.
    pub fn of(task: Task) -> Option<Self> {
        let text = procfs::read(task, "syscall")?;
        let mut words = text.split_whitespace();
        let number = words.next()?.parse().ok()?;
        let mut values: Vec<u64> = words.filter_map(|word| u64::from_str_radix(word.get(2..)?, 16).ok()).collect();
        let pc = values.pop()?;
        let sp = values.pop()?;
        Some(Self { number, arguments: values, sp, pc })
    }

    /// The two registers that it shows. Unwinding often needs the frame pointer too, which only a stop reveals.
    pub fn registers(&self) -> Registers {
        let mut registers = [0; registers::COUNT];
        registers[registers::SP] = self.sp;
        registers[registers::PC] = self.pc;
        registers[registers::FP] = UNKNOWN_FRAME_POINTER;
        registers
    }

    pub fn is_write(&self) -> bool {
        matches!(name_of(self.number), "write" | "writev")
    }

    /// Whether the program cannot tell if the call is interrupted. Others, such as `epoll_wait`, would fail or end early.
    pub fn resumes_unnoticed(&self, task: Task) -> bool {
        let is_on_pipe = || {
            let file =
                self.arguments.first().and_then(|file| procfs::path(task, &format!("fd/{file}")).read_link().ok());
            file.is_some_and(|file| file.to_string_lossy().starts_with("pipe:"))
        };
        match name_of(self.number) {
            "futex" | "pause" | "nanosleep" | "clock_nanosleep" | "poll" | "ppoll" | "select" | "pselect6"
            | "wait4" | "waitid" | "rt_sigsuspend" | "flock" | "fcntl" | "restart_syscall" => true,
            "read" | "readv" => is_on_pipe(),
            _ => false,
        }
    }
}
