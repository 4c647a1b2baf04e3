//! The functions that the program would have called without us.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_char, c_int, c_long};
use core::mem::MaybeUninit;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crate::{Block, operators, system, thread};

#[link(name = "dl")]
unsafe extern "C" {
    fn dlsym(library: Block, name: *const c_char) -> Block;
    fn dlopen(name: *const c_char, flags: c_int) -> Block;
    fn dladdr(address: Block, about: *mut [usize; 4]) -> c_int;
    safe fn dlerror() -> *const c_char;
    safe fn __errno_location() -> *mut c_int;
    fn syscall(number: c_long, ...) -> c_long;
}

pub struct Next {
    pub malloc: unsafe extern "C" fn(usize) -> Block,
    pub calloc: unsafe extern "C" fn(usize, usize) -> Block,
    pub realloc: unsafe extern "C" fn(Block, usize) -> Block,
    pub free: unsafe extern "C" fn(Block),
    pub posix_memalign: unsafe extern "C" fn(*mut Block, usize, usize) -> c_int,
    pub aligned_alloc: unsafe extern "C" fn(usize, usize) -> Block,
    pub memalign: unsafe extern "C" fn(usize, usize) -> Block,
    /// Only if it is the allocator's own.
    pub usable_size: Option<unsafe extern "C" fn(Block) -> usize>,
    pub dlclose: unsafe extern "C" fn(Block) -> c_int,
    /// glibc has had it since 2.35.
    pub find_object: Option<unsafe extern "C" fn(usize, *mut [usize; 12]) -> c_int>,
    mmap: unsafe extern "C" fn(Block, usize, c_int, c_int, c_int, i64) -> Block,
    munmap: unsafe extern "C" fn(Block, usize) -> c_int,
    mremap: unsafe extern "C" fn(Block, usize, usize, c_int, ...) -> Block,
}

struct Shared<T>(UnsafeCell<T>);

// SAFETY: each static says who may write to it.
unsafe impl<T> Sync for Shared<T> {}

/// Written by the one thread that sets `IS_CLAIMED`, before it sets `IS_READY`.
static NEXT: Shared<MaybeUninit<Next>> = Shared(UnsafeCell::new(MaybeUninit::uninit()));
static IS_CLAIMED: AtomicBool = AtomicBool::new(false);
static IS_READY: AtomicBool = AtomicBool::new(false);

/// `None` while this very thread is looking the functions up, which can itself allocate.
#[inline(always)]
pub fn get() -> Option<&'static Next> {
    // SAFETY: once it is ready, nothing writes to it.
    (IS_READY.load(Ordering::Acquire) || start()).then(|| unsafe { (*NEXT.0.get()).assume_init_ref() })
}

#[cold]
fn start() -> bool {
    if thread::current().is_starting.get() {
        return false;
    }
    if !IS_CLAIMED.swap(true, Ordering::AcqRel) {
        // SAFETY: we hold the claim.
        quietly(|| unsafe { NEXT.0.get().write(MaybeUninit::new(look_up())) });
        IS_READY.store(true, Ordering::Release);
    }
    while !IS_READY.load(Ordering::Acquire) {
        system::nap();
    }
    true
}

/// Runs a look-up that leaves no trace in `errno` or `dlerror`.
fn quietly(look: impl FnOnce()) {
    let thread = thread::current();
    // SAFETY: that is this thread's `errno`.
    let errno = unsafe { __errno_location().read() };
    thread.is_starting.set(true);
    look();
    // The second call frees the message.
    dlerror();
    dlerror();
    thread.is_starting.set(false);
    // SAFETY: as above.
    unsafe { __errno_location().write(errno) };
}

/// The next definition of `name` after ours, or null.
pub fn address_of(name: &CStr) -> Block {
    const NEXT_LIBRARY: Block = -1isize as Block;
    // SAFETY: the name is a C string.
    unsafe { dlsym(NEXT_LIBRARY, name.as_ptr()) }
}

/// The same, but also in a C++ library that was opened for one plug-in alone.
pub fn address_in_any_runtime(name: &CStr) -> Block {
    const LAZY_IF_LOADED: c_int = 1 | 4;
    // SAFETY: the names are C strings, and with that flag nothing is loaded.
    let inside = |runtime: &CStr| unsafe {
        let library = dlopen(runtime.as_ptr(), LAZY_IF_LOADED);
        if library.is_null() { library } else { dlsym(library, name.as_ptr()) }
    };
    let found = [address_of(name), inside(c"libstdc++.so.6"), inside(c"libc++.so.1")];
    found.into_iter().find(|address| !address.is_null()).unwrap_or(null_mut())
}

fn library_of(name: &CStr) -> Option<usize> {
    let mut about = [0; 4];
    // SAFETY: the call writes four pointers, of which the second is where the library starts.
    (unsafe { dladdr(address_of(name), &raw mut about) } != 0).then_some(about[1])
}

fn look_up() -> Next {
    /// `F` is the type of the function `name`, or an option of that.
    unsafe fn function<F>(name: &CStr) -> F {
        // SAFETY: both are the size of a pointer.
        unsafe { core::mem::transmute_copy(&address_of(name)) }
    }
    let allocator = library_of(c"malloc");
    if library_of(c"_Znwm").is_some_and(|library| Some(library) != allocator) {
        operators::pass_on();
    }
    // SAFETY: these are their types in C, and glibc has all that are not optional.
    unsafe {
        Next {
            malloc: function(c"malloc"),
            calloc: function(c"calloc"),
            realloc: function(c"realloc"),
            free: function(c"free"),
            posix_memalign: function(c"posix_memalign"),
            aligned_alloc: function(c"aligned_alloc"),
            memalign: function(c"memalign"),
            usable_size: if library_of(c"malloc_usable_size") == allocator {
                function(c"malloc_usable_size")
            } else {
                None
            },
            dlclose: function(c"dlclose"),
            find_object: function(c"_dl_find_object"),
            mmap: function(c"mmap"),
            munmap: function(c"munmap"),
            mremap: function(c"mremap"),
        }
    }
}

pub unsafe fn mmap(place: Block, length: usize, protection: c_int, flags: c_int, file: c_int, offset: i64) -> Block {
    // SAFETY: the caller's arguments.
    unsafe {
        match get() {
            Some(next) => (next.mmap)(place, length, protection, flags, file, offset),
            None => syscall(system::MMAP as c_long, place, length, protection, flags, file, offset) as Block,
        }
    }
}

pub unsafe fn munmap(place: Block, length: usize) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe {
        match get() {
            Some(next) => (next.munmap)(place, length),
            None => syscall(system::MUNMAP as c_long, place, length) as c_int,
        }
    }
}

pub unsafe fn mremap(old: Block, old_length: usize, length: usize, flags: c_int, place: Block) -> Block {
    // SAFETY: the caller's arguments.
    unsafe {
        match get() {
            Some(next) => (next.mremap)(old, old_length, length, flags, place),
            None => syscall(system::MREMAP as c_long, old, old_length, length, flags, place) as Block,
        }
    }
}

const EARLY_BYTES: usize = 32 << 10;

/// What is allocated during the look-up comes from here, and is never used again. Each block is its holder's to write.
static EARLY: Shared<[u8; EARLY_BYTES]> = Shared(UnsafeCell::new([0; EARLY_BYTES]));
static EARLY_USED: AtomicUsize = AtomicUsize::new(0);

#[cold]
pub fn early_block(size: usize, alignment: usize) -> Block {
    let alignment = alignment.clamp(16, EARLY_BYTES);
    let room = size.min(EARLY_BYTES) + alignment;
    let start = EARLY_USED.fetch_add(room, Ordering::Relaxed);
    if start + room > EARLY_BYTES {
        return null_mut();
    }
    (EARLY.0.get() as usize + start).next_multiple_of(alignment) as Block
}

#[inline(always)]
pub fn is_early(block: Block) -> bool {
    (block as usize).wrapping_sub(EARLY.0.get() as usize) < EARLY_BYTES
}

/// Copies an early block, and perhaps its neighbours, to `to`, which is null or has room for `size` bytes.
pub unsafe fn copy_early(block: Block, to: Block, size: usize) {
    let left = EARLY.0.get() as usize + EARLY_BYTES - block as usize;
    if !to.is_null() {
        // SAFETY: that many bytes lie in both.
        unsafe { to.cast::<u8>().copy_from(block.cast(), size.min(left)) };
    }
}
