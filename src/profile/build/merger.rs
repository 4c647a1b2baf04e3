//! Adds up samples that nothing tells apart. Stacks that differ only in their addresses are one stack once named.

use crate::model::{PrefetchQueue, prefetch};
use crate::profile::SampleRow;

pub(crate) struct SampleMerger {
    samples: Vec<SampleRow>,
    /// By stack, its latest sample. `None` if samples have times, and so must stay apart.
    latest: Option<Vec<u32>>,
    waiting: PrefetchQueue<SampleRow>,
}

impl SampleMerger {
    pub fn new(merges: bool, most_samples: usize) -> Self {
        Self {
            samples: Vec::with_capacity(most_samples),
            latest: merges.then(Vec::new),
            waiting: PrefetchQueue::default(),
        }
    }

    #[inline]
    pub fn push(&mut self, sample: SampleRow) {
        let Some(latest) = &self.latest else {
            return self.samples.push(sample);
        };
        if let Some(known) = latest
            .get(sample.stack.index())
            .and_then(|&at| self.samples.get(at as usize))
        {
            prefetch(Some(known));
            prefetch(Some(&known.is_span));
        }
        if let Some(due) = self.waiting.pass(sample) {
            self.merge(due);
        }
    }

    /// Adds a sample to the one before it on the same stack, if they are alike.
    #[inline]
    fn merge(&mut self, sample: SampleRow) {
        let latest = self.latest.get_or_insert_default();
        latest.resize(latest.len().max(sample.stack.index() + 1), u32::MAX);
        let key = |one: &SampleRow| (one.group, one.thread, one.cpu, one.name, one.is_span);
        if let Some(known) = self.samples.get_mut(latest[sample.stack.index()] as usize)
            && key(known) == key(&sample)
            && let Some(sums) = known
                .hits
                .checked_add(sample.hits)
                .zip(known.weight.checked_add(sample.weight))
        {
            (known.hits, known.weight) = sums;
        } else {
            latest[sample.stack.index()] = self.samples.len() as u32;
            self.samples.push(sample);
        }
    }

    pub fn finish(mut self) -> Vec<SampleRow> {
        self.waiting.drain().for_each(|sample| self.merge(sample));
        self.samples
    }
}
