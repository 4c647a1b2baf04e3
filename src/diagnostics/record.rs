//! Notices and errors from the commands that make recordings.
#![cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, reason = "most of these are Linux's samplers'")
)]

use std::path::PathBuf;
use std::time::Duration;

use super::gap::{ProcessName, process_list};
use super::{counted, listed, notices};

notices! {
    /// Something that a recording will lack, or a choice that the recorder made.
    RecordNotice {
        Note "rate_limited" RateLimited { frequency: u32 } => format!(
            "sampling at {frequency} Hz, which is the kernel's limit, \
             kernel.perf_event_max_sample_rate"
        ),
        Note "waits_without_causes" WaitsWithoutWakers =>
            "tracepoints need root, so sleeping threads are polled for their stacks and locks, and \
             who woke them is not recorded",
        Note "missing_tracepoints" MissingTracepoints { names: String } =>
            format!("this kernel lacks {names}, so wakers may be missing, and locks are found by polling"),
        Note "sleepers_without_stacks" SleepersWithoutStacks { count: u64 } => format!(
            "{} will have no stack, since reading one needs the right to trace the process: root, \
             CAP_SYS_PTRACE or kernel.yama.ptrace_scope=0",
            counted(count, "wait")
        ),
        Note "other_sampler" SamplingWithPtrace { why: String } =>
            format!("{why}; sampling by briefly stopping each thread with ptrace instead"),
        Note "heap_without_events" HeapWithoutEvents { why: String } => format!(
            "{why}; the heap is recorded all the same, but --weight touched will have nothing"
        ),
        Note "following" FollowingDescendants { processes: Vec<ProcessName> } => format!(
            "the recording goes on while {} runs; Ctrl-C ends it",
            process_list(&processes)
        ),
        Note "left_running" LeftRunning { processes: Vec<ProcessName> } =>
            format!("the recording is over, and {} is left running", process_list(&processes)),
        Note "hooked" Hooked {
            processes: Vec<ProcessName>, allocators: Vec<String>, pause: Duration
        } => format!(
            "hooked {} in {}, with a pause of {}; only blocks allocated from now on get stacks",
            listed(&allocators),
            process_list(&processes),
            milliseconds(pause)
        ),
        Note "unhooked" Unhooked { pause: Duration, scan: Option<Duration> } => format!(
            "took the hooks out again, with a pause of {}{}",
            milliseconds(pause),
            scan.map_or(String::new(), |scan| format!(
                "; the scan before that was a pause of {}, which --no-scan leaves out",
                milliseconds(scan)
            ))
        ),
        Warning "hooks_left" HooksLeft { process: ProcessName, why: String } => format!(
            "{} keeps its hooks, which now only pass calls on: {why}; recording it again takes \
             them out",
            process_list(&[process])
        ),
        Note "snapshot_taken" SnapshotTaken {
            process: ProcessName, bytes: u64, time: Duration
        } => format!(
            "took a snapshot of {} at {:.1} MiB resident, which took {}",
            process_list(&[process]),
            bytes as f64 / f64::from(1 << 20),
            milliseconds(time)
        ),
        Note "no_snapshot" SnapshotFailed { process: ProcessName, why: String } =>
            format!("could not take a snapshot of {}: {why}", process_list(&[process])),
        Note "no_snapshot" NothingToSnapshot =>
            "SIGUSR2 asks for a snapshot, but no process with a recorded heap is running",
        Note "no_snapshot" SnapshotNeedsScans =>
            "SIGUSR2 asks for a snapshot, which needs --heap without --no-scan; the recording goes \
             on, and `trace snapshot --pid PID -o FILE` can take one beside it",
        Incomplete "as_of_snapshot" AsOfSnapshots { snapshots: Vec<String> } => format!(
            "what is reachable or lost is as of the snapshot of {}; blocks that were allocated \
             after it count as not freed",
            listed(&snapshots)
        ),
        Note "heap_is_sampled" HeapIsSampled { interval: u64 } => format!(
            "the heap was sampled once in {interval} bytes, so its figures are estimates: 19 times \
             in 20, one of {} MiB is within 10% and one of {} MiB within 2%; temporary blocks \
             cannot be told",
            (u128::from(interval) * 400).div_ceil(1 << 20),
            (u128::from(interval) * 10_000).div_ceil(1 << 20)
        ),
        Note "heap_stacks_cut" HeapStacksCut { count: u64, all: u64 } => format!(
            "{count} of the heap's {} stop short of their thread's start, at code without \
             unwinding tables, such as a runtime generates, or at 2048 frames",
            counted(all, "stack")
        ),
        Note "runtime_flags" RuntimeFlagsSet { runtime: &'static str, flags: String } => format!(
            "starting {runtime} with {flags}, so that its functions have names; --no-runtime-flags \
             leaves it alone"
        ),
        Note "runtime_without_names" RuntimeWithoutNames {
            runtime: &'static str, switch: &'static str
        } => format!(
            "to see the names of {runtime} functions, start the program with {switch} in its \
             environment"
        ),
        Note "no_cache" NoCache =>
            "no binaries were kept, as neither HOME nor PERF_BUILDID_DIR is set, so this recording \
             will lose its symbols if they are rebuilt",
        Note "not_cached" NotCached { failures: Vec<String> } => format!(
            "the cache could not keep {}; this recording will lose those symbols after a rebuild",
            listed(&failures)
        ),
        Note "unfinished_recording" Unfinished { path: PathBuf } => format!(
            "a recorder that was killed left {}; any command reads it as far as it goes, or it can \
             be removed",
            path.display()
        ),
        Note "readable_meanwhile" ReadableMeanwhile { path: PathBuf } =>
            format!("until the recording ends, it can be read as {}", path.display()),
        Warning "partly_written" PartlyWritten { path: PathBuf } => format!(
            "what was recorded until the file could take no more is kept in {}",
            path.display()
        ),
        Warning "no_summary" NoSummary { why: String } =>
            format!("the recording was saved, but cannot be summarised: {why}"),
        Warning "no_positions" NoSourcePositions =>
            "no frame had an argument with those members; check --locate, and build the program \
             with -g",
    }
}

fn milliseconds(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1e3)
}

/// Why `trace extract` has no trace, with what to do about it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum WhyNoTrace {
    #[error(
        "gdb lacks OSv's commands, since there is no scripts/loader.py here; run this in OSv's \
         folder"
    )]
    WrongFolder,
    #[error(
        "gdb did not load OSv's commands from scripts/loader.py; it needs Python support, and a \
         loader.elf that is not stripped"
    )]
    ScriptNotLoaded,
    #[error(
        "gdb cannot reach the guest; check that it is running, and give its gdb port with -r \
         HOST:PORT"
    )]
    NoGuest,
    #[error(
        "the guest has no trace buffers; boot it with --trace=PATTERN, which must match some \
         tracepoint"
    )]
    NotTracing,
    #[error("interrupted, so no trace was saved")]
    Interrupted,
    #[error(
        "gdb saved no trace; its messages are above. Check that loader.elf is the kernel that the \
         guest runs"
    )]
    Unknown,
}
