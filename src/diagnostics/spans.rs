//! What is wrong with the spans and CPU profiles of a timeline, such as a Chrome trace.

use super::{counted, notices};

notices! {
    /// A problem that a reader found in a timeline.
    SpanNotice {
        Note "unpaired_spans" UnpairedEdges { beginnings: u64, ends: u64 } =>
            unpaired(beginnings, ends),
        Note "overlapping_spans" OverlappingSpans { count: u64 } => format!(
            "{} started inside another on the same thread and ended after it, and so took over \
             from it rather than nesting",
            counted(count, "span")
        ),
        Note "overlapping_profiles" OverlappingProfiles { count: u64 } => format!(
            "several CPU profiles cover the same thread at the same time, so only one counts \
             there, which leaves out {}",
            counted(count, "sample")
        ),
        Incomplete "bad_events" UnusableEvents { count: u64 } => format!(
            "{} had no valid time or malformed arguments, and could not be counted",
            counted(count, "event")
        ),
        Warning "unknown_nodes" MissingNodes { count: u64 } => format!(
            "{} that its CPU profile refers to are not in it, and are shown as [unknown]",
            counted(count, "call")
        ),
    }
}

fn unpaired(beginnings: u64, ends: u64) -> String {
    let unended = format!(
        "{} never ended, and so ran to the end of the trace",
        counted(beginnings, "span")
    );
    let unbegun = format!(
        "{} had no beginning, and so did not count",
        counted(ends, "end")
    );
    let parts = [
        (beginnings > 0).then_some(unended),
        (ends > 0).then_some(unbegun),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}
