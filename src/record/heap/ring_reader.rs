//! The recorder's end of the heap ring. It reads the slots in order, and never waits for a writer.
//! [`protocol`](super::protocol) explains how, with an example.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use super::protocol::{HeapRing, SLOTS, SlotTag, WriterId, kind};
use crate::model::{Set, prefetch};

/// How far ahead the reader prefetches. Each slot comes from the cache of another processor.
const PREFETCHED_SLOTS: u64 = 16;

/// A copy of a published slot.
#[derive(Clone, Copy)]
pub struct RingEntry {
    pub tag: SlotTag,
    pub writer: WriterId,
    pub cycles: u64,
    pub words: [u64; 4],
}

/// The reader's position in the ring, and the slots that it has had to skip.
///
/// A skipped slot goes through `unfilled`, `late` and `recovered`, in that order, before it is used
/// again.
#[derive(Default)]
pub struct RingReader {
    /// The position of the next slot to read.
    next: u64,
    /// The ring's head as of the last [`refresh`](Self::refresh). Reading stops there.
    end: u64,
    /// Positions that were reserved but not filled when their turn came.
    unfilled: Vec<u64>,
    /// Positions from `unfilled` that have since been published. They are read before any others.
    late: VecDeque<u64>,
    /// The indices of skipped slots whose late entries have been read. Each goes back into use when
    /// the reader next passes it.
    recovered: Set<u64>,
}

/// The entry at `position`, if it has been published.
#[inline(always)]
fn entry_at(ring: &HeapRing, position: u64) -> Option<RingEntry> {
    let slot = ring.slot(position);
    let tag = SlotTag::unpack(slot.tag.load(Ordering::Acquire), position)?;
    // `map` would make calls and copies here, which take longer than all else that an entry costs.
    let [first, second, third, fourth] = &slot.words;
    Some(RingEntry {
        tag,
        writer: WriterId(slot.writer.load(Ordering::Relaxed)),
        cycles: slot.cycles.load(Ordering::Relaxed),
        words: [
            first.load(Ordering::Relaxed),
            second.load(Ordering::Relaxed),
            third.load(Ordering::Relaxed),
            fourth.load(Ordering::Relaxed),
        ],
    })
}

impl RingReader {
    /// Takes in what has been written since the last call, and returns how many slots that is.
    pub fn refresh(&mut self, ring: &HeapRing) -> u64 {
        let last_end = self.end;
        // The head must be read before the skipped slots are checked. If any call before this head
        // depends on a late entry, that entry is then sure to be found.
        self.end = ring
            .head
            .0
            .load(Ordering::Acquire)
            .clamp(self.next, self.next + SLOTS);
        self.late.extend(
            self.unfilled
                .extract_if(.., |&mut position| entry_at(ring, position).is_some()),
        );
        self.end.saturating_sub(last_end)
    }

    /// The next entry, if there is one.
    #[inline(always)]
    pub fn peek(&mut self, ring: &HeapRing) -> Option<RingEntry> {
        loop {
            let position = self
                .late
                .front()
                .copied()
                .or((self.next < self.end).then_some(self.next))?;
            let is_in_use = position != self.next || !ring.is_skipped(position);
            match entry_at(ring, position) {
                Some(entry) if is_in_use => return Some(entry),
                _ => self.skip_slot(ring),
            }
        }
    }

    /// The unread entries of `writer`, whose threads all stand still. Those that `is_taken` are
    /// left in the ring as [`kind::TAKEN`], so that they are not read a second time.
    pub fn take_ahead(
        &self,
        ring: &HeapRing,
        writer: WriterId,
        is_taken: impl Fn(u8) -> bool,
    ) -> Vec<RingEntry> {
        let own = self.published(ring).filter(|(_, one)| one.writer == writer);
        let take = |(position, entry): (u64, RingEntry)| {
            if is_taken(entry.tag.kind) {
                let tag = SlotTag {
                    kind: kind::TAKEN,
                    ..entry.tag
                };
                // No writer touches a published slot until the tail has passed it.
                let slot = ring.slot(position);
                slot.tag.store(tag.pack(position), Ordering::Relaxed);
            }
            entry
        };
        own.map(take).collect()
    }

    /// The entries that have been published and not yet read, with their positions.
    fn published(&self, ring: &HeapRing) -> impl Iterator<Item = (u64, RingEntry)> {
        let head = ring.head.0.load(Ordering::Acquire);
        let ahead = (self.next..head.min(self.next + SLOTS)).filter(|&at| !ring.is_skipped(at));
        let positions = self.late.iter().chain(&self.unfilled).copied().chain(ahead);
        positions.filter_map(|position| Some((position, entry_at(ring, position)?)))
    }

    /// Moves on from the entry that [`peek`](Self::peek) gave.
    #[inline(always)]
    pub fn advance(&mut self, ring: &HeapRing) {
        if !self.late.is_empty() {
            return self.pass_late_entry(ring);
        }
        self.next += 1;
        // A slot beyond the end is the writers', and must stay in their cache.
        let ahead = self.next + PREFETCHED_SLOTS;
        prefetch((ahead < self.end).then(|| ring.slot(ahead)));
        // Publishing after every slot would keep taking the tail's cache line from the program.
        if self.next.is_multiple_of(1024) {
            self.publish_tail(ring);
        }
    }

    #[cold]
    fn pass_late_entry(&mut self, ring: &HeapRing) {
        if let Some(position) = self.late.pop_front() {
            // Clear the tag. Its lap has 8 bits, so after 256 laps it would pass for a new one.
            ring.slot(position).tag.store(0, Ordering::Relaxed);
            self.recovered.insert(position % SLOTS);
        }
    }

    /// Moves past a position that has no entry. Its slot is taken out of use if a writer still has
    /// it, or put back into use if its late entry has been read.
    #[cold]
    fn skip_slot(&mut self, ring: &HeapRing) {
        let (word, bit) = ring.skip_bit(self.next);
        if !self.late.is_empty() {
            // A late entry has become unpublished again, which only a process that corrupts the
            // ring can cause. It is dropped.
        } else if !ring.is_skipped(self.next) {
            word.fetch_or(bit, Ordering::Release);
            self.unfilled.push(self.next);
        } else if self.recovered.remove(&(self.next % SLOTS)) {
            word.fetch_and(!bit, Ordering::Release);
        }
        self.advance(ring);
    }

    /// Lets writers reuse the slots that have been read.
    pub fn publish_tail(&self, ring: &HeapRing) {
        ring.tail.0.store(self.next, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::super::shared_ring::SharedRing;
    use super::*;

    fn new_ring() -> SharedRing {
        SharedRing::new(std::time::Duration::from_secs(1)).unwrap()
    }

    /// Reserves a position as the library does.
    fn reserve(ring: &HeapRing) -> u64 {
        std::iter::repeat_with(|| ring.head.0.fetch_add(1, Ordering::Relaxed))
            .find(|&head| !ring.is_skipped(head))
            .unwrap()
    }

    fn fill(ring: &HeapRing, position: u64, number: u64) {
        ring.slot(position).words[0].store(number, Ordering::Relaxed);
        ring.slot(position).tag.store(
            SlotTag {
                kind: kind::FREE,
                ..SlotTag::default()
            }
            .pack(position),
            Ordering::Release,
        );
    }

    fn read(reader: &mut RingReader, ring: &HeapRing) -> Vec<u64> {
        reader.refresh(ring);
        std::iter::from_fn(|| reader.peek(ring).inspect(|_| reader.advance(ring)))
            .map(|entry| entry.words[0])
            .collect()
    }

    /// Writers reserve and publish in a seeded random order, over several laps of the ring.
    #[test]
    fn every_published_entry_is_read_once_in_the_next_round() {
        let ring = new_ring();
        let mut reader = RingReader::default();
        let mut state = 1u64;
        let mut random = |bound: u64| {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            (state >> 33) % bound
        };
        let mut reserved = Vec::new();
        let mut published = Vec::new();
        let mut late_entries = 0;
        for _ in 0..4 * SLOTS {
            let position = reserve(&ring);
            if random(2000) == 0 {
                reserved.push(position);
            } else {
                fill(&ring, position, position);
                published.push(position);
            }
            if !reserved.is_empty() && random(3000) == 0 {
                let late = reserved.swap_remove(random(reserved.len() as u64) as usize);
                fill(&ring, late, late);
                published.push(late);
                late_entries += 1;
            }
            if random(500) == 0 {
                published.sort_unstable();
                assert_eq!(read(&mut reader, &ring), std::mem::take(&mut published));
            }
        }
        assert!(late_entries > 10);
    }

    #[test]
    fn an_entry_from_the_previous_lap_is_not_read_again() {
        let ring = new_ring();
        fill(&ring, 5, 1);
        assert!(entry_at(&ring, 5).is_some());
        assert!(entry_at(&ring, 5 + SLOTS).is_none());
    }

    #[test]
    fn a_writer_that_is_stopped_for_laps_holds_nobody_up_and_loses_nothing() {
        let ring = new_ring();
        let mut reader = RingReader::default();
        let write_laps = |reader: &mut RingReader, laps: u64| {
            for round in 0..2 * laps {
                let numbers: Vec<u64> = (round * SLOTS..).take(SLOTS as usize / 2).collect();
                numbers
                    .iter()
                    .for_each(|&number| fill(&ring, reserve(&ring), number));
                assert!(read(reader, &ring) == numbers, "round {round}");
            }
        };
        let stopped = reserve(&ring);
        write_laps(&mut reader, 3);
        fill(&ring, stopped, 7);
        fill(&ring, reserve(&ring), 8);
        assert_eq!(read(&mut reader, &ring), [7, 8]);
        write_laps(&mut reader, 2);
        assert!(!ring.is_skipped(stopped), "the slot is in use again");
    }
}
