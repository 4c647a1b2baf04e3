//! The commands that are only for OSv: getting a guest's trace, and reading the packets in it.

pub(super) mod download;
pub(super) mod packets;
pub(super) mod trace_file;
