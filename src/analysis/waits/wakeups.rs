//! How long threads took to run once they had been woken.

use super::slow_tail::SlowTail;
use super::spans::SpanFinder;
use crate::analysis::{EventSelector, Span};
use crate::model::{Catalog, Clock, Event, KindId, Map, Meaning, SpanClass, StackId, ThreadId};

/// A thread running again after a wait.
pub struct Wakeup {
    pub thread: ThreadId,
    pub cpu: u32,
    pub time: u64,
    pub stack: StackId,
    /// Nanoseconds since it was woken, and since it began to wait.
    pub latency: u64,
    pub wait: u64,
}

/// The event that made a thread runnable.
#[derive(Clone, Copy)]
struct PendingWakeup {
    kind: KindId,
    time: u64,
}

#[derive(Default)]
pub struct Wakeups {
    finder: SpanFinder,
    /// By thread id.
    wakings: Map<u64, PendingWakeup>,
    slow: SlowTail<Wakeup>,
}

impl Wakeups {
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
        // Clocks of their own are not close enough to time a migration.
        if catalog.conventions.clock == Clock::PerCpu && event.cpu != wait.cpu {
            return None;
        }
        // A wake-up is where the thread resumed, and `-t` may name the wait or the event that ended it.
        let mut resumed = Span {
            cpu: event.cpu,
            ..wait
        };
        if !resumed.switched {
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

    /// The slow tail, where a percentile picks it.
    pub fn finish(&mut self, selector: &EventSelector<'_>) -> Vec<Wakeup> {
        self.slow.finish(selector)
    }
}
