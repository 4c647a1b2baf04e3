//! Unwinds copies of stack memory into call chains, for the reader of perf.data and for the
//! recorder alike.
//!
//! A sample has the thread's registers and a copy of the top of its stack. A binary's call-frame
//! information (CFI) has a row for each range of addresses, which says how to find the caller's
//! registers from there. `symbols::cfi` reads those rows and reduces each to a `UnwindRule`. Here,
//! `tables` finds the rule for an address, `rule_cache` remembers it, and `walk` applies one rule
//! after another. `evaluate` handles the rare rows that need DWARF expressions or more registers.
//! Code without CFI is walked by frame pointer. So are the callers that are on another stack than
//! the copied one, as Go's often are.

mod evaluate;
mod frame_pointer;
mod instructions;
mod rule_cache;
mod tables;
mod walk;

use std::path::Path;
use std::sync::{Arc, OnceLock};

#[cfg(target_os = "linux")]
pub(crate) use frame_pointer::continue_by_frame_pointers;
pub(crate) use tables::UnwindTables;
pub(crate) use walk::walk_stack;

use crate::input::{JitLog, Unwind, UserState, WalkedStack};
use crate::model::{AddressSpace, Addressing, Catalog, Module, ModuleId};
use crate::symbols::Locator;
use crate::symbols::cfi::UnwindRule;
use crate::symbols::formats::jit_dump::JitDump;

/// A module's tables, loaded on first use. `None` if its binary cannot be found.
type LazyTables = OnceLock<Option<Arc<UnwindTables>>>;

/// Unwinds the stacks of one input.
pub struct Unwinder<'a> {
    locator: &'a Locator,
    recording: Option<&'a Path>,
    /// The tables of each module. Block `n` has `2^n` slots and never moves, so threads can add
    /// modules while others hold references.
    slots: [OnceLock<Box<[LazyTables]>>; 33],
}

impl<'a> Unwinder<'a> {
    pub fn new(locator: &'a Locator, recording: Option<&'a Path>) -> Self {
        Self {
            locator,
            recording,
            slots: std::array::from_fn(|_| OnceLock::new()),
        }
    }

    /// The tables of `module`. `None` if its binary cannot be found.
    fn tables(&self, catalog: &Catalog, module: ModuleId) -> Option<&UnwindTables> {
        let position = module.index() + 1;
        let size = 1 << position.ilog2();
        let block = self.slots[position.ilog2() as usize]
            .get_or_init(|| vec![LazyTables::new(); size].into());
        block[position - size]
            .get_or_init(|| self.load(catalog, module))
            .as_deref()
    }

    fn load(&self, catalog: &Catalog, module: ModuleId) -> Option<Arc<UnwindTables>> {
        if matches!(
            catalog[module].addressing,
            Addressing::Jit(_) | Addressing::JitDump(_)
        ) {
            return Some(Arc::new(UnwindTables::frame_pointers()));
        }
        let locator = self.locator.for_host(&catalog.host);
        let binary = locator
            .find(&catalog[module], &catalog.host, self.recording)
            .ok()?;
        Some(Arc::new(UnwindTables::of(binary, &locator.options)))
    }
}

impl Unwind for Unwinder<'_> {
    fn unwind(
        &self,
        catalog: &Catalog,
        space: &AddressSpace,
        state: &UserState<'_>,
        walk: &mut WalkedStack,
    ) {
        walk_stack(state, space, |module| self.tables(catalog, module), walk);
    }

    fn caller_in_register(
        &self,
        catalog: &Catalog,
        space: &AddressSpace,
        pc: u64,
        link: u64,
    ) -> Option<u64> {
        let mapping = space.find(pc)?;
        let tables = self.tables(catalog, mapping.module)?;
        let rule = rule_cache::with_cache(|cache| cache.rule(tables, mapping.relative(pc)));
        let is_in_register = match rule {
            UnwindRule::Plain(plain) | UnwindRule::Go { plain, .. } => {
                plain.return_address.is_none()
            }
            _ => false,
        };
        is_in_register.then(|| link & walk::address_mask(space))
    }

    fn has_binary(&self, catalog: &Catalog, module: &Module) -> bool {
        self.locator
            .for_host(&catalog.host)
            .find(module, &catalog.host, self.recording)
            .is_ok()
    }

    fn jit_log(&self, catalog: &Catalog, module: &Module, pid: u32) -> Option<JitLog> {
        JitDump::find(
            &self.locator.for_host(&catalog.host).options,
            &catalog.host,
            self.recording,
            module,
            pid,
        )
        .map(|dump| dump.log)
    }

    fn stitches(&self) -> bool {
        self.locator.options.stitches
    }
}
