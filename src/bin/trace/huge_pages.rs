//! The command's allocator: the system's, but with huge pages for large blocks.
//!
//! Reports on large recordings fill tables of tens of megabytes and read them at random. With 4 KiB
//! pages, a quarter of the time goes to page faults and to misses of the TLB. But a huge page can
//! also cost several times more than the small ones it stands for: where the kernel must compact
//! memory first, and in a virtual machine that has handed its free ones back to the host. So they
//! are used only for as long as they have been quicker on the whole.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::memory_limit::checked;

const HUGE_PAGE: usize = 2 << 20;
/// From this size on, a block gets a mapping of its own, which grows without being copied and
/// leaves no hole behind.
const LARGE_BLOCK: usize = 256 << 10;
/// About what the faults of a huge page's 512 small pages would take.
const SMALL_FAULTS_MICROSECONDS: i64 = 1200;

/// The time that the huge pages that were timed have saved. It starts with enough for a few slow
/// ones, since a thread may be preempted in a fault. Once it is negative, none is timed again.
static SAVED_MICROSECONDS: AtomicI64 = AtomicI64::new(3 * SMALL_FAULTS_MICROSECONDS);

/// The global allocator. It maps large blocks itself, and passes the others to the system's.
pub struct HugePages;

/// The length of the mapping for a block, if it is large enough to get one.
fn mapped_length(size: usize, layout: Layout) -> Option<usize> {
    // One fault for a huge page takes less time than the 256 faults for 1 MiB of small pages.
    let step = if size >= HUGE_PAGE / 2 {
        HUGE_PAGE
    } else {
        LARGE_BLOCK / 4
    };
    (size >= LARGE_BLOCK && layout.align() <= 4096).then(|| size.next_multiple_of(step))
}

/// Chooses the size of pages for a mapping, of which the part from `fresh` on has not been touched.
/// Returns `address`.
///
/// # Safety
///
/// `address` is null, or what `mmap` or `mremap` just gave for `length` writable bytes.
unsafe fn advise(address: *mut u8, length: usize, fresh: usize) -> *mut u8 {
    if address.is_null() || length < HUGE_PAGE {
        return address;
    }
    // SAFETY: advice does not change contents, and the byte written is in the mapping and was zero
    // already.
    unsafe {
        if fresh < length && SAVED_MICROSECONDS.load(Relaxed) >= 0 {
            libc::madvise(address.cast(), length, libc::MADV_HUGEPAGE);
            let start = Instant::now();
            // Below the first huge page, a block that has grown has small ones already.
            address
                .add(fresh.next_multiple_of(HUGE_PAGE).min(length - 1))
                .write_volatile(0);
            let taken = start.elapsed().as_micros() as i64;
            SAVED_MICROSECONDS.fetch_add(SMALL_FAULTS_MICROSECONDS - taken, Relaxed);
        }
        if SAVED_MICROSECONDS.load(Relaxed) < 0 {
            libc::madvise(address.cast(), length, libc::MADV_NOHUGEPAGE);
        }
    }
    address
}

/// Maps `length` bytes of zeroed memory, with no advice. Returns null if that fails.
fn map_small_pages(length: usize) -> *mut u8 {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new anonymous mapping touches no existing memory.
    null_if_failed(unsafe { libc::mmap(std::ptr::null_mut(), length, access, kind, -1, 0) })
}

/// Maps `length` bytes of zeroed memory, in huge pages if those pay. Returns null if that fails.
fn map(length: usize) -> *mut u8 {
    // SAFETY: the mapping is new, and has that length.
    unsafe { advise(map_small_pages(length), length, 0) }
}

fn null_if_failed(address: *mut libc::c_void) -> *mut u8 {
    match address {
        libc::MAP_FAILED => std::ptr::null_mut(),
        _ => address.cast(),
    }
}

// SAFETY: a block's layout alone decides whether it is a mapping or the system's, so each is freed
// as it was made. Mappings are aligned to a page, which is all that their layouts ask.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        let block = mapped_length(layout.size(), layout)
            .map_or_else(|| unsafe { System.alloc(layout) }, map);
        checked(block, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let block = match mapped_length(layout.size(), layout) {
            // SAFETY: the caller's promises are passed on.
            None => unsafe { System.alloc_zeroed(layout) },
            // A zeroed block is often a table that stays nearly empty.
            Some(length) if layout.size() < HUGE_PAGE => map_small_pages(length),
            Some(length) => map(length),
        };
        checked(block, layout.size())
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
        // SAFETY: as for `dealloc`. The caller promises that `size` makes a valid layout, and a new
        // block is only written to, and the old one only freed, if there is a new one.
        let resized = unsafe {
            match (
                mapped_length(layout.size(), layout),
                mapped_length(size, layout),
            ) {
                (None, None) => System.realloc(block, layout, size),
                (Some(old), Some(new)) => advise(
                    null_if_failed(libc::mremap(block.cast(), old, new, libc::MREMAP_MAYMOVE)),
                    new,
                    old,
                ),
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        };
        checked(resized, size)
    }
}
