//! The reports on a heap: its totals and trees, its leaks, and its resident memory.

pub(crate) mod leaks;
pub(crate) mod memory;
pub(crate) mod resident;
