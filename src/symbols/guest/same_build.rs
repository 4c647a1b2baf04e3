//! Checks whether a source of symbols is of the build that ran. OSv's traces have no build ids, so
//! sources are compared with one another at the addresses that both know.

use std::path::{Path, PathBuf};

use super::binaries::GuestBinary;
use super::dump_symbols::DumpSymbols;
use super::symbols_file::SymbolsFile;
use crate::diagnostics::SymbolNotice;
use crate::model::{Guest, Module, base_name};
use crate::symbols::{ResolvedFrame, SymbolOptions, demangle, shorten};

const DUMP_SYMBOLS: &str = "the dump's own symbols";

/// Up to one address in this many may have different names in the same build. Debug data and a
/// dump's exports may each lack the alias that another source chose for a function.
const ALIASED_ONE_IN: usize = 10;

/// Fewer than one in this many of a trace's addresses are, by chance, also in the `.symbols` file
/// of another build's trace.
const COINCIDENCE_ONE_IN: usize = 100;

/// A file that is not of the build that ran, and the evidence.
pub struct BuildMismatch {
    pub path: PathBuf,
    /// False for a `.symbols` file.
    pub is_binary: bool,
    /// The source that it was compared with, as the warning names it.
    witness: String,
    comparison: SourceComparison,
}

impl BuildMismatch {
    pub fn notice(&self) -> SymbolNotice {
        let SourceComparison {
            differing,
            compared,
        } = self.comparison;
        SymbolNotice::OtherGuestBuild {
            path: self.path.clone(),
            witness: self.witness.clone(),
            differing,
            compared,
        }
    }
}

/// How many addresses two sources were compared at, and at how many they differ.
#[derive(Clone, Copy, Default)]
struct SourceComparison {
    compared: usize,
    differing: usize,
}

impl SourceComparison {
    fn of(agreements: impl Iterator<Item = bool>) -> Self {
        let mut counts = Self::default();
        for agrees in agreements {
            counts.compared += 1;
            counts.differing += usize::from(!agrees);
        }
        counts
    }

    /// How many names may differ within one build.
    fn allowance_for_aliases(self) -> usize {
        self.compared / ALIASED_ONE_IN
    }

    /// How many lines may differ within one build.
    ///
    /// gdb picks among the rows of a line table by its own rules, so up to a fifth of the lines
    /// differ anyway. Code that has moved has other lines nearly everywhere. A handful of addresses
    /// cannot tell the two cases apart.
    fn allowance_for_lines(self) -> usize {
        (self.compared / 2).max(4)
    }

    /// A mismatch for the file at `path`, if more than `allowed` addresses differ.
    fn mismatch(
        self,
        allowed: usize,
        path: &Path,
        is_binary: bool,
        witness: &str,
    ) -> Option<BuildMismatch> {
        (self.differing > allowed).then(|| BuildMismatch {
            path: path.to_owned(),
            is_binary,
            witness: witness.to_owned(),
            comparison: self,
        })
    }
}

/// Checks a `.symbols` file against the symbols of the dump that it lies beside.
pub fn check_file(file: &SymbolsFile, guest: &Guest) -> Option<BuildMismatch> {
    let dump = DumpSymbols::of(guest, &Module::default());
    let agrees = |(address, listed)| Some(is_same_function(listed, &dump.table.frame_at(address)?));
    let comparison = SourceComparison::of(file.named().filter_map(agrees));
    comparison.mismatch(
        comparison.allowance_for_aliases(),
        &file.path,
        false,
        DUMP_SYMBOLS,
    )
}

/// Checks a binary against the dump's symbols, or against the `.symbols` file if the dump has none.
/// `recorded` are the addresses in the binary's module that the trace has had so far.
pub fn check_binary(
    loaded: &GuestBinary,
    dump: &DumpSymbols,
    file: Option<&SymbolsFile>,
    recorded: &[u64],
    options: &SymbolOptions,
) -> Option<BuildMismatch> {
    if dump.table.is_empty() {
        check_against_file(loaded, file?, recorded, options)
    } else {
        check_against_dump(loaded, dump, recorded, options)
    }
}

fn check_against_dump(
    loaded: &GuestBinary,
    dump: &DumpSymbols,
    recorded: &[u64],
    options: &SymbolOptions,
) -> Option<BuildMismatch> {
    let path = &loaded.binary.file.path;
    let table = loaded.binary.table(options);
    if table.is_empty() {
        let frames = recorded.iter().zip(loaded.lookup(recorded, options));
        let agrees = |(&address, frames): (&u64, Vec<ResolvedFrame>)| {
            Some(is_same_function(
                enclosing(&frames)?,
                &dump.table.frame_at(address)?,
            ))
        };
        let comparison = SourceComparison::of(frames.filter_map(agrees));
        return comparison.mismatch(comparison.allowance_for_aliases(), path, true, DUMP_SYMBOLS);
    }
    // Both tables are the linker's, so in one build each exported function starts at the same
    // address in both.
    let agrees = |start: u64| {
        let linked = start.checked_sub(loaded.base)?;
        Some(table.find(linked)?.1 == linked)
    };
    SourceComparison::of(dump.table.starts().filter_map(agrees)).mismatch(
        0,
        path,
        true,
        DUMP_SYMBOLS,
    )
}

fn check_against_file(
    loaded: &GuestBinary,
    file: &SymbolsFile,
    recorded: &[u64],
    options: &SymbolOptions,
) -> Option<BuildMismatch> {
    // A file that lacks some of this trace's addresses may be another trace's, and then its other
    // lines prove nothing.
    let (listed, unlisted): (Vec<u64>, Vec<u64>) =
        recorded.iter().partition(|&&address| file.lists(address));
    let addresses = if unlisted.is_empty() {
        file.named().map(|(address, _)| address).collect()
    } else {
        listed
    };
    let found = loaded.lookup(&addresses, options);
    let pairs = || {
        addresses
            .iter()
            .zip(&found)
            .filter_map(|(&address, frames)| Some((file.frame_at(address)?, frames)))
    };
    let names = SourceComparison::of(pairs().filter_map(|(listed, frames)| {
        // gdb may have chosen a label or an alias that the binary's table lacks.
        let is_same_file = base_name(&frames.first()?.file) == base_name(&listed.file);
        Some(
            is_same_function(enclosing(frames)?, listed)
                || (is_same_file && is_same_line(listed, frames) == Some(true)),
        )
    }));
    let lines =
        SourceComparison::of(pairs().filter_map(|(listed, frames)| is_same_line(listed, frames)));
    let for_aliases = if loaded.binary.table(options).is_empty() {
        names.allowance_for_aliases()
    } else {
        0
    };
    let mismatch = |comparison: SourceComparison, allowed: usize| {
        let by_chance = unlisted.len().div_ceil(COINCIDENCE_ONE_IN);
        comparison.mismatch(
            allowed + by_chance,
            &loaded.binary.file.path,
            true,
            &file.path.to_string_lossy(),
        )
    };
    mismatch(names, for_aliases).or_else(|| mismatch(lines, lines.allowance_for_lines()))
}

/// Whether gdb's line agrees with the binary's. `None` unless both have one. gdb gives the line of
/// the innermost inlined function.
fn is_same_line(listed: &ResolvedFrame, frames: &[ResolvedFrame]) -> Option<bool> {
    frames
        .first()
        .filter(|frame| frame.line > 0 && listed.line > 0)
        .map(|frame| frame.line == listed.line)
}

/// The outermost frame, which is the one that is not inlined, if it has a name.
fn enclosing(frames: &[ResolvedFrame]) -> Option<&ResolvedFrame> {
    frames.last().filter(|frame| !frame.name.is_empty())
}

/// gdb, the guest and debug data each spell a name in their own way, so only the function's own
/// identifier is compared.
fn is_same_function(a: &ResolvedFrame, b: &ResolvedFrame) -> bool {
    let identifiers = |frame: &ResolvedFrame| -> Vec<_> {
        [&frame.name]
            .into_iter()
            .chain(&frame.aliases)
            .map(|name| identifier(name))
            .collect()
    };
    let of_b = identifiers(b);
    identifiers(a).iter().any(|one| of_b.contains(one))
}

/// A function's name without its scope, its parameters, or the mark of a clone such as `.part.0` or
/// `[cold]`.
fn identifier(name: &str) -> String {
    let short = shorten(&demangle(name));
    let last = short.rsplit("::").next().unwrap_or_default();
    last.split([' ', '[', '.', '@'])
        .next()
        .unwrap_or_default()
        .to_owned()
}
