//! Profiles that are one JSON object, told apart by their keys.

mod addresses;
mod gprof2dot;
mod host_profile;
mod v8;

pub use addresses::FORMAT as ADDRESSES;
pub use gprof2dot::FORMAT as GPROF2DOT;
pub use host_profile::FORMAT as HOST_PROFILE;
pub use v8::FORMAT as V8;

use crate::model::{Error, Result};

pub fn is_object(head: &[u8]) -> bool {
    head.trim_ascii_start()
        .strip_prefix(b"{")
        .is_some_and(|rest| matches!(rest.trim_ascii_start().first(), Some(b'"' | b'}') | None))
}

/// Whether `head` starts an object, and has `key` with a value that starts with `value`.
fn has_key(head: &[u8], key: &str, value: &str) -> bool {
    let key = format!("\"{key}\"");
    let has_value = |at: usize| {
        head[at + key.len()..]
            .trim_ascii_start()
            .strip_prefix(b":")
            .is_some_and(|rest| rest.trim_ascii_start().starts_with(value.as_bytes()))
    };
    is_object(head) && memchr::memmem::find_iter(head, &key).any(has_value)
}

/// The error gives the line and column.
pub fn parse<'a, T: serde::Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        Error::input(format!("{} JSON: {error}", if error.is_eof() { "truncated" } else { "malformed" }))
    })
}

fn text(source: &mut super::Source) -> Result<String> {
    Ok(String::from_utf8(source.whole()?)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}
