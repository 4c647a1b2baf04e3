//! Notices about Linux perf recordings, whether perf.data or `perf script` text.

use super::{counted, notices};

/// The largest stack copy that fits in a perf sample, in bytes.
const MAX_STACK_COPY: usize = 65528;

notices! {
    /// A problem or limitation that a reader found in a recording of Linux perf events.
    PerfNotice {
        Incomplete "bad_records" BadRecords { count: u64 } => format!(
            "damaged: {} did not fit the layout declared, and had to be left out",
            counted(count, "record")
        ),
        Incomplete "lost_events" LostEvents { count: u64 } => format!(
            "the recorder lost {}; record at a lower rate with -F, or give perf record a larger \
             buffer with -m",
            counted(count, "event")
        ),
        Warning "throttled" Throttled { times: u64 } => format!(
            "the kernel throttled sampling {times} times, so busy stretches count for too little; \
             record with a lower -F"
        ),
        Warning "cut_stacks" StacksAtDepthLimit { count: u64, depth: usize } => format!(
            "the limit of {depth} frames cut the outermost callers off {}; record with a greater \
             depth, which the sysctl kernel.perf_event_max_stack limits",
            counted(count, "stack")
        ),
        Warning "cut_stacks" StacksPastCopy {
            count: u64, copy_size: usize, was_stitched: bool
        } => format!(
            "the outermost callers of {} are missing, as they lay beyond the end of the copy of \
             stack memory in each sample{}{}",
            counted(count, "stack"),
            if was_stitched { "" } else { "; --stitch may complete them" },
            if copy_size < MAX_STACK_COPY {
                "; copy more with --call-graph dwarf,65528"
            } else {
                ""
            }
        ),
        Warning "cut_stacks" StacksCutByRecorder { count: u64, all: u64 } => format!(
            "the recorder could not find the outermost callers of {} ({:.1}%); it stops where its \
             copy ends, and in code with neither unwind tables nor frame pointers",
            counted(count, "stack"),
            count as f64 * 100.0 / all.max(1) as f64
        ),
        Warning "cut_stacks" StacksAtMissingBinary { count: u64 } => format!(
            "the outermost callers of {} are missing, as are the binaries needed to unwind them; \
             `trace summary` says which",
            counted(count, "stack")
        ),
        Warning "cut_stacks" StacksWithoutTables { count: u64 } => format!(
            "the outermost callers of {} are missing, since neither unwind tables nor frame \
             pointers lead to them",
            counted(count, "stack")
        ),
        Warning "untimed_jit_code" UntimedJitCode { count: u64 } => format!(
            "generated code replaced other code {}, and its jitdump has another clock, so earlier \
             samples there have the later names; record with -k mono",
            counted(count, "time")
        ),
        Note "untimed_jit_code" RoughlyTimedJitCode { count: u64 } => format!(
            "generated code replaced other code {}, at moments that are only estimated; record \
             with -k mono",
            counted(count, "time")
        ),
        Note "nothing_to_stitch" NothingToStitch =>
            "--stitch changes nothing here: it is for the stack copies of perf record --call-graph \
             dwarf",
        Incomplete "bad_records" UnreadableAttachments =>
            "its command lines, its names of generated code and its list of what was not seen are \
             damaged, or from a later version of trace",
        Incomplete "cut_short" NoEventDescriptions =>
            "perf describes its tracepoints at the end of the file, which is missing, so their \
             names and fields are unknown, and no waits, calls or allocations can be made of them; \
             `perf record -o -` writes that part first",
        Warning "not_unwound" ForeignStackCopies { count: u64 } => format!(
            "{count} stack copies are not from x86-64 or AArch64 code and were not unwound; read \
             `perf script` text instead"
        ),
        Note "assumed_processor" AssumedProcessor =>
            "it does not say which processor it is from, so system calls have x86-64's names; \
             `perf script --header` says",
    }
}
