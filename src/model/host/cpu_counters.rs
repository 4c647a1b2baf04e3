//! The kernel's own counters of CPU time, as `trace record` stores them. They owe nothing to the
//! samples, so they show what the samples have missed.

use super::{Attachment, AttachmentKind};

/// CPU time in nanoseconds, as `getrusage` divides it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CpuTime {
    pub user: u64,
    pub kernel: u64,
}

impl CpuTime {
    pub fn total(self) -> u64 {
        self.user.saturating_add(self.kernel)
    }

    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self {
            user: self.user.saturating_add(other.user),
            kernel: self.kernel.saturating_add(other.kernel),
        }
    }

    #[must_use]
    pub fn minus(self, earlier: Self) -> Self {
        Self {
            user: self.user.saturating_sub(earlier.user),
            kernel: self.kernel.saturating_sub(earlier.kernel),
        }
    }

    /// `total` nanoseconds, divided as this time is. If this is nothing, all of it is user time.
    #[must_use]
    pub fn scaled_to(self, total: u64) -> Self {
        let own_total = u128::from(self.user) + u128::from(self.kernel);
        let kernel = (u128::from(total) * u128::from(self.kernel) / own_total.max(1)) as u64;
        Self {
            user: total - kernel,
            kernel,
        }
    }
}

/// What one thread has done since the reading before, in nanoseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ThreadCounters {
    pub pid: u32,
    pub tid: u32,
    pub on_cpu: u64,
    /// The time for which it was ready to run, but had no CPU.
    pub runnable: u64,
    /// The time on a CPU again, in the kernel's steps of 10 ms. Only the ratio is of use.
    pub ticks: CpuTime,
}

/// The counters of the recorded program at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CounterReading {
    pub time: u64,
    /// The CPU time of all its processes so far. This includes the threads and the processes that
    /// lived too briefly for any reading to find them.
    pub total: CpuTime,
    /// The threads that are new, that have run, or that are seen for the last time.
    pub threads: Vec<ThreadCounters>,
    /// Present if this reading stands for many, which a recording of fixed size has summed.
    pub summed: Option<SummedTimes>,
}

/// What only the single readings could tell of the time since the reading before, in nanoseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SummedTimes {
    /// The time in which no thread ran or was ready to.
    pub waiting: u64,
    /// The time for which threads were ready to run, including those that no reading found.
    pub runnable: u64,
}

const WORDS_PER_THREAD: usize = 5;

impl CounterReading {
    #[cfg_attr(
        not(feature = "cli"),
        allow(dead_code, reason = "only recorders write")
    )]
    pub fn to_attachment(&self) -> Attachment {
        let of_threads = self.threads.iter().flat_map(|thread| {
            let ids = u64::from(thread.tid) << 32 | u64::from(thread.pid);
            let CpuTime { user, kernel } = thread.ticks;
            [ids, thread.on_cpu, thread.runnable, user, kernel]
        });
        let words = [self.total.user, self.total.kernel]
            .into_iter()
            .chain(
                self.summed
                    .iter()
                    .flat_map(|one| [one.waiting, one.runnable]),
            )
            .chain(of_threads);
        Attachment {
            pid: 0,
            time: self.time,
            kind: match self.summed {
                Some(_) => AttachmentKind::SummedCounters,
                None => AttachmentKind::CpuCounters,
            },
            bytes: words.flat_map(u64::to_le_bytes).collect(),
        }
    }

    /// `None` if the attachment is of another kind, or does not have the length of a reading.
    pub fn from_attachment(attachment: &Attachment) -> Option<Self> {
        let ([user, kernel, rest @ ..], []) = attachment.bytes.as_chunks() else {
            return None;
        };
        let (summed, of_threads) = match (attachment.kind, rest) {
            (AttachmentKind::CpuCounters, _) => (None, rest),
            (AttachmentKind::SummedCounters, [waiting, runnable, rest @ ..]) => {
                let [waiting, runnable] = [*waiting, *runnable].map(u64::from_le_bytes);
                (Some(SummedTimes { waiting, runnable }), rest)
            }
            _ => return None,
        };
        let (threads, []) = of_threads.as_chunks::<WORDS_PER_THREAD>() else {
            return None;
        };
        let thread = |words: &[[u8; 8]; WORDS_PER_THREAD]| {
            let [ids, on_cpu, runnable, user, kernel] = words.map(u64::from_le_bytes);
            ThreadCounters {
                pid: ids as u32,
                tid: (ids >> 32) as u32,
                on_cpu,
                runnable,
                ticks: CpuTime { user, kernel },
            }
        };
        Some(Self {
            time: attachment.time,
            total: CpuTime {
                user: u64::from_le_bytes(*user),
                kernel: u64::from_le_bytes(*kernel),
            },
            threads: threads.iter().map(thread).collect(),
            summed,
        })
    }
}
