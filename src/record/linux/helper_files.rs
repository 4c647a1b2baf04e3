//! Files of ours that a recorded program loads: the library of `--heap`, and a script for node.
//!
//! Its environment names them, and it hands that on. So they must be there for as long as any
//! descendant runs, and for whichever user that has become.

use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};

/// Where root's files go, since a program that gives up its rights cannot look into root's home.
const SYSTEM_CACHE: &str = "/var/cache/trace";

/// A file that is embedded in our binary, and written to disk when a program needs it.
pub struct HelperFile {
    pub stem: &'static str,
    pub extension: &'static str,
    pub bytes: &'static [u8],
    /// Whether it is mapped as code, which a file system can forbid.
    pub is_code: bool,
}

impl HelperFile {
    /// Writes the file to a permanent folder, unless it is there already, and returns its path.
    pub fn install(&self) -> io::Result<PathBuf> {
        let home = std::env::home_dir().map(|home| home.join(".cache"));
        let cache = std::env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or(home)
            .filter(|cache| cache.is_absolute());
        let own = cache
            .ok_or_else(|| io::Error::other("HOME is not set"))
            .and_then(|cache| self.write_in(&cache.join("trace")));
        if nix::unistd::geteuid().is_root() && !own.as_ref().is_ok_and(|path| is_public(path)) {
            return self.write_in(Path::new(SYSTEM_CACHE)).or(own);
        }
        own
    }

    /// Writes the file to `folder`, under a name that includes a hash of its content.
    pub fn write_in(&self, folder: &Path) -> io::Result<PathBuf> {
        if folder
            .as_os_str()
            .as_encoded_bytes()
            .iter()
            .any(|byte| b" :\"\\$".contains(byte))
        {
            return Err(io::Error::other(
                "its path has a character that the loader or node would misread",
            ));
        }
        std::fs::create_dir_all(folder)?;
        // The caller's umask must not shut other users out.
        std::fs::set_permissions(folder, PermissionsExt::from_mode(0o755))?;
        if self.is_code && statvfs(folder)?.flags().contains(FsFlags::ST_NOEXEC) {
            return Err(io::Error::other("its file system is mounted noexec"));
        }
        let hash = twox_hash::XxHash3_128::oneshot(self.bytes) as u64;
        let path = folder.join(format!("{}-{hash:016x}.{}", self.stem, self.extension));
        if !std::fs::read(&path).is_ok_and(|bytes| bytes == self.bytes) {
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(self.bytes)?;
            draft
                .as_file()
                .set_permissions(PermissionsExt::from_mode(0o644))?;
            draft.persist(&path)?;
        }
        Ok(path)
    }
}

/// Whether every user can reach the file at `path`.
fn is_public(path: &Path) -> bool {
    let is_open = |folder: &Path| {
        folder
            .metadata()
            .is_ok_and(|metadata| metadata.mode() & 0o001 != 0)
    };
    path.canonicalize().is_ok_and(|real| {
        path.ancestors()
            .skip(1)
            .chain(real.ancestors().skip(1))
            .all(is_open)
    })
}
