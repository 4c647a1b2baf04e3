//! The allocators' functions that are hooked, and what their arguments mean.
//!
//! There is one hook for each [`Action`], whatever the allocator and the function. A call reaches
//! it through a stub, which puts the address of a [`HookedFunction`] in `r9`. No function here has
//! a sixth argument, so that register is free.

use super::function::{ALIGNED, CALLOC, MALLOC, NEW, REALLOC};

/// What a function does to the heap.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Action {
    /// Returns a block whose size is the first argument. This is `Allocate` for the commonest
    /// functions, which are worth a hook that decodes nothing.
    Malloc,
    /// Returns a block.
    Allocate,
    /// Stores a block where the first argument points, and returns 0, as `posix_memalign` does.
    AllocateInto,
    /// Returns a block that holds a C string, as `strdup` does.
    CopyString,
    /// Replaces the block in the first argument, as `realloc` does.
    Resize,
    /// Tries to resize the block in the first argument where it is, and returns its usable size.
    ResizeInPlace,
    /// Frees the block in the first argument.
    Free,
    /// C++'s `operator new`, which may throw.
    New,
    /// C++'s `operator delete`.
    Delete,
}

/// Where a hook finds one of the numbers of a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Operand {
    First,
    Second,
    Third,
    Fourth,
    One,
    Page,
    /// The alignment in jemalloc's flags, which are the second argument.
    FlagsInSecond,
    FlagsInThird,
}

/// How to read a call. It asks for `count` times `size` bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Signature {
    pub action: Action,
    /// The code from [`function`](super::function) under which its blocks are recorded.
    pub function: u8,
    pub count: Operand,
    pub size: Operand,
    pub alignment: Operand,
}

/// What a hook knows of the function that it stands in for. The fields are addresses of code.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct HookedFunction {
    /// The hook, to which the stub jumps.
    pub hook: usize,
    /// The function, as it is without the hook.
    pub original: usize,
    /// The function that the hook calls: `original`, or its [substitute](Signature::substitute).
    /// It is 0 if the allocator lacks that substitute.
    pub called: usize,
    /// The allocator's `malloc_usable_size`, or 0.
    pub usable_size: usize,
    pub signature: Signature,
}

impl Signature {
    /// The signature as it lies in memory.
    pub fn bytes(self) -> [u8; size_of::<Self>()] {
        let [count, size, alignment] = [self.count, self.size, self.alignment].map(|one| one as u8);
        [self.action as u8, self.function, count, size, alignment]
    }

    /// The function that the hook calls in the place of an operator.
    ///
    /// `operator new` may call the program's new-handler and throw, and no exception may pass
    /// through a hook. So its block comes from `malloc`, and the call goes on to the operator only
    /// if that fails. An allocator may check that such a block comes back through `free`.
    pub fn substitute(self) -> Option<&'static str> {
        match (self.action, self.alignment) {
            (Action::New, One) => Some("malloc"),
            (Action::New, _) => Some("memalign"),
            (Action::Delete, _) => Some("free"),
            _ => None,
        }
    }
}

use Action::{Allocate, AllocateInto, CopyString, Delete, Free, Malloc, New, Resize};
use Operand::{First, FlagsInSecond, FlagsInThird, Fourth, One, Page, Second, Third};

const fn signature(action: Action, function: u8, operands: [Operand; 3]) -> Signature {
    let [count, size, alignment] = operands;
    Signature {
        action,
        function,
        count,
        size,
        alignment,
    }
}

const LIKE_MALLOC: Signature = signature(Malloc, MALLOC, [One, First, One]);
const LIKE_CALLOC: Signature = signature(Allocate, CALLOC, [First, Second, One]);
const LIKE_REALLOC: Signature = signature(Resize, REALLOC, [One, Second, One]);
const LIKE_REALLOCARRAY: Signature = signature(Resize, REALLOC, [Second, Third, One]);
const LIKE_FREE: Signature = signature(Free, MALLOC, [One; 3]);
const LIKE_MEMALIGN: Signature = signature(Allocate, ALIGNED, [One, Second, First]);
const LIKE_POSIX_MEMALIGN: Signature = signature(AllocateInto, ALIGNED, [One, Third, Second]);
const LIKE_VALLOC: Signature = signature(Allocate, ALIGNED, [One, First, Page]);
const LIKE_STRDUP: Signature = signature(CopyString, MALLOC, [One; 3]);
const LIKE_NEW: Signature = signature(New, NEW, [One, First, One]);
const LIKE_ALIGNED_NEW: Signature = signature(New, NEW, [One, First, Second]);
const LIKE_DELETE: Signature = signature(Delete, NEW, [One; 3]);
const SIZE_THEN_ALIGNMENT: Signature = signature(Allocate, ALIGNED, [One, First, Second]);
const ALIGNED_CALLOC: Signature = signature(Allocate, CALLOC, [First, Second, Third]);
const ALIGNED_REALLOC: Signature = signature(Resize, REALLOC, [One, Second, Third]);
const ALIGNED_RECALLOC: Signature = signature(Resize, REALLOC, [Second, Third, Fourth]);

/// Every function, by its linker name.
///
/// glibc and the C++ libraries define all that they have of these in terms of the first nine. The
/// names without a prefix also stand for those of a jemalloc that was built with one.
pub const FUNCTIONS: &[(&str, Signature)] = &[
    ("malloc", LIKE_MALLOC),
    ("calloc", LIKE_CALLOC),
    ("realloc", LIKE_REALLOC),
    ("free", LIKE_FREE),
    ("posix_memalign", LIKE_POSIX_MEMALIGN),
    ("aligned_alloc", LIKE_MEMALIGN),
    ("memalign", LIKE_MEMALIGN),
    ("valloc", LIKE_VALLOC),
    ("pvalloc", LIKE_VALLOC),
    ("reallocarray", LIKE_REALLOCARRAY),
    ("cfree", LIKE_FREE),
    ("free_sized", LIKE_FREE),
    ("free_aligned_sized", LIKE_FREE),
    (
        "mallocx",
        signature(Allocate, MALLOC, [One, First, FlagsInSecond]),
    ),
    (
        "rallocx",
        signature(Resize, REALLOC, [One, Second, FlagsInThird]),
    ),
    (
        "xallocx",
        signature(Action::ResizeInPlace, REALLOC, [One, Second, One]),
    ),
    ("dallocx", LIKE_FREE),
    ("sdallocx", LIKE_FREE),
    ("tc_malloc", LIKE_MALLOC),
    ("tc_malloc_skip_new_handler", LIKE_MALLOC),
    ("tc_calloc", LIKE_CALLOC),
    ("tc_realloc", LIKE_REALLOC),
    ("tc_free", LIKE_FREE),
    ("tc_free_sized", LIKE_FREE),
    ("tc_cfree", LIKE_FREE),
    ("tc_delete_sized", LIKE_DELETE),
    ("tc_deletearray_sized", LIKE_DELETE),
    ("tc_memalign", LIKE_MEMALIGN),
    ("tc_posix_memalign", LIKE_POSIX_MEMALIGN),
    ("tc_valloc", LIKE_VALLOC),
    ("tc_pvalloc", LIKE_VALLOC),
    ("mi_malloc", LIKE_MALLOC),
    ("mi_malloc_small", LIKE_MALLOC),
    (
        "mi_mallocn",
        signature(Allocate, MALLOC, [First, Second, One]),
    ),
    ("mi_calloc", LIKE_CALLOC),
    ("mi_zalloc", signature(Allocate, CALLOC, [One, First, One])),
    (
        "mi_zalloc_small",
        signature(Allocate, CALLOC, [One, First, One]),
    ),
    ("mi_realloc", LIKE_REALLOC),
    ("mi_rezalloc", LIKE_REALLOC),
    ("mi_reallocn", LIKE_REALLOCARRAY),
    ("mi_recalloc", LIKE_REALLOCARRAY),
    ("mi_reallocarray", LIKE_REALLOCARRAY),
    ("mi_malloc_aligned", SIZE_THEN_ALIGNMENT),
    ("mi_malloc_aligned_at", SIZE_THEN_ALIGNMENT),
    (
        "mi_zalloc_aligned",
        signature(Allocate, CALLOC, [One, First, Second]),
    ),
    (
        "mi_zalloc_aligned_at",
        signature(Allocate, CALLOC, [One, First, Second]),
    ),
    ("mi_calloc_aligned", ALIGNED_CALLOC),
    ("mi_calloc_aligned_at", ALIGNED_CALLOC),
    ("mi_realloc_aligned", ALIGNED_REALLOC),
    ("mi_realloc_aligned_at", ALIGNED_REALLOC),
    ("mi_rezalloc_aligned", ALIGNED_REALLOC),
    ("mi_rezalloc_aligned_at", ALIGNED_REALLOC),
    ("mi_recalloc_aligned", ALIGNED_RECALLOC),
    ("mi_recalloc_aligned_at", ALIGNED_RECALLOC),
    ("mi_memalign", LIKE_MEMALIGN),
    ("mi_aligned_alloc", LIKE_MEMALIGN),
    ("mi_posix_memalign", LIKE_POSIX_MEMALIGN),
    ("mi_valloc", LIKE_VALLOC),
    ("mi_pvalloc", LIKE_VALLOC),
    ("mi_strdup", LIKE_STRDUP),
    ("mi_strndup", LIKE_STRDUP),
    ("mi_free", LIKE_FREE),
    ("mi_cfree", LIKE_FREE),
    ("mi_free_size", LIKE_FREE),
    ("mi_free_aligned", LIKE_FREE),
    ("mi_free_size_aligned", LIKE_FREE),
    ("mi_new", LIKE_NEW),
    ("mi_new_nothrow", LIKE_NEW),
    ("mi_new_aligned", LIKE_ALIGNED_NEW),
    ("mi_new_aligned_nothrow", LIKE_ALIGNED_NEW),
    ("_Znwm", LIKE_NEW),
    ("_Znam", LIKE_NEW),
    ("_ZnwmRKSt9nothrow_t", LIKE_NEW),
    ("_ZnamRKSt9nothrow_t", LIKE_NEW),
    ("_ZnwmSt11align_val_t", LIKE_ALIGNED_NEW),
    ("_ZnamSt11align_val_t", LIKE_ALIGNED_NEW),
    ("_ZnwmSt11align_val_tRKSt9nothrow_t", LIKE_ALIGNED_NEW),
    ("_ZnamSt11align_val_tRKSt9nothrow_t", LIKE_ALIGNED_NEW),
    ("_ZdlPv", LIKE_DELETE),
    ("_ZdaPv", LIKE_DELETE),
    ("_ZdlPvm", LIKE_DELETE),
    ("_ZdaPvm", LIKE_DELETE),
    ("_ZdlPvRKSt9nothrow_t", LIKE_DELETE),
    ("_ZdaPvRKSt9nothrow_t", LIKE_DELETE),
    ("_ZdlPvSt11align_val_t", LIKE_DELETE),
    ("_ZdaPvSt11align_val_t", LIKE_DELETE),
    ("_ZdlPvmSt11align_val_t", LIKE_DELETE),
    ("_ZdaPvmSt11align_val_t", LIKE_DELETE),
    ("_ZdlPvSt11align_val_tRKSt9nothrow_t", LIKE_DELETE),
    ("_ZdaPvSt11align_val_tRKSt9nothrow_t", LIKE_DELETE),
];
