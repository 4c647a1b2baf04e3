//! Empties the kernel's buffers on one thread, while another puts the records in order and hands them on. The second may
//! take long over a new binary, and the buffers would not last.

use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::decode::{Seen, What, decode};
use super::watch::Watch;
use super::{Sampler, blocked, plan};
use crate::capture::Tell;
use crate::capture::clock::now;
use crate::capture::heap::Collector;
use crate::capture::observer::Observer;
use crate::capture::procfs::{self, Status};
use crate::capture::records::{Record, Stamp, Task};
use crate::capture::target::Target;
use crate::model::{CaptureNotice, Result};

const LONG_WAIT: Duration = Duration::from_millis(10);
const SHORT_WAIT: Duration = Duration::from_millis(1);
/// With this much waiting to be unwound, we leave the buffers to overflow, and the kernel to count what is lost.
const MOST_WAITING_BYTES: usize = 128 << 20;

#[derive(Default)]
struct Batch {
    seen: Vec<Seen>,
    bytes: usize,
    /// All that happened before this time is in this batch or an earlier one.
    complete_until: u64,
}

impl Sampler {
    pub fn run(
        &self,
        target: &Target,
        observer: &mut Observer<'_>,
        heap: Option<&mut Collector>,
        tell: Tell<'_>,
    ) -> Result<()> {
        let mut watch = Watch::default();
        let mut first = Batch::default();
        if !target.is_our_command() {
            watch.adopt(target.pid, &mut first.seen);
            self.attach(target.pid, observer, &mut first.seen, tell)?;
        }
        let longest_wait = if heap.as_ref().is_some_and(|heap| heap.is_urgent()) { SHORT_WAIT } else { LONG_WAIT };
        let (sender, batches) = sync_channel(1);
        let end = std::thread::scope(|scope| {
            let thread = scope.spawn(|| hand_on(batches, observer, heap));
            let end = self.pump(target, longest_wait, watch, first, sender);
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| end)
        })?;
        observer.end_waits(end)
    }

    /// Starts the events of a running process, and records what it has done before.
    fn attach(&self, pid: u32, observer: &mut Observer<'_>, seen: &mut Vec<Seen>, tell: Tell<'_>) -> Result<()> {
        let sleepers = if self.records_waits { blocked::find(pid) } else { Vec::new() };
        let start = now();
        self.switch(true);
        let mut without_stacks = 0;
        for sleeper in sleepers.into_iter().filter(blocked::Sleeper::has_not_stirred) {
            without_stacks += u64::from(!sleeper.has_stack());
            sleeper.add_records(&self.plan, start, seen);
        }
        if without_stacks > 0 {
            tell(CaptureNotice::SleepersWithoutStacks { count: without_stacks });
        }
        let threads = procfs::threads(pid);
        for &task in &threads {
            if let Some(status) = Status::of(task) {
                observer.take(Stamp::new(task, 0), &Record::Name { name: &status.name, is_exec: false })?;
            }
        }
        // A first thread that has ended shows no mappings, but the others do.
        let alive = threads.into_iter().find(|&task| Status::of(task).is_some_and(|status| !status.has_ended()));
        observer.take_maps(Stamp::new(alive.unwrap_or(Task::main(pid)), 0), &mut String::new())
    }

    /// Goes on until the recording should end, or until nobody takes the batches. Returns the time at which it stopped.
    fn pump(
        &self,
        target: &Target,
        longest_wait: Duration,
        mut watch: Watch,
        mut batch: Batch,
        sender: SyncSender<Batch>,
    ) -> u64 {
        let _priority = Priority::raise();
        let mut reported_losses = 0;
        while let Some(left) = target.time_left(if watch.is_waiting() { SHORT_WAIT } else { longest_wait }) {
            self.wait(target, left);
            reported_losses += self.drain(&mut watch, &mut batch);
            let is_sent = match sender.try_send(std::mem::take(&mut batch)) {
                Err(TrySendError::Full(unsent)) if unsent.bytes < MOST_WAITING_BYTES => {
                    batch = unsent;
                    continue;
                }
                Err(TrySendError::Full(unsent)) => sender.send(unsent).is_ok(),
                other => other.is_ok(),
            };
            if !is_sent {
                break;
            }
        }
        self.switch(false);
        let end = now();
        // The second pass confirms the command lines that the first one read.
        reported_losses += self.drain(&mut watch, &mut batch) + self.drain(&mut watch, &mut batch);
        if let count @ 1.. = self.losses().saturating_sub(reported_losses) {
            let stamp = Stamp::new(Task::main(target.pid), end);
            batch.seen.push(Seen { stamp, what: What::Plain(Record::Lost(count)) });
        }
        batch.complete_until = now();
        sender.send(batch).ok();
        end
    }

    fn wait(&self, target: &Target, most: Duration) {
        let rings = self.cpus.iter().flat_map(|cpu| [cpu.samples.owner(), cpu.changes.owner()]);
        let mut watched: Vec<_> = rings.chain(target.handle()).map(|one| PollFd::new(one, PollFlags::POLLIN)).collect();
        poll(&mut watched, PollTimeout::try_from(most.max(SHORT_WAIT)).unwrap_or(PollTimeout::ZERO)).ok();
    }

    /// One pass over all the buffers. Returns the losses that they told of.
    fn drain(&self, watch: &mut Watch, batch: &mut Batch) -> u64 {
        batch.complete_until = now();
        let waking = self.plan.index_of(plan::WAKING);
        let mut seen = Vec::new();
        for ring in self.cpus.iter().flat_map(|cpu| [&cpu.samples, &cpu.changes]) {
            let mut wakings = Wakings::default();
            ring.drain(|bytes| seen.extend(decode(&self.by_id, bytes).filter(|one| !wakings.repeats(waking, one))));
        }
        seen.sort_by_key(|one| one.stamp.time);
        watch.follow(&mut seen);
        let lost = |one: &Seen| if let What::Plain(Record::Lost(count)) = one.what { count } else { 0 };
        let losses = seen.iter().map(lost).sum();
        batch.bytes += seen.iter().map(Seen::bytes).sum::<usize>();
        batch.seen.append(&mut seen);
        losses
    }
}

/// The kernel tells of a waking twice in a row where both threads are recorded: to the waker, and to the one it wakes.
#[derive(Default)]
struct Wakings {
    last: Option<Waking>,
}

struct Waking {
    stamp: Stamp,
    payload: Vec<u8>,
}

impl Wakings {
    /// `kind` is that of wakings.
    fn repeats(&mut self, kind: Option<usize>, seen: &Seen) -> bool {
        // Waking a thread, and its going back to sleep, takes longer than this.
        const SOON_NS: u64 = 5_000;
        let last = self.last.take();
        let What::Sample(sample) = &seen.what else { return false };
        if Some(sample.kind) != kind {
            return false;
        }
        let is_repeat = last.is_some_and(|last| {
            last.stamp.task == seen.stamp.task
                && last.payload == sample.payload
                && seen.stamp.time.abs_diff(last.stamp.time) < SOON_NS
        });
        if !is_repeat {
            self.last = Some(Waking { stamp: seen.stamp, payload: sample.payload.clone() });
        }
        is_repeat
    }
}

fn hand_on(batches: Receiver<Batch>, observer: &mut Observer<'_>, mut heap: Option<&mut Collector>) -> Result<()> {
    let mut waiting = Vec::new();
    for mut batch in batches {
        if let Some(heap) = &mut heap {
            heap.accept();
        }
        waiting.append(&mut batch.seen);
        waiting.sort_by_key(|one| one.stamp.time);
        let ready = waiting.partition_point(|one| one.stamp.time <= batch.complete_until);
        for one in waiting.drain(..ready) {
            match (one.record(), &mut heap) {
                (Some(record), Some(heap)) => heap.take(observer, one.stamp, &record)?,
                (Some(record), None) => observer.take(one.stamp, &record)?,
                (None, _) => {}
            }
        }
        if let Some(heap) = &mut heap {
            heap.end_round(observer, batch.complete_until)?;
        }
        observer.end_round()?;
    }
    Ok(())
}

/// Puts this thread ahead of the program, where the user may do that, until it is dropped.
struct Priority(i32);

impl Priority {
    fn raise() -> Self {
        // SAFETY: neither call takes a pointer. On Linux, both are about the calling thread alone.
        unsafe {
            let before = libc::getpriority(libc::PRIO_PROCESS, 0);
            libc::setpriority(libc::PRIO_PROCESS, 0, -20);
            Self(before)
        }
    }
}

impl Drop for Priority {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, self.0) };
    }
}
