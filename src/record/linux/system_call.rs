//! The system call that a thread sleeps in, and whether the program could tell if we interrupted
//! it.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use syscalls::Sysno;

use crate::input::UNKNOWN_FRAME_POINTER;
use crate::record::linux::registers::UserRegisters;
use crate::record::linux::{procfs, registers};
use crate::record::records::TaskId;

/// What `/proc` shows of a blocked thread, without disturbing it.
pub struct SystemCall {
    /// Negative if it is blocked outside any call, as in a page fault.
    pub number: libc::c_long,
    pub arguments: Vec<u64>,
    pub sp: u64,
    pc: u64,
}

pub fn name_of(number: libc::c_long) -> &'static str {
    usize::try_from(number)
        .ok()
        .and_then(Sysno::new)
        .map_or("", |call| call.name())
}

/// Whether a thread has a seccomp filter beyond any that we have too, as all in a container do.
pub fn is_sandboxed(task: TaskId) -> bool {
    static OURS: LazyLock<String> = LazyLock::new(|| filters(TaskId::main(std::process::id())));
    fn filters(task: TaskId) -> String {
        procfs::read(task, "status")
            .unwrap_or_default()
            .lines()
            .filter(|line| line.starts_with("Seccomp"))
            .collect()
    }
    filters(task) != *OURS
}

/// Waits until no thread of process `pid` sleeps in a call that a stop could cut short. The tracer
/// finishes such a call only if its peer is quick. Returns false if that takes too long.
pub fn await_transfers(pid: u32) -> bool {
    const PATIENCE: Duration = Duration::from_secs(3);
    let is_in_transfer = |task: TaskId| {
        SystemCall::of(task).is_some_and(|call| call.may_be_cut_short(task))
            && procfs::TaskStat::of(task).is_some_and(|stat| stat.state == 'S')
    };
    let started = Instant::now();
    while procfs::threads(pid).into_iter().any(is_in_transfer) {
        if started.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    true
}

impl SystemCall {
    /// `None` if the thread is running, or we may not trace it.
    pub fn of(task: TaskId) -> Option<Self> {
        Self::parse(&procfs::read(task, "syscall")?)
    }

    /// Parses a thread's `syscall` file. `None` if that says that the thread is running.
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let number = words.next()?.parse().ok()?;
        let mut values: Vec<u64> = words
            .filter_map(|word| u64::from_str_radix(word.get(2..)?, 16).ok())
            .collect();
        let pc = values.pop()?;
        let sp = values.pop()?;
        Some(Self {
            number,
            arguments: values,
            sp,
            pc,
        })
    }

    /// The two registers that `/proc` shows. Unwinding often needs the frame pointer too, which
    /// only a stop reveals.
    pub fn registers(&self) -> UserRegisters {
        let mut registers = [0; registers::COUNT];
        registers[registers::SP] = self.sp;
        registers[registers::PC] = self.pc;
        registers[registers::FP] = UNKNOWN_FRAME_POINTER;
        registers
    }

    /// Whether the call resumes after a stop without the program noticing. Other calls, such as
    /// `epoll_wait`, would fail or end early.
    pub fn restarts_transparently(&self, task: TaskId) -> bool {
        match name_of(self.number) {
            "pause" | "ppoll" | "select" | "pselect6" | "wait4" | "waitid" | "rt_sigsuspend"
            | "flock" | "fcntl" => true,
            // These go on through `restart_syscall`, which a filter need not allow.
            "futex" | "nanosleep" | "clock_nanosleep" | "poll" | "restart_syscall" => {
                !is_sandboxed(task)
            }
            "read" | "readv" => self.is_on_pipe(task),
            _ => false,
        }
    }

    /// Whether a stop would make the call return with a part of its bytes, if it has moved any yet.
    fn may_be_cut_short(&self, task: TaskId) -> bool {
        let argument = |index: usize| self.arguments.get(index).copied().unwrap_or(0);
        let waits_for_all = |index| argument(index) & libc::MSG_WAITALL as u64 != 0;
        match name_of(self.number) {
            "write" => argument(2) > libc::PIPE_BUF as u64 || !self.is_on_pipe(task),
            "writev" | "sendto" | "sendmsg" => true,
            "recvfrom" => waits_for_all(3),
            "recvmsg" => waits_for_all(2),
            _ => false,
        }
    }

    fn is_on_pipe(&self, task: TaskId) -> bool {
        let file = self.arguments.first();
        let file = file.and_then(|file| procfs::path(task, &format!("fd/{file}")).read_link().ok());
        file.is_some_and(|file| file.to_string_lossy().starts_with("pipe:"))
    }
}
