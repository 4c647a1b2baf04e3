//! The samples of a series, merged as far as the page need not tell them apart.

use rayon::prelude::*;

use crate::analysis::Bins;
use crate::model::Weight;
use crate::profile::offers::Offer;
use crate::profile::outline::OutlinedTree;
use crate::profile::{Comparison, ThreadRef};

/// Beyond this many, the spans of a series are shared out among the steps of time.
pub const MOST_SPANS: usize = 300_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// Nanoseconds into the timeline: exact for a span, and otherwise the start of a step.
    pub time: u64,
    pub thread: ThreadRef,
    pub node: u32,
    /// The power of two that a block's size rounds up to, or 1 for the later side of a comparison.
    pub tag: u32,
    /// For live bytes, how many steps later they were freed. 0 if they never were.
    pub life: u32,
    pub is_span: bool,
}

pub struct Row {
    pub key: Key,
    pub weight: u64,
}

/// In time order.
pub fn rows(offer: &Offer, tree: &OutlinedTree, bins: Option<Bins>, comparison: Option<&Comparison>) -> Vec<Row> {
    let series = &offer.profile.series;
    let bins = bins.filter(|_| offer.follows_time);
    let keeps_spans = series.samples.iter().filter(|sample| sample.is_span).count() <= MOST_SPANS;
    let mut rows = Vec::with_capacity(series.samples.len());
    for (index, sample) in series.samples.iter().enumerate() {
        let heap = series.heap.get(index);
        let tag = match (comparison, heap) {
            (Some(comparison), _) => comparison.is_later(index as u32).into(),
            (_, Some(heap)) => heap.size.checked_next_power_of_two().map_or(64, u64::ilog2),
            _ => 0,
        };
        let node = tree.ends[sample.stack.index()];
        let key = Key { time: 0, thread: sample.thread, node, tag, life: 0, is_span: false };
        let mut add = |key: Key, weight: u64| rows.extend((weight > 0).then_some(Row { key, weight }));
        let weight = offer.weight(index);
        let Some(bins) = bins else {
            add(key, weight);
            continue;
        };
        let in_step = |step: usize| Key { time: bins.start_of(step) - bins.start, ..key };
        if sample.is_span && keeps_spans {
            add(Key { time: sample.time.saturating_sub(bins.start), is_span: true, ..key }, weight);
        } else {
            bins.share(sample.time, weight, sample.is_span, |step, part| add(in_step(step), part));
        }
        if let Some((heap, heap_bins)) =
            heap.zip(series.heap_facts.bins).filter(|_| offer.choice.weight == Weight::Live)
        {
            let step = bins.index(sample.time);
            for release in &series.heap_facts.releases[heap.first_release as usize..][..heap.release_count as usize] {
                let life = (bins.index(heap_bins.start_of(release.bin as usize)) - step) as u32;
                add(Key { life, ..in_step(step) }, if life > 0 { release.blocks.saturating_mul(heap.size) } else { 0 });
            }
        }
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
