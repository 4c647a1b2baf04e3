//! A thread that watches the recorded processes through `/proc`, whichever sampler runs. It reads
//! their counters of CPU time, and looks for deadlocks.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use super::clock::{now, thread_time};
use super::cpu_counters::CounterReader;
use super::deadlock::{self, Cycle};
use super::procfs;
use crate::model::{
    Attachment, AttachmentKind, CounterReading, DeadlockedThread, SECOND, ThreadCounters,
};
use crate::record::records::TaskId;

/// The time between readings grows from the first of these to the second as a recording ages.
const MIN_INTERVAL: u64 = SECOND / 50;
const MAX_INTERVAL: u64 = SECOND / 10;
const DEADLOCK_INTERVAL: u64 = SECOND / 10;
/// However many threads there are, each job takes at most one part in this many of a CPU.
const COST_DIVISOR: u64 = 100;

enum Request {
    Follow(u32),
    Stop,
}

/// The watching thread. It takes a last reading when this is dropped.
pub struct Monitor {
    requests: Sender<Request>,
    thread: Option<JoinHandle<()>>,
}

/// The end of a [`Monitor`] that the writer of the recording has.
pub struct MonitorFeed {
    requests: Sender<Request>,
    found: Receiver<Attachment>,
}

impl MonitorFeed {
    /// Tells of a new process, which may lose its parent before the monitor has seen it.
    pub fn follow(&self, pid: u32) {
        self.requests.send(Request::Follow(pid)).ok();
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
        let first = match started_at {
            Some(time) => CounterReading {
                time,
                ..CounterReading::default()
            },
            None => without_the_past(counters.read(now(), false)),
        };
        let (requests, requested) = channel();
        let (report, found) = channel();
        report.send(first.to_attachment()).ok();
        // A recording without counters is better than none, where no thread may be started.
        let thread = std::thread::Builder::new()
            .spawn(move || watch(counters, first.time, &requested, &report))
            .ok();
        let feed = MonitorFeed {
            requests: requests.clone(),
            found,
        };
        (Self { requests, thread }, feed)
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.requests.send(Request::Stop).ok();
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

fn watch(
    mut counters: CounterReader,
    started_at: u64,
    requested: &Receiver<Request>,
    report: &Sender<Attachment>,
) {
    let mut deadlocks = Vec::new();
    let mut next_reading = started_at + MIN_INTERVAL / 2;
    let mut next_check = started_at + DEADLOCK_INTERVAL;
    // Runs a job, and gives the time at which it is next due.
    let paced = |interval: u64, job: &mut dyn FnMut()| {
        let before = thread_time();
        job();
        now() + interval.max((thread_time() - before) * COST_DIVISOR)
    };
    loop {
        match requested.recv_timeout(Duration::from_nanos(next_reading.saturating_sub(now()))) {
            Ok(Request::Follow(pid)) => counters.follow(pid),
            Ok(Request::Stop) | Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {}
        }
        if now() >= next_reading {
            let interval = ((now() - started_at) / 500).clamp(MIN_INTERVAL, MAX_INTERVAL);
            next_reading = paced(interval, &mut || {
                report
                    .send(counters.read(now(), false).to_attachment())
                    .ok();
            });
        }
        if now() >= next_check {
            next_check = paced(DEADLOCK_INTERVAL, &mut || {
                update_deadlocks(&mut deadlocks, &counters)
            });
        }
    }
    report.send(counters.read(now(), true).to_attachment()).ok();
    update_deadlocks(&mut deadlocks, &counters);
    if !deadlocks.is_empty() {
        let found = Attachment::json(AttachmentKind::Deadlocks, 0, &deadlocks);
        report.send(found).ok();
    }
}

/// Replaces the cycles of running processes by those that they have now. A process that has ended
/// keeps its cycles, since a hung program is usually killed.
fn update_deadlocks(deadlocks: &mut Vec<Cycle>, counters: &CounterReader) {
    /// The threads of a cycle are not read at one moment, so it must be seen again after this long.
    const CONFIRMATION: Duration = Duration::from_millis(10);
    let mut found = deadlock::find(&Vec::from_iter(counters.threads()));
    if found.iter().any(|cycle| !deadlocks.contains(cycle)) {
        std::thread::sleep(CONFIRMATION);
        let again = deadlock::find(&Vec::from_iter(counters.threads()));
        found.retain(|cycle| again.contains(cycle));
    }
    deadlocks.retain(|cycle| {
        // Some programs park a thread on a mutex that it holds, for another thread to unlock.
        let may_have_gone_on =
            cycle.len() == 1 && crate::platform::signals::interruption().is_none();
        let is_dying = |&DeadlockedThread { pid, tid, .. }| procfs::is_dying(TaskId { pid, tid });
        !may_have_gone_on && cycle.iter().any(is_dying)
    });
    found.retain(|cycle| !deadlocks.contains(cycle));
    deadlocks.append(&mut found);
}
