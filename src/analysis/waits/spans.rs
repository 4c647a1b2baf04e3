//! Stretches of time that a thread spent in a call or off its CPU, and the choice among them.

use super::attribution::WaitAttributor;
use super::pairs::Pairer;
use super::slow_tail::SlowTail;
use super::switches::SwitchTracker;
use crate::analysis::EventSelector;
use crate::analysis::span::{Span, WaitAttribution};
use crate::diagnostics::Warning;
use crate::model::{Catalog, Event};

/// Finds every span, picked or not.
#[derive(Default)]
pub(crate) struct SpanFinder {
    pairer: Pairer,
    switches: SwitchTracker,
    attributor: Option<WaitAttributor>,
}

impl SpanFinder {
    pub fn with_attribution() -> Self {
        Self {
            attributor: Some(WaitAttributor::default()),
            ..Self::default()
        }
    }

    /// The span that `event` ends.
    #[inline]
    pub fn event(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Option<Span> {
        let switched = self.switches.event(catalog, selector, event);
        let mut span = self.pairer.event(catalog, selector, event).or(switched);
        if let Some(attributor) = &mut self.attributor {
            span.iter_mut().for_each(|span| {
                span.attribution = Some(Box::new(attributor.attribute(catalog, span)))
            });
            attributor.event(catalog, event);
        }
        span
    }

    /// The spans that are still open, each closed at `end`.
    pub fn finish(&mut self, catalog: &Catalog, end: u64) -> Vec<Span> {
        let mut open = self.pairer.finish(catalog);
        open.extend(self.switches.finish());
        open.sort_by_key(|span| (span.time.start, span.thread, span.kind));
        if let Some(attributor) = &mut self.attributor {
            for span in &mut open {
                let attribution = attributor.attribute(catalog, span);
                span.attribution = Some(Box::new(WaitAttribution {
                    is_unended: attribution.waking.is_none(),
                    ..attribution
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
    pub fn new(with_attribution: bool, with_payloads: bool) -> Self {
        let mut finder = if with_attribution {
            SpanFinder::with_attribution()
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
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Option<Span> {
        let span = self.finder.event(catalog, selector, event)?;
        self.pick(catalog, selector, span)
    }

    fn pick(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        span: Span,
    ) -> Option<Span> {
        if selector.range.clip(span.time).is_none() || !selector.wants_span(catalog, &span) {
            return None;
        }
        self.slow
            .offer(selector, span.name_key(), span.time.length(), span)
    }

    /// The picked spans that have not been handed on: those still open, and those held back.
    pub fn finish(&mut self, catalog: &Catalog, selector: &mut EventSelector<'_>) -> Vec<Span> {
        let open = self.finder.finish(catalog, selector.end);
        let pick = |span: Span| self.pick(catalog, selector, span);
        let mut spans: Vec<_> = open.into_iter().filter_map(pick).collect();
        spans.extend(self.slow.finish(selector));
        spans
    }

    /// What is wrong with the spans that come from context switches.
    pub fn warning(&self) -> Option<Warning> {
        self.finder.warning()
    }
}
