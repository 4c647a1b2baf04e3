//! What a trace of the OSv unikernel says about the virtual machine that made it.

use std::ops::Range;
use std::path::PathBuf;

/// What a trace dump of the OSv unikernel says about the code of the guest that it ran in.
#[derive(Debug, Default)]
pub struct Guest {
    pub modules: Vec<GuestModule>,
    /// The dump's symbols, in the order listed.
    pub symbols: Vec<GuestSymbol>,
    /// The files that the symbolizer found to be of another build than the one that ran.
    pub other_builds: Vec<PathBuf>,
}

/// The kernel or a shared object of an OSv guest.
#[derive(Debug)]
pub struct GuestModule {
    pub path: String,
    /// What to add to an address as linked to get the address in the guest.
    pub base: u64,
    /// The addresses that it occupied in the guest.
    pub addresses: Range<u64>,
}

impl GuestModule {
    /// The path that we give the kernel, which a dump lists without one.
    pub const KERNEL: &str = "loader.elf";
}

/// A function that an OSv dump lists, at its address in the guest.
#[derive(Debug)]
pub struct GuestSymbol {
    pub name: String,
    pub address: u64,
    pub size: u64,
    pub file: String,
    /// Offsets into the symbol, each with the line that starts there.
    pub lines: Vec<(u32, u32)>,
}
