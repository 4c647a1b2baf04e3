//! Gives each stack its weight, for every weight that is not about the heap.

use super::idle::Idle;
use super::tally::Tally;
use super::{Analysis, Detail, Row, Selection, Span, Spans};
use crate::model::{
    AnalysisNotice, Catalog, Clock, Error, Event, Kind, KindId, Meaning, Needs, Result, SECOND, SpanClass, TimeRange,
    Unit, Warning, Weight,
};

/// Stacks with weights, before they have names.
#[derive(Debug, Clone)]
pub struct Weighed {
    pub rows: Vec<Row>,
    pub weight: Weight,
    pub unit: Unit,
    /// Whether the weights are estimates from samples, and so vary by chance.
    pub sampled: bool,
    /// Only stacks with a function whose name contains this belong to the weight.
    pub through: Option<&'static str>,
    pub warnings: Vec<Warning>,
}

pub struct Weigher {
    weight: Weight,
    tally: Tally,
    /// Plain waits, which stand in for locks where no lock was traced.
    fallback: Tally,
    spans: Spans,
    idle: Idle,
}

impl Analysis for Weigher {
    fn needs(&self) -> Needs {
        Needs { stacks: true, heap: false }
    }

    #[inline(always)]
    fn event(&mut self, catalog: &Catalog, selection: &mut Selection<'_>, event: &Event<'_>) -> Result<()> {
        let &Event { stack, kind, thread, cpu, time, count: hits, .. } = event;
        let point = match &self.weight {
            Weight::Samples if !catalog[kind].unit.is_fractional_count() => Some(hits),
            Weight::Samples | Weight::Period => Some(event.period),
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
            self.tally.add(Row { stack, kind, thread, cpu, hits, weight, time, ..Row::default() });
        }
        self.tally.compact(|| selection.extent());
        Ok(())
    }
}

impl Weigher {
    pub fn new(weight: Weight, detail: Detail) -> Self {
        let tally = Tally::new(detail);
        let fallback = Tally::new(detail);
        Self { weight, tally, fallback, spans: Spans::default(), idle: Idle::default() }
    }

    /// Counts the span that `event` ends, and returns its own weight if it has one: a column's value, or time on the CPU.
    #[inline(never)]
    fn other_event(&mut self, catalog: &Catalog, selection: &mut Selection<'_>, event: &Event<'_>) -> Option<u64> {
        match (&self.weight, &catalog[event.kind]) {
            (Weight::Column(name), kind) => return kind.answers_to(name).then_some(event.period),
            (weight, kind) if kind.is_column => {
                let is_counted = kind.name == weight.to_string() && !selection.filter.picks_spans();
                return is_counted.then_some(event.period);
            }
            _ => {}
        }
        if self.weight == Weight::Idle {
            let range = selection.range;
            self.idle.event(catalog, selection, event, |wait: &Span, part| {
                add_span(&mut self.tally, wait, range.clip(part))
            });
        } else if let Some(span) = self.spans.event(catalog, selection, event) {
            self.add(selection, &span);
        }
        let is_running = self.weight == Weight::Wall
            && matches!(event.meaning, Meaning::Plain)
            && selection.filter.slower_than.is_none();
        is_running.then(|| time_on_cpu(&catalog[event.kind], event.period)).flatten()
    }

    fn add(&mut self, selection: &Selection<'_>, span: &Span) {
        let tally = match (&self.weight, span.class) {
            (Weight::Duration, _) if !span.switched || selection.filter.event.is_some() => &mut self.tally,
            (Weight::Wait | Weight::OffCpu | Weight::Wall, SpanClass::Wait)
            | (Weight::OffCpu | Weight::Wall, SpanClass::Preempted)
            | (Weight::Lock, SpanClass::Lock) => &mut self.tally,
            (Weight::Lock, SpanClass::Wait) if span.switched => &mut self.fallback,
            _ => return,
        };
        add_span(tally, span, selection.range.clip(span.time));
    }

    pub fn finish(mut self, catalog: &Catalog, selection: &mut Selection<'_>) -> Result<Weighed> {
        for span in self.spans.finish(catalog, selection) {
            self.add(selection, &span);
        }
        let range = selection.range;
        self.idle.finish(selection, |wait: &Span, part| add_span(&mut self.tally, wait, range.clip(part)));
        let weight = self.weight;
        let rows = self.tally.finish()?;
        let mut weighed =
            Weighed { rows, weight, unit: Unit::NANOSECONDS, sampled: false, through: None, warnings: vec![] };
        match weighed.weight {
            _ if weighed.weight.is_timed() && catalog.kinds.iter().any(|kind| kind.is_column) => weighed.sampled = true,
            Weight::Lock if weighed.rows.is_empty() => {
                weighed.rows = self.fallback.finish()?;
                weighed.through = Some("futex");
            }
            Weight::Wall if selection.filter.slower_than.is_none() => weighed.settle_wall_time(catalog),
            Weight::Samples | Weight::Period | Weight::Column(_) => weighed.settle_kind(catalog, selection)?,
            _ => {}
        }
        if matches!(weighed.weight, Weight::Wait | Weight::OffCpu | Weight::Wall) || weighed.through.is_some() {
            weighed.warnings.extend(self.spans.warning());
        }
        Ok(weighed)
    }
}

fn add_span(tally: &mut Tally, span: &Span, part: Option<TimeRange>) {
    if let Some(part) = part {
        let &Span { stack, kind, thread, cpu, name, .. } = span;
        tally.add(Row {
            stack,
            kind,
            thread,
            cpu,
            name,
            switch: span.switched.then_some(span.class),
            is_span: true,
            hits: 1,
            weight: part.length(),
            time: part.start,
        });
    }
}

fn time_on_cpu(kind: &Kind, period: u64) -> Option<u64> {
    if kind.unit == Unit::NANOSECONDS { Some(period) } else { SECOND.checked_div(kind.frequency?) }
}

impl Weighed {
    /// Events of different kinds measure different things, so only one kind is kept unless the user chose.
    fn settle_kind(&mut self, catalog: &Catalog, selection: &Selection<'_>) -> Result<()> {
        let declared = (0..).map(KindId).zip(&selection.counts);
        let present: Vec<_> =
            declared.filter(|(_, count)| **count > 0).map(|(id, &count)| (id, &catalog[id], count)).collect();
        let is_candidate = |id, kind: &Kind| match &self.weight {
            Weight::Column(name) => kind.answers_to(name),
            _ => selection.wants_kind(id),
        };
        let Some(&(_, kind, _)) = present.iter().find(|(id, kind, _)| is_candidate(*id, kind)) else {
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
        let user_chose = selection.filter.event.is_some() || matches!(self.weight, Weight::Column(_));
        let others = present.iter().filter(|other| other.1.family() != kind.family());
        let others: Vec<_> = others.map(|(_, kind, count)| format!("{} ({count})", kind.name)).collect();
        if !catalog.kinds_add_up && !user_chose && !others.is_empty() {
            self.rows.retain(|row| catalog[row.kind].family() == kind.family());
            self.warnings.push(AnalysisNotice::OtherEvents { shown: kind.name.clone(), others }.into());
        }
        self.sampled = self.rows.iter().any(|row| catalog[row.kind].sampled);
        self.unit = if self.weight == Weight::Samples && !kind.unit.is_fractional_count() {
            Unit::SAMPLES
        } else {
            kind.unit.clone()
        };
        Ok(())
    }

    /// Time on the CPU comes from one kind of sample, however many could tell it.
    fn settle_wall_time(&mut self, catalog: &Catalog) {
        let is_running = |row: &Row| !row.is_span && time_on_cpu(&catalog[row.kind], 1).is_some();
        let clock = self.rows.iter().filter(|row| is_running(row)).map(|row| row.kind).min();
        let family = clock.map(|clock| catalog[clock].family());
        let is_clock: Vec<_> = catalog.kinds.iter().map(|kind| Some(kind.family()) == family).collect();
        self.rows.retain(|row| !is_running(row) || is_clock[row.kind.index()]);
        self.sampled = clock.is_some();
        let lacking = match (clock, self.rows.iter().any(|row| !is_running(row))) {
            (None, true) => AnalysisNotice::NoTimeOnCpu,
            (Some(clock), false) if !catalog[clock].answers_to("wall-clock") => AnalysisNotice::NoTimeOffCpu,
            _ => return,
        };
        self.warnings.push(lacking.into());
    }
}
