//! The program's code: recorded frames, and the functions and lines that they resolve to.
//!
//! A reader produces [`Frame`]s, most of which are a [`Module`] and an address. The symbolizer
//! turns each into a [`Location`] in a [`Code`]. As in pprof, a location has one [`FunctionLine`]
//! for the function that contains the address, and one for each function inlined there. A line
//! refers to a [`Symbol`], and several symbols may belong to one function.

mod address_space;
mod frame;
mod virtual_machines;

use std::ops::Range;
use std::sync::OnceLock;

pub use address_space::{AddressSpace, Mapping};
pub use frame::{Addressing, Declaration, Frame, Module, NamedFrame, base_name};
use virtual_machines::VirtualMachines;

use super::{FunctionId, Interner, LocationId, Map, ModuleId, StrId, Strings, SymbolId};

/// What tells one function from another. Frames with equal identities are one function in a report.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct FunctionIdentity {
    /// The demangled name, or a placeholder for code without a symbol.
    pub name: StrId,
    /// The namespaces and classes around it, if its name lacks them.
    pub scope: StrId,
    /// The name of its module, which is the same on any machine and in any process. Empty when
    /// unknown.
    pub module_name: StrId,
    pub declared: Declaration,
    /// Its first address as linked, if neither its name nor its declaration tells it from others.
    pub start: Option<u64>,
}

/// The facts about a function that are not part of its [`FunctionIdentity`].
#[derive(Debug, Clone, Default)]
pub struct FunctionDetails {
    /// The name in the `name` column of a table. It is the function's name, but keeps the compiler
    /// tier if a JIT runtime wrote one into the symbol.
    pub row_name: StrId,
    /// The first module that it was seen in.
    pub module: ModuleId,
    /// The file that declares it, or else the first that one of its lines is in.
    pub file: StrId,

    /// The other symbols at its address.
    pub aliases: Vec<StrId>,
}

/// One of the names under which a function appears. Each instance of a generic function has its
/// own, as does each tier of a JIT-compiled one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Symbol {
    pub function: FunctionId,
    /// The name as the linker or the input has it, possibly mangled. Empty for code without a
    /// symbol.
    pub linker_name: StrId,
    /// The demangled `linker_name`. Unlike the function's name, it keeps a tier or a source
    /// position that the input wrote into it.
    pub name: StrId,
}

impl Symbol {
    pub fn is_unnamed(&self) -> bool {
        self.linker_name == StrId::default()
    }
}

/// One function at a [`Location`], and the source line that it is executing there.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct FunctionLine {
    pub symbol: SymbolId,
    pub file: StrId,
    /// The line number, or 0 when unknown.
    pub number: u32,
    /// Whether it was inlined into the next function outwards.
    pub is_inlined: bool,
    /// How the enclosing function uses the frame pointer. It is known only if stacks were walked by
    /// frame pointer.
    pub frame_pointer_use: FramePointerUse,
}

/// A walk by frame pointer counts as sound once it has found this many frames in mapped user code.
pub const SOUND_WALK_FRAMES: usize = 3;

/// What the unwind tables say about the frame pointer at an address. It shows whether a walk by
/// frame pointer from there can be trusted.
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
    /// The address as linked if the binary was found, and otherwise as recorded. 0 when unknown.
    pub address: u64,
    /// Its range of [`Code::lines`], innermost first. It is empty if the location was not
    /// symbolized, because no stack that was kept contains it.
    pub lines: Range<u32>,
}

impl Location {
    pub fn line_range(&self) -> Range<usize> {
        self.lines.start as usize..self.lines.end as usize
    }
}

/// The symbolized code that a set of stacks passes through. Index it with an id to get the value.
#[derive(Debug, Clone, Default)]
pub struct Code {
    pub strings: Strings,
    pub modules: Interner<Module>,
    pub functions: Interner<FunctionIdentity>,
    /// Indexed by [`FunctionId`].
    details: Vec<FunctionDetails>,
    pub symbols: Interner<Symbol>,
    /// Indexed by [`LocationId`].
    pub locations: Vec<Location>,
    /// The lines of all locations, end to end.
    pub lines: Vec<FunctionLine>,
    /// Worked out on first use, and again if a function has been added since.
    virtual_machines: OnceLock<VirtualMachines>,
}

impl Code {
    /// Interns the function with this identity. `details` is called only if it is new.
    pub fn function(
        &mut self,
        identity: FunctionIdentity,
        details: impl FnOnce(&mut Strings) -> FunctionDetails,
    ) -> FunctionId {
        let function = FunctionId(self.functions.intern(identity));
        if function.index() == self.details.len() {
            self.details.push(details(&mut self.strings));
            self.virtual_machines.take();
        }
        function
    }

    /// The virtual machines that some of this code ran in.
    pub fn virtual_machines(&self) -> VirtualMachines {
        *self
            .virtual_machines
            .get_or_init(|| VirtualMachines::of(self))
    }

    pub fn symbol(&mut self, symbol: Symbol) -> SymbolId {
        SymbolId(self.symbols.intern(symbol))
    }

    pub fn details(&self, function: FunctionId) -> &FunctionDetails {
        &self.details[function.index()]
    }

    /// The functions and lines at a location, innermost first.
    pub fn lines_at(&self, location: LocationId) -> &[FunctionLine] {
        &self.lines[self[location].line_range()]
    }

    /// Copies a function from `other`, unless an equal one is here, and returns its id here.
    pub fn copy_function(&mut self, other: &Self, function: FunctionId) -> FunctionId {
        let theirs = other[function];
        let identity = FunctionIdentity {
            name: self.copy_string(other, theirs.name),
            scope: self.copy_string(other, theirs.scope),
            module_name: self.copy_string(other, theirs.module_name),
            declared: Declaration {
                file: self.copy_string(other, theirs.declared.file),
                ..theirs.declared
            },
            start: theirs.start,
        };
        let details = other.details(function);
        let module = self.copy_module(other, details.module);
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

    /// Copies a string from `other`, and returns its id here.
    pub fn copy_string(&mut self, other: &Self, text: StrId) -> StrId {
        self.strings.intern(&other.strings[text])
    }

    /// Copies a module from `other`, and returns its id here.
    pub fn copy_module(&mut self, other: &Self, module: ModuleId) -> ModuleId {
        ModuleId(self.modules.intern(other[module].clone()))
    }

    /// Merges each function whose module or declaration is unknown into the better-known function
    /// of the same name, if there is only one. Inputs say more about some frames than about others,
    /// and that should not split a function into two rows.
    pub fn merge_partly_known_functions(&mut self) {
        /// If more functions than this share a name they are left apart, which keeps the work
        /// linear.
        const MAX_SAME_NAME: usize = 32;
        let mut by_name: Map<StrId, Vec<FunctionId>> = Map::default();
        for (function, identity) in (0..).map(FunctionId).zip(self.functions.iter()) {
            by_name.entry(identity.name).or_default().push(function);
        }
        let mut merged: Map<FunctionId, FunctionId> = Map::default();
        for same_name in by_name
            .values()
            .filter(|same_name| (2..=MAX_SAME_NAME).contains(&same_name.len()))
        {
            let is_best_known = |&one: &FunctionId| {
                !same_name
                    .iter()
                    .any(|&other| self[one].is_less_specific_than(self[other]))
            };
            let best_known: Vec<_> = same_name.iter().copied().filter(is_best_known).collect();
            for &function in same_name {
                let mut candidates = best_known
                    .iter()
                    .filter(|&&other| self[function].is_less_specific_than(self[other]));
                if let (Some(&only), None) = (candidates.next(), candidates.next()) {
                    merged.insert(function, only);
                }
            }
        }
        if merged.is_empty() {
            return;
        }
        // Symbols must keep their ids, so they are pushed and not interned: two may now be equal.
        for mut symbol in std::mem::take(&mut self.symbols).iter().copied() {
            symbol.function = merged
                .get(&symbol.function)
                .copied()
                .unwrap_or(symbol.function);
            self.symbols.push(symbol);
        }
    }
}

impl FunctionIdentity {
    /// Whether this could be `other`, a function of the same name, with some facts missing.
    fn is_less_specific_than(self, other: Self) -> bool {
        let fits = |ours: u32, theirs: u32| ours == 0 || ours == theirs;
        self != other
            && self.start.is_none()
            && other.start.is_none()
            && fits(self.scope.0, other.scope.0)
            && fits(self.module_name.0, other.module_name.0)
            && fits(self.declared.file.0, other.declared.file.0)
            && fits(self.declared.line, other.declared.line)
            && fits(self.declared.column, other.declared.column)
    }
}

super::index_by!(Code:
    ModuleId => modules: Module,
    FunctionId => functions: FunctionIdentity,
    SymbolId => symbols: Symbol,
    LocationId => locations: Location
);
