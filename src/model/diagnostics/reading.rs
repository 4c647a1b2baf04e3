//! What readers find wrong with an input, or worth knowing about it.

use super::{counted, notices};
use crate::model::seconds;

notices! {
    /// What a reader has to say of an input.
    ReadingNotice {
        Warning "cut_short" CutShort { damage: String } => format!("{damage}; everything before that is reported"),
        Warning "bad_lines" BadLines { format: &'static str, count: u64, first: Vec<u64> } =>
            bad_lines(format, count, &first),
        Warning "bad_records" BadRecords { count: u64 } =>
            format!("damaged: {} did not fit the layout declared, and had to be left out", counted(count, "record")),
        Warning "no_memory_map" NoMemoryMap { last_line: u64 } => format!(
            "incomplete: it ends at line {last_line} without its list of mapped libraries, so stacks may be missing \
             and none has names"
        ),
        Warning "lost_events" LostEvents { count: u64 } => format!(
            "the recorder lost {}; give perf record a larger buffer with -m, or a lower rate with -F",
            counted(count, "event")
        ),
        Warning "throttled" Throttled { times: u64 } => format!(
            "the kernel throttled sampling {times} times, so busy stretches count for too little; record with a \
             lower -F"
        ),
        Warning "wrapped_ring" WrappedRing { complete_from: u64 } => format!(
            "a CPU's ring buffer looks full, so it wrapped and lost its oldest events; --since {} keeps to the time \
             that every CPU covers",
            seconds(complete_from)
        ),
        Warning "cut_stacks" StacksAtDepthLimit { count: u64, depth: usize } => format!(
            "the limit of {depth} frames cut the outermost callers off {}; record with a greater depth, which the \
             sysctl kernel.perf_event_max_stack limits",
            counted(count, "stack")
        ),
        Warning "cut_stacks" StacksPastCopy { count: u64 } => format!(
            "the end of the copy cut the outermost callers off {}; copy more with --call-graph dwarf,65528",
            counted(count, "stack")
        ),
        Warning "not_unwound" ForeignStackCopies { count: u64 } => format!(
            "{count} stack copies are not from x86-64 or AArch64 code and were not unwound; read `perf script` text \
             instead"
        ),
        Note "assumed_processor" AssumedProcessor =>
            "it does not say which processor it is from, so system calls have x86-64's names; \
             `perf script --header` says",
        Note "estimates" ScaledHeapSamples { interval: u64 } =>
            format!("the figures are estimates, scaled up from one sample in every {interval} bytes"),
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
    let more = if count > first.len() as u64 { " and others" } else { "" };
    format!("{count} lines cannot be parsed as {format}, and are left out: line {numbers}{more}")
}
