//! Frames that belong to the tracer or the allocator rather than to the program.

use std::ops::Range;

use crate::model::{Strings, base_name};
use crate::symbols::Symbol;

/// What a frame is, as a set of bits.
pub type Marks = u16;

pub const UNNAMED: Marks = 1;
const LOGGING: Marks = 1 << 1;
const INTERRUPT_ENTRY: Marks = 1 << 2;
const INTERRUPT: Marks = 1 << 3;
const TIMER_FIRED: Marks = 1 << 4;
const INVOKE: Marks = 1 << 5;
const THREAD_MAIN: Marks = 1 << 6;
pub const MALLOC: Marks = 1 << 7;
pub const ALLOCATOR: Marks = 1 << 8;
pub const SYSTEM_LIBRARY: Marks = 1 << 9;
pub const HIDDEN: Marks = 1 << 10;
pub const FOCUSED: Marks = 1 << 11;
pub const IGNORED: Marks = 1 << 12;
pub const ROOT: Marks = 1 << 13;
pub const REQUIRED: Marks = 1 << 14;
pub const SUPPRESSED: Marks = 1 << 15;

/// An allocator's entry point is near the top of the stack. One further down has called back into the program.
const ALLOCATOR_DEPTH: usize = 24;

/// Whether `label` is `name` with a parameter list.
pub fn is_call_of(label: &str, name: &str) -> bool {
    label.strip_prefix(name).is_some_and(|rest| rest.starts_with('('))
}

/// The marks that OSv's rules go by.
pub fn guest_marks(strings: &Strings, symbol: &Symbol) -> Marks {
    let name = &strings[symbol.name];
    let is_helper = || symbol.inlined || matches!(name, "_FUN" | "operator()" | "log" | "trace_slow_path");
    if name.starts_with("tracepoint")
        || name.contains("tracepointv<")
        || (strings[symbol.file].ends_with("trace.hh") && is_helper())
    {
        return LOGGING;
    }
    match name {
        "interrupt_entry_common" => INTERRUPT_ENTRY,
        "interrupt" => INTERRUPT,
        "sched::timer_list::fired()" => TIMER_FIRED,
        "_M_invoke" => INVOKE,
        "thread_main_c" | "thread_main" => THREAD_MAIN,
        "malloc" => MALLOC,
        _ => 0,
    }
}

fn drop_logging(stack: &mut Vec<u32>, marks: impl Fn(u32) -> Marks) {
    if stack.first().is_some_and(|&first| marks(first) & UNNAMED != 0) {
        stack.remove(0);
    }
    stack.retain(|&symbol| marks(symbol) & LOGGING == 0);
}

/// The symbols of an OSv backtrace that a listing shows.
pub fn listed_symbols(strings: &Strings, symbols: &[Symbol], frames: impl Iterator<Item = Range<u32>>) -> Vec<u32> {
    let mut stack = frames.flatten().collect();
    drop_logging(&mut stack, |index| {
        let symbol = &symbols[index as usize];
        if strings[symbol.name].is_empty() { UNNAMED } else { guest_marks(strings, symbol) }
    });
    stack
}

/// Leaves the program's own frames of an OSv backtrace.
pub fn strip_guest(stack: &mut Vec<u32>, marks: &[Marks], from_timer: bool) {
    drop_logging(stack, |symbol| marks[symbol as usize]);
    let find = |stack: &[u32], mark| stack.iter().position(|&symbol| marks[symbol as usize] & mark != 0);
    if from_timer {
        let after_interrupt = || find(stack, INTERRUPT).map(|at| at + 1);
        let last = find(stack, INTERRUPT_ENTRY).or_else(after_interrupt).or_else(|| find(stack, TIMER_FIRED));
        stack.drain(..last.map_or(0, |last| last + 1).min(stack.len()));
    }
    stack.truncate(find(stack, THREAD_MAIN).unwrap_or(stack.len()));
    stack.retain(|&symbol| marks[symbol as usize] & INVOKE == 0);
}

/// Drops everything through the first frame with `entry`, and then the frames with `also` that follow it.
pub fn strip_allocator(stack: &mut Vec<u32>, marks: &[Marks], entry: Marks, also: Marks) {
    let has = |symbol: &u32, mark| marks[*symbol as usize] & mark != 0;
    if let Some(first) = stack.iter().take(ALLOCATOR_DEPTH).position(|symbol| has(symbol, entry)) {
        let further = stack[first + 1..].iter().take_while(|symbol| has(symbol, also)).count();
        stack.drain(..=first + further);
    }
}

/// OSv's allocator calls itself for its own records. The program did not ask for those bytes, so their stacks start at
/// `malloc`.
pub fn root_at_malloc(stack: &mut Vec<u32>, marks: &[Marks]) {
    if let Some(outer) = stack.iter().position(|&symbol| marks[symbol as usize] & MALLOC != 0) {
        stack.truncate(outer + 1);
    }
}

/// Whether a function is an entry point of an allocator: C's, C++'s, Rust's or the kernel's.
pub fn is_allocator(name: &str) -> bool {
    const FAMILIES: [&str; 10] =
        ["__GI___libc_", "__GI_", "__libc_", "__interceptor_", "je_", "_rjem_", "tc_", "mi_", "__", ""];
    const CALLS: [&str; 15] = [
        "malloc",
        "calloc",
        "realloc",
        "reallocarray",
        "posix_memalign",
        "aligned_alloc",
        "memalign",
        "valloc",
        "pvalloc",
        "mallocx",
        "rallocx",
        "malloc_default",
        "kcalloc",
        "krealloc",
        "kzalloc",
    ];
    const STARTS: [&str; 24] = [
        "operator new",
        "_Znw",
        "_Zna",
        "tc_new",
        "__rust_alloc",
        "__rust_realloc",
        "__rdl_",
        "__rg_",
        "__rustc::__r",
        "alloc::alloc::",
        "<alloc::alloc::Global",
        "std::sys::alloc::",
        "<std::alloc::System as ",
        "kmalloc",
        "__kmalloc",
        "___kmalloc",
        "__do_kmalloc",
        "kmem_cache_alloc",
        "__kmem_cache_alloc",
        "kmem_cache_zalloc",
        "kvmalloc",
        "__kvmalloc",
        "krealloc_",
        "trace_kmalloc",
    ];
    let bare = name.split(['(', '@', '.']).next().unwrap_or(name);
    STARTS.iter().any(|start| name.starts_with(start))
        || FAMILIES.iter().any(|family| bare.strip_prefix(family).is_some_and(|call| CALLS.contains(&call)))
}

/// The marks that follow from the file that a frame is in.
pub fn module_marks(path: &str) -> Marks {
    const ALLOCATORS: [&str; 5] = ["libjemalloc", "libtcmalloc", "libmimalloc", "libheaptrack", "libc_malloc_debug"];
    const SYSTEM_FOLDERS: [&str; 5] = ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/System/Library/"];
    const SYSTEM_NAMES: [&str; 10] =
        ["libc.", "libc-", "libm.", "libm-", "libpthread", "libstdc++", "libc++", "libgcc_s", "ld-", "[vdso]"];
    let name = base_name(path);
    let is_system = SYSTEM_NAMES.iter().any(|start| name.starts_with(start))
        || (name.starts_with("lib") && SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder)));
    let is_allocator = ALLOCATORS.iter().any(|start| name.starts_with(start));
    (Marks::from(is_system) * SYSTEM_LIBRARY) | (Marks::from(is_allocator) * ALLOCATOR)
}
