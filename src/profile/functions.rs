//! The function that each symbol is shown as. One is only added to the tables once a stack has it.

use std::ops::Range;

use super::{Function, Labels, Tables};
use crate::model::{Catalog, Map, StrId};
use crate::symbols::{Namer, Symbol};

const UNSET: u32 = u32::MAX;

pub struct Functions<'a> {
    catalog: &'a Catalog,
    labels: Labels,
    by_symbol: Vec<u32>,
    /// Where a name is all that tells functions apart.
    by_name: Map<StrId, u32>,
}

impl<'a> Functions<'a> {
    pub fn new(catalog: &'a Catalog, labels: Labels) -> Self {
        Self { catalog, labels, by_symbol: Vec::new(), by_name: Map::default() }
    }

    pub fn make_room(&mut self, symbols: usize) {
        self.by_symbol.resize(symbols, UNSET);
    }

    /// The functions of `symbols`, if they all have one yet.
    pub fn known(&self, symbols: Range<u32>) -> Option<&[u32]> {
        Some(&self.by_symbol[symbols.start as usize..symbols.end as usize]).filter(|known| !known.contains(&UNSET))
    }

    #[inline]
    pub fn of(&mut self, symbol: u32, namer: &Namer<'_>, tables: &mut Tables) -> u32 {
        if self.by_symbol[symbol as usize] == UNSET {
            self.by_symbol[symbol as usize] = self.find(namer.symbols[symbol as usize], namer, tables);
        }
        self.by_symbol[symbol as usize]
    }

    #[cold]
    fn find(&mut self, symbol: Symbol, namer: &Namer<'_>, tables: &mut Tables) -> u32 {
        let is_its_name = self.labels.is_plain() && symbol.name != StrId::default();
        let known = self.by_name.get(&symbol.name).copied().filter(|_| is_its_name);
        let function = known.unwrap_or_else(|| self.intern(symbol, namer, tables));
        self.by_name.extend(is_its_name.then_some((symbol.name, function)));
        tables.is_inlined[function as usize] &= symbol.inlined;
        function
    }

    fn intern(&self, symbol: Symbol, Namer { strings: names, .. }: &Namer<'_>, tables: &mut Tables) -> u32 {
        let label = tables.strings.intern(&self.labels.of(self.catalog, names, &symbol));
        let mut function = Function { label, ..Function::default() };
        if self.labels.whole {
            let Symbol { file, line, module, address, inlined, .. } = symbol;
            let [file, module] = [&names[file], &self.catalog[module].path].map(|text| tables.strings.intern(text));
            function = Function { label, file, line, module, address, inlined };
        }
        tables.is_inlined.resize(tables.functions.len(), false);
        let function = tables.functions.intern(function);
        tables.is_inlined.resize(tables.functions.len(), true);
        function
    }
}
