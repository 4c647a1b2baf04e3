//! What a recorder has to say of the recording that it makes.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "most of these are Linux's samplers'"))]

use std::path::PathBuf;

use super::{counted, listed, notices};

notices! {
    /// Something that a recording will lack, or a choice that the recorder made.
    CaptureNotice {
        Note "rate_limited" RateLimited { frequency: u32 } =>
            format!("sampling at {frequency} Hz, which is the kernel's limit, kernel.perf_event_max_sample_rate"),
        Note "waits_without_stacks" WaitsWithoutStacks =>
            "waits will have lengths but no stacks, wakers or locks, which need root; kernel.perf_event_paranoid=1 \
             gives the stacks, and so does --wall",
        Note "waits_without_causes" WaitsWithoutCauses =>
            "waits will have stacks but no wakers or locks, which need root, or a readable /sys/kernel/tracing and \
             kernel.perf_event_paranoid=-1",
        Note "missing_tracepoints" MissingTracepoints { names: String } =>
            format!("this kernel lacks {names}, so wakers or locks will be missing"),
        Note "sleepers_without_stacks" SleepersWithoutStacks { count: u64 } =>
            format!(
                "{} blocked already will have no stack, which needs the right to trace the process: root, \
                 CAP_SYS_PTRACE or kernel.yama.ptrace_scope=0",
                counted(count, "thread")
            ),
        Note "other_sampler" SamplingWithPtrace { why: String } =>
            format!("{why}; sampling by briefly stopping each thread with ptrace instead"),
        Note "runtime_flags" RuntimeFlagsSet { runtime: &'static str, flags: String } =>
            format!("starting {runtime} with {flags}, so that its functions have names; --no-runtime-flags leaves it alone"),
        Note "runtime_without_names" RuntimeWithoutNames { runtime: &'static str, switch: &'static str } =>
            format!("to see the names of {runtime} functions, start the program with {switch} in its environment"),
        Note "no_cache" NoCache =>
            "no binaries were kept, as neither HOME nor PERF_BUILDID_DIR is set, so a rebuild will cost this recording \
             its names",
        Note "not_cached" NotCached { failures: Vec<String> } =>
            format!("the cache could not keep {}; a rebuild will cost this recording those names", listed(&failures)),
        Note "unfinished_recording" Unfinished { path: PathBuf } =>
            format!(
                "a recorder that was killed left {}; any command reads it as far as it goes, or it can be removed",
                path.display()
            ),
        Warning "no_summary" NoSummary { why: String } =>
            format!("the recording was saved, but cannot be summarised: {why}"),
        Warning "no_positions" NoSourcePositions =>
            "no frame had an argument with those members; check --locate, and build the program with -g",
    }
}
