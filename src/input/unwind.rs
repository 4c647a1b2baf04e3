//! The interface between readers and the unwinder.
//!
//! A sample from `perf record --call-graph dwarf` has a thread's registers and a copy of the top of
//! its stack, in place of a call chain. Unwinding that takes the recorded binaries, which `input`
//! does not open, so readers are given an [`Unwind`] that does.

use std::ops::Range;

use crate::model::{AddressSpace, Catalog, Module, ModuleId};

/// A processor architecture whose stacks can be unwound.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InstructionSet {
    X86_64,
    Aarch64,
}

impl InstructionSet {
    /// The DWARF register number of the stack pointer.
    #[inline]
    pub const fn sp(self) -> u16 {
        match self {
            Self::X86_64 => 7,
            Self::Aarch64 => 31,
        }
    }

    /// The DWARF register number of the frame pointer.
    #[inline]
    pub const fn fp(self) -> u16 {
        match self {
            Self::X86_64 => 6,
            Self::Aarch64 => 29,
        }
    }

    /// The DWARF register number of the program counter.
    #[inline]
    pub const fn pc(self) -> u16 {
        match self {
            Self::X86_64 => 16,
            Self::Aarch64 => 32,
        }
    }

    /// The DWARF number of the register that has this bit in perf's `asm/perf_regs.h`, if unwinding
    /// has a use for it.
    fn register_of_perf(self, bit: u16) -> Option<u16> {
        match (self, bit) {
            (Self::X86_64, 0..=8) => Some([0, 3, 2, 1, 4, 5, 6, 7, 16][usize::from(bit)]),
            (Self::X86_64, 16..=23) => Some(bit - 8),
            (Self::Aarch64, 0..=32) => Some(bit),
            _ => None,
        }
    }
}

/// A placeholder for the frame pointer of a thread that was sampled while it slept. Such a thread
/// shows its stack pointer, but not its frame pointer.
pub const UNKNOWN_FRAME_POINTER: u64 = u64::MAX - 14;

/// The DWARF number of AArch64's link register, in which a call leaves its return address.
pub const LINK_REGISTER: u16 = 30;

/// The values of the general registers in one frame, indexed by DWARF register number.
#[derive(Debug, Clone, Copy)]
pub struct DwarfRegisters {
    values: [u64; Self::COUNT as usize],
    /// Bit N is set if the value of register N is known.
    known: u64,
}

impl Default for DwarfRegisters {
    fn default() -> Self {
        Self {
            values: [0; Self::COUNT as usize],
            known: 0,
        }
    }
}

impl DwarfRegisters {
    /// How many registers there is room for. Higher numbers are never known.
    pub const COUNT: u16 = 33;

    #[inline]
    pub fn get(&self, register: u16) -> Option<u64> {
        self.values
            .get(usize::from(register))
            .copied()
            .filter(|_| self.known >> register & 1 == 1)
    }

    /// Gives a register a value, or with `None` marks it as unknown.
    #[inline]
    pub fn set(&mut self, register: u16, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(register)) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << register) | u64::from(value.is_some()) << register;
        }
    }
}

/// A thread's registers and a copy of the top of its stack.
#[derive(Debug, Clone, Copy)]
pub struct UserState<'a> {
    pub cpu: InstructionSet,
    pub pc: u64,
    pub sp: u64,
    pub registers: DwarfRegisters,
    /// The bytes from `sp` upwards.
    pub stack: &'a [u8],
}

impl<'a> UserState<'a> {
    /// Builds the state from registers as perf records them: one of `values` for each set bit of
    /// `mask`. Returns `None` if the program counter or the stack pointer is missing.
    pub fn from_perf(
        cpu: InstructionSet,
        mask: u64,
        values: impl Iterator<Item = u64>,
        stack: &'a [u8],
    ) -> Option<Self> {
        let mut registers = DwarfRegisters::default();
        for (bit, value) in (0..64).filter(|bit| mask >> bit & 1 == 1).zip(values) {
            if let Some(register) = cpu.register_of_perf(bit) {
                registers.set(register, Some(value));
            }
        }
        Some(Self {
            cpu,
            pc: registers.get(cpu.pc())?,
            sp: registers.get(cpu.sp())?,
            registers,
            stack,
        })
    }
}

/// One frame of an unwound stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct WalkedFrame {
    /// The program counter in the first frame, and a return address in the others. Where a signal
    /// left an exact address, this is one more, since readers of call chains look one byte back.
    pub address: u64,
    /// The stack pointer at that address.
    pub sp: u64,
}

/// Why unwinding stopped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum WalkEnd {
    /// The outermost frame says that it has no caller.
    ThreadStart,
    /// The copy ended, and `--stitch` took the other callers from an earlier stack of the thread.
    Joined,
    /// The copy ended before the stack did.
    CopyEnded,
    /// The callers are on another stack than the one that was copied, as a goroutine's are while
    /// Go runs code on the thread's system stack.
    OtherStack,
    /// The next step needs the unwind tables of a binary that was not found.
    NoBinary(ModuleId),
    /// Neither unwind tables nor a frame pointer lead to a caller.
    #[default]
    Lost,
}

impl WalkEnd {
    /// Whether the stack reaches the start of its thread.
    pub fn is_whole(self) -> bool {
        matches!(self, Self::ThreadStart | Self::Joined)
    }
}

/// A user stack that has been unwound from its copy.
#[derive(Debug, Clone, Default)]
pub struct WalkedStack {
    /// The frames, innermost first.
    pub frames: Vec<WalkedFrame>,
    pub end: WalkEnd,
    /// The frame pointer in the outermost frame that was reached.
    pub last_frame_pointer: Option<u64>,
}

impl WalkedStack {
    /// The call chain, innermost first.
    pub fn addresses(&self) -> impl ExactSizeIterator<Item = u64> + Clone {
        self.frames.iter().map(|frame| frame.address)
    }
}

/// Where a runtime put its generated code and when, as its jitdump file tells.
#[derive(Debug, Default)]
pub struct JitLog {
    /// The pieces of code, in the order in which they were logged.
    pub placements: Vec<JitPlacement>,
    /// Whether times are a processor's counter, rather than nanoseconds on the monotonic clock.
    pub has_counter_times: bool,
}

/// One piece of generated code, and the time from which it was at its addresses.
#[derive(Debug)]
pub struct JitPlacement {
    pub time: u64,
    pub addresses: Range<u64>,
    /// Where the copy of this code is in the jitdump file.
    pub offset: u64,
}

/// Recovers call chains with the help of the recorded binaries.
pub trait Unwind: Sync {
    /// Unwinds `state`, from a process whose mappings are `space`, into `walk`.
    fn unwind(
        &self,
        catalog: &Catalog,
        space: &AddressSpace,
        state: &UserState<'_>,
        walk: &mut WalkedStack,
    );

    /// The return address in `link`, AArch64's link register, if the code at `pc` has not saved it
    /// in a frame.
    fn caller_in_register(
        &self,
        catalog: &Catalog,
        space: &AddressSpace,
        pc: u64,
        link: u64,
    ) -> Option<u64>;

    /// Whether a binary for `module` can be found.
    fn has_binary(&self, catalog: &Catalog, module: &Module) -> bool;

    /// Reads the jitdump file that process `pid` mapped as `module`, if it can be found.
    fn jit_log(&self, catalog: &Catalog, module: &Module, pid: u32) -> Option<JitLog>;

    /// Whether stacks that are deeper than their copies are to be completed from earlier ones.
    fn stitches(&self) -> bool;

    /// Whether the view tells only functions apart, so that [`reduced_address`](Self::reduced_address)
    /// may stand for an address.
    fn reduces_addresses(&self) -> bool;

    /// An address of `module` that gets the same name as `address`. Most addresses of a function
    /// give the same one. All give 0 if the module's binary cannot be found.
    fn reduced_address(&self, catalog: &Catalog, module: ModuleId, address: u64) -> u64;
}
