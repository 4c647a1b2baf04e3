//! Measures how long the sampler keeps a running thread stopped. The kernel counts a stop as a
//! sleep, so that time would otherwise look like the program's own waiting.

use crate::record::linux::procfs::SchedulerCounters;

/// Follows one thread from stop to stop. Times are in nanoseconds.
#[derive(Default)]
pub struct StopTimer {
    /// When it was last let go, and how long it had been running or ready to run by then.
    last_release: Option<(u64, u64)>,
    /// The length of the latest stop that could be measured.
    usual: u64,
}

impl StopTimer {
    /// The length of the stop that ends at `time`. The moment at which a thread stops is unknown.
    /// But unless it `has_slept` since its last stop, this one is all that its counters lack.
    pub fn stop_ends(&mut self, time: u64, counters: SchedulerCounters, has_slept: bool) -> u64 {
        let active = counters.on_cpu + counters.runnable;
        let Some((released_at, active_then)) = self.last_release.replace((time, active)) else {
            return 0;
        };
        let inactive = (time - released_at).saturating_sub(active.saturating_sub(active_then));
        if !has_slept {
            self.usual = inactive;
        }
        inactive.min(self.usual)
    }
}
