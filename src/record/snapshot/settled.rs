//! Stops a process at a moment when its heap can be walked.
//!
//! A thread that is stopped inside `malloc` may have a list of chunks half moved. A busy server has
//! such a thread at almost any moment, so stopping all of them again would not help. Instead, only
//! those threads run on, some microseconds at a time, until each is seen outside the allocator. The
//! others hold none of its locks, and stay stopped.
//!
//! No thread is single-stepped. If we died during a step, its `SIGTRAP` would kill the process.

use std::time::{Duration, Instant};

use nix::sys::ptrace;
use nix::unistd::Pid;

use super::memory::ProcessReader;
use super::threads::{self, ThreadState};
use crate::diagnostics::ScanObstacle;
use crate::record::linux::{registers, system_call};
use crate::record::observer::Observer;
use crate::record::ptrace::tracer::{self, Tracer};
use crate::record::records::{StackCopy, TaskId};
use crate::snapshot::{Activity, Allocators, Memory};

/// How long the others wait for the threads that are in the allocator, in one attempt.
const MAX_SETTLING: Duration = Duration::from_millis(20);
/// How long the process runs between attempts. That doubles each time.
const FIRST_BREAK: Duration = Duration::from_millis(10);
const MAX_ATTEMPTS: u32 = 6;

/// What is needed to tell whether a thread is in the allocator.
pub struct SettlingProcess<'a> {
    pub memory: &'a ProcessReader,
    pub allocators: &'a Allocators,
    /// The pid of a child whose exit status is to be left.
    pub command: Option<u32>,
    /// Whether a thread is at a good point in every other respect.
    pub is_settled: &'a (dyn Fn(&ThreadState) -> bool + Sync),
}

/// Runs `work` while every thread is stopped, and returns its result with the time for which they
/// were. `work` is told whether this is its last chance. Otherwise it may give `None`, to be called
/// again at a later moment.
pub fn while_settled<'o, T: Send>(
    process: &SettlingProcess<'_>,
    observer: &mut Observer<'o>,
    mut work: impl FnMut(&mut Observer<'o>, &[ThreadState], bool) -> Option<T> + Send,
) -> Result<(T, Duration), ScanObstacle> {
    tracer::trace(process.command, move |tracer| {
        let mut pause = Duration::ZERO;
        for attempt in 1..=MAX_ATTEMPTS {
            if !system_call::await_transfers(process.memory.task.pid) {
                return Err(ScanObstacle::InTransfer);
            }
            let started = Instant::now();
            let mut threads = threads::stop_all(tracer, process.memory.task.pid)?;
            let outcome = process.settle(tracer, observer, &mut threads)?;
            let is_last = attempt == MAX_ATTEMPTS || outcome == Settling::CannotRun;
            let result = (outcome == Settling::Done || is_last)
                .then(|| work(observer, &threads::states(threads), is_last));
            tracer.detach_all();
            pause += started.elapsed();
            if let Some(result) = result.flatten() {
                return Ok((result, pause));
            }
            std::thread::sleep(FIRST_BREAK * (1 << (attempt - 1)));
        }
        Err(ScanObstacle::NotStopped)
    })
}

#[derive(PartialEq, Eq)]
enum Settling {
    Done,
    /// Some thread is still in the allocator, or has a signal to take first.
    Unfinished,
    /// The process had been stopped by a signal, and must stay as it is.
    CannotRun,
}

impl SettlingProcess<'_> {
    fn is_inside(&self, thread: &ThreadState, observer: &mut Observer<'_>) -> bool {
        /// The allocator is never more than a few small frames from the top of a stack.
        const STACK_BYTES: usize = 2 << 10;
        if !(self.is_settled)(thread) {
            return true;
        } else if thread.is_asleep() {
            return false;
        }
        let (memory, registers): (&dyn Memory, _) = (self.memory, &thread.registers);
        let stack = &memory.bytes(registers[registers::SP], STACK_BYTES);
        let walk = observer.unwind(self.memory.task.pid, StackCopy { registers, stack });
        let frames = walk.into_iter().flat_map(|walk| walk.addresses());
        self.allocators
            .may_be_inside(memory, frames.chain([registers[registers::PC]]))
    }

    /// Lets the threads that are in the allocator leave it, and brings `threads` up to date.
    fn settle(
        &self,
        tracer: &mut Tracer<'_>,
        observer: &mut Observer<'_>,
        threads: &mut Vec<(TaskId, ThreadState)>,
    ) -> Result<Settling, ScanObstacle> {
        /// `PTRACE_EVENT_STOP`, as the second byte of a stop's code.
        const EVENT_STOP: i32 = 128;
        let deadline = Instant::now() + MAX_SETTLING;
        loop {
            let inside = Vec::from_iter(
                threads
                    .iter()
                    .filter(|(_, it)| self.is_inside(it, observer)),
            );
            // Without symbols, this may be a call of the program's own that the stop has cut short.
            // Only detaching makes up for that.
            let is_in_call = inside
                .iter()
                .any(|(_, it)| it.activity == Activity::InSystemCall);
            if is_in_call && !self.allocators.knows_code() {
                return Ok(Settling::Unfinished);
            }
            let inside = Vec::from_iter(
                inside
                    .into_iter()
                    .map(|(task, _)| Pid::from_raw(task.tid as i32)),
            );
            if inside.is_empty() {
                return Ok(Settling::Done);
            }
            for stop in inside.iter().map(|&thread| ptrace::getsiginfo(thread)) {
                match stop.map(|info| (info.si_code >> 8, info.si_signo)) {
                    Ok((EVENT_STOP, libc::SIGTRAP)) if Instant::now() < deadline => {}
                    Ok((EVENT_STOP, libc::SIGTRAP)) => return Ok(Settling::Unfinished),
                    Ok((EVENT_STOP, _)) => return Ok(Settling::CannotRun),
                    _ => return Ok(Settling::Unfinished),
                }
            }
            // A thread that has died meanwhile fails both requests, and is left out below.
            inside
                .iter()
                .for_each(|&thread| _ = ptrace::cont(thread, None));
            std::thread::sleep(Duration::from_micros(10));
            inside
                .iter()
                .for_each(|&thread| _ = ptrace::interrupt(thread));
            while tracer.awaits_stop() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_micros(10));
            }
            // One of them may have started a thread.
            *threads = threads::stop_all(tracer, self.memory.task.pid)?;
        }
    }
}
