//! Divides a recording's time among user code, the kernel, waiting, and waiting for a CPU.
//!
//! The figures come from the kernel's counters, which the recorder read every few hundredths of a
//! second. Three of the parts are sums over the threads. Waiting is the time in which *no* thread
//! ran or was ready to. A sum would be useless there: `make` waits for all of a build that keeps
//! every CPU busy, and a JVM has twenty threads with nothing to do. So the parts add up to the
//! elapsed time if one thread ran at a time, and to more if several did.

use crate::diagnostics::Gap;
use crate::model::{CounterReading, CpuTime, Map, SECOND, SummedTimes, ThreadCounters, TimeRange};

/// How late the counters of a process can be, since they move in steps.
const MAX_COUNTER_LAG: f64 = (SECOND / 50) as f64;
/// The most intervals by which a thread's time is moved back. It keeps the work linear.
const MAX_LATE_INTERVALS: usize = 500;

/// Where the time of a program went, in nanoseconds.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TimeAccount {
    pub elapsed: u64,
    pub cpu: CpuTime,
    /// The time in which no thread ran or was ready to.
    pub waiting: u64,
    /// The time for which threads were ready to run, but had no CPU.
    pub runnable: u64,
    /// The threads that were seen, by their ids.
    pub threads: Vec<ThreadTime>,
}

/// The part that one thread has in a [`TimeAccount`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ThreadTime {
    pub pid: u32,
    pub tid: u32,
    pub on_cpu: u64,
    pub runnable: u64,
    /// The time for which it was blocked, between the first time that it ran and the last.
    pub blocked: u64,
}

/// The time between two readings, and what the threads did in it, in nanoseconds.
#[derive(Clone, Copy, Default)]
struct Interval {
    length: f64,
    /// How much of it is in the range that is asked about, from 0 to 1.
    share: f64,
    on_cpu: f64,
    runnable: f64,
    /// The CPU time that belongs to no thread that was seen.
    unattributed: f64,
    summed: Option<SummedTimes>,
}

/// Picks threads by their ids.
pub type ThreadChoice<'a> = &'a dyn Fn(u32) -> bool;

impl TimeAccount {
    /// The account of `range`, from `readings` in time order. With `chosen`, it is of those threads
    /// alone, for as long as any of them lived. `None` if the readings cover none of that.
    pub fn new(
        readings: &[CounterReading],
        range: TimeRange,
        chosen: Option<ThreadChoice<'_>>,
    ) -> Option<Self> {
        let is_chosen = |one: &ThreadCounters| chosen.is_none_or(|is| is(one.tid));
        let has_chosen = |reading: &CounterReading| reading.threads.iter().any(is_chosen);
        let readings = match chosen {
            Some(_) => {
                let first = readings.iter().position(has_chosen)?.saturating_sub(1);
                &readings[first..=readings.iter().rposition(has_chosen)?]
            }
            None => readings,
        };
        let mut intervals = intervals_of(readings, range);
        let mut by_thread: Map<(u32, u32), Vec<(usize, ThreadCounters)>> = Map::default();
        for (index, reading) in readings[1.min(readings.len())..].iter().enumerate() {
            for thread in reading.threads.iter().filter(|one| is_chosen(one)) {
                let changes = by_thread.entry((thread.pid, thread.tid)).or_default();
                changes.push((index, *thread));
            }
        }
        let mut by_thread = Vec::from_iter(by_thread);
        by_thread.sort_by_key(|&(ids, _)| ids);
        let mut ticks = CpuTime::default();
        let mut threads = Vec::new();
        for (_, changes) in &by_thread {
            threads.extend(place_thread(changes, &mut intervals));
            let in_range = changes.iter().filter(|&&(at, _)| intervals[at].share > 0.0);
            ticks = in_range.fold(ticks, |sum, (_, change)| sum.plus(change.ticks));
        }
        let first = intervals.iter().position(|one| one.share > 0.0)?;
        let last = intervals.iter().rposition(|one| one.share > 0.0)?;
        if chosen.is_none() {
            place_unattributed(readings, &mut intervals);
            ticks = readings[last + 1].total.minus(readings[first].total);
        } else {
            intervals.iter_mut().for_each(|one| one.summed = None);
        }
        Some(Self {
            threads,
            ..Self::sum_of(&intervals, ticks)
        })
    }

    /// Adds up the intervals. `ticks` says how the CPU time divides between user and kernel.
    fn sum_of(intervals: &[Interval], ticks: CpuTime) -> Self {
        let sum = |part: fn(&Interval) -> f64| intervals.iter().map(part).sum::<f64>();
        // Threads that were never seen are taken to have queued for a CPU as the others did.
        let queueing = sum(|one| one.runnable) / sum(|one| one.on_cpu).max(1.0);
        let [mut elapsed, mut on_cpu, mut waiting, mut runnable] = [0.0; 4];
        let mut counted_late = 0.0;
        for interval in intervals.iter().rev() {
            let cpu = interval.on_cpu + interval.unattributed;
            let idle = interval.length - cpu - interval.runnable - counted_late;
            counted_late = (-idle).clamp(0.0, MAX_COUNTER_LAG);
            let unseen_queueing = (interval.unattributed * queueing).min(idle.max(0.0));
            elapsed += interval.share * interval.length;
            on_cpu += interval.share * cpu;
            let (own_waiting, own_runnable) = match interval.summed {
                Some(summed) => (summed.waiting as f64, summed.runnable as f64),
                None => (
                    idle.max(0.0) - unseen_queueing,
                    interval.runnable + unseen_queueing,
                ),
            };
            waiting += interval.share * own_waiting;
            runnable += interval.share * own_runnable;
        }
        Self {
            elapsed: elapsed.round() as u64,
            cpu: ticks.scaled_to(on_cpu.round() as u64),
            waiting: waiting.round() as u64,
            runnable: runnable.round() as u64,
            threads: Vec::new(),
        }
    }

    /// Raises the CPU time to what the samples show, if the counters lack much of that. They miss a
    /// short-lived child that is reaped without a wait, as when its parent ignores SIGCHLD.
    #[must_use]
    pub fn at_least(mut self, sampled: u64) -> Self {
        let missing = sampled.saturating_sub(self.cpu.total());
        if Gap::is_large(missing, sampled) {
            self.cpu.user = self.cpu.user.saturating_add(missing);
            self.waiting = self.waiting.saturating_sub(missing);
        }
        self
    }

    /// The sum of the four parts.
    pub fn whole(&self) -> u64 {
        let off_cpu = self.waiting.saturating_add(self.runnable);
        self.cpu.total().saturating_add(off_cpu)
    }

    /// The sum of the accounts of two recordings.
    #[must_use]
    pub fn plus(mut self, other: Self) -> Self {
        self.elapsed = self.elapsed.saturating_add(other.elapsed);
        self.cpu = self.cpu.plus(other.cpu);
        self.waiting = self.waiting.saturating_add(other.waiting);
        self.runnable = self.runnable.saturating_add(other.runnable);
        self.threads.extend(other.threads);
        self
    }
}

fn intervals_of(readings: &[CounterReading], range: TimeRange) -> Vec<Interval> {
    let interval = |pair: &[CounterReading]| {
        let (start, end) = (pair[0].time, pair[1].time);
        let inside = end.min(range.end).saturating_sub(start.max(range.start));
        let length = end.saturating_sub(start) as f64;
        Interval {
            length,
            share: inside as f64 / length.max(1.0),
            summed: pair[1].summed,
            ..Interval::default()
        }
    };
    readings.windows(2).map(interval).collect()
}

/// Adds one thread's `changes` to the intervals that they were found after. The kernel counts a
/// stay in the run queue only once it is over, so what does not fit goes to the intervals before.
/// Returns the thread's sums, if it was seen in the range.
fn place_thread(
    changes: &[(usize, ThreadCounters)],
    intervals: &mut [Interval],
) -> Option<ThreadTime> {
    let [mut on_cpu, mut runnable] = [0.0; 2];
    let mut active: Option<(usize, usize)> = None;
    // The latest interval that has room left for this thread, and how much is taken there.
    let (mut at, mut taken) = (usize::MAX, 0.0);
    for &(found_after, change) in changes.iter().rev() {
        let whole = change.on_cpu as f64 + change.runnable as f64;
        if found_after < at {
            (at, taken) = (found_after, 0.0);
        }
        let earliest = found_after.saturating_sub(MAX_LATE_INTERVALS);
        let mut left = whole;
        while left > 0.0 {
            let interval = &mut intervals[at];
            let room = (interval.length - taken).max(0.0);
            // In a sum, one thread may stand for many.
            let takes_all = at <= earliest || interval.summed.is_some();
            let part = if takes_all { left } else { left.min(room) };
            let running = part * change.on_cpu as f64 / whole;
            interval.on_cpu += running;
            interval.runnable += part - running;
            on_cpu += interval.share * running;
            runnable += interval.share * (part - running);
            active = Some((at, active.map_or(at, |(_, last)| last)));
            left -= part;
            (at, taken) = if left > 0.0 {
                (at - 1, 0.0)
            } else {
                (at, taken + part)
            };
        }
    }
    let is_seen = changes.iter().any(|&(at, _)| intervals[at].share > 0.0);
    let (first, last) = active.unwrap_or_default();
    // It may have started late in its first interval, and ended early in its last.
    let between = intervals.get(first + 1..last).unwrap_or_default();
    let lived: f64 = between.iter().map(|one| one.share * one.length).sum();
    let (_, ThreadCounters { pid, tid, .. }) = *changes.first()?;
    (is_seen || on_cpu + runnable > 0.0).then_some(ThreadTime {
        pid,
        tid,
        on_cpu: on_cpu as u64,
        runnable: runnable as u64,
        blocked: (lived - on_cpu - runnable) as u64,
    })
}

/// Adds the CPU time that the processes have beyond that of the threads that were seen.
fn place_unattributed(readings: &[CounterReading], intervals: &mut [Interval]) {
    let mut of_threads = 0.0;
    let surplus = |(reading, interval): (&CounterReading, &Interval)| {
        of_threads += interval.on_cpu;
        reading.total.total() as f64 - readings[0].total.total() as f64 - of_threads
    };
    let so_far: Vec<_> = readings[1..].iter().zip(&*intervals).map(surplus).collect();
    let at_end = so_far.last().map_or(0.0, |last| last.max(0.0));
    // The processes' counters are rounded down, so only a new high is progress.
    let mut highest: f64 = 0.0;
    for (interval, surplus) in intervals.iter_mut().zip(so_far) {
        let new = surplus.clamp(highest, at_end);
        interval.unattributed = new - std::mem::replace(&mut highest, new);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::random::SeededRandom;

    const MS: u64 = 1_000_000;
    const ALL: TimeRange = TimeRange {
        start: 0,
        end: u64::MAX,
    };

    /// Readings every 20 ms. Each step has the thread id, CPU time and runnable time, in
    /// milliseconds, of the threads that ran. Thread 0 stands for those that were never seen.
    fn readings(steps: &[Vec<[u64; 3]>]) -> Vec<CounterReading> {
        let mut all = vec![CounterReading::default()];
        for step in steps {
            let mut next = all[all.len() - 1].clone();
            next.time += 20 * MS;
            next.total.user += step.iter().map(|[_, cpu, _]| cpu * MS).sum::<u64>();
            let thread = |&[tid, on_cpu, runnable]: &[u64; 3]| ThreadCounters {
                pid: 1,
                tid: tid as u32,
                on_cpu: on_cpu * MS,
                runnable: runnable * MS,
                ticks: CpuTime::default(),
            };
            next.threads = step.iter().filter(|one| one[0] > 0).map(thread).collect();
            all.push(next);
        }
        all
    }

    /// The elapsed, CPU, waiting and runnable time in milliseconds.
    fn parts(account: Option<TimeAccount>) -> [u64; 4] {
        let one = account.unwrap();
        [one.elapsed, one.cpu.total(), one.waiting, one.runnable].map(|time| (time + MS / 2) / MS)
    }

    #[test]
    fn a_long_stay_in_the_run_queue_is_not_also_waiting() {
        let mut steps = vec![Vec::new(); 9];
        steps.push(vec![[1, 10, 190]]);
        let account = TimeAccount::new(&readings(&steps), ALL, None);
        assert_eq!(parts(account), [200, 10, 0, 190]);
    }

    #[test]
    fn the_program_waits_only_while_none_of_its_threads_runs() {
        let mut steps = vec![vec![[1, 20, 0], [2, 20, 0]]; 5];
        steps.extend(vec![Vec::new(); 5]);
        let all = readings(&steps);
        assert_eq!(parts(TimeAccount::new(&all, ALL, None)), [200, 200, 100, 0]);
        let slice = TimeRange {
            start: 90 * MS,
            end: 130 * MS,
        };
        assert_eq!(parts(TimeAccount::new(&all, slice, None)), [40, 20, 30, 0]);
        let second = TimeAccount::new(&all, ALL, Some(&|tid| tid == 2));
        assert_eq!(parts(second), [100, 100, 0, 0]);
    }

    #[test]
    fn children_that_were_never_seen_count_as_running() {
        let steps = vec![vec![[1, 1, 0], [0, 19, 0]]; 10];
        let account = TimeAccount::new(&readings(&steps), ALL, None);
        assert_eq!(parts(account), [200, 200, 0, 0]);
    }

    #[test]
    fn the_parts_of_one_thread_add_up_to_the_elapsed_time_however_late_they_are_counted() {
        let mut random = SeededRandom(7);
        for _ in 0..200 {
            let [mut pending, mut truth] = [[0; 2]; 2];
            let mut steps = Vec::new();
            for left in (0..30).rev() {
                let on_cpu = random.below(21);
                let runnable = random.below(21 - on_cpu);
                for sums in [&mut pending, &mut truth] {
                    *sums = [sums[0] + on_cpu, sums[1] + runnable];
                }
                let counted = (left == 0 || random.below(3) == 0).then(|| {
                    let [on_cpu, runnable] = std::mem::take(&mut pending);
                    [1, on_cpu, runnable]
                });
                steps.push(Vec::from_iter(counted));
            }
            let [on_cpu, runnable] = truth;
            let account = TimeAccount::new(&readings(&steps), ALL, None);
            assert_eq!(
                parts(account),
                [600, on_cpu, 600 - on_cpu - runnable, runnable]
            );
        }
    }
}
