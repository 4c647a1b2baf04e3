//! A file that takes the place of another only once it is complete.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::privacy;
use crate::diagnostics::{Error, Result};
use crate::platform::signals;

/// An output file that is being written. The target is untouched until [`commit`](Self::commit),
/// and the draft is removed if this is dropped or a signal ends the command.
pub struct Replacement {
    target: PathBuf,
    draft: Draft,
}

/// The file that a [`Replacement`] writes to.
enum Draft {
    /// A file in the target's folder, so that a rename completes it.
    Temporary(NamedTempFile),
    /// The target itself, when that is a device or a pipe.
    Direct(File),
}

impl Replacement {
    pub fn new(path: &Path) -> Result<Self> {
        Self::as_private_as(path, &[])
    }

    /// Starts a file that only users who may read all of the `originals` may read.
    pub fn as_private_as(path: &Path, originals: &[Metadata]) -> Result<Self> {
        Self::open(path, ".trace-".as_ref(), originals)
            .map_err(|error| Error::unwritable(path, error.kind().into()))
    }

    /// Starts a file that is worth having even if the command is killed before it is complete.
    /// Until then it is called `NAME.unfinished-XXXXXX`, and is locked.
    pub fn visible(path: &Path) -> Result<Self> {
        let made = Self::open(path, &unfinished_prefix(path), &[]);
        let replacement = made.map_err(|error| Error::unwritable(path, error.kind().into()))?;
        // Where there are no locks, no file counts as abandoned.
        replacement.file().try_lock().ok();
        Ok(replacement)
    }

    /// The [visible](Self::visible) drafts of `path` that nobody is writing any more.
    pub fn abandoned(path: &Path) -> Vec<PathBuf> {
        let prefix = unfinished_prefix(path);
        let entries = folder_of(&resolved(path))
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        let drafts = entries.filter(|entry| {
            entry
                .file_name()
                .as_encoded_bytes()
                .starts_with(prefix.as_encoded_bytes())
        });
        let is_free = |path: &PathBuf| {
            path.is_file() && File::open(path).is_ok_and(|file| file.try_lock().is_ok())
        };
        drafts.map(|entry| entry.path()).filter(is_free).collect()
    }

    fn open(path: &Path, prefix: &OsStr, originals: &[Metadata]) -> std::io::Result<Self> {
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|about| !about.is_file()) {
            return Ok(Self {
                target: path.to_owned(),
                draft: Draft::Direct(File::options().write(true).open(path)?),
            });
        }
        let target = resolved(path);
        let create = |path: &Path| {
            privacy::creating(
                File::options().read(true).write(true).create_new(true),
                originals,
            )
            .open(path)
        };
        let draft = tempfile::Builder::new()
            .prefix(prefix)
            .make_in(folder_of(&target), |path| {
                signals::removed_if_killed(path, create)
            })?;
        if let Some(about) = existing {
            draft.as_file().set_permissions(about.permissions())?;
        }
        privacy::restrict(draft.as_file(), originals)?;
        Ok(Self {
            target,
            draft: Draft::Temporary(draft),
        })
    }

    pub fn file(&self) -> &File {
        match &self.draft {
            Draft::Temporary(draft) => draft.as_file(),
            Draft::Direct(file) => file,
        }
    }

    /// Where the file is until it is committed.
    #[cfg(any(feature = "download", target_os = "linux"))]
    pub fn draft_path(&self) -> &Path {
        match &self.draft {
            Draft::Temporary(draft) => draft.path(),
            Draft::Direct(_) => &self.target,
        }
    }

    /// Keeps a [visible](Self::visible) draft that cannot be completed, and returns its path. It
    /// gets the target's name only if no file has that.
    pub fn keep_unfinished(self) -> Option<PathBuf> {
        let Draft::Temporary(draft) = self.draft else {
            return None;
        };
        match draft.persist_noclobber(&self.target) {
            Ok(_) => Some(self.target),
            Err(refusal) => refusal.file.keep().ok().map(|(_, path)| path),
        }
    }

    pub fn commit(self) -> Result<()> {
        match self.draft {
            Draft::Temporary(draft) => draft
                .persist(&self.target)
                .map(drop)
                .map_err(|failure| Error::unwritable(&self.target, failure.error)),
            Draft::Direct(_) => Ok(()),
        }
    }
}

/// Follows symbolic links, so that the file at the end of one is replaced and not the link.
fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

fn unfinished_prefix(path: &Path) -> OsString {
    // A file name may have at most 255 bytes, and the suffix needs some of them.
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    format!("{}.unfinished-", &name[..name.floor_char_boundary(200)]).into()
}
