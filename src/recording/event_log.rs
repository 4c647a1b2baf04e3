//! Stores every event of one input compactly, so that any analysis can be run over them again.

use std::ops::Range;
use std::sync::OnceLock;

use super::call_totals::CallTotals;
use crate::analysis::EventSource;
use crate::diagnostics::Result;
use crate::model::sums::StoredSpans;
use crate::model::{
    Catalog, Conventions, Event, HeapCall, HeapLog, HeapTotals, Interner, KindId, Meaning, Needs,
    Sink, StackId, ThreadId,
};

/// The kind, the thread and the CPU of an event. Many events share these, so they are interned.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct EventContext {
    kind: KindId,
    thread: ThreadId,
    cpu: u32,
    /// Whether each event with this context has an [`EventExtra`].
    has_extra: bool,
}

/// The part that every event has, in 24 bytes.
#[derive(Debug, Clone, Copy)]
struct LoggedEvent {
    time: u64,
    period: u64,
    stack: StackId,
    /// An index into [`EventLog::contexts`].
    context: u32,
}

/// What a plain sample lacks: a count other than 1, a payload, or a meaning.
#[derive(Debug)]
struct EventExtra {
    count: u64,
    /// Where its payload ends in [`EventLog::payloads`]. It starts where the previous one ends.
    payload_end: usize,
    meaning: KeptMeaning,
}

/// A [`Meaning`] that borrows nothing from the reader.
#[derive(Debug)]
enum KeptMeaning {
    Owned(Meaning<'static>),
    Heap(Box<HeapTotals>),
    Spans(Box<StoredSpans>),
}

/// Consecutive calls to an allocator, with no other event between them.
#[derive(Debug)]
struct HeapCallBatch {
    /// The number of logged events that come before it.
    position: usize,
    log: HeapLog,
    /// Its part of [`EventLog::calls`].
    calls: Range<usize>,
}

/// A sink that stores all the events that it is given, in time order. [`EventReplay`] sends them
/// again.
#[derive(Debug, Default)]
pub struct EventLog {
    keeps_payloads: bool,
    events: Vec<LoggedEvent>,
    contexts: Interner<EventContext>,
    /// The extras of the events that have them, in the order of those events.
    extras: Vec<EventExtra>,
    payloads: Vec<u8>,
    batches: Vec<HeapCallBatch>,
    calls: Vec<HeapCall>,
    /// The sums of all `calls` but the first and the last, once a sink has asked for them.
    totals: OnceLock<Option<Box<CallTotals>>>,
}

impl EventLog {
    pub fn new(keeps_payloads: bool) -> Self {
        Self {
            keeps_payloads,
            ..Self::default()
        }
    }

    /// The sums of the calls between the first and the last. Those two are sent as they are, since
    /// they give the times. `None` if the calls cannot be added up.
    fn totals(&self, catalog: &Catalog) -> Option<&CallTotals> {
        let add_up = || {
            let [_, between @ .., _] = &self.calls[..] else {
                return None;
            };
            let kinds = |batch: &HeapCallBatch| (batch.log.allocation, batch.log.free);
            let first = kinds(self.batches.first()?);
            let are_alike = self.batches.iter().all(|batch| kinds(batch) == first);
            are_alike.then(|| CallTotals::of(catalog, between).map(Box::new))?
        };
        self.totals.get_or_init(add_up).as_deref()
    }

    /// Gives each event's stack another number.
    pub fn renumber_stacks(
        &mut self,
        mut renumber: impl FnMut(&mut StackId) -> Result<()>,
    ) -> Result<()> {
        for extra in &mut self.extras {
            if let KeptMeaning::Spans(spans) = &mut extra.meaning {
                spans.key.stacks().try_for_each(&mut renumber)?;
            }
        }
        self.events
            .iter_mut()
            .try_for_each(|event| renumber(&mut event.stack))
    }
}

fn to_kept(meaning: Meaning<'_>) -> KeptMeaning {
    match meaning {
        Meaning::Heap(totals) => KeptMeaning::Heap(Box::new(*totals)),
        Meaning::StoredSpans(spans) => KeptMeaning::Spans(Box::new(*spans)),
        // Packets are only ever listed, and a listing reads the input itself.
        other => KeptMeaning::Owned(other.detached().unwrap_or(Meaning::Plain)),
    }
}

impl Sink for EventLog {
    fn needs(&self) -> Needs {
        Needs {
            stacks: true,
            heap: true,
        }
    }

    fn event(&mut self, _: &Catalog, event: &Event<'_>) -> Result<()> {
        let payload = if self.keeps_payloads {
            event.payload
        } else {
            &[]
        };
        let has_extra =
            event.count != 1 || !payload.is_empty() || !matches!(event.meaning, Meaning::Plain);
        let context = self.contexts.intern(EventContext {
            kind: event.kind,
            thread: event.thread,
            cpu: event.cpu,
            has_extra,
        });
        self.events.push(LoggedEvent {
            time: event.time,
            period: event.period,
            stack: event.stack,
            context,
        });
        if has_extra {
            self.payloads.extend_from_slice(payload);
            self.extras.push(EventExtra {
                count: event.count,
                payload_end: self.payloads.len(),
                meaning: to_kept(event.meaning),
            });
        }
        Ok(())
    }

    fn heap_calls(&mut self, log: HeapLog, calls: &[HeapCall]) -> usize {
        if calls.is_empty() {
            return 0;
        }
        let start = self.calls.len();
        self.calls.extend_from_slice(calls);
        match self.batches.last_mut() {
            Some(last) if last.log == log && last.position == self.events.len() => {
                last.calls.end = self.calls.len()
            }
            _ => self.batches.push(HeapCallBatch {
                position: self.events.len(),
                log,
                calls: start..self.calls.len(),
            }),
        }
        calls.len()
    }
}

/// An event source that sends the events of a log.
pub struct EventReplay<'a> {
    log: &'a EventLog,
    catalog: &'a Catalog,
}

impl<'a> EventReplay<'a> {
    pub fn new(log: &'a EventLog, catalog: &'a Catalog) -> Self {
        Self { log, catalog }
    }
}

impl EventSource for EventReplay<'_> {
    fn conventions(&self) -> &'static Conventions {
        self.catalog.conventions
    }

    fn read_into(&mut self, sink: &mut dyn Sink) -> Result<&Catalog> {
        let Self { log, catalog } = *self;
        let mut extras = log.extras.iter();
        let mut payload_start = 0;
        let mut send_events = |events: &[LoggedEvent], sink: &mut dyn Sink| {
            events.iter().try_for_each(
                |&LoggedEvent {
                     time,
                     period,
                     stack,
                     context,
                 }| {
                    let EventContext {
                        kind,
                        thread,
                        cpu,
                        has_extra,
                    } = log.contexts[context as usize];
                    let mut event = Event {
                        time,
                        thread,
                        cpu,
                        period,
                        ..Event::new(kind, stack)
                    };
                    if has_extra && let Some(extra) = extras.next() {
                        event.count = extra.count;
                        event.payload = &log.payloads[payload_start..extra.payload_end];
                        event.meaning = match &extra.meaning {
                            KeptMeaning::Owned(meaning) => *meaning,
                            KeptMeaning::Heap(totals) => Meaning::Heap(totals),
                            KeptMeaning::Spans(spans) => Meaning::StoredSpans(spans),
                        };
                        payload_start = extra.payload_end;
                    }
                    sink.event(catalog, &event)
                },
            )
        };
        let mut sent = 0;
        let totals = sink.takes_heap_totals().then(|| log.totals(catalog));
        for batch in &log.batches {
            send_events(&log.events[sent..batch.position], sink)?;
            sent = batch.position;
            let calls = &log.calls[batch.calls.clone()];
            let Some(Some(totals)) = totals else {
                batch.log.send_calls(sink, catalog, calls)?;
                continue;
            };
            if batch.calls.start == 0 {
                batch.log.send_calls(sink, catalog, &calls[..1])?;
                totals.send(batch.log, catalog, sink)?;
            }
            if batch.calls.end == log.calls.len() {
                batch
                    .log
                    .send_calls(sink, catalog, &calls[calls.len() - 1..])?;
            }
        }
        send_events(&log.events[sent..], sink)?;
        Ok(catalog)
    }
}
