//! Frames that belong to the tracer or the allocator rather than to the program.

use super::entries::{Entries, EntryId};
use super::format::FrameFormat;
use crate::model::{Code, FunctionLine, Location, LocationId, Stripping, base_name};

/// What a frame is, as a set of bits.
pub type FrameFlags = u16;

const INTERRUPT_ENTRY: FrameFlags = 1;
const INTERRUPT: FrameFlags = 1 << 1;
const TIMER_FIRED: FrameFlags = 1 << 2;
const INVOKE: FrameFlags = 1 << 3;
const THREAD_MAIN: FrameFlags = 1 << 4;
const MALLOC: FrameFlags = 1 << 5;
/// An allocator's entry point, inside which all is the allocator's.
const ALLOCATOR: FrameFlags = 1 << 6;
/// Any code of an allocator's or a heap profiler's library. These also wrap calls such as `dlopen` and
/// `pthread_create`, inside which the program goes on.
const ALLOCATOR_LIBRARY: FrameFlags = 1 << 7;
/// Where a signal's handler returns to. The handler is the program's, even if it has interrupted the allocator.
const SIGNAL_RETURN: FrameFlags = 1 << 8;
/// A profiler's wrapper around a function of the C library.
const HOOK: FrameFlags = 1 << 9;

/// An allocator's entry point is near the top of the stack. One further down has called back into the program.
const ALLOCATOR_DEPTH: usize = 24;

/// What some stacks are the stacks of, which decides what is stripped from them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StackPurpose {
    Events,
    Allocations,
    /// Allocations as `trace.py` shows them: stripped through `malloc` and no further.
    AllocatorCalls,
}

/// What is to be stripped from some stacks, which follows from their reader's rules and from what they are the stacks of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StripPolicy {
    pub stripping: Stripping,
    pub purpose: StackPurpose,
    /// They begin inside the timer interrupt that took them.
    pub from_timer: bool,
    /// False if the user wants every frame.
    pub strips: bool,
}

impl StripPolicy {
    pub fn of_events(stripping: Stripping, strips: bool) -> Self {
        Self {
            stripping,
            purpose: StackPurpose::Events,
            from_timer: false,
            strips,
        }
    }

    /// Whether outer frames may go too, and not only the innermost.
    pub fn strips_tracer(self) -> bool {
        self.strips && self.stripping == Stripping::OsvTracer
    }

    /// A stack without its first location, if that is the tracer's and has no name.
    #[inline]
    pub fn without_first<'a>(self, code: &Code, stack: &'a [LocationId]) -> &'a [LocationId] {
        let is_unnamed = |first: &LocationId| matches!(code.lines_at(*first), [only] if code[only.symbol].is_unnamed());
        if self.strips_tracer() && stack.first().is_some_and(is_unnamed) {
            &stack[1..]
        } else {
            stack
        }
    }

    /// The lines at a location that are frames: not the tracer's logging, nor inlined calls if those are not wanted.
    pub fn shown_lines<'a>(
        self,
        code: &'a Code,
        location: &Location,
        spelling: FrameFormat,
    ) -> impl Iterator<Item = &'a FunctionLine> + use<'a> {
        let is_left_out = move |line: &FunctionLine| {
            (spelling.no_inline && line.is_inlined)
                || (self.strips_tracer() && is_logging(code, line))
        };
        code.lines[location.line_range()]
            .iter()
            .filter(move |line| !is_left_out(line))
    }

    /// Whether [`strip`](Self::strip) could change a stack with these marks.
    #[inline]
    pub fn may_strip(self, marks: FrameFlags) -> bool {
        self.strips && marks != 0
    }

    /// Leaves the program's own frames. `marks` are by entry.
    pub fn strip(self, stack: &mut Vec<EntryId>, marks: &[FrameFlags]) {
        let mut stack = Marked { stack, marks };
        if self.strips_tracer() {
            stack.strip_tracer(self.from_timer);
        }
        if self.stripping == Stripping::AsyncProfilerHooks {
            stack.remove(HOOK);
        }
        match self.purpose {
            StackPurpose::Events => {}
            StackPurpose::Allocations => {
                stack.strip_allocator(ALLOCATOR, ALLOCATOR | ALLOCATOR_LIBRARY);
                stack.root_at_malloc();
            }
            StackPurpose::AllocatorCalls => stack.strip_allocator(MALLOC, 0),
        }
    }

    /// The stack of an event that has no frames left, if such an event counts.
    pub fn in_place_of_no_frames(self) -> Option<&'static [EntryId]> {
        match (self.purpose, self.stripping) {
            (StackPurpose::Events, Stripping::OsvTracer) => None,
            (StackPurpose::AllocatorCalls, _) => Some(&[]),
            _ => Some(&[Entries::UNKNOWN]),
        }
    }
}

/// Whether a line is of the code that records a tracepoint.
pub fn is_logging(code: &Code, line: &FunctionLine) -> bool {
    let name = &code.strings[code[line.symbol].name];
    let is_helper =
        || line.is_inlined || matches!(name, "_FUN" | "operator()" | "log" | "trace_slow_path");
    name.starts_with("tracepoint")
        || name.contains("tracepointv<")
        || (code.strings[line.file].ends_with("trace.hh") && is_helper())
}

/// The marks of an entry that matter under `treatment`.
pub fn marks_of(code: &Code, entries: &Entries, id: EntryId, treatment: StripPolicy) -> FrameFlags {
    let Some(frame) = entries.frame(id) else {
        return 0;
    };
    let name = &code.strings[code[frame.function].name];
    let mut marks = 0;
    if treatment.stripping == Stripping::OsvTracer {
        marks |= match name {
            "interrupt_entry_common" => INTERRUPT_ENTRY,
            "interrupt" => INTERRUPT,
            "sched::timer_list::fired()" => TIMER_FIRED,
            "_M_invoke" => INVOKE,
            "thread_main_c" | "thread_main" => THREAD_MAIN,
            "malloc" => MALLOC,
            _ => 0,
        };
    }
    if treatment.stripping == Stripping::AsyncProfilerHooks && is_async_profiler_hook(name) {
        marks |= HOOK;
    }
    let module = &code[code.details(frame.function).module];
    if treatment.purpose != StackPurpose::Events {
        marks |= if is_allocator(name) { ALLOCATOR } else { 0 };
        marks |= if is_allocator_library(&module.path) {
            ALLOCATOR_LIBRARY
        } else {
            0
        };
        marks |= if name == "__restore_rt" {
            SIGNAL_RETURN
        } else {
            0
        };
    }
    marks
}

/// A stack that is being stripped, and the marks of all entries.
struct Marked<'a> {
    stack: &'a mut Vec<EntryId>,
    marks: &'a [FrameFlags],
}

impl Marked<'_> {
    fn has(&self, id: EntryId, mark: FrameFlags) -> bool {
        self.marks[id.index()] & mark != 0
    }

    fn find(&self, mark: FrameFlags) -> Option<usize> {
        self.stack.iter().position(|&id| self.has(id, mark))
    }

    fn strip_tracer(&mut self, from_timer: bool) {
        if from_timer {
            let after_interrupt = || self.find(INTERRUPT).map(|at| at + 1);
            let last = self
                .find(INTERRUPT_ENTRY)
                .or_else(after_interrupt)
                .or_else(|| self.find(TIMER_FIRED));
            self.stack
                .drain(..last.map_or(0, |last| last + 1).min(self.stack.len()));
        }
        self.stack
            .truncate(self.find(THREAD_MAIN).unwrap_or(self.stack.len()));
        self.remove(INVOKE);
    }

    fn remove(&mut self, mark: FrameFlags) {
        self.stack.retain(|id| self.marks[id.index()] & mark == 0);
    }

    /// Drops everything through the first frame with `entry`, if there is one, and then the frames with `also`.
    fn strip_allocator(&mut self, entry: FrameFlags, also: FrameFlags) {
        let near_top = self.stack.iter().take(ALLOCATOR_DEPTH);
        let first = near_top
            .take_while(|&&id| !self.has(id, SIGNAL_RETURN))
            .position(|&id| self.has(id, entry));
        let inside = first.map_or(0, |first| first + 1);
        let further = self.stack[inside..]
            .iter()
            .take_while(|&&id| self.has(id, also))
            .count();
        self.stack.drain(..inside + further);
    }

    /// OSv's allocator calls itself for its own records. The program did not ask for those bytes, so their stacks
    /// start at `malloc`.
    fn root_at_malloc(&mut self) {
        if let Some(outer) = self.find(MALLOC) {
            self.stack.truncate(outer + 1);
        }
    }
}

/// Whether a function is an entry point of an allocator: C's, C++'s, Rust's or the kernel's.
fn is_allocator(name: &str) -> bool {
    const FAMILIES: [&str; 10] = [
        "__GI___libc_",
        "__GI_",
        "__libc_",
        "__interceptor_",
        "je_",
        "_rjem_",
        "tc_",
        "mi_",
        "__",
        "",
    ];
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
        || FAMILIES.iter().any(|family| {
            bare.strip_prefix(family)
                .is_some_and(|call| CALLS.contains(&call))
        })
}

/// These are known by name, since programs that bundle async-profiler unpack its library under names of their own.
fn is_async_profiler_hook(name: &str) -> bool {
    const HOOKED: [&str; 9] = [
        "malloc",
        "calloc",
        "realloc",
        "free",
        "posix_memalign",
        "aligned_alloc",
        "pthread_mutex_lock",
        "pthread_rwlock_rdlock",
        "pthread_rwlock_wrlock",
    ];
    name.strip_suffix("_hook")
        .or(name.strip_suffix("_hook_dummy"))
        .is_some_and(|call| HOOKED.contains(&call))
}

fn is_allocator_library(path: &str) -> bool {
    const ALLOCATORS: [&str; 6] = [
        "libasyncProfiler",
        "libjemalloc",
        "libtcmalloc",
        "libmimalloc",
        "libheaptrack",
        "libc_malloc_debug",
    ];
    ALLOCATORS
        .iter()
        .any(|start| base_name(path).starts_with(start))
}
