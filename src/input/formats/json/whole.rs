//! JSON that is parsed at once.

use super::stream::Stream;
use crate::diagnostics::{Error, Result};
use crate::input::io::source::ByteWindow;

/// The error gives the line and column.
pub fn parse<'a, T: serde::Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        Error::input(format!(
            "{} JSON: {error}",
            if error.is_eof() {
                "truncated"
            } else {
                "malformed"
            }
        ))
    })
}

/// The rest of `source`, with U+FFFD for whatever is not UTF-8.
pub fn text(source: &mut ByteWindow) -> Result<String> {
    Stream::new(source).into_text()
}
