//! Walks this thread's own stack. The rule for each return address is worked out once, and then costs one look-up.

use core::arch::asm;
use core::ops::{ControlFlow, Range};
use core::sync::atomic::{AtomicU64, Ordering};

use crate::frames::{self, Base, Rule};
use crate::protocol::MOST_FRAMES;
use crate::stack::Stack;
use crate::thread::{self, Thread};

const BUCKET_BITS: u32 = 14;
const RULE_BITS: u32 = 31;
/// User addresses have 47 bits. An entry holds those that its bucket does not imply, and then the rule.
static RULES: [[AtomicU64; 4]; 1 << BUCKET_BITS] =
    [const { [const { AtomicU64::new(0) }; 4] }; 1 << BUCKET_BITS];
static GENERATION: AtomicU64 = AtomicU64::new(0x243f_6a88_85a3_08d3);

/// The addresses of this library's code, which lies between its header and its variables.
#[inline(always)]
pub fn own_code() -> Range<u64> {
    unsafe extern "C" {
        safe static __ehdr_start: u8;
    }
    &raw const __ehdr_start as u64..&raw const RULES as u64
}

/// Differs whenever the same addresses may have come to mean other code.
#[inline(always)]
pub fn generation() -> u64 {
    GENERATION.load(Ordering::Relaxed)
}

pub fn forget_code() {
    GENERATION.fetch_add(0x9e37_79b9_7f4a_7c15, Ordering::Relaxed);
    frames::forget_libraries();
    // A page that is only read takes no memory.
    for entry in RULES
        .as_flattened()
        .iter()
        .filter(|entry| entry.load(Ordering::Relaxed) != 0)
    {
        entry.store(0, Ordering::Relaxed);
    }
}

fn pack(rule: Rule) -> u64 {
    let fits = (rule.offset | rule.saved_fp).is_multiple_of(8)
        && rule.offset / 8 < 1 << 20
        && rule.saved_fp / 8 < 1 << 8;
    if fits {
        rule.base as u64 | (rule.saved_fp / 8) << 3 | (rule.offset / 8) << 11
    } else {
        Base::Unknown as u64
    }
}

#[inline(always)]
fn unpack(entry: u64) -> Rule {
    // A `match` would cost a second look-up for each frame.
    // SAFETY: the bases are numbered from 0, and the last is `Unknown`.
    let base =
        unsafe { core::mem::transmute::<u8, Base>((entry as u8 & 7).min(Base::Unknown as u8)) };
    Rule {
        base,
        saved_fp: (entry >> 3 & 0xff) * 8,
        offset: (entry >> 11 & 0xf_ffff) * 8,
    }
}

#[inline(always)]
fn rule_at(pc: u64) -> Rule {
    let bucket = &RULES[(pc ^ pc >> BUCKET_BITS) as usize % RULES.len()];
    for entry in bucket {
        let entry = entry.load(Ordering::Relaxed);
        if entry >> RULE_BITS == pc >> BUCKET_BITS {
            return unpack(entry);
        }
    }
    unpack(learn(pc, bucket))
}

#[cold]
#[inline(never)]
fn learn(pc: u64, bucket: &[AtomicU64; 4]) -> u64 {
    let Some(rule) = frames::rule_at(pc) else {
        return Base::Unknown as u64;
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
pub struct Registers {
    /// Just past an instruction, as a return address is.
    pc: u64,
    sp: u64,
    fp: u64,
}

impl Registers {
    /// In the calling function, and of use until that returns.
    #[inline(always)]
    pub fn here() -> Self {
        let pc;
        let sp;
        let fp;
        // SAFETY: this only copies registers. They are named, lest the frame pointer be chosen for an output.
        unsafe {
            asm!(
                "lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
                out("rax") pc, out("rcx") sp, out("rdx") fp,
                options(nomem, preserves_flags),
            );
        }
        Self { pc, sp, fp }
    }
}

/// The stack pointer of the calling function, which is the same at each call that it makes.
#[inline(always)]
pub fn stack_pointer() -> u64 {
    let sp;
    // SAFETY: this only copies a register. Without `nostack`, the function's frame is set up by then.
    unsafe { asm!("mov {}, rsp", out(reg) sp, options(nomem, preserves_flags)) };
    sp
}

/// A call that has not returned.
pub struct Frame {
    /// Its return address.
    pub pc: u64,
    sp: u64,
    /// Whether that is the code to which a signal's handler returns.
    pub is_signal: bool,
}

/// Shows `visit` each frame, innermost first, until it breaks off. Returns whether it reached the thread's start.
#[inline(always)]
pub fn walk(
    thread: &Thread,
    start: Registers,
    mut visit: impl FnMut(Frame) -> ControlFlow<()>,
) -> bool {
    let mut stack = Stack::from(thread, start.sp);
    let mut registers = start;
    for _ in 0..MOST_FRAMES {
        let Registers { pc, sp, .. } = registers;
        // The table of rules has room for 47 bits, and takes an entry of 0 for an empty one.
        if !(2..1 << (47 - BUCKET_BITS)).contains(&(pc >> BUCKET_BITS)) {
            return pc == 0;
        }
        let rule = rule_at(pc - 1);
        if visit(Frame {
            pc,
            sp,
            is_signal: rule.base == Base::Signal,
        })
        .is_break()
        {
            return false;
        }
        match step(&mut stack, registers, rule) {
            Some(caller) => registers = caller,
            None => return rule.base == Base::Outermost,
        }
    }
    false
}

/// The registers of the caller, if there is one and it can be found.
#[inline(always)]
fn step(stack: &mut Stack, registers: Registers, rule: Rule) -> Option<Registers> {
    let Registers { sp, mut fp, .. } = registers;
    if !matches!(rule.base, Base::StackPointer | Base::FramePointer) {
        return if rule.base == Base::Outermost {
            None
        } else {
            rare_step(*stack, registers, rule)
        };
    }
    let frame_end = if rule.base == Base::StackPointer {
        sp
    } else {
        fp
    }
    .wrapping_add(rule.offset);
    if frame_end <= sp {
        return None;
    }
    // A signal can come in an epilogue, whose rows go on naming the slot that it has popped.
    let saved_fp = frame_end.wrapping_sub(rule.saved_fp);
    if rule.saved_fp != 0 && saved_fp >= sp {
        fp = stack.read(saved_fp)?;
    }
    Some(Registers {
        pc: stack.read(frame_end.wrapping_sub(8))?,
        sp: frame_end,
        fp,
    })
}

#[cold]
#[inline(never)]
fn rare_step(
    mut stack: Stack,
    Registers { sp, fp, .. }: Registers,
    rule: Rule,
) -> Option<Registers> {
    /// Where the kernel puts the interrupted registers, in the frame of a signal.
    const SIGNAL_FP: u64 = 120;
    const SIGNAL_SP: u64 = 160;
    const SIGNAL_PC: u64 = 168;
    match rule.base {
        Base::Realigned => {
            let frame_end = stack
                .read(fp.wrapping_sub(rule.offset))
                .filter(|&end| end > sp)?;
            Some(Registers {
                pc: stack.read(frame_end - 8)?,
                sp: frame_end,
                fp: stack.read(fp)?,
            })
        }
        Base::Signal => {
            let mut saved = |offset: u64| stack.read(sp.wrapping_add(offset));
            Some(Registers {
                pc: saved(SIGNAL_PC)?.wrapping_add(1),
                fp: saved(SIGNAL_FP)?,
                sp: saved(SIGNAL_SP)?,
            })
        }
        Base::StackPointer | Base::FramePointer | Base::Outermost | Base::Unknown => None,
    }
}

/// Who has called a hook while an earlier hook of the thread has not returned.
pub enum Caller {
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

/// `outer` and `own` are the stack pointers of the earlier hook and of the one that asks.
pub fn caller_within(outer: u64, own: u64) -> Caller {
    let mut found = None;
    let mut last_address = 0;
    let is_whole = walk(thread::current(), Registers::here(), |frame| {
        last_address = frame.pc;
        if frame.is_signal {
            found = Some(Caller::SignalHandler);
        } else if frame.sp == outer && outer > own && own_code().contains(&frame.pc) {
            found = Some(Caller::Hook);
        }
        if found.is_some() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    found.unwrap_or(if is_whole {
        Caller::Program
    } else {
        Caller::Unknown { last_address }
    })
}
