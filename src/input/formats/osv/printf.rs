//! Prints a tracepoint's arguments by its printf-style format. As with Python's `%` operator, the
//! argument's type decides the value, and the conversion only its style.

use nom::bytes::complete::{take_while, take_while_m_n};
use nom::character::complete::{char, one_of};
use nom::combinator::opt;
use nom::sequence::preceded;
use nom::{IResult, Parser};

use crate::model::FieldValue;

/// One conversion, such as `%-8.3f`.
#[derive(Debug)]
struct PrintfConversion {
    flags: String,
    width: usize,
    precision: Option<usize>,
    /// The conversion's letter.
    style: char,
}

/// A parsed format.
#[derive(Debug)]
pub struct PrintfTemplate {
    /// Each conversion, with the literal text before it.
    pieces: Vec<(String, PrintfConversion)>,
    /// The literal text after the last conversion.
    tail: String,
}

fn conversion(input: &str) -> IResult<&str, PrintfConversion> {
    // Three digits keep a format from asking for gigabytes of padding.
    let number = || {
        take_while_m_n(0, 3, |c: char| c.is_ascii_digit())
            .map(|digits: &str| digits.parse().unwrap_or(0))
    };
    let flags = take_while(|c| "#0- +".contains(c));
    let length = take_while(|c| "hlLzjt".contains(c));
    (
        char('%'),
        flags,
        number(),
        opt(preceded(char('.'), number())),
        length,
        one_of("diuoxXeEfFgGcsrp"),
    )
        .map(|(_, flags, width, precision, _, style)| PrintfConversion {
            flags: str::to_owned(flags),
            width,
            precision,
            style,
        })
        .parse(input)
}

impl PrintfTemplate {
    /// Parses `format`. Whatever is not a valid conversion stays as literal text.
    pub fn parse(mut format: &str) -> Self {
        let mut pieces = Vec::new();
        let mut text = String::new();
        while let Some(letter) = format.chars().next() {
            if let Ok((rest, found)) = conversion(format) {
                pieces.push((std::mem::take(&mut text), found));
                format = rest;
            } else {
                text.push(letter);
                format = format
                    .strip_prefix("%%")
                    .unwrap_or(&format[letter.len_utf8()..]);
            }
        }
        Self { pieces, tail: text }
    }

    /// The word that introduces an argument: `len` in `len=%d`.
    pub fn label(&self, index: usize) -> Option<&str> {
        let before = self
            .pieces
            .get(index)?
            .0
            .trim_end_matches("0x")
            .trim_end_matches(['=', ':', ' ', '"', '\'']);
        before
            .rsplit(|c: char| !c.is_alphanumeric() && c != '_')
            .next()
            .filter(|word| !word.is_empty())
    }

    /// Prints `values` by the format. Those that have no conversion follow the text, so that none
    /// is lost.
    pub fn fill(&self, values: &[FieldValue<'_>]) -> String {
        let mut out = String::new();
        let mut values = values.iter();
        for (text, conversion) in &self.pieces {
            out.push_str(text);
            out.push_str(
                &values
                    .next()
                    .map_or_else(|| "?".to_owned(), |value| conversion.apply(value)),
            );
        }
        out.push_str(&self.tail);
        values.fold(out, |out, value| format!("{out} {value}"))
    }
}

impl PrintfConversion {
    fn apply(&self, value: &FieldValue<'_>) -> String {
        let float = if let FieldValue::Float(float) = *value {
            Some(float)
        } else {
            None
        };
        let whole = value.as_int().or(float.map(|float| float as i128));
        match (self.style, whole) {
            ('p', Some(whole)) => format!("0x{:016x}", whole as u64),
            ('d' | 'i' | 'u' | 'o' | 'x' | 'X', Some(whole)) => self.integer(whole),
            ('e' | 'E' | 'f' | 'F' | 'g' | 'G', Some(whole)) => {
                self.real(float.unwrap_or(whole as f64))
            }
            ('c', Some(code)) => self.pad(
                char::from_u32(code as u32)
                    .unwrap_or('\u{fffd}')
                    .to_string(),
            ),
            _ => self.pad(
                value
                    .to_string()
                    .chars()
                    .take(self.precision.unwrap_or(usize::MAX))
                    .collect(),
            ),
        }
    }

    fn integer(&self, value: i128) -> String {
        let size = value.unsigned_abs();
        let least = self.precision.unwrap_or(0);
        let (prefix, digits) = match self.style {
            'o' => ("0o", format!("{size:0least$o}")),
            'x' => ("0x", format!("{size:0least$x}")),
            'X' => ("0X", format!("{size:0least$X}")),
            _ => ("", format!("{size:0least$}")),
        };
        self.signed(
            value < 0,
            if self.flags.contains('#') { prefix } else { "" },
            &digits,
        )
    }

    fn real(&self, value: f64) -> String {
        let size = value.abs();
        let precision = self.precision.unwrap_or(6);
        let scientific = |decimals: usize| {
            let text = format!("{size:.decimals$e}");
            let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
            (mantissa.to_owned(), exponent.parse::<i32>().unwrap_or(0))
        };
        let trim = |text: &str| {
            if text.contains('.') {
                text.trim_end_matches('0').trim_end_matches('.')
            } else {
                text
            }
            .to_owned()
        };
        let digits = match self.style.to_ascii_lowercase() {
            _ if !size.is_finite() => size.to_string().to_lowercase(),
            'f' => format!("{size:.precision$}"),
            'e' => {
                let (mantissa, exponent) = scientific(precision);
                format!("{mantissa}e{exponent:+03}")
            }
            _ => {
                let significant = precision.max(1) as i32;
                let (mantissa, exponent) = scientific(significant as usize - 1);
                if (-4..significant).contains(&exponent) {
                    trim(&format!("{size:.*}", (significant - 1 - exponent) as usize))
                } else {
                    format!("{}e{exponent:+03}", trim(&mantissa))
                }
            }
        };
        let digits = if self.style.is_ascii_uppercase() {
            digits.to_uppercase()
        } else {
            digits
        };
        self.signed(value.is_sign_negative() && !value.is_nan(), "", &digits)
    }

    /// Puts a sign and a base's `prefix` before `digits`, and pads the number to the width.
    fn signed(&self, negative: bool, prefix: &str, digits: &str) -> String {
        let sign = if negative {
            "-"
        } else {
            ["+", " "]
                .into_iter()
                .find(|s| self.flags.contains(s))
                .unwrap_or("")
        };
        let zero_filled = self.flags.contains('0') && !self.flags.contains('-');
        let least = if zero_filled {
            self.width.saturating_sub(sign.len() + prefix.len())
        } else {
            0
        };
        self.pad(format!("{sign}{prefix}{digits:0>least$}"))
    }

    fn pad(&self, text: String) -> String {
        match self.width {
            0 => text,
            width if self.flags.contains('-') => format!("{text:<width$}"),
            width => format!("{text:>width$}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conversions_match_python() {
        let cases = [
            ("%x", FieldValue::Int(-1), "-1"),
            ("%#06x", FieldValue::Int(255), "0x00ff"),
            ("%0o", FieldValue::Int(8), "10"),
            ("%-4d|", FieldValue::Int(7), "7   |"),
            ("%s", FieldValue::Bool(true), "True"),
            ("%g", FieldValue::Float(1234567.0), "1.23457e+06"),
            ("%g", FieldValue::Float(0.0001), "0.0001"),
            ("%.2f%%", FieldValue::Float(-0.125), "-0.12%"),
            ("%s", FieldValue::Bytes(&[0, 254]), "{00 fe}"),
            ("100% z", FieldValue::Int(3), "100% z 3"),
        ];
        for (format, value, expected) in cases {
            assert_eq!(
                PrintfTemplate::parse(format).fill(&[value]),
                expected,
                "{format}"
            );
        }
    }
}
