//! Writes the embedded preload library to disk, and adds it to a command's `LD_PRELOAD`.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tempfile::TempDir;

use super::protocol::RING_VARIABLE;
use crate::diagnostics::{Error, Result};
use crate::model::base_name;
use crate::record::linux::helper_files::HelperFile;
use crate::record::linux::target::{CommandSpec, EnvVariable};

const FILE: HelperFile = HelperFile {
    stem: "libtrace-heap",
    extension: "so",
    // The library is empty on targets for which build.rs cannot build it.
    bytes: include_bytes!(concat!(env!("OUT_DIR"), "/preload.so")),
    is_code: true,
};

/// The preload library's file on disk.
pub struct PreloadLibrary {
    path: PathBuf,
    /// The temporary folder that holds it, if no permanent one could be used.
    _folder: Option<TempDir>,
}

/// Whether a process that maps the file at `path` has loaded the library.
pub fn is_library(path: &str) -> bool {
    base_name(path).starts_with(FILE.stem)
}

impl PreloadLibrary {
    /// Writes the library to a permanent folder, or else to a temporary one. The latter is safe
    /// because the library removes itself from `LD_PRELOAD` once the recording is over.
    pub fn install() -> Result<Self> {
        if FILE.bytes.is_empty() {
            return Err(Error::usage(
                "--heap works on x86-64 with glibc only; here, record with heaptrack and read \
                 its file",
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
                "cannot write the library that --heap preloads ({error}); set XDG_CACHE_HOME or \
                 TMPDIR to a folder where you can write and run files"
            ))
        })
    }

    pub fn bytes() -> &'static [u8] {
        /// The headers of an ELF file are read in place.
        static ALIGNED: LazyLock<Vec<u64>> =
            LazyLock::new(|| bytemuck::pod_collect_to_vec(FILE.bytes));
        bytemuck::cast_slice(&ALIGNED)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes `launch` preload the library. `setup` tells the library where the ring is.
    pub fn preload(&self, launch: &mut CommandSpec, setup: OsString) {
        let mut libraries = OsString::from(&self.path);
        if let Some(others) = std::env::var_os("LD_PRELOAD").filter(|others| !others.is_empty()) {
            libraries.extend([":".into(), others]);
        }
        launch.environment.push(EnvVariable {
            name: "LD_PRELOAD",
            value: libraries,
        });
        launch.environment.push(EnvVariable {
            name: RING_VARIABLE,
            value: setup,
        });
    }
}
