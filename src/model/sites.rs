//! The allocation sites of one input.
//!
//! One call in a program can allocate millions of sizes, and each is a site. So a site stores only
//! its sizes, in 16 bytes, and shares the rest with the other sites of its *origin*.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::sums::SitePart;
use super::{Interner, SiteId, StackId, StrId, ThreadId, ids};
use crate::diagnostics::Result;

ids! {
    /// Numbers the origins of [`Sites`]. Sites that differ only in their sizes have the same one.
    OriginId,
}

/// What a group of allocations have in common: stack, thread, size and so on. It is stored once,
/// and each allocation refers to it by [`SiteId`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct AllocationSite {
    pub stack: StackId,
    pub thread: ThreadId,
    pub cpu: u32,
    /// The name of the allocator, in [`Catalog::strings`].
    pub allocator: StrId,
    /// The size that the program asked for, in bytes.
    pub requested: u64,
    /// The size that the allocator gave, in bytes, if the input says.
    pub allocated: Option<u64>,
    /// In bytes, or 0 when unknown.
    pub alignment: u64,
    /// The bytes that `realloc` copied from the block that this one replaces.
    pub copied: u64,
    pub part: SitePart,
}

impl AllocationSite {
    /// The site for one `part` of the pool that has this site's stack, thread and allocator.
    #[must_use]
    pub fn in_pool(self, part: SitePart) -> Self {
        let is_usable = matches!(part, SitePart::RequestedBytes | SitePart::SpareBytes);
        Self {
            requested: (part == SitePart::RequestedBytes).into(),
            allocated: self.allocated.map(|_| is_usable.into()),
            copied: (part == SitePart::CopiedBytes).into(),
            alignment: 0,
            part,
            ..self
        }
    }
}

/// All of an [`AllocationSite`] but its sizes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct SiteOrigin {
    stack: StackId,
    /// An index into [`Sites::contexts`].
    context: u32,
}

/// The rest of an origin, which many stacks share.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct SiteContext {
    thread: ThreadId,
    cpu: u32,
    allocator: StrId,
    alignment: u64,
    part: SitePart,
}

#[derive(Debug, Clone, Copy)]
struct PackedSite {
    origin: OriginId,
    /// If it is [`NO_SIZE`], some size does not fit, and `copied` is an index into
    /// [`Sites::large`].
    requested: u32,
    /// [`NO_SIZE`] if the input does not say.
    allocated: u32,
    copied: u32,
}

const NO_SIZE: u32 = u32::MAX;

/// The table behind [`SiteId`].
#[derive(Debug, Default)]
pub struct Sites {
    packed: Vec<PackedSite>,
    origins: Interner<SiteOrigin>,
    contexts: Interner<SiteContext>,
    /// The requested, allocated and copied bytes of the sites with a size of 4 GiB or more.
    large: Vec<(u64, Option<u64>, u64)>,
    /// The sites that [`Self::intern`] has added.
    index: HashTable<SiteId>,
    hasher: RandomState,
}

impl Sites {
    pub fn len(&self) -> usize {
        self.packed.len()
    }

    pub fn origin_count(&self) -> usize {
        self.origins.len()
    }

    #[inline]
    pub fn origin_of(&self, id: SiteId) -> OriginId {
        self.packed[id.index()].origin
    }

    #[inline(always)]
    pub fn get(&self, id: SiteId) -> AllocationSite {
        let site = self.packed[id.index()];
        let origin = self.origins[site.origin.index()];
        let context = self.contexts[origin.context as usize];
        let (requested, allocated, copied) = match site.requested {
            NO_SIZE => self.large[site.copied as usize],
            requested => (
                requested.into(),
                (site.allocated != NO_SIZE).then_some(site.allocated.into()),
                site.copied.into(),
            ),
        };
        AllocationSite {
            stack: origin.stack,
            thread: context.thread,
            cpu: context.cpu,
            allocator: context.allocator,
            requested,
            allocated,
            alignment: context.alignment,
            copied,
            part: context.part,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = AllocationSite> {
        (0..self.len() as u32).map(|id| self.get(SiteId(id)))
    }

    /// Returns the id of `site`, and adds it if it is new.
    #[inline]
    pub fn intern(&mut self, site: AllocationSite) -> SiteId {
        let hash = self.hasher.hash_one(site);
        if let Some(&id) = self.index.find(hash, |&id| self.get(id) == site) {
            return id;
        }
        let id = self.push(site);
        let mut index = std::mem::take(&mut self.index);
        index.insert_unique(hash, id, |&id| self.hasher.hash_one(self.get(id)));
        self.index = index;
        id
    }

    /// Adds a site without looking for an equal one. `intern` will not find it.
    pub fn push(&mut self, site: AllocationSite) -> SiteId {
        let context = self.contexts.intern(SiteContext {
            thread: site.thread,
            cpu: site.cpu,
            allocator: site.allocator,
            alignment: site.alignment,
            part: site.part,
        });
        let stack = site.stack;
        let origin = OriginId(self.origins.intern(SiteOrigin { stack, context }));
        let largest = (site.requested.max(site.copied)).max(site.allocated.unwrap_or(0));
        self.packed.push(if largest < NO_SIZE.into() {
            PackedSite {
                origin,
                requested: site.requested as u32,
                allocated: site.allocated.map_or(NO_SIZE, |size| size as u32),
                copied: site.copied as u32,
            }
        } else {
            self.large
                .push((site.requested, site.allocated, site.copied));
            PackedSite {
                origin,
                requested: NO_SIZE,
                allocated: NO_SIZE,
                copied: self.large.len() as u32 - 1,
            }
        });
        SiteId(self.len() as u32 - 1)
    }

    /// Frees the index, once no more sites will be interned.
    pub fn seal(&mut self) {
        self.index = HashTable::new();
    }

    /// Gives each site's stack another number, and seals the table. Sites keep their ids.
    pub fn renumber_stacks(
        &mut self,
        mut renumber: impl FnMut(&mut StackId) -> Result<()>,
    ) -> Result<()> {
        self.seal();
        for mut origin in std::mem::take(&mut self.origins).iter().copied() {
            renumber(&mut origin.stack)?;
            self.origins.push(origin);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sites_come_back_whole_on_both_sides_of_four_gibibytes() {
        let limit = u64::from(u32::MAX);
        let sizes = [0, 1, limit - 1, limit, limit + 1, u64::MAX];
        let mut all = Vec::new();
        for requested in sizes {
            for allocated in sizes.map(Some).into_iter().chain([None]) {
                all.extend(sizes.map(|copied| AllocationSite {
                    stack: StackId((requested % 2) as u32),
                    requested,
                    allocated,
                    copied,
                    ..AllocationSite::default()
                }));
            }
        }
        let mut sites = Sites::default();
        for _ in 0..2 {
            for (id, &site) in (0..).map(SiteId).zip(&all) {
                assert_eq!(sites.intern(site), id);
            }
        }
        assert_eq!(Vec::from_iter(sites.iter()), all);
        assert_eq!(sites.origin_count(), 2);
    }
}
