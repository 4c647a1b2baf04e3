//! Turns the frames of one input into locations: each distinct frame once, and all of a module's together.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use super::demangle::demangle;
use super::guest::GuestNames;
use super::runtime_names::{RuntimeName, inlined_methods};
use super::sources::{Found, Sources};
use super::{Locator, PackFiles, ResolvedFrame};
use crate::diagnostics::{Result, Warning, WhyUnnamed};
use crate::model::{
    Addressing, Catalog, Code, DataAddress, Declaration, Frame, FrameId, FramePointerUse,
    FunctionDetails, FunctionIdentity, FunctionLine, Location, Map, ModuleId, NamedFrame, StrId,
    Symbol, SymbolId,
};

/// Fills a [`Code`] in which each location and module has the number of its frame or module in the catalog.
pub struct Symbolizer<'a> {
    sources: Sources<'a>,
    needs_symbols_file: bool,
    pub code: Code,
    /// By frame.
    is_named: Vec<bool>,
    /// By module, what its functions say that they are in.
    homes: Vec<StrId>,
    /// By short name, the first module to have it.
    first_homes: Map<StrId, ModuleId>,
    /// By linker's name.
    demangled: Map<StrId, StrId>,
    known: Map<Sighting, SymbolId>,
    /// By the catalog's frame string: the same in the code, and the functions that it names, innermost first.
    adopted: Map<StrId, StrId>,
    split_names: Map<StrId, Arc<[StrId]>>,
    /// The line that is written into a symbol's name.
    named_lines: Map<SymbolId, u32>,
}

/// A function as an input or a binary gives it. The strings are the code's.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Sighting {
    module: ModuleId,
    linker_name: StrId,
    scope: StrId,
    declared: Declaration,
    start: Option<u64>,
}

/// The frames of one module that are to be looked up.
struct Batch {
    module: ModuleId,
    /// Rising.
    addresses: Vec<u64>,
    frames: Vec<FrameId>,
}

impl<'a> Symbolizer<'a> {
    pub fn new(locator: &'a Locator, recording: Option<&'a Path>) -> Self {
        Self {
            sources: Sources::new(locator, recording),
            needs_symbols_file: locator.options.symbols_file_only,
            code: Code::default(),
            is_named: Vec::new(),
            homes: Vec::new(),
            first_homes: Map::default(),
            demangled: Map::default(),
            known: Map::default(),
            adopted: Map::default(),
            split_names: Map::default(),
            named_lines: Map::default(),
        }
    }

    /// Names those of `frames` that have not been named yet.
    pub fn resolve(
        &mut self,
        catalog: &Catalog,
        frames: impl Iterator<Item = FrameId>,
    ) -> Result<()> {
        self.learn_modules(catalog)?;
        self.is_named.resize(catalog.frames.len(), false);
        self.code
            .locations
            .resize(catalog.frames.len(), Location::default());
        let mut by_module: BTreeMap<ModuleId, Vec<(u64, FrameId)>> = BTreeMap::new();
        for id in frames {
            if std::mem::replace(&mut self.is_named[id.index()], true) {
                continue;
            }
            match catalog[id] {
                Frame::Address { module, address } => {
                    by_module.entry(module).or_default().push((address, id))
                }
                Frame::Named(named) => self.add_named(catalog, id, named),
            }
        }
        let mut batches = Vec::new();
        for (module, mut frames) in by_module {
            frames.sort_unstable();
            let (addresses, frames): (Vec<_>, _) = frames.into_iter().unzip();
            self.sources.open(catalog, module, &addresses)?;
            batches.push(Batch {
                module,
                addresses,
                frames,
            });
        }
        let look_up = |batch: &Batch| {
            self.sources
                .look_up(catalog, batch.module, &batch.addresses)
        };
        let is_small = batches.len() == 1
            || batches
                .iter()
                .map(|batch| batch.frames.len())
                .sum::<usize>()
                < 64;
        let found: Vec<_> = if is_small {
            batches.iter().map(look_up).collect()
        } else {
            batches.par_iter().map(look_up).collect()
        };
        for (batch, found) in batches.into_iter().zip(found) {
            let mut frames = batch.frames.into_iter();
            for alike in found.chunk_by(|a, b| Arc::ptr_eq(&a.places, &b.places)) {
                let mut lines = self.add_lines(batch.module, &alike[0]);
                for (found, id) in alike.iter().zip(&mut frames) {
                    lines = self.with_framing(lines, found.framing);
                    let location = Location {
                        module: batch.module,
                        address: found.address,
                        lines: lines.clone(),
                    };
                    self.code.locations[id.index()] = location;
                }
            }
        }
        Ok(())
    }

    /// What the user should know of the search for names so far.
    pub fn notices(&self, catalog: &Catalog) -> Vec<Warning> {
        let of_guest = self.sources.guests().flat_map(GuestNames::notices);
        let mut of_guest: Vec<_> = of_guest.map(Warning::from).collect();
        of_guest.sort_by(|a, b| a.message().cmp(b.message()));
        of_guest.dedup();
        [self.sources.notices(catalog), of_guest].concat()
    }

    /// The files for an OSv guest that were passed over, because they are not of the build that ran.
    pub fn other_builds(&self) -> Vec<PathBuf> {
        self.sources
            .guests()
            .flat_map(GuestNames::other_builds)
            .map(Path::to_owned)
            .collect()
    }

    /// The files that have given names so far, for a pack whose recording is at `recording`.
    pub fn gather(&self, catalog: &Catalog, recording: &str) -> PackFiles {
        self.sources.gather(catalog, recording)
    }

    /// The global variable that holds `place`, as `name` or `name+0x28`.
    pub fn data_name(&mut self, catalog: &Catalog, place: DataAddress) -> Option<String> {
        self.sources.open(catalog, place.module, &[]).ok()?;
        let (name, offset) = self.sources.variable(place)?;
        let name = demangle(name);
        Some(if offset == 0 {
            name.into_owned()
        } else {
            format!("{name}+{offset:#x}")
        })
    }

    /// Why some frames of a module have no names.
    pub fn why_unnamed(&self, catalog: &Catalog, module: ModuleId) -> WhyUnnamed {
        self.sources.why_unnamed(catalog, module)
    }

    fn learn_modules(&mut self, catalog: &Catalog) -> Result<()> {
        for id in (self.homes.len()..catalog.modules.len()).map(|index| ModuleId(index as u32)) {
            let module = &catalog[id];
            self.code.modules.intern(module.clone());
            let short_name = self.code.strings.intern(module.short_name());
            let first = &catalog[*self.first_homes.entry(short_name).or_insert(id)];
            let is_same = first.file_path() == module.file_path()
                || module.is_generated_code()
                || (!module.build_id.is_empty() && first.build_id == module.build_id);
            self.homes.push(if is_same {
                short_name
            } else {
                self.code.strings.intern(module.file_path())
            });
            // A missing symbols file is an error even if no event has a backtrace.
            if self.needs_symbols_file && module.addressing == Addressing::Guest {
                self.sources.open(catalog, id, &[])?;
            }
        }
        Ok(())
    }

    fn add_named(&mut self, catalog: &Catalog, id: FrameId, named: NamedFrame) {
        let declared = Declaration {
            file: self.adopt(catalog, named.declared.file),
            ..named.declared
        };
        let file = self.adopt(catalog, named.file);
        let strings = &mut self.code.strings;
        let split = || {
            inlined_methods(&catalog.frame_strings[named.name])
                .map(|name| strings.intern(name))
                .collect()
        };
        let names = self
            .split_names
            .entry(named.name)
            .or_insert_with(split)
            .clone();
        let first = self.code.lines.len() as u32;
        for (depth, &linker_name) in names.iter().enumerate() {
            let sighting = Sighting {
                module: named.module,
                linker_name,
                declared,
                ..Sighting::default()
            };
            let is_inlined = named.inlined || depth + 1 < names.len();
            self.add_line(
                sighting,
                FunctionLine {
                    file,
                    number: named.line,
                    is_inlined,
                    ..FunctionLine::default()
                },
                &[],
            );
        }
        let lines = first..self.code.lines.len() as u32;
        self.code.locations[id.index()] = Location {
            module: named.module,
            address: named.address,
            lines,
        };
    }

    /// One of the catalog's frame strings as one of the code's. A long one that many frames share is read only once.
    fn adopt(&mut self, catalog: &Catalog, text: StrId) -> StrId {
        *self
            .adopted
            .entry(text)
            .or_insert_with(|| self.code.strings.intern(&catalog.frame_strings[text]))
    }

    /// Returns which of the code's lines they are.
    fn add_lines(&mut self, module: ModuleId, found: &Found) -> Range<u32> {
        let first = self.code.lines.len() as u32;
        for (depth, place) in found.places.iter().enumerate() {
            let sighting = self.sighting(module, found.address, place);
            let file = self.code.strings.intern(&place.file);
            let is_inlined = depth + 1 < found.places.len();
            let line = FunctionLine {
                file,
                number: place.line,
                is_inlined,
                framing: found.framing,
                ..FunctionLine::default()
            };
            self.add_line(sighting, line, &place.aliases);
        }
        first..self.code.lines.len() as u32
    }

    /// The same `lines` if they have this framing, and otherwise copies that do.
    fn with_framing(&mut self, lines: Range<u32>, framing: FramePointerUse) -> Range<u32> {
        let all = &mut self.code.lines;
        if all[lines.start as usize].framing == framing {
            return lines;
        }
        let first = all.len();
        all.extend_from_within(lines.start as usize..lines.end as usize);
        all[first..]
            .iter_mut()
            .for_each(|line| line.framing = framing);
        first as u32..all.len() as u32
    }

    fn sighting(&mut self, module: ModuleId, address: u64, place: &ResolvedFrame) -> Sighting {
        let strings = &mut self.code.strings;
        let mut sighting = Sighting {
            module,
            linker_name: strings.intern(&place.name),
            ..Sighting::default()
        };
        if let Some(declared) = place
            .declared
            .as_deref()
            .filter(|declared| declared.line > 0)
        {
            let file = strings.intern(&declared.file);
            sighting.declared = Declaration {
                file,
                line: declared.line,
                column: declared.column,
            };
            // A mangled name has its scope in it.
            if !place.name.starts_with("_Z") {
                sighting.scope = strings.intern(&declared.scope);
            }
        } else if place.name.is_empty()
            && self.code.modules[module.index()].addressing == Addressing::Guest
        {
            sighting.start = Some(address);
        } else {
            sighting.start = place.start;
        }
        sighting
    }

    /// Adds `line`, with its symbol, and with the place in its name if it has no other.
    fn add_line(&mut self, sighting: Sighting, mut line: FunctionLine, aliases: &[String]) {
        line.symbol = match self.known.get(&sighting) {
            Some(&symbol) => symbol,
            None => self.new_symbol(sighting, line.file, aliases),
        };
        if line.file == StrId::default()
            && let Some(&number) = self.named_lines.get(&line.symbol)
        {
            line.file = self.code[self.code[line.symbol].function].declared.file;
            line.number = number;
        }
        self.code.lines.push(line);
    }

    #[cold]
    fn new_symbol(
        &mut self,
        sighting: Sighting,
        file_of_line: StrId,
        aliases: &[String],
    ) -> SymbolId {
        let Sighting {
            module,
            linker_name,
            scope,
            declared,
            start,
        } = sighting;
        let name = self.name_of(sighting);
        let mut identity = FunctionIdentity {
            name,
            scope,
            home: self.homes[module.index()],
            declared,
            start,
        };
        let mut row_name = name;
        let whole = self.code.strings[name].to_owned();
        let parts = RuntimeName::parse(&whole);
        if let Some(parts) = parts {
            identity.name = self.code.strings.intern(parts.function);
            if !parts.file.is_empty() {
                let file = self.code.strings.intern(parts.file);
                identity.declared = Declaration {
                    file,
                    line: parts.declared_line,
                    column: parts.declared_column,
                };
            }
            row_name = if parts.varies { identity.name } else { name };
        }
        let function = self.code.function(identity, |strings| FunctionDetails {
            row_name,
            module,
            file: Some(identity.declared.file)
                .filter(|&file| file != StrId::default())
                .unwrap_or(file_of_line),
            aliases: aliases
                .iter()
                .map(|alias| strings.intern(&demangle(alias)))
                .collect(),
        });
        let symbol = self.code.symbol(Symbol {
            function,
            linker_name,
            name,
        });
        self.known.insert(sighting, symbol);
        self.named_lines
            .extend(parts.map(|parts| (symbol, parts.line.max(parts.declared_line))));
        symbol
    }

    /// The demangled name, or what stands in for one.
    fn name_of(&mut self, sighting: Sighting) -> StrId {
        let Code {
            strings, modules, ..
        } = &mut self.code;
        if sighting.linker_name != StrId::default() {
            return *self
                .demangled
                .entry(sighting.linker_name)
                .or_insert_with(|| {
                    let name = demangle(&strings[sighting.linker_name]).into_owned();
                    strings.intern(&name)
                });
        }
        let module = &modules[sighting.module.index()];
        match sighting.start {
            Some(address) if module.addressing == Addressing::Guest => {
                strings.intern(&format!("{address:#x}"))
            }
            _ => strings.intern(&module.placeholder()),
        }
    }
}
