//! A notice once it has been worded.

use std::fmt;

use super::gap::{Gap, Scope};

/// How much a [`Warning`] matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Severity {
    /// It explains a choice, or is too small to change an answer.
    Note,
    /// The report may mislead, so `--strict` fails.
    Warning,
    /// Events are missing from the input, so `--strict` fails and no budget can pass.
    Incomplete,
}

/// Something a reader of the report should know, with what to do about it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Warning {
    severity: Severity,
    kind: &'static str,
    message: String,
    /// The figures that lack something, if it is about missing events.
    scope: Option<Scope>,
    /// Its values, if the recording stored it.
    gap: Option<Box<Gap>>,
}

impl Warning {
    /// The text, which starts with the name of the input that it is about.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What it is about, for a program to go by, such as `cut_short` or `unnamed_frames`. Unlike the text, a kind
    /// does not change between releases. JSON reports list these in `warning_kinds`.
    pub fn kind(&self) -> &'static str {
        self.kind
    }

    /// Whether this only explains a choice. Anything else means that the report is incomplete or may mislead.
    pub fn is_note(&self) -> bool {
        self.severity == Severity::Note
    }

    pub(crate) fn is_about_other_events(&self) -> bool {
        self.kind == "other_events"
    }

    /// The figures that lack something, if this is about a part of the program that is missing from the input.
    pub(crate) fn scope(&self) -> Option<Scope> {
        self.scope
    }

    /// The stored gap that it words, if any.
    pub(crate) fn gap(&self) -> Option<&Gap> {
        self.gap.as_deref()
    }

    pub(super) fn new(severity: Severity, kind: &'static str, message: String) -> Self {
        let scope = (severity == Severity::Incomplete).then_some(Scope::Everything);
        Self {
            severity,
            kind,
            message,
            scope,
            gap: None,
        }
    }

    pub(super) fn of_gap(kind: &'static str, scope: Scope, gap: Gap) -> Self {
        let message = gap.to_string();
        Self {
            severity: Severity::Incomplete,
            kind,
            message,
            scope: Some(scope),
            gap: Some(gap.into()),
        }
    }

    /// For missing events that are known to leave all figures outside `scope` whole.
    pub(crate) fn limited_to(self, scope: Scope) -> Self {
        Self {
            scope: self.scope.and(Some(scope)),
            ..self
        }
    }

    /// As a mere note if it concerns under one in a hundred of `all` samples, which moves no share by a whole point.
    pub(crate) fn affecting(self, count: u64, all: u64) -> Self {
        if count.saturating_mul(100) >= all {
            self
        } else {
            Self::new(Severity::Note, self.kind, self.message)
        }
    }

    /// Puts the name of an input before the text.
    pub(crate) fn within(self, name: &str) -> Self {
        Self {
            message: format!("{name}: {}", self.message),
            ..self
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl serde::Serialize for Warning {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.message)
    }
}
