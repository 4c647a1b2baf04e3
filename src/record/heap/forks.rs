//! The blocks that forked processes have from their ancestors.
//!
//! A fork's log has only the blocks that it allocated itself. But the only pointer to one of those
//! may be in an inherited block, so a scan must know those too, and the parent may have freed its
//! copies long before. Copying the parent's table at each fork would slow a shell down. Instead,
//! each process keeps the blocks that it frees after they have been through a fork. With its live
//! blocks, those include all that any fork has inherited. One too many does no harm: an inherited
//! block matters only if something points to it.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use crate::model::Map;

/// Numbers a process's allocations, and keeps the freed blocks that its forks may still have.
#[derive(Default)]
pub struct ForkJournal {
    allocations: u64,
    /// The birth of the next block.
    clock: u32,
    /// The clock at the latest fork, or 0 if there has been none.
    forked_at: u32,
    /// The largest size that was freed at each address.
    freed: Map<u64, u64>,
}

impl ForkJournal {
    /// The birth of a new block. The clock slows down halfway, so that 32 bits last for hours at
    /// the highest rate that can be recorded.
    #[inline]
    pub fn next_birth(&mut self) -> u32 {
        self.allocations += 1;
        let ticks = self.clock < 1 << 31 || self.allocations.is_multiple_of(1024);
        self.clock = self.clock.saturating_add(ticks.into());
        self.clock
    }

    pub fn last_birth(&self) -> u32 {
        self.clock
    }

    /// Makes every later birth differ from those so far, even once the clock has slowed down.
    pub fn tick(&mut self) {
        self.clock = self.clock.saturating_add(1);
    }

    pub fn note_fork(&mut self) {
        self.tick();
        self.forked_at = self.clock;
    }

    pub fn has_forked(&self) -> bool {
        self.forked_at != 0
    }

    #[inline]
    pub fn precedes_fork(&self, birth: u32) -> bool {
        birth <= self.forked_at
    }

    #[inline(always)]
    pub fn note_free(&mut self, address: u64, bytes: u64, birth: u32) {
        if self.precedes_fork(birth) {
            let largest = self.freed.entry(address).or_default();
            *largest = bytes.max(*largest);
        }
    }

    pub fn freed(&self) -> impl Iterator<Item = (u64, u64)> {
        self.freed.iter().map(|(&address, &bytes)| (address, bytes))
    }

    /// Forgets all forks, once each has ended or called `exec`.
    pub fn clear(&mut self) {
        self.forked_at = 0;
        self.freed = Map::default();
    }
}

/// A process as its forks know it.
pub struct Ancestor {
    /// Its writer number.
    pub writer: u32,
    /// The address and the size of each block that it has passed on. It is set when the process's
    /// own table goes away, if it had forked.
    pub blocks: OnceLock<Vec<(u64, u64)>>,
}

/// Keeps processes that have ended, for the forks that have not written yet. A fork that has
/// written keeps its ancestors itself.
#[derive(Default)]
pub struct EndedAncestors {
    /// Oldest first.
    ancestors: VecDeque<Arc<Ancestor>>,
    blocks: usize,
}

impl EndedAncestors {
    /// Adds `ancestor` with the `blocks` that it has passed on, and drops the oldest if the others
    /// take over 64 MiB.
    pub fn add(&mut self, ancestor: &Arc<Ancestor>, blocks: Vec<(u64, u64)>) {
        const MAX_BLOCKS: usize = 4 << 20;
        /// What an ancestor itself takes, in blocks.
        const OVERHEAD: usize = 16;
        let weight = |one: &Ancestor| OVERHEAD + one.blocks.get().map_or(0, Vec::len);
        while self.blocks > MAX_BLOCKS
            && let Some(oldest) = self.ancestors.pop_front()
        {
            self.blocks -= weight(&oldest);
        }
        if ancestor.blocks.set(blocks).is_ok() {
            self.blocks += weight(ancestor);
            self.ancestors.push_back(ancestor.clone());
        }
    }
}
