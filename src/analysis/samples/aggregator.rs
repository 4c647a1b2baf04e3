//! Gives each stack its weight, for every weight that is not about the heap. Every decision that depends on
//! which of those weights is counted is in this file.
#![warn(clippy::wildcard_enum_match_arm)]

use super::parallelism::Parallelism;
use crate::analysis::counter::StackCounter;
use crate::analysis::field_labels::FieldLabels;
use crate::analysis::waits::idle::Idle;
use crate::analysis::waits::links::{Phase, WaitCounter, WaitKey};
use crate::analysis::waits::nesting::Nesting;
use crate::analysis::{
    Analysis, Detail, EventSelector, Row, Span, Spans, WaitDetail, WeightedRows,
};
use crate::diagnostics::{AnalysisNotice, EmptyReason, Error, MissingData, Result};
use crate::model::{
    Catalog, Clock, Event, EventKind, EventWeight, KindId, Meaning, Needs, SECOND, Set, SpanClass,
    StrId, TimeRange, Unit, Weight,
};

pub struct EventAggregator {
    weight: Weight,
    /// The same weight, in the form that the matches here cover.
    counted: EventWeight,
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

/// What a span is to the weight that is counted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SpanRole {
    Counted,
    /// A plain wait, which counts as a wait for a lock only if no lock was traced.
    Fallback,
    Ignored,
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
        let point = match self.counted {
            EventWeight::Samples if !catalog[kind].unit.is_fractional_count() => Some(hits),
            EventWeight::Samples | EventWeight::Period
                if !matches!(event.meaning, Meaning::Lasts(..)) =>
            {
                Some(event.period)
            }
            EventWeight::Touched | EventWeight::Column => catalog[kind]
                .answers_to(self.weight.name())
                .then_some(event.period),
            // Most events are plain samples, which neither start nor end anything.
            EventWeight::Duration
            | EventWeight::Wait
            | EventWeight::OffCpu
            | EventWeight::Lock
            | EventWeight::Idle
                if matches!(event.meaning, Meaning::Plain)
                    && catalog.conventions.clock == Clock::Shared
                    && !catalog[kind].is_column
                    && selection.filter.pairs.is_empty() =>
            {
                None
            }
            EventWeight::Samples
            | EventWeight::Period
            | EventWeight::Duration
            | EventWeight::Wait
            | EventWeight::OffCpu
            | EventWeight::Wall
            | EventWeight::Lock
            | EventWeight::Idle
            | EventWeight::Latency => self.other_event(catalog, selection, event),
        };
        if let Some(weight) = point
            && selection.wants(catalog, event)
        {
            let label = self.label_of(catalog, kind, event.payload);
            self.tally.add(Row {
                stack,
                kind,
                thread,
                cpu,
                label,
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
    pub fn new(weight: Weight, counted: EventWeight, detail: Detail, label: Option<&str>) -> Self {
        Self {
            weight,
            counted,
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

    /// The value that an event has in the field that the view is grouped by, if there is one.
    #[inline(always)]
    fn label_of(&mut self, catalog: &Catalog, kind: KindId, payload: &[u8]) -> StrId {
        let labels = self.labeller.as_mut();
        labels.map_or(StrId::default(), |labels| {
            labels.intern(catalog, kind, payload)
        })
    }

    /// Counts the span that `event` ends, and returns its own weight if it has one: a column's value, or time on the CPU.
    #[inline(never)]
    fn other_event(
        &mut self,
        catalog: &Catalog,
        selection: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Option<u64> {
        let kind = &catalog[event.kind];
        if kind.is_column {
            let is_counted = kind.name == self.weight.name() && !selection.filter.picks_spans();
            return is_counted.then_some(event.period);
        }
        if self.counted == EventWeight::Latency {
            return self.latency(catalog, event);
        }
        if self.counted == EventWeight::Idle {
            let range = selection.range;
            self.idle
                .event(catalog, selection, event, |wait: &Span, part| {
                    add_span(&mut self.tally, wait, range.clip(part))
                });
        } else if let Some(span) = self.spans.event(catalog, selection, event) {
            self.add(catalog, selection, span);
        }
        let is_running = self.counted == EventWeight::Wall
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

    /// Whether the weight counts `span`, and how.
    fn role_of(&self, span: &Span, selection: &EventSelector<'_>) -> SpanRole {
        let is = |class| span.class == class;
        // One event that gives both its start and its length, as in JFR, is a wait of its thread.
        let is_blocked = is(SpanClass::Wait) || (is(SpanClass::Lock) && span.is_whole);
        let is_counted = match self.counted {
            EventWeight::Duration => !span.switched || selection.filter.event.is_some(),
            EventWeight::Period => span.is_whole,
            EventWeight::Wait => is_blocked,
            EventWeight::OffCpu | EventWeight::Wall => is_blocked || is(SpanClass::Preempted),
            EventWeight::Lock if is(SpanClass::Wait) && (span.switched || self.linking.locks) => {
                return SpanRole::Fallback;
            }
            EventWeight::Lock => is(SpanClass::Lock),
            EventWeight::Samples
            | EventWeight::Idle
            | EventWeight::Latency
            | EventWeight::Touched
            | EventWeight::Column => false,
        };
        if is_counted {
            SpanRole::Counted
        } else {
            SpanRole::Ignored
        }
    }

    fn add(&mut self, catalog: &Catalog, selection: &EventSelector<'_>, span: Span) {
        let role = self.role_of(&span, selection);
        let part = selection.range.clip(span.time);
        let Some(part) = part.filter(|_| role != SpanRole::Ignored) else {
            return;
        };
        let row = Row {
            label: self.label_of(catalog, span.kind, &span.payload),
            ..span_row(&span, part)
        };
        match (span.ties.is_some(), role == SpanRole::Fallback) {
            _ if span.nests() && !self.keeps_spans_whole => {
                self.nesting.add(row, part, |piece| self.tally.add(piece))
            }
            (false, false) => self.tally.add(row),
            (false, true) => self.fallback.add(row),
            (true, false) => add_attributed(&mut self.linked, &span, row, self.linking),
            (true, true) => add_attributed(&mut self.linked_fallback, &span, row, self.linking),
        }
    }

    /// The rows, and what the input must lack if none of them turns out to count.
    pub fn finish(
        mut self,
        catalog: &Catalog,
        selection: &mut EventSelector<'_>,
    ) -> Result<(WeightedRows, EmptyReason)> {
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
        let mut lacking = why_nothing(self.counted, catalog);
        match self.counted {
            EventWeight::Samples
            | EventWeight::Period
            | EventWeight::Touched
            | EventWeight::Column => weighed.settle_kind(catalog, selection)?,
            // A pprof file may have a column that is called "latency".
            EventWeight::Latency if has_columns => {
                weighed.weight = Weight::Column(Weight::Latency.to_string());
                weighed.settle_kind(catalog, selection)?;
                lacking = EmptyReason::NoEvents;
            }
            EventWeight::Latency => {
                weighed.keep_one_clock(catalog);
                if self.parallelism.is_estimated() && !weighed.rows.is_empty() {
                    weighed
                        .warnings
                        .push(AnalysisNotice::EstimatedParallelism.into());
                }
            }
            EventWeight::Wall if !has_columns && selection.filter.slower_than.is_none() => {
                weighed.settle_wall_time(catalog)
            }
            EventWeight::Duration
            | EventWeight::Wait
            | EventWeight::OffCpu
            | EventWeight::Wall
            | EventWeight::Lock
            | EventWeight::Idle => weighed.sampled = has_columns,
        }
        let counts_switches = match self.counted == EventWeight::Lock {
            true => weighed.through.is_some() || self.linking.locks,
            false => weighed.weight.counts_waits(),
        };
        if counts_switches {
            weighed.warnings.extend(self.spans.warning());
        }
        Ok((weighed, lacking))
    }
}

/// What an input must lack if `weight` comes to nothing in it.
fn why_nothing(weight: EventWeight, catalog: &Catalog) -> EmptyReason {
    let lacks = |missing| EmptyReason::Lacks(missing, catalog.conventions.recorder);
    let samples_wall_time = catalog
        .kinds
        .iter()
        .any(|kind| kind.answers_to("wall-clock"));
    match weight {
        EventWeight::Wait | EventWeight::OffCpu if samples_wall_time => {
            EmptyReason::WaitsAreSampled
        }
        EventWeight::Wait | EventWeight::OffCpu => lacks(MissingData::Waits),
        EventWeight::Wall => lacks(MissingData::WallTime),
        EventWeight::Latency => lacks(MissingData::TimedSamples),
        EventWeight::Lock => lacks(MissingData::Locks),
        EventWeight::Idle if !catalog.conventions.offers(&Weight::Idle) => EmptyReason::NoIdleTime,
        EventWeight::Idle => lacks(MissingData::IdleTime),
        EventWeight::Duration => lacks(MissingData::Pairs),
        EventWeight::Samples | EventWeight::Period | EventWeight::Touched | EventWeight::Column => {
            EmptyReason::NoEvents
        }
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
        label: StrId::default(),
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

/// Adds a wait, of which `row` is the part in the slice, with its lock and its waker. In a view by
/// wait reason, the time from the wake-up until the thread ran again is a row of its own.
fn add_attributed(counter: &mut WaitCounter, span: &Span, mut row: Row, detail: WaitDetail) {
    if span.class == SpanClass::Preempted {
        return counter.add(
            row,
            WaitKey {
                phase: Phase::Ready,
                ..WaitKey::default()
            },
        );
    }
    let attribution = span.ties.as_deref().copied().unwrap_or_default();
    let key = WaitKey {
        holder: attribution.holder.filter(|_| detail.locks),
        ..WaitKey::of(Phase::Waiting, attribution)
    };
    let end = row.time + row.weight;
    if let Some(waking) = attribution
        .waking
        .filter(|waking| detail.causes && waking.time < end)
    {
        let time = waking.time.max(row.time);
        let ready = Row {
            hits: 0,
            time,
            weight: end - time,
            ..row
        };
        counter.add(
            ready,
            WaitKey {
                phase: Phase::Ready,
                ..key
            },
        );
        row.weight = time - row.time;
    }
    counter.add(row, key);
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
    /// Events of different kinds measure different things, so only one kind is kept unless the user chose.
    fn settle_kind(&mut self, catalog: &Catalog, selection: &EventSelector<'_>) -> Result<()> {
        let declared = (0..).map(KindId).zip(&selection.counts);
        let present: Vec<_> = declared
            .filter(|(_, count)| **count > 0)
            .map(|(id, &count)| (id, &catalog[id], count))
            .collect();
        let is_candidate = |id, kind: &EventKind| match self.weight.event_name() {
            Some(name) => kind.answers_to(name),
            // A span may have been picked by its own name.
            None => {
                selection.wants_kind(id)
                    || self.rows.iter().any(|row| row.is_span && row.kind == id)
            }
        };
        let Some(&(_, kind, _)) = present.iter().find(|(id, kind, _)| is_candidate(*id, kind))
        else {
            if let Some(name) = self.weight.event_name()
                && !catalog.kinds.iter().any(|kind| kind.answers_to(name))
            {
                let mut known = Weight::names(|weight| weight.event_name().is_none());
                known.extend(present.iter().map(|(_, kind, _)| kind.name.as_str()));
                return Err(Error::usage(format!(
                    "it has no weight called '{name}'; choose from {}",
                    known.join(", ")
                )));
            }
            self.unit = Unit::SAMPLES;
            return Ok(());
        };
        let user_chose = selection.filter.event.is_some() || self.weight.event_name().is_some();
        let others = present
            .iter()
            .filter(|other| other.1.family() != kind.family());
        let others: Vec<_> = others
            .map(|(_, kind, count)| (kind.name.clone(), *count))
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
