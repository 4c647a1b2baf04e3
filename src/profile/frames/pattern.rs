//! Patterns that pick frames: the user's filters, and leak suppressions.

use std::fmt;
use std::str::FromStr;

use regex_lite::Regex;

use crate::diagnostics::{Error, Result};

/// A test of names or paths. It parses from a substring, or from a regular expression between slashes.
#[derive(Debug, Clone)]
pub struct Pattern {
    test: Test,
    /// Whether a report added it for its own ends, so that the user need not hear of it.
    is_built_in: bool,
}

#[derive(Debug, Clone)]
enum Test {
    Text(String),
    Regex(Regex),
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let inner = text
            .strip_prefix('/')
            .and_then(|rest| rest.strip_suffix('/'));
        Ok(Self::new(match inner.filter(|inner| !inner.is_empty()) {
            Some(inner) => Test::Regex(Regex::new(inner).map_err(|error| {
                Error::usage(format!("{text} is not a regular expression")).caused_by(error)
            })?),
            None => Test::Text(text.to_owned()),
        }))
    }
}

/// Prints the pattern as it parses.
impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.test {
            Test::Text(text) => f.write_str(text),
            Test::Regex(regex) => write!(f, "/{regex}/"),
        }
    }
}

impl Pattern {
    fn new(test: Test) -> Self {
        Self {
            test,
            is_built_in: false,
        }
    }

    /// A pattern of our own, which gets no note if it matches nothing.
    pub(crate) fn built_in(text: &str) -> Result<Self> {
        Ok(Self {
            is_built_in: true,
            ..text.parse()?
        })
    }

    pub(crate) fn is_built_in(&self) -> bool {
        self.is_built_in
    }

    /// LeakSanitizer's form: a substring in which `*` is any text, with `^` and `$` as anchors.
    pub(crate) fn from_suppression(template: &str) -> Self {
        let (start, rest) = template
            .strip_prefix('^')
            .map_or(("", template), |rest| ("^", rest));
        let (end, rest) = rest
            .strip_suffix('$')
            .map_or(("", rest), |rest| ("$", rest));
        let pieces: Vec<_> = rest.split('*').map(regex_lite::escape).collect();
        let regex = (rest != template || pieces.len() > 1)
            .then(|| Regex::new(&format!("{start}{}{end}", pieces.join(".*"))));
        Self::new(
            regex
                .and_then(|built| built.ok())
                .map_or_else(|| Test::Text(template.to_owned()), Test::Regex),
        )
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        match &self.test {
            Test::Text(text) => name.contains(text.as_str()),
            Test::Regex(regex) => regex.is_match(name),
        }
    }

    /// Whether it reaches into the brackets that a label may have after its name.
    pub(crate) fn has_bracket(&self) -> bool {
        match &self.test {
            Test::Text(text) => text.contains(" ["),
            Test::Regex(regex) => regex.as_str().contains(r" \["),
        }
    }
}

/// The patterns of a LeakSanitizer suppression file: `leak:PATTERN` lines, blank lines and `#` comments.
pub fn parse_suppressions(text: &str) -> Result<Vec<Pattern>> {
    let lines = (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    lines
        .map(|(number, line)| {
            let template = line
                .strip_prefix("leak:")
                .map(str::trim)
                .filter(|template| !template.is_empty());
            template.map(Pattern::from_suppression).ok_or_else(|| {
                Error::input(format!("line {number} is not of the form leak:PATTERN"))
            })
        })
        .collect()
}
