//! What one process holds. Frees are matched with their blocks here, so that the recording needs no addresses.

use std::collections::BTreeMap;
use std::ops::Range;

use super::packets::{Packets, Site};
use super::protocol::function;
use super::ring_reader::Entry;
use crate::model::{Map, Set, blocks_per_sample};
use crate::record::records::HeapShare;

const PAGE: u64 = 4096;
const HUGE_PAGE: u64 = 2 << 20;
/// What an allocator may keep beside each block.
const HEADER_BYTES: u64 = 16;

#[derive(Default)]
pub struct Books {
    interval: u64,
    /// By hash, the number that each has in the recording.
    stacks: Map<u64, u32>,
    sites: Map<SiteKey, Booked>,
    /// By address.
    blocks: Map<u64, Booked>,
    live_bytes: u64,
    ever_allocated: u64,
    /// The numbers of the huge pages that any block has lain in, and by their low bits some that are known to be among them.
    covered: Set<u64>,
    lately_covered: [u64; 16],
    has_seen_malloc: bool,
    /// Anonymous mappings, by their starts.
    regions: BTreeMap<u64, Region>,
    /// By thread, the region that `mremap` is moving, if that was one of ours.
    moving: Map<u32, Contents>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SiteKey {
    stack: u64,
    requested: u64,
    given: u64,
    /// The thread, the function and the alignment.
    rest: u64,
}

/// A site's number, and the memory that each of its blocks stands for, in units of 8 bytes.
#[derive(Clone, Copy)]
struct Booked {
    site: u32,
    words: u32,
}

#[derive(Clone, Copy)]
struct Region {
    end: u64,
    stack: u64,
    site: u32,
    contents: Contents,
}

#[derive(Clone, Copy)]
struct Contents {
    /// The bytes that are in memory, as estimated from page faults.
    touched: u64,
    /// Whether an allocator could be using it, which it would not if it is shared or a stack.
    is_private: bool,
}

impl Books {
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

    pub fn add_stack(&mut self, hash: u64, frames: &[u64], is_cut: bool, out: &mut Packets) {
        self.stacks.insert(hash, out.add_stack(frames, is_cut));
    }

    #[inline]
    fn site(&mut self, entry: &Entry, out: &mut Packets) -> Booked {
        let [_, stack, requested, given] = entry.words;
        let tag = entry.tag;
        let rest =
            u64::from(tag.tid) << 16 | u64::from(tag.function) << 8 | u64::from(tag.alignment);
        *self
            .sites
            .entry(SiteKey {
                stack,
                requested,
                given,
                rest,
            })
            .or_insert_with(|| {
                self.has_seen_malloc |= tag.function == function::MALLOC;
                // A stack is missing only if it was lost.
                let stack = *self
                    .stacks
                    .entry(stack)
                    .or_insert_with(|| out.add_stack(&[], true));
                let site = out.add_site(Site {
                    stack,
                    function: tag.function,
                    alignment: tag.alignment,
                    requested,
                    given,
                });
                let bytes =
                    given.max(requested) as f64 * blocks_per_sample(requested, self.interval);
                Booked {
                    site,
                    words: (bytes / 8.0) as u32,
                }
            })
    }

    /// Says whether the address was that of a live block, which something that we do not see must have freed.
    #[inline]
    pub fn allocate(&mut self, entry: &Entry, out: &mut Packets) -> bool {
        let booked = self.site(entry, out);
        let replaced = self.blocks.insert(entry.words[0], booked);
        if let Some(old) = replaced {
            self.release(old, out);
        }
        self.live_bytes += 8 * u64::from(booked.words);
        self.ever_allocated += 8 * u64::from(booked.words) + HEADER_BYTES;
        self.cover(entry.words[0], entry.words[2]);
        out.allocate(booked.site);
        replaced.is_some()
    }

    #[inline]
    fn cover(&mut self, address: u64, bytes: u64) {
        /// A larger block is mostly untouched, and the process may have written any size.
        const MOST_BYTES: u64 = 1 << 40;
        for page in
            address / HUGE_PAGE..address.saturating_add(bytes.min(MOST_BYTES)) / HUGE_PAGE + 1
        {
            if std::mem::replace(&mut self.lately_covered[page as usize % 16], page) != page {
                self.covered.insert(page);
            }
        }
    }

    /// Says whether the block was known. One is not if it was not sampled, or is a parent's from before a fork.
    #[inline]
    pub fn free(&mut self, address: u64, out: &mut Packets) -> bool {
        let Some(booked) = self.blocks.remove(&address) else {
            return false;
        };
        self.release(booked, out);
        true
    }

    #[inline]
    fn release(&mut self, booked: Booked, out: &mut Packets) {
        self.live_bytes -= 8 * u64::from(booked.words);
        out.free(booked.site);
    }

    pub fn map(&mut self, entry: &Entry, out: &mut Packets) {
        let [start, _, length, flags] = entry.words;
        let has = |any: libc::c_int| flags & any as u64 != 0;
        self.unmap(entry, out, start, length);
        let touched = if has(libc::MAP_POPULATE | libc::MAP_LOCKED) {
            u64::MAX
        } else {
            0
        };
        self.add_region(
            entry,
            out,
            Contents {
                touched,
                is_private: !has(libc::MAP_SHARED | libc::MAP_STACK),
            },
        );
    }

    pub fn begin_move(&mut self, entry: &Entry, out: &mut Packets) {
        let contents = self.unmap(entry, out, entry.words[0], entry.words[1]);
        self.moving
            .extend(contents.map(|contents| (entry.tag.tid, contents)));
    }

    pub fn end_move(&mut self, entry: &Entry, out: &mut Packets) {
        self.unmap(entry, out, entry.words[0], entry.words[2]);
        if let Some(contents) = self.moving.remove(&entry.tag.tid) {
            self.add_region(entry, out, contents);
        }
    }

    fn add_region(&mut self, entry: &Entry, out: &mut Packets, contents: Contents) {
        let [start, stack, length, _] = entry.words;
        let given = whole_pages(length);
        let mut entry = Entry {
            words: [start, stack, length, given],
            ..*entry
        };
        entry.tag.function = function::MMAP;
        let site = self.site(&entry, out).site;
        out.allocate(site);
        let contents = Contents {
            touched: contents.touched.min(given),
            ..contents
        };
        self.regions.insert(
            start,
            Region {
                end: start.saturating_add(given),
                stack,
                site,
                contents,
            },
        );
    }

    pub fn forget_range(&mut self, entry: &Entry, out: &mut Packets) {
        self.unmap(entry, out, entry.words[0], entry.words[1]);
    }

    /// What is left of a region counts as mapped anew by its stack. Returns what the range held, if any of it was a
    /// region's.
    fn unmap(
        &mut self,
        entry: &Entry,
        out: &mut Packets,
        start: u64,
        length: u64,
    ) -> Option<Contents> {
        let end = start.saturating_add(whole_pages(length));
        let mut removed = None;
        while length > 0
            && let Some((&first, &old)) = self.regions.range(..end).next_back()
            && old.end > start
        {
            self.regions.remove(&first);
            out.free(old.site);
            let share = |bytes: u64| {
                (old.contents.touched as f64 * bytes as f64 / (old.end - first) as f64) as u64
            };
            removed
                .get_or_insert(Contents {
                    touched: 0,
                    ..old.contents
                })
                .touched += share(old.end.min(end) - first.max(start));
            for rest in [first..start, end..old.end]
                .into_iter()
                .filter(|rest| !rest.is_empty())
            {
                let length = rest.end - rest.start;
                let entry = Entry {
                    words: [rest.start, old.stack, length, 0],
                    ..*entry
                };
                self.add_region(
                    &entry,
                    out,
                    Contents {
                        touched: share(length),
                        ..old.contents
                    },
                );
            }
        }
        removed
    }

    /// Notes that `bytes` came into memory around `address`, and says whether that is in a region.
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

    /// The most memory that the allocator can have touched for the blocks so far, however fragmented it is.
    pub fn heap_bound(&self) -> u64 {
        let by_volume = self.ever_allocated.saturating_mul(2);
        // An eighth more is for its own records. Samples do not show where all the blocks lie.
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

    /// Without page faults to go by, all that is mapped is taken to be in memory.
    pub fn share(&self, sees_faults: bool) -> HeapShare {
        let in_memory = |(start, region): (&u64, &Region)| {
            if sees_faults {
                region.contents.touched
            } else {
                region.end - start
            }
        };
        HeapShare {
            blocks: self.live_bytes,
            mappings: self
                .regions
                .iter()
                .map(in_memory)
                .fold(0, u64::saturating_add),
        }
    }

    /// The sites of all that is live, with one mention for each block.
    pub fn into_live_sites(self) -> impl Iterator<Item = u32> {
        self.blocks
            .into_values()
            .map(|booked| booked.site)
            .chain(self.regions.into_values().map(|region| region.site))
    }
}

fn whole_pages(length: u64) -> u64 {
    length.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX)
}
