//! Fingerprints: hashes that are long enough to stand for the value that was hashed.
//!
//! An ordinary hash table confirms a match by comparing the key with a stored copy. For a stack
//! that costs two cache misses, which is most of the time spent on a sample. So equal fingerprints
//! are taken to mean equal stacks, and nothing is compared. A [`Fingerprint`] has 96 bits: among a
//! billion distinct stacks, the chance that any two share one is below 1 in 10^11.
//!
//! [`Fingerprints`] maps each fingerprint to a number, such as a stack id. It is one array of
//! slots with linear probing, and nothing is ever removed from it.
//!
//! # Example
//!
//! Suppose that the fingerprints `a` and `c` both have slot 2 as their *home slot*, where probing
//! starts, and that `b` has slot 5:
//!
//! ```text
//! number(a) == 0    slot 2 is free, so `a` is new
//! number(b) == 1    slot 5 is free
//! number(c) == 2    slot 2 holds another fingerprint, and slot 3 is free
//! number(a) == 0    found in slot 2
//!
//! slot:   0   1   2        3        4   5        ...
//!         -   -   (a, 1)   (c, 3)   -   (b, 2)
//! ```
//!
//! A slot stores the number plus one, so that 0 can mean free. The home slot follows from the
//! fingerprint alone. A loop can therefore [prefetch](Fingerprints::prefetch) it several samples
//! ahead, and then the lookup does not wait for memory at all.

use std::hash::{BuildHasher, RandomState};

use twox_hash::XxHash3_128;

use super::prefetch;

/// A 96-bit hash that stands for the value that was hashed. It is packed into 12 bytes, so that a
/// slot of the table takes 16.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(C, packed(4))]
pub struct Fingerprint(u64, u32);

impl Fingerprint {
    #[inline]
    pub fn of(bytes: &[u8]) -> Self {
        let hash = XxHash3_128::oneshot(bytes);
        Self(hash as u64, (hash >> 64) as u32)
    }

    /// The fingerprint of one number. Different numbers never share one.
    #[inline]
    pub fn of_number(number: u64) -> Self {
        Self(0, 0).with(number)
    }

    /// The fingerprint of this value followed by the value that `other` stands for.
    #[inline]
    pub fn followed_by(self, other: Self) -> Self {
        Self(self.0, self.1 ^ other.1.rotate_left(7)).with(other.0)
    }

    /// The fingerprint of this value followed by `number`. Each step of the mixing is invertible,
    /// so none loses any of the 96 bits.
    #[inline]
    pub fn with(self, number: u64) -> Self {
        Self(
            (self.0 ^ number)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(32),
            self.1,
        )
    }
}

/// A fingerprint and its number plus one. A 0 in place of that marks a free slot.
type FingerprintSlot = (Fingerprint, u32);

/// A map from fingerprints to numbers. Unlike a general hash table, it can tell where an entry will
/// be before looking it up, so that the entry can be prefetched.
#[derive(Debug, Clone)]
pub struct Fingerprints {
    /// Their count is a power of two, and at most three quarters are in use. An entry is in the
    /// first slot that was free, starting from its home slot.
    slots: Vec<FingerprintSlot>,
    len: u32,
    /// An odd, random multiplier, so that no input can be crafted to crowd one home slot.
    multiplier: u64,
}

impl Default for Fingerprints {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl Fingerprints {
    /// A table that holds `count` fingerprints without growing.
    pub fn with_capacity(count: usize) -> Self {
        let slots = (count.div_ceil(3) * 4).next_power_of_two().max(16);
        Self {
            slots: vec![FingerprintSlot::default(); slots],
            len: 0,
            multiplier: RandomState::new().hash_one(()) | 1,
        }
    }

    /// The slot at which probing starts, taken from the top bits of the hash.
    #[inline(always)]
    fn home_slot(&self, fingerprint: Fingerprint) -> usize {
        let hash = fingerprint.0.wrapping_mul(self.multiplier);
        ((u128::from(hash) * self.slots.len() as u128) >> 64) as usize
    }

    /// The slot that holds `fingerprint`, or else the free slot where it belongs.
    #[inline(always)]
    fn probe(&self, fingerprint: Fingerprint) -> usize {
        let mut at = self.home_slot(fingerprint);
        while self.slots[at].0 != fingerprint && self.slots[at].1 != 0 {
            at = (at + 1) & (self.slots.len() - 1);
        }
        at
    }

    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Prefetches the slots that a lookup of `fingerprint` is likely to read.
    #[inline(always)]
    pub fn prefetch(&self, fingerprint: Fingerprint) {
        let home_slot = self.home_slot(fingerprint);
        prefetch(self.slots.get(home_slot));
        prefetch(self.slots.get(home_slot + 2));
    }

    #[inline(always)]
    pub fn find(&self, fingerprint: Fingerprint) -> Option<u32> {
        self.slots[self.probe(fingerprint)].1.checked_sub(1)
    }

    /// Returns the number of `fingerprint`. A new one gets the next number: 0, 1, 2 and so on.
    #[inline(always)]
    pub fn number(&mut self, fingerprint: Fingerprint) -> u32 {
        self.number_or(fingerprint, self.len)
    }

    /// Returns the number of `fingerprint`. A new one gets the number `new`.
    #[inline(always)]
    pub fn number_or(&mut self, fingerprint: Fingerprint, new: u32) -> u32 {
        let at = self.probe(fingerprint);
        self.slots[at].1.checked_sub(1).unwrap_or_else(|| {
            self.slots[at] = (fingerprint, new + 1);
            self.len += 1;
            if self.len as usize > self.slots.len() / 4 * 3 {
                self.grow();
            }
            new
        })
    }

    /// The fingerprints in the order of their numbers, which [`number`](Self::number) must have
    /// given.
    pub fn by_number(&self) -> Vec<Fingerprint> {
        // Free slots all go to the first place, which saves a branch that cannot be predicted.
        let mut all = vec![Fingerprint::default(); self.len() + 1];
        for &(fingerprint, number) in &self.slots {
            all[number as usize] = fingerprint;
        }
        all.remove(0);
        all
    }

    /// Doubles the table in place, since touching fresh memory costs more than moving the entries.
    #[cold]
    fn grow(&mut self) {
        let old_length = self.slots.len();
        self.slots.reserve_exact(old_length);
        self.slots
            .resize(2 * old_length, FingerprintSlot::default());
        // Each home slot's index doubles too, so entries move up, and the last is moved first. The
        // few that would land among entries yet to be moved, or wrap around, are put off.
        let mut postponed = Vec::new();
        for from in (0..old_length).rev() {
            let slot = std::mem::take(&mut self.slots[from]);
            if slot.1 == 0 {
                continue;
            }
            let home_slot = self.home_slot(slot.0);
            match self.slots[home_slot..]
                .iter_mut()
                .find(|other| other.1 == 0)
            {
                Some(free) if home_slot >= from => *free = slot,
                _ => postponed.push(slot),
            }
        }
        for slot in postponed {
            let at = self.probe(slot.0);
            self.slots[at] = slot;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use super::*;
    use crate::model::random::SeededRandom;

    #[test]
    fn numbers_match_a_hash_map_as_the_table_grows() {
        for seed in 0..30 {
            let mut random = SeededRandom(seed);
            let mut table = Fingerprints {
                multiplier: random.below(u64::MAX) | 1,
                ..Fingerprints::default()
            };
            let mut model = HashMap::new();
            for _ in 0..2000 {
                // Keys that differ only in the second half share a home slot, so runs are long.
                let key = (random.below(150), random.below(8) as u32);
                let fingerprint = Fingerprint(key.0, key.1);
                assert_eq!(
                    table.find(fingerprint),
                    model.get(&key).copied(),
                    "seed {seed}"
                );
                let next = model.len() as u32;
                let expected = *model.entry(key).or_insert(next);
                assert_eq!(table.number(fingerprint), expected, "seed {seed}");
            }
            assert_eq!(table.len(), model.len());
        }
    }

    #[test]
    fn entries_that_wrap_around_the_end_survive_growth() {
        let mut table = Fingerprints {
            multiplier: 1,
            ..Fingerprints::default()
        };
        let in_last_slot = |number| Fingerprint(u64::MAX, number);
        for number in 0..100 {
            table.number(in_last_slot(number));
        }
        for number in 0..100 {
            assert_eq!(table.find(in_last_slot(number)), Some(number));
        }
    }

    #[test]
    fn chained_fingerprints_depend_on_order_and_on_repeats() {
        let mut seen = HashSet::new();
        for digits in 0..4096u32 {
            let chain = (0..6).fold(Fingerprint::default(), |outer, position| {
                Fingerprint::of(&[(digits >> (2 * position) & 3) as u8]).followed_by(outer)
            });
            assert!(seen.insert((chain.0, chain.1)), "{digits:#x}");
        }
    }
}
