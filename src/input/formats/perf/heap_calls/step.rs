//! The codes of steps. A step starts with a number whose low two bits are one of the first four
//! codes, and say what its other bits are.

/// An allocation. The other bits are the number of its site.
pub const ALLOCATE: u64 = 0;
/// A free. The other bits are the number of the site that allocated the block.
pub const FREE: u64 = 1;
/// Time passes. The other bits are the nanoseconds.
pub const WAIT: u64 = 2;
/// The other bits are one of the codes below, and further numbers follow.
#[cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, reason = "a reader takes it by elimination")
)]
pub const OTHER: u64 = 3;

/// Gives the process and the thread that make the next calls.
pub const THREAD: u64 = 0;
/// Defines the next stack.
pub const STACK: u64 = 1;
/// Defines the next site: a stack, a function, an alignment and a size.
pub const SITE: u64 = 2;
/// The current process has ended.
pub const PROCESS_END: u64 = 3;
/// The current process has been scanned for pointers, and the results follow.
pub const SCAN: u64 = 4;
/// Defines the scan's next holder.
pub const HOLDER: u64 = 5;
/// Says what the scan found of some blocks of one site.
pub const SCANNED: u64 = 6;
/// Gives an account of the current process's resident memory.
pub const ACCOUNT: u64 = 7;
/// Says how much free memory the blocks of one site pin in that account.
pub const PIN: u64 = 8;
/// Defines the next stack as one frame with a name.
pub const NAME: u64 = 9;
/// Defines the next site, and says how many of its blocks a walk of the heap found.
pub const FOUND: u64 = 10;
/// Begins a segment: stacks and sites are numbered from 0 again.
pub const RESTART: u64 = 11;
/// Gives the key of the next stack, by which a later segment can define the same stack.
pub const KEY: u64 = 12;
/// Gives the thread of the next site, if that is not the current one.
pub const OWNER: u64 = 13;
/// Gives the process that the next steps are about, without a thread.
pub const PROCESS: u64 = 14;
/// Is about a snapshot of a process that runs on. One of the codes of [`interim`] follows.
pub const INTERIM: u64 = 15;
/// This plus the number of a lifetime says how long the block of the next free lived, and those
/// of its site's later frees.
pub const LIFETIME: u64 = 16;
pub const LAST_LIFETIME: u64 = LIFETIME + 7;

/// What an [`INTERIM`] step says of the current process.
pub mod interim {
    /// Its snapshot begins, and has this time. The steps of a walk and of a scan are then its own.
    pub const BEGIN: u64 = 0;
    /// The snapshot is complete, and replaces the last. A number says whether the process has
    /// ended.
    pub const END: u64 = 1;
    /// It frees a block of this site that the snapshot has.
    pub const FREE: u64 = 2;
    /// It has called `exec`, which voids the snapshot.
    pub const FORGET: u64 = 3;
    /// In a summed past: a site, and how many of the snapshot's blocks of it have been freed.
    pub const FREED: u64 = 4;
    /// In a summed past: a site, and how many blocks of it the snapshot's walk found.
    pub const FOUND: u64 = 5;
}
