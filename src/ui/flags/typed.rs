//! A flag's value together with the text that it was parsed from.

use std::ops::Deref;
use std::str::FromStr;

use crate::diagnostics::{Error, Result};

/// A parsed value that remembers how the user typed it, so that a suggested command can repeat
/// `+100ms` as `+100ms`. Some values, such as a condition, cannot be written out any other way.
#[derive(Debug, Clone)]
pub struct Typed<T> {
    pub value: T,
    pub text: String,
}

impl<T> Typed<T> {
    /// For a value that has its own parsing function in place of `FromStr`.
    pub fn parse_with(text: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Self> {
        Ok(Self {
            value: parse(text)?,
            text: text.to_owned(),
        })
    }
}

impl<T: FromStr<Err = Error>> FromStr for Typed<T> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse_with(text, str::parse)
    }
}

impl<T> Deref for Typed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}
