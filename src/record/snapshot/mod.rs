//! Takes a [snapshot](crate::snapshot) of a running process, from outside it.
//!
//! `threads` stops the process, `memory` reads it through `/proc`, and `stopped` describes it to
//! the scan. `inherited` cuts a scan short for the fork of a large process. `command` is
//! `trace snapshot`, for a process that was never prepared, and `settled` finds a moment at which
//! the heap of such a process can be walked.

mod command;
mod inherited;
mod memory;
mod settled;
mod stopped;
mod threads;

pub use command::take;
pub use inherited::skip_shared_pages;
pub use memory::ProcessReader;
pub use settled::{SettlingProcess, while_settled};
pub use stopped::{ProcessState, images_of};
pub use threads::{ThreadState, live_thread, while_stopped};

pub use crate::snapshot::{Block, BlockOrigin, MemoryOwner, ScanProgress, ScanStage, glibc};
