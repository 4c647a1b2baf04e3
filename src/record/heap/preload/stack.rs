//! Reads the running thread's stack, and only where memory is known to be.
//!
//! Unwinding tables can be wrong, as they are in some hand-written assembly, and a coroutine's
//! stack can end without saying so. Either would send a walk that trusted them into unmapped
//! memory, and crash the program.

use core::ops::Range;
use core::sync::atomic::Ordering;

use crate::thread::{self, ThreadLocals};
use crate::{PAGE, STATE, sandbox, system};

/// Linux maps nothing else within this distance below the main thread's stack.
const MAIN_STACK_GAP: u64 = 128 << 20;

/// Reads words of a stack. It knows that a word can be read at each of the `count` addresses from
/// `start`, and asks the kernel about any other.
#[derive(Clone, Copy)]
pub struct StackReader {
    start: u64,
    count: u64,
}

impl StackReader {
    #[inline(always)]
    fn over(memory: Range<u64>) -> Self {
        Self {
            start: memory.start,
            count: (memory.end - memory.start).saturating_sub(7),
        }
    }

    /// A reader for the range from `sp`, the stack pointer of a live frame, to the end of its
    /// stack. On a stack that the program made itself, for a coroutine or a signal handler, only
    /// the rest of the page is known. That is nothing if `sp` is on a page's edge, since the stack
    /// may end there.
    #[inline(always)]
    pub fn from(thread: &ThreadLocals, sp: u64) -> Self {
        let main_end = STATE.end_of_main_stack.load(Ordering::Relaxed);
        if main_end.wrapping_sub(sp) < MAIN_STACK_GAP {
            return Self::over(sp..main_end);
        }
        if thread.stack_start.get() == 0 {
            thread
                .stack_start
                .set(thread::start_of_stack().unwrap_or(u64::MAX));
        }
        let own = thread.stack_start.get()..thread::control_block();
        Self::over(
            sp..if own.contains(&sp) {
                own.end
            } else {
                sp.next_multiple_of(PAGE as u64)
            },
        )
    }

    /// The word that is `distance` bytes into the memory that is known, if that reaches so far.
    #[inline(always)]
    pub fn read_known(self, distance: u64) -> Option<u64> {
        // SAFETY: the word is in readable memory.
        let read = || unsafe { ((self.start + distance) as *const u64).read_unaligned() };
        (distance < self.count).then(read)
    }

    #[inline(always)]
    pub fn read(&mut self, address: u64) -> Option<u64> {
        if address.wrapping_sub(self.start) >= self.count {
            *self = Self::over(readable_page(address)?);
        }
        // SAFETY: the word is in readable memory.
        Some(unsafe { (address as *const u64).read_unaligned() })
    }
}

/// The page of the word at `address`, if that is aligned and the kernel says that it can be read.
#[cold]
#[inline(never)]
fn readable_page(address: u64) -> Option<Range<u64>> {
    let start = address - address % PAGE as u64;
    let is_readable =
        address.is_multiple_of(8) && sandbox::allows_futex() && system::is_readable(start);
    is_readable.then(|| start..start + PAGE as u64)
}
