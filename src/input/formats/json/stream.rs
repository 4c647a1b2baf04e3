//! Walks JSON that is too large or too deep to parse at once. The caller steps through the outer
//! objects and arrays, and serde parses each value inside them.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::diagnostics::{Error, Result};
use crate::input::io::source::ByteWindow;
use crate::model::limits;

/// How many bytes are decoded as UTF-8 at a time.
const REFILL_BYTES: usize = 256 << 10;
/// How far a refill can go past the length that was wanted, since each invalid byte becomes three.
const OVERSHOOT_BYTES: usize = 3 * REFILL_BYTES;

/// A position in a JSON input, of which only a window is in memory.
///
/// To read an object, call `expect(b'{')`, and then `next_key` until it returns `None`, consuming
/// one value after each key. For an array, use `list`, or `expect(b'[')` and `has_element`.
pub struct JsonStream<'s> {
    source: &'s mut ByteWindow,
    /// The window: input that has been decoded as UTF-8.
    text: String,
    /// How much of `text` has been parsed.
    at: usize,
    has_failed: bool,
}

/// The text from the start of a value to the end of the window, which may come before the end of
/// the value.
#[derive(Clone, Copy)]
pub struct UnreadJson<'t> {
    text: &'t str,
    /// Whether the input ends where `text` does.
    is_last: bool,
}

/// Why a value was not parsed.
pub enum ParseMiss {
    /// The window ends inside the value.
    NeedsMore,
    Malformed(serde_json::Error),
    /// It is not valid JSON, but may be repaired once more of it has been read.
    MalformedUnlessMore(serde_json::Error),
}

/// A value, and the number of bytes of text that it was parsed from.
pub struct ParsedJson<T> {
    pub value: T,
    pub length: usize,
}

impl<T> ParsedJson<T> {
    #[inline]
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> ParsedJson<U> {
        ParsedJson {
            value: convert(self.value),
            length: self.length,
        }
    }
}

impl<'t> UnreadJson<'t> {
    pub fn text(self) -> &'t str {
        self.text
    }

    /// Parses the value that the text starts with, using serde.
    #[inline]
    pub fn parse<T: Deserialize<'t>>(self) -> Result<ParsedJson<T>, ParseMiss> {
        let mut values = serde_json::Deserializer::from_str(self.text).into_iter();
        match values.next() {
            // A number that reaches the end may go on.
            Some(Ok(value)) if self.is_last || values.byte_offset() < self.text.len() => {
                Ok(ParsedJson {
                    value,
                    length: values.byte_offset(),
                })
            }
            Some(Err(error)) if !error.is_eof() && !self.ends_in_number(&error) => {
                Err(ParseMiss::Malformed(error))
            }
            _ => Err(ParseMiss::NeedsMore),
        }
    }

    /// Whether `error` only means that the window ends inside a number. When serde skips a number
    /// that ends after its sign or its point, it calls it invalid rather than truncated.
    #[cold]
    fn ends_in_number(self, error: &serde_json::Error) -> bool {
        self.text.ends_with(['-', '+', '.', 'e', 'E'])
            && error_offset(self.text, error) + 1 >= self.text.len()
    }
}

/// The offset in `text` of an error in it.
fn error_offset(text: &str, error: &serde_json::Error) -> usize {
    let lines_before: usize = text
        .split_inclusive('\n')
        .take(error.line().saturating_sub(1))
        .map(str::len)
        .sum();
    lines_before + error.column().saturating_sub(1)
}

/// The key of an object's entry.
#[derive(Deserialize)]
struct JsonKey<'t>(#[serde(borrow)] Cow<'t, str>);

impl<'s> JsonStream<'s> {
    pub fn new(source: &'s mut ByteWindow) -> Self {
        Self {
            source,
            text: String::new(),
            at: 0,
            has_failed: false,
        }
    }

    /// How far the input has been parsed.
    pub fn offset(&self) -> u64 {
        self.source
            .offset()
            .saturating_sub((self.text.len() - self.at) as u64)
    }

    /// Adds about `count` bytes to the text that is left to parse. Returns false if there are no
    /// more.
    fn refill(&mut self, count: usize) -> bool {
        self.text.drain(..std::mem::take(&mut self.at));
        let before = self.text.len();
        while self.text.len() < before + count {
            let window = self.source.peek(8);
            let window = &window[..window.len().min(REFILL_BYTES)];
            // Leave a character that is not ASCII for the next window, where it may continue.
            let continuation = window
                .iter()
                .rev()
                .take(3)
                .take_while(|&&byte| byte & 0xc0 == 0x80)
                .count();
            let is_ascii_end = window.last().is_none_or(u8::is_ascii);
            let length = if window.len() < 8 || is_ascii_end {
                window.len()
            } else {
                window.len() - continuation - 1
            };
            if length == 0 {
                break;
            }
            match std::str::from_utf8(&window[..length]) {
                Ok(text) => self.text.push_str(text),
                Err(_) => self
                    .text
                    .push_str(&String::from_utf8_lossy(&window[..length])),
            }
            self.source.consume(length);
        }
        self.text.len() > before
    }

    /// Doubles the text of a value that has not ended yet, up to the limit. Returns false if there
    /// is no more.
    #[cold]
    fn extend_value(&mut self) -> Result<bool> {
        self.text.drain(..std::mem::take(&mut self.at));
        let length = self.text.len();
        if length > limits::MAX_WHOLE_FILE_BYTES {
            let (offset, limit) = (self.offset(), limits::MAX_WHOLE_FILE_BYTES >> 20);
            return Err(Error::input(format!(
                "the JSON value at offset {offset} is longer than the limit of {limit} MiB"
            )));
        }
        let count = length
            .max(REFILL_BYTES)
            .min(limits::MAX_WHOLE_FILE_BYTES + 1 - length);
        // Left to itself, the string would double past the limit.
        self.text.reserve_exact(count + OVERSHOOT_BYTES);
        Ok(self.refill(count))
    }

    /// All of the input, as the text of one value.
    pub fn into_text(mut self) -> Result<String> {
        while self.extend_value()? {}
        self.text.shrink_to_fit();
        // Nothing is left, but this fails if the input ended early.
        self.source.whole().map(|_| self.text)
    }

    /// The next byte that is not white space, or `None` at the end of the input.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match self.text.as_bytes().get(self.at) {
                Some(byte) if byte.is_ascii_whitespace() => self.at += 1,
                Some(&byte) => return Some(byte),
                None => {
                    if !self.refill(REFILL_BYTES) {
                        return None;
                    }
                }
            }
        }
    }

    #[inline]
    fn skip_byte(&mut self, wanted: u8) -> bool {
        let is_there = self.peek() == Some(wanted);
        self.at += usize::from(is_there);
        is_there
    }

    /// Steps over a bracket or a colon.
    pub fn expect(&mut self, wanted: u8) -> Result<()> {
        match self.peek() {
            _ if self.skip_byte(wanted) => Ok(()),
            Some(_) => Err(self.malformed(0, format_args!("expected `{}`", char::from(wanted)))),
            None => Err(self.truncated()),
        }
    }

    /// Whether the array that is open has another element. If not, steps out of it.
    #[inline]
    pub fn has_element(&mut self) -> Result<bool> {
        self.has_more(b']')
    }

    /// Steps through an array, and keeps what `take` makes of each element.
    pub fn list<T>(&mut self, mut take: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut list = Vec::new();
        self.expect(b'[')?;
        while self.has_element()? {
            list.push(take(self)?);
        }
        Ok(list)
    }

    /// Whether nothing but a comma is left of the input.
    #[inline]
    pub fn ends_after_comma(&mut self) -> bool {
        self.skip_byte(b',');
        self.peek().is_none()
    }

    #[inline]
    fn has_more(&mut self, closer: u8) -> Result<bool> {
        self.skip_byte(b',');
        if self.peek().is_none() {
            return Err(self.truncated());
        }
        Ok(!self.skip_byte(closer))
    }

    /// The next key of the object that is open, after which comes its value. If there is none,
    /// steps out of the object.
    pub fn next_key(&mut self) -> Result<Option<String>> {
        if !self.has_more(b'}')? {
            return Ok(None);
        }
        let key = self.parse_value_with(|unread| {
            let ParsedJson {
                value: JsonKey(key),
                length,
            } = unread.parse()?;
            Ok(ParsedJson {
                value: key.into_owned(),
                length,
            })
        })?;
        self.expect(b':')?;
        Ok(Some(key))
    }

    /// Consumes the next value, which `take` parses and may borrow from. If `take` needs more text,
    /// it is called again with a longer window.
    #[inline]
    pub fn parse_value_with<T>(
        &mut self,
        mut take: impl FnMut(UnreadJson<'_>) -> Result<ParsedJson<T>, ParseMiss>,
    ) -> Result<T> {
        let mut is_last = false;
        loop {
            let text = &self.text[self.at..];
            match take(UnreadJson { text, is_last }) {
                Ok(ParsedJson { value, length }) => {
                    self.at += length;
                    return Ok(value);
                }
                Err(ParseMiss::NeedsMore | ParseMiss::MalformedUnlessMore(_)) if !is_last => {
                    is_last = !self.extend_value()?
                }
                Err(ParseMiss::NeedsMore) => return Err(self.truncated()),
                Err(ParseMiss::Malformed(error) | ParseMiss::MalformedUnlessMore(error)) => {
                    // serde counts lines and columns from the start of the value.
                    let message = error.to_string();
                    let cause = message
                        .rsplit_once(" at line ")
                        .map_or(&*message, |(cause, _)| cause);
                    let distance = error_offset(text, &error);
                    return Err(self.malformed(distance, cause));
                }
            }
        }
    }

    /// Consumes the next value, and parses it with serde.
    pub fn value<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.parse_value_with(|unread| unread.parse())
    }

    pub fn skip_value(&mut self) -> Result<()> {
        self.value::<IgnoredAny>().map(drop)
    }

    /// Refuses anything after the JSON, such as a second file that was joined to it.
    pub fn expect_end(&mut self) -> Result<()> {
        match self.peek() {
            Some(_) => Err(self.malformed(0, "more text follows its end")),
            None => Ok(()),
        }
    }

    /// Whether the JSON itself was found to be truncated or malformed, rather than over a limit.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// The error for malformed JSON at `distance` bytes past the current position.
    fn malformed(&mut self, distance: usize, cause: impl std::fmt::Display) -> Error {
        self.has_failed = true;
        Error::input(format!(
            "malformed JSON at offset {}: {cause}",
            self.offset() + distance as u64
        ))
    }

    fn truncated(&mut self) -> Error {
        self.has_failed = true;
        let end = self.source.offset();
        Error::input(self.source.damage().map_or_else(
            || format!("truncated JSON: it ends at offset {end}"),
            str::to_owned,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_never_taken_for_complete_or_malformed_when_the_window_cuts_it() {
        for value in [
            "-12.5e+3",
            r#"{"a": [1.5, -2E-1, true, null], "b": "x\u00e9\"y"}"#,
        ] {
            let text = format!("{value},");
            let parse = |end| {
                UnreadJson {
                    text: &text[..end],
                    is_last: false,
                }
                .parse::<IgnoredAny>()
            };
            for end in 0..text.len() {
                assert!(
                    matches!(parse(end), Err(ParseMiss::NeedsMore)),
                    "{}",
                    &text[..end]
                );
            }
            assert!(parse(text.len()).is_ok_and(|parsed| parsed.length == value.len()));
        }
    }

    #[test]
    fn characters_survive_the_boundaries_between_refills() {
        for padding in 0..4 {
            let text = "x".repeat(padding) + &"\u{1d11e}".repeat(REFILL_BYTES / 2);
            let mut source = ByteWindow::new(std::io::Cursor::new(format!("\"{text}\"")));
            let read: String = JsonStream::new(&mut source).value().unwrap();
            assert!(read == text, "with {padding} bytes of padding");
        }
    }
}
