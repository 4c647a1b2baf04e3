//! What a reader declares about its format, so that no later stage has to know which format it was.

use super::Weight;

/// How a format's events are to be understood.
#[derive(Debug)]
pub struct Conventions {
    /// What its reports count unless the user says otherwise.
    pub default_weight: Weight,
    /// The weights that it can give beside the default, if the events for them were recorded.
    pub weights: &'static [Weight],
    pub clock: Clock,
    pub stripping: Stripping,
    /// Functions of one name count as one, unless the user says otherwise.
    pub merges_names: bool,
    pub recorder: Recorder,
}

/// How far the times of events can be compared, where there are times.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    /// All events are on one clock.
    Shared,
    /// Each CPU has a clock and a ring of its own, so its log may begin later than another's. The time 0 marks an event
    /// from before the clocks started.
    PerCpu,
}

impl Clock {
    /// Whether `time` says when an event happened.
    #[inline]
    pub fn is_running_at(self, time: u64) -> bool {
        time > 0 || self == Self::Shared
    }
}

/// Which frames of a recorded stack are the tracer's rather than the program's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stripping {
    /// None, other than an allocator's on the stacks of allocations.
    Allocators,
    /// An allocator's as above, and on any stack the hooks that async-profiler puts in front of `malloc` and of locks.
    AsyncProfilerHooks,
    /// Those of OSv's logging, its timer interrupt and its threads' start. An event with no others is not counted.
    OsvTracer,
}

/// Whose habits reports follow: how threads are written, and what advice on recording fits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recorder {
    Linux,
    /// Threads are known by their addresses, and layouts are `trace.py`'s.
    Osv,
}

impl Conventions {
    /// Stacks with counts.
    pub const COUNTS: Self = Self::of(Weight::Samples, &[Weight::Period]);

    /// Samples that each have a cost.
    pub const COSTS: Self = Self::of(Weight::Period, &[Weight::Samples]);

    /// A log of an allocator's calls, or a snapshot of its heap.
    pub const HEAP: Self = Self::of(Weight::Requested, &[]);

    /// Columns of sums, which may be a heap's.
    pub const COLUMNS: Self = Self::of(Weight::Period, &[Weight::Samples, Weight::Requested]);

    /// Linux's counters and tracepoints.
    pub const LINUX_EVENTS: Self = Self::of(
        Weight::Period,
        &[
            Weight::Samples,
            Weight::Duration,
            Weight::Wait,
            Weight::OffCpu,
            Weight::Lock,
            Weight::Wall,
            Weight::Latency,
            Weight::Requested,
        ],
    );

    /// Java Flight Recorder's events, which give the same weights.
    pub const JAVA_EVENTS: Self = {
        let mut conventions = Self::LINUX_EVENTS;
        conventions.stripping = Stripping::AsyncProfilerHooks;
        conventions
    };

    /// OSv's tracepoints.
    pub const OSV_EVENTS: Self = Self {
        default_weight: Weight::Samples,
        weights: &[
            Weight::Period,
            Weight::Duration,
            Weight::Wait,
            Weight::Lock,
            Weight::Idle,
            Weight::Requested,
        ],
        clock: Clock::PerCpu,
        stripping: Stripping::OsvTracer,
        merges_names: true,
        recorder: Recorder::Osv,
    };

    const fn of(default_weight: Weight, weights: &'static [Weight]) -> Self {
        Self {
            default_weight,
            weights,
            clock: Clock::Shared,
            stripping: Stripping::Allocators,
            merges_names: false,
            recorder: Recorder::Linux,
        }
    }

    /// Whether the format can give `weight`. One weight of the heap stands for all of them.
    pub fn offers(&self, weight: &Weight) -> bool {
        let mut offered = self.weights.iter().chain([&self.default_weight]);
        offered.any(|offer| offer == weight || (offer.is_heap() && weight.is_heap()))
    }
}
