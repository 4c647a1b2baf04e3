//! The few instructions that a walk has to recognise where there are no tables.

use crate::input::InstructionSet;

/// Whether `code` starts with the system call that ends a signal handler.
pub fn returns_from_signal(cpu: InstructionSet, code: &[u8]) -> bool {
    match cpu {
        // mov $15, %rax; syscall
        InstructionSet::X86_64 => code.starts_with(&[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05]),
        // mov x8, #139; svc #0
        InstructionSet::Aarch64 => code.starts_with(&[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4]),
    }
}

/// An x86-64 call instruction.
pub enum CallInstruction {
    /// It holds the distance from the end of the instruction to its target.
    Direct(i32),
    Indirect,
}

/// How many bytes [`call_ending`] looks at.
pub const MAX_CALL_BYTES: usize = 7;

/// Decodes the call instruction with which `code` ends, if it can be read as one.
pub fn call_ending(code: &[u8; MAX_CALL_BYTES]) -> Option<CallInstruction> {
    if let &[.., 0xe8, a, b, c, d] = code {
        return Some(CallInstruction::Direct(i32::from_le_bytes([a, b, c, d])));
    }
    // The byte after the opcode says that it is a call, and how long its operand is.
    let is_indirect = matches!(
        code,
        [.., 0xff, 0xd0..=0xd7 | 0x10..=0x13 | 0x16 | 0x17]
            | [.., 0xff, 0x14 | 0x50..=0x53 | 0x55..=0x57, _]
            | [.., 0xff, 0x54, _, _]
            | [_, 0xff, 0x15 | 0x90..=0x93 | 0x95..=0x97, ..]
            | [0xff, 0x14 | 0x94, ..]
    );
    is_indirect.then_some(CallInstruction::Indirect)
}
