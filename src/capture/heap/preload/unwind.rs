//! Walks this thread's own stack. The rule for each return address is worked out once, and then costs one look-up.

use core::arch::asm;
use core::sync::atomic::{AtomicU64, Ordering};

use crate::frames::{self, Base, Rule};
use crate::protocol::MOST_FRAMES;

/// A frame pointer that is further than this from the stack pointer is taken for something else.
const LARGEST_FRAME: u64 = 64 << 20;

const BUCKET_BITS: u32 = 14;
const RULE_BITS: u32 = 31;
/// User addresses have 47 bits. An entry holds those that its bucket does not imply, and then the rule.
static RULES: [[AtomicU64; 4]; 1 << BUCKET_BITS] = [const { [const { AtomicU64::new(0) }; 4] }; 1 << BUCKET_BITS];
static GENERATION: AtomicU64 = AtomicU64::new(0x243f_6a88_85a3_08d3);

unsafe extern "C" {
    /// The start of this library. Its code lies between that and its variables.
    safe static __ehdr_start: u8;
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
    for entry in RULES.as_flattened().iter().filter(|entry| entry.load(Ordering::Relaxed) != 0) {
        entry.store(0, Ordering::Relaxed);
    }
}

fn pack(rule: Rule) -> u64 {
    let fits =
        rule.offset % 8 == 0 && rule.offset / 8 < 1 << 20 && rule.saved_fp % 8 == 0 && rule.saved_fp / 8 < 1 << 8;
    if fits { rule.base as u64 | (rule.saved_fp / 8) << 3 | (rule.offset / 8) << 11 } else { Base::Unknown as u64 }
}

#[inline(always)]
fn unpack(entry: u64) -> Rule {
    let base = match entry & 7 {
        0 => Base::StackPointer,
        1 => Base::FramePointer,
        2 => Base::Realigned,
        3 => Base::Signal,
        4 => Base::Outermost,
        _ => Base::Unknown,
    };
    Rule { base, saved_fp: (entry >> 3 & 0xff) * 8, offset: (entry >> 11 & 0xf_ffff) * 8 }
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
    let Some(rule) = frames::rule_at(pc) else { return Base::Unknown as u64 };
    let entry = pc >> BUCKET_BITS << RULE_BITS | pack(rule);
    let free = bucket.iter().find(|entry| entry.load(Ordering::Relaxed) == 0);
    free.unwrap_or(&bucket[(pc >> 20) as usize % 4]).store(entry, Ordering::Relaxed);
    entry
}

/// The registers that unwinding needs.
#[derive(Clone, Copy)]
pub struct Place {
    /// Just past an instruction, as a return address is.
    pc: u64,
    sp: u64,
    fp: u64,
}

impl Place {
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

/// Shows `visit` each return address outside this library, innermost first. Returns whether it reached the thread's start.
#[inline(always)]
pub fn walk(start: Place, mut visit: impl FnMut(u64)) -> bool {
    /// Where the kernel puts the interrupted registers, in the frame of a signal.
    const SIGNAL_FP: u64 = 120;
    const SIGNAL_SP: u64 = 160;
    const SIGNAL_PC: u64 = 168;
    // SAFETY: each address is one that the unwinding tables give in a live frame of this thread. They are trusted as they
    // are when an exception is thrown, and code without them ends the walk.
    let read = |address: u64| unsafe { (address as *const u64).read_volatile() };
    let own_code = &raw const __ehdr_start as u64..&raw const RULES as u64;
    let Place { mut pc, mut sp, mut fp } = start;
    for _ in 0..MOST_FRAMES {
        if pc >> BUCKET_BITS <= 1 {
            return pc == 0;
        }
        let rule = rule_at(pc - 1);
        if !own_code.contains(&pc) {
            // No call comes before the return address of a handler, and readers look one byte back.
            visit(pc + u64::from(rule.base == Base::Signal));
        }
        let has_frame = fp.wrapping_sub(sp) < LARGEST_FRAME;
        let frame_end = match rule.base {
            Base::StackPointer => sp + rule.offset,
            Base::FramePointer if has_frame => fp + rule.offset,
            Base::Realigned if has_frame => {
                let frame_end = read(fp - rule.offset);
                fp = read(fp);
                frame_end
            }
            Base::Signal => {
                pc = read(sp + SIGNAL_PC) + 1;
                fp = read(sp + SIGNAL_FP);
                sp = read(sp + SIGNAL_SP);
                continue;
            }
            base => return base == Base::Outermost,
        };
        if frame_end <= sp {
            return false;
        }
        pc = read(frame_end - 8);
        if rule.saved_fp != 0 {
            fp = read(frame_end - rule.saved_fp);
        }
        sp = frame_end;
    }
    false
}
