//! One ELF, PE or Mach-O image, and everything that names its addresses.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use object::read::macho::{FatArch, MachOFatFile32, MachOFatFile64};
use object::{Architecture, BinaryFormat, FileKind, Object, ObjectKind, ObjectSection, ObjectSegment};

use super::dwarf::DwarfIndex;
use super::mapped::Bytes;
use super::search::{self, DebugFile};
use super::table::{Alias, SymbolTable};
use super::{NameOptions, Place, pdb, plt};
use crate::model::Addressing;

struct Segment {
    addresses: Range<u64>,
    offsets: Range<u64>,
}

pub struct Binary {
    pub path: PathBuf,
    pub bytes: Bytes,
    /// The ELF build id or the Mach-O UUID; empty without one.
    pub build_id: Vec<u8>,
    pub arch: Architecture,
    /// Whether it may be loaded anywhere, rather than at the addresses it was linked for.
    pub is_relocatable: bool,
    /// The addresses, as linked, from its load address to its end.
    pub image: Range<u64>,
    segments: Vec<Segment>,
    debug_file: OnceLock<Option<DebugFile>>,
    table: OnceLock<SymbolTable>,
    dwarf: OnceLock<Option<DwarfIndex>>,
}

impl Binary {
    pub fn open(path: &Path, arch: Option<&str>) -> Result<Self, String> {
        Self::parse(path, Bytes::map(path).map_err(|error| error.to_string())?, arch)
    }

    pub fn parse(path: &Path, bytes: Bytes, arch: Option<&str>) -> Result<Self, String> {
        let mut slices = thin_slices(&bytes);
        if slices.len() > 1 {
            let all: Vec<_> = slices.iter().map(|slice| arch_name(slice.0)).collect();
            let wanted = arch.map(|arch| arch.replace("aarch64", "arm64"));
            slices.retain(|slice| Some(arch_name(slice.0)) == wanted);
            if slices.is_empty() {
                return Err(format!("it holds code for {}; choose one with --arch", all.join(" and ")));
            }
        }
        let bytes = slices.into_iter().next().map_or(bytes, |slice| slice.1);
        let object =
            object::File::parse(&*bytes).map_err(|error| format!("not an ELF, PE or Mach-O binary ({error})"))?;
        let loaded = || object.segments().filter(|segment| segment.name() != Ok(Some("__PAGEZERO")));
        let lowest = loaded().map(|segment| segment.address()).min().unwrap_or(0);
        let base = if object.format() == BinaryFormat::Pe { object.relative_address_base() } else { lowest };
        let mut segments: Vec<_> = loaded()
            .map(|segment| {
                let start = segment.address();
                let (offset, size) = segment.file_range();
                let addresses = start..start.saturating_add(segment.size());
                (
                    !segment.permissions().executable(),
                    Segment { addresses, offsets: offset..offset.saturating_add(size) },
                )
            })
            .collect();
        segments.sort_by_key(|segment| segment.0);
        let segments: Vec<_> = segments.into_iter().map(|segment| segment.1).collect();
        Ok(Self {
            path: path.to_owned(),
            build_id: identity(&object),
            arch: object.architecture(),
            is_relocatable: object.kind() != ObjectKind::Executable,
            image: base..segments.iter().map(|segment| segment.addresses.end).max().unwrap_or(base),
            segments,
            bytes: bytes.clone(),
            debug_file: OnceLock::new(),
            table: OnceLock::new(),
            dwarf: OnceLock::new(),
        })
    }

    pub fn object(&self) -> Option<object::File<'_>> {
        object::File::parse(&*self.bytes).ok()
    }

    /// Whether it holds its code, as a file of debug data alone does not. File offsets mean nothing without it.
    pub fn has_code(&self) -> bool {
        self.object()
            .is_some_and(|object| object.section_by_name(".text").is_none_or(|text| text.file_range().is_some()))
    }

    /// An address of a frame as the address that the linker gave it.
    pub fn linked(&self, address: u64, addressing: Addressing) -> Option<u64> {
        match addressing {
            Addressing::FileOffset => {
                let segment = self.segments.iter().find(|segment| segment.offsets.contains(&address))?;
                segment.addresses.start.checked_add(address - segment.offsets.start)
            }
            Addressing::ImageOffset => {
                // Old versions of glibc log the absolute address, which in a fixed executable is the linked one.
                let absolute = Some(address).filter(|address| !self.is_relocatable && self.image.contains(address));
                self.image.start.checked_add(address).filter(|&at| address > 0 && at < self.image.end).or(absolute)
            }
            _ => Some(address),
        }
    }

    pub fn debug_file(&self, options: &NameOptions) -> Option<&DebugFile> {
        self.debug_file.get_or_init(|| search::debug_file(self, options)).as_ref()
    }

    pub fn table(&self, options: &NameOptions) -> &SymbolTable {
        self.table.get_or_init(|| {
            let mut table = SymbolTable::default();
            let Some(object) = self.object() else { return table };
            let add_file = |table: &mut SymbolTable, bytes: &[u8]| {
                object::File::parse(bytes).iter().for_each(|other| table.add_object(other, other.symbols()));
            };
            table.add_object(&object, object.symbols());
            if (table.is_empty() || object.format() == BinaryFormat::MachO)
                && let Some(DebugFile::Dwarf(_, bytes)) = self.debug_file(options)
            {
                add_file(&mut table, bytes);
            }
            if table.is_empty() {
                add_file(&mut table, &mini_debug_info(&object).unwrap_or_default());
            }
            table.add_object(&object, object.dynamic_symbols());
            plt::add_stubs(&object, &mut table);
            table.sorted(Alias::First)
        })
    }

    /// The places at each of `addresses`, which are as linked. An address without a name or a line has none.
    pub fn lookup(&self, addresses: &[u64], options: &NameOptions) -> Vec<Vec<Place>> {
        let table = self.table(options);
        let wants_all = options.lines || !options.no_inline;
        let wanted: Vec<_> = addresses.iter().copied().filter(|&at| wants_all || table.find(at).is_none()).collect();
        let mut details = self.debug_places(&wanted, options).into_iter();
        let places_at = |&address: &u64| {
            let symbol = table.find(address).map(|(name, _)| name);
            let mut places =
                if wants_all || symbol.is_none() { details.next().unwrap_or_default() } else { Vec::new() };
            match (places.last_mut(), symbol) {
                (Some(enclosing), Some(name)) => name.clone_into(&mut enclosing.name),
                (None, Some(name)) => return Place::named(name),
                _ => {}
            }
            places
        };
        addresses.iter().map(places_at).collect()
    }

    fn debug_places(&self, addresses: &[u64], options: &NameOptions) -> Vec<Vec<Place>> {
        if addresses.is_empty() {
            return Vec::new();
        }
        let found = match self.debug_file(options) {
            Some(DebugFile::Pdb(bytes)) => pdb::lookup(bytes, self.image.start, addresses),
            Some(DebugFile::Dwarf(path, bytes)) => {
                let index = self.dwarf.get_or_init(|| search::dwarf(self, path, bytes, options).map(DwarfIndex::new));
                index.as_ref().map(|index| index.lookup(addresses))
            }
            None => None,
        };
        found.unwrap_or_default()
    }
}

/// The ELF build id or the Mach-O UUID.
pub fn identity(object: &object::File<'_>) -> Vec<u8> {
    let build_id = object.build_id().ok().flatten().map(<[u8]>::to_vec);
    build_id.or_else(|| object.mach_uuid().ok().flatten().map(Vec::from)).unwrap_or_default()
}

/// The parts of a fat Mach-O file; none for any other file.
pub fn thin_slices(bytes: &Bytes) -> Vec<(Architecture, Bytes)> {
    fn parts(bytes: &Bytes, arches: &[impl FatArch]) -> Vec<(Architecture, Bytes)> {
        arches
            .iter()
            .filter_map(|arch| Some((arch.architecture(), bytes.slice(arch.file_range().0, arch.file_range().1)?)))
            .collect()
    }
    match FileKind::parse(&**bytes) {
        Ok(FileKind::MachOFat32) => {
            MachOFatFile32::parse(&**bytes).map(|fat| parts(bytes, fat.arches())).unwrap_or_default()
        }
        Ok(FileKind::MachOFat64) => {
            MachOFatFile64::parse(&**bytes).map(|fat| parts(bytes, fat.arches())).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}

fn arch_name(arch: Architecture) -> String {
    format!("{arch:?}").to_lowercase().replace("aarch64", "arm64")
}

/// The small ELF file, with just a symbol table, that Fedora keeps in stripped binaries.
fn mini_debug_info(object: &object::File<'_>) -> Option<Vec<u8>> {
    let mut packed = object.section_by_name(".gnu_debugdata")?.data().ok()?;
    let mut unpacked = Vec::new();
    lzma_rs::xz_decompress(&mut packed, &mut unpacked).ok()?;
    Some(unpacked)
}
