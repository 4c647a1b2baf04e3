//! One input's aggregate, in the one form that the rest of building a profile reads.

use std::borrow::Cow;

use crate::analysis::{Aggregate, AnalysisResult, HeapWeights, Schedule, StackRow, WeightedRows};
use crate::model::{AllocationLayer, TimeRange};
use crate::profile::frames::strip::{StackPurpose, StripPolicy};
use crate::recording::RecordedInput;

/// The aggregate rows of one source, whichever analysis they come from.
pub struct SourceWeights<'a> {
    /// Its index among the recording's sources.
    pub index: usize,
    pub source: &'a RecordedInput,
    pub result: &'a AnalysisResult,
    /// The analysis's own rows, or those of the critical path through its schedule.
    pub weighted: Cow<'a, WeightedRows>,
    /// The rest of the aggregate, if the rows are allocation sites.
    pub heap: Option<&'a HeapWeights>,
    /// The time that the rows cover, if the input has times.
    pub extent: Option<TimeRange>,
    /// Whether the input has wake-up events. Finding that out takes a search, so it is done once.
    pub records_wakes: bool,
    /// For each kind of event, the index of its policy among the view's strip policies.
    policies: Vec<usize>,
}

impl<'a> SourceWeights<'a> {
    /// `weigh_path` gives the rows of a schedule and the time that they cover. The strip policies
    /// that the source's stacks need are added to `all_policies`.
    pub fn new(
        index: usize,
        source: &'a RecordedInput,
        result: &'a AnalysisResult,
        weigh_path: impl FnOnce(&Schedule) -> (WeightedRows, Option<TimeRange>),
        strips: bool,
        all_policies: &mut Vec<StripPolicy>,
    ) -> Self {
        let (weighted, heap, path_extent) = match &result.aggregate {
            Aggregate::Events(weighted) => (Cow::Borrowed(weighted), None, None),
            Aggregate::Heap(heap) => (Cow::Borrowed(&heap.weighted), Some(heap), None),
            Aggregate::Schedule(schedule) => {
                let (weighted, extent) = weigh_path(schedule);
                (Cow::Owned(weighted), None, extent)
            }
        };
        let purpose = match heap.map(|heap| heap.layer) {
            None => StackPurpose::Events,
            Some(AllocationLayer::Allocator) => StackPurpose::AllocatorCalls,
            Some(_) => StackPurpose::Allocations,
        };
        let stripping = source.catalog.conventions.stripping;
        let mut index_of = |from_timer| {
            let policy = StripPolicy {
                stripping,
                purpose,
                from_timer,
                strips,
            };
            all_policies
                .iter()
                .position(|&known| known == policy)
                .unwrap_or_else(|| {
                    all_policies.push(policy);
                    all_policies.len() - 1
                })
        };
        let kinds = source.catalog.kinds.iter();
        Self {
            index,
            source,
            result,
            weighted,
            heap,
            extent: path_extent.or(result.run.extent),
            records_wakes: source.catalog.has_all_wakeups(),
            policies: kinds.map(|kind| index_of(kind.from_timer)).collect(),
        }
    }

    pub fn rows(&self) -> &[StackRow] {
        &self.weighted.rows
    }

    /// The index of the policy by which the stack of `row` is stripped.
    pub fn policy(&self, row: &StackRow) -> usize {
        self.policies[row.kind.index()]
    }
}
