//! Walks this thread's own stack. The rule for each return address is worked out once, and then
//! costs one look-up.

use core::arch::asm;
use core::ops::{ControlFlow, Range};
use core::sync::atomic::{AtomicU64, Ordering};

use crate::eh_frame::{self, CallerRule, CfaBase};
use crate::protocol::MAX_FRAMES;
use crate::recent_stacks::RecentStacks;
use crate::stack::StackReader;
use crate::thread::{self, ThreadLocals};

const BUCKET_BITS: u32 = 14;
const RULE_BITS: u32 = 31;

/// What is cached by the addresses of code. It fills whole pages, so that the recorder can clear it
/// by mapping them anew.
#[repr(C, align(4096))]
pub struct UnwindCaches {
    /// A four-way set-associative cache of unwind rules, by address. User addresses have 47 bits.
    /// An entry holds those that its bucket does not imply, and then the packed rule.
    rules: [[AtomicU64; 4]; 1 << BUCKET_BITS],
    pub stacks: RecentStacks,
}

// SAFETY: it holds only atomic numbers.
pub static CACHES: UnwindCaches = unsafe { core::mem::zeroed() };
static GENERATION: AtomicU64 = AtomicU64::new(0x243f_6a88_85a3_08d3);

/// The addresses of this library's code, which lies between its header and its variables.
#[inline(always)]
pub fn own_code() -> Range<u64> {
    unsafe extern "C" {
        safe static __ehdr_start: u8;
    }
    &raw const __ehdr_start as u64..&raw const CACHES as u64
}

/// A seed for stack hashes, which changes whenever the same addresses may have come to mean other
/// code.
#[inline(always)]
pub fn generation() -> u64 {
    GENERATION.load(Ordering::Relaxed)
}

/// Forgets all that is cached by code address, after a library has been unloaded.
pub fn invalidate_caches() {
    GENERATION.fetch_add(0x9e37_79b9_7f4a_7c15, Ordering::Relaxed);
    eh_frame::forget_libraries();
    // Clear only the entries in use. Writing to the others would make their pages resident.
    for entry in CACHES
        .rules
        .as_flattened()
        .iter()
        .filter(|entry| entry.load(Ordering::Relaxed) != 0)
    {
        entry.store(0, Ordering::Relaxed);
    }
}

/// Packs a rule into [`RULE_BITS`] bits. One that does not fit becomes unknown.
fn pack(rule: CallerRule) -> u64 {
    let fits = (rule.offset | rule.saved_fp).is_multiple_of(8)
        && rule.offset / 8 < 1 << 20
        && rule.saved_fp / 8 < 1 << 8;
    if fits {
        rule.base as u64 | (rule.saved_fp / 8) << 3 | (rule.offset / 8) << 11
    } else {
        CfaBase::Unknown as u64
    }
}

#[inline(always)]
fn unpack(entry: u64) -> CallerRule {
    // A `match` would cost a second look-up for each frame.
    // SAFETY: the bases are numbered from 0, and the last is `Unknown`.
    let base = unsafe {
        core::mem::transmute::<u8, CfaBase>((entry as u8 & 7).min(CfaBase::Unknown as u8))
    };
    CallerRule {
        base,
        saved_fp: (entry >> 3 & 0xff) * 8,
        offset: (entry >> 11 & 0xf_ffff) * 8,
    }
}

#[inline(always)]
fn rule_at(pc: u64) -> CallerRule {
    let bucket = &CACHES.rules[(pc ^ pc >> BUCKET_BITS) as usize % CACHES.rules.len()];
    for entry in bucket {
        let entry = entry.load(Ordering::Relaxed);
        if entry >> RULE_BITS == pc >> BUCKET_BITS {
            return unpack(entry);
        }
    }
    unpack(compute_and_cache(pc, bucket))
}

#[cold]
#[inline(never)]
fn compute_and_cache(pc: u64, bucket: &[AtomicU64; 4]) -> u64 {
    let Some(rule) = eh_frame::rule_at(pc) else {
        return CfaBase::Unknown as u64;
    };
    let entry = pc >> BUCKET_BITS << RULE_BITS | pack(rule);
    let free = bucket
        .iter()
        .find(|entry| entry.load(Ordering::Relaxed) == 0);
    free.unwrap_or(&bucket[(pc >> 20) as usize % 4])
        .store(entry, Ordering::Relaxed);
    entry
}

/// The registers that unwinding needs.
#[derive(Clone, Copy)]
pub struct UnwindRegisters {
    /// An address just past an instruction, as a return address is.
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// Where on the stack an ordinary frame had saved `fp`, or 0 if none has.
    pub fp_address: u64,
}

impl UnwindRegisters {
    /// The registers in the calling function. They are valid until that returns.
    #[inline(always)]
    pub fn here() -> Self {
        let pc;
        let sp;
        let fp;
        // SAFETY: this only copies registers. They are named, lest the frame pointer be chosen for
        // an output.
        unsafe {
            asm!(
                "lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
                out("rax") pc, out("rcx") sp, out("rdx") fp,
                options(nomem, preserves_flags),
            );
        }
        Self {
            pc,
            sp,
            fp,
            fp_address: 0,
        }
    }

    /// The registers that the calling function will return with. They are valid until it does.
    #[inline(always)]
    pub fn of_caller() -> Self {
        let frame: *const [u64; 2];
        // SAFETY: the library is built with frame pointers, so `rbp` points to the saved frame
        // pointer and the return address. Without `nostack`, the frame is set up by then.
        let [fp, pc] = unsafe {
            asm!("mov {}, rbp", out(reg) frame, options(nomem, preserves_flags));
            *frame
        };
        Self {
            pc,
            sp: frame as u64 + 16,
            fp,
            fp_address: 0,
        }
    }
}

/// The stack pointer of the calling function, which is the same at each call that it makes.
#[inline(always)]
pub fn stack_pointer() -> u64 {
    let sp;
    // SAFETY: this only copies a register. Without `nostack`, the function's frame is set up by
    // then.
    unsafe { asm!("mov {}, rsp", out(reg) sp, options(nomem, preserves_flags)) };
    sp
}

/// Calls `visit` with the registers of each frame and the base of its rule, innermost first, until
/// it breaks off. Returns whether the walk reached the thread's outermost frame.
#[inline(always)]
pub fn walk(
    thread: &ThreadLocals,
    start: UnwindRegisters,
    mut visit: impl FnMut(UnwindRegisters, CfaBase) -> ControlFlow<()>,
) -> bool {
    let mut stack = StackReader::from(thread, start.sp);
    let mut registers = start;
    for _ in 0..MAX_FRAMES {
        let pc = registers.pc;
        // The table of rules has room for 47 bits, and takes an entry of 0 for an empty one.
        if !(2..1 << (47 - BUCKET_BITS)).contains(&(pc >> BUCKET_BITS)) {
            return pc == 0;
        }
        let rule = rule_at(pc - 1);
        if visit(registers, rule.base).is_break() {
            return false;
        }
        match step(&mut stack, registers, rule) {
            Some(caller) => registers = caller,
            None => return rule.base == CfaBase::Outermost,
        }
    }
    false
}

/// The registers of the caller, if there is one and it can be found.
#[inline(always)]
fn step(
    stack: &mut StackReader,
    registers: UnwindRegisters,
    rule: CallerRule,
) -> Option<UnwindRegisters> {
    let UnwindRegisters {
        sp,
        mut fp,
        mut fp_address,
        ..
    } = registers;
    if !matches!(rule.base, CfaBase::StackPointer | CfaBase::FramePointer) {
        return if rule.base == CfaBase::Outermost {
            None
        } else {
            rare_step(*stack, sp, fp, rule)
        };
    }
    let cfa = if rule.base == CfaBase::StackPointer {
        sp
    } else {
        fp
    }
    .wrapping_add(rule.offset);
    if cfa <= sp {
        return None;
    }
    // A signal can come in an epilogue, whose rows go on naming the slot that it has popped.
    let saved_fp = cfa.wrapping_sub(rule.saved_fp);
    if rule.saved_fp != 0 && saved_fp >= sp {
        (fp, fp_address) = (stack.read(saved_fp)?, saved_fp);
    }
    Some(UnwindRegisters {
        pc: stack.read(cfa.wrapping_sub(8))?,
        sp: cfa,
        fp,
        fp_address,
    })
}

/// Unwinds a frame that realigns the stack or belongs to a signal. It is kept out of the hot loop.
#[cold]
#[inline(never)]
fn rare_step(
    mut stack: StackReader,
    sp: u64,
    fp: u64,
    rule: CallerRule,
) -> Option<UnwindRegisters> {
    /// Where the kernel puts the interrupted registers, in the frame of a signal.
    const SIGNAL_FP: u64 = 120;
    const SIGNAL_SP: u64 = 160;
    const SIGNAL_PC: u64 = 168;
    match rule.base {
        CfaBase::Realigned => {
            let cfa = stack
                .read(fp.wrapping_sub(rule.offset))
                .filter(|&end| end > sp)?;
            Some(UnwindRegisters {
                pc: stack.read(cfa - 8)?,
                sp: cfa,
                fp: stack.read(fp)?,
                fp_address: 0,
            })
        }
        CfaBase::Signal => {
            let mut saved = |offset: u64| stack.read(sp.wrapping_add(offset));
            Some(UnwindRegisters {
                pc: saved(SIGNAL_PC)?.wrapping_add(1),
                fp: saved(SIGNAL_FP)?,
                sp: saved(SIGNAL_SP)?,
                fp_address: 0,
            })
        }
        CfaBase::StackPointer | CfaBase::FramePointer | CfaBase::Outermost | CfaBase::Unknown => {
            None
        }
    }
}

/// Who has called a hook while an earlier hook of the thread has not returned.
pub enum NestedCaller {
    /// The allocator that the earlier hook called.
    Hook,
    SignalHandler,
    /// The earlier hook is no longer on the stack.
    Program,
    /// The walk could not get past this address.
    Unknown {
        last_address: u64,
    },
}

/// Unwinds to find out who called a nested hook. `outer` and `own` are the stack pointers of the
/// earlier hook and of the one that asks.
pub fn caller_within(outer: u64, own: u64) -> NestedCaller {
    let mut found = None;
    let mut last_address = 0;
    let is_whole = walk(thread::current(), UnwindRegisters::here(), |frame, base| {
        last_address = frame.pc;
        if base == CfaBase::Signal {
            found = Some(NestedCaller::SignalHandler);
        } else if frame.sp == outer && outer > own && own_code().contains(&frame.pc) {
            found = Some(NestedCaller::Hook);
        }
        if found.is_some() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    found.unwrap_or(if is_whole {
        NestedCaller::Program
    } else {
        NestedCaller::Unknown { last_address }
    })
}
