//! The live blocks and anonymous mappings of one process.
//!
//! Each free is matched with its allocation here, while recording. The recording therefore needs no
//! addresses: it stores only "allocate at site N" and "free a block of site N".

mod copies;
mod forgetting;
mod lifetimes;
mod regions;
mod sites;

use std::collections::BTreeMap;

use lifetimes::LifetimeClock;
use regions::{MappedRegion, RegionContents};
pub use sites::KnownSite;
use sites::{MAX_BLOCK_BYTES, SiteKey, SiteTable};

use super::forks::ForkJournal;
use super::packets::{PacketEncoder, PacketSite};
use super::protocol::function;
use super::ring_reader::RingEntry;
use crate::model::{Lifetime, Map, Set};
use crate::record::records::HeapResidency;
use crate::record::snapshot::{Block, BlockOrigin, glibc};

const HUGE_PAGE: u64 = 2 << 20;
/// The overhead that an allocator may keep beside each block.
const HEADER_BYTES: u64 = 16;

/// Tracks what one process has allocated and not yet freed, and encodes each change.
#[derive(Default)]
pub struct LiveAllocations {
    /// The mean number of bytes between samples, or 0 if every call is recorded.
    interval: u64,
    /// By their hashes.
    stacks: Map<u64, KnownStack>,
    /// How many times the library has sent a stack.
    sent_stacks: u64,
    sites: SiteTable,
    /// The live blocks, by address. Each takes 8 bytes, since there can be millions.
    blocks: Map<u64, BlockOrigin>,
    pub forks: ForkJournal,
    /// The latest birth that the process's last snapshot has, or 0 if there is none.
    scanned_until: u32,
    /// In a fork, the addresses of the inherited blocks that it has freed.
    freed_inherited: Set<u64>,
    lifetimes: LifetimeClock,
    /// By thread id, the address and the site of the block that `realloc` is replacing.
    resizing: Map<u32, (u64, u32)>,
    /// What `realloc` has copied and no site has counted yet, by the key that the site has when it
    /// copies nothing. It is never more than half a block either way.
    owed_copies: Map<SiteKey, i128>,
    /// The bytes that the live blocks would take in glibc's arenas, and the most that they have.
    in_arenas: u64,
    arena_peak: u64,
    /// The memory that the live blocks stand for.
    live_bytes: u64,
    /// The bytes of all blocks so far, freed or not, with their headers.
    ever_allocated: u64,
    /// The numbers of the huge pages that any block has ever lain in.
    covered: Set<u64>,
    /// A direct-mapped cache of members of `covered`, which saves most hash lookups.
    recently_covered: [u64; 16],
    has_seen_malloc: bool,
    /// Whether the process has a well-known allocator besides glibc's.
    pub has_other_allocator: bool,
    /// The program's own anonymous mappings, by start address.
    regions: BTreeMap<u64, MappedRegion>,
    /// By thread id, the contents of the region that `mremap` is moving, if it was a tracked one.
    moving: Map<u32, RegionContents>,
}

#[derive(Clone, Copy)]
struct KnownStack {
    /// Its number in the recording.
    number: u32,
    /// How many stacks had been sent when it last was.
    sent: u64,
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

    /// The number in the recording of the stack with this hash.
    pub fn stack_number(&self, hash: u64) -> Option<u32> {
        self.stacks.get(&hash).map(|stack| stack.number)
    }

    /// Notes that the library has sent the stack with this hash. Returns whether it is known.
    pub fn note_sent(&mut self, hash: u64) -> bool {
        self.sent_stacks += 1;
        let known = self.stacks.get_mut(&hash);
        known.map(|stack| stack.sent = self.sent_stacks).is_some()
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
        let sent = self.sent_stacks;
        self.stacks.insert(hash, KnownStack { number, sent });
        number
    }

    /// The sites so far, which [`BlockOrigin::site`] is an index into.
    pub fn sites(&self) -> &[KnownSite] {
        self.sites.all()
    }

    /// Looks up the index of an allocation's site, and adds that to the recording if it is new.
    #[inline(always)]
    fn site(&mut self, key: SiteKey, copied: u64, out: &mut PacketEncoder) -> u32 {
        match self.sites.find(key) {
            Some(index) => index,
            None => self.add_site(key, copied, out),
        }
    }

    #[cold]
    fn add_site(&mut self, key: SiteKey, copied: u64, out: &mut PacketEncoder) -> u32 {
        self.has_seen_malloc |= key.function == function::MALLOC;
        // The stack is unknown only if its entries were dropped. It is then recorded as empty and
        // truncated.
        let unknown = || KnownStack {
            number: out.add_stack(&[], true),
            sent: self.sent_stacks,
        };
        let stack = self.stacks.entry(key.stack).or_insert_with(unknown).number;
        let number = out.add_site(PacketSite {
            stack,
            function: key.function,
            alignment: key.alignment,
            requested: key.requested,
            usable: key.usable,
            copied,
        });
        self.sites.add(KnownSite {
            key,
            lifetime: Lifetime::UNKNOWN,
            number,
            stack,
            copied,
        })
    }

    /// Sets the time of the calls that follow.
    #[inline]
    pub fn advance_to(&mut self, time: u64) {
        self.lifetimes.advance(time, self.forks.last_birth());
    }

    /// Records an allocation. Returns true if a live block already had that address, which means
    /// that its free was not seen.
    #[inline(always)]
    pub fn allocate(&mut self, entry: &RingEntry, out: &mut PacketEncoder) -> bool {
        let [address, _, requested, _] = entry.words;
        let (key, copied) = match entry.tag.function {
            function::REALLOC => self.count_copy(entry),
            _ => (SiteKey::new(entry), 0),
        };
        let origin = BlockOrigin {
            site: self.site(key, copied, out),
            birth: self.forks.next_birth(),
        };
        let replaced = self.blocks.insert(address, origin);
        if let Some(old) = replaced {
            self.release(address, old, out);
        }
        let site = &self.sites[origin.site];
        let bytes = site.bytes(self.interval);
        self.live_bytes = self.live_bytes.wrapping_add(bytes);
        self.in_arenas = self
            .in_arenas
            .wrapping_add(site.bytes_in_arena(address, bytes));
        self.arena_peak = self.arena_peak.max(self.in_arenas);
        self.ever_allocated = self.ever_allocated.saturating_add(bytes + HEADER_BYTES);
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
    #[inline(always)]
    pub fn free(&mut self, entry: &RingEntry, out: &mut PacketEncoder) -> bool {
        let [address, is_resized, ..] = entry.words;
        let Some(block) = self.blocks.remove(&address) else {
            if !self.is_sampled() && entry.writer.parent() != 0 {
                self.freed_inherited.insert(address);
            }
            return false;
        };
        // In a sampled heap, the allocation that follows is unlikely to be recorded.
        if is_resized != 0 && !self.is_sampled() {
            self.resizing.insert(entry.tag.tid, (address, block.site));
        }
        self.release(address, block, out);
        true
    }

    #[inline(always)]
    fn release(&mut self, address: u64, block: BlockOrigin, out: &mut PacketEncoder) {
        let site = &self.sites[block.site];
        let bytes = site.bytes(self.interval);
        self.live_bytes = self.live_bytes.wrapping_sub(bytes);
        self.forks.note_free(address, bytes, block.birth);
        self.in_arenas = self
            .in_arenas
            .wrapping_sub(site.bytes_in_arena(address, bytes));
        self.encode_free(block, block.birth <= self.scanned_until, out);
    }

    /// Notes that a snapshot has all the blocks that are live now.
    pub fn note_snapshot(&mut self) {
        self.scanned_until = self.forks.last_birth();
        self.forks.tick();
    }

    /// Encodes the free of a region, or of a block that goes with its program.
    pub fn log_free(&mut self, origin: BlockOrigin, out: &mut PacketEncoder) {
        self.encode_free(origin, false, out);
    }

    #[inline(always)]
    fn encode_free(&mut self, origin: BlockOrigin, is_scanned: bool, out: &mut PacketEncoder) {
        let site = &mut self.sites[origin.site];
        let lifetime = self.lifetimes.lifetime(origin.birth);
        let is_new = std::mem::replace(&mut site.lifetime, lifetime) != lifetime;
        out.free(site.number, lifetime, is_new, is_scanned);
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

    pub fn live_addresses(&self) -> impl Iterator<Item = u64> {
        self.blocks.keys().copied()
    }

    /// The resident memory that the blocks and regions account for.
    pub fn residency(&self, sees_faults: bool) -> HeapResidency {
        HeapResidency {
            blocks: self.live_bytes,
            mappings: self.bytes_in_regions(sees_faults),
        }
    }

    /// The usable size of the live blocks.
    pub fn live_bytes(&self) -> u64 {
        self.live_bytes
    }

    /// The memory that is in use, as far as the log shows: the live blocks with glibc's headers,
    /// those that `realloc` is moving, and the regions.
    pub fn used_bytes(&self) -> u64 {
        let headers = self.blocks.len() as u64 * glibc::HEADER_BYTES;
        [
            headers,
            self.bytes_in_realloc(),
            self.bytes_in_regions(true),
        ]
        .into_iter()
        .fold(self.live_bytes, u64::saturating_add)
    }

    /// The bytes of the blocks that a `realloc` has freed, and not yet replaced.
    pub fn bytes_in_realloc(&self) -> u64 {
        let sites = self.resizing.values();
        sites
            .map(|&(_, site)| self.sites[site].bytes(self.interval))
            .sum()
    }

    pub fn arena_peak(&self) -> u64 {
        self.arena_peak
    }

    /// Whether any block has ever lain in the huge page of `address`.
    pub fn had_blocks_near(&self, address: u64) -> bool {
        self.covered.contains(&(address / HUGE_PAGE))
    }

    pub fn has_freed_inherited(&self, address: u64) -> bool {
        self.freed_inherited.contains(&address)
    }

    /// Takes away every live block and region, for the caller to [log](Self::log_free) as freed.
    pub fn take_origins(&mut self) -> impl Iterator<Item = BlockOrigin> + use<> {
        let regions = std::mem::take(&mut self.regions).into_values();
        let blocks = std::mem::take(&mut self.blocks).into_values();
        blocks.chain(regions.map(|region| region.origin))
    }

    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        let blocks = self.blocks.iter();
        blocks.map(|(&address, &origin)| self.sites[origin.site].block(address, origin))
    }

    pub fn has_blocks(&self) -> bool {
        !self.blocks.is_empty()
    }

    /// Hands the live blocks over to a scan. No call may be recorded afterwards.
    pub fn take_blocks(&mut self) -> impl Iterator<Item = Block> {
        std::mem::take(&mut self.blocks)
            .into_iter()
            .map(|(address, origin)| self.sites[origin.site].block(address, origin))
    }

    /// The address and the size of every block that a fork of this process may have inherited.
    pub fn heritable_blocks(&self) -> impl Iterator<Item = (u64, u64)> {
        let live = self
            .blocks
            .iter()
            .filter(|(_, block)| self.forks.precedes_fork(block.birth));
        let live =
            live.map(|(&address, block)| (address, self.sites[block.site].bytes(self.interval)));
        live.chain(self.forks.freed())
    }
}

#[cfg(test)]
mod tests {
    use super::super::protocol::{SlotTag, WriterId};
    use super::regions::PAGE;
    use super::*;

    pub(super) fn entry(words: [u64; 4]) -> RingEntry {
        RingEntry {
            tag: SlotTag::default(),
            writer: WriterId::default(),
            cycles: 0,
            words,
        }
    }

    #[test]
    fn an_address_that_is_allocated_again_replaces_its_block() {
        let (mut live, out) = (LiveAllocations::new(0), &mut PacketEncoder::new(0));
        assert!(!live.allocate(&entry([0x1000, 1, 20, 24]), out));
        assert!(live.allocate(&entry([0x1000, 1, 100, 104]), out));
        assert_eq!(live.residency(true).blocks, 104);
        assert!(!live.free(&entry([0x2000, 0, 0, 0]), out));
        assert!(live.free(&entry([0x1000, 0, 0, 0]), out));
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
        assert_eq!(live.take_origins().count(), 2);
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
