//! A process whose threads all stand still, and access to its memory.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::refusal::Refusal;
use super::survey::{PlanCache, Survey};
use crate::record::linux::procfs;
use crate::record::linux::{registers, system_call};
use crate::record::ptrace::tracer::Tracer;
use crate::record::records::TaskId;
use crate::record::snapshot;

/// How long threads are kept waiting for one that is slow to stop.
const STOP_TIMEOUT: Duration = Duration::from_millis(20);
/// The most of a stack that is searched for the frame of a signal.
const MAX_STACK_BYTES: u64 = 256 << 10;

pub struct HaltedThread {
    pub task: TaskId,
    pub pc: u64,
    pub sp: u64,
    pub is_in_call: bool,
}

pub struct StoppedProcess {
    /// One of its threads that has not ended.
    pub task: TaskId,
    pub threads: Vec<HaltedThread>,
    /// False if some thread is in an uninterruptible sleep, and so is not among `threads`. It runs
    /// no code of the program's before it too has stopped.
    pub is_complete: bool,
    pub survey: Survey,
    memory: File,
}

/// Stops process `pid` for one attempt at `work` after another, until that returns a result or
/// `patience` runs out. Returns the result, and the longest that the process was stopped for.
pub fn at_safe_moment<T>(
    tracer: &mut Tracer<'_>,
    pid: u32,
    cache: &mut PlanCache,
    patience: Duration,
    mut work: impl FnMut(&StoppedProcess) -> Result<Option<T>, Refusal>,
) -> Result<(T, Duration), Refusal> {
    let (started, mut longest) = (Instant::now(), Duration::ZERO);
    loop {
        if !system_call::await_transfers(pid) {
            return Err(Refusal::InTransfer);
        }
        let stopped_at = Instant::now();
        let outcome = StoppedProcess::stop(tracer, pid, cache).and_then(|process| work(&process));
        tracer.collect(drop);
        let pause = stopped_at.elapsed();
        tracer.detach_all();
        longest = longest.max(pause);
        match outcome {
            Err(_) if !procfs::is_running(pid) => return Err(Refusal::Ended),
            Err(refusal) => return Err(refusal),
            Ok(Some(result)) => return Ok((result, longest)),
            Ok(None) if started.elapsed() > patience => return Err(Refusal::NoSafeMoment),
            // The process gets most of the time.
            Ok(None) => std::thread::sleep(4 * pause),
        }
    }
}

impl StoppedProcess {
    pub fn stop(tracer: &mut Tracer<'_>, pid: u32, cache: &mut PlanCache) -> Result<Self, Refusal> {
        tracer.stop_process(pid, STOP_TIMEOUT).map_err(|task| {
            let status = procfs::read(task, "status").unwrap_or_default();
            match procfs::field(&status, "TracerPid").and_then(|pid| pid.parse().ok()) {
                Some(tracer @ 1..) => Refusal::Traced(tracer),
                _ => Refusal::Forbidden,
            }
        })?;
        let is_complete = !tracer.awaits_stop();
        // Should we be killed from now on, no call is left looking interrupted.
        tracer.repair_calls();
        let halted = |task: TaskId| {
            let (values, call) = registers::read(Pid::from_raw(task.tid as i32)).ok()?;
            Some(HaltedThread {
                task,
                pc: values[registers::PC],
                sp: values[registers::SP],
                is_in_call: call.is_some(),
            })
        };
        let threads: Vec<_> = tracer.stopped().filter_map(halted).collect();
        let task = threads.first().map(|thread| thread.task);
        let task = task
            .or_else(|| snapshot::live_thread(pid))
            .ok_or(Refusal::Ended)?;
        let memory = File::options()
            .read(true)
            .write(true)
            .open(procfs::path(task, "mem"));
        Ok(Self {
            task,
            threads,
            is_complete,
            survey: Survey::of(task, cache)?,
            memory: memory.map_err(|_| Refusal::Forbidden)?,
        })
    }

    pub fn read<T: bytemuck::Pod>(&self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        let bytes = bytemuck::bytes_of_mut(&mut value);
        self.memory
            .read_exact_at(bytes, address)
            .ok()
            .map(|()| value)
    }

    pub fn holds(&self, address: u64, expected: &[u8]) -> bool {
        let mut bytes = vec![0; expected.len()];
        self.memory.read_exact_at(&mut bytes, address).is_ok() && bytes == expected
    }

    /// Writes even to code, as a debugger does. The process gets a copy of the page, and the file
    /// stays as it is.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Refusal> {
        let written = self.memory.write_all_at(bytes, address);
        written.map_err(|error| Refusal::Unwritable(error.to_string()))
    }

    pub fn write_words(&self, address: u64, words: &[u64]) -> Result<(), Refusal> {
        self.write(address, bytemuck::cast_slice(words))
    }

    pub fn runs_code_in(&self, range: &Range<u64>) -> bool {
        self.threads.iter().any(|thread| range.contains(&thread.pc))
    }

    /// Whether a thread may go on at one of these sorted addresses: as soon as it is let go, or
    /// once the handler of a signal returns. A signal's frame has the address, and is on the stack.
    pub fn may_resume_at(&self, addresses: &[u64]) -> bool {
        const SYSCALL_BYTES: u64 = 2;
        let is_among = |address: &u64| addresses.binary_search(address).is_ok();
        self.threads.iter().any(|thread| {
            let restart = thread
                .is_in_call
                .then(|| thread.pc.wrapping_sub(SYSCALL_BYTES));
            let start = thread.sp - thread.sp % 8;
            let end = self
                .survey
                .mapping_at(start)
                .map_or(start, |stack| stack.range.end);
            let mut words = vec![0u64; MAX_STACK_BYTES.min(end - start) as usize / 8];
            self.memory
                .read_at(bytemuck::cast_slice_mut(&mut words), start)
                .ok();
            words.extend([thread.pc].into_iter().chain(restart));
            let all =
                addresses.first().copied().unwrap_or(1)..=addresses.last().copied().unwrap_or(0);
            words
                .iter()
                .any(|word| all.contains(word) && is_among(word))
        })
    }
}
