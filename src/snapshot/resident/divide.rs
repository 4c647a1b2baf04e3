//! Lays a process's live blocks over its resident pages, and charges the free memory to the blocks
//! that keep it.

use std::ops::Range;

use super::ResidentPages;
use super::pages::{Page, PageOwner};
use crate::model::{
    AllocatorModel, Map, PageAccount, PinningBlocks, ResidentPart, ResidentParts, SiteId, gcd,
};
use crate::snapshot::Block;
use crate::snapshot::areas::overlap;
use crate::snapshot::glibc::HEADER_BYTES;
use crate::snapshot::memory::PAGE;

/// What the heap's log knows of a process's memory, apart from its blocks.
pub struct HeapLayout<'a> {
    /// The memory that an allocator other than glibc's has mapped.
    pub allocators_memory: Vec<Range<u64>>,
    /// Which allocator that is, if it is a known one.
    pub allocator: Option<AllocatorModel>,
    /// The memory that the program has mapped itself.
    pub programs_memory: Vec<Range<u64>>,
    /// Whether any block has ever lain in the aligned 2 MiB at this address.
    pub had_blocks: &'a dyn Fn(u64) -> bool,
    /// The most that has been live at once in glibc's arenas, with headers.
    pub arena_peak: u64,
    /// Whether the process has just freed its heap on its way out. No block has then held whole
    /// pages.
    pub is_teardown: bool,
}

impl ResidentPages {
    /// Divides the pages, given every live block, with any inherited ones last. A pin has the site
    /// of its blocks' origin.
    pub fn divide<I: Iterator<Item = Block>>(
        mut self,
        layout: &HeapLayout<'_>,
        blocks: impl Fn() -> I,
    ) -> PageAccount {
        self.apply(layout);
        blocks().for_each(|block| self.place(&block, layout.allocator));
        self.hold_slabs();
        let mut account = PageAccount::default();
        let in_arenas = self.divide_arenas(layout, &mut account);
        let in_allocator = self.divide_others(layout, &mut account.parts);
        account.allocator = match in_allocator > in_arenas {
            true => layout.allocator,
            false => Some(AllocatorModel::Glibc),
        };
        account.pins = self.charge(blocks());
        account
    }

    /// Divides the pages as far as that can be done without the blocks, given an estimate of their
    /// `live_bytes`.
    pub fn divide_roughly(mut self, layout: &HeapLayout<'_>, live_bytes: u64) -> PageAccount {
        self.apply(layout);
        let mut parts = ResidentParts::default();
        self.table.each(0..u64::MAX, |_, page| {
            parts[outside_heap(page.owner).unwrap_or(ResidentPart::Undivided)] += PAGE;
        });
        let live_bytes = live_bytes.min(parts[ResidentPart::Undivided]);
        parts[ResidentPart::Undivided] -= live_bytes;
        parts[ResidentPart::Live] = live_bytes;
        PageAccount {
            parts,
            ..PageAccount::default()
        }
    }

    fn apply(&mut self, layout: &HeapLayout<'_>) {
        for range in &layout.allocators_memory {
            // tcmalloc takes its memory from the `brk` heap.
            self.table.each(range.clone(), |_, page| {
                if matches!(page.owner, PageOwner::Unclaimed | PageOwner::Arena) {
                    page.owner = PageOwner::Allocator;
                }
            });
        }
        for range in &layout.programs_memory {
            self.table.claim(range.clone(), PageOwner::Program);
        }
        for chunk in std::mem::take(&mut self.cached) {
            self.table.each(chunk, |_, page| {
                page.is_held = page.owner == PageOwner::Arena;
            });
        }
    }

    /// Adds a block to the pages that it lies in.
    #[inline]
    fn place(&mut self, block: &Block, allocator: Option<AllocatorModel>) {
        self.table
            .each(block.start..block.usable_end(), |at, page| {
                let bytes_in = |range| {
                    let part = overlap(&range, &(at..at + PAGE));
                    part.end.saturating_sub(part.start)
                };
                let header = match page.owner {
                    PageOwner::Arena => HEADER_BYTES,
                    _ => 0,
                };
                if page.owner == PageOwner::Unclaimed {
                    page.owner = PageOwner::MappedChunk;
                } else if page.owner == PageOwner::Allocator && !page.is_used() {
                    let slab = slab_around(at, block, allocator);
                    page.slab =
                        [at - slab.start, slab.end - at - PAGE].map(|far| (far / PAGE) as u8);
                }
                // The blocks that a fork may have inherited can overlap each other and its own.
                let live = bytes_in(block.start..block.end).min(page.free());
                page.live += live as u16;
                let whole = bytes_in(block.start.saturating_sub(header)..block.usable_end());
                page.overhead += (whole - live).min(page.free()) as u16;
                if !block.origin.is_inherited() {
                    page.blocks = page.blocks.saturating_add(1);
                }
            });
    }

    /// Charges the free pages of each slab to the first page in it that has blocks.
    fn hold_slabs(&mut self) {
        let mut slabs = Vec::new();
        self.table.each(0..u64::MAX, |at, page| {
            let [before, after] = page.slab.map(|pages| u64::from(pages) * PAGE);
            let slab = at - before..at + PAGE + after;
            if before + after > 0 && slabs.last().is_none_or(|(_, last)| *last != slab) {
                slabs.push((at, slab));
            }
        });
        for (at, slab) in slabs {
            let mut bytes = 0;
            self.table.each(slab, |_, page| {
                if page.owner == PageOwner::Allocator && !page.is_used() && !page.is_held {
                    page.is_held = true;
                    bytes += PAGE;
                }
            });
            self.table
                .each(at..at + PAGE, |_, page| page.pinned += bytes);
        }
    }

    /// Accounts for glibc's arenas, and returns their resident bytes. A heap shrinks only from its
    /// end, so whole free pages are charged to the nearest blocks above them.
    fn divide_arenas(&mut self, layout: &HeapLayout<'_>, account: &mut PageAccount) -> u64 {
        let parts = &mut account.parts;
        let charge_for_page = if layout.is_teardown { 0 } else { PAGE };
        let mut free_by_arena = Map::<u64, u64>::default();
        for heap in &self.heaps {
            // The whole free pages since the last page in use, and since the last with blocks.
            let (mut top, mut uncharged) = (0, 0);
            let mut in_heap = ResidentParts::default();
            self.table.each(heap.range.clone(), |_, page| {
                if page.owner != PageOwner::Arena {
                    return;
                } else if !page.is_used() && !page.is_held {
                    (top, uncharged) = (top + PAGE, uncharged + charge_for_page);
                    return;
                }
                in_heap[ResidentPart::Returnable] += std::mem::take(&mut top);
                let free = match page.is_used() {
                    true => ResidentPart::Pinned,
                    false => ResidentPart::Cached,
                };
                add_page(&mut in_heap, page, free);
                if page.blocks > 0 {
                    page.pinned += page.free() + std::mem::take(&mut uncharged);
                }
            });
            // `malloc_trim` shortens the main heap, but not the newest heap of another arena.
            in_heap[match heap.arena == 0 || self.superseded.contains(&heap.range.start) {
                true => ResidentPart::Returnable,
                false => ResidentPart::Cached,
            }] += top;
            *free_by_arena.entry(heap.arena).or_default() += in_heap.free();
            for part in ResidentPart::ALL {
                parts[part] += in_heap[part];
            }
        }
        let most_free = free_by_arena.values().copied().max().unwrap_or(0);
        let beyond_peak = parts.total().saturating_sub(layout.arena_peak);
        account.arena_excess = (parts.free() - most_free).min(beyond_peak);
        parts.total()
    }

    /// Accounts for all but glibc's arenas, and returns the resident bytes of other allocators.
    fn divide_others(&mut self, layout: &HeapLayout<'_>, parts: &mut ResidentParts) -> u64 {
        /// An allocator's tables take no more than this, and a 16th of its memory.
        const MAX_TABLE_BYTES: u64 = 16 << 20;
        let (mut in_allocator, mut never_given_out) = (0, 0);
        for (address, pages) in self.table.chunks() {
            let had_blocks = (layout.had_blocks)(address) || pages.iter().any(Page::is_used);
            for page in pages {
                in_allocator += if page.owner == PageOwner::Allocator {
                    PAGE
                } else {
                    0
                };
                let free = match page.owner {
                    PageOwner::Absent | PageOwner::Arena => continue,
                    PageOwner::Allocator if page.is_used() => {
                        page.pinned += page.free();
                        ResidentPart::Pinned
                    }
                    PageOwner::Allocator if page.is_held => ResidentPart::Pinned,
                    PageOwner::Allocator if had_blocks => ResidentPart::Returnable,
                    PageOwner::Allocator => {
                        never_given_out += PAGE;
                        continue;
                    }
                    PageOwner::MappedChunk => ResidentPart::Overhead,
                    owner => outside_heap(owner).unwrap_or(ResidentPart::Unexplained),
                };
                add_page(parts, page, free);
            }
        }
        // Any more was given out through an interface that is not hooked, such as `mallocx`.
        let tables = never_given_out.min(MAX_TABLE_BYTES + in_allocator / 16);
        parts[ResidentPart::Overhead] += tables;
        parts[ResidentPart::Unexplained] += never_given_out - tables;
        in_allocator
    }

    /// Shares what each page pins equally among its blocks, and sums that by site.
    fn charge(&mut self, blocks: impl Iterator<Item = Block>) -> Vec<PinningBlocks> {
        let mut by_site = Map::<u32, (u64, u64)>::default();
        for block in blocks.take_while(|block| !block.origin.is_inherited()) {
            let mut bytes = 0;
            self.table.each(block.start..block.usable_end(), |_, page| {
                if page.pinned > 0 {
                    let share = page.pinned / u64::from(page.blocks.max(1));
                    page.blocks = page.blocks.saturating_sub(1);
                    page.pinned -= share;
                    bytes += share;
                }
            });
            if bytes > 0 {
                let sums = by_site.entry(block.origin.site).or_default();
                *sums = (sums.0 + 1, sums.1 + bytes);
            }
        }
        let pin = |(site, (blocks, bytes))| PinningBlocks {
            site: SiteId(site),
            blocks,
            bytes,
        };
        by_site.into_iter().map(pin).collect()
    }
}

/// Adds a page's blocks to `parts`, and the rest of it to the part `rest`.
fn add_page(parts: &mut ResidentParts, page: &Page, rest: ResidentPart) {
    parts[ResidentPart::Live] += u64::from(page.live);
    parts[ResidentPart::Overhead] += u64::from(page.overhead);
    parts[rest] += page.free();
}

/// The part for the pages of `owner`, if no known block can be in them.
fn outside_heap(owner: PageOwner) -> Option<ResidentPart> {
    match owner {
        PageOwner::Program => Some(ResidentPart::Mapped),
        PageOwner::Unwalked => Some(ResidentPart::Undivided),
        PageOwner::Stack => Some(ResidentPart::Stacks),
        PageOwner::Variables => Some(ResidentPart::Variables),
        PageOwner::Absent
        | PageOwner::Unclaimed
        | PageOwner::Arena
        | PageOwner::MappedChunk
        | PageOwner::Allocator => None,
    }
}

/// The pages that `allocator` can give back only together with the page `at` of `block`.
fn slab_around(at: u64, block: &Block, allocator: Option<AllocatorModel>) -> Range<u64> {
    /// A larger block of jemalloc's has pages of its own.
    const MAX_SMALL_BYTES: u64 = 14 << 10;
    let aligned = |bytes: u64| at - at % bytes..at - at % bytes + bytes;
    let size = block.usable_end() - block.start;
    let slab = match allocator {
        // A slab is the fewest whole pages that the blocks of its size fill exactly.
        Some(AllocatorModel::Jemalloc) if size <= MAX_SMALL_BYTES => {
            let pages = (size / gcd(size, PAGE)).min(7);
            let mut starts = (0..pages).filter_map(|back| (block.start / PAGE).checked_sub(back));
            let start = starts.find(|page| (block.start - page * PAGE).is_multiple_of(size));
            start.map(|page| page * PAGE..(page + pages) * PAGE)
        }
        Some(AllocatorModel::Mimalloc) => Some(aligned(64 << 10)),
        Some(AllocatorModel::Tcmalloc) => Some(aligned(8 << 10)),
        Some(AllocatorModel::Jemalloc | AllocatorModel::Glibc) | None => None,
    };
    slab.filter(|slab| slab.contains(&at))
        .unwrap_or(aligned(PAGE))
}

#[cfg(test)]
mod tests {
    use super::super::GlibcHeap;
    use super::*;
    use crate::model::random::SeededRandom;
    use crate::snapshot::BlockOrigin;

    const START: u64 = 1 << 30;

    fn block(start: u64, requested: u64, usable: u64, site: u32) -> Block {
        Block::new(
            START + start,
            requested,
            usable,
            BlockOrigin { site, birth: 0 },
        )
    }

    /// The account of `count` resident pages that are a heap of `arena`, or else jemalloc's.
    fn account_of(count: u64, arena: Option<u64>, blocks: &[Block]) -> PageAccount {
        divided(count, arena, blocks, false)
    }

    fn divided(count: u64, arena: Option<u64>, blocks: &[Block], is_teardown: bool) -> PageAccount {
        let range = START..START + count * PAGE;
        let mut pages = ResidentPages::default();
        pages.table.add(range.clone(), PageOwner::Arena);
        let layout = HeapLayout {
            allocators_memory: Vec::from_iter(arena.is_none().then(|| range.clone())),
            allocator: Some(AllocatorModel::Jemalloc),
            programs_memory: Vec::new(),
            had_blocks: &|_| true,
            arena_peak: 0,
            is_teardown,
        };
        pages
            .heaps
            .extend(arena.map(|arena| GlibcHeap { range, arena }));
        pages.divide(&layout, || blocks.iter().copied())
    }

    fn pinned_by(account: &PageAccount, site: u32) -> u64 {
        let pins = account.pins.iter().filter(|pin| pin.site.0 == site);
        pins.map(|pin| pin.bytes).sum()
    }

    #[test]
    fn a_block_pins_its_page_and_the_free_pages_below_it() {
        let blocks = [block(16, 100, 104, 0), block(5 * PAGE + 16, 24, 24, 1)];
        let main = account_of(8, Some(0), &blocks);
        assert_eq!(main.parts[ResidentPart::Live], 124);
        assert_eq!(main.parts[ResidentPart::Overhead], 20);
        assert_eq!(main.parts[ResidentPart::Pinned], 2 * PAGE - 144);
        assert_eq!(main.parts[ResidentPart::Returnable], 6 * PAGE);
        assert_eq!(pinned_by(&main, 0), PAGE - 112);
        assert_eq!(pinned_by(&main, 1), 5 * PAGE - 32);

        assert_eq!(pinned_by(&divided(8, Some(0), &blocks, true), 1), PAGE - 32);

        let of_thread = account_of(8, Some(START + 48), &blocks);
        assert_eq!(of_thread.parts[ResidentPart::Returnable], 4 * PAGE);
        assert_eq!(of_thread.parts[ResidentPart::Cached], 2 * PAGE);
    }

    #[test]
    fn one_block_keeps_a_whole_slab_of_jemalloc() {
        // Blocks of 80 bytes fill five pages exactly. This one is in the third page of its slab.
        let account = account_of(8, None, &[block(PAGE + 110 * 80, 70, 80, 0)]);
        assert_eq!(account.parts[ResidentPart::Pinned], 5 * PAGE - 80);
        assert_eq!(account.parts[ResidentPart::Returnable], 3 * PAGE);
        assert_eq!(pinned_by(&account, 0), 5 * PAGE - 80);
    }

    #[test]
    fn every_byte_of_a_random_heap_is_in_one_part_and_every_pinned_one_is_charged() {
        for seed in 0..200 {
            let mut random = SeededRandom(seed);
            let (mut blocks, mut at) = (Vec::new(), 16);
            for site in 0..60 {
                let scale = [100, 20_000][random.below(2) as usize];
                let usable = random.below(scale).next_multiple_of(16) + 24;
                if random.below(3) == 0 {
                    blocks.push(block(at, usable - random.below(16), usable, site % 4));
                }
                at += usable + HEADER_BYTES;
            }
            let live: u64 = blocks.iter().map(|block| block.end - block.start).sum();
            let count = at.div_ceil(PAGE);
            for arena in [Some(0), None] {
                let account = account_of(count, arena, &blocks);
                let charged: u64 = account.pins.iter().map(|pin| pin.bytes).sum();
                let top = blocks.last().map_or(START, Block::usable_end);
                let above = count * PAGE - (top - START).next_multiple_of(PAGE);
                let expected = match arena {
                    Some(_) => account.parts.free() - above,
                    None => account.parts[ResidentPart::Pinned],
                };
                assert_eq!(account.parts.total(), count * PAGE, "seed {seed}");
                assert_eq!(account.parts[ResidentPart::Live], live, "seed {seed}");
                assert_eq!(charged, expected, "seed {seed}, {arena:?}");
            }
        }
    }
}
