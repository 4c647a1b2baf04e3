//! Works out which process a new writer of the ring is.
//!
//! A forked child makes no system call for us, so it cannot report its pid. Its entries carry the
//! thread id that its C library holds, which is unreliable in three ways: in another pid namespace
//! it differs from our id for the thread, after a raw `clone` it is the parent's, and the thread
//! may have ended by the time that the entry is read.
//!
//! But each process keeps its [`WriterId`] at a known address, so a live one can be identified for
//! certain by reading its memory. Ids decide only where that memory is gone or may not be read.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;

use super::HeapCollector;
use super::process::{InheritedState, PidAnchor, RecordedProcess};
use super::protocol::{WriterId, kind};
use super::resident::unexplained::Footprint;
use super::ring_reader::RingEntry;
use crate::diagnostics::Result;
use crate::record::linux::procfs;
use crate::record::observer::Observer;
use crate::record::records::TaskId;

/// A writer whose first entry has been read, but whose process is not known yet.
pub struct NewWriter {
    pub writer: WriterId,
    /// The thread of its first entry, as its C library has it.
    pub tid: u32,
    /// Where the library keeps the id. It is unknown only if the program's `START` entry was
    /// dropped.
    pub address: Option<u64>,
    /// The nearest ancestor that has written, if it is a fork.
    pub parent: PidAnchor,
}

/// The result of reading a process's memory where the library keeps its [`WriterId`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriterProbe {
    ThisWriter,
    SomethingElse,
    /// The address is not mapped: the process has ended, or has started another program.
    Nothing,
    /// The memory may not be read: the process is not dumpable or is another user's, or Yama
    /// forbids it.
    Forbidden,
}

impl WriterProbe {
    /// Checks whether process `pid` holds `writer` at `address`.
    pub fn in_process(pid: u32, address: Option<u64>, writer: WriterId) -> Self {
        let Some(address) = address else {
            return Self::Nothing;
        };
        // Reading a zombie's memory is denied too, so check that it runs. Yama denies the memory
        // but not the list of mappings, which can still rule the process out.
        let may_be_mapped =
            || procfs::is_running(pid) && procfs::has_mapping_at(pid, address) != Some(false);
        let mut word = [0; 8];
        match File::open(procfs::path(TaskId::main(pid), "mem"))
            .and_then(|file| file.read_exact_at(&mut word, address))
        {
            Ok(()) if u64::from_ne_bytes(word) == writer.0 => Self::ThisWriter,
            Ok(()) => Self::SomethingElse,
            Err(error) if error.kind() == ErrorKind::PermissionDenied && may_be_mapped() => {
                Self::Forbidden
            }
            Err(_) => Self::Nothing,
        }
    }
}

impl NewWriter {
    pub fn new(writer: WriterId, tid: u32, inherited: &InheritedState) -> Self {
        Self {
            writer,
            tid,
            address: inherited.writer_address,
            parent: inherited.anchor,
        }
    }

    /// Checks whether process `pid` holds this writer's id in its memory.
    pub fn probe(&self, pid: u32) -> WriterProbe {
        WriterProbe::in_process(pid, self.address, self.writer)
    }

    /// Picks the first of `candidates` that holds this writer. Failing that, a process whose memory
    /// cannot be read beats one that holds something else, and among equals the first with the
    /// lowest `rank` wins.
    pub fn likeliest<D: Ord>(
        &self,
        candidates: impl IntoIterator<Item = u32>,
        rank: impl Fn(u32) -> D,
    ) -> Option<u32> {
        let mut others = Vec::new();
        for pid in candidates {
            match self.probe(pid) {
                WriterProbe::ThisWriter => return Some(pid),
                probe => others.push((pid, probe == WriterProbe::SomethingElse)),
            }
        }
        others
            .into_iter()
            .min_by_key(|&(pid, holds_another)| (holds_another, rank(pid)))
            .map(|(pid, _)| pid)
    }

    /// Whether process `pid` has a thread that it knows by this writer's id.
    pub fn has_thread_in(&self, pid: u32) -> bool {
        procfs::find_namespaced_tid(pid, self.tid).is_some()
    }

    /// Whether its parent is in our pid namespace, so that its thread id probably means the same to
    /// us.
    pub fn may_share_our_ids(&self) -> bool {
        self.parent.pid == self.parent.namespace_pid
    }

    /// Whether it carries its parent's pid as its thread id, as it does after a raw `clone` by the
    /// parent's first thread.
    pub fn has_id_of_parent(&self) -> bool {
        self.tid == self.parent.namespace_pid
    }
}

impl HeapCollector {
    /// Identifies the process behind a new writer, from its first `entry`, and starts to track it.
    /// If no process matches, nothing is registered.
    #[cold]
    pub(super) fn register_writer(
        &mut self,
        observer: &mut Observer<'_>,
        entry: &RingEntry,
        time: u64,
    ) -> Result<()> {
        let RingEntry {
            writer, tag, words, ..
        } = *entry;
        self.admit_arrivals(observer, time, Some(writer))?;
        if self.processes.contains_key(&writer.number()) {
            return Ok(());
        }
        // This writer has been closed already, so it was mistaken for another process.
        if self.ended_writers.contains_key(&writer.number()) {
            return Ok(());
        }
        let inherited = if tag.kind == kind::START {
            let [writer_address, ring, statics, loaded_bytes] = words;
            let footprint = Footprint::new(statics, loaded_bytes);
            InheritedState {
                writer_address: Some(writer_address),
                ring: Some(ring),
                family: writer.number(),
                footprint,
                ..InheritedState::default()
            }
        } else {
            let parent = self.processes.get_mut(&writer.parent()).map(|parent| {
                // A raw `clone` runs no handler of `fork`, so this may be the first news of it.
                parent.allocations.forks.note_fork();
                parent.state_for_child()
            });
            parent
                .or_else(|| self.ended_writers.get(&writer.parent()).cloned())
                .unwrap_or_default()
        };
        // A namespace numbers its threads and processes in the order in which they start.
        let anchor = self
            .latest_in_namespace
            .filter(|_| tag.kind == kind::START)
            .unwrap_or(inherited.anchor);
        let likely_ordinal = anchor
            .ordinal
            .wrapping_add(tag.tid.wrapping_sub(anchor.namespace_pid));
        let new_writer = NewWriter::new(writer, tag.tid, &inherited);
        let pid = match self.polls_procfs {
            true => Some(self.register_by_polling(
                observer,
                &new_writer,
                tag.kind == kind::START,
                time,
            )?),
            false => self.programs.identify(&new_writer, likely_ordinal),
        };
        let Some(pid) = pid else { return Ok(()) };
        self.programs.mark_has_writer(pid);
        let namespace_pid = if pid == tag.tid {
            pid
        } else {
            procfs::namespace_pid(pid)
                .filter(|&namespace_pid| namespace_pid != 0)
                .unwrap_or(tag.tid)
        };
        let anchor = PidAnchor {
            pid,
            namespace_pid,
            ordinal: self.programs.ordinal(pid),
        };
        self.latest_in_namespace = Some(anchor)
            .filter(|_| pid != namespace_pid)
            .or(self.latest_in_namespace);
        let mut process = RecordedProcess::new(
            pid,
            writer,
            InheritedState {
                anchor,
                ..inherited
            },
            self.interval,
        );
        if new_writer.has_id_of_parent() {
            process.threads.insert(tag.tid, pid);
        }
        self.processes.insert(writer.number(), process.into());
        self.writer_numbers.insert(pid, writer.number());
        Ok(())
    }
}
