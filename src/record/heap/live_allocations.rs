//! The live blocks and anonymous mappings of one process.
//!
//! Each free is matched with its allocation here, while recording. The recording therefore needs no
//! addresses: it stores only "allocate at site N" and "free a block of site N".

use std::collections::BTreeMap;
use std::ops::Range;

use super::forks::ForkJournal;
use super::packets::{PacketEncoder, PacketSite};
use super::protocol::function;
use super::ring_reader::RingEntry;
use crate::model::{Map, Set, blocks_per_sample};
use crate::record::records::HeapResidency;
use crate::record::snapshot::{Block, BlockOrigin};

const PAGE: u64 = 4096;
const HUGE_PAGE: u64 = 2 << 20;
/// The overhead that an allocator may keep beside each block.
const HEADER_BYTES: u64 = 16;
/// The most of one block that is counted. A larger block is mostly untouched, and the size comes
/// from the process, which may have written any number.
const MAX_BLOCK_BYTES: u64 = 1 << 40;

/// Tracks what one process has allocated and not yet freed, and encodes each change.
#[derive(Default)]
pub struct LiveAllocations {
    /// The mean number of bytes between samples, or 0 if every call is recorded.
    interval: u64,
    /// The number that each stack has in the recording, by the stack's hash.
    stacks: Map<u64, u32>,
    /// The index in `sites` of each allocation site seen so far.
    site_indices: Map<SiteKey, u32>,
    sites: Vec<KnownSite>,
    /// The live blocks, by address. Each takes 8 bytes, since there can be millions.
    blocks: Map<u64, BlockOrigin>,
    pub forks: ForkJournal,
    /// The memory that the live blocks stand for.
    live_bytes: u64,
    /// The bytes of all blocks so far, freed or not, with their headers.
    ever_allocated: u64,
    /// The numbers of the huge pages that any block has ever lain in.
    covered: Set<u64>,
    /// A direct-mapped cache of members of `covered`, which saves most hash lookups.
    recently_covered: [u64; 16],
    has_seen_malloc: bool,
    /// The program's own anonymous mappings, by start address.
    regions: BTreeMap<u64, MappedRegion>,
    /// By thread id, the contents of the region that `mremap` is moving, if it was a tracked one.
    moving: Map<u32, RegionContents>,
}

/// What makes two allocations belong to the same site.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SiteKey {
    stack: u64,
    requested: u64,
    usable: u64,
    /// The thread id, the allocating function and the alignment, packed into one word.
    rest: u64,
}

/// What each block of an allocation site looks like.
#[derive(Clone, Copy)]
pub struct KnownSite {
    /// The numbers that the site and its stack have in the recording.
    pub number: u32,
    pub stack: u32,
    requested: u64,
    usable: u64,
    /// The memory that a block stands for. A sampled block stands for many blocks.
    bytes: u64,
}

/// An anonymous mapping that the program made itself, and not through an allocator.
#[derive(Clone, Copy)]
struct MappedRegion {
    end: u64,
    /// The hash of the stack that mapped it.
    stack: u64,
    site: KnownSite,
    contents: RegionContents,
}

/// The properties of a region that move with it through `mremap`.
#[derive(Clone, Copy)]
struct RegionContents {
    /// The bytes that are in memory, as estimated from page faults.
    touched: u64,
    /// Whether an allocator could be using it, which it would not if it is shared or a stack.
    is_private: bool,
}

impl LiveAllocations {
    pub fn new(interval: u64) -> Self {
        Self {
            interval,
            ..Self::default()
        }
    }

    pub fn is_sampled(&self) -> bool {
        self.interval != 0
    }

    pub fn has_stack(&self, hash: u64) -> bool {
        self.stacks.contains_key(&hash)
    }

    /// Defines the stack with this hash, and returns its number.
    pub fn add_stack(
        &mut self,
        hash: u64,
        frames: &[u64],
        is_truncated: bool,
        out: &mut PacketEncoder,
    ) -> u32 {
        let number = out.add_stack(frames, is_truncated);
        self.stacks.insert(hash, number);
        number
    }

    /// The sites so far, which [`BlockOrigin::site`] is an index into.
    pub fn sites(&self) -> &[KnownSite] {
        &self.sites
    }

    /// Looks up the index of an allocation's site, and adds that to the recording if it is new.
    #[inline]
    fn site(&mut self, entry: &RingEntry, out: &mut PacketEncoder) -> u32 {
        let [_, stack, requested, usable] = entry.words;
        let tag = entry.tag;
        let rest =
            u64::from(tag.tid) << 16 | u64::from(tag.function) << 8 | u64::from(tag.alignment);
        let key = SiteKey {
            stack,
            requested,
            usable,
            rest,
        };
        *self.site_indices.entry(key).or_insert_with(|| {
            self.has_seen_malloc |= tag.function == function::MALLOC;
            // The stack is unknown only if its entries were dropped. It is then recorded as empty
            // and truncated.
            let stack = *self
                .stacks
                .entry(stack)
                .or_insert_with(|| out.add_stack(&[], true));
            let number = out.add_site(PacketSite {
                stack,
                function: tag.function,
                alignment: tag.alignment,
                requested,
                usable,
            });
            let bytes = usable.max(requested) as f64 * blocks_per_sample(requested, self.interval);
            self.sites.push(KnownSite {
                number,
                stack,
                requested,
                usable,
                bytes: (bytes as u64).min(MAX_BLOCK_BYTES),
            });
            self.sites.len() as u32 - 1
        })
    }

    /// Records an allocation. Returns true if a live block already had that address, which means
    /// that its free was not seen.
    #[inline]
    pub fn allocate(&mut self, entry: &RingEntry, out: &mut PacketEncoder) -> bool {
        let [address, _, requested, _] = entry.words;
        let origin = BlockOrigin {
            site: self.site(entry, out),
            birth: self.forks.next_birth(),
        };
        let replaced = self.blocks.insert(address, origin);
        if let Some(old) = replaced {
            self.release(address, old, out);
        }
        let site = &self.sites[origin.site as usize];
        self.live_bytes = self.live_bytes.wrapping_add(site.bytes);
        self.ever_allocated = self
            .ever_allocated
            .saturating_add(site.bytes + HEADER_BYTES);
        out.allocate(site.number);
        self.cover(address, requested);
        replaced.is_some()
    }

    /// Notes the huge pages that a block lies in, for [`heap_bound`](Self::heap_bound).
    #[inline]
    fn cover(&mut self, address: u64, bytes: u64) {
        for page in
            address / HUGE_PAGE..address.saturating_add(bytes.min(MAX_BLOCK_BYTES)) / HUGE_PAGE + 1
        {
            if std::mem::replace(&mut self.recently_covered[page as usize % 16], page) != page {
                self.covered.insert(page);
            }
        }
    }

    /// Records a free, and returns whether the block was known. It is unknown if it was not
    /// sampled, or if a parent allocated it before a fork.
    #[inline]
    pub fn free(&mut self, address: u64, out: &mut PacketEncoder) -> bool {
        let Some(block) = self.blocks.remove(&address) else {
            return false;
        };
        self.release(address, block, out);
        true
    }

    #[inline]
    fn release(&mut self, address: u64, block: BlockOrigin, out: &mut PacketEncoder) {
        let site = &self.sites[block.site as usize];
        self.live_bytes = self.live_bytes.wrapping_sub(site.bytes);
        self.forks.note_free(address, site.bytes, block.birth);
        out.free(site.number);
    }

    /// Records an `mmap`, which replaces whatever was mapped in its range.
    pub fn map(&mut self, entry: &RingEntry, out: &mut PacketEncoder) {
        let [start, _, length, flags] = entry.words;
        let has = |any: libc::c_int| flags & any as u64 != 0;
        self.remove_range(entry, out, start, length);
        let touched = if has(libc::MAP_POPULATE | libc::MAP_LOCKED) {
            u64::MAX
        } else {
            0
        };
        self.add_region(
            entry,
            out,
            RegionContents {
                touched,
                is_private: !has(libc::MAP_SHARED | libc::MAP_STACK),
            },
        );
    }

    /// Records the first half of an `mremap`: the old range goes away.
    pub fn begin_move(&mut self, entry: &RingEntry, out: &mut PacketEncoder) {
        let contents = self.remove_range(entry, out, entry.words[0], entry.words[1]);
        self.moving
            .extend(contents.map(|contents| (entry.tag.tid, contents)));
    }

    /// Records the second half of an `mremap`: the new range gets the old one's contents.
    pub fn end_move(&mut self, entry: &RingEntry, out: &mut PacketEncoder) {
        self.remove_range(entry, out, entry.words[0], entry.words[2]);
        if let Some(contents) = self.moving.remove(&entry.tag.tid) {
            self.add_region(entry, out, contents);
        }
    }

    fn add_region(&mut self, entry: &RingEntry, out: &mut PacketEncoder, contents: RegionContents) {
        let [start, stack, length, _] = entry.words;
        let usable = whole_pages(length);
        let mut entry = RingEntry {
            words: [start, stack, length, usable],
            ..*entry
        };
        entry.tag.function = function::MMAP;
        let site = self.site(&entry, out);
        let site = self.sites[site as usize];
        out.allocate(site.number);
        let contents = RegionContents {
            touched: contents.touched.min(usable),
            ..contents
        };
        self.regions.insert(
            start,
            MappedRegion {
                end: start.saturating_add(usable),
                stack,
                site,
                contents,
            },
        );
    }

    /// Records a `munmap`.
    pub fn unmap(&mut self, entry: &RingEntry, out: &mut PacketEncoder) {
        self.remove_range(entry, out, entry.words[0], entry.words[1]);
    }

    /// Removes a range from the regions. What is left of a partly unmapped region counts as a new
    /// mapping with the same stack. Returns the range's contents, if it overlapped any region.
    fn remove_range(
        &mut self,
        entry: &RingEntry,
        out: &mut PacketEncoder,
        start: u64,
        length: u64,
    ) -> Option<RegionContents> {
        let end = start.saturating_add(whole_pages(length));
        let mut removed = None;
        while length > 0
            && let Some((&first, &old)) = self.regions.range(..end).next_back()
            && old.end > start
        {
            self.regions.remove(&first);
            out.free(old.site.number);
            let touched_share = |bytes: u64| {
                (old.contents.touched as f64 * bytes as f64 / (old.end - first) as f64) as u64
            };
            removed
                .get_or_insert(RegionContents {
                    touched: 0,
                    ..old.contents
                })
                .touched += touched_share(old.end.min(end) - first.max(start));
            for rest in [first..start, end..old.end]
                .into_iter()
                .filter(|rest| !rest.is_empty())
            {
                let length = rest.end - rest.start;
                let entry = RingEntry {
                    words: [rest.start, old.stack, length, 0],
                    ..*entry
                };
                self.add_region(
                    &entry,
                    out,
                    RegionContents {
                        touched: touched_share(length),
                        ..old.contents
                    },
                );
            }
        }
        removed
    }

    /// Notes that `bytes` were faulted in around `address`. Returns whether that is in a region.
    pub fn touch(&mut self, address: u64, bytes: u64) -> bool {
        let around = self
            .regions
            .range_mut(..=address)
            .next_back()
            .filter(|(_, region)| address < region.end);
        let Some((start, region)) = around else {
            return false;
        };
        region.contents.touched = (region.contents.touched + bytes).min(region.end - start);
        true
    }

    /// The most memory that the allocator can have touched for the blocks so far, however
    /// fragmented it is.
    pub fn heap_bound(&self) -> u64 {
        let by_volume = self.ever_allocated.saturating_mul(2);
        // An eighth is added for the allocator's metadata. When sampling, most blocks' addresses
        // are unknown, so only the volume gives a bound.
        if self.is_sampled() {
            by_volume
        } else {
            by_volume.min(self.covered.len() as u64 * HUGE_PAGE / 8 * 9)
        }
    }

    pub fn has_seen_malloc(&self) -> bool {
        self.has_seen_malloc
    }

    /// The bytes of the private regions, and how many of them have been touched.
    pub fn private_mappings(&self) -> (u64, u64) {
        let private = self
            .regions
            .iter()
            .filter(|(_, region)| region.contents.is_private);
        private.fold((0, 0), |(mapped, touched), (start, region)| {
            (
                mapped + (region.end - start),
                touched + region.contents.touched,
            )
        })
    }

    /// How many bytes of `range` are in private regions.
    pub fn private_bytes_in(&self, range: &Range<u64>) -> u64 {
        let overlapping = self
            .regions
            .range(..range.end)
            .rev()
            .take_while(|(_, region)| region.end > range.start);
        let private = overlapping.filter(|(_, region)| region.contents.is_private);
        private
            .map(|(&start, region)| region.end.min(range.end) - start.max(range.start))
            .sum()
    }

    pub fn live_addresses(&self) -> impl Iterator<Item = u64> {
        self.blocks.keys().copied()
    }

    /// The resident memory that the blocks and regions account for. Without page faults to go by,
    /// every mapped page is taken to be resident.
    pub fn residency(&self, sees_faults: bool) -> HeapResidency {
        let in_memory = |(start, region): (&u64, &MappedRegion)| {
            if sees_faults {
                region.contents.touched
            } else {
                region.end - start
            }
        };
        HeapResidency {
            blocks: self.live_bytes,
            mappings: self
                .regions
                .iter()
                .map(in_memory)
                .fold(0, u64::saturating_add),
        }
    }

    /// The site of each live block and region. A site appears once for each of them.
    pub fn into_live_sites(self) -> impl Iterator<Item = u32> {
        let blocks = self.blocks.into_values();
        let of_regions = self.regions.into_values().map(|region| region.site.number);
        blocks
            .map(move |block| self.sites[block.site as usize].number)
            .chain(of_regions)
    }

    pub fn has_blocks(&self) -> bool {
        !self.blocks.is_empty()
    }

    /// Hands the live blocks over to a scan. No call may be recorded afterwards.
    pub fn take_blocks(&mut self) -> impl Iterator<Item = Block> {
        std::mem::take(&mut self.blocks)
            .into_iter()
            .map(|(address, origin)| {
                let site = &self.sites[origin.site as usize];
                Block::new(address, site.requested, site.usable, origin)
            })
    }

    /// The address and the size of every block that a fork of this process may have inherited.
    pub fn heritable_blocks(&self) -> impl Iterator<Item = (u64, u64)> {
        let live = self
            .blocks
            .iter()
            .filter(|(_, block)| self.forks.precedes_fork(block.birth));
        let live = live.map(|(&address, block)| (address, self.sites[block.site as usize].bytes));
        live.chain(self.forks.freed())
    }

    /// The regions, each with the number of the stack that mapped it.
    pub fn regions(&self) -> impl Iterator<Item = (Range<u64>, u32)> {
        let regions = self.regions.iter();
        regions.map(|(&start, region)| (start..region.end, region.site.stack))
    }
}

fn whole_pages(length: u64) -> u64 {
    length.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::super::protocol::{SlotTag, WriterId};
    use super::*;

    fn entry(words: [u64; 4]) -> RingEntry {
        RingEntry {
            tag: SlotTag::default(),
            writer: WriterId::default(),
            cycles: 0,
            words,
            position: 0,
        }
    }

    #[test]
    fn an_address_that_is_allocated_again_replaces_its_block() {
        let (mut live, out) = (LiveAllocations::new(0), &mut PacketEncoder::new(0));
        assert!(!live.allocate(&entry([0x1000, 1, 20, 24]), out));
        assert!(live.allocate(&entry([0x1000, 1, 100, 104]), out));
        assert_eq!(live.residency(true).blocks, 104);
        assert!(!live.free(0x2000, out));
        assert!(live.free(0x1000, out));
        assert_eq!(live.residency(true).blocks, 0);
    }

    #[test]
    fn a_hole_splits_a_region_and_takes_its_share_of_the_touched_memory() {
        let (mut live, out) = (LiveAllocations::new(0), &mut PacketEncoder::new(0));
        live.map(&entry([16 * PAGE, 1, 8 * PAGE, 0]), out);
        assert!(live.touch(16 * PAGE, 4 * PAGE));
        live.unmap(&entry([18 * PAGE, 2 * PAGE, 0, 0]), out);
        assert_eq!(live.private_mappings(), (6 * PAGE, 3 * PAGE));
        assert!(!live.touch(19 * PAGE, PAGE));
        assert_eq!(live.into_live_sites().count(), 2);
    }

    /// Seeded random calls, checked against a plain table of pages.
    #[test]
    fn regions_cover_exactly_the_pages_that_are_mapped() {
        let (mut live, out) = (LiveAllocations::new(0), &mut PacketEncoder::new(0));
        let mut is_mapped = [false; 48];
        let mut state = 1u64;
        for _ in 0..1000 {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            let (first, count, maps) = (state >> 59, 1 + (state >> 40) % 16, state >> 32 & 1 == 1);
            // The kernel rounds a length up to whole pages.
            let length = count * PAGE - 1;
            if maps {
                live.map(&entry([first * PAGE, 1, length, 0]), out);
            } else {
                live.unmap(&entry([first * PAGE, length, 0, 0]), out);
            }
            is_mapped[first as usize..][..count as usize].fill(maps);
            for (page, expected) in (0..).zip(is_mapped) {
                let bytes = live.private_bytes_in(&(page * PAGE..(page + 1) * PAGE));
                assert_eq!(bytes, u64::from(expected) * PAGE, "page {page}");
            }
        }
    }
}
