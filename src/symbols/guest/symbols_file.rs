//! The `.symbols` file that gdb writes beside a trace, with a line for each address in the trace's
//! backtraces.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::diagnostics::{Error, Result};
use crate::symbols::{ResolvedFrame, SymbolOptions};

/// A parsed `.symbols` file.
pub struct SymbolsFile {
    pub path: PathBuf,
    /// The whole file, which is kept for packs.
    pub text: String,
    /// The frame at each address, or `None` if gdb could not name it.
    frames: BTreeMap<u64, Option<ResolvedFrame>>,
}

impl SymbolsFile {
    /// Reads the file that belongs to the trace at `recording`. Its absence is an error only if it
    /// is to be the only source of symbols.
    pub fn beside(recording: Option<&Path>, options: &SymbolOptions) -> Result<Option<Self>> {
        let path =
            recording.map(|recording| PathBuf::from(format!("{}.symbols", recording.display())));
        match (
            path.map(|path| (options.read_text(&path), path)),
            options.symbols_file_only,
        ) {
            (Some((Ok(text), path)), _) => Ok(Some(Self {
                path,
                frames: text.lines().filter_map(parse_line).collect(),
                text,
            })),
            (Some((Err(error), path)), true) => {
                let message = format!("cannot read the symbols file {}", path.display());
                Err(Error::input(message)
                    .caused_by(error)
                    .with_hint("-S needs it"))
            }
            (None, true) => Err(Error::usage(
                "the trace must be a file to have a symbols file beside it",
            )
            .with_hint("-S reads FILE.symbols")),
            (_, false) => Ok(None),
        }
    }

    pub fn frame_at(&self, address: u64) -> Option<&ResolvedFrame> {
        self.frames.get(&address)?.as_ref()
    }

    /// Whether it has a line for `address`, with a name or without.
    pub fn lists(&self, address: u64) -> bool {
        self.frames.contains_key(&address)
    }

    /// The addresses that have names, in ascending order, with their frames.
    pub fn named(&self) -> impl Iterator<Item = (u64, &ResolvedFrame)> {
        self.frames
            .iter()
            .filter_map(|(&address, frame)| Some((address, frame.as_ref()?)))
    }

    pub fn has_names(&self) -> bool {
        self.named().next().is_some()
    }
}

/// Parses `ADDRESS FILE LINE NAME`.
fn parse_line(line: &str) -> Option<(u64, Option<ResolvedFrame>)> {
    let (address, rest) = line.trim().split_once(' ')?;
    let address = u64::from_str_radix(address.strip_prefix("0x")?, 16).ok()?;
    // The file is not quoted and may have spaces, so it runs up to the first word that can be a
    // line.
    let with_line = |(at, _): (usize, &str)| {
        let (number, name) = rest[at + 1..].split_once(' ')?;
        Some((&rest[..at], number.parse().ok()?, name))
    };
    let without_line = rest.split_once(" <?> ").map(|(file, name)| (file, 0, name));
    let (file, number, name) =
        without_line.or_else(|| rest.match_indices(' ').find_map(with_line))?;
    // If gdb has loaded only the kernel, OSv's script writes `NAME + 12 in section .text` in place
    // of an unknown file.
    let file = if file == "None" || file.contains(" in section ") {
        ""
    } else {
        file
    };
    let frame = ResolvedFrame {
        file: file.to_owned(),
        line: number,
        ..ResolvedFrame::named(name)
    };
    Some((
        address,
        (!name.starts_with("No symbol matches")).then_some(frame),
    ))
}
