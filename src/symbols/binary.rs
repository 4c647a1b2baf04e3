//! An object file, and everything that names its addresses.

use std::ops::Range;
use std::sync::OnceLock;

use object::{BinaryFormat, Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::formats::dwarf::{DebugData, DwarfIndex};
use super::formats::object_file::ObjectFile;
use super::formats::table::{Alias, SymbolTable};
use super::formats::{pdb, pe, plt, unwind_entries};
use super::locate::search;
use super::locate::search::DebugFile;
use super::{ResolvedFrame, SymbolOptions};
use crate::model::limits;

pub struct Binary {
    pub file: ObjectFile,
    debug_file: OnceLock<Option<DebugFile>>,
    table: OnceLock<SymbolTable>,
    variables: OnceLock<SymbolTable>,
    dwarf: OnceLock<Option<DwarfIndex>>,
    unwind_entries: OnceLock<Vec<Range<u64>>>,
}

impl From<ObjectFile> for Binary {
    fn from(file: ObjectFile) -> Self {
        Self {
            file,
            debug_file: OnceLock::new(),
            table: OnceLock::new(),
            variables: OnceLock::new(),
            dwarf: OnceLock::new(),
            unwind_entries: OnceLock::new(),
        }
    }
}

impl Binary {
    pub fn debug_file(&self, options: &SymbolOptions) -> Option<&DebugFile> {
        self.debug_file
            .get_or_init(|| search::debug_file(&self.file, options))
            .as_ref()
    }

    pub fn table(&self, options: &SymbolOptions) -> &SymbolTable {
        self.table.get_or_init(|| {
            let mut table = SymbolTable::default();
            let Some(object) = self.file.object() else {
                return table;
            };
            let add_file = |table: &mut SymbolTable, bytes: &[u8]| {
                if let Ok(other) = object::File::parse(bytes) {
                    table.add_object(&other, other.symbols());
                }
            };
            table.add_object(&object, object.symbols());
            if (table.is_empty() || object.format() == BinaryFormat::MachO)
                && let Some(DebugFile::Dwarf(_, bytes)) = self.debug_file(options)
            {
                add_file(&mut table, bytes);
            }
            if table.is_empty() {
                add_file(&mut table, &mini_debug_info(&object).unwrap_or_default());
            }
            table.add_object(&object, object.dynamic_symbols());
            let has_pdb = || matches!(self.debug_file(options), Some(DebugFile::Pdb(_)));
            if table.is_empty() && object.format() == BinaryFormat::Pe && !has_pdb() {
                pe::add_exports(&object, &unwind_entries::of(&self.file), &mut table);
            }
            plt::add_stubs(&object, &mut table);
            table.sorted(Alias::First)
        })
    }

    /// The global variable that holds `address`, as linked, and how far into it that is.
    pub fn variable(&self, address: u64, options: &SymbolOptions) -> Option<(&str, u64)> {
        if !self.file.image.contains(&address) {
            return None;
        }
        let variables = self.variables.get_or_init(|| {
            let mut table = SymbolTable::default();
            let separate = match self.debug_file(options) {
                Some(DebugFile::Dwarf(path, bytes)) if *path != self.file.path => {
                    object::File::parse(&**bytes).ok()
                }
                _ => None,
            };
            for object in self.file.object().into_iter().chain(separate) {
                let symbols = object.symbols().chain(object.dynamic_symbols());
                for symbol in symbols
                    .filter(|symbol| symbol.kind() == SymbolKind::Data && !symbol.is_undefined())
                {
                    let end = symbol.address().saturating_add(symbol.size());
                    table.add(symbol.name().unwrap_or_default(), symbol.address(), end);
                }
            }
            table.sorted(Alias::First)
        });
        variables
            .find(address)
            .map(|(name, start)| (name, address - start))
    }

    /// The places at each of `addresses`, which are as linked. An address without a name or a line has none.
    pub fn lookup(&self, addresses: &[u64], options: &SymbolOptions) -> Vec<Vec<ResolvedFrame>> {
        let table = self.table(options);
        // Debug data is slow to read, so unless it was asked for it only names what the table cannot.
        let needs_debug_data = |address: u64| {
            options.reads_debug_data
                || table
                    .find(address)
                    .is_none_or(|(name, _)| table.has_namesake(name))
        };
        let wanted: Vec<_> = addresses
            .iter()
            .copied()
            .filter(|&address| needs_debug_data(address))
            .collect();
        let mut details = self.debug_places(&wanted, options).into_iter();
        let places_at = |&address: &u64| {
            let mut places = if needs_debug_data(address) {
                details.next().unwrap_or_default()
            } else {
                Vec::new()
            };
            if let Some(symbol) = table.place(address) {
                let enclosing = places.pop().unwrap_or_default();
                // Most addresses have one place, and a list would grow to hold four.
                places.reserve_exact(1);
                places.push(ResolvedFrame {
                    file: enclosing.file,
                    line: enclosing.line,
                    declared: enclosing.declared,
                    ..symbol
                });
            }
            places
        };
        addresses.iter().map(places_at).collect()
    }

    /// The addresses from `address` on that are sure to have the same places as it has.
    pub fn alike_from(&self, address: u64, options: &SymbolOptions) -> Range<u64> {
        let table = self.table(options);
        let stretch = if options.reads_debug_data {
            None
        } else {
            table.find_stretch(address)
        };
        match stretch {
            Some((name, range)) if !table.has_namesake(name) => range,
            _ => address..address.saturating_add(1),
        }
    }

    /// Where the function that holds `address` starts, going by its entry in the unwinding tables.
    pub fn function_start(&self, address: u64) -> Option<u64> {
        self.function_range(address).map(|range| range.start)
    }

    /// All the addresses of that entry.
    pub fn function_range(&self, address: u64) -> Option<Range<u64>> {
        let entries = self
            .unwind_entries
            .get_or_init(|| unwind_entries::of(&self.file));
        let nearest = entries[..entries.partition_point(|entry| entry.start <= address)].last()?;
        nearest.contains(&address).then(|| nearest.clone())
    }

    /// Its DWARF, if a lookup has needed that.
    pub fn loaded_debug_data(&self) -> Option<&DebugData> {
        Some(&self.dwarf.get()?.as_ref()?.data)
    }

    fn debug_places(&self, addresses: &[u64], options: &SymbolOptions) -> Vec<Vec<ResolvedFrame>> {
        if addresses.is_empty() {
            return Vec::new();
        }
        let found = match self.debug_file(options) {
            Some(DebugFile::Pdb(bytes)) => pdb::lookup(bytes, self.file.image.start, addresses),
            _ => self
                .dwarf_index(options)
                .map(|index| index.lookup(addresses)),
        };
        found.unwrap_or_default()
    }

    pub(super) fn dwarf_index(&self, options: &SymbolOptions) -> Option<&DwarfIndex> {
        let DebugFile::Dwarf(path, bytes) = self.debug_file(options)? else {
            return None;
        };
        self.dwarf
            .get_or_init(|| search::dwarf(&self.file, path, bytes, options).map(DwarfIndex::new))
            .as_ref()
    }
}

/// The small ELF file, with just a symbol table, that Fedora keeps in stripped binaries.
fn mini_debug_info(object: &object::File<'_>) -> Option<Vec<u8>> {
    /// Real ones grow five to twenty times.
    const MOST_GROWTH: usize = 256;
    let mut packed = object.section_by_name(".gnu_debugdata")?.data().ok()?;
    // A slice refuses to be written past its end, and its pages cost nothing until they are written.
    let mut unpacked = vec![
        0;
        packed
            .len()
            .saturating_mul(MOST_GROWTH)
            .min(limits::WHOLE_FILE_BYTES)
    ];
    lzma_rs::xz_decompress(&mut packed, &mut &mut unpacked[..]).ok()?;
    Some(unpacked)
}
