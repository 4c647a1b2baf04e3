//! Reads the ring's slots in order, without ever waiting for a writer. `protocol` says how that works.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use super::protocol::{Ring, SLOTS, Tag, Writer};
use crate::model::Set;

/// What a slot held.
#[derive(Clone, Copy)]
pub struct Entry {
    pub tag: Tag,
    pub writer: Writer,
    pub cycles: u64,
    pub words: [u64; 4],
    pub position: u64,
}

#[derive(Default)]
pub struct RingReader {
    /// The position of the next slot to read, and the ring's head as of the last [`refresh`](Self::refresh).
    next: u64,
    end: u64,
    /// Positions that were reserved but not filled when their turn came.
    unfilled: Vec<u64>,
    /// Those of them that have been filled since.
    late: VecDeque<u64>,
    /// Slots that are out of use, but that no writer has any more.
    recovered: Set<u64>,
}

#[inline(always)]
fn entry_at(ring: &Ring, position: u64) -> Option<Entry> {
    let slot = ring.slot(position);
    let tag = Tag::unpack(slot.tag.load(Ordering::Acquire), position)?;
    let [writer, cycles] = [&slot.writer, &slot.cycles].map(|word| word.load(Ordering::Relaxed));
    let words = slot
        .words
        .each_ref()
        .map(|word| word.load(Ordering::Relaxed));
    Some(Entry {
        tag,
        writer: Writer(writer),
        cycles,
        words,
        position,
    })
}

impl RingReader {
    /// Takes in what has been written since the last call.
    pub fn refresh(&mut self, ring: &Ring) {
        // The head is read first. A call that depends on a late one then finds that filled.
        self.end = ring
            .head
            .0
            .load(Ordering::Acquire)
            .clamp(self.next, self.next + SLOTS);
        self.late.extend(
            self.unfilled
                .extract_if(.., |&mut position| entry_at(ring, position).is_some()),
        );
    }

    /// The next entry, if there is one.
    #[inline(always)]
    pub fn peek(&mut self, ring: &Ring) -> Option<Entry> {
        loop {
            let position = self
                .late
                .front()
                .copied()
                .or((self.next < self.end).then_some(self.next))?;
            let is_in_use = position != self.next || !ring.is_skipped(position);
            match entry_at(ring, position) {
                Some(entry) if is_in_use => return Some(entry),
                _ => self.pass_over(ring),
            }
        }
    }

    /// Moves on from the entry that [`peek`](Self::peek) gave.
    #[inline(always)]
    pub fn advance(&mut self, ring: &Ring) {
        if let Some(position) = self.late.pop_front() {
            // After enough laps, the old tag would pass for a new one.
            ring.slot(position).tag.store(0, Ordering::Relaxed);
            self.recovered.insert(position % SLOTS);
            return;
        }
        self.next += 1;
        // Doing this for every slot would keep taking its cache line from the program.
        if self.next.is_multiple_of(1024) {
            self.give_back(ring);
        }
    }

    #[cold]
    fn pass_over(&mut self, ring: &Ring) {
        let (word, bit) = ring.skip_bit(self.next);
        if !self.late.is_empty() {
            // Only a process that scribbles on the ring can empty a slot again.
        } else if !ring.is_skipped(self.next) {
            word.fetch_or(bit, Ordering::Release);
            self.unfilled.push(self.next);
        } else if self.recovered.remove(&(self.next % SLOTS)) {
            word.fetch_and(!bit, Ordering::Release);
        }
        self.advance(ring);
    }

    /// Lets the processes use the slots that have been read.
    pub fn give_back(&self, ring: &Ring) {
        ring.tail.0.store(self.next, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::super::protocol::kind;
    use super::super::shared_ring::SharedRing;
    use super::*;

    /// As the library does it.
    fn reserve(ring: &Ring) -> u64 {
        std::iter::repeat_with(|| ring.head.0.fetch_add(1, Ordering::Relaxed))
            .find(|&head| !ring.is_skipped(head))
            .unwrap()
    }

    fn fill(ring: &Ring, position: u64, number: u64) {
        ring.slot(position).words[0].store(number, Ordering::Relaxed);
        ring.slot(position).tag.store(
            Tag {
                kind: kind::FREE,
                ..Tag::default()
            }
            .pack(position),
            Ordering::Release,
        );
    }

    fn read(reader: &mut RingReader, ring: &Ring) -> Vec<u64> {
        reader.refresh(ring);
        std::iter::from_fn(|| reader.peek(ring).inspect(|_| reader.advance(ring)))
            .map(|entry| entry.words[0])
            .collect()
    }

    #[test]
    fn a_writer_that_is_stopped_for_laps_holds_nobody_up_and_loses_nothing() {
        let ring = SharedRing::new().unwrap();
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
