//! Gives each stack its weight, for every weight that is not about the heap.

use super::parallelism::Parallelism;
use crate::analysis::counter::StackCounter;
use crate::analysis::field_labels::FieldLabels;
use crate::analysis::waits::idle::Idle;
use crate::analysis::waits::links::{AttributedWait, Phase, WaitCounter, WaitKey};
use crate::analysis::waits::nesting::Nesting;
use crate::analysis::{Analysis, Detail, EventSelector, Row, Span, Spans, WaitDetail};
use crate::diagnostics::{AnalysisNotice, Error, Result, Warning};
use crate::model::{
    Catalog, Clock, Event, EventKind, KindId, Meaning, Needs, SECOND, Set, SpanClass, Strings,
    TimeRange, Unit, Weight,
};

/// Stacks with weights, before they have names.
#[derive(Debug, Clone)]
pub struct WeightedRows {
    pub rows: Vec<Row>,
    /// Where they were asked for, one for each of the first rows. The rest are of threads that were running.
    pub links: Vec<AttributedWait>,
    /// In a view by label, its values.
    pub labels: Option<Strings>,
    pub weight: Weight,
    pub unit: Unit,
    /// Whether the weights are estimates from samples, and so vary by chance.
    pub sampled: bool,
    /// Only stacks with a function whose name contains this belong to the weight.
    pub through: Option<&'static str>,
    pub warnings: Vec<Warning>,
}

pub struct EventAggregator {
    weight: Weight,
    tally: StackCounter,
    /// Plain waits, which stand in for locks where no lock was traced.
    fallback: StackCounter,
    /// These two take the waits instead, where their ties are wanted.
    linked: WaitCounter,
    linked_fallback: WaitCounter,
    linking: WaitDetail,
    spans: Spans,
    nesting: Nesting,
    keeps_spans_whole: bool,
    labeller: Option<FieldLabels>,
    idle: Idle,
    parallelism: Parallelism,
}

impl Analysis for EventAggregator {
    fn needs(&self) -> Needs {
        Needs {
            stacks: true,
            heap: false,
        }
    }

    fn reads_payloads(&self) -> bool {
        self.labeller.is_some()
    }

    #[inline(always)]
    fn event(
        &mut self,
        catalog: &Catalog,
        selection: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Result<()> {
        let &Event {
            stack,
            kind,
            thread,
            cpu,
            time,
            count: hits,
            ..
        } = event;
        let point = match &self.weight {
            Weight::Samples if !catalog[kind].unit.is_fractional_count() => Some(hits),
            Weight::Samples | Weight::Period if !matches!(event.meaning, Meaning::Lasts(..)) => {
                Some(event.period)
            }
            // Most events are plain samples, which neither start nor end anything.
            Weight::Duration | Weight::Wait | Weight::OffCpu | Weight::Lock | Weight::Idle
                if matches!(event.meaning, Meaning::Plain)
                    && catalog.conventions.clock == Clock::Shared
                    && !catalog[kind].is_column
                    && selection.filter.pairs.is_empty() =>
            {
                None
            }
            _ => self.other_event(catalog, selection, event),
        };
        if let Some(weight) = point
            && selection.wants(catalog, event)
        {
            let cpu = self.labeller.as_mut().map_or(cpu, |labeller| {
                labeller.number(catalog, kind, event.payload)
            });
            self.tally.add(Row {
                stack,
                kind,
                thread,
                cpu,
                hits,
                weight,
                time,
                ..Row::default()
            });
        }
        self.tally.compact(|| selection.extent());
        Ok(())
    }
}

impl EventAggregator {
    pub fn new(weight: Weight, detail: Detail, label: Option<&str>) -> Self {
        Self {
            weight,
            tally: StackCounter::new(detail),
            fallback: StackCounter::new(detail),
            linked: WaitCounter::new(detail),
            linked_fallback: WaitCounter::new(detail),
            linking: detail.linking,
            spans: Spans::new(detail.linking.is_wanted(), label.is_some()),
            nesting: Nesting::default(),
            keeps_spans_whole: detail.whole_spans,
            labeller: label.map(FieldLabels::new),
            idle: Idle::default(),
            parallelism: Parallelism::default(),
        }
    }

    /// Counts the span that `event` ends, and returns its own weight if it has one: a column's value, or time on the CPU.
    #[inline(never)]
    fn other_event(
        &mut self,
        catalog: &Catalog,
        selection: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Option<u64> {
        match (&self.weight, &catalog[event.kind]) {
            (Weight::Column(name), kind) => return kind.answers_to(name).then_some(event.period),
            (weight, kind) if kind.is_column => {
                let is_counted = kind.name == weight.to_string() && !selection.filter.picks_spans();
                return is_counted.then_some(event.period);
            }
            _ => {}
        }
        if self.weight == Weight::Latency {
            return self.latency(catalog, event);
        }
        if self.weight == Weight::Idle {
            let range = selection.range;
            self.idle
                .event(catalog, selection, event, |wait: &Span, part| {
                    add_span(&mut self.tally, wait, range.clip(part))
                });
        } else if let Some(span) = self.spans.event(catalog, selection, event) {
            self.add(catalog, selection, span);
        }
        let is_running = self.weight == Weight::Wall
            && matches!(event.meaning, Meaning::Plain)
            && selection.filter.slower_than.is_none();
        is_running
            .then(|| time_on_cpu(&catalog[event.kind], event.period))
            .flatten()
    }

    fn latency(&mut self, catalog: &Catalog, event: &Event<'_>) -> Option<u64> {
        self.parallelism.follow(catalog, event);
        let kind = &catalog[event.kind];
        let is_sample = matches!(event.meaning, Meaning::Plain)
            && catalog.has_times
            && !kind.answers_to("wall-clock");
        let nanoseconds = time_on_cpu(kind, event.period).filter(|_| is_sample)?;
        self.parallelism.share(catalog, event, nanoseconds)
    }

    fn add(&mut self, catalog: &Catalog, selection: &EventSelector<'_>, mut span: Span) {
        let is_fallback = match (&self.weight, span.class) {
            (Weight::Duration, _) if !span.switched || selection.filter.event.is_some() => false,
            (Weight::Period, _)
            | (Weight::Wait | Weight::OffCpu | Weight::Wall, SpanClass::Lock)
                if span.is_whole =>
            {
                false
            }
            (Weight::Wait | Weight::OffCpu | Weight::Wall, SpanClass::Wait)
            | (Weight::OffCpu | Weight::Wall, SpanClass::Preempted)
            | (Weight::Lock, SpanClass::Lock) => false,
            (Weight::Lock, SpanClass::Wait) if span.switched || self.linking.locks => true,
            _ => return,
        };
        let Some(part) = selection.range.clip(span.time) else {
            return;
        };
        if let Some(labeller) = &mut self.labeller {
            span.cpu = labeller.number(catalog, span.kind, &span.payload);
        }
        let span = &span;
        match (span.ties.is_some(), is_fallback) {
            _ if span.nests() && !self.keeps_spans_whole => {
                self.nesting
                    .add(span_row(span, part), part, |piece| self.tally.add(piece))
            }
            (false, false) => self.tally.add(span_row(span, part)),
            (false, true) => self.fallback.add(span_row(span, part)),
            (true, false) => add_tied(&mut self.linked, span, part, self.linking),
            (true, true) => add_tied(&mut self.linked_fallback, span, part, self.linking),
        }
    }

    pub fn finish(
        mut self,
        catalog: &Catalog,
        selection: &mut EventSelector<'_>,
    ) -> Result<WeightedRows> {
        let mut spans = self.spans.finish(catalog, selection);
        Nesting::sort(&mut spans);
        for span in spans {
            self.add(catalog, selection, span);
        }
        self.nesting.finish(|piece| self.tally.add(piece));
        let range = selection.range;
        self.idle.finish(catalog, selection, |wait: &Span, part| {
            add_span(&mut self.tally, wait, range.clip(part))
        });
        let mut weighed = WeightedRows::empty(self.weight, Unit::NANOSECONDS);
        let mut rows = self.tally.finish()?;
        if weighed.weight == Weight::Lock && rows.is_empty() && self.linked.rows.is_empty() {
            rows = self.fallback.finish()?;
            self.linked = self.linked_fallback;
            weighed.through = (!self.linking.locks).then_some("futex");
        } else if self.linking.locks {
            // The sleeps inside the calls that were timed must not count again.
            let lock_of = |link: &WaitKey| link.lock.map(|used| used.lock);
            let timed: Set<_> = self
                .linked
                .links
                .iter()
                .filter_map(|linked| lock_of(&linked.link))
                .collect();
            self.linked.absorb(self.linked_fallback, |link| {
                lock_of(link).is_some_and(|lock| !timed.contains(&lock))
            });
        }
        weighed.labels = self.labeller.map(|labeller| labeller.values);
        weighed.links = self.linked.links;
        weighed.rows = if self.linked.rows.is_empty() {
            rows
        } else {
            [self.linked.rows, rows].concat()
        };
        let has_columns = catalog.kinds.iter().any(|kind| kind.is_column);
        match weighed.weight {
            _ if weighed.weight.is_timed() && has_columns => weighed.sampled = true,
            Weight::Latency if has_columns => {
                weighed.weight = Weight::Column(Weight::Latency.to_string());
                weighed.settle_kind(catalog, selection)?;
            }
            Weight::Latency => {
                weighed.keep_one_clock(catalog);
                let is_estimated = self.parallelism.is_estimated() && !weighed.rows.is_empty();
                weighed
                    .warnings
                    .extend(is_estimated.then(|| AnalysisNotice::EstimatedParallelism.into()));
            }
            Weight::Wall if selection.filter.slower_than.is_none() => {
                weighed.settle_wall_time(catalog)
            }
            Weight::Samples | Weight::Period | Weight::Column(_) => {
                weighed.settle_kind(catalog, selection)?
            }
            _ => {}
        }
        if matches!(weighed.weight, Weight::Wait | Weight::OffCpu | Weight::Wall)
            || weighed.through.is_some()
            || self.linking.locks
        {
            weighed.warnings.extend(self.spans.warning());
        }
        Ok(weighed)
    }
}

fn span_row(span: &Span, part: TimeRange) -> Row {
    let &Span {
        stack,
        kind,
        thread,
        cpu,
        name,
        ..
    } = span;
    let switch = span.switched.then_some(span.class);
    Row {
        stack,
        kind,
        thread,
        cpu,
        name,
        switch,
        is_span: true,
        hits: 1,
        weight: part.length(),
        time: part.start,
    }
}

fn add_span(tally: &mut StackCounter, span: &Span, part: Option<TimeRange>) {
    if let Some(part) = part {
        tally.add(span_row(span, part));
    }
}

fn add_tied(tally: &mut WaitCounter, span: &Span, mut part: TimeRange, linking: WaitDetail) {
    if span.class == SpanClass::Preempted {
        return tally.add(
            span_row(span, part),
            WaitKey {
                phase: Phase::Ready,
                ..WaitKey::default()
            },
        );
    }
    let ties = span.ties.as_deref().copied().unwrap_or_default();
    let link = WaitKey {
        holder: ties.holder.filter(|_| linking.locks),
        ..WaitKey::of(Phase::Waiting, ties)
    };
    if let Some(waking) = ties
        .waking
        .filter(|waking| linking.causes && waking.time < part.end)
    {
        let ready = TimeRange {
            start: waking.time.max(part.start),
            end: part.end,
        };
        tally.add(
            Row {
                hits: 0,
                ..span_row(span, ready)
            },
            WaitKey {
                phase: Phase::Ready,
                ..link
            },
        );
        part.end = ready.start;
    }
    tally.add(span_row(span, part), link);
}

/// The nanoseconds that a sample stands for, if its kind can tell.
pub fn time_on_cpu(kind: &EventKind, period: u64) -> Option<u64> {
    if kind.unit == Unit::NANOSECONDS {
        Some(period)
    } else {
        SECOND.checked_div(kind.frequency?)
    }
}

impl WeightedRows {
    pub fn empty(weight: Weight, unit: Unit) -> Self {
        Self {
            rows: Vec::new(),
            links: Vec::new(),
            labels: None,
            weight,
            unit,
            sampled: false,
            through: None,
            warnings: Vec::new(),
        }
    }

    /// The link of the row with this index.
    pub fn link(&self, row: usize) -> WaitKey {
        self.links
            .get(row)
            .map(|linked| linked.link)
            .unwrap_or_default()
    }

    /// Events of different kinds measure different things, so only one kind is kept unless the user chose.
    fn settle_kind(&mut self, catalog: &Catalog, selection: &EventSelector<'_>) -> Result<()> {
        let declared = (0..).map(KindId).zip(&selection.counts);
        let present: Vec<_> = declared
            .filter(|(_, count)| **count > 0)
            .map(|(id, &count)| (id, &catalog[id], count))
            .collect();
        let is_candidate = |id, kind: &EventKind| match &self.weight {
            Weight::Column(name) => kind.answers_to(name),
            // A span may have been picked by its own name.
            _ => {
                selection.wants_kind(id)
                    || self.rows.iter().any(|row| row.is_span && row.kind == id)
            }
        };
        let Some(&(_, kind, _)) = present.iter().find(|(id, kind, _)| is_candidate(*id, kind))
        else {
            if let Weight::Column(name) = &self.weight
                && !catalog.kinds.iter().any(|kind| kind.answers_to(name))
            {
                let known: Vec<_> = Weight::NAMED
                    .iter()
                    .map(|named| named.0)
                    .chain(present.iter().map(|p| p.1.name.as_str()))
                    .collect();
                return Err(Error::usage(format!(
                    "it has no weight called '{name}'; choose from {}",
                    known.join(", ")
                )));
            }
            self.unit = Unit::SAMPLES;
            return Ok(());
        };
        let user_chose =
            selection.filter.event.is_some() || matches!(self.weight, Weight::Column(_));
        let others = present
            .iter()
            .filter(|other| other.1.family() != kind.family());
        let others: Vec<_> = others
            .map(|(_, kind, count)| format!("{} ({count})", kind.name))
            .collect();
        if !catalog.kinds_add_up && !user_chose && !others.is_empty() {
            self.rows
                .retain(|row| catalog[row.kind].family() == kind.family());
            self.warnings.push(
                AnalysisNotice::OtherEvents {
                    shown: kind.name.clone(),
                    others,
                }
                .into(),
            );
        }
        self.sampled = self.rows.iter().any(|row| catalog[row.kind].sampled);
        self.unit = if self.weight == Weight::Samples && !kind.unit.is_fractional_count() {
            Unit::SAMPLES
        } else {
            kind.unit.clone()
        };
        Ok(())
    }

    /// Time on the CPU comes from one kind of sample, however many could tell it. Returns that kind.
    fn keep_one_clock(&mut self, catalog: &Catalog) -> Option<KindId> {
        let clock = self
            .rows
            .iter()
            .filter(|row| is_running(catalog, row))
            .map(|row| row.kind)
            .min();
        let family = clock.map(|clock| catalog[clock].family());
        let is_clock: Vec<_> = catalog
            .kinds
            .iter()
            .map(|kind| Some(kind.family()) == family)
            .collect();
        self.rows
            .retain(|row| !is_running(catalog, row) || is_clock[row.kind.index()]);
        self.sampled = clock.is_some();
        clock
    }

    fn settle_wall_time(&mut self, catalog: &Catalog) {
        let lacking = match (
            self.keep_one_clock(catalog),
            self.rows.iter().any(|row| !is_running(catalog, row)),
        ) {
            (None, true) => AnalysisNotice::NoTimeOnCpu,
            (Some(clock), false) if !catalog[clock].answers_to("wall-clock") => {
                AnalysisNotice::NoTimeOffCpu
            }
            _ => return,
        };
        self.warnings.push(lacking.into());
    }
}

fn is_running(catalog: &Catalog, row: &Row) -> bool {
    !row.is_span && time_on_cpu(&catalog[row.kind], 1).is_some()
}
