//! Joins the steps of the past as they age.

use std::cmp::Reverse;

use super::Past;
use crate::model::sums::{BlockSum, LevelMove, SampleSum, SpanSum, SummedStep};
use crate::model::{Catalog, SiteId};
use crate::record::keep::fold::blocks::level_bytes;
use crate::record::keep::fold::grid::StepGrid;
use crate::record::keep::fold::spans::SpanFolder;

/// Sorts `entries`, and adds up those that have one key, in their order.
pub fn combine<K: Ord + Copy, V>(entries: &mut Vec<(K, V)>, add: impl Fn(&V, &V) -> V) {
    if !entries.is_sorted_by_key(|&(key, _)| key) {
        entries.sort_by_cached_key(|&(key, _)| key);
    }
    entries.dedup_by(|(key, value), (kept_key, kept)| {
        (key == kept_key)
            .then(|| *kept = add(kept, value))
            .is_some()
    });
    entries.shrink_to_fit();
}

/// Sorts the lists of a step, and leaves each key in them once.
pub fn normalise(step: &mut SummedStep) {
    combine(&mut step.samples, |one, other| SampleSum {
        count: one.count + other.count,
        period: one.period.saturating_add(other.period),
    });
    combine(&mut step.spans, |one, other| SpanSum {
        count: one.count + other.count,
        nanoseconds: one.nanoseconds.saturating_add(other.nanoseconds),
        ready: one.ready.saturating_add(other.ready),
    });
    combine(&mut step.blocks, BlockSum::plus);
}

/// By how many bytes one `part` of each site's sum raises the heap.
fn rise(
    catalog: &Catalog,
    blocks: &[(SiteId, BlockSum)],
    part: fn(&BlockSum) -> LevelMove,
) -> i128 {
    let of_site = |(site, sum): &(SiteId, BlockSum)| {
        part(sum).net() * i128::from(level_bytes(catalog, *site))
    };
    blocks.iter().map(of_site).sum()
}

/// Adds the step after `step` to it.
fn join(catalog: &Catalog, step: &mut SummedStep, mut next: SummedStep) {
    step.time.end = next.time.end;
    step.samples.extend(next.samples);
    step.spans.extend(next.spans);
    let is_peak_later = rise(catalog, &step.blocks, |sum| sum.from_peak)
        + rise(catalog, &next.blocks, |sum| sum.to_peak)
        > 0;
    // Each site gets its place on one side of the joint peak, whether or not it is in both steps.
    let nothing = BlockSum::default();
    match is_peak_later {
        true => step
            .blocks
            .iter_mut()
            .for_each(|(_, sum)| *sum = sum.then(&nothing, true)),
        false => next
            .blocks
            .iter_mut()
            .for_each(|(_, sum)| *sum = nothing.then(sum, false)),
    }
    step.blocks.extend(next.blocks);
    combine(&mut step.blocks, |earlier, later| {
        earlier.then(later, is_peak_later)
    });
}

impl Past<'_> {
    /// Joins the steps that are in one cell at this `resolution`. In a budget of `entries`, only so
    /// many spans stay whole.
    pub(super) fn widen_steps(&mut self, now: u64, resolution: u64, entries: u64) {
        let Some(origin) = self.sums.steps.first().map(|first| first.time.start) else {
            return;
        };
        let grid = StepGrid {
            origin,
            now,
            resolution,
        };
        let mut steps: Vec<SummedStep> = Vec::new();
        for step in std::mem::take(&mut self.sums.steps) {
            match steps
                .last_mut()
                .filter(|last| grid.cell_of(last.time.start).end >= step.time.end)
            {
                Some(last) => join(&self.catalog, last, step),
                None => steps.push(step),
            }
        }
        self.sums.steps = steps;
        self.sum_shorter_spans(entries as usize / 16);
        self.thin_readings(entries as usize / 16);
    }

    /// Leaves whole only the longest span of each kind in each step, and `most` of those.
    pub(super) fn sum_shorter_spans(&mut self, most: usize) {
        let sums = &mut self.sums;
        let mut whole = std::mem::take(&mut sums.whole_spans);
        whole.sort_unstable_by_key(|span| (Reverse(span.time.length()), span.time.start, span.key));
        let mut folder = SpanFolder::default();
        for span in whole {
            match folder.whole_count() < most {
                true => folder.add(&sums.steps, span),
                false => folder.sum(&sums.steps, span),
            }
        }
        folder.finish(sums);
        sums.whole_spans
            .sort_unstable_by_key(|span| (span.time.start, span.key));
        sums.steps.iter_mut().for_each(normalise);
    }
}
