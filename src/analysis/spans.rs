//! Stretches of time that a thread spent in a call or off its CPU, and the choice among them.

use std::str::FromStr;

use super::Selection;
use super::pairs::Pairer;
use super::switches::Switches;
use crate::model::{
    Catalog, Error, Event, KindId, Map, Result, SECOND, SpanClass, StackId, StrId, ThreadId, TimeRange, Warning,
    parse_decimal, parse_duration,
};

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

    pub fn name<'c>(&self, catalog: &'c Catalog) -> &'c str {
        match &catalog.strings[self.name] {
            _ if self.switched => self.class.off_cpu_name(),
            "" => &catalog[self.kind].name,
            name => name,
        }
    }
}

/// The slow tail of spans.
#[derive(Debug, Clone, Copy)]
pub enum SlowerThan {
    Nanoseconds(u64),
    /// A fraction, in billionths: at or above that percentile of the spans with the same name.
    Percentile(u64),
}

impl FromStr for SlowerThan {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some(percent) = text.strip_prefix('p') else { return parse_duration(text, 1).map(Self::Nanoseconds) };
        let fraction = parse_decimal(percent, SECOND / 100).filter(|&fraction| fraction <= SECOND.into());
        fraction
            .map(|fraction| Self::Percentile(fraction as u64))
            .ok_or_else(|| Error::usage(format!("'{text}' is not a percentile; write one like p99")))
    }
}

/// The value at index `ceil((n - 1) * fraction)` of a sorted list that is not empty.
pub(super) fn percentile(sorted: &[u64], billionths: u64) -> u64 {
    sorted[((sorted.len() as u128 - 1) * u128::from(billionths)).div_ceil(SECOND.into()) as usize]
}

/// Finds every span, and hands on those that the selection picks.
#[derive(Default)]
pub struct Spans {
    pairer: Pairer,
    switches: Switches,
    /// Kept until the end, when percentiles are known.
    held: Vec<Span>,
}

impl Spans {
    pub fn keeping_payloads() -> Self {
        Self { pairer: Pairer::keeping_payloads(), ..Self::default() }
    }

    /// The span that `event` ends, if it ends one that is picked.
    #[inline]
    pub fn event(&mut self, catalog: &Catalog, selection: &mut Selection<'_>, event: &Event<'_>) -> Option<Span> {
        let switched = self.switches.event(catalog, selection, event);
        let span = self.pairer.event(catalog, selection, event).or(switched)?;
        self.pick(catalog, selection, span)
    }

    fn pick(&mut self, catalog: &Catalog, selection: &mut Selection<'_>, span: Span) -> Option<Span> {
        let wanted = selection.filter.event.as_ref();
        let is_picked = wanted.is_none_or(|name| selection.wants_kind(span.kind) || span.name(catalog) == name)
            && span.verdict == Some(true)
            && selection.range.clip(span.time).is_some()
            && selection.wants_place(catalog, span.thread, span.cpu);
        selection.saw_span |= is_picked;
        match selection.filter.slower_than {
            _ if !is_picked => None,
            None => Some(span),
            Some(SlowerThan::Nanoseconds(least)) => (span.time.length() > least).then_some(span),
            Some(SlowerThan::Percentile(_)) => {
                self.held.push(span);
                None
            }
        }
    }

    /// The picked spans that have not been handed on: those held back, and those still open.
    pub fn finish(&mut self, catalog: &Catalog, selection: &mut Selection<'_>) -> Vec<Span> {
        let mut open = self.pairer.finish(catalog);
        open.extend(self.switches.finish());
        open.sort_by_key(|span| (span.time.start, span.thread, span.kind));
        let end = selection.end;
        let mut spans: Vec<_> =
            open.into_iter().filter_map(|span| self.pick(catalog, selection, span.closed_at(end))).collect();
        if let Some(SlowerThan::Percentile(fraction)) = selection.filter.slower_than {
            spans = std::mem::take(&mut self.held);
            let mut lengths: Map<&str, Vec<u64>> = Map::default();
            spans.iter().for_each(|span| lengths.entry(span.name(catalog)).or_default().push(span.time.length()));
            lengths.values_mut().for_each(|lengths| lengths.sort_unstable());
            spans.retain(|span| span.time.length() >= percentile(&lengths[span.name(catalog)], fraction));
        }
        spans
    }

    /// What is wrong with the spans that come from context switches.
    pub fn warning(&self) -> Option<Warning> {
        self.switches.warning()
    }
}
