//! An event as it is written. Writers differ on which values are strings and which numbers, so each stays text until
//! it is needed.

use std::borrow::Cow;

use serde_json::value::RawValue;

use crate::model::parse_decimal;

/// A JSON value's text.
#[derive(Clone, Copy, Default, Debug, PartialEq)]
pub struct Raw<'a>(pub &'a str);

impl<'de: 'a, 'a> serde::Deserialize<'de> for Raw<'a> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Option::<&RawValue>::deserialize(deserializer)?.map_or(Self(""), Self::from))
    }
}

#[derive(Default, Debug, PartialEq, serde::Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Event<'a> {
    pub name: Raw<'a>,
    pub cat: Raw<'a>,
    /// The phase: which sort of event it is.
    pub ph: Raw<'a>,
    /// In microseconds, as are the durations on the wall's clock and on the thread's.
    pub ts: Raw<'a>,
    pub dur: Raw<'a>,
    pub tdur: Raw<'a>,
    pub pid: Raw<'a>,
    pub tid: Raw<'a>,
    pub id: Raw<'a>,
    pub id2: Raw<'a>,
    /// Keeps equal ids apart.
    pub scope: Raw<'a>,
    /// The event's own stack, as the key of its innermost frame or as a list.
    pub sf: Raw<'a>,
    pub stack: Raw<'a>,
    pub args: Raw<'a>,
}

impl<'a> Raw<'a> {
    /// Empty if the value is absent or null.
    #[inline]
    pub fn json(self) -> &'a str {
        self.0
    }

    /// Without its quotes, if it is a string, but with its escapes.
    #[inline]
    pub fn bare(self) -> &'a str {
        let json = self.json();
        json.strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'))
            .unwrap_or(json)
    }

    /// A string's text, or any other value as it is written.
    #[inline]
    pub fn text(self) -> Cow<'a, str> {
        let bare = self.bare();
        if !bare.contains('\\') {
            return bare.into();
        }
        serde_json::from_str(self.json()).map_or(bare.into(), Cow::Owned)
    }

    /// The text of an event's name. PyTorch names a Python function after its file, and a path of Windows such as
    /// `torch\nn\functional.py` is valid JSON by chance, with a newline and a form feed that it never had.
    pub fn name_in(self, category: Raw<'_>) -> Cow<'a, str> {
        if category.bare() != "python_function" || !self.json().contains('\\') {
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
        Raw(&json).text().into_owned().into()
    }

    /// Microseconds as nanoseconds. `None` unless it is a number that is not negative.
    #[inline]
    pub fn nanoseconds(self) -> Option<u64> {
        let digits = self.bare();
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

impl<'a> From<&'a RawValue> for Raw<'a> {
    fn from(value: &'a RawValue) -> Self {
        Self(value.get())
    }
}
