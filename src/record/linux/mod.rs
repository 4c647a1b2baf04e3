//! What every sampler on Linux needs: the target processes, `/proc`, the clock, and what the
//! command inherits.

pub(crate) mod clock;
pub(crate) mod helper_files;
pub(crate) mod inherited;
pub(crate) mod procfs;
pub(crate) mod pss;
pub(crate) mod registers;
pub(crate) mod rss;
pub(crate) mod runtimes;
pub(crate) mod target;
