//! What a recording says of the machine that made it.

mod cpu_counters;
mod ending;
mod guest;
mod packed;
mod subject;

use std::sync::Arc;

pub use cpu_counters::{CounterReading, CpuTime, SummedTimes, ThreadCounters};
pub use ending::{OomCounter, ProcessEnding};
pub use guest::{Guest, GuestModule, GuestSymbol};
pub use packed::{PackManifest, PackedFile, PackedFiles, ReplacedFile};
pub use subject::{DeadlockedThread, RecordedSubject, SnapshotFacts};

/// The Linux machine that made a recording.
#[derive(Debug, Default)]
pub struct Host {
    /// As `hostname` prints it. Empty when unknown.
    pub name: String,
    /// As `uname -m` prints it. Empty when unknown.
    pub arch: String,
    /// The kernel's release, as `uname -r` prints it. Empty when unknown.
    pub release: String,
    /// The name and run-time address of one kernel symbol. It shows where the kernel was loaded,
    /// which changes with every boot.
    pub kernel_anchor: Option<(String, u64)>,
    /// What to add to the time of an event to get nanoseconds since 1970, if the input says.
    pub epoch_offset: Option<u64>,
    /// The samples hold copies of their threads' stack memory, for DWARF unwinding.
    pub has_stack_copies: bool,
    /// The machine's files, if the recording came in a pack.
    pub pack: Option<Arc<PackedFiles>>,
    /// Sorted by pid, and then by time.
    attachments: Vec<Attachment>,
}

/// Data about a process that the recorder saved in the recording, because it would be gone by the
/// time that the recording is read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attachment {
    /// The pid as the samples have it.
    pub pid: u32,
    /// The time from which it is valid, or 0 for the whole recording.
    pub time: u64,
    pub kind: AttachmentKind,
    pub bytes: Vec<u8>,
}

/// What an [`Attachment`] holds. Files store these numbers, so they must not change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AttachmentKind {
    /// Arguments that each end in a zero byte, as in `/proc/PID/cmdline`.
    CommandLine = 1,
    /// Four 64-bit counts of resident bytes: anonymous, file-backed, shared, and the peak so far.
    /// With a heap, two more: live blocks and own mappings. From heaptrack, only one: their sum.
    Resident = 2,
    /// The text of `perf-PID.map`.
    PerfMap = 3,
    /// The bytes of `jit-PID.dump`.
    JitDump = 4,
    /// The lines of `/proc/kallsyms` that name the sampled addresses, for the pid 0.
    KernelSymbols = 5,
    /// A JSON list of [gaps](crate::diagnostics::Gap), for the pid 0.
    Gaps = 6,
    /// A [`RecordedSubject`] as JSON, for the pid 0. Its time is that at which the recording began.
    Subject = 7,
    /// A [`CounterReading`], for the pid 0.
    CpuCounters = 8,
    /// A JSON list of cycles of [`DeadlockedThread`], for the pid 0.
    Deadlocks = 9,
    /// A [`CounterReading`] that stands for many, for the pid 0.
    SummedCounters = 10,
    /// A [`ProcessEnding`] as JSON. Its time is that at which the recorder found the process gone.
    Ending = 11,
    /// The gaps as of some time, in the form of [`Gaps`](Self::Gaps), for a file that is
    /// unfinished.
    GapsSoFar = 12,
}

impl AttachmentKind {
    pub const ALL: [Self; 12] = [
        Self::CommandLine,
        Self::Resident,
        Self::PerfMap,
        Self::JitDump,
        Self::KernelSymbols,
        Self::Gaps,
        Self::Subject,
        Self::CpuCounters,
        Self::Deadlocks,
        Self::SummedCounters,
        Self::Ending,
        Self::GapsSoFar,
    ];
}

impl Attachment {
    /// `value` as JSON, in an attachment that is about the whole recording.
    #[cfg_attr(
        not(feature = "cli"),
        allow(dead_code, reason = "only recorders write")
    )]
    pub fn json(kind: AttachmentKind, time: u64, value: &impl serde::Serialize) -> Self {
        Self {
            pid: 0,
            time,
            kind,
            bytes: serde_json::to_vec(value).expect("an attachment holds only numbers and text"),
        }
    }
}

impl Host {
    /// The `release` of a recording that was made on Windows.
    pub const WINDOWS: &str = "Windows";

    pub fn attach(&mut self, attachments: Vec<Attachment>) {
        self.attachments.extend(attachments);
        self.attachments
            .sort_by_key(|attachment| (attachment.pid, attachment.time));
    }

    #[cfg(all(feature = "cli", target_os = "linux"))]
    pub fn take_attachments(&mut self) -> Vec<Attachment> {
        std::mem::take(&mut self.attachments)
    }

    /// The attachments of all processes, sorted by pid and then by time.
    pub fn attachments(&self) -> &[Attachment] {
        &self.attachments
    }

    /// The bytes of a process's last attachment of this kind.
    pub fn attached(&self, pid: u32, kind: AttachmentKind) -> Option<&[u8]> {
        let earlier = &self.attachments()[..self
            .attachments
            .partition_point(|attachment| attachment.pid <= pid)];
        let mut own = earlier
            .iter()
            .rev()
            .take_while(|attachment| attachment.pid == pid);
        own.find(|attachment| attachment.kind == kind)
            .map(|attachment| &attachment.bytes[..])
    }

    /// What `trace record` was asked to record, if it made this recording and says.
    pub fn subject(&self) -> Option<RecordedSubject> {
        serde_json::from_slice(self.attached(0, AttachmentKind::Subject)?).ok()
    }

    /// When `trace record` began, if it made this recording and says.
    pub fn start_time(&self) -> Option<u64> {
        let mut all = self.attachments.iter();
        Some(all.find(|one| one.kind == AttachmentKind::Subject)?.time)
    }

    /// The readings of the kernel's counters, in time order.
    pub fn counter_readings(&self) -> Vec<CounterReading> {
        let all = self.attachments.iter();
        all.filter_map(CounterReading::from_attachment).collect()
    }

    /// The time of the last of those readings, with which a finished recording ends.
    pub fn last_counter_time(&self) -> Option<u64> {
        let mut latest_first = self.attachments.iter().rev();
        Some(latest_first.find_map(CounterReading::from_attachment)?.time)
    }

    /// The source file that a pack has for a path in the recording.
    pub fn packed_source(&self, path: &str) -> Option<&[u8]> {
        self.pack
            .as_ref()?
            .get(&PackedFiles::key(PackedFiles::SOURCES, path))
    }

    /// The arguments of a process's last `exec`, with spaces between them.
    pub fn command_line(&self, pid: u32) -> Option<String> {
        let words = String::from_utf8_lossy(self.attached(pid, AttachmentKind::CommandLine)?);
        Some(words.trim_end_matches('\0').replace('\0', " ")).filter(|line| !line.is_empty())
    }
}
