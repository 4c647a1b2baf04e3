//! Reports with a line for each event, span or wake-up, handed over as the input is read.

use std::borrow::Cow;

use super::pass::Pass;
use super::{Query, explain};
use crate::analysis::{Analysis, Loads, Selection, Span, Spans, Wakeup, Wakeups};
use crate::model::{Catalog, Event, Kind, Meaning, Needs, Result, StackId, Thread, ThreadId, Warning, Weight};
use crate::profile::listed_symbols;
use crate::symbols::Namer;

/// What gets a line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Listed {
    Events,
    Spans,
    Wakeups,
    /// Changes in the length of a run queue, once this many CPUs have been heard from.
    Loads(Option<u32>),
    /// Network frames, each once.
    Packets,
}

/// One line of a listing.
pub(crate) struct Entry<'a> {
    pub thread: Thread,
    pub thread_name: &'a str,
    pub is_guest: bool,
    pub cpu: u32,
    pub time: u64,
    pub name: &'a str,
    pub kind: Option<&'a Kind>,
    pub payload: &'a [u8],
    pub meaning: Meaning<'a>,
    /// Of a span, or of the wait that a wake-up ends.
    pub duration: u64,
    /// From being woken to running.
    pub latency: u64,
    pub loads: &'a [Option<u64>],
    /// Innermost first. Present if backtraces were asked for and the event has one.
    pub backtrace: Option<Vec<Cow<'a, str>>>,
}

enum State {
    Events,
    Spans(Box<Spans>),
    Wakeups(Box<Wakeups>),
    Loads(Loads),
    Packets,
}

/// Completes entries and hands them over.
struct Outlet<'a> {
    query: &'a Query,
    namer: Option<Namer<'a>>,
    emit: &'a mut dyn FnMut(&Entry<'_>) -> Result<()>,
    count: u64,
}

struct Lister<'a>(State, Outlet<'a>);

impl Query {
    /// Hands each line to `emit`, input by input. Returns the warnings, and why there were no lines if so.
    pub(crate) fn list(
        &self,
        listed: Listed,
        backtraces: bool,
        emit: &mut dyn FnMut(&Entry<'_>) -> Result<()>,
    ) -> Result<(Vec<Warning>, Option<String>)> {
        let library = self.library()?;
        let mut warnings = Vec::new();
        let mut empty = Vec::new();
        for origin in &self.origins {
            let pass = Pass::new(self, &library, origin, false)?;
            let state = match listed {
                Listed::Events => State::Events,
                Listed::Spans => State::Spans(Box::new(Spans::keeping_payloads())),
                Listed::Wakeups => State::Wakeups(Box::default()),
                Listed::Loads(cpus) => State::Loads(Loads::new(cpus)),
                Listed::Packets => State::Packets,
            };
            let mut lister =
                Lister(state, Outlet { query: self, namer: backtraces.then(|| pass.namer()), emit, count: 0 });
            let (catalog, mut selection) = pass.read(pass.open()?, &mut lister)?;
            let Lister(state, mut outlet) = lister;
            let mut more = Vec::new();
            match state {
                State::Spans(mut spans) => {
                    spans.finish(&catalog, &mut selection).iter().try_for_each(|span| outlet.span(&catalog, span))?;
                    more.extend(spans.warning());
                }
                State::Wakeups(wakeups) => {
                    wakeups.finish(&selection).iter().try_for_each(|one| outlet.wakeup(&catalog, one))?
                }
                _ => {}
            }
            warnings.extend(pass.warnings(&catalog, &selection, more));
            if outlet.count == 0 {
                let reason =
                    explain::by_selection(&catalog, &selection).unwrap_or_else(|| Self::lack(listed, &catalog));
                empty.push(explain::with_contents(&pass.name, &reason, &catalog, &selection));
            }
        }
        Ok((warnings, (empty.len() == self.origins.len()).then(|| empty.join("\n"))))
    }

    fn lack(listed: Listed, catalog: &Catalog) -> String {
        match listed {
            Listed::Events => "no event was picked".to_owned(),
            Listed::Spans => explain::by_weight(&Weight::Duration, catalog, None),
            Listed::Wakeups => {
                let linux = "perf record -a -e sched:sched_waking,sched:sched_switch";
                explain::cure(catalog, "no wake-ups were found", "sched_wait*,sched_wake", linux)
            }
            Listed::Loads(_) => explain::cure(catalog, "no run queue lengths were found", "sched_load", ""),
            Listed::Packets => explain::cure(catalog, "no packets were found", "net_packet*", ""),
        }
    }
}

impl Analysis for Lister<'_> {
    fn needs(&self) -> Needs {
        Needs { stacks: self.1.namer.is_some(), heap: false }
    }

    fn event(&mut self, catalog: &Catalog, selection: &mut Selection<'_>, event: &Event<'_>) -> Result<()> {
        let Self(state, outlet) = self;
        let loads = match state {
            State::Spans(spans) => {
                return spans.event(catalog, selection, event).map_or(Ok(()), |span| outlet.span(catalog, &span));
            }
            State::Wakeups(all) => {
                return all.event(catalog, selection, event).map_or(Ok(()), |one| outlet.wakeup(catalog, &one));
            }
            State::Loads(loads) => loads.event(event)?,
            State::Packets => matches!(event.meaning, Meaning::Packet { repeat: false, .. }).then_some(&[][..]),
            State::Events => Some(&[][..]),
        };
        let Some(loads) = loads.filter(|_| selection.wants(catalog, event)) else { return Ok(()) };
        let kind = &catalog[event.kind];
        let &Event { payload, meaning, .. } = event;
        let entry = Entry {
            name: &kind.name,
            kind: Some(kind),
            payload,
            meaning,
            loads,
            ..Entry::new(catalog, event.thread, event.cpu, event.time)
        };
        outlet.send(catalog, entry, event.stack)
    }
}

impl<'a> Entry<'a> {
    fn new(catalog: &'a Catalog, thread: ThreadId, cpu: u32, time: u64) -> Self {
        let thread_name = catalog.thread_name(thread);
        let thread = catalog[thread];
        let is_guest = catalog.guest.is_some();
        let (name, kind, payload, duration, latency, loads, backtrace) = Default::default();
        Self {
            thread,
            thread_name,
            is_guest,
            cpu,
            time,
            name,
            kind,
            payload,
            meaning: Meaning::Plain,
            duration,
            latency,
            loads,
            backtrace,
        }
    }
}

impl Outlet<'_> {
    fn span(&mut self, catalog: &Catalog, span: &Span) -> Result<()> {
        let name = span.name(catalog);
        let kind = Some(&catalog[span.kind]).filter(|_| !span.switched);
        let duration = span.time.length();
        let entry = Entry {
            name,
            kind,
            payload: &span.payload,
            duration,
            ..Entry::new(catalog, span.thread, span.cpu, span.time.start)
        };
        self.send(catalog, entry, span.stack)
    }

    fn wakeup(&mut self, catalog: &Catalog, wakeup: &Wakeup) -> Result<()> {
        let &Wakeup { thread, cpu, time, stack, latency, wait } = wakeup;
        self.send(catalog, Entry { duration: wait, latency, ..Entry::new(catalog, thread, cpu, time) }, stack)
    }

    fn send(&mut self, catalog: &Catalog, entry: Entry<'_>, stack: StackId) -> Result<()> {
        let rewrite = &self.query.rewrite;
        let frames = catalog.stacks.frames(stack);
        let mut backtrace = None;
        if let Some(namer) = self.namer.as_mut().filter(|_| catalog.stacks.depth(stack) > 0) {
            namer.resolve(catalog, frames.clone())?;
            let namer = &*namer;
            let ranges = frames.map(|frame| namer.symbols_of(frame));
            let is_stripped = entry.is_guest && !rewrite.no_strip && !namer.options().no_names;
            let symbols = if is_stripped {
                listed_symbols(&namer.strings, &namer.symbols, ranges)
            } else {
                ranges.flatten().collect()
            };
            let label = |symbol: u32| rewrite.labels.of(catalog, &namer.strings, &namer.symbols[symbol as usize]);
            backtrace = Some(symbols.into_iter().map(label).collect::<Vec<_>>());
        }
        if !rewrite.admits(backtrace.as_deref().unwrap_or_default()) {
            return Ok(());
        }
        if let Some(labels) = &mut backtrace {
            labels.retain(|label| !rewrite.hide.iter().any(|pattern| pattern.matches(label)));
        }
        self.count += 1;
        (self.emit)(&Entry { backtrace, ..entry })
    }
}
