//! How to get from a frame to its caller's, in a form that is quick to apply and to remember.

use std::cell::RefCell;

use gimli::{CfaRule, Register, RegisterRule};

use super::UnwindTables;
use super::tables::Row;
use crate::input::Cpu;
use crate::model::FramePointerUse;

/// What nearly every row of the tables comes to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Plain {
    /// Whether the caller's stack pointer is an offset from the frame pointer, rather than from the stack pointer.
    pub is_from_fp: bool,
    pub offset: i32,
    /// Where the caller's frame pointer is saved, from the caller's stack pointer. `None` if it is unchanged.
    pub saved_fp: Option<i16>,
    /// Likewise. `None` if it is still in the link register.
    pub return_address: Option<i16>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    /// A thread starts here.
    Outermost,
    Plain(Plain),
    /// The row has to be evaluated, as for a function that realigns its stack.
    General,
    /// A signal handler returns here, and the row leads to the interrupted registers.
    Signal,
    /// The same without a row: they are where Linux puts them.
    BareSignal,
    /// Code without a row.
    Uncovered,
}

impl Rule {
    /// At the first instruction of a function.
    pub fn at_entry(cpu: Cpu) -> Self {
        let plain = Plain {
            is_from_fp: false,
            offset: 0,
            saved_fp: None,
            return_address: None,
        };
        match cpu {
            Cpu::X86_64 => Self::Plain(Plain {
                offset: 8,
                return_address: Some(-8),
                ..plain
            }),
            Cpu::Aarch64 => Self::Plain(plain),
        }
    }

    pub fn of(cpu: Cpu, row: &Row<'_>) -> Self {
        if row.is_signal {
            return Self::Signal;
        }
        if row.rules.register(row.return_address) == Some(RegisterRule::Undefined) {
            return Self::Outermost;
        }
        Plain::of(cpu, row).map_or(Self::General, Self::Plain)
    }
}

impl Plain {
    fn of(cpu: Cpu, row: &Row<'_>) -> Option<Self> {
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

pub fn framing(cpu: Cpu, row: &Row<'_>) -> FramePointerUse {
    match Rule::of(cpu, row) {
        Rule::Plain(Plain {
            is_from_fp: true, ..
        }) => FramePointerUse::Own,
        // Between the two instructions that make a frame, and after the one that ends it.
        Rule::Plain(
            Plain { saved_fp: None, .. }
            | Plain {
                saved_fp: Some(-16),
                offset: 8 | 16,
                ..
            },
        ) => FramePointerUse::Callers,
        Rule::Plain(_) => FramePointerUse::Clobbered,
        _ => FramePointerUse::Unknown,
    }
}

#[derive(Clone, Copy)]
struct Remembered {
    /// No tables have the id 0.
    tables: u64,
    offset: u64,
    rule: Rule,
}

const CACHE_BITS: u32 = 15;

/// The rules at recent addresses.
pub struct RuleCache(Box<[Remembered]>);

impl RuleCache {
    /// The rule at `offset` in the file of `tables`.
    #[inline]
    pub fn rule(&mut self, tables: &UnwindTables, offset: u64) -> Rule {
        let hash = (offset ^ tables.id << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = &mut self.0[(hash >> (64 - CACHE_BITS)) as usize];
        if slot.tables != tables.id || slot.offset != offset {
            *slot = Remembered {
                tables: tables.id,
                offset,
                rule: tables.rule(offset),
            };
        }
        slot.rule
    }
}

/// Lends this thread's cache.
pub fn with_cache<T>(work: impl FnOnce(&mut RuleCache) -> T) -> T {
    thread_local! {
        static CACHE: RefCell<RuleCache> = {
            let nothing = Remembered { tables: 0, offset: 0, rule: Rule::Uncovered };
            RefCell::new(RuleCache(vec![nothing; 1 << CACHE_BITS].into()))
        };
    }
    CACHE.with_borrow_mut(work)
}
