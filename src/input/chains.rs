//! Remembers which stack a recorded call chain stands for, so that a repeated one costs a single hash.

use crate::model::{Fingerprint, Fingerprints, Result, StackId};

/// Past this many chains the cache starts afresh, so that it cannot outgrow the stacks themselves by much.
const CAPACITY: usize = 3 << 20;

#[derive(Default)]
pub struct ChainCache(Fingerprints);

impl ChainCache {
    /// The stack for the chain with this fingerprint, which `build` makes if it is new.
    #[inline]
    pub fn stack(&mut self, chain: Fingerprint, build: impl FnOnce() -> Result<StackId>) -> Result<StackId> {
        self.0.get(chain).map_or_else(|| self.add(chain, build), |stack| Ok(StackId(stack)))
    }

    #[inline(never)]
    fn add(&mut self, chain: Fingerprint, build: impl FnOnce() -> Result<StackId>) -> Result<StackId> {
        if self.0.len() == CAPACITY {
            *self = Self::default();
        }
        build().inspect(|stack| self.0.add(chain, stack.0))
    }
}
