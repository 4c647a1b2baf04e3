//! Sampling with ptrace, by briefly stopping each thread.
//!
//! A thread that sleeps in a call which would not restart is never stopped. Its stack is read while
//! it sleeps.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::maps::RecordedMaps;
use super::stop_time::StopTimer;
use super::tracer;
use super::tracer::{StoppedThread, Tracer};
use super::waits::{self, SleepFollower};
use crate::diagnostics::{Error, Gap, Result};
use crate::input::WalkEnd;
use crate::model::SECOND;
use crate::record::Notify;
use crate::record::linux::clock::now;
use crate::record::linux::procfs::TaskStat;
use crate::record::linux::registers::{ProcessMemory, UserRegisters};
use crate::record::linux::rss::RssTracker;
use crate::record::linux::sleeper::{self, Sleeper};
use crate::record::linux::system_call::SystemCall;
use crate::record::linux::target::Target;
use crate::record::linux::{procfs, registers};
use crate::record::observer::Observer;
use crate::record::records::{
    EventSpec, RecordStamp, SampleRecord, SamplerRecord, StackCopy, StackFormat, TaskId,
};
use crate::record::settings::{CallGraphMode, SamplerSettings};

/// How often to look for new threads and children.
const SCAN_INTERVAL: Duration = Duration::from_millis(25);
const DEFAULT_DEPTH: u16 = 1024;
/// A thread's copies start at the first size, and grow up to the second when its stack turns out to
/// be deeper.
const FIRST_COPY_BYTES: usize = 64 << 10;
const MAX_COPY_BYTES: usize = 16 << 20;

/// The events that this sampler's samples belong to. The first is the timer.
pub fn kinds(settings: &SamplerSettings) -> Vec<EventSpec> {
    let stacks = match settings.walk {
        CallGraphMode::Unwind(_) => StackFormat::Unwound,
        CallGraphMode::FramePointers => {
            StackFormat::FramePointers(settings.depth.unwrap_or(DEFAULT_DEPTH))
        }
        CallGraphMode::Dwarf(bytes) => StackFormat::Copied(bytes),
    };
    let timer = if settings.wall {
        "wall-clock"
    } else {
        "cpu-clock:u"
    };
    let mut kinds = vec![EventSpec::timer(timer, settings.frequency, stacks)];
    if settings.off_cpu {
        kinds.extend([sleeper::polled_switch(), sleeper::polled_futex()]);
    }
    kinds
}

/// What the sampler tracks of one process.
#[derive(Default)]
struct TracedProcess {
    /// Its threads, by thread id.
    threads: BTreeMap<u32, TracedThread>,
    /// The sampled CPU time of each of the threads that were last found to have gone.
    times_of_gone_threads: Vec<u64>,
    maps: RecordedMaps,
    /// Its command line, as last recorded.
    command: Vec<u8>,
    /// Whether it has refused to be traced, which is reported only once.
    has_refused: bool,
}

/// What the sampler tracks of one thread. Times are in nanoseconds.
#[derive(Default)]
struct TracedThread {
    /// Its name, as last recorded.
    name: String,
    /// The elapsed time that its next sample will stand for, when sleepers are sampled too.
    elapsed: u64,
    /// Its CPU time as of its last sample.
    cpu_time: u64,
    /// Whether it was asleep when it was last asked to stop.
    is_asleep: bool,
    /// How often it had been put on a CPU when it was last asked to stop.
    run_count: Option<u64>,
    /// How often it had been put on a CPU when it was last let go.
    run_count_at_release: Option<u64>,
    /// How often it had gone to sleep when it last stopped.
    sleep_count: u64,
    /// How often the size of its stack copies has been doubled.
    doublings: u32,
    sleeps: SleepFollower,
    stops: StopTimer,
    /// Whether it has had callers on another stack, which only frame pointers lead to.
    switches_stacks: bool,
}

/// A thread's registers, with its frame-pointer chain, a copy of its stack, or both.
struct ThreadSnapshot {
    task: TaskId,
    registers: UserRegisters,
    chain: Vec<u64>,
    stack: Vec<u8>,
    /// Its CPU time, if it was stopped for this.
    cpu_time: Option<u64>,
    /// Whether it was stopped where it had been off the CPU, so that a sample would be biased.
    is_misleading: bool,
}

/// The state of the sampling loop.
struct PtraceSampler<'a, 'file> {
    settings: &'a SamplerSettings,
    kinds: Vec<EventSpec>,
    target: &'a mut Target,
    observer: &'a mut Observer<'file>,
    processes: BTreeMap<u32, TracedProcess>,
    sizes: RssTracker,
    /// The CPU time of all threads that their samples cover.
    cpu_time_sampled: u64,
}

/// Samples `target` until the recording should end.
pub fn run(
    target: &mut Target,
    settings: &SamplerSettings,
    observer: &mut Observer<'_>,
    notify: Notify<'_>,
) -> Result<()> {
    let command = target.command();
    let processes = target
        .roots
        .iter()
        .map(|&pid| (pid, TracedProcess::default()))
        .collect();
    let mut sampler = PtraceSampler {
        settings,
        kinds: kinds(settings),
        target,
        observer,
        processes,
        sizes: RssTracker::default(),
        cpu_time_sampled: 0,
    };
    tracer::trace(command, |tracer| sampler.run(tracer, notify))
}

impl PtraceSampler<'_, '_> {
    /// The nanoseconds between samples.
    fn interval(&self) -> u64 {
        SECOND / u64::from(self.settings.frequency)
    }

    fn run(&mut self, tracer: &mut Tracer<'_>, notify: Notify<'_>) -> Result<()> {
        let interval = Duration::from_nanos(self.interval());
        // The time that a running process has had so far is not the recording's.
        self.scan(tracer, self.target.command().is_none())?;
        let mut last_tick = Instant::now();
        let mut next_tick = last_tick + interval;
        let mut last_scan = last_tick;
        let until = |moment: Instant| {
            moment
                .saturating_duration_since(Instant::now())
                .min(SCAN_INTERVAL)
        };
        while let Some(sleep) =
            self.target
                .time_left(until(next_tick), self.processes.keys().copied(), notify)
        {
            tracer.sleep(
                tracer
                    .poll_delay()
                    .map_or(sleep, |poll_delay| poll_delay.min(sleep)),
            );
            self.collect(tracer)?;
            if last_scan.elapsed() >= SCAN_INTERVAL
                || (sleep.is_zero() && self.target.have_roots_ended())
            {
                self.scan(tracer, false)?;
                last_scan = Instant::now();
            }
            if Instant::now() >= next_tick {
                let tick = Instant::now();
                let elapsed = tick - last_tick;
                last_tick = tick;
                next_tick = (next_tick + interval).max(tick);
                self.sample_threads(tracer, elapsed.as_nanos() as u64)?;
            }
        }
        // The kernel's count includes the threads and children that we missed.
        let counted = self.observer.counted_cpu_time().total();
        let nanoseconds = counted.saturating_sub(self.cpu_time_sampled);
        if Gap::is_large(nanoseconds, counted) {
            self.observer.add_gap(Gap::UnsampledTime { nanoseconds });
        }
        self.observer.end_waits(now())
    }

    /// Finds the threads and the processes that have come and gone. With `are_old`, the CPU time
    /// that new threads have used so far is left out.
    fn scan(&mut self, tracer: &Tracer<'_>, are_old: bool) -> Result<()> {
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
                    let start = SamplerRecord::Start {
                        parent: TaskId::main(pid),
                    };
                    self.observer
                        .take(RecordStamp::new(TaskId::main(child), time), &start)?;
                    self.processes.insert(child, TracedProcess::default());
                    waiting.push(child);
                }
            }
            let stamp = RecordStamp::new(TaskId::main(pid), time);
            let process = self.processes.entry(pid).or_default();
            let mut known = std::mem::take(&mut process.threads);
            let new_thread = |task| {
                let cpu_time = if are_old {
                    procfs::cpu_time(task).unwrap_or(0)
                } else {
                    0
                };
                TracedThread {
                    cpu_time,
                    ..TracedThread::default()
                }
            };
            let thread = |&task: &TaskId| {
                (
                    task.tid,
                    known.remove(&task.tid).unwrap_or_else(|| new_thread(task)),
                )
            };
            process.threads = threads.iter().map(thread).collect();
            if !known.is_empty() {
                process.times_of_gone_threads = known.values().map(|it| it.cpu_time).collect();
            }
            for (tid, mut ended) in known {
                ended.sleeps.end(TaskId { pid, tid }, self.observer)?;
                self.observer.take(
                    RecordStamp::new(TaskId { pid, tid }, now()),
                    &SamplerRecord::End { parent: stamp.task },
                )?;
            }
            if let Some(words) = procfs::command_line(pid).filter(|words| *words != process.command)
            {
                self.observer.take(stamp, &SamplerRecord::Command(&words))?;
                process.command = words;
            }
            if threads.is_empty() {
                self.processes.remove(&pid);
            }
        }
        for (pid, size) in self.sizes.sweep(self.processes.keys().copied()) {
            let stamp = RecordStamp::new(TaskId::main(pid), time);
            self.observer.take(stamp, &SamplerRecord::Resident(size))?;
        }
        self.observer.end_round()
    }

    /// Asks each thread that is due a sample to stop, or reads its stack where it sleeps. `elapsed`
    /// is the nanoseconds since the last call.
    fn sample_threads(&mut self, tracer: &mut Tracer<'_>, elapsed: u64) -> Result<()> {
        let samples_sleepers = self.settings.wall;
        let is_wanted =
            |status: &TaskStat| status.state == 'R' || (samples_sleepers && status.is_asleep());
        let mut snapshots = Vec::new();
        let mut new_sleeps = Vec::new();
        for (&pid, process) in &mut self.processes {
            for (&tid, thread) in &mut process.threads {
                let task = TaskId { pid, tid };
                if tracer.holds(task) {
                    thread.elapsed += elapsed;
                    continue;
                }
                let is_followed = |status: &TaskStat| self.settings.off_cpu && status.is_asleep();
                let status = TaskStat::of(task).filter(|it| is_wanted(it) || is_followed(it));
                let Some(status) = status else {
                    thread.sleeps.end(task, self.observer)?;
                    continue;
                };
                if thread.name != status.name {
                    let name = SamplerRecord::Name {
                        name: &status.name,
                        is_exec: false,
                    };
                    self.observer.take(RecordStamp::new(task, now()), &name)?;
                    thread.name.clone_from(&status.name);
                }
                if self.settings.off_cpu {
                    new_sleeps.extend(thread.sleeps.look(task, &status, self.observer)?);
                }
                if !is_wanted(&status) {
                    continue;
                }
                thread.is_asleep = status.is_asleep();
                thread.elapsed += elapsed;
                if let Some(registers) = registers_if_unstoppable(task, &status) {
                    snapshots.push(snapshot(self.settings, task, &registers, thread));
                    continue;
                }
                thread.run_count = procfs::run_count(task);
                if thread.has_not_run_since_release() {
                    continue;
                }
                let Err(error) = tracer.ask_to_stop(task) else {
                    continue;
                };
                thread.elapsed = 0;
                // A thread that is exiting refuses too, so check that the refusal lasts.
                let refuses_again = |tracer: &mut Tracer<'_>| {
                    TaskStat::of(task).is_some_and(|status| is_wanted(&status))
                        && procfs::command_line(pid).is_some()
                        && tracer.ask_to_stop(task) == Err(error)
                };
                if process.has_refused || error == Errno::ESRCH || !refuses_again(tracer) {
                    continue;
                }
                process.has_refused = true;
                let cause = format!(
                    "no permission to trace process {pid} ({}); end any debugger on it, and run \
                     as root, with CAP_SYS_PTRACE, or with kernel.yama.ptrace_scope=0",
                    error.desc()
                );
                if self.target.roots.contains(&pid) && process.maps.read_at.is_none() {
                    return Err(Error::input(cause));
                }
                self.observer.add_gap(Gap::ProcessesNotRecorded {
                    processes: vec![procfs::name_of(pid)],
                    cause,
                });
            }
        }
        new_sleeps
            .iter()
            .try_for_each(|new| self.record_sleep(new))?;
        snapshots
            .into_iter()
            .try_for_each(|snapshot| self.sample(snapshot))
    }

    fn record_sleep(&mut self, sleeper: &Sleeper) -> Result<()> {
        let process = self.processes.get_mut(&sleeper.task.pid);
        if let Some((process, copy)) = process.zip(sleeper.stack_copy()) {
            let pc = copy.registers[registers::PC];
            process
                .maps
                .unwind(sleeper.task, pc, Some(copy), self.observer)?;
        }
        waits::record(sleeper, &self.kinds, self.observer)
    }

    /// Samples the threads that have stopped. All are let go before any slow work.
    fn collect(&mut self, tracer: &mut Tracer<'_>) -> Result<()> {
        let mut snapshots = Vec::new();
        tracer.collect(
            |StoppedThread {
                 task,
                 registers,
                 call,
             }| {
                let thread = self
                    .processes
                    .get_mut(&task.pid)
                    .and_then(|process| process.threads.get_mut(&task.tid));
                let Some(thread) = thread else { return };
                let has_slept = thread.has_slept(task);
                thread.run_count_at_release = procfs::run_count(task);
                let is_misleading = !self.settings.wall
                    && call.is_some_and(|call| {
                        thread.is_between_sleeps(&registers, has_slept)
                            || thread.was_preempted_at_clock(call)
                    });
                let snapshot = snapshot(self.settings, task, &registers, thread);
                let counters = procfs::scheduler_counters(task);
                if let Some(counters) = counters {
                    let was_asleep = has_slept || thread.is_asleep;
                    let stopped = thread.stops.stop_ends(now(), counters, was_asleep);
                    self.observer
                        .note_stop(task, stopped * u64::from(!thread.is_asleep));
                }
                snapshots.push(ThreadSnapshot {
                    cpu_time: counters.map(|counters| counters.on_cpu),
                    is_misleading,
                    ..snapshot
                });
            },
        );
        snapshots
            .into_iter()
            .try_for_each(|snapshot| self.sample(snapshot))
    }

    /// Weighs a snapshot and records it. If the stack was deeper than the copy, it is dropped
    /// instead, and the thread's next copy is larger.
    fn sample(&mut self, snapshot: ThreadSnapshot) -> Result<()> {
        let ThreadSnapshot {
            task,
            registers,
            chain,
            stack,
            ..
        } = &snapshot;
        let interval = self.interval();
        let Some(process) = self.processes.get_mut(&task.pid) else {
            return Ok(());
        };
        if let Some(cpu_time) = snapshot.cpu_time.filter(|_| task.tid == task.pid) {
            process.follow_exec_by_thread(task.pid, cpu_time, interval);
        }
        let Some(thread) = process.threads.get_mut(&task.tid) else {
            return Ok(());
        };
        let unsampled = snapshot
            .cpu_time
            .map_or(0, |cpu_time| cpu_time.saturating_sub(thread.cpu_time));
        let period = match self.settings.wall {
            true => thread.elapsed,
            // The thread did not spend its CPU time here. That time goes to its next sample, unless
            // none comes for long.
            false if snapshot.is_misleading && unsampled < 30 * interval => 0,
            false => unsampled,
        };
        if period == 0 {
            return Ok(());
        }

        let pc = registers[registers::PC];
        let copy =
            (chain.is_empty() || !stack.is_empty()).then_some(StackCopy { registers, stack });
        let end = process.maps.unwind(*task, pc, copy, self.observer)?;
        let may_grow = self.settings.walk == CallGraphMode::Unwind(None)
            && stack.len() == FIRST_COPY_BYTES << thread.doublings;
        if may_grow && stack.len() < MAX_COPY_BYTES && end == Some(WalkEnd::CopyEnded) {
            thread.doublings += 2;
            return Ok(());
        }
        if end == Some(WalkEnd::OtherStack) && !thread.switches_stacks {
            thread.switches_stacks = true;
            return Ok(());
        }
        thread.elapsed = 0;
        thread.cpu_time += unsampled;
        self.cpu_time_sampled += unsampled;
        let sample = SampleRecord {
            period,
            pc,
            user: chain,
            copy,
            is_asleep: thread.is_asleep,
            ..SampleRecord::default()
        };
        self.observer.take(
            RecordStamp::new(*task, now()),
            &SamplerRecord::Sample(sample),
        )
    }
}

impl TracedProcess {
    /// A thread that calls `exec` takes the id of the first, and brings its `cpu_time` with it. So
    /// if the first thread's has jumped, what was sampled under a vanished id must not count again.
    fn follow_exec_by_thread(&mut self, pid: u32, cpu_time: u64, interval: u64) {
        let has_jumped = |first: &TracedThread| cpu_time.abs_diff(first.cpu_time) > 4 * interval;
        if !self.threads.get(&pid).is_some_and(has_jumped) {
            return;
        }
        let is_gone = |tid| !procfs::path(TaskId { pid, tid }, "").exists();
        let candidates = self
            .threads
            .iter()
            .filter(|&(&tid, _)| tid == pid || is_gone(tid));
        let times = candidates.map(|(_, thread)| thread.cpu_time);
        let times = times.chain(self.times_of_gone_threads.iter().copied());
        let sampled = times.filter(|&time| time <= cpu_time).max();
        self.threads.entry(pid).or_default().cpu_time = sampled.unwrap_or(cpu_time);
    }
}

impl TracedThread {
    /// Whether a thread that has stopped has also gone to sleep since its stop before.
    fn has_slept(&mut self, task: TaskId) -> bool {
        let sleep_count = procfs::sleep_count(task).unwrap_or(0);
        // Our own stop counts as one sleep.
        sleep_count > std::mem::replace(&mut self.sleep_count, sleep_count) + 1
    }

    /// Whether a thread that has stopped in a call was not using the CPU where it is. It had woken
    /// and was only waiting for a CPU when it was asked to stop, or it has since gone on into its
    /// next sleep.
    fn is_between_sleeps(&self, registers: &UserRegisters, has_slept: bool) -> bool {
        registers::is_interrupted(registers) || (has_slept && self.was_off_cpu_when_asked())
    }

    /// Whether a thread that has stopped in `call` was waiting for a CPU there, after reading its
    /// own CPU time. That makes the scheduler notice that a time slice is over, so on a busy machine
    /// most slices end there, however cheap the call is.
    fn was_preempted_at_clock(&self, call: libc::c_long) -> bool {
        let clocks = [
            libc::SYS_clock_gettime,
            libc::SYS_getrusage,
            libc::SYS_times,
        ];
        clocks.contains(&call) && self.was_off_cpu_when_asked()
    }

    /// Whether it had to be put on a CPU to make the stop that it is in.
    fn was_off_cpu_when_asked(&self) -> bool {
        self.run_count_at_release != self.run_count
    }

    /// Whether it is still waiting for a CPU after its last stop. If it were asked to stop now, it
    /// would do so before its next instruction. On a busy machine that can repeat hundreds of
    /// times, which stalls the program and gives one stack all those samples.
    fn has_not_run_since_release(&self) -> bool {
        procfs::has_scheduler_statistics()
            && self.run_count.is_some()
            && self.run_count == self.run_count_at_release
    }
}

/// The registers of the call that a thread sleeps in, if a stop would make that fail or end early.
fn registers_if_unstoppable(task: TaskId, status: &TaskStat) -> Option<UserRegisters> {
    let call = status.is_asleep().then(|| SystemCall::of(task))??;
    (status.state != 'S' || !call.restarts_transparently(task)).then(|| call.registers())
}

/// Reads the stack of a thread that is stopped or asleep, in the way that `settings` ask for.
fn snapshot(
    settings: &SamplerSettings,
    task: TaskId,
    registers: &UserRegisters,
    thread: &TracedThread,
) -> ThreadSnapshot {
    let memory = ProcessMemory::of(task);
    let mut snapshot = ThreadSnapshot {
        task,
        registers: *registers,
        chain: Vec::new(),
        stack: Vec::new(),
        cpu_time: None,
        is_misleading: false,
    };
    let copy = |bytes: usize| memory.read(registers[registers::SP], bytes);
    match settings.walk {
        CallGraphMode::FramePointers if registers::has_frame_pointer(registers) => {
            let depth = settings.depth.unwrap_or(DEFAULT_DEPTH).into();
            snapshot.chain = registers::follow_frame_pointers(registers, depth, |address, size| {
                memory.read(address, size)
            });
        }
        CallGraphMode::FramePointers | CallGraphMode::Unwind(None) => {
            snapshot.stack = copy(FIRST_COPY_BYTES << thread.doublings);
            if thread.switches_stacks {
                // Go may be on a signal stack, called from a system stack, called from a goroutine.
                let read = |address, size| memory.read(address, size);
                snapshot.chain =
                    registers::follow_across_stacks(registers, DEFAULT_DEPTH.into(), 2, read);
            }
        }
        CallGraphMode::Unwind(Some(bytes)) | CallGraphMode::Dwarf(bytes) => {
            snapshot.stack = copy(bytes as usize)
        }
    }
    snapshot
}
