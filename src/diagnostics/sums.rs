//! What a report says about the summed past of a recording of fixed size.

use super::notices;
use crate::model::duration;

const MORE_ROOM: &str = "a larger --keep keeps more";

notices! {
    /// A detail that `trace record --keep` has given up. Times count from the recording's start.
    SumsNotice {
        Note "summed" Summed { until: u64, widest: u64 } => format!(
            "the events of the first {} are summed, in steps of up to {}; totals are exact",
            duration(until),
            duration(widest)
        ),
        Note "rounded_edges" RoundedEdges { start: Option<(u64, u64)>, end: Option<(u64, u64)> } => {
            let edges = [("start", start), ("end", end)].into_iter().filter_map(|(name, edge)| {
                let (step, time) = edge?;
                Some(format!(
                    "its {name} is in a step of {}, and was moved to +{}",
                    duration(step),
                    duration(time)
                ))
            });
            format!(
                "the slice has an edge among summed events: {}",
                Vec::from_iter(edges).join("; ")
            )
        },
        Incomplete "only_whole_events" OnlyWholeEvents { what: &'static str, until: u64 } => format!(
            "{what} needs each event as it happened, so it leaves out the first {}, whose events \
             are summed; {MORE_ROOM}",
            duration(until)
        ),
        Incomplete "only_longest_spans" OnlyLongestSpans { until: u64 } => format!(
            "the first {} are summed, so of those only the longest call or wait of each stack in \
             each step is known; {MORE_ROOM}",
            duration(until)
        ),
        Note "merged_stacks" MergedStacks => format!(
            "the distinct stacks did not fit, so the smallest are merged into their callers, as \
             {}; {MORE_ROOM}",
            crate::model::sums::MERGED_CALLEES
        ),
        Note "merged_sizes" MergedSizes => format!(
            "the distinct sizes of blocks did not fit, so the rarest of each stack are merged, and \
             match no --where; their numbers and bytes are exact; {MORE_ROOM}"
        ),
        Note "merged_threads" MergedThreads => format!(
            "the threads did not all fit, so the smallest are merged by name, under ids from \
             4194304 on; {MORE_ROOM}"
        ),
        Note "merged_causes" MergedCauses => format!(
            "the locks and wakers of waits did not all fit, so the shortest summed waits have \
             none; {MORE_ROOM}"
        ),
    }
}
