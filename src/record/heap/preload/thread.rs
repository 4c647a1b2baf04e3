//! The library's thread-local state, and what it reads from the C library's thread control block.

use core::arch::{asm, global_asm};
use core::cell::Cell;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use crate::protocol::ResizeState;
use crate::protocol::state::thread_table;
use crate::{PAGE, STATE};

/// One thread's state. It starts as all zeros.
#[repr(C)]
pub struct ThreadLocals {
    /// The recorder reads this while the thread is stopped for a scan.
    pub resize: ResizeState,
    /// Bytes still to be allocated before the next sample. Stays at 0 where every call is recorded.
    pub until_sample: Cell<u64>,
    /// The state of the random number generator that draws sample points.
    pub random: Cell<u64>,
    /// The writer that `random` was seeded for.
    pub writer: Cell<u64>,
    /// The stack pointer of the hook that has called into an allocator, or 0 if none has.
    pub hook_frame: Cell<u64>,
    /// The lowest address of the stack that the C library gave the thread. It is 0 before that is
    /// looked up, and `u64::MAX` if there is none.
    pub stack_start: Cell<u64>,
    /// Whether unwinding has come across a new library since the thread last sent a stack.
    pub found_new_library: Cell<bool>,
    /// Counts the stacks that were not among the [recent ones](crate::recent_stacks).
    pub stack_misses: Cell<u8>,
}

// Rust's own thread-locals go through `__tls_get_addr` in a shared library, which can call
// `malloc`. This has a fixed place beside the thread pointer.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl trace_heap_thread",
    ".hidden trace_heap_thread",
    "trace_heap_thread: .zero {size}",
    ".popsection",
    size = const size_of::<ThreadLocals>(),
);

/// One entry of the [table of threads](thread_table).
#[repr(C)]
struct TableEntry {
    control_block: AtomicU64,
    /// The C library gives the control block of a thread that has ended to a later one.
    id: AtomicU32,
    locals: ThreadLocals,
}

const _: () = assert!(
    size_of::<TableEntry>() <= thread_table::ENTRY_BYTES
        && core::mem::offset_of!(TableEntry, locals.resize) == thread_table::RESIZE_OFFSET
);

#[inline(always)]
fn table_entry(table: usize, offset: usize) -> &'static TableEntry {
    // SAFETY: the table is never unmapped, the offset is that of an entry, and zeros are valid.
    unsafe { &*((table + offset) as *const TableEntry) }
}

/// Finds the entry of a thread that does not have the first that it tries, or is new.
///
/// Nothing says when a thread has ended. So if all its entries are taken, a thread takes the first
/// anyway. Should that one's owner still run, it gets a fresh state at its next call.
#[cold]
#[inline(never)]
fn claim_entry() -> &'static ThreadLocals {
    let (table, control_block) = (STATE.threads.load(Ordering::Relaxed), control_block());
    let is_ours = |entry: &&TableEntry| match entry.control_block.load(Ordering::Relaxed) {
        0 => entry
            .control_block
            .compare_exchange(0, control_block, Ordering::Relaxed, Ordering::Relaxed)
            .is_ok(),
        owner => owner == control_block,
    };
    let mut entries = thread_table::offsets(control_block).map(|at| table_entry(table, at));
    let entry = entries.find(is_ours).unwrap_or_else(|| {
        let first = table_entry(table, thread_table::first_offset(control_block));
        first.control_block.store(control_block, Ordering::Relaxed);
        first
    });
    let locals = &entry.locals;
    if entry.id.load(Ordering::Relaxed) != id() {
        entry.id.store(id(), Ordering::Relaxed);
        locals.resize.address.store(0, Ordering::Relaxed);
        locals.resize.is_moving.store(0, Ordering::Relaxed);
        let words = [
            &locals.until_sample,
            &locals.random,
            &locals.writer,
            &locals.hook_frame,
            &locals.stack_start,
        ];
        words.into_iter().for_each(|word| word.set(0));
    }
    locals
}

#[inline(always)]
pub fn current() -> &'static ThreadLocals {
    at_hand().unwrap_or_else(claim_entry)
}

/// The thread's state, unless that takes a search. This calls nothing, so its caller need save no
/// registers.
#[inline(always)]
pub fn at_hand() -> Option<&'static ThreadLocals> {
    let table = STATE.threads.load(Ordering::Relaxed);
    if table != 0 {
        let block = control_block();
        let entry = table_entry(table, thread_table::first_offset(block));
        let is_ours = entry.control_block.load(Ordering::Relaxed) == block
            && entry.id.load(Ordering::Relaxed) == id();
        return is_ours.then_some(&entry.locals);
    }
    let thread: *const ThreadLocals;
    // SAFETY: that is the address of this thread's copy, which lasts as long as the thread. Cells
    // keep it from others.
    unsafe {
        asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + trace_heap_thread@GOTTPOFF]",
            out(reg) thread,
            options(nostack, pure, readonly),
        );
        Some(&*thread)
    }
}

/// glibc's `struct pthread` has the thread's id here, after a header that is a fixed part of the
/// ABI and two links.
const ID_OFFSET: usize = 0x2d0;
/// No version of that structure is shorter than this.
const CONTROL_BLOCK_BYTES: usize = 0x800;
/// musl's has the id here. Before 1.2.1 that word was unused, and the id came next.
const MUSL_ID_OFFSET: usize = 0x30;
const MUSL_CONTROL_BLOCK_BYTES: usize = 0x98;

#[inline(always)]
fn is_musl() -> bool {
    STATE.is_musl.load(Ordering::Relaxed) != 0
}

/// The address of the C library's `struct pthread` for this thread.
#[inline(always)]
pub fn control_block() -> u64 {
    let address;
    // SAFETY: the ABI has the block's first word point to the block.
    unsafe { asm!("mov {}, qword ptr fs:[0]", out(reg) address, options(nostack, pure, readonly)) };
    address
}

/// The thread's id, without a system call. The kernel writes it there at each `fork` and
/// `pthread_create`.
#[inline(always)]
pub fn id() -> u32 {
    // SAFETY: each is a field of this thread's control block.
    let field = |at| unsafe { ((control_block() as usize + at) as *const u32).read_volatile() };
    if !is_musl() {
        return field(ID_OFFSET);
    }
    Some(field(MUSL_ID_OFFSET))
        .filter(|&id| id != 0)
        .unwrap_or_else(|| field(MUSL_ID_OFFSET + 8))
}

/// Where the memory starts that the C library gave this thread for its stack. The control block is
/// at its end.
///
/// The block has that address and the size side by side, at an offset that differs between
/// versions. They are known by their values. The main thread has none.
#[cold]
pub fn start_of_stack() -> Option<u64> {
    let block = control_block();
    let (id_offset, block_bytes) = match is_musl() {
        true => (MUSL_ID_OFFSET, MUSL_CONTROL_BLOCK_BYTES),
        false => (ID_OFFSET, CONTROL_BLOCK_BYTES),
    };
    // SAFETY: the words lie in this thread's control block.
    let word = |offset: usize| unsafe { ((block as usize + offset) as *const u64).read_volatile() };
    let ends_with_block = |&(start, size): &(u64, u64)| {
        (1..block).contains(&start)
            && size < 1 << 40
            && (start + size)
                .checked_sub(block)
                .is_some_and(|distance| (block_bytes as u64..2 * PAGE as u64).contains(&distance))
    };
    let pairs = (id_offset..block_bytes - 8)
        .step_by(8)
        .map(|offset| (word(offset), word(offset + 8)));
    // The thread's own keys and its argument come earlier, and could hold anything.
    pairs
        .rev()
        .find(|pair| ends_with_block(pair) && pair.0.is_multiple_of(PAGE as u64) && pair.1 < pair.0)
        .map(|(start, _)| start)
}

impl ThreadLocals {
    /// Whether a block of `size` bytes reaches the next sample. An empty one counts as a byte.
    #[inline(always)]
    pub fn passes_sample_point(&self, size: usize) -> bool {
        let left = self.until_sample.get().saturating_sub(size.max(1) as u64);
        self.until_sample.set(left);
        left == 0
    }

    /// Counts a block of `size` bytes if it falls short of the next sample, and returns whether it
    /// does.
    #[inline(always)]
    pub fn stays_short_of_sample_point(&self, size: usize) -> bool {
        let (left, size) = (self.until_sample.get(), size.max(1) as u64);
        if left > size {
            self.until_sample.set(left - size);
        }
        left > size
    }

    /// Draws the distance to the next sample, which is exponential, so that samples form a Poisson
    /// process.
    pub fn draw_sample_point(&self, mean: u64) {
        // SplitMix64.
        self.random
            .set(self.random.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
        let mut bits = self.random.get();
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        let uniform = (((bits ^ bits >> 31) >> 11) + 1) as f64 / (1u64 << 53) as f64;
        self.until_sample
            .set(((-logarithm(uniform) * mean as f64) as u64).saturating_add(1));
    }
}

/// The natural logarithm, to seven places. `core` has none, and the program may not have loaded
/// libm.
fn logarithm(number: f64) -> f64 {
    let exponent = (number.to_bits() >> 52) as i64 - 1023;
    let fraction = f64::from_bits(number.to_bits() & ((1 << 52) - 1) | 1023 << 52);
    let ratio = (fraction - 1.0) / (fraction + 1.0);
    let series = [13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0]
        .iter()
        .fold(0.0, |sum, odd| sum * ratio * ratio + 1.0 / odd);
    exponent as f64 * core::f64::consts::LN_2 + 2.0 * ratio * series
}
