//! Matches the entry events of calls with their exit events.

use crate::analysis::{EventPair, EventSelector, Span};
use crate::model::{Catalog, ClockScope, Event, Map, Meaning, Set, SpanClass, StrId};

/// What an entry and its exit must have in common, besides their thread.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum PairKey {
    /// The name that the reader gave to the span.
    Named(StrId),
    /// An index into the pairs that the user declared.
    Declared(usize),
}

/// Makes spans from entries and exits. An exit ends the latest open entry with the same name on its
/// thread, as a closing bracket does. An exit that has no entry is ignored.
#[derive(Default)]
pub struct Pairer {
    keeps_payloads: bool,
    /// The entries that have not ended, oldest first. They are keyed by the thread's id, or by the
    /// CPU for idle periods.
    open: Map<(u64, PairKey), Vec<Span>>,
    /// Which of the user's pairs each kind of event opens, and which it closes. Indexed by
    /// `KindId`.
    declared: Vec<[Option<usize>; 2]>,
    /// The time of each CPU's first event, where each CPU has a ring buffer of its own.
    ring_starts: Map<u32, u64>,
}

impl Pairer {
    pub fn keeping_payloads() -> Self {
        Self {
            keeps_payloads: true,
            ..Self::default()
        }
    }

    /// Returns the span that `event` ends, if any. If the user declared pairs, only those match.
    #[inline]
    pub fn event(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Option<Span> {
        let mut ring_start = 0;
        if catalog.conventions.clock == ClockScope::PerCpu {
            if event.time == 0 {
                return None;
            }
            ring_start = *self.ring_starts.entry(event.cpu).or_insert(event.time);
        }
        let (enters, leaves, class) = match event.meaning {
            _ if !selector.filter.pairs.is_empty() => {
                let [enters, leaves] = self.declared_roles(catalog, &selector.filter.pairs, event);
                (
                    enters.map(PairKey::Declared),
                    leaves.map(PairKey::Declared),
                    SpanClass::Call,
                )
            }
            Meaning::CompleteSpan(name, class) => {
                let payload = if self.keeps_payloads {
                    event.payload.to_vec()
                } else {
                    Vec::new()
                };
                let span = Span::open(event, name, class, selector.test_event(catalog, event));
                return Some(
                    Span {
                        payload,
                        is_single_event: true,
                        ..span
                    }
                    .closed_at(event.time.saturating_add(event.period)),
                );
            }
            Meaning::Enter(name, class) => (Some(PairKey::Named(name)), None, class),
            Meaning::LockWait {
                call: Some(name), ..
            } => (Some(PairKey::Named(name)), None, SpanClass::Lock),
            Meaning::LockRelease {
                call: Some(name), ..
            } => (Some(PairKey::Named(name)), None, SpanClass::Call),
            Meaning::Leave(name, class) => (None, Some(PairKey::Named(name)), class),
            _ => return None,
        };
        let owner = if class == SpanClass::Idle {
            event.cpu.into()
        } else {
            catalog[event.thread].id
        };
        let meets_condition = selector.test_event(catalog, event);
        // If an entry is older than this CPU's ring buffer, its real exit may have been
        // overwritten.
        let is_trusted = |span: &Span| span.time.start >= ring_start;
        let ended = leaves
            .and_then(|key| self.open.get_mut(&(owner, key))?.pop())
            .filter(is_trusted);
        if let Some(key) = enters {
            let name = if let PairKey::Named(name) = key {
                name
            } else {
                StrId::default()
            };
            let payload = if self.keeps_payloads {
                event.payload.to_vec()
            } else {
                Vec::new()
            };
            let open = self.open.entry((owner, key)).or_default();
            // Calls on locks do not nest, and their entries are often recorded without their exits.
            if matches!(
                event.meaning,
                Meaning::LockWait { .. } | Meaning::LockRelease { .. }
            ) && name != StrId::default()
            {
                open.clear();
            }
            open.drain(..open.iter().take_while(|span| !is_trusted(span)).count());
            open.push(Span {
                payload,
                ..Span::open(event, name, class, meets_condition)
            });
        }
        ended.map(|span| {
            Span {
                meets_condition: span.meets_condition.or(meets_condition),
                ..span
            }
            .closed_at(event.time)
        })
    }

    /// The indices of the user's pairs that `event` opens and closes.
    fn declared_roles(
        &mut self,
        catalog: &Catalog,
        pairs: &[EventPair],
        event: &Event<'_>,
    ) -> [Option<usize>; 2] {
        for kind in &catalog.kinds[self.declared.len()..] {
            self.declared.push([
                pairs
                    .iter()
                    .position(|pair| pair.halves().any(|(entry, _)| kind.matches_name(entry))),
                pairs
                    .iter()
                    .position(|pair| pair.halves().any(|(_, exit)| kind.matches_name(exit))),
            ]);
        }
        self.declared[event.kind.index()]
    }

    /// Returns the entries that never had an exit, in no order. It leaves out those whose exits
    /// were not being recorded, or may have been overwritten.
    pub fn finish(&mut self, catalog: &Catalog) -> Vec<Span> {
        let closable: Set<_> = catalog.closable_spans.iter().collect();
        let can_close = |key: PairKey| match key {
            PairKey::Named(name) => closable.contains(&name),
            PairKey::Declared(pair) => self.declared.iter().any(|roles| roles[1] == Some(pair)),
        };
        let open = self
            .open
            .drain()
            .filter(|((_, key), _)| can_close(*key))
            .flat_map(|(_, spans)| spans);
        open.filter(|span| !span.may_have_lost_its_end(catalog))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::EventFilter;
    use crate::analysis::testing::{Random, TestInput};
    use crate::model::{EventKind, StackId};

    /// The start and the end of each span that the events of `input` close.
    fn closed_spans(
        pairer: &mut Pairer,
        input: &TestInput,
        filter: &EventFilter,
    ) -> Vec<(u64, u64)> {
        let mut selector = EventSelector::new(filter, 0);
        let events = input.events.iter();
        let spans = events.filter_map(|event| pairer.event(&input.catalog, &mut selector, event));
        spans.map(|span| (span.time.start, span.time.end)).collect()
    }

    #[test]
    fn an_exit_ends_the_latest_entry_with_its_name_on_its_thread() {
        for seed in 0..100 {
            let mut random = Random(seed);
            let mut input = TestInput::new();
            let names = ["read", "write"].map(|name| input.catalog.strings.intern(name));
            input.catalog.closable_spans.push(names[0]);
            let (mut open, mut expected) = (Vec::new(), Vec::new());
            for time in 0..60 {
                let (thread, name) = (1 + random.below(2), names[random.below(2) as usize]);
                if random.below(2) == 0 {
                    input.push(time, thread, Meaning::Enter(name, SpanClass::Call));
                    open.push(((thread, name), time));
                } else {
                    input.push(time, thread, Meaning::Leave(name, SpanClass::Call));
                    let entry = open.iter().rposition(|&(key, _)| key == (thread, name));
                    expected.extend(entry.map(|index| (open.remove(index).1, time)));
                }
            }
            let mut pairer = Pairer::default();
            let closed = closed_spans(&mut pairer, &input, &EventFilter::default());
            assert_eq!(closed, expected, "seed {seed}");

            // An entry counts as unfinished only if its exits were being recorded.
            open.retain(|&((_, name), _)| name == names[0]);
            let expected: Set<_> = open.iter().map(|&(_, start)| start).collect();
            let unfinished = pairer.finish(&input.catalog);
            let starts: Set<_> = unfinished.iter().map(|span| span.time.start).collect();
            assert_eq!(starts, expected, "seed {seed}");
        }
    }

    #[test]
    fn a_declared_pair_may_have_colons_in_its_names() {
        let mut input = TestInput::new();
        let kinds = ["app:begin", "app:other", "app:end"];
        for (time, name) in (1..).zip(kinds) {
            let kind = input.catalog.declare_kind(EventKind::new(name));
            input.events.push(Event {
                time,
                ..Event::new(kind, StackId::default())
            });
        }
        let filter = EventFilter {
            pairs: vec!["app:begin:app:end".parse().unwrap()],
            ..EventFilter::default()
        };
        assert_eq!(
            closed_spans(&mut Pairer::default(), &input, &filter),
            [(1, 3)]
        );
    }
}
