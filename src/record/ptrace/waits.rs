//! Follows the sleeps of threads for `--off-cpu`, where there are no perf events to report them.
//!
//! Each thread is looked at on every tick of the sampler, without being stopped. A sleep is taken
//! to last from the tick that finds it to the first that does not. Short sleeps are missed or
//! overstated, and those errors cancel out.

use crate::diagnostics::Result;
use crate::record::linux::clock::now;
use crate::record::linux::procfs::{self, TaskStat};
use crate::record::linux::sleeper::{QUICK_COPY_BYTES, Sleeper};
use crate::record::observer::Observer;
use crate::record::records::{
    ContextSwitch, EventSpec, RecordStamp, SampleRecord, SamplerRecord, TaskId,
};

/// The sleep that one thread was last found in.
#[derive(Default)]
pub struct SleepFollower {
    current: Option<FoundSleep>,
}

struct FoundSleep {
    /// See [`sleep_number`].
    number: u64,
    cpu: u32,
}

/// A number that stays the same for as long as a thread stays in one sleep.
fn sleep_number(task: TaskId) -> Option<u64> {
    match procfs::has_scheduler_statistics() {
        true => procfs::run_count(task),
        false => procfs::sleep_count(task),
    }
}

impl SleepFollower {
    /// Ends the known sleep if the thread has left it. Returns what was read of the thread if it is
    /// in a new one, which is then to be [recorded](record).
    pub fn look(
        &mut self,
        task: TaskId,
        status: &TaskStat,
        observer: &mut Observer<'_>,
    ) -> Result<Option<Sleeper>> {
        let number = status.is_asleep().then(|| sleep_number(task)).flatten();
        if number == self.current.as_ref().map(|sleep| sleep.number) {
            return Ok(None);
        }
        self.end(task, observer)?;
        let sleeper = number
            .and_then(|_| Sleeper::of(task, QUICK_COPY_BYTES))
            .filter(|_| sleep_number(task) == number);
        let cpu = status.cpu;
        self.current = sleeper
            .as_ref()
            .and(number)
            .map(|number| FoundSleep { number, cpu });
        Ok(sleeper)
    }

    /// Records that the thread is no longer in the sleep that it was last found in, if any.
    pub fn end(&mut self, task: TaskId, observer: &mut Observer<'_>) -> Result<()> {
        let Some(FoundSleep { cpu, .. }) = self.current.take() else {
            return Ok(());
        };
        let time = now();
        let record = SamplerRecord::Switch(ContextSwitch::In);
        observer.take(RecordStamp { task, time, cpu }, &record)
    }
}

/// Records the start of a sleep, as the kernel would have.
pub fn record(sleeper: &Sleeper, kinds: &[EventSpec], observer: &mut Observer<'_>) -> Result<()> {
    let stamp = RecordStamp::new(sleeper.task, now());
    let mut take = |sample: SampleRecord<'_>| observer.take(stamp, &SamplerRecord::Sample(sample));
    sleeper.futex_sample(kinds, &mut take).transpose()?;
    sleeper
        .switch_sample(kinds, |_| {}, &mut take)
        .transpose()?;
    observer.take(stamp, &SamplerRecord::Switch(ContextSwitch::Blocked))
}
