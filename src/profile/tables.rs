//! The entries, stacks, threads and groups that a profile's samples refer to.

use std::sync::Arc;

use super::frames::entries::{EntryId, EntryTable};
use crate::model::{Code, Interner, Stacks, StrId, Strings, ThreadKey, ids};

ids! {
    /// A stack of a profile: a list of entries, innermost first.
    ProfileStackId,
    /// One value of a grouping, such as one thread or one CPU. It indexes
    /// [`ProfileTables::groups`].
    GroupId,
    /// A thread of any input. It indexes [`ProfileTables::threads`], where a thread that was
    /// renamed appears once for each name.
    ProfileThreadId,
}

/// The stacks of a profile. Stacks with the same callers share the storage for them.
pub type StackTable = Stacks<EntryId, ProfileStackId>;

/// A thread, with one of the names that it had.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ThreadInfo {
    pub id: u64,
    pub pid: Option<u32>,
    pub name: StrId,
    pub process_name: StrId,
    /// Whether the id is an address, as in OSv, and so is written in hexadecimal.
    pub is_address: bool,
    /// Whether another process has a thread with the same id, so that the pid is needed too.
    pub is_id_shared: bool,
}

impl ThreadInfo {
    /// What tells this thread from the others: its id, and its pid if the id is not unique.
    pub fn key(&self) -> ThreadKey {
        ThreadKey {
            id: self.id,
            pid: self.pid.filter(|_| self.is_id_shared),
        }
    }

    pub fn id_text(&self) -> String {
        self.key().text(self.is_address)
    }
}

/// One value of `--group-by`. Both names are empty when there is no grouping.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct ProfileGroup {
    /// The heading of its section.
    pub title: String,
    /// Its root frame in a flame graph.
    pub frame: String,
}

/// What the ids in a profile's samples refer to. The large tables are shared between profiles.
#[derive(Debug, Clone)]
pub struct ProfileTables {
    /// The recording's modules, functions and locations.
    pub code: Arc<Code>,
    pub entries: Arc<EntryTable>,
    /// Stacks of entries, not of rows. Two ids may have equal stacks, so do not compare by id.
    pub stacks: Arc<StackTable>,
    /// The names of threads, events and allocators.
    pub strings: Strings,
    pub threads: Interner<ThreadInfo>,
    pub groups: Interner<ProfileGroup>,
}

impl ProfileTables {
    pub fn new(code: Arc<Code>, entries: Arc<EntryTable>, stacks: Arc<StackTable>) -> Self {
        Self {
            code,
            entries,
            stacks,
            strings: Strings::default(),
            threads: Interner::default(),
            groups: Interner::default(),
        }
    }

    /// The row on which trees and tables show the entry `frame`.
    #[inline(always)]
    pub fn row(&self, frame: EntryId) -> EntryId {
        self.entries.row_of(frame)
    }

    /// The rows of `stack`, innermost first.
    pub fn stack(&self, stack: ProfileStackId) -> Vec<EntryId> {
        let mut rows = Vec::new();
        self.gather_rows(stack, &mut rows);
        rows
    }

    /// Replaces the contents of `buffer` with the rows of `stack`, innermost first, and returns
    /// them.
    #[inline]
    pub fn gather_rows<'b>(
        &self,
        stack: ProfileStackId,
        buffer: &'b mut Vec<EntryId>,
    ) -> &'b [EntryId] {
        self.stacks.copy_into(stack, buffer);
        if self.entries.has_shared_rows {
            buffer
                .iter_mut()
                .for_each(|frame| *frame = self.row(*frame));
        }
        buffer
    }
}

crate::model::index_by!(ProfileTables: ProfileThreadId => threads: ThreadInfo, GroupId => groups: ProfileGroup);
