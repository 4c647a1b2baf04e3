//! Makes unwind rules from the frame sizes in Go's line table.
//!
//! That table is in stripped binaries too, and says more than Go's `.debug_frame`, which has no
//! word of saved frame pointers, of where a stack ends, or of the functions that change stacks.
//!
//! A goroutine has a small stack of its own. For the garbage collector, C code and the vdso, Go
//! moves to the thread's *system stack*, and leaves the frame pointer pointing into the goroutine's
//! stack. A sample's copy has only one of the two, so the rest comes from frame pointers.

use super::{PlainRule, UnwindRule};
use crate::input::InstructionSet;
use crate::model::FramePointerUse;
use crate::symbols::formats::go::GoFunction;

/// The functions at which stacks start. `mcall` and `morestack` run the scheduler and grow stacks.
/// They never return, and the goroutine that called them may be running on another thread by now.
pub const OUTERMOST_FUNCTIONS: [&str; 5] = [
    "runtime.goexit",
    "runtime.mstart",
    "runtime.rt0_go",
    "runtime.mcall",
    "runtime.morestack",
];

/// The functions that change stacks in Go 1.16, which has no flag for that.
const SWITCHING_FUNCTIONS: [&str; 4] = [
    "runtime.systemstack",
    "runtime.asmcgocall",
    "runtime.nanotime1",
    "runtime.walltime1",
];

/// The rule at `address`, which is in `function`.
pub fn rule(cpu: InstructionSet, function: &GoFunction<'_>, address: u64) -> UnwindRule {
    let name = function.name();
    if OUTERMOST_FUNCTIONS.contains(&name) {
        return UnwindRule::Outermost;
    }
    let Some(frame_size) = function.frame_size(address) else {
        return UnwindRule::NoRow;
    };
    // `cgocallback` moves from C back to the goroutine's stack, and builds a frame there that leads
    // to the Go code that called C.
    let is_marked = function.writes_stack_pointer() || SWITCHING_FUNCTIONS.contains(&name);
    if is_marked && name != "runtime.cgocallback" {
        return UnwindRule::StackSwitch {
            has_frame: frame_size > 0,
        };
    }
    plain_rule(cpu, frame_size).map_or(UnwindRule::NoRow, |plain| UnwindRule::Go {
        plain,
        is_injected: matches!(name, "runtime.asyncPreempt" | "runtime.cgocallback"),
    })
}

/// The rule of a function that has `frame_size` bytes on the stack. Every Go function that has any
/// saves the frame pointer.
fn plain_rule(cpu: InstructionSet, frame_size: u32) -> Option<PlainRule> {
    let size = i32::try_from(frame_size).ok()?;
    let (offset, saved_fp, return_address) = match (cpu, size) {
        (InstructionSet::X86_64, 0) => (8, None, Some(-8)),
        (InstructionSet::X86_64, _) => (size.checked_add(8)?, Some(-16), Some(-8)),
        (InstructionSet::Aarch64, 0) => (0, None, None),
        // The return address is the lowest word of the frame. The frame pointer is saved below
        // that, which for the innermost frame is outside the copy.
        (InstructionSet::Aarch64, _) => (size, None, Some((-size).try_into().ok()?)),
    };
    Some(PlainRule {
        is_from_fp: false,
        offset,
        saved_fp,
        return_address,
    })
}

/// How `function` uses the frame pointer at `address`.
pub fn frame_pointer_use(function: &GoFunction<'_>, address: u64) -> FramePointerUse {
    match function.frame_size(address) {
        Some(0) if !OUTERMOST_FUNCTIONS.contains(&function.name()) => FramePointerUse::Callers,
        Some(1..) => FramePointerUse::Own,
        _ => FramePointerUse::Unknown,
    }
}
