//! The `.symbols` file that gdb writes beside a trace, with a line for each address in the trace's backtraces.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::diagnostics::{Error, Result};
use crate::symbols::{ResolvedFrame, SymbolOptions};

pub struct SymbolsFile {
    pub path: PathBuf,
    pub text: String,
    /// `None` for an address that gdb could not name.
    places: BTreeMap<u64, Option<ResolvedFrame>>,
}

impl SymbolsFile {
    /// The file of the trace at `recording`. Its absence is an error only if it is to be the only source of names.
    pub fn beside(recording: Option<&Path>, options: &SymbolOptions) -> Result<Option<Self>> {
        let path =
            recording.map(|recording| PathBuf::from(format!("{}.symbols", recording.display())));
        match (
            path.map(|path| (options.read_text(&path), path)),
            options.symbols_file_only,
        ) {
            (Some((Ok(text), path)), _) => Ok(Some(Self {
                path,
                places: text.lines().filter_map(parse_line).collect(),
                text,
            })),
            (Some((Err(error), path)), true) => Err(Error::input(format!(
                "-S needs {}: {error}",
                path.display()
            ))),
            (None, true) => Err(Error::usage(
                "-S reads FILE.symbols, so the trace must be a file",
            )),
            (_, false) => Ok(None),
        }
    }

    pub fn place(&self, address: u64) -> Option<&ResolvedFrame> {
        self.places.get(&address)?.as_ref()
    }

    /// Whether it has a line for `address`, with a name or without.
    pub fn lists(&self, address: u64) -> bool {
        self.places.contains_key(&address)
    }

    /// The addresses that have names, rising.
    pub fn named(&self) -> impl Iterator<Item = (u64, &ResolvedFrame)> {
        self.places
            .iter()
            .filter_map(|(&address, place)| Some((address, place.as_ref()?)))
    }

    pub fn has_names(&self) -> bool {
        self.named().next().is_some()
    }
}

/// `ADDRESS FILE LINE NAME`.
fn parse_line(line: &str) -> Option<(u64, Option<ResolvedFrame>)> {
    let (address, rest) = line.trim().split_once(' ')?;
    let address = u64::from_str_radix(address.strip_prefix("0x")?, 16).ok()?;
    // The file is not quoted and may have spaces, so it runs up to the first word that can be a line.
    let with_line = |(at, _): (usize, &str)| {
        let (number, name) = rest[at + 1..].split_once(' ')?;
        Some((&rest[..at], number.parse().ok()?, name))
    };
    let without_line = rest.split_once(" <?> ").map(|(file, name)| (file, 0, name));
    let (file, number, name) =
        without_line.or_else(|| rest.match_indices(' ').find_map(with_line))?;
    // If gdb has loaded only the kernel, OSv's script writes `NAME + 12 in section .text` in place of an unknown file.
    let file = if file == "None" || file.contains(" in section ") {
        ""
    } else {
        file
    };
    let place = ResolvedFrame {
        file: file.to_owned(),
        line: number,
        ..ResolvedFrame::named(name)
    };
    Some((
        address,
        (!name.starts_with("No symbol matches")).then_some(place),
    ))
}
