//! Recovers all of a caller's registers, from any row of the tables or from the kernel's record of a signal.

use gimli::{
    CfaRule, EvaluationResult, Expression, LittleEndian, Register, RegisterRule, UnwindExpression,
    Value,
};

use super::tables::{Row, Slice};
use crate::input::{Cpu, Registers};

/// Why a step to a caller failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    PastCopy,
    UnknownRegister,
    Nonsense,
}

/// The copied part of a stack.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Memory<'_> {
    #[inline]
    pub fn word(&self, address: u64) -> Result<u64, Fault> {
        /// No stack is larger, so an address further on is no stack address.
        const LARGEST_STACK: u64 = 1 << 30;
        let offset = address.wrapping_sub(self.start);
        if offset >= LARGEST_STACK {
            return Err(Fault::Nonsense);
        }
        let word = self
            .bytes
            .get(offset as usize..)
            .and_then(<[u8]>::first_chunk);
        word.map(|&word| u64::from_le_bytes(word))
            .ok_or(Fault::PastCopy)
    }
}

/// A frame whose caller is wanted.
pub struct Callee<'a> {
    pub cpu: Cpu,
    pub registers: &'a Registers,
    pub memory: Memory<'a>,
}

impl Callee<'_> {
    /// The caller's registers, with the return address as the program counter.
    pub fn caller(&self, row: &Row<'_>) -> Result<Registers, Fault> {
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
            .filter(|(register, _)| register.0 < Registers::COUNT)
        {
            match self.restore(row, *register, rule, frame_address) {
                Ok(value) => caller.set(register.0, Some(value)),
                Err(fault) if *register == row.return_address || register.0 == self.cpu.sp() => {
                    return Err(fault);
                }
                // An epilogue's rows go on naming the slots that it has popped, which lie below the copy.
                Err(Fault::Nonsense)
                    if matches!(rule, RegisterRule::Offset(_) | RegisterRule::Expression(_)) => {}
                Err(_) => caller.set(register.0, None),
            }
        }
        let return_address = caller
            .get(row.return_address.0)
            .ok_or(Fault::UnknownRegister)?;
        caller.set(self.cpu.pc(), Some(return_address));
        Ok(caller)
    }

    fn restore(
        &self,
        row: &Row<'_>,
        register: Register,
        rule: &RegisterRule<usize>,
        frame_address: u64,
    ) -> Result<u64, Fault> {
        match rule {
            RegisterRule::SameValue => self.register(register),
            RegisterRule::Register(other) => self.register(*other),
            RegisterRule::Offset(offset) => {
                self.memory.word(frame_address.wrapping_add_signed(*offset))
            }
            RegisterRule::ValOffset(offset) => Ok(frame_address.wrapping_add_signed(*offset)),
            RegisterRule::Expression(place) => {
                self.memory
                    .word(self.evaluate(row, place, Some(frame_address))?)
            }
            RegisterRule::ValExpression(value) => self.evaluate(row, value, Some(frame_address)),
            RegisterRule::Constant(value) => Ok(*value),
            _ => Err(Fault::Nonsense),
        }
    }

    fn register(&self, register: Register) -> Result<u64, Fault> {
        self.registers.get(register.0).ok_or(Fault::UnknownRegister)
    }

    fn evaluate(
        &self,
        row: &Row<'_>,
        expression: &UnwindExpression<usize>,
        first: Option<u64>,
    ) -> Result<u64, Fault> {
        /// Expressions can loop.
        const MOST_STEPS: u32 = 256;
        let bytes = row
            .section
            .get(expression.offset..)
            .and_then(|rest| rest.get(..expression.length));
        let mut evaluation = Expression(Slice::new(bytes.ok_or(Fault::Nonsense)?, LittleEndian))
            .evaluation(row.encoding);
        evaluation.set_max_iterations(MOST_STEPS);
        if let Some(first) = first {
            evaluation.set_initial_value(first);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| Fault::Nonsense)? {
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
                _ => return Err(Fault::Nonsense),
            };
        }
        evaluation
            .value_result()
            .and_then(|value| value.to_u64(u64::MAX).ok())
            .ok_or(Fault::Nonsense)
    }

    /// The registers in the `ucontext` that Linux put on the stack before it called a signal handler.
    pub fn interrupted(&self) -> Result<Registers, Fault> {
        /// r8 to r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp and rip.
        const X86_64_ORDER: [u16; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16];
        let sp = self.register(Register(self.cpu.sp()))?;
        let mut registers = Registers::default();
        let mut restore = |register: u16, offset: u64| {
            self.memory
                .word(sp.wrapping_add(offset))
                .map(|value| registers.set(register, Some(value)))
        };
        match self.cpu {
            Cpu::X86_64 => (0..)
                .zip(X86_64_ORDER)
                .try_for_each(|(index, register)| restore(register, 40 + 8 * index))?,
            // After a `siginfo` of 128 bytes, 176 of the `ucontext`, and the address of the fault.
            Cpu::Aarch64 => (0..=32)
                .try_for_each(|register| restore(register, 312 + 8 * u64::from(register)))?,
        }
        Ok(registers)
    }
}
