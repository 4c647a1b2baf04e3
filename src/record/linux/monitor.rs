//! A thread that watches the recorded processes through `/proc`, whichever sampler runs. It reads
//! their counters of CPU time, looks for deadlocks, and notes which of them are killed.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use super::clock::{now, thread_time};
use super::cpu_counters::{CounterReader, ReadingDetail};
use super::deadlock::DeadlockTracker;
use super::endings::EndingWatch;
use crate::model::{Attachment, AttachmentKind, CounterReading, SECOND, ThreadCounters};
use crate::record::records::TaskId;

/// The time between readings grows from the first of these to the second as a recording ages.
const MIN_INTERVAL: u64 = SECOND / 50;
const MAX_INTERVAL: u64 = SECOND / 10;
const DEADLOCK_INTERVAL: u64 = SECOND / 10;
/// However many threads there are, each job takes at most one part in this many of a CPU.
const COST_DIVISOR: u64 = 100;

/// What the sampler has told the monitor since its last reading.
#[derive(Default)]
struct SamplerNews {
    processes: Vec<u32>,
    /// The nanoseconds for which each thread was stopped while it was running.
    stops: BTreeMap<TaskId, u64>,
}

type SharedNews = Arc<Mutex<SamplerNews>>;

fn lock(news: &SharedNews) -> MutexGuard<'_, SamplerNews> {
    news.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The watching thread. It takes a last reading when this is dropped.
pub struct Monitor {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

/// The end of a [`Monitor`] that the writer of the recording has.
pub struct MonitorFeed {
    news: SharedNews,
    found: Receiver<Attachment>,
}

impl MonitorFeed {
    /// Tells of a new process, which may lose its parent before the monitor has seen it.
    pub fn follow(&self, pid: u32) {
        lock(&self.news).processes.push(pid);
    }

    /// Tells of a stop of a running thread. That counts as time in which it was ready to run.
    pub fn note_stop(&self, task: TaskId, nanoseconds: u64) {
        *lock(&self.news).stops.entry(task).or_default() += nanoseconds;
    }

    /// What has been found since the last call.
    pub fn take(&self) -> impl Iterator<Item = Attachment> {
        self.found.try_iter()
    }
}

impl Monitor {
    /// Watches `roots` and their descendants. For a command, `started_at` is the time just before
    /// it was started. Running processes have none, and are counted from now on.
    pub fn start(roots: &[u32], started_at: Option<u64>) -> (Self, MonitorFeed) {
        let mut counters = CounterReader::default();
        roots.iter().for_each(|&pid| counters.follow(pid));
        let mut endings = EndingWatch::new();
        let look = |pid, stat: Option<&_>| endings.look(pid, stat, now());
        let first = match started_at {
            Some(time) => CounterReading {
                time,
                ..CounterReading::default()
            },
            None => without_the_past(counters.read(now(), ReadingDetail::ChangedThreads, look)),
        };
        let (stop, stopped) = channel();
        let (report, found) = channel();
        report.send(first.to_attachment()).ok();
        let news = SharedNews::default();
        let watcher = Watcher {
            counters,
            endings,
            deadlocks: DeadlockTracker::default(),
            news: news.clone(),
            report,
        };
        // A recording without counters is better than none, where no thread may be started.
        let thread = std::thread::Builder::new()
            .spawn(move || watcher.run(first.time, &stopped))
            .ok();
        (Self { stop, thread }, MonitorFeed { news, found })
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.stop.send(()).ok();
        self.thread.take().map(JoinHandle::join);
    }
}

/// A first reading of running processes, which says only which threads there are.
fn without_the_past(mut reading: CounterReading) -> CounterReading {
    for thread in &mut reading.threads {
        *thread = ThreadCounters {
            pid: thread.pid,
            tid: thread.tid,
            ..ThreadCounters::default()
        };
    }
    reading
}

/// Runs `job`, and gives the time at which it is next due.
fn paced(interval: u64, job: impl FnOnce()) -> u64 {
    let before = thread_time();
    job();
    now() + interval.max((thread_time() - before) * COST_DIVISOR)
}

/// The state of the watching thread.
struct Watcher {
    counters: CounterReader,
    endings: EndingWatch,
    deadlocks: DeadlockTracker,
    news: SharedNews,
    report: Sender<Attachment>,
}

impl Watcher {
    fn run(mut self, started_at: u64, stopped: &Receiver<()>) {
        let mut next_reading = started_at + MIN_INTERVAL / 2;
        let mut next_threads = started_at;
        let mut next_check = started_at + DEADLOCK_INTERVAL;
        let until = |time: u64| Duration::from_nanos(time.saturating_sub(now()));
        while stopped.recv_timeout(until(next_reading)) == Err(RecvTimeoutError::Timeout) {
            let interval = ((now() - started_at) / 500).clamp(MIN_INTERVAL, MAX_INTERVAL);
            // A process may be reaped with all its counters, so those are read often even where
            // its threads are too many for that.
            if now() >= next_threads {
                next_threads = paced(0, || self.read(ReadingDetail::ChangedThreads));
                next_reading = now() + interval;
            } else {
                next_reading = paced(interval, || self.read(ReadingDetail::Processes));
            }
            if now() >= next_check {
                next_check = paced(DEADLOCK_INTERVAL, || self.check_deadlocks());
            }
        }
        self.read(ReadingDetail::AllThreads);
        self.check_deadlocks();
        let cycles = self.deadlocks.finish();
        if !cycles.is_empty() {
            let found = Attachment::json(AttachmentKind::Deadlocks, 0, &cycles);
            self.report.send(found).ok();
        }
    }

    fn read(&mut self, detail: ReadingDetail) {
        let SamplerNews { processes, stops } = std::mem::take(&mut *lock(&self.news));
        processes
            .into_iter()
            .for_each(|pid| self.counters.follow(pid));
        self.counters.add_stops(stops);
        let time = now();
        let look = |pid, stat: Option<&_>| self.endings.look(pid, stat, time);
        let reading = self.counters.read(time, detail, look);
        for ending in self.endings.end_round(time) {
            self.report.send(ending).ok();
        }
        self.report.send(reading.to_attachment()).ok();
    }

    fn check_deadlocks(&mut self) {
        self.deadlocks
            .check(&Vec::from_iter(self.counters.threads()));
    }
}
