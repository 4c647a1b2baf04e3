//! The samples of a series, merged as far as the page need not tell them apart.

use rayon::prelude::*;

use crate::analysis::{Bins, Cohort};
use crate::model::Weight;
use crate::profile::ProfileThreadId;
use crate::reports::diff::Comparison;
use crate::reports::page::serialised_tree::SerialisedTree;
use crate::reports::page::series::PageSeries;

/// Beyond this many, the spans of a series are shared out among the steps of time.
pub const MAX_SPANS: usize = 300_000;

/// All that the page can tell samples apart by. Samples with equal keys become one row, unless they
/// are spans.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PageRowKey {
    /// Nanoseconds into the timeline: exact for a span, and otherwise the start of a step.
    pub time: u64,
    pub thread: ProfileThreadId,
    /// The node of the call tree at which the stack ends.
    pub node: u32,
    /// The power of two that a block's size rounds up to, or 1 for the later side of a comparison.
    pub tag: u32,
    /// For live bytes, how many steps later they were freed. 0 if they never were.
    pub life: u32,
    pub is_span: bool,
}

/// The weight of the samples that have one key.
pub struct PageRow {
    pub key: PageRowKey,
    pub weight: u64,
}

/// The rows of a series, in time order. Without `bins`, all their times are 0.
pub fn rows(
    page_series: &PageSeries,
    tree: &SerialisedTree,
    bins: Option<Bins>,
    comparison: Option<&Comparison>,
) -> Vec<PageRow> {
    let series = &page_series.profile.series;
    let bins = bins.filter(|_| page_series.follows_time);
    let keeps_spans = series
        .samples
        .iter()
        .filter(|sample| sample.is_span)
        .count()
        <= MAX_SPANS;
    let mut rows = Vec::new();
    let mut by_site = vec![None; series.heap_facts.history.rows];
    for (index, sample) in series.samples.iter().enumerate() {
        let heap = series.heap.get(index);
        let tag = match (comparison, heap) {
            (Some(comparison), _) => comparison.is_later(index as u32).into(),
            (_, Some(heap)) => heap.size.checked_next_power_of_two().map_or(64, u64::ilog2),
            _ => 0,
        };
        let node = tree.ends[sample.stack.index()];
        let key = PageRowKey {
            time: 0,
            thread: sample.thread,
            node,
            tag,
            life: 0,
            is_span: false,
        };
        let mut add = |key: PageRowKey, weight: u64| {
            rows.extend((weight > 0).then_some(PageRow { key, weight }))
        };
        let weight = page_series.weight(index);
        let Some(bins) = bins else {
            add(key, weight);
            continue;
        };
        if let Some(site) = heap.and_then(|heap| heap.in_history) {
            // A leak that is suppressed has no weight. Bytes that are not live at the end may have
            // been before.
            by_site[site as usize] =
                (weight > 0 || page_series.choice.weight == Weight::Live).then_some(key);
        } else if sample.is_span && keeps_spans {
            add(
                PageRowKey {
                    time: sample.time.saturating_sub(bins.start),
                    is_span: true,
                    ..key
                },
                weight,
            );
        } else {
            let in_step = |step: usize| PageRowKey {
                time: bins.start_of(step) - bins.start,
                ..key
            };
            bins.share(sample.time, weight, sample.is_span, |step, part| {
                add(in_step(step), part)
            });
        }
    }
    if let Some((bins, heap_bins)) = bins.zip(series.heap_facts.bins) {
        let steps: Vec<_> = (0..heap_bins.count)
            .map(|bin| bins.index(heap_bins.start_of(bin)) as u32)
            .collect();
        add_history(page_series, &by_site, &steps, bins.width, &mut rows);
    }
    rows.par_sort_unstable_by_key(|row| (row.key, row.weight));
    rows.dedup_by(|next, kept| {
        let merges = next.key == kept.key && !next.key.is_span;
        if merges {
            kept.weight = kept.weight.saturating_add(next.weight);
        }
        merges
    });
    rows
}

/// Adds rows from the heap's history, for each allocation site that has a key in `by_site`. `steps`
/// maps each bin of the heap to the page's step that holds it, and `width` is the length of a step.
fn add_history(
    page_series: &PageSeries,
    by_site: &[Option<PageRowKey>],
    steps: &[u32],
    width: u64,
    rows: &mut Vec<PageRow>,
) {
    let history = &page_series.profile.series.heap_facts.history;
    let weight = &page_series.choice.weight;
    let mut add = |cohort: &Cohort, life: u32, weight: u64| {
        let Some(key) = by_site[cohort.row as usize].filter(|_| weight > 0) else {
            return;
        };
        let time = u64::from(steps[cohort.bin as usize]) * width;
        rows.push(PageRow {
            key: PageRowKey { time, life, ..key },
            weight,
        });
    };
    for cohort in &history.cohorts {
        add(cohort, 0, cohort.usage().sum_for(weight).weight);
    }
    for release in history.releases.iter().filter(|_| *weight == Weight::Live) {
        let cohort = &history.cohorts[release.cohort as usize];
        let life = steps[release.bin as usize] - steps[cohort.bin as usize];
        if life > 0 {
            add(cohort, life, release.bytes);
        }
    }
}
