//! The library that `trace record --heap` puts into a program, on x86-64 Linux. It is preloaded
//! where it can be, and otherwise injected: see `../inject/mod.rs`. build.rs builds it alone, with
//! no other crate.
//!
//! It stands in for the allocator's functions, passes each call on, and notes it in a ring that the
//! recorder reads. The program must behave as it does alone, so the library keeps to these rules:
//!
//! - It calls no function by name, since the program may have replaced any. It takes no lock,
//!   allocates nothing, holds no descriptor and leaves `errno` alone.
//! - While it starts, it makes only system calls that the loader or `malloc` makes. After that it
//!   records with none. It uses `futex` to wait for room and to test an address, and not even that
//!   if the program's seccomp filter forbids it.
//! - On a terminal, it also makes the calls that `ending/interrupt.rs` lists.
//! - Before an `exec`, it may open two files, as the loader is about to.
//! - It reads a stack only where it knows that memory is there.
//! - No frame of its own is on the stack when C++ throws.
#![no_std]

mod allocator;
mod eh_frame;
mod ending;
mod exec;
mod exports;
mod hooks;
mod mappings;
mod objects;
#[allow(dead_code, reason = "part of it is the recorder's")]
#[path = "../protocol/mod.rs"]
mod protocol;
mod recent_stacks;
mod record;
mod redirect;
mod ring;
mod sandbox;
mod seccomp_filter;
mod stack;
mod start;
mod system;
mod thread;
mod unwind;

/// The address of a heap block, as `malloc` returns it.
type BlockPointer = *mut core::ffi::c_void;

const PAGE: usize = 4096;

// SAFETY: it holds only atomic numbers.
static STATE: protocol::state::LibraryState = unsafe { core::mem::zeroed() };

// What the recorder reads and writes from outside gets a name in the symbol table. That also keeps
// the compiler from taking it for constant.
core::arch::global_asm!(
    ".macro trace_heap_name name, target",
    ".globl \\name; .hidden \\name; .set \\name, \\target",
    ".endm",
    "trace_heap_name trace_heap_state, {state}",
    "trace_heap_name trace_heap_process, {process}",
    "trace_heap_name trace_heap_caches, {caches}",
    "trace_heap_name trace_heap_hooks, {hooks}",
    state = sym STATE,
    process = sym ring::PROCESS,
    caches = sym unwind::CACHES,
    hooks = sym hooks::HOOKS,
);

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    system::abort()
}
