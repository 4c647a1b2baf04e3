//! Empties the kernel's buffers on one thread, while another puts the records in order and hands
//! them on. The second may take long over a new binary, and the buffers would not last.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};

use super::decode::{OwnedRecord, RecordBody, decode};
use super::overlap::OverlapFilter;
use super::plan::EventPurpose;
use super::process_watch::ProcessWatch;
use super::sleep_catcher::SleepCatcher;
use super::{PerfSampler, blocked, plan};
use crate::diagnostics::{Gap, RecordNotice, Result};
use crate::input::shared::linux::{POLLED_FUTEX, POLLED_SWITCH};
use crate::record::Notify;
use crate::record::heap::HeapCollector;
use crate::record::linux::clock::now;
use crate::record::linux::procfs;
use crate::record::linux::procfs::TaskStat;
use crate::record::linux::target::Target;
use crate::record::observer::Observer;
use crate::record::records::{RecordStamp, SamplerRecord, TaskId};

const LONG_WAIT: Duration = Duration::from_millis(10);
const SHORT_WAIT: Duration = Duration::from_millis(1);
/// The wait while a program allocates so fast that it would fill the heap's ring in a short one.
const HURRIED_WAIT: Duration = Duration::from_micros(400);
/// When this much is waiting to be unwound, we let the buffers overflow, and the kernel counts what
/// is lost.
const MAX_BACKLOG_BYTES: usize = 128 << 20;

/// Records on their way from the draining thread to the consuming one.
#[derive(Default)]
struct RecordBatch {
    records: Vec<OwnedRecord>,
    bytes: usize,
    /// All that happened before this time is in this batch or an earlier one.
    complete_until: u64,
}

/// What the thread that empties the buffers keeps from one pass to the next.
#[derive(Default)]
struct DrainState {
    watch: ProcessWatch,
    overlap: Option<OverlapFilter>,
    /// Present if sleeping threads must be polled, for lack of tracepoints.
    sleeps: Option<SleepCatcher>,
    /// What has not been sent yet.
    batch: RecordBatch,
    /// How many records the buffers have reported as lost.
    lost: u64,
    /// How many of the lost records were forks, exits, names or mappings.
    lost_changes: u64,
}

impl PerfSampler {
    /// Records `target` until the recording should end. With `heap`, the records pass through it on
    /// their way to `observer`.
    pub fn run(
        &self,
        target: &mut Target,
        observer: &mut Observer<'_>,
        mut heap: Option<&mut HeapCollector>,
        notify: Notify<'_>,
    ) -> Result<()> {
        let overlap = self
            .may_overlap
            .then(|| OverlapFilter::new(self.by_id.values().map(|opened| opened.owner)));
        let is_planned = |name| self.plan.index_of(name).is_some();
        let mut state = DrainState {
            overlap,
            sleeps: is_planned(POLLED_FUTEX).then(|| SleepCatcher::new(is_planned(POLLED_SWITCH))),
            ..DrainState::default()
        };
        if target.command().is_none() {
            self.attach(&target.roots, observer, &mut state, notify)?;
        }
        if let Some(heap) = &mut heap {
            heap.attach(observer, notify)?;
        }
        let usual_wait = if state.sleeps.is_some()
            || heap
                .as_ref()
                .is_some_and(|heap| heap.needs_frequent_reads())
        {
            SHORT_WAIT
        } else {
            LONG_WAIT
        };
        observer.meanwhile.misses_kernel_time = self.plan.misses_kernel_time;
        let (sender, batches) = sync_channel(1);
        let is_hurried = &AtomicBool::new(false);
        let max_wait = || match is_hurried.load(Relaxed) {
            true => HURRIED_WAIT,
            false => usual_wait,
        };
        let end = std::thread::scope(|scope| {
            let thread = scope.spawn(|| consume_batches(batches, observer, heap, is_hurried));
            let end = self.drain_until_end(target, max_wait, &mut state, sender, notify);
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                .map(|()| end)
        })?;
        self.gaps().for_each(|gap| observer.add_gap(gap));
        observer
            .kernel_gap()
            .into_iter()
            .for_each(|gap| observer.add_gap(gap));
        if let Some(count @ 1..) = state.sleeps.map(|sleeps| sleeps.unreadable) {
            notify(RecordNotice::SleepersWithoutStacks { count });
        }
        if let records @ 1.. = state
            .lost_changes
            .max(self.losses(|purpose| purpose == EventPurpose::Changes))
        {
            observer.add_gap(Gap::ProcessRecordsLost { records });
        }
        observer.end_waits(end)
    }

    /// Enables the events of running processes, and records the state that they already have:
    /// threads, mappings and waits.
    fn attach(
        &self,
        roots: &[u32],
        observer: &mut Observer<'_>,
        state: &mut DrainState,
        notify: Notify<'_>,
    ) -> Result<()> {
        let blocked_threads = self
            .records_waits
            .then(|| blocked::find(self.tree(roots).flat_map(procfs::threads)));
        let start = now();
        self.set_enabled(true);
        let mut without_stacks = 0;
        for thread in blocked_threads
            .into_iter()
            .flatten()
            .filter(blocked::BlockedThread::is_still_blocked)
        {
            without_stacks += u64::from(!thread.has_stack());
            thread.add_records(&self.plan.kinds, start, &mut state.batch.records);
        }
        if without_stacks > 0 {
            notify(RecordNotice::SleepersWithoutStacks {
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
            state.watch.adopt(pid, &mut state.batch.records);
            let mut alive = None;
            for (task, status) in procfs::threads(pid)
                .into_iter()
                .filter_map(|task| Some((task, TaskStat::of(task)?)))
            {
                observer.take(
                    RecordStamp::new(task, 0),
                    &SamplerRecord::Name {
                        name: &status.name,
                        is_exec: false,
                    },
                )?;
                // A first thread that has ended shows no mappings, but the others do.
                alive = alive.or((!status.has_ended()).then_some(task));
            }
            observer.read_maps(
                RecordStamp::new(alive.unwrap_or(TaskId::main(pid)), 0),
                &mut String::new(),
            )?;
            // A large tree takes longer than the buffers last.
            self.drain(state);
        }
        Ok(())
    }

    /// Drains the buffers until the recording should end, or until the consumer has failed. Returns
    /// the time at which it stopped.
    fn drain_until_end(
        &self,
        target: &mut Target,
        max_wait: impl Fn() -> Duration,
        state: &mut DrainState,
        sender: SyncSender<RecordBatch>,
        notify: Notify<'_>,
    ) -> u64 {
        let _priority = RaisedPriority::raise();
        let wait = |state: &DrainState| {
            if state.watch.is_waiting() {
                SHORT_WAIT.min(max_wait())
            } else {
                max_wait()
            }
        };
        while let Some(left) = target.time_left(wait(state), state.watch.processes(), notify) {
            self.wait(target, left);
            self.drain(state);
            let is_sent = match sender.try_send(std::mem::take(&mut state.batch)) {
                Err(TrySendError::Full(unsent)) if unsent.bytes < MAX_BACKLOG_BYTES => {
                    state.batch = unsent;
                    continue;
                }
                Err(TrySendError::Full(unsent)) => sender.send(unsent).is_ok(),
                other => other.is_ok(),
            };
            if !is_sent {
                break;
            }
        }
        self.set_enabled(false);
        let end = now();
        // The second pass confirms the command lines that the first one read.
        self.drain(state);
        self.drain(state);
        let mut batch = std::mem::take(&mut state.batch);
        if let count @ 1.. = self.losses(|_| true).saturating_sub(state.lost) {
            let stamp = RecordStamp::new(TaskId::main(target.roots[0]), end);
            batch.records.push(OwnedRecord {
                stamp,
                body: RecordBody::Plain(SamplerRecord::Lost(count)),
            });
        }
        batch.complete_until = now();
        sender.send(batch).ok();
        end
    }

    /// Sleeps until a buffer needs draining, a root process ends, or `most` has passed.
    fn wait(&self, target: &Target, most: Duration) {
        let rings = self
            .cpus
            .iter()
            .flat_map(|cpu| [cpu.samples.owner(), cpu.changes.owner()]);
        let mut watched: Vec<_> = rings
            .chain(target.handles())
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        ppoll(&mut watched, Some(most.max(HURRIED_WAIT).into()), None).ok();
    }

    /// Makes one pass over all the buffers, and adds their records to the batch.
    fn drain(&self, state: &mut DrainState) {
        state.batch.complete_until = now();
        let wakeup = self.plan.index_of(plan::WAKING);
        let mut all = Vec::new();
        for (ring, has_changes) in self
            .cpus
            .iter()
            .flat_map(|cpu| [(&cpu.samples, false), (&cpu.changes, true)])
        {
            let mut wakeups = WakeupDeduplicator::default();
            ring.drain(|bytes| {
                let Some((owned, owner)) =
                    decode(&self.by_id, bytes).filter(|(owned, _)| !wakeups.repeats(wakeup, owned))
                else {
                    return;
                };
                if let RecordBody::Plain(SamplerRecord::Lost(count)) = owned.body {
                    state.lost += count;
                    state.lost_changes += if has_changes { count } else { 0 };
                }
                // A wakeup also comes through the events of the woken thread, so it is exempt from
                // the overlap filter.
                let is_wakeup = matches!(
                    &owned.body,
                    RecordBody::Sample(sample) if Some(sample.kind) == wakeup
                );
                all.push((owned, owner.filter(|_| !is_wakeup)));
            });
        }
        all.sort_by_key(|(owned, _)| owned.stamp.time);
        if let Some(overlap) = &mut state.overlap {
            all.retain(|(owned, owner)| owner.is_none_or(|owner| overlap.keeps(owner, owned)));
        }
        let mut records = all.into_iter().map(|(owned, _)| owned).collect();
        if let Some(sleeps) = &mut state.sleeps {
            sleeps.follow(&self.plan.kinds, &mut records);
            let settled = sleeps.open_since().unwrap_or(u64::MAX).saturating_sub(1);
            state.batch.complete_until = state.batch.complete_until.min(settled);
        }
        state.watch.follow(&mut records);
        state.batch.bytes += records.iter().map(OwnedRecord::bytes).sum::<usize>();
        state.batch.records.append(&mut records);
    }
}

/// Drops duplicate wakeups. Where both threads are recorded, the kernel reports a wakeup twice in a
/// row: through the waker's events, and through those of the thread that it wakes.
#[derive(Default)]
struct WakeupDeduplicator {
    last: Option<LastWakeup>,
}

/// The previous record in a buffer, if that was a wakeup.
struct LastWakeup {
    stamp: RecordStamp,
    payload: Vec<u8>,
}

impl WakeupDeduplicator {
    /// Whether `record` repeats the wakeup just before it. `kind` is the index of the wakeup event.
    fn repeats(&mut self, kind: Option<usize>, record: &OwnedRecord) -> bool {
        // Reports this close together are of one wakeup: a thread takes longer to wake and go back
        // to sleep.
        const SOON_NS: u64 = 5_000;
        let last = self.last.take();
        let RecordBody::Sample(sample) = &record.body else {
            return false;
        };
        if Some(sample.kind) != kind {
            return false;
        }
        let is_repeat = last.is_some_and(|last| {
            last.stamp.task == record.stamp.task
                && last.payload == sample.payload
                && record.stamp.time.abs_diff(last.stamp.time) < SOON_NS
        });
        if !is_repeat {
            self.last = Some(LastWakeup {
                stamp: record.stamp,
                payload: sample.payload.clone(),
            });
        }
        is_repeat
    }
}

/// The consuming thread. It sorts the records by time, and passes on those that no later batch can
/// precede. It sets `is_hurried` while it wants batches more often.
fn consume_batches(
    batches: Receiver<RecordBatch>,
    observer: &mut Observer<'_>,
    mut heap: Option<&mut HeapCollector>,
    is_hurried: &AtomicBool,
) -> Result<()> {
    let mut waiting = Vec::new();
    for mut batch in batches {
        if let Some(heap) = &mut heap {
            is_hurried.store(heap.begin_round(), Relaxed);
        }
        waiting.append(&mut batch.records);
        waiting.sort_by_key(|owned| owned.stamp.time);
        let ready = waiting.partition_point(|owned| owned.stamp.time <= batch.complete_until);
        for owned in waiting.drain(..ready) {
            match (owned.record(), &mut heap) {
                (Some(record), Some(heap)) => heap.take(observer, owned.stamp, &record)?,
                (Some(record), None) => observer.take(owned.stamp, &record)?,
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
struct RaisedPriority(i32);

impl RaisedPriority {
    fn raise() -> Self {
        // SAFETY: neither call takes a pointer. On Linux, both are about the calling thread alone.
        unsafe {
            let before = libc::getpriority(libc::PRIO_PROCESS, 0);
            libc::setpriority(libc::PRIO_PROCESS, 0, -20);
            Self(before)
        }
    }
}

impl Drop for RaisedPriority {
    fn drop(&mut self) {
        // SAFETY: the call takes no pointer.
        unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, self.0) };
    }
}
