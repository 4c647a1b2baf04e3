//! Reduces a row of call-frame information to a rule for finding the caller, in a form that is
//! small and quick to apply.

use gimli::{CfaRule, Register, RegisterRule};

use super::row::CfiRow;
use crate::input::InstructionSet;
use crate::model::FramePointerUse;

/// A rule that needs only the stack pointer and the frame pointer, as nearly every row does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PlainRule {
    /// Whether the caller's stack pointer is an offset from the frame pointer, rather than from the
    /// stack pointer.
    pub is_from_fp: bool,
    /// What to add to that register to get the caller's stack pointer.
    pub offset: i32,
    /// Where the caller's frame pointer is saved, relative to the caller's stack pointer. `None` if
    /// the register is unchanged.
    pub saved_fp: Option<i16>,
    /// Where the return address is saved, relative to the caller's stack pointer. `None` if it is
    /// still in the link register.
    pub return_address: Option<i16>,
}

/// How to get from the frame at some address to its caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UnwindRule {
    /// There is no caller: a thread starts here.
    Outermost,
    Plain(PlainRule),
    /// Go code. It keeps a frame pointer too, wherever `plain` has a saved one.
    Go {
        plain: PlainRule,
        /// Whether the runtime faked the call, as it does to preempt a goroutine. The return
        /// address then follows no call, and is looked up as it is.
        is_injected: bool,
    },
    /// Go code that may have moved to another stack. Only the frame pointer leads back, and if the
    /// function has no frame, that skips its caller.
    StackSwitch {
        has_frame: bool,
    },
    /// The row has to be evaluated, as for a function that realigns its stack.
    General,
    /// A signal handler returns here, and the row leads to the interrupted registers.
    Signal,
    /// A signal handler returns here, and the interrupted registers are read from where Linux puts
    /// them, without a row.
    SignalWithoutRow,
    /// Code without a row.
    NoRow,
}

impl UnwindRule {
    /// The rule at the first instruction of a function, before it has pushed anything.
    pub fn at_entry(cpu: InstructionSet) -> Self {
        let plain = PlainRule {
            is_from_fp: false,
            offset: 0,
            saved_fp: None,
            return_address: None,
        };
        match cpu {
            InstructionSet::X86_64 => Self::Plain(PlainRule {
                offset: 8,
                return_address: Some(-8),
                ..plain
            }),
            InstructionSet::Aarch64 => Self::Plain(plain),
        }
    }

    /// The simplest rule that is equivalent to `row`.
    pub fn of(cpu: InstructionSet, row: &CfiRow<'_>) -> Self {
        if row.is_signal {
            return Self::Signal;
        }
        if row.rules.register(row.return_address) == Some(RegisterRule::Undefined) {
            return Self::Outermost;
        }
        PlainRule::of(cpu, row).map_or(Self::General, Self::Plain)
    }
}

impl PlainRule {
    fn of(cpu: InstructionSet, row: &CfiRow<'_>) -> Option<Self> {
        let &CfaRule::RegisterAndOffset {
            register: Register(base),
            offset,
        } = row.rules.cfa()
        else {
            return None;
        };
        let is_usual = (base == cpu.sp() || base == cpu.fp())
            && row.rules.register(Register(cpu.sp())).is_none();
        let slot = |register| match row.rules.register(register) {
            None | Some(RegisterRule::SameValue) => Some(None),
            Some(RegisterRule::Offset(offset)) => offset.try_into().ok().map(Some),
            Some(_) => None,
        };
        let plain = Self {
            is_from_fp: base == cpu.fp(),
            offset: offset.try_into().ok()?,
            saved_fp: slot(Register(cpu.fp()))?,
            return_address: slot(row.return_address)?,
        };
        is_usual.then_some(plain)
    }
}

/// What a row of x86-64 code shows about its use of the frame pointer.
pub fn frame_pointer_use(cpu: InstructionSet, row: &CfiRow<'_>) -> FramePointerUse {
    match UnwindRule::of(cpu, row) {
        UnwindRule::Plain(PlainRule {
            is_from_fp: true, ..
        }) => FramePointerUse::Own,
        // The register is untouched, or it is saved but not set: between the two instructions that
        // make a frame, or after the one that ends it.
        UnwindRule::Plain(
            PlainRule { saved_fp: None, .. }
            | PlainRule {
                saved_fp: Some(-16),
                offset: 8 | 16,
                ..
            },
        ) => FramePointerUse::Callers,
        UnwindRule::Plain(_) => FramePointerUse::Clobbered,
        _ => FramePointerUse::Unknown,
    }
}
