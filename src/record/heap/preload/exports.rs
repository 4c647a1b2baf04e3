//! The functions that the library exports. Each is only a jump, to a hook of ours or straight to
//! the definition that the program would have had. So where nothing is recorded, as under a
//! sanitizer, no frame of ours is ever seen.

use core::arch::naked_asm;
use core::sync::atomic::{AtomicUsize, Ordering};

use crate::protocol::state::PROCESS_FUNCTIONS;
use crate::{STATE, objects, start, system};

/// A call's registers, as the [`trampoline`] has saved them. Any further arguments follow on the
/// stack.
#[repr(C)]
pub struct SavedCall {
    /// The registers that a function must preserve: `rbx`, `rbp`, and `r12` to `r15`.
    pub preserved: [usize; 6],
    pub arguments: [usize; 6],
    /// A variadic function is told in this register how many vector registers hold arguments.
    rax: usize,
    pub return_address: usize,
}

impl SavedCall {
    /// An argument of a variadic function.
    ///
    /// # Safety
    ///
    /// `call` is the trampoline's, and the caller passed that argument.
    pub unsafe fn argument(call: *const Self, index: usize) -> usize {
        // SAFETY: the seventh and later ones lie above the return address.
        unsafe {
            (*call)
                .arguments
                .get(index)
                .copied()
                .unwrap_or_else(|| *call.add(1).cast::<usize>().add(index - 6))
        }
    }
}

/// A hook's answer to the [`trampoline`]: return a result to the program, or jump to a function.
#[repr(C)]
pub struct Decision {
    result: usize,
    function: usize,
}

impl Decision {
    pub fn returning(result: usize) -> Self {
        Self {
            result,
            function: 0,
        }
    }

    /// The call goes to `function` as if the program had made it itself. That may throw, fork or
    /// switch stacks.
    pub fn jumping_to(function: usize) -> Self {
        Self {
            result: 0,
            function,
        }
    }
}

/// Saves a call's arguments, asks the function in `r11` for a [`Decision`], and carries that out.
/// That function takes a `*const SavedCall`. A jump leaves no frame of ours on the stack.
#[unsafe(naked)]
pub unsafe extern "C" fn trampoline() {
    naked_asm!(
        ".cfi_startproc",
        ".irp register, rax, r9, r8, rcx, rdx, rsi, rdi, r15, r14, r13, r12, rbp, rbx",
        "push \\register; .cfi_adjust_cfa_offset 8",
        ".endr",
        "mov rdi, rsp",
        "call r11",
        "add rsp, 48; .cfi_adjust_cfa_offset -48",
        "mov r10, rax",
        "mov r11, rdx",
        ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax",
        "pop \\register; .cfi_adjust_cfa_offset -8",
        ".endr",
        "test r11, r11",
        "jz 2f",
        "jmp r11",
        "2: mov rax, r10",
        "ret",
        ".cfi_endproc",
    )
}

/// The body of a naked function that has `$decide` decide each of its calls.
macro_rules! through_trampoline {
    ($decide:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "lea r11, [rip + {decide}]",
            "jmp {trampoline}",
            ".cfi_endproc",
            decide = sym $decide,
            trampoline = sym $crate::exports::trampoline,
        )
    };
}
pub(crate) use through_trampoline;

/// The address of a function that has `$decide` decide each of its calls.
macro_rules! hook_address {
    ($decide:path) => {{
        #[unsafe(naked)]
        unsafe extern "C" fn hook() {
            $crate::exports::through_trampoline!($decide)
        }
        hook as *const () as usize
    }};
}
pub(crate) use hook_address;

/// Defines each exported function as a jump through `TARGETS`, and an enum that lists them.
macro_rules! exports {
    ($($name:ident)*) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        #[allow(non_camel_case_types, reason = "these are C's names")]
        pub enum ExportedFunction { $($name),* }

        impl ExportedFunction {
            pub const ALL: [Self; [$(ExportedFunction::$name),*].len()] = [$(Self::$name),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name)),* }
            }

            /// Where the exported function itself is.
            pub fn address(self) -> usize {
                match self { $(Self::$name => $name as *const () as usize),* }
            }
        }

        $(
            /// # Safety
            ///
            /// As for the C function of this name, whose arguments it takes.
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn $name() {
                naked_asm!(
                    ".cfi_startproc",
                    "mov r11, qword ptr [rip + {targets} + {offset}]",
                    "test r11, r11",
                    "jz 2f",
                    "jmp r11",
                    "2: lea r11, [rip + {first_call}]",
                    "jmp {trampoline}",
                    ".cfi_endproc",
                    targets = sym TARGETS,
                    offset = const ExportedFunction::$name as usize * size_of::<usize>(),
                    first_call = sym first_call::<{ ExportedFunction::$name as usize }>,
                    trampoline = sym trampoline,
                )
            }
        )*
    };
}

exports! {
    malloc calloc realloc free posix_memalign aligned_alloc memalign valloc pvalloc
    mmap mmap64 munmap mremap brk sbrk dlopen dlmopen dlclose
    prctl syscall exit _exit _Exit fork daemon kill
    sigaction __sigaction signal bsd_signal sysv_signal __sysv_signal sigset
    execve execv execvp execvpe execl execle execlp fexecve posix_spawn posix_spawnp system popen
}

/// Where each export jumps to, or 0 before the library has started.
static TARGETS: [AtomicUsize; ExportedFunction::ALL.len()] = [const { AtomicUsize::new(0) }; _];
/// For each export, the definition that comes after ours in the loader's search order.
static NEXT: [AtomicUsize; ExportedFunction::ALL.len()] = [const { AtomicUsize::new(0) }; _];

impl ExportedFunction {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|export| export.name() == name)
    }

    /// The function that the program would have called without us.
    #[inline(always)]
    pub fn next(self) -> usize {
        Some(NEXT[self as usize].load(Ordering::Relaxed))
            .filter(|&next| next != 0)
            .unwrap_or_else(|| self.look_up())
    }

    /// Searches for the next definition, and returns 0 if no library has one yet. Before glibc
    /// 2.34, `dlopen` and its like may come only with a plug-in.
    ///
    /// An injected library has its definitions from the recorder.
    #[cold]
    pub fn look_up(self) -> usize {
        let mut originals = PROCESS_FUNCTIONS.iter().zip(&STATE.originals);
        let original = originals.find(|(name, _)| **name == self.name());
        original
            .map(|(_, address)| address.load(Ordering::Relaxed))
            .filter(|&address| address != 0)
            .or_else(|| objects::later_objects().find_map(|object| object.address_of(self.name())))
            .unwrap_or(0)
    }

    /// Notes the next definition, and makes the export jump straight to it.
    pub fn pass_on_to(self, next: usize) {
        NEXT[self as usize].store(next, Ordering::Relaxed);
        self.send_to(next);
    }

    /// Makes the export jump to `hook`.
    pub fn send_to(self, hook: usize) {
        TARGETS[self as usize].store(hook, Ordering::Release);
    }

    /// Calls the next definition.
    ///
    /// # Safety
    ///
    /// These are the arguments that it wants.
    pub unsafe fn call_next(self, [a, b, c, d, e, f]: [usize; 6]) -> usize {
        // Being variadic, this also suits a function that is.
        type Signature = unsafe extern "C" fn(usize, ...) -> usize;
        // SAFETY: each takes at most six words in registers, and ignores those that it does not
        // need.
        unsafe { core::mem::transmute::<usize, Signature>(self.next())(a, b, c, d, e, f) }
    }
}

/// Handles a call to an export that has no target yet, by starting the library. The loader
/// allocates before it runs any library's constructor, and an injected library has none that runs.
extern "C" fn first_call<const EXPORT: usize>(_: *const SavedCall) -> Decision {
    start::bind();
    match TARGETS[EXPORT].load(Ordering::Acquire) {
        0 => Some(ExportedFunction::ALL[EXPORT].next())
            .filter(|&next| next != 0)
            .map_or_else(|| system::abort(), Decision::jumping_to),
        target => Decision::jumping_to(target),
    }
}
