//! What a reader declares about its format, so that no later stage has to know which format it was.

use super::Weight;

/// How a format's events are to be understood.
#[derive(Debug)]
pub struct Conventions {
    /// The weight that reports count unless the user asks for another.
    pub default_weight: Weight,
    /// The weights that it can give beside the default, if the events for them were recorded.
    pub weights: &'static [Weight],
    pub clock: ClockScope,
    pub stripping: Stripping,
    /// Whether functions of one name count as one, unless the user says otherwise.
    pub merges_names: bool,
    pub recorder: RecorderFamily,
    /// Whether its main events are the calls to an allocator, though it may have others.
    pub is_mainly_heap: bool,
    /// What it was taken from, if all that it has is the heap of a process at one moment.
    pub snapshot: Option<SnapshotSource>,
}

/// What a walk of the heap was made in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SnapshotSource {
    Process,
    Core,
}

/// How far the times of events can be compared, where there are times.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClockScope {
    /// All events are on one clock.
    Shared,
    /// Each CPU has a clock and a ring buffer of its own, so its log may begin later than
    /// another's. The time 0 marks an event from before the clocks started.
    PerCpu,
}

impl ClockScope {
    /// Whether `time` is a real timestamp, rather than the mark of an event from before the clocks
    /// started.
    #[inline]
    pub fn is_running_at(self, time: u64) -> bool {
        time > 0 || self == Self::Shared
    }
}

/// Which frames of a recorded stack are the tracer's rather than the program's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stripping {
    /// Only an allocator's frames are stripped, and only from the stacks of allocations.
    Allocators,
    /// An allocator's frames are stripped from the stacks of allocations. So are, from any stack,
    /// the hooks that async-profiler puts in front of `malloc` and of locks.
    AsyncProfilerHooks,
    /// The frames of OSv's logging, of its timer interrupt and of its threads' start are stripped.
    /// An event with no other frames is not counted.
    OsvTracer,
}

/// The family of tools that an input comes from. It decides how threads are written, and what
/// advice on recording fits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RecorderFamily {
    /// Threads have numeric ids. Every format but OSv's is treated in this way.
    Linux,
    /// Threads are known by their addresses, and reports are laid out as OSv's `trace.py` does.
    Osv,
}

impl Conventions {
    /// For formats that give a count for each stack.
    pub const COUNTS: Self = Self::of(Weight::Samples, &[Weight::Period]);

    /// For formats whose samples each have a cost, such as a time.
    pub const COSTS: Self = Self::of(Weight::Period, &[Weight::Samples]);

    /// For a log of an allocator's calls, or a snapshot of its heap.
    pub const HEAP: Self = Self::of(Weight::Requested, &[]);

    /// For formats with several columns of values for each stack, which may be a heap's.
    pub const COLUMNS: Self = Self::of(Weight::Period, &[Weight::Samples, Weight::Requested]);

    /// For Linux's counters and tracepoints.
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

    /// For what `trace record --heap` writes when it samples nothing else.
    pub const LINUX_HEAP_EVENTS: Self = {
        let mut conventions = Self::LINUX_EVENTS;
        conventions.is_mainly_heap = true;
        conventions
    };

    /// For what `trace snapshot` writes. Its blocks have no stacks, so their holders come first.
    pub const SNAPSHOT: Self = Self::of_snapshot(SnapshotSource::Process);

    pub const CORE: Self = Self::of_snapshot(SnapshotSource::Core);

    /// For Java Flight Recorder's events, which give the same weights as Linux's.
    pub const JAVA_EVENTS: Self = {
        let mut conventions = Self::LINUX_EVENTS;
        conventions.stripping = Stripping::AsyncProfilerHooks;
        conventions
    };

    /// For OSv's tracepoints.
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
        clock: ClockScope::PerCpu,
        stripping: Stripping::OsvTracer,
        merges_names: true,
        recorder: RecorderFamily::Osv,
        is_mainly_heap: false,
        snapshot: None,
    };

    const fn of(default_weight: Weight, weights: &'static [Weight]) -> Self {
        Self {
            default_weight,
            weights,
            clock: ClockScope::Shared,
            stripping: Stripping::Allocators,
            merges_names: false,
            recorder: RecorderFamily::Linux,
            is_mainly_heap: false,
            snapshot: None,
        }
    }

    const fn of_snapshot(source: SnapshotSource) -> Self {
        let mut conventions = Self::of(Weight::Retained, &[]);
        conventions.snapshot = Some(source);
        conventions
    }

    /// Whether the format can give `weight`. One weight of the heap stands for all of them.
    pub fn offers(&self, weight: &Weight) -> bool {
        let mut offered = self.weights.iter().chain([&self.default_weight]);
        offered.any(|offer| offer == weight || (offer.is_heap() && weight.is_heap()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The explorer and the page would never offer a weight that no format lists.
    #[test]
    fn some_format_offers_each_weight() {
        let formats = [Conventions::LINUX_EVENTS, Conventions::OSV_EVENTS];
        // A weight that counts one named event is offered as that event.
        for weight in Weight::ALL
            .iter()
            .filter(|weight| weight.event_name().is_none())
        {
            assert!(
                formats.iter().any(|format| format.offers(weight)),
                "{weight}"
            );
        }
    }
}
