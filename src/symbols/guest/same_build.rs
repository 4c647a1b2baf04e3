//! Tells whether a source of names is of the build that ran. OSv's traces have no build ids, so sources are compared
//! with one another at the addresses that both of them name.

use std::path::{Path, PathBuf};

use super::binaries::Loaded;
use super::dump_symbols::DumpSymbols;
use super::symbols_file::SymbolsFile;
use crate::diagnostics::SymbolNotice;
use crate::model::{Guest, Module, base_name};
use crate::symbols::{ResolvedFrame, SymbolOptions, demangle, shorten};

const DUMP_SYMBOLS: &str = "the dump's own symbols";

/// Debug data and a dump's exports may each lack the alias of a function that another source chose. Up to one address in
/// this many may differ for that reason.
const ALIASED_ONE_IN: usize = 10;

/// An address of a trace is in the `.symbols` file of another build's trace by chance less often than once in this many.
const COINCIDENCE_ONE_IN: usize = 100;

/// A file that is not of the build that ran, and the evidence.
pub struct Mismatch {
    pub path: PathBuf,
    /// False for a `.symbols` file.
    pub is_binary: bool,
    witness: String,
    tally: Tally,
}

impl Mismatch {
    pub fn notice(&self) -> SymbolNotice {
        let Tally {
            differing,
            compared,
        } = self.tally;
        SymbolNotice::OtherGuestBuild {
            path: self.path.clone(),
            witness: self.witness.clone(),
            differing,
            compared,
        }
    }
}

/// Counts of addresses.
#[derive(Clone, Copy, Default)]
struct Tally {
    compared: usize,
    differing: usize,
}

impl Tally {
    fn of(agreements: impl Iterator<Item = bool>) -> Self {
        agreements.fold(
            Self::default(),
            |Self {
                 compared,
                 differing,
             },
             agrees| Self {
                compared: compared + 1,
                differing: differing + usize::from(!agrees),
            },
        )
    }

    fn allowance_for_aliases(self) -> usize {
        self.compared / ALIASED_ONE_IN
    }

    /// gdb picks among the rows of a line table by rules of its own, so in one build up to a fifth of the lines differ.
    /// Code that has moved has other lines nearly everywhere. A handful of addresses cannot tell the two apart.
    fn allowance_for_lines(self) -> usize {
        (self.compared / 2).max(4)
    }

    fn mismatch(
        self,
        allowed: usize,
        path: &Path,
        is_binary: bool,
        witness: &str,
    ) -> Option<Mismatch> {
        (self.differing > allowed).then(|| Mismatch {
            path: path.to_owned(),
            is_binary,
            witness: witness.to_owned(),
            tally: self,
        })
    }
}

/// Checks a `.symbols` file that lies beside a dump.
pub fn check_file(file: &SymbolsFile, guest: &Guest) -> Option<Mismatch> {
    let dump = DumpSymbols::of(guest, &Module::default());
    let agrees = |(address, listed)| Some(is_same_function(listed, &dump.table.place(address)?));
    let tally = Tally::of(file.named().filter_map(agrees));
    tally.mismatch(
        tally.allowance_for_aliases(),
        &file.path,
        false,
        DUMP_SYMBOLS,
    )
}

/// `frames` are the addresses that the trace has in the binary's module, as far as it has been read.
pub fn check_binary(
    loaded: &Loaded,
    dump: &DumpSymbols,
    file: Option<&SymbolsFile>,
    frames: &[u64],
    options: &SymbolOptions,
) -> Option<Mismatch> {
    if dump.table.is_empty() {
        check_against_file(loaded, file?, frames, options)
    } else {
        check_against_dump(loaded, dump, frames, options)
    }
}

fn check_against_dump(
    loaded: &Loaded,
    dump: &DumpSymbols,
    frames: &[u64],
    options: &SymbolOptions,
) -> Option<Mismatch> {
    let path = &loaded.binary.file.path;
    let table = loaded.binary.table(options);
    if table.is_empty() {
        let places = frames.iter().zip(loaded.lookup(frames, options));
        let agrees = |(&address, places): (&u64, Vec<ResolvedFrame>)| {
            Some(is_same_function(
                enclosing(&places)?,
                &dump.table.place(address)?,
            ))
        };
        let tally = Tally::of(places.filter_map(agrees));
        return tally.mismatch(tally.allowance_for_aliases(), path, true, DUMP_SYMBOLS);
    }
    // Both tables are the linker's, so in one build each exported function starts at the same address in both.
    let agrees = |start: u64| {
        let linked = start.checked_sub(loaded.base)?;
        Some(table.find(linked)?.1 == linked)
    };
    Tally::of(dump.table.starts().filter_map(agrees)).mismatch(0, path, true, DUMP_SYMBOLS)
}

fn check_against_file(
    loaded: &Loaded,
    file: &SymbolsFile,
    frames: &[u64],
    options: &SymbolOptions,
) -> Option<Mismatch> {
    // A file that lacks some of this trace's addresses may be another trace's, and then its other lines prove nothing.
    let (listed, unlisted): (Vec<u64>, Vec<u64>) =
        frames.iter().partition(|&&address| file.lists(address));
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
            .filter_map(|(&address, places)| Some((file.place(address)?, places)))
    };
    let names = Tally::of(pairs().filter_map(|(listed, places)| {
        // gdb may have chosen a label or an alias that the binary's table lacks.
        let is_same_file = base_name(&places.first()?.file) == base_name(&listed.file);
        Some(
            is_same_function(enclosing(places)?, listed)
                || (is_same_file && is_same_line(listed, places) == Some(true)),
        )
    }));
    let lines = Tally::of(pairs().filter_map(|(listed, places)| is_same_line(listed, places)));
    let for_aliases = if loaded.binary.table(options).is_empty() {
        names.allowance_for_aliases()
    } else {
        0
    };
    let mismatch = |tally: Tally, allowed: usize| {
        let by_chance = unlisted.len().div_ceil(COINCIDENCE_ONE_IN);
        tally.mismatch(
            allowed + by_chance,
            &loaded.binary.file.path,
            true,
            &file.path.to_string_lossy(),
        )
    };
    mismatch(names, for_aliases).or_else(|| mismatch(lines, lines.allowance_for_lines()))
}

/// `None` unless both have a line. gdb gives that of the innermost inlined function.
fn is_same_line(listed: &ResolvedFrame, places: &[ResolvedFrame]) -> Option<bool> {
    places
        .first()
        .filter(|place| place.line > 0 && listed.line > 0)
        .map(|place| place.line == listed.line)
}

fn enclosing(places: &[ResolvedFrame]) -> Option<&ResolvedFrame> {
    places.last().filter(|place| !place.name.is_empty())
}

/// gdb, the guest and debug data each spell a name in their own way, so only the function's own identifier is compared.
fn is_same_function(a: &ResolvedFrame, b: &ResolvedFrame) -> bool {
    let identifiers = |place: &ResolvedFrame| -> Vec<_> {
        [&place.name]
            .into_iter()
            .chain(&place.aliases)
            .map(|name| identifier(name))
            .collect()
    };
    let of_b = identifiers(b);
    identifiers(a).iter().any(|one| of_b.contains(one))
}

/// A function's name without its scope, its parameters, or the mark of a clone such as `.part.0` or `[cold]`.
fn identifier(name: &str) -> String {
    let short = shorten(&demangle(name));
    let last = short.rsplit("::").next().unwrap_or_default();
    last.split([' ', '[', '.', '@'])
        .next()
        .unwrap_or_default()
        .to_owned()
}
