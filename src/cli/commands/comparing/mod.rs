//! The commands that say what changed between two sides.

pub(super) mod compare;
pub(super) mod diff;
mod runs;
