//! Finds the allocators that no hook sees, by the resident memory that no recorded block explains.
//!
//! A linked-in allocator need have no symbol that we know, but it must get its memory from
//! somewhere:
//!
//! | From | Is seen as |
//! |---|---|
//! | The C library's `mmap` | Resident pages in the private mappings left at the end |
//! | `sbrk`, or a static array | Page faults above the executable's data |
//! | Anywhere, even without perf events | Anonymous resident memory |
//!
//! The last two also hold the recorded allocator's pages. Only what lies beyond the most that it
//! can have touched counts.

use std::ops::{Range, RangeInclusive};

use crate::model::Map;
use crate::record::heap::protocol::MIN_UNEXPLAINED_BYTES;

/// The threshold for memory outside the program's own mappings. It is higher, because the estimate
/// is rougher there.
const MIN_UNEXPLAINED_ELSEWHERE: u64 = 2 * MIN_UNEXPLAINED_BYTES;
/// The allowance for each thread's stack. A huge page can make a stack this large at once.
const STACK_BYTES: u64 = 2 << 20;
/// The executable's variables and the `brk` heap lie within this, and mappings start far above it.
const LOW_MEMORY_BYTES: u64 = 1 << 38;

/// Estimates of one process's resident memory that do not depend on its recorded blocks.
#[derive(Clone, Default)]
pub struct Footprint {
    /// The addresses of the executable's zeroed variables and of the `brk` heap.
    low_memory: Range<u64>,
    low_touched: FaultedBytes,
    stack_touched: FaultedBytes,
    /// The peak of anonymous resident memory outside the program's own mappings.
    max_anonymous: u64,
    /// Bounds on the resident bytes in the program's own mappings, as last measured from `/proc`.
    pub mapped_and_resident: Option<RangeInclusive<u64>>,
    /// Data that the loader wrote, and whatever a parent had before the fork.
    inherited: u64,
}

/// Estimates how much memory page faults have made resident.
///
/// A page faults again after each fork, and each time that the allocator returns it and takes it
/// anew. So the faults in a chunk of addresses count for no more than the chunk's length.
#[derive(Clone, Default)]
struct FaultedBytes {
    bytes_by_chunk: Map<u64, u64>,
    total: u64,
}

impl FaultedBytes {
    /// Adds a sampled fault. `bytes` is its weight, which for a huge page is more than a chunk.
    fn add(&mut self, address: u64, bytes: u64) {
        const CHUNK_BYTES: u64 = 512 << 10;
        let counted = self
            .bytes_by_chunk
            .entry(address / CHUNK_BYTES)
            .or_default();
        let new = bytes.min(CHUNK_BYTES.max(bytes).saturating_sub(*counted));
        *counted += new;
        self.total = self.total.saturating_add(new);
    }
}

/// The memory that the recorded calls account for, at the end of a process.
pub struct RecordedMemory {
    /// The most memory that the recorded allocator can have touched.
    pub heap_bound: u64,
    /// The bytes of the private mappings that the process still has.
    pub mapped: u64,
    /// How many of those bytes were touched, if page faults were sampled.
    pub mapped_and_touched: Option<u64>,
    pub max_threads: u32,
    /// The mean bytes between samples, or 0.
    pub interval: u64,
}

/// Resident memory that no recorded block explains.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnexplainedBytes {
    pub bytes: u64,
    /// Whether it lies in mappings that the program made itself.
    pub is_mapped: bool,
}

impl Footprint {
    /// The footprint of a new program. `statics` is where the executable's zeroed variables start,
    /// and `loaded_bytes` is the data that the loader may have written.
    pub fn new(statics: u64, loaded_bytes: u64) -> Self {
        Self {
            low_memory: statics..statics.saturating_add(LOW_MEMORY_BYTES),
            inherited: loaded_bytes,
            ..Self::default()
        }
    }

    /// The footprint that a forked child starts with. All that the parent had counts as explained
    /// in the child. `known` is how much of that the parent's recorded calls account for.
    pub fn forked(&self, known: u64) -> Self {
        let inherited = self
            .inherited
            .saturating_add(known)
            .max(self.max_anonymous)
            .max(self.low_touched.total);
        Self {
            low_memory: self.low_memory.clone(),
            inherited,
            ..Self::default()
        }
    }

    /// Notes page faults outside the program's own mappings. `sp` is the thread's stack pointer.
    pub fn touch(&mut self, address: u64, bytes: u64, sp: Option<u64>) {
        if sp.is_some_and(|sp| sp.abs_diff(address) < STACK_BYTES)
            && !self.low_memory.contains(&address)
        {
            self.stack_touched.add(address, bytes);
        }
        if self.low_memory.contains(&address) {
            self.low_touched.add(address, bytes);
        }
    }

    pub fn note_anonymous(&mut self, bytes: u64) {
        self.max_anonymous = self.max_anonymous.max(bytes);
    }

    /// The resident memory beyond what `log` accounts for, if there is enough of it to report.
    pub fn unexplained(&self, log: &RecordedMemory) -> Option<UnexplainedBytes> {
        let estimate = log.mapped_and_touched.unwrap_or(0);
        let bytes = self.mapped_and_resident.as_ref().map_or(estimate, |known| {
            estimate.clamp(*known.start(), *known.end())
        });
        if bytes >= MIN_UNEXPLAINED_BYTES {
            return Some(UnexplainedBytes {
                bytes,
                is_mapped: true,
            });
        }
        // Sampling can miss allocations, so allow for twenty intervals. So many go by without a
        // sample only once in 500 million times.
        let explained = log
            .heap_bound
            .saturating_add(self.inherited + 20 * log.interval);
        let stacks =
            (STACK_BYTES * u64::from(log.max_threads)).saturating_add(self.stack_touched.total);
        let bytes = self
            .low_touched
            .total
            .max(self.max_anonymous.saturating_sub(stacks))
            .saturating_sub(explained);
        let is_mapped = log.mapped_and_touched.is_none() && log.mapped >= bytes;
        (bytes >= MIN_UNEXPLAINED_ELSEWHERE).then_some(UnexplainedBytes { bytes, is_mapped })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn log(heap_bound: u64) -> RecordedMemory {
        RecordedMemory {
            heap_bound,
            mapped: 0,
            mapped_and_touched: Some(0),
            max_threads: 1,
            interval: 0,
        }
    }

    #[test]
    fn a_fragmented_heap_and_a_forks_copy_of_it_are_explained() {
        let mut parent = Footprint::new(0x1000, MIB);
        parent.touch(0x2000, 350 * MIB, None);
        parent.note_anonymous(350 * MIB);
        assert_eq!(parent.unexplained(&log(400 * MIB)), None);
        let mut child = parent.forked(400 * MIB);
        child.note_anonymous(350 * MIB);
        assert_eq!(child.unexplained(&log(0)), None);
    }

    #[test]
    fn faults_in_mapped_files_do_not_count_but_those_on_the_brk_heap_do() {
        let mut footprint = Footprint::new(0x5555_0000_0000, 0);
        footprint.touch(0x7f00_0000_0000, 100 * MIB, None);
        assert_eq!(footprint.unexplained(&log(MIB)), None);
        footprint.touch(0x5555_1000_0000, 20 * MIB, None);
        assert_eq!(
            footprint.unexplained(&log(MIB)),
            Some(UnexplainedBytes {
                bytes: 19 * MIB,
                is_mapped: false
            })
        );
    }
}
