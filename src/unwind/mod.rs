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
use crate::symbols::locate::binary::Binary;

/// What is loaded for a module on first use. Each is `None` if its binary cannot be found.
#[derive(Clone, Default)]
struct ModuleSlot {
    binary: OnceLock<Option<Arc<Binary>>>,
    tables: OnceLock<Option<Arc<UnwindTables>>>,
}

/// Unwinds the stacks of one input.
pub struct Unwinder<'a> {
    locator: &'a Locator,
    recording: Option<&'a Path>,
    /// A slot for each module. Block `n` has `2^n` slots and never moves, so threads can add
    /// modules while others hold references.
    slots: [OnceLock<Box<[ModuleSlot]>>; 33],
}

impl<'a> Unwinder<'a> {
    pub fn new(locator: &'a Locator, recording: Option<&'a Path>) -> Self {
        Self {
            locator,
            recording,
            slots: std::array::from_fn(|_| OnceLock::new()),
        }
    }

    fn slot(&self, module: ModuleId) -> &ModuleSlot {
        let position = module.index() + 1;
        let size = 1 << position.ilog2();
        let block = self.slots[position.ilog2() as usize]
            .get_or_init(|| vec![ModuleSlot::default(); size].into());
        &block[position - size]
    }

    fn binary(&self, catalog: &Catalog, module: ModuleId) -> Option<&Arc<Binary>> {
        let find = || {
            let locator = self.locator.for_host(&catalog.host);
            let recording = locator.recording(self.recording);
            locator
                .find(&catalog[module], &catalog.host, recording)
                .ok()
        };
        self.slot(module).binary.get_or_init(find).as_ref()
    }

    /// The tables of `module`. `None` if its binary cannot be found.
    fn tables(&self, catalog: &Catalog, module: ModuleId) -> Option<&UnwindTables> {
        let tables = &self.slot(module).tables;
        tables.get_or_init(|| self.load(catalog, module)).as_deref()
    }

    fn load(&self, catalog: &Catalog, module: ModuleId) -> Option<Arc<UnwindTables>> {
        if matches!(
            catalog[module].addressing,
            Addressing::Jit(_) | Addressing::JitDump(_)
        ) {
            return Some(Arc::new(UnwindTables::frame_pointers()));
        }
        let binary = self.binary(catalog, module)?.clone();
        let options = &self.locator.for_host(&catalog.host).options;
        Some(Arc::new(UnwindTables::of(binary, options)))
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

    fn reduces_addresses(&self) -> bool {
        let options = &self.locator.options;
        options.tells_only_functions && !options.no_names
    }

    fn reduced_address(&self, catalog: &Catalog, module: ModuleId, address: u64) -> u64 {
        if catalog[module].addressing != Addressing::FileOffset {
            return address;
        }
        // Without a binary, all addresses get the module's name.
        let Some(binary) = self.binary(catalog, module) else {
            return 0;
        };
        let options = &self.locator.for_host(&catalog.host).options;
        (binary.first_offset_with_same_frames(address, options)).unwrap_or(address)
    }
}
