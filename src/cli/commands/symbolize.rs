//! `trace symbolize`.

use std::io::{BufRead, BufReader, Write};

use crate::cli::console::{Console, with_progress};
use crate::cli::guard;
use crate::cli::output::{Medium, Output};
use crate::diagnostics::{Error, Result};
use crate::input::Origin;
use crate::profile::FrameFormat;
use crate::render::text::clean;
use crate::symbols::{Locator, ResolvedFrame};
use crate::ui::flags::SymbolFlags;

#[derive(clap::Args)]
pub struct Args {
    /// Addresses as linked, in hex [default: those on standard input]
    #[arg(value_name = "ADDRESS", value_parser = address)]
    addresses: Vec<u64>,
    #[command(flatten)]
    output: Output,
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

impl Args {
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
        guard::spare_all(self.output.path(), &self.names.inputs(origins))?;
        let names = Symbolizer {
            locator: Locator::new(self.names.options())?,
            spelling: self.names.frame_format(),
        };
        if let Some(progress) = &names.locator.options.downloads {
            // Any lookup downloads the debug data, which is best over before the first answer.
            with_progress(progress, || names.locator.lookup_given(&[0]));
            console.warn(names.locator.failed_downloads());
        }
        self.output
            .write(console, Medium::Data, |screen| match &self.addresses[..] {
                [] => answer_input(screen.out, &names),
                addresses => answer(screen.out, &names, addresses),
            })
    }
}

struct Symbolizer {
    locator: Locator,
    spelling: FrameFormat,
}

/// Answers whenever the input pauses, so that another program can ask and wait.
fn answer_input(out: &mut dyn Write, names: &Symbolizer) -> Result<()> {
    let mut input = BufReader::with_capacity(1 << 20, crate::input::stdin_text()?);
    let mut line = Vec::new();
    let mut waiting = Vec::new();
    for number in 1.. {
        line.clear();
        let mut bounded = std::io::Read::take(&mut input, crate::model::limits::LINE_BYTES as u64);
        if bounded
            .read_until(b'\n', &mut line)
            .map_err(|error| Error::input(format!("standard input: {error}")))?
            == 0
        {
            break;
        }
        let parsed = String::from_utf8_lossy(&line)
            .split_whitespace()
            .try_for_each(|word| address(word).map(|one| waiting.push(one)));
        if parsed.is_err() || input.buffer().is_empty() {
            answer(out, names, &std::mem::take(&mut waiting))?;
            out.flush()?;
        }
        parsed.map_err(|error| error.within(&format!("standard input: line {number}")))?;
    }
    answer(out, names, &waiting)
}

/// Prints as `addr2line -afiC` does.
fn answer(out: &mut dyn Write, names: &Symbolizer, addresses: &[u64]) -> Result<()> {
    for (address, mut places) in addresses.iter().zip(names.locator.lookup_given(addresses)) {
        writeln!(out, "{address:#018x}")?;
        places.resize_with(places.len().max(1), ResolvedFrame::default);
        for ResolvedFrame {
            name, file, line, ..
        } in &places[if names.spelling.no_inline {
            places.len() - 1
        } else {
            0
        }..]
        {
            let name = names.spelling.of_linker_name(name);
            let [name, file] = [&*name, file].map(|text| {
                if text.is_empty() {
                    "??".into()
                } else {
                    clean(text)
                }
            });
            writeln!(out, "{name}\n{file}:{line}")?;
        }
    }
    Ok(())
}
