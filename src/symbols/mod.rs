//! From a module and an address to functions, files and lines, or to the reason why there are none.

pub(crate) mod binary;
pub(crate) mod demangle;
pub(crate) mod formats;
mod guest;
mod image;
pub(crate) mod locate;
pub(crate) mod mapped;
mod runtime_names;
pub(crate) mod shorten;
mod sources;
mod symbolizer;

use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use demangle::demangle;
pub(crate) use formats::dwarf::LineAndColumn;
#[cfg(target_os = "linux")]
pub(crate) use formats::kernel::{running_kernel_build_id, running_kernel_symbols};
pub(crate) use image::Image;
pub(crate) use locate::cache::BuildIdCache;
pub(crate) use locate::gather::{FileRole, PackFiles};
pub(crate) use locate::locator::Locator;
pub(crate) use shorten::shorten;
pub(crate) use symbolizer::Symbolizer;

use crate::input::Progress;
use crate::model::PackedFiles;

/// Where to find names, and how much to find out.
#[derive(Debug, Clone, Default)]
pub(crate) struct SymbolOptions {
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
    /// Whether lines or inlined functions will be used. Otherwise symbol tables are enough, and much faster.
    pub reads_debug_data: bool,
    /// Whether stacks that are deeper than their copies are completed from earlier ones.
    pub stitches: bool,
    /// If debuginfod servers are to be asked, where their downloads show.
    pub downloads: Option<Arc<Progress>>,
    /// The [`Locator`] fills these in: the servers, and the pack that `symfs` lies in.
    pub servers: Option<Arc<locate::debuginfod::Servers>>,
    pub pack: Option<Arc<PackedFiles>>,
}

/// One function at an address. A lookup gives these innermost first; all but the last are inlined.
#[derive(Debug, Clone, Default)]
pub(crate) struct ResolvedFrame {
    /// Possibly mangled. Empty when unknown, as is `file`.
    pub name: String,
    pub file: String,
    pub line: u32,
    pub declared: Option<Arc<Declared>>,
    /// Where the function starts, if its name is missing or is not its alone.
    pub start: Option<u64>,
    pub aliases: Vec<String>,
}

/// Where debug data says that a function is declared.
#[derive(Debug, Clone, Default)]
pub(crate) struct Declared {
    pub file: String,
    pub line: u32,
    pub column: u32,
    /// The namespaces and classes around it, unless its name has them.
    pub scope: String,
}

impl ResolvedFrame {
    fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }
}
