//! Finds the binaries of a guest's kernel and applications.

use std::sync::Arc;

use crate::diagnostics::{SymbolNotice, WhyUnnamed};
use crate::model::{Addressing, Catalog, Guest, GuestModule, Module, base_name};
use crate::symbols::locate::binary::Binary;
use crate::symbols::{Locator, ResolvedFrame, SymbolOptions};

/// Where OSv starts to load shared objects.
const FIRST_SHARED_OBJECT: u64 = 0x1000_0000_0000;

/// A binary, and where the guest loaded it.
pub struct GuestBinary {
    /// `None` for a kernel.
    pub module: Option<Module>,
    pub binary: Arc<Binary>,
    /// What to add to an address as linked to get the address in the guest.
    pub base: u64,
}

impl GuestBinary {
    /// The frames at each of the guest's `addresses`, with lines and inlined functions.
    pub fn lookup(&self, addresses: &[u64], options: &SymbolOptions) -> Vec<Vec<ResolvedFrame>> {
        let linked: Vec<_> = addresses
            .iter()
            .map(|address| address.wrapping_sub(self.base))
            .collect();
        self.binary.lookup(
            &linked,
            &SymbolOptions {
                reads_debug_data: true,
                ..options.clone()
            },
        )
    }
}

/// The binaries that may hold the code of `module`. A module that the trace does not list has an
/// empty path.
pub fn of(locator: &Locator, catalog: &Catalog, module: &Module) -> Vec<GuestBinary> {
    let guest = &catalog.guest;
    match applications(guest).find(|listed| listed.path == module.path) {
        Some(listed) => {
            let Ok(binary) = locator.find(module, &catalog.host, None) else {
                return Vec::new();
            };
            let base = if binary.file.is_relocatable {
                listed.base
            } else {
                0
            };
            vec![GuestBinary {
                module: Some(module.clone()),
                base,
                binary,
            }]
        }
        None if module.path.is_empty() && guest.modules.iter().any(is_kernel) => Vec::new(),
        None => kernels(locator, guest)
            .into_iter()
            .map(|binary| GuestBinary {
                module: None,
                binary,
                base: 0,
            })
            .collect(),
    }
}

/// The binary whose instructions ran at `address`. The frames of `catalog` must have been
/// symbolized, since that is what detects binaries of another build.
pub fn image(
    locator: &Locator,
    catalog: &Catalog,
    module: &Module,
    address: u64,
) -> Result<Arc<Binary>, WhyUnnamed> {
    let binaries = of(locator, catalog, module);
    match binaries
        .iter()
        .map(|loaded| &loaded.binary)
        .find(|binary| binary.file.image.contains(&address))
    {
        Some(binary) if catalog.guest.other_builds.contains(&binary.file.path) => {
            Err(WhyUnnamed::OtherGuestBuild(binary.file.path.clone()))
        }
        Some(binary) => Ok(binary.clone()),
        None if address >= FIRST_SHARED_OBJECT => Err(WhyUnnamed::RelocatedInGuest),
        None if module.path.is_empty() => {
            Err(WhyUnnamed::NoGuestBinary(GuestModule::KERNEL.to_owned()))
        }
        None => Err(WhyUnnamed::NoGuestBinary(
            base_name(&module.path).to_owned(),
        )),
    }
}

/// Notes on the shared objects that the user gave and whose load addresses are unknown.
pub fn unused(locator: &Locator, guest: &Guest) -> Vec<SymbolNotice> {
    let unplaced = unlisted(locator, guest).filter(|binary| is_shared_object(binary));
    let lists_modules = !guest.modules.is_empty();
    unplaced
        .map(|binary| SymbolNotice::UnplacedGuestBinary {
            path: binary.file.path.clone(),
            lists_modules,
        })
        .collect()
}

fn is_kernel(module: &GuestModule) -> bool {
    module.path == GuestModule::KERNEL
}

/// The listed modules other than the kernel.
fn applications(guest: &Guest) -> impl Iterator<Item = &GuestModule> {
    guest
        .modules
        .iter()
        .filter(|module| !is_kernel(module) && !base_name(&module.path).is_empty())
}

/// Whether it is linked at 0, so that its addresses mean nothing without the place where it was
/// loaded.
fn is_shared_object(binary: &Binary) -> bool {
    binary.file.is_relocatable && binary.file.image.start == 0 && !binary.file.image.is_empty()
}

/// The user's binaries that match none of the listed applications.
fn unlisted<'a>(locator: &'a Locator, guest: &Guest) -> impl Iterator<Item = &'a Arc<Binary>> {
    let user_binary_for = |listed: &GuestModule| {
        locator.user_binary_for(&Module::new(&listed.path, Addressing::Guest))
    };
    let listed: Vec<_> = applications(guest).filter_map(user_binary_for).collect();
    locator
        .user_binaries
        .iter()
        .filter(move |binary| !listed.iter().any(|other| Arc::ptr_eq(other, binary)))
}

/// The user's binaries that ran at the addresses they were linked for, or else the kernel of OSv's
/// build folder.
fn kernels(locator: &Locator, guest: &Guest) -> Vec<Arc<Binary>> {
    let mut kernels: Vec<_> = unlisted(locator, guest)
        .filter(|binary| !is_shared_object(binary))
        .cloned()
        .collect();
    if kernels.is_empty() {
        kernels.extend(
            locator
                .options
                .default_kernel
                .as_ref()
                .and_then(|path| locator.open(path).ok()),
        );
    }
    kernels
}
