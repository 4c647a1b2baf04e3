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
struct SlowCandidate<T> {
    name: SpanName,
    length: u64,
    item: T,
}

/// Passes the items that meet the filter's [`SlowerThan`]. A percentile is known only at the end of
/// the input, so in that case every item is held until then.
pub struct SlowTail<T>(Vec<SlowCandidate<T>>);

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
                self.0.push(SlowCandidate { name, length, item });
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
        let is_slow = |candidate: &SlowCandidate<T>| {
            candidate.length >= percentile(&lengths[&candidate.name], fraction)
        };
        self.0
            .drain(..)
            .filter(is_slow)
            .map(|candidate| candidate.item)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::EventFilter;
    use crate::analysis::testing::Random;
    use crate::model::StrId;

    /// The spans, each a name and a length, that pass `threshold`.
    fn slow_spans(threshold: &str, spans: &[(u32, u64)]) -> Vec<(u32, u64)> {
        let filter = EventFilter {
            slower_than: Some(threshold.parse().unwrap()),
            ..EventFilter::default()
        };
        let mut selector = EventSelector::new(&filter, 0);
        let mut tail = SlowTail::default();
        let mut slow = Vec::new();
        for &span in spans {
            slow.extend(tail.offer(&mut selector, SpanName::Own(StrId(span.0)), span.1, span));
        }
        slow.extend(tail.finish(&selector));
        slow
    }

    #[test]
    fn a_span_must_be_strictly_longer_than_a_fixed_time() {
        assert_eq!(
            slow_spans("1us", &[(1, 999), (1, 1001), (1, 1000)]),
            [(1, 1001)]
        );
    }

    #[test]
    fn a_percentile_is_taken_among_the_spans_of_one_name() {
        let mut random = Random(1);
        for percent in [0, 25, 50, 90, 99, 100] {
            for count in 0..30 {
                let span = |_| (random.below(3) as u32, random.below(20));
                let spans: Vec<_> = (0..count).map(span).collect();
                // A span is slow if it is at least as long as that share of its name's other spans.
                let is_slow = |&(name, length): &(u32, u64)| {
                    let named = || spans.iter().filter(move |span| span.0 == name);
                    let no_longer = named().filter(|span| span.1 <= length).count() - 1;
                    no_longer * 100 >= (named().count() - 1) * percent
                };
                let expected: Vec<_> = spans.iter().copied().filter(is_slow).collect();
                assert_eq!(slow_spans(&format!("p{percent}"), &spans), expected);
            }
        }
    }
}
