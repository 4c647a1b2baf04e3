//! Opens the files that hold symbols. Binaries are memory-mapped, since a lookup touches only a
//! little of them.

use std::fs::File;
use std::io::Read;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytes;
use memmap2::Mmap;

use super::section::StoredSection;
use crate::model::PackedFiles;

/// The memory that a [`SharedBytes`] is part of.
#[derive(Debug)]
enum Backing {
    File(Mmap),
    Owned(Vec<u8>),
    /// A mapping that several files of a pack share.
    Packed(Arc<Mmap>),
}

/// A range of a mapped file or of a buffer. It is reference-counted, so it is cheap to clone.
#[derive(Debug, Clone)]
pub struct SharedBytes {
    backing: Arc<Backing>,
    range: Range<usize>,
}

impl From<Vec<u8>> for SharedBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self {
            range: 0..bytes.len(),
            backing: Arc::new(Backing::Owned(bytes)),
        }
    }
}

impl Default for SharedBytes {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.backing {
            Backing::File(map) => &map[self.range.clone()],
            Backing::Packed(map) => &map[self.range.clone()],
            Backing::Owned(bytes) => &bytes[self.range.clone()],
        }
    }
}

/// Opens `path` only if it is a regular file: a recording can name a FIFO or a device, and opening
/// one may block.
pub fn open_regular(path: &Path) -> std::io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(std::io::Error::other("not a regular file"));
    }
    File::open(path)
}

/// Reads a regular file as text: UTF-8, unless a byte-order mark says UTF-16. Invalid bytes become
/// U+FFFD.
pub fn read_text(path: &Path) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    DecodeReaderBytes::new(open_regular(path)?).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl SharedBytes {
    /// Maps the whole of a regular file.
    pub fn map(path: &Path) -> std::io::Result<Self> {
        // SAFETY: the map is read-only and its bytes are parsed as untrusted. It stays valid unless
        // the file is rewritten in place while we run; linkers and package managers replace
        // binaries by unlinking or renaming.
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

    /// A sub-range of these bytes. `None` if it is out of bounds.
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

    /// The contents of a section of `object`, which was parsed from these bytes, decompressed if
    /// need be.
    pub fn section(&self, object: &object::File<'_>, name: &str) -> Option<Self> {
        StoredSection::find(self, object, name)?.contents().cloned()
    }

    /// Lets the pages of `range` leave this process's resident memory, if they are a file's. They
    /// come back if they are read again.
    #[cfg(unix)]
    pub fn release(&self, range: Range<usize>) {
        let map = match &*self.backing {
            Backing::File(map) => map,
            Backing::Packed(map) => &**map,
            Backing::Owned(_) => return,
        };
        let length = self[range.clone()].len();
        let advice = memmap2::UncheckedAdvice::DontNeed;
        // SAFETY: this is a shared, read-only mapping of a file, so its pages come back unchanged.
        unsafe { map.unchecked_advise_range(advice, self.range.start + range.start, length) }.ok();
    }

    #[cfg(not(unix))]
    pub fn release(&self, _: Range<usize>) {}
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_is_decoded_by_its_byte_order_mark() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (bytes, text) in [
            (&b"a\xc3\xa9"[..], "a\u{e9}"),
            (b"\xef\xbb\xbfa\xc3\xa9", "a\u{e9}"),
            (b"\xff\xfea\0\xe9\0", "a\u{e9}"),
            (b"a\xe9", "a\u{fffd}"),
            (b"", ""),
        ] {
            std::fs::write(file.path(), bytes).unwrap();
            assert_eq!(super::read_text(file.path()).unwrap(), text, "{bytes:x?}");
        }
    }
}
