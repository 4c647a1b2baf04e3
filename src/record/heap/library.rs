//! Gets the preloaded library into a command.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use tempfile::TempDir;

use super::protocol::VARIABLE;
use crate::diagnostics::{Error, Result};
use crate::model::base_name;
use crate::record::linux::helper_files::HelperFile;
use crate::record::linux::target::{Launch, Variable};

const FILE: HelperFile = HelperFile {
    stem: "libtrace-heap",
    extension: "so",
    // Empty where build.rs could not make it.
    bytes: include_bytes!(concat!(env!("OUT_DIR"), "/preload.so")),
    is_code: true,
};

/// The library as a file.
pub struct Library {
    path: PathBuf,
    _folder: Option<TempDir>,
}

/// Whether a process that maps the file at `path` has loaded the library.
pub fn is_library(path: &str) -> bool {
    base_name(path).starts_with(FILE.stem)
}

impl Library {
    /// Puts it in a folder that lasts, or else in a temporary one. The library takes itself out of `LD_PRELOAD` once the
    /// recording is over.
    pub fn install() -> Result<Self> {
        if FILE.bytes.is_empty() {
            return Err(Error::usage(
                "--heap works on x86-64 with glibc only; here, record with heaptrack and read its file",
            ));
        }
        if let Ok(path) = FILE.install() {
            return Ok(Self {
                path,
                _folder: None,
            });
        }
        let in_temporary_folder = || {
            let folder = tempfile::tempdir()?;
            Ok(Self {
                path: FILE.write_in(folder.path())?,
                _folder: Some(folder),
            })
        };
        in_temporary_folder().map_err(|error: io::Error| {
            Error::input(format!(
                "cannot write the library that --heap preloads ({error}); set XDG_CACHE_HOME or TMPDIR to a folder where \
                 you can write and run files"
            ))
        })
    }

    /// `setup` tells the library where the ring is.
    pub fn preload(&self, launch: &mut Launch, setup: OsString) {
        let mut libraries = OsString::from(&self.path);
        if let Some(others) = std::env::var_os("LD_PRELOAD").filter(|others| !others.is_empty()) {
            libraries.extend([":".into(), others]);
        }
        launch.environment.push(Variable {
            name: "LD_PRELOAD",
            value: libraries,
        });
        launch.environment.push(Variable {
            name: VARIABLE,
            value: setup,
        });
    }
}
