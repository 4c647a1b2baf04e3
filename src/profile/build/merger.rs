//! Adds up samples that the view does not tell apart. They arise because recorded stacks that
//! differ only in their addresses become one stack once they are symbolized.

use crate::model::{PrefetchQueue, prefetch};
use crate::profile::SampleRow;

/// Collects samples, and adds each to the latest on the same stack if the two are alike. This needs
/// no hash table, at the price that some samples that are alike stay apart.
pub(crate) struct SampleMerger {
    samples: Vec<SampleRow>,
    /// The index of the latest sample on each stack, or `u32::MAX` if it has none. `None` if
    /// samples must stay apart, as when they have times.
    latest: Option<Vec<u32>>,
    /// Samples that are held back while the ones that they may be added to are prefetched.
    waiting: PrefetchQueue<SampleRow>,
}

impl SampleMerger {
    pub fn new(merges: bool, max_samples: usize) -> Self {
        Self {
            samples: Vec::with_capacity(max_samples),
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
        if let Some(due) = self.waiting.push(sample) {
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

    /// The number of samples so far, without any that still wait to be merged.
    pub fn len(&self) -> usize {
        self.samples.len()
    }

    pub fn finish(mut self) -> Vec<SampleRow> {
        self.waiting.drain().for_each(|sample| self.merge(sample));
        self.samples
    }
}
