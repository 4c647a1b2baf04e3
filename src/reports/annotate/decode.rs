//! Disassembles x86 and AArch64 machine code.

use iced_x86::{DecoderOptions, FlowControl, Formatter, IntelFormatter, OpKind};
use object::Architecture;
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

/// One disassembled instruction. Its length is in bytes.
pub struct DecodedInstruction {
    pub address: u64,
    pub length: u64,
    pub text: String,
    pub flow: ControlFlow,
}

/// Where an instruction may go, other than to the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ControlFlow {
    Next,
    Jump(u64),
    Call(u64),
    /// An indirect call or jump, through the pointer that is stored at this address.
    Indirect(u64),
}

/// Disassembles `code`, which starts at `address`. Returns `None` for an unsupported architecture.
pub fn decode(arch: Architecture, code: &[u8], address: u64) -> Option<Vec<DecodedInstruction>> {
    match arch {
        Architecture::X86_64 | Architecture::X86_64_X32 => Some(x86(64, code, address)),
        Architecture::I386 => Some(x86(32, code, address)),
        Architecture::Aarch64 => Some(aarch64(code, address)),
        _ => None,
    }
}

fn x86(bits: u32, code: &[u8], address: u64) -> Vec<DecodedInstruction> {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    let describe = |instruction: iced_x86::Instruction| {
        let mut text = String::new();
        formatter.format(&instruction, &mut text);
        let is_direct = matches!(
            instruction.op0_kind(),
            OpKind::NearBranch32 | OpKind::NearBranch64
        );
        let flow = match instruction.flow_control() {
            FlowControl::Call if is_direct => ControlFlow::Call(instruction.near_branch_target()),
            _ if is_direct => ControlFlow::Jump(instruction.near_branch_target()),
            FlowControl::IndirectCall | FlowControl::IndirectBranch
                if instruction.is_ip_rel_memory_operand() =>
            {
                ControlFlow::Indirect(instruction.ip_rel_memory_address())
            }
            _ => ControlFlow::Next,
        };
        DecodedInstruction {
            address: instruction.ip(),
            length: instruction.len() as u64,
            text,
            flow,
        }
    };
    iced_x86::Decoder::with_ip(bits, code, address, DecoderOptions::NONE)
        .into_iter()
        .map(describe)
        .collect()
}

fn aarch64(code: &[u8], start: u64) -> Vec<DecodedInstruction> {
    let decoder = InstDecoder::default();
    let describe = |(index, word): (usize, &[u8; 4])| {
        let address = start.wrapping_add(4 * index as u64);
        let mut decoded = DecodedInstruction {
            address,
            length: 4,
            text: String::new(),
            flow: ControlFlow::Next,
        };
        let Ok(instruction) = decoder.decode(&mut U8Reader::new(word)) else {
            decoded.text = format!(".inst {:#010x}", u32::from_le_bytes(*word));
            return decoded;
        };
        decoded.text = instruction.to_string();
        for operand in instruction.operands {
            let Operand::PCOffset(offset) = operand else {
                continue;
            };
            let base = if instruction.opcode == Opcode::ADRP {
                address & !0xfff
            } else {
                address
            };
            let target = base.wrapping_add_signed(offset);
            decoded.text = decoded
                .text
                .replace(&operand.to_string(), &format!("{target:#x}"));
            decoded.flow = match instruction.opcode {
                Opcode::BL => ControlFlow::Call(target),
                Opcode::B | Opcode::Bcc(_) | Opcode::BCcc(_) => ControlFlow::Jump(target),
                Opcode::CBZ | Opcode::CBNZ | Opcode::TBZ | Opcode::TBNZ => {
                    ControlFlow::Jump(target)
                }
                _ => ControlFlow::Next,
            };
        }
        decoded
    };
    code.as_chunks()
        .0
        .iter()
        .enumerate()
        .map(describe)
        .collect()
}
