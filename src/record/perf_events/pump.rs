//! Empties the kernel's buffers on one thread, while another puts the records in order and hands them on. The second may
//! take long over a new binary, and the buffers would not last.

use std::collections::BTreeSet;
use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::decode::{Seen, What, decode};
use super::overlap::Overlap;
use super::plan::Purpose;
use super::watch::Watch;
use super::{Sampler, blocked, plan};
use crate::diagnostics::{Gap, RecordNotice, Result};
use crate::record::Tell;
use crate::record::heap::Collector;
use crate::record::linux::clock::now;
use crate::record::linux::procfs;
use crate::record::linux::procfs::Status;
use crate::record::linux::target::Target;
use crate::record::observer::Observer;
use crate::record::records::{Record, Stamp, Task};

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

/// What the thread that empties the buffers keeps from one pass to the next.
#[derive(Default)]
struct Pump {
    watch: Watch,
    overlap: Option<Overlap>,
    /// What has not been sent yet.
    batch: Batch,
    /// The losses that the buffers have told of, and how many of those were of forks and mappings.
    lost: u64,
    lost_changes: u64,
}

impl Sampler {
    pub fn run(
        &self,
        target: &mut Target,
        observer: &mut Observer<'_>,
        heap: Option<&mut Collector>,
        tell: Tell<'_>,
    ) -> Result<()> {
        let overlap = self
            .may_overlap
            .then(|| Overlap::new(self.by_id.values().map(|opened| opened.owner)));
        let mut pump = Pump {
            overlap,
            ..Pump::default()
        };
        if target.command().is_none() {
            self.attach(&target.roots, observer, &mut pump, tell)?;
        }
        let longest_wait = if heap.as_ref().is_some_and(|heap| heap.is_urgent()) {
            SHORT_WAIT
        } else {
            LONG_WAIT
        };
        let (sender, batches) = sync_channel(1);
        let end = std::thread::scope(|scope| {
            let thread = scope.spawn(|| hand_on(batches, observer, heap));
            let end = self.pump(target, longest_wait, &mut pump, sender, tell);
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                .map(|()| end)
        })?;
        self.gaps().for_each(|gap| observer.add_gap(gap));
        if let records @ 1.. = pump
            .lost_changes
            .max(self.losses(|purpose| purpose == Purpose::Changes))
        {
            observer.add_gap(Gap::ProcessRecordsLost { records });
        }
        observer.end_waits(end)
    }

    /// Starts the events of running processes, and records what they have done before.
    fn attach(
        &self,
        roots: &[u32],
        observer: &mut Observer<'_>,
        pump: &mut Pump,
        tell: Tell<'_>,
    ) -> Result<()> {
        let sleepers = self
            .records_waits
            .then(|| blocked::find(self.tree(roots).flat_map(procfs::threads)));
        let start = now();
        self.switch(true);
        let mut without_stacks = 0;
        for sleeper in sleepers
            .into_iter()
            .flatten()
            .filter(blocked::Sleeper::has_not_stirred)
        {
            without_stacks += u64::from(!sleeper.has_stack());
            sleeper.add_records(&self.plan, start, &mut pump.batch.seen);
        }
        if without_stacks > 0 {
            tell(RecordNotice::SleepersWithoutStacks {
                count: without_stacks,
            });
        }
        // A process that has been orphaned since its events were opened is no longer in the tree.
        let owners = self
            .by_id
            .values()
            .map(|opened| opened.owner)
            .collect::<BTreeSet<_>>();
        let roots: Vec<_> = owners.into_iter().filter_map(procfs::process_of).collect();
        for pid in self.tree(&roots) {
            pump.watch.adopt(pid, &mut pump.batch.seen);
            let mut alive = None;
            for (task, status) in procfs::threads(pid)
                .into_iter()
                .filter_map(|task| Some((task, Status::of(task)?)))
            {
                observer.take(
                    Stamp::new(task, 0),
                    &Record::Name {
                        name: &status.name,
                        is_exec: false,
                    },
                )?;
                // A first thread that has ended shows no mappings, but the others do.
                alive = alive.or((!status.has_ended()).then_some(task));
            }
            observer.take_maps(
                Stamp::new(alive.unwrap_or(Task::main(pid)), 0),
                &mut String::new(),
            )?;
            // A large tree takes longer than the buffers last.
            self.drain(pump);
        }
        Ok(())
    }

    /// Goes on until the recording should end, or until nobody takes the batches. Returns the time at which it stopped.
    fn pump(
        &self,
        target: &mut Target,
        longest_wait: Duration,
        pump: &mut Pump,
        sender: SyncSender<Batch>,
        tell: Tell<'_>,
    ) -> u64 {
        let _priority = Priority::raise();
        let wait = |pump: &Pump| {
            if pump.watch.is_waiting() {
                SHORT_WAIT
            } else {
                longest_wait
            }
        };
        while let Some(left) = target.time_left(wait(pump), pump.watch.processes(), tell) {
            self.wait(target, left);
            self.drain(pump);
            let is_sent = match sender.try_send(std::mem::take(&mut pump.batch)) {
                Err(TrySendError::Full(unsent)) if unsent.bytes < MOST_WAITING_BYTES => {
                    pump.batch = unsent;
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
        self.drain(pump);
        self.drain(pump);
        let mut batch = std::mem::take(&mut pump.batch);
        if let count @ 1.. = self.losses(|_| true).saturating_sub(pump.lost) {
            let stamp = Stamp::new(Task::main(target.roots[0]), end);
            batch.seen.push(Seen {
                stamp,
                what: What::Plain(Record::Lost(count)),
            });
        }
        batch.complete_until = now();
        sender.send(batch).ok();
        end
    }

    fn wait(&self, target: &Target, most: Duration) {
        let rings = self
            .cpus
            .iter()
            .flat_map(|cpu| [cpu.samples.owner(), cpu.changes.owner()]);
        let mut watched: Vec<_> = rings
            .chain(target.handles())
            .map(|one| PollFd::new(one, PollFlags::POLLIN))
            .collect();
        poll(
            &mut watched,
            PollTimeout::try_from(most.max(SHORT_WAIT)).unwrap_or(PollTimeout::ZERO),
        )
        .ok();
    }

    /// One pass over all the buffers.
    fn drain(&self, pump: &mut Pump) {
        pump.batch.complete_until = now();
        let waking = self.plan.index_of(plan::WAKING);
        let mut all = Vec::new();
        for (ring, has_changes) in self
            .cpus
            .iter()
            .flat_map(|cpu| [(&cpu.samples, false), (&cpu.changes, true)])
        {
            let mut wakings = Wakings::default();
            ring.drain(|bytes| {
                let Some((one, owner)) =
                    decode(&self.by_id, bytes).filter(|(one, _)| !wakings.repeats(waking, one))
                else {
                    return;
                };
                if let What::Plain(Record::Lost(count)) = one.what {
                    pump.lost += count;
                    pump.lost_changes += if has_changes { count } else { 0 };
                }
                // A waking also comes through the events of the thread that is woken.
                let is_waking =
                    matches!(&one.what, What::Sample(sample) if Some(sample.kind) == waking);
                all.push((one, owner.filter(|_| !is_waking)));
            });
        }
        all.sort_by_key(|(one, _)| one.stamp.time);
        if let Some(overlap) = &mut pump.overlap {
            all.retain(|(one, owner)| owner.is_none_or(|owner| overlap.keeps(owner, one)));
        }
        let mut seen = all.into_iter().map(|(one, _)| one).collect();
        pump.watch.follow(&mut seen);
        pump.batch.bytes += seen.iter().map(Seen::bytes).sum::<usize>();
        pump.batch.seen.append(&mut seen);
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
        let What::Sample(sample) = &seen.what else {
            return false;
        };
        if Some(sample.kind) != kind {
            return false;
        }
        let is_repeat = last.is_some_and(|last| {
            last.stamp.task == seen.stamp.task
                && last.payload == sample.payload
                && seen.stamp.time.abs_diff(last.stamp.time) < SOON_NS
        });
        if !is_repeat {
            self.last = Some(Waking {
                stamp: seen.stamp,
                payload: sample.payload.clone(),
            });
        }
        is_repeat
    }
}

fn hand_on(
    batches: Receiver<Batch>,
    observer: &mut Observer<'_>,
    mut heap: Option<&mut Collector>,
) -> Result<()> {
    let mut waiting = Vec::new();
    for mut batch in batches {
        if let Some(heap) = &mut heap {
            heap.begin_round();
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
