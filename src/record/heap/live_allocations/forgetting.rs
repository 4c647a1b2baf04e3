//! Forgets the sites and the stacks that nothing refers to, so that a recording can go on for
//! weeks.

use std::cmp::Reverse;

use super::{LiveAllocations, SiteTable};
use crate::model::Set;
use crate::record::heap::protocol::SENT_STACK_SETS;

/// The library sends a stack again once two others of its set have come after it. Twice as many
/// are kept here, since threads can overtake each other on their way into the ring.
const KEPT_OF_SET: usize = 4;

impl LiveAllocations {
    /// How much work it is to [forget](Self::forget_unused), beside the sites and the stacks.
    pub fn block_count(&self) -> usize {
        self.blocks.len() + self.regions.len()
    }

    pub fn stack_numbers(&self) -> impl Iterator<Item = u32> {
        self.stacks.values().map(|stack| stack.number)
    }

    /// Keeps only the sites of live blocks, their stacks, and the stacks that the library may name
    /// without sending them. The indices of sites change.
    pub fn forget_unused(&mut self) {
        const UNUSED: u32 = u32::MAX;
        let mut indices = vec![UNUSED; self.sites.all().len()];
        let mut kept = SiteTable::default();
        let origins = self
            .blocks
            .values_mut()
            .chain(self.regions.values_mut().map(|one| &mut one.origin));
        let resized = self.resizing.values_mut().map(|(_, site)| site);
        for site in origins.map(|origin| &mut origin.site).chain(resized) {
            if indices[*site as usize] == UNUSED {
                indices[*site as usize] = kept.add(self.sites[*site]);
            }
            *site = indices[*site as usize];
        }
        self.sites = kept;
        let keys = || self.sites.all().iter().map(|site| site.key);
        let copying = Set::from_iter(keys().map(|key| key.with_copy(0)));
        self.owed_copies.retain(|key, _| copying.contains(key));

        let set_of = |hash: u64| hash as usize % SENT_STACK_SETS;
        let mut by_set = Vec::from_iter(
            self.stacks
                .iter()
                .map(|(&hash, stack)| (set_of(hash), Reverse(stack.sent), hash)),
        );
        by_set.sort_unstable();
        let used = Set::from_iter(keys().map(|key| key.stack));
        let older = by_set
            .chunk_by(|one, next| one.0 == next.0)
            .flat_map(|set| set.iter().skip(KEPT_OF_SET));
        for (_, _, hash) in older.filter(|(_, _, hash)| !used.contains(hash)) {
            self.stacks.remove(hash);
        }
    }
}
