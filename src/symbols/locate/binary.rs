//! A binary that has been found, with the symbol tables and debug data that are loaded for it.

use std::ops::Range;
use std::sync::OnceLock;

use object::{BinaryFormat, Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::search;
use super::search::DebugFile;
use crate::model::Addressing;
use crate::model::limits;
use crate::symbols::formats::dwarf::{DebugData, DwarfIndex};
use crate::symbols::formats::go::{GoFunction, GoTable};
use crate::symbols::formats::object_file::ObjectFile;
use crate::symbols::formats::table::{AliasChoice, SymbolTable};
use crate::symbols::formats::{pdb, pe, plt, unwind_entries};
use crate::symbols::{ResolvedFrame, SymbolOptions};

/// An object file and everything that symbolizes its addresses. Each part is found and parsed on
/// first use, with the options of that call.
pub struct Binary {
    pub file: ObjectFile,
    debug_file: OnceLock<Option<DebugFile>>,
    /// The symbols of its functions.
    table: OnceLock<SymbolTable>,
    /// The symbols of its global variables.
    variables: OnceLock<SymbolTable>,
    dwarf: OnceLock<Option<DwarfIndex>>,
    go_table: OnceLock<Option<GoTable>>,
    /// The address range of each function in its unwind tables, sorted.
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
            go_table: OnceLock::new(),
            unwind_entries: OnceLock::new(),
        }
    }
}

impl Binary {
    /// The file that holds its debug data, which may be the binary itself.
    pub fn debug_file(&self, options: &SymbolOptions) -> Option<&DebugFile> {
        self.debug_file
            .get_or_init(|| search::debug_file(&self.file, options))
            .as_ref()
    }

    /// The symbols of its functions.
    ///
    /// They come from its own symbol table. If that is stripped, they come from its debug file, or
    /// else its MiniDebugInfo. Dynamic symbols and PLT stubs are always added.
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
            table.sorted(AliasChoice::First)
        })
    }

    /// The name of the global variable at `address`, as linked, and the offset into it.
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
            table.sorted(AliasChoice::First)
        });
        variables
            .find(address)
            .map(|(name, start)| (name, address - start))
    }

    fn go_table(&self) -> Option<&GoTable> {
        self.go_table
            .get_or_init(|| GoTable::of(&self.file))
            .as_ref()
    }

    /// The Go function that contains `address`, as linked.
    pub fn go_function(&self, address: u64) -> Option<GoFunction<'_>> {
        self.go_table()?.function_at(address)
    }

    /// The frames at each of `addresses`, which are as linked. An address with neither a name nor a
    /// line gets an empty list.
    ///
    /// Go's own table is used even where there is DWARF. It needs no decompressing, and a function
    /// then has one name in stripped and unstripped builds and in Go's own profiles.
    pub fn lookup(&self, addresses: &[u64], options: &SymbolOptions) -> Vec<Vec<ResolvedFrame>> {
        let Some(go) = self.go_table() else {
            return self.lookup_in_symbols(addresses, options);
        };
        let in_go = |&address: &u64| match go.function_at(address) {
            Some(function) if options.reads_debug_data => function.frames_at(address),
            Some(function) => vec![function.frame()],
            None => Vec::new(),
        };
        let mut found: Vec<_> = addresses.iter().map(in_go).collect();
        let missed = found.iter_mut().zip(addresses);
        let (slots, others): (Vec<_>, Vec<u64>) =
            missed.filter(|(frames, _)| frames.is_empty()).unzip();
        if !others.is_empty() {
            for (slot, frames) in slots
                .into_iter()
                .zip(self.lookup_in_symbols(&others, options))
            {
                *slot = frames;
            }
        }
        found
    }

    /// Looks `addresses` up in the symbol tables and the debug data.
    fn lookup_in_symbols(
        &self,
        addresses: &[u64],
        options: &SymbolOptions,
    ) -> Vec<Vec<ResolvedFrame>> {
        let table = self.table(options);
        // Debug data is slow to read. Unless it was asked for, it is used only where the symbol
        // table has no name or an ambiguous one.
        let needs_debug_data = |address: u64| {
            options.reads_debug_data
                || table
                    .find(address)
                    .is_none_or(|(name, _)| table.is_ambiguous(name))
        };
        let wanted: Vec<_> = addresses
            .iter()
            .copied()
            .filter(|&address| needs_debug_data(address))
            .collect();
        let mut details = self.debug_frames(&wanted, options).into_iter();
        let frames_at = |&address: &u64| {
            let mut frames = if needs_debug_data(address) {
                details.next().unwrap_or_default()
            } else {
                Vec::new()
            };
            if let Some(symbol) = table.frame_at(address) {
                let enclosing = frames.pop().unwrap_or_default();
                // Most addresses have one frame, and a plain `push` would make room for four.
                frames.reserve_exact(1);
                frames.push(ResolvedFrame {
                    file: enclosing.file,
                    line: enclosing.line,
                    declared: enclosing.declared,
                    ..symbol
                });
            }
            frames
        };
        addresses.iter().map(frames_at).collect()
    }

    /// The range of addresses, starting at `address`, for which a lookup is sure to give the same
    /// frames.
    pub fn range_with_same_frames(&self, address: u64, options: &SymbolOptions) -> Range<u64> {
        let alone = address..address.saturating_add(1);
        if options.reads_debug_data {
            return alone;
        }
        if let Some(function) = self.go_function(address) {
            return address..function.addresses.end;
        }
        let table = self.table(options);
        match table.find_unbroken_range(address) {
            Some((name, range)) if !table.is_ambiguous(name) => range,
            _ => alone,
        }
    }

    /// The file offset of the start of the function at `offset`, if a lookup is sure to give the
    /// same frames at both.
    pub fn first_offset_with_same_frames(
        &self,
        offset: u64,
        options: &SymbolOptions,
    ) -> Option<u64> {
        let linked = |offset| self.file.linked(offset, Addressing::FileOffset);
        let address = linked(offset)?;
        let start = match self.go_function(address) {
            _ if options.reads_debug_data => return None,
            Some(function) => function.addresses.start,
            None => {
                let table = self.table(options);
                let (name, start) = table.find_from_start(address)?;
                (!table.is_ambiguous(name) && self.go_function(start).is_none()).then_some(start)?
            }
        };
        let first = offset.checked_sub(address.checked_sub(start)?)?;
        (linked(first) == Some(start)).then_some(first)
    }

    /// The start of the function that contains `address`, according to the unwind tables.
    pub fn function_start(&self, address: u64) -> Option<u64> {
        self.function_range(address).map(|range| range.start)
    }

    /// The address range of the function that contains `address`, according to the unwind tables.
    pub fn function_range(&self, address: u64) -> Option<Range<u64>> {
        let entries = self
            .unwind_entries
            .get_or_init(|| unwind_entries::of(&self.file));
        let nearest = entries[..entries.partition_point(|entry| entry.start <= address)].last()?;
        nearest.contains(&address).then(|| nearest.clone())
    }

    /// Its DWARF, if a lookup has already loaded that.
    pub fn loaded_debug_data(&self) -> Option<&DebugData> {
        Some(&self.dwarf.get()?.as_ref()?.data)
    }

    /// Looks `addresses` up in the DWARF or the PDB. The result is empty if there is neither.
    fn debug_frames(&self, addresses: &[u64], options: &SymbolOptions) -> Vec<Vec<ResolvedFrame>> {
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

    pub fn dwarf_index(&self, options: &SymbolOptions) -> Option<&DwarfIndex> {
        let DebugFile::Dwarf(path, bytes) = self.debug_file(options)? else {
            return None;
        };
        self.dwarf
            .get_or_init(|| search::dwarf(&self.file, path, bytes, options).map(DwarfIndex::new))
            .as_ref()
    }
}

/// Decompresses MiniDebugInfo: the small ELF file, with just a symbol table, that Fedora keeps
/// inside stripped binaries.
fn mini_debug_info(object: &object::File<'_>) -> Option<Vec<u8>> {
    /// The highest compression ratio that is accepted. Real ones are from five to twenty.
    const MAX_COMPRESSION_RATIO: usize = 256;
    let mut packed = object.section_by_name(".gnu_debugdata")?.data().ok()?;
    // A slice refuses to be written past its end, and its pages cost nothing until they are
    // written.
    let mut unpacked = vec![
        0;
        packed
            .len()
            .saturating_mul(MAX_COMPRESSION_RATIO)
            .min(limits::MAX_WHOLE_FILE_BYTES)
    ];
    lzma_rs::xz_decompress(&mut packed, &mut &mut unpacked[..]).ok()?;
    Some(unpacked)
}
