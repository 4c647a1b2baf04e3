//! A file that takes the place of another only once it is complete.

use std::fs::File;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::model::{Error, Result};
use crate::signals;

pub struct Replacement {
    target: PathBuf,
    draft: Draft,
}

enum Draft {
    /// Beside the target, so that a rename completes it.
    Temporary(NamedTempFile),
    /// The target itself, when that is a device or a pipe.
    Direct(File),
}

impl Replacement {
    pub fn new(path: &Path) -> Result<Self> {
        Self::open(path).map_err(|error| Error::unwritable(path, error.kind().into()))
    }

    fn open(path: &Path) -> std::io::Result<Self> {
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|about| !about.is_file()) {
            return Ok(Self { target: path.to_owned(), draft: Draft::Direct(File::options().write(true).open(path)?) });
        }
        // Through a symbolic link, it is the file at its end that is replaced.
        let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let create = |path: &Path| File::options().read(true).write(true).create_new(true).open(path);
        let draft = tempfile::Builder::new()
            .prefix(".trace-")
            .make_in(folder, |path| signals::removed_if_killed(path, create))?;
        if let Some(about) = existing {
            draft.as_file().set_permissions(about.permissions())?;
        }
        Ok(Self { target, draft: Draft::Temporary(draft) })
    }

    pub fn file(&self) -> &File {
        match &self.draft {
            Draft::Temporary(draft) => draft.as_file(),
            Draft::Direct(file) => file,
        }
    }

    /// Where the file is until it is committed.
    #[cfg(feature = "download")]
    pub fn draft_path(&self) -> &Path {
        match &self.draft {
            Draft::Temporary(draft) => draft.path(),
            Draft::Direct(_) => &self.target,
        }
    }

    pub fn commit(self) -> Result<()> {
        match self.draft {
            Draft::Temporary(draft) => {
                draft.persist(&self.target).map(drop).map_err(|failure| Error::unwritable(&self.target, failure.error))
            }
            Draft::Direct(_) => Ok(()),
        }
    }
}
