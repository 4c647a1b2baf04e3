//! The length of every CPU's run queue over time.

use crate::diagnostics::{Error, Result};
use crate::model::{Event, Meaning, limits};

/// Keeps the latest length of each CPU's run queue.
pub struct RunQueueLengths {
    /// How many CPUs the user says there are.
    cpus: Option<u32>,
    /// Indexed by CPU. It is `None` for a CPU that has not reported a length yet.
    by_cpu: Vec<Option<u64>>,
}

impl RunQueueLengths {
    pub fn new(cpus: Option<u32>) -> Self {
        Self {
            cpus: cpus.filter(|&cpus| cpus > 0),
            by_cpu: Vec::new(),
        }
    }

    /// Returns the latest length for each CPU, if `event` gives one and all the expected CPUs have
    /// reported.
    pub fn event(&mut self, event: &Event<'_>) -> Result<Option<&[Option<u64>]>> {
        let (Meaning::RunQueueLength(load), cpu @ 0..limits::MAX_CPUS) = (event.meaning, event.cpu)
        else {
            return Ok(None);
        };
        if let Some(cpus) = self.cpus.filter(|&cpus| cpu >= cpus) {
            let error = format!("it has a CPU with id {cpu}, but only {cpus} CPUs are expected");
            return Err(Error::usage(error).with_hint("give the right number with --cpus"));
        }
        if self.by_cpu.len() <= cpu as usize {
            self.by_cpu.resize(cpu as usize + 1, None);
        }
        self.by_cpu[cpu as usize] = Some(load);
        Ok(
            (self.by_cpu.iter().flatten().count() >= self.cpus.unwrap_or(0) as usize)
                .then_some(&self.by_cpu),
        )
    }
}
