//! Explains why a report is empty, and how to record the data that it needs.

use std::fmt;

use super::listed;
use crate::model::{RecorderFamily, Weight, seconds};

const OFF_CPU: &str = "trace record --off-cpu -- PROGRAM";
const OFF_CPU_OR_SWITCHES: &str =
    "trace record --off-cpu` or `perf record -g -e context-switches/period=1/ --switch-events";
const SWITCHES: &str = "perf record -g -e context-switches/period=1/ --switch-events";

/// Why nothing was counted.
#[derive(Debug, Clone, PartialEq)]
pub enum EmptyReason {
    NoSuchEvent(String),
    /// No event is in the selected time range. These are the times of the first and the last.
    OutsideSlice {
        first: u64,
        last: u64,
    },
    /// No event has the fields that the filter names.
    NoSuchFields,
    /// No event is from the selected threads, processes or CPUs.
    NoSuchThreadOrCpu {
        lacks_cpus: bool,
        threads: Vec<String>,
    },
    NothingSlowEnough,
    /// The stack filters reject every stack.
    NoStackPasses,
    NoEventPicked,
    NoEvents,
    WaitsAreSampled,
    /// The input has requested sizes but no usable sizes.
    NoUsableSizes,
    /// The weight needs every call to the allocator, which a heap snapshot does not have.
    NotInSnapshot(Weight),
    /// The same, of a snapshot that `trace` took.
    NotInWalk(Weight),
    OnlyLiveBlocks,
    HeapIsSampled,
    NotScanned,
    /// No account of resident memory says which blocks pinned what.
    NoAccount,
    NoCopies,
    NoLifetimes,
    /// No block counts under the weight with this label.
    NoBlockCounts(String),
    NoIdleTime,
    /// Fewer CPUs reported the length of their run queue than the listing waits for.
    TooFewCpus,
    /// The events that the report needs were not recorded.
    Lacks(MissingData, RecorderFamily),
}

/// A kind of data that a report needs, and that a recorder can be asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MissingData {
    Backtraces,
    Allocations,
    Frees,
    Waits,
    WallTime,
    TimedSamples,
    Schedule,
    ThreadLifetimes,
    Locks,
    IdleTime,
    Pairs,
    Wakeups,
    RunQueueLengths,
    Packets,
}

/// A description of missing data, with the OSv boot option and any Linux command that records it.
struct RecordingAdvice {
    missing: &'static str,
    osv: &'static str,
    linux: Option<&'static str>,
}

impl MissingData {
    fn advice(self) -> RecordingAdvice {
        let advice = |missing, osv, linux| RecordingAdvice {
            missing,
            osv,
            linux,
        };
        match self {
            Self::Backtraces => advice("its events have no backtraces", "--trace-backtrace", None),
            Self::Allocations => advice(
                "no allocations were found",
                "--trace=memory_malloc*,memory_free",
                Some("heaptrack PROGRAM"),
            ),
            Self::Frees => advice(
                "no frees were recorded",
                "--trace=memory_free",
                Some("perf record -g -e kmem:kmalloc,kmem:kfree"),
            ),
            Self::Waits => advice(
                "no waits were found",
                "--trace=sched_wait,sched_wait_ret",
                Some(OFF_CPU_OR_SWITCHES),
            ),
            Self::WallTime => advice(
                "no waits or timed samples were found",
                "--trace=sched_wait,sched_wait_ret",
                Some(OFF_CPU),
            ),
            Self::TimedSamples => RecordingAdvice {
                missing: "no samples of time on the CPU were found",
                osv: "--sampler=1000 and count samples",
                linux: Some("trace record -- PROGRAM"),
            },
            Self::Schedule => advice(
                "no waits were found",
                "--trace=sched_wait*,sched_wake",
                Some(OFF_CPU),
            ),
            Self::ThreadLifetimes => advice(
                "no threads with times were found",
                "--trace=sched_wait*",
                Some(OFF_CPU),
            ),
            Self::Locks => advice(
                "no waits for locks were found",
                "--trace=mutex_lock_wait,mutex_lock_wake",
                Some(
                    "trace record --off-cpu` or `perf record -g -e \
                     syscalls:sys_enter_futex,syscalls:sys_exit_futex",
                ),
            ),
            Self::IdleTime => advice(
                "no idle time was found",
                "--trace=sched_idle*,sched_wait*",
                None,
            ),
            Self::Pairs => advice(
                "no entry and exit pairs were found (see --pair)",
                "--trace=NAME,NAME_ret,NAME_err",
                Some("perf record -g -e raw_syscalls:sys_enter,raw_syscalls:sys_exit"),
            ),
            Self::Wakeups => advice(
                "no wake-ups were found",
                "--trace=sched_wait*,sched_wake",
                Some("perf record -a -e sched:sched_waking,sched:sched_switch"),
            ),
            Self::RunQueueLengths => advice(
                "no run queue lengths were found",
                "--trace=sched_load",
                None,
            ),
            Self::Packets => advice("no packets were found", "--trace=net_packet*", None),
        }
    }
}

impl EmptyReason {
    /// The whole explanation for the input called `name`, which holds `events`, each a name and a
    /// count.
    pub fn explain(&self, name: &str, events: &[(String, u64)]) -> String {
        if events.is_empty() {
            return format!("{name}: nothing to report: it holds no events");
        }
        let events: Vec<_> = events
            .iter()
            .map(|(name, count)| format!("{name} ({count})"))
            .collect();
        format!(
            "{name}: nothing to report: {self}. It holds {}",
            listed(&events)
        )
    }
}

impl fmt::Display for EmptyReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSuchEvent(name) => write!(f, "there is no event called '{name}'"),
            Self::OutsideSlice { first, last } => write!(
                f,
                "no event is in the selected time range: they run from {} to {} s, and +TIME \
                 counts from the first",
                seconds(*first),
                seconds(*last)
            ),
            Self::NoSuchFields => f.write_str(
                "no event has the fields that --where names; `trace list --format json` shows the \
                 fields",
            ),
            Self::NoSuchThreadOrCpu {
                lacks_cpus,
                threads,
            } => write!(
                f,
                "no event is from the selected threads, processes or CPUs; {}its threads are {}",
                if *lacks_cpus {
                    "it records no CPUs, and "
                } else {
                    ""
                },
                listed(threads)
            ),
            Self::NothingSlowEnough => f.write_str(
                "nothing that counts for this report was that slow; --weight duration counts \
                 calls, and --weight wait waits",
            ),
            Self::NoStackPasses => f.write_str("no stack passes --function, --focus and --ignore"),
            Self::NoEventPicked => f.write_str("no event matches these filters"),
            Self::NoEvents => f.write_str("no events were found"),
            Self::WaitsAreSampled => f.write_str(
                "its samples do not tell waiting from running; --weight wall shows both",
            ),
            Self::NoUsableSizes => f.write_str(
                "it has only the sizes asked for; --allocator glibc, jemalloc, tcmalloc or \
                 mimalloc estimates the usable sizes",
            ),
            Self::NotInSnapshot(weight) => {
                write!(
                    f,
                    "a heap snapshot cannot tell what was {weight}; `heaptrack PROGRAM` records \
                     every call"
                )
            }
            Self::NotInWalk(weight) => write!(
                f,
                "a snapshot has only the usable sizes of the blocks that were live at one moment, \
                 and so no weight {weight}; `trace record --heap` records every call"
            ),
            Self::HeapIsSampled => f.write_str(
                "a sampled heap cannot tell which blocks were temporary; record with --heap",
            ),
            Self::NotScanned => f.write_str(
                "only a scan for pointers tells what is reachable; `trace record --heap` scans the \
                 blocks of each process as it ends",
            ),
            Self::NoAccount => f.write_str(
                "telling what is pinned takes the address of every block and the resident pages; \
                 `trace record --heap` looks at those whenever the heap has changed",
            ),
            Self::NoCopies => f.write_str(
                "it does not say which calls of realloc moved their blocks; `trace record --heap` \
                 records that",
            ),
            Self::NoLifetimes => f.write_str(
                "it does not say how long each block lived; `trace record --heap` records that, \
                 and --weight temporary may come close",
            ),
            Self::OnlyLiveBlocks => f.write_str(
                "this snapshot has only what is in use, so try --weight live; jemalloc adds the \
                 rest with prof_accum:true",
            ),
            Self::NoBlockCounts(weight) => write!(
                f,
                "no allocation that matches these filters counts as {weight}"
            ),
            Self::NoIdleTime => write!(
                f,
                "idle time is known in OSv traces only; try --weight wait on `{SWITCHES}`"
            ),
            Self::TooFewCpus => f.write_str("it has the loads of fewer CPUs than --cpus waits for"),
            Self::Lacks(missing, recorder) => {
                let RecordingAdvice {
                    missing,
                    osv,
                    linux,
                } = missing.advice();
                match (recorder, linux) {
                    (RecorderFamily::Linux, Some(command)) => {
                        write!(f, "{missing}; `{command}` records them")
                    }
                    _ => write!(f, "{missing}; boot OSv with {osv}"),
                }
            }
        }
    }
}
