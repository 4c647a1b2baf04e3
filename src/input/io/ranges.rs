//! Reads a file in ranges, on any number of threads that each have tables of their own.

use std::fs::File;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;

use super::origin::read_again;
use crate::diagnostics::Result;

/// How much of `file` belongs to the input, which is `pinned` if it may have grown since.
pub fn length_of(file: &File, pinned: Option<u64>) -> Option<u64> {
    pinned.or_else(|| Some(file.metadata().ok()?.len()))
}

/// How much of `data_bytes` a thread takes at a time. It does not depend on the number of threads,
/// so neither does anything that a reader makes of the ranges.
pub fn range_bytes(data_bytes: u64) -> u64 {
    /// Enough for 32 threads to end at about the same time.
    const MAX_RANGES: u64 = 256;
    (data_bytes / MAX_RANGES).next_multiple_of(8).max(1 << 20)
}

/// The indexes of the ranges that no worker has taken yet.
pub struct RangeQueue {
    next: AtomicUsize,
    count: usize,
}

impl RangeQueue {
    /// Takes the next range. Each worker gets its ranges in the order of the file.
    pub fn take(&self) -> Option<usize> {
        Some(self.next.fetch_add(1, Relaxed)).filter(|&index| index < self.count)
    }
}

/// Runs `work` on each thread that `count` ranges can keep busy, and merges the results in pairs.
pub fn share_out<T: Send>(
    count: usize,
    work: impl Fn(&RangeQueue) -> T + Sync,
    merge: impl Fn(T, T) -> T + Sync,
) -> T {
    let queue = RangeQueue {
        next: AtomicUsize::new(0),
        count,
    };
    // A worker's tables cost about as much to fill as one range does to read.
    let workers = match count / 2 {
        0 | 1 => 0,
        most => most.min(rayon::current_num_threads()),
    };
    (0..workers)
        .into_par_iter()
        .with_max_len(1)
        .map(|_| work(&queue))
        .reduce_with(&merge)
        .unwrap_or_else(|| work(&queue))
}

/// A window on any part of a file.
pub struct FileWindow<'a> {
    file: &'a File,
    buffer: Vec<u8>,
    /// Where in the file the buffer starts.
    offset: u64,
    /// How much of the buffer holds bytes of the file.
    length: usize,
}

impl<'a> FileWindow<'a> {
    /// The most that it holds: little enough to stay in the CPU's cache beside a worker's tables.
    pub const BYTES: usize = 128 << 10;

    pub fn new(file: &'a File) -> Self {
        Self {
            file,
            buffer: vec![0; Self::BYTES],
            offset: 0,
            length: 0,
        }
    }

    /// The bytes from `offset` on that the window holds.
    #[inline(always)]
    pub fn held(&self, offset: u64) -> &[u8] {
        let at = offset.wrapping_sub(self.offset).min(self.length as u64);
        &self.buffer[at as usize..self.length]
    }

    /// Moves the window to the `length` bytes at `offset`, or to those before `end` if they are
    /// fewer. Only the bytes that it does not hold yet are read.
    #[inline(never)]
    pub fn move_to(&mut self, offset: u64, length: usize, end: u64) -> Result<&[u8]> {
        let length = end.saturating_sub(offset).min(length as u64) as usize;
        let at = self.length - self.held(offset).len();
        let kept = length.min(self.length - at);
        self.buffer.copy_within(at..at + kept, 0);
        (self.offset, self.length) = (offset, 0);
        let rest = &mut self.buffer[kept..length];
        read_again(self.file, offset + kept as u64, rest)?;
        self.length = length;
        Ok(&self.buffer[..length])
    }
}
