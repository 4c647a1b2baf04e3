//! Finds the callers in a copy of a stack, by the tables that x86-64 Windows has for every function
//! that makes a call.

use pe_unwind_info::x86_64::{
    FunctionEpilogInstruction, FunctionTableEntries, Register, RuntimeFunction, UnwindInfo,
    UnwindInfoTrailer, UnwindOperation,
};

use super::code_map::{CodeMap, CodeOrigin};
use super::image::LoadedImage;
use super::process::ProcessHandle;

/// The largest `UNWIND_INFO`: a header, 255 codes and a link to another function's.
const MAX_INFO_BYTES: usize = 4 + 2 * 256 + 12;
/// The longest epilog, which pops every register and leaves.
const MAX_EPILOG_BYTES: usize = 40;
const MAX_CHAINED_INFOS: usize = 32;
const SP: usize = Register::RSP as usize;

/// A thread's registers and stack, as copied while it was suspended.
#[derive(Default)]
pub struct StackSnapshot {
    pub pc: u64,
    /// The general registers, in the order in which x86-64 numbers them.
    pub registers: [u64; 16],
    /// The bytes of the stack, from the stack pointer upwards.
    pub stack: Vec<u8>,
}

/// Whether unwinding reached the thread's outermost frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UnwindEnd {
    ThreadStart,
    Truncated,
}

/// The registers of the frame that unwinding has reached.
struct UnwindState<'a> {
    snapshot: &'a StackSnapshot,
    process: &'a ProcessHandle,
    registers: [u64; 16],
    pc: u64,
    /// Whether `pc` is a return address, rather than where the thread was stopped or faulted.
    has_called: bool,
}

/// Puts the program counter and then each return address in `chain`, to at most `depth` in all.
pub fn unwind(
    snapshot: &StackSnapshot,
    process: &ProcessHandle,
    code_map: &mut CodeMap,
    depth: usize,
    chain: &mut Vec<u64>,
) -> UnwindEnd {
    let mut walk = UnwindState {
        snapshot,
        process,
        registers: snapshot.registers,
        pc: snapshot.pc,
        has_called: false,
    };
    chain.clear();
    while chain.len() < depth {
        let image = match code_map.owner_of(process, walk.address()) {
            CodeOrigin::Image(image) => image,
            CodeOrigin::Unknown if !chain.is_empty() => break,
            _ => {
                chain.push(walk.pc);
                break;
            }
        };
        chain.push(walk.pc);
        let floor = walk.registers[SP];
        if walk.leave_function(image).is_none() || walk.registers[SP] <= floor {
            break;
        }
        if walk.pc == 0 {
            // Elsewhere, a zero is what a function without tables happened to have on its stack.
            return if image.starts_threads() {
                UnwindEnd::ThreadStart
            } else {
                UnwindEnd::Truncated
            };
        }
    }
    UnwindEnd::Truncated
}

fn function_at(image: &LoadedImage, address: u32) -> Option<RuntimeFunction> {
    FunctionTableEntries::parse(&image.functions)
        .lookup(address)
        .copied()
}

impl UnwindState<'_> {
    /// An address within the instruction that the frame is at. A call that never returns may be its
    /// function's last.
    fn address(&self) -> u64 {
        self.pc - u64::from(self.has_called)
    }

    fn word(&self, address: u64) -> Option<u64> {
        let offset = address.checked_sub(self.snapshot.registers[SP])?;
        Some(u64::from_le_bytes(
            *self.snapshot.stack.get(offset as usize..)?.first_chunk()?,
        ))
    }

    fn pop(&mut self) -> Option<u64> {
        let value = self.word(self.registers[SP])?;
        self.registers[SP] += 8;
        Some(value)
    }

    fn return_to_caller(&mut self) -> Option<()> {
        self.pc = self.pop()?;
        self.has_called = true;
        Some(())
    }

    /// Unwinds one frame, whose code is in `image`.
    fn leave_function(&mut self, image: &mut LoadedImage) -> Option<()> {
        let address = (self.address() - image.base) as u32;
        let Some(function) = function_at(image, address) else {
            // Only a function that makes no call and leaves the stack alone may have no entry.
            return if self.has_called {
                None
            } else {
                self.return_to_caller()
            };
        };
        if !self.has_called
            && let Some(popped) = self.rest_of_epilog(image, address)
        {
            for register in popped {
                self.registers[register as usize] = self.pop()?;
            }
            return self.return_to_caller();
        }
        self.undo_prolog(
            image,
            function,
            address + u32::from(self.has_called) - function.begin_address.get(),
        )
    }

    /// Undoes the first `progress` bytes of the function's prolog, and all of those that it is a
    /// continuation of.
    fn undo_prolog(
        &mut self,
        image: &mut LoadedImage,
        mut function: RuntimeFunction,
        mut progress: u32,
    ) -> Option<()> {
        for _ in 0..MAX_CHAINED_INFOS {
            let bytes = image.bytes(
                self.process,
                function.unwind_info_address.get(),
                MAX_INFO_BYTES,
            );
            let info = UnwindInfo::parse(&bytes)?;
            let is_done = |end: u8| u32::from(end) <= progress;
            let awaits_frame_register = info.unwind_operations().any(|(end, operation)| {
                matches!(operation, UnwindOperation::RestoreSPFromFP) && !is_done(end)
            });
            let frame = match info.frame_register().filter(|_| !awaits_frame_register) {
                Some(register) => self.registers[register as usize]
                    .checked_sub(info.frame_register_offset().into())?,
                None => self.registers[SP],
            };
            for (_, operation) in info.unwind_operations().filter(|&(end, _)| is_done(end)) {
                match operation {
                    UnwindOperation::PopNonVolatile(register) => {
                        self.registers[register as usize] = self.pop()?
                    }
                    UnwindOperation::UnStackAlloc(size) => {
                        self.registers[SP] = self.registers[SP].checked_add(size.into())?;
                    }
                    UnwindOperation::RestoreSPFromFP => self.registers[SP] = frame,
                    UnwindOperation::ReadNonVolatile(register, offset) => {
                        // The offset can only be had as an address, here in a frame at 0.
                        let origin = info
                            .frame_register()
                            .map_or(0, |_| info.frame_register_offset().into());
                        let address = frame.checked_add(info.resolve_offset(|_| origin, offset))?;
                        self.registers[register as usize] = self.word(address)?;
                    }
                    UnwindOperation::PopMachineFrame { error_code } => {
                        return self.leave_interruption(error_code);
                    }
                    UnwindOperation::ReadXMM(..) | UnwindOperation::EpilogInformation(_) => {}
                }
            }
            let Some(UnwindInfoTrailer::ChainedUnwindInfo { chained }) = info.trailer() else {
                return self.return_to_caller();
            };
            function = *chained;
            progress = u32::MAX;
        }
        None
    }

    /// Goes back to where an exception or a callback from the kernel took the thread from.
    fn leave_interruption(&mut self, has_error_code: bool) -> Option<()> {
        if has_error_code {
            self.pop()?;
        }
        let [pc, _segment, _flags, sp] = [self.pop()?, self.pop()?, self.pop()?, self.pop()?];
        self.pc = pc;
        self.registers[SP] = sp;
        self.has_called = false;
        Some(())
    }

    /// The registers still to be popped, if the function has begun to leave. The tables say nothing
    /// of that.
    fn rest_of_epilog(&self, image: &mut LoadedImage, address: u32) -> Option<Vec<Register>> {
        let bytes = image.bytes(self.process, address, MAX_EPILOG_BYTES);
        let mut rest = &bytes[..];
        let mut popped = Vec::new();
        while let Ok(Some((FunctionEpilogInstruction::Pop(register), after))) =
            FunctionEpilogInstruction::parse(rest, None, false)
        {
            popped.push(register);
            rest = after;
        }
        let jump = match *rest {
            // A return; a tail call through an import; and one through a register, which has a
            // prefix to mark it.
            [0xc3 | 0xc2, ..] | [0xf3 | 0xf2, 0xc3, ..] | [0xff, 0x25, ..] => return Some(popped),
            [0x48..=0x4f, 0xff, operand, ..] if operand & 0x38 == 0x20 => return Some(popped),
            [0xeb, distance, ..] => 2 + i32::from(distance as i8),
            [0xe9, a, b, c, d, ..] => i32::from_le_bytes([a, b, c, d]).checked_add(5)?,
            _ => return None,
        };
        let is_tail_call =
            !popped.is_empty() || self.is_entry_point(image, address.checked_add_signed(jump)?);
        is_tail_call.then_some(popped)
    }

    /// Whether the code at `address` expects to be called, as opposed to carrying on in a frame
    /// that is already there.
    fn is_entry_point(&self, image: &mut LoadedImage, address: u32) -> bool {
        let Some(function) = function_at(image, address) else {
            return true;
        };
        if function.begin_address.get() != address {
            return false;
        }
        let bytes = image.bytes(
            self.process,
            function.unwind_info_address.get(),
            MAX_INFO_BYTES,
        );
        UnwindInfo::parse(&bytes).is_some_and(|info| {
            let is_chained = matches!(
                info.trailer(),
                Some(UnwindInfoTrailer::ChainedUnwindInfo { .. })
            );
            // gcc's cold parts are not chained: they repeat their function's codes, with no prolog.
            !is_chained && (info.prolog_size > 0 || info.unwind_codes_len == 0)
        })
    }
}
