//! Measures wake-up latency: how long threads took to run once they had been woken.

use super::slow_tail::SlowTail;
use super::spans::SpanFinder;
use crate::analysis::{EventSelector, Span};
use crate::model::{
    Catalog, ClockScope, Event, KindId, Map, Meaning, SpanClass, StackId, ThreadId,
};

/// A thread running again after a wait.
pub struct Wakeup {
    pub thread: ThreadId,
    pub cpu: u32,
    pub time: u64,
    pub stack: StackId,
    /// Nanoseconds since the thread was woken.
    pub latency: u64,
    /// Nanoseconds since the thread began to wait.
    pub wait: u64,
}

/// The event that made a thread runnable, kept until the thread runs.
#[derive(Clone, Copy)]
struct PendingWakeup {
    kind: KindId,
    time: u64,
}

/// Finds each [`Wakeup`] that passes the filter.
#[derive(Default)]
pub struct WakeupFinder {
    finder: SpanFinder,
    /// Keyed by the id of the thread that was woken.
    wakings: Map<u64, PendingWakeup>,
    slow: SlowTail<Wakeup>,
}

impl WakeupFinder {
    /// Returns the wake-up that `event` completes, if it is known to pass the filter.
    pub fn event(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
    ) -> Option<Wakeup> {
        if let Meaning::Wake(thread) | Meaning::WakeFrom(_, thread) = event.meaning {
            self.wakings.insert(
                thread,
                PendingWakeup {
                    kind: event.kind,
                    time: event.time,
                },
            );
        }
        let wait = self
            .finder
            .event(catalog, selector, event)
            .filter(|span| span.class == SpanClass::Wait)?;
        let waking = self
            .wakings
            .remove(&catalog[wait.thread].id)
            .filter(|waking| waking.time >= wait.time.start)?;
        // Per-CPU clocks do not agree closely enough to time a thread that has migrated.
        if catalog.conventions.clock == ClockScope::PerCpu && event.cpu != wait.cpu {
            return None;
        }
        // A wake-up is reported where the thread resumed. The filter may name either the wait or
        // the event that woke the thread.
        let mut resumed = Span {
            cpu: event.cpu,
            ..wait
        };
        if !resumed.is_from_switches {
            resumed.thread = event.thread;
            resumed.stack = event.stack;
        }
        if selector.wants_kind(waking.kind) {
            resumed.kind = waking.kind;
        }
        if !selector.range.contains(event.time) || !selector.wants_span(catalog, &resumed) {
            return None;
        }
        let wakeup = Wakeup {
            thread: resumed.thread,
            cpu: resumed.cpu,
            time: event.time,
            stack: resumed.stack,
            latency: event.time.saturating_sub(waking.time),
            wait: resumed.time.length(),
        };
        self.slow
            .offer(selector, resumed.name_key(), wakeup.latency, wakeup)
    }

    /// Returns the wake-ups that were held back until a percentile was known, and are slow enough.
    pub fn finish(&mut self, selector: &EventSelector<'_>) -> Vec<Wakeup> {
        self.slow.finish(selector)
    }
}
