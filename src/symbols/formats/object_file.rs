//! One ELF, PE or Mach-O file: which build it is, and where its parts are loaded.

use std::ops::Range;
use std::path::{Path, PathBuf};

use object::read::macho::{FatArch, MachOFatFile32, MachOFatFile64};
use object::{
    Architecture, BinaryFormat, FileKind, Object, ObjectKind, ObjectSection, ObjectSegment,
};

use super::{build_id, pdb};
use crate::diagnostics::{Error, Result};
use crate::model::Addressing;
use crate::symbols::mapped::SharedBytes;

/// A part of the file that is loaded: its addresses as linked, and its offsets in the file.
pub(crate) struct LoadSegment {
    addresses: Range<u64>,
    offsets: Range<u64>,
}

/// A mapped binary, with the facts from its headers.
pub struct ObjectFile {
    pub path: PathBuf,
    /// Where the binary was when it ran. It differs from `path` if that is a copy in a cache. Its
    /// debug files may lie beside this.
    pub original_path: PathBuf,
    pub bytes: SharedBytes,
    /// The ELF build id, the Mach-O UUID or the identity of the PDB. Empty without one.
    pub build_id: Vec<u8>,
    pub arch: Architecture,
    /// Whether it may be loaded anywhere, rather than at the addresses it was linked for.
    pub is_relocatable: bool,
    /// The addresses, as linked, from its load address to its end.
    pub image: Range<u64>,
    /// The executable segments come first.
    pub(crate) segments: Vec<LoadSegment>,
}

impl ObjectFile {
    pub fn open(path: &Path, arch: Option<&str>) -> Result<Self> {
        Self::parse(
            path,
            SharedBytes::map(path).map_err(Error::input_from)?,
            arch,
        )
    }

    /// Parses the headers in `bytes`. `arch` picks one architecture from a fat Mach-O file.
    pub fn parse(path: &Path, bytes: SharedBytes, arch: Option<&str>) -> Result<Self> {
        if let Some(layout) = pdb::layout(&bytes) {
            return Ok(Self::of_pdb(path, bytes, layout));
        }
        let mut slices = thin_slices(&bytes);
        if slices.len() > 1 {
            let all: Vec<_> = slices.iter().map(|slice| arch_name(slice.0)).collect();
            let wanted = arch.map(|arch| arch.replace("aarch64", "arm64"));
            slices.retain(|slice| Some(arch_name(slice.0)) == wanted);
            if slices.is_empty() {
                let message = format!("it holds code for {}", all.join(" and "));
                return Err(Error::input(message).with_hint("choose one with --arch"));
            }
        }
        let bytes = slices.into_iter().next().map_or(bytes, |slice| slice.1);
        let object = object::File::parse(&*bytes)
            .map_err(|error| Error::input("not an ELF, PE or Mach-O binary").caused_by(error))?;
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
                    LoadSegment {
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
            original_path: path.to_owned(),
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
        bytes: SharedBytes,
        pdb::PdbLayout {
            build_id,
            arch,
            sections,
        }: pdb::PdbLayout,
    ) -> Self {
        let image = 0..sections
            .iter()
            .map(|section| section.addresses.end)
            .max()
            .unwrap_or(0);
        let segment = |pdb::PdbSection { addresses, offsets }| LoadSegment { addresses, offsets };
        let segments = sections.into_iter().map(segment).collect();
        Self {
            path: path.to_owned(),
            original_path: path.to_owned(),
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

    /// Whether the file holds its code, which a separate debug file does not. Recorded file offsets
    /// cannot be resolved without it.
    pub fn has_code(&self) -> bool {
        self.object().is_none_or(|object| {
            object
                .section_by_name(".text")
                .is_none_or(|text| text.file_range().is_some())
        })
    }

    /// Converts a file offset to an address as linked, as if the code segment went on that far.
    /// This resolves the addresses of data, which are recorded relative to the code.
    pub fn linked_past_code(&self, offset: u64) -> Option<u64> {
        let code = self.segments.first()?;
        Some(
            code.addresses
                .start
                .wrapping_add(offset.wrapping_sub(code.offsets.start)),
        )
    }

    /// Converts the address of a frame to the address as linked. `None` if it is outside the file.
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
                // Old versions of glibc log the absolute address, which in a fixed executable is
                // the linked one.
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

/// The single-architecture files inside a fat Mach-O file. Empty for any other file.
pub fn thin_slices(bytes: &SharedBytes) -> Vec<(Architecture, SharedBytes)> {
    fn parts(bytes: &SharedBytes, arches: &[impl FatArch]) -> Vec<(Architecture, SharedBytes)> {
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
