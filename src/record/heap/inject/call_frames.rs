//! Works out how to unwind code that has no unwind tables, as musl has none.
//!
//! It follows each function's branches from its entry, and adds up what the instructions do to the
//! stack pointer. Only calls get a rule, since a hook sees a function only while that is in a call.

use std::collections::{BTreeMap, VecDeque};

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register,
};

use crate::model::Set;

/// How to find a function's caller at one instruction. Distances are in bytes below the canonical
/// frame address (CFA), which is just above the return address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FrameShape {
    /// Where the stack pointer is, unless it has moved by an unknown amount.
    pub depth: Option<u64>,
    /// Where `rbp` points, if it is a frame pointer.
    pub frame_pointer: Option<u64>,
    /// Where the caller's `rbp` is kept.
    pub saved_rbp: Option<u64>,
    /// Whether a thread starts here. The ABI has such code clear `rbp`.
    pub is_outermost: bool,
}

impl FrameShape {
    const AT_ENTRY: Self = Self {
        depth: Some(8),
        frame_pointer: None,
        saved_rbp: None,
        is_outermost: false,
    };

    fn after(mut self, instruction: &Instruction) -> Self {
        let register = |index| {
            let is_register = instruction.op_kind(index) == OpKind::Register;
            is_register.then(|| instruction.op_register(index).full_register())
        };
        let operands = (register(0), register(1));
        let deeper = |by: i64| self.depth?.checked_add_signed(by);
        let constant = instruction.try_immediate(1).ok().map(|value| value as i64);
        match (instruction.mnemonic(), operands) {
            (Mnemonic::Push | Mnemonic::Pop, (target, _)) => {
                let is_push = instruction.mnemonic() == Mnemonic::Push;
                self.depth = deeper(-i64::from(instruction.stack_pointer_increment()));
                if target == Some(Register::RBP) {
                    self.saved_rbp = self.saved_rbp.or(self.depth).filter(|_| is_push);
                }
            }
            (Mnemonic::Sub, (Some(Register::RSP), _)) => self.depth = constant.and_then(deeper),
            (Mnemonic::Add, (Some(Register::RSP), _)) => {
                self.depth = constant.and_then(|bytes| deeper(-bytes));
            }
            (Mnemonic::Mov, (Some(Register::RBP), Some(Register::RSP))) => {
                self.frame_pointer = self.depth;
            }
            (Mnemonic::Xor, (Some(Register::RBP), Some(Register::RBP))) => {
                self.is_outermost = self.saved_rbp.is_none();
                self.frame_pointer = None;
            }
            (Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Call, _) => {}
            (Mnemonic::Leave, _) | (_, (Some(Register::RSP), _)) => self.depth = None,
            (_, (Some(Register::RBP), _)) => self.frame_pointer = None,
            _ => {}
        }
        self
    }
}

/// The shape of the frame at each call that can be reached from `functions`, by its return address.
/// `code` lies at `address`. Code that `has_rules` is not followed.
pub fn at_calls(
    code: &[u8],
    address: u64,
    functions: impl Iterator<Item = u64>,
    has_rules: impl Fn(u64) -> bool,
) -> BTreeMap<u64, FrameShape> {
    let mut decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    let mut waiting: VecDeque<_> = functions.map(|at| (at, FrameShape::AT_ENTRY)).collect();
    let mut visited = Set::default();
    let mut calls = BTreeMap::new();
    while let Some((at, shape)) = waiting.pop_front() {
        let offset = at.wrapping_sub(address) as usize;
        if offset >= code.len() || has_rules(at) || !visited.insert(at) {
            continue;
        }
        decoder.set_position(offset).ok();
        decoder.set_ip(at);
        let instruction = decoder.decode();
        let (next, after) = (instruction.next_ip(), shape.after(&instruction));
        let target = instruction.near_branch_target();
        match instruction.flow_control() {
            _ if instruction.code() == Code::Syscall => waiting.push_front((next, after)),
            // A call may never return, and anything may then follow it. So what follows is left
            // until all other ways to it have been tried.
            FlowControl::Call | FlowControl::IndirectCall => {
                calls.insert(next, shape);
                waiting.push_front((target, FrameShape::AT_ENTRY));
                waiting.push_back((next, after));
            }
            FlowControl::ConditionalBranch => {
                waiting.push_front((target, after));
                waiting.push_front((next, after));
            }
            FlowControl::UnconditionalBranch => waiting.push_front((target, after)),
            FlowControl::Next => {
                // A stripped library has functions that only such a pointer leads to.
                if instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand()
                {
                    waiting.push_front((instruction.ip_rel_memory_address(), FrameShape::AT_ENTRY));
                }
                waiting.push_front((next, after));
            }
            _ => {}
        }
    }
    calls
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALL_RAX: [u8; 2] = [0xff, 0xd0];

    fn shapes(parts: &[&[u8]], functions: &[u64]) -> Vec<FrameShape> {
        let functions = functions.iter().map(|offset| 0x1000 + offset);
        let calls = at_calls(&parts.concat(), 0x1000, functions, |_| false);
        calls.into_values().collect()
    }

    #[test]
    fn each_branch_has_the_depth_of_the_way_to_it() {
        let code: [&[u8]; 6] = [
            &[0x53, 0x55],             // push rbx; push rbp
            &[0x74, 0x06],             // jz past the first call
            &[0x48, 0x83, 0xec, 0x18], // sub rsp, 24
            &CALL_RAX,                 // It does not return.
            &CALL_RAX,
            &[0xc3],
        ];
        let found = shapes(&code, &[0]);
        let found = found.iter().map(|shape| (shape.depth, shape.saved_rbp));
        assert!(found.eq([(Some(48), Some(24)), (Some(24), Some(24))]));
    }

    #[test]
    fn a_frame_of_unknown_size_has_its_frame_pointer() {
        // push rbp; mov rbp, rsp; sub rsp, rax
        let found = shapes(
            &[&[0x55, 0x48, 0x89, 0xe5, 0x48, 0x29, 0xc4], &CALL_RAX],
            &[0],
        );
        assert_eq!((found[0].depth, found[0].frame_pointer), (None, Some(16)));
    }

    #[test]
    fn clearing_rbp_starts_a_thread_only_if_it_was_not_saved() {
        let code: [&[u8]; 4] = [&[0x31, 0xed], &CALL_RAX, &[0x55, 0x31, 0xed], &CALL_RAX];
        let found = shapes(&code, &[0, 4]);
        assert!(
            found
                .iter()
                .map(|shape| shape.is_outermost)
                .eq([true, false])
        );
    }
}
