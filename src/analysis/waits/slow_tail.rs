//! `--slower-than`: the choice among calls, waits and wake-ups by how long they took.

use std::str::FromStr;

use super::spans::SpanName;
use crate::analysis::EventSelector;
use crate::diagnostics::{Error, Result};
use crate::model::{Map, SECOND, parse_decimal, parse_duration};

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

/// The value at index `ceil((n - 1) * fraction)` of a sorted list that is not empty.
pub(crate) fn percentile(sorted: &[u64], billionths: u64) -> u64 {
    sorted[((sorted.len() as u128 - 1) * u128::from(billionths)).div_ceil(SECOND.into()) as usize]
}

struct Held<T> {
    name: SpanName,
    length: u64,
    item: T,
}

/// Lets through what is slow enough. For a percentile that is known only at the end, so until then it holds everything.
pub struct SlowTail<T>(Vec<Held<T>>);

impl<T> Default for SlowTail<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> SlowTail<T> {
    /// Gives `item` back if it is known to be slow enough.
    #[inline]
    pub fn offer(
        &mut self,
        selection: &mut EventSelector<'_>,
        name: SpanName,
        length: u64,
        item: T,
    ) -> Option<T> {
        selection.saw_span = true;
        match selection.filter.slower_than {
            None => Some(item),
            Some(SlowerThan::Nanoseconds(least)) => (length > least).then_some(item),
            Some(SlowerThan::Percentile(_)) => {
                self.0.push(Held { name, length, item });
                None
            }
        }
    }

    /// Those that were held and have turned out to be slow enough, in the order offered.
    pub fn finish(&mut self, selection: &EventSelector<'_>) -> Vec<T> {
        let Some(SlowerThan::Percentile(fraction)) = selection.filter.slower_than else {
            return Vec::new();
        };
        let mut lengths: Map<SpanName, Vec<u64>> = Map::default();
        for held in &self.0 {
            lengths.entry(held.name).or_default().push(held.length);
        }
        lengths
            .values_mut()
            .for_each(|lengths| lengths.sort_unstable());
        let is_slow = |held: &Held<T>| held.length >= percentile(&lengths[&held.name], fraction);
        self.0
            .drain(..)
            .filter(is_slow)
            .map(|held| held.item)
            .collect()
    }
}
