//! Encodes the steps around a snapshot of a process that runs on.

use super::PacketEncoder;
use crate::input::formats::perf::heap_calls::step::{INTERIM, interim};

impl PacketEncoder {
    /// Makes the walk and the scan that follow a snapshot of the current process as of `time`.
    pub fn begin_interim(&mut self, time: u64) {
        self.step(INTERIM, &[interim::BEGIN, time]);
    }

    pub fn end_interim(&mut self, has_ended: bool) {
        self.step(INTERIM, &[interim::END, has_ended.into()]);
    }

    pub fn forget_interim(&mut self) {
        self.step(INTERIM, &[interim::FORGET]);
    }

    /// Encodes the free of a block that the snapshot has. `site` has its number in the segment.
    pub(super) fn free_scanned(&mut self, site: u32) {
        self.step(INTERIM, &[interim::FREE, site.into()]);
    }

    /// Says in a summed past how many of the snapshot's blocks of `site` have been freed.
    pub fn add_interim_freed(&mut self, site: u32, count: u64) {
        self.step(INTERIM, &[interim::FREED, site.into(), count]);
    }

    /// Says in a summed past how many blocks of `site` the snapshot's walk found.
    pub fn add_interim_found(&mut self, site: u32, count: u64) {
        self.step(INTERIM, &[interim::FOUND, site.into(), count]);
    }
}
