//! What is missing from a JFR recording, or worth knowing about it.

use super::{counted, notices};

notices! {
    /// A limitation that the JFR reader found in a recording.
    JavaNotice {
        Note "estimates" SampledJavaHeap =>
            "Java's allocations are sampled: bytes are estimates, and the number of allocations is \
             that of the samples",
        Note "earlier_allocations" EarlierAllocations { samples: u64, bytes: u64 } => format!(
            "left out {} with {}: the first sample of a thread that is older than the recording \
             includes what it allocated before",
            counted(samples, "allocation sample"),
            counted(bytes, "byte")
        ),
        Note "coarse_times" CoarseWallSamples { step: u64 } => format!(
            "it has so many wall-clock samples that those of a sleeping thread are placed in time \
             in groups of {step}; totals are exact"
        ),
        Warning "cut_stacks" CutJavaStacks { count: u64, all: u64 } => cut_java_stacks(count, all),
        Note "cut_stacks" FewCutJavaStacks { count: u64, all: u64 } => cut_java_stacks(count, all),
        Incomplete "lost_events" LostJavaEvents { times: u64 } => format!(
            "the recorder's buffers overflowed {}, so events are missing; raise \
             -XX:FlightRecorderOptions:memorysize",
            counted(times, "time")
        ),
        Incomplete "lost_events" LostCpuTimeSamples { lost: u64, kept: u64 } => format!(
            "the JVM lost {lost} of {}, as it does while a thread runs the JVM's own code or has a \
             full queue{}",
            counted(lost.saturating_add(kept), "CPU-time sample"),
            if kept > 0 {
                format!("; their time is under {}", JavaNotice::LOST_SAMPLES_FRAME)
            } else {
                String::new()
            }
        ),
        Incomplete "lost_events" TooManyLiveObjects { limit: u64 } => format!(
            "async-profiler follows at most {limit} live objects and reached that limit, so live \
             and unfreed bytes are too low; record with a larger --alloc interval"
        ),
    }
}

impl JavaNotice {
    /// The frame that gets the time of lost CPU-time samples.
    pub const LOST_SAMPLES_FRAME: &str = "[lost samples]";
}

fn cut_java_stacks(count: u64, all: u64) -> String {
    format!(
        "the outermost callers of {count} of {} are missing; record with \
         -XX:FlightRecorderOptions:stackdepth=2048",
        counted(all, "stack")
    )
}
