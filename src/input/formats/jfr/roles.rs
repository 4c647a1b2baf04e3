//! The kinds of JFR event that mean more than "this happened on this stack".

use crate::model::{KindId, Unit};

/// How the events of one class are weighted and interpreted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EventRole {
    /// A sample that does not say how much time it stands for.
    Sample,
    /// A sample of a thread's CPU time, in Java or in native code, with the time that it stands
    /// for.
    CpuTime,
    /// A count of CPU-time samples whose stacks could not be taken.
    LostCpuTime,
    /// One wall-clock sample, or a batch of those that a thread slept through.
    WallBatch,
    /// A sample of the Java heap, taken when a thread-local allocation buffer (TLAB) is refilled or
    /// bypassed. It stands for the bytes in the field with this name.
    BufferAllocation(&'static str),
    /// A sample of the Java heap, which stands for all that its thread has allocated since its
    /// previous one.
    AllocationSample,
    /// A sampled object that had not been collected when the recording ended.
    LiveObject,
    /// A native allocation, from async-profiler.
    Malloc,
    /// A native free, from async-profiler.
    Free,
    /// A wait for a Java monitor or for a pthread lock.
    Lock,
    /// A parked thread, which may be waiting for a lock or for anything else.
    Park,
    /// Any other wait with a duration: `Object.wait`, a sleep, or I/O.
    Wait,
    /// An event that only counts as one occurrence on its stack.
    Other,
}

/// The classes of event that have a role, in the order in which a report prefers them. They are
/// declared first, so a kind's id is its index here.
pub const ROLES: [(&str, EventRole); 20] = [
    ("jdk.CPUTimeSample", EventRole::CpuTime),
    ("jdk.CPUTimeSamplesLost", EventRole::LostCpuTime),
    ("jdk.ExecutionSample", EventRole::Sample),
    ("profiler.WallClockSample", EventRole::WallBatch),
    ("jdk.NativeMethodSample", EventRole::Sample),
    (
        "jdk.ObjectAllocationInNewTLAB",
        EventRole::BufferAllocation("tlabSize"),
    ),
    (
        "jdk.ObjectAllocationOutsideTLAB",
        EventRole::BufferAllocation("allocationSize"),
    ),
    ("jdk.ObjectAllocationSample", EventRole::AllocationSample),
    ("profiler.LiveObject", EventRole::LiveObject),
    ("profiler.Malloc", EventRole::Malloc),
    ("profiler.Free", EventRole::Free),
    ("jdk.JavaMonitorEnter", EventRole::Lock),
    ("profiler.NativeLock", EventRole::Lock),
    ("jdk.ThreadPark", EventRole::Park),
    ("jdk.JavaMonitorWait", EventRole::Wait),
    ("jdk.ThreadSleep", EventRole::Wait),
    ("jdk.SocketRead", EventRole::Wait),
    ("jdk.SocketWrite", EventRole::Wait),
    ("jdk.FileRead", EventRole::Wait),
    ("jdk.FileWrite", EventRole::Wait),
];

/// The kind of `jdk.CPUTimeSample`.
pub const CPU_TIME: KindId = KindId(0);

impl EventRole {
    pub fn of(kind: KindId) -> Self {
        ROLES
            .get(kind.index())
            .map_or(Self::Other, |&(_, role)| role)
    }

    pub fn unit(self) -> Unit {
        match self {
            Self::Sample | Self::LostCpuTime | Self::WallBatch | Self::Free | Self::Other => {
                Unit::SAMPLES
            }
            Self::BufferAllocation(_)
            | Self::AllocationSample
            | Self::LiveObject
            | Self::Malloc => Unit::BYTES,
            Self::CpuTime | Self::Lock | Self::Park | Self::Wait => Unit::NANOSECONDS,
        }
    }

    /// The field with an event's cost in the role's unit, where a time is in ticks. Without one, an
    /// event counts as 1.
    pub fn cost_field(self) -> Option<&'static str> {
        Some(match self {
            Self::CpuTime => "samplingPeriod",
            Self::LostCpuTime => "lostSamples",
            Self::WallBatch => "samples",
            Self::BufferAllocation(field) => field,
            Self::AllocationSample => "weight",
            Self::LiveObject => "allocationSize",
            Self::Malloc => "size",
            Self::Lock | Self::Park | Self::Wait => "duration",
            Self::Sample | Self::Free | Self::Other => return None,
        })
    }

    pub fn is_sampled(self) -> bool {
        matches!(self, Self::Sample | Self::CpuTime | Self::WallBatch) || self.is_of_java_heap()
    }

    pub fn is_of_java_heap(self) -> bool {
        matches!(
            self,
            Self::BufferAllocation(_) | Self::AllocationSample | Self::LiveObject
        )
    }
}

/// Whether a thread that parks on an object of this class waits for a lock, rather than for work or
/// a result.
pub fn is_lock_class(name: &str) -> bool {
    let locks = [
        "locks.ReentrantLock",
        "locks.ReentrantReadWriteLock",
        "locks.StampedLock",
        "Semaphore",
    ];
    name.strip_prefix("java.util.concurrent.")
        .is_some_and(|rest| locks.iter().any(|lock| rest.starts_with(lock)))
}
