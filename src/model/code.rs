//! The program's code, once its addresses have been looked up: modules, functions and locations.

use std::ops::Range;

use super::{FunctionId, Interner, LocationId, Map, Module, ModuleId, StrId, Strings, SymbolId};

/// Where a function is declared. The file is empty if that is not known, and a number is 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Declaration {
    pub file: StrId,
    pub line: u32,
    pub column: u32,
}

/// All that makes a function one function.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct FunctionIdentity {
    /// Demangled. For code without a symbol, what stands in for a name.
    pub name: StrId,
    /// The namespaces and classes around it, where its name lacks them.
    pub scope: StrId,
    /// What its module is called, which is the same on any machine and in any process. Empty when unknown.
    pub home: StrId,
    pub declared: Declaration,
    /// Its first address as linked, where neither a name nor a declaration tells it from others.
    pub start: Option<u64>,
}

/// What else is known of a function.
#[derive(Debug, Clone, Default)]
pub struct FunctionDetails {
    /// What a table calls it in `name`: as a rule its name, but with a tier if a runtime wrote one into that.
    pub row_name: StrId,
    /// The first module that it was seen in.
    pub module: ModuleId,
    /// The file that declares it, or else the first that one of its lines is in.
    pub file: StrId,

    /// The other symbols at its address.
    pub aliases: Vec<StrId>,
}

/// One spelling of a function. The instances of a generic function have one each, as do the tiers of a compiled one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Symbol {
    pub function: FunctionId,
    /// As the linker or the input has it. Empty for code without a symbol.
    pub linker_name: StrId,
    /// The same, demangled. Unlike the function's name, it keeps a tier or a place that the input wrote into it.
    pub name: StrId,
}

impl Symbol {
    pub fn is_unnamed(&self) -> bool {
        self.linker_name == StrId::default()
    }
}

/// One function at a location, and how far it has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct FunctionLine {
    pub symbol: SymbolId,
    pub file: StrId,
    /// 0 when unknown.
    pub number: u32,
    /// Whether it was inlined into the next function outwards.
    pub is_inlined: bool,
    /// Of the enclosing function, where stacks were walked by frame pointer.
    pub framing: FramePointerUse,
}

/// What the unwind tables say of the frame pointer at an address.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum FramePointerUse {
    #[default]
    Unknown,
    /// It points at this function's frame.
    Own,
    /// It is still the caller's, so a walk from here leaves the caller out.
    Callers,
    /// The function uses that register for something else, so a walk from here goes astray.
    Clobbered,
}

/// An address in a module, with its chain of inlined functions.
#[derive(Debug, Clone, Default)]
pub struct Location {
    pub module: ModuleId,
    /// As linked, if the binary was found, and otherwise as recorded. 0 when unknown.
    pub address: u64,
    /// Its part of [`Code::lines`], innermost first. Empty if it was not looked up, as no stack that was kept has it.
    pub lines: Range<u32>,
}

impl Location {
    pub fn line_range(&self) -> Range<usize> {
        self.lines.start as usize..self.lines.end as usize
    }
}

/// The code that some stacks pass through.
#[derive(Debug, Clone, Default)]
pub struct Code {
    pub strings: Strings,
    pub modules: Interner<Module>,
    pub functions: Interner<FunctionIdentity>,
    /// By function.
    details: Vec<FunctionDetails>,
    pub symbols: Interner<Symbol>,
    pub locations: Vec<Location>,
    pub lines: Vec<FunctionLine>,
}

impl Code {
    /// The function with this identity. `details` is called only if it is new.
    pub fn function(
        &mut self,
        identity: FunctionIdentity,
        details: impl FnOnce(&mut Strings) -> FunctionDetails,
    ) -> FunctionId {
        let function = FunctionId(self.functions.intern(identity));
        if function.index() == self.details.len() {
            self.details.push(details(&mut self.strings));
        }
        function
    }

    pub fn symbol(&mut self, symbol: Symbol) -> SymbolId {
        SymbolId(self.symbols.intern(symbol))
    }

    pub fn details(&self, function: FunctionId) -> &FunctionDetails {
        &self.details[function.index()]
    }

    /// Innermost first.
    pub fn lines_at(&self, location: LocationId) -> &[FunctionLine] {
        &self.lines[self[location].line_range()]
    }

    /// Takes in one function of `other`, or finds its equal.
    pub fn adopt_function(&mut self, other: &Self, function: FunctionId) -> FunctionId {
        let theirs = other[function];
        let identity = FunctionIdentity {
            name: self.adopt_string(other, theirs.name),
            scope: self.adopt_string(other, theirs.scope),
            home: self.adopt_string(other, theirs.home),
            declared: Declaration {
                file: self.adopt_string(other, theirs.declared.file),
                ..theirs.declared
            },
            start: theirs.start,
        };
        let details = other.details(function);
        let module = self.adopt_module(other, details.module);
        self.function(identity, |strings| {
            let mut adopt = |text: StrId| strings.intern(&other.strings[text]);
            FunctionDetails {
                module,
                file: adopt(details.file),
                row_name: adopt(details.row_name),
                aliases: details.aliases.iter().copied().map(adopt).collect(),
            }
        })
    }

    pub fn adopt_string(&mut self, other: &Self, text: StrId) -> StrId {
        self.strings.intern(&other.strings[text])
    }

    pub fn adopt_module(&mut self, other: &Self, module: ModuleId) -> ModuleId {
        ModuleId(self.modules.intern(other[module].clone()))
    }

    /// Makes a function whose module or declaration is unknown the same as its namesake, if only one could be meant.
    /// Inputs say more of some frames than of others, and that is no reason for two rows.
    pub fn unite_partly_known_functions(&mut self) {
        /// More namesakes than this are left apart, which keeps the work linear.
        const MOST_NAMESAKES: usize = 32;
        let mut by_name: Map<StrId, Vec<FunctionId>> = Map::default();
        for (function, identity) in (0..).map(FunctionId).zip(self.functions.iter()) {
            by_name.entry(identity.name).or_default().push(function);
        }
        let mut united: Map<FunctionId, FunctionId> = Map::default();
        for namesakes in by_name
            .values()
            .filter(|namesakes| (2..=MOST_NAMESAKES).contains(&namesakes.len()))
        {
            let is_best_known = |&one: &FunctionId| {
                !namesakes
                    .iter()
                    .any(|&other| self[one].says_less_than(self[other]))
            };
            let best_known: Vec<_> = namesakes.iter().copied().filter(is_best_known).collect();
            for &function in namesakes {
                let mut meant = best_known
                    .iter()
                    .filter(|&&other| self[function].says_less_than(self[other]));
                if let (Some(&only), None) = (meant.next(), meant.next()) {
                    united.insert(function, only);
                }
            }
        }
        if united.is_empty() {
            return;
        }
        // Symbols keep their numbers, so two may now be equal.
        for mut symbol in std::mem::take(&mut self.symbols).iter().copied() {
            symbol.function = united
                .get(&symbol.function)
                .copied()
                .unwrap_or(symbol.function);
            self.symbols.push(symbol);
        }
    }
}

impl FunctionIdentity {
    /// Whether this is what would be left of its namesake `other`, if some facts were not known.
    fn says_less_than(self, other: Self) -> bool {
        let fits = |ours: u32, theirs: u32| ours == 0 || ours == theirs;
        self != other
            && self.start.is_none()
            && other.start.is_none()
            && fits(self.scope.0, other.scope.0)
            && fits(self.home.0, other.home.0)
            && fits(self.declared.file.0, other.declared.file.0)
            && fits(self.declared.line, other.declared.line)
            && fits(self.declared.column, other.declared.column)
    }
}

super::index_by!(Code: ModuleId => modules: Module, FunctionId => functions: FunctionIdentity, SymbolId => symbols: Symbol,
    LocationId => locations: Location);
