//! What tells which process a new writer of the ring is.
//!
//! A forked child makes no system call for us, so it cannot say its pid. Its entries have the thread id that its C library
//! holds. That is not our id for it in another pid namespace, it is the parent's after a raw `clone`, and the thread may
//! have ended by the time that the entry is read. But each process keeps its [`Writer`] at a known address, so one that
//! is still there can be recognised for certain. Ids decide only where that memory is gone or may not be read.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use super::process::{Anchor, Heritage};
use super::protocol::{Ring, Writer};
use crate::record::linux::procfs;
use crate::record::records::Task;

pub struct Newcomer {
    pub writer: Writer,
    /// The thread of its first entry, as its C library has it.
    pub tid: u32,
    /// An address in the library's code. It is unknown only if the program's start was dropped.
    pub library: Option<u64>,
    /// The nearest ancestor that has written, if it is a fork.
    pub parent: Anchor,
}

/// What a process holds at the address where the library keeps its [`Writer`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holds {
    ThisWriter,
    SomethingElse,
    /// It has ended, or has started another program.
    Nothing,
    /// It is not dumpable, it belongs to another user, or Yama forbids the look.
    Forbidden,
}

impl Holds {
    pub fn in_process(pid: u32, ring: &Ring, library: Option<u64>, writer: Writer) -> Self {
        let Some(library) = library else {
            return Self::Nothing;
        };
        let address = library.wrapping_add(ring.writer_offset.load(Relaxed));
        // A zombie's memory is forbidden too. Yama forbids the memory, but not the list of mappings.
        let may_be_mapped =
            || procfs::is_running(pid) && procfs::has_mapping_at(pid, address) != Some(false);
        let mut word = [0; 8];
        match File::open(procfs::path(Task::main(pid), "mem"))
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

impl Newcomer {
    pub fn new(writer: Writer, tid: u32, heritage: &Heritage) -> Self {
        Self {
            writer,
            tid,
            library: heritage.library,
            parent: heritage.anchor,
        }
    }

    pub fn look_in(&self, pid: u32, ring: &Ring) -> Holds {
        Holds::in_process(pid, ring, self.library, self.writer)
    }

    /// The first of `candidates` that holds this writer. Failing that, one that cannot be read comes before one that holds
    /// something else, and of those the first with the least `doubt`.
    pub fn likeliest<D: Ord>(
        &self,
        candidates: impl IntoIterator<Item = u32>,
        ring: &Ring,
        doubt: impl Fn(u32) -> D,
    ) -> Option<u32> {
        let mut others = Vec::new();
        for pid in candidates {
            match self.look_in(pid, ring) {
                Holds::ThisWriter => return Some(pid),
                holds => others.push((pid, holds == Holds::SomethingElse)),
            }
        }
        others
            .into_iter()
            .min_by_key(|&(pid, holds_another)| (holds_another, doubt(pid)))
            .map(|(pid, _)| pid)
    }

    /// Whether process `pid` has a thread that it knows by this writer's id.
    pub fn has_thread_in(&self, pid: u32) -> bool {
        procfs::thread_known_as(pid, self.tid).is_some()
    }

    /// Whether its parent is in our pid namespace, so that its thread id is likely to be ours for it too.
    pub fn may_share_our_ids(&self) -> bool {
        self.parent.pid == self.parent.own_pid
    }

    /// Whether it came of a raw `clone` by its parent's first thread.
    pub fn has_id_of_parent(&self) -> bool {
        self.tid == self.parent.own_pid
    }
}
