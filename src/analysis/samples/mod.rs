//! Weights by stack from samples and spans, for every weight that is not about the heap.

pub(crate) mod aggregator;
mod osv_ticks;
mod parallelism;

pub(crate) use aggregator::EventAggregator;
