//! Warns of missing symbols and broken frame-pointer walks among the stacks of one input.

use super::source_weights::SourceWeights;
use super::stack_quality;
use super::stack_quality::{UnnamedShare, UnnamedShares, WalkCounts};
use super::view_stacks::ViewStacks;
use crate::diagnostics::Warning;
use crate::model::StackSummaries;
use crate::profile::EntryId;
use crate::recording::Recording;

impl ViewStacks {
    /// The warnings about one input's frames without symbols, and about walks that look broken.
    pub(crate) fn check_stacks(
        &self,
        recording: &Recording,
        weights: &SourceWeights<'_>,
    ) -> Vec<Warning> {
        let mut warnings = stack_quality::warnings(self.unnamed_shares(weights));
        if weights.heap.is_none() && weights.source.catalog.frame_pointer_walk {
            let mut walks = WalkCounts::default();
            for (row, outcome) in weights
                .rows()
                .iter()
                .zip(self.outcomes(weights))
                .filter(|(_, outcome)| outcome.has_frames)
            {
                walks.add(row.hits, outcome.is_short_walk);
            }
            warnings.extend(walks.warning_for(recording, weights.rows().iter()));
        }
        warnings
    }

    /// For each module that lacks symbols, the share of the weight on stacks with such a frame.
    fn unnamed_shares(&self, weights: &SourceWeights<'_>) -> Vec<UnnamedShare> {
        let source = weights.source;
        if source.unnamed_symbols.is_empty() {
            return Vec::new();
        }
        let symbolized = &self.symbolized;
        let module_of = |id| {
            source
                .unnamed_symbols
                .get(&symbolized.entries.info(id).unnamed?)
                .copied()
        };
        let modules: Vec<_> = symbolized.entries.ids().map(module_of).collect();
        let mut shares = UnnamedShares::default();
        let mut lacking = StackSummaries::new(&symbolized.stacks);
        // The set of such modules on each symbolized stack, once it has been worked out.
        let mut sets = vec![None; symbolized.stacks.len()];
        for (index, (row, outcome)) in weights
            .rows()
            .iter()
            .zip(self.outcomes(weights))
            .enumerate()
        {
            let Some(stack) = outcome.stack.filter(|&stack| self.shown(stack).is_some()) else {
                continue;
            };
            let add = |set, frames: &[EntryId]| {
                frames
                    .iter()
                    .filter_map(|id| modules[id.index()])
                    .fold(set, |set, module| shares.with(set, module))
            };
            let set = *sets[stack.index()].get_or_insert_with(|| lacking.of(stack, add));
            // What has no weight counts once, which in a heap is once for each site.
            let merged = weights
                .heap
                .filter(|_| row.weight == 0)
                .map_or(0, |heap| heap.heap_rows.with(index, |row| row.merged_sites));
            shares.add(set, row.weight.max(1) + u64::from(merged));
        }
        shares.finish(source)
    }
}
