//! How long threads took to run once they had been woken.

use super::{Selection, SlowerThan, Span, pairs::Pairer, spans::percentile, switches::Switches};
use crate::model::{Catalog, Event, Map, Meaning, SpanClass, StackId, ThreadId};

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

#[derive(Default)]
pub struct Wakeups {
    pairer: Pairer,
    switches: Switches,
    woken_at: Map<u64, u64>,
    /// Kept until the end, when percentiles are known.
    held: Vec<Wakeup>,
}

impl Wakeups {
    pub fn event(&mut self, catalog: &Catalog, selection: &mut Selection<'_>, event: &Event<'_>) -> Option<Wakeup> {
        if let Meaning::Wake(thread) = event.meaning {
            self.woken_at.insert(thread, event.time);
        }
        let switched = self.switches.event(catalog, selection, event);
        let span: Span =
            self.pairer.event(catalog, selection, event).or(switched).filter(|s| s.class == SpanClass::Wait)?;
        let woken = self.woken_at.remove(&catalog[span.thread].id).filter(|&woken| woken >= span.time.start)?;
        // An OSv guest's CPUs do not share a clock closely enough to time a migration.
        if catalog.guest.is_some() && event.cpu != span.cpu {
            return None;
        }
        let (thread, stack) = if span.switched { (span.thread, span.stack) } else { (event.thread, event.stack) };
        if !selection.range.contains(event.time)
            || !selection.wants_place(catalog, thread, event.cpu)
            || span.verdict != Some(true)
        {
            return None;
        }
        selection.saw_span = true;
        let latency = event.time.saturating_sub(woken);
        let wakeup = Wakeup { thread, cpu: event.cpu, time: event.time, stack, latency, wait: span.time.length() };
        match selection.filter.slower_than {
            None => Some(wakeup),
            Some(SlowerThan::Nanoseconds(least)) => (latency > least).then_some(wakeup),
            Some(SlowerThan::Percentile(_)) => {
                self.held.push(wakeup);
                None
            }
        }
    }

    /// The slow tail, where a percentile picks it.
    pub fn finish(mut self, selection: &Selection<'_>) -> Vec<Wakeup> {
        if let Some(SlowerThan::Percentile(fraction)) = selection.filter.slower_than {
            let mut latencies: Vec<_> = self.held.iter().map(|wakeup| wakeup.latency).collect();
            latencies.sort_unstable();
            self.held.retain(|wakeup| wakeup.latency >= percentile(&latencies, fraction));
        }
        self.held
    }
}
