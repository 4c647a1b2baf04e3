//! What the library knows of the process that it is in.
//!
//! A preloaded library finds this out as it starts. One that is *injected*, into a running or a
//! static program, runs no start-up code and is unknown to the loader. The recorder then writes all
//! of it from outside, while the process is stopped.

use core::sync::atomic::{AtomicU64, AtomicUsize};

/// How many entries [`LibraryState::objects`] has.
pub const MAX_OBJECTS: usize = 512;

#[repr(C)]
pub struct LibraryState {
    /// The address of the ring, or 0 while nothing is recorded.
    pub ring: AtomicUsize,
    /// The ring's interval, as it was when the ring was mapped.
    pub interval: AtomicU64,
    /// The writer number of this process, or of its nearest ancestor that has one.
    pub latest_number: AtomicU64,
    pub end_of_main_stack: AtomicU64,
    /// `_dl_find_object`, which glibc has had since 2.35, or 0. It takes no lock.
    pub find_object: AtomicUsize,
    /// glibc's own `dl_iterate_phdr`. It is 0 in an injected library, whose hooks also run while
    /// the allocator holds its lock, and so must not take the loader's.
    pub iterate_objects: AtomicUsize,
    /// Not 0 if the threads' control blocks are musl's.
    pub is_musl: AtomicU64,
    /// Not 0 if the recorder needs no word of what the allocators map, because the only one is
    /// glibc's.
    pub has_only_glibc: AtomicU64,
    /// The address of the [table of threads](thread_table), or 0 if the library was preloaded and
    /// so has thread-local storage.
    pub threads: AtomicUsize,
    /// The [`PROCESS_FUNCTIONS`] as they are without their hooks, each 0 if it is not hooked.
    pub originals: [AtomicUsize; PROCESS_FUNCTIONS.len()],
    /// The objects that are not looked up through the loader, up to the first entry of zeros. Each
    /// has its first address, the one after its last, and that of its `.eh_frame_hdr`. If it may be
    /// unloaded, it then has the second and third 32-bit words of that header, to know it by.
    pub objects: [[AtomicUsize; 4]; MAX_OBJECTS],
}

/// The functions of the C library, besides its allocator's, that an injected library hooks. It
/// exports a function of each name.
pub const PROCESS_FUNCTIONS: [&str; 9] = [
    "mmap", "munmap", "mremap", "dlclose", "prctl", "syscall", "exit", "_Exit", "fork",
];

/// An injected library has no thread-local storage. It keeps each thread's state in a hash table,
/// by the address of the thread's control block.
pub mod thread_table {
    pub const ENTRIES: usize = 1 << 14;
    /// An entry starts with the address of the control block, or with 0 while it is free.
    pub const ENTRY_BYTES: usize = 128;
    pub const BYTES: usize = ENTRIES * ENTRY_BYTES;
    /// Where an entry has its [`ResizeState`](super::super::ResizeState).
    pub const RESIZE_OFFSET: usize = 16;

    /// The offset of the entry that a thread tries first.
    #[inline(always)]
    pub fn first_offset(control_block: u64) -> usize {
        let hash = control_block.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (hash >> (64 - ENTRIES.ilog2())) as usize * ENTRY_BYTES
    }

    /// The offsets of the entries that a thread may have, in the order in which it tries them.
    pub fn offsets(control_block: u64) -> impl Iterator<Item = usize> {
        let first = first_offset(control_block);
        (0..16).map(move |step| (first + step * ENTRY_BYTES) % BYTES)
    }
}
