//! From a module and an address to functions, files and lines, or to the reason why there are none.

mod binary;
mod demangle;
mod dwarf;
mod guest;
mod kernel;
mod library;
mod mapped;
mod namer;
mod pdb;
mod plt;
mod search;
mod shorten;
mod table;
mod unwind;

use std::path::PathBuf;

pub(crate) use demangle::readable_name;
pub(crate) use library::Library;
pub(crate) use namer::{Namer, Symbol};
pub(crate) use unwind::Unwinder;

/// Where to find names, and how to spell them.
#[derive(Debug, Clone, Default)]
pub(crate) struct NameOptions {
    /// Binaries given by the user, which come before any that the recording points to.
    pub executables: Vec<PathBuf>,
    /// An OSv kernel to use, if it exists and the user gave none.
    pub default_kernel: Option<PathBuf>,
    pub directories: Vec<PathBuf>,
    /// The root under which recorded paths lie. With one, nothing else on this machine is consulted.
    pub symfs: Option<PathBuf>,
    pub kallsyms: Option<PathBuf>,
    /// Which part of a fat Mach-O file to use.
    pub arch: Option<String>,
    pub no_names: bool,
    pub symbols_file_only: bool,
    pub no_inline: bool,
    pub no_demangle: bool,
    pub short_names: bool,
    /// Whether files and lines will be used. Without them and inlining, debug data need not be read.
    pub lines: bool,
}

/// One function at an address. A lookup gives these innermost first; all but the last are inlined.
#[derive(Debug, Clone, Default)]
pub(crate) struct Place {
    /// Possibly mangled. Empty when unknown, as is `file`.
    pub name: String,
    pub file: String,
    pub line: u32,
}

impl Place {
    fn named(name: &str) -> Vec<Self> {
        vec![Self { name: name.to_owned(), ..Self::default() }]
    }
}

/// The build id of the binary at `path`.
#[cfg(target_os = "linux")]
pub(crate) fn build_id(path: &std::path::Path) -> Option<Vec<u8>> {
    binary::Binary::open(path, None).ok().map(|binary| binary.build_id)
}
