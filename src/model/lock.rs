//! The things that threads wait for by address: mutexes, conditions and the like.

use super::{Map, ModuleId, ids};

ids! {
    /// One lock of one process.
    LockId,
}

/// An address that threads wait on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Lock {
    /// `None` where there is one address space, or the input does not say.
    pub pid: Option<u32>,
    pub address: u64,
    /// Where to look for its name, in case it is a global.
    pub place: Option<DataAddress>,
}

/// An address that may be in a module's data.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DataAddress {
    pub module: ModuleId,
    /// In the terms of the module's frames, as if its code went on that far.
    pub address: u64,
}

/// What the way in which a thread waits shows a lock to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum LockKind {
    Mutex,
    Condition,
    /// The end of another thread.
    Join,
}

/// The locks of one input, in order of first appearance.
#[derive(Debug, Default)]
pub struct Locks {
    pub all: Vec<Lock>,
    ids: Map<(Option<u32>, u64), LockId>,
}

impl Locks {
    /// The id of `lock`, or of the one that was first seen at its address.
    pub fn add(&mut self, lock: Lock) -> LockId {
        *self.ids.entry((lock.pid, lock.address)).or_insert_with(|| {
            self.all.push(lock);
            LockId(self.all.len() as u32 - 1)
        })
    }
}
