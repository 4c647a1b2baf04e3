//! C++'s `new` and `delete`.
//!
//! A C++ library's own go through `malloc` and `free`, where we see them, and through any that the program replaces, so
//! calls are passed on to those. An allocator's own do not, so for those we call its `malloc` and `free` ourselves.

use core::ffi::CStr;
use core::sync::atomic::{AtomicUsize, Ordering};

use crate::protocol::function;
use crate::record::Request;
use crate::{Block, allocate, next, release, system};

/// Every form takes at most three words, and ignores any further ones.
///
/// `new` may throw. Built with `panic=abort`, a call to a plain C function has no landing pad, and our frames have nothing
/// to drop, so the exception passes through them by their unwinding tables. `C-unwind` would make it abort.
type Operator = unsafe extern "C" fn(usize, usize, usize) -> Block;

struct Form {
    name: &'static CStr,
    /// The function to pass calls on to, if they are passed on.
    next: AtomicUsize,
}

fn operator_at(address: usize) -> Option<Operator> {
    // SAFETY: the address is null, or that of one of the forms.
    unsafe { core::mem::transmute::<usize, Option<Operator>>(address) }
}

impl Form {
    #[inline(always)]
    fn next(&self) -> Option<Operator> {
        next::get();
        operator_at(self.next.load(Ordering::Relaxed))
    }

    #[inline(always)]
    unsafe fn new_block(&self, is_aligned: bool, [size, second, third]: [usize; 3]) -> Block {
        if let Some(next) = self.next() {
            // SAFETY: the caller's arguments.
            return unsafe { next(size, second, third) };
        }
        let request = Request { function: function::NEW, size, alignment: if is_aligned { second } else { 0 } };
        // SAFETY: the allocator checks both numbers.
        let block = allocate(request, |next| unsafe {
            if is_aligned { (next.memalign)(second, size.max(1)) } else { (next.malloc)(size.max(1)) }
        });
        if !block.is_null() {
            return block;
        }
        // Only the real one can call the program's handler, and throw.
        let real = operator_at(next::address_in_any_runtime(self.name) as usize).unwrap_or_else(|| system::abort());
        // SAFETY: the caller's arguments.
        unsafe { real(size, second, third) }
    }

    #[inline(always)]
    unsafe fn delete_block(&self, _is_aligned: bool, [block, second, third]: [usize; 3]) -> Block {
        // SAFETY: the caller's arguments.
        unsafe {
            match self.next() {
                Some(next) => return next(block, second, third),
                None => release(block as Block),
            }
        }
        core::ptr::null_mut()
    }
}

macro_rules! forms {
    ($($symbol:ident $method:ident $is_aligned:literal,)*) => {
        #[allow(non_camel_case_types, reason = "these are C++'s mangled names")]
        enum Index { $($symbol),* }

        static FORMS: [Form; [$($is_aligned),*].len()] = [$(Form {
            name: match CStr::from_bytes_with_nul(concat!(stringify!($symbol), "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => unreachable!(),
            },
            next: AtomicUsize::new(0),
        }),*];

        $(#[unsafe(no_mangle)]
        pub unsafe extern "C" fn $symbol(first: usize, second: usize, third: usize) -> Block {
            // SAFETY: the caller's arguments.
            unsafe { FORMS[Index::$symbol as usize].$method($is_aligned, [first, second, third]) }
        })*
    };
}

forms! {
    _Znwm new_block false,
    _Znam new_block false,
    _ZnwmRKSt9nothrow_t new_block false,
    _ZnamRKSt9nothrow_t new_block false,
    _ZnwmSt11align_val_t new_block true,
    _ZnamSt11align_val_t new_block true,
    _ZnwmSt11align_val_tRKSt9nothrow_t new_block true,
    _ZnamSt11align_val_tRKSt9nothrow_t new_block true,
    _ZdlPv delete_block false,
    _ZdaPv delete_block false,
    _ZdlPvm delete_block false,
    _ZdaPvm delete_block false,
    _ZdlPvRKSt9nothrow_t delete_block false,
    _ZdaPvRKSt9nothrow_t delete_block false,
    _ZdlPvSt11align_val_t delete_block true,
    _ZdaPvSt11align_val_t delete_block true,
    _ZdlPvmSt11align_val_t delete_block true,
    _ZdaPvmSt11align_val_t delete_block true,
    _ZdlPvSt11align_val_tRKSt9nothrow_t delete_block true,
    _ZdaPvSt11align_val_tRKSt9nothrow_t delete_block true,
}

/// From now on, calls go to the next definition of each form.
pub fn pass_on() {
    for form in &FORMS {
        form.next.store(next::address_of(form.name) as usize, Ordering::Relaxed);
    }
}
