//! Selects calls, waits and wake-ups by how long they took.

use crate::analysis::span::SpanName;
use crate::analysis::{EventSelector, SlowerThan};
use crate::model::{Map, SECOND};

/// The value at index `ceil((n - 1) * fraction)` of a sorted list that is not empty. The fraction
/// is given in billionths.
pub(crate) fn percentile(sorted: &[u64], billionths: u64) -> u64 {
    sorted[((sorted.len() as u128 - 1) * u128::from(billionths)).div_ceil(SECOND.into()) as usize]
}

/// An item that is held until the percentile of the lengths with its name is known.
struct Candidate<T> {
    name: SpanName,
    length: u64,
    item: T,
}

/// Passes the items that meet the filter's [`SlowerThan`]. A percentile is known only at the end of
/// the input, so in that case every item is held until then.
pub struct SlowTail<T>(Vec<Candidate<T>>);

impl<T> Default for SlowTail<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> SlowTail<T> {
    /// Returns `item` if it is already known to be slow enough.
    #[inline]
    pub fn offer(
        &mut self,
        selector: &mut EventSelector<'_>,
        name: SpanName,
        length: u64,
        item: T,
    ) -> Option<T> {
        selector.saw_span = true;
        match selector.filter.slower_than {
            None => Some(item),
            Some(SlowerThan::Nanoseconds(threshold)) => (length > threshold).then_some(item),
            Some(SlowerThan::Percentile(_)) => {
                self.0.push(Candidate { name, length, item });
                None
            }
        }
    }

    /// Returns the held items that have turned out to be slow enough, in the order offered.
    pub fn finish(&mut self, selector: &EventSelector<'_>) -> Vec<T> {
        let Some(SlowerThan::Percentile(fraction)) = selector.filter.slower_than else {
            return Vec::new();
        };
        let mut lengths: Map<SpanName, Vec<u64>> = Map::default();
        for candidate in &self.0 {
            lengths
                .entry(candidate.name)
                .or_default()
                .push(candidate.length);
        }
        lengths
            .values_mut()
            .for_each(|lengths| lengths.sort_unstable());
        let is_slow = |candidate: &Candidate<T>| {
            candidate.length >= percentile(&lengths[&candidate.name], fraction)
        };
        self.0
            .drain(..)
            .filter(is_slow)
            .map(|candidate| candidate.item)
            .collect()
    }
}
