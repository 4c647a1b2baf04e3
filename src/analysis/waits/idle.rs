//! Charges each idle period of a CPU to the threads that were waiting on it.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::slow_tail::SlowTail;
use crate::analysis::{EventSelector, Span};
use crate::model::{Catalog, Event, Map, Meaning, Set, SpanClass, ThreadId, TimeRange};

/// A callback that takes a wait, and a part of it during which its CPU was idle.
pub trait Charge: FnMut(&Span, TimeRange) {}
impl<T: FnMut(&Span, TimeRange)> Charge for T {}

/// Charges that are held back, in order, because a wait may turn out to have lost its end when a
/// ring buffer wrapped. Such a wait must not be charged.
#[derive(Default)]
struct PendingCharges {
    parts: Vec<(Rc<Span>, TimeRange)>,
    /// The waits that lost their ends, each identified by its thread and its start.
    discarded: Set<(ThreadId, u64)>,
}

impl PendingCharges {
    /// This is usually enough for all that OSv's ring buffers hold. The bound keeps memory flat on
    /// a longer input.
    const MAX_PARTS: usize = 1 << 20;

    fn discard(&mut self, wait: &Span) {
        self.discarded.insert((wait.thread, wait.time.start));
    }

    /// Makes all the charges that are held, except those of discarded waits.
    fn flush(&mut self, charge: &mut impl Charge) {
        for (wait, part) in self
            .parts
            .drain(..)
            .filter(|(wait, _)| !self.discarded.contains(&(wait.thread, wait.time.start)))
        {
            charge(&wait, part);
        }
        self.discarded.clear();
    }
}

/// A selected wait, while it goes on.
struct OpenWait {
    thread_id: u64,
    span: Rc<Span>,
    /// Its idle parts so far, if only slow waits count. Whether this one does is not known until it
    /// has ended.
    parts: Option<Vec<TimeRange>>,
}

impl OpenWait {
    fn charge_parts(self, charge: &mut impl Charge) {
        for part in self.parts.unwrap_or_default() {
            charge(&self.span, part);
        }
    }
}

/// Whether one CPU is idle, and which waits that idle time would be charged to.
#[derive(Default)]
struct CpuIdleState {
    idle_since: Option<u64>,
    /// The waits that began on this CPU and have not ended, oldest first.
    waits: Vec<OpenWait>,
}

impl CpuIdleState {
    fn end_idling(&mut self, end: u64, pending: &mut PendingCharges) {
        let Some(since) = self.idle_since.take() else {
            return;
        };
        for wait in &mut self.waits {
            let part = TimeRange {
                start: since.max(wait.span.time.start),
                end,
            };
            match &mut wait.parts {
                Some(parts) => parts.push(part),
                None => pending.parts.push((wait.span.clone(), part)),
            }
        }
    }
}

/// Computes the weight `idle`: the parts of each wait during which the waiter's CPU had nothing to
/// do.
#[derive(Default)]
pub struct IdleAttributor {
    cpus: BTreeMap<u32, CpuIdleState>,
    /// For each waiting thread's id, the CPU on which its wait began.
    cpu_of_waiter: Map<u64, u32>,
    slow: SlowTail<OpenWait>,
    pending: PendingCharges,
}

impl IdleAttributor {
    pub fn event(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        event: &Event<'_>,
        mut charge: impl Charge,
    ) {
        let thread_id = catalog[event.thread].id;
        if let Meaning::Enter(_, SpanClass::Wait) | Meaning::Leave(_, SpanClass::Wait) =
            event.meaning
            && let Some(cpu) = self.cpu_of_waiter.remove(&thread_id)
            && let waits = &mut self.cpus.entry(cpu).or_default().waits
            && let Some(position) = waits.iter().position(|wait| wait.thread_id == thread_id)
        {
            let wait = waits.remove(position);
            match event.meaning {
                Meaning::Leave(..) => self.end_wait(selector, wait, event.time, &mut charge),
                // A thread that waits again must have resumed in between, in an event that was
                // lost.
                _ => self.pending.discard(&wait.span),
            }
        }
        match event.meaning {
            Meaning::Enter(_, SpanClass::Idle) => {
                self.cpus.entry(event.cpu).or_default().idle_since = Some(event.time)
            }
            Meaning::Leave(_, SpanClass::Idle) => {
                self.cpus
                    .entry(event.cpu)
                    .or_default()
                    .end_idling(event.time, &mut self.pending);
                if self.pending.parts.len() >= PendingCharges::MAX_PARTS {
                    self.pending.flush(&mut charge);
                }
            }
            Meaning::Enter(name, SpanClass::Wait) => {
                let span = Rc::new(Span::open(
                    event,
                    name,
                    SpanClass::Wait,
                    selector.test_event(catalog, event),
                ));
                if selector.wants_span(catalog, &span) {
                    let parts = selector.filter.slower_than.map(|_| Vec::new());
                    self.cpu_of_waiter.insert(thread_id, event.cpu);
                    self.cpus
                        .entry(event.cpu)
                        .or_default()
                        .waits
                        .push(OpenWait {
                            thread_id,
                            span,
                            parts,
                        });
                }
            }
            _ => {}
        }
    }

    fn end_wait(
        &mut self,
        selector: &mut EventSelector<'_>,
        mut wait: OpenWait,
        end: u64,
        charge: &mut impl Charge,
    ) {
        wait.span = Rc::new(Rc::unwrap_or_clone(wait.span).closed_at(end));
        if selector.range.clip(wait.span.time).is_some()
            && let Some(slow) = self.slow.offer(
                selector,
                wait.span.name_key(),
                wait.span.time.length(),
                wait,
            )
        {
            slow.charge_parts(charge);
        }
    }

    /// Ends the idle periods and waits that are still open, and makes all the remaining charges.
    pub fn finish(
        &mut self,
        catalog: &Catalog,
        selector: &mut EventSelector<'_>,
        mut charge: impl Charge,
    ) {
        let end = selector.end;
        for mut cpu in std::mem::take(&mut self.cpus).into_values() {
            cpu.end_idling(end, &mut self.pending);
            for wait in cpu.waits {
                if wait.span.may_have_lost_its_end(catalog) {
                    self.pending.discard(&wait.span);
                } else {
                    self.end_wait(selector, wait, end, &mut charge);
                }
            }
        }
        self.pending.flush(&mut charge);
        for slow in self.slow.finish(selector) {
            slow.charge_parts(&mut charge);
        }
    }
}
