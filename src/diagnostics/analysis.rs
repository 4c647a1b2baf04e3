//! Notices from the analyses that turn events into weights.

use super::{counted, notices};
use crate::model::RecorderFamily;

const RECORD_BOTH: &str =
    "`perf record -e cpu-clock -e context-switches/period=1/ --switch-events -g` records both";

notices! {
    /// A limitation of an analysis result, or a choice that the analysis made.
    AnalysisNotice {
        Note "other_events" OtherEvents { shown: String, others: Vec<(String, u64)> } => format!(
            "showing {shown}; choose another with -t, or see all with `top --side-by-side`: {}",
            Vec::from_iter(others.iter().map(|(name, count)| format!("{name} ({count})")))
                .join(", ")
        ),
        Note "other_events" OnlyTicks =>
            "showing sampler_tick, which says where time went; choose another tracepoint with -t, \
             or see all with `top --side-by-side`",
        Note "all_tracepoints" TicksAmongTracepoints =>
            "every tracepoint is counted, as trace.py does, so this is not a profile of time; -t \
             sampler_tick counts only the sampler's ticks",
        Note "all_tracepoints" NoTicks =>
            "it has no sampler_tick, so these are counts of tracepoints and not a profile of time; \
             boot OSv with --sampler=1000 for one",
        Note "interrupted_function" InterruptedFunctionMissing =>
            "OSv's sampler omits the function that it interrupts, so that function's time shows as \
             its caller's own",
        Note "mixed_events" MixedEvents { ours: String, theirs: String } =>
            format!("samples of {theirs} are added to samples of {ours}; -t picks one event"),
        Warning "partial_wall_time" NoTimeOnCpu => format!(
            "it has no timed CPU samples, so this is only the time off the CPU; {RECORD_BOTH}"
        ),
        Warning "partial_wall_time" NoTimeOffCpu => format!(
            "no context switches match these filters, so this is only the time that was sampled; \
             {RECORD_BOTH}"
        ),
        Warning "unended_waits" UnendedWaits {
            missed: u64, all: u64, has_switch_records: bool
        } => format!(
            "{missed} of {all} waits have no recorded end and are left out; {}",
            if has_switch_records {
                "records were lost"
            } else {
                "add --switch-events to perf record, or record with -a"
            }
        ),
        Note "estimated_wait_stacks" EstimatedWaitStacks { percent: f64 } => format!(
            "{percent:.0}% of the waiting was in waits too short to catch without root; their \
             lengths are exact, and their stacks are estimated from the short waits that were caught"
        ),
        Note "estimated_parallelism" EstimatedParallelism =>
            "it has no context switches, so the number of threads running is estimated from the \
             samples' times; `trace record --off-cpu` makes it exact",
        Warning "no_wakeups" NoWakeups { recorder: RecorderFamily } => format!(
            "it has no wake-ups, so who ended a wait is not known; {}",
            match recorder {
                RecorderFamily::Linux => "`trace record --off-cpu` as root, or perf's \
                    sched:sched_waking, records them",
                RecorderFamily::Osv => "boot OSv with --trace=sched_wait*,sched_wake --trace-backtrace",
            }
        ),
        Note "no_wakeups" NoReleasers =>
            "it was recorded without tracepoints, so who released each lock is not known; `trace \
             record --off-cpu` as root records that",
        Note "no_lock_addresses" NoLockAddresses =>
            "it does not say which lock each wait was for, so locks are told apart by where they \
             are taken; `trace record --off-cpu`, or perf's syscalls:sys_enter_futex, \
             records their addresses",
        Note "sampled_cpu_time" SampledCpuTime =>
            "it has no context switches, so CPU times are estimated from samples; `trace record \
             --off-cpu` makes them exact",
        Note "no_such_label" NoSuchLabel { key: String } => format!(
            "no event that counts has a field '{key}'; `trace list --format json` shows the fields"
        ),
        Note "no_cpus" NoCpus =>
            "it does not say which CPU ran what; `perf record --sample-cpu` records that",
        Warning "overstated_leaks" LeaksPastCut =>
            "the trace is incomplete, so leaks are overstated: blocks freed after its end count as \
             not freed",
        Warning "doubtful_blocks" DoubtfulBlocks { count: u64 } => format!(
            "{count} blocks allocated before a ring buffer wrapped are left out of the unfreed ones, \
             since their frees may be lost; the peak may be overstated"
        ),
        Warning "lost_frees" LostFrees { count: u64 } => format!(
            "{count} addresses were allocated again with no free recorded; the earlier blocks \
             count as freed"
        ),
        Note "unmatched_frees" UnmatchedFrees { count: u64 } => format!(
            "{} matched no allocation: blocks that predate the recording are left out",
            counted(count, "free")
        ),
        Note "suppressed" Suppressed { bytes: u64 } =>
            format!("{bytes} more bytes were not freed, but match a suppression"),
        Note "modelled_sizes" ModelledSizes { allocator: String } => format!(
            "the usable sizes come from a model of {allocator}'s size classes, not a measurement"
        ),
        Note "unused_model" SizesAreKnown =>
            "it records the real usable sizes, so --allocator is not used",
        Note "unused_model" SnapshotHasNoSizes =>
            "a heap snapshot has no sizes of single blocks, so --allocator is not used",
        Note "sizes_asked_for" OnlySizesAskedFor =>
            "it has only the sizes asked for, which are shown in place of usable sizes; \
             --allocator estimates usable sizes",
    }
}
