//! Finds where DWARF says that a function is declared, and in which class. That is what tells it
//! from other functions of the same name.

use std::sync::Arc;

use gimli::{
    AttributeValue, DebugInfoOffset, DebuggingInformationEntry, Dwarf, Unit, UnitOffset, UnitRef,
};

use super::DwarfSlice;
use crate::model::Map;
use crate::symbols::ResolvedDeclaration;

/// A debugging information entry (DIE).
type Die<'a> = DebuggingInformationEntry<DwarfSlice<'a>>;

/// The most references to follow from one entry. An entry refers to its abstract origin, and that
/// to its specification, so a much longer chain must be a loop.
const MAX_LINKS: usize = 8;

/// Identifies a parsed unit or a file's DWARF by its address in memory, which does not change for
/// as long as these caches live.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct DwarfIdentity(usize);

impl DwarfIdentity {
    fn of<T>(parsed: &T) -> Self {
        Self(std::ptr::from_ref(parsed).addr())
    }
}

/// An entry that contains others: a namespace, a class or a function.
struct DwarfScope {
    start: UnitOffset,
    end: UnitOffset,
    /// The index of the enclosing scope in its unit's list.
    parent: Option<usize>,
}

/// Looks up declarations for one DWARF reader, and caches what it has parsed.
#[derive(Default)]
pub struct DeclarationCache<'a> {
    /// The declaration of each entry, by unit and offset.
    known: Map<(DwarfIdentity, UnitOffset), Arc<ResolvedDeclaration>>,
    /// Where the units of each file start. Link-time optimisation and dwz leave references from one
    /// unit into another.
    unit_starts: Map<DwarfIdentity, Vec<DebugInfoOffset>>,
    /// The units that such references have led to, by file and offset.
    units: Map<(DwarfIdentity, DebugInfoOffset), Arc<Unit<DwarfSlice<'a>>>>,
    /// The scopes of each unit, sorted by their starts.
    scopes: Map<DwarfIdentity, Vec<DwarfScope>>,
    /// Whether a reference has led to a unit that could not be read.
    pub lacks_unit: bool,
}

impl<'a> DeclarationCache<'a> {
    /// The declaration of the function or the inlined call at `offset`.
    pub fn of(
        &mut self,
        unit: UnitRef<'_, DwarfSlice<'a>>,
        offset: UnitOffset,
    ) -> Option<Arc<ResolvedDeclaration>> {
        self.find(unit, offset, MAX_LINKS)
    }

    fn find(
        &mut self,
        unit: UnitRef<'_, DwarfSlice<'a>>,
        offset: UnitOffset,
        links_left: usize,
    ) -> Option<Arc<ResolvedDeclaration>> {
        let key = (DwarfIdentity::of(unit.unit), offset);
        if let Some(known) = self.known.get(&key) {
            return Some(known.clone());
        }
        let entry = unit.entry(offset).ok()?;
        let link = entry
            .attr_value(gimli::DW_AT_abstract_origin)
            .or(entry.attr_value(gimli::DW_AT_specification));
        let inherited = match link {
            Some(link) => self.follow(unit, link, links_left.checked_sub(1)?)?,
            None => Arc::new(self.enclosing_scopes(unit, &entry)),
        };
        let has_own_position =
            entry.has_attr(gimli::DW_AT_decl_line) || entry.has_attr(gimli::DW_AT_decl_file);
        let declared = if has_own_position {
            Arc::new(with_own_position(
                unit,
                &entry,
                Arc::unwrap_or_clone(inherited),
            ))
        } else {
            inherited
        };
        self.known.insert(key, declared.clone());
        Some(declared)
    }

    /// The declaration of the entry that `link` refers to, which may be in another unit or file.
    fn follow(
        &mut self,
        unit: UnitRef<'_, DwarfSlice<'a>>,
        link: AttributeValue<DwarfSlice<'a>>,
        links_left: usize,
    ) -> Option<Arc<ResolvedDeclaration>> {
        let (dwarf, offset) = match link {
            AttributeValue::UnitRef(offset) => return self.find(unit, offset, links_left),
            AttributeValue::DebugInfoRef(offset) => (unit.dwarf, offset),
            AttributeValue::DebugInfoRefSup(offset) => (unit.dwarf.sup()?, offset),
            _ => return None,
        };
        let other = self.unit_at(dwarf, offset);
        self.lacks_unit |= other.is_none();
        let other = other?;
        self.find(
            other.unit_ref(dwarf),
            offset.to_unit_offset(&other.header)?,
            links_left,
        )
    }

    /// The unit that contains `offset`.
    fn unit_at(
        &mut self,
        dwarf: &Dwarf<DwarfSlice<'a>>,
        offset: DebugInfoOffset,
    ) -> Option<Arc<Unit<DwarfSlice<'a>>>> {
        let starts = self
            .unit_starts
            .entry(DwarfIdentity::of(dwarf))
            .or_insert_with(|| {
                let mut headers = dwarf.units();
                std::iter::from_fn(|| headers.next().ok()??.debug_info_offset()).collect()
            });
        let start = *starts[..starts.partition_point(|&start| start <= offset)].last()?;
        let key = (DwarfIdentity::of(dwarf), start);
        if !self.units.contains_key(&key) {
            self.units.insert(
                key,
                Arc::new(dwarf.unit(dwarf.unit_header(start).ok()?).ok()?),
            );
        }
        self.units.get(&key).cloned()
    }

    /// What the enclosing entries say about a function: its scope, and for a lambda its position. A
    /// linkage name already includes the scope, so that is filled in only for functions without
    /// one.
    fn enclosing_scopes(
        &mut self,
        unit: UnitRef<'_, DwarfSlice<'a>>,
        entry: &Die<'a>,
    ) -> ResolvedDeclaration {
        let mut declared = ResolvedDeclaration::default();
        let has_linker_name = entry.has_attr(gimli::DW_AT_linkage_name)
            || entry.has_attr(gimli::DW_AT_MIPS_linkage_name);
        let is_complete = has_linker_name && entry.has_attr(gimli::DW_AT_decl_line);
        if is_complete || is_c(unit) {
            return declared;
        }
        let scopes = self
            .scopes
            .entry(DwarfIdentity::of(unit.unit))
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
            // GCC gives a lambda's position to its class, and none to its `operator()`.
            if depth == 0 && scope.tag() != gimli::DW_TAG_namespace {
                declared = with_own_position(unit, &scope, declared);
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

/// Overrides the file, line and column of `declared` with those that `entry` has.
fn with_own_position<'a>(
    unit: UnitRef<'_, DwarfSlice<'a>>,
    entry: &Die<'a>,
    mut declared: ResolvedDeclaration,
) -> ResolvedDeclaration {
    let number = |name| u32::try_from(entry.attr(name)?.udata_value()?).ok();
    if let Some(AttributeValue::FileIndex(index)) = entry.attr_value(gimli::DW_AT_decl_file) {
        declared.file = file_path(unit, index).unwrap_or_default();
    }
    declared.line = number(gimli::DW_AT_decl_line).unwrap_or(declared.line);
    declared.column = number(gimli::DW_AT_decl_column).unwrap_or(declared.column);
    declared
}

fn text<'a>(
    unit: UnitRef<'_, DwarfSlice<'a>>,
    value: Option<AttributeValue<DwarfSlice<'a>>>,
) -> Option<String> {
    Some(
        unit.attr_string(value?)
            .ok()?
            .to_string_lossy()
            .into_owned(),
    )
}

/// The path of file `index` in the unit's line table. `.` and `..` are resolved, since different
/// units may reach the same header by different paths.
fn file_path(unit: UnitRef<'_, DwarfSlice<'_>>, index: u64) -> Option<String> {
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
                    parts.pop();
                }
                _ => parts.push(part),
            }
        }
    }
    Some(parts.join("/"))
}

/// Whether the unit is in C or assembly, which have no scopes.
fn is_c(unit: UnitRef<'_, DwarfSlice<'_>>) -> bool {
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

/// Lists the scopes of a unit, in one pass over its entries.
fn scopes_of(unit: UnitRef<'_, DwarfSlice<'_>>) -> gimli::Result<Vec<DwarfScope>> {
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
    let mut scopes: Vec<DwarfScope> = Vec::new();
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
            scopes.push(DwarfScope {
                start,
                end: UnitOffset(usize::MAX),
                parent: open.last().map(|scope| scope.0),
            });
            open.push((scopes.len() - 1, depth));
        }
    }
    Ok(scopes)
}
