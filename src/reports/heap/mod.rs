//! Heap reports: totals of allocations, and how live bytes changed over time.

pub(crate) mod figures;
pub(crate) mod growth;
