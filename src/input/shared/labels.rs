//! A payload of named values, for formats whose events carry labels rather than bytes of their own.

use crate::model::{Decode, FieldValue};

/// Ends each name and each value. UTF-8 never has this byte.
const END: u8 = 0xff;

/// Decodes a payload that [`push`] wrote.
#[derive(Debug)]
pub struct LabelDecoder;

/// Adds a label to a payload.
pub fn push(payload: &mut Vec<u8>, name: &str, value: impl std::fmt::Display) {
    use std::io::Write;
    payload.extend(name.as_bytes());
    payload.push(END);
    // Writing to a vector cannot fail.
    write!(payload, "{value}").ok();
    payload.push(END);
}

fn pairs(payload: &[u8]) -> impl Iterator<Item = (&str, &str)> {
    let mut texts = payload
        .split(|&byte| byte == END)
        .map(|text| std::str::from_utf8(text).unwrap_or_default());
    std::iter::from_fn(move || texts.next().zip(texts.next()))
}

/// Takes `text` as an integer if it is exactly how that integer prints, so that `007` stays text.
fn value(text: &str) -> FieldValue<'_> {
    let number = text
        .parse::<i128>()
        .ok()
        .filter(|number| number.to_string() == text);
    number.map_or(FieldValue::Text(text.into()), FieldValue::Int)
}

impl Decode for LabelDecoder {
    fn fields<'a>(&'a self, payload: &'a [u8]) -> Vec<(&'a str, FieldValue<'a>)> {
        pairs(payload)
            .map(|(name, text)| (name, value(text)))
            .collect()
    }

    fn describe(&self, payload: &[u8]) -> String {
        pairs(payload)
            .map(|(name, text)| format!("{name}={text}"))
            .collect::<Vec<_>>()
            .join(" ")
    }
}
