//! Remembers a number for each recent address, faster than a hash table can.

use crate::model::prefetch;

const BITS: u32 = 16;

/// A slot has an address, and then its owner beside one more than its number. Equal addresses of two owners are not
/// the same address.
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
    #[inline(always)]
    pub fn prefetch(&self, owner: u32, address: u64) {
        prefetch(self.0.get(slot(owner, address)));
    }

    /// The number of `address`, which `find` gives if it is not remembered.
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
