//! Reads the records of a file from any offset.

use std::fs::File;

use crate::diagnostics::Result;
use crate::input::formats::perf::layout::words::PerfRecord;
use crate::input::io::ranges::FileWindow;

/// Copying this many bytes takes about as long as a system call, so a reader that needs only the
/// start of longer records reads each by itself.
const LONG_RECORD_BYTES: usize = 4 << 10;
/// This holds the fixed fields of any sample.
const HEAD_BYTES: usize = 128;

/// A window on the records of a file. It is twice the size of the largest record.
pub struct RecordReader<'a> {
    window: FileWindow<'a>,
    /// The size of the latest record, as a guess at that of the next.
    latest_size: usize,
}

impl<'a> RecordReader<'a> {
    pub fn new(file: &'a File) -> Self {
        Self {
            window: FileWindow::new(file),
            latest_size: 0,
        }
    }

    /// As many of the bytes between `offset` and `end` as the window holds.
    pub fn block(&mut self, offset: u64, end: u64) -> Result<&[u8]> {
        self.window.move_to(offset, FileWindow::BYTES, end)
    }

    /// The size of the record at `offset`, and its first bytes. It is `None` if no whole record
    /// lies between there and `end`.
    #[inline(always)]
    pub fn head(&mut self, offset: u64, end: u64) -> Result<Option<(usize, &[u8])>> {
        if self.window.held(offset).len() < HEAD_BYTES {
            let length = match self.latest_size {
                ..LONG_RECORD_BYTES => FileWindow::BYTES,
                _ => HEAD_BYTES,
            };
            self.window.move_to(offset, length, end)?;
        }
        let bytes = self.window.held(offset);
        let Some(size) = size_within(bytes, end - offset) else {
            return Ok(None);
        };
        self.latest_size = size;
        Ok(Some((size, &bytes[..size.min(bytes.len())])))
    }

    /// The record at `offset`. It is `None` if no whole record lies between there and `end`.
    #[inline(always)]
    pub fn whole(&mut self, offset: u64, end: u64) -> Result<Option<&[u8]>> {
        let held = self.window.held(offset);
        if size_within(held, held.len() as u64).is_none() {
            self.block(offset, end)?;
        }
        let bytes = self.window.held(offset);
        Ok(size_within(bytes, end - offset).and_then(|size| bytes.get(..size)))
    }
}

/// The size of the record that `bytes` start with, if its header is possible and it fits in `room`.
#[inline(always)]
fn size_within(bytes: &[u8], room: u64) -> Option<usize> {
    let (kind, _, size) = PerfRecord::header(bytes)?;
    (size >= 8 && size as u64 <= room && (1..=0xffff).contains(&kind)).then_some(size)
}

/// The first offset in `block` at which records seem to start.
pub fn guess_start(block: &[u8]) -> Option<usize> {
    /// Stack copies can hold anything, but hardly this many headers that lead to one another.
    const HEADERS_TO_CHECK: usize = 8;
    let leads_on = |&start: &usize| {
        let mut at = start;
        for _ in 0..HEADERS_TO_CHECK {
            match block.get(at..).and_then(PerfRecord::header) {
                Some((1..128, _, size @ 8..)) if size % 8 == 0 => at += size,
                Some(_) => return false,
                None => break,
            }
        }
        true
    };
    (0..block.len()).step_by(8).find(leads_on)
}
