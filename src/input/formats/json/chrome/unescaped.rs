//! Repairs strings that were written without escaping. PyTorch's Kineto prints names and paths
//! between quotes as they are, so its traces may hold raw backslashes, newlines, control bytes and
//! quotes. Only a value that serde has refused comes here.

use std::fmt::Write;

use serde::de::IgnoredAny;

use crate::input::formats::json::stream::{ParseMiss, ParsedJson};

/// A longer value is not repaired, which bounds the search for its end.
const MAX_REPAIRED_BYTES: usize = 1 << 20;
/// A crash leaves whole blocks of zeros in a file. Those are damage, even if they start and end
/// inside strings.
const ZEROED: &str = "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
/// The keys that can follow an event's name.
const EVENT_KEYS: [&str; 8] = ["pid", "tid", "ts", "dur", "ph", "cat", "args", "name"];

/// Where an event's name is taken to end.
#[derive(Clone, Copy, PartialEq)]
enum NameEnd {
    /// At the first quote without a backslash before it, as any other string does.
    Quote,
    /// Before the next of the [`EVENT_KEYS`], for a name that holds quotes or ends in a backslash.
    NextKey,
}

/// Why a value could not be rewritten.
enum RepairFailure {
    NeedsMore,
    Damaged,
}

/// Returns valid JSON for the value that `text` starts with. `serde_error` is why serde refused the
/// value, and is returned if its strings are not the cause.
#[cold]
pub fn repair(text: &str, serde_error: serde_json::Error) -> Result<ParsedJson<String>, ParseMiss> {
    let searched = &text[..text.floor_char_boundary(MAX_REPAIRED_BYTES)];
    for name_end in [NameEnd::Quote, NameEnd::NextKey] {
        match rewrite(searched, name_end) {
            Ok(repaired) if serde_json::from_str::<IgnoredAny>(&repaired.value).is_ok() => {
                return Ok(repaired);
            }
            Err(RepairFailure::NeedsMore) if text.len() < MAX_REPAIRED_BYTES => {
                return Err(ParseMiss::MalformedUnlessMore(serde_error));
            }
            _ => {}
        }
    }
    Err(ParseMiss::Malformed(serde_error))
}

/// Copies the value that `text` starts with, escaping the contents of each string.
fn rewrite(text: &str, name_end: NameEnd) -> Result<ParsedJson<String>, RepairFailure> {
    let mut json = String::new();
    let mut rest = text;
    let mut depth = 0usize;
    let mut is_name = false;
    loop {
        let at = rest
            .find(['"', '{', '[', '}', ']'])
            .ok_or(RepairFailure::NeedsMore)?;
        let (head, tail) = rest.split_at(at + 1);
        json.push_str(head);
        rest = tail;
        match head.as_bytes()[at] {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.checked_sub(1).ok_or(RepairFailure::Damaged)?,
            _ => {
                let is_verbatim = is_name && name_end == NameEnd::NextKey;
                let length = if is_verbatim {
                    name_length(rest)
                } else {
                    string_length(rest)
                }?;
                let content = &rest[..length];
                rest = &rest[length + 1..];
                let next = rest
                    .trim_ascii_start()
                    .chars()
                    .next()
                    .ok_or(RepairFailure::NeedsMore)?;
                if !matches!(next, ',' | ':' | '}' | ']') || content.contains(ZEROED) {
                    return Err(RepairFailure::Damaged);
                }
                is_name = depth == 1 && content == "name" && next == ':';
                push_string(&mut json, content, is_verbatim);
            }
        }
        if depth == 0 {
            return Ok(ParsedJson {
                value: json,
                length: text.len() - rest.len(),
            });
        }
    }
}

/// The length of a string's content, where `text` starts after the opening quote.
fn string_length(text: &str) -> Result<usize, RepairFailure> {
    let is_escaped = |at: usize| {
        text[..at]
            .bytes()
            .rev()
            .take_while(|&byte| byte == b'\\')
            .count()
            % 2
            == 1
    };
    memchr::memchr_iter(b'"', text.as_bytes())
        .find(|&at| !is_escaped(at))
        .ok_or(RepairFailure::NeedsMore)
}

/// The length of an event's name, taken to end before the next key. `text` starts after the opening
/// quote. The first key must follow the name directly, so that a name whose end was lost never
/// swallows the rest of its event, or the next one.
fn name_length(text: &str) -> Result<usize, RepairFailure> {
    let starts_key = |&at: &usize| {
        let is_key = |key: &&str| {
            text[at + 1..]
                .strip_prefix(key)
                .is_some_and(|rest| rest.starts_with("\":"))
        };
        EVENT_KEYS.iter().any(is_key)
    };
    let key = memchr::memchr_iter(b'"', text.as_bytes())
        .find(starts_key)
        .ok_or(RepairFailure::NeedsMore)?;
    let name = text[..key]
        .trim_ascii_end()
        .strip_suffix(',')
        .and_then(|rest| rest.strip_suffix('"'));
    name.map(str::len).ok_or(RepairFailure::Damaged)
}

/// Adds a string's content and its closing quote. One bad escape shows that its writer escapes no
/// backslash, so the `\n` of `demo\new.py` is no newline either.
fn push_string(json: &mut String, content: &str, is_verbatim: bool) {
    let has_raw_backslashes = is_verbatim || !has_valid_escapes(content);
    let mut characters = content.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\\' if characters.next_if_eq(&'"').is_some() => json.push_str("\\\""),
            '\\' if has_raw_backslashes => json.push_str("\\\\"),
            '\\' => json.extend([character].into_iter().chain(characters.next())),
            '"' | ..' ' => write!(json, "\\u{:04x}", u32::from(character)).unwrap_or_default(),
            _ => json.push(character),
        }
    }
    json.push('"');
}

fn has_valid_escapes(mut content: &str) -> bool {
    while let Some((_, escape)) = content.split_once('\\') {
        content = match escape.as_bytes() {
            [b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => &escape[1..],
            [b'u', digits @ ..]
                if digits
                    .get(..4)
                    .is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit)) =>
            {
                escape
            }
            _ => return false,
        };
    }
    true
}
