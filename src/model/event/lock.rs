//! Locks: the mutexes, condition variables and other objects that threads wait on by address.

use crate::model::{Map, ModuleId, ThreadId, ids};

ids! {
    /// One lock of one process.
    LockId,
}

/// An address that threads wait on, such as that of a futex.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Lock {
    /// The process that it is in. `None` if there is one address space, or the input does not say.
    pub pid: Option<u32>,
    pub address: u64,
    /// Where to look for its symbol, in case the lock is a global variable.
    pub data_address: Option<DataAddress>,
}

/// An address that may be in the data of a module, and so may have a variable's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DataAddress {
    pub module: ModuleId,
    /// Counted like the addresses of the module's frames, as if its code went on that far.
    pub address: u64,
}

/// What kind of object a lock is, as far as the way in which a thread waits for it shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum LockKind {
    Mutex,
    Condition,
    /// The thread waits for another thread to end.
    Join,
}

impl LockKind {
    /// Files store a kind as its index here.
    pub const ALL: [Self; 3] = [Self::Mutex, Self::Condition, Self::Join];
}

/// The lock that a wait was for, and the kind of lock that the wait used it as, if known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LockUse {
    pub lock: LockId,
    pub kind: Option<LockKind>,
}

/// One thread of a deadlock, with the lock that it waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DeadlockWait {
    pub thread: ThreadId,
    /// `None` if it waits for the next thread of the cycle to end.
    pub lock: Option<LockId>,
}

/// The locks of one input, in order of first appearance.
#[derive(Debug, Default)]
pub struct Locks {
    /// Indexed by [`LockId`].
    pub all: Vec<Lock>,
    /// The cycles that the recorder found. Each thread waits for the next, and the last for the
    /// first.
    pub deadlocks: Vec<Vec<DeadlockWait>>,
    /// The id of each lock, by pid and address.
    ids: Map<(Option<u32>, u64), LockId>,
}

impl Locks {
    /// Returns the id of the lock at this address in this process, and adds `lock` if it is new.
    pub fn add(&mut self, lock: Lock) -> LockId {
        *self.ids.entry((lock.pid, lock.address)).or_insert_with(|| {
            self.all.push(lock);
            LockId(self.all.len() as u32 - 1)
        })
    }
}
