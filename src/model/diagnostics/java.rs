//! What is missing from a JFR recording, or worth knowing about it.

use super::{counted, notices};

notices! {
    /// What the JFR reader has to say of a recording.
    JavaNotice {
        Note "estimates" SampledJavaHeap =>
            "Java's allocations are sampled: bytes are estimates, and the number of allocations is that of the samples",
        Warning "cut_stacks" CutJavaStacks { count: u64, all: u64 } => cut_java_stacks(count, all),
        Note "cut_stacks" FewCutJavaStacks { count: u64, all: u64 } => cut_java_stacks(count, all),
        Incomplete "lost_events" LostJavaEvents { times: u64 } => format!(
            "the recorder's buffers overflowed {}, so events are missing; raise -XX:FlightRecorderOptions:memorysize",
            counted(times, "time")
        ),
    }
}

fn cut_java_stacks(count: u64, all: u64) -> String {
    format!(
        "the outermost callers of {count} of {} are missing; record with -XX:FlightRecorderOptions:stackdepth=2048",
        counted(all, "stack")
    )
}
