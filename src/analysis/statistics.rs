//! Counts what an input holds: events by kind, CPU and thread, and how long its spans took.

use super::counter::StackCounter;
use super::waits::slow_tail::percentile;
use super::{
    Analysis, Driver, EventFilter, EventSelector, EventSource, RowDetail, RunReport, SelectedSpans,
    Span, StackRow, TimeAccount,
};
use crate::diagnostics::Result;
use crate::model::{
    Catalog, Event, EventKind, KindId, Map, Meaning, NO_CPU, Needs, StrId, Strings, TimeRange,
};

/// The lengths of spans in nanoseconds, grouped by name. Names are in the order in which a span of
/// each first ended.
#[derive(Debug, Clone, Default)]
pub struct Latencies {
    names: Strings,
    /// Indexed by the ids of `names`.
    lengths: Vec<Vec<u64>>,
}

impl Latencies {
    fn lengths_of(&mut self, name: &str) -> &mut Vec<u64> {
        let index = self.names.intern(name).index();
        self.lengths.resize_with(self.names.len(), Vec::new);
        &mut self.lengths[index]
    }

    /// Adds the spans of another input.
    pub fn merge(&mut self, other: &Self) {
        other
            .iter()
            .for_each(|(name, lengths)| self.lengths_of(name).extend(lengths));
        self.sort();
    }

    fn sort(&mut self) {
        self.lengths
            .iter_mut()
            .for_each(|lengths| lengths.sort_unstable());
    }

    /// Each name that has any spans, with their lengths in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u64])> {
        let named = (0..)
            .map(StrId)
            .zip(&self.lengths)
            .map(|(name, lengths)| (&self.names[name], &lengths[..]));
        named.filter(|(_, lengths)| !lengths.is_empty())
    }

    /// The sum of `lengths`, which saturates instead of overflowing.
    pub fn total(lengths: &[u64]) -> u64 {
        lengths
            .iter()
            .fold(0, |sum, &length| sum.saturating_add(length))
    }

    /// The minimum, the 50th, 90th, 99th and 99.9th percentiles, and the maximum. `sorted` must not
    /// be empty.
    pub fn percentiles(sorted: &[u64]) -> [u64; 6] {
        [0, 500, 900, 990, 999, 1000].map(|thousandths| percentile(sorted, thousandths * 1_000_000))
    }
}

/// A request for the [`InputStatistics`] of the events that pass a filter.
#[derive(Debug, Clone, PartialEq)]
pub struct StatisticsRequest {
    pub filter: EventFilter,
    /// Whether to measure the length of every span too.
    pub measures_spans: bool,
}

/// What one input holds, as a summary reports it.
#[derive(Debug, Clone)]
pub struct InputStatistics {
    pub counts: EventCounts,
    /// The number of events on each stack.
    pub rows: Vec<StackRow>,
    pub run: RunReport,
    pub time_account: Option<TimeAccount>,
}

/// The numbers and times of the selected events.
#[derive(Debug, Clone, Default)]
pub struct EventCounts {
    /// The number of events of each kind, indexed by `KindId`.
    pub kinds: Vec<u64>,
    /// The number of events on each thread, indexed by `ThreadId`.
    pub threads: Vec<u64>,
    /// The times of the first and last events. Without a filter, the edges of the recording count.
    pub time: Option<TimeRange>,
    /// The times of the first and last events on each CPU.
    pub cpus: Map<u32, TimeRange>,
    pub latencies: Latencies,
}

/// The analysis that gathers [`InputStatistics`].
struct StatisticsCounter {
    counts: EventCounts,
    /// Present only if spans are to be measured.
    spans: Option<SelectedSpans>,
    stacks: StackCounter,
    /// The periods of the selected samples of the first kind of event.
    first_kind_periods: u64,
}

impl Analysis for StatisticsCounter {
    fn needs(&self) -> Needs {
        Needs {
            stacks: true,
            heap: false,
        }
    }

    fn needs_whole_events(&self) -> Option<&'static str> {
        self.spans.as_ref().map(|_| "timing each call and wait")
    }

    fn takes_heap_totals(&self, filter: &EventFilter) -> bool {
        // One kind of call would need the times of its own first and last.
        self.spans.is_none() && filter.event.is_none()
    }

    fn event(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Result<()> {
        if let Some(span) = self
            .spans
            .as_mut()
            .and_then(|spans| spans.event(catalog, selector, event))
        {
            self.counts.add_span_length(catalog, selector, &span);
        }
        let now = TimeRange {
            start: event.time,
            end: event.time,
        };
        let widen = |range: &mut TimeRange| *range = range.hull(now);
        if matches!(event.meaning, Meaning::RecordingEdge)
            && *selector.filter == EventFilter::default()
        {
            widen(self.counts.time.get_or_insert(now));
        }
        if !selector.wants(catalog, event) {
            return Ok(());
        }
        if event.kind == KindId::default() {
            self.first_kind_periods = self.first_kind_periods.saturating_add(event.period);
        }
        for (counts, index) in [
            (&mut self.counts.kinds, event.kind.index()),
            (&mut self.counts.threads, event.thread.index()),
        ] {
            counts.resize(counts.len().max(index + 1), 0);
            counts[index] = counts[index].saturating_add(event.count);
        }
        if catalog.conventions.clock.is_running_at(event.time) {
            widen(self.counts.time.get_or_insert(now));
        }
        if event.cpu != NO_CPU {
            widen(self.counts.cpus.entry(event.cpu).or_insert(now));
        }
        self.stacks.add(StackRow {
            stack: event.stack,
            kind: event.kind,
            hits: event.count,
            weight: event.count,
            ..StackRow::default()
        });
        Ok(())
    }
}

impl EventCounts {
    /// Records the length of the part of `span` that lies in the time slice.
    fn add_span_length(&mut self, catalog: &Catalog, selector: &EventSelector<'_>, span: &Span) {
        self.latencies
            .lengths_of(span.name(catalog))
            .extend(selector.range.clip(span.time).map(|part| part.length()));
    }
}

impl StatisticsRequest {
    /// Reads the events of one input, and counts them.
    pub fn run(&self, source: &mut dyn EventSource) -> Result<InputStatistics> {
        let spans = self.measures_spans.then(SelectedSpans::default);
        let mut counter = StatisticsCounter {
            counts: EventCounts::default(),
            spans,
            stacks: StackCounter::new(RowDetail::default()),
            first_kind_periods: 0,
        };
        let (catalog, mut selector) = Driver::new(source, &self.filter).run(&mut counter)?;
        let StatisticsCounter {
            mut counts,
            spans,
            stacks,
            first_kind_periods,
        } = counter;
        let is_timer = catalog.kinds.first().is_some_and(EventKind::is_cpu_timer);
        let sampled = if is_timer { first_kind_periods } else { 0 };
        for span in spans
            .map(|mut spans| spans.finish(catalog, &mut selector))
            .unwrap_or_default()
        {
            counts.add_span_length(catalog, &selector, &span);
        }
        counts.latencies.sort();
        Ok(InputStatistics {
            counts,
            rows: stacks.finish()?,
            run: RunReport::new(catalog, &selector),
            time_account: selector
                .time_account(catalog)
                .map(|account| account.at_least(sampled)),
        })
    }
}
