//! Heap reports: totals of allocations, the list of leaks, and how live bytes changed over time.

pub(crate) mod figures;
pub(crate) mod growth;
pub(crate) mod leaks;
