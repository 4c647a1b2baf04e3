//! Symbolization: from a module and an address to functions, files and lines, or to the reason why
//! there are none.
//!
//! The [`Symbolizer`] groups an input's frames by module. For each module, `sources` chooses where
//! its symbols come from: a binary, kallsyms, a JIT's map or dump, or the files of an OSv `guest`.
//! The [`Locator`], in `locate`, finds binaries and their debug data and checks that they are of
//! the build that ran. The parsers are in `formats`. A lookup returns [`ResolvedFrame`]s, which the
//! symbolizer demangles and interns.
//!
//! An address *as linked* is the virtual address that the binary's own symbol table uses. Recorded
//! addresses, such as file offsets, are converted to that before a lookup.

pub(crate) mod cfi;
pub(crate) mod demangle;
pub(crate) mod formats;
mod guest;
mod image;
pub(crate) mod locate;
pub(crate) mod mapped;
mod runtime_names;
mod section;
pub(crate) mod shorten;
mod sources;
mod symbolizer;

use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use demangle::demangle;
pub(crate) use formats::dwarf::LineAndColumn;
#[cfg(target_os = "linux")]
pub(crate) use formats::kernel::{running_kernel_build_id, running_kernel_symbols};
pub(crate) use image::BinaryImage;
pub(crate) use locate::cache::BuildIdCache;
pub(crate) use locate::gather::{FileRole, PackFiles};
pub(crate) use locate::locator::Locator;
pub(crate) use shorten::shorten;
pub(crate) use symbolizer::Symbolizer;

use crate::input::ReadProgress;
use crate::model::PackedFiles;

/// Where to look for symbols, and how much detail to read.
#[derive(Debug, Clone, Default)]
pub(crate) struct SymbolOptions {
    /// Binaries given by the user, which take precedence over any that the recording points to.
    pub executables: Vec<PathBuf>,
    /// An OSv kernel to use, if it exists and the user gave none.
    pub default_kernel: Option<PathBuf>,
    /// More folders to search for binaries, debug files and JIT maps.
    pub directories: Vec<PathBuf>,
    /// The root under which recorded paths lie, as for perf's `--symfs`. If it is set, this
    /// machine's own files are not used in their place.
    pub symfs: Option<PathBuf>,
    /// A copy of the recorded machine's `/proc/kallsyms`.
    pub kallsyms: Option<PathBuf>,
    /// Which architecture of a fat Mach-O file to use.
    pub arch: Option<String>,
    /// Do not symbolize at all.
    pub no_names: bool,
    /// For an OSv trace, use only the `.symbols` file beside it.
    pub symbols_file_only: bool,
    /// Whether lines or inlined functions are wanted. If not, symbol tables are enough, and are
    /// much faster to read.
    pub reads_debug_data: bool,
    /// Whether the addresses in a function need not be told apart, so that one can stand for all.
    pub tells_only_functions: bool,
    /// Whether a stack that is deeper than its copy is completed from earlier samples.
    pub stitches: bool,
    /// If debuginfod servers may be asked, the progress bar for their downloads.
    pub downloads: Option<Arc<ReadProgress>>,
    /// The debuginfod servers. The [`Locator`] fills this in.
    pub servers: Option<Arc<locate::debuginfod::DebuginfodServers>>,
    /// The pack that `symfs` lies in, if any. The [`Locator`] fills this in.
    pub pack: Option<Arc<PackedFiles>>,
}

/// One function at an address, with its source line. A lookup returns these innermost first, and
/// all but the last are inlined.
#[derive(Debug, Clone, Default)]
pub(crate) struct ResolvedFrame {
    /// Possibly mangled. Empty when unknown.
    pub name: String,
    /// Empty when unknown.
    pub file: String,
    /// 0 when unknown.
    pub line: u32,
    pub declared: Option<Arc<ResolvedDeclaration>>,
    /// The function's first address, if it has no name or shares its name with another function.
    pub start: Option<u64>,
    /// The other symbols at the function's address.
    pub aliases: Vec<String>,
}

/// Where debug data says that a function is declared.
#[derive(Debug, Clone, Default)]
pub(crate) struct ResolvedDeclaration {
    pub file: String,
    pub line: u32,
    pub column: u32,
    /// The namespaces and classes around it, unless its name has them.
    pub scope: String,
}

impl ResolvedFrame {
    /// A frame that has a name and nothing else.
    fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }
}
