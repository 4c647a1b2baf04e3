//! Sends the calls of the allocators' libraries to the [hooks](crate::hooks), in a program that has
//! preloaded this library.
//!
//! A program can have several allocators at once: glibc's, one that it links or preloads, and a
//! wrapper around that. Each library that defines `malloc` gets a set of stubs of its own, so every
//! call still goes where it would have gone.

use core::arch::global_asm;
use core::cell::Cell;
use core::sync::atomic::{AtomicUsize, Ordering};

use crate::exports::ExportedFunction;
use crate::hooks::HOOKS;
use crate::objects::{self, LinkMap};
use crate::protocol::functions::{FUNCTIONS, HookedFunction};

/// How many allocator libraries can be hooked.
pub const MAX_ALLOCATORS: usize = 4;
const STUB_COUNT: usize = MAX_ALLOCATORS * FUNCTIONS.len();
const STUB_BYTES: usize = 16;

/// The description of each function of each allocator, in the order of [`libraries`] and then of
/// [`FUNCTIONS`]. One that is not hooked is all zeros.
#[repr(transparent)]
struct Descriptions([Cell<HookedFunction>; STUB_COUNT]);

// SAFETY: they are written only while the library starts, before there is a second thread.
unsafe impl Sync for Descriptions {}

// SAFETY: each field is a number, or an enum that has a variant 0.
static HOOKED: Descriptions = unsafe { core::mem::zeroed() };

/// The first address of each allocator's library, and the one after its last.
static EXTENTS: [[AtomicUsize; 2]; MAX_ALLOCATORS] =
    [const { [const { AtomicUsize::new(0) }; 2] }; _];

global_asm!(
    ".balign {bytes}",
    ".globl trace_heap_stubs; .hidden trace_heap_stubs; trace_heap_stubs: .cfi_startproc",
    ".set trace_heap_offset, 0",
    ".rept {count}",
    "lea r9, [rip + {hooked} + trace_heap_offset]",
    "jmp qword ptr [r9]",
    ".balign {bytes}",
    ".set trace_heap_offset, trace_heap_offset + {size}",
    ".endr",
    ".cfi_endproc",
    bytes = const STUB_BYTES,
    count = const STUB_COUNT,
    size = const size_of::<HookedFunction>(),
    hooked = sym HOOKED,
);

/// The libraries that define `malloc`. An executable that does is not among them: it calls its own
/// directly, so only the recorder can hook that, by patching its code.
pub fn libraries() -> impl Iterator<Item = &'static LinkMap> {
    objects::all()
        .skip(1)
        .filter(|object| !object.is_this_library() && object.symbol("malloc").is_some())
}

/// Describes each allocator's functions, and sends the exports to their stubs.
pub fn install(c_library: &LinkMap) {
    for (allocator, (library, extent)) in libraries().zip(&EXTENTS).enumerate() {
        let range = library.range();
        extent[0].store(range.start, Ordering::Relaxed);
        extent[1].store(range.end, Ordering::Relaxed);
        let usable_size = library.address_of("malloc_usable_size").unwrap_or(0);
        let is_later = objects::later_objects().any(|object| object.is(library));
        // glibc defines its other functions in terms of those that we export.
        let has_more = !library.is(c_library) && library.symbol("free").is_some();
        for (function, &(name, signature)) in FUNCTIONS.iter().enumerate() {
            let export = ExportedFunction::named(name);
            if export.is_none() && !has_more {
                continue;
            }
            let Some(original) = library.address_of(name) else {
                continue;
            };
            let substitute = |name| library.address_of(name).unwrap_or(0);
            let number = allocator * FUNCTIONS.len() + function;
            HOOKED.0[number].set(HookedFunction {
                hook: HOOKS[signature.action as usize] as usize,
                original,
                called: signature.substitute().map_or(original, substitute),
                usable_size,
                signature,
            });
            if let Some(export) = export.filter(|export| is_later && original == export.next()) {
                export.send_to(stub(number));
            }
        }
    }
}

fn stub(number: usize) -> usize {
    unsafe extern "C" {
        safe static trace_heap_stubs: u8;
    }
    &raw const trace_heap_stubs as usize + number * STUB_BYTES
}

/// A function of an allocator, and what is to be called in its place.
pub struct Redirection {
    pub name: &'static str,
    pub real: usize,
    pub hook: usize,
    /// Whether our export leads to it, so that ordinary callers have the hook already.
    pub is_exported: bool,
}

/// How to redirect the hooked functions of the allocator with this index.
pub fn redirections(allocator: usize) -> impl Iterator<Item = Redirection> {
    (allocator * FUNCTIONS.len()..)
        .zip(FUNCTIONS)
        .filter_map(|(number, &(name, _))| {
            let real = Some(HOOKED.0.get(number)?.get().original).filter(|&real| real != 0)?;
            // Use the export's address where there is one, since code may look a function up in two
            // ways and compare the addresses.
            let export = ExportedFunction::named(name).filter(|export| export.next() == real);
            Some(Redirection {
                name,
                real,
                hook: export.map_or_else(|| stub(number), ExportedFunction::address),
                is_exported: export.is_some(),
            })
        })
}

/// Whether `address` is in the code of an allocator's library.
pub fn has_code_at(address: usize) -> bool {
    EXTENTS.iter().any(|[start, end]| {
        (start.load(Ordering::Relaxed)..end.load(Ordering::Relaxed)).contains(&address)
    })
}
