//! Charges each idle period of a CPU to the threads that were waiting on it.

use super::{Selection, Span};
use crate::model::{Catalog, Event, Map, Meaning, SpanClass, TimeRange};

#[derive(Default)]
struct CpuState {
    idle_since: Option<u64>,
    /// With each one's thread id, in the order that they began.
    waits: Vec<(u64, Span)>,
}

impl CpuState {
    fn charge(&mut self, end: u64, emit: &mut impl FnMut(&Span, TimeRange)) {
        if let Some(since) = self.idle_since.take() {
            self.waits.iter().for_each(|(_, wait)| emit(wait, TimeRange { start: since.max(wait.time.start), end }));
        }
    }
}

#[derive(Default)]
pub struct Idle {
    cpus: std::collections::BTreeMap<u32, CpuState>,
    cpu_of_waiter: Map<u64, u32>,
}

impl Idle {
    /// Calls `emit` with a wait and a part of it during which its CPU was idle.
    pub fn event(
        &mut self,
        catalog: &Catalog,
        selection: &mut Selection<'_>,
        event: &Event<'_>,
        mut emit: impl FnMut(&Span, TimeRange),
    ) {
        let id = catalog[event.thread].id;
        if let Meaning::Enter(_, SpanClass::Wait) | Meaning::Leave(_, SpanClass::Wait) = event.meaning
            && let Some(cpu) = self.cpu_of_waiter.remove(&id)
        {
            self.cpus.entry(cpu).or_default().waits.retain(|wait| wait.0 != id);
        }
        match event.meaning {
            Meaning::Enter(_, SpanClass::Idle) => self.cpus.entry(event.cpu).or_default().idle_since = Some(event.time),
            Meaning::Leave(_, SpanClass::Idle) => self.cpus.entry(event.cpu).or_default().charge(event.time, &mut emit),
            Meaning::Enter(name, SpanClass::Wait)
                if selection.wants_place(catalog, event.thread, event.cpu)
                    && selection.verdict(catalog, event) == Some(true) =>
            {
                self.cpu_of_waiter.insert(id, event.cpu);
                self.cpus
                    .entry(event.cpu)
                    .or_default()
                    .waits
                    .push((id, Span::open(event, name, SpanClass::Wait, Some(true))));
            }
            _ => {}
        }
    }

    pub fn finish(&mut self, end: u64, mut emit: impl FnMut(&Span, TimeRange)) {
        self.cpus.values_mut().for_each(|cpu| cpu.charge(end, &mut emit));
    }
}
