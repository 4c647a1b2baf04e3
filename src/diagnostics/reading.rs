//! What readers find wrong with an input, or worth knowing about it.

use super::{WhyUnnamed, counted, listed, notices};
use crate::model::seconds;

notices! {
    /// A problem that a reader found in an input, or an assumption that it had to make.
    ReadingNotice {
        Incomplete "cut_short" CutShort { damage: String } =>
            format!("{damage}; everything before that is reported"),
        Incomplete "bad_lines" BadLines { format: &'static str, count: u64, first: Vec<u64> } =>
            bad_lines(format, count, &first),
        Warning "no_memory_map" NoMemoryMap { last_line: u64 } => format!(
            "incomplete: it ends at line {last_line} without its list of mapped libraries, so \
             stacks may be missing and none has names"
        ),
        Incomplete "wrapped_ring" WrappedRing { complete_from: u64 } => format!(
            "a CPU's ring buffer looks full, so it wrapped and lost its oldest events; --since {} \
             keeps to the time that every CPU covers",
            seconds(complete_from)
        ),
        Warning "core_binaries" CoreLacksBinaries {
            names: Vec<String>, why: WhyUnnamed
        } => format!(
            "the variables and C++ types of {} have no names, and a stack that passes through \
             there counts as a root in full, which can hide a leak: {why}",
            listed(&names)
        ),
        Note "estimates" ScaledHeapSamples { interval: u64 } => format!(
            "the figures are estimates, scaled up from one sample in every {interval} bytes"
        ),
        Note "estimates" SampledHeap =>
            "the figures are estimates, which the runtime scaled up from samples",
        Note "estimates" ScaledContentions { period: u64 } => format!(
            "the figures are estimates, scaled up from one contention in every {period}, as is \
             right for Go before 1.20"
        ),
        Note "counted_clock" ClockCounts { what: &'static str } =>
            format!("its clock does not count time, so each {what} is shown as a nanosecond"),
        Note "undetailed_end" LastSnapshotHasNoStacks { bytes: u64 } => format!(
            "its last snapshot, of {bytes} bytes, has no stacks, so the memory in use at the end \
             is taken from the last snapshot with stacks; --detailed-freq=1 records stacks in \
             every snapshot"
        ),
        Warning "no_stacks" NoSnapshotHasStacks =>
            "none of its snapshots has stacks; run massif with --detailed-freq=1",
        Note "undetailed_peak" LargestSnapshotHasNoStacks { bytes: u64 } => format!(
            "its largest snapshot, of {bytes} bytes, has no stacks, so the peak is taken from the \
             largest snapshot with stacks; heaptrack_print --massif-detailed-freq 1 writes stacks \
             in every snapshot"
        ),
        Warning "no_stacks" HeaptrackWroteNoStacks =>
            "none of its snapshots has stacks; give the recording that heaptrack_print made it \
             from",
        Incomplete "lost_events" LostKernelEvents { count: u64 } => format!(
            "{} were overwritten or dropped; raise buffer_size_kb, or trace fewer",
            counted(count, "event")
        ),
        Note "unended_line" UnendedLine { number: u64 } =>
            format!("line {number} has no line ending, so it may have been cut"),
        Note "unpaired_spans" PartialCalls { unended: u64, unbegun: u64 } => format!(
            "{} had no end, so only the time in their callees is counted; {} had no beginning, and \
             so did not count",
            counted(unended, "call"),
            counted(unbegun, "return")
        ),
        Note "negative_values" NegativeValues { columns: Vec<String> } => format!(
            "it is a difference of profiles, so values in {} can be negative; each such column has \
             only what grew, and --weight {}_decrease has what shrank",
            columns.join(" and "),
            columns[0]
        ),
        Warning "frames_not_dropped" BadDropFrames { cause: String } => format!(
            "the profiler's own frames are shown, as its drop_frames or keep_frames is not \
             understood: {cause}"
        ),
        Note "signal_frame" SignalFrameAssumed { address: u64 } => format!(
            "nearly every stack has {address:#x} as its second frame, which is assumed to be the \
             profiler's signal handler and is left out"
        ),
        Note "suppressed" OwnSuppressions { bytes: u64, templates: Vec<String> } => format!(
            "{bytes} more bytes were not freed, but match a suppression; the program's own and heaptrack's \
             built-in ones apply, here {}; --weight live counts those bytes too",
            templates.join(", ")
        ),
        Note "unused_suppressions" UnusedSuppressions { count: u64 } => format!(
            "--suppress has no effect: no function, module or file matches its {}",
            counted(count, "pattern")
        ),
        Note "next_request" NextHostProfile { sequence: u64 } =>
            format!("to see only what comes next, ask with since={sequence}"),
    }
}

fn bad_lines(format: &str, count: u64, first: &[u64]) -> String {
    let numbers: Vec<_> = first.iter().map(u64::to_string).collect();
    let numbers = numbers.join(", ");
    if count == 1 {
        return format!("line {numbers} cannot be parsed as {format}, and is left out");
    }
    let more = if count > first.len() as u64 {
        " and others"
    } else {
        ""
    };
    format!("{count} lines cannot be parsed as {format}, and are left out: line {numbers}{more}")
}
