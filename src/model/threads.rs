//! What tells one thread from another in a report.
//!
//! A system gives each thread an id of its own, so that is usually enough. But the writers of
//! Chrome traces often number the threads of each process from 0 or 1, and inputs from several
//! machines or containers repeat ids too.

use super::{Catalog, Map, Set, Thread};

/// Identifies a thread in a report, whatever names it had.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadKey {
    pub id: u64,
    /// Present only if another process has a thread with the same id.
    pub pid: Option<u32>,
}

impl ThreadKey {
    /// Formats it as `TID`, or as `PID/TID` like perf. An id that is an address, as in OSv, is in
    /// hex.
    pub fn text(self, is_address: bool) -> String {
        match self.pid {
            _ if is_address => format!("{:#x}", self.id),
            Some(pid) => format!("{pid}/{}", self.id),
            None => self.id.to_string(),
        }
    }
}

/// The thread ids that occur in more than one process.
pub struct SharedTids(Set<u64>);

impl SharedTids {
    /// Finds the shared ids among the threads of all these inputs.
    pub fn among<'c>(catalogs: impl Iterator<Item = &'c Catalog>) -> Self {
        let mut first_pids = Map::default();
        let mut shared = Set::default();
        for catalog in catalogs {
            for thread in catalog
                .threads
                .iter()
                .filter(|thread| thread.id != 0 || catalog.tid_zero_is_ordinary)
            {
                if thread
                    .pid
                    .is_some_and(|pid| *first_pids.entry(thread.id).or_insert(pid) != pid)
                {
                    shared.insert(thread.id);
                }
            }
        }
        Self(shared)
    }

    /// The key of `thread`, which includes its pid only if its id is ambiguous.
    pub fn key(&self, thread: Thread) -> ThreadKey {
        ThreadKey {
            id: thread.id,
            pid: thread.pid.filter(|_| self.0.contains(&thread.id)),
        }
    }
}
