//! The DWARF sections of one file.

use std::path::{Path, PathBuf};

use gimli::{RunTimeEndian, SectionId};
use object::Object;

use super::DwarfSlice;
use crate::symbols::mapped::SharedBytes;
use crate::symbols::section::StoredSection;

/// The sections that addr2line reads. The rest, such as location lists, are never decompressed.
const USED_SECTIONS: [SectionId; 12] = [
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugStr,
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStrOffsets,
    SectionId::DebugCuIndex,
    SectionId::DebugTuIndex,
];

/// Sections that are not read, but are loaded for split DWARF because a package's index is checked
/// against their sizes.
const INDEXED_SECTIONS: [SectionId; 4] = [
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
];

/// The DWARF sections of one file. Each is decompressed when it is first needed.
pub struct DwarfSections {
    pub path: PathBuf,
    pub file: SharedBytes,
    parts: Vec<(SectionId, StoredSection)>,
    pub(super) order: RunTimeEndian,
}

impl DwarfSections {
    /// Finds the sections of `file`, or its `.dwo` sections if `split` is set. `None` if it has
    /// none.
    pub fn load(path: &Path, file: &SharedBytes, split: bool) -> Option<Self> {
        let object = object::File::parse(&**file).ok()?;
        let order = if object.is_little_endian() {
            RunTimeEndian::Little
        } else {
            RunTimeEndian::Big
        };
        let name = |id: SectionId| {
            if split {
                id.dwo_name()
            } else {
                Some(id.name())
            }
        };
        let parts: Vec<_> = USED_SECTIONS
            .iter()
            .chain(INDEXED_SECTIONS.iter().filter(|_| split))
            .filter_map(|&id| Some((id, StoredSection::find(file, &object, name(id)?)?)))
            .collect();
        (!parts.is_empty()).then(|| Self {
            path: path.to_owned(),
            file: file.clone(),
            parts,
            order,
        })
    }

    pub(super) fn stored(&self, id: SectionId) -> Option<&StoredSection> {
        let (_, section) = self.parts.iter().find(|part| part.0 == id)?;
        Some(section)
    }

    /// The contents of a section, which are empty if it is missing or cannot be decompressed.
    pub(super) fn get(&self, id: SectionId) -> gimli::Result<DwarfSlice<'_>> {
        let contents = self.stored(id).and_then(StoredSection::contents);
        Ok(DwarfSlice::new(
            contents.map_or(&[], |bytes| bytes),
            self.order,
        ))
    }

    /// Runs `work` while the large sections that `is_wanted` are decompressed side by side.
    ///
    /// The threads are not rayon's, since callers hold locks: a worker that waits takes up other
    /// jobs, which may want the same lock.
    pub(super) fn decompress_during<T>(
        &self,
        is_wanted: impl Fn(SectionId) -> bool,
        work: impl FnOnce() -> T,
    ) -> T {
        /// A smaller section takes less time to decompress than a thread takes to start.
        const MIN_SIZE: usize = 64 << 10;
        std::thread::scope(|scope| {
            for (id, section) in &self.parts {
                if is_wanted(*id) && section.is_compressed() && section.size >= MIN_SIZE {
                    // If the thread cannot start, the section's first reader does the work.
                    let thread = std::thread::Builder::new();
                    thread.spawn_scoped(scope, || section.contents()).ok();
                }
            }
            work()
        })
    }
}
