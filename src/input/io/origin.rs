//! Where an input's bytes come from.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::source::ByteWindow;
use crate::diagnostics::{Error, Result};

/// How many bytes of the inputs have been read, for another thread to show.
#[derive(Debug, Default)]
pub struct ReadProgress {
    /// The bytes read so far, before decompression.
    pub done: AtomicU64,
    /// The sum of the sizes of those inputs whose size is known.
    pub total: AtomicU64,
}

/// An input that has not been read yet.
#[derive(Debug, Clone)]
pub enum Origin {
    Path(PathBuf),
    /// A regular file that is held open, and is read only as far as it went when it was opened. See
    /// [`pinned`](Self::pinned).
    Pinned {
        path: PathBuf,
        file: Arc<File>,
        length: u64,
    },
    Stdin,
    /// A stream that was copied to a temporary file so that it can be read again, with the name of
    /// the original.
    Spooled(String, Arc<File>),
    /// A name, and a recording that is already in memory.
    Bytes(String, Arc<[u8]>),
}

impl Origin {
    /// What messages call this input.
    pub fn name(&self) -> String {
        match self {
            Self::Path(path) | Self::Pinned { path, .. } => path.display().to_string(),
            Self::Stdin => "standard input".to_owned(),
            Self::Spooled(name, _) | Self::Bytes(name, _) => name.clone(),
        }
    }

    pub fn path(&self) -> Option<&Path> {
        if let Self::Path(path) | Self::Pinned { path, .. } = self {
            Some(path)
        } else {
            None
        }
    }

    /// An origin that gives the same bytes each time, even if a recorder meanwhile appends to its
    /// file or renames another over it. Anything but a regular file stays as it is, and so does a
    /// file that cannot be opened, which [`open`](Self::open) will report.
    pub fn pinned(self) -> Self {
        let pin = |path: &PathBuf| {
            // Opening a named pipe would block, and closing it again would end its writer.
            let file = path.is_file().then(|| File::open(path))?.ok()?;
            Some(Self::Pinned {
                path: path.clone(),
                length: file.metadata().ok()?.len(),
                file: Arc::new(file),
            })
        };
        match &self {
            Self::Path(path) => pin(path).unwrap_or(self),
            _ => self,
        }
    }

    /// The length at which reading stops, if the origin is [`pinned`](Self::pinned).
    pub(crate) fn pinned_length(&self) -> Option<u64> {
        if let Self::Pinned { length, .. } = self {
            Some(*length)
        } else {
            None
        }
    }

    /// An origin with the same bytes that can be opened many times. A pipe is copied to a temporary
    /// file for that.
    pub fn rereadable(&self) -> Result<Self> {
        let once_only = match self {
            Self::Path(path) => path
                .metadata()
                .is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir()),
            Self::Stdin => true,
            Self::Pinned { .. } | Self::Spooled(..) | Self::Bytes(..) => false,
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

    /// Opens the input. Returns its bytes, and also its file if that can be read at any offset.
    pub(crate) fn open(
        &self,
        progress: &Arc<ReadProgress>,
    ) -> Result<(ByteWindow, Option<Arc<File>>)> {
        let file = match self {
            Self::Stdin => {
                return Ok((
                    ByteWindow::new(ProgressReader(io::stdin(), progress.clone())),
                    None,
                ));
            }
            Self::Bytes(_, bytes) => {
                return Ok((ByteWindow::new(io::Cursor::new(bytes.clone())), None));
            }
            Self::Spooled(_, file) | Self::Pinned { file, .. } => file.clone(),
            // `perf record --threads` writes a folder.
            Self::Path(path) if path.is_dir() => Arc::new(File::open(path.join("data")).map_err(
                |error| match error.kind() {
                    io::ErrorKind::NotFound => folder_error(path),
                    _ => Error::input("cannot open the file `data` in it").caused_by(error),
                },
            )?),
            Self::Path(path) => Arc::new(File::open(path).map_err(Error::input_from)?),
        };
        let metadata = file.metadata().map_err(Error::input_from)?;
        if !metadata.is_file() {
            return Ok((
                ByteWindow::new(ProgressReader(file, progress.clone())),
                None,
            ));
        }
        let length = self.pinned_length().unwrap_or(metadata.len());
        progress.total.fetch_add(length, Relaxed);
        Ok((file_part(&file, 0, Some(length), progress), Some(file)))
    }
}

/// The error for a folder that has no `data` file from perf.
fn folder_error(path: &Path) -> Error {
    if path.join("form.template").exists() {
        return Error::input(
            "this is a recording from Instruments, which trace does not read; export it with \
             `xctrace export`, and convert that with inferno-collapse-xctrace",
        );
    }
    Error::input("is a folder, and not one that perf wrote")
}

/// The error for a failure to write a temporary copy of an input.
pub(crate) fn temp_file_error(error: io::Error) -> Error {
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
    let mut file = tempfile::tempfile().map_err(temp_file_error)?;
    while !source.peek(1).is_empty() {
        file.write_all(source.window()).map_err(temp_file_error)?;
        source.consume(source.window().len());
    }
    Ok(Arc::new(file))
}

/// The bytes of a regular file from `position` on. Each window keeps its own position, so many can
/// share the file.
pub(crate) fn file_source(
    file: &Arc<File>,
    position: u64,
    progress: &Arc<ReadProgress>,
) -> ByteWindow {
    file_part(file, position, None, progress)
}

/// The bytes of a regular file from `position` up to `length`, which by default is its length now.
pub(crate) fn file_part(
    file: &Arc<File>,
    position: u64,
    length: Option<u64>,
    progress: &Arc<ReadProgress>,
) -> ByteWindow {
    let length = length.unwrap_or_else(|| file.metadata().map_or(0, |metadata| metadata.len()));
    ByteWindow::new(ProgressReader(
        PositionedReader {
            file: file.clone(),
            position,
            length,
        },
        progress.clone(),
    ))
}

/// Fills `into` with the bytes at `position`. They have been read before, so it is an error if the
/// file no longer has them.
pub(crate) fn read_again(file: &File, mut position: u64, mut into: &mut [u8]) -> Result<()> {
    while !into.is_empty() {
        let count = read_at(file, position, into)
            .map_err(|error| Error::input(format!("at offset {position}")).caused_by(error))?;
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

/// Reads a shared file from a position of its own, and notices if the file shrinks meanwhile.
struct PositionedReader {
    file: Arc<File>,
    position: u64,
    /// The file's length when it was opened, where reading stops. The files in `/proc` claim a
    /// length of 0, so that sets no limit.
    length: u64,
}

impl Read for PositionedReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let room = match self.length {
            0 => into.len(),
            length => length.saturating_sub(self.position).min(into.len() as u64) as usize,
        };
        if room == 0 {
            return Ok(0);
        }
        let into = &mut into[..room];
        let count = read_at(&self.file, self.position, into)?;
        if count == 0 && self.position < self.length {
            return Err(io::Error::other(format!(
                "the file was truncated to {} bytes as it was read",
                self.position
            )));
        }
        self.position += count as u64;
        Ok(count)
    }
}

/// Adds the bytes that pass through it to the count of those read.
struct ProgressReader<R>(R, Arc<ReadProgress>);

impl<R: Read> Read for ProgressReader<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(into)?;
        self.1.done.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}
