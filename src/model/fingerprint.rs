//! Hashes that are long enough to stand for what was hashed.
//!
//! Comparing a stack with a stored copy costs two misses of the CPU's cache for each sample, which is most of the time
//! that a sample takes. So equal fingerprints are taken for equal stacks. They have 96 bits: among a billion distinct
//! stacks, the chance that any two share one is below 1 in 10^11.

use std::hash::{BuildHasher, RandomState};

use twox_hash::XxHash3_128;

use super::prefetch;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(C, packed(4))]
pub struct Fingerprint(u64, u32);

impl Fingerprint {
    #[inline]
    pub fn of(bytes: &[u8]) -> Self {
        let hash = XxHash3_128::oneshot(bytes);
        Self(hash as u64, (hash >> 64) as u32)
    }

    /// Of one number, which is short enough to stand for itself.
    #[inline]
    pub fn of_number(number: u64) -> Self {
        Self(0, 0).with(number)
    }

    /// Of the same and what `other` is of.
    #[inline]
    pub fn with_all_of(self, other: Self) -> Self {
        Self(self.0, self.1 ^ other.1.rotate_left(7)).with(other.0)
    }

    /// Of the same and one number more. Each step can be undone, so none loses any of the 96 bits.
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

/// A fingerprint and one more than its number, or 0 if the slot is free.
type Slot = (Fingerprint, u32);

/// Numbers by fingerprint. Unlike a general hash table, it can say where an entry will be, so that it can be prefetched.
#[derive(Debug, Clone)]
pub struct Fingerprints {
    /// A power of two of them, at most three quarters full. An entry is in the first free slot from its home.
    slots: Vec<Slot>,
    len: u32,
    /// Odd and random, so that no file can be made to crowd one home.
    spread: u64,
}

impl Default for Fingerprints {
    fn default() -> Self {
        Self {
            slots: vec![Slot::default(); 16],
            len: 0,
            spread: RandomState::new().hash_one(()) | 1,
        }
    }
}

impl Fingerprints {
    #[inline(always)]
    fn home(&self, fingerprint: Fingerprint) -> usize {
        let hash = fingerprint.0.wrapping_mul(self.spread);
        ((u128::from(hash) * self.slots.len() as u128) >> 64) as usize
    }

    /// The slot that has `fingerprint`, or else the one that would.
    #[inline(always)]
    fn place(&self, fingerprint: Fingerprint) -> usize {
        let mut at = self.home(fingerprint);
        while self.slots[at].0 != fingerprint && self.slots[at].1 != 0 {
            at = (at + 1) & (self.slots.len() - 1);
        }
        at
    }

    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Says that `fingerprint` will soon be looked up.
    #[inline(always)]
    pub fn prefetch(&self, fingerprint: Fingerprint) {
        let home = self.home(fingerprint);
        prefetch(self.slots.get(home));
        prefetch(self.slots.get(home + 2));
    }

    #[inline(always)]
    pub fn find(&self, fingerprint: Fingerprint) -> Option<u32> {
        self.slots[self.place(fingerprint)].1.checked_sub(1)
    }

    /// The number of `fingerprint`, which is the count of those before it.
    #[inline(always)]
    pub fn number(&mut self, fingerprint: Fingerprint) -> u32 {
        self.number_or(fingerprint, self.len)
    }

    /// The number of `fingerprint`, which becomes `new` if it has none.
    #[inline(always)]
    pub fn number_or(&mut self, fingerprint: Fingerprint, new: u32) -> u32 {
        let at = self.place(fingerprint);
        self.slots[at].1.checked_sub(1).unwrap_or_else(|| {
            self.slots[at] = (fingerprint, new + 1);
            self.len += 1;
            if self.len as usize > self.slots.len() / 4 * 3 {
                self.grow();
            }
            new
        })
    }

    /// Doubles the table where it is, since fresh memory costs more than moving the entries does.
    #[cold]
    fn grow(&mut self) {
        let old_length = self.slots.len();
        self.slots.reserve_exact(old_length);
        self.slots.resize(2 * old_length, Slot::default());
        // Homes double too. So entries move up, the last first, and only a few would land among those yet to move.
        let mut postponed = Vec::new();
        for from in (0..old_length).rev() {
            let slot = std::mem::take(&mut self.slots[from]);
            if slot.1 == 0 {
                continue;
            }
            let home = self.home(slot.0);
            match self.slots[home..].iter_mut().find(|other| other.1 == 0) {
                Some(free) if home >= from => *free = slot,
                _ => postponed.push(slot),
            }
        }
        for slot in postponed {
            let at = self.place(slot.0);
            self.slots[at] = slot;
        }
    }
}
