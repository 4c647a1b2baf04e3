//! The hooks on the allocators' functions.
//!
//! A program can have several allocators at once: glibc's, one that it links or preloads, and a
//! wrapper around that. Each library that defines `malloc` gets a set of hooks of its own, so every
//! call still goes where it would have gone.

use core::ffi::c_int;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering, compiler_fence};

use crate::exports::{Decision, ExportedFunction, SavedCall, through_trampoline};
use crate::objects::{self, LinkMap};
use crate::protocol::function;
use crate::record::{self, AllocationRequest};
use crate::thread::{self, ThreadLocals};
use crate::unwind::{self, NestedCaller};
use crate::{BlockPointer, PAGE};

/// How many allocator libraries can be hooked. Each needs its own copy of every hook.
pub const MAX_ALLOCATORS: usize = 4;

/// Defines `AllocatorFunction` from a list of symbol names, each with the hook that serves it.
macro_rules! functions {
    ($($name:ident: $hook:ident $(::<$flag:literal>)?,)*) => {
        #[derive(Clone, Copy)]
        #[allow(non_camel_case_types, reason = "these are the names of C's functions, and C++'s \
         mangled ones")]
        pub enum AllocatorFunction { $($name),* }

        impl AllocatorFunction {
            pub const ALL: [Self; [$(AllocatorFunction::$name),*].len()] = [$(Self::$name),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name)),* }
            }

            fn hook<const A: usize>(self) -> usize {
                match self {
                    $(Self::$name => $hook::<A, { AllocatorFunction::$name as usize } $(, $flag)?>
                        as *const () as usize),*
                }
            }
        }
    };
}

// Only the first nine are exported. glibc and the C++ libraries define the rest in terms of those,
// where we see them, and where a program's own `malloc` gets them too. An allocator that defines
// them itself has them redirected.
functions! {
    malloc: malloc,
    calloc: calloc,
    realloc: realloc,
    free: free,
    posix_memalign: posix_memalign,
    aligned_alloc: memalign,
    memalign: memalign,
    valloc: valloc,
    pvalloc: valloc,
    reallocarray: reallocarray,
    cfree: free,
    free_sized: free,
    free_aligned_sized: free,
    _Znwm: new::<false>,
    _Znam: new::<false>,
    _ZnwmRKSt9nothrow_t: new::<false>,
    _ZnamRKSt9nothrow_t: new::<false>,
    _ZnwmSt11align_val_t: new::<true>,
    _ZnamSt11align_val_t: new::<true>,
    _ZnwmSt11align_val_tRKSt9nothrow_t: new::<true>,
    _ZnamSt11align_val_tRKSt9nothrow_t: new::<true>,
    _ZdlPv: delete,
    _ZdaPv: delete,
    _ZdlPvm: delete,
    _ZdaPvm: delete,
    _ZdlPvRKSt9nothrow_t: delete,
    _ZdaPvRKSt9nothrow_t: delete,
    _ZdlPvSt11align_val_t: delete,
    _ZdaPvSt11align_val_t: delete,
    _ZdlPvmSt11align_val_t: delete,
    _ZdaPvmSt11align_val_t: delete,
    _ZdlPvSt11align_val_tRKSt9nothrow_t: delete,
    _ZdaPvSt11align_val_tRKSt9nothrow_t: delete,
}

impl AllocatorFunction {
    /// Our exported function of the same name, if there is one.
    fn export(self) -> Option<ExportedFunction> {
        ExportedFunction::ALL
            .into_iter()
            .find(|export| export.name() == self.name())
    }
}

/// A library that defines `malloc`.
pub struct Allocator {
    /// The address of its own definition of each function, or 0. The index is an
    /// [`AllocatorFunction`].
    functions: [AtomicUsize; AllocatorFunction::ALL.len()],
    /// Its `malloc_usable_size`, or 0.
    usable_size: AtomicUsize,
    /// Its first address, and the one after its last.
    extent: [AtomicUsize; 2],
}

/// The hooked allocators, in the order of [`libraries`].
static ALLOCATORS: [Allocator; MAX_ALLOCATORS] = [const {
    Allocator {
        functions: [const { AtomicUsize::new(0) }; _],
        usable_size: AtomicUsize::new(0),
        extent: [const { AtomicUsize::new(0) }; 2],
    }
}; _];

/// The libraries that define `malloc`. An executable that does is not among them: it calls its own
/// directly, and to see only the calls from other libraries would make leaks of the blocks that it
/// frees.
pub fn libraries() -> impl Iterator<Item = &'static LinkMap> {
    objects::all()
        .skip(1)
        .filter(|object| !object.is_this_library() && object.symbol("malloc").is_some())
}

/// Notes each allocator's functions, and sends the exports to the hooks.
pub fn install(c_library: &LinkMap) {
    for (index, (library, allocator)) in libraries().zip(&ALLOCATORS).enumerate() {
        allocator.usable_size.store(
            library.address_of("malloc_usable_size").unwrap_or(0),
            Ordering::Relaxed,
        );
        let range = library.range();
        allocator.extent[0].store(range.start, Ordering::Relaxed);
        allocator.extent[1].store(range.end, Ordering::Relaxed);
        let is_later = objects::later_objects().any(|object| object.is(library));
        let has_more = !library.is(c_library) && library.symbol("free").is_some();
        for function in AllocatorFunction::ALL {
            let export = function.export();
            let real = library
                .address_of(function.name())
                .filter(|_| export.is_some() || has_more);
            allocator.functions[function as usize].store(real.unwrap_or(0), Ordering::Relaxed);
            if let Some(export) = export.filter(|export| is_later && real == Some(export.next())) {
                export.send_to(hook(index, function));
            }
        }
    }
}

/// The address of the hook for `function` of the allocator with this index.
fn hook(allocator: usize, function: AllocatorFunction) -> usize {
    let hooks: [fn(AllocatorFunction) -> usize; MAX_ALLOCATORS] = [
        AllocatorFunction::hook::<0>,
        AllocatorFunction::hook::<1>,
        AllocatorFunction::hook::<2>,
        AllocatorFunction::hook::<3>,
    ];
    hooks[allocator](function)
}

/// A function of an allocator, and what is to be called in its place.
pub struct Redirection {
    pub real: usize,
    pub hook: usize,
    /// Whether our export leads to it, so that ordinary callers have the hook already.
    pub is_exported: bool,
}

/// How to redirect `function` of the allocator with this index, or `None` if we hook no such
/// function in it.
pub fn redirection(allocator: usize, function: AllocatorFunction) -> Option<Redirection> {
    let real =
        Some(ALLOCATORS.get(allocator)?.functions[function as usize].load(Ordering::Relaxed))
            .filter(|&real| real != 0)?;
    // Use the export's address where there is one, since code may look a function up in two ways
    // and compare the addresses.
    let export = function.export().filter(|export| export.next() == real);
    let hook = export.map_or_else(|| hook(allocator, function), ExportedFunction::address);
    Some(Redirection {
        real,
        hook,
        is_exported: export.is_some(),
    })
}

/// Whether `address` is in the code of an allocator.
pub fn has_code_at(address: usize) -> bool {
    let range = |allocator: &Allocator| {
        allocator
            .extent
            .each_ref()
            .map(|end| end.load(Ordering::Relaxed))
    };
    ALLOCATORS
        .iter()
        .map(range)
        .any(|[start, end]| (start..end).contains(&address))
}

impl Allocator {
    /// Calls one of its functions.
    ///
    /// # Safety
    ///
    /// It defines the function, and these are arguments that the function may be called with.
    #[inline(always)]
    unsafe fn call(
        &self,
        function: usize,
        first: usize,
        second: usize,
        third: usize,
    ) -> BlockPointer {
        type Signature = unsafe extern "C" fn(usize, usize, usize) -> BlockPointer;
        // SAFETY: each takes at most three words, ignores any further ones, and does not throw.
        unsafe {
            core::mem::transmute::<usize, Signature>(
                self.functions[function].load(Ordering::Relaxed),
            )(first, second, third)
        }
    }

    /// The usable size of a block, or 0 if the allocator does not say.
    ///
    /// # Safety
    ///
    /// The block is this allocator's, and live.
    #[inline(always)]
    pub unsafe fn usable_size(&self, thread: &ThreadLocals, block: BlockPointer) -> usize {
        type Signature = Option<unsafe extern "C" fn(BlockPointer) -> usize>;
        // SAFETY: the address is 0, or that of a function of this type.
        let function = unsafe {
            core::mem::transmute::<usize, Signature>(self.usable_size.load(Ordering::Relaxed))
        };
        // tcmalloc allocates the first time that it is asked.
        function.map_or(0, |usable_size| {
            // SAFETY: the block is this allocator's and live, as the caller promised.
            inside_allocator(thread, || unsafe { usable_size(block) })
        })
    }
}

/// Runs `call`, which enters an allocator. Meanwhile the thread is marked, so that the allocator's
/// own calls to hooked functions can be recognised.
#[inline(always)]
fn inside_allocator<T>(thread: &ThreadLocals, call: impl FnOnce() -> T) -> T {
    let outer = thread.hook_frame.replace(unwind::stack_pointer());
    let result = call();
    thread.hook_frame.set(outer);
    result
}

/// Whether an allocator is calling its own entry points, or another allocator's, for a call that is
/// being recorded.
#[inline(always)]
pub fn is_nested(thread: &ThreadLocals) -> bool {
    #[cold]
    #[inline(never)]
    fn check_by_unwinding(thread: &ThreadLocals, own_frame: u64) -> bool {
        match unwind::caller_within(thread.hook_frame.get(), own_frame) {
            NestedCaller::Hook => return true,
            // The handler has interrupted the allocator, and its calls are the program's.
            NestedCaller::SignalHandler => {}
            // A signal handler has left the allocator by `longjmp`, so the mark is stale.
            NestedCaller::Program => thread.hook_frame.set(0),
            NestedCaller::Unknown { last_address } => {
                if !has_code_at(last_address as usize) {
                    record::count_reentered();
                }
                return true;
            }
        }
        false
    }
    thread.hook_frame.get() != 0 && check_by_unwinding(thread, unwind::stack_pointer())
}

/// Runs `call` to allocate a block, and records the block if it is sampled.
///
/// # Safety
///
/// `call` returns null, or a new block of `allocator`.
#[inline(always)]
unsafe fn allocate(
    allocator: &Allocator,
    request: AllocationRequest,
    call: impl FnOnce() -> BlockPointer,
) -> BlockPointer {
    let thread = thread::current();
    if is_nested(thread) {
        return call();
    }
    let block = inside_allocator(thread, call);
    if !block.is_null() && thread.passes_sample_point(request.size) {
        // SAFETY: as the caller promised.
        unsafe { record::allocation(thread, allocator, block, request) };
    }
    block
}

/// Runs `call` to resize `block`, and records that as a free and an allocation.
///
/// # Safety
///
/// `block` is null or a live block of `allocator`, and `call` treats it as `realloc` does.
#[inline(always)]
unsafe fn resize(
    allocator: &Allocator,
    block: BlockPointer,
    size: usize,
    call: impl FnOnce() -> BlockPointer,
) -> BlockPointer {
    let thread = thread::current();
    if is_nested(thread) {
        return call();
    }
    let set = |word: &AtomicU64, value: usize| {
        compiler_fence(Ordering::SeqCst);
        word.store(value as u64, Ordering::Relaxed);
        compiler_fence(Ordering::SeqCst);
    };
    let state = &thread.resize;
    set(&state.bytes, size);
    set(&state.address, block as usize);
    let is_freed = record::free(block, size != 0);
    set(&state.is_moving, 1);
    let moved = inside_allocator(thread, call);
    if !moved.is_null() {
        set(&state.address, moved as usize);
    }
    set(&state.is_moving, 0);
    // SAFETY: the result is a live block of the allocator. Without one, the old block lives on, and
    // is recorded anew.
    unsafe {
        let live = match moved.is_null() {
            false => Some((moved, size)),
            true if is_freed && size != 0 => Some((block, allocator.usable_size(thread, block))),
            true => None,
        };
        if let Some((live, size)) = live.filter(|&(_, size)| thread.passes_sample_point(size)) {
            let request = AllocationRequest::new(function::REALLOC, size);
            record::allocation(thread, allocator, live, request);
        }
    }
    set(&state.address, 0);
    moved
}

// The hooks. `A` is the allocator and `F` the function. Each is as safe to call as the function
// that it stands for, and is only ever installed for one that the allocator defines.

unsafe extern "C" fn malloc<const A: usize, const F: usize>(size: usize) -> BlockPointer {
    let allocator = &ALLOCATORS[A];
    // SAFETY: the program's arguments go unchanged to the function that it called.
    unsafe {
        allocate(
            allocator,
            AllocationRequest::new(function::MALLOC, size),
            || allocator.call(F, size, 0, 0),
        )
    }
}

unsafe extern "C" fn calloc<const A: usize, const F: usize>(
    count: usize,
    size: usize,
) -> BlockPointer {
    let allocator = &ALLOCATORS[A];
    let request = AllocationRequest::new(function::CALLOC, count.saturating_mul(size));
    // SAFETY: the program's arguments go unchanged to the function that it called.
    unsafe { allocate(allocator, request, || allocator.call(F, count, size, 0)) }
}

unsafe extern "C" fn realloc<const A: usize, const F: usize>(
    block: BlockPointer,
    size: usize,
) -> BlockPointer {
    let allocator = &ALLOCATORS[A];
    // SAFETY: the program's arguments go unchanged to the function that it called.
    unsafe {
        resize(allocator, block, size, || {
            allocator.call(F, block as usize, size, 0)
        })
    }
}

unsafe extern "C" fn reallocarray<const A: usize, const F: usize>(
    block: BlockPointer,
    count: usize,
    size: usize,
) -> BlockPointer {
    let allocator = &ALLOCATORS[A];
    // SAFETY: the program's arguments go unchanged to the function that it called.
    unsafe {
        resize(allocator, block, count.saturating_mul(size), || {
            allocator.call(F, block as usize, count, size)
        })
    }
}

/// A free is recorded first, since another thread may get the address as soon as it is done.
unsafe extern "C" fn free<const A: usize, const F: usize>(
    block: BlockPointer,
    second: usize,
    third: usize,
) {
    let thread = thread::current();
    // SAFETY: the program's arguments go unchanged to the function that it called.
    let call = || unsafe { ALLOCATORS[A].call(F, block as usize, second, third) };
    if is_nested(thread) {
        call();
    } else {
        record::free(block, false);
        inside_allocator(thread, call);
    }
}

/// The hook of `new` takes its block from `malloc`, and an allocator may check that such a block
/// goes back through `free`.
unsafe extern "C" fn delete<const A: usize, const F: usize>(
    block: BlockPointer,
    second: usize,
    third: usize,
) {
    // SAFETY: the caller's block. An allocator without a `free` of its own has none of the
    // operators hooked.
    unsafe { free::<A, { AllocatorFunction::free as usize }>(block, second, third) }
}

unsafe extern "C" fn posix_memalign<const A: usize, const F: usize>(
    out: *mut BlockPointer,
    alignment: usize,
    size: usize,
) -> c_int {
    let allocator = &ALLOCATORS[A];
    let mut status = 0;
    // SAFETY: the program's arguments go unchanged to the function that it called. A call that
    // succeeds has written its block to `out`.
    unsafe {
        allocate(
            allocator,
            AllocationRequest::aligned(size, alignment),
            || {
                status = allocator.call(F, out as usize, alignment, size) as c_int;
                if status == 0 { *out } else { null_mut() }
            },
        );
    }
    status
}

unsafe extern "C" fn memalign<const A: usize, const F: usize>(
    alignment: usize,
    size: usize,
) -> BlockPointer {
    let allocator = &ALLOCATORS[A];
    // SAFETY: the program's arguments go unchanged to the function that it called.
    unsafe {
        allocate(
            allocator,
            AllocationRequest::aligned(size, alignment),
            || allocator.call(F, alignment, size, 0),
        )
    }
}

unsafe extern "C" fn valloc<const A: usize, const F: usize>(size: usize) -> BlockPointer {
    let allocator = &ALLOCATORS[A];
    // SAFETY: the program's arguments go unchanged to the function that it called.
    unsafe {
        allocate(allocator, AllocationRequest::aligned(size, PAGE), || {
            allocator.call(F, size, 0, 0)
        })
    }
}

#[unsafe(naked)]
unsafe extern "C" fn new<const A: usize, const F: usize, const IS_ALIGNED: bool>() {
    through_trampoline!(decide_new::<A, F, IS_ALIGNED>)
}

/// The real operator may call the program's new-handler and throw, and no exception may pass
/// through our frames. So the block comes from the allocator's `malloc`, and only when that fails
/// does the call jump to the operator.
unsafe extern "C" fn decide_new<const A: usize, const F: usize, const IS_ALIGNED: bool>(
    call: *const SavedCall,
) -> Decision {
    let allocator = &ALLOCATORS[A];
    let address_of = |function: usize| allocator.functions[function].load(Ordering::Relaxed);
    // SAFETY: the trampoline's call.
    let [size, alignment, ..] = unsafe { (*call).arguments };
    let request = AllocationRequest {
        function: function::NEW,
        size,
        alignment: if IS_ALIGNED { alignment } else { 0 },
    };
    // SAFETY: every allocator has `malloc`, and `memalign` is checked for. Both take any numbers.
    let block = unsafe {
        allocate(allocator, request, || match IS_ALIGNED {
            false => allocator.call(AllocatorFunction::malloc as usize, size.max(1), 0, 0),
            true if address_of(AllocatorFunction::memalign as usize) == 0 => null_mut(),
            true => allocator.call(
                AllocatorFunction::memalign as usize,
                alignment,
                size.max(1),
                0,
            ),
        })
    };
    if block.is_null() {
        Decision::jumping_to(address_of(F))
    } else {
        Decision::returning(block as usize)
    }
}
