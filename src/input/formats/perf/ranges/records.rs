//! Reads the records of a file from any offset, through a buffer that stays in the CPU's cache.

use std::fs::File;

use crate::diagnostics::Result;
use crate::input::formats::perf::layout::words::PerfRecord;
use crate::input::io::origin::read_again;

/// Twice the size of the largest record.
const BUFFER_BYTES: usize = 128 << 10;
/// Copying this many bytes takes about as long as a system call, so a reader that needs only the
/// start of longer records reads each by itself.
const LONG_RECORD_BYTES: usize = 4 << 10;
/// This holds the fixed fields of any sample.
const HEAD_BYTES: usize = 128;

/// A window on the records of a file.
pub struct RecordReader<'a> {
    file: &'a File,
    buffer: Vec<u8>,
    /// Where in the file the buffer starts.
    offset: u64,
    /// How much of the buffer holds bytes of the file.
    length: usize,
    /// The size of the latest record, as a guess at that of the next.
    latest_size: usize,
}

impl<'a> RecordReader<'a> {
    pub fn new(file: &'a File) -> Self {
        Self {
            file,
            buffer: vec![0; BUFFER_BYTES],
            offset: 0,
            length: 0,
            latest_size: 0,
        }
    }

    /// The bytes from `offset` on: at least `least` of them, unless `end` comes first. If they have
    /// to be read, `ahead` of them are.
    #[inline(always)]
    fn bytes(&mut self, offset: u64, least: usize, ahead: usize, end: u64) -> Result<&[u8]> {
        let at = offset.wrapping_sub(self.offset);
        if at > self.length as u64 || self.length - (at as usize) < least {
            return self.fill(offset, least.max(ahead), end);
        }
        Ok(&self.buffer[at as usize..self.length])
    }

    #[inline(never)]
    fn fill(&mut self, offset: u64, length: usize, end: u64) -> Result<&[u8]> {
        let length = end.saturating_sub(offset).min(length as u64) as usize;
        let at = offset.wrapping_sub(self.offset).min(self.length as u64) as usize;
        let kept = length.min(self.length - at);
        self.buffer.copy_within(at..at + kept, 0);
        (self.offset, self.length) = (offset, 0);
        let rest = &mut self.buffer[kept..length];
        read_again(self.file, offset + kept as u64, rest)?;
        self.length = length;
        Ok(&self.buffer[..length])
    }

    /// As many of the bytes between `offset` and `end` as the buffer holds.
    pub fn block(&mut self, offset: u64, end: u64) -> Result<&[u8]> {
        self.fill(offset, BUFFER_BYTES, end)
    }

    /// The size of the record at `offset`, and its first bytes. It is `None` if no whole record
    /// lies between there and `end`.
    #[inline(always)]
    pub fn head(&mut self, offset: u64, end: u64) -> Result<Option<(usize, &[u8])>> {
        let ahead = match self.latest_size {
            ..LONG_RECORD_BYTES => BUFFER_BYTES,
            _ => HEAD_BYTES,
        };
        let Some(size) = size_within(self.bytes(offset, HEAD_BYTES, ahead, end)?, end - offset)
        else {
            return Ok(None);
        };
        self.latest_size = size;
        let bytes = &self.buffer[(offset - self.offset) as usize..self.length];
        Ok(Some((size, &bytes[..size.min(bytes.len())])))
    }

    /// The record at `offset`. It is `None` if no whole record lies between there and `end`.
    #[inline(always)]
    pub fn whole(&mut self, offset: u64, end: u64) -> Result<Option<&[u8]>> {
        match size_within(self.bytes(offset, 8, BUFFER_BYTES, end)?, end - offset) {
            Some(size) => Ok(self.bytes(offset, size, BUFFER_BYTES, end)?.get(..size)),
            None => Ok(None),
        }
    }
}

/// The size of the record that `bytes` start with, if its header is possible and it fits in `room`.
#[inline(always)]
fn size_within(bytes: &[u8], room: u64) -> Option<usize> {
    let (kind, _, size) = PerfRecord::header(bytes)?;
    (size >= 8 && size as u64 <= room && (1..=0xffff).contains(&kind)).then_some(size)
}
