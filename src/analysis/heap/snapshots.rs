//! Handles the inputs that describe a heap by sums rather than by calls: one snapshot, a series of
//! snapshots, or samples of allocations.

use super::HeapResult;
use crate::analysis::{Bins, EventSelector, HeapRow, HeapUsage, StackRow};
use crate::model::{
    Catalog, Event, FieldValue, HeapTotals, KindId, Map, SnapshotPart, StackId, ThreadId,
};

/// The live bytes of one stack in one snapshot of a series.
#[derive(Clone, Copy)]
struct StackBytes {
    row: StackRow,
    bytes: u64,
}

/// What samples of allocations must have in common to share a row.
#[derive(PartialEq, Eq, Hash)]
struct SampleKey {
    stack: StackId,
    kind: KindId,
    thread: ThreadId,
    bin: usize,
}

/// Makes rows from the [`HeapTotals`] of an input.
#[derive(Default)]
pub struct SnapshotAggregator {
    bins: Option<Bins>,
    born_in_slice: bool,
    /// Whether the snapshot that is being read is from before the time slice.
    is_before_slice: bool,
    rows: Vec<StackRow>,
    /// Entry `i` has the figures of row `i`.
    heap_rows: Vec<HeapRow>,
    /// The index of the row for each key.
    sampled: Map<SampleKey, usize>,
    /// The row of the latest sample on each stack and thread.
    latest_sampled: Map<(StackId, ThreadId), usize>,
    has_peaks: bool,
    /// In a series, the snapshot that is being read.
    current: Vec<StackBytes>,
    /// In a series, the last complete snapshot that has stacks.
    latest: Vec<StackBytes>,
    /// In a series, the snapshot whose stacks hold the most bytes so far.
    largest: Vec<StackBytes>,
    /// For each bin so far, the most bytes that were live in it.
    timeline: Vec<u64>,
    /// The live bytes of the whole heap in the latest snapshot.
    level: u64,
}

fn total(stacks: &[StackBytes]) -> u64 {
    stacks
        .iter()
        .fold(0, |sum, stack| sum.saturating_add(stack.bytes))
}

impl SnapshotAggregator {
    pub fn new(bins: Option<Bins>, born_in_slice: bool) -> Self {
        Self {
            bins,
            born_in_slice,
            ..Self::default()
        }
    }

    pub fn event(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
        totals: &HeapTotals,
    ) {
        let &Event {
            stack,
            kind,
            thread,
            cpu,
            time,
            ..
        } = event;
        // What was live before the slice is live in it: the last snapshot, or a sampled block.
        let is_before_slice = catalog.has_times && time < selector.range.start;
        let is_carried = is_before_slice
            && !self.born_in_slice
            && (totals.part != SnapshotPart::Whole || totals.live_bytes > 0);
        if !selector.range.contains(time) && catalog.has_times && !is_carried {
            return;
        }
        let bin = self.bins.map_or(0, |bins| bins.index(time));
        if totals.part == SnapshotPart::Level {
            return self.start_snapshot(bin, totals.live_bytes, is_before_slice);
        }
        let size = totals
            .bytes
            .checked_div(totals.allocations)
            .or(totals.live_bytes.checked_div(totals.live_blocks));
        let is_selected = (selector.filter.event.is_none() || selector.wants_kind(kind))
            && selector.wants_thread_and_cpu(catalog, thread, cpu)
            && (selector.filter.condition.is_none() || {
                let mut fields = catalog[kind].fields(event.payload);
                fields.extend(size.map(|size| ("size", FieldValue::Int(size.into()))));
                selector.test_fields(&fields) == Some(true)
            });
        if !is_selected {
            return;
        }
        let row = StackRow {
            stack,
            kind,
            thread,
            cpu,
            time: self.bins.map_or(0, |bins| bins.start_of(bin)),
            ..StackRow::default()
        };
        let in_slice = |count: u64| if is_carried { 0 } else { count };
        let usage = HeapUsage {
            allocations: in_slice(totals.allocations),
            requested: in_slice(totals.bytes),
            allocated: in_slice(totals.bytes),
            leaked: in_slice(totals.live_bytes),
            leaked_blocks: in_slice(totals.live_blocks),
            live: totals.live_bytes,
            live_blocks: totals.live_blocks,
            peak: totals.peak_bytes,
            peak_blocks: totals.peak_blocks,
            ..HeapUsage::default()
        };
        self.has_peaks |= totals.peak_bytes > 0;
        match totals.part {
            SnapshotPart::InSeries => self.current.push(StackBytes {
                row,
                bytes: totals.live_bytes,
            }),
            _ if catalog.has_times => self.add_sample(
                SampleKey {
                    stack,
                    kind,
                    thread,
                    bin,
                },
                row,
                usage,
            ),
            _ => {
                let size = size.unwrap_or(0);
                self.push(
                    row,
                    HeapRow {
                        usage,
                        size,
                        usable_size: size,
                        ..HeapRow::default()
                    },
                );
            }
        }
    }

    fn push(&mut self, row: StackRow, heap: HeapRow) {
        self.rows.push(row);
        self.heap_rows.push(heap);
    }

    fn add_sample(&mut self, key: SampleKey, row: StackRow, usage: HeapUsage) {
        // A sampled block that stayed live has a second event, of another kind, just after its
        // allocation. Both belong in one row, or a report by requested bytes would say that none of
        // those bytes leaked.
        let stack_and_thread = (key.stack, key.thread);
        let allocation = self
            .latest_sampled
            .get(&stack_and_thread)
            .filter(|_| usage.allocations == 0)
            .copied();
        let index =
            allocation.unwrap_or_else(|| *self.sampled.entry(key).or_insert(self.rows.len()));
        self.latest_sampled.insert(stack_and_thread, index);
        if index == self.rows.len() {
            self.push(row, HeapRow::default());
        }
        let heap = &mut self.heap_rows[index];
        heap.usage = heap.usage.plus(&usage);
        let HeapUsage {
            requested,
            allocations,
            live,
            live_blocks,
            ..
        } = heap.usage;
        heap.size = requested
            .checked_div(allocations)
            .or(live.checked_div(live_blocks))
            .unwrap_or(0);
        heap.usable_size = heap.size;
    }

    /// Begins the next snapshot of a series, in which the whole heap has `level` live bytes.
    fn start_snapshot(&mut self, bin: usize, level: u64, is_before_slice: bool) {
        self.end_snapshot();
        self.is_before_slice = is_before_slice;
        if is_before_slice {
            self.timeline.clear();
            self.level = level;
        }
        if self.bins.is_some() {
            if self.timeline.len() <= bin {
                self.timeline.resize(bin, self.level);
                self.timeline.push(0);
            }
            self.timeline[bin] = self.timeline[bin].max(level);
        }
        self.level = level;
    }

    /// Completes the current snapshot. With bins, it adds rows for the growth since the previous
    /// one. A snapshot without stacks leaves the stacks as they were.
    fn end_snapshot(&mut self) {
        let Some(time) = self.current.first().map(|stack| stack.row.time) else {
            return;
        };
        let current = std::mem::take(&mut self.current);
        if self.is_before_slice {
            // Only the last such snapshot counts.
            (self.rows, self.heap_rows) = Default::default();
            (self.latest, self.largest) = Default::default();
        }
        if self.bins.is_some() {
            let latest = std::mem::take(&mut self.latest);
            for (stacks, sign) in [(&latest, -1), (&current, 1)] {
                for stack in stacks {
                    let growth = i64::try_from(stack.bytes).unwrap_or(i64::MAX) * sign;
                    self.push(
                        StackRow { time, ..stack.row },
                        HeapRow {
                            growth,
                            ..HeapRow::default()
                        },
                    );
                }
            }
        }
        if total(&current) > total(&self.largest) {
            self.largest.clone_from(&current);
        }
        self.latest = current;
        self.has_peaks = true;
    }

    /// If the input had any sums, puts their rows in front of those of `result`, and corrects its
    /// facts to what sums can tell.
    pub fn finish(mut self, mut result: HeapResult) -> HeapResult {
        self.end_snapshot();
        let mut at_peak = Map::default();
        for StackBytes { row, bytes } in std::mem::take(&mut self.largest) {
            at_peak.insert(row.stack, self.rows.len());
            self.push(
                row,
                HeapRow {
                    usage: HeapUsage {
                        peak: bytes,
                        ..HeapUsage::default()
                    },
                    ..HeapRow::default()
                },
            );
        }
        for StackBytes { row, bytes } in std::mem::take(&mut self.latest) {
            let usage = HeapUsage {
                live: bytes,
                leaked: bytes,
                ..HeapUsage::default()
            };
            match at_peak.get(&row.stack) {
                Some(&index) => {
                    self.heap_rows[index].usage = self.heap_rows[index].usage.plus(&usage)
                }
                None => self.push(
                    row,
                    HeapRow {
                        usage,
                        ..HeapRow::default()
                    },
                ),
            }
        }
        if self.rows.is_empty() {
            return result;
        }
        let any =
            |test: fn(&HeapUsage) -> bool| self.heap_rows.iter().any(|heap| test(&heap.usage));
        let facts = &mut result.facts;
        facts.has_calls = false;
        facts.has_totals = any(|usage| usage.allocations > 0);
        facts.has_peaks = self.has_peaks;
        facts.lacks_blocks = any(|usage| usage.live > 0 || usage.peak > 0)
            && !any(|usage| usage.live_blocks > 0 || usage.peak_blocks > 0);
        if facts.model.take().is_some() {
            facts.has_usable_sizes = false;
        }
        if !self.timeline.is_empty() {
            self.timeline.resize(facts.timeline.len(), self.level);
        }
        facts.timeline = self.timeline;
        self.rows.append(&mut result.rows);
        self.heap_rows.extend(result.heap_rows.iter());
        HeapResult {
            rows: self.rows,
            heap_rows: self.heap_rows.into_iter().collect(),
            ..result
        }
    }
}
