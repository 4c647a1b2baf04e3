//! Finds the spans that threads spent in calls or off their CPUs, and applies the filter to them.

use super::attribution::WaitAttributor;
use super::pairs::Pairer;
use super::short_waits::ShortWaitEstimator;
use super::slow_tail::SlowTail;
use super::switches::SwitchTracker;
use crate::analysis::EventSelector;
use crate::analysis::span::{Span, WaitAttribution};
use crate::diagnostics::Warning;
use crate::model::{Catalog, Event, Meaning};

/// Finds every span, whether or not it passes the filter.
#[derive(Default)]
pub(crate) struct SpanFinder {
    pairer: Pairer,
    switches: SwitchTracker,
    attributor: Option<WaitAttributor>,
    short_waits: ShortWaitEstimator,
}

impl SpanFinder {
    /// A finder that also attributes each wait to its lock and its waker.
    pub fn with_attribution() -> Self {
        Self {
            attributor: Some(WaitAttributor::default()),
            ..Self::default()
        }
    }

    /// Returns the span that `event` ends, if any.
    #[inline]
    pub fn event(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Option<Span> {
        if let Meaning::StoredSpans(stored) = event.meaning {
            let is_wanted = selector.filter.pairs.is_empty() && selector.filter.condition.is_none();
            return is_wanted.then(|| Span::stored(event, stored, self.attributor.is_some()));
        }
        let switched = self.switches.event(catalog, selector, event);
        let mut span = self.pairer.event(catalog, selector, event).or(switched);
        if let Some(attributor) = &mut self.attributor {
            span.iter_mut().for_each(|span| {
                span.attribution = Some(Box::new(attributor.attribute(catalog, span)))
            });
            attributor.event(catalog, event);
        }
        if let Some(span) = span.as_mut().filter(|_| catalog.has_polled_waits) {
            self.short_waits.complete(catalog, span);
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

    /// Whether the moments at which threads took and left a CPU are known.
    pub fn knows_switches(&self) -> bool {
        self.switches.are_known()
    }

    /// A warning if context switches are missing from the input, or else a note if the stacks of
    /// some waits are estimates.
    pub fn warning(&self) -> Option<Warning> {
        self.switches.warning().or(self.short_waits.warning())
    }
}

/// Finds the spans that pass the filter.
#[derive(Default)]
pub struct SelectedSpans {
    finder: SpanFinder,
    slow: SlowTail<Span>,
}

impl SelectedSpans {
    /// A finder whose spans keep the payload of their entry event, other than context switches.
    pub fn keeping_payloads() -> Self {
        Self {
            finder: SpanFinder {
                pairer: Pairer::keeping_payloads(),
                ..SpanFinder::default()
            },
            ..Self::default()
        }
    }

    /// `with_attribution` gives each wait its lock and its waker. `with_payloads` keeps the payload
    /// of each span's first event, including context switches.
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

    /// Returns the span that `event` ends, if there is one and it is known to pass the filter.
    #[inline]
    pub fn event(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Option<Span> {
        let span = self.finder.event(catalog, selector, event)?;
        self.select(catalog, selector, span)
    }

    fn select(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        span: Span,
    ) -> Option<Span> {
        if selector.range.clip(span.time).is_none() || !selector.wants_span(catalog, &span) {
            return None;
        }
        // The length of a sum says nothing of the lengths of its spans.
        if span.summed.is_some() && selector.filter.slower_than.is_some() {
            return None;
        }
        self.slow
            .offer(selector, span.name_key(), span.time.length(), span)
    }

    /// Returns the remaining spans that pass the filter: those that are still open, and those that
    /// were held back until a percentile was known.
    pub fn finish(&mut self, catalog: &Catalog, selector: &mut EventSelector<'_>) -> Vec<Span> {
        let open = self.finder.finish(catalog, selector.end);
        let select = |span: Span| self.select(catalog, selector, span);
        let mut spans: Vec<_> = open.into_iter().filter_map(select).collect();
        spans.extend(self.slow.finish(selector));
        spans
    }

    /// See [`SpanFinder::warning`].
    pub fn warning(&self) -> Option<Warning> {
        self.finder.warning()
    }
}
