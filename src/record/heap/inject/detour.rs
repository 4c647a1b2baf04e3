//! Makes room for a jump at the start of a function.
//!
//! The jump takes five bytes. The instructions that it covers are copied to a *trampoline*, which
//! ends with a jump to the rest of the function. Calling the trampoline is thus calling the
//! function as it was.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register,
};

pub const JUMP_BYTES: usize = 5;
pub const JUMP_OPCODE: u8 = 0xe9;

/// Why a function cannot be given a jump.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DetourError {
    #[error("it is shorter than a jump")]
    TooShort,
    #[error("it branches back into its first five bytes")]
    BranchIntoJump,
    #[error("it starts with an instruction that cannot be moved")]
    Immovable,
    /// The kernel writes page by page, and gives up between two if the writer is killed.
    #[error("its first five bytes lie on two pages")]
    CrossesPage,
}

/// An instruction that the jump covers. Targets are link-time addresses.
#[derive(Debug, Clone)]
enum Displaced {
    /// It means the same anywhere.
    Plain(Vec<u8>),
    /// It refers to memory at `target`, by a displacement at `offset` in its bytes.
    RipRelative {
        bytes: Vec<u8>,
        offset: usize,
        target: u64,
    },
    Jump(u64),
    /// A conditional jump, with the low four bits of its opcode.
    Branch(u8, u64),
    Call(u64),
}

/// How to divert one function.
#[derive(Debug, Clone)]
pub struct Detour {
    /// The function's link-time address.
    pub address: u64,
    /// The bytes that the jump replaces.
    pub original: [u8; JUMP_BYTES],
    displaced: Vec<Displaced>,
    /// The offset at which the function goes on after those instructions.
    resumes_at: u64,
    /// The offsets of the instructions that start inside the jump. A thread that went on from one
    /// would run a piece of the jump.
    pub covered_offsets: Vec<u64>,
}

/// The targets of the direct calls and jumps in a function, each with whether it is a call.
pub fn branches(code: &[u8], address: u64) -> impl Iterator<Item = (u64, bool)> {
    let instructions = Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter();
    instructions
        .filter(|one| one.op0_kind() == OpKind::NearBranch64)
        .map(|one| (one.near_branch64(), one.is_call_near()))
}

/// A jump at `from` to `to`, if they are near enough.
pub fn jump(from: u64, to: u64) -> Option<[u8; JUMP_BYTES]> {
    let [a, b, c, d] = displacement(from + JUMP_BYTES as u64, to)?;
    Some([JUMP_OPCODE, a, b, c, d])
}

/// Where the bytes at `from` lead, if they are a jump.
pub fn jump_target(from: u64, bytes: [u8; JUMP_BYTES]) -> Option<u64> {
    let [opcode, distance @ ..] = bytes;
    let end = from + JUMP_BYTES as u64;
    (opcode == JUMP_OPCODE).then(|| end.wrapping_add_signed(i32::from_le_bytes(distance).into()))
}

/// The distance to `target` from `end`, which is where an instruction ends.
pub fn displacement(end: u64, target: u64) -> Option<[u8; 4]> {
    let distance = i32::try_from(target.wrapping_sub(end) as i64).ok()?;
    Some(distance.to_le_bytes())
}

impl Detour {
    /// Plans for the function of `size` bytes at `address`. `code` starts there, and ends where the
    /// next function starts.
    pub fn plan(code: &[u8], address: u64, size: usize) -> Result<Self, DetourError> {
        let original = *code.first_chunk().ok_or(DetourError::TooShort)?;
        if address % 4096 > 4096 - JUMP_BYTES as u64 {
            return Err(DetourError::CrossesPage);
        }
        let covered = address..address + JUMP_BYTES as u64;
        // A function that calls itself enters through the hook again, which allows for that.
        let enters_jump = |(to, is_call)| covered.contains(&to) && !(is_call && to == address);
        if branches(&code[..size.min(code.len())], address).any(enters_jump) {
            return Err(DetourError::BranchIntoJump);
        }
        let mut detour = Self {
            address,
            original,
            displaced: Vec::new(),
            resumes_at: 0,
            covered_offsets: Vec::new(),
        };
        let mut decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
        while decoder.position() < JUMP_BYTES {
            let start = decoder.position();
            let instruction = decoder.decode();
            if start >= size {
                // Only the padding between functions may be written over.
                match instruction.mnemonic() {
                    Mnemonic::Nop | Mnemonic::Int3 => continue,
                    _ => return Err(DetourError::TooShort),
                }
            }
            let bytes = &code[start..decoder.position()];
            let offset = decoder.get_constant_offsets(&instruction);
            let moved = displace(&instruction, bytes, offset.displacement_offset());
            detour.displaced.push(moved.ok_or(DetourError::Immovable)?);
            detour
                .covered_offsets
                .extend((start > 0).then_some(start as u64));
            detour.resumes_at = decoder.position() as u64;
        }
        Ok(detour)
    }

    /// The trampoline's code, to be put `at` an address in a process that has loaded the function
    /// with this `bias`. `None` if that is too far from what the instructions refer to.
    pub fn trampoline(&self, bias: u64, at: u64) -> Option<Vec<u8>> {
        let mut code = Vec::new();
        let resume = self.address + self.resumes_at;
        for instruction in self.displaced.iter().chain([&Displaced::Jump(resume)]) {
            let here = at + code.len() as u64;
            let loaded = |target: &u64| target.wrapping_add(bias);
            match instruction {
                Displaced::Plain(bytes) => code.extend(bytes),
                Displaced::RipRelative {
                    bytes,
                    offset,
                    target,
                } => {
                    let distance = displacement(here + bytes.len() as u64, loaded(target))?;
                    let mut bytes = bytes.clone();
                    bytes[*offset..][..4].copy_from_slice(&distance);
                    code.extend(bytes);
                }
                Displaced::Jump(target) => code.extend(jump(here, loaded(target))?),
                Displaced::Branch(condition, target) => {
                    code.extend([0x0f, 0x80 | condition]);
                    code.extend(displacement(here + 6, loaded(target))?);
                }
                // The callee returns to the function itself, whose unwind tables still hold. A call
                // is as long as the jump, so it is the last instruction that is displaced.
                Displaced::Call(target) => {
                    // push qword ptr [rip + 5]
                    code.extend([0xff, 0x35, 5, 0, 0, 0]);
                    code.extend(jump(here + 6, loaded(target))?);
                    code.extend(loaded(&resume).to_le_bytes());
                    break;
                }
            }
        }
        Some(code)
    }
}

/// `offset` is where the instruction's `bytes` have a displacement, if they have one.
fn displace(instruction: &Instruction, bytes: &[u8], offset: usize) -> Option<Displaced> {
    let target = instruction.near_branch_target();
    Some(match instruction.flow_control() {
        _ if instruction.is_jmp_short_or_near() => Displaced::Jump(target),
        _ if instruction.code() == Code::Call_rel32_64 => Displaced::Call(target),
        _ if instruction.is_jcc_short_or_near() => {
            let operand_bytes = if instruction.is_jcc_short() { 1 } else { 4 };
            Displaced::Branch(bytes[bytes.len() - operand_bytes - 1] & 0xf, target)
        }
        FlowControl::Next | FlowControl::Return | FlowControl::IndirectBranch => {
            match instruction.memory_base() {
                Register::RIP => Displaced::RipRelative {
                    bytes: bytes.to_vec(),
                    offset,
                    target: instruction.ip_rel_memory_address(),
                },
                Register::EIP => return None,
                _ => Displaced::Plain(bytes.to_vec()),
            }
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDRESS: u64 = 0x40_1000;
    const TRAMPOLINE: u64 = 0x3f_0000;

    fn plan(code: &[u8]) -> Result<Detour, DetourError> {
        Detour::plan(code, ADDRESS, code.len())
    }

    /// The mnemonic of each instruction of the trampoline, with the address that it refers to.
    fn moved(detour: &Detour) -> Vec<(Mnemonic, u64)> {
        let code = detour.trampoline(0, TRAMPOLINE).unwrap();
        let instructions = Decoder::with_ip(64, &code, TRAMPOLINE, DecoderOptions::NONE);
        let describe = |one: Instruction| match one.is_ip_rel_memory_operand() {
            true => (one.mnemonic(), one.ip_rel_memory_address()),
            false => (one.mnemonic(), one.near_branch_target()),
        };
        instructions.into_iter().map(describe).collect()
    }

    #[test]
    fn a_short_branch_keeps_its_condition_and_its_target() {
        // test rdi, rdi; jz +1; nop; ret
        let detour = plan(&[0x48, 0x85, 0xff, 0x74, 0x01, 0x90, 0xc3]).unwrap();
        let expected = [
            (Mnemonic::Test, 0),
            (Mnemonic::Je, ADDRESS + 6),
            (Mnemonic::Jmp, ADDRESS + 5),
        ];
        assert_eq!(moved(&detour), expected);
        assert_eq!(detour.covered_offsets, [3]);
    }

    #[test]
    fn a_variable_is_still_found_when_an_immediate_follows_its_displacement() {
        // cmp byte ptr [rip + 0x1000], 0; ret
        let detour = plan(&[0x80, 0x3d, 0, 0x10, 0, 0, 0, 0xc3]).unwrap();
        let expected = [
            (Mnemonic::Cmp, ADDRESS + 7 + 0x1000),
            (Mnemonic::Jmp, ADDRESS + 7),
        ];
        assert_eq!(moved(&detour), expected);
        assert_eq!(detour.trampoline(0, ADDRESS + (1 << 32)), None);
    }

    #[test]
    fn a_call_returns_to_the_function() {
        // push rax; call +0x100; ret
        let detour = plan(&[0x50, 0xe8, 0, 1, 0, 0, 0xc3]).unwrap();
        let code = detour.trampoline(0, TRAMPOLINE).unwrap();
        assert_eq!(code[12..], (ADDRESS + 6).to_le_bytes());
        let expected = [
            (Mnemonic::Push, 0),
            (Mnemonic::Push, TRAMPOLINE + 12),
            (Mnemonic::Jmp, ADDRESS + 0x106),
        ];
        assert_eq!(moved(&detour)[..3], expected);
    }

    #[test]
    fn a_short_function_borrows_its_padding_and_nothing_else() {
        let thunk = |next| Detour::plan(&[0xeb, 0x20, next, next, next], ADDRESS, 2);
        assert_eq!(
            moved(&thunk(0xcc).unwrap())[0],
            (Mnemonic::Jmp, ADDRESS + 0x22)
        );
        assert_eq!(thunk(0x55).unwrap_err(), DetourError::TooShort);
        assert_eq!(plan(&[0xeb, 0x20]).unwrap_err(), DetourError::TooShort);
    }

    #[test]
    fn what_cannot_be_made_safe_is_refused() {
        // push rbx; dec rdi; nop; jnz -6
        let looping = [0x53, 0x48, 0xff, 0xcf, 0x90, 0x75, 0xfa];
        assert_eq!(plan(&looping).unwrap_err(), DetourError::BranchIntoJump);
        // call rax; ...
        let calling = [0xff, 0xd0, 0x90, 0x90, 0x90, 0xc3];
        assert_eq!(plan(&calling).unwrap_err(), DetourError::Immovable);
        let straddling = Detour::plan(&[0x90; 8], 0x40_1ffc, 8);
        assert_eq!(straddling.unwrap_err(), DetourError::CrossesPage);
    }

    #[test]
    fn a_jump_leads_where_it_was_aimed() {
        for to in [0, TRAMPOLINE, ADDRESS + 5, ADDRESS + (1 << 31)] {
            assert_eq!(jump_target(ADDRESS, jump(ADDRESS, to).unwrap()), Some(to));
        }
        assert_eq!(jump(ADDRESS, ADDRESS + (1 << 31) + 5), None);
    }
}
