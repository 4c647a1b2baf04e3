//! Gets the stacks and the futexes of waits where tracepoints are forbidden.
//!
//! Any user gets a record each time that a thread leaves a CPU or returns to one. After each pass
//! over the buffers, the threads that are off their CPUs are read through `/proc`. The next pass
//! shows whether a thread stayed asleep for as long as that took. If it did, its samples go into
//! the recording just before the record that began that sleep.
//!
//! A wait of a few milliseconds is always caught. A shorter one is caught by chance, in proportion
//! to its length, so those that are caught stand for the rest.

use std::collections::BTreeMap;

use super::decode::{OwnedRecord, RecordBody};
use crate::model::SECOND;
use crate::record::linux::clock::now;
use crate::record::linux::sleeper::{QUICK_COPY_BYTES, Sleeper};
use crate::record::records::{
    ContextSwitch, EventSpec, RecordStamp, SampleRecord, SamplerRecord, TaskId,
};

/// The most threads that are read between two passes, since the buffers go on filling.
const MAX_READS_PER_PASS: usize = 32;
/// A sleep that could not be read for this long is given up. The record of its end may be lost, and
/// all later records are held back for it.
const MAX_UNCAUGHT_NS: u64 = SECOND / 4;

/// A thread as it was read, and the times just before and just after.
struct UnconfirmedRead {
    sleeper: Sleeper,
    from: u64,
    until: u64,
}

/// Follows context switches, and adds samples for the sleeps that it catches.
pub struct SleepCatcher {
    /// Whether stacks are wanted, or only futexes because the kernel gives the stacks.
    reads_stacks: bool,
    /// The start of each thread's current sleep, until that has been caught.
    uncaught: BTreeMap<TaskId, RecordStamp>,
    unconfirmed: BTreeMap<TaskId, UnconfirmedRead>,
    /// How many sleeps have no stack, because we may not trace their threads.
    pub unreadable: u64,
}

impl SleepCatcher {
    pub fn new(reads_stacks: bool) -> Self {
        Self {
            reads_stacks,
            uncaught: BTreeMap::new(),
            unconfirmed: BTreeMap::new(),
            unreadable: 0,
        }
    }

    /// The earliest time for which a sample may still be added.
    pub fn open_since(&self) -> Option<u64> {
        let starts = self.uncaught.values();
        starts.map(|start| start.time.saturating_sub(1)).min()
    }

    /// Follows `records`, which are one pass over the buffers in time order, and adds samples to
    /// them. Then it reads the threads that are still asleep.
    pub fn follow(&mut self, kinds: &[EventSpec], records: &mut Vec<OwnedRecord>) {
        let mut samples = Vec::new();
        for &OwnedRecord { stamp, ref body } in records.iter() {
            let begins_sleep = match body {
                RecordBody::Plain(SamplerRecord::Switch(switch)) => {
                    *switch == ContextSwitch::Blocked
                }
                RecordBody::Plain(SamplerRecord::End { .. }) => false,
                _ => continue,
            };
            let has_begun = |read: &UnconfirmedRead| read.from <= stamp.time;
            if self.unconfirmed.get(&stamp.task).is_some_and(has_begun)
                && let Some(read) = self.unconfirmed.remove(&stamp.task)
                && read.until < stamp.time
            {
                self.confirm(kinds, &read.sleeper, &mut samples);
            }
            match begins_sleep {
                true => self.uncaught.insert(stamp.task, stamp),
                false => self.uncaught.remove(&stamp.task),
            };
        }
        for read in std::mem::take(&mut self.unconfirmed).into_values() {
            self.confirm(kinds, &read.sleeper, &mut samples);
        }
        records.append(&mut samples);
        self.read_sleepers();
    }

    /// Adds the samples of a thread that was in its current sleep all the time that it was read.
    fn confirm(&mut self, kinds: &[EventSpec], sleeper: &Sleeper, samples: &mut Vec<OwnedRecord>) {
        let Some(mut stamp) = self.uncaught.remove(&sleeper.task) else {
            return;
        };
        stamp.time = stamp.time.saturating_sub(1);
        let owned = |sample: SampleRecord<'_>| OwnedRecord::of_sample(stamp, &sample);
        samples.extend(sleeper.futex_sample(kinds, owned));
        if self.reads_stacks {
            samples.extend(sleeper.switch_sample(kinds, |_| {}, owned));
            self.unreadable += u64::from(sleeper.call.is_none());
        }
    }

    fn read_sleepers(&mut self) {
        let oldest = now().saturating_sub(MAX_UNCAUGHT_NS);
        let mut starts: Vec<_> = self.uncaught.values().copied().collect();
        starts.sort_by_key(|start| start.time);
        let stack_bytes = usize::from(self.reads_stacks) * QUICK_COPY_BYTES;
        for RecordStamp { task, time, .. } in starts.into_iter().take(MAX_READS_PER_PASS) {
            let from = now();
            match Sleeper::of(task, stack_bytes) {
                Some(sleeper) => {
                    let until = now();
                    let read = UnconfirmedRead {
                        sleeper,
                        from,
                        until,
                    };
                    self.unconfirmed.insert(task, read);
                }
                None if time < oldest => drop(self.uncaught.remove(&task)),
                None => {}
            }
        }
    }
}
