//! Finds the source of Rust's standard library, which debug info records under `/rustc/COMMIT`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Where the `rust-src` component is, relative to a toolchain's root.
const SOURCE: &str = "lib/rustlib/src/rust";

struct Toolchain {
    commit: String,
    source: PathBuf,
}

/// The installed toolchains that have their source. They are looked for when first needed.
#[derive(Default)]
pub struct RustLibraries(Option<Vec<Toolchain>>);

impl RustLibraries {
    /// The folder that corresponds to `/rustc/COMMIT`. The commit must match exactly, since another
    /// version has different line numbers.
    pub fn of_commit(&mut self, commit: &str) -> Option<&Path> {
        let toolchains = self
            .0
            .get_or_insert_with(|| roots().iter().filter_map(|root| toolchain(root)).collect());
        toolchains
            .iter()
            .find(|toolchain| toolchain.commit == commit)
            .map(|toolchain| toolchain.source.as_path())
    }
}

/// Possible roots of toolchains: rustup's, and the parent of each folder in `PATH`, which is where
/// a system-wide toolchain would be.
fn roots() -> Vec<PathBuf> {
    let in_home = || std::env::home_dir().map(|home| home.join(".rustup"));
    let rustup = std::env::var_os("RUSTUP_HOME")
        .map(PathBuf::from)
        .or_else(in_home);
    let installed = rustup.and_then(|rustup| rustup.join("toolchains").read_dir().ok());
    let mut roots: Vec<_> = installed
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
    roots.extend(folders.filter_map(|folder| folder.parent().map(Path::to_owned)));
    roots
}

fn toolchain(root: &Path) -> Option<Toolchain> {
    let source = Some(root.join(SOURCE)).filter(|source| source.is_dir())?;
    let version = Command::new(root.join("bin/rustc"))
        .arg("-vV")
        .stdin(Stdio::null())
        .output()
        .ok()?;
    let version = String::from_utf8_lossy(&version.stdout);
    let commit = version
        .lines()
        .find_map(|line| line.strip_prefix("commit-hash: "))?;
    Some(Toolchain {
        commit: commit.to_owned(),
        source,
    })
}
