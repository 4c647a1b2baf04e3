//! What a reader needs from whoever can open the recorded binaries.

use crate::model::{AddressSpace, Catalog};

/// A processor whose stacks can be unwound.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cpu {
    X86_64,
    Aarch64,
}

/// A thread's registers and a copy of the top of its stack.
#[derive(Debug, Clone, Copy)]
pub struct UserState<'a> {
    pub cpu: Cpu,
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// The link register, where there is one.
    pub lr: u64,
    /// The bytes from `sp` upwards.
    pub stack: &'a [u8],
}

/// Recovers call chains from stack copies.
pub trait Unwind: Sync {
    /// Appends the program counter and then each return address to `chain`. Returns whether the copy ran out before
    /// the stack did.
    fn unwind(&self, catalog: &Catalog, space: &AddressSpace, state: &UserState<'_>, chain: &mut Vec<u64>) -> bool;
}
