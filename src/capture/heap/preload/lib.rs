//! The library that `trace record --heap` preloads into a program, on x86-64 Linux with glibc. build.rs builds it alone,
//! with no other crate.
//!
//! It stands in for the allocator's functions, passes each call on, and notes it in a ring that the recorder reads. It
//! takes no lock, allocates nothing, and makes its system calls directly, so that `errno` stays as it was.
//!
//! Each exported function is as safe to call as the C function of its name.
#![no_std]
#![allow(clippy::missing_safety_doc, reason = "see above")]

mod frames;
mod next;
mod operators;
#[allow(dead_code, reason = "part of it is the recorder's")]
#[path = "../protocol.rs"]
mod protocol;
mod record;
mod ring;
mod system;
mod thread;
mod unwind;

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;

use next::Next;
use protocol::function;
use record::Request;

type Block = *mut c_void;

const PAGE: usize = 4096;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    system::abort()
}

/// Even a process that never allocates tells the recorder that the library is there.
#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = {
    extern "C" fn start() {
        next::get();
        ring::connect(thread::current());
    }
    start
};

/// Has `call` make a block with the program's allocator, and records that.
#[inline(always)]
fn allocate(request: Request, call: impl FnOnce(&Next) -> Block) -> Block {
    let Some(next) = next::get() else { return next::early_block(request.size, request.alignment) };
    let thread = thread::current();
    // An allocator may call its own entry points.
    if thread.is_in_allocator.replace(true) {
        return call(next);
    }
    let block = call(next);
    thread.is_in_allocator.set(false);
    if !block.is_null() && thread.passes_sample_point(request.size) {
        record::allocation(thread, next, block, request);
    }
    block
}

/// A free is recorded first, since another thread may get the address as soon as it is done.
#[inline(always)]
unsafe fn release(block: Block) {
    let Some(next) = next::get().filter(|_| !block.is_null() && !next::is_early(block)) else { return };
    record::free(block);
    let thread = thread::current();
    let was_in_allocator = thread.is_in_allocator.replace(true);
    // SAFETY: the caller's block, which is not one of ours.
    unsafe { (next.free)(block) };
    thread.is_in_allocator.set(was_in_allocator);
}

#[inline(always)]
unsafe fn resize(block: Block, size: usize) -> Block {
    let request = Request::new(function::REALLOC, size);
    if next::is_early(block) {
        // SAFETY: any size may be asked for.
        let moved = allocate(request, |next| unsafe { (next.malloc)(size) });
        // SAFETY: the new block has room for `size` bytes.
        unsafe { next::copy_early(block, moved, size) };
        return moved;
    }
    let is_reported = !block.is_null() && record::free(block);
    // SAFETY: the caller's arguments.
    let moved = allocate(request, |next| unsafe { (next.realloc)(block, size) });
    if moved.is_null() && size != 0 && is_reported {
        record::failed_resize(block);
    }
    moved
}

#[unsafe(no_mangle)]
pub extern "C" fn malloc(size: usize) -> Block {
    // SAFETY: any size may be asked for.
    allocate(Request::new(function::MALLOC, size), |next| unsafe { (next.malloc)(size) })
}

#[unsafe(no_mangle)]
pub extern "C" fn calloc(count: usize, size: usize) -> Block {
    // SAFETY: any size may be asked for.
    allocate(Request::new(function::CALLOC, count.saturating_mul(size)), |next| unsafe { (next.calloc)(count, size) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn realloc(block: Block, size: usize) -> Block {
    // SAFETY: the caller's arguments.
    unsafe { resize(block, size) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn reallocarray(block: Block, count: usize, size: usize) -> Block {
    // SAFETY: the caller's block. A product that overflows becomes a size that the allocator refuses.
    unsafe { resize(block, count.saturating_mul(size)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn free(block: Block) {
    // SAFETY: the caller's block.
    unsafe { release(block) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn free_sized(block: Block, _size: usize) {
    // SAFETY: the caller's block.
    unsafe { release(block) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn free_aligned_sized(block: Block, _alignment: usize, _size: usize) {
    // SAFETY: the caller's block.
    unsafe { release(block) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn posix_memalign(out: *mut Block, alignment: usize, size: usize) -> c_int {
    let mut status = 0;
    let block = allocate(Request::aligned(size, alignment), |next| {
        let mut block = null_mut();
        // SAFETY: the call writes one pointer.
        status = unsafe { (next.posix_memalign)(&raw mut block, alignment, size) };
        block
    });
    if status == 0 {
        // SAFETY: the caller gave room for a pointer.
        unsafe { out.write(block) };
    }
    status
}

#[unsafe(no_mangle)]
pub extern "C" fn aligned_alloc(alignment: usize, size: usize) -> Block {
    // SAFETY: the allocator checks both numbers.
    allocate(Request::aligned(size, alignment), |next| unsafe { (next.aligned_alloc)(alignment, size) })
}

#[unsafe(no_mangle)]
pub extern "C" fn memalign(alignment: usize, size: usize) -> Block {
    // SAFETY: the allocator checks both numbers.
    allocate(Request::aligned(size, alignment), |next| unsafe { (next.memalign)(alignment, size) })
}

#[unsafe(no_mangle)]
pub extern "C" fn valloc(size: usize) -> Block {
    // SAFETY: any size may be asked for.
    allocate(Request::aligned(size, PAGE), |next| unsafe { (next.memalign)(PAGE, size) })
}

#[unsafe(no_mangle)]
pub extern "C" fn pvalloc(size: usize) -> Block {
    let pages = size.checked_next_multiple_of(PAGE).unwrap_or(usize::MAX);
    // SAFETY: any size may be asked for.
    allocate(Request::aligned(size, PAGE), |next| unsafe { (next.memalign)(PAGE, pages) })
}

#[inline(always)]
unsafe fn map(place: Block, length: usize, protection: c_int, flags: c_int, file: c_int, offset: i64) -> Block {
    const FIXED: c_int = 0x10;
    const ANONYMOUS: c_int = 0x20;
    const POPULATE_OR_LOCKED: c_int = 0x8000 | 0x2000;
    // SAFETY: the caller's arguments.
    let mapped = unsafe { next::mmap(place, length, protection, flags, file, offset) };
    match flags {
        _ if mapped as isize == -1 => {}
        _ if flags & ANONYMOUS != 0 => record::mapping(mapped, length, flags & POPULATE_OR_LOCKED != 0),
        _ if flags & FIXED != 0 => record::unmapping(mapped, length),
        _ => {}
    }
    mapped
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mmap(
    at: Block,
    length: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> Block {
    // SAFETY: the caller's arguments.
    unsafe { map(at, length, access, flags, file, offset) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mmap64(
    at: Block,
    size: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> Block {
    // SAFETY: the caller's arguments.
    unsafe { map(at, size, access, flags, file, offset) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn munmap(place: Block, length: usize) -> c_int {
    if (place as usize).is_multiple_of(PAGE) {
        record::unmapping(place, length);
    }
    // SAFETY: the caller's arguments.
    unsafe { next::munmap(place, length) }
}

/// In C its last argument is optional, which on this processor makes no difference to where it is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mremap(old: Block, old_length: usize, length: usize, flags: c_int, place: Block) -> Block {
    // SAFETY: the caller's arguments.
    let moved = unsafe { next::mremap(old, old_length, length, flags, place) };
    if moved as isize != -1 {
        record::remapping(old, old_length, moved, length);
    }
    moved
}

/// Another library may come to lie where this one was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dlclose(library: Block) -> c_int {
    // SAFETY: the caller's handle.
    let status = next::get().map_or(-1, |next| unsafe { (next.dlclose)(library) });
    unwind::forget_code();
    status
}
