//! Looks up inlined functions, files and lines in DWARF, including split DWARF and dwz supplements.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, RunTimeEndian, SectionId};
use object::Object;
use rayon::prelude::*;

use super::declarations::{DeclarationCache, DwarfSlice};
use crate::model::base_name;
use crate::symbols::mapped::SharedBytes;
use crate::symbols::{ResolvedFrame, SymbolOptions};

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

/// The DWARF sections of one file.
pub struct DwarfSections {
    pub path: PathBuf,
    pub file: SharedBytes,
    /// The contents of each section, in the order of [`USED_SECTIONS`] and then
    /// [`INDEXED_SECTIONS`].
    parts: Vec<Option<SharedBytes>>,
    order: RunTimeEndian,
}

impl DwarfSections {
    /// Loads the sections of `file`, or its `.dwo` sections if `split` is set. `None` if it has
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
            .map(|&id| file.section(&object, name(id)?))
            .collect();
        parts.iter().any(Option::is_some).then(|| Self {
            path: path.to_owned(),
            file: file.clone(),
            parts,
            order,
        })
    }

    fn get(&self, id: SectionId) -> gimli::Result<DwarfSlice<'_>> {
        let part = USED_SECTIONS
            .iter()
            .chain(&INDEXED_SECTIONS)
            .position(|&used| used == id)
            .and_then(|index| self.parts.get(index)?.as_deref());
        Ok(DwarfSlice::new(part.unwrap_or_default(), self.order))
    }
}

/// The DWARF of one binary, which may be spread over several files.
pub struct DebugData {
    pub main: DwarfSections,
    /// What dwz moved to a file that many binaries share.
    pub supplement: Option<DwarfSections>,
    /// The build id or checksum by which `main` refers to the supplement.
    pub supplement_id: Vec<u8>,
    /// Split units, gathered in a `.dwp` file.
    pub package: Option<DwarfSections>,
    /// Where else to look for `.dwo` files.
    pub directories: Vec<PathBuf>,
    pub options: SymbolOptions,
    /// The `.dwo` files that lookups have read, which a pack must include.
    pub split_units: Mutex<Vec<SplitUnit>>,
}

/// A `.dwo` file, with the path that the binary has for it.
#[derive(Clone)]
pub struct SplitUnit {
    pub recorded_path: PathBuf,
    pub file: SharedBytes,
}

impl DebugData {
    pub fn split_units_read(&self) -> Vec<SplitUnit> {
        self.split_units
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}

/// The bytes that a [`DwarfReader`] borrows from. `.dwo` files are added as they are needed.
struct DwarfStorage {
    data: Arc<DebugData>,
    split_units: typed_arena::Arena<DwarfSections>,
}

/// The caches of a [`DwarfReader`], which borrow from its [`DwarfStorage`].
struct DwarfCaches<'a> {
    context: Context<DwarfSlice<'a>>,
    package: Option<DwarfPackage<DwarfSlice<'a>>>,
    declarations: DeclarationCache<'a>,
}

self_cell::self_cell!(
    /// Parses units as they are needed and remembers them. One thread at a time can use it.
    struct DwarfReader {
        owner: DwarfStorage,
        #[not_covariant]
        dependent: DwarfCaches,
    }
);

/// A position in a source file. Both count from 1, and the column is 0 if it is unknown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineAndColumn {
    pub line: u32,
    pub column: u32,
}

/// Looks addresses up in DWARF, on as many threads as is worthwhile.
pub struct DwarfIndex {
    pub data: Arc<DebugData>,
    /// The readers that no thread is using. They are kept for the units that they have parsed.
    idle: Mutex<Vec<DwarfReader>>,
}

impl DwarfIndex {
    pub fn new(data: DebugData) -> Self {
        Self {
            data: Arc::new(data),
            idle: Mutex::default(),
        }
    }

    /// The frames at each of `addresses`, innermost first. It is fastest if the addresses are
    /// sorted.
    pub fn lookup(&self, addresses: &[u64]) -> Vec<Vec<ResolvedFrame>> {
        /// The fewest addresses that are worth giving to a thread.
        const MIN_CHUNK: usize = 256;
        let chunk = addresses
            .len()
            .div_ceil(rayon::current_num_threads() * 4)
            .max(MIN_CHUNK);
        if addresses.len() <= chunk {
            return self.lookup_serially(addresses);
        }
        addresses
            .par_chunks(chunk)
            .flat_map_iter(|chunk| self.lookup_serially(chunk))
            .collect()
    }

    /// The rows of the line table for `addresses` that are in `file`.
    pub fn positions(&self, addresses: Range<u64>, file: &str) -> Vec<LineAndColumn> {
        let read = |_: &DwarfStorage, caches: &mut DwarfCaches<'_>| {
            let rows = caches
                .context
                .find_location_range(addresses.start, addresses.end)
                .into_iter()
                .flatten();
            let rows = rows
                .map(|(_, _, row)| row)
                .filter(|row| row.file == Some(file));
            rows.filter_map(|row| {
                Some(LineAndColumn {
                    line: row.line?,
                    column: row.column.unwrap_or(0),
                })
            })
            .collect()
        };
        self.with_reader(|reader| reader.with_dependent_mut(read))
            .unwrap_or_default()
    }

    fn lookup_serially(&self, addresses: &[u64]) -> Vec<Vec<ResolvedFrame>> {
        let frames = self.with_reader(|reader| {
            reader.with_dependent_mut(|storage, caches| {
                addresses
                    .iter()
                    .map(|&address| frames_at(storage, caches, address).unwrap_or_default())
                    .collect()
            })
        });
        frames.unwrap_or_else(|| vec![Vec::new(); addresses.len()])
    }

    /// Lends out a reader that no other thread is using. `None` if the DWARF is too damaged to
    /// open.
    fn with_reader<T>(&self, work: impl FnOnce(&mut DwarfReader) -> T) -> Option<T> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop();
        let mut reader = spare.or_else(|| self.new_reader().ok())?;
        let result = work(&mut reader);
        idle().push(reader);
        Some(result)
    }

    fn new_reader(&self) -> gimli::Result<DwarfReader> {
        DwarfReader::try_new(
            DwarfStorage {
                data: self.data.clone(),
                split_units: typed_arena::Arena::new(),
            },
            |storage| {
                let DebugData {
                    main,
                    supplement,
                    package,
                    ..
                } = &*storage.data;
                let mut dwarf = Dwarf::load(|id| main.get(id))?;
                if let Some(supplement) = supplement {
                    dwarf.load_sup(|id| supplement.get(id))?;
                }
                dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
                let package = package.as_ref().and_then(|p| {
                    DwarfPackage::load(|id| p.get(id), DwarfSlice::new(&[], p.order)).ok()
                });
                Ok(DwarfCaches {
                    context: Context::from_dwarf(dwarf)?,
                    package,
                    declarations: DeclarationCache::default(),
                })
            },
        )
    }
}

/// The frames at `address`, innermost first.
fn frames_at<'a>(
    storage: &'a DwarfStorage,
    caches: &mut DwarfCaches<'a>,
    address: u64,
) -> gimli::Result<Vec<ResolvedFrame>> {
    let DwarfCaches {
        context,
        package,
        declarations,
    } = caches;
    let load_unit = |load: &SplitDwarfLoad<DwarfSlice<'a>>| {
        split_unit(storage, package.as_ref(), load).map(Arc::new)
    };
    // addr2line looks at the range that ends one past the address.
    let address = address.min(u64::MAX - 1);
    let mut dwarf_frames = complete(context.find_frames(address), load_unit)?;
    let unit = complete(context.find_dwarf_and_unit(address), load_unit);
    let mut frames = Vec::new();
    while let Some(dwarf_frame) = dwarf_frames.next()? {
        let mut frame = ResolvedFrame::default();
        if let Some(function) = dwarf_frame.function {
            frame.name = function.name.to_string_lossy().into_owned();
        }
        if let Some(location) = dwarf_frame.location {
            frame.file = location.file.unwrap_or_default().to_owned();
            frame.line = location.line.unwrap_or(0);
        }
        frame.declared = unit
            .zip(dwarf_frame.dw_die_offset)
            .and_then(|(unit, offset)| declarations.of(unit, offset));
        frames.push(frame);
    }
    Ok(frames)
}

/// Runs an addr2line lookup to its end, loading each split unit that it asks for.
fn complete<L: LookupContinuation>(
    mut lookup: LookupResult<L>,
    load_unit: impl Fn(&SplitDwarfLoad<L::Buf>) -> Option<Arc<Dwarf<L::Buf>>>,
) -> L::Output {
    loop {
        match lookup {
            LookupResult::Output(output) => return output,
            LookupResult::Load { load, continuation } => {
                lookup = continuation.resume(load_unit(&load))
            }
        }
    }
}

/// Finds the split unit that `load` asks for: in the `.dwp` package, or else in a `.dwo` file with
/// the right id.
fn split_unit<'a>(
    storage: &'a DwarfStorage,
    package: Option<&DwarfPackage<DwarfSlice<'a>>>,
    load: &SplitDwarfLoad<DwarfSlice<'a>>,
) -> Option<Dwarf<DwarfSlice<'a>>> {
    if let Some(unit) =
        package.and_then(|package| package.find_cu(load.dwo_id, &load.parent).ok()?)
    {
        return Some(unit);
    }
    let name = load.path?.to_string_lossy();
    let recorded = Path::new(
        &*load
            .comp_dir
            .map(|dir| dir.to_string_lossy())
            .unwrap_or_default(),
    )
    .join(&*name);
    let options = &storage.data.options;
    let nearby = storage.data.directories.iter().flat_map(|dir| {
        [
            dir.join(name.trim_start_matches('/')),
            dir.join(base_name(&name)),
        ]
    });
    nearby
        .chain([options.local_path(&recorded)])
        .find_map(|path| {
            let sections = &*storage.split_units.alloc(DwarfSections::load(
                &path,
                &options.read(&path).ok()?,
                true,
            )?);
            let mut dwarf = Dwarf::load(|id| sections.get(id)).ok()?;
            dwarf.make_dwo(&load.parent);
            let id = dwarf.unit(dwarf.units().next().ok()??).ok()?.dwo_id;
            id.filter(|&id| id == load.dwo_id)?;
            let unit = SplitUnit {
                recorded_path: recorded.clone(),
                file: sections.file.clone(),
            };
            storage
                .data
                .split_units
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push(unit);
            Some(dwarf)
        })
}
