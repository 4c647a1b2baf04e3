//! Sampling by briefly stopping each thread.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::tracer::{self, Tracer};
use super::{Settings, Walk};
use crate::capture::clock::now;
use crate::capture::observer::Observer;
use crate::capture::procfs::{self, Status};
use crate::capture::records::{EventKind, Record, Sample, StackCopy, Stacks, Stamp, Task};
use crate::capture::registers::{self, Memory, Registers};
use crate::capture::sizes::Sizes;
use crate::capture::target::Target;
use crate::model::{Error, Result, SECOND};

/// How often to look for new threads, children and libraries.
const SURVEY_INTERVAL: Duration = Duration::from_millis(25);
const DEFAULT_DEPTH: u16 = 1024;
const DEFAULT_COPY_BYTES: u32 = 64 << 10;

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
}

#[derive(Default)]
struct Thread {
    /// As last recorded.
    name: String,
    /// The time that its next sample will stand for.
    period: u64,
    /// When it was last asked to stop.
    is_asleep: bool,
}

/// What a stopped thread showed.
struct Look {
    task: Task,
    registers: Registers,
    chain: Vec<u64>,
    stack: Vec<u8>,
}

struct Sampler<'a, 'file> {
    root: u32,
    settings: &'a Settings,
    observer: &'a mut Observer<'file>,
    processes: BTreeMap<u32, Process>,
    sizes: Sizes,
}

pub fn run(target: &Target, settings: &Settings, observer: &mut Observer<'_>) -> Result<()> {
    let processes = BTreeMap::from([(target.pid, Process::default())]);
    let mut sampler = Sampler { root: target.pid, settings, observer, processes, sizes: Sizes::default() };
    tracer::trace(target.is_our_command().then_some(target.pid), |tracer| sampler.run(target, tracer))
}

impl Sampler<'_, '_> {
    fn run(&mut self, target: &Target, tracer: &mut Tracer<'_>) -> Result<()> {
        let interval = Duration::from_nanos(SECOND / u64::from(self.settings.frequency));
        let mut last_tick = Instant::now();
        let mut next_tick = last_tick + interval;
        let mut last_survey = None::<Instant>;
        let until = |moment: Instant| moment.saturating_duration_since(Instant::now());
        while let Some(nap) = target.time_left(until(next_tick).min(SURVEY_INTERVAL)) {
            std::thread::sleep(tracer.patience().map_or(nap, |patience| patience.min(nap)));
            self.collect(tracer)?;
            if last_survey.is_none_or(|last| last.elapsed() >= SURVEY_INTERVAL) {
                self.survey()?;
                last_survey = Some(Instant::now());
            }
            if Instant::now() >= next_tick {
                let tick = Instant::now();
                let period = tick - last_tick;
                last_tick = tick;
                next_tick = (next_tick + interval).max(tick);
                self.stop_threads(tracer, period.as_nanos() as u64)?;
            }
        }
        Ok(())
    }

    /// Finds the threads and the processes that have come and gone.
    fn survey(&mut self) -> Result<()> {
        let time = now();
        let mut waiting: Vec<u32> = self.processes.keys().copied().collect();
        while let Some(pid) = waiting.pop() {
            let threads = procfs::threads(pid);
            for child in procfs::children(pid, &threads) {
                if !self.processes.contains_key(&child) {
                    let start = Record::Start { parent: Task::main(pid) };
                    self.observer.take(Stamp::new(Task::main(child), time), &start)?;
                    self.processes.insert(child, Process::default());
                    waiting.push(child);
                }
            }
            let stamp = Stamp::new(Task::main(pid), time);
            let process = self.processes.entry(pid).or_default();
            let mut known = std::mem::take(&mut process.threads);
            process.threads =
                threads.iter().map(|task| (task.tid, known.remove(&task.tid).unwrap_or_default())).collect();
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

    fn stop_threads(&mut self, tracer: &mut Tracer<'_>, period: u64) -> Result<()> {
        let samples_sleepers = samples_sleepers(self.settings);
        let is_wanted = |status: &Status| status.state == 'R' || (samples_sleepers && status.is_asleep());
        for (&pid, process) in &mut self.processes {
            for (&tid, thread) in &mut process.threads {
                let task = Task { pid, tid };
                if tracer.holds(task) {
                    thread.period += period;
                    continue;
                }
                let Some(status) = Status::of(task).filter(is_wanted) else { continue };
                thread.is_asleep = status.is_asleep();
                if thread.name != status.name {
                    let name = Record::Name { name: &status.name, is_exec: false };
                    self.observer.take(Stamp::new(task, now()), &name)?;
                    thread.name = status.name;
                }
                thread.period = period;
                let Err(error) = tracer.ask_to_stop(task) else { continue };
                // A thread that is ending refuses too, so only a root that has never been sampled is a failure.
                let is_untried_root = tid == self.root && process.mapped_at.is_none();
                let refuses_again = |tracer: &mut Tracer<'_>| {
                    Status::of(task).is_some_and(|status| is_wanted(&status))
                        && procfs::command_line(pid).is_some()
                        && tracer.ask_to_stop(task) == Err(error)
                };
                if is_untried_root && error != Errno::ESRCH && refuses_again(tracer) {
                    return Err(Error::input(format!(
                        "no permission to trace process {pid} ({}); end any debugger on it, and run as root, with \
                         CAP_SYS_PTRACE, or with kernel.yama.ptrace_scope=0",
                        error.desc()
                    )));
                }
            }
        }
        Ok(())
    }

    /// Samples the threads that have stopped. All are let go before any slow work.
    fn collect(&mut self, tracer: &mut Tracer<'_>) -> Result<()> {
        let mut looks = Vec::new();
        tracer.collect(|task, registers| looks.push(look(self.settings, task, registers)));
        for Look { task, registers, chain, stack } in looks {
            let Some(process) = self.processes.get_mut(&task.pid) else { continue };
            let Some(thread) = process.threads.get_mut(&task.tid) else { continue };
            let period = std::mem::take(&mut thread.period);
            let pc = registers[registers::PC];
            let is_stale = process.mapped_at.is_none_or(|last| last.elapsed() >= SURVEY_INTERVAL);
            if is_stale || !self.observer.has_code_at(task.pid, pc) {
                self.observer.take_maps(Stamp::new(task, now()), &mut process.maps)?;
                process.mapped_at = Some(Instant::now());
            }
            let copy = chain.is_empty().then_some(StackCopy { registers: &registers, stack: &stack });
            let sample = Sample { period, pc, user: &chain, copy, is_asleep: thread.is_asleep, ..Sample::default() };
            self.observer.take(Stamp::new(task, now()), &Record::Sample(sample))?;
        }
        Ok(())
    }
}

fn look(settings: &Settings, task: Task, registers: &Registers) -> Look {
    let memory = Memory::of(task);
    let mut look = Look { task, registers: *registers, chain: Vec::new(), stack: Vec::new() };
    let copy = |bytes: u32| memory.read(registers[registers::SP], bytes as usize);
    match settings.walk {
        Walk::FramePointers => {
            let depth = settings.depth.unwrap_or(DEFAULT_DEPTH).into();
            look.chain = registers::follow_frames(registers, depth, |address, size| memory.read(address, size));
        }
        Walk::Unwind(bytes) => look.stack = copy(bytes.unwrap_or(DEFAULT_COPY_BYTES)),
        Walk::Dwarf(bytes) => look.stack = copy(bytes),
    }
    look
}
