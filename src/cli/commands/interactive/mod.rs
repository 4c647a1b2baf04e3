//! The commands that start an interactive front end: the explorer, and the HTML page.

pub(super) mod explore;
pub(super) mod report;
