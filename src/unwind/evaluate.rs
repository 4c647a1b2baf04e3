//! The slow, general way to step to a caller. It recovers all the registers, from any row of
//! call-frame information or from the kernel's signal frame.

use gimli::{
    CfaRule, EvaluationResult, Expression, LittleEndian, Register, RegisterRule, UnwindExpression,
    Value,
};

use crate::input::{DwarfRegisters, InstructionSet};
use crate::symbols::cfi::{CfiRow, CfiSlice};

/// Why a step to a caller failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StepError {
    /// It needs stack memory beyond the end of the copy.
    PastCopy,
    /// It needs a register whose value is not known.
    UnknownRegister,
    /// The rule or its result is impossible, so the walk has gone wrong.
    Invalid,
}

/// The copied part of a stack.
#[derive(Clone, Copy)]
pub struct StackMemory<'a> {
    /// The address of the first byte, which is the sampled stack pointer.
    pub start: u64,
    pub bytes: &'a [u8],
}

impl StackMemory<'_> {
    /// Whether the copy has the word at `address`.
    pub fn has(&self, address: u64) -> bool {
        self.word(address).is_ok()
    }

    /// Reads the 64-bit word at `address`.
    #[inline]
    pub fn word(&self, address: u64) -> Result<u64, StepError> {
        /// No stack is larger, so an address further on cannot be on this stack.
        const MAX_STACK_BYTES: u64 = 1 << 30;
        let offset = address.wrapping_sub(self.start);
        if offset >= MAX_STACK_BYTES {
            return Err(StepError::Invalid);
        }
        let word = self
            .bytes
            .get(offset as usize..)
            .and_then(<[u8]>::first_chunk);
        word.map(|&word| u64::from_le_bytes(word))
            .ok_or(StepError::PastCopy)
    }
}

/// A frame whose caller is wanted.
pub struct CalleeFrame<'a> {
    pub cpu: InstructionSet,
    pub registers: &'a DwarfRegisters,
    pub memory: StackMemory<'a>,
}

impl CalleeFrame<'_> {
    /// The caller's registers, with the return address as the program counter.
    pub fn caller(&self, row: &CfiRow<'_>) -> Result<DwarfRegisters, StepError> {
        let frame_address = match row.rules.cfa() {
            &CfaRule::RegisterAndOffset { register, offset } => {
                self.register(register)?.wrapping_add_signed(offset)
            }
            CfaRule::Expression(expression) => self.evaluate(row, expression, None)?,
        };
        let mut caller = *self.registers;
        caller.set(self.cpu.sp(), Some(frame_address));
        for (register, rule) in row
            .rules
            .registers()
            .filter(|(register, _)| register.0 < DwarfRegisters::COUNT)
        {
            match self.restore(row, *register, rule, frame_address) {
                Ok(value) => caller.set(register.0, Some(value)),
                Err(error) if *register == row.return_address || register.0 == self.cpu.sp() => {
                    return Err(error);
                }
                // In an epilogue, rows still name the slots that have been popped, which lie below
                // the copy. The register already has the caller's value.
                Err(StepError::Invalid)
                    if matches!(rule, RegisterRule::Offset(_) | RegisterRule::Expression(_)) => {}
                Err(_) => caller.set(register.0, None),
            }
        }
        let return_address = caller
            .get(row.return_address.0)
            .ok_or(StepError::UnknownRegister)?;
        caller.set(self.cpu.pc(), Some(return_address));
        Ok(caller)
    }

    /// The caller's value of one register. `frame_address` is the canonical frame address (CFA).
    fn restore(
        &self,
        row: &CfiRow<'_>,
        register: Register,
        rule: &RegisterRule<usize>,
        frame_address: u64,
    ) -> Result<u64, StepError> {
        match rule {
            RegisterRule::SameValue => self.register(register),
            RegisterRule::Register(other) => self.register(*other),
            RegisterRule::Offset(offset) => {
                self.memory.word(frame_address.wrapping_add_signed(*offset))
            }
            RegisterRule::ValOffset(offset) => Ok(frame_address.wrapping_add_signed(*offset)),
            RegisterRule::Expression(location) => {
                self.memory
                    .word(self.evaluate(row, location, Some(frame_address))?)
            }
            RegisterRule::ValExpression(value) => self.evaluate(row, value, Some(frame_address)),
            RegisterRule::Constant(value) => Ok(*value),
            _ => Err(StepError::Invalid),
        }
    }

    fn register(&self, register: Register) -> Result<u64, StepError> {
        self.registers
            .get(register.0)
            .ok_or(StepError::UnknownRegister)
    }

    /// Evaluates a DWARF expression, with `first` on its stack to start with.
    fn evaluate(
        &self,
        row: &CfiRow<'_>,
        expression: &UnwindExpression<usize>,
        first: Option<u64>,
    ) -> Result<u64, StepError> {
        /// A bound on the operations of one expression, since expressions can loop.
        const MAX_STEPS: u32 = 256;
        let bytes = row
            .section
            .get(expression.offset..)
            .and_then(|rest| rest.get(..expression.length));
        let mut evaluation = Expression(CfiSlice::new(
            bytes.ok_or(StepError::Invalid)?,
            LittleEndian,
        ))
        .evaluation(row.encoding);
        evaluation.set_max_iterations(MAX_STEPS);
        if let Some(first) = first {
            evaluation.set_initial_value(first);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| StepError::Invalid)? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register)?))
                }
                EvaluationResult::RequiresMemory {
                    address,
                    size: size @ 1..=8,
                    ..
                } => {
                    let value = self.memory.word(address)? & u64::MAX >> (64 - 8 * size);
                    evaluation.resume_with_memory(Value::Generic(value))
                }
                _ => return Err(StepError::Invalid),
            };
        }
        evaluation
            .value_result()
            .and_then(|value| value.to_u64(u64::MAX).ok())
            .ok_or(StepError::Invalid)
    }

    /// The registers in the `ucontext` that Linux put on the stack before it called a signal
    /// handler.
    pub fn interrupted(&self) -> Result<DwarfRegisters, StepError> {
        /// The DWARF numbers of the registers in the order that Linux saves them: r8 to r15, rdi,
        /// rsi, rbp, rbx, rdx, rax, rcx, rsp and rip.
        const X86_64_ORDER: [u16; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16];
        let sp = self.register(Register(self.cpu.sp()))?;
        let mut registers = DwarfRegisters::default();
        let mut restore = |register: u16, offset: u64| {
            self.memory
                .word(sp.wrapping_add(offset))
                .map(|value| registers.set(register, Some(value)))
        };
        match self.cpu {
            InstructionSet::X86_64 => (0..)
                .zip(X86_64_ORDER)
                .try_for_each(|(index, register)| restore(register, 40 + 8 * index))?,
            // After a `siginfo` of 128 bytes, 176 of the `ucontext`, and the address of the fault.
            InstructionSet::Aarch64 => (0..=32)
                .try_for_each(|register| restore(register, 312 + 8 * u64::from(register)))?,
        }
        Ok(registers)
    }
}
