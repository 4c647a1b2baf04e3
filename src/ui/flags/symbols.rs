//! The flags that say where names come from, and how they are spelt.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::diagnostics::{Error, ReportNotice, Result, Warning};
use crate::input::Origin;
use crate::profile::FrameFormat;
use crate::recording::Inputs;
use crate::symbols::SymbolOptions;

#[derive(clap::Args)]
#[command(next_help_heading = "Names")]
pub struct Names {
    /// A binary to take names from (repeatable) [default for OSv: build/release/loader.elf]
    #[arg(short = 'e', long = "exe", value_name = "FILE")]
    pub executables: Vec<PathBuf>,
    /// A folder with binaries or debug files (repeatable)
    #[arg(long = "symbols", value_name = "DIR")]
    directories: Vec<PathBuf>,
    /// Look for the recorded binaries under DIR, and nowhere else
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    /// A copy of the recorded machine's /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,
    /// The part of a fat Mach-O file to use, such as arm64
    #[arg(long, value_name = "NAME")]
    arch: Option<String>,
    /// Ask the servers in DEBUGINFOD_URLS for missing debug data and binaries
    #[arg(long)]
    debuginfod: bool,
    /// Guess the callers of stacks that are deeper than perf's copies of them, from the same thread's earlier stacks
    #[arg(long)]
    stitch: bool,
    /// Use OSv's build/debug/loader.elf
    #[arg(short, long)]
    debug: bool,
    /// Use only OSv's FILE.symbols
    #[arg(short = 'S', long)]
    use_symbols_file: bool,
    /// Do not look addresses up
    #[arg(short = 'x', long)]
    no_resolve: bool,
    /// Leave inlined calls in their enclosing function
    #[arg(long, visible_alias = "no-inlined-by")]
    no_inline: bool,
    /// Show names as the linker has them
    #[arg(long)]
    no_demangle: bool,
    /// Leave out template arguments and parameters
    #[arg(long)]
    short_names: bool,
    /// Show line numbers
    #[arg(short = 'L', long)]
    show_line_number: bool,
    /// Show file names
    #[arg(short = 'F', long)]
    show_file_name: bool,
    /// Show addresses
    #[arg(short = 'A', long)]
    show_address: bool,
}

impl Names {
    pub fn default_kernel(&self) -> PathBuf {
        Path::new("build")
            .join(if self.debug { "debug" } else { "release" })
            .join("loader.elf")
    }

    pub fn options(&self) -> SymbolOptions {
        SymbolOptions {
            executables: self.executables.clone(),
            default_kernel: Some(self.default_kernel()),
            directories: self.directories.clone(),
            symfs: self.symfs.clone(),
            kallsyms: self.kallsyms.clone(),
            arch: self.arch.clone(),
            no_names: self.no_resolve,
            symbols_file_only: self.use_symbols_file,
            reads_debug_data: true,
            stitches: self.stitch,
            downloads: self.debuginfod.then(Arc::default),
            ..SymbolOptions::default()
        }
    }

    pub fn spelling(&self) -> FrameFormat {
        FrameFormat {
            show_file: self.show_file_name,
            show_line: self.show_line_number,
            show_address: self.show_address,
            no_inline: self.no_inline,
            no_demangle: self.no_demangle,
            short_names: self.short_names,
            ..FrameFormat::default()
        }
    }

    /// For a command that only finds names, and shows none.
    pub fn refuse_choices_of_a_report(&self) -> Result<()> {
        let choices = [
            ("-x", self.no_resolve),
            ("--stitch", self.stitch),
            ("--no-inline", self.no_inline),
            ("--no-demangle", self.no_demangle),
            ("--short-names", self.short_names),
            ("-L", self.show_line_number),
            ("-F", self.show_file_name),
            ("-A", self.show_address),
        ];
        match given(choices).next() {
            Some(flag) => Err(Error::usage(format!(
                "{flag} changes nothing here; give it to the report instead"
            ))),
            None => Ok(()),
        }
    }

    /// For a command that names addresses by `-e` alone.
    pub fn idle_choices_of_a_recording(&self) -> impl Iterator<Item = Warning> {
        let choices = [
            ("-x", self.no_resolve),
            ("--stitch", self.stitch),
            ("-S", self.use_symbols_file),
        ];
        given(choices).map(|flag| {
            ReportNotice::IdleFlag {
                flag,
                reason: "it is for recordings",
            }
            .into()
        })
    }

    pub fn inputs(&self, origins: Vec<Origin>) -> Inputs {
        let names = self.options();
        let progress = names.downloads.clone().unwrap_or_default();
        Inputs {
            names,
            progress,
            ..Inputs::of(origins)
        }
    }
}

/// Those of `flags` that are marked as given.
fn given(
    flags: impl IntoIterator<Item = (&'static str, bool)>,
) -> impl Iterator<Item = &'static str> {
    flags
        .into_iter()
        .filter_map(|(flag, is_given)| is_given.then_some(flag))
}
