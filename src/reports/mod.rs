//! The data of each report, computed from a `Recording` or a `Profile`. Nothing here prints:
//! `render` and `ui` turn these values into text, JSON, CSV or pages.
//!
//! A report is built by its own constructor, such as `LockReport::new(recording, view)`, or by a
//! free function, such as `top::functions(profile, samples, relation)`. Throughout, a "row" is the
//! `EntryId` under which a table lists a frame, and a `u32` sample is an index into the profile's
//! samples.

pub(crate) mod annotate;
pub(crate) mod call_graph;
pub(crate) mod choices;
pub(crate) mod diff;
#[cfg(feature = "parquet")]
pub(crate) mod fleet;
pub(crate) mod folded;
pub(crate) mod heap;
pub(crate) mod listing;
pub(crate) mod overview;
pub(crate) mod own_code;
pub(crate) mod pack;
pub(crate) mod page;
pub(crate) mod side_by_side;
pub(crate) mod summary;
pub(crate) mod top;
pub(crate) mod tree_outline;
pub(crate) mod waits;
