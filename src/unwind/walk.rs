//! From one frame to the next, until the thread's start or the end of the copy.

use super::UnwindTables;
use super::evaluate::{Callee, Fault, Memory};
use super::frame_pointer::frame_by_prologue;
use super::instructions::{Call, LONGEST_CALL, call_ending};
use super::rule::{Plain, Rule, RuleCache, with_cache};
use crate::input::{
    Cpu, LINK_REGISTER, Registers, UNKNOWN_FRAME_POINTER, UserState, Walk, WalkEnd, WalkedFrame,
};
use crate::model::{AddressSpace, ModuleId, limits};

/// Fills `walk` with the frames of `state`. `tables_of` gives `None` for a module whose binary is not at hand.
pub fn walk_stack<'t>(
    state: &UserState<'_>,
    space: &AddressSpace,
    tables_of: impl Fn(ModuleId) -> Option<&'t UnwindTables>,
    walk: &mut Walk,
) {
    with_cache(|cache| {
        let mut walker = Walker {
            state,
            space,
            tables_of,
            cache,
            memory: Memory {
                start: state.sp,
                bytes: state.stack,
            },
            address_mask: if state.cpu == Cpu::Aarch64 {
                address_mask(space)
            } else {
                u64::MAX
            },
            is_thorough: false,
            last_fp: None,
        };
        let mut end = walker.run(&mut walk.frames);
        if end == Err(Fault::UnknownRegister) {
            walker.is_thorough = true;
            end = walker.run(&mut walk.frames);
        }
        walk.last_frame_pointer = walker.last_fp;
        walk.end = end.unwrap_or_else(|fault| {
            if fault == Fault::PastCopy {
                WalkEnd::CopyEnded
            } else {
                WalkEnd::Lost
            }
        });
    });
}

/// The bits of an AArch64 return address that are not its signature. Kernels have from 36 to 52, and put libraries at
/// the top of whatever they have.
pub fn address_mask(space: &AddressSpace) -> u64 {
    const FEWEST_BITS: u32 = 36;
    u64::MAX >> (space.end().saturating_sub(1) | 1 << (FEWEST_BITS - 1)).leading_zeros()
}

/// The registers that nearly every step makes do with.
#[derive(Clone, Copy)]
struct Cursor {
    pc: u64,
    sp: u64,
    fp: Option<u64>,
    /// Whether `pc` was interrupted, rather than being a return address.
    is_exact: bool,
    /// AArch64's frame records may lie anywhere in their frames, so a step by frame pointer loses the stack pointer.
    is_sp_guessed: bool,
}

impl Cursor {
    fn of(cpu: Cpu, registers: &Registers, is_exact: bool) -> Result<Self, Fault> {
        let known = |register| registers.get(register).ok_or(Fault::UnknownRegister);
        Ok(Self {
            pc: known(cpu.pc())?,
            sp: known(cpu.sp())?,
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

struct Walker<'a, F> {
    state: &'a UserState<'a>,
    space: &'a AddressSpace,
    tables_of: F,
    cache: &'a mut RuleCache,
    memory: Memory<'a>,
    address_mask: u64,
    /// Whether every step restores every register. That is slow, so it is done only once some frame has needed one.
    is_thorough: bool,
    last_fp: Option<u64>,
}

impl<'t, F: Fn(ModuleId) -> Option<&'t UnwindTables>> Walker<'_, F> {
    fn run(&mut self, frames: &mut Vec<WalkedFrame>) -> Result<WalkEnd, Fault> {
        let cpu = self.state.cpu;
        frames.clear();
        frames.push(WalkedFrame {
            address: self.state.pc,
            sp: self.state.sp,
        });
        // All those of the current frame, unless a quick step has left them behind.
        let mut registers = Some(self.state.registers);
        let mut cursor = Cursor::of(cpu, &self.state.registers, true)?;
        let mut mapping = self.space.find(cursor.pc).ok_or(Fault::Nonsense)?;
        let mut tables = (self.tables_of)(mapping.module);
        // Every frame but the first takes room on the stack, so a longer chain is a loop.
        for _ in 0..(self.memory.bytes.len() / 8 + 2).min(limits::STACK_DEPTH / 2) {
            let Some(known) = tables else {
                return Ok(WalkEnd::NoBinary(mapping.module));
            };
            let offset = mapping.relative(cursor.pc.wrapping_sub((!cursor.is_exact).into()));
            let rule = self.cache.rule(known, offset);
            let is_signal = matches!(rule, Rule::Signal | Rule::BareSignal);
            if is_signal
                && !cursor.is_exact
                && let Some(restorer) = frames.last_mut()
            {
                // No call comes before this return address, which is the start of a function.
                restorer.address += 1;
            }
            if cursor.fp == Some(UNKNOWN_FRAME_POINTER)
                && matches!(
                    rule,
                    Rule::Plain(Plain {
                        is_from_fp: true,
                        ..
                    })
                )
            {
                cursor.fp = self.recover_frame_pointer(cursor, known, offset);
            }
            self.last_fp = cursor.fp;
            let mut caller = match rule {
                Rule::Outermost => return Ok(WalkEnd::ThreadStart),
                Rule::Plain(plain) if plain.is_from_fp || !cursor.is_sp_guessed => {
                    if self.is_thorough && known.with_row(offset, |_| ()).is_some() {
                        self.general_step(cursor, &mut registers, rule, known, offset)?
                    } else {
                        let link = registers.as_ref().and_then(|all| all.get(LINK_REGISTER));
                        registers = None;
                        self.plain_step(cursor, plain, link)?
                    }
                }
                Rule::Plain(_) | Rule::Uncovered => {
                    registers = None;
                    match self.step_without_tables(cursor, known)? {
                        Some(caller) => caller,
                        None => return Ok(WalkEnd::ThreadStart),
                    }
                }
                Rule::General | Rule::Signal | Rule::BareSignal => {
                    self.general_step(cursor, &mut registers, rule, known, offset)?
                }
            };
            caller.pc &= self.address_mask;
            if caller.pc == 0 && rule != Rule::Uncovered {
                return Ok(WalkEnd::ThreadStart);
            }
            // A handler may run on a stack of its own, and a leaf on AArch64 may use none.
            if !(is_signal || caller.sp > cursor.sp || (cursor.is_exact && caller.sp == cursor.sp))
            {
                return Err(Fault::Nonsense);
            }
            let inside = caller.pc.wrapping_sub((!caller.is_exact).into());
            if !(mapping.start..mapping.end).contains(&inside) {
                mapping = self.space.find(inside).ok_or(Fault::Nonsense)?;
                tables = (self.tables_of)(mapping.module);
            }
            frames.push(WalkedFrame {
                address: inside + 1,
                sp: caller.sp,
            });
            cursor = caller;
        }
        Err(Fault::Nonsense)
    }

    #[inline]
    fn plain_step(&self, cursor: Cursor, rule: Plain, link: Option<u64>) -> Result<Cursor, Fault> {
        let base = if rule.is_from_fp {
            cursor.fp.ok_or(Fault::Nonsense)?
        } else {
            cursor.sp
        };
        let sp = base.wrapping_add_signed(rule.offset.into());
        let place = |offset: i16| sp.wrapping_add_signed(offset.into());
        let pc = match rule.return_address {
            Some(offset) => self.memory.word(place(offset))?,
            None => link
                .filter(|_| cursor.is_exact && self.state.cpu == Cpu::Aarch64)
                .ok_or(Fault::Nonsense)?,
        };
        let fp = match rule.saved_fp.map(place) {
            // An epilogue's rows go on naming the slot that it has popped.
            Some(slot) if slot >= cursor.sp => Some(self.memory.word(slot)?),
            _ => cursor.fp,
        };
        Ok(Cursor::returning_to(pc, sp, fp))
    }

    /// Leaves the caller's registers in `registers`.
    #[cold]
    fn general_step(
        &self,
        cursor: Cursor,
        registers: &mut Option<Registers>,
        rule: Rule,
        tables: &UnwindTables,
        offset: u64,
    ) -> Result<Cursor, Fault> {
        let cpu = self.state.cpu;
        let mut own = registers.unwrap_or_default();
        own.set(cpu.pc(), Some(cursor.pc));
        own.set(cpu.sp(), Some(cursor.sp));
        own.set(cpu.fp(), cursor.fp);
        let callee = Callee {
            cpu,
            registers: &own,
            memory: self.memory,
        };
        let caller = match rule {
            Rule::BareSignal => callee.interrupted()?,
            _ => tables
                .with_row(offset, |row| callee.caller(row))
                .ok_or(Fault::Nonsense)??,
        };
        Cursor::of(
            cpu,
            registers.insert(caller),
            matches!(rule, Rule::Signal | Rule::BareSignal),
        )
    }

    /// `None` at the thread's start.
    fn step_without_tables(
        &self,
        cursor: Cursor,
        tables: &UnwindTables,
    ) -> Result<Option<Cursor>, Fault> {
        if let Some(caller) = self.caller_of_frameless(cursor, tables) {
            return Ok(Some(caller));
        }
        let fp = cursor.fp.ok_or(Fault::Nonsense)?;
        if fp == 0 && !tables.is_generated() {
            return Ok(None);
        }
        if fp < cursor.sp || !fp.is_multiple_of(8) {
            return Err(Fault::Nonsense);
        }
        let outer_fp = self.memory.word(fp)?;
        let pc = self.memory.word(fp.wrapping_add(8))?;
        let caller = Cursor::returning_to(pc, fp.wrapping_add(16), Some(outer_fp));
        Ok(Some(Cursor {
            is_sp_guessed: self.state.cpu == Cpu::Aarch64,
            ..caller
        }))
    }

    /// The caller of x86-64 code that has neither tables nor a frame, where the stack shows it.
    fn caller_of_frameless(&self, cursor: Cursor, tables: &UnwindTables) -> Option<Cursor> {
        /// How far into a function it can be that has pushed nothing.
        const LONGEST_LEAF: u64 = 1024;
        if self.state.cpu != Cpu::X86_64 {
            return None;
        }
        let on_top = || self.return_at(cursor.sp).filter(|_| cursor.is_exact);
        let found = if tables.is_generated() {
            // Until 3.14, `python -X perf` calls each function through a copy of `sub $8, %rsp; call *%rcx`.
            let is_from_python =
                |found: &Return<'_>| found.home.is_python() && cursor.fp != Some(cursor.sp);
            on_top().filter(is_from_python).or_else(|| {
                self.return_at(cursor.sp.wrapping_add(8))
                    .filter(is_from_python)
            })
        } else {
            on_top().filter(|found| match found.call {
                Call::Indirect => true,
                Call::Direct(distance) => {
                    let is_near = cursor
                        .pc
                        .wrapping_sub(found.pc.wrapping_add_signed(distance.into()))
                        < LONGEST_LEAF;
                    is_near
                        || found
                            .home
                            .is_stub(found.offset.wrapping_add_signed(distance.into()))
                }
            })
        };
        found.map(|found| Cursor::returning_to(found.pc, found.slot.wrapping_add(8), cursor.fp))
    }

    /// The frame pointer that the prologue of the function at `offset` leads to, if a call that fits lies above it.
    #[cold]
    fn recover_frame_pointer(
        &self,
        cursor: Cursor,
        tables: &UnwindTables,
        offset: u64,
    ) -> Option<u64> {
        let (fp, start) = frame_by_prologue(tables, offset, cursor.sp)
            .filter(|_| self.state.cpu == Cpu::X86_64)?;
        let found = self.return_at(fp.wrapping_add(8))?;
        let fits = match found.call {
            Call::Indirect => true,
            Call::Direct(distance) => {
                let target = found.offset.wrapping_add_signed(distance.into());
                (found.home.id == tables.id && target == start) || found.home.is_stub(target)
            }
        };
        fits.then_some(fp)
    }

    fn return_at(&self, slot: u64) -> Option<Return<'t>> {
        let pc = self.memory.word(slot).ok()?;
        let mapping = self.space.find(pc)?;
        let home = (self.tables_of)(mapping.module)?;
        let offset = mapping.relative(pc);
        let call = call_ending(
            home.code_from(offset.checked_sub(LONGEST_CALL as u64)?)
                .first_chunk()?,
        )?;
        Some(Return {
            slot,
            pc,
            home,
            offset,
            call,
        })
    }
}

/// A word on the stack that points just past a call.
struct Return<'t> {
    slot: u64,
    pc: u64,
    /// The binary that the call is in, and where `pc` is in its file.
    home: &'t UnwindTables,
    offset: u64,
    call: Call,
}
