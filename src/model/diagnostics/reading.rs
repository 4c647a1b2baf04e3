//! What readers find wrong with an input, or worth knowing about it.

use super::notices;
use crate::model::seconds;

notices! {
    /// What a reader has to say of an input.
    ReadingNotice {
        Warning "cut_short" CutShort { damage: String } => format!("{damage}; everything before that is reported"),
        Warning "bad_lines" BadLines { format: &'static str, count: u64, first: Vec<u64> } =>
            bad_lines(format, count, &first),
        Warning "no_memory_map" NoMemoryMap { last_line: u64 } => format!(
            "incomplete: it ends at line {last_line} without its list of mapped libraries, so stacks may be missing \
             and none has names"
        ),
        Warning "wrapped_ring" WrappedRing { complete_from: u64 } => format!(
            "a CPU's ring buffer looks full, so it wrapped and lost its oldest events; --since {} keeps to the time \
             that every CPU covers",
            seconds(complete_from)
        ),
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
