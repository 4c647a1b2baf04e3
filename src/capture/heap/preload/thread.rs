//! What each thread keeps for itself.

use core::arch::{asm, global_asm};
use core::cell::Cell;

/// Starts as all zeros.
#[repr(C)]
pub struct Thread {
    /// Bytes still to be allocated before the next sample. Stays at 0 where every call is recorded.
    pub until_sample: Cell<u64>,
    pub random: Cell<u64>,
    /// The latest reading of the clock, and the processor's count of cycles then.
    time: Cell<u64>,
    cycles: Cell<u64>,
    /// The address of the ring that `id` is for. A forked child has another ring, and another id.
    pub ring: Cell<usize>,
    pub id: Cell<u32>,
    pub is_in_allocator: Cell<bool>,
    /// It has slots reserved or is making the ring, so a signal's handler must not wait for either.
    pub is_writing: Cell<bool>,
    pub is_starting: Cell<bool>,
    /// Its last walk of the stack met a library that no walk had met before.
    pub met_library: Cell<bool>,
}

// Rust's own thread-locals go through `__tls_get_addr` in a shared library, which can call `malloc`. This has a fixed
// place beside the thread pointer.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl trace_heap_thread",
    ".hidden trace_heap_thread",
    "trace_heap_thread: .zero {size}",
    ".popsection",
    size = const size_of::<Thread>(),
);

#[inline(always)]
pub fn current() -> &'static Thread {
    let thread: *const Thread;
    // SAFETY: that is the address of this thread's copy, which lasts as long as the thread. Cells keep it from others.
    unsafe {
        asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + trace_heap_thread@GOTTPOFF]",
            out(reg) thread,
            options(nostack, pure, readonly),
        );
        &*thread
    }
}

impl Thread {
    /// The time, to within a microsecond or two. Reading the clock for every call would cost as much as its stack.
    #[inline(always)]
    pub fn now(&self) -> u64 {
        const CYCLES_BETWEEN_READINGS: u64 = 4096;
        // SAFETY: every x86-64 processor has this counter, which the C library reads for the clock too.
        let cycles = unsafe { core::arch::x86_64::_rdtsc() };
        if cycles.wrapping_sub(self.cycles.get()) >= CYCLES_BETWEEN_READINGS {
            self.time.set(crate::system::now());
            self.cycles.set(cycles);
        }
        self.time.get()
    }

    /// Whether a block of `size` bytes reaches the next sample. An empty one counts as a byte.
    #[inline(always)]
    pub fn passes_sample_point(&self, size: usize) -> bool {
        let left = self.until_sample.get().saturating_sub(size.max(1) as u64);
        self.until_sample.set(left);
        left == 0
    }

    /// Draws the distance to the next sample, which is exponential, so that samples form a Poisson process.
    pub fn draw_sample_point(&self, mean: u64) {
        // SplitMix64.
        self.random.set(self.random.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
        let mut bits = self.random.get();
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        let uniform = (((bits ^ bits >> 31) >> 11) + 1) as f64 / (1u64 << 53) as f64;
        self.until_sample.set(((-logarithm(uniform) * mean as f64) as u64).saturating_add(1));
    }
}

/// The natural one, to seven places. `core` has none, and the program may not have loaded libm.
fn logarithm(number: f64) -> f64 {
    let exponent = (number.to_bits() >> 52) as i64 - 1023;
    let fraction = f64::from_bits(number.to_bits() & ((1 << 52) - 1) | 1023 << 52);
    let ratio = (fraction - 1.0) / (fraction + 1.0);
    let series = [13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0].iter().fold(0.0, |sum, odd| sum * ratio * ratio + 1.0 / odd);
    exponent as f64 * core::f64::consts::LN_2 + 2.0 * ratio * series
}
