//! Symbolizes the frames of one input. Each distinct frame is looked up once, and all the frames of
//! a module are looked up together.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use super::demangle::demangle;
use super::guest::GuestSymbolizer;
use super::runtime_names::{RuntimeName, inlined_methods};
use super::sources::{ResolvedAddress, SymbolSources};
use super::{Locator, PackFiles, ResolvedFrame};
use crate::diagnostics::{Result, Warning, WhyUnnamed};
use crate::model::{
    Addressing, Catalog, Code, DataAddress, Declaration, Frame, FrameId, FramePointerUse,
    FunctionDetails, FunctionIdentity, FunctionLine, Location, Map, ModuleId, NamedFrame, StrId,
    Symbol, SymbolId,
};

/// Below this many frames, looking modules up in parallel is not worth starting threads.
const MIN_PARALLEL_FRAMES: usize = 64;

/// Turns a catalog's frames into the locations of a [`Code`].
///
/// Ids carry over: each location has the same number as its frame in the catalog, and each module
/// keeps its number. So stacks need no rewriting after symbolization.
pub struct Symbolizer<'a> {
    sources: SymbolSources<'a>,
    /// Whether an OSv trace without its `.symbols` file is an error.
    needs_symbols_file: bool,
    pub code: Code,
    /// Whether each frame has been symbolized, indexed by [`FrameId`].
    is_symbolized: Vec<bool>,
    /// The module name that goes into the identity of each module's functions, indexed by
    /// [`ModuleId`]. It is the short name, or the whole path if another binary has that already.
    module_names: Vec<StrId>,
    /// The first module to have each short name.
    first_with_name: Map<StrId, ModuleId>,
    /// The demangled form of each linker name.
    demangled: Map<StrId, StrId>,
    /// The symbol made for each function seen so far.
    symbols_by_key: Map<SymbolKey, SymbolId>,
    /// The id in `code` of each of the catalog's frame strings.
    copied_strings: Map<StrId, StrId>,
    /// The functions that each of the catalog's frame names stands for, innermost first. A JIT's
    /// name may hold a chain of inlined methods.
    split_names: Map<StrId, Arc<[StrId]>>,
    /// The line number that a runtime wrote into a symbol's name, as in `parse (reader.py:3)`. It
    /// is 0 if the name has only the line of the declaration, which says nothing of what ran.
    named_lines: Map<SymbolId, u32>,
}

/// A function as an input or a binary describes it, before its name is demangled and parsed. Its
/// strings are those of the [`Code`].
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct SymbolKey {
    module: ModuleId,
    linker_name: StrId,
    scope: StrId,
    declared: Declaration,
    start: Option<u64>,
}

/// The frames of one module that are to be looked up.
struct ModuleBatch {
    module: ModuleId,
    /// In ascending order.
    addresses: Vec<u64>,
    /// The frame at each of `addresses`.
    frames: Vec<FrameId>,
}

impl<'a> Symbolizer<'a> {
    /// `recording` is the path of the input, if it is a file.
    pub fn new(locator: &'a Locator, recording: Option<&'a Path>) -> Self {
        Self {
            sources: SymbolSources::new(locator, recording),
            needs_symbols_file: locator.options.symbols_file_only,
            code: Code::default(),
            is_symbolized: Vec::new(),
            module_names: Vec::new(),
            first_with_name: Map::default(),
            demangled: Map::default(),
            symbols_by_key: Map::default(),
            copied_strings: Map::default(),
            split_names: Map::default(),
            named_lines: Map::default(),
        }
    }

    /// Symbolizes those of `frames` that have not been symbolized yet.
    pub fn symbolize(
        &mut self,
        catalog: &Catalog,
        frames: impl Iterator<Item = FrameId>,
    ) -> Result<()> {
        self.add_new_modules(catalog)?;
        self.is_symbolized.resize(catalog.frames.len(), false);
        self.code
            .locations
            .resize(catalog.frames.len(), Location::default());
        let mut by_module: BTreeMap<ModuleId, Vec<(u64, FrameId)>> = BTreeMap::new();
        for id in frames {
            if std::mem::replace(&mut self.is_symbolized[id.index()], true) {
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
            batches.push(ModuleBatch {
                module,
                addresses,
                frames,
            });
        }
        let look_up = |batch: &ModuleBatch| {
            self.sources
                .look_up(catalog, batch.module, &batch.addresses)
        };
        let frame_count: usize = batches.iter().map(|batch| batch.frames.len()).sum();
        let is_small = batches.len() == 1 || frame_count < MIN_PARALLEL_FRAMES;
        let found: Vec<_> = if is_small {
            batches.iter().map(look_up).collect()
        } else {
            batches.par_iter().map(look_up).collect()
        };
        for (batch, found) in batches.into_iter().zip(found) {
            let mut frames = batch.frames.into_iter();
            for alike in found.chunk_by(|a, b| Arc::ptr_eq(&a.frames, &b.frames)) {
                let mut lines = self.add_lines(batch.module, &alike[0]);
                for (found, id) in alike.iter().zip(&mut frames) {
                    lines = self.with_frame_pointer_use(lines, found.frame_pointer_use);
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

    /// The warnings and notes that the search for symbols has raised so far.
    pub fn notices(&self, catalog: &Catalog) -> Vec<Warning> {
        let of_guest = self.sources.guests().flat_map(GuestSymbolizer::notices);
        let mut of_guest: Vec<_> = of_guest.map(Warning::from).collect();
        of_guest.sort_by(|a, b| a.message().cmp(b.message()));
        of_guest.dedup();
        [self.sources.notices(catalog), of_guest].concat()
    }

    /// The files for an OSv guest that were passed over, because they are not of the build that
    /// ran.
    pub fn other_builds(&self) -> Vec<PathBuf> {
        self.sources
            .guests()
            .flat_map(GuestSymbolizer::other_builds)
            .map(Path::to_owned)
            .collect()
    }

    /// The files that have supplied symbols so far, for a pack. `recording` is the path of the
    /// recording inside the pack.
    pub fn pack_files(&self, catalog: &Catalog, recording: &str) -> PackFiles {
        self.sources.gather(catalog, recording)
    }

    /// The global variable at this address, as `name` or `name+0x28`.
    pub fn variable_name(&mut self, catalog: &Catalog, data: DataAddress) -> Option<String> {
        self.sources.open(catalog, data.module, &[]).ok()?;
        let (name, offset) = self.sources.variable(data)?;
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

    /// Copies the catalog's new modules into the code, and chooses their names.
    fn add_new_modules(&mut self, catalog: &Catalog) -> Result<()> {
        for id in
            (self.module_names.len()..catalog.modules.len()).map(|index| ModuleId(index as u32))
        {
            let module = &catalog[id];
            self.code.modules.intern(module.clone());
            let short_name = self.code.strings.intern(module.short_name());
            let first = &catalog[*self.first_with_name.entry(short_name).or_insert(id)];
            let is_same = first.file_path() == module.file_path()
                || module.is_generated_code()
                || (!module.build_id.is_empty() && first.build_id == module.build_id);
            self.module_names.push(if is_same {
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

    /// Adds the location of a frame that the input has already symbolized.
    fn add_named(&mut self, catalog: &Catalog, id: FrameId, named: NamedFrame) {
        let declared = Declaration {
            file: self.copy_string(catalog, named.declared.file),
            ..named.declared
        };
        let file = self.copy_string(catalog, named.file);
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
            let key = SymbolKey {
                module: named.module,
                linker_name,
                declared,
                ..SymbolKey::default()
            };
            let is_inlined = named.inlined || depth + 1 < names.len();
            self.add_line(
                key,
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

    /// Copies one of the catalog's frame strings into the code. The result is cached, so that a
    /// long string that many frames share is hashed only once.
    fn copy_string(&mut self, catalog: &Catalog, text: StrId) -> StrId {
        *self
            .copied_strings
            .entry(text)
            .or_insert_with(|| self.code.strings.intern(&catalog.frame_strings[text]))
    }

    /// Adds a line for each function at an address, and returns their range in [`Code::lines`].
    fn add_lines(&mut self, module: ModuleId, found: &ResolvedAddress) -> Range<u32> {
        let first = self.code.lines.len() as u32;
        for (depth, frame) in found.frames.iter().enumerate() {
            let key = self.symbol_key(module, found.address, frame);
            let file = self.code.strings.intern(&frame.file);
            let is_inlined = depth + 1 < found.frames.len();
            let line = FunctionLine {
                file,
                number: frame.line,
                is_inlined,
                frame_pointer_use: found.frame_pointer_use,
                ..FunctionLine::default()
            };
            self.add_line(key, line, &frame.aliases);
        }
        first..self.code.lines.len() as u32
    }

    /// Returns `lines` if they already have this use of the frame pointer, and otherwise the range
    /// of new copies that do.
    fn with_frame_pointer_use(
        &mut self,
        lines: Range<u32>,
        framing: FramePointerUse,
    ) -> Range<u32> {
        let all = &mut self.code.lines;
        if all[lines.start as usize].frame_pointer_use == framing {
            return lines;
        }
        let first = all.len();
        all.extend_from_within(lines.start as usize..lines.end as usize);
        all[first..]
            .iter_mut()
            .for_each(|line| line.frame_pointer_use = framing);
        first as u32..all.len() as u32
    }

    /// Interns the facts that identify the function of a frame at `address`.
    fn symbol_key(&mut self, module: ModuleId, address: u64, frame: &ResolvedFrame) -> SymbolKey {
        let strings = &mut self.code.strings;
        let mut key = SymbolKey {
            module,
            linker_name: strings.intern(&frame.name),
            ..SymbolKey::default()
        };
        if let Some(declared) = frame
            .declared
            .as_deref()
            .filter(|declared| declared.line > 0)
        {
            let file = strings.intern(&declared.file);
            key.declared = Declaration {
                file,
                line: declared.line,
                column: declared.column,
            };
            // A mangled name has its scope in it.
            if !frame.name.starts_with("_Z") {
                key.scope = strings.intern(&declared.scope);
            }
        } else if frame.name.is_empty()
            && self.code.modules[module.index()].addressing == Addressing::Guest
        {
            key.start = Some(address);
        } else {
            key.start = frame.start;
        }
        key
    }

    /// Adds `line` with the symbol of `key`. If it has no file, it takes the source position
    /// that is written into the symbol's name, if any.
    fn add_line(&mut self, key: SymbolKey, mut line: FunctionLine, aliases: &[String]) {
        line.symbol = match self.symbols_by_key.get(&key) {
            Some(&symbol) => symbol,
            None => self.new_symbol(key, line.file, aliases),
        };
        if line.file == StrId::default()
            && let Some(&number) = self.named_lines.get(&line.symbol)
        {
            line.file = self.code[self.code[line.symbol].function].declared.file;
            line.number = number;
        }
        self.code.lines.push(line);
    }

    /// Creates the symbol for a function that is seen for the first time. `file_of_line` is used as
    /// the function's file if its declaration is unknown.
    #[cold]
    fn new_symbol(&mut self, key: SymbolKey, file_of_line: StrId, aliases: &[String]) -> SymbolId {
        let SymbolKey {
            module,
            linker_name,
            scope,
            declared,
            start,
        } = key;
        let name = self.name_of(key);
        let mut identity = FunctionIdentity {
            name,
            scope,
            module_name: self.module_names[module.index()],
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
        self.symbols_by_key.insert(key, symbol);
        self.named_lines
            .extend(parts.map(|parts| (symbol, parts.line)));
        symbol
    }

    /// The demangled name, or a placeholder for code without a symbol.
    fn name_of(&mut self, key: SymbolKey) -> StrId {
        let Code {
            strings, modules, ..
        } = &mut self.code;
        if key.linker_name != StrId::default() {
            return *self.demangled.entry(key.linker_name).or_insert_with(|| {
                let name = demangle(&strings[key.linker_name]).into_owned();
                strings.intern(&name)
            });
        }
        let module = &modules[key.module.index()];
        match key.start {
            Some(address) if module.addressing == Addressing::Guest => {
                strings.intern(&format!("{address:#x}"))
            }
            _ => strings.intern(&module.placeholder()),
        }
    }
}
