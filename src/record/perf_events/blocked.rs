//! Threads that are blocked already when a recording begins. The kernel says nothing of one until
//! it wakes, and the one that never does is often the very one that is wanted.

use std::time::{Duration, Instant};

use super::decode::{OwnedRecord, RecordBody};
use crate::record::linux::payload::PayloadBuilder;
use crate::record::linux::procfs::TaskStat;
use crate::record::linux::registers::UserRegisters;
use crate::record::linux::sleeper::Sleeper;
use crate::record::linux::system_call::SystemCall;
use crate::record::linux::{procfs, registers};
use crate::record::ptrace::tracer;
use crate::record::ptrace::tracer::StoppedThread;
use crate::record::records::{
    ContextSwitch, EventSpec, RecordStamp, SampleRecord, SamplerRecord, TaskId,
};

const COPY_BYTES: usize = 256 << 10;
/// How long threads get to stop. They get a quarter of this to go back to sleep.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// A thread that was found blocked, with a copy of its stack if that could be read.
pub struct BlockedThread {
    task: TaskId,
    status: TaskStat,
    sleeper: Sleeper,
    /// Its count of voluntary context switches, which changes if it wakes and sleeps again.
    switches: Option<u64>,
}

/// Finds those of `threads` that are blocked, and copies their stacks. A thread is briefly stopped
/// for its full registers only if it cannot notice that.
pub fn find(threads: impl Iterator<Item = TaskId>) -> Vec<BlockedThread> {
    let mut blocked_threads: Vec<_> = threads.filter_map(BlockedThread::of).collect();
    tracer::trace(None, |tracer| {
        for thread in blocked_threads
            .iter()
            .filter(|thread| thread.may_be_stopped())
        {
            tracer.ask_to_stop(thread.task).ok();
        }
        let started = Instant::now();
        while let Some(sleep) = tracer
            .poll_delay()
            .filter(|_| started.elapsed() < STOP_TIMEOUT)
        {
            tracer.sleep(sleep);
            tracer.collect(
                |StoppedThread {
                     task, registers, ..
                 }| {
                    blocked_threads
                        .iter_mut()
                        .filter(|thread| thread.task == task)
                        .for_each(|thread| thread.sleeper.copy_stack(registers, COPY_BYTES));
                },
            );
        }
    });
    let started = Instant::now();
    for thread in &mut blocked_threads {
        // One that was stopped has to run to get back into its call. A thread that has moved on
        // gets no long wait.
        let is_on_its_way =
            || TaskStat::of(thread.task).is_some_and(|status| matches!(status.state, 'R' | 't'));
        let before = thread.switches;
        while is_on_its_way()
            && started.elapsed() < STOP_TIMEOUT / 4
            && procfs::sleep_count(thread.task) <= before.map(|count| count + 1)
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        thread.switches = procfs::sleep_count(thread.task);
    }
    blocked_threads
}

impl BlockedThread {
    fn of(task: TaskId) -> Option<Self> {
        let status = TaskStat::of(task).filter(TaskStat::is_asleep)?;
        Some(Self {
            task,
            status,
            switches: procfs::sleep_count(task),
            sleeper: Sleeper::of(task, COPY_BYTES)?,
        })
    }

    fn may_be_stopped(&self) -> bool {
        self.status.state == 'S'
            && self
                .sleeper
                .call
                .as_ref()
                .is_some_and(|call| call.restarts_transparently(self.task))
    }

    pub fn has_stack(&self) -> bool {
        self.sleeper.registers.is_some()
    }

    /// Whether it is still in the sleep that it was found in. If it is not, the kernel reports on
    /// it.
    pub fn is_still_blocked(&self) -> bool {
        let is_in_place = |registers: UserRegisters| {
            SystemCall::of(self.task).is_some_and(|call| call.sp == registers[registers::SP])
        };
        TaskStat::of(self.task).is_some_and(|status| status.is_asleep())
            && self.sleeper.registers.is_none_or(is_in_place)
            && procfs::sleep_count(self.task) == self.switches
    }

    /// Adds what the kernel would have recorded had the thread blocked at `time`.
    pub fn add_records(self, kinds: &[EventSpec], time: u64, records: &mut Vec<OwnedRecord>) {
        let stamp = RecordStamp::new(self.task, time);
        let owned = |sample: SampleRecord<'_>| OwnedRecord::of_sample(stamp, &sample);
        let fill = |payload: &mut PayloadBuilder<'_>| {
            payload.set_number("prev_pid", self.task.tid.into());
            payload.set("prev_comm", self.status.name.as_bytes());
            payload.set_number("prev_state", if self.status.state == 'D' { 2 } else { 1 });
        };
        records.extend(self.sleeper.futex_sample(kinds, owned));
        records.extend(self.sleeper.switch_sample(kinds, fill, owned));
        records.push(OwnedRecord {
            stamp,
            body: RecordBody::Plain(SamplerRecord::Switch(ContextSwitch::Blocked)),
        });
    }
}
