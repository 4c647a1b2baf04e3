//! Inlined functions, files and lines from DWARF, wherever its parts are kept.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, RunTimeEndian, SectionId};
use object::Object;
use rayon::prelude::*;

use super::declarations::{Declarations, Slice};
use crate::model::base_name;
use crate::symbols::mapped::Bytes;
use crate::symbols::{ResolvedFrame, SymbolOptions};

/// What addr2line reads. The rest, such as location lists, is never decompressed.
const USED: [SectionId; 12] = [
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

/// Not read either, but a package's index is checked against their sizes.
const INDEXED: [SectionId; 4] = [
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
];

/// The DWARF sections of one file.
pub struct Sections {
    pub path: PathBuf,
    pub file: Bytes,
    parts: Vec<Option<Bytes>>,
    order: RunTimeEndian,
}

impl Sections {
    /// `split` picks the `.dwo` sections. `None` if the file has no DWARF.
    pub fn load(path: &Path, file: &Bytes, split: bool) -> Option<Self> {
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
        let parts: Vec<_> = USED
            .iter()
            .chain(INDEXED.iter().filter(|_| split))
            .map(|&id| file.section(&object, name(id)?))
            .collect();
        parts.iter().any(Option::is_some).then(|| Self {
            path: path.to_owned(),
            file: file.clone(),
            parts,
            order,
        })
    }

    fn get(&self, id: SectionId) -> gimli::Result<Slice<'_>> {
        let part = USED
            .iter()
            .chain(&INDEXED)
            .position(|&used| used == id)
            .and_then(|index| self.parts.get(index)?.as_deref());
        Ok(Slice::new(part.unwrap_or_default(), self.order))
    }
}

/// A binary's DWARF.
pub struct DebugData {
    pub main: Sections,
    /// What dwz moved to a file that many binaries share.
    pub supplement: Option<Sections>,
    pub supplement_id: Vec<u8>,
    /// Split units, gathered in a `.dwp` file.
    pub package: Option<Sections>,
    /// Where else to look for `.dwo` files.
    pub directories: Vec<PathBuf>,
    pub options: SymbolOptions,
    /// Those that lookups have read.
    pub split_units: Mutex<Vec<SplitUnit>>,
}

#[derive(Clone)]
pub struct SplitUnit {
    pub recorded_path: PathBuf,
    pub file: Bytes,
}

impl DebugData {
    pub fn split_units_read(&self) -> Vec<SplitUnit> {
        self.split_units
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}

struct Owned {
    data: Arc<DebugData>,
    split_units: typed_arena::Arena<Sections>,
}

struct Parsed<'a> {
    context: Context<Slice<'a>>,
    package: Option<DwarfPackage<Slice<'a>>>,
    declarations: Declarations<'a>,
}

self_cell::self_cell!(
    /// Parses units as they are needed and remembers them. One thread at a time can use it.
    struct Reader {
        owner: Owned,
        #[not_covariant]
        dependent: Parsed,
    }
);

/// A place in a source file. Both count from 1, and the column is 0 if it is unknown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineAndColumn {
    pub line: u32,
    pub column: u32,
}

/// Looks addresses up, on as many threads as is worthwhile.
pub struct DwarfIndex {
    pub data: Arc<DebugData>,
    idle: Mutex<Vec<Reader>>,
}

impl DwarfIndex {
    pub fn new(data: DebugData) -> Self {
        Self {
            data: Arc::new(data),
            idle: Mutex::default(),
        }
    }

    /// The places at each of `addresses`. Sorted addresses share the most work.
    pub fn lookup(&self, addresses: &[u64]) -> Vec<Vec<ResolvedFrame>> {
        const SMALLEST_SHARE: usize = 256;
        let share = addresses
            .len()
            .div_ceil(rayon::current_num_threads() * 4)
            .max(SMALLEST_SHARE);
        if addresses.len() <= share {
            return self.lookup_serially(addresses);
        }
        addresses
            .par_chunks(share)
            .flat_map_iter(|share| self.lookup_serially(share))
            .collect()
    }

    /// The rows of the line table for `addresses` that are in `file`.
    pub fn positions(&self, addresses: Range<u64>, file: &str) -> Vec<LineAndColumn> {
        let read = |_: &Owned, parsed: &mut Parsed<'_>| {
            let rows = parsed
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
        let places = self.with_reader(|reader| {
            reader.with_dependent_mut(|owned, parsed| {
                addresses
                    .iter()
                    .map(|&address| places_at(owned, parsed, address).unwrap_or_default())
                    .collect()
            })
        });
        places.unwrap_or_else(|| vec![Vec::new(); addresses.len()])
    }

    /// Lends out a reader that no other thread is using. `None` if the DWARF is too damaged to open.
    fn with_reader<T>(&self, work: impl FnOnce(&mut Reader) -> T) -> Option<T> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop();
        let mut reader = spare.or_else(|| self.new_reader().ok())?;
        let result = work(&mut reader);
        idle().push(reader);
        Some(result)
    }

    fn new_reader(&self) -> gimli::Result<Reader> {
        Reader::try_new(
            Owned {
                data: self.data.clone(),
                split_units: typed_arena::Arena::new(),
            },
            |owned| {
                let DebugData {
                    main,
                    supplement,
                    package,
                    ..
                } = &*owned.data;
                let mut dwarf = Dwarf::load(|id| main.get(id))?;
                if let Some(supplement) = supplement {
                    dwarf.load_sup(|id| supplement.get(id))?;
                }
                dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
                let package = package.as_ref().and_then(|p| {
                    DwarfPackage::load(|id| p.get(id), Slice::new(&[], p.order)).ok()
                });
                Ok(Parsed {
                    context: Context::from_dwarf(dwarf)?,
                    package,
                    declarations: Declarations::default(),
                })
            },
        )
    }
}

fn places_at<'a>(
    owned: &'a Owned,
    parsed: &mut Parsed<'a>,
    address: u64,
) -> gimli::Result<Vec<ResolvedFrame>> {
    let Parsed {
        context,
        package,
        declarations,
    } = parsed;
    let load_unit =
        |load: &SplitDwarfLoad<Slice<'a>>| split_unit(owned, package.as_ref(), load).map(Arc::new);
    // addr2line looks at the range that ends one past the address.
    let address = address.min(u64::MAX - 1);
    let mut frames = complete(context.find_frames(address), load_unit)?;
    let unit = complete(context.find_dwarf_and_unit(address), load_unit);
    let mut places = Vec::new();
    while let Some(frame) = frames.next()? {
        let mut place = ResolvedFrame::default();
        if let Some(function) = frame.function {
            place.name = function.name.to_string_lossy().into_owned();
        }
        if let Some(location) = frame.location {
            place.file = location.file.unwrap_or_default().to_owned();
            place.line = location.line.unwrap_or(0);
        }
        place.declared = unit
            .zip(frame.dw_die_offset)
            .and_then(|(unit, offset)| declarations.of(unit, offset));
        places.push(place);
    }
    Ok(places)
}

/// The result of a lookup, given each split unit that it asks for.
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

fn split_unit<'a>(
    owned: &'a Owned,
    package: Option<&DwarfPackage<Slice<'a>>>,
    load: &SplitDwarfLoad<Slice<'a>>,
) -> Option<Dwarf<Slice<'a>>> {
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
    let options = &owned.data.options;
    let nearby = owned.data.directories.iter().flat_map(|dir| {
        [
            dir.join(name.trim_start_matches('/')),
            dir.join(base_name(&name)),
        ]
    });
    nearby.chain([options.rooted(&recorded)]).find_map(|path| {
        let sections =
            &*owned
                .split_units
                .alloc(Sections::load(&path, &options.read(&path).ok()?, true)?);
        let mut dwarf = Dwarf::load(|id| sections.get(id)).ok()?;
        dwarf.make_dwo(&load.parent);
        let id = dwarf.unit(dwarf.units().next().ok()??).ok()?.dwo_id;
        id.filter(|&id| id == load.dwo_id)?;
        let unit = SplitUnit {
            recorded_path: recorded.clone(),
            file: sections.file.clone(),
        };
        owned
            .data
            .split_units
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(unit);
        Some(dwarf)
    })
}
