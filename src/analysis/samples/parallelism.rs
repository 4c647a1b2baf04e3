//! Finds how many threads are running at each sample, which turns CPU time into elapsed time.

use std::collections::VecDeque;

use crate::model::{Catalog, Event, Meaning, Set};

/// Tracks the number of running threads: exactly if the input has context switches, and otherwise
/// from how closely the samples follow each other.
#[derive(Default)]
pub struct Parallelism {
    /// The ids of the threads that are on a CPU, according to context switches.
    running: Set<u64>,
    has_switches: bool,
    /// Without context switches, the times of the samples in the last sampling period.
    recent: VecDeque<u64>,
}

impl Parallelism {
    pub fn is_estimated(&self) -> bool {
        !self.has_switches
    }

    /// Notes a thread that takes or leaves a CPU.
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

    /// The elapsed time that a sample of `nanoseconds` of CPU time accounts for. Returns `None` for
    /// a sample of the idle task.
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
        // Each running thread is sampled once in a period. The window is 2% shorter than that, so
        // that it leaves out this thread's own previous sample.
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
