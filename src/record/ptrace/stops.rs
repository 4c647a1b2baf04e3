//! Sampling with ptrace, by briefly stopping each thread.
//!
//! A thread that sleeps in a call which would not restart is never stopped. Its stack is read while it sleeps.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::resource::{Usage, UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use super::system_call::SystemCall;
use super::tracer;
use super::tracer::{Stop, Tracer};
use crate::diagnostics::{Error, Gap, Result};
use crate::input::WalkEnd;
use crate::model::SECOND;
use crate::record::Tell;
use crate::record::linux::clock::now;
use crate::record::linux::procfs::Status;
use crate::record::linux::registers::{Memory, Registers};
use crate::record::linux::sizes::Sizes;
use crate::record::linux::target::Target;
use crate::record::linux::{procfs, registers};
use crate::record::observer::Observer;
use crate::record::records::{EventKind, Record, Sample, StackCopy, Stacks, Stamp, Task};
use crate::record::sampler::{Settings, Walk};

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
    EventKind::timer(
        if samples_sleepers(settings) {
            "wall-clock"
        } else {
            "cpu-clock:u"
        },
        settings.frequency,
        stacks,
    )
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
    /// Its CPU time as of its last sample.
    cpu_time: u64,
    /// When it was last asked to stop.
    is_asleep: bool,
    /// How often it had been put on a CPU when it was last asked to stop, and had gone to sleep when it last did.
    runs: Option<u64>,
    sleeps: u64,
    /// How often its copies have been doubled.
    doublings: u32,
}

/// What a thread showed.
struct Look {
    task: Task,
    registers: Registers,
    chain: Vec<u64>,
    stack: Vec<u8>,
    /// If it was stopped: its CPU time, and whether it was found in a call that it was waking from or going to sleep in.
    cpu_time: Option<u64>,
    is_between_sleeps: bool,
}

struct Sampler<'a, 'file> {
    settings: &'a Settings,
    target: &'a mut Target,
    observer: &'a mut Observer<'file>,
    processes: BTreeMap<u32, Process>,
    sizes: Sizes,
    /// The CPU time of all threads that their samples cover.
    cpu_time_sampled: u64,
}

pub fn run(
    target: &mut Target,
    settings: &Settings,
    observer: &mut Observer<'_>,
    tell: Tell<'_>,
) -> Result<()> {
    let command = target.command();
    let processes = target
        .roots
        .iter()
        .map(|&pid| (pid, Process::default()))
        .collect();
    let mut sampler = Sampler {
        settings,
        target,
        observer,
        processes,
        sizes: Sizes::default(),
        cpu_time_sampled: 0,
    };
    tracer::trace(command, |tracer| sampler.run(tracer, tell))
}

impl Sampler<'_, '_> {
    fn interval(&self) -> u64 {
        SECOND / u64::from(self.settings.frequency)
    }

    fn run(&mut self, tracer: &mut Tracer<'_>, tell: Tell<'_>) -> Result<()> {
        let interval = Duration::from_nanos(self.interval());
        // The time that a running process has had so far is not the recording's.
        self.survey(tracer, self.target.command().is_none())?;
        let counted_before = if self.target.command().is_some() {
            reaped_cpu_time()
        } else {
            self.counted_cpu_time()
        };
        let mut last_tick = Instant::now();
        let mut next_tick = last_tick + interval;
        let mut last_survey = last_tick;
        let until = |moment: Instant| {
            moment
                .saturating_duration_since(Instant::now())
                .min(SURVEY_INTERVAL)
        };
        while let Some(nap) =
            self.target
                .time_left(until(next_tick), self.processes.keys().copied(), tell)
        {
            tracer.nap(tracer.patience().map_or(nap, |patience| patience.min(nap)));
            self.collect(tracer)?;
            if last_survey.elapsed() >= SURVEY_INTERVAL
                || (nap.is_zero() && self.target.have_roots_ended())
            {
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
        self.check_cpu_time(self.counted_cpu_time().saturating_sub(counted_before));
        Ok(())
    }

    /// The kernel's own count, which takes in the threads and the children that we missed.
    fn counted_cpu_time(&self) -> u64 {
        self.processes
            .keys()
            .filter_map(|&pid| procfs::cpu_time_with_children(pid))
            .sum::<u64>()
            + reaped_cpu_time()
    }

    fn check_cpu_time(&mut self, counted: u64) {
        /// The kernel's count moves in steps of 10 ms, and a thread's last moments are never seen.
        const LEAST_MISSING: u64 = SECOND / 20;
        let nanoseconds = counted.saturating_sub(self.cpu_time_sampled);
        if nanoseconds > LEAST_MISSING.max(counted / 10) {
            self.observer.add_gap(Gap::UnsampledTime { nanoseconds });
        }
    }

    /// Finds the threads and the processes that have come and gone. With `are_old`, new ones count from now.
    fn survey(&mut self, tracer: &Tracer<'_>, are_old: bool) -> Result<()> {
        let time = now();
        for orphan in self
            .target
            .orphans()
            .into_iter()
            .filter(|&pid| Some(pid) != tracer.guard())
        {
            self.processes.entry(orphan).or_default();
        }
        let mut waiting: Vec<u32> = self.processes.keys().copied().collect();
        while let Some(pid) = waiting.pop() {
            let threads = procfs::threads(pid);
            for child in procfs::children(pid, &threads) {
                if !self.processes.contains_key(&child) && child != std::process::id() {
                    let start = Record::Start {
                        parent: Task::main(pid),
                    };
                    self.observer
                        .take(Stamp::new(Task::main(child), time), &start)?;
                    self.processes.insert(child, Process::default());
                    waiting.push(child);
                }
            }
            let stamp = Stamp::new(Task::main(pid), time);
            let process = self.processes.entry(pid).or_default();
            let mut known = std::mem::take(&mut process.threads);
            let new_thread = |task| {
                let cpu_time = if are_old {
                    procfs::cpu_time(task).unwrap_or(0)
                } else {
                    0
                };
                Thread {
                    cpu_time,
                    ..Thread::default()
                }
            };
            let thread = |&task: &Task| {
                (
                    task.tid,
                    known.remove(&task.tid).unwrap_or_else(|| new_thread(task)),
                )
            };
            process.threads = threads.iter().map(thread).collect();
            for tid in known.into_keys() {
                self.observer.take(
                    Stamp::new(Task { pid, tid }, time),
                    &Record::End { parent: stamp.task },
                )?;
            }
            if let Some(words) = procfs::command_line(pid).filter(|words| *words != process.command)
            {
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
        let is_wanted =
            |status: &Status| status.state == 'R' || (samples_sleepers && status.is_asleep());
        let mut looks = Vec::new();
        for (&pid, process) in &mut self.processes {
            for (&tid, thread) in &mut process.threads {
                let task = Task { pid, tid };
                if tracer.holds(task) {
                    thread.elapsed += elapsed;
                    continue;
                }
                let Some(status) = Status::of(task).filter(is_wanted) else {
                    continue;
                };
                thread.is_asleep = status.is_asleep();
                thread.elapsed += elapsed;
                if thread.name != status.name {
                    let name = Record::Name {
                        name: &status.name,
                        is_exec: false,
                    };
                    self.observer.take(Stamp::new(task, now()), &name)?;
                    thread.name.clone_from(&status.name);
                }
                if let Some(registers) = undisturbable_call(task, &status) {
                    looks.push(look(self.settings, task, &registers, thread.doublings));
                    continue;
                }
                thread.runs = (!samples_sleepers).then(|| procfs::runs(task)).flatten();
                let Err(error) = tracer.ask_to_stop(task) else {
                    continue;
                };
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
                self.observer.add_gap(Gap::ProcessesNotRecorded {
                    processes: vec![procfs::name_of(pid)],
                    cause,
                });
            }
        }
        looks.into_iter().try_for_each(|look| self.sample(look))
    }

    /// Samples the threads that have stopped. All are let go before any slow work.
    fn collect(&mut self, tracer: &mut Tracer<'_>) -> Result<()> {
        let mut looks = Vec::new();
        tracer.collect(
            |Stop {
                 task,
                 registers,
                 is_in_call,
             }| {
                let thread = self
                    .processes
                    .get_mut(&task.pid)
                    .and_then(|process| process.threads.get_mut(&task.tid));
                let Some(thread) = thread else { return };
                let is_between_sleeps = !samples_sleepers(self.settings)
                    && thread.is_between_sleeps(task, &registers, is_in_call);
                let look = look(self.settings, task, &registers, thread.doublings);
                looks.push(Look {
                    cpu_time: procfs::cpu_time(task),
                    is_between_sleeps,
                    ..look
                });
            },
        );
        looks.into_iter().try_for_each(|look| self.sample(look))
    }

    fn sample(&mut self, look: Look) -> Result<()> {
        let Look {
            task,
            registers,
            chain,
            stack,
            ..
        } = &look;
        let interval = self.interval();
        let Some(process) = self.processes.get_mut(&task.pid) else {
            return Ok(());
        };
        let Some(thread) = process.threads.get_mut(&task.tid) else {
            return Ok(());
        };
        let unsampled = look
            .cpu_time
            .map_or(0, |cpu_time| cpu_time.saturating_sub(thread.cpu_time));
        let period = match samples_sleepers(self.settings) {
            true => thread.elapsed,
            // That is not where its time went. The time goes to its next sample, unless none comes for long.
            false if look.is_between_sleeps && unsampled < 30 * interval => 0,
            false => unsampled,
        };
        if period == 0 {
            return Ok(());
        }

        let pc = registers[registers::PC];
        let copy = chain.is_empty().then_some(StackCopy { registers, stack });
        let mut end = copy.and_then(|copy| self.observer.walk_end(task.pid, copy));
        // A caller may be in code that has only just been mapped.
        let lifetime = if end == Some(WalkEnd::Lost) {
            SURVEY_INTERVAL / 10
        } else {
            SURVEY_INTERVAL
        };
        if process
            .mapped_at
            .is_none_or(|last| last.elapsed() >= lifetime)
            || !self.observer.has_code_at(task.pid, pc)
        {
            self.observer
                .take_maps(Stamp::new(*task, now()), &mut process.maps)?;
            process.mapped_at = Some(Instant::now());
            end = copy.and_then(|copy| self.observer.walk_end(task.pid, copy));
        }
        let may_grow = self.settings.walk == Walk::Unwind(None)
            && stack.len() == FIRST_COPY_BYTES << thread.doublings;
        if may_grow && stack.len() < LARGEST_COPY_BYTES && end == Some(WalkEnd::CopyEnded) {
            thread.doublings += 2;
            return Ok(());
        }
        thread.elapsed = 0;
        thread.cpu_time += unsampled;
        self.cpu_time_sampled += unsampled;
        let sample = Sample {
            period,
            pc,
            user: chain,
            copy,
            is_asleep: thread.is_asleep,
            ..Sample::default()
        };
        self.observer
            .take(Stamp::new(*task, now()), &Record::Sample(sample))
    }
}

impl Thread {
    /// Whether a thread that has stopped was not using the CPU where it is. It had woken and was only waiting for a CPU
    /// when it was asked to stop, or it has since gone on into its next sleep.
    fn is_between_sleeps(&mut self, task: Task, registers: &Registers, is_in_call: bool) -> bool {
        let sleeps = procfs::sleeps(task).unwrap_or(0);
        // Our own stop counts as one.
        let has_slept = sleeps > std::mem::replace(&mut self.sleeps, sleeps) + 1;
        is_in_call
            && (registers::is_interrupted(registers)
                || (has_slept && procfs::runs(task) != self.runs))
    }
}

/// The registers of the call that a thread sleeps in, if a stop would make that fail or end early.
fn undisturbable_call(task: Task, status: &Status) -> Option<Registers> {
    let call = status.is_asleep().then(|| SystemCall::of(task))??;
    (status.state != 'S' || !call.resumes_unnoticed(task)).then(|| call.registers())
}

/// The nanoseconds of CPU time of the children that we have reaped, among which are a command's daemons.
fn reaped_cpu_time() -> u64 {
    let total = |usage: Usage| (usage.user_time() + usage.system_time()).num_nanoseconds() as u64;
    getrusage(UsageWho::RUSAGE_CHILDREN).map_or(0, total)
}

fn look(settings: &Settings, task: Task, registers: &Registers, doublings: u32) -> Look {
    let memory = Memory::of(task);
    let mut look = Look {
        task,
        registers: *registers,
        chain: Vec::new(),
        stack: Vec::new(),
        cpu_time: None,
        is_between_sleeps: false,
    };
    let copy = |bytes: usize| memory.read(registers[registers::SP], bytes);
    match settings.walk {
        Walk::FramePointers if registers::has_frame_pointer(registers) => {
            let depth = settings.depth.unwrap_or(DEFAULT_DEPTH).into();
            look.chain = registers::follow_frames(registers, depth, |address, size| {
                memory.read(address, size)
            });
        }
        Walk::FramePointers | Walk::Unwind(None) => {
            look.stack = copy(FIRST_COPY_BYTES << doublings)
        }
        Walk::Unwind(Some(bytes)) | Walk::Dwarf(bytes) => look.stack = copy(bytes as usize),
    }
    look
}
