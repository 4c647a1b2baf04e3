//! Tracks the threads that are waiting, directly or through others, for the thread that a critical
//! path has reached.
//!
//! A device driver's thread sleeps until its device interrupts it, and then wakes the thread that
//! asked for the I/O. No wake-up leads from that request to the interrupt, so a walk along wake-ups
//! alone would stay on the driver for all the time that it had nothing to do. The request cannot
//! have been made later than its thread last ran, so the walk returns there.

use std::collections::BinaryHeap;

use super::{PauseKind, Schedule, TrackTime};
use crate::model::TimeRange;

/// The waiting threads, each as the moment at which it stopped running, with the latest on top.
#[derive(Default)]
pub struct Waiters(BinaryHeap<TrackTime>);

impl Waiters {
    /// Adds a thread that began to wait at `since`, and that the walk leaves at the time `now`.
    pub fn add(&mut self, since: TrackTime, now: u64) {
        self.forget_later_than(now);
        self.0.push(since);
    }

    /// Forgets the threads that had not begun to wait by `now`.
    pub fn forget_later_than(&mut self, now: u64) {
        while self.0.peek().is_some_and(|waiter| waiter.time > now) {
            self.0.pop();
        }
    }

    /// Removes the waiter that ran last during `idle`, if any ran then, and returns when that was.
    pub fn take_requester(&mut self, schedule: &Schedule, idle: TimeRange) -> Option<TrackTime> {
        // A fast device answers before the thread that asked has begun to wait.
        while let Some(waiter) = self
            .0
            .peek()
            .copied()
            .filter(|waiter| waiter.time > idle.end)
        {
            self.0.pop();
            self.0.extend(last_runnable(
                schedule,
                TrackTime {
                    time: idle.end,
                    ..waiter
                },
            ));
        }
        self.0.peek().filter(|waiter| waiter.time > idle.start)?;
        self.0.pop()
    }
}

/// The latest moment up to `limit` at which its thread was not blocked. Returns `None` if the
/// thread had not been seen by then.
fn last_runnable(schedule: &Schedule, limit: TrackTime) -> Option<TrackTime> {
    let track = &schedule[limit.track];
    let earlier = &track.pauses[..track
        .pauses
        .partition_point(|pause| pause.time.start < limit.time)];
    let blocked = earlier
        .last()
        .filter(|pause| pause.kind != PauseKind::Preempted && pause.time.end > limit.time);
    let time = blocked.map_or(limit.time, |pause| pause.time.start);
    (time >= track.seen.start).then_some(TrackTime { time, ..limit })
}
