//! Puts the code and the stacks of several inputs into one set of tables.

use std::sync::Arc;

use super::pool::InputPool;
use super::{DerivedCache, RecordedInput, Recording, Retain};
use crate::diagnostics::Result;
use crate::model::{
    Code, FunctionId, FunctionLine, Location, LocationId, Map, ModuleId, StackId, Stacks, Symbol,
    SymbolId,
};

/// One input that has been read and symbolized, and whose ids still refer to its own tables.
pub struct LoadedInput {
    pub source: RecordedInput,
    pub code: Code,
    pub stacks: Stacks<LocationId>,
}

/// Builds a recording from loaded inputs, and renumbers their ids to refer to shared tables.
#[derive(Default)]
pub struct InputMerger {
    code: Code,
    stacks: Stacks<LocationId>,
    sources: Vec<RecordedInput>,
    /// An index of the locations in `code`. It is built only when a second input comes.
    known_locations: Map<LocationKey, LocationId>,
    /// The sources that later ones may be added to, or `None` if inputs are to stay apart.
    pools: Option<Vec<InputPool>>,
}

/// All that makes two inputs' locations the same location.
#[derive(PartialEq, Eq, Hash)]
struct LocationKey {
    module: ModuleId,
    address: u64,
    lines: Vec<FunctionLine>,
}

impl InputMerger {
    pub fn new(pools_inputs: bool) -> Self {
        Self {
            pools: pools_inputs.then(Vec::new),
            ..Self::default()
        }
    }

    pub fn add(
        &mut self,
        LoadedInput {
            mut source,
            code,
            stacks,
        }: LoadedInput,
    ) -> Result<()> {
        // The first input's tables become the recording's, so that a single input is never copied.
        if self.sources.is_empty() {
            self.code = code;
            self.stacks = stacks;
            return self.keep(source);
        }
        if self.sources.len() == 1 {
            self.index_locations();
        }
        let symbols = self.adopt_symbols(&code);
        let locations = self.adopt_locations(&code, &symbols);
        source.unnamed_symbols = source
            .unnamed_symbols
            .iter()
            .map(|(own, &at)| (symbols[own.index()], at))
            .collect();
        let mut adopted = vec![None; stacks.len()];
        let mut frames = Vec::new();
        source.renumber_stacks(|stack| {
            if adopted[stack.index()].is_none() {
                frames.clear();
                frames.extend(
                    stacks
                        .frames(*stack)
                        .map(|location| locations[location.index()]),
                );
                adopted[stack.index()] = Some(self.stacks.add_whole(&frames)?);
            }
            *stack = adopted[stack.index()].unwrap_or_default();
            Ok(())
        })?;
        self.keep(source)
    }

    /// Adds a source whose ids have been renumbered, and pools its rows if that is allowed.
    fn keep(&mut self, mut source: RecordedInput) -> Result<()> {
        const MAX_POOLS: usize = 16;
        if let Some(pools) = &mut self.pools {
            for pool in pools.iter_mut() {
                if pool.take(&mut self.sources[pool.source], &mut source)? {
                    break;
                }
            }
            if pools.len() < MAX_POOLS {
                pools.extend(InputPool::of(self.sources.len(), &source));
            }
        }
        self.sources.push(source);
        Ok(())
    }

    fn index_locations(&mut self) {
        for (id, location) in (0..).map(LocationId).zip(&self.code.locations) {
            let key = LocationKey {
                module: location.module,
                address: location.address,
                lines: self.code.lines_at(id).into(),
            };
            self.known_locations.insert(key, id);
        }
    }

    /// Copies the symbols of `other` that are new, and returns the shared id of each of its
    /// symbols.
    fn adopt_symbols(&mut self, other: &Code) -> Vec<SymbolId> {
        let code = &mut self.code;
        let functions = (0..other.functions.len() as u32).map(FunctionId);
        let functions: Vec<_> = functions
            .map(|function| code.copy_function(other, function))
            .collect();
        let adopt = |theirs: &Symbol| {
            let symbol = Symbol {
                function: functions[theirs.function.index()],
                linker_name: code.copy_string(other, theirs.linker_name),
                name: code.copy_string(other, theirs.name),
            };
            code.symbol(symbol)
        };
        other.symbols.iter().map(adopt).collect()
    }

    /// Copies the locations of `other` that are new, and returns the shared id of each of its
    /// locations. `symbols` is the result of `adopt_symbols`.
    fn adopt_locations(&mut self, other: &Code, symbols: &[SymbolId]) -> Vec<LocationId> {
        let code = &mut self.code;
        let modules = (0..other.modules.len() as u32).map(ModuleId);
        let modules: Vec<_> = modules
            .map(|module| code.copy_module(other, module))
            .collect();
        let adopt = |theirs: &Location| {
            let adopt_line = |line: &FunctionLine| FunctionLine {
                symbol: symbols[line.symbol.index()],
                file: code.copy_string(other, line.file),
                ..*line
            };
            let lines = other.lines[theirs.line_range()]
                .iter()
                .map(adopt_line)
                .collect();
            let key = LocationKey {
                module: modules[theirs.module.index()],
                address: theirs.address,
                lines,
            };
            *self.known_locations.entry(key).or_insert_with_key(|key| {
                let first = code.lines.len() as u32;
                code.lines.extend(&key.lines);
                let lines = first..code.lines.len() as u32;
                code.locations.push(Location {
                    module: key.module,
                    address: key.address,
                    lines,
                });
                LocationId(code.locations.len() as u32 - 1)
            })
        };
        other.locations.iter().map(adopt).collect()
    }

    pub fn finish(mut self, retain: Retain, is_symbolized: bool) -> Recording {
        self.code.merge_partly_known_functions();
        self.stacks.seal();
        Recording {
            code: Arc::new(self.code),
            stacks: self.stacks,
            sources: self.sources,
            retain,
            is_symbolized,
            cache: DerivedCache::default(),
        }
    }
}

impl RecordedInput {
    fn renumber_stacks(
        &mut self,
        mut renumber: impl FnMut(&mut StackId) -> Result<()>,
    ) -> Result<()> {
        self.catalog.sites.renumber_stacks(&mut renumber)?;
        self.catalog.holder_stacks().try_for_each(&mut renumber)?;
        self.retained.visit_stacks(renumber)
    }
}
