//! Remembers which stack a recorded call chain stands for, so that a repeated one costs a single hash.

use crate::model::{Result, Slices, StackId};

/// Past this the cache starts afresh, so that it cannot outgrow the stacks themselves by much.
const CAPACITY_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct ChainCache {
    chains: Slices<u8>,
    stacks: Vec<StackId>,
}

impl ChainCache {
    /// The stack for `chain`, which `build` makes if it is new.
    #[inline]
    pub fn stack(&mut self, chain: &[u8], build: impl FnOnce() -> Result<StackId>) -> Result<StackId> {
        let id = self.chains.intern(chain) as usize;
        if let Some(&stack) = self.stacks.get(id) {
            return Ok(stack);
        }
        let built = build();
        match built {
            Ok(stack) if self.chains.total_items() < CAPACITY_BYTES => self.stacks.push(stack),
            _ => *self = Self::default(),
        }
        built
    }
}
