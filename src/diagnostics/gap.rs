//! Gaps: the parts of a program that the recorder knows it did not record.
//!
//! A recording stores its gaps as a JSON list, so that every later report can state them and no
//! budget passes on a part of the program. The names of the variants and of their fields are
//! therefore a stored format: add to them, and never rename one. docs/recording-format.md lists
//! them.

use serde::{Deserialize, Serialize};

use super::heap_walk::{self, HeapFault, OtherAllocator};
use super::{counted, listed};

/// A part of the program that is missing from a recording.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "gap", rename_all = "snake_case")]
pub enum Gap {
    /// Descendants that outlived the recording, which ended with the command.
    StillRunning {
        processes: Vec<ProcessName>,
    },
    ProcessesNotRecorded {
        processes: Vec<ProcessName>,
        cause: String,
    },
    /// CPU time that the kernel counted for the command's processes, and that no sample stands for.
    UnsampledTime {
        nanoseconds: u64,
    },
    /// CPU time in the kernel, which this user may not sample, beside the time in user code.
    KernelNotSampled {
        nanoseconds: u64,
        user_nanoseconds: u64,
    },
    /// CPUs that came online after the perf events had been opened.
    NewCpus {
        cpus: Vec<u32>,
    },
    /// The kernel dropped records of forks, execs and mappings.
    ProcessRecordsLost {
        records: u64,
    },
    /// The recorder could not write any more.
    WriteFailed {
        cause: String,
    },
    HeapNotRecorded {
        programs: Vec<String>,
        cause: HeapObstacle,
    },
    HeapCallsLost {
        calls: u64,
        cause: CallLoss,
    },
    /// Programs that ended with live blocks, and whose memory was not scanned for pointers.
    HeapNotScanned {
        programs: Vec<String>,
        cause: ScanObstacle,
    },
    /// A program defines an allocator's function itself, where no preloaded library sees the calls.
    OwnAllocator {
        program: String,
        function: String,
    },
    /// A well-known allocator in a program's executable could not be hooked.
    AllocatorNotHooked {
        program: String,
        cause: String,
    },
    /// Resident memory that no recorded block explains. `is_mapped` says that it is in the
    /// program's own mappings.
    UnexplainedMemory {
        program: String,
        bytes: u64,
        is_mapped: bool,
    },
    /// Anonymous memory that a snapshot could not look into, since it is not glibc's.
    HeapNotWalked {
        process: ProcessName,
        allocator: OtherAllocator,
        bytes: u64,
    },
    /// glibc's heap did not add up as a snapshot walked it.
    HeapInconsistent {
        process: ProcessName,
        cause: HeapFault,
        address: u64,
        skipped_bytes: u64,
    },
    /// A kind of gap that a later version of trace wrote.
    #[serde(other)]
    Unknown,
}

/// The function by which [`Gap::OwnAllocator`] knows a Go program.
pub const GO_ALLOCATOR: &str = "runtime.mallocgc";
/// Why a process that is blocked on a slow peer is not stopped.
pub const IN_TRANSFER: &str = "one of its threads stays blocked in a `write`, a `send` or a `recv` \
                               with MSG_WAITALL, which a stop could cut short";
/// Page faults are no help with Go, whose runtime reuses and clears pages for other callers.
pub(super) const GO_ADVICE: &str = "write its own heap profile with `pprof.WriteHeapProfile`, \
    `go test -memprofile` or /debug/pprof/heap, and give that file to `trace`";

/// A process as messages name it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessName {
    pub pid: u32,
    pub name: String,
}

/// Why the preloaded library did not record a program.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error,
)]
#[serde(rename_all = "snake_case")]
pub enum HeapObstacle {
    #[error(
        "it is linked statically, and such a program is hooked only as the command itself, or with \
         --pid"
    )]
    Static,
    #[error("it is a Go program, whose allocator cannot be hooked; {GO_ADVICE}")]
    Go,
    #[error("it is setuid or setgid, so the loader preloads nothing into it")]
    Setuid,
    #[error("it is not a 64-bit x86 program")]
    OtherProcessor,
    #[error("it uses musl, not glibc")]
    Musl,
    #[error("it is built with a sanitizer, which replaces malloc and must not be interposed")]
    Sanitizer,
    #[error("it was started without LD_PRELOAD and TRACE_HEAP in its environment")]
    EnvironmentCleared,
    #[error("it was started in a chroot or a sandbox where the preloaded library is out of reach")]
    LibraryUnreachable,
    #[error("it was started under a seccomp filter that would have killed the preloaded library")]
    Seccomp,
    #[error(
        "it could not open or map the recorder's shared memory, as in a sandbox or under a tight \
         `ulimit -v`"
    )]
    RingUnreachable,
    #[error(
        "it loaded a plug-in with `dlmopen` or `RTLD_DEEPBIND` that brought an allocator of its own"
    )]
    PluginAllocator,
    #[error("it was not allowed to redirect the calls of one of its allocators")]
    NotRedirected,
    #[error("a process that was attached to started it, and hooks do not outlast `exec`")]
    StartedAfterAttaching,
    #[error(
        "it did not load the preloaded library, and ended before the recorder could find out why"
    )]
    #[serde(other)]
    Unknown,
}

/// Why the memory of a process was not scanned for pointers.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error,
)]
#[serde(rename_all = "snake_case")]
pub enum ScanObstacle {
    #[error("it did not end through `exit` or `_exit`, as when a signal kills it")]
    Killed,
    #[error(
        "it called `exec`, which removes the hooks, or it was killed; without perf events, it \
         ended too soon to tell which"
    )]
    ExecOrKilled,
    #[error(
        "its memory may not be read, because it is not dumpable or is another user's, or because \
         of kernel.yama.ptrace_scope; root may read it"
    )]
    Unreadable,
    #[error("its threads could not be stopped with ptrace, as when a debugger is attached")]
    NotStopped,
    #[error("{IN_TRANSFER}")]
    InTransfer,
    #[error("some calls to the allocator were lost, so the live blocks are not all known")]
    CallsLost,
    #[error("it is a fork, and the blocks that it inherited are no longer known")]
    ParentUnknown,
    #[error(
        "it was already running, and the blocks that it had by then can be found only in glibc's \
         heap; record it from its start"
    )]
    OlderBlocks,
    #[error("it ended while its ancestor was attached to, and that would have had to wait")]
    OthersWouldWait,
    #[error("it has over four billion blocks or pointers")]
    TooLarge,
    #[error("a newer trace says why")]
    #[serde(other)]
    Unknown,
}

/// Why calls to the allocator were dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum CallLoss {
    #[error("the recorder was stopped or starved, and the program was not made to wait for it")]
    RecorderStalled,
    #[error("they came while the same thread was inside the allocator, as from a signal handler")]
    Reentered,
    #[error("the recorder could not tell which process made them")]
    #[serde(other)]
    UnknownProcess,
}

/// The figures that a gap makes uncertain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GapScope {
    Everything,
    /// Every weight that comes from perf events or a timer, but not those from the heap log.
    Samples,
    /// The samples of CPU time, by an amount that is known.
    KernelTime,
    /// The allocator's blocks and the program's own mappings.
    Heap,
    /// The allocator's blocks alone.
    Blocks,
    /// The reachable blocks and their holders. A block that was not scanned counts as not freed.
    Scan,
}

impl Gap {
    /// Whether `missing` nanoseconds of CPU time, out of `all`, make a gap. The kernel's count
    /// moves in steps of 10 ms, and every program spends a little time where no sample can be
    /// taken.
    pub fn is_large(missing: u64, all: u64) -> bool {
        const MIN_MISSING_NS: u64 = 50_000_000;
        missing > MIN_MISSING_NS.max(all / 10)
    }

    /// The `kind` of its warning.
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::StillRunning { .. } => "still_running",
            Self::ProcessesNotRecorded { .. } => "child_left_out",
            Self::UnsampledTime { .. } => "unsampled_time",
            Self::KernelNotSampled { .. } => "kernel_time",
            Self::NewCpus { .. } => "new_cpus",
            Self::ProcessRecordsLost { .. } | Self::HeapCallsLost { .. } => "lost_events",
            Self::WriteFailed { .. } => "write_failed",
            Self::HeapNotRecorded { .. } => "heaps_unseen",
            Self::HeapNotScanned { .. } => "not_scanned",
            Self::OwnAllocator { .. } | Self::AllocatorNotHooked { .. } => "own_allocator",
            Self::UnexplainedMemory { .. } => "unexplained_memory",
            Self::HeapNotWalked { .. } => "not_walked",
            Self::HeapInconsistent { .. } => "inconsistent_heap",
            Self::Unknown => "unknown_gap",
        }
    }

    pub(super) fn scope(&self) -> GapScope {
        match self {
            Self::StillRunning { .. }
            | Self::ProcessesNotRecorded { .. }
            | Self::NewCpus { .. }
            | Self::ProcessRecordsLost { .. }
            | Self::WriteFailed { .. }
            | Self::Unknown => GapScope::Everything,
            Self::UnsampledTime { .. } => GapScope::Samples,
            Self::KernelNotSampled { .. } => GapScope::KernelTime,
            Self::HeapNotRecorded { .. } | Self::HeapCallsLost { .. } => GapScope::Heap,
            Self::OwnAllocator { .. }
            | Self::AllocatorNotHooked { .. }
            | Self::UnexplainedMemory { .. }
            | Self::HeapNotWalked { .. }
            | Self::HeapInconsistent { .. } => GapScope::Blocks,
            Self::HeapNotScanned { .. } => GapScope::Scan,
        }
    }
}

/// The programs of `processes`, each with its pid.
pub(super) fn process_list(processes: &[ProcessName]) -> String {
    listed(
        &processes
            .iter()
            .map(|process| format!("{} ({})", process.name, process.pid))
            .collect::<Vec<_>>(),
    )
}

/// What would tell who uses the memory that `program` manages itself. The first to touch a page of
/// a garbage collector's is often the collector, so a runtime's own profiler is named where it is
/// known.
pub(super) fn advice_on_own_memory(program: &str, is_mapped: bool) -> Option<&'static str> {
    Some(match program {
        "java" => {
            "for Java's objects, record with `-XX:StartFlightRecording=settings=profile,\
             filename=app.jfr` and give that file to `trace`"
        }
        "node" | "nodejs" => {
            "for JavaScript's objects, run `node --heap-prof` and give its file to `trace`"
        }
        _ if is_mapped && program.starts_with("python") => {
            "with PYTHONMALLOC=malloc, Python's small objects are blocks too"
        }
        _ => return None,
    })
}

/// What is missing, why, and what would see it.
impl std::fmt::Display for Gap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::StillRunning { processes } => write!(
                f,
                "the recording ended while {} still ran; `trace record --duration TIME` follows a \
                 daemon",
                process_list(processes)
            ),
            Self::ProcessesNotRecorded { processes, cause } => {
                write!(
                    f,
                    "{} could not be recorded: {cause}",
                    process_list(processes)
                )
            }
            Self::UnsampledTime { nanoseconds } => write!(
                f,
                "{} ms of CPU time has no samples, as it went to processes and threads that ran \
                 too briefly for ptrace to stop them; `trace record --sampler perf` sees those",
                nanoseconds / 1_000_000
            ),
            &Self::KernelNotSampled {
                nanoseconds,
                user_nanoseconds,
            } => write!(
                f,
                "{:.0}% of the CPU time ({} ms) has no samples, as it was spent in the kernel; \
                 record as root, or with --sampler ptrace to charge it to the calls that caused it",
                100.0 * nanoseconds as f64 / (nanoseconds as f64 + user_nanoseconds as f64),
                nanoseconds / 1_000_000
            ),
            Self::NewCpus { cpus } => write!(
                f,
                "nothing that ran on CPU {} was recorded, as that came online later; record again",
                listed(&cpus.iter().map(u32::to_string).collect::<Vec<_>>())
            ),
            Self::ProcessRecordsLost { records } => write!(
                f,
                "the kernel dropped {} of forks and mappings while the recorder was stopped or \
                 starved, so processes and names may be missing",
                counted(*records, "record")
            ),
            Self::WriteFailed { cause } => {
                write!(
                    f,
                    "the rest of the run was not recorded, as the file could not be written \
                     ({cause})"
                )
            }
            Self::HeapNotRecorded { programs, cause } => {
                let is_partial = matches!(
                    cause,
                    HeapObstacle::PluginAllocator | HeapObstacle::NotRedirected
                );
                write!(
                    f,
                    "{}the heap of {} was not recorded: {cause}",
                    if is_partial { "a part of " } else { "" },
                    listed(programs)
                )
            }
            Self::HeapCallsLost { calls, cause } => {
                write!(
                    f,
                    "{} to the allocator could not be recorded: {cause}",
                    counted(*calls, "call")
                )
            }
            Self::HeapNotScanned { programs, cause } => write!(
                f,
                "{} was not scanned for pointers, so blocks that it did not free may still have \
                 been in use: {cause}",
                listed(programs)
            ),
            Self::OwnAllocator { program, function } if function == GO_ALLOCATOR => write!(
                f,
                "{program} is a Go program, and --heap sees only what its C code allocates; \
                 {GO_ADVICE}"
            ),
            Self::OwnAllocator { program, function } => write!(
                f,
                "{program} has an allocator of its own ({function}), whose blocks --heap cannot \
                 see; build it with the system's, or go by `trace memory -t mmap` and `trace top \
                 --weight touched`"
            ),
            Self::AllocatorNotHooked { program, cause } => write!(
                f,
                "blocks of an allocator that is linked into {program} are missing: {cause}"
            ),
            Self::UnexplainedMemory {
                program,
                bytes,
                is_mapped,
            } => write!(
                f,
                "{}{} MiB of {program}'s resident memory is in no recorded block, but in {}; {}",
                if *is_mapped { "" } else { "at least " },
                bytes >> 20,
                if *is_mapped {
                    "mappings that it made itself, as a linked-in allocator or a garbage collector \
                     does"
                } else {
                    "static variables, deep stacks or an allocator of its own"
                },
                advice_on_own_memory(program, *is_mapped)
                    .unwrap_or("`trace top --weight touched` shows who first touched it")
            ),
            Self::HeapNotWalked {
                process,
                allocator,
                bytes,
            } => heap_walk::write_not_walked(f, process, *allocator, *bytes),
            Self::HeapInconsistent {
                process,
                cause,
                address,
                skipped_bytes,
            } => heap_walk::write_inconsistent(f, process, (*cause, *address), *skipped_bytes),
            Self::Unknown => {
                f.write_str("a part of the program was not recorded; a newer trace says which")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_or_a_cause_from_a_later_version_is_still_a_gap() {
        let stored = r#"[
            {"gap":"gpu_time","nanoseconds":5},
            {"gap":"heap_not_recorded","programs":["a"],"cause":"new"}
        ]"#;
        let gaps: Vec<Gap> = serde_json::from_str(stored).unwrap();
        let heap = Gap::HeapNotRecorded {
            programs: vec!["a".into()],
            cause: HeapObstacle::Unknown,
        };
        assert_eq!(gaps, [Gap::Unknown, heap]);
    }
}
