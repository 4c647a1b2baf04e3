//! Which of a guest's modules holds an address.

use std::ops::Range;

use crate::model::{Addressing, Catalog, GuestModule, Module, ModuleId};

/// Real guests have a few hundred at most. A bound keeps a damaged list from making every lookup slow.
const MOST_MODULES: usize = 4096;

pub struct Modules {
    /// The kernel is last, since its range starts at 0 and so takes in any executable that is loaded below it.
    listed: Vec<(Range<u64>, ModuleId)>,
    /// For all other addresses. In a version-3 file, which lists no modules, that is every address.
    unlisted: ModuleId,
}

impl Modules {
    /// Adds `modules` to `catalog`.
    pub fn new(catalog: &mut Catalog, modules: &[GuestModule]) -> Self {
        let mut modules: Vec<_> = modules.iter().take(MOST_MODULES).collect();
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
