//! Symbol tables: names for ranges of addresses.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::OnceLock;

use object::{Object, ObjectSection, ObjectSymbol, SectionFlags, SectionKind, SymbolKind};

use crate::model::Set;
use crate::symbols::ResolvedFrame;

/// One symbol, which covers `start..end`.
#[derive(Debug, Clone, Copy)]
struct SymbolRange {
    start: u64,
    end: u64,
    /// Whether the symbol has a size. If not, `end` is only an upper bound.
    sized: bool,
    /// The start and end of its name in [`SymbolTable::names`].
    name: (usize, usize),
    /// The highest end of this and all earlier sized symbols. It tells a backward search for an
    /// enclosing symbol when to stop.
    reach: u64,
}

/// The most aliases to report for a function. A linker that folds identical functions can give one
/// address thousands of names.
const MAX_ALIASES: usize = 16;

/// Which name to use if several symbols have the same address: the first or the last added.
#[derive(Clone, Copy, PartialEq)]
pub enum AliasChoice {
    First,
    Last,
}

/// Maps addresses to symbols. Add the symbols, and call [`sorted`](Self::sorted) before any lookup.
#[derive(Debug, Default)]
pub struct SymbolTable {
    /// Sorted by start address. Symbols may nest.
    entries: Vec<SymbolRange>,
    /// The start of each of `entries`. A search of these touches a sixth as much memory.
    starts: Vec<u64>,
    /// The symbols that lost to another at the same address, also sorted.
    aliases: Vec<SymbolRange>,
    /// The names of all symbols, end to end.
    names: String,
    /// The hashes of the names that more than one entry has.
    shared_names: OnceLock<Set<u64>>,
}

fn hash(name: &str) -> u64 {
    foldhash::fast::FixedState::default().hash_one(name)
}

/// Whether `name` is one that Rust has made unique, so that all code under it is copies of one
/// function.
fn has_rust_hash(name: &str) -> bool {
    let ends_in_hash = name.ends_with('E')
        && name
            .len()
            .checked_sub(20)
            .and_then(|at| name.get(at..at + 3))
            == Some("17h");
    // The newer scheme has its crate's hash inside.
    ends_in_hash || ["_RN", "_RI"].iter().any(|start| name.starts_with(start))
}

impl SymbolTable {
    /// Adds a symbol that ends at `end`.
    pub fn add(&mut self, name: &str, start: u64, end: u64) {
        self.push(name, start, end, true);
    }

    /// Adds a symbol that runs to the next one, but not past `bound`.
    pub fn add_unsized(&mut self, name: &str, start: u64, bound: u64) {
        self.push(name, start, bound, false);
    }

    fn push(&mut self, name: &str, start: u64, end: u64, sized: bool) {
        if start < end && !name.is_empty() {
            let at = self.names.len();
            self.names.push_str(name);
            self.entries.push(SymbolRange {
                start,
                end,
                sized,
                name: (at, self.names.len()),
                reach: 0,
            });
        }
    }

    /// Adds those of `symbols` that are in the code sections of `object`.
    pub fn add_object<'d, 'f>(
        &mut self,
        object: &'f object::File<'d>,
        symbols: impl Iterator<Item = object::Symbol<'d, 'f>>,
    ) {
        let is_code = |section: &object::Section<'_, '_>| match section.flags() {
            // A separate debug file keeps the flags of sections whose contents it drops.
            SectionFlags::Elf { sh_flags, .. } => sh_flags.contains(object::elf::SHF_EXECINSTR),
            _ => section.kind() == SectionKind::Text,
        };
        let range = |section: &object::Section<'_, '_>| {
            section.address()..section.address().saturating_add(section.size())
        };
        let code: crate::model::Map<_, _> = object
            .sections()
            .filter(is_code)
            .map(|s| (s.index(), range(&s)))
            .collect();
        let is_elf = object.format() == object::BinaryFormat::Elf;
        let has_underscores =
            object.format() == object::BinaryFormat::MachO || (!is_elf && !object.is_64());
        let thumb_bit = u64::from(object.architecture() == object::Architecture::Arm);
        for symbol in symbols {
            let Some(section) = symbol.section_index().and_then(|index| code.get(&index)) else {
                continue;
            };
            let bytes = symbol.name_bytes().unwrap_or_default();
            // The strict check is several times faster than the lossy one.
            let name =
                str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::from);
            let start = symbol.address() & !thumb_bit;
            let is_marker = symbol.kind() != SymbolKind::Text && name.starts_with(['$', '.']);
            if is_marker
                || matches!(symbol.kind(), SymbolKind::Section | SymbolKind::File)
                || !section.contains(&start)
            {
                continue;
            }
            let name = name
                .strip_prefix('_')
                .filter(|_| has_underscores)
                .unwrap_or(&name);
            match symbol.size() {
                size if size > 0 && is_elf => self.add(name, start, start.saturating_add(size)),
                _ => self.add_unsized(name, start, section.end),
            }
        }
    }

    /// Makes the table ready for lookups: sorts it, sets aliases aside, and ends each unsized
    /// symbol where the next symbol starts.
    pub fn sorted(mut self, alias: AliasChoice) -> Self {
        let mut listed = std::mem::take(&mut self.entries);
        if alias == AliasChoice::Last {
            listed.reverse();
        }
        listed.sort_by_key(|entry| (entry.start, !entry.sized));
        self.entries.reserve(listed.len());
        let mut sized_reach = 0;
        for mut entry in listed {
            let is_alias = self
                .entries
                .last()
                .is_some_and(|last| last.start == entry.start && last.end >= entry.end);
            if is_alias {
                self.aliases.push(entry);
            }
            // A label inside a function is not a function.
            if is_alias || (!entry.sized && entry.start < sized_reach) {
                continue;
            }
            if let Some(last) = self.entries.last_mut().filter(|last| !last.sized) {
                last.end = last.end.min(entry.start);
            }
            if entry.sized {
                sized_reach = sized_reach.max(entry.end);
            }
            entry.reach = sized_reach;
            self.entries.push(entry);
        }
        self.starts = self.entries.iter().map(|entry| entry.start).collect();
        self
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The first address of each symbol.
    pub fn starts(&self) -> impl Iterator<Item = u64> {
        self.starts.iter().copied()
    }

    /// The symbols that start at or before `address`.
    fn up_to(&self, address: u64) -> &[SymbolRange] {
        &self.entries[..self.starts.partition_point(|&start| start <= address)]
    }

    /// The name and start of the innermost symbol that holds `address`.
    pub fn find(&self, address: u64) -> Option<(&str, u64)> {
        self.find_range(address)
            .map(|(name, range)| (name, range.start))
    }

    /// The name and address range of the innermost symbol that holds `address`.
    pub fn find_range(&self, address: u64) -> Option<(&str, std::ops::Range<u64>)> {
        /// How many symbols to look back through for one that encloses the address.
        const MAX_NESTING: usize = 64;
        let mut near = self
            .up_to(address)
            .iter()
            .rev()
            .take(MAX_NESTING)
            .take_while(|entry| entry.end.max(entry.reach) > address);
        near.find(|entry| address < entry.end)
            .map(|entry| (self.name(entry), entry.start..entry.end))
    }

    /// The name of the symbol that holds `address`, and the range from `address` on in which no
    /// other symbol starts.
    pub fn find_unbroken_range(&self, address: u64) -> Option<(&str, std::ops::Range<u64>)> {
        let (name, range) = self.find_range(address)?;
        let next = self.entries.get(self.up_to(address).len());
        Some((
            name,
            address..next.map_or(range.end, |next| next.start.min(range.end)),
        ))
    }

    /// The name and start of the symbol that holds `address`, if no other starts in between.
    pub fn find_from_start(&self, address: u64) -> Option<(&str, u64)> {
        let nearest = self
            .up_to(address)
            .last()
            .filter(|entry| address < entry.end)?;
        Some((self.name(nearest), nearest.start))
    }

    fn name(&self, entry: &SymbolRange) -> &str {
        &self.names[entry.name.0..entry.name.1]
    }

    /// Whether more than one function has this name, as static functions may.
    pub fn is_ambiguous(&self, name: &str) -> bool {
        let find_shared = || {
            let names = self.entries.iter().map(|entry| self.name(entry));
            let mut seen = Set::default();
            // Several PLT stubs for one function all count as that function.
            let functions = names.filter(|name| !has_rust_hash(name) && !name.ends_with("@plt"));
            functions
                .map(hash)
                .filter(|&hash| !seen.insert(hash))
                .collect()
        };
        !has_rust_hash(name)
            && self
                .shared_names
                .get_or_init(find_shared)
                .contains(&hash(name))
    }

    /// The frame for `address`, with all that the table knows about its function.
    pub fn frame_at(&self, address: u64) -> Option<ResolvedFrame> {
        let (name, start) = self.find(address)?;
        let later = &self.aliases[self.aliases.partition_point(|alias| alias.start < start)..];
        let aliases = later
            .iter()
            .take_while(|alias| alias.start == start)
            .map(|alias| self.name(alias));
        // Demangling drops the hashes, which leaves all the closures of a function with one name.
        let is_closure = || name.contains("$u7b$$u7b$closure$u7d$$u7d$17h");
        Some(ResolvedFrame {
            start: (self.is_ambiguous(name) || is_closure()).then_some(start),
            aliases: aliases
                .filter(|alias| *alias != name)
                .take(MAX_ALIASES)
                .map(str::to_owned)
                .collect(),
            ..ResolvedFrame::named(name)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::random::SeededRandom;

    #[test]
    fn a_lookup_finds_the_containing_symbol_that_starts_last() {
        for seed in 0..50 {
            let mut random = SeededRandom(seed);
            let mut table = SymbolTable::default();
            let mut model = Vec::new();
            for start in 0..60 {
                if random.below(4) == 0 {
                    let end = start + 1 + random.below(20);
                    table.add(&format!("f{start}"), start, end);
                    model.push(start..end);
                }
            }
            let table = table.sorted(AliasChoice::First);
            for address in 0..90 {
                let expected = model.iter().rfind(|range| range.contains(&address));
                let found = table.find_range(address).map(|(_, range)| range);
                assert_eq!(found.as_ref(), expected, "seed {seed}, address {address}");
                if let Some((_, mut range)) = table.find_unbroken_range(address) {
                    assert!(range.all(|other| table.find(other) == table.find(address)));
                }
            }
        }
    }

    #[test]
    fn labels_and_aliases_are_not_functions_of_their_own() {
        let mut table = SymbolTable::default();
        table.add("function", 10, 20);
        table.add("alias", 10, 20);
        table.add_unsized("label", 15, 100);
        table.add_unsized("assembly", 30, 100);
        table.add("next", 40, 50);
        let table = table.sorted(AliasChoice::First);
        let frame = table.frame_at(16).unwrap();
        assert_eq!(frame.name, "function");
        assert_eq!(frame.aliases, ["alias"]);
        assert_eq!(table.find_range(35), Some(("assembly", 30..40)));
        assert_eq!([table.find(25), table.find(55)], [None; 2]);
    }
}
