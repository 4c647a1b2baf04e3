//! JSON that is parsed at once.

use crate::input::source::Source;
use crate::model::{Error, Result};

/// The error gives the line and column.
pub fn parse<'a, T: serde::Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        Error::input(format!("{} JSON: {error}", if error.is_eof() { "truncated" } else { "malformed" }))
    })
}

/// The rest of `source`, with U+FFFD for whatever is not UTF-8.
pub fn text(source: &mut Source) -> Result<String> {
    Ok(String::from_utf8(source.whole()?)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}
