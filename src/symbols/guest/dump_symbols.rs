//! The symbols that a dump has for one module: those that the module exports, as the running kernel
//! listed them.

use crate::model::{Guest, Map, Module};
use crate::symbols::ResolvedFrame;
use crate::symbols::formats::table::{AliasChoice, SymbolTable};

/// The part of a dump's symbols that lies in one module.
#[derive(Default)]
pub struct DumpSymbols {
    pub table: SymbolTable,
    /// The index in [`Guest::symbols`] of each symbol that has a line table, by its address.
    with_lines: Map<u64, usize>,
}

impl DumpSymbols {
    /// Selects the symbols of `module`. A module that the dump does not list gets them all, since a
    /// JIT's symbols lie outside every module.
    pub fn of(guest: &Guest, module: &Module) -> Self {
        let listed: Vec<_> = guest
            .modules
            .iter()
            .filter(|listed| listed.path == module.path)
            .collect();
        let is_inside = |address| {
            listed.is_empty()
                || listed
                    .iter()
                    .any(|listed| listed.addresses.contains(address))
        };
        let mut table = SymbolTable::default();
        let mut with_lines = Map::default();
        for (index, symbol) in guest
            .symbols
            .iter()
            .enumerate()
            .filter(|(_, symbol)| is_inside(&symbol.address))
        {
            table.add(
                &symbol.name,
                symbol.address,
                symbol.address.saturating_add(symbol.size),
            );
            if !symbol.file.is_empty() {
                with_lines.insert(symbol.address, index);
            }
        }
        Self {
            table: table.sorted(AliasChoice::Last),
            with_lines,
        }
    }

    pub fn frame_at(&self, guest: &Guest, address: u64) -> Option<ResolvedFrame> {
        let (name, start) = self.table.find(address)?;
        let symbol = self
            .with_lines
            .get(&start)
            .map(|&index| &guest.symbols[index]);
        let lines = symbol
            .iter()
            .flat_map(|symbol| &symbol.lines)
            .filter(|line| u64::from(line.0) <= address - start);
        let line = lines.max_by_key(|line| line.0).map_or(0, |line| line.1);
        Some(ResolvedFrame {
            file: symbol.map(|symbol| symbol.file.clone()).unwrap_or_default(),
            line,
            ..ResolvedFrame::named(name)
        })
    }
}
