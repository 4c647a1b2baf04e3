//! Caches unwind rules by address, since finding one means running a function's CFI program.

use std::cell::RefCell;

use super::UnwindTables;
use crate::symbols::cfi::UnwindRule;

/// One slot of a [`RuleCache`].
#[derive(Clone, Copy)]
struct CachedRule {
    /// The id of the tables that the rule is from. No tables have the id 0, so that marks a free
    /// slot.
    tables: u64,
    offset: u64,
    rule: UnwindRule,
}

const CACHE_BITS: u32 = 15;

/// A direct-mapped cache of the rules at recent addresses.
pub struct RuleCache(Box<[CachedRule]>);

impl RuleCache {
    /// The rule at `offset` in the file of `tables`.
    #[inline]
    pub fn rule(&mut self, tables: &UnwindTables, offset: u64) -> UnwindRule {
        let hash = (offset ^ tables.id << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = &mut self.0[(hash >> (64 - CACHE_BITS)) as usize];
        if slot.tables != tables.id || slot.offset != offset {
            *slot = CachedRule {
                tables: tables.id,
                offset,
                rule: tables.rule(offset),
            };
        }
        slot.rule
    }
}

/// Runs `work` with this thread's cache.
pub fn with_cache<T>(work: impl FnOnce(&mut RuleCache) -> T) -> T {
    thread_local! {
        static CACHE: RefCell<RuleCache> = {
            let nothing = CachedRule { tables: 0, offset: 0, rule: UnwindRule::NoRow };
            RefCell::new(RuleCache(vec![nothing; 1 << CACHE_BITS].into()))
        };
    }
    CACHE.with_borrow_mut(work)
}
