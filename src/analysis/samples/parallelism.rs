//! How many threads are running at each sample, which turns time on the CPU into time on the clock.

use std::collections::VecDeque;

use crate::model::{Catalog, Event, Meaning, Set};

#[derive(Default)]
pub struct Parallelism {
    /// Thread ids, as switch records tell.
    running: Set<u64>,
    has_switches: bool,
    /// Without those, the times of the samples of the last period.
    recent: VecDeque<u64>,
}

impl Parallelism {
    pub fn is_estimated(&self) -> bool {
        !self.has_switches
    }

    pub fn follow(&mut self, catalog: &Catalog, event: &Event<'_>) {
        let id = catalog[event.thread].id;
        match event.meaning {
            // Thread 0 is every CPU's idle task.
            Meaning::SwitchIn if id != 0 => drop(self.running.insert(id)),
            Meaning::SwitchOut(_) | Meaning::ThreadEnd => drop(self.running.remove(&id)),
            _ => {}
        }
        self.has_switches |= matches!(event.meaning, Meaning::SwitchIn | Meaning::SwitchOut(_));
    }

    /// The share of the clock's time that falls to a sample of `nanoseconds` on the CPU.
    pub fn share(
        &mut self,
        catalog: &Catalog,
        sample: &Event<'_>,
        nanoseconds: u64,
    ) -> Option<u64> {
        let id = catalog[sample.thread].id;
        if id == 0 && catalog[sample.thread].pid == Some(0) {
            return None;
        }
        if self.has_switches {
            self.running.insert(id);
            return Some(nanoseconds / self.running.len() as u64);
        }
        // Each running thread is sampled once in a period. The margin keeps a thread's own last sample out.
        let window = nanoseconds - nanoseconds / 50;
        while self
            .recent
            .front()
            .is_some_and(|&time| sample.time.saturating_sub(time) >= window)
        {
            self.recent.pop_front();
        }
        self.recent.push_back(sample.time);
        Some(nanoseconds / self.recent.len() as u64)
    }
}
