//! Reads the kernel's counters of CPU time for a tree of processes. That needs no privileges.
//!
//! Each thread has exact counters of its time on a CPU and in the run queue, but they go with it.
//! Each process has coarse counters that also cover its ended threads and its reaped children, and
//! so those that were never seen. A reading has both.

use std::collections::BTreeMap;

use super::clock::now;
use super::procfs::{self, SchedulerCounters, TaskStat};
use crate::model::{CounterReading, CpuTime, SECOND, ThreadCounters};
use crate::record::records::TaskId;

/// A running thread's counters are brought up to date at least this often.
const MAX_COUNTER_STEP: u64 = SECOND / 100;

/// A thread's counters as they were last read.
#[derive(Clone, Copy, Default)]
struct CountedThread {
    scheduler: SchedulerCounters,
    ticks: CpuTime,
}

#[derive(Default)]
struct CountedProcess {
    parent: u32,
    own: CpuTime,
    /// The CPU time of the children that it has reaped, by the kernel's count.
    reaped: CpuTime,
    /// The CPU time that its vanished children were last seen with. The kernel does not add that of
    /// a child that was reaped without a wait, as when the parent ignores SIGCHLD.
    vanished: CpuTime,
    threads: BTreeMap<u32, CountedThread>,
    threads_read_at: Option<u64>,
}

impl CountedProcess {
    fn total(&self) -> CpuTime {
        let children = std::cmp::max_by_key(self.reaped, self.vanished, |time| time.total());
        self.own.plus(children)
    }
}

/// How much a reading has beside the totals of the processes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadingDetail {
    Processes,
    ChangedThreads,
    AllThreads,
}

/// Follows the counters of some processes and of their descendants.
#[derive(Default)]
pub struct CounterReader {
    processes: BTreeMap<u32, CountedProcess>,
    /// The CPU time of the vanished processes whose parents are not among `processes`.
    departed: CpuTime,
    /// The time for which the sampler has stopped each thread, until a reading has that thread.
    stops: BTreeMap<TaskId, u64>,
}

impl CounterReader {
    pub fn follow(&mut self, pid: u32) {
        self.processes.entry(pid).or_default();
    }

    /// The threads that the last reading found.
    pub fn threads(&self) -> impl Iterator<Item = TaskId> {
        self.processes
            .iter()
            .flat_map(|(&pid, process)| process.threads.keys().map(move |&tid| TaskId { pid, tid }))
    }

    pub fn add_stops(&mut self, stops: BTreeMap<TaskId, u64>) {
        for (task, nanoseconds) in stops {
            *self.stops.entry(task).or_default() += nanoseconds;
        }
    }

    /// `look` is shown the `stat` of each process, or that it has none any more.
    pub fn read(
        &mut self,
        time: u64,
        detail: ReadingDetail,
        mut look: impl FnMut(u32, Option<&TaskStat>),
    ) -> CounterReading {
        let mut threads = Vec::new();
        let mut vanished = Vec::new();
        // Parents come first, so that a child that is reaped meanwhile is never counted twice.
        let mut unread: std::collections::VecDeque<_> = self.processes.keys().copied().collect();
        while let Some(pid) = unread.pop_front() {
            let process = self.processes.entry(pid).or_default();
            let stat = TaskStat::of_process(pid);
            look(pid, stat.as_ref());
            let is_last = detail == ReadingDetail::AllThreads;
            let have_run = match detail == ReadingDetail::Processes && stat.is_some() {
                true => Vec::new(),
                false => process.read_threads(pid, stat.as_ref(), is_last, &mut threads),
            };
            let Some(stat) = stat else {
                vanished.push(pid);
                continue;
            };
            process.parent = stat.parent;
            (process.own, process.reaped) = (stat.cpu_time, stat.cpu_time_of_children);
            if let Some(exact) = stat.has_ended().then(|| final_usage(pid)).flatten() {
                process.own = exact.minus(process.reaped);
            }
            // Only a thread that has run can have forked.
            for child in procfs::children(pid, &have_run) {
                if child != std::process::id() && !self.processes.contains_key(&child) {
                    self.follow(child);
                    unread.push_back(child);
                }
            }
        }
        for pid in vanished.into_iter().rev() {
            let process = self.processes.remove(&pid).unwrap_or_default();
            let heir = match self.processes.get_mut(&process.parent) {
                Some(parent) => &mut parent.vanished,
                None => &mut self.departed,
            };
            *heir = heir.plus(process.total());
        }
        for thread in &mut threads {
            let (pid, tid) = (thread.pid, thread.tid);
            thread.runnable += self.stops.remove(&TaskId { pid, tid }).unwrap_or(0);
        }
        let totals = self.processes.values().map(CountedProcess::total);
        CounterReading {
            time,
            total: totals.fold(self.departed, CpuTime::plus),
            threads,
            summed: None,
        }
    }
}

impl CountedProcess {
    /// Adds to `changes` what the threads have done since the last call, and returns those that
    /// have run. `stat` is that of the process, unless that has vanished.
    fn read_threads(
        &mut self,
        pid: u32,
        stat: Option<&TaskStat>,
        is_last: bool,
        changes: &mut Vec<ThreadCounters>,
    ) -> Vec<TaskId> {
        let tasks = match stat {
            None => Vec::new(),
            Some(stat) if stat.threads <= 1 => vec![TaskId::main(pid)],
            Some(_) => procfs::threads(pid),
        };
        let mut known = std::mem::take(&mut self.threads);
        let read_before = self.threads_read_at.replace(now());
        let mut have_run = Vec::new();
        let unchanged = |tid| ThreadCounters {
            pid,
            tid,
            ..ThreadCounters::default()
        };
        for task in tasks {
            let Some(scheduler) = procfs::scheduler_counters(task) else {
                continue;
            };
            let before = known.remove(&task.tid);
            if let Some(same) = before.filter(|before| before.scheduler == scheduler) {
                self.threads.insert(task.tid, same);
                changes.extend(is_last.then(|| unchanged(task.tid)));
                continue;
            }
            let before = before.unwrap_or_default();
            let ticks = TaskStat::of(task).map_or(before.ticks, |stat| stat.cpu_time);
            // A thread that calls `exec` takes the id of the first, and brings counters that have
            // been counted already. The process's total has whatever is left out for that.
            let most = read_before.map_or(u64::MAX, |time| now() - time + MAX_COUNTER_STEP);
            let grown = scheduler.on_cpu.checked_sub(before.scheduler.on_cpu);
            changes.push(match grown.filter(|&grown| grown <= most) {
                Some(on_cpu) => ThreadCounters {
                    on_cpu,
                    runnable: scheduler.runnable.saturating_sub(before.scheduler.runnable),
                    ticks: ticks.minus(before.ticks),
                    ..unchanged(task.tid)
                },
                None => unchanged(task.tid),
            });
            self.threads
                .insert(task.tid, CountedThread { scheduler, ticks });
            have_run.push(task);
        }
        changes.extend(known.into_keys().map(unchanged));
        have_run
    }
}

/// The CPU time of an ended child of ours and of all that it reaped, to the microsecond, as the
/// shell's `time` gives it. The child is left to be reaped.
fn final_usage(pid: u32) -> Option<CpuTime> {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: both structures may be all zeros, and the call only writes to them. The C library's
    // `waitid` lacks the last argument.
    let usage = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let mut usage: libc::rusage = std::mem::zeroed();
        let (info_at, usage_at) = (&raw mut info, &raw mut usage);
        let status = libc::syscall(libc::SYS_waitid, libc::P_PID, pid, info_at, flags, usage_at);
        (status == 0 && info.si_pid() != 0).then_some(usage)
    }?;
    let nanoseconds =
        |time: libc::timeval| (time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64) * 1000;
    Some(CpuTime {
        user: nanoseconds(usage.ru_utime),
        kernel: nanoseconds(usage.ru_stime),
    })
}
