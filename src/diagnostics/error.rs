//! The crate's error type. Code that meets an I/O error adds what it was doing. Only code that
//! writes a report may pass one on with a bare `?`, since that is taken for a failure to write.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Who or what is at fault for an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A recording or a binary is missing, unreadable or malformed.
    Input,
    /// The request makes no sense, on its own or for this input.
    Usage,
    /// The report could not be written.
    Output,
    /// The reader of the output closed the pipe, as `head` does.
    ClosedPipe,
    /// The machine refused something else that was needed, such as a temporary file or a child
    /// process.
    System,
}

/// The error of another library or of the operating system that led to one of ours.
type BoxedError = Box<dyn std::error::Error + Send + Sync>;

/// The contents of an [`Error`]. The last three variants wrap another error to add context.
#[derive(Debug, thiserror::Error)]
enum ErrorDetail {
    /// What is wrong with an input, and where.
    #[error("{0}")]
    BadInput(String),
    /// An input that another library could not read, in that library's words.
    #[error("{0}")]
    Unreadable(#[source] BoxedError),
    #[error("{0}")]
    BadUsage(String),
    #[error(
        "cannot write {}: {source}",
        path.as_deref().unwrap_or(Path::new("the output")).display()
    )]
    Write {
        path: Option<PathBuf>,
        source: io::Error,
    },
    #[error("cannot {action}: {source}")]
    System { action: String, source: io::Error },
    /// Another failure, and the input or the part of one that it is about.
    #[error("{context}: {inner}")]
    Within { context: String, inner: Error },
    /// Another failure, and the error that led to it.
    #[error("{inner}: {source}")]
    Caused { inner: Error, source: BoxedError },
    /// Another failure, and advice that only makes sense on the command line.
    #[error("{inner}")]
    Hinted { inner: Error, hint: String },
}

/// A failure, with a message that names the file, the position in it and the cause.
///
/// If the operating system or another library reported the failure first,
/// [`source`](std::error::Error::source) gives that error, for example an [`io::Error`]. The
/// message already includes its text.
#[derive(Debug)]
pub struct Error(Box<ErrorDetail>);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match &*self.0 {
            ErrorDetail::Within { inner, .. } | ErrorDetail::Hinted { inner, .. } => inner.source(),
            detail => detail.source(),
        }
    }
}

impl Error {
    /// Who or what is at fault.
    pub fn kind(&self) -> ErrorKind {
        match &*self.0 {
            ErrorDetail::BadInput(_) | ErrorDetail::Unreadable(_) => ErrorKind::Input,
            ErrorDetail::BadUsage(_) => ErrorKind::Usage,
            ErrorDetail::Write { source, .. } if is_closed_pipe(source) => ErrorKind::ClosedPipe,
            ErrorDetail::Write { .. } => ErrorKind::Output,
            ErrorDetail::System { .. } => ErrorKind::System,
            ErrorDetail::Within { inner, .. }
            | ErrorDetail::Caused { inner, .. }
            | ErrorDetail::Hinted { inner, .. } => inner.kind(),
        }
    }

    /// A fault in an input that our own code found. For the error of another library, use
    /// [`input_from`](Self::input_from) or [`caused_by`](Self::caused_by), which keep it.
    pub(crate) fn input(message: impl Into<String>) -> Self {
        Self(Box::new(ErrorDetail::BadInput(message.into())))
    }

    /// A fault in an input, in the words of the library that found it.
    pub(crate) fn input_from(cause: impl Into<BoxedError>) -> Self {
        Self(Box::new(ErrorDetail::Unreadable(cause.into())))
    }

    /// A request that makes no sense. Below `cli`, the message names no flag: see
    /// [`with_hint`](Self::with_hint).
    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self(Box::new(ErrorDetail::BadUsage(message.into())))
    }

    /// A failure to open or read `path`.
    pub(crate) fn unreadable(path: &Path, cause: impl Into<BoxedError>) -> Self {
        Self::input_from(cause).within(&path.display().to_string())
    }

    /// A failure to write `path`.
    pub(crate) fn unwritable(path: &Path, source: io::Error) -> Self {
        let path = Some(path.to_owned());
        Self(Box::new(ErrorDetail::Write { path, source }))
    }

    /// A failure to write a report, by code that does not know where that goes. See
    /// [`writing_to`](Self::writing_to).
    pub(crate) fn output(source: io::Error) -> Self {
        Self(Box::new(ErrorDetail::Write { path: None, source }))
    }

    /// A failure to do `action`, which follows "cannot".
    pub(crate) fn system(action: impl fmt::Display, source: io::Error) -> Self {
        let action = action.to_string();
        Self(Box::new(ErrorDetail::System { action, source }))
    }

    /// Adds `: CAUSE` to the message, and keeps `cause` as the error's source.
    pub(crate) fn caused_by(self, cause: impl Into<BoxedError>) -> Self {
        let (inner, source) = (self, cause.into());
        Self(Box::new(ErrorDetail::Caused { inner, source }))
    }

    /// Adds advice that names a flag, such as "give --weight samples". A program that uses the
    /// library has no flags, so the advice is not part of the message. The command prints it.
    pub(crate) fn with_hint(self, hint: impl Into<String>) -> Self {
        let (inner, hint) = (self, hint.into());
        Self(Box::new(ErrorDetail::Hinted { inner, hint }))
    }

    /// The message as the command prints it: followed by the [hint](Self::with_hint), if any.
    pub(crate) fn message_with_hint(&self) -> String {
        match &*self.0 {
            ErrorDetail::Hinted { inner, hint } => format!("{}; {hint}", inner.message_with_hint()),
            ErrorDetail::Within { context, inner } => {
                format!("{context}: {}", inner.message_with_hint())
            }
            ErrorDetail::Caused { inner, source } => {
                format!("{}: {source}", inner.message_with_hint())
            }
            detail => detail.to_string(),
        }
    }

    /// Says which file a failure to write was about. Any other failure stays as it is.
    pub(crate) fn writing_to(mut self, file: &Path) -> Self {
        if let ErrorDetail::Write { path, .. } = &mut *self.0 {
            path.get_or_insert_with(|| file.to_owned());
        }
        self
    }

    /// Puts the name of an input before the message, unless the name is there already or the
    /// failure was in writing the report.
    pub(crate) fn within(self, context: &str) -> Self {
        match &*self.0 {
            ErrorDetail::Write { .. } => self,
            ErrorDetail::Within { context: named, .. } if named == context => self,
            _ => Self(Box::new(ErrorDetail::Within {
                context: context.to_owned(),
                inner: self,
            })),
        }
    }
}

/// For code whose only I/O is writing a report.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::output(error)
    }
}

fn is_closed_pipe(error: &io::Error) -> bool {
    /// What Windows says of a named pipe whose other end has gone.
    const PIPE_NOT_CONNECTED: i32 = 233;
    error.kind() == io::ErrorKind::BrokenPipe
        || (cfg!(windows) && error.raw_os_error() == Some(PIPE_NOT_CONNECTED))
}
