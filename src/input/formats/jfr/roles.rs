//! The kinds of JFR event that mean more than "this happened on this stack".

use crate::model::{KindId, Unit};

/// What a kind of event is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A sample that does not say how much time it stands for.
    Sample,
    /// A sample of a thread's CPU time, in Java or in native code, with the time that it stands for.
    CpuTime,
    /// A count of CPU-time samples whose stacks could not be taken.
    LostCpuTime,
    /// One wall-clock sample, or a batch of those that a thread slept through.
    WallBatch,
    /// A sample of the Java heap, which stands for the bytes in this field.
    BufferAllocation(&'static str),
    /// A sample of the Java heap, which stands for all that its thread has allocated since its previous one.
    AllocationSample,
    /// A sampled object that had not been collected when the recording ended.
    LiveObject,
    Malloc,
    Free,
    /// A wait for a Java monitor or for a pthread lock.
    Lock,
    /// On a lock, or on anything else.
    Park,
    Wait,
    Other,
}

/// In the order in which a report prefers them. They are declared first, so a kind's id is its index here.
pub const ROLES: [(&str, Role); 20] = [
    ("jdk.CPUTimeSample", Role::CpuTime),
    ("jdk.CPUTimeSamplesLost", Role::LostCpuTime),
    ("jdk.ExecutionSample", Role::Sample),
    ("profiler.WallClockSample", Role::WallBatch),
    ("jdk.NativeMethodSample", Role::Sample),
    (
        "jdk.ObjectAllocationInNewTLAB",
        Role::BufferAllocation("tlabSize"),
    ),
    (
        "jdk.ObjectAllocationOutsideTLAB",
        Role::BufferAllocation("allocationSize"),
    ),
    ("jdk.ObjectAllocationSample", Role::AllocationSample),
    ("profiler.LiveObject", Role::LiveObject),
    ("profiler.Malloc", Role::Malloc),
    ("profiler.Free", Role::Free),
    ("jdk.JavaMonitorEnter", Role::Lock),
    ("profiler.NativeLock", Role::Lock),
    ("jdk.ThreadPark", Role::Park),
    ("jdk.JavaMonitorWait", Role::Wait),
    ("jdk.ThreadSleep", Role::Wait),
    ("jdk.SocketRead", Role::Wait),
    ("jdk.SocketWrite", Role::Wait),
    ("jdk.FileRead", Role::Wait),
    ("jdk.FileWrite", Role::Wait),
];

/// The kind of `jdk.CPUTimeSample`.
pub const CPU_TIME: KindId = KindId(0);

impl Role {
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

    /// The field with an event's cost in the role's unit, where a time is in ticks. Without one, an event counts as 1.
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

/// Whether a thread that parks on an object of this class waits for a lock, rather than for work or a result.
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
