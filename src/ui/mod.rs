//! The interactive front ends, which are the terminal explorer and the HTML page, and the
//! conversion between a view and its command-line flags, which they share with the commands.

#[cfg(feature = "explore")]
pub(crate) mod explore;
pub(crate) mod flags;
pub(crate) mod html;
