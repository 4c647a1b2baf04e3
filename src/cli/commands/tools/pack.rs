//! `trace pack`, which archives a recording with all that is needed to read it on another machine.

use std::io::Write;
use std::path::Path;

use owo_colors::Style;

use crate::cli::console::{Console, with_progress};
use crate::cli::guard;
use crate::cli::options::InputFiles;
use crate::cli::output::{OpenOutput, OutputFlags, OutputKind};
use crate::diagnostics::{Error, Result};
use crate::render::text::bytes;
use crate::reports::annotate::SourceFinder;
use crate::reports::pack::Pack;
use crate::symbols::locate::gather::FileRole;
use crate::ui::flags::{SourceFlags, SymbolFlags};

#[derive(clap::Args)]
#[command(
    after_help = "The archive is a tar file with the recording, its binaries, their debug data, \
                  the names of generated code and the kernel's sampled symbols. Every command \
                  reads it, on any machine. It is no more readable than the recording. Its name \
                  ends in .tar.zst, .tar.gz or .tar.\n\nExample:\n  trace pack perf.data \
                  --sources -o run.tar.zst"
)]
pub struct PackArgs {
    /// Add the source files that have samples, for `annotate`
    #[arg(long)]
    sources: bool,
    #[command(flatten)]
    files: InputFiles,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    names: SymbolFlags,
    #[command(flatten)]
    source_flags: SourceFlags,
}

/// How the tar file is compressed, which its name decides.
enum Compression {
    None,
    Gzip,
    #[cfg(feature = "zstd")]
    Zstd,
}

impl Compression {
    fn for_name(path: Option<&Path>) -> Result<Self> {
        let extension = path
            .and_then(|path| path.extension()?.to_str())
            .unwrap_or_default()
            .to_lowercase();
        match extension.as_str() {
            "tar" => Ok(Self::None),
            "gz" | "tgz" => Ok(Self::Gzip),
            "zip" | "xz" | "bz2" | "7z" => Err(Error::usage(format!(
                "a pack cannot be {extension}; end its name in .tar.zst, .tar.gz or .tar"
            ))),
            #[cfg(feature = "zstd")]
            _ => Ok(Self::Zstd),
            #[cfg(not(feature = "zstd"))]
            _ => Err(Error::usage(
                "this build leaves out zstd; end the pack's name in .tar.gz",
            )),
        }
    }

    fn write(&self, pack: &Pack, out: &mut dyn Write) -> std::io::Result<()> {
        match self {
            Self::None => pack.write(out),
            Self::Gzip => {
                let mut encoder =
                    flate2::write::GzEncoder::new(out, flate2::Compression::default());
                pack.write(&mut encoder)?;
                encoder.try_finish()
            }
            #[cfg(feature = "zstd")]
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                pack.write(&mut encoder)?;
                encoder.finish().map(drop)
            }
        }
    }
}

impl PackArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        self.names.refuse_report_flags()?;
        let compression = Compression::for_name(self.output.path())?;
        let source_options = self.source_flags.options()?;
        if self.source_flags.are_given() && !self.sources {
            return Err(Error::usage(
                "--source and --source-map say where the files for --sources are; add that",
            ));
        }
        let inputs = self.names.inputs(self.files.origins()?);
        let [origin] = &inputs.origins[..] else {
            return Err(Error::usage("a pack holds one recording; give only one"));
        };
        if self.output.is_terminal() {
            return Err(Error::usage(
                "say where the pack goes, as with -o run.tar.zst",
            ));
        }
        guard::refuse_overwriting_inputs(self.output.path(), &inputs)?;
        let mut pack = with_progress(&inputs.progress, || Pack::gather(&inputs, origin))?;
        if self.sources {
            pack.add_sources(&mut SourceFinder::new(source_options, &inputs));
        }
        console.warn(std::mem::take(&mut pack.warnings));
        self.output.refuse_overwriting_files(pack.files_used())?;
        let mut originals = pack
            .originals()
            .map_err(|error| Error::input_from(error).within(&origin.name()))?;
        // A stream is packed from a temporary copy, which lacks the stream's mode, so that is added
        // here. A pipe is readable only by its owner.
        originals.extend(match origin.path() {
            Some(path) => path.metadata().ok(),
            None => same_file::Handle::stdin()
                .and_then(|stdin| stdin.as_file().metadata())
                .ok(),
        });
        let write = |sink: &mut OpenOutput<'_>| Ok(compression.write(&pack, sink.out)?);
        self.output
            .write_as_private_as(&originals, console, OutputKind::Binary, write)?;
        if !console.fails_strictly() {
            print_contents(console, &pack);
        }
        Ok(())
    }
}

/// Lists every file in the pack, since any of them may be private.
fn print_contents(console: &Console, pack: &Pack) {
    for listed in pack.contents() {
        let role = match listed.role {
            FileRole::Recording => "recording",
            FileRole::Binary => "binary",
            FileRole::DebugData => "debug data",
            FileRole::Names => "names",
            FileRole::Source => "source",
        };
        console.print_now(
            "packed",
            Style::new().bold(),
            &format!("{role:<10} {:>10}  {}", bytes(listed.size), listed.origin),
        );
    }
    let tell = |what| console.print_now("inside:", Style::new().bold(), what);
    tell(
        "the recording is unchanged, with any command lines, paths and settings that its \
         recorder kept",
    );
    if pack.is_core {
        tell("it is a core file, which holds all of the program's data, secrets included");
    }
    if pack.has_stack_copies {
        tell(
            "it has copies of stack memory, which hold the program's environment variables and \
             other data",
        );
    }
}
