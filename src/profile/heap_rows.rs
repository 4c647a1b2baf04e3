//! The heap's counters for each sample of a profile.
//!
//! They are the largest part of a heap's profile. So those of the first input stay shared with its
//! analysis, and a profile stores only which of them it has, and the few that it changes.

use std::sync::{Arc, OnceLock};

use crate::analysis::{HeapRow, HeapRows, HeapUsage};
use crate::model::{Map, StrId};

#[derive(Debug, Clone, Default)]
pub struct SampleHeapRows {
    shared: Arc<HeapRows>,
    /// The profile's string for each allocator in `shared`, whose ids are the input's.
    shared_allocators: Map<StrId, StrId>,
    own: HeapRows,
    /// For each sample, an index into `shared` and then `own`, as if they were one list.
    picks: Vec<u32>,
    total: OnceLock<HeapUsage>,
}

impl SampleHeapRows {
    pub fn len(&self) -> usize {
        self.picks.len()
    }

    pub fn is_empty(&self) -> bool {
        self.picks.is_empty()
    }

    /// Gives the row of a sample to `read`. See [`HeapRows::with`].
    #[inline(always)]
    pub fn with<T>(&self, sample: usize, read: impl FnOnce(&HeapRow) -> T) -> T {
        let pick = self.picks[sample] as usize;
        let (rows, index) = match pick.checked_sub(self.shared.len()) {
            None => (&*self.shared, pick),
            Some(index) => (&self.own, index),
        };
        rows.with(index, read)
    }

    #[inline(always)]
    pub fn row(&self, sample: usize) -> HeapRow {
        self.with(sample, |row| *row)
    }

    pub fn get(&self, sample: usize) -> Option<HeapRow> {
        (sample < self.len()).then(|| self.row(sample))
    }

    pub fn iter(&self) -> impl Iterator<Item = HeapRow> {
        (0..self.len()).map(|sample| self.row(sample))
    }

    /// The summed usage of some `samples`.
    #[inline]
    pub fn usage_of(&self, samples: impl Iterator<Item = u32>) -> HeapUsage {
        let mut sum = HeapUsage::default();
        for sample in samples {
            self.with(
                sample as usize,
                #[inline(always)]
                |row| sum = sum.plus(&row.usage),
            );
        }
        sum
    }

    /// The summed usage of all the samples.
    pub fn total_usage(&self) -> HeapUsage {
        *(self.total).get_or_init(|| self.usage_of(0..self.len() as u32))
    }

    /// The name of a sample's allocator among the profile's strings. The row's own field may be an
    /// id of its input.
    pub fn allocator(&self, sample: usize) -> StrId {
        let allocator = self.with(sample, |row| row.allocator);
        match (self.picks[sample] as usize) < self.shared.len() {
            true => self.shared_allocators[&allocator],
            false => allocator,
        }
    }

    /// Adds a sample with a row of its own, whose allocator is among the profile's strings.
    pub fn push(&mut self, row: HeapRow) {
        self.picks.push((self.shared.len() + self.own.len()) as u32);
        self.own.push(&row);
        self.total.take();
    }

    /// Adds a sample for each of the `kept` indices into an input's `rows`. `allocator` gives the
    /// profile's string for one of the input's. `changed` may give a row to take instead.
    pub fn extend_from(
        &mut self,
        rows: &Arc<HeapRows>,
        kept: impl Iterator<Item = usize>,
        mut allocator: impl FnMut(StrId) -> StrId,
        mut changed: impl FnMut(usize) -> Option<HeapRow>,
    ) {
        let is_shared = self.is_empty();
        if is_shared {
            self.shared = rows.clone();
            self.total.take();
        }
        let mut latest = None;
        for index in kept {
            let recorded = rows.with(index, |row| row.allocator);
            if let Some(row) = changed(index).or_else(|| (!is_shared).then(|| rows.row(index))) {
                let allocator = allocator(recorded);
                self.push(HeapRow { allocator, ..row });
                continue;
            }
            if latest.replace(recorded) != Some(recorded) {
                self.shared_allocators.insert(recorded, allocator(recorded));
            }
            self.picks.push(index as u32);
        }
    }
}
