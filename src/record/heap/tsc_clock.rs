//! Turns readings of the processor's time-stamp counter into times on the clock of the records.

use std::ops::Range;

use crate::model::SECOND;
use crate::record::linux::clock::now;

/// One instant, as a reading of the time-stamp counter and in nanoseconds.
#[derive(Clone, Copy)]
struct ClockPair {
    cycles: u64,
    time: u64,
}

fn read_counter() -> u64 {
    // SAFETY: every x86-64 processor has this counter.
    #[cfg(target_arch = "x86_64")]
    return unsafe { core::arch::x86_64::_rdtsc() };
    // The preloaded library exists only on x86-64, so elsewhere there is nothing to convert.
    #[cfg(not(target_arch = "x86_64"))]
    now()
}

impl ClockPair {
    /// Reads both clocks. It keeps the quickest of three tries, since we may be preempted in one.
    fn now() -> Self {
        let attempt = |_| {
            let before = read_counter();
            let time = now();
            let length = read_counter().wrapping_sub(before);
            (
                length,
                Self {
                    cycles: before.wrapping_add(length / 2),
                    time,
                },
            )
        };
        [(); 3]
            .map(attempt)
            .into_iter()
            .reduce(|best, next| if next.0 < best.0 { next } else { best })
            .expect("three")
            .1
    }
}

/// Converts cycles to nanoseconds along a line through the latest reading and one from a second or
/// two before. Such a short baseline follows NTP's adjustments of the clock.
pub struct TscClock {
    /// The start of the line, the reading that will replace it, and the latest reading.
    readings: [ClockPair; 3],
    nanoseconds_per_cycle: f64,
}

impl TscClock {
    pub fn new() -> Self {
        Self {
            readings: [ClockPair::now(); 3],
            nanoseconds_per_cycle: 0.0,
        }
    }

    /// Takes a new reading, and returns its cycles. Only counts up to that can be converted.
    pub fn refresh(&mut self) -> u64 {
        let latest = ClockPair::now();
        let [oldest, middle, _] = self.readings;
        self.readings = if latest.time - middle.time > SECOND {
            [middle, latest, latest]
        } else {
            [oldest, middle, latest]
        };
        let oldest = self.readings[0];
        // The counter starts again after the machine has been suspended.
        if latest.cycles > oldest.cycles {
            self.nanoseconds_per_cycle =
                (latest.time - oldest.time) as f64 / (latest.cycles - oldest.cycles) as f64;
        }
        latest.cycles
    }

    /// The range of counts that are later than `time`. It leaves out counts far in the future,
    /// since those date from before the counter restarted.
    pub fn after(&self, time: u64) -> Range<u64> {
        const A_MINUTE_OR_SO: u64 = 1 << 37;
        let latest = self.readings[2];
        let age =
            (latest.time.wrapping_sub(time) as i64 as f64 / self.nanoseconds_per_cycle) as i64;
        latest.cycles.saturating_sub_signed(age).saturating_add(1)
            ..latest.cycles.saturating_add(A_MINUTE_OR_SO)
    }

    /// A count that lies in the future gets the time of the latest reading.
    pub fn time(&self, cycles: u64) -> u64 {
        let latest = self.readings[2];
        latest.time.saturating_sub(
            (latest.cycles.saturating_sub(cycles) as f64 * self.nanoseconds_per_cycle) as u64,
        )
    }
}
