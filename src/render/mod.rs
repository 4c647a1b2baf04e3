//! From profiles to bytes: text, JSON, CSV, SVG, HTML and other tools' formats. Nothing here decides what is counted.

pub(crate) mod annotate;
pub(crate) mod critical;
pub(crate) mod diff;
pub(crate) mod export;
pub(crate) mod flame;
pub(crate) mod listing;
pub(crate) mod locks;
pub(crate) mod memory;
pub(crate) mod overview;
mod packet;
pub(crate) mod pcap;
pub(crate) mod processes;
pub(crate) mod side_by_side;
pub(crate) mod summary;
pub(crate) mod svg;
pub(crate) mod text;
pub(crate) mod top;
pub(crate) mod tree;

use std::io::Write;

use crate::diagnostics::{Gap, Result, Warning};

/// The forms that most reports have.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Syntax {
    #[default]
    Text,
    Json,
    Csv,
}

/// Writes `value` as JSON on one line.
fn write_json(out: &mut dyn Write, value: &impl serde::Serialize) -> Result<()> {
    serde_json::to_writer(&mut *out, value).map_err(std::io::Error::from)?;
    Ok(writeln!(out)?)
}

/// What each warning is about, in the same order, for a program to go by.
fn kinds_of(warnings: &[Warning]) -> Vec<&'static str> {
    warnings.iter().map(Warning::kind).collect()
}

/// The parts of the program that are missing from the inputs, with the values that the recorder stored of each.
fn not_seen(warnings: &[Warning]) -> Vec<impl serde::Serialize> {
    #[derive(serde::Serialize)]
    struct Missing<'a> {
        kind: &'static str,
        message: &'a str,
        #[serde(flatten)]
        gap: Option<&'a Gap>,
    }
    let missing = warnings.iter().filter(|warning| warning.scope().is_some());
    missing
        .map(|warning| Missing {
            kind: warning.kind(),
            message: warning.message(),
            gap: warning.gap(),
        })
        .collect()
}

/// A JSON list that is written as its items are made, and so is never in memory whole.
struct Streamed<I>(std::cell::RefCell<I>);

fn streamed<I: Iterator>(items: I) -> Streamed<I> {
    Streamed(items.into())
}

impl<I: Iterator<Item: serde::Serialize>> serde::Serialize for Streamed<I> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&mut *self.0.borrow_mut())
    }
}

/// A JSON object whose keys keep their order and whose values keep their types, exact numbers included.
macro_rules! object {
    ($($key:ident: $value:expr),* $(,)?) => {{
        // Each field's type parameter borrows the field's name, and other tools' formats choose the keys.
        #[allow(non_camel_case_types, non_snake_case)]
        mod shape {
            #[derive(serde::Serialize)]
            pub struct Object<$($key),*> { $(pub $key: $key),* }
        }
        shape::Object { $($key: $value),* }
    }};
}
pub(crate) use object;
