//! The commands that make no report: packing, the cache of binaries, symbolising, and the manuals.

pub(super) mod cache;
pub(super) mod manual;
pub(super) mod pack;
pub(super) mod symbolize;
