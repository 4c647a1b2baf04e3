//! The rounds of sampling: which threads to look at, and what to write of each.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::clock::CpuClock;
use super::ledger::{Activity, Ledger};
use super::process::Process;
use super::space::{Home, Space};
use super::target::Target;
use super::thread::{Thread, Urgency};
use super::tree::Tree;
use super::unwind::{Reach, Snapshot, unwind};
use super::{Settings, tree};
use crate::diagnostics::{
    Gap, ProcessName, RecordNotice, Result, Unsampleable, Warning, WindowsNotice,
};
use crate::model::{SECOND, Set, base_name};
use crate::record::GRACE;
use crate::record::records::{Record, Sample, Stamp, Task};
use crate::record::writer::Writer;

/// How often to look for new processes and for what has ended, and to bring the file up to date.
const SURVEY_INTERVAL: Duration = Duration::from_millis(20);
/// How long a thread's name is trusted, once the thread is that old. A young one is about to be named.
const NAME_LIFETIME: u64 = SECOND / 10;
/// A record of perf.data holds about this many frames.
const MOST_FRAMES: u16 = 8000;

/// A process, and all that is known of it.
struct Member {
    process: Rc<Process>,
    /// What its threads are called unless they have names.
    program: String,
    space: Space,
    /// Oldest first. The last stays even when it has ended, since new threads are found from it.
    threads: Vec<Watched>,
}

struct Watched {
    thread: Thread,
    ledger: Ledger,
    found_at: u64,
    /// As last written.
    name: String,
    name_read_at: u64,
}

/// What a snapshot counts for.
struct Worth {
    period: u64,
    is_asleep: bool,
}

/// Takes samples, one thread at a time.
struct Sampler<'a, 'f> {
    settings: &'a Settings,
    writer: &'a mut Writer<'f>,
    clock: CpuClock,
    started: Instant,
    /// The nanoseconds between the last round and this one.
    interval: u64,
    snapshot: Snapshot,
    chain: Vec<u64>,
}

/// The processes that are being sampled.
struct Family {
    members: Vec<Member>,
    /// The ids that the last survey listed, whether or not they could be opened.
    listed: Set<u32>,
    /// Has the descendants that are in no job of ours.
    tree: Tree,
}

pub fn run(
    target: &Target,
    settings: &Settings,
    writer: &mut Writer<'_>,
    tell: &mut dyn FnMut(Warning),
) -> Result<Duration> {
    let _urgency = Urgency::new();
    let clock = CpuClock::new();
    let started = Instant::now();
    let mut sampler = Sampler {
        settings,
        writer,
        clock,
        started,
        interval: 0,
        snapshot: Snapshot::default(),
        chain: Vec::new(),
    };
    let mut family = Family::new(&target.roots);
    let tick = Duration::from_nanos(SECOND / u64::from(settings.frequency));
    let end = settings.duration.unwrap_or(Duration::MAX);
    let mut last_round = Duration::ZERO;
    let mut next_round = tick;
    let mut next_survey = Duration::ZERO;
    let mut rounds = 0u64;
    let mut roots_ended_at = None;
    let mut is_announced = false;
    while started.elapsed() < end && !crate::platform::signals::is_interrupted() {
        if roots_ended_at.is_none() && target.have_roots_ended() {
            roots_ended_at = Some(started.elapsed());
            family.survey(target, &mut sampler, true);
        }
        if let Some(since) = roots_ended_at {
            let is_daemon = started.elapsed() - since >= GRACE;
            if family.members.is_empty() || (is_daemon && !settings.follows_daemons) {
                break;
            }
            if is_daemon && !std::mem::replace(&mut is_announced, true) {
                tell(
                    RecordNotice::FollowingDescendants {
                        processes: family.names(),
                    }
                    .into(),
                );
            }
        }
        if started.elapsed() >= next_survey {
            family.survey(target, &mut sampler, false);
            sampler.writer.end_round()?;
            next_survey = started.elapsed() + SURVEY_INTERVAL;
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
                .min(next_survey)
                .min(end)
                .saturating_sub(started.elapsed()),
        );
    }
    let seconds = started.elapsed().as_secs_f64();
    let achieved = (rounds as f64 / seconds) as u32;
    if seconds >= 0.5 && rounds >= 10 && achieved < settings.frequency / 2 {
        tell(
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
            tell(RecordNotice::LeftRunning { processes }.into())
        }
        processes => sampler.writer.add_gap(Gap::StillRunning { processes }),
    }
    Ok(roots_ended_at.unwrap_or(started.elapsed()))
}

impl Family {
    fn new(roots: &[Rc<Process>]) -> Self {
        let ids = || roots.iter().map(|root| root.id);
        Self {
            members: roots.iter().cloned().map(Member::new).collect(),
            listed: ids().collect(),
            tree: Tree::new(ids()),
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

    /// With `is_urgent`, it also looks at once for the descendants that are in no job of ours.
    fn survey(&mut self, target: &Target, sampler: &mut Sampler<'_, '_>, is_urgent: bool) {
        let ids: Set<u32> = target
            .in_job()
            .into_iter()
            .chain(self.tree.members(is_urgent))
            .collect();
        for &pid in ids.difference(&self.listed) {
            match Process::open(pid) {
                Ok(process) => self.members.push(Member::new(Rc::new(process))),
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
        self.members.retain(|member| !member.process.has_ended());
        self.listed = ids
            .into_iter()
            .chain(self.members.iter().map(|member| member.process.id))
            .collect();
        // The console's host is a child of the command, and lives for as long as we are attached to the console.
        self.members
            .retain(|member| !member.program.eq_ignore_ascii_case("conhost.exe"));
        for member in &mut self.members {
            member.find_threads(sampler);
            let newest = member.threads.pop();
            member.threads.retain(|watched| !watched.thread.has_ended());
            member.threads.extend(newest);
        }
    }
}

impl Member {
    fn new(process: Rc<Process>) -> Self {
        let program = base_name(&process.program().unwrap_or_default()).to_owned();
        Self {
            process,
            program,
            space: Space::default(),
            threads: Vec::new(),
        }
    }

    fn find_threads(&mut self, sampler: &Sampler<'_, '_>) {
        while let Some(thread) =
            Thread::after(&self.process, self.threads.last().map(|last| &last.thread))
        {
            let now = sampler.now();
            let ledger = Ledger::new(sampler.clock.read(&thread).unwrap_or(0), now);
            self.threads.push(Watched {
                thread,
                ledger,
                found_at: now,
                name: String::new(),
                name_read_at: 0,
            });
        }
    }
}

impl Watched {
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

impl Sampler<'_, '_> {
    /// Time 0 is for records that precede everything.
    fn now(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64 + 1
    }

    fn sample_process(&mut self, member: &mut Member) -> Result<()> {
        member.find_threads(self);
        let Member {
            process,
            program,
            space,
            threads,
        } = member;
        for watched in threads {
            let Some(Worth { period, is_asleep }) = self.look_at(watched, process, space) else {
                continue;
            };
            let depth = self.settings.depth.unwrap_or(MOST_FRAMES).into();
            let is_cut =
                unwind(&self.snapshot, process, space, depth, &mut self.chain) == Reach::Cut;
            // Its memory went before the tables could be read.
            if is_cut && watched.thread.has_ended() {
                continue;
            }
            let task = Task {
                pid: process.id,
                tid: watched.thread.id,
            };
            let time = self.now();
            for finding in space.take_news() {
                self.writer
                    .write(Stamp::new(task, time), &Record::Map(finding.mapping()))?;
            }
            if let Some(name) = watched.new_name(program, time) {
                self.writer.write(
                    Stamp::new(task, time),
                    &Record::Name {
                        name,
                        is_exec: false,
                    },
                )?;
            }
            let sample = Sample {
                period,
                user: &self.chain,
                is_cut,
                is_asleep,
                ..Sample::default()
            };
            self.writer
                .write(Stamp::new(task, time + 1), &Record::Sample(sample))?;
        }
        Ok(())
    }

    /// Takes a snapshot of a thread that may count, and returns its worth if it does.
    fn look_at(
        &mut self,
        watched: &mut Watched,
        process: &Process,
        space: &mut Space,
    ) -> Option<Worth> {
        let now = self.now();
        let may_run = watched
            .ledger
            .is_worth_a_look(self.clock.read(&watched.thread)?, now);
        if !may_run && !self.settings.wall {
            return None;
        }
        watched.thread.copy(process, &mut self.snapshot)?;
        space.begin_sample();
        let activity = match space.home(process, self.snapshot.pc) {
            Home::Image(image) => image.activity((self.snapshot.pc - image.base) as u32),
            Home::Generated => Activity::Code,
            // The process is only starting, or is ending.
            Home::Unknown => return None,
        };
        let cpu_time = if may_run {
            watched.ledger.charge(activity, self.interval, now)
        } else {
            None
        };
        let period = if self.settings.wall {
            self.interval
        } else {
            cpu_time?
        };
        Some(Worth {
            period,
            is_asleep: cpu_time.is_none(),
        })
    }
}
