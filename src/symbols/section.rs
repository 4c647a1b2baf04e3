//! A section of a binary as the file stores it, which may be compressed.

use std::io::{self, BufRead, Read};
use std::sync::OnceLock;

use object::{CompressionFormat, Object, ObjectSection};

use super::mapped::SharedBytes;

/// A section that is decompressed only if it is read.
pub struct StoredSection {
    stored: SharedBytes,
    format: CompressionFormat,
    /// The size that its header claims for the contents.
    pub size: usize,
    decompressed: OnceLock<Option<SharedBytes>>,
}

impl StoredSection {
    /// The section called `name` of `object`, which was parsed from `file`. `None` if it is
    /// missing or empty.
    pub fn find(file: &SharedBytes, object: &object::File<'_>, name: &str) -> Option<Self> {
        let gnu_name = || object.section_by_name(&name.replacen(".debug", ".zdebug", 1));
        let range = object
            .section_by_name(name)
            .or_else(gnu_name)?
            .compressed_file_range()
            .ok()?;
        // The claimed size is allocated at once, so refuse one that no real section could have.
        if range.uncompressed_size / 4096 > range.compressed_size {
            return None;
        }
        Some(Self {
            stored: file
                .slice(range.offset, range.compressed_size)
                .filter(|stored| !stored.is_empty())?,
            format: range.format,
            size: range.uncompressed_size.try_into().ok()?,
            decompressed: OnceLock::new(),
        })
    }

    pub fn is_compressed(&self) -> bool {
        self.format != CompressionFormat::None
    }

    /// All of its contents, which are kept from then on. `None` if they cannot be decompressed.
    pub fn contents(&self) -> Option<&SharedBytes> {
        if !self.is_compressed() {
            return Some(&self.stored);
        }
        self.decompressed.get_or_init(|| self.decompress()).as_ref()
    }

    fn decompress(&self) -> Option<SharedBytes> {
        let mut contents = Vec::new();
        contents.try_reserve_exact(self.size).ok()?;
        // Asking for one byte more makes the stream reach its checksum.
        let mut stream = self.stream()?.take(self.size as u64 + 1);
        let outcome = stream.read_to_end(&mut contents);
        match outcome {
            Ok(_) => contents.truncate(self.size),
            // What comes before the end of a section that was cut short is still right.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            Err(_) => return None,
        }
        Some(contents.into())
    }

    /// Its contents from start to end, in little memory. `None` for an unknown compression.
    pub fn stream(&self) -> Option<Box<dyn Read + Send>> {
        let stored = ReadOnce {
            bytes: self.stored.clone(),
            released: 0,
            position: 0,
        };
        match self.format {
            CompressionFormat::None => Some(Box::new(stored)),
            CompressionFormat::Zlib => Some(Box::new(flate2::bufread::ZlibDecoder::new(stored))),
            #[cfg(feature = "zstd")]
            CompressionFormat::Zstandard => {
                Some(Box::new(zstd::Decoder::with_buffer(stored).ok()?))
            }
            _ => None,
        }
    }
}

/// Reads mapped bytes, and gives back their pages as it passes them.
struct ReadOnce {
    bytes: SharedBytes,
    released: usize,
    position: usize,
}

impl ReadOnce {
    const STEP: usize = 1 << 20;
}

impl BufRead for ReadOnce {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let rest = &self.bytes[self.position..];
        Ok(&rest[..rest.len().min(Self::STEP)])
    }

    fn consume(&mut self, count: usize) {
        self.position += count;
        if self.position - self.released >= Self::STEP || self.position == self.bytes.len() {
            // A fault maps the pages around it too, so some that were released have come back.
            self.bytes.release(0..self.position);
            self.released = self.position;
        }
    }
}

impl Read for ReadOnce {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
