//! Sampling with ptrace, by briefly stopping each thread.
//!
//! A thread that sleeps in a call which would not restart is never stopped. Its stack is read while it sleeps.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::system_call::SystemCall;
use super::tracer::{self, Stop, Tracer};
use super::{Settings, Walk};
use crate::capture::Tell;
use crate::capture::clock::now;
use crate::capture::observer::Observer;
use crate::capture::procfs::{self, Status};
use crate::capture::records::{EventKind, Record, Sample, StackCopy, Stacks, Stamp, Task};
use crate::capture::registers::{self, Memory, Registers};
use crate::capture::sizes::Sizes;
use crate::capture::target::Target;
use crate::input::WalkEnd;
use crate::model::{Error, Gap, Result, SECOND};

/// How often to look for new threads, children and libraries.
const SURVEY_INTERVAL: Duration = Duration::from_millis(25);
const DEFAULT_DEPTH: u16 = 1024;
/// A thread's copies start at the first size, and grow up to the second when its stack turns out to be deeper.
const FIRST_COPY_BYTES: usize = 64 << 10;
const LARGEST_COPY_BYTES: usize = 16 << 20;

pub fn kind(settings: &Settings) -> EventKind {
    let stacks = match settings.walk {
        Walk::Unwind(_) => Stacks::Unwound,
        Walk::FramePointers => Stacks::FramePointers(settings.depth.unwrap_or(DEFAULT_DEPTH)),
        Walk::Dwarf(bytes) => Stacks::Copied(bytes),
    };
    EventKind::timer(if samples_sleepers(settings) { "wall-clock" } else { "cpu-clock:u" }, settings.frequency, stacks)
}

fn samples_sleepers(settings: &Settings) -> bool {
    settings.wall || settings.off_cpu
}

#[derive(Default)]
struct Process {
    /// By thread id.
    threads: BTreeMap<u32, Thread>,
    /// The text of its maps and its command line, as last recorded.
    maps: String,
    command: Vec<u8>,
    mapped_at: Option<Instant>,
    /// It would not let us trace it.
    has_refused: bool,
}

#[derive(Default)]
struct Thread {
    /// As last recorded.
    name: String,
    /// The elapsed time that its next sample will stand for, when sleepers are sampled too.
    elapsed: u64,
    /// Its CPU time when it was last looked at, and when it was last sampled.
    cpu_time_seen: u64,
    cpu_time_sampled: u64,
    /// When it was last asked to stop.
    is_asleep: bool,
    /// The `write` that it was last found asleep in, and how many it had completed by then.
    write: Option<(SystemCall, u64)>,
    /// How often its copies have been doubled.
    doublings: u32,
}

/// What a thread showed.
struct Look {
    task: Task,
    registers: Registers,
    chain: Vec<u64>,
    stack: Vec<u8>,
    /// If it was stopped: its CPU time, and whether it was leaving a system call.
    cpu_time: Option<u64>,
    is_in_call: bool,
}

struct Sampler<'a, 'file> {
    settings: &'a Settings,
    target: &'a mut Target,
    observer: &'a mut Observer<'file>,
    processes: BTreeMap<u32, Process>,
    sizes: Sizes,
    /// The CPU time of all threads, as far as it has been seen.
    cpu_time_seen: u64,
}

pub fn run(target: &mut Target, settings: &Settings, observer: &mut Observer<'_>, tell: Tell<'_>) -> Result<()> {
    let command = target.command();
    let processes = target.roots.iter().map(|&pid| (pid, Process::default())).collect();
    let mut sampler = Sampler { settings, target, observer, processes, sizes: Sizes::default(), cpu_time_seen: 0 };
    tracer::trace(command, |tracer| sampler.run(tracer, tell))?;
    sampler.check_cpu_time();
    Ok(())
}

impl Sampler<'_, '_> {
    fn interval(&self) -> u64 {
        SECOND / u64::from(self.settings.frequency)
    }

    fn run(&mut self, tracer: &mut Tracer<'_>, tell: Tell<'_>) -> Result<()> {
        let interval = Duration::from_nanos(self.interval());
        // The time that a running process has had so far is not the recording's.
        self.survey(tracer, self.target.command().is_none())?;
        let mut last_tick = Instant::now();
        let mut next_tick = last_tick + interval;
        let mut last_survey = last_tick;
        let until = |moment: Instant| moment.saturating_duration_since(Instant::now()).min(SURVEY_INTERVAL);
        while let Some(nap) = self.target.time_left(until(next_tick), self.processes.keys().copied(), tell) {
            std::thread::sleep(tracer.patience().map_or(nap, |patience| patience.min(nap)));
            self.collect(tracer)?;
            if last_survey.elapsed() >= SURVEY_INTERVAL || (nap.is_zero() && self.target.have_roots_ended()) {
                self.survey(tracer, false)?;
                last_survey = Instant::now();
            }
            if Instant::now() >= next_tick {
                let tick = Instant::now();
                let elapsed = tick - last_tick;
                last_tick = tick;
                next_tick = (next_tick + interval).max(tick);
                self.look_at_threads(tracer, elapsed.as_nanos() as u64)?;
            }
        }
        Ok(())
    }

    /// Holds what we saw against the kernel's own count for the command, which takes in the children that we missed.
    fn check_cpu_time(&mut self) {
        /// The kernel's count moves in steps of 10 ms, and a thread's last moments are never seen.
        const LEAST_MISSING: u64 = SECOND / 20;
        let Some(counted) = self.target.command().and_then(procfs::cpu_time_with_children) else { return };
        let nanoseconds = counted.saturating_sub(self.cpu_time_seen);
        if nanoseconds > LEAST_MISSING.max(counted / 10) {
            self.observer.add_gap(Gap::UnsampledTime { nanoseconds });
        }
    }

    /// Finds the threads and the processes that have come and gone. With `are_old`, new ones count from now.
    fn survey(&mut self, tracer: &Tracer<'_>, are_old: bool) -> Result<()> {
        let time = now();
        for orphan in self.target.orphans().into_iter().filter(|&pid| Some(pid) != tracer.guard()) {
            self.processes.entry(orphan).or_default();
        }
        let mut waiting: Vec<u32> = self.processes.keys().copied().collect();
        while let Some(pid) = waiting.pop() {
            let threads = procfs::threads(pid);
            for child in procfs::children(pid, &threads) {
                if !self.processes.contains_key(&child) && child != std::process::id() {
                    let start = Record::Start { parent: Task::main(pid) };
                    self.observer.take(Stamp::new(Task::main(child), time), &start)?;
                    self.processes.insert(child, Process::default());
                    waiting.push(child);
                }
            }
            let stamp = Stamp::new(Task::main(pid), time);
            let process = self.processes.entry(pid).or_default();
            let mut known = std::mem::take(&mut process.threads);
            let new_thread = |task| {
                let start = if are_old { procfs::cpu_time(task).unwrap_or(0) } else { 0 };
                Thread { cpu_time_seen: start, cpu_time_sampled: start, ..Thread::default() }
            };
            let thread = |&task: &Task| (task.tid, known.remove(&task.tid).unwrap_or_else(|| new_thread(task)));
            process.threads = threads.iter().map(thread).collect();
            for tid in known.into_keys() {
                self.observer.take(Stamp::new(Task { pid, tid }, time), &Record::End { parent: stamp.task })?;
            }
            if let Some(words) = procfs::command_line(pid).filter(|words| *words != process.command) {
                self.observer.take(stamp, &Record::Command(&words))?;
                process.command = words;
            }
            if let Some(resident) = self.sizes.if_changed(pid) {
                self.observer.take(stamp, &Record::Resident(resident))?;
            }
            if threads.is_empty() {
                self.processes.remove(&pid);
            }
        }
        self.observer.end_round()
    }

    /// Asks each thread that counts to stop, or reads its stack where it sleeps. `elapsed` is the time since the last call.
    fn look_at_threads(&mut self, tracer: &mut Tracer<'_>, elapsed: u64) -> Result<()> {
        let samples_sleepers = samples_sleepers(self.settings);
        let is_wanted = |status: &Status| status.state == 'R' || (samples_sleepers && status.is_asleep());
        let mut looks = Vec::new();
        for (&pid, process) in &mut self.processes {
            for (&tid, thread) in &mut process.threads {
                let task = Task { pid, tid };
                if tracer.holds(task) {
                    thread.elapsed += elapsed;
                    continue;
                }
                let Some(status) = Status::of(task).filter(is_wanted) else { continue };
                thread.is_asleep = status.is_asleep();
                thread.elapsed += elapsed;
                if thread.name != status.name {
                    let name = Record::Name { name: &status.name, is_exec: false };
                    self.observer.take(Stamp::new(task, now()), &name)?;
                    thread.name.clone_from(&status.name);
                }
                if let Some(registers) = thread.undisturbable_call(task, &status) {
                    looks.push(look(self.settings, task, &registers, thread.doublings));
                    continue;
                }
                let Err(error) = tracer.ask_to_stop(task) else { continue };
                thread.elapsed = 0;
                // A thread that is ending refuses too.
                let refuses_again = |tracer: &mut Tracer<'_>| {
                    Status::of(task).is_some_and(|status| is_wanted(&status))
                        && procfs::command_line(pid).is_some()
                        && tracer.ask_to_stop(task) == Err(error)
                };
                if process.has_refused || error == Errno::ESRCH || !refuses_again(tracer) {
                    continue;
                }
                process.has_refused = true;
                let cause = format!(
                    "no permission to trace process {pid} ({}); end any debugger on it, and run as root, with \
                     CAP_SYS_PTRACE, or with kernel.yama.ptrace_scope=0",
                    error.desc()
                );
                if self.target.roots.contains(&pid) && process.mapped_at.is_none() {
                    return Err(Error::input(cause));
                }
                self.observer.add_gap(Gap::ProcessesNotRecorded { processes: vec![procfs::name_of(pid)], cause });
            }
        }
        looks.into_iter().try_for_each(|look| self.sample(look))
    }

    /// Samples the threads that have stopped. All are let go before any slow work.
    fn collect(&mut self, tracer: &mut Tracer<'_>) -> Result<()> {
        let mut looks = Vec::new();
        tracer.collect(|Stop { task, registers, is_in_call }| {
            let thread = self.processes.get(&task.pid).and_then(|process| process.threads.get(&task.tid));
            let look = look(self.settings, task, &registers, thread.map_or(0, |thread| thread.doublings));
            looks.push(Look { cpu_time: procfs::cpu_time(task), is_in_call, ..look });
        });
        looks.into_iter().try_for_each(|look| self.sample(look))
    }

    fn sample(&mut self, look: Look) -> Result<()> {
        let Look { task, registers, chain, stack, .. } = &look;
        let interval = self.interval();
        let Some(process) = self.processes.get_mut(&task.pid) else { return Ok(()) };
        let Some(thread) = process.threads.get_mut(&task.tid) else { return Ok(()) };
        let cpu_time = look.cpu_time.unwrap_or(thread.cpu_time_seen);
        let ran = cpu_time.saturating_sub(std::mem::replace(&mut thread.cpu_time_seen, cpu_time));
        self.cpu_time_seen += ran;
        let unsampled = cpu_time.saturating_sub(thread.cpu_time_sampled);
        // A thread that was only waiting for a CPU after a sleep is found where it slept, which is not where its time went.
        // That time goes to its next sample, unless none comes.
        let is_only_waking = look.is_in_call && ran < interval / 4 && unsampled < 10 * interval;
        let period = match samples_sleepers(self.settings) {
            true => thread.elapsed,
            false if is_only_waking => 0,
            false => unsampled,
        };
        if period == 0 {
            return Ok(());
        }

        let pc = registers[registers::PC];
        let copy = chain.is_empty().then_some(StackCopy { registers, stack });
        let mut end = copy.and_then(|copy| self.observer.walk_end(task.pid, copy));
        // A caller may be in code that has only just been mapped.
        let lifetime = if end == Some(WalkEnd::Lost) { SURVEY_INTERVAL / 10 } else { SURVEY_INTERVAL };
        if process.mapped_at.is_none_or(|last| last.elapsed() >= lifetime) || !self.observer.has_code_at(task.pid, pc) {
            self.observer.take_maps(Stamp::new(*task, now()), &mut process.maps)?;
            process.mapped_at = Some(Instant::now());
            end = copy.and_then(|copy| self.observer.walk_end(task.pid, copy));
        }
        let may_grow = self.settings.walk == Walk::Unwind(None) && stack.len() == FIRST_COPY_BYTES << thread.doublings;
        if may_grow && stack.len() < LARGEST_COPY_BYTES && end == Some(WalkEnd::CopyEnded) {
            thread.doublings += 2;
            return Ok(());
        }
        thread.elapsed = 0;
        thread.cpu_time_sampled = cpu_time;
        let sample = Sample { period, pc, user: chain, copy, is_asleep: thread.is_asleep, ..Sample::default() };
        self.observer.take(Stamp::new(*task, now()), &Record::Sample(sample))
    }
}

impl Thread {
    /// The registers of the call that it is in, if a stop would make that fail or end early.
    fn undisturbable_call(&mut self, task: Task, status: &Status) -> Option<Registers> {
        let completed_writes = || procfs::field(&procfs::read(task, "io")?, "syscw")?.parse::<u64>().ok();
        let Some(call) = status.is_asleep().then(|| SystemCall::of(task)).flatten() else {
            // A long write to a pipe or a socket wakes many times before it is done.
            self.write = self.write.take().filter(|&(_, before)| completed_writes() == Some(before));
            return self.write.as_ref().map(|(call, _)| call.registers());
        };
        let registers = (status.state != 'S' || !call.resumes_unnoticed(task)).then(|| call.registers());
        self.write = call.is_write().then(completed_writes).flatten().map(|count| (call, count));
        registers
    }
}

fn look(settings: &Settings, task: Task, registers: &Registers, doublings: u32) -> Look {
    let memory = Memory::of(task);
    let mut look =
        Look { task, registers: *registers, chain: Vec::new(), stack: Vec::new(), cpu_time: None, is_in_call: false };
    let copy = |bytes: usize| memory.read(registers[registers::SP], bytes);
    match settings.walk {
        Walk::FramePointers if registers::has_frame_pointer(registers) => {
            let depth = settings.depth.unwrap_or(DEFAULT_DEPTH).into();
            look.chain = registers::follow_frames(registers, depth, |address, size| memory.read(address, size));
        }
        Walk::FramePointers | Walk::Unwind(None) => look.stack = copy(FIRST_COPY_BYTES << doublings),
        Walk::Unwind(Some(bytes)) | Walk::Dwarf(bytes) => look.stack = copy(bytes as usize),
    }
    look
}
