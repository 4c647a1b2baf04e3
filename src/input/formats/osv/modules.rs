//! Finds which of a guest's modules holds an address.

use std::ops::Range;

use crate::model::{Addressing, Catalog, GuestModule, Module, ModuleId};

/// Modules beyond this many are ignored, so that a damaged list cannot make every lookup slow. Real
/// guests have a few hundred at most.
const MAX_MODULES: usize = 4096;

/// The addresses of each of a guest's modules.
pub struct ModuleRanges {
    /// The ranges in the order of the search. The kernel is last, since its range starts at 0 and
    /// so takes in any executable that is loaded below it.
    listed: Vec<(Range<u64>, ModuleId)>,
    /// The module of all other addresses. In a version-3 file, which lists no modules, that is
    /// every address.
    unlisted: ModuleId,
}

impl ModuleRanges {
    /// Adds `modules` to `catalog`.
    pub fn new(catalog: &mut Catalog, modules: &[GuestModule]) -> Self {
        let mut modules: Vec<_> = modules.iter().take(MAX_MODULES).collect();
        modules.sort_by_key(|module| module.path == GuestModule::KERNEL);
        let mut add = |path: &str| catalog.module(Module::new(path, Addressing::Guest));
        let unlisted = add("");
        Self {
            listed: modules
                .iter()
                .map(|module| (module.addresses.clone(), add(&module.path)))
                .collect(),
            unlisted,
        }
    }

    pub fn at(&self, address: u64) -> ModuleId {
        self.listed
            .iter()
            .find(|(addresses, _)| addresses.contains(&address))
            .map_or(self.unlisted, |&(_, id)| id)
    }
}
