//! Comparisons as a table, Markdown, a tree, JSON, CSV, two-column folded text and SVG.

mod data;
mod flame;
mod markdown;
mod report;
mod terminal;

pub use data::{write_csv, write_json_changes};
pub use flame::{write_folded, write_svg};
pub use markdown::write_markdown;
pub use report::Report;
pub use terminal::{write_table, write_tree};
