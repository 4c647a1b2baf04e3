//! What `trace record` was asked to record, and the deadlocks that it found there. Both are stored
//! as JSON, so the names of their fields must not change.

use serde::{Deserialize, Serialize};

/// What was recorded, as the user gave it. Advice on recording again is made from this.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RecordedSubject {
    /// The command, without the flags that the recorder added. Empty if it attached to `pids`.
    pub command: Vec<String>,
    pub pids: Vec<u32>,
    /// How many CPUs the recorder itself could use, which a command inherits.
    pub cpus: u32,
    /// Whether the recorder ran as root.
    pub is_root: bool,
    /// Whether it sampled by stopping threads. Such samples have only user stacks, but they are
    /// weighed by the time in the kernel too.
    pub stops_threads: bool,
    /// Whether the time for which a thread was ready but had no CPU could be counted.
    pub counts_runnable: bool,
    /// The lowest limit on the memory of its cgroup and of those above, as the recording began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_limit_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<SnapshotFacts>,
}

/// What is known of a process of which there is only a snapshot.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SnapshotFacts {
    pub threads: u64,
    /// How long it was stopped for, over all attempts. A core does not say.
    pub pause_nanoseconds: Option<u64>,
}

/// One thread of a deadlock. A deadlock is a list of these, in which each waits for the next, and
/// the last for the first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadlockedThread {
    pub pid: u32,
    pub tid: u32,
    /// The address of the futex that it waits on, in a lock that the next thread holds. `None` if
    /// it waits for the next thread to end.
    pub lock: Option<u64>,
}
