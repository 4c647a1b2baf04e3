//! Parses JSON that is small enough to hold in memory at once.

use super::stream::JsonStream;
use crate::diagnostics::{Error, Result};
use crate::input::io::source::ByteWindow;

/// Parses `text` with serde. An error gives the line and column.
pub fn parse<'a, T: serde::Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        let fault = if error.is_eof() {
            "truncated"
        } else {
            "malformed"
        };
        Error::input(format!("{fault} JSON")).caused_by(error)
    })
}

/// The rest of `source`, with U+FFFD for whatever is not UTF-8.
pub fn text(source: &mut ByteWindow) -> Result<String> {
    JsonStream::new(source).into_text()
}
