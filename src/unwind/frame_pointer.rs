//! Uses x86-64's frame pointers where call-frame information alone cannot finish a walk.

use super::UnwindTables;
use super::evaluate::StackMemory;
use super::rule_cache::with_cache;
use crate::input::{InstructionSet, UserState, WalkEnd, WalkedFrame, WalkedStack};
use crate::model::{AddressSpace, ModuleId};
use crate::symbols::cfi::{PlainRule, UnwindRule};

/// The rule of a function that has made the usual frame. Its frame pointer points at the saved
/// frame pointer of its caller, and the return address is above that.
const IN_FRAME: UnwindRule = UnwindRule::Plain(PlainRule {
    is_from_fp: true,
    offset: 16,
    saved_fp: Some(-16),
    return_address: Some(-8),
});

/// Whether the frame pointer of code with this rule leads to its callers.
fn has_frame_pointer(rule: UnwindRule) -> bool {
    match rule {
        UnwindRule::Go { plain, .. } => plain.saved_fp.is_some(),
        UnwindRule::StackSwitch { .. } => true,
        _ => rule == IN_FRAME,
    }
}

/// Continues a walk that has left its copy with `chain`, which the kernel read by following frame
/// pointers.
///
/// That chain is right only where the code keeps a frame pointer. So a return address is taken from
/// it only for as long as the tables say that the function before it had made a frame.
#[cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, reason = "only the Linux recorder has both")
)]
pub fn continue_by_frame_pointers<'t>(
    state: &UserState<'_>,
    chain: &[u64],
    space: &AddressSpace,
    tables_of: impl Fn(ModuleId) -> Option<&'t UnwindTables>,
    walk: &mut WalkedStack,
) {
    let has_left_copy = matches!(walk.end, WalkEnd::CopyEnded | WalkEnd::OtherStack);
    if !has_left_copy || state.cpu != InstructionSet::X86_64 {
        return;
    }
    // Recursion repeats return addresses, so the position in the chain is found from the stack
    // addresses of the frames.
    let memory = StackMemory {
        start: state.sp,
        bytes: state.stack,
    };
    let frames = std::iter::successors(state.registers.get(state.cpu.fp()), |&frame| {
        memory.word(frame).ok()
    });
    let Some(position) = frames
        .take(chain.len())
        .position(|frame| Some(frame) == walk.last_frame_pointer)
    else {
        return;
    };
    let rule_at = |address: u64| {
        let mapping = space.find(address)?;
        let tables = tables_of(mapping.module)?;
        Some(if tables.is_generated() {
            IN_FRAME
        } else {
            with_cache(|cache| cache.rule(tables, mapping.relative(address)))
        })
    };
    let mut callers = chain.iter().skip(position + 1);
    while let Some(&callee) = walk.frames.last() {
        let rule = rule_at(callee.address.wrapping_sub((walk.frames.len() > 1).into()));
        if rule == Some(UnwindRule::Outermost) {
            walk.end = WalkEnd::ThreadStart;
        }
        let is_caller = |address: &&u64| {
            rule.is_some_and(has_frame_pointer) && space.find(address.wrapping_sub(1)).is_some()
        };
        let Some(&address) = callers.next().filter(is_caller) else {
            return;
        };
        walk.frames.push(WalkedFrame {
            address,
            sp: callee.sp,
        });
    }
}

/// Works out a function's frame pointer from its stack pointer `sp`, assuming that its frame is as
/// large as its prologue makes it. `offset` is where it is executing, in its file. Returns the
/// frame pointer, and the offset at which the function starts.
///
/// Arguments that it has pushed for a call are allowed for, if it drops them straight after that
/// call. Otherwise, or if it calls `alloca`, it has more on the stack. So the caller must check the
/// result.
pub fn frame_by_prologue(tables: &UnwindTables, offset: u64, sp: u64) -> Option<(u64, u64)> {
    const PROLOGUE_BYTES: u64 = 64;
    // The return address and the frame pointer are above the frame, and the other saved registers
    // in it.
    let (distance, pushed) = tables.with_row(offset, |row| {
        (
            row.offset_in_function,
            row.rules.registers().count().saturating_sub(2),
        )
    })?;
    let start = offset.checked_sub(distance)?;
    let prologue = tables
        .code_from(start)
        .get(..distance.min(PROLOGUE_BYTES) as usize)?;
    let locals = (0..prologue.len()).find_map(|at| match prologue[at..] {
        // sub $n, %rsp, with a short or a long number, and add $-128, %rsp
        [0x48, 0x83, 0xec, bytes, ..] => Some(u64::from(bytes)),
        [0x48, 0x81, 0xec, a, b, c, d, ..] => Some(u32::from_le_bytes([a, b, c, d]).into()),
        [0x48, 0x83, 0xc4, 0x80, ..] => Some(128),
        _ => None,
    });
    // `offset` is the last byte of a call. An `add $n, %rsp` that leads into the epilogue drops the
    // locals instead.
    let arguments = match *tables.code_from(offset + 1) {
        [0x48, 0x83, 0xc4, _, 0x41 | 0x5b | 0x5d, ..] => 0,
        [0x48, 0x83, 0xc4, bytes @ 0..0x80, ..] => u64::from(bytes),
        _ => 0,
    };
    Some((
        sp.wrapping_add(arguments + locals.unwrap_or(0) + 8 * pushed as u64),
        start,
    ))
}
