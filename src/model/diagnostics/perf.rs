//! What perf's recordings lack, in binary form or as text.

use super::{counted, notices};

notices! {
    /// What a reader has to say of a recording of Linux perf events.
    PerfNotice {
        Warning "bad_records" BadRecords { count: u64 } =>
            format!("damaged: {} did not fit the layout declared, and had to be left out", counted(count, "record")),
        Warning "lost_events" LostEvents { count: u64 } => format!(
            "the recorder lost {}; give perf record a larger buffer with -m, or a lower rate with -F",
            counted(count, "event")
        ),
        Warning "throttled" Throttled { times: u64 } => format!(
            "the kernel throttled sampling {times} times, so busy stretches count for too little; record with a \
             lower -F"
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
    }
}
