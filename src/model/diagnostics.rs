//! Errors, which stop a report, and warnings, which qualify one.

use std::{fmt, io};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Who or what is at fault for an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A recording or a binary is missing, unreadable or malformed.
    Input,
    /// The question makes no sense, on its own or for this input.
    Usage,
    /// The report could not be written.
    Output,
    /// Whoever was reading the report has stopped.
    ClosedPipe,
}

/// A failure, with a message that names the file, the place and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.1)]
pub struct Error(Box<(ErrorKind, String)>);

impl Error {
    /// Who or what is at fault.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Box::new((kind, message.to_string())))
    }

    pub(crate) fn input(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub(crate) fn usage(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    /// A failure to open or read `path`.
    pub(crate) fn unreadable(path: &std::path::Path, cause: impl fmt::Display) -> Self {
        Self::input(format!("{}: {cause}", path.display()))
    }

    /// Puts the name of an input before the message, unless the failure was on the way out.
    pub(crate) fn within(self, name: &str) -> Self {
        match self.kind() {
            ErrorKind::Input | ErrorKind::Usage => Self::new(self.kind(), format!("{name}: {self}")),
            ErrorKind::Output | ErrorKind::ClosedPipe => self,
        }
    }
}

/// A bare I/O error is a failure to write: readers name their file and use [`ErrorKind::Input`].
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let kind = if error.kind() == io::ErrorKind::BrokenPipe { ErrorKind::ClosedPipe } else { ErrorKind::Output };
        Self::new(kind, format!("cannot write the output: {error}"))
    }
}

/// Something a reader of the report should know, with what to do about it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Warning {
    message: String,
    is_note: bool,
}

impl Warning {
    /// The text, which starts with the name of the input that it is about.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Whether this only explains a choice. Anything else means that the report is incomplete or may mislead.
    pub fn is_note(&self) -> bool {
        self.is_note
    }

    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_note: false }
    }

    pub(crate) fn note(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_note: true }
    }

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

/// `1 stack` or `2 stacks`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
