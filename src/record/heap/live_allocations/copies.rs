//! Keeps the bytes that `realloc` copied as a property of allocation sites.
//!
//! A block that grows to some size nearly always comes from one of a few sizes, and each of those
//! gets a site. But a site for every pair of sizes could be one for every call. So beyond those
//! few, a call counts as copying either the whole new block or nothing, whichever keeps the sum
//! right.

use super::LiveAllocations;
use super::sites::SiteKey;
use crate::record::heap::ring_reader::RingEntry;
use crate::record::snapshot::glibc;

/// How many different amounts are kept exactly for one size at one stack.
const MAX_EXACT: u8 = 4;
/// The copy number of the site whose blocks count as copied whole.
const WHOLE_COPY: u8 = MAX_EXACT + 1;

impl LiveAllocations {
    /// Counts what the `realloc` that made the block of `entry` has copied. It copies nothing if
    /// the block stays where it is, or if glibc has the kernel move its pages. Returns the key of
    /// the block's site, and the bytes that are counted.
    pub(super) fn count_copy(&mut self, entry: &RingEntry) -> (SiteKey, u64) {
        let (address, key) = (entry.words[0], SiteKey::new(entry));
        let Some((from, site)) = self.resizing.remove(&entry.tag.tid) else {
            return (key, 0);
        };
        let old = self.sites[site].key;
        let is_remapped = glibc::is_mapped_chunk(from, old.usable)
            || !self.has_other_allocator && glibc::ends_mapping(from, old.usable);
        let bytes = old.requested.min(key.requested);
        if from == address || is_remapped || bytes == 0 {
            return (key, 0);
        }
        let has_room = |&exact: &SiteKey| {
            let site = self.sites.find(exact);
            site.is_none_or(|site| self.sites[site].copied == bytes)
        };
        let mut exact = (1..=MAX_EXACT).map(|number| key.with_copy(number));
        if let Some(exact) = exact.find(has_room) {
            return (exact, bytes);
        }
        let owed = self.owed_copies.entry(key).or_default();
        *owed += i128::from(bytes);
        if *owed * 2 < key.requested.into() {
            return (key, 0);
        }
        *owed -= i128::from(key.requested);
        (key.with_copy(WHOLE_COPY), key.requested)
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::entry;
    use super::*;
    use crate::model::random::SeededRandom;
    use crate::record::heap::packets::PacketEncoder;
    use crate::record::heap::protocol::function;

    #[test]
    fn the_sum_stays_within_half_a_block_on_a_few_sites() {
        let (mut live, out) = (LiveAllocations::new(0), &mut PacketEncoder::new(0));
        let mut random = SeededRandom(1);
        let (mut truth, mut counted) = (0u64, 0);
        let mut grown = entry([0x2020, 2, 1000, 1000]);
        grown.tag.function = function::REALLOC;
        for _ in 0..5000 {
            let bytes = 1 + random.below(1000);
            live.allocate(&entry([0x1020, 1, bytes, 1000]), out);
            live.free(&entry([0x1020, 1, 0, 0]), out);
            live.allocate(&grown, out);
            truth += bytes;
            counted += live.sites[live.blocks[&0x2020].site].copied;
            assert!(truth.abs_diff(counted) <= 500);
        }
        let of_realloc = live.sites().iter().filter(|site| site.key.stack == 2);
        assert_eq!(of_realloc.count(), usize::from(WHOLE_COPY) + 1);
    }
}
