//! Gives each stack its weight, for every weight that is not about the heap. The matches here
//! cover every such weight, so a new one must be decided in each.
#![warn(clippy::wildcard_enum_match_arm)]

use super::parallelism::Parallelism;
use crate::analysis::counter::StackCounter;
use crate::analysis::field_labels::FieldLabels;
use crate::analysis::waits::idle::IdleAttributor;
use crate::analysis::waits::nesting::Nesting;
use crate::analysis::waits::wait_counter::{ThreadPhase, WaitCounter, WaitKey};
use crate::analysis::{
    Analysis, EventFilter, EventSelector, RowDetail, SelectedSpans, Span, StackRow, TimeDetail,
    WaitDetail, WeightedRows,
};
use crate::diagnostics::{AnalysisNotice, EmptyReason, Error, MissingData, Result};
use crate::model::{
    Catalog, ClockScope, Event, EventKind, EventWeight, KindId, Meaning, Needs, SECOND, Set,
    SpanClass, StrId, TimeRange, Unit, Weight,
};

/// The analysis that adds up samples and spans by stack, under one weight.
pub struct EventAggregator {
    weight: Weight,
    /// `weight` as an [`EventWeight`], so that the matches in this file can be exhaustive.
    counted: EventWeight,
    counter: StackCounter,
    /// Plain waits, which stand in for waits on locks if no lock was traced.
    fallback: StackCounter,
    /// Takes the waits in place of `counter` when the view wants their locks or wakers.
    attributed: WaitCounter,
    /// Takes the waits in place of `fallback` when the view wants their locks or wakers.
    attributed_fallback: WaitCounter,
    wait_detail: WaitDetail,
    spans: SelectedSpans,
    nesting: Nesting,
    keeps_spans_whole: bool,
    /// Present if the view is grouped by a field of the events.
    labels: Option<FieldLabels>,
    idle: IdleAttributor,
    parallelism: Parallelism,
}

/// How a span bears on the weight that is counted.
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
        self.labels.is_some()
    }

    fn needs_whole_events(&self) -> Option<&'static str> {
        let by_label = self.labels.as_ref().map(|_| "grouping by a field");
        by_label.or((self.counted == EventWeight::Latency).then_some("the weight latency"))
    }

    fn sums_by(&self) -> Option<RowDetail> {
        let is_plain_sum = match self.counted {
            EventWeight::Samples
            | EventWeight::Period
            | EventWeight::Touched
            | EventWeight::Column => true,
            EventWeight::Duration
            | EventWeight::Wait
            | EventWeight::OffCpu
            | EventWeight::Wall
            | EventWeight::Lock
            | EventWeight::Idle
            | EventWeight::Latency => false,
        };
        let detail = self.counter.detail();
        (is_plain_sum && detail.times == TimeDetail::Summed).then_some(detail)
    }

    fn takes_heap_totals(&self, _: &EventFilter) -> bool {
        self.weight.counts_events() && self.labels.is_none() && self.sums_by().is_some()
    }

    #[inline(always)]
    fn event(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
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
        let own_weight = match self.counted {
            EventWeight::Samples if !catalog[kind].unit.is_fractional_count() => Some(hits),
            EventWeight::Samples | EventWeight::Period
                if !matches!(event.meaning, Meaning::CompleteSpan(..)) =>
            {
                Some(event.period)
            }
            EventWeight::Touched | EventWeight::Column => catalog[kind]
                .matches_name(self.weight.name())
                .then_some(event.period),
            // Most events are plain samples, which neither start nor end anything.
            EventWeight::Duration
            | EventWeight::Wait
            | EventWeight::OffCpu
            | EventWeight::Lock
            | EventWeight::Idle
                if matches!(event.meaning, Meaning::Plain)
                    && catalog.conventions.clock == ClockScope::Shared
                    && !catalog[kind].is_column
                    && selector.filter.pairs.is_empty() =>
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
            | EventWeight::Latency => self.span_or_column_event(catalog, selector, event),
        };
        if let Some(weight) = own_weight
            && selector.wants(catalog, event)
        {
            let label = self.label_of(catalog, kind, event.payload);
            self.counter.add(StackRow {
                stack,
                kind,
                thread,
                cpu,
                label,
                hits,
                weight,
                time,
                ..StackRow::default()
            });
        }
        self.counter.compact(|| selector.extent());
        Ok(())
    }
}

impl EventAggregator {
    pub fn new(
        weight: Weight,
        counted: EventWeight,
        detail: RowDetail,
        label: Option<&str>,
    ) -> Self {
        Self {
            weight,
            counted,
            counter: StackCounter::new(detail),
            fallback: StackCounter::new(detail),
            attributed: WaitCounter::new(detail),
            attributed_fallback: WaitCounter::new(detail),
            wait_detail: detail.waits,
            spans: SelectedSpans::new(detail.waits.is_wanted(), label.is_some()),
            nesting: Nesting::default(),
            keeps_spans_whole: detail.whole_spans,
            labels: label.map(FieldLabels::new),
            idle: IdleAttributor::default(),
            parallelism: Parallelism::default(),
        }
    }

    /// The value that an event has in the field that the view is grouped by, if there is one.
    #[inline(always)]
    fn label_of(&mut self, catalog: &Catalog, kind: KindId, payload: &[u8]) -> StrId {
        let labels = self.labels.as_mut();
        labels.map_or(StrId::default(), |labels| {
            labels.intern(catalog, kind, payload)
        })
    }

    /// Handles an event that is off the fast path. Counts any span that it ends, and returns the
    /// event's own weight if it has one: the value of a column, or time on the CPU.
    #[inline(never)]
    fn span_or_column_event(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Option<u64> {
        let kind = &catalog[event.kind];
        if kind.is_column {
            let is_counted = kind.name == self.weight.name() && !selector.filter.selects_spans();
            return is_counted.then_some(event.period);
        }
        if self.counted == EventWeight::Latency {
            return self.latency(catalog, event);
        }
        if self.counted == EventWeight::Idle {
            let range = selector.range;
            self.idle
                .event(catalog, selector, event, |wait: &Span, part| {
                    add_span(&mut self.counter, wait, range.clip(part))
                });
        } else if let Some(span) = self.spans.event(catalog, selector, event) {
            self.add(catalog, selector, span);
        }
        let is_running = self.counted == EventWeight::Wall
            && matches!(event.meaning, Meaning::Plain)
            && selector.filter.slower_than.is_none();
        let samples = if kind.unit == Unit::NANOSECONDS {
            1
        } else {
            event.count
        };
        let time = is_running.then(|| time_on_cpu(kind, event.period))??;
        Some(time.saturating_mul(samples))
    }

    /// The weight of a sample under `latency`: its time on the CPU, divided by the number of
    /// threads that were running.
    fn latency(&mut self, catalog: &Catalog, event: &Event<'_>) -> Option<u64> {
        self.parallelism.follow(catalog, event);
        let kind = &catalog[event.kind];
        let is_sample = matches!(event.meaning, Meaning::Plain)
            && catalog.has_times
            && !kind.matches_name("wall-clock");
        let nanoseconds = time_on_cpu(kind, event.period).filter(|_| is_sample)?;
        self.parallelism.share(catalog, event, nanoseconds)
    }

    /// Whether the weight counts `span`, and how.
    fn role_of(&self, span: &Span, selector: &EventSelector<'_>) -> SpanRole {
        let is = |class| span.class == class;
        // One event that gives both its start and its length, as in JFR, is a wait of its thread.
        let is_blocked = is(SpanClass::Wait) || (is(SpanClass::Lock) && span.is_single_event);
        let is_counted = match self.counted {
            EventWeight::Duration => !span.is_from_switches || selector.filter.event.is_some(),
            EventWeight::Period => span.is_single_event,
            EventWeight::Wait => is_blocked,
            EventWeight::OffCpu | EventWeight::Wall => is_blocked || is(SpanClass::Preempted),
            EventWeight::Lock
                if is(SpanClass::Wait) && (span.is_from_switches || self.wait_detail.locks) =>
            {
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

    /// Adds the part of `span` that lies in the time slice, if the weight counts such a span.
    fn add(&mut self, catalog: &Catalog, selector: &EventSelector<'_>, span: Span) {
        let role = self.role_of(&span, selector);
        let part = selector.range.clip(span.time);
        let Some(part) = part.filter(|_| role != SpanRole::Ignored) else {
            return;
        };
        let row = StackRow {
            label: self.label_of(catalog, span.kind, &span.payload),
            ..span_row(&span, part)
        };
        match (span.attribution.is_some(), role == SpanRole::Fallback) {
            _ if span.nests() && !self.keeps_spans_whole => {
                self.nesting.add(row, part, |piece| self.counter.add(piece))
            }
            (false, false) => self.counter.add(row),
            (false, true) => self.fallback.add(row),
            (true, false) => add_attributed(&mut self.attributed, &span, row, self.wait_detail),
            (true, true) => {
                add_attributed(&mut self.attributed_fallback, &span, row, self.wait_detail)
            }
        }
    }

    /// Closes the spans that are still open. Returns the rows, and what to tell the user if none of
    /// them turns out to count.
    pub fn finish(
        mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
    ) -> Result<(WeightedRows, EmptyReason)> {
        let mut spans = self.spans.finish(catalog, selector);
        Nesting::sort(&mut spans);
        for span in spans {
            self.add(catalog, selector, span);
        }
        self.nesting.finish(|piece| self.counter.add(piece));
        let range = selector.range;
        self.idle.finish(catalog, selector, |wait: &Span, part| {
            add_span(&mut self.counter, wait, range.clip(part))
        });
        let mut weighted = WeightedRows::empty(self.weight, Unit::NANOSECONDS);
        let mut rows = self.counter.finish()?;
        if weighted.weight == Weight::Lock && rows.is_empty() && self.attributed.rows.is_empty() {
            rows = self.fallback.finish()?;
            self.attributed = self.attributed_fallback;
            weighted.required_function = (!self.wait_detail.locks).then_some("futex");
        } else if self.wait_detail.locks {
            // Where the calls on a lock were timed, the sleeps inside them must not count again.
            let lock_of = |key: &WaitKey| key.lock.map(|lock_use| lock_use.lock);
            let timed: Set<_> = self
                .attributed
                .waits
                .iter()
                .filter_map(|wait| lock_of(&wait.key))
                .collect();
            self.attributed.absorb(self.attributed_fallback, |key| {
                lock_of(key).is_some_and(|lock| !timed.contains(&lock))
            });
        }
        weighted.labels = self.labels.map(|labels| labels.values);
        weighted.waits = self.attributed.waits;
        weighted.rows = if self.attributed.rows.is_empty() {
            rows
        } else {
            [self.attributed.rows, rows].concat()
        };
        let has_columns = catalog.kinds.iter().any(|kind| kind.is_column);
        let mut empty_reason = empty_reason(self.counted, catalog);
        match self.counted {
            EventWeight::Samples
            | EventWeight::Period
            | EventWeight::Touched
            | EventWeight::Column => weighted.keep_one_kind(catalog, selector)?,
            // A pprof file may have a column that is called "latency".
            EventWeight::Latency if has_columns => {
                weighted.weight = Weight::Column(Weight::Latency.to_string());
                weighted.keep_one_kind(catalog, selector)?;
                empty_reason = EmptyReason::NoEvents;
            }
            EventWeight::Latency => {
                weighted.keep_one_clock(catalog);
                if self.parallelism.is_estimated() && !weighted.rows.is_empty() {
                    weighted
                        .warnings
                        .push(AnalysisNotice::EstimatedParallelism.into());
                }
            }
            EventWeight::Wall if !has_columns && selector.filter.slower_than.is_none() => {
                weighted.finish_wall_time(catalog)
            }
            EventWeight::Duration
            | EventWeight::Wait
            | EventWeight::OffCpu
            | EventWeight::Wall
            | EventWeight::Lock
            | EventWeight::Idle => weighted.sampled = has_columns,
        }
        let counts_switches = match self.counted == EventWeight::Lock {
            true => weighted.required_function.is_some() || self.wait_detail.locks,
            false => weighted.weight.counts_waits(),
        };
        if counts_switches {
            weighted.warnings.extend(self.spans.warning());
        }
        Ok((weighted, empty_reason))
    }
}

/// What an input must lack if `weight` comes to nothing in it.
fn empty_reason(weight: EventWeight, catalog: &Catalog) -> EmptyReason {
    let lacks = |missing| EmptyReason::Lacks(missing, catalog.conventions.recorder);
    let samples_wall_time = catalog
        .kinds
        .iter()
        .any(|kind| kind.matches_name("wall-clock"));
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

/// The row for `part` of a span.
fn span_row(span: &Span, part: TimeRange) -> StackRow {
    let &Span {
        stack,
        kind,
        thread,
        cpu,
        name,
        ..
    } = span;
    let switch = span.is_from_switches.then_some(span.class);
    StackRow {
        stack,
        kind,
        thread,
        cpu,
        label: StrId::default(),
        name,
        switch,
        is_span: true,
        hits: span.summed.unwrap_or(1),
        weight: part.length(),
        time: part.start,
    }
}

fn add_span(counter: &mut StackCounter, span: &Span, part: Option<TimeRange>) {
    if let Some(part) = part {
        counter.add(span_row(span, part));
    }
}

/// Adds a wait, of which `row` is the part in the slice, with its lock and its waker. In a view by
/// wait reason, the time from the wake-up until the thread ran again is a row of its own.
fn add_attributed(counter: &mut WaitCounter, span: &Span, mut row: StackRow, detail: WaitDetail) {
    if span.class == SpanClass::Preempted {
        return counter.add_waits(
            row,
            WaitKey {
                phase: ThreadPhase::Ready,
                ..WaitKey::default()
            },
            span.summed.is_none(),
        );
    }
    let attribution = span.attribution.as_deref().copied().unwrap_or_default();
    let key = WaitKey {
        holder: attribution.holder.filter(|_| detail.locks),
        ..WaitKey::of(ThreadPhase::Waiting, attribution)
    };
    let end = row.time + row.weight;
    if let Some(waking) = attribution
        .waking
        .filter(|waking| detail.reasons && waking.time < end)
    {
        let time = waking.time.max(row.time);
        let ready = StackRow {
            hits: 0,
            time,
            weight: end - time,
            ..row
        };
        counter.add_waits(
            ready,
            WaitKey {
                phase: ThreadPhase::Ready,
                ..key
            },
            span.summed.is_none(),
        );
        row.weight = time - row.time;
    }
    counter.add_waits(row, key, span.summed.is_none());
}

/// The nanoseconds of CPU time that a sample stands for, if its kind of event has periods in
/// nanoseconds or a fixed frequency.
pub fn time_on_cpu(kind: &EventKind, period: u64) -> Option<u64> {
    if kind.unit == Unit::NANOSECONDS {
        Some(period)
    } else {
        SECOND.checked_div(kind.frequency?)
    }
}

impl WeightedRows {
    /// Keeps only the rows of the first kind of event that the input declares, unless the user
    /// chose the kinds, since different kinds measure different things. Also sets the unit.
    fn keep_one_kind(&mut self, catalog: &Catalog, selector: &EventSelector<'_>) -> Result<()> {
        let declared = (0..).map(KindId).zip(&selector.counts);
        let present: Vec<_> = declared
            .filter(|(_, count)| **count > 0)
            .map(|(id, &count)| (id, &catalog[id], count))
            .collect();
        let is_candidate = |id, kind: &EventKind| match self.weight.event_name() {
            Some(name) => kind.matches_name(name),
            // A span may have been selected by its own name, rather than by its kind's.
            None => {
                selector.wants_kind(id) || self.rows.iter().any(|row| row.is_span && row.kind == id)
            }
        };
        let Some(&(_, kind, _)) = present.iter().find(|(id, kind, _)| is_candidate(*id, kind))
        else {
            if let Some(name) = self.weight.event_name()
                && !catalog.kinds.iter().any(|kind| kind.matches_name(name))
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
        let user_chose = selector.filter.event.is_some() || self.weight.event_name().is_some();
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

    /// Keeps only one kind of the samples that measure time on the CPU, so that this time is not
    /// counted twice. Returns that kind.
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

    /// Warns if the input has only half of wall time: the time on the CPU, or the time off it.
    fn finish_wall_time(&mut self, catalog: &Catalog) {
        let notice = match (
            self.keep_one_clock(catalog),
            self.rows.iter().any(|row| !is_running(catalog, row)),
        ) {
            (None, true) => AnalysisNotice::NoTimeOnCpu,
            (Some(clock), false) if !catalog[clock].matches_name("wall-clock") => {
                AnalysisNotice::NoTimeOffCpu
            }
            _ => return,
        };
        self.warnings.push(notice.into());
    }
}

/// Whether `row` is of samples that measure time on the CPU.
fn is_running(catalog: &Catalog, row: &StackRow) -> bool {
    !row.is_span && time_on_cpu(&catalog[row.kind], 1).is_some()
}
