//! A fast parser for the simple JSON that nearly all events are written in, at several times
//! serde's speed. It accepts objects, strings without escapes, and numbers without a sign or an
//! exponent. Anything else, including malformed text, is left to serde.

use super::raw_event::{ChromeEvent, RawJson};
use crate::input::formats::json::stream::ParsedJson;

/// Arguments that nest more deeply than this are left to serde.
const MAX_NESTING: usize = 3;

/// Parses the event that `text` starts with, or returns `None` to leave it to serde.
#[inline]
pub fn event(text: &str) -> Option<ParsedJson<ChromeEvent<'_>>> {
    let mut event = ChromeEvent::default();
    let mut cursor = FastPathCursor { text, at: 0 };
    cursor.object(0, |key, value| {
        let field = match key.as_bytes() {
            b"name" => &mut event.name,
            b"cat" => &mut event.cat,
            b"ph" => &mut event.ph,
            b"ts" => &mut event.ts,
            b"dur" => &mut event.dur,
            b"tdur" => &mut event.tdur,
            b"pid" => &mut event.pid,
            b"tid" => &mut event.tid,
            b"id" => &mut event.id,
            b"id2" => &mut event.id2,
            b"scope" => &mut event.scope,
            b"sf" => &mut event.sf,
            b"stack" => &mut event.stack,
            b"args" => &mut event.args,
            _ => return Some(()),
        };
        // A repeated key is left to serde, which refuses it.
        std::mem::replace(field, RawJson(value))
            .0
            .is_empty()
            .then_some(())
    })?;
    Some(ParsedJson {
        value: event,
        length: cursor.at,
    })
}

/// A position in the text of an event. Each method returns `None` if the text is not simple.
struct FastPathCursor<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> FastPathCursor<'a> {
    #[inline(always)]
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// Steps over `wanted`, and over a space after it.
    #[inline(always)]
    fn skip_punctuation(&mut self, wanted: u8) -> Option<()> {
        (self.peek()? == wanted).then_some(())?;
        self.at += 1;
        self.at += usize::from(self.peek()? == b' ');
        Some(())
    }

    /// Gives `take` each key, without its quotes, and the text of its value.
    #[inline(always)]
    fn object(
        &mut self,
        level: usize,
        mut take: impl FnMut(&'a str, &'a str) -> Option<()>,
    ) -> Option<()> {
        self.skip_punctuation(b'{')?;
        let mut is_first = true;
        while self.peek()? != b'}' {
            if !std::mem::take(&mut is_first) {
                self.skip_punctuation(b',')?;
            }
            let key = self.string()?;
            self.skip_punctuation(b':')?;
            let start = self.at;
            match self.peek()? {
                b'"' => self.string().map(drop),
                b'{' if level < MAX_NESTING => self.skip_object(level + 1),
                _ => self.skip_number(),
            }?;
            take(key, self.text.get(start..self.at)?)?;
        }
        self.at += 1;
        Some(())
    }

    fn skip_object(&mut self, level: usize) -> Option<()> {
        self.object(level, |_, _| Some(()))
    }

    /// Reads a string that has no escapes, and returns it without its quotes.
    #[inline(always)]
    fn string(&mut self) -> Option<&'a str> {
        (self.peek()? == b'"').then_some(())?;
        let start = self.at + 1;
        let length = self.text.as_bytes()[start..]
            .iter()
            .position(|&byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
        self.at = start + length;
        (self.peek()? == b'"').then_some(())?;
        self.at += 1;
        self.text.get(start..start + length)
    }

    /// Steps over a number that has no sign and no exponent.
    #[inline(always)]
    fn skip_number(&mut self) -> Option<()> {
        let starts_with_zero = self.peek()? == b'0';
        let digits = self.skip_digits()?;
        if self.peek()? == b'.' {
            self.at += 1;
            self.skip_digits()?;
        }
        (digits == 1 || !starts_with_zero).then_some(())
    }

    #[inline(always)]
    fn skip_digits(&mut self) -> Option<usize> {
        let count = self.text.as_bytes()[self.at..]
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        self.at += count;
        (count > 0).then_some(count)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_fast_path_agrees_with_serde_wherever_it_accepts() {
        let whole = r#"{"ts": 10.5,"tid":0,"name":"é b","x":7,"args":{"a":{},"b": "c"},"id":"1"}"#;
        assert_eq!(
            super::event(whole).unwrap().value.args.0,
            r#"{"a":{},"b": "c"}"#
        );
        for (at, old) in whole.char_indices() {
            for new in [
                "",
                " ",
                "\"",
                "\\",
                "\n",
                "{",
                "}",
                ",",
                ":",
                ".",
                "0",
                "e",
                "-",
                r#","ts":1"#,
            ] {
                for rest in [&whole[at..], &whole[at + old.len_utf8()..]] {
                    let text = format!("{}{new}{rest}", &whole[..at]);
                    if let Some(plain) = super::event(&text) {
                        assert_eq!(
                            serde_json::from_str(&text[..plain.length]).ok(),
                            Some(plain.value),
                            "{text}"
                        );
                    }
                }
            }
        }
    }
}
