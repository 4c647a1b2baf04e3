//! Where an input's bytes come from.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::source::ByteWindow;
use crate::diagnostics::{Error, Result};

/// How far reading has come, for another thread to show.
#[derive(Debug, Default)]
pub struct Progress {
    pub done: AtomicU64,
    /// Of the inputs whose size is known.
    pub total: AtomicU64,
}

/// An input that has not been opened yet.
#[derive(Debug, Clone)]
pub enum Origin {
    Path(PathBuf),
    Stdin,
    /// A stream that was copied to a temporary file, under its own name, so that it can be read again.
    Spooled(String, Arc<File>),
    Bytes(String, Arc<[u8]>),
}

impl Origin {
    pub fn name(&self) -> String {
        match self {
            Self::Path(path) => path.display().to_string(),
            Self::Stdin => "standard input".to_owned(),
            Self::Spooled(name, _) | Self::Bytes(name, _) => name.clone(),
        }
    }

    pub fn path(&self) -> Option<&Path> {
        if let Self::Path(path) = self {
            Some(path)
        } else {
            None
        }
    }

    /// An origin with the same bytes that can be opened many times.
    pub fn rereadable(&self) -> Result<Self> {
        let once_only = match self {
            Self::Path(path) => path
                .metadata()
                .is_ok_and(|about| !about.is_file() && !about.is_dir()),
            Self::Stdin => true,
            Self::Spooled(..) | Self::Bytes(..) => false,
        };
        if !once_only {
            return Ok(self.clone());
        }
        let spooled = self
            .open(&Arc::default())
            .and_then(|(mut source, _)| spool(&mut source));
        Ok(Self::Spooled(
            self.name(),
            spooled.map_err(|error| error.within(&self.name()))?,
        ))
    }

    /// The bytes, and the file that they come from if it can be read at any offset.
    pub(crate) fn open(&self, progress: &Arc<Progress>) -> Result<(ByteWindow, Option<Arc<File>>)> {
        let file = match self {
            Self::Stdin => {
                return Ok((
                    ByteWindow::new(Counted(io::stdin(), progress.clone())),
                    None,
                ));
            }
            Self::Bytes(_, bytes) => {
                return Ok((ByteWindow::new(io::Cursor::new(bytes.clone())), None));
            }
            Self::Spooled(_, file) => file.clone(),
            // `perf record --threads` writes a folder.
            Self::Path(path) if path.is_dir() => {
                Arc::new(File::open(path.join("data")).map_err(|_| refusal_of_folder(path))?)
            }
            Self::Path(path) => Arc::new(File::open(path).map_err(Error::input_from)?),
        };
        let about = file.metadata().map_err(Error::input_from)?;
        if !about.is_file() {
            return Ok((ByteWindow::new(Counted(file, progress.clone())), None));
        }
        progress.total.fetch_add(about.len(), Relaxed);
        Ok((file_source(&file, 0, progress), Some(file)))
    }
}

/// The refusal of a folder that perf did not write.
fn refusal_of_folder(path: &Path) -> Error {
    if path.join("form.template").exists() {
        return Error::input(
            "this is a recording from Instruments, which trace does not read; export it with `xctrace export`, and \
             convert that with inferno-collapse-xctrace",
        );
    }
    Error::input("is a folder, and not one that perf wrote")
}

/// The failure to write a temporary copy of an input.
pub(crate) fn no_room(error: io::Error) -> Error {
    Error::system(
        format_args!(
            "keep a temporary copy in {}",
            std::env::temp_dir().display()
        ),
        error,
    )
}

/// Copies the rest of `source` to a file that vanishes when it is closed.
pub(crate) fn spool(source: &mut ByteWindow) -> Result<Arc<File>> {
    let mut file = tempfile::tempfile().map_err(no_room)?;
    while !source.peek(1).is_empty() {
        file.write_all(source.window()).map_err(no_room)?;
        source.consume(source.window().len());
    }
    Ok(Arc::new(file))
}

/// The bytes of a regular file from `position` on. Many of these can share the file.
pub(crate) fn file_source(file: &Arc<File>, position: u64, progress: &Arc<Progress>) -> ByteWindow {
    let length = file.metadata().map_or(0, |about| about.len());
    ByteWindow::new(Counted(
        FileAt {
            file: file.clone(),
            position,
            length,
        },
        progress.clone(),
    ))
}

/// Fills `into` with bytes that have been read from `file` before.
pub(crate) fn read_again(file: &File, mut position: u64, mut into: &mut [u8]) -> Result<()> {
    while !into.is_empty() {
        let count = read_at(file, position, into)
            .map_err(|error| Error::input(format!("at offset {position}: {error}")))?;
        if count == 0 {
            return Err(Error::input(format!(
                "the file was truncated before offset {position} as it was read"
            )));
        }
        position += count as u64;
        into = &mut into[count..];
    }
    Ok(())
}

fn read_at(file: &File, position: u64, into: &mut [u8]) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_at(file, into, position);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_read(file, into, position);
}

struct FileAt {
    file: Arc<File>,
    position: u64,
    length: u64,
}

impl Read for FileAt {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.position > self.length && self.length > 0 {
            return Ok(0);
        }
        let count = read_at(&self.file, self.position, into)?;
        if count == 0 && !into.is_empty() && self.position < self.length {
            return Err(io::Error::other(format!(
                "the file was truncated to {} bytes as it was read",
                self.position
            )));
        }
        self.position += count as u64;
        Ok(count)
    }
}

struct Counted<R>(R, Arc<Progress>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(into)?;
        self.1.done.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}
