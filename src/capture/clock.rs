//! The clock that Linux's records are on.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use super::records::Moment;

fn nanoseconds(clock: ClockId) -> u64 {
    clock_gettime(clock).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

/// The time on the clock of the records.
pub fn now() -> u64 {
    nanoseconds(ClockId::CLOCK_MONOTONIC)
}

/// This moment, by the calendar too.
pub fn moment() -> Moment {
    Moment { since_1970: nanoseconds(ClockId::CLOCK_REALTIME), monotonic: now() }
}
