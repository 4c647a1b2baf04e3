//! A table of a process's resident anonymous pages, with what lies in each.

use std::ops::Range;

use crate::snapshot::memory::PAGE;

/// The table has entries only for the aligned runs of this many pages that have a resident one.
const CHUNK_PAGES: u64 = 512;

/// Whose memory a page is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum PageOwner {
    /// It is not resident, or is in another process's account.
    #[default]
    Absent,
    Unclaimed,
    /// The `brk` heap, or a heap of one of glibc's other arenas.
    Arena,
    /// A mapping that glibc made for one block.
    MappedChunk,
    /// A mapping of any other allocator.
    Allocator,
    /// A part of one of glibc's heaps whose chunks could not be followed.
    Unwalked,
    Program,
    Stack,
    Variables,
}

/// One page.
#[derive(Clone, Copy, Default)]
pub struct Page {
    pub owner: PageOwner,
    /// Whether it is free, but has a chunk of a thread's cache, or is in a live block's slab.
    pub is_held: bool,
    /// How many pages before it and after it the allocator can give back only together with it.
    pub slab: [u8; 2],
    /// The requested bytes of the blocks in it.
    pub live: u16,
    /// Their headers and their rounding.
    pub overhead: u16,
    /// How many of the process's own blocks lie in it.
    pub blocks: u16,
    /// The free bytes that those blocks keep resident.
    pub pinned: u64,
}

impl Page {
    pub fn is_used(&self) -> bool {
        self.live + self.overhead > 0
    }

    pub fn free(&self) -> u64 {
        PAGE - u64::from(self.live + self.overhead)
    }
}

/// The resident pages, by address.
#[derive(Default)]
pub struct PageTable {
    /// The numbers of the chunks that have entries, in order.
    chunks: Vec<u64>,
    /// [`CHUNK_PAGES`] entries for each of those.
    pages: Vec<Page>,
}

impl PageTable {
    /// Adds the pages of `range`, which must not lie below any that have been added.
    pub fn add(&mut self, range: Range<u64>, owner: PageOwner) {
        for page in range.start / PAGE..range.end / PAGE {
            if self.chunks.last() != Some(&(page / CHUNK_PAGES)) {
                self.chunks.push(page / CHUNK_PAGES);
                let length = self.chunks.len() * CHUNK_PAGES as usize;
                self.pages.resize(length, Page::default());
            }
            let first = self.pages.len() - CHUNK_PAGES as usize;
            self.pages[first + (page % CHUNK_PAGES) as usize].owner = owner;
        }
    }

    /// Calls `visit` with the address and the entry of each resident page that `range` touches, in
    /// order.
    #[inline]
    pub fn each(&mut self, range: Range<u64>, mut visit: impl FnMut(u64, &mut Page)) {
        let (first, end) = (range.start / PAGE, range.end.div_ceil(PAGE));
        let mut index = self
            .chunks
            .partition_point(|&chunk| chunk < first / CHUNK_PAGES);
        while let Some(base) = self.chunks.get(index).map(|chunk| chunk * CHUNK_PAGES)
            && base < end
        {
            for number in first.max(base)..end.min(base + CHUNK_PAGES) {
                let page = &mut self.pages[index * CHUNK_PAGES as usize + (number - base) as usize];
                if page.owner != PageOwner::Absent {
                    visit(number * PAGE, page);
                }
            }
            index += 1;
        }
    }

    /// Gives the resident pages of `range` to `owner`.
    pub fn claim(&mut self, range: Range<u64>, owner: PageOwner) {
        self.each(range, |_, page| page.owner = owner);
    }

    pub fn owner_at(&mut self, address: u64) -> PageOwner {
        let mut owner = PageOwner::Absent;
        self.each(address..address + 1, |_, page| owner = page.owner);
        owner
    }

    /// Each aligned run of 2 MiB that has a resident page: its address, and all its entries.
    pub fn chunks(&mut self) -> impl Iterator<Item = (u64, &mut [Page])> {
        let addresses = self.chunks.iter().map(|chunk| chunk * CHUNK_PAGES * PAGE);
        addresses.zip(self.pages.chunks_mut(CHUNK_PAGES as usize))
    }
}
