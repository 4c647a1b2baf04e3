//! The reports on what a program waited for: its critical path, its locks and its processes.

pub(crate) mod critical;
pub(crate) mod locks;
pub(crate) mod processes;
