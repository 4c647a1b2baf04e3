//! What one process holds. Frees are matched with their blocks here, so that the recording needs no addresses.

use std::collections::BTreeMap;

use super::channel::Entry;
use super::packets::{Packets, Site};
use super::protocol::function;
use crate::capture::records::HeapShare;
use crate::model::{Map, blocks_per_sample};

const PAGE: u64 = 4096;

#[derive(Default)]
pub struct Books {
    interval: u64,
    /// By hash, the number that each has in the recording.
    stacks: Map<u64, u32>,
    sites: Map<SiteKey, Booked>,
    /// By address.
    blocks: Map<u64, Booked>,
    live_bytes: u64,
    /// Anonymous mappings, by their starts.
    regions: BTreeMap<u64, Region>,
    /// What was in memory of the region that `mremap` is moving, if that was one of ours.
    moving: Option<u64>,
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
    /// An estimate from page faults.
    touched: u64,
}

impl Books {
    pub fn new(interval: u64) -> Self {
        Self { interval, ..Self::default() }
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
        let rest = u64::from(tag.tid) << 16 | u64::from(tag.function) << 8 | u64::from(tag.alignment);
        *self.sites.entry(SiteKey { stack, requested, given, rest }).or_insert_with(|| {
            // A stack is missing only if it was lost.
            let stack = *self.stacks.entry(stack).or_insert_with(|| out.add_stack(&[], true));
            let site = out.add_site(Site { stack, function: tag.function, alignment: tag.alignment, requested, given });
            let bytes = given.max(requested) as f64 * blocks_per_sample(requested, self.interval);
            Booked { site, words: (bytes / 8.0) as u32 }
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
        out.allocate(booked.site);
        replaced.is_some()
    }

    /// Says whether the block was known. One is not if it was not sampled, or is a parent's from before a fork.
    #[inline]
    pub fn free(&mut self, address: u64, out: &mut Packets) -> bool {
        let Some(booked) = self.blocks.remove(&address) else { return false };
        self.release(booked, out);
        true
    }

    #[inline]
    fn release(&mut self, booked: Booked, out: &mut Packets) {
        self.live_bytes -= 8 * u64::from(booked.words);
        out.free(booked.site);
    }

    pub fn map(&mut self, entry: &Entry, out: &mut Packets) {
        let [start, _, length, is_populated] = entry.words;
        self.unmap(entry, out, start, length);
        self.add_region(entry, out, if is_populated == 0 { 0 } else { u64::MAX });
    }

    pub fn begin_move(&mut self, entry: &Entry, out: &mut Packets) {
        self.moving = self.unmap(entry, out, entry.words[0], entry.words[1]);
    }

    pub fn end_move(&mut self, entry: &Entry, out: &mut Packets) {
        self.unmap(entry, out, entry.words[0], entry.words[2]);
        if let Some(touched) = self.moving.take() {
            self.add_region(entry, out, touched);
        }
    }

    fn add_region(&mut self, entry: &Entry, out: &mut Packets, touched: u64) {
        let [start, stack, length, _] = entry.words;
        let given = whole_pages(length);
        let mut entry = Entry { words: [start, stack, length, given], ..*entry };
        entry.tag.function = function::MMAP;
        let site = self.site(&entry, out).site;
        out.allocate(site);
        self.regions
            .insert(start, Region { end: start.saturating_add(given), stack, site, touched: touched.min(given) });
    }

    /// What is left of a region counts as mapped anew by its stack. Returns how much of the range was in memory, if any
    /// of it was a region's.
    pub fn unmap(&mut self, entry: &Entry, out: &mut Packets, start: u64, length: u64) -> Option<u64> {
        let end = start.saturating_add(whole_pages(length));
        let mut touched = None;
        while length > 0
            && let Some((&first, &old)) = self.regions.range(..end).next_back()
            && old.end > start
        {
            self.regions.remove(&first);
            out.free(old.site);
            let share = |bytes: u64| (old.touched as f64 * bytes as f64 / (old.end - first) as f64) as u64;
            *touched.get_or_insert(0) += share(old.end.min(end) - first.max(start));
            for rest in [first..start, end..old.end].into_iter().filter(|rest| !rest.is_empty()) {
                let length = rest.end - rest.start;
                self.add_region(&Entry { words: [rest.start, old.stack, length, 0], ..*entry }, out, share(length));
            }
        }
        touched
    }

    /// Notes that `bytes` came into memory around `address`.
    pub fn touch(&mut self, address: u64, bytes: u64) {
        if let Some((start, region)) =
            self.regions.range_mut(..=address).next_back().filter(|(_, one)| address < one.end)
        {
            region.touched = (region.touched + bytes).min(region.end - start);
        }
    }

    /// Without page faults to go by, all that is mapped is taken to be in memory.
    pub fn share(&self, sees_faults: bool) -> HeapShare {
        let in_memory =
            |(start, region): (&u64, &Region)| if sees_faults { region.touched } else { region.end - start };
        HeapShare { blocks: self.live_bytes, mappings: self.regions.iter().map(in_memory).fold(0, u64::saturating_add) }
    }

    /// The sites of all that is live, with one mention for each block.
    pub fn into_live_sites(self) -> impl Iterator<Item = u32> {
        self.blocks.into_values().map(|booked| booked.site).chain(self.regions.into_values().map(|region| region.site))
    }
}

fn whole_pages(length: u64) -> u64 {
    length.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX)
}
