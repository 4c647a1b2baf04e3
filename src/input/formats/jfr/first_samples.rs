//! Finds the allocation samples whose weights reach back to before the recording.
//!
//! The weight of a `jdk.ObjectAllocationSample` is all that its thread has allocated since its previous sample, or
//! since it started. For a thread that is older than the recording, the first weight can be that of days of work, and
//! nothing says which part of it came later. A thread that started during the recording has no such bytes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::model::{Map, Set};

/// A virtual thread's sample has the weight of its carrier thread, and does not say which carrier that is. After this
/// many samples for each carrier, it is unlikely that a busy one has had none.
const EARLY_SAMPLES_PER_CARRIER: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct AllocationSample {
    pub time: u64,
    /// Its place in the file.
    pub number: u64,
    pub bytes: u64,
}

/// A thread that was running when a recording began.
pub struct OldThread {
    /// The key of its constant, which is the same in all chunks of a recording.
    pub key: u64,
    pub is_carrier: bool,
}

#[derive(Default)]
pub struct FirstSamples {
    /// The earliest sample of each old thread, by its key. Events are not written in order of time.
    earliest: Map<u64, Option<AllocationSample>>,
    /// Keys rise as threads are made. A recording that is kept in memory lists its threads only when it is dumped, so
    /// it may lack one that is older than all of those, as `main` is if it has returned.
    lowest_key: u64,
    old_carriers: usize,
    /// The earliest samples of virtual threads, with the latest of them on top.
    early_virtual: BinaryHeap<AllocationSample>,
    /// From the recordings before the current one.
    found: Vec<AllocationSample>,
}

impl FirstSamples {
    pub fn start_recording(&mut self, threads: &[OldThread]) {
        self.end_recording();
        self.earliest = threads.iter().map(|thread| (thread.key, None)).collect();
        self.lowest_key = threads.iter().map(|thread| thread.key).min().unwrap_or(0);
        self.old_carriers = threads.iter().filter(|thread| thread.is_carrier).count();
    }

    pub fn add(&mut self, thread_key: u64, sample: AllocationSample) {
        if thread_key < self.lowest_key || self.earliest.contains_key(&thread_key) {
            let earliest = self.earliest.entry(thread_key).or_default();
            *earliest = Some(earliest.map_or(sample, |earliest| earliest.min(sample)));
        }
    }

    pub fn add_virtual(&mut self, sample: AllocationSample) {
        self.early_virtual.push(sample);
        if self.early_virtual.len() > self.old_carriers * EARLY_SAMPLES_PER_CARRIER {
            self.early_virtual.pop();
        }
    }

    fn end_recording(&mut self) {
        self.found
            .extend(std::mem::take(&mut self.earliest).into_values().flatten());
        // Each old carrier has one first sample, and those that matter are the heaviest.
        let mut early = std::mem::take(&mut self.early_virtual).into_vec();
        early.sort_unstable_by_key(|sample| (Reverse(sample.bytes), sample.number));
        self.found.extend(early.into_iter().take(self.old_carriers));
    }

    /// The numbers of the samples to leave out, and the sum of their weights.
    pub fn finish(mut self) -> (Set<u64>, u64) {
        self.end_recording();
        let bytes = self
            .found
            .iter()
            .fold(0, |sum, sample| sample.bytes.saturating_add(sum));
        (
            self.found.iter().map(|sample| sample.number).collect(),
            bytes,
        )
    }
}
