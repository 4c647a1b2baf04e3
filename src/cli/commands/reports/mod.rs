//! The commands that print or export a report on a recording.

pub(super) mod annotate;
pub(super) mod convert;
pub(super) mod flame;
pub(super) mod list;
pub(super) mod memory;
pub(super) mod overview;
pub(super) mod prof;
pub(super) mod pruning;
pub(super) mod summary;
pub(super) mod top;
pub(super) mod waits;
