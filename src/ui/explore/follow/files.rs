//! Watches the files of a followed recording, by polling. Unlike notifications, that also works on
//! network file systems, and for a file that is yet to be made.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use same_file::Handle;

use super::Setback;
use crate::diagnostics::{Error, Result};

/// What `trace record` puts after the name of its output, before a random suffix, until it is done.
const UNFINISHED: &str = ".unfinished-";

/// What changes when a file is appended to, rewritten or replaced.
#[derive(PartialEq)]
pub struct FileStamp {
    path: PathBuf,
    length: u64,
    modified: Option<SystemTime>,
    #[cfg(unix)]
    inode: u64,
}

/// An input that is followed.
pub struct WatchedFile {
    pub path: PathBuf,
    /// The file itself while it has an unfinished name, to know it by once it has been renamed.
    unfinished: Option<Handle>,
}

impl WatchedFile {
    /// Fails if there is something at `path` that cannot be followed. There may be nothing yet.
    pub fn new(path: PathBuf) -> Result<Self> {
        if let Ok(metadata) = path.metadata() {
            check_regular(&path, &metadata)?;
        }
        Ok(Self {
            path,
            unfinished: None,
        })
    }

    /// The state of the file now, or why there is nothing to load.
    pub fn stamp(&mut self) -> Result<FileStamp, Setback> {
        self.follow_rename();
        let name = self.path.display();
        let metadata = self.path.metadata().map_err(|error| match error.kind() {
            ErrorKind::NotFound => Setback::NotYet(format!("{name} does not exist")),
            _ => Setback::Failed(Error::unreadable(&self.path, error)),
        })?;
        check_regular(&self.path, &metadata)?;
        if metadata.len() == 0 {
            return Err(Setback::NotYet(format!("{name} has no events yet")));
        }
        Ok(FileStamp {
            path: self.path.clone(),
            length: metadata.len(),
            modified: metadata.modified().ok(),
            #[cfg(unix)]
            inode: std::os::unix::fs::MetadataExt::ino(&metadata),
        })
    }

    /// Moves on to `NAME` once the recorder has renamed `NAME.unfinished-XXXXXX` to that.
    fn follow_rename(&mut self) {
        let Some(finished) = finished_path(&self.path) else {
            return;
        };
        // Only a regular file is opened, since a named pipe would block.
        let open = |path: &Path| path.is_file().then(|| Handle::from_path(path).ok())?;
        if self.path.exists() {
            self.unfinished = self.unfinished.take().or_else(|| open(&self.path));
            return;
        }
        // A recorder that gives up removes its file, and `NAME` is then some earlier recording.
        let is_same = |file: Handle| self.unfinished.as_ref().is_none_or(|seen| *seen == file);
        if open(&finished).is_some_and(is_same) {
            self.path = finished;
            self.unfinished = None;
        }
    }
}

fn check_regular(path: &Path, metadata: &Metadata) -> Result<()> {
    let what = match metadata {
        _ if metadata.is_file() => return Ok(()),
        _ if metadata.is_dir() => "a folder",
        _ => "a pipe or a device",
    };
    Err(Error::usage(format!(
        "--follow needs a regular file, and {} is {what}",
        path.display()
    )))
}

/// The path that an unfinished recording will have, or `None` if `path` is not named like one.
fn finished_path(path: &Path) -> Option<PathBuf> {
    let (name, suffix) = path.file_name()?.to_str()?.rsplit_once(UNFINISHED)?;
    let is_random = suffix.len() == 6 && suffix.bytes().all(|byte| byte.is_ascii_alphanumeric());
    (is_random && !name.is_empty()).then(|| path.with_file_name(name))
}
