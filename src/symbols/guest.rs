//! Names for an OSv guest: from binaries, from the `.symbols` file beside the trace, and from the dump itself.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::binary::Binary;
use super::table::{Alias, SymbolTable};
use super::{Gathered, Locator, Place, Role};
use crate::model::{Addressing, Catalog, Error, Guest, Map, Module, Result, base_name};

/// A binary, and where its addresses start in the guest.
struct Loaded {
    /// `None` for a kernel.
    module: Option<Module>,
    binary: Arc<Binary>,
    base: u64,
}

pub struct GuestNames {
    binaries: Vec<Loaded>,
    symbols_file: Map<u64, Place>,
    symbols_text: Option<String>,
    embedded: SymbolTable,
    /// Which of the dump's symbols has lines, by its address.
    with_lines: Map<u64, usize>,
}

impl GuestNames {
    pub fn new(locator: &Locator, catalog: &Catalog, recording: Option<&Path>) -> Result<Self> {
        let guest = &catalog.guest;
        let mut names = Self {
            binaries: vec![],
            symbols_file: Map::default(),
            symbols_text: None,
            embedded: SymbolTable::default(),
            with_lines: Map::default(),
        };
        let path = recording.map(|recording| PathBuf::from(format!("{}.symbols", recording.display())));
        match (path.as_ref().map(|path| (path, locator.options.read_text(path))), locator.options.symbols_file_only) {
            (Some((_, Ok(text))), _) => {
                names.symbols_file = text.lines().filter_map(symbols_line).collect();
                names.symbols_text = Some(text);
            }
            (Some((path, Err(error))), true) => {
                return Err(Error::input(format!("-S needs {}: {error}", path.display())));
            }
            (None, true) => return Err(Error::usage("-S reads FILE.symbols, so the trace must be a file")),
            (_, false) => {}
        }
        if !locator.options.symbols_file_only {
            names.binaries = binaries(locator, catalog);
            for (index, symbol) in guest.symbols.iter().enumerate() {
                names.embedded.add(&symbol.name, symbol.address, symbol.address.saturating_add(symbol.size));
                if !symbol.file.is_empty() {
                    names.with_lines.insert(symbol.address, index);
                }
            }
            names.embedded = names.embedded.sorted(Alias::Last);
        }
        Ok(names)
    }

    /// `recording` is where the trace goes in the pack.
    pub fn gather(&self, locator: &Locator, recording: &str, gathered: &mut Gathered) {
        for Loaded { module, binary, .. } in &self.binaries {
            match module {
                Some(module) => gathered.add_module(locator, module, binary),
                None => gathered.add_given(locator, binary),
            }
        }
        if let Some(text) = &self.symbols_text {
            let key = format!("{recording}.symbols");
            gathered.add(key.clone(), Role::Names, base_name(&key), text.clone().into_bytes());
        }
    }

    /// Whether there is anywhere to look.
    pub fn is_empty(&self) -> bool {
        self.binaries.is_empty() && self.symbols_file.is_empty() && self.embedded.is_empty()
    }

    /// The places at each address, from the first source that has a name for it.
    pub fn lookup(&self, locator: &Locator, guest: &Guest, addresses: &[u64]) -> Vec<Vec<Place>> {
        let is_named = |places: &Vec<Place>| places.iter().any(|place| !place.name.is_empty());
        let options = super::NameOptions { reads_debug_data: true, ..locator.options.clone() };
        let mut found = vec![Vec::new(); addresses.len()];
        for Loaded { binary, base, .. } in &self.binaries {
            let open: Vec<_> =
                (0..addresses.len()).filter(|&at| !is_named(&found[at]) && addresses[at] >= *base).collect();
            let linked: Vec<_> = open.iter().map(|&at| addresses[at] - base).collect();
            open.into_iter().zip(binary.lookup(&linked, &options)).for_each(|(at, places)| found[at] = places);
        }
        for (places, &address) in found.iter_mut().zip(addresses).filter(|(places, _)| !is_named(places)) {
            let listed = self.symbols_file.get(&address).cloned();
            *places = listed.or_else(|| self.embedded_place(guest, address)).into_iter().collect();
        }
        for place in found.iter_mut().flatten() {
            // `trace.py` knows each address by one name.
            place.aliases.clear();
            // Their template arguments are whole lambdas, which would make every wait a function of its own.
            if place.name.contains("do_wait_until") {
                let name = super::demangle(&place.name);
                if name.starts_with("void sched::thread::do_wait_until<") {
                    "sched::thread::do_wait_until".clone_into(&mut place.name);
                } else if name.starts_with("do_wait_until<") {
                    "do_wait_until".clone_into(&mut place.name);
                }
            }
        }
        found
    }

    /// The variable that holds `address`, and how far into it that is.
    pub fn variable(&self, address: u64, options: &super::NameOptions) -> Option<(&str, u64)> {
        self.binaries.iter().find_map(|loaded| loaded.binary.variable(address.checked_sub(loaded.base)?, options))
    }

    fn embedded_place(&self, guest: &Guest, address: u64) -> Option<Place> {
        let (name, start) = self.embedded.find(address)?;
        let symbol = self.with_lines.get(&start).map(|&index| &guest.symbols[index]);
        let lines = symbol.iter().flat_map(|symbol| &symbol.lines).filter(|line| u64::from(line.0) <= address - start);
        let line = lines.max_by_key(|line| line.0).map_or(0, |line| line.1);
        Some(Place { file: symbol.map(|symbol| symbol.file.clone()).unwrap_or_default(), line, ..Place::named(name) })
    }
}

/// The kernel, and every application that the module list places.
fn binaries(locator: &Locator, catalog: &Catalog) -> Vec<Loaded> {
    let options = &locator.options;
    let mut applications = Vec::new();
    for listed in catalog.guest.modules.iter().filter(|module| !base_name(&module.path).is_empty()) {
        let module = Module::new(&listed.path, Addressing::Guest);
        if let Ok(binary) = locator.find(&module, &catalog.host, None) {
            let base = if binary.file.is_relocatable { listed.base } else { 0 };
            applications.push(Loaded { module: Some(module), base, binary });
        }
    }
    let is_application = |binary: &Arc<Binary>| applications.iter().any(|loaded| Arc::ptr_eq(&loaded.binary, binary));
    let mut kernels: Vec<_> = locator.given.iter().filter(|binary| !is_application(binary)).cloned().collect();
    if kernels.is_empty() {
        kernels.extend(options.default_kernel.as_ref().and_then(|path| locator.open(path).ok()));
    }
    kernels.into_iter().map(|binary| Loaded { module: None, binary, base: 0 }).chain(applications).collect()
}

/// `ADDRESS FILE LINE NAME`, as gdb writes them.
fn symbols_line(line: &str) -> Option<(u64, Place)> {
    let (address, rest) = line.trim().split_once(' ')?;
    let address = u64::from_str_radix(address.strip_prefix("0x")?, 16).ok()?;
    // The file is not quoted and may have spaces, so it runs up to the first word that can be a line.
    let (file, number, name) = rest.match_indices(' ').find_map(|(at, _)| {
        let (number, name) = rest[at + 1..].split_once(' ')?;
        Some((&rest[..at], if number == "<?>" { 0 } else { number.parse().ok()? }, name))
    })?;
    let file = if file == "None" { "" } else { file };
    (!name.starts_with("No symbol matches"))
        .then(|| (address, Place { file: file.to_owned(), line: number, ..Place::named(name) }))
}
