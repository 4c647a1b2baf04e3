//! What to record on Linux, and how. Every sampler reads these settings.

use std::sync::Arc;

use super::heap::SnapshotRequests;
use super::linux::target::StopCondition;
use super::snapshot::ScanProgress;
use crate::diagnostics::RecordNotice;

/// How a sample's callers are found, as chosen by `--call-graph`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallGraphMode {
    /// Copy this many bytes of the stack, and unwind them while recording. Without a size, the copy
    /// is as large as the buffers allow.
    Unwind(Option<u32>),
    /// Follow the chain of frame pointers.
    FramePointers,
    /// Store a copy of this many bytes, to unwind later.
    Dwarf(u32),
}

/// The checked options of `trace record` on Linux.
#[derive(Debug, Clone)]
pub struct SamplerSettings {
    /// The events to sample, by perf's names. If there are none, `cpu-clock` is sampled.
    pub events: Vec<String>,
    /// Samples a second, for events that have no rate of their own.
    pub frequency: u32,
    pub until: StopCondition,
    pub walk: CallGraphMode,
    /// The most frames to keep of a stack.
    pub depth: Option<u16>,
    /// Keep the samples of only this many threads: those that ran most.
    pub busiest: Option<usize>,
    /// Record context switches and wakeups too, to show where threads wait.
    pub off_cpu: bool,
    /// Sample sleeping threads too. This needs the ptrace sampler.
    pub wall: bool,
    /// Record calls to the allocator, with this mean number of bytes between samples, or every call
    /// for 0. The CPU is then sampled only on request.
    pub heap: Option<u64>,
    /// If each process is to be scanned for pointers as it ends, where a scan says how far it is.
    pub scan: Option<Arc<ScanProgress>>,
    /// When to scan processes that then run on. It is present whenever `scan` is.
    pub snapshots: Option<Arc<SnapshotRequests>>,
    /// Whether perf events may be used.
    pub may_use_events: bool,
    /// Whether threads may be stopped with ptrace.
    pub may_use_ptrace: bool,
    /// Copy the sampled binaries into the build-id cache.
    pub fills_cache: bool,
    /// Give node or Java the flags that make it write symbols for the code that it generates.
    pub sets_runtime_flags: bool,
    /// What to tell the user once the recording has begun.
    pub opening_notice: Option<RecordNotice>,
}

impl SamplerSettings {
    /// Whether it asks for anything that only perf events can give.
    pub fn needs_events(&self) -> bool {
        !self.events.is_empty() || (self.heap.is_some() && self.off_cpu)
    }
}
