//! Warns of what is doubtful about the stacks that a view shows of one source.

use super::health;
use super::health::{UnnamedShare, UnnamedShares, Walks};
use super::shaping::ViewStacks;
use super::source_weights::SourceWeights;
use crate::diagnostics::Warning;
use crate::model::StackSummaries;
use crate::profile::EntryId;
use crate::recording::Recording;

impl ViewStacks {
    /// Warnings about frames without names, and about walks that look broken.
    pub(crate) fn check_stacks(
        &self,
        recording: &Recording,
        weights: &SourceWeights<'_>,
    ) -> Vec<Warning> {
        let mut warnings = health::warnings(self.unnamed_shares(weights));
        if weights.heap.is_none() && weights.source.catalog.frame_pointer_walk {
            let mut walks = Walks::default();
            for (row, fate) in weights
                .rows()
                .iter()
                .zip(self.fates(weights))
                .filter(|(_, fate)| fate.has_frames)
            {
                walks.add(row.hits, fate.is_short_walk);
            }
            warnings.extend(walks.warning_for(recording, weights.rows().iter()));
        }
        warnings
    }

    fn unnamed_shares(&self, weights: &SourceWeights<'_>) -> Vec<UnnamedShare> {
        let source = weights.source;
        if source.unnamed_symbols.is_empty() {
            return Vec::new();
        }
        let named = &self.named;
        let module_of = |id| {
            source
                .unnamed_symbols
                .get(&named.entries.facts(id).unnamed?)
                .copied()
        };
        let modules: Vec<_> = named.entries.ids().map(module_of).collect();
        let mut shares = UnnamedShares::default();
        let mut lacking = StackSummaries::new(&named.stacks);
        // By named stack.
        let mut sets = vec![None; named.stacks.len()];
        for (row, fate) in weights.rows().iter().zip(self.fates(weights)) {
            let Some(stack) = fate.stack.filter(|&stack| self.shown(stack).is_some()) else {
                continue;
            };
            let add = |set, frames: &[EntryId]| {
                frames
                    .iter()
                    .filter_map(|id| modules[id.index()])
                    .fold(set, |set, module| shares.with(set, module))
            };
            let set = *sets[stack.index()].get_or_insert_with(|| lacking.of(stack, add));
            shares.add(set, row.weight.max(1));
        }
        shares.finish(source)
    }
}
