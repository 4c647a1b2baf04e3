//! The user's choice of events, as plain values. An [`EventSelector`](super::EventSelector) applies
//! it to an input.

use std::str::FromStr;

use super::Condition;
use crate::diagnostics::{Error, Result};
use crate::model::{EventKind, SECOND, TimeSlice, parse_decimal, parse_duration};

/// Which events and spans a report is about. An empty list selects everything.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct EventFilter {
    pub slice: TimeSlice,
    /// The name of a kind of event, or of a span.
    pub event: Option<String>,
    /// Whether `event` also selects the kinds whose names merely start with it.
    pub by_prefix: bool,
    /// The ids or names of threads.
    pub threads: Vec<String>,
    /// The ids or names of processes. A process is usually named after its main thread.
    pub processes: Vec<String>,
    pub cpus: Vec<u32>,
    pub condition: Option<Condition>,
    pub pairs: Vec<EventPair>,
    pub slower_than: Option<SlowerThan>,
}

impl EventFilter {
    /// Whether the filter has a part that only calls and waits can meet, and samples cannot.
    pub fn selects_spans(&self) -> bool {
        self.slower_than.is_some() || !self.pairs.is_empty()
    }

    /// Whether the filter singles out some calls. A critical path is then that of the slowest of
    /// them, instead of that of the whole time slice.
    pub fn selects_calls(&self) -> bool {
        self.selects_spans() || self.event.is_some() || self.condition.is_some()
    }

    pub fn selects_threads_or_cpus(&self) -> bool {
        self.threads.len() + self.processes.len() + self.cpus.len() > 0
    }

    /// Whether events of this kind pass the filter. Side-band events never do.
    pub fn selects_kind(&self, kind: &EventKind) -> bool {
        let is_named = |name: &String| {
            kind.matches_name(name) || (self.by_prefix && kind.name.starts_with(name))
        };
        !kind.side_band && self.event.as_ref().is_none_or(is_named)
    }

    /// What it does that summed events are no use for. Those of a heap still have their sizes.
    pub fn needs_whole_events(&self, is_of_heap: bool) -> Option<&'static str> {
        let needs = [
            (
                matches!(self.slower_than, Some(SlowerThan::Percentile(_))),
                "a percentile",
            ),
            (!self.pairs.is_empty(), "pairing events"),
            (
                self.condition.is_some() && !is_of_heap,
                "a condition on fields",
            ),
            (!self.cpus.is_empty() && !is_of_heap, "a choice of CPUs"),
        ];
        needs
            .into_iter()
            .find_map(|(is_so, what)| is_so.then_some(what))
    }
}

/// Two events that the user declares to be an entry and its exit, as `ENTRY:EXIT`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EventPair(String);

impl FromStr for EventPair {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if !text.trim_matches(':').contains(':') {
            return Err(Error::usage("write two event names as ENTRY:EXIT"));
        }
        Ok(Self(text.to_owned()))
    }
}

impl EventPair {
    /// Each way to read the text as an entry and an exit. Event names have colons of their own
    /// (`sched:sched_switch`), so every colon is tried as the separator.
    pub fn halves(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .match_indices(':')
            .map(|(at, _)| (&self.0[..at], &self.0[at + 1..]))
    }
}

/// How long a call, a wait or a wake-up must take to be counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SlowerThan {
    /// Strictly longer than this.
    Nanoseconds(u64),
    /// At or above this percentile of the spans with the same name. It is a fraction in billionths,
    /// so p99 is 990,000,000.
    Percentile(u64),
}

impl FromStr for SlowerThan {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some(percent) = text.strip_prefix('p') else {
            return parse_duration(text, 1).map(Self::Nanoseconds);
        };
        let fraction =
            parse_decimal(percent, SECOND / 100).filter(|&fraction| fraction <= SECOND.into());
        fraction
            .map(|fraction| Self::Percentile(fraction as u64))
            .ok_or_else(|| {
                Error::usage(format!("'{text}' is not a percentile; write one like p99"))
            })
    }
}
