//! The entries, stacks, threads and groups that a profile's samples refer to.

use std::sync::{Arc, OnceLock};

use super::entries::{Entries, EntryId};
use crate::model::{Code, Interner, Stacks, StrId, Strings, ids};

ids! {
    /// A list of entries, innermost first.
    NamedStackId,
    /// One value of a grouping.
    GroupId,
    /// A thread of any source, under one of its names.
    ThreadRef,
}

/// A thread under one of its names.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ThreadInfo {
    pub id: u64,
    pub pid: Option<u32>,
    pub name: StrId,
    /// The id is an address, as in OSv.
    pub is_address: bool,
}

impl ThreadInfo {
    pub fn id_text(&self) -> String {
        if self.is_address { format!("{:#x}", self.id) } else { self.id.to_string() }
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
pub struct Tables {
    pub code: Arc<Code>,
    pub entries: Arc<Entries>,
    /// With each frame as the input spelt it, for folded text and exports.
    pub spelt_stacks: Arc<Stacks<EntryId>>,
    /// The same with each frame as its row, for trees and tables. Two of them may be equal.
    stacks: OnceLock<Arc<Stacks<EntryId>>>,
    /// The names of threads, events and allocators.
    pub strings: Strings,
    pub threads: Interner<ThreadInfo>,
    pub groups: Interner<Group>,
}

impl Tables {
    pub fn new(code: Arc<Code>, entries: Arc<Entries>, stacks: Arc<Stacks<EntryId>>) -> Self {
        Self {
            code,
            entries,
            spelt_stacks: stacks,
            stacks: OnceLock::new(),
            strings: Strings::default(),
            threads: Interner::default(),
            groups: Interner::default(),
        }
    }

    pub fn set_stacks(&mut self, entries: Arc<Entries>, stacks: Arc<Stacks<EntryId>>) {
        self.stacks = OnceLock::new();
        self.spelt_stacks = stacks;
        self.entries = entries;
    }

    /// Spells each frame as its row, which saves a copy of all the stacks.
    pub fn forget_spellings(&mut self) {
        self.spelt_stacks = as_rows(&self.entries, std::mem::take(&mut self.spelt_stacks));
        self.stacks = self.spelt_stacks.clone().into();
    }

    /// Its rows, innermost first.
    #[inline]
    pub fn stack(&self, stack: NamedStackId) -> &[EntryId] {
        self.stacks.get_or_init(|| as_rows(&self.entries, self.spelt_stacks.clone())).get(stack.index())
    }

    #[inline]
    pub fn spelt_stack(&self, stack: NamedStackId) -> &[EntryId] {
        self.spelt_stacks.get(stack.index())
    }

    pub fn stack_count(&self) -> usize {
        self.spelt_stacks.len()
    }

    /// Says that a stack will soon be read.
    #[inline]
    pub fn expect(&self, stack: NamedStackId) {
        self.spelt_stacks.expect(stack.index());
    }
}

fn as_rows(entries: &Entries, stacks: Arc<Stacks<EntryId>>) -> Arc<Stacks<EntryId>> {
    if !entries.has_shared_rows {
        return stacks;
    }
    let rows: Vec<_> = entries.ids().map(|id| entries.facts(id).row).collect();
    if stacks.all_frames().iter().all(|&id| rows[id.index()] == id) {
        return stacks;
    }
    Arc::new(Arc::unwrap_or_clone(stacks).map(|id| rows[id.index()]))
}

crate::model::index_by!(Tables: ThreadRef => threads: ThreadInfo, GroupId => groups: Group);
