//! A table of a process's resident anonymous pages, with what lies in each.

use std::ops::Range;

use crate::snapshot::memory::PAGE;

/// The pages of a [`PageGroup`], which has a bit for each.
const GROUP_PAGES: u64 = u64::BITS as u64;
/// The number of groups in 2 MiB, which is the unit of [`PageTable::chunks`].
const CHUNK_GROUPS: u64 = (2 << 20) / PAGE / GROUP_PAGES;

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

/// An aligned run of pages, of which at least one is resident.
struct PageGroup {
    /// The number of its first page, divided by [`GROUP_PAGES`].
    number: u64,
    /// A bit for each page, set if that is resident.
    resident: u64,
    /// The index in [`PageTable::pages`] of its first resident page.
    first_entry: usize,
}

/// The resident pages, by address. The others take no room, since a heap of large blocks can span
/// a hundred times what is resident.
#[derive(Default)]
pub struct PageTable {
    /// In order of address.
    groups: Vec<PageGroup>,
    /// An entry for each resident page, in order of address.
    pages: Vec<Page>,
}

impl PageTable {
    /// Adds the pages of `range`. Any that do not lie above all earlier ones are left out, as the
    /// mappings of a running process can overlap when they are read.
    pub fn add(&mut self, range: Range<u64>, owner: PageOwner) {
        let last = self.groups.last();
        let next = last.map_or(0, |last| {
            last.number * GROUP_PAGES + u64::from(last.resident.ilog2()) + 1
        });
        for page in next.max(range.start / PAGE)..range.end / PAGE {
            let (number, bit) = (page / GROUP_PAGES, 1 << (page % GROUP_PAGES));
            match self.groups.last_mut().filter(|last| last.number == number) {
                Some(last) => last.resident |= bit,
                None => self.groups.push(PageGroup {
                    number,
                    resident: bit,
                    first_entry: self.pages.len(),
                }),
            }
            self.pages.push(Page {
                owner,
                ..Page::default()
            });
        }
    }

    /// Calls `visit` with the address and the entry of each resident page that `range` touches, in
    /// order.
    #[inline]
    pub fn each(&mut self, range: Range<u64>, mut visit: impl FnMut(u64, &mut Page)) {
        let (first, end) = (range.start / PAGE, range.end.div_ceil(PAGE));
        let is_before = |group: &PageGroup| group.number < first / GROUP_PAGES;
        for group in &self.groups[self.groups.partition_point(is_before)..] {
            let base = group.number * GROUP_PAGES;
            let mut left = group.resident & u64::MAX << first.saturating_sub(base);
            let mut entry = group.first_entry + (group.resident ^ left).count_ones() as usize;
            while left != 0 {
                let number = base + u64::from(left.trailing_zeros());
                if number >= end {
                    return;
                }
                visit(number * PAGE, &mut self.pages[entry]);
                (left, entry) = (left & (left - 1), entry + 1);
            }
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

    /// Each aligned run of 2 MiB that has a resident page: its address, and the entries of those.
    pub fn chunks(&mut self) -> impl Iterator<Item = (u64, &mut [Page])> {
        let chunk_of = |group: &PageGroup| group.number / CHUNK_GROUPS;
        let mut rest = &mut self.pages[..];
        let chunks = self.groups.chunk_by(move |a, b| chunk_of(a) == chunk_of(b));
        chunks.map_while(move |groups| {
            let counts = groups.iter().map(|group| group.resident.count_ones());
            let pages = rest.split_off_mut(..counts.sum::<u32>() as usize)?;
            Some((
                chunk_of(&groups[0]) * CHUNK_GROUPS * GROUP_PAGES * PAGE,
                pages,
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_resident_pages_have_entries_and_each_range_finds_its_own() {
        let runs = [0..1, 62..66, 127..128, 300..700, 1 << 30..(1 << 30) + 2];
        let mut table = PageTable::default();
        for run in &runs {
            table.add(run.start * PAGE..run.end * PAGE, PageOwner::Arena);
            // A page that comes again is left out.
            table.add(run.start * PAGE..run.end * PAGE, PageOwner::Stack);
        }
        let resident = Vec::from_iter(runs.into_iter().flatten());
        assert_eq!(table.pages.len(), resident.len());
        table.each(0..u64::MAX, |at, page| page.pinned = at);
        let edges = [0, 1, 61, 63, 64, 65, 127, 128, 299, 512, 700, (1 << 30) + 1];
        for (first, last) in edges.iter().flat_map(|&a| edges.map(|b| (a, b))) {
            let mut found = Vec::new();
            table.each(first * PAGE + 8..last * PAGE + 16, |at, page| {
                assert_eq!((page.pinned, page.owner), (at, PageOwner::Arena));
                found.push(at / PAGE);
            });
            let expected = resident.iter().filter(|page| (first..=last).contains(page));
            assert!(found.iter().eq(expected), "{first}..={last}");
        }
        let chunks = table.chunks();
        let chunks = chunks.map(|(at, pages)| (at / PAGE, pages[0].pinned / PAGE, pages.len()));
        assert_eq!(
            Vec::from_iter(chunks),
            [(0, 0, 218), (512, 512, 188), (1 << 30, 1 << 30, 2)]
        );
    }
}
