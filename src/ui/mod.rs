//! The interactive front ends: the terminal explorer and the HTML page.

pub(crate) mod command_line;
#[cfg(feature = "explore")]
pub(crate) mod explore;
pub(crate) mod html;
