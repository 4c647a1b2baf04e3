//! Adds up weights by stack, and by whatever else the view keeps apart.

use super::Bins;
use super::row::{RowDetail, StackRow, StackRowKey, TimeDetail};
use crate::diagnostics::{Error, Result};
use crate::model::{Map, PrefetchQueue, StackId, TimeRange, prefetch};

/// A weight and the number of events behind it. Sums order by weight, then by hits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WeightSum {
    pub weight: u64,
    pub hits: u64,
}

impl WeightSum {
    /// Whether both the weight and the hits are at least those of `floor`.
    pub fn reaches(self, floor: Self) -> bool {
        self.weight >= floor.weight && self.hits >= floor.hits
    }
}

impl std::ops::AddAssign for WeightSum {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.weight += other.weight;
        self.hits += other.hits;
    }
}

impl std::iter::Sum for WeightSum {
    fn sum<I: Iterator<Item = Self>>(sums: I) -> Self {
        let mut all = Self::default();
        sums.for_each(|one| all += one);
        all
    }
}

/// Under [`TimeDetail::Binned`], rows keep their exact times until there are this many.
const ROWS_BEFORE_BINNING: usize = 1 << 20;
/// With fewer stacks than this, their sums stay in the CPU's cache and need no prefetching.
const STACKS_IN_CACHE: usize = 4096;

/// The running sums of the row that a stack last added to. They are kept apart from the much larger
/// [`StackRow`], and aligned, so that adding an event touches a single cache line.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct ActiveRow {
    key: StackRowKey,
    /// An index into the counter's rows.
    row: u32,
    hits: u64,
    weight: u64,
}

impl ActiveRow {
    const NONE: Self = Self {
        key: StackRowKey::NONE,
        row: u32::MAX,
        hits: 0,
        weight: 0,
    };
}

/// Adds up rows that have the same stack and the same [`StackRowKey`].
///
/// This runs once for every sample, so the usual case avoids hashing. Most stacks only ever have
/// one row, and its sums are found by indexing with the stack's id. Only when a stack comes with
/// another key, such as a second thread, are the sums written back and the row looked up by hash.
pub struct StackCounter {
    detail: RowDetail,
    /// The hits and the weight of a row are out of date while it is active.
    rows: Vec<StackRow>,
    /// Indexed by `StackId`.
    active: Vec<ActiveRow>,
    /// The index of every row that has been displaced from `active`.
    row_indices: Map<(StackId, StackRowKey), u32>,
    /// Rows whose entries in `active` are still being prefetched.
    prefetch_queue: PrefetchQueue<StackRow>,
    /// The number of rows at which they are next merged into bins.
    rows_before_binning: usize,
    overflowed: bool,
}

impl StackCounter {
    pub fn new(detail: RowDetail) -> Self {
        Self {
            detail,
            rows: Vec::new(),
            active: Vec::new(),
            row_indices: Map::default(),
            prefetch_queue: PrefetchQueue::default(),
            rows_before_binning: ROWS_BEFORE_BINNING,
            overflowed: false,
        }
    }

    pub fn detail(&self) -> RowDetail {
        self.detail
    }

    #[inline(always)]
    pub fn add(&mut self, row: StackRow) {
        if self.detail.times != TimeDetail::Summed {
            return self.rows.push(row);
        }
        if self.active.len() < STACKS_IN_CACHE {
            return self.sum(row);
        }
        prefetch(self.active.get(row.stack.index()));
        if let Some(due) = self.prefetch_queue.push(row) {
            self.sum(due);
        }
    }

    #[inline(always)]
    fn sum(&mut self, row: StackRow) {
        let key = self.detail.key(&row);
        if self
            .active
            .get(row.stack.index())
            .is_none_or(|active| active.key != key)
        {
            self.switch_row(self.detail.coarsen(row), key);
        }
        let active = &mut self.active[row.stack.index()];
        let (weight, overflowed) = active.weight.overflowing_add(row.weight);
        active.hits = active.hits.saturating_add(row.hits);
        active.weight = weight;
        self.overflowed |= overflowed;
    }

    /// Makes the row with `key` the active one of its stack, and creates that row if it is new.
    #[inline(never)]
    fn switch_row(&mut self, row: StackRow, key: StackRowKey) {
        self.active.resize(
            self.active.len().max(row.stack.index() + 1),
            ActiveRow::NONE,
        );
        let active = &mut self.active[row.stack.index()];
        let mut known = None;
        if let Some(last) = self.rows.get_mut(active.row as usize) {
            last.hits = active.hits;
            last.weight = active.weight;
            self.row_indices.insert((row.stack, active.key), active.row);
            known = self.row_indices.get(&(row.stack, key)).copied();
        }
        let index = known.unwrap_or_else(|| {
            self.rows.push(StackRow {
                hits: 0,
                weight: 0,
                ..row
            });
            self.rows.len() as u32 - 1
        });
        let StackRow { hits, weight, .. } = self.rows[index as usize];
        *active = ActiveRow {
            key,
            row: index,
            hits,
            weight,
        };
    }

    /// Returns the rows in order of first appearance, or an error if a weight overflowed.
    pub fn finish(mut self) -> Result<Vec<StackRow>> {
        self.prefetch_queue.drain().for_each(|row| self.sum(row));
        for active in &self.active {
            if let Some(row) = self.rows.get_mut(active.row as usize) {
                row.hits = active.hits;
                row.weight = active.weight;
            }
        }
        if self.overflowed {
            Err(Error::input(
                "its weights add up to more than 64 bits can hold",
            ))
        } else {
            Ok(self.rows)
        }
    }

    /// Bounds the number of rows of a long recording under [`TimeDetail::Binned`], by merging those
    /// that fall in one bin. `extent` gives the time that has been seen so far.
    #[inline]
    pub fn compact(&mut self, extent: impl FnOnce() -> TimeRange) {
        if self.detail.times == TimeDetail::Binned && self.rows.len() >= self.rows_before_binning {
            self.bin(Bins::round(extent()));
        }
    }

    #[cold]
    fn bin(&mut self, bins: Bins) {
        let mut row_indices: Map<_, usize> = Map::default();
        for row in std::mem::take(&mut self.rows) {
            let mut hits = row.hits;
            let cpu = self.detail.coarsen(row).cpu;
            bins.share(row.time, row.weight, row.is_span, |bin, weight| {
                let index = *row_indices
                    .entry((row.stack, row.kind, row.thread, cpu, row.label, bin))
                    .or_insert_with(|| {
                        self.rows.push(StackRow {
                            hits: 0,
                            weight: 0,
                            time: bins.start_of(bin),
                            is_span: false,
                            ..row
                        });
                        self.rows.len() - 1
                    });
                let sum = &mut self.rows[index];
                sum.hits = sum.hits.saturating_add(std::mem::take(&mut hits));
                self.overflowed |= sum.weight.checked_add(weight).is_none();
                sum.weight = sum.weight.saturating_add(weight);
            });
        }
        self.rows_before_binning = self.rows_before_binning.max(self.rows.len() * 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::RowSplit;
    use crate::analysis::testing::Random;
    use crate::model::{KindId, StrId, ThreadId};

    fn random_rows(random: &mut Random, count: u64, stacks: u64) -> Vec<StackRow> {
        let row = |time| StackRow {
            stack: StackId(random.below(stacks) as u32),
            kind: KindId(random.below(2) as u32),
            thread: ThreadId(random.below(3) as u32),
            cpu: random.below(3) as u32,
            label: StrId(random.below(3) as u32),
            hits: random.below(4),
            weight: random.below(100),
            time,
            ..StackRow::default()
        };
        (0..count).map(row).collect()
    }

    #[test]
    fn sums_equal_those_of_a_plain_map() {
        let mut random = Random(1);
        // The larger number of stacks takes the path through the prefetch queue.
        for stacks in [5, 2 * STACKS_IN_CACHE as u64] {
            let rows = random_rows(&mut random, 5000, stacks);
            for threads in [false, true] {
                for split in [RowSplit::None, RowSplit::ByCpu, RowSplit::ByLabel] {
                    let key = |row: &StackRow| {
                        (
                            row.stack,
                            row.kind,
                            threads.then_some(row.thread),
                            (split == RowSplit::ByCpu).then_some(row.cpu),
                            (split == RowSplit::ByLabel).then_some(row.label),
                        )
                    };
                    let sum = |row: &StackRow| WeightSum {
                        weight: row.weight,
                        hits: row.hits,
                    };
                    let detail = RowDetail {
                        threads,
                        split,
                        ..RowDetail::default()
                    };
                    let mut counter = StackCounter::new(detail);
                    let mut sums: Map<_, WeightSum> = Map::default();
                    let mut order = Vec::new();
                    for row in &rows {
                        counter.add(*row);
                        if !sums.contains_key(&key(row)) {
                            order.push(key(row));
                        }
                        *sums.entry(key(row)).or_default() += sum(row);
                    }
                    let counted = counter.finish().unwrap();
                    assert_eq!(counted.len(), order.len(), "{detail:?}");
                    for (row, expected) in counted.iter().zip(order) {
                        assert_eq!((key(row), sum(row)), (expected, sums[&expected]));
                    }
                }
            }
        }
    }

    #[test]
    fn only_binned_rows_are_merged_and_no_weight_is_lost() {
        let rows = random_rows(&mut Random(2), 5000, 2);
        let extent = TimeRange {
            start: 0,
            end: 1_000_000,
        };
        let by_bin = |rows: &[StackRow]| {
            let mut sums: Map<_, WeightSum> = Map::default();
            for row in rows {
                let bin = Bins::round(extent).index(row.time);
                let key = (row.stack, row.kind, row.thread, row.label, bin);
                *sums.entry(key).or_default() += WeightSum {
                    weight: row.weight,
                    hits: row.hits,
                };
            }
            sums
        };
        for times in [TimeDetail::Exact, TimeDetail::Binned] {
            let mut counter = StackCounter::new(RowDetail {
                times,
                ..RowDetail::default()
            });
            counter.rows_before_binning = 500;
            for row in &rows {
                counter.add(*row);
                counter.compact(|| extent);
            }
            let counted = counter.finish().unwrap();
            assert_eq!(counted.len() == rows.len(), times == TimeDetail::Exact);
            assert_eq!(by_bin(&counted), by_bin(&rows));
        }
    }

    #[test]
    fn a_weight_that_overflows_is_an_error() {
        let mut counter = StackCounter::new(RowDetail::default());
        for weight in [u64::MAX, 1] {
            counter.add(StackRow {
                weight,
                ..StackRow::default()
            });
        }
        assert!(counter.finish().is_err());
    }
}
