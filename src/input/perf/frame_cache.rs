//! Remembers the frames of recent addresses, since finding a mapping and interning a frame are slow.

use crate::model::FrameId;

const BITS: u32 = 16;

/// An address, and then its space's version beside one more than its frame.
type Slot = [u64; 2];

pub struct FrameCache(Box<[Slot; 1 << BITS]>);

impl FrameCache {
    pub fn new() -> Self {
        Self(bytemuck::zeroed_box())
    }

    /// The frame of `address` in the space with this `version`, which `find` gives if it is not remembered.
    #[inline(always)]
    pub fn frame(&mut self, version: u32, address: u64, find: impl FnOnce() -> FrameId) -> FrameId {
        let version = u64::from(version) << 32;
        let slot = &mut self.0[((address ^ version).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BITS)) as usize];
        match u32::try_from((slot[1] ^ version).wrapping_sub(1)) {
            Ok(frame) if slot[0] == address && frame != u32::MAX => FrameId(frame),
            _ => refill(slot, version, address, find),
        }
    }
}

#[cold]
#[inline(never)]
fn refill(slot: &mut Slot, version: u64, address: u64, find: impl FnOnce() -> FrameId) -> FrameId {
    let frame = find();
    *slot = [address, version | u64::from(frame.0 + 1)];
    frame
}
