//! A comparison of two profiles as a table, a tree, Markdown, JSON, CSV, folded stacks or SVG.

mod flame;
mod json_csv;
mod markdown;
mod report;
mod terminal;

pub use flame::{write_folded, write_svg};
pub use json_csv::{write_csv, write_json};
pub use markdown::write_markdown;
pub use report::DiffReport;
pub use terminal::{write_table, write_tree};
