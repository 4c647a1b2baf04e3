//! One ELF, PE or Mach-O file: which build it is, and where its parts are loaded.

use std::ops::Range;
use std::path::{Path, PathBuf};

use object::read::macho::{FatArch, MachOFatFile32, MachOFatFile64};
use object::{
    Architecture, BinaryFormat, FileKind, Object, ObjectKind, ObjectSection, ObjectSegment,
};

use super::{build_id, pdb};
use crate::model::Addressing;
use crate::symbols::mapped::Bytes;

pub(crate) struct Segment {
    addresses: Range<u64>,
    offsets: Range<u64>,
}

pub struct ObjectFile {
    pub path: PathBuf,
    /// Where it ran, if `path` is only a copy in a cache. Its debug files may lie beside that.
    pub home: PathBuf,
    pub bytes: Bytes,
    /// The ELF build id or the Mach-O UUID; empty without one.
    pub build_id: Vec<u8>,
    pub arch: Architecture,
    /// Whether it may be loaded anywhere, rather than at the addresses it was linked for.
    pub is_relocatable: bool,
    /// The addresses, as linked, from its load address to its end.
    pub image: Range<u64>,
    pub(crate) segments: Vec<Segment>,
}

impl ObjectFile {
    pub fn open(path: &Path, arch: Option<&str>) -> Result<Self, String> {
        Self::parse(
            path,
            Bytes::map(path).map_err(|error| error.to_string())?,
            arch,
        )
    }

    pub fn parse(path: &Path, bytes: Bytes, arch: Option<&str>) -> Result<Self, String> {
        if let Some(layout) = pdb::layout(&bytes) {
            return Ok(Self::of_pdb(path, bytes, layout));
        }
        let mut slices = thin_slices(&bytes);
        if slices.len() > 1 {
            let all: Vec<_> = slices.iter().map(|slice| arch_name(slice.0)).collect();
            let wanted = arch.map(|arch| arch.replace("aarch64", "arm64"));
            slices.retain(|slice| Some(arch_name(slice.0)) == wanted);
            if slices.is_empty() {
                return Err(format!(
                    "it holds code for {}; choose one with --arch",
                    all.join(" and ")
                ));
            }
        }
        let bytes = slices.into_iter().next().map_or(bytes, |slice| slice.1);
        let object = object::File::parse(&*bytes)
            .map_err(|error| format!("not an ELF, PE or Mach-O binary ({error})"))?;
        let loaded = || {
            object
                .segments()
                .filter(|segment| segment.name() != Ok(Some("__PAGEZERO")))
        };
        let lowest = loaded().map(|segment| segment.address()).min().unwrap_or(0);
        let base = if object.format() == BinaryFormat::Pe {
            object.relative_address_base()
        } else {
            lowest
        };
        let mut segments: Vec<_> = loaded()
            .map(|segment| {
                let start = segment.address();
                let (offset, size) = segment.file_range();
                let addresses = start..start.saturating_add(segment.size());
                (
                    !segment.permissions().executable(),
                    Segment {
                        addresses,
                        offsets: offset..offset.saturating_add(size),
                    },
                )
            })
            .collect();
        segments.sort_by_key(|segment| segment.0);
        let segments: Vec<_> = segments.into_iter().map(|segment| segment.1).collect();
        Ok(Self {
            path: path.to_owned(),
            home: path.to_owned(),
            build_id: build_id::of(&object),
            arch: object.architecture(),
            is_relocatable: object.kind() != ObjectKind::Executable,
            image: base..segments
                .iter()
                .map(|segment| segment.addresses.end)
                .max()
                .unwrap_or(base),
            segments,
            bytes: bytes.clone(),
        })
    }

    /// A PDB that stands in for its image. It has no [`object`](Self::object).
    fn of_pdb(
        path: &Path,
        bytes: Bytes,
        pdb::Layout {
            build_id,
            arch,
            sections,
        }: pdb::Layout,
    ) -> Self {
        let image = 0..sections
            .iter()
            .map(|section| section.addresses.end)
            .max()
            .unwrap_or(0);
        let segment = |pdb::Section { addresses, offsets }| Segment { addresses, offsets };
        let segments = sections.into_iter().map(segment).collect();
        Self {
            path: path.to_owned(),
            home: path.to_owned(),
            bytes,
            build_id,
            arch,
            is_relocatable: true,
            image,
            segments,
        }
    }

    pub fn object(&self) -> Option<object::File<'_>> {
        object::File::parse(&*self.bytes).ok()
    }

    /// Whether it holds its code, as a file of debug data alone does not. File offsets mean nothing without it.
    pub fn has_code(&self) -> bool {
        self.object().is_none_or(|object| {
            object
                .section_by_name(".text")
                .is_none_or(|text| text.file_range().is_some())
        })
    }

    /// What the linker would call a file offset, if the segment with the code went on that far.
    pub fn linked_past_code(&self, offset: u64) -> Option<u64> {
        let code = self.segments.first()?;
        Some(
            code.addresses
                .start
                .wrapping_add(offset.wrapping_sub(code.offsets.start)),
        )
    }

    /// An address of a frame as the address that the linker gave it.
    pub fn linked(&self, address: u64, addressing: Addressing) -> Option<u64> {
        match addressing {
            Addressing::FileOffset => {
                let segment = self
                    .segments
                    .iter()
                    .find(|segment| segment.offsets.contains(&address))?;
                segment
                    .addresses
                    .start
                    .checked_add(address - segment.offsets.start)
            }
            Addressing::ImageOffset => {
                // Old versions of glibc log the absolute address, which in a fixed executable is the linked one.
                let absolute = Some(address)
                    .filter(|address| !self.is_relocatable && self.image.contains(address));
                self.image
                    .start
                    .checked_add(address)
                    .filter(|&at| address > 0 && at < self.image.end)
                    .or(absolute)
            }
            _ => Some(address),
        }
    }
}

/// The parts of a fat Mach-O file; none for any other file.
pub fn thin_slices(bytes: &Bytes) -> Vec<(Architecture, Bytes)> {
    fn parts(bytes: &Bytes, arches: &[impl FatArch]) -> Vec<(Architecture, Bytes)> {
        arches
            .iter()
            .filter_map(|arch| {
                Some((
                    arch.architecture(),
                    bytes.slice(arch.file_range().0, arch.file_range().1)?,
                ))
            })
            .collect()
    }
    match FileKind::parse(&**bytes) {
        Ok(FileKind::MachOFat32) => MachOFatFile32::parse(&**bytes)
            .map(|fat| parts(bytes, fat.arches()))
            .unwrap_or_default(),
        Ok(FileKind::MachOFat64) => MachOFatFile64::parse(&**bytes)
            .map(|fat| parts(bytes, fat.arches()))
            .unwrap_or_default(),
        _ => Vec::new(),
    }
}

fn arch_name(arch: Architecture) -> String {
    format!("{arch:?}")
        .to_lowercase()
        .replace("aarch64", "arm64")
}
