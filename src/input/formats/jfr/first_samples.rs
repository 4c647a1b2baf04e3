//! Finds the allocation samples whose weights reach back to before the recording.
//!
//! The weight of a `jdk.ObjectAllocationSample` is all that its thread has allocated since its
//! previous sample, or since it started. For a thread that is older than the recording, the first
//! weight can be that of days of work, and nothing says which part of it came later. A thread that
//! started during the recording has no such bytes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::model::{Map, Set};

/// A virtual thread's sample has the weight of its carrier thread, and does not say which carrier
/// that is. After this many samples for each carrier, it is unlikely that a busy one has had none.
const EARLY_SAMPLES_PER_CARRIER: usize = 8;

/// One `jdk.ObjectAllocationSample`. Samples are ordered by time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct AllocationSample {
    pub time: u64,
    /// The event's sequence number in the file.
    pub number: u64,
    pub bytes: u64,
}

/// A thread that was running when a recording began.
pub struct PreexistingThread {
    /// The key of its constant, which is the same in all chunks of a recording.
    pub key: u64,
    /// Whether it is a platform thread that runs virtual threads.
    pub is_carrier: bool,
}

/// Finds the first allocation sample of each thread that is older than its recording.
#[derive(Default)]
pub struct FirstSamples {
    /// The earliest sample of each pre-existing thread, by its key. Events are not written in order
    /// of time.
    earliest: Map<u64, Option<AllocationSample>>,
    /// The lowest key among the listed threads. Keys rise as threads are made, so a thread with a
    /// lower key is older too. A recording that is kept in memory lists its threads only when it is
    /// dumped, and so lacks those that have ended, such as a `main` that has returned.
    lowest_key: u64,
    preexisting_carriers: usize,
    /// The earliest samples of virtual threads, with the latest of them on top.
    early_virtual: BinaryHeap<AllocationSample>,
    /// The first samples of the recordings that have ended.
    found: Vec<AllocationSample>,
}

impl FirstSamples {
    /// Ends the current recording, and starts one at whose beginning `threads` were running.
    pub fn start_recording(&mut self, threads: &[PreexistingThread]) {
        self.end_recording();
        self.earliest = threads.iter().map(|thread| (thread.key, None)).collect();
        self.lowest_key = threads.iter().map(|thread| thread.key).min().unwrap_or(0);
        self.preexisting_carriers = threads.iter().filter(|thread| thread.is_carrier).count();
    }

    /// Notes a sample of a platform thread.
    pub fn add(&mut self, thread_key: u64, sample: AllocationSample) {
        if thread_key < self.lowest_key || self.earliest.contains_key(&thread_key) {
            let earliest = self.earliest.entry(thread_key).or_default();
            *earliest = Some(earliest.map_or(sample, |earliest| earliest.min(sample)));
        }
    }

    /// Notes a sample of a virtual thread.
    pub fn add_virtual(&mut self, sample: AllocationSample) {
        self.early_virtual.push(sample);
        if self.early_virtual.len() > self.preexisting_carriers * EARLY_SAMPLES_PER_CARRIER {
            self.early_virtual.pop();
        }
    }

    fn end_recording(&mut self) {
        self.found
            .extend(std::mem::take(&mut self.earliest).into_values().flatten());
        // Each pre-existing carrier has one first sample, and the heaviest are those that matter.
        let mut early = std::mem::take(&mut self.early_virtual).into_vec();
        early.sort_unstable_by_key(|sample| (Reverse(sample.bytes), sample.number));
        self.found
            .extend(early.into_iter().take(self.preexisting_carriers));
    }

    /// Returns the sequence numbers of the samples to leave out, and the sum of their weights.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_earliest_sample_of_a_preexisting_thread_is_left_out() {
        let mut samples = FirstSamples::default();
        samples.start_recording(&[PreexistingThread {
            key: 5,
            is_carrier: false,
        }]);
        // Thread 5 is listed, thread 2 is older than it, and thread 9 started later.
        let events = [(5, 20, 1), (5, 10, 2), (2, 30, 4), (9, 5, 8)];
        for (number, (thread, time, bytes)) in (0..).zip(events) {
            samples.add(
                thread,
                AllocationSample {
                    time,
                    number,
                    bytes,
                },
            );
        }
        assert_eq!(samples.finish(), (Set::from_iter([1, 2]), 2 + 4));
    }
}
