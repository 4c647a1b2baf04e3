//! Failures. Whoever meets an I/O error says what was being done; only writers of reports may pass one on bare.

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
    /// The question makes no sense, on its own or for this input.
    Usage,
    /// The report could not be written.
    Output,
    /// Whoever was reading the report has stopped.
    ClosedPipe,
    /// The machine refused something else that was needed, such as a temporary file or a child process.
    System,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    /// What is wrong with an input, and where.
    #[error("{0}")]
    BadInput(String),
    #[error("{0}")]
    BadUsage(String),
    #[error("cannot write {}: {source}", path.as_deref().unwrap_or(Path::new("the output")).display())]
    Write {
        path: Option<PathBuf>,
        source: io::Error,
    },
    #[error("cannot {action}: {source}")]
    System { action: String, source: io::Error },
    /// Another cause, and the input or the part of one that it is about.
    #[error("{place}: {inner}")]
    Within { place: String, inner: Error },
}

/// A failure, with a message that names the file, the place and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(Box<Cause>);

impl Error {
    /// Who or what is at fault.
    pub fn kind(&self) -> ErrorKind {
        match &*self.0 {
            Cause::BadInput(_) => ErrorKind::Input,
            Cause::BadUsage(_) => ErrorKind::Usage,
            Cause::Write { source, .. } if is_closed_pipe(source) => ErrorKind::ClosedPipe,
            Cause::Write { .. } => ErrorKind::Output,
            Cause::System { .. } => ErrorKind::System,
            Cause::Within { inner, .. } => inner.kind(),
        }
    }

    pub(crate) fn input(message: impl fmt::Display) -> Self {
        Self(Box::new(Cause::BadInput(message.to_string())))
    }

    pub(crate) fn usage(message: impl fmt::Display) -> Self {
        Self(Box::new(Cause::BadUsage(message.to_string())))
    }

    /// A failure to open or read `path`.
    pub(crate) fn unreadable(path: &Path, cause: impl fmt::Display) -> Self {
        Self::input(cause).within(&path.display().to_string())
    }

    /// A failure to write `path`.
    pub(crate) fn unwritable(path: &Path, source: io::Error) -> Self {
        Self(Box::new(Cause::Write {
            path: Some(path.to_owned()),
            source,
        }))
    }

    /// A failure to write a report, by code that does not know where that goes. See [`writing_to`](Self::writing_to).
    pub(crate) fn output(source: io::Error) -> Self {
        Self(Box::new(Cause::Write { path: None, source }))
    }

    /// A failure to do `action`, which follows "cannot".
    pub(crate) fn system(action: impl fmt::Display, source: io::Error) -> Self {
        Self(Box::new(Cause::System {
            action: action.to_string(),
            source,
        }))
    }

    /// Says which file a failure to write was about. Any other failure stays as it is.
    pub(crate) fn writing_to(mut self, file: &Path) -> Self {
        if let Cause::Write {
            path: path @ None, ..
        } = &mut *self.0
        {
            *path = Some(file.to_owned());
        }
        self
    }

    /// Puts the name of an input before the message, unless it is there or the failure was on the way out.
    pub(crate) fn within(self, place: &str) -> Self {
        match &*self.0 {
            Cause::Write { .. } => self,
            Cause::Within { place: named, .. } if named == place => self,
            _ => Self(Box::new(Cause::Within {
                place: place.to_owned(),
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
