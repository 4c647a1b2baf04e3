//! Finds the time that threads spent in calls and off their CPUs, and who ended each wait.
//!
//! `pairs` and `switches` make spans from events, and `attribution` adds the lock and the waker of
//! each. `spans` combines those three and applies the filter, with `slow_tail` for lengths.
//! `nesting`, `idle`, `wakeups` and `wait_counter` turn spans into what a report counts.

mod attribution;
pub(crate) mod idle;
pub(crate) mod nesting;
mod pairs;
mod short_waits;
pub(crate) mod slow_tail;
pub(crate) mod spans;
mod switches;
pub(crate) mod wait_counter;
pub(crate) mod wakeups;
