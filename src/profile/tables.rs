//! The entries, stacks, threads and groups that a profile's samples refer to.

use std::sync::Arc;

use super::frames::entries::{Entries, EntryId};
use crate::model::{Code, Interner, Stacks, StrId, Strings, ThreadKey, ids};

ids! {
    /// A list of entries, innermost first.
    NamedStackId,
    /// One value of a grouping.
    GroupId,
    /// A thread of any source, under one of its names.
    ThreadRef,
}

pub type StackTable = Stacks<EntryId, NamedStackId>;

/// A thread under one of its names.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ThreadInfo {
    pub id: u64,
    pub pid: Option<u32>,
    pub name: StrId,
    /// The id is an address, as in OSv.
    pub is_address: bool,
    /// Another process has a thread with the same id.
    pub is_id_shared: bool,
}

impl ThreadInfo {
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
pub struct Group {
    /// The heading of its section.
    pub title: String,
    /// Its root frame in a flame graph.
    pub frame: String,
}

#[derive(Debug, Clone)]
pub struct ProfileTables {
    pub code: Arc<Code>,
    pub entries: Arc<Entries>,
    /// With each frame as the input spelt it. Two of them may be equal.
    pub stacks: Arc<StackTable>,
    /// The names of threads, events and allocators.
    pub strings: Strings,
    pub threads: Interner<ThreadInfo>,
    pub groups: Interner<Group>,
}

impl ProfileTables {
    pub fn new(code: Arc<Code>, entries: Arc<Entries>, stacks: Arc<StackTable>) -> Self {
        Self {
            code,
            entries,
            stacks,
            strings: Strings::default(),
            threads: Interner::default(),
            groups: Interner::default(),
        }
    }

    /// The row that trees and tables show a frame on.
    #[inline(always)]
    pub fn row(&self, frame: EntryId) -> EntryId {
        self.entries.row_of(frame)
    }

    /// Its rows, innermost first.
    pub fn stack(&self, stack: NamedStackId) -> Vec<EntryId> {
        let mut rows = Vec::new();
        self.gather_rows(stack, &mut rows);
        rows
    }

    /// The same, in place of what `buffer` has.
    #[inline]
    pub fn gather_rows<'b>(
        &self,
        stack: NamedStackId,
        buffer: &'b mut Vec<EntryId>,
    ) -> &'b [EntryId] {
        self.stacks.gather(stack, buffer);
        if self.entries.has_shared_rows {
            buffer
                .iter_mut()
                .for_each(|frame| *frame = self.row(*frame));
        }
        buffer
    }
}

crate::model::index_by!(ProfileTables: ThreadRef => threads: ThreadInfo, GroupId => groups: Group);
