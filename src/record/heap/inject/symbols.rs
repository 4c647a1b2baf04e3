//! The symbols that an ELF file defines, by name and by address.

use std::ops::Range;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, elf};

use crate::model::Map;

/// A function or a variable, at its link-time address.
#[derive(Clone, Copy)]
pub struct DefinedSymbol<'a> {
    pub name: &'a str,
    pub address: u64,
    pub size: u64,
    /// False for an IFUNC too, whose address is that of its resolver.
    pub is_function: bool,
    pub is_global: bool,
}

impl DefinedSymbol<'_> {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

pub struct DefinedSymbols<'a> {
    /// In order of address.
    all: Vec<DefinedSymbol<'a>>,
    /// The symbol that a name means to other files, or `None` if it could be any of several.
    by_name: Map<&'a str, Option<DefinedSymbol<'a>>>,
}

impl<'a> DefinedSymbols<'a> {
    /// The symbols of a binary, and of any debug file of it.
    pub fn of(files: &[&ElfFile64<'a, Endianness>]) -> Self {
        let symbols = files
            .iter()
            .flat_map(|file| file.dynamic_symbols().chain(file.symbols()));
        let defined = symbols.filter_map(|symbol| {
            let kind = symbol.elf_symbol().st_type();
            let is_wanted = [elf::STT_FUNC, elf::STT_OBJECT].contains(&kind);
            let name = (is_wanted && !symbol.is_undefined()).then(|| symbol.name().ok())??;
            Some(DefinedSymbol {
                name,
                address: symbol.address(),
                size: symbol.size(),
                is_function: kind == elf::STT_FUNC,
                is_global: !symbol.is_local(),
            })
        });
        Self::new(defined.collect())
    }

    pub fn new(mut all: Vec<DefinedSymbol<'a>>) -> Self {
        // A linker makes hidden symbols local, so a local one counts unless there is a global one.
        all.sort_by_key(|symbol| (!symbol.is_global, symbol.address));
        let mut by_name = Map::default();
        for &symbol in &all {
            let known = by_name.entry(symbol.name).or_insert(Some(symbol));
            known.take_if(|one| !one.is_global && one.address != symbol.address);
        }
        all.sort_by_key(|symbol| symbol.address);
        Self { all, by_name }
    }

    pub fn iter(&self) -> impl Iterator<Item = &DefinedSymbol<'a>> {
        self.all.iter()
    }

    pub fn get(&self, name: &str) -> Option<DefinedSymbol<'a>> {
        *self.by_name.get(name)?
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub fn function(&self, name: &str) -> Option<DefinedSymbol<'a>> {
        self.get(name).filter(|symbol| symbol.is_function)
    }

    /// Every name of what starts at `address`.
    pub fn names_at(&self, address: u64) -> impl Iterator<Item = &'a str> {
        let first = self.all.partition_point(|symbol| symbol.address < address);
        let here = self.all[first..]
            .iter()
            .take_while(move |one| one.address == address);
        here.map(|symbol| symbol.name)
    }

    /// Where the first symbol after `address` starts.
    pub fn next_after(&self, address: u64) -> Option<u64> {
        let next = self.all.partition_point(|symbol| symbol.address <= address);
        self.all.get(next).map(|symbol| symbol.address)
    }
}
