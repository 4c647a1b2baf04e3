//! The sampling loop. In each round it picks the threads to suspend, and writes a sample of each.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::clock::{CpuClock, cpu_time};
use super::code_map::{CodeMap, CodeOrigin};
use super::cpu_budget::{Activity, CpuBudget};
use super::process::ProcessHandle;
use super::settings::SamplerSettings;
use super::target::Target;
use super::thread::{PriorityBoost, ThreadHandle};
use super::tree;
use super::tree::DescendantTracker;
use super::unwind::{StackSnapshot, UnwindEnd, unwind};
use crate::diagnostics::{
    Gap, ProcessName, RecordNotice, Result, Unsampleable, Warning, WindowsNotice,
};
use crate::model::{
    Attachment, AttachmentKind, CounterReading, CpuTime, SECOND, Set, ThreadCounters, base_name,
};
use crate::record::DAEMON_GRACE_PERIOD;
use crate::record::records::{RecordStamp, SampleRecord, SamplerRecord, TaskId};
use crate::record::writer::PerfDataWriter;

/// How often to look for new processes and for what has ended, and to bring the file up to date.
const SCAN_INTERVAL: Duration = Duration::from_millis(20);
/// How long a thread's name is trusted, once the thread is that old. A young one is about to be
/// named.
const NAME_LIFETIME: u64 = SECOND / 10;
/// A record of perf.data holds about this many frames.
const MAX_FRAMES: u16 = 8000;

/// A process, and all that is known of it.
struct SampledProcess {
    process: Rc<ProcessHandle>,
    /// What its threads are called unless they have names.
    program: String,
    code_map: CodeMap,
    /// Oldest first. The last stays even when it has ended, since new threads are found from it.
    threads: Vec<SampledThread>,
}

/// A thread, and all that is known of it.
struct SampledThread {
    thread: ThreadHandle,
    budget: CpuBudget,
    found_at: u64,
    /// Its name, as last written to the recording.
    name: String,
    name_read_at: u64,
    /// Its CPU time at the last reading of the counters.
    counted: CpuTime,
}

/// The nanoseconds that a snapshot stands for, and whether the thread was blocked.
struct SampleWeight {
    period: u64,
    is_asleep: bool,
}

/// Takes samples, one thread at a time.
struct SuspendSampler<'a, 'f> {
    settings: &'a SamplerSettings,
    writer: &'a mut PerfDataWriter<'f>,
    clock: CpuClock,
    started: Instant,
    /// The nanoseconds between the last round and this one.
    interval: u64,
    snapshot: StackSnapshot,
    chain: Vec<u64>,
    /// The CPU time of all threads since the recording began.
    counted: CpuTime,
}

/// The processes that are being sampled.
struct SampledProcesses {
    members: Vec<SampledProcess>,
    /// The ids that the last scan listed, whether or not they could be opened.
    listed: Set<u32>,
    /// Finds the descendants that are in no job of ours.
    tree: DescendantTracker,
}

/// Samples `target` until the recording should end, and returns how long its roots ran.
pub fn run(
    target: &Target,
    settings: &SamplerSettings,
    writer: &mut PerfDataWriter<'_>,
    notify: &mut dyn FnMut(Warning),
) -> Result<Duration> {
    let _priority = PriorityBoost::new();
    let clock = CpuClock::new();
    let started = Instant::now();
    let mut sampler = SuspendSampler {
        settings,
        writer,
        clock,
        started,
        interval: 0,
        snapshot: StackSnapshot::default(),
        chain: Vec::new(),
        counted: CpuTime::default(),
    };
    let mut family = SampledProcesses::new(&target.roots);
    let subject = Attachment::json(AttachmentKind::Subject, sampler.now(), &target.subject);
    sampler.writer.attach(subject);
    let tick = Duration::from_nanos(SECOND / u64::from(settings.frequency));
    let end = settings.duration.unwrap_or(Duration::MAX);
    let mut last_round = Duration::ZERO;
    let mut next_round = tick;
    let mut next_scan = Duration::ZERO;
    let mut rounds = 0u64;
    let mut roots_ended_at = None;
    let mut is_announced = false;
    while started.elapsed() < end && !crate::platform::signals::is_interrupted() {
        if roots_ended_at.is_none() && target.have_roots_ended() {
            roots_ended_at = Some(started.elapsed());
            family.scan(target, &mut sampler, true);
        }
        if let Some(since) = roots_ended_at {
            let is_daemon = started.elapsed() - since >= DAEMON_GRACE_PERIOD;
            if family.members.is_empty() || (is_daemon && !settings.follows_daemons) {
                break;
            }
            if is_daemon && !std::mem::replace(&mut is_announced, true) {
                notify(
                    RecordNotice::FollowingDescendants {
                        processes: family.names(),
                    }
                    .into(),
                );
            }
        }
        if started.elapsed() >= next_scan {
            family.scan(target, &mut sampler, false);
            sampler.writer.end_round()?;
            next_scan = started.elapsed() + SCAN_INTERVAL;
        }
        let now = started.elapsed();
        if now >= next_round {
            sampler.interval = (now - std::mem::replace(&mut last_round, now)).as_nanos() as u64;
            family
                .members
                .iter_mut()
                .try_for_each(|member| sampler.sample_process(member))?;
            rounds += 1;
            // When rounds cannot keep up, the target still gets time to itself between them.
            let finished = started.elapsed();
            next_round = (next_round + tick).max(finished + (finished - now).min(tick) / 2);
        }
        std::thread::sleep(
            next_round
                .min(next_scan)
                .min(end)
                .saturating_sub(started.elapsed()),
        );
    }
    family.read_counters(&mut sampler);
    let seconds = started.elapsed().as_secs_f64();
    let achieved = (rounds as f64 / seconds) as u32;
    if seconds >= 0.5 && rounds >= 10 && achieved < settings.frequency / 2 {
        notify(
            WindowsNotice::FewerRounds {
                achieved,
                asked: settings.frequency,
            }
            .into(),
        );
    }
    match family.names() {
        processes if processes.is_empty() || roots_ended_at.is_none() => {}
        processes if settings.follows_daemons => {
            notify(RecordNotice::LeftRunning { processes }.into())
        }
        processes => sampler.writer.add_gap(Gap::StillRunning { processes }),
    }
    Ok(roots_ended_at.unwrap_or(started.elapsed()))
}

impl SampledProcesses {
    fn new(roots: &[Rc<ProcessHandle>]) -> Self {
        let ids = || roots.iter().map(|root| root.id);
        Self {
            members: roots.iter().cloned().map(SampledProcess::new).collect(),
            listed: ids().collect(),
            tree: DescendantTracker::new(ids()),
        }
    }

    fn names(&self) -> Vec<ProcessName> {
        self.members
            .iter()
            .map(|member| ProcessName {
                pid: member.process.id,
                name: member.program.clone(),
            })
            .collect()
    }

    /// Stores a reading of the threads' CPU times. A thread is counted from the moment at which it
    /// was found, as its samples are.
    fn read_counters(&mut self, sampler: &mut SuspendSampler<'_, '_>) {
        let mut threads = Vec::new();
        for member in &mut self.members {
            for sampled in &mut member.threads {
                let Some(so_far) = cpu_time(&sampled.thread) else {
                    continue;
                };
                let ticks = so_far.minus(std::mem::replace(&mut sampled.counted, so_far));
                sampler.counted = sampler.counted.plus(ticks);
                threads.extend((ticks.total() > 0).then_some(ThreadCounters {
                    pid: member.process.id,
                    tid: sampled.thread.id,
                    on_cpu: ticks.total(),
                    runnable: 0,
                    ticks,
                }));
            }
        }
        let reading = CounterReading {
            time: sampler.now(),
            total: sampler.counted,
            threads,
            summed: None,
        };
        sampler.writer.attach(reading.to_attachment());
    }

    /// Finds the processes and threads that have come and gone. With `forces_listing`, it also
    /// looks at once for the descendants that are in no job of ours.
    fn scan(
        &mut self,
        target: &Target,
        sampler: &mut SuspendSampler<'_, '_>,
        forces_listing: bool,
    ) {
        let ids: Set<u32> = target
            .in_job()
            .into_iter()
            .chain(self.tree.members(forces_listing))
            .collect();
        for &pid in ids.difference(&self.listed) {
            match ProcessHandle::open(pid) {
                Ok(process) => self.members.push(SampledProcess::new(Rc::new(process))),
                Err(Unsampleable::NotRunning) => {}
                Err(why) => {
                    let listed = tree::list()
                        .unwrap_or_default()
                        .into_iter()
                        .find(|process| process.id == pid);
                    let name = listed.map_or("a process".to_owned(), |process| process.program);
                    let processes = vec![ProcessName { pid, name }];
                    sampler.writer.add_gap(Gap::ProcessesNotRecorded {
                        processes,
                        cause: why.to_string(),
                    });
                }
            }
        }
        self.read_counters(sampler);
        self.members.retain(|member| !member.process.has_ended());
        self.listed = ids
            .into_iter()
            .chain(self.members.iter().map(|member| member.process.id))
            .collect();
        // The console's host is a child of the command, and lives for as long as we are attached to
        // the console.
        self.members
            .retain(|member| !member.program.eq_ignore_ascii_case("conhost.exe"));
        for member in &mut self.members {
            member.find_threads(sampler);
            let newest = member.threads.pop();
            member.threads.retain(|sampled| !sampled.thread.has_ended());
            member.threads.extend(newest);
        }
    }
}

impl SampledProcess {
    fn new(process: Rc<ProcessHandle>) -> Self {
        let program = base_name(&process.program().unwrap_or_default()).to_owned();
        Self {
            process,
            program,
            code_map: CodeMap::default(),
            threads: Vec::new(),
        }
    }

    fn find_threads(&mut self, sampler: &SuspendSampler<'_, '_>) {
        while let Some(thread) =
            ThreadHandle::after(&self.process, self.threads.last().map(|last| &last.thread))
        {
            let now = sampler.now();
            let budget = CpuBudget::new(sampler.clock.read(&thread).unwrap_or(0), now);
            self.threads.push(SampledThread {
                counted: cpu_time(&thread).unwrap_or_default(),
                thread,
                budget,
                found_at: now,
                name: String::new(),
                name_read_at: 0,
            });
        }
    }
}

impl SampledThread {
    /// Its name, if that is not the one last written.
    fn new_name(&mut self, program: &str, now: u64) -> Option<&str> {
        let is_settled = self.name_read_at >= self.found_at + NAME_LIFETIME;
        if is_settled && now < self.name_read_at + NAME_LIFETIME {
            return None;
        }
        self.name_read_at = now;
        let name = self
            .thread
            .name()
            .or_else(|| self.name.is_empty().then(|| program.to_owned()));
        self.name = name.filter(|name| *name != self.name)?;
        Some(&self.name)
    }
}

impl SuspendSampler<'_, '_> {
    /// The nanoseconds since the start, plus 1, since time 0 is for records that precede
    /// everything.
    fn now(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64 + 1
    }

    fn sample_process(&mut self, member: &mut SampledProcess) -> Result<()> {
        member.find_threads(self);
        let SampledProcess {
            process,
            program,
            code_map,
            threads,
        } = member;
        for sampled in threads {
            let Some(SampleWeight { period, is_asleep }) =
                self.snapshot_thread(sampled, process, code_map)
            else {
                continue;
            };
            let depth = self.settings.depth.unwrap_or(MAX_FRAMES).into();
            let is_truncated = unwind(&self.snapshot, process, code_map, depth, &mut self.chain)
                == UnwindEnd::Truncated;
            // The process's memory went away before its unwind tables could be read.
            if is_truncated && sampled.thread.has_ended() {
                continue;
            }
            let task = TaskId {
                pid: process.id,
                tid: sampled.thread.id,
            };
            let time = self.now();
            for range in code_map.take_new_ranges() {
                self.writer.write(
                    RecordStamp::new(task, time),
                    &SamplerRecord::Map(range.mapping()),
                )?;
            }
            if let Some(name) = sampled.new_name(program, time) {
                self.writer.write(
                    RecordStamp::new(task, time),
                    &SamplerRecord::Name {
                        name,
                        is_exec: false,
                    },
                )?;
            }
            let sample = SampleRecord {
                period,
                user: &self.chain,
                is_truncated,
                is_asleep,
                ..SampleRecord::default()
            };
            self.writer.write(
                RecordStamp::new(task, time + 1),
                &SamplerRecord::Sample(sample),
            )?;
        }
        Ok(())
    }

    /// Takes a snapshot of a thread if it may be due a sample, and returns the sample's weight if
    /// it is.
    fn snapshot_thread(
        &mut self,
        sampled: &mut SampledThread,
        process: &ProcessHandle,
        code_map: &mut CodeMap,
    ) -> Option<SampleWeight> {
        let now = self.now();
        let may_run = sampled
            .budget
            .should_suspend(self.clock.read(&sampled.thread)?, now);
        if !may_run && !self.settings.wall {
            return None;
        }
        sampled.thread.copy(process, &mut self.snapshot)?;
        code_map.begin_sample();
        let activity = match code_map.owner_of(process, self.snapshot.pc) {
            CodeOrigin::Image(image) => image.activity((self.snapshot.pc - image.base) as u32),
            CodeOrigin::Generated => Activity::Code,
            // The process is only starting, or is ending.
            CodeOrigin::Unknown => return None,
        };
        let cpu_time = if may_run {
            sampled.budget.charge(activity, self.interval, now)
        } else {
            None
        };
        let period = if self.settings.wall {
            self.interval
        } else {
            cpu_time?
        };
        Some(SampleWeight {
            period,
            is_asleep: cpu_time.is_none(),
        })
    }
}
