//! Reports on waiting: contended locks, the critical path, and the tree of processes.

pub(crate) mod commands;
pub(crate) mod critical_digest;
pub(crate) mod critical_path;
pub(crate) mod locks;
pub(crate) mod processes;
pub(crate) mod sites;
