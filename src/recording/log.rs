//! Every event of one input, kept small, so that any analysis can be run over them again.

use std::ops::Range;

use crate::analysis::EventSource;
use crate::diagnostics::Result;
use crate::model::{
    Catalog, Conventions, Event, HeapCall, HeapLog, HeapTotals, Interner, KindId, Meaning, Needs,
    Sink, StackId, ThreadId,
};

/// Where an event happened, and of what kind it is. Many events share one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Context {
    kind: KindId,
    thread: ThreadId,
    cpu: u32,
    /// Its events have an [`Extra`] each.
    has_extra: bool,
}

#[derive(Debug, Clone, Copy)]
struct Row {
    time: u64,
    period: u64,
    stack: StackId,
    /// An index into the contexts.
    context: u32,
}

/// What only some events have.
#[derive(Debug)]
struct Extra {
    count: u64,
    payload_end: usize,
    meaning: KeptMeaning,
}

#[derive(Debug)]
enum KeptMeaning {
    Owned(Meaning<'static>),
    Heap(Box<HeapTotals>),
}

/// Calls to an allocator that came together.
#[derive(Debug)]
struct Run {
    /// How many rows come before it.
    position: usize,
    log: HeapLog,
    calls: Range<usize>,
}

/// In time order.
#[derive(Debug, Default)]
pub struct EventLog {
    keeps_payloads: bool,
    rows: Vec<Row>,
    contexts: Interner<Context>,
    /// In the order of their rows.
    extras: Vec<Extra>,
    payloads: Vec<u8>,
    runs: Vec<Run>,
    calls: Vec<HeapCall>,
}

impl EventLog {
    pub fn new(keeps_payloads: bool) -> Self {
        Self {
            keeps_payloads,
            ..Self::default()
        }
    }

    /// Gives each event's stack another number.
    pub fn renumber_stacks(
        &mut self,
        mut renumber: impl FnMut(&mut StackId) -> Result<()>,
    ) -> Result<()> {
        self.rows
            .iter_mut()
            .try_for_each(|row| renumber(&mut row.stack))
    }
}

fn keep(meaning: Meaning<'_>) -> KeptMeaning {
    KeptMeaning::Owned(match meaning {
        Meaning::Heap(totals) => return KeptMeaning::Heap(Box::new(*totals)),
        // Packets are only ever listed, and a listing reads the input itself.
        Meaning::Plain | Meaning::Packet { .. } => Meaning::Plain,
        Meaning::Enter(name, class) => Meaning::Enter(name, class),
        Meaning::Leave(name, class) => Meaning::Leave(name, class),
        Meaning::Lasts(name, class) => Meaning::Lasts(name, class),
        Meaning::Yield { why, next } => Meaning::Yield { why, next },
        Meaning::SwitchOut(why) => Meaning::SwitchOut(why),
        Meaning::SwitchIn => Meaning::SwitchIn,
        Meaning::ThreadEnd => Meaning::ThreadEnd,
        Meaning::Wake(thread) => Meaning::Wake(thread),
        Meaning::WakeFrom(context, thread) => Meaning::WakeFrom(context, thread),
        Meaning::ProcessEnd => Meaning::ProcessEnd,
        Meaning::Waited => Meaning::Waited,
        Meaning::Fork(child) => Meaning::Fork(child),
        Meaning::Await { call, lock, sort } => Meaning::Await { call, lock, sort },
        Meaning::Release {
            call,
            lock,
            has_callers,
        } => Meaning::Release {
            call,
            lock,
            has_callers,
        },
        Meaning::Load(load) => Meaning::Load(load),
        Meaning::Alloc {
            site,
            address,
            layer,
        } => Meaning::Alloc {
            site,
            address,
            layer,
        },
        Meaning::Free(address) => Meaning::Free(address),
        Meaning::FreeAt(site) => Meaning::FreeAt(site),
    })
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
        let context = self.contexts.intern(Context {
            kind: event.kind,
            thread: event.thread,
            cpu: event.cpu,
            has_extra,
        });
        self.rows.push(Row {
            time: event.time,
            period: event.period,
            stack: event.stack,
            context,
        });
        if has_extra {
            self.payloads.extend_from_slice(payload);
            self.extras.push(Extra {
                count: event.count,
                payload_end: self.payloads.len(),
                meaning: keep(event.meaning),
            });
        }
        Ok(())
    }

    fn heap_calls(&mut self, log: HeapLog, calls: &[HeapCall]) -> usize {
        let start = self.calls.len();
        self.calls.extend_from_slice(calls);
        match self.runs.last_mut() {
            Some(last) if last.log == log && last.position == self.rows.len() => {
                last.calls.end = self.calls.len()
            }
            _ => self.runs.push(Run {
                position: self.rows.len(),
                log,
                calls: start..self.calls.len(),
            }),
        }
        calls.len()
    }
}

/// A log as a feed.
pub struct Replay<'a> {
    log: &'a EventLog,
    catalog: &'a Catalog,
}

impl<'a> Replay<'a> {
    pub fn new(log: &'a EventLog, catalog: &'a Catalog) -> Self {
        Self { log, catalog }
    }
}

impl EventSource for Replay<'_> {
    fn conventions(&self) -> &'static Conventions {
        self.catalog.conventions
    }

    fn play(&mut self, sink: &mut dyn Sink) -> Result<&Catalog> {
        let Self { log, catalog } = *self;
        let mut extras = log.extras.iter();
        let mut payload_start = 0;
        let mut send_rows = |rows: &[Row], sink: &mut dyn Sink| {
            rows.iter().try_for_each(
                |&Row {
                     time,
                     period,
                     stack,
                     context,
                 }| {
                    let Context {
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
                        };
                        payload_start = extra.payload_end;
                    }
                    sink.event(catalog, &event)
                },
            )
        };
        let mut sent = 0;
        for run in &log.runs {
            send_rows(&log.rows[sent..run.position], sink)?;
            run.log
                .send_calls(sink, catalog, &log.calls[run.calls.clone()])?;
            sent = run.position;
        }
        send_rows(&log.rows[sent..], sink)?;
        Ok(catalog)
    }
}
