//! One module for each question that can be asked of a recording or a profile.

pub(crate) mod annotate;
pub(crate) mod call_graph;
pub(crate) mod choices;
pub(crate) mod diff;
pub(crate) mod folded;
pub(crate) mod heap;
pub(crate) mod listing;
pub(crate) mod overview;
pub(crate) mod pack;
pub(crate) mod page;
pub(crate) mod side_by_side;
pub(crate) mod summary;
pub(crate) mod top;
pub(crate) mod waits;
