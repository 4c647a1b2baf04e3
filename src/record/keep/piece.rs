//! The runs of records that a recording of fixed size is made of.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::diagnostics::Result;
use crate::record::writer::DataFile;

/// What some records cost.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub bytes: u64,
    /// About the bytes of their heap's steps before compression. Regular calls to an allocator
    /// compress to almost nothing, but still take time to read.
    pub work: u64,
}

impl Load {
    #[inline]
    pub fn is_within(self, limit: Self) -> bool {
        self.bytes <= limit.bytes && self.work <= limit.work
    }
}

impl std::ops::Add for Load {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            work: self.work + other.work,
        }
    }
}

impl std::iter::Sum for Load {
    fn sum<I: Iterator<Item = Self>>(loads: I) -> Self {
        loads.fold(Self::default(), std::ops::Add::add)
    }
}

/// Some whole records of one segment.
#[derive(Clone)]
pub struct Piece {
    bytes: PieceBytes,
    pub load: Load,
    pub ends_segment: bool,
}

#[derive(Clone)]
enum PieceBytes {
    InFile(Range<u64>),
    InMemory(Arc<[u8]>),
}

impl Piece {
    pub fn new(records: &[u8], work: u64, ends_segment: bool) -> Self {
        Self {
            bytes: PieceBytes::InMemory(records.into()),
            load: Load {
                bytes: records.len() as u64,
                work,
            },
            ends_segment,
        }
    }

    /// Its records, which may be in `file`.
    pub fn read(&self, file: &File) -> std::io::Result<Arc<[u8]>> {
        match &self.bytes {
            PieceBytes::InMemory(bytes) => Ok(bytes.clone()),
            PieceBytes::InFile(range) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                file.read_exact_at(&mut bytes, range.start)?;
                Ok(bytes.into())
            }
        }
    }

    /// Appends it to `to`, where it is from then on. So far it may be in `from`.
    pub fn move_to(&mut self, from: &File, to: &mut DataFile<Arc<File>>) -> Result<()> {
        let start = to.len();
        to.append(&self.read(from)?)?;
        self.bytes = PieceBytes::InFile(start..to.len());
        Ok(())
    }

    /// The same piece, which no longer depends on `file`.
    pub fn in_memory(&self, file: &File) -> std::io::Result<Self> {
        let bytes = PieceBytes::InMemory(self.read(file)?);
        Ok(Self { bytes, ..*self })
    }

    /// Takes in the `next` piece if both are small and in the file, so that a quiet week is not
    /// millions of pieces.
    pub fn absorb(&mut self, next: &Self) -> bool {
        const MAX_JOINED_BYTES: u64 = 1 << 16;
        let is_small = !self.ends_segment && self.load.bytes + next.load.bytes <= MAX_JOINED_BYTES;
        let (PieceBytes::InFile(own), PieceBytes::InFile(other), true) =
            (&mut self.bytes, &next.bytes, is_small)
        else {
            return false;
        };
        own.end = other.end;
        self.load = self.load + next.load;
        self.ends_segment = next.ends_segment;
        true
    }
}
