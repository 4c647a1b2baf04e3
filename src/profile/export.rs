//! What exports need beyond trees and tables: distinct stacks, and the calls between functions.

use std::sync::Arc;

use super::{Merger, Profile, Sample, Series};
use crate::model::{Map, Stacks};

impl Profile {
    /// Keeps only the samples that count, and only their stacks, with each group as a root frame.
    pub(crate) fn settle_stacks(&mut self) {
        let tables = Arc::make_mut(&mut self.tables);
        let series = &mut self.series;
        if series.heap.is_empty() {
            series.samples.retain(super::Sample::counts);
        }
        let frames: Vec<_> = tables.groups.iter().map(|group| group.frame.clone()).collect();
        let roots: Vec<_> = frames.iter().map(|frame| (!frame.is_empty()).then(|| tables.labelled(frame))).collect();
        let mut distinct = Stacks::default();
        let mut known = Map::default();
        for sample in &mut series.samples {
            sample.stack = *known.entry((sample.stack, sample.group)).or_insert_with(|| {
                distinct.intern(&[tables.stack(sample.stack), roots[sample.group as usize].as_slice()].concat())
            });
        }
        tables.stacks = distinct;
    }

    /// The same weights with one sample for each stack.
    pub(super) fn summed_by_stack(&self) -> Self {
        let mut merger = Merger::new(true, 0);
        let plain = |one: &Sample| Sample { stack: one.stack, hits: one.hits, weight: one.weight, ..Sample::default() };
        self.series.samples.iter().for_each(|sample| merger.push(plain(sample)));
        let series = Series { samples: merger.finish(), ..Series::new(self.weight().clone(), self.unit().clone()) };
        Self { tables: self.tables.clone(), series, extent: self.extent, warnings: Vec::new(), why_empty: None }
    }

    /// By stack, its total weight.
    pub(crate) fn stack_weights(&self) -> Vec<u64> {
        let mut weights = vec![0; self.tables.stacks.len()];
        self.series.samples.iter().for_each(|sample| weights[sample.stack as usize] += sample.weight);
        weights
    }

    /// Each caller and callee, with the weight of the stacks in which the one calls the other.
    pub(crate) fn calls(&self) -> Vec<((u32, u32), u64)> {
        let mut calls: Map<_, (u64, u32)> = Map::default();
        for (stack, weight) in (0..).zip(self.stack_weights()) {
            for pair in self.tables.stack(stack).windows(2) {
                let (sum, last_stack) = calls.entry((pair[1], pair[0])).or_insert((0, u32::MAX));
                if std::mem::replace(last_stack, stack) != stack {
                    *sum += weight;
                }
            }
        }
        let mut calls: Vec<_> = calls.into_iter().map(|(pair, (weight, _))| (pair, weight)).collect();
        calls.sort_unstable();
        calls
    }

    /// The samples that count, by thread and then by time. A thread that was renamed has its last name.
    pub(crate) fn by_thread(&self) -> Vec<(super::ThreadInfo, Vec<u32>)> {
        let thread = |index: u32| self.tables.threads[self.sample(index).thread as usize];
        let key = |index: u32| {
            (thread(index).id, if thread(index).id == 0 { thread(index).name } else { Default::default() })
        };
        let mut samples = self.counted();
        samples.sort_by_key(|&index| (key(index), self.sample(index).time));
        samples.chunk_by(|&a, &b| key(a) == key(b)).map(|own| (thread(own[own.len() - 1]), own.to_vec())).collect()
    }
}
