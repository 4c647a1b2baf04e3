//! Which files to read, and where their binaries are.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::input::{Origin, ReadProgress};
use crate::symbols::SymbolOptions;

/// The files or bytes that make up a [`Recording`](crate::Recording), and where to find symbols for
/// their addresses.
#[derive(Debug, Clone)]
#[must_use]
pub struct Inputs {
    pub(crate) origins: Vec<Origin>,
    pub(crate) symbol_options: SymbolOptions,
    pub(crate) progress: Arc<ReadProgress>,
}

impl Inputs {
    pub(crate) fn of(origins: Vec<Origin>) -> Self {
        Self {
            origins,
            symbol_options: SymbolOptions::default(),
            progress: Arc::default(),
        }
    }

    /// The files that the user gave as sources of symbols.
    pub(crate) fn symbol_files(&self) -> impl Iterator<Item = &Path> {
        self.symbol_options
            .executables
            .iter()
            .chain(&self.symbol_options.kallsyms)
            .map(PathBuf::as_path)
    }

    /// The file at `path`. Its format is recognised by content, and it may be compressed.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::of(vec![Origin::Path(path.into())])
    }

    /// An input that is in memory. Messages call it `name`.
    pub fn bytes(name: &str, bytes: impl Into<Arc<[u8]>>) -> Self {
        Self::of(vec![Origin::Bytes(name.to_owned(), bytes.into())])
    }

    /// Also the file at `path`, whose weights are added to the others'.
    pub fn and_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.origins.push(Origin::Path(path.into()));
        self
    }

    /// Takes symbols from the binary at `path`, in preference to any that the inputs point to. Each
    /// call adds a binary.
    pub fn executable(mut self, path: impl Into<PathBuf>) -> Self {
        self.symbol_options.executables.push(path.into());
        self
    }

    /// Also looks for binaries and debug files in `folder`. Each call adds a folder.
    pub fn symbols(mut self, folder: impl Into<PathBuf>) -> Self {
        self.symbol_options.directories.push(folder.into());
        self
    }

    /// Looks for the recorded binaries under `root`, and nowhere else on this machine.
    pub fn symfs(mut self, root: impl Into<PathBuf>) -> Self {
        self.symbol_options.symfs = Some(root.into());
        self
    }

    /// Takes the Linux kernel's symbols from this copy of `/proc/kallsyms`.
    pub fn kallsyms(mut self, path: impl Into<PathBuf>) -> Self {
        self.symbol_options.kallsyms = Some(path.into());
        self
    }
}
