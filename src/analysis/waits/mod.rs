//! Time that threads spent in calls and off their CPUs, and who ended each wait.

mod attribution;
pub(crate) mod idle;
pub(crate) mod nesting;
mod pairs;
pub(crate) mod slow_tail;
pub(crate) mod spans;
mod switches;
pub(crate) mod wait_counter;
pub(crate) mod wakeups;
