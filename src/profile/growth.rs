//! How the live bytes of each allocating stack changed over time, which tells a leak from a cache that filled once.

use super::{EntryId, Profile};
use crate::model::Map;

/// One stack's live bytes.
#[derive(Debug)]
pub(crate) struct Growth<'p> {
    /// Innermost first.
    pub stack: &'p [EntryId],
    /// At the end of each bin.
    pub live: Vec<u64>,
    /// Of the eighths of the time, at least three had a floor above all before them, and one of those was in the last two.
    /// It also ended with more than it began with.
    pub keeps_growing: bool,
}

impl Profile {
    /// The `most` stacks that keep growing, and the `most` largest others, each by falling high point.
    pub(crate) fn growth(&self, most: usize) -> Vec<Growth<'_>> {
        let Some(bins) = self.series.heap_facts.bins else { return Vec::new() };
        let mut by_stack: Map<&[EntryId], Vec<u32>> = Map::default();
        (0..self.series.heap.len() as u32)
            .for_each(|index| by_stack.entry(self.stack_of(index)).or_default().push(index));
        let live = |samples: &[u32]| {
            let mut changes = vec![0i64; bins.count];
            for &index in samples {
                let change = &mut changes[bins.index(self.sample(index).time)];
                *change = change.saturating_add(self.series.heap[index as usize].growth);
            }
            let running = changes.into_iter().scan(0i64, |sum, change| {
                *sum = sum.saturating_add(change);
                Some((*sum).max(0) as u64)
            });
            running.collect::<Vec<_>>()
        };
        let rate = |samples: &Vec<u32>| {
            let live = live(samples);
            // Churn has peaks but comes back down, so it is the lowest points that tell.
            let floors = (0..8).map(|part| {
                live[live.len() * part / 8..live.len() * (part + 1) / 8].iter().copied().min().unwrap_or(0)
            });
            let rises = floors.scan(0, |highest, floor| Some(floor > std::mem::replace(highest, floor.max(*highest))));
            let rises: Vec<_> = (0..).zip(rises).filter_map(|(part, rose)| rose.then_some(part)).collect();
            (
                rises.len() >= 3 && rises.last() >= Some(&6) && live.last() > live.first(),
                live.into_iter().max().unwrap_or(0),
                std::cmp::Reverse(samples[0]),
            )
        };
        let mut rated: Vec<_> =
            by_stack.values().map(|samples| (rate(samples), samples)).filter(|rated| rated.0.1 > 0).collect();
        rated.sort_unstable_by_key(|rated| std::cmp::Reverse(rated.0));
        let picked = rated.chunk_by(|a, b| a.0.0 == b.0.0).flat_map(|alike| alike.iter().take(most));
        picked
            .map(|(rating, samples)| Growth {
                stack: self.stack_of(samples[0]),
                live: live(samples),
                keeps_growing: rating.0,
            })
            .collect()
    }
}
