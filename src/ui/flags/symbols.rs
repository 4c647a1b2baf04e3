//! The flags that say where symbols come from, and how a frame is written.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::diagnostics::{Error, ReportNotice, Result, Warning};
use crate::input::Origin;
use crate::profile::FrameFormat;
use crate::recording::Inputs;
use crate::render::command_line::CommandLine;
use crate::symbols::SymbolOptions;

// The flags that `--help` lists under "Names".
#[derive(clap::Args)]
#[command(next_help_heading = "Names")]
pub struct SymbolFlags {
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
    /// Guess the callers of stacks that are deeper than perf's copies of them, from the same
    /// thread's earlier stacks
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

impl SymbolFlags {
    /// Where OSv's build puts its kernel, which has the symbols of an OSv trace.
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

    /// The flags that give [`options`](Self::options). A view has no part in them.
    pub(super) fn lookup_flags(&self) -> CommandLine {
        let Self {
            executables,
            directories,
            symfs,
            kallsyms,
            arch,
            debuginfod,
            stitch,
            debug,
            use_symbols_file,
            no_resolve,
            // These are in the view, and `write_frame_format` writes them.
            no_inline: _,
            no_demangle: _,
            short_names: _,
            show_line_number: _,
            show_file_name: _,
            show_address: _,
        } = self;
        let mut line = CommandLine::default();
        line.add_each("exe", executables.iter().map(|path| path.display()));
        line.add_each("symbols", directories.iter().map(|path| path.display()));
        line.add_each("symfs", symfs.as_deref().map(Path::display));
        line.add_each("kallsyms", kallsyms.as_deref().map(Path::display));
        line.add_each("arch", arch);
        line.switch("debuginfod", *debuginfod);
        line.switch("stitch", *stitch);
        line.switch("debug", *debug);
        line.switch("use-symbols-file", *use_symbols_file);
        line.switch("no-resolve", *no_resolve);
        line
    }

    pub fn frame_format(&self) -> FrameFormat {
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

    /// Refuses the flags that only change a report, for `trace pack`, which shows no frames.
    pub fn refuse_report_flags(&self) -> Result<()> {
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

    /// A note for each given flag that needs a recording, for `trace symbolize`, which has none.
    pub fn notes_on_recording_flags(&self) -> impl Iterator<Item = Warning> {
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

    /// The inputs for `origins`, with their symbols looked up as these flags say.
    pub fn inputs(&self, origins: Vec<Origin>) -> Inputs {
        let names = self.options();
        let progress = names.downloads.clone().unwrap_or_default();
        Inputs {
            symbol_options: names,
            progress,
            ..Inputs::of(origins)
        }
    }
}

pub(super) fn write_frame_format(format: &FrameFormat, line: &mut CommandLine) {
    let FrameFormat {
        no_inline,
        no_demangle,
        short_names,
        show_line,
        show_file,
        show_address,
        // This one is written among the flags that choose stacks.
        merge_names: _,
        // These come from the flags of single commands, which write them themselves.
        granularity: _,
        keeps_everything: _,
    } = *format;
    line.switch("no-inline", no_inline);
    line.switch("no-demangle", no_demangle);
    line.switch("short-names", short_names);
    line.switch("show-line-number", show_line);
    line.switch("show-file-name", show_file);
    line.switch("show-address", show_address);
}

/// The names of those of `flags` that are marked as given.
fn given(
    flags: impl IntoIterator<Item = (&'static str, bool)>,
) -> impl Iterator<Item = &'static str> {
    flags
        .into_iter()
        .filter_map(|(flag, is_given)| is_given.then_some(flag))
}
