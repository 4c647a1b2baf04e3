//! Strips from stacks the frames that belong to the tracer or the allocator, so that the innermost
//! frame is the program's own.

use super::entries::{EntryId, EntryTable};
use super::format::FrameFormat;
use crate::model::{Code, FunctionLine, Location, LocationId, Stripping, base_name};

/// The roles that a frame has in stripping, as a set of the bits below. Most frames have none.
pub type FrameFlags = u16;

/// OSv's `interrupt_entry_common`, the outermost frame of an interrupt.
const INTERRUPT_ENTRY: FrameFlags = 1;
/// OSv's `interrupt`, which the entry calls.
const INTERRUPT: FrameFlags = 1 << 1;
/// OSv's function that runs expired timers, among them the sampler's.
const TIMER_FIRED: FrameFlags = 1 << 2;
/// The call operator's helper in `std::function`, which OSv's stacks leave out.
const INVOKE: FrameFlags = 1 << 3;
/// The function in which an OSv thread starts.
const THREAD_MAIN: FrameFlags = 1 << 4;
/// OSv's `malloc`.
const MALLOC: FrameFlags = 1 << 5;
/// An allocator's entry point. All the frames inside it are the allocator's.
const ALLOCATOR: FrameFlags = 1 << 6;
/// Any code in an allocator's or a heap profiler's library. Such libraries also wrap calls such as
/// `dlopen` and `pthread_create`, so the frames inside one may be the program's again.
const ALLOCATOR_LIBRARY: FrameFlags = 1 << 7;
/// The trampoline that a signal handler returns to. The handler is the program's, even if it has
/// interrupted the allocator.
const SIGNAL_RETURN: FrameFlags = 1 << 8;
/// A profiler's wrapper around a function of the C library.
const HOOK: FrameFlags = 1 << 9;

/// How many of the innermost frames are searched for an allocator's entry point. One that is
/// further out has called back into the program.
const MAX_ALLOCATOR_DEPTH: usize = 24;

/// What a stack was recorded for, which decides what is stripped from it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StackPurpose {
    /// Samples, tracepoints and waits. The allocator's frames stay.
    Events,
    /// Allocations. The allocator's frames are stripped.
    Allocations,
    /// Allocations as `trace.py` shows them: stripped through `malloc` and no further.
    AllocatorCalls,
}

/// What to strip from a set of stacks. It follows from the input's format and from what the stacks
/// were recorded for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StripPolicy {
    pub stripping: Stripping,
    pub purpose: StackPurpose,
    /// Whether the stacks begin inside the timer interrupt that sampled them.
    pub from_timer: bool,
    /// Whether to strip at all. It is false if the user wants every frame.
    pub strips: bool,
}

impl StripPolicy {
    /// The policy for ordinary events, which are neither allocations nor a timer's samples.
    pub fn of_events(stripping: Stripping, strips: bool) -> Self {
        Self {
            stripping,
            purpose: StackPurpose::Events,
            from_timer: false,
            strips,
        }
    }

    /// Whether OSv's tracer is stripped. That can remove outer frames too, not only the innermost.
    pub fn strips_tracer(self) -> bool {
        self.strips && self.stripping == Stripping::OsvTracer
    }

    /// Drops the innermost location of an OSv stack if it has no symbol, since that location is the
    /// tracer's.
    #[inline]
    pub fn without_unnamed_leaf<'a>(
        self,
        code: &Code,
        stack: &'a [LocationId],
    ) -> &'a [LocationId] {
        let is_unnamed = |first: &LocationId| match code.lines_at(*first) {
            [only] => code[only.symbol].is_unnamed(),
            _ => false,
        };
        if self.strips_tracer() && stack.first().is_some_and(is_unnamed) {
            &stack[1..]
        } else {
            stack
        }
    }

    /// The lines at a location that become frames. The tracer's logging is left out, and so are
    /// inlined calls if the format does not want them.
    pub fn shown_lines<'a>(
        self,
        code: &'a Code,
        location: &Location,
        format: FrameFormat,
    ) -> impl Iterator<Item = &'a FunctionLine> + use<'a> {
        let is_left_out = move |line: &FunctionLine| {
            (format.no_inline && line.is_inlined)
                || (self.strips_tracer() && is_tracepoint_logging(code, line))
        };
        code.lines[location.line_range()]
            .iter()
            .filter(move |line| !is_left_out(line))
    }

    /// Whether [`strip`](Self::strip) could change a stack whose frames together have `flags`.
    #[inline]
    pub fn may_strip(self, flags: FrameFlags) -> bool {
        self.strips && flags != 0
    }

    /// Removes all but the program's own frames from `stack`. `flags` is indexed by entry.
    pub fn strip(self, stack: &mut Vec<EntryId>, flags: &[FrameFlags]) {
        let mut stack = FlaggedStack { stack, flags };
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

    /// The stack to show for an event that has no frames left, or `None` if such an event is not
    /// counted.
    pub fn empty_stack_placeholder(self) -> Option<&'static [EntryId]> {
        match (self.purpose, self.stripping) {
            (StackPurpose::Events, Stripping::OsvTracer) => None,
            (StackPurpose::AllocatorCalls, _) => Some(&[]),
            _ => Some(&[EntryTable::UNKNOWN]),
        }
    }
}

/// Whether a line belongs to OSv's code that records a tracepoint.
pub fn is_tracepoint_logging(code: &Code, line: &FunctionLine) -> bool {
    let name = &code.strings[code[line.symbol].name];
    let is_helper =
        || line.is_inlined || matches!(name, "_FUN" | "operator()" | "log" | "trace_slow_path");
    name.starts_with("tracepoint")
        || name.contains("tracepointv<")
        || (code.strings[line.file].ends_with("trace.hh") && is_helper())
}

/// The flags of an entry that matter under `policy`.
pub fn flags_of(code: &Code, entries: &EntryTable, id: EntryId, policy: StripPolicy) -> FrameFlags {
    let Some(frame) = entries.frame(id) else {
        return 0;
    };
    let name = &code.strings[code[frame.function].name];
    let mut flags = 0;
    if policy.stripping == Stripping::OsvTracer {
        flags |= match name {
            "interrupt_entry_common" => INTERRUPT_ENTRY,
            "interrupt" => INTERRUPT,
            "sched::timer_list::fired()" => TIMER_FIRED,
            "_M_invoke" => INVOKE,
            "thread_main_c" | "thread_main" => THREAD_MAIN,
            "malloc" => MALLOC,
            _ => 0,
        };
    }
    if policy.stripping == Stripping::AsyncProfilerHooks && is_async_profiler_hook(name) {
        flags |= HOOK;
    }
    let module = &code[code.details(frame.function).module];
    if policy.purpose != StackPurpose::Events {
        flags |= if is_allocator(name) { ALLOCATOR } else { 0 };
        flags |= if is_allocator_library(&module.path) {
            ALLOCATOR_LIBRARY
        } else {
            0
        };
        flags |= if name == "__restore_rt" {
            SIGNAL_RETURN
        } else {
            0
        };
    }
    flags
}

/// A stack that is being stripped, innermost first, and the flags of all entries.
struct FlaggedStack<'a> {
    stack: &'a mut Vec<EntryId>,
    flags: &'a [FrameFlags],
}

impl FlaggedStack<'_> {
    fn has(&self, id: EntryId, flag: FrameFlags) -> bool {
        self.flags[id.index()] & flag != 0
    }

    fn find(&self, flag: FrameFlags) -> Option<usize> {
        self.stack.iter().position(|&id| self.has(id, flag))
    }

    /// Removes OSv's thread start and, if `from_timer`, the interrupt that took the sample.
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

    fn remove(&mut self, flag: FrameFlags) {
        self.stack.retain(|id| self.flags[id.index()] & flag == 0);
    }

    /// Drops the innermost frames up to and including the first that has the flag `entry`, if there
    /// is one. Then drops the frames that come next, as long as they have a flag in `also`.
    fn strip_allocator(&mut self, entry: FrameFlags, also: FrameFlags) {
        let near_top = self.stack.iter().take(MAX_ALLOCATOR_DEPTH);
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

    /// OSv's allocator calls itself for its own records. The program did not ask for those bytes,
    /// so their stacks start at `malloc`.
    fn root_at_malloc(&mut self) {
        if let Some(outer) = self.find(MALLOC) {
            self.stack.truncate(outer + 1);
        }
    }
}

/// Whether a function is an entry point of an allocator: C's, C++'s, Rust's or the kernel's.
pub fn is_allocator(name: &str) -> bool {
    const ALLOCATOR_PREFIXES: [&str; 10] = [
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
        || ALLOCATOR_PREFIXES.iter().any(|family| {
            bare.strip_prefix(family)
                .is_some_and(|call| CALLS.contains(&call))
        })
}

/// Whether a function is one of async-profiler's wrappers. They are known by name rather than by
/// module, since programs that bundle async-profiler unpack its library under other names.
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The positions that are left of a stack whose frames, innermost first, have `flags`.
    fn kept(policy: StripPolicy, flags: &[FrameFlags]) -> Vec<u32> {
        let mut stack = (0..flags.len() as u32).map(EntryId).collect();
        policy.strip(&mut stack, flags);
        stack.iter().map(|id| id.0).collect()
    }

    fn allocations() -> StripPolicy {
        StripPolicy {
            purpose: StackPurpose::Allocations,
            ..StripPolicy::of_events(Stripping::Allocators, true)
        }
    }

    #[test]
    fn an_allocation_loses_the_allocator_but_not_an_outer_wrapper() {
        let flags = [0, ALLOCATOR, ALLOCATOR, 0, ALLOCATOR_LIBRARY, 0];
        assert_eq!(kept(allocations(), &flags), [3, 4, 5]);
    }

    #[test]
    fn a_signal_handler_that_interrupts_the_allocator_stays() {
        assert_eq!(
            kept(allocations(), &[0, SIGNAL_RETURN, ALLOCATOR, 0]),
            [0, 1, 2, 3]
        );
    }

    #[test]
    fn an_allocator_far_from_the_leaf_has_called_back_and_stays() {
        let mut flags = vec![0; MAX_ALLOCATOR_DEPTH];
        flags.extend([ALLOCATOR, 0]);
        assert_eq!(kept(allocations(), &flags).len(), flags.len());
        assert_eq!(kept(allocations(), &flags[1..]).len(), 1);
    }

    #[test]
    fn osv_samples_lose_the_timer_interrupt_and_the_thread_start() {
        let events = StripPolicy::of_events(Stripping::OsvTracer, true);
        let samples = StripPolicy {
            from_timer: true,
            ..events
        };
        let flags = [
            TIMER_FIRED,
            INTERRUPT,
            INTERRUPT_ENTRY,
            0,
            INVOKE,
            0,
            THREAD_MAIN,
            0,
        ];
        assert_eq!(kept(samples, &flags), [3, 5]);
        assert_eq!(kept(events, &flags), [0, 1, 2, 3, 5]);
        assert!(kept(samples, &[INTERRUPT]).is_empty());
    }

    #[test]
    fn allocators_are_known_by_their_whole_names() {
        for name in [
            "malloc",
            "__GI___libc_calloc",
            "je_mallocx",
            "operator new(unsigned long)",
        ] {
            assert!(is_allocator(name), "{name}");
        }
        for name in ["xmalloc", "malloc_trim", "free"] {
            assert!(!is_allocator(name), "{name}");
        }
    }
}
