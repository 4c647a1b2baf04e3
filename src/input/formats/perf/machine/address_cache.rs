//! A direct-mapped cache from addresses to numbers, which is faster than a hash table.

use crate::model::prefetch;

/// The cache has two to the power of this many slots.
const BITS: u32 = 16;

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
        let slot = &mut self.0[slot(owner, address)];
        let tag = u64::from(owner) << 32;
        let number = (slot[1] ^ tag).wrapping_sub(1);
        if slot[0] != address || number >= u32::MAX.into() {
            std::hint::cold_path();
            let number = find();
            *slot = [address, tag | u64::from(number + 1)];
            return number;
        }
        number as u32
    }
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
