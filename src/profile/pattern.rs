//! Patterns that pick frames: the user's filters, and leak suppressions.

use std::str::FromStr;

use regex_lite::Regex;

use crate::model::{Error, Result};

/// A substring, or a regular expression between slashes.
#[derive(Debug, Clone)]
pub enum Pattern {
    Text(String),
    Regex(Regex),
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.strip_prefix('/').and_then(|rest| rest.strip_suffix('/')).filter(|inner| !inner.is_empty()) {
            Some(inner) => Regex::new(inner)
                .map(Self::Regex)
                .map_err(|error| Error::usage(format!("{text} is not a regular expression: {error}"))),
            None => Ok(Self::Text(text.to_owned())),
        }
    }
}

impl Pattern {
    /// LeakSanitizer's form: a substring in which `*` is any text, with `^` and `$` as anchors.
    pub fn from_suppression(template: &str) -> Self {
        let (start, rest) = template.strip_prefix('^').map_or(("", template), |rest| ("^", rest));
        let (end, rest) = rest.strip_suffix('$').map_or(("", rest), |rest| ("$", rest));
        let pieces: Vec<_> = rest.split('*').map(regex_lite::escape).collect();
        let regex =
            (rest != template || pieces.len() > 1).then(|| Regex::new(&format!("{start}{}{end}", pieces.join(".*"))));
        regex.and_then(|built| built.ok()).map_or_else(|| Self::Text(template.to_owned()), Self::Regex)
    }

    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Text(text) => name.contains(text.as_str()),
            Self::Regex(regex) => regex.is_match(name),
        }
    }
}

/// The patterns of a LeakSanitizer suppression file: `leak:PATTERN` lines, blank lines and `#` comments.
pub fn parse_suppressions(text: &str) -> Result<Vec<Pattern>> {
    let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    lines
        .map(|(number, line)| {
            let template = line.strip_prefix("leak:").map(str::trim).filter(|template| !template.is_empty());
            template
                .map(Pattern::from_suppression)
                .ok_or_else(|| Error::input(format!("line {number} is not of the form leak:PATTERN")))
        })
        .collect()
}
