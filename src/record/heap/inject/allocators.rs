//! Recognises the allocators in a binary by its symbols, and lists the functions to hook.
//!
//! A name alone is not enough in an executable. A program may define a `malloc` that adds a header,
//! or an `operator new` that counts, and a hook that took those for the allocator's would change
//! what the program does. They are left alone, and the allocator is hooked beneath them.

use std::ops::Range;

use super::detour;
use super::symbols::{DefinedSymbol, DefinedSymbols};
use crate::model::AllocatorModel::{self, Jemalloc, Mimalloc, Tcmalloc};
use crate::record::heap::protocol::functions::{Action, FUNCTIONS, Signature};

/// One allocator's function that is to be hooked. Addresses are those at link time.
#[derive(Clone, Copy)]
pub struct AllocatorFunction<'a> {
    pub symbol: DefinedSymbol<'a>,
    pub signature: Signature,
    /// The function that its hook calls, if the allocator has it.
    pub called: Option<u64>,
    pub usable_size: Option<u64>,
}

/// The functions of one allocator that have the same prefix.
struct Interface {
    prefix: String,
    /// `None` for a C library's allocator, or one that we do not know.
    model: Option<AllocatorModel>,
}

/// The allocators of one binary.
#[derive(Default)]
pub struct FoundAllocators<'a> {
    pub functions: Vec<AllocatorFunction<'a>>,
    /// The first well-known allocator, other than a C library's.
    pub model: Option<AllocatorModel>,
    /// Whether it defines `malloc` as an allocator's, and not as a wrapper.
    pub has_malloc: bool,
    /// The functions and variables of the well-known allocators that their names give away.
    pub internals: Vec<Range<u64>>,
    /// Whether it defines an `operator new` that is not hooked.
    pub has_other_operators: bool,
}

/// Whether only this allocator has a symbol of this name. It need not tell them all, but it must
/// tell those that map memory. `mi_` and `tc_` alone are the prefixes of other libraries too.
fn is_internal(model: AllocatorModel, name: &str) -> bool {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    match model {
        Jemalloc => starts(&["je_", "_rjem_"]) || name.contains("je_pages_"),
        Tcmalloc => starts(&["_ZN8tcmalloc"]) || name.contains("TCMalloc_"),
        Mimalloc => starts(&["mi_os_", "_mi_os_", "_mi_prim_", "_mi_heap_", "_mi_arena_"]),
        AllocatorModel::Glibc => false,
    }
}

/// Whether a symbol is internal, and is not one that a wrapper of jemalloc might have too.
fn is_private(model: AllocatorModel, name: &str) -> bool {
    is_internal(model, name) && (model != Jemalloc || name.contains("je_pages_"))
}

/// Whether a `malloc` that branches to a function of this name is the allocator's own.
fn is_slow_path(model: AllocatorModel, name: &str) -> bool {
    let name = name.split('.').next().unwrap_or_default();
    let ends: &[&str] = match model {
        Jemalloc => &["je_malloc_default"],
        Mimalloc => &["_mi_malloc_generic"],
        Tcmalloc | AllocatorModel::Glibc => &[],
    };
    ends.iter().any(|end| name.ends_with(end))
}

/// Whether only the allocator's own `operator new` calls a function of this name. Link-time
/// optimisation could bring the other slow paths into a program's.
fn is_slow_path_of_new(model: AllocatorModel, name: &str) -> bool {
    let starts: &[&str] = match model {
        Jemalloc => &[
            "_Z13fallback_implILb",
            "_Z15fallbackNewImplILb",
            "_ZL9handleOOMmb",
        ],
        Mimalloc => &["mi_heap_try_new", "mi_try_new"],
        Tcmalloc | AllocatorModel::Glibc => &[],
    };
    starts.iter().any(|start| name.starts_with(start))
}

type IsMark = fn(AllocatorModel, &str) -> bool;

/// Looks for allocators among `symbols`. `code_of` gives the bytes of a function. Whatever a shared
/// library exports as `malloc` is an allocator, since it stands in for the C library's.
pub fn find<'a>(
    symbols: &DefinedSymbols<'a>,
    code_of: &dyn Fn(&DefinedSymbol<'_>) -> &'a [u8],
    is_library: bool,
) -> FoundAllocators<'a> {
    let mut interfaces = prefixed_interfaces(symbols);
    let owner_of = |symbol: DefinedSymbol<'_>, interfaces: &[Interface], is_mark: IsMark| {
        interfaces.iter().position(|interface| {
            let is_alias = |name: &str| name.starts_with(&interface.prefix);
            let targets = detour::branches(code_of(&symbol), symbol.address);
            let mut callees = targets.flat_map(|(target, _)| symbols.names_at(target));
            !interface.prefix.is_empty() && symbols.names_at(symbol.address).any(is_alias)
                || callees.any(|name| interface.model.is_some_and(|one| is_mark(one, name)))
        })
    };
    let mut has_malloc = false;
    if let Some(malloc) = symbols.function("malloc") {
        let unprefixed = |model| Interface {
            prefix: String::new(),
            model,
        };
        let is_jemalloc = ["mallctl", "sdallocx"].iter().any(|name| symbols.has(name))
            || owner_of(malloc, &[unprefixed(Some(Jemalloc))], is_slow_path).is_some();
        let model = match owner_of(malloc, &interfaces, is_slow_path) {
            Some(index) => interfaces[index].model,
            None => is_jemalloc.then_some(Jemalloc),
        };
        has_malloc = model.is_some() || is_library || is_c_librarys(malloc, symbols);
        // Of two jemallocs, the operators are those of the one with the plainest names.
        interfaces.splice(..0, has_malloc.then(|| unprefixed(model)));
    }
    // An allocator defines all its operators in one file, so a program cannot replace some of them.
    // But it may have been built without the aligned ones.
    let is_aligned = |name: &str| name.contains("align_val_t");
    let operators_owners = [false, true].map(|are_aligned| {
        let names = FUNCTIONS.iter().map(|&(name, _)| name);
        let mut news =
            names.filter(|name| name.starts_with("_Zn") && is_aligned(name) == are_aligned);
        match is_library {
            true => interfaces.iter().position(|one| one.model.is_some()),
            false => news.find_map(|name| {
                owner_of(symbols.function(name)?, &interfaces, is_slow_path_of_new)
            }),
        }
    });
    let mut found = FoundAllocators {
        model: interfaces.iter().find_map(|interface| interface.model),
        has_malloc,
        ..FoundAllocators::default()
    };
    for &(name, signature) in FUNCTIONS {
        if !name.starts_with("_Z") {
            let in_interface = |interface: &Interface| {
                let symbol = symbols.function(&interface.name_of(name)?)?;
                Some(interface.describe(symbol, signature, symbols))
            };
            found
                .functions
                .extend(interfaces.iter().filter_map(in_interface));
        } else if let Some(operator) = symbols.function(name) {
            let as_alias = || owner_of(operator, &interfaces, |_, _| false);
            match as_alias().or(operators_owners[usize::from(is_aligned(name))]) {
                Some(index) => {
                    let function = interfaces[index].describe(operator, signature, symbols);
                    found.functions.push(function);
                }
                None => found.has_other_operators = true,
            }
        }
    }
    // Of several names of one function, the first in the table has the plainest meaning.
    found
        .functions
        .sort_by_key(|function| function.symbol.address);
    found
        .functions
        .dedup_by_key(|function| function.symbol.address);
    let models = || interfaces.iter().filter_map(|interface| interface.model);
    let internals = symbols
        .iter()
        .filter(|one| models().any(|model| is_internal(model, one.name)));
    found.internals = internals.map(DefinedSymbol::range).collect();
    found
}

/// The interfaces of the well-known allocators under their own names. jemalloc's prefix is chosen
/// when it is built.
fn prefixed_interfaces(symbols: &DefinedSymbols<'_>) -> Vec<Interface> {
    let stems = symbols.iter().filter_map(|symbol| {
        let stem = |end| symbol.name.strip_suffix(end);
        stem("sdallocx").or_else(|| stem("mallctl"))
    });
    let mut prefixes: Vec<_> = stems.chain(["je_", "_rjem_"]).collect();
    // Rust's comes after C's.
    prefixes.sort_unstable_by(|a, b| b.cmp(a));
    prefixes.dedup();
    let jemallocs = prefixes.into_iter().filter(|prefix| !prefix.is_empty());
    let candidates = jemallocs
        .map(|prefix| (prefix, Jemalloc))
        .chain([("tc_", Tcmalloc), ("mi_", Mimalloc)]);
    let is_present = |&(prefix, model): &(&str, _)| {
        let has = |name| symbols.function(&format!("{prefix}{name}")).is_some();
        ["malloc", "mallocx", "malloc_aligned"].into_iter().any(has)
            && ["free", "sdallocx", "dallocx"].into_iter().any(has)
            // A program may have a `tc_malloc` of its own.
            && (["mallctl", "sdallocx", "version"].into_iter().any(has)
                || symbols.iter().any(|one| is_private(model, one.name)))
    };
    let interface = |(prefix, model): (&str, _)| Interface {
        prefix: prefix.to_owned(),
        model: Some(model),
    };
    candidates.filter(is_present).map(interface).collect()
}

/// Whether this `malloc` is that of a static glibc or musl.
fn is_c_librarys(malloc: DefinedSymbol<'_>, symbols: &DefinedSymbols<'_>) -> bool {
    const ALIASES: [&str; 3] = ["__libc_malloc", "default_malloc", "__simple_malloc"];
    // Before 1.2.2, musl's had no other name, and was in one file with `__bin_chunk`.
    symbols
        .names_at(malloc.address)
        .any(|name| ALIASES.contains(&name))
        || symbols.has("__bin_chunk") && !symbols.has("__libc_malloc_impl")
}

impl Interface {
    /// Its name for a function of [`FUNCTIONS`], if it may have that.
    fn name_of(&self, listed: &str) -> Option<String> {
        let own_prefix = ["tc_", "mi_"]
            .into_iter()
            .find(|one| listed.starts_with(one));
        match own_prefix {
            Some(prefix) => (prefix == self.prefix).then(|| listed.to_owned()),
            None if ["tc_", "mi_"].contains(&&*self.prefix) => None,
            // jemalloc's own functions come only with jemalloc.
            None if listed.ends_with("allocx") && self.model != Some(Jemalloc) => None,
            None => Some(format!("{}{listed}", self.prefix)),
        }
    }

    fn describe<'a>(
        &self,
        symbol: DefinedSymbol<'a>,
        signature: Signature,
        symbols: &DefinedSymbols<'_>,
    ) -> AllocatorFunction<'a> {
        let own = |name: &str| Some(symbols.function(&format!("{}{name}", self.prefix))?.address);
        let size_names: &[_] = match self.model {
            Some(Jemalloc) => &["malloc_usable_size", "sallocx"],
            Some(Tcmalloc | Mimalloc) => &["malloc_usable_size", "usable_size", "malloc_size"],
            Some(AllocatorModel::Glibc) | None => &["malloc_usable_size"],
        };
        AllocatorFunction {
            symbol,
            signature,
            called: match signature.action {
                Action::New => signature.substitute().and_then(own),
                _ => signature
                    .substitute()
                    .and_then(own)
                    .or(Some(symbol.address)),
            },
            usable_size: size_names.iter().copied().find_map(own),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hooked names in an executable whose functions have these names. Those that share a
    /// string are aliases, and `a>b` jumps to `b`.
    fn hooked(functions: &[&'static str]) -> Vec<&'static str> {
        let address_of = |index: usize| 0x1000 + 16 * index as u64;
        let mut all = Vec::new();
        let mut codes = Vec::new();
        for (index, function) in functions.iter().enumerate() {
            let (names, callee) = function.split_once('>').unwrap_or((function, ""));
            let target = functions.iter().position(|other| *other == callee);
            let jump = target.and_then(|to| detour::jump(address_of(index), address_of(to)));
            codes.push(jump.unwrap_or([0x90; 5]));
            all.extend(names.split(' ').map(|name| DefinedSymbol {
                name,
                address: address_of(index),
                size: 5,
                is_function: true,
                is_global: true,
            }));
        }
        let codes = &*codes.leak();
        let code_of =
            |symbol: &DefinedSymbol<'_>| &codes[(symbol.address as usize - 0x1000) / 16][..];
        let found = find(&DefinedSymbols::new(all), &code_of, false);
        found.functions.iter().map(|one| one.symbol.name).collect()
    }

    #[test]
    fn a_programs_own_wrappers_are_left_alone_and_the_allocator_under_them_is_hooked() {
        let functions = [
            "malloc>je_malloc",
            "free>je_free",
            "_Znwm>je_nallocx",
            "je_malloc",
            "je_free",
            "je_nallocx",
            "je_pages_map",
        ];
        assert_eq!(hooked(&functions), ["je_malloc", "je_free"]);
        assert_eq!(hooked(&["malloc", "free", "_Znwm"]), [""; 0]);
    }

    #[test]
    fn an_operator_with_the_fast_path_inlined_is_the_allocators() {
        let functions = [
            "malloc>je_malloc_default",
            "free",
            "_ZdlPv>je_free_default",
            "_Znwm>_ZL9handleOOMmb",
            "_ZL9handleOOMmb",
            "je_malloc_default",
            "je_free_default",
        ];
        assert_eq!(hooked(&functions), ["malloc", "free", "_ZdlPv", "_Znwm"]);
        let replaced =
            functions.map(|one| one.replace("_ZL9handleOOMmb", "_Z9handleOOMv").leak() as _);
        assert_eq!(hooked(&replaced), ["malloc", "free"]);
    }

    #[test]
    fn any_prefix_of_jemalloc_is_found_beside_a_c_library() {
        let functions = ["x_mallocx", "x_sdallocx", "malloc default_malloc", "free"];
        assert_eq!(
            hooked(&functions),
            ["x_mallocx", "x_sdallocx", "malloc", "free"]
        );
    }

    #[test]
    fn aliases_are_hooked_once_and_other_libraries_with_the_prefix_not_at_all() {
        let functions = [
            "malloc mi_malloc",
            "free mi_free _ZdlPv",
            "_Znwm mi_new",
            "_mi_os_alloc",
        ];
        assert_eq!(hooked(&functions), ["malloc", "free", "mi_new"]);
        assert_eq!(
            hooked(&["mi_open", "mi_free", "tc_malloc", "tc_free"]),
            [""; 0]
        );
    }
}
