//! Stretches of time that a thread spent in a call or off its CPU, and the choice among them.

use super::attribution::{WaitAttribution, WaitAttributor};
use super::pairs::Pairer;
use super::slow_tail::SlowTail;
use super::switches::Switches;
use crate::analysis::EventSelector;
use crate::diagnostics::Warning;
use crate::model::{Catalog, Event, KindId, SpanClass, StackId, StrId, ThreadId, TimeRange};

/// From an event to the one that ends it. Thread, CPU, stack and payload are the first event's.
#[derive(Debug, Clone)]
pub struct Span {
    pub kind: KindId,
    /// Empty where the kind's name serves.
    pub name: StrId,
    pub class: SpanClass,
    /// Whether it comes from context switches rather than from an entry and an exit.
    pub switched: bool,
    /// Whether one event gave both its start and its length.
    pub is_whole: bool,
    pub time: TimeRange,
    pub thread: ThreadId,
    pub cpu: u32,
    pub stack: StackId,
    pub payload: Vec<u8>,
    /// Whether its fields meet the user's condition; `None` while no event of the span had them.
    pub verdict: Option<bool>,
    /// Only where they were asked for.
    pub ties: Option<Box<WaitAttribution>>,
}

impl Span {
    pub(crate) fn open(
        event: &Event<'_>,
        name: StrId,
        class: SpanClass,
        verdict: Option<bool>,
    ) -> Self {
        let &Event {
            kind,
            thread,
            cpu,
            stack,
            time,
            ..
        } = event;
        let time = TimeRange {
            start: time,
            end: time,
        };
        Self {
            kind,
            name,
            class,
            switched: false,
            is_whole: false,
            time,
            thread,
            cpu,
            stack,
            payload: Vec::new(),
            verdict,
            ties: None,
        }
    }

    pub(crate) fn closed_at(mut self, time: u64) -> Self {
        self.time.end = time.max(self.time.start);
        self
    }

    /// Whether its thread may have ended it on another CPU, in the time that a wrapped ring lost. An idle period ends on
    /// the CPU where it began.
    pub(crate) fn may_have_lost_its_end(&self, catalog: &Catalog) -> bool {
        self.class != SpanClass::Idle
            && catalog
                .complete_from
                .is_some_and(|complete| self.time.start < complete)
    }

    /// Whether the spans inside it have their own shares of its time.
    pub(crate) fn nests(&self) -> bool {
        self.is_whole && self.class == SpanClass::Call
    }

    pub(crate) fn name_key(&self) -> SpanName {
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
pub(crate) struct SpanFinder {
    pairer: Pairer,
    switches: Switches,
    tier: Option<WaitAttributor>,
}

impl SpanFinder {
    pub fn with_ties() -> Self {
        Self {
            tier: Some(WaitAttributor::default()),
            ..Self::default()
        }
    }

    /// The span that `event` ends.
    #[inline]
    pub fn event(
        &mut self,
        catalog: &Catalog,
        selection: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Option<Span> {
        let switched = self.switches.event(catalog, selection, event);
        let mut span = self.pairer.event(catalog, selection, event).or(switched);
        if let Some(tier) = &mut self.tier {
            span.iter_mut()
                .for_each(|span| span.ties = Some(Box::new(tier.tie(catalog, span))));
            tier.event(catalog, event);
        }
        span
    }

    /// The spans that are still open, each closed at `end`.
    pub fn finish(&mut self, catalog: &Catalog, end: u64) -> Vec<Span> {
        let mut open = self.pairer.finish(catalog);
        open.extend(self.switches.finish());
        open.sort_by_key(|span| (span.time.start, span.thread, span.kind));
        if let Some(tier) = &mut self.tier {
            for span in &mut open {
                let ties = tier.tie(catalog, span);
                span.ties = Some(Box::new(WaitAttribution {
                    is_unended: ties.waking.is_none(),
                    ..ties
                }));
            }
        }
        open.into_iter().map(|span| span.closed_at(end)).collect()
    }

    pub fn knows_switches(&self) -> bool {
        self.switches.are_known()
    }

    /// What is wrong with the spans that come from context switches.
    pub fn warning(&self) -> Option<Warning> {
        self.switches.warning()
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
        Self {
            finder: SpanFinder {
                pairer: Pairer::keeping_payloads(),
                ..SpanFinder::default()
            },
            ..Self::default()
        }
    }

    /// `with_payloads` keeps those of context switches too.
    pub fn new(with_ties: bool, with_payloads: bool) -> Self {
        let mut finder = if with_ties {
            SpanFinder::with_ties()
        } else {
            SpanFinder::default()
        };
        if with_payloads {
            finder.pairer = Pairer::keeping_payloads();
            finder.switches.keeps_payloads = true;
        }
        Self {
            finder,
            ..Self::default()
        }
    }

    /// The span that `event` ends, if it ends one that is picked.
    #[inline]
    pub fn event(
        &mut self,
        catalog: &Catalog,
        selection: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Option<Span> {
        let span = self.finder.event(catalog, selection, event)?;
        self.pick(catalog, selection, span)
    }

    fn pick(
        &mut self,
        catalog: &Catalog,
        selection: &mut EventSelector<'_>,
        span: Span,
    ) -> Option<Span> {
        if selection.range.clip(span.time).is_none() || !selection.wants_span(catalog, &span) {
            return None;
        }
        self.slow
            .offer(selection, span.name_key(), span.time.length(), span)
    }

    /// The picked spans that have not been handed on: those still open, and those held back.
    pub fn finish(&mut self, catalog: &Catalog, selection: &mut EventSelector<'_>) -> Vec<Span> {
        let open = self.finder.finish(catalog, selection.end);
        let pick = |span: Span| self.pick(catalog, selection, span);
        let mut spans: Vec<_> = open.into_iter().filter_map(pick).collect();
        spans.extend(self.slow.finish(selection));
        spans
    }

    /// What is wrong with the spans that come from context switches.
    pub fn warning(&self) -> Option<Warning> {
        self.finder.warning()
    }
}
