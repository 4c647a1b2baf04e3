//! The hooks on the allocators' functions. `protocol/functions.rs` lists those, and says how a call
//! gets here.
//!
//! Each hook is as safe to call as the function that it stands for. It passes the program's
//! arguments on unchanged.

use core::ffi::{CStr, c_int};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicU64, Ordering, compiler_fence};

use crate::exports::{Decision, SavedCall, through_trampoline};
use crate::protocol::function;
use crate::protocol::functions::{HookedFunction, Operand};
use crate::record::{self, AllocationRequest};
use crate::thread::{self, ThreadLocals};
use crate::unwind::{self, NestedCaller};
use crate::{BlockPointer, PAGE, allocator};

/// A call's arguments. A function ignores those that it does not take.
type Arguments = [usize; 5];
type Hook =
    unsafe extern "C" fn(usize, usize, usize, usize, usize, &HookedFunction) -> BlockPointer;

/// A hook that runs `$body`. Given `$is_passed_over`, it first tries a short way, which is all that
/// sampling costs most calls. The long way is a function of its own, so that the short one saves
/// few registers.
macro_rules! hook {
    ($body:ident) => {{
        #[inline(never)]
        unsafe extern "C" fn long_way(
            a: usize,
            b: usize,
            c: usize,
            d: usize,
            e: usize,
            hooked: &HookedFunction,
        ) -> BlockPointer {
            // SAFETY: the stub passes the description of the function that the program called.
            unsafe { $body(hooked, [a, b, c, d, e]) }
        }
        long_way
    }};
    ($body:ident unless $is_passed_over:ident) => {{
        unsafe extern "C" fn short_way(
            a: usize,
            b: usize,
            c: usize,
            d: usize,
            e: usize,
            hooked: &HookedFunction,
        ) -> BlockPointer {
            let arguments = [a, b, c, d, e];
            let long_way: Hook = hook!($body);
            // SAFETY: both get the program's arguments, and the stub's description.
            unsafe {
                match thread::at_hand().filter(|thread| thread.hook_frame.get() == 0) {
                    Some(thread) if $is_passed_over(thread, hooked, arguments) => {
                        inside_allocator(thread, || hooked.call(arguments))
                    }
                    _ => long_way(a, b, c, d, e, hooked),
                }
            }
        }
        short_way
    }};
}

/// The hooks, in the order of `Action`.
pub static HOOKS: [Hook; 9] = [
    hook!(malloc unless is_malloc_unsampled),
    hook!(allocate unless is_request_unsampled),
    hook!(allocate_into),
    hook!(copy_string),
    hook!(resize),
    hook!(resize_in_place),
    FREE,
    new,
    FREE,
];
const FREE: Hook = hook!(free unless is_block_unrecorded);

#[inline(always)]
fn is_malloc_unsampled(thread: &ThreadLocals, _: &HookedFunction, arguments: Arguments) -> bool {
    thread.stays_short_of_sample_point(arguments[0])
}

#[inline(always)]
fn is_request_unsampled(thread: &ThreadLocals, hooked: &HookedFunction, all: Arguments) -> bool {
    thread.stays_short_of_sample_point(hooked.request(all).size)
}

#[inline(always)]
fn is_block_unrecorded(_: &ThreadLocals, _: &HookedFunction, arguments: Arguments) -> bool {
    record::sender_of_free(arguments[0] as BlockPointer).is_none()
}

impl HookedFunction {
    /// # Safety
    ///
    /// These are arguments that the `called` function may be called with.
    #[inline(always)]
    unsafe fn call(&self, [a, b, c, d, e]: Arguments) -> BlockPointer {
        type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> BlockPointer;
        // SAFETY: each takes at most five words, ignores any further ones, and does not throw.
        unsafe { core::mem::transmute::<usize, Function>(self.called)(a, b, c, d, e) }
    }

    /// What a call with these arguments asks for.
    #[inline(always)]
    fn request(&self, [a, b, c, d, _]: Arguments) -> AllocationRequest {
        // In the order of `Operand`.
        let values = [a, b, c, d, 1, PAGE, 1 << (b & 63), 1 << (c & 63)];
        let value = |operand: Operand| values[operand as usize];
        let signature = self.signature;
        AllocationRequest {
            function: signature.function,
            size: value(signature.count).saturating_mul(value(signature.size)),
            alignment: value(signature.alignment),
        }
    }

    /// The usable size of a block, or 0 if the allocator does not say.
    ///
    /// # Safety
    ///
    /// The block is this allocator's, and live.
    #[inline(always)]
    pub unsafe fn usable_size(&self, thread: &ThreadLocals, block: BlockPointer) -> usize {
        // jemalloc's `sallocx` may serve, which takes flags too.
        type Function = Option<unsafe extern "C" fn(BlockPointer, c_int) -> usize>;
        // SAFETY: the address is 0, or that of a function of this type.
        let function = unsafe { core::mem::transmute::<usize, Function>(self.usable_size) };
        // tcmalloc allocates the first time that it is asked.
        function.map_or(0, |usable_size| {
            // SAFETY: the block is this allocator's and live, as the caller promised.
            inside_allocator(thread, || unsafe { usable_size(block, 0) })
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
                if !allocator::has_code_at(last_address as usize) {
                    record::count_reentered();
                }
                return true;
            }
        }
        false
    }
    thread.hook_frame.get() != 0 && check_by_unwinding(thread, unwind::stack_pointer())
}

/// Runs `call` to allocate a block, and records the block if it is sampled. `request` is asked only
/// for a block that is not null.
///
/// # Safety
///
/// `call` returns null, or a new block of the allocator of `hooked`.
#[inline(always)]
unsafe fn recording(
    hooked: &HookedFunction,
    call: impl FnOnce() -> BlockPointer,
    request: impl FnOnce(BlockPointer) -> AllocationRequest,
) -> BlockPointer {
    let thread = thread::current();
    if is_nested(thread) {
        return call();
    }
    let block = inside_allocator(thread, call);
    if !block.is_null() {
        let request = request(block);
        if thread.passes_sample_point(request.size) {
            // SAFETY: as the caller promised.
            unsafe { record::allocation(thread, hooked, block, request) };
        }
    }
    block
}

#[inline(always)]
unsafe fn malloc(hooked: &HookedFunction, arguments: Arguments) -> BlockPointer {
    let request = AllocationRequest::new(function::MALLOC, arguments[0]);
    // SAFETY: the program's arguments.
    unsafe { recording(hooked, || hooked.call(arguments), |_| request) }
}

#[inline(always)]
unsafe fn allocate(hooked: &HookedFunction, arguments: Arguments) -> BlockPointer {
    let request = hooked.request(arguments);
    // SAFETY: the program's arguments.
    unsafe { recording(hooked, || hooked.call(arguments), |_| request) }
}

#[inline(always)]
unsafe fn allocate_into(hooked: &HookedFunction, arguments: Arguments) -> BlockPointer {
    let request = hooked.request(arguments);
    let mut status = null_mut();
    // SAFETY: the program's arguments. A call that succeeds has written its block to the first.
    unsafe {
        let call = || {
            status = hooked.call(arguments);
            match status as c_int {
                0 => *(arguments[0] as *const BlockPointer),
                _ => null_mut(),
            }
        };
        recording(hooked, call, |_| request);
    }
    status
}

#[inline(always)]
unsafe fn copy_string(hooked: &HookedFunction, arguments: Arguments) -> BlockPointer {
    // SAFETY: the program's arguments. The block holds a C string.
    unsafe {
        let request = |block: BlockPointer| {
            let size = CStr::from_ptr(block.cast()).count_bytes() + 1;
            AllocationRequest::new(function::MALLOC, size)
        };
        recording(hooked, || hooked.call(arguments), request)
    }
}

/// Records a resizing as a free and an allocation.
#[inline(always)]
unsafe fn resize(hooked: &HookedFunction, arguments: Arguments) -> BlockPointer {
    let thread = thread::current();
    // SAFETY: the program's arguments.
    let call = || unsafe { hooked.call(arguments) };
    if is_nested(thread) {
        return call();
    }
    let (block, request) = (arguments[0] as BlockPointer, hooked.request(arguments));
    let size = request.size;
    let is_freed = begin_resize(thread, block, size);
    set(&thread.resize.is_moving, 1);
    let moved = inside_allocator(thread, call);
    if !moved.is_null() {
        set(&thread.resize.address, moved as usize);
    }
    set(&thread.resize.is_moving, 0);
    // SAFETY: the result is a live block of the allocator. Without one, the old block lives on, and
    // is recorded anew.
    unsafe {
        let live = match moved.is_null() {
            false => Some((moved, size)),
            true if is_freed && size != 0 => Some((block, hooked.usable_size(thread, block))),
            true => None,
        };
        if let Some((live, size)) = live.filter(|&(_, size)| thread.passes_sample_point(size)) {
            record::allocation(thread, hooked, live, AllocationRequest { size, ..request });
        }
    }
    set(&thread.resize.address, 0);
    moved
}

#[inline(always)]
unsafe fn resize_in_place(hooked: &HookedFunction, arguments: Arguments) -> BlockPointer {
    let thread = thread::current();
    // SAFETY: the program's arguments.
    let call = || unsafe { hooked.call(arguments) };
    if is_nested(thread) {
        return call();
    }
    let [block, least, extra, ..] = arguments;
    let usable = inside_allocator(thread, call);
    if usable as usize >= least {
        let size = least.saturating_add(extra).min(usable as usize);
        begin_resize(thread, block as BlockPointer, size);
        if thread.passes_sample_point(size) {
            let request = AllocationRequest::new(function::REALLOC, size);
            // SAFETY: the block is the program's, and lives on.
            unsafe { record::allocation(thread, hooked, block as BlockPointer, request) };
        }
        set(&thread.resize.address, 0);
    }
    usable
}

/// Records the free with which a resizing starts, and returns whether it was put in the ring.
#[inline(always)]
fn begin_resize(thread: &ThreadLocals, block: BlockPointer, size: usize) -> bool {
    set(&thread.resize.bytes, size);
    set(&thread.resize.address, block as usize);
    record::free(block, size != 0)
}

/// Stores a word that the recorder may read whenever it stops this thread.
#[inline(always)]
fn set(word: &AtomicU64, value: usize) {
    compiler_fence(Ordering::SeqCst);
    word.store(value as u64, Ordering::Relaxed);
    compiler_fence(Ordering::SeqCst);
}

/// A free is recorded first, since another thread may get the address as soon as it is done.
#[inline(always)]
unsafe fn free(hooked: &HookedFunction, arguments: Arguments) -> BlockPointer {
    let thread = thread::current();
    // SAFETY: the program's arguments.
    let call = || unsafe { hooked.call(arguments) };
    if is_nested(thread) {
        return call();
    }
    record::free(arguments[0] as BlockPointer, false);
    inside_allocator(thread, call)
}

#[unsafe(naked)]
unsafe extern "C" fn new(
    _: usize,
    _: usize,
    _: usize,
    _: usize,
    _: usize,
    _: &HookedFunction,
) -> BlockPointer {
    through_trampoline!(decide_new)
}

/// Takes the block from the operator's substitute. Only if that fails does the call jump to the
/// operator, which may then throw.
unsafe extern "C" fn decide_new(call: &SavedCall) -> Decision {
    let [a, b, c, d, e, hooked] = call.arguments;
    // SAFETY: the stub passes the description of the operator.
    let hooked = unsafe { &*(hooked as *const HookedFunction) };
    let request = hooked.request([a, b, c, d, e]);
    let arguments = match hooked.signature.alignment {
        Operand::One => [request.size.max(1), 0, 0, 0, 0],
        _ => [request.alignment, request.size.max(1), 0, 0, 0],
    };
    let block = match hooked.called {
        0 => null_mut(),
        // SAFETY: `malloc` and `memalign` take any numbers.
        _ => unsafe { recording(hooked, || hooked.call(arguments), |_| request) },
    };
    if block.is_null() {
        Decision::jumping_to(hooked.original)
    } else {
        Decision::returning(block as usize)
    }
}
