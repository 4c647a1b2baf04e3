//! The unwinding loop, which steps from frame to frame until the thread's start or the end of the
//! stack copy.

use super::UnwindTables;
use super::evaluate::{CalleeFrame, StackMemory, StepError};
use super::frame_pointer::frame_by_prologue;
use super::instructions::{CallInstruction, MAX_CALL_BYTES, call_ending};
use super::rule_cache::{RuleCache, with_cache};
use crate::input::{
    DwarfRegisters, InstructionSet, LINK_REGISTER, UNKNOWN_FRAME_POINTER, UserState, WalkEnd,
    WalkedFrame, WalkedStack,
};
use crate::model::{AddressSpace, ModuleId, limits};
use crate::symbols::cfi::{PlainRule, UnwindRule};

/// Fills `walk` with the frames of `state`. `tables_of` returns `None` for a module whose binary
/// cannot be found.
///
/// The first attempt tracks only the stack and frame pointers. If some frame needs another
/// register, the walk is done again with all of them.
pub fn walk_stack<'t>(
    state: &UserState<'_>,
    space: &AddressSpace,
    tables_of: impl Fn(ModuleId) -> Option<&'t UnwindTables>,
    walk: &mut WalkedStack,
) {
    with_cache(|cache| {
        let mut walker = StackUnwinder {
            state,
            space,
            tables_of,
            cache,
            memory: StackMemory {
                start: state.sp,
                bytes: state.stack,
            },
            address_mask: if state.cpu == InstructionSet::Aarch64 {
                address_mask(space)
            } else {
                u64::MAX
            },
            restores_all_registers: false,
            last_fp: None,
        };
        let mut end = walker.run(&mut walk.frames);
        if end == Err(StepError::UnknownRegister) {
            walker.restores_all_registers = true;
            end = walker.run(&mut walk.frames);
        }
        walk.last_frame_pointer = walker.last_fp;
        walk.end = end.unwrap_or_else(|error| {
            if error == StepError::PastCopy {
                WalkEnd::CopyEnded
            } else {
                WalkEnd::Lost
            }
        });
    });
}

/// The mask that strips the pointer authentication code from an AArch64 return address. Kernels use
/// from 36 to 52 address bits, and map libraries at the top of that range, so the highest mapping
/// shows how many.
pub fn address_mask(space: &AddressSpace) -> u64 {
    const MIN_ADDRESS_BITS: u32 = 36;
    u64::MAX >> (space.end().saturating_sub(1) | 1 << (MIN_ADDRESS_BITS - 1)).leading_zeros()
}

/// The few registers that are enough for nearly every step.
#[derive(Clone, Copy)]
struct FrameRegisters {
    pc: u64,
    sp: u64,
    fp: Option<u64>,
    /// Whether `pc` is an interrupted instruction. Otherwise it is a return address, and the call
    /// is just before it.
    is_exact: bool,
    /// Whether `sp` is unreliable. AArch64's frame records may lie anywhere in their frames, so a
    /// step by frame pointer loses the stack pointer.
    is_sp_guessed: bool,
}

impl FrameRegisters {
    fn of(
        cpu: InstructionSet,
        registers: &DwarfRegisters,
        is_exact: bool,
    ) -> Result<Self, StepError> {
        let current_tables = |register| registers.get(register).ok_or(StepError::UnknownRegister);
        Ok(Self {
            pc: current_tables(cpu.pc())?,
            sp: current_tables(cpu.sp())?,
            fp: registers.get(cpu.fp()),
            is_exact,
            is_sp_guessed: false,
        })
    }

    fn returning_to(pc: u64, sp: u64, fp: Option<u64>) -> Self {
        Self {
            pc,
            sp,
            fp,
            is_exact: false,
            is_sp_guessed: false,
        }
    }
}

/// The state of the walk of one sample.
struct StackUnwinder<'a, F> {
    state: &'a UserState<'a>,
    space: &'a AddressSpace,
    tables_of: F,
    cache: &'a mut RuleCache,
    memory: StackMemory<'a>,
    /// The bits of a return address that are the address. See [`address_mask`].
    address_mask: u64,
    /// Whether every step restores every register. That is slow, so it is done only once some frame
    /// has needed one.
    restores_all_registers: bool,
    /// The frame pointer of the last frame that was reached.
    last_fp: Option<u64>,
}

impl<'t, F: Fn(ModuleId) -> Option<&'t UnwindTables>> StackUnwinder<'_, F> {
    /// Walks from the sampled registers, and replaces the contents of `frames`.
    fn run(&mut self, frames: &mut Vec<WalkedFrame>) -> Result<WalkEnd, StepError> {
        let cpu = self.state.cpu;
        frames.clear();
        frames.push(WalkedFrame {
            address: self.state.pc,
            sp: self.state.sp,
        });
        // All the registers of the current frame, or `None` once a quick step has skipped them.
        let mut registers = Some(self.state.registers);
        let mut frame = FrameRegisters::of(cpu, &self.state.registers, true)?;
        let mut mapping = self.space.find(frame.pc).ok_or(StepError::Invalid)?;
        let mut tables = (self.tables_of)(mapping.module);
        // Every frame but the first takes room on the stack, so a longer chain is a loop.
        for _ in 0..(self.memory.bytes.len() / 8 + 2).min(limits::MAX_STACK_DEPTH / 2) {
            let Some(current_tables) = tables else {
                return Ok(WalkEnd::NoBinary(mapping.module));
            };
            let offset = mapping.relative(frame.pc.wrapping_sub((!frame.is_exact).into()));
            let rule = self.cache.rule(current_tables, offset);
            let is_signal = matches!(rule, UnwindRule::Signal | UnwindRule::SignalWithoutRow);
            if is_signal
                && !frame.is_exact
                && let Some(restorer) = frames.last_mut()
            {
                // This return address is the start of a function, and follows no call. Adding 1
                // cancels the step back into the call that is later applied to every return
                // address.
                restorer.address += 1;
            }
            if frame.fp == Some(UNKNOWN_FRAME_POINTER)
                && matches!(rule, UnwindRule::Plain(plain) if plain.is_from_fp)
            {
                frame.fp = self.recover_frame_pointer(frame, current_tables, offset);
            }
            self.last_fp = frame.fp;
            let mut caller = match rule {
                UnwindRule::Outermost => return Ok(WalkEnd::ThreadStart),
                UnwindRule::Plain(plain) if plain.is_from_fp || !frame.is_sp_guessed => {
                    if self.restores_all_registers
                        && current_tables.with_row(offset, |_| ()).is_some()
                    {
                        self.general_step(frame, &mut registers, rule, current_tables, offset)?
                    } else {
                        let link = registers.as_ref().and_then(|all| all.get(LINK_REGISTER));
                        registers = None;
                        self.plain_step(frame, plain, link)?
                    }
                }
                UnwindRule::Go { plain, is_injected } if !frame.is_sp_guessed => {
                    // A signal handler has a stack of its own.
                    if frame.is_exact && frames.len() > 1 && !self.memory.has(frame.sp) {
                        return Ok(WalkEnd::OtherStack);
                    }
                    let link = registers.take().and_then(|all| all.get(LINK_REGISTER));
                    FrameRegisters {
                        is_exact: is_injected,
                        ..self.plain_step(frame, plain, link)?
                    }
                }
                UnwindRule::StackSwitch { has_frame } => {
                    registers = None;
                    match self.step_across_switch(frame, has_frame) {
                        Some(caller) => caller,
                        None => return Ok(WalkEnd::OtherStack),
                    }
                }
                UnwindRule::Plain(_) | UnwindRule::Go { .. } | UnwindRule::NoRow => {
                    registers = None;
                    match self.step_without_tables(frame, current_tables)? {
                        Some(caller) => caller,
                        None => return Ok(WalkEnd::ThreadStart),
                    }
                }
                UnwindRule::General | UnwindRule::Signal | UnwindRule::SignalWithoutRow => {
                    self.general_step(frame, &mut registers, rule, current_tables, offset)?
                }
            };
            caller.pc &= self.address_mask;
            if caller.pc == 0 && rule != UnwindRule::NoRow {
                return Ok(WalkEnd::ThreadStart);
            }
            // The stack pointer must grow with each step. The exceptions are a signal handler,
            // which may run on its own stack, and a leaf on AArch64, which may use no stack.
            if !(is_signal || caller.sp > frame.sp || (frame.is_exact && caller.sp == frame.sp)) {
                return Err(StepError::Invalid);
            }
            let inside = caller.pc.wrapping_sub((!caller.is_exact).into());
            if !(mapping.start..mapping.end).contains(&inside) {
                mapping = self.space.find(inside).ok_or(StepError::Invalid)?;
                tables = (self.tables_of)(mapping.module);
            }
            frames.push(WalkedFrame {
                address: inside + 1,
                sp: caller.sp,
            });
            frame = caller;
        }
        Err(StepError::Invalid)
    }

    /// Steps to the caller by a simple rule. `link` is the link register, if it is known.
    #[inline]
    fn plain_step(
        &self,
        frame: FrameRegisters,
        rule: PlainRule,
        link: Option<u64>,
    ) -> Result<FrameRegisters, StepError> {
        let base = if rule.is_from_fp {
            frame.fp.ok_or(StepError::Invalid)?
        } else {
            frame.sp
        };
        let sp = base.wrapping_add_signed(rule.offset.into());
        let location = |offset: i16| sp.wrapping_add_signed(offset.into());
        let pc = match rule.return_address {
            Some(offset) => self.memory.word(location(offset))?,
            None => link
                .filter(|_| frame.is_exact && self.state.cpu == InstructionSet::Aarch64)
                .ok_or(StepError::Invalid)?,
        };
        let fp = match rule.saved_fp.map(location) {
            // In an epilogue, rows still name the slot after it has been popped.
            Some(slot) if slot >= frame.sp => Some(self.memory.word(slot)?),
            _ => frame.fp,
        };
        Ok(FrameRegisters::returning_to(pc, sp, fp))
    }

    /// Steps to the caller by evaluating the whole row, or by reading a signal frame. Leaves the
    /// caller's registers in `registers`.
    #[cold]
    fn general_step(
        &self,
        frame: FrameRegisters,
        registers: &mut Option<DwarfRegisters>,
        rule: UnwindRule,
        tables: &UnwindTables,
        offset: u64,
    ) -> Result<FrameRegisters, StepError> {
        let cpu = self.state.cpu;
        let mut own = registers.unwrap_or_default();
        own.set(cpu.pc(), Some(frame.pc));
        own.set(cpu.sp(), Some(frame.sp));
        own.set(cpu.fp(), frame.fp);
        let callee = CalleeFrame {
            cpu,
            registers: &own,
            memory: self.memory,
        };
        let caller = match rule {
            UnwindRule::SignalWithoutRow => callee.interrupted()?,
            _ => tables
                .with_row(offset, |row| callee.caller(row))
                .ok_or(StepError::Invalid)??,
        };
        FrameRegisters::of(
            cpu,
            registers.insert(caller),
            matches!(rule, UnwindRule::Signal | UnwindRule::SignalWithoutRow),
        )
    }

    /// Steps to the caller of code that has no usable row, as a rule by frame pointer. `None` at
    /// the thread's start.
    fn step_without_tables(
        &self,
        frame: FrameRegisters,
        tables: &UnwindTables,
    ) -> Result<Option<FrameRegisters>, StepError> {
        if let Some(caller) = self.caller_of_frameless(frame, tables) {
            return Ok(Some(caller));
        }
        let fp = frame.fp.ok_or(StepError::Invalid)?;
        if fp == 0 && !tables.is_generated() {
            return Ok(None);
        }
        if fp < frame.sp || !fp.is_multiple_of(8) {
            return Err(StepError::Invalid);
        }
        let outer_fp = self.memory.word(fp)?;
        let pc = self.memory.word(fp.wrapping_add(8))?;
        let caller = FrameRegisters::returning_to(pc, fp.wrapping_add(16), Some(outer_fp));
        Ok(Some(FrameRegisters {
            is_sp_guessed: self.state.cpu == InstructionSet::Aarch64,
            ..caller
        }))
    }

    /// Steps to the caller of Go code that may have changed stacks. `None` unless the caller's
    /// frame is in the copy too.
    #[cold]
    fn step_across_switch(&self, frame: FrameRegisters, has_frame: bool) -> Option<FrameRegisters> {
        if self.state.cpu != InstructionSet::X86_64 {
            return None;
        }
        let on_top = self.return_at(frame.sp);
        if let Some(found) = on_top.filter(|_| frame.is_exact && !has_frame) {
            return Some(FrameRegisters::returning_to(
                found.pc,
                found.slot.wrapping_add(8),
                frame.fp,
            ));
        }
        let fp = frame.fp.filter(|&fp| fp >= frame.sp)?;
        let outer_fp = self.memory.word(fp).ok()?;
        let pc = self.memory.word(fp.wrapping_add(8)).ok()?;
        Some(FrameRegisters::returning_to(
            pc,
            fp.wrapping_add(16),
            Some(outer_fp),
        ))
    }

    /// The caller of x86-64 code that has neither tables nor a frame, if a plausible return address
    /// is on top of the stack.
    fn caller_of_frameless(
        &self,
        frame: FrameRegisters,
        tables: &UnwindTables,
    ) -> Option<FrameRegisters> {
        /// How many bytes into a function the code can be, and still be assumed to have pushed
        /// nothing.
        const MAX_LEAF_BYTES: u64 = 1024;
        if self.state.cpu != InstructionSet::X86_64 {
            return None;
        }
        let on_top = || self.return_at(frame.sp).filter(|_| frame.is_exact);
        let found = if tables.is_generated() {
            // Until 3.14, `python -X perf` calls each function through a copy of `sub $8, %rsp;
            // call *%rcx`.
            let is_from_python =
                |found: &ReturnAddress<'_>| found.tables.is_python() && frame.fp != Some(frame.sp);
            on_top().filter(is_from_python).or_else(|| {
                self.return_at(frame.sp.wrapping_add(8))
                    .filter(is_from_python)
            })
        } else {
            on_top().filter(|found| match found.call {
                CallInstruction::Indirect => true,
                CallInstruction::Direct(distance) => {
                    let is_near = frame
                        .pc
                        .wrapping_sub(found.pc.wrapping_add_signed(distance.into()))
                        < MAX_LEAF_BYTES;
                    is_near
                        || found
                            .tables
                            .is_stub(found.offset.wrapping_add_signed(distance.into()))
                }
            })
        };
        found.map(|found| {
            FrameRegisters::returning_to(found.pc, found.slot.wrapping_add(8), frame.fp)
        })
    }

    /// Recovers a frame pointer that the sample lacks from the prologue of the function at
    /// `offset`. The result is accepted only if the return address above it follows a call that
    /// could lead to this function.
    #[cold]
    fn recover_frame_pointer(
        &self,
        frame: FrameRegisters,
        tables: &UnwindTables,
        offset: u64,
    ) -> Option<u64> {
        let (fp, start) = frame_by_prologue(tables, offset, frame.sp)
            .filter(|_| self.state.cpu == InstructionSet::X86_64)?;
        let found = self.return_at(fp.wrapping_add(8))?;
        let fits = match found.call {
            CallInstruction::Indirect => true,
            CallInstruction::Direct(distance) => {
                let target = found.offset.wrapping_add_signed(distance.into());
                (found.tables.id == tables.id && target == start) || found.tables.is_stub(target)
            }
        };
        fits.then_some(fp)
    }

    /// Reads the stack word at `slot`, if that is a return address.
    fn return_at(&self, slot: u64) -> Option<ReturnAddress<'t>> {
        let pc = self.memory.word(slot).ok()?;
        let mapping = self.space.find(pc)?;
        let tables = (self.tables_of)(mapping.module)?;
        let offset = mapping.relative(pc);
        let call = call_ending(
            tables
                .code_from(offset.checked_sub(MAX_CALL_BYTES as u64)?)
                .first_chunk()?,
        )?;
        Some(ReturnAddress {
            slot,
            pc,
            tables,
            offset,
            call,
        })
    }
}

/// A return address: a word on the stack that points just past a call instruction.
struct ReturnAddress<'t> {
    /// The address of the word on the stack.
    slot: u64,
    pc: u64,
    /// The tables of the binary that the call is in.
    tables: &'t UnwindTables,
    /// Where `pc` is in that binary's file.
    offset: u64,
    call: CallInstruction,
}
