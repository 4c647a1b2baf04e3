//! Matches entries with exits, by thread, nested like brackets.

use std::str::FromStr;

use crate::analysis::{EventSelector, Span};
use crate::diagnostics::{Error, Result};
use crate::model::{Catalog, Clock, Event, Map, Meaning, Set, SpanClass, StrId};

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
    fn halves(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .match_indices(':')
            .map(|(at, _)| (&self.0[..at], &self.0[at + 1..]))
    }
}

/// What must be equal in an entry and its exit, beside the thread.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Bracket {
    Named(StrId),
    /// One of the user's pairs.
    Declared(usize),
}

#[derive(Default)]
pub struct Pairer {
    keep_payloads: bool,
    open: Map<(u64, Bracket), Vec<Span>>,
    /// By kind: which of the user's pairs it opens, and which it closes.
    declared: Vec<[Option<usize>; 2]>,
    /// When each CPU's ring begins.
    ring_starts: Map<u32, u64>,
}

impl Pairer {
    pub fn keeping_payloads() -> Self {
        Self {
            keep_payloads: true,
            ..Self::default()
        }
    }

    #[inline]
    pub fn event(
        &mut self,
        catalog: &Catalog,
        selection: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Option<Span> {
        let mut ring_start = 0;
        if catalog.conventions.clock == Clock::PerCpu {
            if event.time == 0 {
                return None;
            }
            ring_start = *self.ring_starts.entry(event.cpu).or_insert(event.time);
        }
        let (enters, leaves, class) = match event.meaning {
            _ if !selection.filter.pairs.is_empty() => {
                let [enters, leaves] = self.declared_edges(catalog, &selection.filter.pairs, event);
                (
                    enters.map(Bracket::Declared),
                    leaves.map(Bracket::Declared),
                    SpanClass::Call,
                )
            }
            Meaning::Lasts(name, class) => {
                let payload = if self.keep_payloads {
                    event.payload.to_vec()
                } else {
                    Vec::new()
                };
                let span = Span::open(event, name, class, selection.verdict(catalog, event));
                return Some(
                    Span {
                        payload,
                        is_whole: true,
                        ..span
                    }
                    .closed_at(event.time.saturating_add(event.period)),
                );
            }
            Meaning::Enter(name, class) => (Some(Bracket::Named(name)), None, class),
            Meaning::Await {
                call: Some(name), ..
            } => (Some(Bracket::Named(name)), None, SpanClass::Lock),
            Meaning::Release {
                call: Some(name), ..
            } => (Some(Bracket::Named(name)), None, SpanClass::Call),
            Meaning::Leave(name, class) => (None, Some(Bracket::Named(name)), class),
            _ => return None,
        };
        let owner = if class == SpanClass::Idle {
            event.cpu.into()
        } else {
            catalog[event.thread].id
        };
        let verdict = selection.verdict(catalog, event);
        // This CPU's ring may have lost the partner of an entry that is older than the ring.
        let is_trusted = |span: &Span| span.time.start >= ring_start;
        let ended = leaves
            .and_then(|bracket| self.open.get_mut(&(owner, bracket))?.pop())
            .filter(is_trusted);
        if let Some(bracket) = enters {
            let name = if let Bracket::Named(name) = bracket {
                name
            } else {
                StrId::default()
            };
            let payload = if self.keep_payloads {
                event.payload.to_vec()
            } else {
                Vec::new()
            };
            let open = self.open.entry((owner, bracket)).or_default();
            // Calls on locks do not nest, and their entries are often recorded without their exits.
            if matches!(
                event.meaning,
                Meaning::Await { .. } | Meaning::Release { .. }
            ) && name != StrId::default()
            {
                open.clear();
            }
            open.drain(..open.iter().take_while(|span| !is_trusted(span)).count());
            open.push(Span {
                payload,
                ..Span::open(event, name, class, verdict)
            });
        }
        ended.map(|span| {
            Span {
                verdict: span.verdict.or(verdict),
                ..span
            }
            .closed_at(event.time)
        })
    }

    fn declared_edges(
        &mut self,
        catalog: &Catalog,
        pairs: &[Pair],
        event: &Event<'_>,
    ) -> [Option<usize>; 2] {
        for kind in &catalog.kinds[self.declared.len()..] {
            self.declared.push([
                pairs
                    .iter()
                    .position(|pair| pair.halves().any(|(entry, _)| kind.answers_to(entry))),
                pairs
                    .iter()
                    .position(|pair| pair.halves().any(|(_, exit)| kind.answers_to(exit))),
            ]);
        }
        self.declared[event.kind.index()]
    }

    /// The entries that never returned, other than those whose exits were not being recorded or may have been overwritten.
    pub fn finish(&mut self, catalog: &Catalog) -> Vec<Span> {
        let closable: Set<_> = catalog.closable_spans.iter().collect();
        let can_close = |bracket: Bracket| match bracket {
            Bracket::Named(name) => closable.contains(&name),
            Bracket::Declared(pair) => self.declared.iter().any(|edges| edges[1] == Some(pair)),
        };
        let open = self
            .open
            .drain()
            .filter(|((_, bracket), _)| can_close(*bracket))
            .flat_map(|(_, spans)| spans);
        open.filter(|span| !span.may_have_lost_its_end(catalog))
            .collect()
    }
}
