//! The buffer that the kernel writes one CPU's records into.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use crate::record::linux::procfs::page_bytes;

/// A page of control fields, and then the records.
pub struct PerfRing {
    /// A dummy event that owns the buffer, so that it lasts however the recorded threads come and
    /// go.
    owner: OwnedFd,
    memory: MmapRaw,
    page: usize,
}

impl PerfRing {
    /// Maps a buffer of `bytes`, which is a power of two.
    pub fn map(owner: OwnedFd, bytes: usize) -> std::io::Result<Self> {
        let page = page_bytes();
        let memory = MmapOptions::new()
            .len(page + bytes.max(page))
            .map_raw(owner.as_raw_fd())?;
        Ok(Self {
            owner,
            memory,
            page,
        })
    }

    pub fn owner(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }

    /// The ring's head or tail, by its offset in the control page.
    fn position(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is that of an aligned 64-bit field in the first page, which lives as
        // long as `self`, and which the kernel too only reads and writes whole.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }

    /// Calls `take` with each record that has been written since the last call, and gives its room
    /// back.
    pub fn drain(&self, mut take: impl FnMut(&[u8])) {
        let head = self
            .position(std::mem::offset_of!(perf_event_mmap_page, data_head))
            .load(Ordering::Acquire);
        let tail = self.position(std::mem::offset_of!(perf_event_mmap_page, data_tail));
        let size = self.memory.len() - self.page;
        // The bytes from `at`, as far as `most` and the end of the buffer allow.
        let piece = |at: u64, most: usize| {
            let start = (at % size as u64) as usize;
            let length = most.min((head - at) as usize).min(size - start);
            // SAFETY: the bytes lie inside the mapping, and the kernel leaves those between tail
            // and head alone.
            unsafe {
                std::slice::from_raw_parts(self.memory.as_ptr().add(self.page + start), length)
            }
        };
        let mut at = tail.load(Ordering::Relaxed);
        // Records are aligned, so a header is never split.
        while let &[.., low, high] = piece(at, 8) {
            let length = usize::from(u16::from_ne_bytes([low, high])).max(8);
            let first = piece(at, length);
            if first.len() == length {
                take(first);
            } else {
                take(&[first, piece(at + first.len() as u64, length - first.len())].concat());
            }
            at = head.min(at + length as u64);
            tail.store(at, Ordering::Release);
        }
    }
}
