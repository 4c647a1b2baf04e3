//! Reads the addresses that a unit claims from its first entry alone.
//!
//! These must be the ranges by which addr2line chooses a unit, so they come from the same places
//! in the same order: `DW_AT_ranges`, `.debug_aranges`, and `DW_AT_low_pc` with `DW_AT_high_pc`.

use std::ops::Range;
use std::sync::Arc;

use gimli::{
    Abbreviations, ArangeHeader, AttributeValue, DebugAbbrevOffset, DebugAddrBase, DebugInfo,
    DebugLocListsBase, DebugRngListsBase, DebugStrOffsetsBase, Dwarf, RunTimeEndian, SectionId,
    Unit, UnitHeader, UnitType,
};

use super::{DwarfSections, DwarfSlice};
use crate::model::Map;

/// What the first entry of a unit says.
#[derive(Default)]
pub struct UnitOutline {
    pub ranges: Vec<Range<u64>>,
    /// The offset of its line program in `.debug_line`.
    pub lines: Option<usize>,
    pub is_type_unit: bool,
}

/// Reads the outlines of the units of one file.
pub struct UnitOutliner<'a> {
    /// It has only the sections that ranges are read from.
    dwarf: Dwarf<DwarfSlice<'a>>,
    order: RunTimeEndian,
    /// The sets in `.debug_aranges`, by the offset of their unit.
    listed: Map<usize, Vec<ArangeHeader<DwarfSlice<'a>>>>,
    /// The tables of abbreviations seen so far. One is kept once a second unit has used it.
    abbreviations: Map<DebugAbbrevOffset, Option<Arc<Abbreviations>>>,
}

impl<'a> UnitOutliner<'a> {
    pub fn new(sections: &'a DwarfSections) -> gimli::Result<Self> {
        use SectionId::{DebugAbbrev, DebugAddr, DebugAranges, DebugRanges, DebugRngLists};
        let dwarf = Dwarf::load(|id| match id {
            DebugAbbrev | DebugAddr | DebugAranges | DebugRanges | DebugRngLists => {
                sections.get(id)
            }
            _ => Ok(DwarfSlice::new(&[], sections.order)),
        })?;
        let mut listed: Map<_, Vec<_>> = Map::default();
        let mut headers = dwarf.debug_aranges.headers();
        while let Some(header) = headers.next()? {
            listed
                .entry(header.debug_info_offset().0)
                .or_default()
                .push(header);
        }
        Ok(Self {
            dwarf,
            order: sections.order,
            listed,
            abbreviations: Map::default(),
        })
    }

    /// The outline of the unit in `bytes`, which is at `offset` in `.debug_info`. `None` if it is
    /// damaged.
    pub fn outline(&mut self, bytes: &[u8], offset: usize) -> Option<UnitOutline> {
        let header = DebugInfo::new(bytes, self.order).units().next().ok()??;
        let mut outline = UnitOutline::default();
        if let UnitType::Type { .. } | UnitType::SplitType { .. } = header.type_() {
            outline.is_type_unit = true;
            return Some(outline);
        }
        let abbreviations = self.abbreviations_of(&header)?;
        let root = header.entry(&abbreviations, header.root_offset()).ok()?;
        // `Unit::new` would read the line program and strings, which have not been decompressed.
        let mut unit = Unit {
            header,
            abbreviations,
            name: None,
            comp_dir: None,
            low_pc: 0,
            str_offsets_base: DebugStrOffsetsBase(0),
            addr_base: DebugAddrBase(0),
            loclists_base: DebugLocListsBase(0),
            rnglists_base: DebugRngListsBase(0),
            line_program: None,
            dwo_id: None,
        };
        for attribute in root.attrs() {
            match attribute.value() {
                AttributeValue::DebugAddrBase(base) => unit.addr_base = base,
                AttributeValue::DebugRngListsBase(base) => unit.rnglists_base = base,
                AttributeValue::DebugLineRef(lines) => outline.lines = Some(lines.0),
                _ => {}
            }
        }
        if unit.header.type_() == UnitType::Partial {
            return Some(outline);
        }
        if !root.has_attr(gimli::DW_AT_ranges) {
            outline.ranges = self.listed_ranges(offset);
        }
        if outline.ranges.is_empty() {
            // The file's sections are borrowed for longer than `bytes`, and a `Dwarf` is covariant.
            let dwarf: &Dwarf<DwarfSlice<'_>> = &self.dwarf;
            if let Some(low_pc) = root.attr_value(gimli::DW_AT_low_pc) {
                unit.low_pc = dwarf.attr_address(&unit, low_pc).ok()?.unwrap_or(0);
            }
            let mut ranges = dwarf.die_ranges(&unit, &root).ok()?;
            while let Some(range) = ranges.next().ok()? {
                outline.ranges.push(range.begin..range.end);
            }
            outline.ranges.retain(|range| !range.is_empty());
        }
        Some(outline)
    }

    fn abbreviations_of(
        &mut self,
        header: &UnitHeader<DwarfSlice<'_>>,
    ) -> Option<Arc<Abbreviations>> {
        let offset = header.debug_abbrev_offset();
        let seen = self.abbreviations.get(&offset);
        if let Some(Some(kept)) = seen {
            return Some(kept.clone());
        }
        let parsed = Arc::new(self.dwarf.debug_abbrev.abbreviations(offset).ok()?);
        let kept = seen.map(|_| parsed.clone());
        self.abbreviations.insert(offset, kept);
        Some(parsed)
    }

    /// The ranges that `.debug_aranges` has for the unit at `offset`. Like addr2line, this skips
    /// entries that overflow.
    fn listed_ranges(&self, offset: usize) -> Vec<Range<u64>> {
        let sets = self.listed.get(&offset).into_iter().flatten();
        sets.flat_map(ArangeHeader::entries)
            .flatten()
            .map(|entry| entry.range().begin..entry.range().end)
            .filter(|range| !range.is_empty())
            .collect()
    }
}
