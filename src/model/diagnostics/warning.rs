//! A notice once it has been worded.

use std::fmt;

/// How much a [`Warning`] matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Severity {
    /// It explains a choice, or is too small to change an answer.
    Note,
    /// The report is incomplete or may mislead, so `--strict` fails.
    Warning,
}

/// Something a reader of the report should know, with what to do about it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Warning {
    severity: Severity,
    kind: &'static str,
    message: String,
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

    pub(super) fn new(severity: Severity, kind: &'static str, message: String) -> Self {
        Self { severity, kind, message }
    }

    /// Puts the name of an input before the text.
    pub(crate) fn within(self, name: &str) -> Self {
        Self { message: format!("{name}: {}", self.message), ..self }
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
