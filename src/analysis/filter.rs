//! x

use std::str::FromStr;

use super::Condition;
use crate::diagnostics::{Error, Result};
use crate::model::{EventKind, SECOND, TimeSlice, parse_decimal, parse_duration};

/// The user's choice of events. An empty list picks everything.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct EventFilter {
    pub slice: TimeSlice,
    pub event: Option<String>,
    /// Whether `event` also picks the names that merely start with it.
    pub by_prefix: bool,
    /// Ids or names.
    pub threads: Vec<String>,
    /// Ids, or the names of main threads.
    pub processes: Vec<String>,
    pub cpus: Vec<u32>,
    pub condition: Option<Condition>,
    pub pairs: Vec<Pair>,
    pub slower_than: Option<SlowerThan>,
}

impl EventFilter {
    /// Whether it has a choice that only calls and waits can meet.
    pub fn picks_spans(&self) -> bool {
        self.slower_than.is_some() || !self.pairs.is_empty()
    }

    /// Whether, asked for a critical path, it names the calls whose slowest is meant.
    pub fn picks_calls(&self) -> bool {
        self.picks_spans() || self.event.is_some() || self.condition.is_some()
    }

    /// Whether events of this kind are picked.
    pub fn picks_kind(&self, kind: &EventKind) -> bool {
        let is_named = |name: &String| {
            kind.answers_to(name) || (self.by_prefix && kind.name.starts_with(name))
        };
        !kind.side_band && self.event.as_ref().is_none_or(is_named)
    }
}

/// Two events that the user declares to be an entry and its exit, as `ENTRY:EXIT`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pair(String);

impl FromStr for Pair {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if !text.trim_matches(':').contains(':') {
            return Err(Error::usage("write two event names as ENTRY:EXIT"));
        }
        Ok(Self(text.to_owned()))
    }
}

impl Pair {
    /// Names have colons of their own (`sched:sched_switch`), so every colon is tried as the divide.
    pub fn halves(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .match_indices(':')
            .map(|(at, _)| (&self.0[..at], &self.0[at + 1..]))
    }
}

/// How long something must take to be counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SlowerThan {
    Nanoseconds(u64),
    /// A fraction, in billionths: at or above that percentile of the spans with the same name.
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
