//! An event as it is written. Writers differ on which values are strings and which numbers, so each
//! stays text until it is needed.

use std::borrow::Cow;

use serde_json::value::RawValue;

use crate::model::parse_decimal;

/// The text of a JSON value, not yet parsed.
#[derive(Clone, Copy, Default, Debug, PartialEq)]
pub struct RawJson<'a>(pub &'a str);

impl<'de: 'a, 'a> serde::Deserialize<'de> for RawJson<'a> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Option::<&RawValue>::deserialize(deserializer)?.map_or(Self(""), Self::from))
    }
}

/// One trace event. The fields have the format's own names.
#[derive(Default, Debug, PartialEq, serde::Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct ChromeEvent<'a> {
    pub name: RawJson<'a>,
    pub cat: RawJson<'a>,
    /// The phase, which is the type of the event: `X` for a complete span, `B` and `E` for the
    /// edges of one, and so on.
    pub ph: RawJson<'a>,
    /// The timestamp, in microseconds.
    pub ts: RawJson<'a>,
    /// The duration of a complete event in wall time, in microseconds.
    pub dur: RawJson<'a>,
    /// The duration of a complete event on the thread's CPU clock, in microseconds.
    pub tdur: RawJson<'a>,
    pub pid: RawJson<'a>,
    pub tid: RawJson<'a>,
    /// What the edges of an asynchronous span, or the chunks of a profile, have in common.
    pub id: RawJson<'a>,
    /// Another form of `id`, as `{"local": ID}` or `{"global": ID}`.
    pub id2: RawJson<'a>,
    /// A namespace that keeps equal ids apart.
    pub scope: RawJson<'a>,
    /// The event's own stack, as the key of its innermost frame in `stackFrames`.
    pub sf: RawJson<'a>,
    /// The event's own stack, as a list of names.
    pub stack: RawJson<'a>,
    pub args: RawJson<'a>,
}

impl<'a> RawJson<'a> {
    /// The value as it is written, or empty if it is absent or null.
    #[inline]
    pub fn json(self) -> &'a str {
        self.0
    }

    /// The value without its quotes, if it is a string. Escapes are not decoded.
    #[inline]
    pub fn unquoted(self) -> &'a str {
        let json = self.json();
        json.strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'))
            .unwrap_or(json)
    }

    /// A string's text, or any other value as it is written.
    #[inline]
    pub fn text(self) -> Cow<'a, str> {
        let unquoted = self.unquoted();
        if !unquoted.contains('\\') {
            return unquoted.into();
        }
        serde_json::from_str(self.json()).map_or(unquoted.into(), Cow::Owned)
    }

    /// The text of an event's name. PyTorch names a Python function after its file, without
    /// escaping. A Windows path such as `torch\nn\functional.py` is then valid JSON by chance, and
    /// would be read with a newline and a form feed that it never had.
    pub fn event_name(self, category: RawJson<'_>) -> Cow<'a, str> {
        if category.unquoted() != "python_function" || !self.json().contains('\\') {
            return self.text();
        }
        let mut json = String::new();
        let mut is_escaped = false;
        for character in self.json().chars() {
            if is_escaped && matches!(character, 'b' | 'f' | 'n' | 'r' | 't') {
                json.push('\\');
            }
            is_escaped = character == '\\' && !is_escaped;
            json.push(character);
        }
        RawJson(&json).text().into_owned().into()
    }

    /// Converts microseconds to nanoseconds. Returns `None` unless the value is a number that is
    /// not negative.
    #[inline]
    pub fn nanoseconds(self) -> Option<u64> {
        let digits = self.unquoted();
        let point = digits.bytes().position(|byte| byte == b'.');
        let (whole, fraction) =
            point.map_or((digits, "0"), |at| (&digits[..at], &digits[at + 1..]));
        let plain = || {
            let scale = *[100, 10, 1].get(fraction.len().checked_sub(1)?)?;
            whole
                .parse::<u64>()
                .ok()?
                .checked_mul(1000)?
                .checked_add(fraction.parse::<u64>().ok()? * scale)
        };
        plain().or_else(|| parse_decimal(digits, 1000)?.try_into().ok())
    }
}

impl<'a> From<&'a RawValue> for RawJson<'a> {
    fn from(value: &'a RawValue) -> Self {
        Self(value.get())
    }
}
