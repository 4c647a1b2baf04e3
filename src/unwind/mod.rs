//! Walks copied stacks, for the reader of perf.data and for the recorder alike.
//!
//! A binary's `tables` give a `rule` for each address, and a `walk` applies one rule after another. Code without
//! tables is walked by frame pointer.

mod evaluate;
mod frame_pointer;
mod instructions;
mod rule;
mod tables;
mod walk;

use std::path::Path;
use std::sync::{Arc, OnceLock};

#[cfg(target_os = "linux")]
pub(crate) use frame_pointer::continue_by_frame_pointers;
use rule::Rule;
pub(crate) use tables::UnwindTables;
pub(crate) use walk::walk_stack;

use crate::input::{JitLog, Unwind, UserState, Walk};
use crate::model::{AddressSpace, Addressing, Catalog, Module, ModuleId};
use crate::symbols::Locator;
use crate::symbols::formats::jit_dump::JitDump;

/// A module's tables once they have been looked for.
type Slot = OnceLock<Option<Arc<UnwindTables>>>;

/// Unwinds the stacks of one input.
pub struct Unwinder<'a> {
    locator: &'a Locator,
    recording: Option<&'a Path>,
    /// By module, in blocks that double in size, so that threads can add to it while others hold references.
    slots: [OnceLock<Box<[Slot]>>; 33],
}

impl<'a> Unwinder<'a> {
    pub fn new(locator: &'a Locator, recording: Option<&'a Path>) -> Self {
        Self {
            locator,
            recording,
            slots: std::array::from_fn(|_| OnceLock::new()),
        }
    }

    fn tables(&self, catalog: &Catalog, module: ModuleId) -> Option<&UnwindTables> {
        let position = module.index() + 1;
        let size = 1 << position.ilog2();
        let block =
            self.slots[position.ilog2() as usize].get_or_init(|| vec![Slot::new(); size].into());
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
        let locator = self.locator.on(&catalog.host);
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
        walk: &mut Walk,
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
        let rule = rule::with_cache(|cache| cache.rule(tables, mapping.relative(pc)));
        let is_in_register = matches!(rule, Rule::Plain(plain) if plain.return_address.is_none());
        is_in_register.then(|| link & walk::address_mask(space))
    }

    fn has_binary(&self, catalog: &Catalog, module: &Module) -> bool {
        self.locator
            .on(&catalog.host)
            .find(module, &catalog.host, self.recording)
            .is_ok()
    }

    fn jit_log(&self, catalog: &Catalog, module: &Module, pid: u32) -> Option<JitLog> {
        JitDump::find(
            &self.locator.on(&catalog.host).options,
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
