//! What the analysis of one input gives.

use super::{HeapWeights, RunReport, Schedule, WeightedRows};
use crate::diagnostics::{EmptyReason, Result};
use crate::model::{Catalog, StackId, Weight};

/// The result of running an [`AnalysisRequest`](super::AnalysisRequest) on one input.
#[derive(Debug, Clone)]
pub struct AnalysisResult {
    pub aggregate: Aggregate,
    pub run: RunReport,
    /// What to tell the user if the aggregate turns out to have nothing to show.
    pub empty_reason: EmptyReason,
}

impl AnalysisResult {
    pub(super) fn of_heap(heap: HeapWeights, catalog: &Catalog, run: RunReport) -> Self {
        Self {
            empty_reason: heap.empty_reason(catalog),
            aggregate: Aggregate::Heap(heap),
            run,
        }
    }
}

impl HeapWeights {
    /// The result that a request for another of the heap's weights would give. It takes no pass
    /// over the events.
    pub fn reweigh(&self, weight: &Weight, catalog: &Catalog, run: &RunReport) -> AnalysisResult {
        AnalysisResult::of_heap(self.with_weight(weight), catalog, run.clone())
    }
}

/// What an analysis made of the events. Its stacks are still the recorded ones, without symbols.
#[derive(Debug, Clone)]
pub enum Aggregate {
    /// Sums of samples or of spans, by stack.
    Events(WeightedRows),
    /// What became of the blocks of each allocation site.
    Heap(HeapWeights),
    /// When each thread ran and waited.
    Schedule(Schedule),
}

impl Aggregate {
    /// The weights by stack. A schedule has none until a critical path has been found in it.
    pub fn weighted_rows(&self) -> Option<&WeightedRows> {
        match self {
            Self::Events(weighted) | Self::Heap(HeapWeights { weighted, .. }) => Some(weighted),
            Self::Schedule(_) => None,
        }
    }

    /// Calls `visit` with every stack id in the aggregate, so that the ids can be listed or
    /// renumbered.
    pub fn visit_stacks(&mut self, visit: impl FnMut(&mut StackId) -> Result<()>) -> Result<()> {
        match self {
            Self::Events(weighted) | Self::Heap(HeapWeights { weighted, .. }) => {
                weighted.visit_stacks(visit)
            }
            Self::Schedule(schedule) => schedule.visit_stacks(visit),
        }
    }
}
