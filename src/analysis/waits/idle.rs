//! Charges each idle period of a CPU to the threads that were waiting on it.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::slow_tail::SlowTail;
use crate::analysis::{EventSelector, Span};
use crate::model::{Catalog, Event, Map, Meaning, Set, SpanClass, ThreadId, TimeRange};

/// Takes a wait, and a part of it during which its CPU was idle.
pub trait Charge: FnMut(&Span, TimeRange) {}
impl<T: FnMut(&Span, TimeRange)> Charge for T {}

/// Charges that are held back, in their order, since a wait may turn out to have lost its end to a ring that wrapped.
#[derive(Default)]
struct Pending {
    parts: Vec<(Rc<Span>, TimeRange)>,
    /// Those waits, by thread and start.
    lost: Set<(ThreadId, u64)>,
}

impl Pending {
    /// Enough for all that OSv's rings hold as a rule. The bound keeps memory flat on a longer input.
    const MOST_PARTS: usize = 1 << 20;

    fn lose(&mut self, wait: &Span) {
        self.lost.insert((wait.thread, wait.time.start));
    }

    fn settle(&mut self, charge: &mut impl Charge) {
        for (wait, part) in self
            .parts
            .drain(..)
            .filter(|(wait, _)| !self.lost.contains(&(wait.thread, wait.time.start)))
        {
            charge(&wait, part);
        }
        self.lost.clear();
    }
}

struct Wait {
    thread_id: u64,
    span: Rc<Span>,
    /// Its idle parts, where it must end before we know whether it counts.
    parts: Option<Vec<TimeRange>>,
}

impl Wait {
    fn charge_parts(self, charge: &mut impl Charge) {
        for part in self.parts.unwrap_or_default() {
            charge(&self.span, part);
        }
    }
}

#[derive(Default)]
struct CpuState {
    idle_since: Option<u64>,
    /// In the order that they began.
    waits: Vec<Wait>,
}

impl CpuState {
    fn end_idling(&mut self, end: u64, pending: &mut Pending) {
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

#[derive(Default)]
pub struct Idle {
    cpus: BTreeMap<u32, CpuState>,
    cpu_of_waiter: Map<u64, u32>,
    slow: SlowTail<Wait>,
    pending: Pending,
}

impl Idle {
    pub fn event(
        &mut self,
        catalog: &Catalog,
        selection: &mut EventSelector<'_>,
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
                Meaning::Leave(..) => self.end_wait(selection, wait, event.time, &mut charge),
                // A thread that waits again has resumed in between, at a time that was lost.
                _ => self.pending.lose(&wait.span),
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
                if self.pending.parts.len() >= Pending::MOST_PARTS {
                    self.pending.settle(&mut charge);
                }
            }
            Meaning::Enter(name, SpanClass::Wait) => {
                let span = Rc::new(Span::open(
                    event,
                    name,
                    SpanClass::Wait,
                    selection.verdict(catalog, event),
                ));
                if selection.wants_span(catalog, &span) {
                    let parts = selection.filter.slower_than.map(|_| Vec::new());
                    self.cpu_of_waiter.insert(thread_id, event.cpu);
                    self.cpus.entry(event.cpu).or_default().waits.push(Wait {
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
        selection: &mut EventSelector<'_>,
        mut wait: Wait,
        end: u64,
        charge: &mut impl Charge,
    ) {
        wait.span = Rc::new(Rc::unwrap_or_clone(wait.span).closed_at(end));
        if selection.range.clip(wait.span.time).is_some()
            && let Some(slow) = self.slow.offer(
                selection,
                wait.span.name_key(),
                wait.span.time.length(),
                wait,
            )
        {
            slow.charge_parts(charge);
        }
    }

    pub fn finish(
        &mut self,
        catalog: &Catalog,
        selection: &mut EventSelector<'_>,
        mut charge: impl Charge,
    ) {
        let end = selection.end;
        for mut cpu in std::mem::take(&mut self.cpus).into_values() {
            cpu.end_idling(end, &mut self.pending);
            for wait in cpu.waits {
                if wait.span.may_have_lost_its_end(catalog) {
                    self.pending.lose(&wait.span);
                } else {
                    self.end_wait(selection, wait, end, &mut charge);
                }
            }
        }
        self.pending.settle(&mut charge);
        for slow in self.slow.finish(selection) {
            slow.charge_parts(&mut charge);
        }
    }
}
