//! A file that takes the place of another only once it is complete.

use std::fs::File;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::model::{Error, ErrorKind, Result};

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

/// A failure to write `path`.
pub fn unwritable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Output, format!("cannot write {}: {cause}", path.display()))
}

impl Replacement {
    pub fn new(path: &Path) -> Result<Self> {
        Self::open(path).map_err(|error| unwritable(path, error.kind()))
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
        let draft = tempfile::Builder::new().prefix(".trace-").make_in(folder, create)?;
        signals::remove_if_killed(draft.path());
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
                draft.persist(&self.target).map(drop).map_err(|failure| unwritable(&self.target, failure.error))
            }
            Draft::Direct(_) => Ok(()),
        }
    }
}

#[cfg(unix)]
mod signals {
    use std::ffi::{CString, c_char, c_int};
    use std::os::unix::ffi::OsStrExt;
    use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst};

    /// The latest drafts. No command has more than three at once, and removing one that is gone does no harm.
    static DRAFTS: [AtomicPtr<c_char>; 4] = [const { AtomicPtr::new(std::ptr::null_mut()) }; 4];
    static COUNT: AtomicUsize = AtomicUsize::new(0);

    extern "C" fn remove_and_die(signal: c_int) {
        for path in DRAFTS.iter().map(|draft| draft.load(SeqCst)).filter(|path| !path.is_null()) {
            // SAFETY: the path is a C string that is never freed, and `unlink` is safe in a signal handler.
            unsafe { libc::unlink(path) };
        }
        // SAFETY: both calls are safe in a signal handler, and take no pointers.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }

    pub fn remove_if_killed(path: &std::path::Path) {
        let Ok(path) = CString::new(path.as_os_str().as_bytes()) else { return };
        DRAFTS[COUNT.fetch_add(1, SeqCst) % DRAFTS.len()].store(path.into_raw(), SeqCst);
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGXFSZ, libc::SIGABRT] {
            // SAFETY: the handler makes only async-signal-safe calls. A signal that was ignored, as under `nohup`, or
            // handled already goes back to how it was.
            unsafe {
                let earlier = libc::signal(signal, remove_and_die as extern "C" fn(c_int) as libc::sighandler_t);
                if earlier != libc::SIG_DFL {
                    libc::signal(signal, earlier);
                }
            }
        }
    }
}

#[cfg(not(unix))]
mod signals {
    pub fn remove_if_killed(_: &std::path::Path) {}
}
