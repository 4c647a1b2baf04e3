//! Time that threads spent in calls and off their CPUs, and who ended each wait.

pub(crate) mod attribution;
pub(crate) mod idle;
pub(crate) mod links;
pub(crate) mod nesting;
pub(crate) mod pairs;
pub(crate) mod slow_tail;
pub(crate) mod spans;
mod switches;
pub(crate) mod wakeups;
