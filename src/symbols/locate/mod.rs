//! Finds the binary and the debug data of a module: on this machine, in a cache, in a pack or on a
//! server.

pub(crate) mod binary;
pub(crate) mod cache;
pub(crate) mod debuginfod;
pub(crate) mod gather;
pub(crate) mod locator;
pub(crate) mod pdb_search;
pub(crate) mod search;
