//! `trace symbolize`, which turns addresses into functions, files and lines as `addr2line` does.

use std::io::{BufRead, BufReader, Write};

use crate::cli::console::{Console, with_progress};
use crate::cli::guard;
use crate::cli::output::{OutputFlags, OutputKind};
use crate::diagnostics::{Error, Result};
use crate::input::Origin;
use crate::profile::FrameFormat;
use crate::render::text::escape_controls;
use crate::symbols::{Locator, ResolvedFrame};
use crate::ui::flags::SymbolFlags;

#[derive(clap::Args)]
pub struct SymbolizeArgs {
    /// Addresses as linked, in hex [default: those on standard input]
    #[arg(value_name = "ADDRESS", value_parser = address)]
    addresses: Vec<u64>,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    names: SymbolFlags,
}

fn address(word: &str) -> Result<u64> {
    let digits = word
        .strip_prefix("0x")
        .or_else(|| word.strip_prefix("0X"))
        .unwrap_or(word);
    u64::from_str_radix(digits, 16)
        .map_err(|_| Error::input(format!("'{word:.40}' is not an address in hex")))
}

impl SymbolizeArgs {
    pub fn run(self, console: &mut Console) -> Result<()> {
        if self.names.executables.is_empty() {
            return Err(Error::usage(
                "give the binary that the addresses are in with -e",
            ));
        }
        console.warn(self.names.notes_on_recording_flags());
        let origins = if self.addresses.is_empty() {
            vec![Origin::Stdin]
        } else {
            Vec::new()
        };
        guard::refuse_overwriting_inputs(self.output.path(), &self.names.inputs(origins))?;
        let printer = AddressPrinter {
            locator: Locator::new(self.names.options())?,
            frame_format: self.names.frame_format(),
        };
        if let Some(progress) = &printer.locator.options.downloads {
            // The first lookup downloads the debug data. Doing one now puts the progress bar before
            // the first answer.
            with_progress(progress, || printer.locator.lookup_in_user_binaries(&[0]));
            console.warn(printer.locator.failed_downloads());
        }
        self.output.write(
            console,
            OutputKind::Data,
            |sink| match &self.addresses[..] {
                [] => print_from_stdin(sink.out, &printer),
                addresses => print_addresses(sink.out, &printer, addresses),
            },
        )
    }
}

/// Where addresses are looked up, and how the names that are found are written.
struct AddressPrinter {
    locator: Locator,
    frame_format: FrameFormat,
}

/// Symbolises the addresses on standard input. It answers whenever the input pauses, so that
/// another program can ask and wait for the reply.
fn print_from_stdin(out: &mut dyn Write, printer: &AddressPrinter) -> Result<()> {
    let mut input = BufReader::with_capacity(1 << 20, crate::input::stdin_text()?);
    let mut line = Vec::new();
    let mut pending = Vec::new();
    for number in 1.. {
        line.clear();
        let mut bounded =
            std::io::Read::take(&mut input, crate::model::limits::MAX_LINE_BYTES as u64);
        if bounded
            .read_until(b'\n', &mut line)
            .map_err(|error| Error::input_from(error).within("standard input"))?
            == 0
        {
            break;
        }
        let parsed = String::from_utf8_lossy(&line)
            .split_whitespace()
            .try_for_each(|word| address(word).map(|one| pending.push(one)));
        if parsed.is_err() || input.buffer().is_empty() {
            print_addresses(out, printer, &std::mem::take(&mut pending))?;
            out.flush()?;
        }
        parsed.map_err(|error| error.within(&format!("standard input: line {number}")))?;
    }
    print_addresses(out, printer, &pending)
}

/// Prints each address and its frames in the format of `addr2line -afiC`.
fn print_addresses(out: &mut dyn Write, printer: &AddressPrinter, addresses: &[u64]) -> Result<()> {
    for (address, mut frames) in addresses
        .iter()
        .zip(printer.locator.lookup_in_user_binaries(addresses))
    {
        writeln!(out, "{address:#018x}")?;
        frames.resize_with(frames.len().max(1), ResolvedFrame::default);
        for ResolvedFrame {
            name, file, line, ..
        } in &frames[if printer.frame_format.no_inline {
            frames.len() - 1
        } else {
            0
        }..]
        {
            let name = printer.frame_format.format_linker_name(name);
            let [name, file] = [&*name, file].map(|text| {
                if text.is_empty() {
                    "??".into()
                } else {
                    escape_controls(text)
                }
            });
            writeln!(out, "{name}\n{file}:{line}")?;
        }
    }
    Ok(())
}
