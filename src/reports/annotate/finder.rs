//! Finds a recorded source file on the local file system.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::paths::path_parts;
use super::rust_library::RustLibraries;
use crate::diagnostics::{Error, Result, SourceNotice};
use crate::recording::Inputs;

/// The size limit for a source file. It is several times the largest amalgamations, such as
/// SQLite's.
const MAX_SOURCE_BYTES: u64 = 64 << 20;

/// A path substitution, written `FROM=TO`: files recorded under one folder are now under another.
#[derive(Debug, Clone)]
pub struct SourceMap {
    from: String,
    to: PathBuf,
}

impl FromStr for SourceMap {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (from, to) = text
            .split_once('=')
            .ok_or_else(|| Error::usage("write it as FROM=TO"))?;
        Ok(Self {
            from: from.to_owned(),
            to: to.into(),
        })
    }
}

/// Where the user has said to look for source files.
#[derive(Debug, Clone, Default)]
pub struct SourceOptions {
    pub maps: Vec<SourceMap>,
    pub folders: Vec<PathBuf>,
}

impl SourceOptions {
    /// Fails if a folder that the user named is missing.
    pub fn check(&self) -> Result<()> {
        let targets = self
            .maps
            .iter()
            .map(|map| &map.to)
            .filter(|to| !to.as_os_str().is_empty());
        for path in targets.chain(&self.folders) {
            path.metadata()
                .map_err(|error| Error::unreadable(path, error))?;
        }
        match self.folders.iter().find(|folder| !folder.is_dir()) {
            Some(file) => {
                let error = Error::usage(format!("{} is not a folder", file.display()));
                Err(error.with_hint("--source takes a folder"))
            }
            None => Ok(()),
        }
    }
}

/// A source file that was found and read.
pub struct FoundSource {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    /// Whether it is known to be the text that was compiled, whatever its modification time.
    pub is_known_unchanged: bool,
}

/// Looks for source files where the user said, at their recorded paths, beside their binaries, and
/// in Rust toolchains.
pub struct SourceFinder {
    options: SourceOptions,
    symfs: Option<PathBuf>,
    rust: RustLibraries,
}

impl SourceFinder {
    pub fn new(options: SourceOptions, inputs: &Inputs) -> Self {
        Self {
            options,
            symfs: inputs.symbol_options.symfs.clone(),
            rust: RustLibraries::default(),
        }
    }

    /// Finds and reads the file that was recorded as `file` and compiled into `binary`.
    pub fn read(&mut self, file: &str, binary: Option<&Path>) -> Result<FoundSource, SourceNotice> {
        let found = first_readable(
            file,
            [
                self.user_candidates(file),
                self.default_candidates(file, binary),
            ]
            .concat(),
        );
        if found.is_ok() {
            return found;
        }
        if let ["rustc", commit, within @ ..] = &path_parts(file)[..] {
            let path = self.rust.of_commit(commit).map(|root| under(root, within));
            let bytes = path.as_deref().and_then(|path| read_source(path).ok());
            let found = path.zip(bytes).map(|(path, bytes)| FoundSource {
                path,
                bytes,
                is_known_unchanged: true,
            });
            return found.ok_or(SourceNotice::NoRustSource);
        }
        found
    }

    /// Reads `file` for a recording that came in a pack. Its paths are from another machine, so
    /// only the user's folders are searched, and then the `packed` copy is used.
    pub fn read_packed(
        &self,
        file: &str,
        packed: Option<&[u8]>,
    ) -> Result<FoundSource, SourceNotice> {
        let from_pack = |bytes: &[u8]| FoundSource {
            path: file.into(),
            bytes: bytes.to_vec(),
            is_known_unchanged: true,
        };
        first_readable(file, self.user_candidates(file))
            .or_else(|notice| packed.map(from_pack).ok_or(notice))
    }

    /// The paths that the user's options give for `file`, best first.
    fn user_candidates(&self, file: &str) -> Vec<PathBuf> {
        let parts = path_parts(without_scheme(file));
        let mut candidates = Vec::new();
        for map in &self.options.maps {
            candidates.extend(
                parts
                    .strip_prefix(&path_parts(&map.from)[..])
                    .map(|rest| under(&map.to, rest)),
            );
        }
        for tail in tails(&parts) {
            candidates.extend(
                self.options
                    .folders
                    .iter()
                    .map(|folder| under(folder, tail)),
            );
        }
        candidates
    }

    /// The paths to try by default: under the symfs, as recorded, and beside the binary.
    fn default_candidates(&self, file: &str, binary: Option<&Path>) -> Vec<PathBuf> {
        let file = without_scheme(file);
        let parts = path_parts(file);
        let mut candidates = Vec::from_iter(self.symfs.iter().map(|root| under(root, &parts)));
        // Skip UNC paths: on Windows, even testing that one exists connects to another machine.
        if !file.starts_with(['/', '\\']) || !file[1..].starts_with(['/', '\\']) {
            candidates.push(file.into());
        }
        if let Some(beside) = binary.and_then(Path::parent) {
            candidates.extend(tails(&parts).map(|tail| under(beside, tail)));
        }
        candidates
    }
}

fn without_scheme(file: &str) -> &str {
    file.strip_prefix("file://").unwrap_or(file)
}

/// The suffixes of a path, longest first.
fn tails<'a>(parts: &'a [&'a str]) -> impl Iterator<Item = &'a [&'a str]> {
    // Short suffixes of the standard library's paths, such as `mod.rs`, would match in any project.
    let last_start = if parts.first() == Some(&"rustc") {
        3
    } else {
        usize::MAX
    };
    (0..parts.len())
        .take_while(move |&start| start <= last_start)
        .map(|start| &parts[start..])
}

fn first_readable(file: &str, candidates: Vec<PathBuf>) -> Result<FoundSource, SourceNotice> {
    let mut failure = None;
    for path in candidates.into_iter().filter(|path| path.exists()) {
        match read_source(&path) {
            Ok(bytes) => {
                return Ok(FoundSource {
                    path,
                    bytes,
                    is_known_unchanged: false,
                });
            }
            Err(error) => {
                failure = failure.or(Some(SourceNotice::Unreadable {
                    path,
                    cause: error.to_string(),
                }))
            }
        }
    }
    Err(failure.unwrap_or_else(|| SourceNotice::NotFound {
        file: file.to_owned(),
    }))
}

/// Joins `parts` to `folder`, dropping any part that could lead out of it.
fn under(folder: &Path, parts: &[&str]) -> PathBuf {
    let mut path = folder.to_owned();
    path.extend(
        parts
            .iter()
            .filter(|part| **part != ".." && !part.ends_with(':')),
    );
    path
}

/// Reads a regular file of limited size. The path comes from the recording, so it may lead to a
/// device, to a FIFO that blocks, or to a file without an end.
fn read_source(path: &Path) -> std::io::Result<Vec<u8>> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(std::io::Error::other("it is not a regular file"));
    }
    if metadata.len() > MAX_SOURCE_BYTES {
        return Err(std::io::Error::other(format!(
            "it is larger than {} MiB",
            MAX_SOURCE_BYTES >> 20
        )));
    }
    let mut bytes = Vec::new();
    File::open(path)?
        .take(metadata.len())
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}
