//! Heaps that are known by sums rather than by calls: one snapshot, a series of them, or samples of allocations.

use super::HeapResult;
use crate::analysis::{Bins, EventSelector, HeapRow, HeapUsage, Row};
use crate::model::{
    Catalog, Event, FieldValue, HeapTotals, KindId, Map, SnapshotPart, StackId, ThreadId,
};

/// What some stack held in one snapshot of a series.
#[derive(Clone, Copy)]
struct Holding {
    row: Row,
    bytes: u64,
}

/// Samples of allocations that share a row.
#[derive(PartialEq, Eq, Hash)]
struct Alike {
    stack: StackId,
    kind: KindId,
    thread: ThreadId,
    bin: usize,
}

#[derive(Default)]
pub struct Snapshots {
    bins: Option<Bins>,
    rows: Vec<Row>,
    uses: Vec<HeapRow>,
    sampled: Map<Alike, usize>,
    /// The row of the latest sample on each stack and thread.
    latest_sampled: Map<(StackId, ThreadId), usize>,
    has_peaks: bool,
    /// Of a series: the snapshot that is being read, the last whole one, and the largest.
    current: Vec<Holding>,
    latest: Vec<Holding>,
    largest: Vec<Holding>,
    timeline: Vec<u64>,
    level: u64,
}

fn total(holdings: &[Holding]) -> u64 {
    holdings
        .iter()
        .fold(0, |sum, holding| sum.saturating_add(holding.bytes))
}

impl Snapshots {
    pub fn new(bins: Option<Bins>) -> Self {
        Self {
            bins,
            ..Self::default()
        }
    }

    pub fn event(
        &mut self,
        catalog: &Catalog,
        selection: &mut EventSelector<'_>,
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
        if !selection.range.contains(time) && catalog.has_times {
            return;
        }
        let bin = self.bins.map_or(0, |bins| bins.index(time));
        if totals.moment == SnapshotPart::Level {
            return self.start_snapshot(bin, totals.live_bytes);
        }
        let size = totals
            .bytes
            .checked_div(totals.allocations)
            .or(totals.live_bytes.checked_div(totals.live_blocks));
        let is_picked = (selection.filter.event.is_none() || selection.wants_kind(kind))
            && selection.wants_place(catalog, thread, cpu)
            && (selection.filter.condition.is_none() || {
                let mut fields = catalog[kind].fields(event.payload);
                fields.extend(size.map(|size| ("size", FieldValue::Int(size.into()))));
                selection.judge(&fields) == Some(true)
            });
        if !is_picked {
            return;
        }
        let row = Row {
            stack,
            kind,
            thread,
            cpu,
            time: self.bins.map_or(0, |bins| bins.start_of(bin)),
            ..Row::default()
        };
        let used = HeapUsage {
            allocations: totals.allocations,
            requested: totals.bytes,
            allocated: totals.bytes,
            leaked: totals.live_bytes,
            leaked_blocks: totals.live_blocks,
            live: totals.live_bytes,
            live_blocks: totals.live_blocks,
            peak: totals.peak_bytes,
            peak_blocks: totals.peak_blocks,
            ..HeapUsage::default()
        };
        self.has_peaks |= totals.peak_bytes > 0;
        match totals.moment {
            SnapshotPart::InSeries => self.current.push(Holding {
                row,
                bytes: totals.live_bytes,
            }),
            _ if catalog.has_times => self.add_sample(
                Alike {
                    stack,
                    kind,
                    thread,
                    bin,
                },
                row,
                used,
            ),
            _ => {
                let size = size.unwrap_or(0);
                self.push(
                    row,
                    HeapRow {
                        used,
                        size,
                        given_size: size,
                        ..HeapRow::default()
                    },
                );
            }
        }
    }

    fn push(&mut self, row: Row, heap: HeapRow) {
        self.rows.push(row);
        self.uses.push(heap);
    }

    fn add_sample(&mut self, alike: Alike, row: Row, used: HeapUsage) {
        // That a block stayed live is an event of another kind, just after its allocation. Both belong in one row, or a
        // report by bytes requested would say that none of them leaked.
        let place = (alike.stack, alike.thread);
        let allocation = self
            .latest_sampled
            .get(&place)
            .filter(|_| used.allocations == 0)
            .copied();
        let index =
            allocation.unwrap_or_else(|| *self.sampled.entry(alike).or_insert(self.rows.len()));
        self.latest_sampled.insert(place, index);
        if index == self.rows.len() {
            self.push(row, HeapRow::default());
        }
        let heap = &mut self.uses[index];
        heap.used = heap.used.plus(&used);
        let HeapUsage {
            requested,
            allocations,
            live,
            live_blocks,
            ..
        } = heap.used;
        heap.size = requested
            .checked_div(allocations)
            .or(live.checked_div(live_blocks))
            .unwrap_or(0);
        heap.given_size = heap.size;
    }

    fn start_snapshot(&mut self, bin: usize, level: u64) {
        self.end_snapshot();
        if self.bins.is_some() {
            if self.timeline.len() <= bin {
                self.timeline.resize(bin, self.level);
                self.timeline.push(0);
            }
            self.timeline[bin] = self.timeline[bin].max(level);
        }
        self.level = level;
    }

    /// A snapshot without stacks leaves the stacks as they were.
    fn end_snapshot(&mut self) {
        let Some(time) = self.current.first().map(|holding| holding.row.time) else {
            return;
        };
        let current = std::mem::take(&mut self.current);
        if self.bins.is_some() {
            let latest = std::mem::take(&mut self.latest);
            for (holdings, sign) in [(&latest, -1), (&current, 1)] {
                for holding in holdings {
                    let growth = i64::try_from(holding.bytes).unwrap_or(i64::MAX) * sign;
                    self.push(
                        Row {
                            time,
                            ..holding.row
                        },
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

    /// Puts what the sums tell in place of `result`, if the input had any.
    pub fn finish(mut self, mut result: HeapResult) -> HeapResult {
        self.end_snapshot();
        let mut at_peak = Map::default();
        for Holding { row, bytes } in std::mem::take(&mut self.largest) {
            at_peak.insert(row.stack, self.rows.len());
            self.push(
                row,
                HeapRow {
                    used: HeapUsage {
                        peak: bytes,
                        ..HeapUsage::default()
                    },
                    ..HeapRow::default()
                },
            );
        }
        for Holding { row, bytes } in std::mem::take(&mut self.latest) {
            let used = HeapUsage {
                live: bytes,
                leaked: bytes,
                ..HeapUsage::default()
            };
            match at_peak.get(&row.stack) {
                Some(&index) => self.uses[index].used = self.uses[index].used.plus(&used),
                None => self.push(
                    row,
                    HeapRow {
                        used,
                        ..HeapRow::default()
                    },
                ),
            }
        }
        if self.rows.is_empty() {
            return result;
        }
        let any = |test: fn(&HeapUsage) -> bool| self.uses.iter().any(|heap| test(&heap.used));
        let facts = &mut result.facts;
        facts.has_calls = false;
        facts.has_totals = any(|used| used.allocations > 0);
        facts.has_peaks = self.has_peaks;
        facts.lacks_blocks = any(|used| used.live > 0 || used.peak > 0)
            && !any(|used| used.live_blocks > 0 || used.peak_blocks > 0);
        if facts.model.take().is_some() {
            facts.has_given_sizes = false;
        }
        if !self.timeline.is_empty() {
            self.timeline.resize(facts.timeline.len(), self.level);
        }
        facts.timeline = self.timeline;
        self.rows.append(&mut result.rows);
        self.uses.append(&mut result.uses);
        HeapResult {
            rows: self.rows,
            uses: self.uses,
            ..result
        }
    }
}
