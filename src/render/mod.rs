//! Turns reports into bytes: text, JSON, CSV, SVG and other tools' formats. Nothing here decides
//! what is counted, which is the job of `reports`.
//!
//! Each report has a module with a function for each of its formats. They share these:
//!
//! - `text` formats names, numbers and colours, and `text_table` lays out tables for people.
//! - `table` writes CSV and the rows of JSON from one declaration of a report's columns.
//! - `envelope` writes the JSON object around those rows, with the weight and the warnings.
//!
//! Names come from inputs and cannot be trusted, so every format escapes them in its own way.

pub(crate) mod abbreviations;
pub(crate) mod annotate;
pub(crate) mod command_line;
pub(crate) mod diff;
mod envelope;
pub(crate) mod export;
pub(crate) mod flame;
mod heap;
mod json;
mod killed;
pub(crate) mod listing;
mod network;
pub(crate) mod overview;
pub(crate) mod side_by_side;
pub(crate) mod summary;
pub(crate) mod svg;
mod table;
pub(crate) mod text;
mod text_table;
mod time_account;
pub(crate) mod top;
pub(crate) mod tree;
mod waits;
pub(crate) mod weight_words;

pub(crate) use heap::{leaks, memory, resident};
pub(crate) use json::object;
pub(crate) use network::pcap;
pub(crate) use waits::{critical, locks, processes};

/// The output formats that most reports have.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Syntax {
    #[default]
    Text,
    Json,
    Csv,
}
