//! Stretches of time that a thread spent in a call or off its CPU, and the choice among them.

use super::Selection;
use super::pairs::Pairer;
use super::slow_tail::SlowTail;
use super::switches::Switches;
use crate::model::{Catalog, Event, KindId, SpanClass, StackId, StrId, ThreadId, TimeRange, Warning};

/// From an event to the one that ends it. Thread, CPU, stack and payload are the first event's.
#[derive(Debug, Clone)]
pub struct Span {
    pub kind: KindId,
    /// Empty where the kind's name serves.
    pub name: StrId,
    pub class: SpanClass,
    /// Whether it comes from context switches rather than from an entry and an exit.
    pub switched: bool,
    pub time: TimeRange,
    pub thread: ThreadId,
    pub cpu: u32,
    pub stack: StackId,
    pub payload: Vec<u8>,
    /// Whether its fields meet the user's condition; `None` while no event of the span had them.
    pub verdict: Option<bool>,
}

impl Span {
    pub(super) fn open(event: &Event<'_>, name: StrId, class: SpanClass, verdict: Option<bool>) -> Self {
        let &Event { kind, thread, cpu, stack, time, .. } = event;
        let time = TimeRange { start: time, end: time };
        Self { kind, name, class, switched: false, time, thread, cpu, stack, payload: Vec::new(), verdict }
    }

    pub(super) fn closed_at(mut self, time: u64) -> Self {
        self.time.end = time.max(self.time.start);
        self
    }

    pub(super) fn name_key(&self) -> SpanName {
        match self.name {
            _ if self.switched => SpanName::OffCpu(self.class),
            name if name == StrId::default() => SpanName::OfKind(self.kind),
            name => SpanName::Own(name),
        }
    }

    pub fn name<'c>(&self, catalog: &'c Catalog) -> &'c str {
        match self.name_key() {
            SpanName::OffCpu(class) => class.off_cpu_name(),
            SpanName::OfKind(kind) => &catalog[kind].name,
            SpanName::Own(name) => &catalog.strings[name],
        }
    }
}

/// Where a span's name comes from. Equal values are equal names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum SpanName {
    OffCpu(SpanClass),
    OfKind(KindId),
    Own(StrId),
}

/// Finds every span, picked or not.
#[derive(Default)]
pub(super) struct SpanFinder {
    pairer: Pairer,
    switches: Switches,
}

impl SpanFinder {
    /// The span that `event` ends.
    #[inline]
    pub fn event(&mut self, catalog: &Catalog, selection: &mut Selection<'_>, event: &Event<'_>) -> Option<Span> {
        let switched = self.switches.event(catalog, selection, event);
        self.pairer.event(catalog, selection, event).or(switched)
    }
}

/// Finds every span, and hands on those that the selection picks.
#[derive(Default)]
pub struct Spans {
    finder: SpanFinder,
    slow: SlowTail<Span>,
}

impl Spans {
    pub fn keeping_payloads() -> Self {
        Self { finder: SpanFinder { pairer: Pairer::keeping_payloads(), ..SpanFinder::default() }, ..Self::default() }
    }

    /// The span that `event` ends, if it ends one that is picked.
    #[inline]
    pub fn event(&mut self, catalog: &Catalog, selection: &mut Selection<'_>, event: &Event<'_>) -> Option<Span> {
        let span = self.finder.event(catalog, selection, event)?;
        self.pick(catalog, selection, span)
    }

    fn pick(&mut self, catalog: &Catalog, selection: &mut Selection<'_>, span: Span) -> Option<Span> {
        if selection.range.clip(span.time).is_none() || !selection.wants_span(catalog, &span) {
            return None;
        }
        self.slow.offer(selection, span.name_key(), span.time.length(), span)
    }

    /// The picked spans that have not been handed on: those still open, and those held back.
    pub fn finish(&mut self, catalog: &Catalog, selection: &mut Selection<'_>) -> Vec<Span> {
        let mut open = self.finder.pairer.finish(catalog);
        open.extend(self.finder.switches.finish());
        open.sort_by_key(|span| (span.time.start, span.thread, span.kind));
        let end = selection.end;
        let pick = |span: Span| self.pick(catalog, selection, span.closed_at(end));
        let mut spans: Vec<_> = open.into_iter().filter_map(pick).collect();
        spans.extend(self.slow.finish(selection));
        spans
    }

    /// What is wrong with the spans that come from context switches.
    pub fn warning(&self) -> Option<Warning> {
        self.finder.switches.warning()
    }
}
