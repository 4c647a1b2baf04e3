//! Symbol tables: names for ranges of addresses.

use std::hash::BuildHasher;
use std::sync::OnceLock;

use object::{Object, ObjectSection, ObjectSymbol, SectionFlags, SectionKind, SymbolKind};

use crate::model::Set;
use crate::symbols::ResolvedFrame;

#[derive(Debug, Clone, Copy)]
struct Entry {
    start: u64,
    end: u64,
    /// Whether `end` was given, rather than being a bound.
    sized: bool,
    name: (usize, usize),
    /// The highest end of this and all earlier entries, which says when to stop looking for an enclosing one.
    reach: u64,
}

/// A linker that folds equal functions can give one address thousands of names.
const MOST_ALIASES: usize = 16;

/// Which of several names for one address to use.
#[derive(Clone, Copy, PartialEq)]
pub enum Alias {
    First,
    Last,
}

#[derive(Debug, Default)]
pub struct SymbolTable {
    entries: Vec<Entry>,
    /// The other names of those entries, in the same order.
    aliases: Vec<Entry>,
    names: String,
    /// The hashes of the names that more than one entry has.
    shared_names: OnceLock<Set<u64>>,
}

fn hash(name: &str) -> u64 {
    foldhash::fast::FixedState::default().hash_one(name)
}

/// Whether `name` is one that Rust has made unique, so that all code under it is copies of one function.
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
            self.entries.push(Entry {
                start,
                end,
                sized,
                name: (at, self.names.len()),
                reach: 0,
            });
        }
    }

    /// Adds those of `symbols` that name code in `object`.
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
            let name = String::from_utf8_lossy(symbol.name_bytes().unwrap_or_default());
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

    /// Makes the table ready for lookups.
    pub fn sorted(mut self, alias: Alias) -> Self {
        let mut listed = std::mem::take(&mut self.entries);
        if alias == Alias::Last {
            listed.reverse();
        }
        listed.sort_by_key(|entry| (entry.start, !entry.sized));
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
        self
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The first address of each symbol.
    pub fn starts(&self) -> impl Iterator<Item = u64> {
        self.entries.iter().map(|entry| entry.start)
    }

    /// The name and start of the innermost symbol that holds `address`.
    pub fn find(&self, address: u64) -> Option<(&str, u64)> {
        self.find_range(address)
            .map(|(name, range)| (name, range.start))
    }

    /// The same, with all its addresses.
    pub fn find_range(&self, address: u64) -> Option<(&str, std::ops::Range<u64>)> {
        const MOST_NESTED: usize = 64;
        let before = &self.entries[..self.entries.partition_point(|entry| entry.start <= address)];
        let mut near = before
            .iter()
            .rev()
            .take(MOST_NESTED)
            .take_while(|entry| entry.end.max(entry.reach) > address);
        near.find(|entry| address < entry.end)
            .map(|entry| (self.name(entry), entry.start..entry.end))
    }

    /// The name of the symbol that holds `address`, and the addresses from there on that it is sure to hold too.
    pub fn find_stretch(&self, address: u64) -> Option<(&str, std::ops::Range<u64>)> {
        let (name, range) = self.find_range(address)?;
        let next = self
            .entries
            .get(self.entries.partition_point(|entry| entry.start <= address));
        Some((
            name,
            address..next.map_or(range.end, |next| next.start.min(range.end)),
        ))
    }

    fn name(&self, entry: &Entry) -> &str {
        &self.names[entry.name.0..entry.name.1]
    }

    /// Whether another function has this name too, as static ones may.
    pub fn has_namesake(&self, name: &str) -> bool {
        let find_shared = || {
            let names = self.entries.iter().map(|entry| self.name(entry));
            let mut seen = Set::default();
            // A library's stubs for one function are that one function.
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

    /// All that the table knows of the function that holds `address`.
    pub fn place(&self, address: u64) -> Option<ResolvedFrame> {
        let (name, start) = self.find(address)?;
        let later = &self.aliases[self.aliases.partition_point(|alias| alias.start < start)..];
        let aliases = later
            .iter()
            .take_while(|alias| alias.start == start)
            .map(|alias| self.name(alias));
        // Once their hashes are gone, the closures of one function have one name.
        let is_closure = || name.contains("$u7b$$u7b$closure$u7d$$u7d$17h");
        Some(ResolvedFrame {
            start: (self.has_namesake(name) || is_closure()).then_some(start),
            aliases: aliases
                .filter(|alias| *alias != name)
                .take(MOST_ALIASES)
                .map(str::to_owned)
                .collect(),
            ..ResolvedFrame::named(name)
        })
    }
}
