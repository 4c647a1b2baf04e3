//! From a module and an address to functions, files and lines, or to the reason why there are none.

mod binary;
pub(crate) mod build_id;
mod cache;
mod debuginfod;
mod declarations;
mod demangle;
mod dwarf;
mod gather;
mod guest;
mod image;
mod jit_dump;
mod jit_map;
mod kernel;
mod locator;
mod mapped;
mod namer;
mod object_file;
mod pdb;
mod pdb_search;
pub(crate) mod pe;
mod plt;
mod runtime_names;
mod search;
mod shorten;
mod sources;
mod table;
mod unwind;
mod unwind_entries;

use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use cache::Cache;
pub(crate) use demangle::demangle;
pub(crate) use dwarf::Position;
pub(crate) use gather::{Gathered, Role};
pub(crate) use image::Image;
pub(crate) use locator::Locator;
pub(crate) use namer::Namer;
pub(crate) use shorten::shorten;
pub(crate) use unwind::Unwinder;
#[cfg(target_os = "linux")]
pub(crate) use {
    kernel::{running_kernel_build_id, running_kernel_symbols},
    unwind::{UnwindTables, continue_by_frame_pointers, walk_stack},
};

use crate::input::Progress;
use crate::model::PackedFiles;

/// Where to find names, and how much to find out.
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
    /// Whether lines or inlined functions will be used. Otherwise symbol tables are enough, and much faster.
    pub reads_debug_data: bool,
    /// Whether stacks that are deeper than their copies are completed from earlier ones.
    pub stitches: bool,
    /// If debuginfod servers are to be asked, where their downloads show.
    pub downloads: Option<Arc<Progress>>,
    /// The [`Locator`] fills these in: the servers, and the pack that `symfs` lies in.
    pub servers: Option<Arc<debuginfod::Servers>>,
    pub pack: Option<Arc<PackedFiles>>,
}

/// One function at an address. A lookup gives these innermost first; all but the last are inlined.
#[derive(Debug, Clone, Default)]
pub(crate) struct Place {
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

impl Place {
    fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }
}
