//! Stops all the threads of a process, and reads their registers.

use std::time::Duration;

use nix::unistd::Pid;

use crate::diagnostics::ScanObstacle;
use crate::record::linux::procfs::{self, TaskStat};
use crate::record::linux::registers::{self, UserRegisters};
use crate::record::ptrace::tracer::{self, Tracer};
use crate::record::records::TaskId;
use crate::snapshot::Activity;

/// A thread that has not stopped by now is in an uninterruptible sleep. It runs no code of the
/// program's before it does stop, so the scan goes ahead, with all of that thread's stack as a
/// root.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
/// How often the threads are let go and stopped again, in the hope of a better moment.
const MAX_RETRIES: u32 = 20;

/// A thread that stands still.
#[derive(Clone)]
pub struct ThreadState {
    pub activity: Activity,
    pub registers: UserRegisters,
    /// The XMM registers, if it was running. Compilers copy pairs of pointers through them.
    pub vector_registers: Option<[u64; 32]>,
    /// The address of glibc's `struct pthread`, which is the thread pointer.
    pub control_block: u64,
}

/// A thread of `pid` that has not ended. The first thread may have, while the others run on.
pub fn live_thread(pid: u32) -> Option<TaskId> {
    procfs::threads(pid)
        .into_iter()
        .find(|&task| TaskStat::of(task).is_some_and(|status| !status.has_ended()))
}

/// Runs `work` while every thread of `pid` is stopped. The stop is tried again for as long as some
/// thread is not `is_settled`. `command` is the pid of a child whose exit status is to be left.
///
/// If the process `is_exiting`, the signals that come meanwhile are thrown away. A watchdog's alarm
/// would otherwise kill a process that alone would have been gone.
pub fn while_stopped<T: Send>(
    pid: u32,
    command: u32,
    is_exiting: bool,
    is_settled: impl Fn(&ThreadState) -> bool + Send,
    work: impl FnOnce(Vec<ThreadState>) -> T + Send,
) -> Result<T, ScanObstacle> {
    tracer::trace(Some(command), move |tracer| {
        let mut threads = states(stop_all(tracer, pid)?);
        for _ in 0..MAX_RETRIES {
            if threads.iter().all(&is_settled) {
                break;
            }
            tracer.detach_all();
            std::thread::sleep(Duration::from_micros(200));
            threads = states(stop_all(tracer, pid)?);
        }
        let result = work(threads);
        if is_exiting {
            tracer.discard_signals();
        }
        Ok(result)
    })
}

pub(super) fn states(threads: Vec<(TaskId, ThreadState)>) -> Vec<ThreadState> {
    threads.into_iter().map(|(_, state)| state).collect()
}

pub(super) fn stop_all(
    tracer: &mut Tracer<'_>,
    pid: u32,
) -> Result<Vec<(TaskId, ThreadState)>, ScanObstacle> {
    let stopped = tracer.stop_process(pid, STOP_TIMEOUT);
    stopped.map_err(|_| ScanObstacle::NotStopped)?;
    Ok(tracer
        .stopped()
        .filter_map(|task| Some((task, state_of(task)?)))
        .collect())
}

#[cfg(target_arch = "x86_64")]
fn state_of(task: TaskId) -> Option<ThreadState> {
    use nix::sys::ptrace::{getregs, getregset, regset};
    let thread = Pid::from_raw(task.tid as i32);
    let (registers, call) = registers::read(thread).ok()?;
    let is_in_call = call.is_some();
    let vectors = (!is_in_call).then(|| getregset::<regset::NT_PRFPREG>(thread).ok());
    Some(ThreadState {
        activity: match is_in_call {
            true => Activity::InSystemCall,
            false => Activity::Running,
        },
        registers,
        vector_registers: vectors.flatten().map(|all| bytemuck::cast(all.xmm_space)),
        control_block: getregs(thread).ok()?.fs_base,
    })
}

/// Heaps are recorded on x86-64 alone.
#[cfg(not(target_arch = "x86_64"))]
fn state_of(task: TaskId) -> Option<ThreadState> {
    Some(ThreadState {
        activity: Activity::Running,
        registers: registers::read(Pid::from_raw(task.tid as i32)).ok()?.0,
        vector_registers: None,
        control_block: 0,
    })
}
