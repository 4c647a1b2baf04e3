//! Patterns that pick frames: the user's filters, and leak suppressions.

use std::fmt;
use std::str::FromStr;

use regex_lite::Regex;

use crate::diagnostics::{Error, Result};

/// A pattern for function names or paths. It parses from a substring, or from a regular expression
/// between slashes.
#[derive(Debug, Clone, PartialEq)]
pub struct Pattern {
    kind: PatternKind,
    /// Whether a report added it rather than the user, who then gets no note about it.
    is_built_in: bool,
}

#[derive(Debug, Clone)]
enum PatternKind {
    Substring(String),
    Regex(Regex),
}

impl PartialEq for PatternKind {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Substring(ours), Self::Substring(theirs)) => ours == theirs,
            (Self::Regex(ours), Self::Regex(theirs)) => ours.as_str() == theirs.as_str(),
            _ => false,
        }
    }
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let inner = text
            .strip_prefix('/')
            .and_then(|rest| rest.strip_suffix('/'));
        Ok(Self::new(match inner.filter(|inner| !inner.is_empty()) {
            Some(inner) => PatternKind::Regex(Regex::new(inner).map_err(|error| {
                Error::usage(format!("{text} is not a regular expression")).caused_by(error)
            })?),
            None => PatternKind::Substring(text.to_owned()),
        }))
    }
}

/// Prints the pattern as it parses.
impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            PatternKind::Substring(text) => f.write_str(text),
            PatternKind::Regex(regex) => write!(f, "/{regex}/"),
        }
    }
}

impl Pattern {
    fn new(kind: PatternKind) -> Self {
        Self {
            kind,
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

    /// Parses LeakSanitizer's form of pattern: a substring in which `*` is any text, with `^` and
    /// `$` as anchors.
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
        Self::new(regex.and_then(|built| built.ok()).map_or_else(
            || PatternKind::Substring(template.to_owned()),
            PatternKind::Regex,
        ))
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        match &self.kind {
            PatternKind::Substring(text) => name.contains(text.as_str()),
            PatternKind::Regex(regex) => regex.is_match(name),
        }
    }

    /// Whether the pattern mentions the bracketed qualifier of a label, as `read [libc` does.
    pub(crate) fn has_bracket(&self) -> bool {
        match &self.kind {
            PatternKind::Substring(text) => text.contains(" ["),
            PatternKind::Regex(regex) => regex.as_str().contains(r" \["),
        }
    }
}

/// The patterns of a LeakSanitizer suppression file: `leak:PATTERN` lines, blank lines and `#`
/// comments.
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

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> Pattern {
        text.parse().unwrap()
    }

    #[test]
    fn only_text_between_slashes_is_a_regular_expression() {
        assert!(pattern("/^a.c$/").matches("abc"));
        assert!(!pattern("a.c").matches("abc"));
        assert!(pattern("/usr/lib").matches("/usr/lib/libc.so"));
        assert!(!pattern("//").matches("abc"));
        assert!("/(/".parse::<Pattern>().is_err());
    }

    #[test]
    fn a_pattern_prints_as_it_was_written() {
        for text in ["main", "/^a|b$/", "/", "//", "f [libc"] {
            assert_eq!(pattern(text).to_string(), text);
        }
    }

    #[test]
    fn a_suppression_has_wildcards_and_anchors_and_no_other_syntax() {
        let matches = |template, name| Pattern::from_suppression(template).matches(name);
        assert!(matches("^lib*.so$", "libfoo.so"));
        assert!(!matches("^lib*.so$", "libfoo_so"));
        assert!(!matches("^lib", "glib"));
        assert!(!matches("lib$", "libc"));
        assert!(matches("operator[]*(", "Map::operator[](int)"));
    }

    #[test]
    fn a_suppression_file_names_its_bad_line() {
        assert_eq!(
            parse_suppressions("# note\n\n leak: a \nleak:b")
                .unwrap()
                .len(),
            2
        );
        let error = parse_suppressions("leak:a\n\nleak:").unwrap_err();
        assert!(error.to_string().contains("line 3"));
    }
}
