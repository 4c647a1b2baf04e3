//! Reports with a line for each event, span or wake-up. Lines are emitted while the input is read,
//! so no `Recording` is kept in memory, but events and stacks are filtered just as in any view.

mod backtraces;

use backtraces::Backtraces;

use crate::analysis::{
    Analysis, Driver, EventSelector, RunQueueLengths, RunReport, SelectedSpans, Span, Wakeup,
    WakeupFinder,
};
use crate::diagnostics::{EmptyReason, Error, MissingData, ReportNotice, Result, Warning};
use crate::model::{
    Catalog, Event, EventKind, Meaning, Needs, RecorderFamily, StackId, Thread, ThreadId,
};
use crate::profile::View;
use crate::recording::{FileEvents, Inputs};
use crate::symbols::{Locator, SymbolOptions};

/// What a listing has one line for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ListedItem {
    Events,
    Spans,
    Wakeups,
    /// Changes in the length of a run queue, starting once this many CPUs have reported theirs.
    RunQueueLengths(Option<u32>),
    /// Network frames, each once.
    Packets,
}

/// One line of a listing.
pub(crate) struct ListedLine<'a> {
    pub thread: Thread,
    pub thread_name: &'a str,
    pub recorder: RecorderFamily,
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
    pub run_queue_lengths: &'a [Option<u64>],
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
            ..inputs.symbol_options.clone()
        })?;
        let mut outcome = ListingOutcome::default();
        let mut empty = Vec::new();
        let mut has_calls = false;
        let mut runs = Vec::new();
        let mut unmatched: Option<Vec<Warning>> = None;
        for origin in &inputs.origins {
            let name = origin.name();
            let mut events =
                FileEvents::open(origin, &locator, &inputs.progress, filter.slice.needs_end())?;
            let needs_stacks = self.backtraces || self.view.rules.filters_stacks();
            let backtraces =
                needs_stacks.then(|| Backtraces::new(self.view, &locator, origin.path()));
            let emitter = LineEmitter {
                backtraces,
                emit,
                count: 0,
                has_calls: false,
            };
            let mut analysis = ListingAnalysis {
                state: ListingState::new(self.listed),
                emitter,
            };
            let (catalog, mut selector) = Driver::new(&mut events, filter).run(&mut analysis)?;
            let more = analysis.finish(catalog, &mut selector)?;
            let run = RunReport::new(catalog, &selector);
            if analysis.emitter.count == 0 {
                empty.push(run.explain_emptiness(&name, &analysis.why_empty(catalog)));
            }
            has_calls |= analysis.emitter.has_calls;
            let symbol_warnings = analysis
                .emitter
                .backtraces
                .iter()
                .flat_map(|backtraces| backtraces.symbolizer.notices(catalog));
            let symbol_warnings: Vec<_> = symbol_warnings.collect();
            if let Some(backtraces) = &analysis.emitter.backtraces {
                let own = backtraces.unmatched();
                unmatched
                    .get_or_insert_with(|| own.clone())
                    .retain(|note| own.contains(note));
            }
            let warnings = run
                .warnings
                .iter()
                .cloned()
                .chain(events.unused_binaries())
                .chain(more)
                .chain(symbol_warnings);
            outcome
                .warnings
                .extend(warnings.map(|warning| warning.within(&name)));
            runs.push(run);
        }
        if empty.len() == inputs.origins.len() {
            outcome.why_empty = Some(empty.join("\n"));
            return Ok(outcome);
        }
        outcome.warnings.extend(RunReport::unmatched_filters(&runs));
        outcome.warnings.extend(unmatched.into_iter().flatten());
        if !filter.pairs.is_empty() && !has_calls {
            outcome.warnings.push(ReportNotice::NoDeclaredCalls.into());
        }
        Ok(outcome)
    }

    /// Rejects options that would have no effect on this kind of listing.
    pub fn check(self) -> Result<()> {
        let filter = &self.view.events.filter;
        filter.slice.check()?;
        let shows_stacks =
            self.backtraces && !matches!(self.listed, ListedItem::RunQueueLengths(_));
        let (message, hint) = match self.listed {
            ListedItem::RunQueueLengths(_) | ListedItem::Packets if filter.selects_spans() => (
                "this listing has no calls or waits to pick from",
                "leave out --slower-than and --pair",
            ),
            ListedItem::Wakeups if !filter.pairs.is_empty() => (
                "a pair of events declares calls, and wake-ups end waits",
                "leave out --pair",
            ),
            _ if self.view.rules.changes_stacks() && !shows_stacks => (
                "hiding and collapsing frames changes stacks, so it needs a listing that shows \
                 them",
                "add -b",
            ),
            _ => return Ok(()),
        };
        Err(Error::usage(message).with_hint(hint))
    }
}

/// What each kind of listing has to remember between events.
enum ListingState {
    Events,
    Spans(Box<SelectedSpans>),
    Wakeups(Box<WakeupFinder>),
    Loads(RunQueues),
    Packets,
}

/// The lengths of the run queues.
struct RunQueues {
    loads: RunQueueLengths,
    /// Whether some lengths are known, but not yet those of all the expected CPUs.
    lacks_cpus: bool,
}

impl RunQueues {
    fn event(&mut self, event: &Event<'_>) -> Result<Option<&[Option<u64>]>> {
        let loads = self.loads.event(event)?;
        if matches!(event.meaning, Meaning::RunQueueLength(_)) {
            self.lacks_cpus = loads.is_none();
        }
        Ok(loads)
    }
}

impl ListingState {
    fn new(listed: ListedItem) -> Self {
        match listed {
            ListedItem::Events => Self::Events,
            ListedItem::Spans => Self::Spans(Box::new(SelectedSpans::keeping_payloads())),
            ListedItem::Wakeups => Self::Wakeups(Box::default()),
            ListedItem::RunQueueLengths(cpus) => Self::Loads(RunQueues {
                loads: RunQueueLengths::new(cpus),
                lacks_cpus: false,
            }),
            ListedItem::Packets => Self::Packets,
        }
    }
}

/// The analysis that turns the events of one input into lines.
struct ListingAnalysis<'a> {
    state: ListingState,
    emitter: LineEmitter<'a>,
}

impl Analysis for ListingAnalysis<'_> {
    fn needs(&self) -> Needs {
        Needs {
            stacks: self.emitter.backtraces.is_some(),
            heap: false,
        }
    }

    fn needs_whole_events(&self) -> Option<&'static str> {
        Some("a listing")
    }

    fn event(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Result<()> {
        let Self { state, emitter } = self;
        let loads = match state {
            ListingState::Spans(spans) => {
                return spans
                    .event(catalog, selector, event)
                    .map_or(Ok(()), |span| emitter.span(catalog, &span));
            }
            ListingState::Wakeups(all) => {
                return all
                    .event(catalog, selector, event)
                    .map_or(Ok(()), |one| emitter.wakeup(catalog, &one));
            }
            ListingState::Loads(queues) => queues.event(event)?,
            ListingState::Packets => {
                matches!(event.meaning, Meaning::Packet { repeat: false, .. }).then_some(&[][..])
            }
            ListingState::Events => Some(&[][..]),
        };
        let Some(loads) = loads.filter(|_| selector.wants(catalog, event)) else {
            return Ok(());
        };
        let kind = &catalog[event.kind];
        let line = ListedLine {
            name: &kind.name,
            kind: Some(kind),
            payload: event.payload,
            meaning: event.meaning,
            run_queue_lengths: loads,
            ..ListedLine::new(catalog, event.thread, event.cpu, event.time)
        };
        emitter.send(catalog, line, event.stack)
    }
}

impl ListingAnalysis<'_> {
    /// Emits the lines that had to wait for the end of the input, and returns any warning about
    /// spans.
    fn finish(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
    ) -> Result<Option<Warning>> {
        match &mut self.state {
            ListingState::Spans(spans) => {
                spans
                    .finish(catalog, selector)
                    .iter()
                    .try_for_each(|span| self.emitter.span(catalog, span))?;
                return Ok(spans.warning());
            }
            ListingState::Wakeups(all) => all
                .finish(selector)
                .iter()
                .try_for_each(|one| self.emitter.wakeup(catalog, one))?,
            _ => {}
        }
        Ok(None)
    }

    fn why_empty(&self, catalog: &Catalog) -> EmptyReason {
        let lack = match self.state {
            _ if self
                .emitter
                .backtraces
                .as_ref()
                .is_some_and(|all| all.is_filtered) =>
            {
                return EmptyReason::NoStackPasses;
            }
            ListingState::Events => return EmptyReason::NoEventPicked,
            ListingState::Spans(_) => MissingData::Pairs,
            ListingState::Wakeups(_) => MissingData::Wakeups,
            ListingState::Loads(RunQueues {
                lacks_cpus: true, ..
            }) => return EmptyReason::TooFewCpus,
            ListingState::Loads(_) => MissingData::RunQueueLengths,
            ListingState::Packets => MissingData::Packets,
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
            run_queue_lengths: &[],
            backtrace: None,
        }
    }
}

/// Adds a backtrace to each line and emits it, unless the stack filters reject it.
struct LineEmitter<'a> {
    backtraces: Option<Backtraces<'a>>,
    emit: Emit<'a>,
    /// How many lines have been emitted.
    count: u64,
    /// Whether any span was a call, as opposed to time off the CPU.
    has_calls: bool,
}

impl LineEmitter<'_> {
    fn span(&mut self, catalog: &Catalog, span: &Span) -> Result<()> {
        self.has_calls |= !span.is_from_switches;
        let line = ListedLine {
            name: span.name(catalog),
            kind: Some(&catalog[span.kind]).filter(|_| !span.is_from_switches),
            payload: &span.payload,
            duration: span.time.length(),
            ..ListedLine::new(catalog, span.thread, span.cpu, span.time.start)
        };
        self.send(catalog, line, span.stack)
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

    fn send(&mut self, catalog: &Catalog, line: ListedLine<'_>, stack: StackId) -> Result<()> {
        let mut backtrace = None;
        if let Some(backtraces) = &mut self.backtraces {
            let Some(names) = backtraces.names(catalog, stack)? else {
                return Ok(());
            };
            backtrace = Some(names).filter(|_| catalog.stacks.depth(stack) > 0);
        }
        self.count += 1;
        (self.emit)(&ListedLine { backtrace, ..line })
    }
}
