//! What every sampler on Linux needs: the target processes, `/proc`, the clock, and what the
//! command inherits.

mod cgroup;
pub(crate) mod clock;
mod cpu_counters;
mod deadlock;
mod endings;
pub(crate) mod helper_files;
pub(crate) mod inherited;
pub(crate) mod monitor;
pub(crate) mod payload;
pub(crate) mod procfs;
pub(crate) mod pss;
pub(crate) mod registers;
pub(crate) mod rss;
pub(crate) mod runtimes;
pub(crate) mod sleeper;
pub(crate) mod system_call;
pub(crate) mod target;
