//! The command's allocator: the system's, but with huge pages for large blocks.
//!
//! Reports on large recordings fill tables of tens of megabytes and read them at random. With 4 KiB pages, a quarter of
//! the time goes to page faults and to misses of the TLB.

use std::alloc::{GlobalAlloc, Layout, System};

const HUGE_PAGE: usize = 2 << 20;

pub struct HugePages;

/// The length of the mapping for a block, if it is large enough to get one.
fn mapped_length(size: usize, layout: Layout) -> Option<usize> {
    (size >= HUGE_PAGE && layout.align() <= 4096).then(|| size.next_multiple_of(HUGE_PAGE))
}

fn or_null(address: *mut libc::c_void) -> *mut u8 {
    if address == libc::MAP_FAILED { std::ptr::null_mut() } else { address.cast() }
}

/// Fresh memory, which is zero.
fn map(length: usize) -> *mut u8 {
    // SAFETY: a new anonymous mapping touches no existing memory, and the advice does not change its contents.
    unsafe {
        let address = libc::mmap(
            std::ptr::null_mut(),
            length,
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
            -1,
            0,
        );
        if address != libc::MAP_FAILED {
            libc::madvise(address, length, libc::MADV_HUGEPAGE);
        }
        or_null(address)
    }
}

// SAFETY: a block's layout alone decides whether it is a mapping or the system's, so each is freed as it was made.
// Mappings are aligned to a page, which is all that their layouts ask.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        mapped_length(layout.size(), layout).map_or_else(|| unsafe { System.alloc(layout) }, map)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        mapped_length(layout.size(), layout).map_or_else(|| unsafe { System.alloc_zeroed(layout) }, map)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `alloc` with this layout, and so is what the layout says.
        unsafe {
            match mapped_length(layout.size(), layout) {
                Some(length) => drop(libc::munmap(block.cast(), length)),
                None => System.dealloc(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as for `dealloc`. The caller promises that `size` makes a valid layout, and a new block is only
        // written to, and the old one only freed, if there is a new one.
        unsafe {
            match (mapped_length(layout.size(), layout), mapped_length(size, layout)) {
                (None, None) => System.realloc(block, layout, size),
                (Some(old), Some(new)) => or_null(libc::mremap(block.cast(), old, new, libc::MREMAP_MAYMOVE)),
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}
