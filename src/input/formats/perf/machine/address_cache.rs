//! A cache from addresses to numbers, which is faster than a hash table.

use crate::input::formats::perf::layout::markers::FIRST_MARKER;
use crate::model::prefetch;

/// The cache has two to the power of this many slots.
const BITS: u32 = 16;
/// An address can be in any of this many slots, which share a cache line. The one that was used
/// last is in its own slot, so that a lookup usually tests only that.
const WAYS: usize = 4;

/// Remembers a number for each recent address. An address has an *owner*, such as the version of an
/// address space, and equal addresses of two owners are different keys.
///
/// A slot's first word is the address. Its second has the owner in the high half, and the number
/// plus one in the low half, so that a slot of zeros is empty.
pub struct AddressCache(Box<[[u64; 2]; 1 << BITS]>);

impl Default for AddressCache {
    fn default() -> Self {
        Self(bytemuck::zeroed_box())
    }
}

#[inline(always)]
fn slot(owner: u32, address: u64) -> usize {
    ((address ^ u64::from(owner) << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BITS)) as usize
}

impl AddressCache {
    /// Starts loading the slot of an address that will be looked up soon.
    #[inline(always)]
    pub fn prefetch(&self, owner: u32, address: u64) {
        prefetch(self.0.get(slot(owner, address)));
    }

    /// The number of `address`. If it is not cached, `find` gives it.
    #[inline(always)]
    pub fn number(&mut self, owner: u32, address: u64, find: impl FnOnce() -> u32) -> u32 {
        let at = slot(owner, address);
        match number_in(self.0[at], owner, address) {
            Some(number) => number,
            None => {
                std::hint::cold_path();
                self.bring_to(at, owner, address).unwrap_or_else(|| {
                    let number = find();
                    // `numbers_of_calls` looks up each word minus one, and stops at a context
                    // marker only because that lookup misses.
                    if address < FIRST_MARKER - 1 {
                        self.0[at] = [address, u64::from(owner) << 32 | u64::from(number + 1)];
                    }
                    number
                })
            }
        }
    }

    /// Writes the numbers of the calls before the return addresses in `words`, up to the first
    /// that is not in its own slot. Returns how many those are. It is a function of its own so that
    /// its loop has all the registers.
    #[inline(never)]
    pub fn numbers_of_calls(&self, owner: u32, words: &[[u8; 8]], numbers: &mut [u32]) -> usize {
        for (count, (&word, out)) in words.iter().zip(numbers).enumerate() {
            let address = u64::from_le_bytes(word).wrapping_sub(1);
            match number_in(self.0[slot(owner, address)], owner, address) {
                Some(number) => *out = number,
                None => return count,
            }
        }
        words.len()
    }

    /// Moves `address` from a neighbouring slot to its own, `at`, and returns its number. If it is
    /// in none, this saves what `at` holds, in an empty neighbour if there is one.
    #[inline(never)]
    fn bring_to(&mut self, at: usize, owner: u32, address: u64) -> Option<u32> {
        let mut neighbours = (1..WAYS).map(|way| at ^ way);
        for other in neighbours.clone() {
            if let Some(number) = number_in(self.0[other], owner, address) {
                self.0.swap(at, other);
                return Some(number);
            }
        }
        if self.0[at][1] != 0 {
            let empty = neighbours.find(|&other| self.0[other][1] == 0);
            self.0[empty.unwrap_or(at ^ (1 + address as usize % (WAYS - 1)))] = self.0[at];
        }
        None
    }
}

#[inline(always)]
fn number_in(slot: [u64; 2], owner: u32, address: u64) -> Option<u32> {
    let number = (slot[1] ^ u64::from(owner) << 32).wrapping_sub(1);
    (slot[0] == address && number < u32::MAX.into()).then_some(number as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colliding_addresses_and_owners_keep_their_own_numbers() {
        let mut cache = AddressCache::default();
        // There are more keys than slots, and the first key matches the bytes of an empty slot.
        for _ in 0..2 {
            for address in 0..40_000 {
                for owner in 0..3 {
                    let number = address * 3 + owner + 7;
                    assert_eq!(cache.number(owner, address.into(), || number), number);
                    assert_eq!(cache.number(owner, address.into(), || 0), number);
                }
            }
        }
    }
}
