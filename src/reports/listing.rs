//! Reports with a line for each event, span or wake-up. Lines are emitted while the input is read,
//! so no `Recording` is kept in memory, but events and stacks are filtered just as in any view.

use crate::analysis::{
    Analysis, Driver, EventSelector, RunQueueLengths, RunReport, Span, Spans, Wakeup, Wakeups,
};
use crate::diagnostics::{EmptyReason, Error, MissingData, ReportNotice, Result, Warning};
use crate::model::{
    Catalog, Event, EventKind, LocationId, Map, Meaning, Needs, Recorder, StackId, Thread, ThreadId,
};
use crate::profile::{Entries, EntryId, Matcher, StackFilter, StackVerdict, StripPolicy, View};
use crate::recording::{FileEvents, Inputs};
use crate::symbols::{Locator, SymbolOptions, Symbolizer};

/// What a listing has one line for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ListedItem {
    Events,
    Spans,
    Wakeups,
    /// Changes in the length of a run queue, starting once this many CPUs have reported theirs.
    Loads(Option<u32>),
    /// Network frames, each once.
    Packets,
}

/// One line of a listing.
pub(crate) struct ListedLine<'a> {
    pub thread: Thread,
    pub thread_name: &'a str,
    pub recorder: Recorder,
    pub cpu: u32,
    pub time: u64,
    pub name: &'a str,
    pub kind: Option<&'a EventKind>,
    pub payload: &'a [u8],
    pub meaning: Meaning<'a>,
    /// The length in nanoseconds of a span, or of the wait that a wake-up ends.
    pub duration: u64,
    /// The nanoseconds from a wake-up until the thread ran.
    pub latency: u64,
    /// The length of each CPU's run queue, where it is known.
    pub loads: &'a [Option<u64>],
    /// The names of the frames, innermost first, if backtraces were asked for and the event has
    /// one.
    pub backtrace: Option<Vec<&'a str>>,
}

/// The callback that receives each line.
pub(crate) type Emit<'a> = &'a mut dyn FnMut(&ListedLine<'_>) -> Result<()>;

/// The warnings to print after the last line, and the explanation if there were no lines.
#[derive(Default)]
pub(crate) struct ListingOutcome {
    pub warnings: Vec<Warning>,
    pub why_empty: Option<String>,
}

/// A request for a listing.
#[derive(Clone, Copy)]
pub(crate) struct Listing<'a> {
    pub view: &'a View,
    pub listed: ListedItem,
    pub backtraces: bool,
}

impl Listing<'_> {
    /// Hands each line to `emit`, input by input.
    pub fn run(self, inputs: &Inputs, emit: Emit<'_>) -> Result<ListingOutcome> {
        self.check()?;
        let filter = &self.view.events.filter;
        let locator = Locator::new(SymbolOptions {
            reads_debug_data: self.view.needs_debug_data(),
            ..inputs.names.clone()
        })?;
        let mut afterword = ListingOutcome::default();
        let mut empty = Vec::new();
        let mut has_calls = false;
        let mut runs = Vec::new();
        let mut unmatched: Option<Vec<Warning>> = None;
        for origin in &inputs.origins {
            let name = origin.name();
            let mut reading =
                FileEvents::open(origin, &locator, &inputs.progress, filter.slice.needs_end())?;
            let needs_stacks = self.backtraces || self.view.rules.picks_stacks();
            let backtraces =
                needs_stacks.then(|| Backtraces::new(self.view, &locator, origin.path()));
            let outlet = Outlet {
                backtraces,
                emit,
                count: 0,
                has_calls: false,
            };
            let mut lister = Lister {
                state: State::new(self.listed),
                outlet,
            };
            let (catalog, mut selection) = Driver::new(&mut reading, filter).run(&mut lister)?;
            let more = lister.finish(catalog, &mut selection)?;
            let outcome = RunReport::new(catalog, &selection);
            if lister.outlet.count == 0 {
                empty.push(outcome.explain_emptiness(&name, &lister.why_empty(catalog)));
            }
            has_calls |= lister.outlet.has_calls;
            let of_names = lister
                .outlet
                .backtraces
                .iter()
                .flat_map(|backtraces| backtraces.namer.notices(catalog));
            let of_names: Vec<_> = of_names.collect();
            if let Some(backtraces) = &lister.outlet.backtraces {
                let own = backtraces.unmatched();
                unmatched
                    .get_or_insert_with(|| own.clone())
                    .retain(|note| own.contains(note));
            }
            let warnings = outcome
                .warnings
                .iter()
                .cloned()
                .chain(reading.unused_binaries())
                .chain(more)
                .chain(of_names);
            afterword
                .warnings
                .extend(warnings.map(|warning| warning.within(&name)));
            runs.push(outcome);
        }
        if empty.len() == inputs.origins.len() {
            afterword.why_empty = Some(empty.join("\n"));
            return Ok(afterword);
        }
        afterword
            .warnings
            .extend(RunReport::unmatched_filters(&runs));
        afterword.warnings.extend(unmatched.into_iter().flatten());
        if !filter.pairs.is_empty() && !has_calls {
            afterword
                .warnings
                .push(ReportNotice::NoDeclaredCalls.into());
        }
        Ok(afterword)
    }

    /// Rejects options that would have no effect on this kind of listing.
    pub fn check(self) -> Result<()> {
        let filter = &self.view.events.filter;
        filter.slice.check()?;
        let shows_stacks = self.backtraces && !matches!(self.listed, ListedItem::Loads(_));
        let (fault, hint) = match self.listed {
            ListedItem::Loads(_) | ListedItem::Packets if filter.picks_spans() => (
                "this listing has no calls or waits to pick from",
                "leave out --slower-than and --pair",
            ),
            ListedItem::Wakeups if !filter.pairs.is_empty() => (
                "a pair of events declares calls, and wake-ups end waits",
                "leave out --pair",
            ),
            _ if self.view.rules.changes_stacks() && !shows_stacks => (
                "hiding and collapsing frames changes stacks, so it needs a listing that shows them",
                "add -b",
            ),
            _ => return Ok(()),
        };
        Err(Error::usage(fault).with_hint(hint))
    }
}

/// What each kind of listing has to remember between events.
enum State {
    Events,
    Spans(Box<Spans>),
    Wakeups(Box<Wakeups>),
    Loads(Queues),
    Packets,
}

/// The lengths of the run queues.
struct Queues {
    loads: RunQueueLengths,
    /// Whether some lengths are known, but not yet those of all the expected CPUs.
    lacks_cpus: bool,
}

impl Queues {
    fn event(&mut self, event: &Event<'_>) -> Result<Option<&[Option<u64>]>> {
        let loads = self.loads.event(event)?;
        if matches!(event.meaning, Meaning::Load(_)) {
            self.lacks_cpus = loads.is_none();
        }
        Ok(loads)
    }
}

impl State {
    fn new(listed: ListedItem) -> Self {
        match listed {
            ListedItem::Events => Self::Events,
            ListedItem::Spans => Self::Spans(Box::new(Spans::keeping_payloads())),
            ListedItem::Wakeups => Self::Wakeups(Box::default()),
            ListedItem::Loads(cpus) => Self::Loads(Queues {
                loads: RunQueueLengths::new(cpus),
                lacks_cpus: false,
            }),
            ListedItem::Packets => Self::Packets,
        }
    }
}

/// The analysis that turns the events of one input into lines.
struct Lister<'a> {
    state: State,
    outlet: Outlet<'a>,
}

impl Analysis for Lister<'_> {
    fn needs(&self) -> Needs {
        Needs {
            stacks: self.outlet.backtraces.is_some(),
            heap: false,
        }
    }

    fn event(
        &mut self,
        catalog: &Catalog,
        selection: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Result<()> {
        let Self { state, outlet } = self;
        let loads = match state {
            State::Spans(spans) => {
                return spans
                    .event(catalog, selection, event)
                    .map_or(Ok(()), |span| outlet.span(catalog, &span));
            }
            State::Wakeups(all) => {
                return all
                    .event(catalog, selection, event)
                    .map_or(Ok(()), |one| outlet.wakeup(catalog, &one));
            }
            State::Loads(queues) => queues.event(event)?,
            State::Packets => {
                matches!(event.meaning, Meaning::Packet { repeat: false, .. }).then_some(&[][..])
            }
            State::Events => Some(&[][..]),
        };
        let Some(loads) = loads.filter(|_| selection.wants(catalog, event)) else {
            return Ok(());
        };
        let kind = &catalog[event.kind];
        let entry = ListedLine {
            name: &kind.name,
            kind: Some(kind),
            payload: event.payload,
            meaning: event.meaning,
            loads,
            ..ListedLine::new(catalog, event.thread, event.cpu, event.time)
        };
        outlet.send(catalog, entry, event.stack)
    }
}

impl Lister<'_> {
    /// Emits the lines that had to wait for the end of the input, and returns any warning about
    /// spans.
    fn finish(
        &mut self,
        catalog: &Catalog,
        selection: &mut EventSelector<'_>,
    ) -> Result<Option<Warning>> {
        match &mut self.state {
            State::Spans(spans) => {
                spans
                    .finish(catalog, selection)
                    .iter()
                    .try_for_each(|span| self.outlet.span(catalog, span))?;
                return Ok(spans.warning());
            }
            State::Wakeups(all) => all
                .finish(selection)
                .iter()
                .try_for_each(|one| self.outlet.wakeup(catalog, one))?,
            _ => {}
        }
        Ok(None)
    }

    fn why_empty(&self, catalog: &Catalog) -> EmptyReason {
        let lack = match self.state {
            _ if self
                .outlet
                .backtraces
                .as_ref()
                .is_some_and(|all| all.is_filtered) =>
            {
                return EmptyReason::NoStackPasses;
            }
            State::Events => return EmptyReason::NoEventPicked,
            State::Spans(_) => MissingData::Pairs,
            State::Wakeups(_) => MissingData::Wakeups,
            State::Loads(Queues {
                lacks_cpus: true, ..
            }) => return EmptyReason::TooFewCpus,
            State::Loads(_) => MissingData::Loads,
            State::Packets => MissingData::Packets,
        };
        EmptyReason::Lacks(lack, catalog.conventions.recorder)
    }
}

impl<'a> ListedLine<'a> {
    fn new(catalog: &'a Catalog, thread: ThreadId, cpu: u32, time: u64) -> Self {
        Self {
            thread: catalog[thread],
            thread_name: catalog.thread_name(thread),
            recorder: catalog.conventions.recorder,
            cpu,
            time,
            name: "",
            kind: None,
            payload: &[],
            meaning: Meaning::Plain,
            duration: 0,
            latency: 0,
            loads: &[],
            backtrace: None,
        }
    }
}

/// Adds a backtrace to each line and emits it, unless the stack filters reject it.
struct Outlet<'a> {
    backtraces: Option<Backtraces<'a>>,
    emit: Emit<'a>,
    /// How many lines have been emitted.
    count: u64,
    /// Whether any span was a call, as opposed to time off the CPU.
    has_calls: bool,
}

impl Outlet<'_> {
    fn span(&mut self, catalog: &Catalog, span: &Span) -> Result<()> {
        self.has_calls |= !span.switched;
        let entry = ListedLine {
            name: span.name(catalog),
            kind: Some(&catalog[span.kind]).filter(|_| !span.switched),
            payload: &span.payload,
            duration: span.time.length(),
            ..ListedLine::new(catalog, span.thread, span.cpu, span.time.start)
        };
        self.send(catalog, entry, span.stack)
    }

    fn wakeup(&mut self, catalog: &Catalog, wakeup: &Wakeup) -> Result<()> {
        let &Wakeup {
            thread,
            cpu,
            time,
            stack,
            latency,
            wait,
        } = wakeup;
        self.send(
            catalog,
            ListedLine {
                duration: wait,
                latency,
                ..ListedLine::new(catalog, thread, cpu, time)
            },
            stack,
        )
    }

    fn send(&mut self, catalog: &Catalog, entry: ListedLine<'_>, stack: StackId) -> Result<()> {
        let mut backtrace = None;
        if let Some(backtraces) = &mut self.backtraces {
            let Some(names) = backtraces.names(catalog, stack)? else {
                return Ok(());
            };
            backtrace = Some(names).filter(|_| catalog.stacks.depth(stack) > 0);
        }
        self.count += 1;
        (self.emit)(&ListedLine { backtrace, ..entry })
    }
}

/// Symbolizes and filters stacks as they arrive, and caches the result for each distinct one.
struct Backtraces<'a> {
    namer: Symbolizer<'a>,
    entries: Entries,
    filter: StackFilter<'a>,
    /// Whether the input's rules for stripping frames are applied.
    strips: bool,
    /// The frames to show for each stack seen, or `None` if the filters reject it.
    known: Map<StackId, Option<Box<[EntryId]>>>,
    /// Whether the filters have rejected any stack.
    is_filtered: bool,
}

impl<'a> Backtraces<'a> {
    fn new(view: &'a View, locator: &'a Locator, recording: Option<&'a std::path::Path>) -> Self {
        Self {
            namer: Symbolizer::new(locator, recording),
            entries: Entries::new(view.frame_format),
            filter: StackFilter::new(&view.rules, None),
            strips: !view.rules.no_strip && !locator.options.no_names,
            known: Map::default(),
            is_filtered: false,
        }
    }

    /// A note on each pattern that has matched no frame so far.
    fn unmatched(&self) -> Vec<Warning> {
        let matcher = Matcher {
            code: &self.namer.code,
            entries: &self.entries,
        };
        self.filter.unmatched(matcher, |_| true)
    }

    /// The names of the frames of `stack`, innermost first, or `None` if the filters reject it.
    fn names(&mut self, catalog: &Catalog, stack: StackId) -> Result<Option<Vec<&str>>> {
        if !self.known.contains_key(&stack) {
            let shown = self.shape(catalog, stack)?;
            self.is_filtered |= shown.is_none();
            self.known.insert(stack, shown.map(Vec::into_boxed_slice));
        }
        Ok(self.known[&stack]
            .as_ref()
            .map(|shown| shown.iter().map(|&id| self.entries.name(id)).collect()))
    }

    fn shape(&mut self, catalog: &Catalog, stack: StackId) -> Result<Option<Vec<EntryId>>> {
        let frames = catalog.stacks.frames(stack);
        if catalog.stacks.depth(stack) > 0 {
            self.namer.resolve(catalog, frames.clone())?;
        }
        let code = &self.namer.code;
        let treatment = StripPolicy::of_events(catalog.conventions.stripping, self.strips);
        let locations: Vec<_> = frames.map(|frame| LocationId(frame.0)).collect();
        let mut shown = Vec::new();
        for location in treatment
            .without_first(code, &locations)
            .iter()
            .map(|&location| &code[location])
        {
            for line in treatment.shown_lines(code, location, self.entries.spelling) {
                shown.push(self.entries.of_line(code, location, line));
            }
        }
        self.filter.learn(Matcher {
            code,
            entries: &self.entries,
        });
        if self.filter.judge(&shown) != StackVerdict::Kept {
            return Ok(None);
        }
        self.filter.rewrite(&mut shown);
        Ok(Some(shown))
    }
}
