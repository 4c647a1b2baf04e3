//! The buffer that the kernel writes one CPU's records into.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

/// A page of control fields, and then the records.
pub struct Ring {
    memory: MmapRaw,
    page: usize,
}

impl Ring {
    /// Maps a buffer of `bytes`, a power of two, or the largest smaller one that this user may lock in memory.
    pub fn map(event: BorrowedFd<'_>, bytes: usize) -> std::io::Result<Self> {
        // SAFETY: `sysconf` takes no pointers.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        match MmapOptions::new().len(page + bytes.max(page)).map_raw(event.as_raw_fd()) {
            Err(_) if bytes > 64 << 10 => Self::map(event, bytes / 2),
            mapped => mapped.map(|memory| Self { memory, page }),
        }
    }

    fn position(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is that of an aligned 64-bit field in the first page, which lives as long as `self`, and
        // which the kernel too only reads and writes whole.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }

    /// Appends the records that have been written since the last call, and gives their room back.
    pub fn drain(&mut self, into: &mut Vec<u8>) {
        let head = self.position(std::mem::offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
        let tail = self.position(std::mem::offset_of!(perf_event_mmap_page, data_tail));
        let size = self.memory.len() - self.page;
        let mut at = tail.load(Ordering::Relaxed);
        while at < head {
            let start = at as usize % size;
            let length = ((head - at) as usize).min(size - start);
            // SAFETY: the bytes lie inside the mapping, and the kernel leaves those between tail and head alone.
            into.extend_from_slice(unsafe {
                std::slice::from_raw_parts(self.memory.as_ptr().add(self.page + start), length)
            });
            at += length as u64;
        }
        tail.store(head, Ordering::Release);
    }
}
