//! Weights by stack from samples and spans, for every weight that is not about the heap.

pub(crate) mod aggregator;
mod parallelism;
mod ticks;
