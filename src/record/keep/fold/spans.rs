//! Sums calls and waits by step, and keeps the longest of each kind whole, so that a stall can
//! still be found with its own times.

use super::grid::index_of;
use crate::analysis::Span;
use crate::model::sums::{SampleKey, SpanKey, SpanSum, SummedStep, Sums, WaitCause, WholeSpan};
use crate::model::{Map, SECOND, TimeRange};

/// A shorter span is never worth keeping whole.
const MIN_WHOLE_LENGTH: u64 = SECOND / 1000;

/// Both maps have the index of a step in their keys.
#[derive(Default)]
pub struct SpanFolder {
    sums: Map<(usize, SpanKey), SpanSum>,
    /// The longest span that ended in each step, whatever its cause.
    longest: Map<(usize, SpanKey), WholeSpan>,
}

pub fn whole(span: &Span) -> WholeSpan {
    let attribution = span.attribution.as_deref().copied().unwrap_or_default();
    let woken_at = attribution
        .waking
        .map_or(span.time.end, |waking| waking.time);
    let &Span {
        kind,
        thread,
        stack,
        ..
    } = span;
    WholeSpan {
        key: SpanKey {
            start: SampleKey {
                kind,
                thread,
                stack,
            },
            name: span.name,
            class: span.class,
            is_from_switches: span.is_from_switches,
            cause: WaitCause {
                lock: attribution.lock,
                waker: attribution.waking.map(|waking| waking.waker),
                holder: attribution.holder,
            },
        },
        time: span.time,
        ready: span.time.end.saturating_sub(woken_at.max(span.time.start)),
    }
}

impl SpanFolder {
    pub fn whole_count(&self) -> usize {
        self.longest.len()
    }

    /// Adds a span that has ended within `steps`.
    pub fn add(&mut self, steps: &[SummedStep], mut span: WholeSpan) {
        if span.time.length() >= MIN_WHOLE_LENGTH {
            let key = SpanKey {
                cause: WaitCause::default(),
                ..span.key
            };
            let longest = match self.longest.entry((index_of(steps, span.time.end), key)) {
                hashbrown::hash_map::Entry::Occupied(entry) => entry.into_mut(),
                vacant => {
                    vacant.insert(span);
                    return;
                }
            };
            if longest.time.length() < span.time.length() {
                std::mem::swap(longest, &mut span);
            }
        }
        self.sum(steps, span);
    }

    /// Shares a span out among the steps that it lasted through.
    pub fn sum(&mut self, steps: &[SummedStep], WholeSpan { key, time, ready }: WholeSpan) {
        let (first, last) = (
            index_of(steps, time.start),
            index_of(steps, time.end.saturating_sub(1).max(time.start)),
        );
        for (index, step) in steps.iter().enumerate().take(last + 1).skip(first) {
            let part = TimeRange {
                start: if index == first {
                    time.start
                } else {
                    step.time.start
                },
                end: if index == last {
                    time.end
                } else {
                    step.time.end
                },
            };
            let sum = self.sums.entry((index, key)).or_default();
            sum.count += u64::from(index == first);
            sum.nanoseconds += part.length();
            sum.ready += part
                .end
                .saturating_sub(part.start.max(time.end.saturating_sub(ready)));
        }
    }

    /// Adds all to `sums`, whose steps may then have a key twice.
    pub fn finish(self, sums: &mut Sums) {
        for ((step, key), sum) in self.sums {
            sums.steps[step].spans.push((key, sum));
        }
        sums.whole_spans.extend(self.longest.into_values());
    }
}
