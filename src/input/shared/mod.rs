//! What the readers of several formats have in common.

pub(crate) mod binary;
pub(crate) mod call_tree;
pub(crate) mod expansion;
pub(crate) mod labels;
pub(crate) mod linux;
mod linux_waits;
pub(crate) mod maps;
pub(crate) mod sums;
pub(crate) mod text;
pub(crate) mod text_fields;
pub(crate) mod timeline;
