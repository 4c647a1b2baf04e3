//! The allocation sites of one process.
//!
//! Each size is a site of its own, so one call can make millions. Each is therefore stored once,
//! and the hash table holds only indices.

use hashbrown::HashTable;

use crate::model::{Lifetime, blocks_per_sample};
use crate::record::heap::ring_reader::RingEntry;
use crate::record::snapshot::{Block, BlockOrigin, glibc};

/// The most of one block that is counted. A larger block is mostly untouched, and the size comes
/// from the process, which may have written any number.
pub const MAX_BLOCK_BYTES: u64 = 1 << 40;

/// What makes two allocations belong to the same site.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C, packed)]
pub struct SiteKey {
    /// The hash of the stack.
    pub stack: u64,
    pub requested: u64,
    pub usable: u64,
    pub tid: u32,
    pub function: u8,
    pub alignment: u8,
    /// Which of its amounts `realloc` copied, or 0 if it copied nothing.
    pub copy_number: u8,
}

impl SiteKey {
    /// The key of an allocation that copied nothing.
    #[inline(always)]
    pub fn new(entry: &RingEntry) -> Self {
        let ([_, stack, requested, usable], tag) = (entry.words, entry.tag);
        Self {
            stack,
            requested,
            usable,
            tid: tag.tid,
            function: tag.function,
            alignment: tag.alignment,
            copy_number: 0,
        }
    }

    pub fn with_copy(self, copy_number: u8) -> Self {
        Self {
            copy_number,
            ..self
        }
    }

    /// The stack is a hash already, so one multiplication does. Few sites differ only in the fields
    /// that are left out.
    #[inline(always)]
    fn quick_hash(self) -> u64 {
        let sizes = self.requested ^ self.usable.rotate_left(21);
        let word = self.stack ^ sizes ^ u64::from(self.tid) << 42;
        let product = u128::from(word) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    }
}

/// What each block of an allocation site looks like.
#[derive(Clone, Copy)]
pub struct KnownSite {
    pub key: SiteKey,
    /// How long its last freed block lived.
    pub lifetime: Lifetime,
    /// The numbers that the site and its stack have in the recording.
    pub number: u32,
    pub stack: u32,
    /// The bytes that `realloc` copied into each block.
    pub copied: u64,
}

const _: () = assert!(size_of::<KnownSite>() == 48);

impl KnownSite {
    /// The memory that a block stands for. One that is sampled at `interval` stands for many.
    #[inline(always)]
    pub fn bytes(&self, interval: u64) -> u64 {
        let own = self.key.usable.max(self.key.requested);
        let all = match interval {
            0 => own,
            _ => (own as f64 * blocks_per_sample(self.key.requested, interval)) as u64,
        };
        all.min(MAX_BLOCK_BYTES)
    }

    /// What its block at `address`, which stands for `bytes`, takes in one of glibc's arenas.
    #[inline(always)]
    pub fn bytes_in_arena(&self, address: u64, bytes: u64) -> u64 {
        match glibc::is_mapped_chunk(address, self.key.usable) {
            true => 0,
            false => bytes + glibc::HEADER_BYTES,
        }
    }

    pub fn block(&self, address: u64, origin: BlockOrigin) -> Block {
        Block::new(address, self.key.requested, self.key.usable, origin)
    }
}

#[derive(Default)]
pub struct SiteTable {
    sites: Vec<KnownSite>,
    indices: HashTable<u32>,
}

impl SiteTable {
    pub fn all(&self) -> &[KnownSite] {
        &self.sites
    }

    #[inline(always)]
    pub fn find(&self, key: SiteKey) -> Option<u32> {
        // With the comparison outside the table's code, the key stays in registers.
        let mut candidates = self.indices.iter_hash(key.quick_hash());
        loop {
            let index = *candidates.next()?;
            if self[index].key == key {
                return Some(index);
            }
        }
    }

    /// Adds a site whose key is new, and returns its index.
    pub fn add(&mut self, site: KnownSite) -> u32 {
        let index = self.sites.len() as u32;
        self.sites.push(site);
        let hash_of = |&index: &u32| self.sites[index as usize].key.quick_hash();
        self.indices.insert_unique(hash_of(&index), index, hash_of);
        index
    }
}

impl std::ops::Index<u32> for SiteTable {
    type Output = KnownSite;

    #[inline(always)]
    fn index(&self, index: u32) -> &KnownSite {
        &self.sites[index as usize]
    }
}

impl std::ops::IndexMut<u32> for SiteTable {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut KnownSite {
        &mut self.sites[index as usize]
    }
}
