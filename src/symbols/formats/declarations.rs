//! Where DWARF says that a function is declared, and in which class. That is what tells it from its namesakes.

use std::sync::Arc;

use gimli::{
    AttributeValue, DebugInfoOffset, DebuggingInformationEntry, Dwarf, EndianSlice, RunTimeEndian,
    Unit, UnitOffset, UnitRef,
};

use crate::model::Map;
use crate::symbols::Declared;

pub type Slice<'a> = EndianSlice<'a, RunTimeEndian>;
type Entry<'a> = DebuggingInformationEntry<Slice<'a>>;

/// An entry refers to its abstract origin, and that to its specification. A longer chain is a loop.
const MOST_LINKS: usize = 8;

/// The address of a parsed unit or of a file's DWARF, which stays where it is for as long as these caches do.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key(usize);

impl Key {
    fn of<T>(parsed: &T) -> Self {
        Self(std::ptr::from_ref(parsed).addr())
    }
}

/// An entry that others lie inside: a namespace, a class or a function.
struct Scope {
    start: UnitOffset,
    end: UnitOffset,
    parent: Option<usize>,
}

/// What has been found out so far, for one reader.
#[derive(Default)]
pub struct Declarations<'a> {
    known: Map<(Key, UnitOffset), Arc<Declared>>,
    /// By file, where each of its units starts. Link-time optimisation and dwz leave references between them.
    unit_starts: Map<Key, Vec<DebugInfoOffset>>,
    units: Map<(Key, DebugInfoOffset), Arc<Unit<Slice<'a>>>>,
    /// By unit, in the order that they start.
    scopes: Map<Key, Vec<Scope>>,
}

impl<'a> Declarations<'a> {
    /// The declaration of the function or the inlined call at `offset`.
    pub fn of(
        &mut self,
        unit: UnitRef<'_, Slice<'a>>,
        offset: UnitOffset,
    ) -> Option<Arc<Declared>> {
        self.find(unit, offset, MOST_LINKS)
    }

    fn find(
        &mut self,
        unit: UnitRef<'_, Slice<'a>>,
        offset: UnitOffset,
        links_left: usize,
    ) -> Option<Arc<Declared>> {
        let key = (Key::of(unit.unit), offset);
        if let Some(known) = self.known.get(&key) {
            return Some(known.clone());
        }
        let entry = unit.entry(offset).ok()?;
        let link = entry
            .attr_value(gimli::DW_AT_abstract_origin)
            .or(entry.attr_value(gimli::DW_AT_specification));
        let inherited = match link {
            Some(link) => self.follow(unit, link, links_left.checked_sub(1)?)?,
            None => Arc::new(self.surroundings(unit, &entry)),
        };
        let has_own_place =
            entry.has_attr(gimli::DW_AT_decl_line) || entry.has_attr(gimli::DW_AT_decl_file);
        let declared = if has_own_place {
            Arc::new(placed(unit, &entry, Arc::unwrap_or_clone(inherited)))
        } else {
            inherited
        };
        self.known.insert(key, declared.clone());
        Some(declared)
    }

    fn follow(
        &mut self,
        unit: UnitRef<'_, Slice<'a>>,
        link: AttributeValue<Slice<'a>>,
        links_left: usize,
    ) -> Option<Arc<Declared>> {
        let (dwarf, offset) = match link {
            AttributeValue::UnitRef(offset) => return self.find(unit, offset, links_left),
            AttributeValue::DebugInfoRef(offset) => (unit.dwarf, offset),
            AttributeValue::DebugInfoRefSup(offset) => (unit.dwarf.sup()?, offset),
            _ => return None,
        };
        let other = self.unit_at(dwarf, offset)?;
        self.find(
            other.unit_ref(dwarf),
            offset.to_unit_offset(&other.header)?,
            links_left,
        )
    }

    fn unit_at(
        &mut self,
        dwarf: &Dwarf<Slice<'a>>,
        offset: DebugInfoOffset,
    ) -> Option<Arc<Unit<Slice<'a>>>> {
        let starts = self.unit_starts.entry(Key::of(dwarf)).or_insert_with(|| {
            let mut headers = dwarf.units();
            std::iter::from_fn(|| headers.next().ok()??.debug_info_offset()).collect()
        });
        let start = *starts[..starts.partition_point(|&start| start <= offset)].last()?;
        let key = (Key::of(dwarf), start);
        if !self.units.contains_key(&key) {
            self.units.insert(
                key,
                Arc::new(dwarf.unit(dwarf.unit_header(start).ok()?).ok()?),
            );
        }
        self.units.get(&key).cloned()
    }

    /// What the entries around a function say of it. A linker's name has the classes in it, so only others need this.
    fn surroundings(&mut self, unit: UnitRef<'_, Slice<'a>>, entry: &Entry<'a>) -> Declared {
        let mut declared = Declared::default();
        let has_linker_name = entry.has_attr(gimli::DW_AT_linkage_name)
            || entry.has_attr(gimli::DW_AT_MIPS_linkage_name);
        let is_complete = has_linker_name && entry.has_attr(gimli::DW_AT_decl_line);
        if is_complete || is_c(unit) {
            return declared;
        }
        let scopes = self
            .scopes
            .entry(Key::of(unit.unit))
            .or_insert_with(|| scopes_of(unit).unwrap_or_default());
        let nearest = scopes
            .partition_point(|scope| scope.start < entry.offset())
            .checked_sub(1);
        let around = std::iter::successors(nearest, |&index| scopes[index].parent)
            .filter(|&index| entry.offset() < scopes[index].end)
            .map_while(|index| unit.entry(scopes[index].start).ok())
            .take_while(|scope| scope.tag() != gimli::DW_TAG_subprogram);
        let mut names = Vec::new();
        for (depth, scope) in around.enumerate() {
            // GCC gives a lambda's place to its class, and none to its `operator()`.
            if depth == 0 && scope.tag() != gimli::DW_TAG_namespace {
                declared = placed(unit, &scope, declared);
            }
            match text(unit, scope.attr_value(gimli::DW_AT_name)) {
                Some(name) if !name.starts_with('<') => names.push(name),
                None if scope.tag() == gimli::DW_TAG_namespace => {}
                _ => break,
            }
        }
        if !has_linker_name {
            names.reverse();
            declared.scope = names.join("::");
        }
        declared
    }
}

/// `declared` with whatever parts of a place `entry` has of its own.
fn placed<'a>(unit: UnitRef<'_, Slice<'a>>, entry: &Entry<'a>, mut declared: Declared) -> Declared {
    let number = |name| u32::try_from(entry.attr(name)?.udata_value()?).ok();
    if let Some(AttributeValue::FileIndex(index)) = entry.attr_value(gimli::DW_AT_decl_file) {
        declared.file = file_path(unit, index).unwrap_or_default();
    }
    declared.line = number(gimli::DW_AT_decl_line).unwrap_or(declared.line);
    declared.column = number(gimli::DW_AT_decl_column).unwrap_or(declared.column);
    declared
}

fn text<'a>(
    unit: UnitRef<'_, Slice<'a>>,
    value: Option<AttributeValue<Slice<'a>>>,
) -> Option<String> {
    Some(
        unit.attr_string(value?)
            .ok()?
            .to_string_lossy()
            .into_owned(),
    )
}

/// Without `.` and `..`, since each unit may reach one header by a way of its own.
fn file_path(unit: UnitRef<'_, Slice<'_>>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let pieces = [
        unit.comp_dir
            .map(|folder| folder.to_string_lossy().into_owned()),
        text(
            unit,
            file.directory(header)
                .filter(|_| file.directory_index() != 0),
        ),
        text(unit, Some(file.path_name())),
    ];
    let mut parts: Vec<&str> = Vec::new();
    for piece in pieces.iter().flatten().filter(|piece| !piece.is_empty()) {
        if piece.starts_with(['/', '\\']) || piece.get(1..2) == Some(":") {
            parts.clear();
        }
        for (position, part) in piece.split('/').enumerate() {
            match part {
                "." => {}
                "" if position > 0 => {}
                ".." if parts.last().is_some_and(|last| !matches!(*last, "" | "..")) => {
                    drop(parts.pop())
                }
                _ => parts.push(part),
            }
        }
    }
    Some(parts.join("/"))
}

fn is_c(unit: UnitRef<'_, Slice<'_>>) -> bool {
    use gimli::{
        DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99, DW_LANG_Mips_Assembler,
    };
    let root = unit.entry(unit.header.root_offset()).ok();
    match root.and_then(|root| root.attr_value(gimli::DW_AT_language)) {
        Some(AttributeValue::Language(language)) => [
            DW_LANG_C,
            DW_LANG_C89,
            DW_LANG_C99,
            DW_LANG_C11,
            DW_LANG_C17,
            DW_LANG_Mips_Assembler,
        ]
        .contains(&language),
        _ => false,
    }
}

fn scopes_of(unit: UnitRef<'_, Slice<'_>>) -> gimli::Result<Vec<Scope>> {
    use gimli::{
        DW_TAG_class_type, DW_TAG_namespace, DW_TAG_structure_type, DW_TAG_subprogram,
        DW_TAG_union_type,
    };
    const TAGS: [gimli::DwTag; 5] = [
        DW_TAG_namespace,
        DW_TAG_class_type,
        DW_TAG_structure_type,
        DW_TAG_union_type,
        DW_TAG_subprogram,
    ];
    let mut scopes: Vec<Scope> = Vec::new();
    // Each scope that has not ended, with its depth.
    let mut open: Vec<(usize, isize)> = Vec::new();
    let mut entries = unit.entries_raw(None)?;
    while !entries.is_empty() {
        let start = entries.next_offset();
        let depth = entries.next_depth();
        while let Some((ended, _)) = open.pop_if(|(_, own_depth)| *own_depth >= depth) {
            scopes[ended].end = start;
        }
        let Some(abbreviation) = entries.read_abbreviation()? else {
            continue;
        };
        entries.skip_attributes(abbreviation.attributes())?;
        if abbreviation.has_children() && TAGS.contains(&abbreviation.tag()) {
            scopes.push(Scope {
                start,
                end: UnitOffset(usize::MAX),
                parent: open.last().map(|scope| scope.0),
            });
            open.push((scopes.len() - 1, depth));
        }
    }
    Ok(scopes)
}
