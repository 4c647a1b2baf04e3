//! Binaries mapped into memory, of which a lookup touches only a little.

use std::fs::File;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;
use object::{CompressionFormat, Object, ObjectSection};

use crate::model::PackedFiles;

#[derive(Debug)]
enum Backing {
    File(Mmap),
    Owned(Vec<u8>),
    /// A mapping that several files of a pack share.
    Packed(Arc<Mmap>),
}

/// A part of a mapped file or of a buffer, cheap to clone.
#[derive(Debug, Clone)]
pub struct Bytes {
    backing: Arc<Backing>,
    range: Range<usize>,
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self {
            range: 0..bytes.len(),
            backing: Arc::new(Backing::Owned(bytes)),
        }
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.backing {
            Backing::File(map) => &map[self.range.clone()],
            Backing::Packed(map) => &map[self.range.clone()],
            Backing::Owned(bytes) => &bytes[self.range.clone()],
        }
    }
}

/// Opens `path` only if it is a regular file: a recording can name a FIFO or a device, and opening one may block.
pub fn open_regular(path: &Path) -> std::io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(std::io::Error::other("not a regular file"));
    }
    File::open(path)
}

/// The text of a regular file, with U+FFFD for whatever is not UTF-8.
pub fn read_text(path: &Path) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    std::io::Read::read_to_end(&mut open_regular(path)?, &mut bytes)?;
    if let [0xff, 0xfe, rest @ ..] = bytes.as_slice() {
        return Ok(String::from_utf16_lossy(
            &rest
                .as_chunks()
                .0
                .iter()
                .map(|&pair| u16::from_le_bytes(pair))
                .collect::<Vec<_>>(),
        ));
    }
    Ok(String::from_utf8_lossy(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes)).into_owned())
}

impl Bytes {
    pub fn map(path: &Path) -> std::io::Result<Self> {
        // SAFETY: the map is read-only and its bytes are parsed as untrusted. It stays valid unless the file is
        // rewritten in place while we run; linkers and package managers replace binaries by unlinking or renaming.
        let map = unsafe { Mmap::map(&open_regular(path)?) }?;
        Ok(Self {
            range: 0..map.len(),
            backing: Arc::new(Backing::File(map)),
        })
    }

    /// One file of a pack.
    pub fn packed(pack: &PackedFiles, key: &str) -> Option<Self> {
        pack.find(key).map(|(map, range)| Self {
            range,
            backing: Arc::new(Backing::Packed(map.clone())),
        })
    }

    pub fn slice(&self, offset: u64, size: u64) -> Option<Self> {
        let start = self.range.start.checked_add(offset.try_into().ok()?)?;
        let end = start
            .checked_add(size.try_into().ok()?)
            .filter(|&end| end <= self.range.end)?;
        Some(Self {
            backing: self.backing.clone(),
            range: start..end,
        })
    }

    /// The contents of a section of `object`, which was parsed from these bytes, decompressed if need be.
    pub fn section(&self, object: &object::File<'_>, name: &str) -> Option<Self> {
        let gnu_name = || object.section_by_name(&name.replacen(".debug", ".zdebug", 1));
        let place = object
            .section_by_name(name)
            .or_else(gnu_name)?
            .compressed_file_range()
            .ok()?;
        let stored = self
            .slice(place.offset, place.compressed_size)
            .filter(|stored| !stored.is_empty())?;
        if place.format == CompressionFormat::None {
            return Some(stored);
        }
        // No honest section shrinks this much, and the claimed size is allocated at once.
        if place.uncompressed_size / 4096 > place.compressed_size {
            return None;
        }
        let mut unpacked = Vec::new();
        unpacked
            .try_reserve_exact(place.uncompressed_size.try_into().ok()?)
            .ok()?;
        match place.format {
            CompressionFormat::Zlib => {
                let mut decoder = flate2::Decompress::new(true);
                decoder
                    .decompress_vec(&stored, &mut unpacked, flate2::FlushDecompress::Finish)
                    .ok()?;
            }
            #[cfg(feature = "zstd")]
            CompressionFormat::Zstandard => {
                zstd::bulk::Decompressor::new()
                    .ok()?
                    .decompress_to_buffer(&stored, &mut unpacked)
                    .ok()?;
            }
            _ => return None,
        }
        Some(unpacked.into())
    }
}
