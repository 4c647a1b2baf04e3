//! Keeps only those units of compressed DWARF that some addresses are in.
//!
//! A compressed section can only be read from its start, so all of `.debug_info` is decompressed,
//! on a thread of its own. But each unit is dropped as soon as its first entry shows that it is not
//! needed, and so is its line program. addr2line is then given [sparse](super::sparse) copies of
//! the two sections, and parses nothing else. Decompressing takes longest, so the addresses in the
//! units that have come are looked up meanwhile.
//!
//! A unit that claims no addresses is always kept. Other units refer to it, as they do to dwz's
//! partial units and to those that GCC writes before link-time optimisation, or else only its line
//! program tells where its code is.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::ops::Range;

use gimli::SectionId;
use memmap2::MmapMut;

use super::sparse::{COVER_BYTES, SparseCopy};
use super::unit_ranges::UnitOutliner;
use super::{DwarfSections, DwarfSlice};
use crate::input::ReadAhead;
use crate::model::{Map, Set};

/// How far decompression may get ahead. It should go on all through a batch of lookups.
const LEAD_BYTES: usize = 8 << 20;
/// For each batch of lookups, addr2line reads the start of every unit that has been kept so far. So
/// a batch waits until the new units make up this fraction of the section.
const BATCH_DIVISOR: usize = 64;

/// The sections of one file, with only some units in two of them.
#[derive(Clone, Copy)]
pub struct SelectedSections<'a> {
    whole: &'a DwarfSections,
    info: &'a [u8],
    lines: Option<&'a [u8]>,
}

impl<'a> SelectedSections<'a> {
    pub fn get(self, id: SectionId) -> gimli::Result<DwarfSlice<'a>> {
        match (id, self.lines) {
            (SectionId::DebugInfo, _) => Ok(DwarfSlice::new(self.info, self.whole.order)),
            (SectionId::DebugLine, Some(lines)) => Ok(DwarfSlice::new(lines, self.whole.order)),
            _ => self.whole.get(id),
        }
    }
}

/// Looks up some addresses in the units that have been kept so far. It may give no answers.
pub type EarlyLookup<'a, T> = dyn FnMut(SelectedSections<'_>, &[u64]) -> Vec<T> + 'a;

/// Some of the units of one file.
pub struct UnitSelection {
    info: MmapMut,
    /// `None` if the whole of `.debug_line` is to be used.
    lines: Option<MmapMut>,
    /// The ranges that all the file's units claim, in the order of the units, each with whether its
    /// unit was kept.
    ranges: Vec<(Range<u64>, bool)>,
}

/// What the units that claim an address mean for a lookup of it in a [`UnitSelection`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    /// All of them were kept.
    Complete,
    /// The first that addr2line tries was kept. The others matter only if that has no answer.
    FirstChoice,
    /// The first that addr2line tries was dropped.
    Missing,
}

/// Finds the unit that addr2line tries first for each of some addresses. That is the one whose
/// range ends soonest, and of those the earliest.
///
/// Hundreds of units may claim one address, since a linker points those that each had a copy of an
/// inline function at the one copy that it keeps.
struct FirstChoices {
    /// Sorted.
    addresses: Vec<u64>,
    /// For each address, the lowest end of the ranges that have been offered for it.
    ends: Vec<Option<u64>>,
}

impl FirstChoices {
    fn new(addresses: &[u64]) -> Self {
        let mut addresses = addresses.to_vec();
        addresses.sort_unstable();
        Self {
            ends: vec![None; addresses.len()],
            addresses,
        }
    }

    /// Calls `claim` with each address in `range`, after its index and before whether that range is
    /// now its first choice. Ranges must be offered in the order of their units.
    fn offer(&mut self, range: &Range<u64>, mut claim: impl FnMut(usize, u64, bool)) {
        let index = |bound| self.addresses.partition_point(|&address| address < bound);
        for index in index(range.start)..index(range.end) {
            let is_first = self.ends[index].is_none_or(|end| range.end < end);
            if is_first {
                self.ends[index] = Some(range.end);
            }
            claim(index, self.addresses[index], is_first);
        }
    }
}

impl UnitSelection {
    /// Selects the units for `addresses`. `None` if `.debug_info` is not compressed, so that it
    /// can be read in place, or if it is damaged.
    ///
    /// It also returns what `look_up` gave for some of the addresses, in each case after the last
    /// unit that became its first choice.
    pub fn read<T>(
        sections: &DwarfSections,
        addresses: &[u64],
        look_up: &mut EarlyLookup<'_, T>,
    ) -> Option<(Self, Map<u64, T>)> {
        let info = sections.stored(SectionId::DebugInfo)?;
        if !info.is_compressed() {
            return None;
        }
        let stream = ReadAhead::with_lead(LEAD_BYTES, info.stream()?, |error, _| error.to_string());
        let info = SparseCopy::new(stream.into_reader(), info.size, sections.order)?;
        sections.decompress_during(
            |id| !matches!(id, SectionId::DebugInfo | SectionId::DebugLine),
            || Self::select(sections, info, addresses, look_up),
        )
    }

    fn select<T>(
        sections: &DwarfSections,
        mut info: SparseCopy<impl BufRead>,
        addresses: &[u64],
        look_up: &mut EarlyLookup<'_, T>,
    ) -> Option<(Self, Map<u64, T>)> {
        let mut lines = sections
            .stored(SectionId::DebugLine)
            .filter(|lines| lines.is_compressed())
            .and_then(|lines| {
                let stream = BufReader::with_capacity(256 << 10, lines.stream()?);
                SparseCopy::new(stream, lines.size, sections.order)
            });
        let mut kept_lines = Set::default();
        let mut outliner = UnitOutliner::new(sections).ok()?;
        let mut choices = FirstChoices::new(addresses);
        let mut ranges = Vec::new();
        let mut kept_until = 0;
        let (mut kept_bytes, mut batch_bytes) = (0, 0);
        let mut batch = BTreeSet::new();
        let mut answers = Map::default();
        while !info.is_at_end() {
            let offset = info.position;
            let unit = info.read_unit(offset)?;
            let outline = outliner.outline(unit, offset)?;
            let mut is_kept =
                unit.len() < COVER_BYTES || (outline.ranges.is_empty() && !outline.is_type_unit);
            for range in &outline.ranges {
                choices.offer(range, |_, address, is_first| {
                    if is_first {
                        is_kept = true;
                        answers.remove(&address);
                        batch.insert(address);
                    }
                });
            }
            ranges.extend(outline.ranges.into_iter().map(|range| (range, is_kept)));
            if !is_kept {
                continue;
            }
            info.cover(kept_until..offset);
            info.keep_unit();
            kept_until = info.position;
            if let Some(offset) = outline.lines.filter(|&offset| kept_lines.insert(offset)) {
                // Line programs come in the order of their units, unless dwz has moved those.
                lines = lines.and_then(|mut lines| {
                    lines.read_unit(offset)?;
                    lines.keep_unit();
                    Some(lines)
                });
            }
            kept_bytes += kept_until - offset;
            batch_bytes += kept_until - offset;
            // Where most units are kept, this one thread could not keep up with the lookups.
            let has_time = lines.is_some() && kept_bytes <= (kept_until / 3).max(LEAD_BYTES);
            let is_due = batch_bytes >= (info.size() / BATCH_DIVISOR).max(kept_bytes / 8);
            if has_time && is_due && !batch.is_empty() {
                let so_far = SelectedSections {
                    whole: sections,
                    info: info.so_far(),
                    lines: lines.as_ref().map(SparseCopy::so_far),
                };
                let addresses = Vec::from_iter(std::mem::take(&mut batch));
                answers.extend(addresses.iter().copied().zip(look_up(so_far, &addresses)));
                batch_bytes = 0;
            }
        }
        info.cover(kept_until..info.position);
        let selection = Self {
            info: info.finish()?,
            lines: lines.and_then(SparseCopy::finish),
            ranges,
        };
        // The line programs that were used may have come from a damaged section.
        if selection.lines.is_none() {
            answers.clear();
        }
        Some((selection, answers))
    }

    /// Its sections, given those of the whole file.
    pub fn sections<'a>(&'a self, whole: &'a DwarfSections) -> SelectedSections<'a> {
        SelectedSections {
            whole,
            info: &self.info,
            lines: self.lines.as_deref(),
        }
    }

    /// How well it covers each of `addresses`.
    pub fn coverage(&self, addresses: &[u64]) -> Vec<Coverage> {
        let mut choices = FirstChoices::new(addresses);
        let mut sorted = vec![Coverage::Complete; addresses.len()];
        for (range, is_kept) in &self.ranges {
            choices.offer(range, |index, _, is_first| {
                sorted[index] = match (sorted[index], is_kept, is_first) {
                    (_, false, true) => Coverage::Missing,
                    (Coverage::Complete, false, false) | (Coverage::Missing, true, true) => {
                        Coverage::FirstChoice
                    }
                    (earlier, ..) => earlier,
                }
            });
        }
        let index = |&address| choices.addresses.partition_point(|&other| other < address);
        addresses
            .iter()
            .map(|address| sorted[index(address)])
            .collect()
    }

    /// Whether it has every unit that claims any of `addresses`.
    pub fn has_all_in(&self, addresses: &Range<u64>) -> bool {
        let is_apart =
            |range: &Range<u64>| range.end <= addresses.start || addresses.end <= range.start;
        self.ranges
            .iter()
            .all(|(range, is_kept)| *is_kept || is_apart(range))
    }
}
