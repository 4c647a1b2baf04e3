//! Made-up inputs and seeded random numbers, for the tests of the analyses.

use super::EventSource;
use crate::diagnostics::Result;
use crate::model::{
    Catalog, Conventions, Event, EventKind, HeapCall, HeapLog, KindId, Meaning, Sink, StackId,
    Thread, ThreadId, Unit,
};

/// The SplitMix64 generator. A test that uses it fails in the same way on every run.
pub struct Random(pub u64);

impl Random {
    /// A number from 0 up to, but not including, `bound`.
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) % bound
    }
}

/// An input in memory. It has the threads 1 to 4, whose `ThreadId`s equal their ids.
pub struct TestInput {
    pub catalog: Catalog,
    pub events: Vec<Event<'static>>,
    /// Runs of heap calls without addresses, which are sent after `events`.
    pub heap_calls: Vec<(HeapLog, Vec<HeapCall>)>,
    sample_kind: KindId,
    tracepoint_kind: KindId,
}

impl TestInput {
    pub fn new() -> Self {
        static CONVENTIONS: Conventions = Conventions::LINUX_EVENTS;
        let mut catalog = Catalog::new(&CONVENTIONS);
        catalog.has_times = true;
        catalog.has_frees = true;
        let name = catalog.strings.intern("worker");
        for id in 1..=4 {
            catalog.thread(Thread {
                id,
                pid: Some(1),
                name,
            });
        }
        Self {
            sample_kind: catalog.declare_kind(EventKind::sampled("cpu-clock", Unit::NANOSECONDS)),
            tracepoint_kind: catalog.declare_kind(EventKind::new("tracepoint")),
            catalog,
            events: Vec::new(),
            heap_calls: Vec::new(),
        }
    }

    /// Appends an event. One whose meaning is plain is a CPU sample.
    pub fn push(&mut self, time: u64, thread: u64, meaning: Meaning<'static>) {
        let kind = match meaning {
            Meaning::Plain => self.sample_kind,
            _ => self.tracepoint_kind,
        };
        let thread = ThreadId(thread as u32);
        self.events.push(Event {
            time,
            thread,
            meaning,
            ..Event::new(kind, StackId::default())
        });
    }
}

impl EventSource for TestInput {
    fn conventions(&self) -> &'static Conventions {
        self.catalog.conventions
    }

    fn read_into(&mut self, sink: &mut dyn Sink) -> Result<&Catalog> {
        for event in &self.events {
            sink.event(&self.catalog, event)?;
        }
        for (log, calls) in &self.heap_calls {
            log.send_calls(sink, &self.catalog, calls)?;
        }
        Ok(&self.catalog)
    }
}
