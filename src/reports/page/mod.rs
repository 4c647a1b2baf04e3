//! The data of the HTML page: every series that its reader can choose, and their stacks as trees.

pub(crate) mod serialised_tree;
pub(crate) mod series;
