//! Looks up inlined functions, files and lines in DWARF, including split DWARF and dwz supplements.
//!
//! addr2line does the lookups, and `declarations` adds where each function is declared. Of
//! compressed DWARF, they are first given only a `selection` of units. If that turns out to lack
//! one that they need, they are given all, so the answers never depend on it.

mod declarations;
mod sections;
mod selection;
mod sparse;
#[cfg(test)]
mod tests;
mod unit_ranges;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use declarations::DeclarationCache;
use gimli::{Dwarf, DwarfPackage, EndianSlice, RunTimeEndian};
use rayon::prelude::*;
pub use sections::DwarfSections;
use selection::{Coverage, SelectedSections, UnitSelection};

use crate::model::{Map, base_name};
use crate::symbols::mapped::SharedBytes;
use crate::symbols::{ResolvedFrame, SymbolOptions};

type DwarfSlice<'a> = EndianSlice<'a, RunTimeEndian>;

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
    selection: Option<Arc<UnitSelection>>,
    split_units: typed_arena::Arena<DwarfSections>,
}

/// The caches of a [`DwarfReader`], which borrow from its [`DwarfStorage`].
struct DwarfCaches<'a> {
    context: Context<DwarfSlice<'a>>,
    package: Option<DwarfPackage<DwarfSlice<'a>>>,
    declarations: DeclarationCache<'a>,
}

impl DwarfStorage {
    fn new(data: &Arc<DebugData>, selection: Option<Arc<UnitSelection>>) -> Self {
        Self {
            data: data.clone(),
            selection,
            split_units: typed_arena::Arena::new(),
        }
    }
}

impl<'a> DwarfCaches<'a> {
    /// Reads the `selected` units of the main file, or else all of them.
    fn new(
        storage: &'a DwarfStorage,
        selected: Option<SelectedSections<'a>>,
    ) -> gimli::Result<Self> {
        let DebugData {
            main,
            supplement,
            package,
            ..
        } = &*storage.data;
        let mut dwarf =
            Dwarf::load(|id| selected.map_or_else(|| main.get(id), |some| some.get(id)))?;
        if let Some(supplement) = supplement {
            dwarf.load_sup(|id| supplement.get(id))?;
        }
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        let package = package
            .as_ref()
            .and_then(|p| DwarfPackage::load(|id| p.get(id), DwarfSlice::new(&[], p.order)).ok());
        Ok(Self {
            context: Context::from_dwarf(dwarf)?,
            package,
            declarations: DeclarationCache::default(),
        })
    }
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
    /// `None` until the first lookup, whose addresses choose the units.
    readers: Mutex<Option<Arc<ReaderPool>>>,
}

/// The readers of all the units, or of one selection of them.
struct ReaderPool {
    data: Arc<DebugData>,
    selection: Option<Arc<UnitSelection>>,
    /// The readers that no thread is using. They are kept for the units that they have parsed.
    idle: Mutex<Vec<DwarfReader>>,
}

/// The frames at an address, innermost first.
#[derive(Clone, Default)]
struct Answer {
    frames: Vec<ResolvedFrame>,
    /// Whether all that the lookup needed was there, and undamaged.
    is_complete: bool,
}

impl DwarfIndex {
    pub fn new(data: DebugData) -> Self {
        Self {
            data: Arc::new(data),
            readers: Mutex::default(),
        }
    }

    /// The frames at each of `addresses`, innermost first. It is fastest if the addresses are
    /// sorted.
    pub fn lookup(&self, addresses: &[u64]) -> Vec<Vec<ResolvedFrame>> {
        let (readers, mut early) = self.readers(addresses);
        early.retain(|_, answer| answer.is_complete && !answer.frames.is_empty());
        let is_left = |address: &u64| !early.contains_key(address);
        let left: Vec<_> = addresses.iter().copied().filter(is_left).collect();
        let answers = readers.lookup_if_sure(&left);
        drop(readers);
        let answers = answers.unwrap_or_else(|| self.readers_of_all().lookup(&left));
        let mut answers = answers.into_iter();
        let answer = |address| early.get(address).cloned().or_else(|| answers.next());
        addresses
            .iter()
            .filter_map(answer)
            .map(|answer| answer.frames)
            .collect()
    }

    /// The rows of the line table for `addresses` that are in `file`.
    pub fn positions(&self, addresses: Range<u64>, file: &str) -> Vec<LineAndColumn> {
        let (mut readers, _) = self.readers(&[addresses.start]);
        let selection = readers.selection.as_ref();
        if selection.is_some_and(|selection| !selection.has_all_in(&addresses)) {
            readers = self.readers_of_all();
        }
        readers.positions(addresses, file)
    }

    /// The readers in use. If there are none yet, they are given the units for `addresses`, some
    /// of which are answered along the way.
    fn readers(&self, addresses: &[u64]) -> (Arc<ReaderPool>, Map<u64, Answer>) {
        let mut readers = self.readers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(readers) = &*readers {
            return (readers.clone(), Map::default());
        }
        let mut look_up = |sections: SelectedSections<'_>, addresses: &[u64]| {
            // Each batch would read all the units of the supplement again.
            if self.data.supplement.is_some() {
                return Vec::new();
            }
            let storage = DwarfStorage::new(&self.data, None);
            DwarfCaches::new(&storage, Some(sections))
                .map(|mut caches| answers(&storage, &mut caches, addresses))
                .unwrap_or_default()
        };
        let (selection, early) =
            UnitSelection::read(&self.data.main, addresses, &mut look_up).unzip();
        let readers = readers.insert(ReaderPool::new(&self.data, selection));
        (readers.clone(), early.unwrap_or_default())
    }

    /// Readers of all the units, which replace those of a selection for good. Selecting again
    /// could mean decompressing everything once for each lookup.
    fn readers_of_all(&self) -> Arc<ReaderPool> {
        let mut readers = self.readers.lock().unwrap_or_else(PoisonError::into_inner);
        readers.take_if(|readers| readers.selection.is_some());
        let new = || ReaderPool::new(&self.data, None);
        readers.get_or_insert_with(new).clone()
    }
}

impl Drop for ReaderPool {
    /// Readers that were worth several threads hold many small blocks, and nothing need wait while
    /// those are freed.
    fn drop(&mut self) {
        let readers = std::mem::take(self.idle.get_mut().unwrap_or_else(PoisonError::into_inner));
        if readers.len() > 1 {
            rayon::spawn(move || drop(readers));
        }
    }
}

impl ReaderPool {
    fn new(data: &Arc<DebugData>, selection: Option<UnitSelection>) -> Arc<Self> {
        if selection.is_none() {
            data.main.decompress_during(|_| true, || ());
        }
        Arc::new(Self {
            data: data.clone(),
            selection: selection.map(Arc::new),
            idle: Mutex::default(),
        })
    }

    /// The answers for `addresses`. `None` if a unit that was not selected could change one.
    fn lookup_if_sure(&self, addresses: &[u64]) -> Option<Vec<Answer>> {
        let Some(selection) = &self.selection else {
            return Some(self.lookup(addresses));
        };
        let coverage = selection.coverage(addresses);
        if coverage.contains(&Coverage::Missing) {
            return None;
        }
        let answers = self.lookup(addresses);
        let is_sure = |(answer, coverage): (&Answer, Coverage)| {
            answer.is_complete && (coverage == Coverage::Complete || !answer.frames.is_empty())
        };
        answers.iter().zip(coverage).all(is_sure).then_some(answers)
    }

    fn lookup(&self, addresses: &[u64]) -> Vec<Answer> {
        /// The fewest addresses that are worth giving to a thread.
        const MIN_CHUNK: usize = 256;
        // A reader of a selection is quick to make, and most of its addresses are in units of
        // their own.
        const MIN_SELECTED_CHUNK: usize = 32;
        let fewest = self
            .selection
            .as_ref()
            .map_or(MIN_CHUNK, |_| MIN_SELECTED_CHUNK);
        let chunk = addresses
            .len()
            .div_ceil(rayon::current_num_threads() * 4)
            .max(fewest);
        if addresses.len() <= chunk {
            return self.lookup_serially(addresses);
        }
        addresses
            .par_chunks(chunk)
            .flat_map_iter(|chunk| self.lookup_serially(chunk))
            .collect()
    }

    fn positions(&self, addresses: Range<u64>, file: &str) -> Vec<LineAndColumn> {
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

    fn lookup_serially(&self, addresses: &[u64]) -> Vec<Answer> {
        if addresses.is_empty() {
            return Vec::new();
        }
        let found = self.with_reader(|reader| {
            reader.with_dependent_mut(|storage, caches| answers(storage, caches, addresses))
        });
        found.unwrap_or_else(|| vec![Answer::default(); addresses.len()])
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
        let storage = DwarfStorage::new(&self.data, self.selection.clone());
        DwarfReader::try_new(storage, |storage| {
            let selection = storage.selection.as_ref();
            DwarfCaches::new(
                storage,
                selection.map(|units| units.sections(&storage.data.main)),
            )
        })
    }
}

fn answers<'a>(
    storage: &'a DwarfStorage,
    caches: &mut DwarfCaches<'a>,
    addresses: &[u64],
) -> Vec<Answer> {
    let answer = |&address: &u64| {
        let frames = frames_at(storage, caches, address);
        Answer {
            is_complete: frames.is_ok() && !caches.declarations.lacks_unit,
            frames: frames.unwrap_or_default(),
        }
    };
    addresses.iter().map(answer).collect()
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
