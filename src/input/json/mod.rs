//! Profiles and traces in JSON, told apart by their keys.

mod addresses;
mod chrome;
mod dhat;
mod firefox;
mod gprof2dot;
mod host_profile;
mod speedscope;
mod stream;
mod v8;
mod v8_calls;
mod v8_heap;
mod v8_nested;

pub use addresses::FORMAT as ADDRESSES;
pub use chrome::FORMAT as CHROME;
pub use dhat::{COUNTS as DHAT_COUNTS, FORMAT as DHAT};
pub use firefox::FORMAT as FIREFOX;
pub use gprof2dot::FORMAT as GPROF2DOT;
pub use host_profile::FORMAT as HOST_PROFILE;
pub use speedscope::FORMAT as SPEEDSCOPE;
pub use v8::FORMAT as V8;
pub use v8_heap::FORMAT as V8_HEAP;

use crate::model::{Error, Result};

pub fn is_object(head: &[u8]) -> bool {
    head.trim_ascii_start()
        .strip_prefix(b"{")
        .is_some_and(|rest| matches!(rest.trim_ascii_start().first(), Some(b'"' | b'}') | None))
}

pub fn is_array_of_objects(head: &[u8]) -> bool {
    head.trim_ascii_start().strip_prefix(b"[").is_some_and(is_object)
}

/// Whether `head` starts an object, and has `key` with a value that starts with `value`.
fn has_key(head: &[u8], key: &str, value: &str) -> bool {
    let key = format!("\"{key}\"");
    let has_value = |at: usize| starts_value(&head[at + key.len()..], value);
    is_object(head) && memchr::memmem::find_iter(head, &key).any(has_value)
}

/// As [`has_key`], for a key of the outermost object alone.
pub fn has_top_key(head: &[u8], key: &str, value: &str) -> bool {
    if !has_key(head, key, value) {
        return false;
    }
    let mut depth = 0usize;
    let mut rest = head;
    while let Some((&byte, after)) = rest.split_first() {
        rest = after;
        match byte {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b'"' => {
                let mut is_escaped = false;
                let is_end = |&byte: &u8| {
                    let is_end = byte == b'"' && !is_escaped;
                    is_escaped = byte == b'\\' && !is_escaped;
                    is_end
                };
                let Some(length) = rest.iter().position(is_end) else { return false };
                let is_key = depth == 1 && &rest[..length] == key.as_bytes();
                rest = &rest[length + 1..];
                if is_key && starts_value(rest, value) {
                    return true;
                }
            }
            _ => {}
        }
    }
    false
}

/// Whether what follows a key is a value that starts with `value`.
fn starts_value(after_key: &[u8], value: &str) -> bool {
    let rest = after_key.trim_ascii_start().strip_prefix(b":");
    rest.is_some_and(|rest| rest.trim_ascii_start().starts_with(value.as_bytes()))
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
