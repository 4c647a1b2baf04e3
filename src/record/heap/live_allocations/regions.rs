//! The anonymous mappings that a process has made itself.

use std::ops::Range;

use super::{LiveAllocations, SiteKey};
use crate::record::heap::packets::PacketEncoder;
use crate::record::heap::protocol::function;
use crate::record::heap::ring_reader::RingEntry;
use crate::record::snapshot::BlockOrigin;

pub const PAGE: u64 = 4096;

/// An anonymous mapping that the program made itself, and not through an allocator.
#[derive(Clone, Copy)]
pub struct MappedRegion {
    end: u64,
    /// The hash of the stack that mapped it.
    stack: u64,
    pub origin: BlockOrigin,
    contents: RegionContents,
}

/// The properties of a region that move with it through `mremap`.
#[derive(Clone, Copy)]
pub struct RegionContents {
    /// The bytes that are in memory, as estimated from page faults.
    touched: u64,
    /// Whether an allocator could be using it, which it would not if it is shared or a stack.
    is_private: bool,
}

impl LiveAllocations {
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
        let origin = BlockOrigin {
            site: self.site(SiteKey::new(&entry), 0, out),
            birth: self.forks.next_birth(),
        };
        out.allocate(self.sites[origin.site].number);
        let contents = RegionContents {
            touched: contents.touched.min(usable),
            ..contents
        };
        self.regions.insert(
            start,
            MappedRegion {
                end: start.saturating_add(usable),
                stack,
                origin,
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
            self.log_free(old.origin, out);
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

    /// The resident bytes of the regions. Without page faults to go by, every mapped page is taken
    /// to be resident.
    pub(super) fn bytes_in_regions(&self, sees_faults: bool) -> u64 {
        let in_memory = |(start, region): (&u64, &MappedRegion)| match sees_faults {
            true => region.contents.touched,
            false => region.end - start,
        };
        self.regions
            .iter()
            .map(in_memory)
            .fold(0, u64::saturating_add)
    }

    /// The regions, each with the number of the stack that mapped it.
    pub fn regions(&self) -> impl Iterator<Item = (Range<u64>, u32)> {
        let regions = self.regions.iter();
        regions.map(|(&start, region)| (start..region.end, self.sites[region.origin.site].stack))
    }
}

fn whole_pages(length: u64) -> u64 {
    length.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX)
}
