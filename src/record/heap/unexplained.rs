//! Finds the allocators that no hook sees, by the resident memory that no recorded block explains.
//!
//! A linked-in allocator need have no symbol that we know, but it must get its memory from somewhere:
//!
//! | From | Is seen as |
//! |---|---|
//! | The C library's `mmap` | Resident pages in the private mappings that the program still has at its end |
//! | `sbrk`, or a static array | Page faults above the executable's data |
//! | Anywhere, even without perf events | Anonymous resident memory |
//!
//! The last two also hold the recorded allocator's pages. Only what lies beyond the most that it can have touched counts.

use std::ops::{Range, RangeInclusive};

use super::protocol::LEAST_UNEXPLAINED;
use crate::model::Map;

/// Outside the program's own mappings, the estimate is rougher.
const LEAST_ELSEWHERE: u64 = 2 * LEAST_UNEXPLAINED;
/// For each thread's stack, which a huge page can make this large at once.
const STACK_BYTES: u64 = 2 << 20;
/// The executable's variables and the `brk` heap lie within this, and mappings start far above it.
const LOW_MEMORY_BYTES: u64 = 1 << 38;

/// What is known of one process's memory, apart from its blocks.
#[derive(Clone, Default)]
pub struct Footprint {
    low_memory: Range<u64>,
    low_touched: Touched,
    stack_touched: Touched,
    /// The most anonymous memory that was resident outside the program's own mappings.
    most_anonymous: u64,
    /// The least and the most that the kernel had resident in those mappings, at a last look.
    pub mapped_and_resident: Option<RangeInclusive<u64>>,
    /// Data that the loader wrote, and whatever a parent had before the fork.
    inherited: u64,
}

/// How much memory page faults have made resident.
///
/// A page faults again after each fork, and each time that the allocator gives it back and takes it anew. So the faults in
/// a stretch of addresses count for no more than its length.
#[derive(Clone, Default)]
struct Touched {
    bytes_by_stretch: Map<u64, u64>,
    total: u64,
}

impl Touched {
    /// `bytes` is what one sample stands for, which for a huge page is more than a stretch.
    fn add(&mut self, address: u64, bytes: u64) {
        const STRETCH_BYTES: u64 = 512 << 10;
        let counted = self
            .bytes_by_stretch
            .entry(address / STRETCH_BYTES)
            .or_default();
        let new = bytes.min(STRETCH_BYTES.max(bytes).saturating_sub(*counted));
        *counted += new;
        self.total = self.total.saturating_add(new);
    }
}

/// What the log says of a process at its end.
pub struct Explanation {
    /// The most memory that the recorded allocator can have touched.
    pub heap_bound: u64,
    /// The bytes of the private mappings that it still has, and how many of those were touched, if that is known.
    pub mapped: u64,
    pub mapped_and_touched: Option<u64>,
    pub most_threads: u32,
    /// The mean bytes between samples, or 0.
    pub interval: u64,
}

/// Bytes that no block explains.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unexplained {
    pub bytes: u64,
    pub is_mapped: bool,
}

impl Footprint {
    /// `statics` is where the executable's zeroed variables start.
    pub fn new(statics: u64, loaded_bytes: u64) -> Self {
        Self {
            low_memory: statics..statics.saturating_add(LOW_MEMORY_BYTES),
            inherited: loaded_bytes,
            ..Self::default()
        }
    }

    /// That of a child. Its parent answers for all that it had itself, of which `known` is in its log.
    pub fn forked(&self, known: u64) -> Self {
        let inherited = self
            .inherited
            .saturating_add(known)
            .max(self.most_anonymous)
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
        self.most_anonymous = self.most_anonymous.max(bytes);
    }

    pub fn unexplained(&self, log: &Explanation) -> Option<Unexplained> {
        let estimate = log.mapped_and_touched.unwrap_or(0);
        let bytes = self.mapped_and_resident.as_ref().map_or(estimate, |known| {
            estimate.clamp(*known.start(), *known.end())
        });
        if bytes >= LEAST_UNEXPLAINED {
            return Some(Unexplained {
                bytes,
                is_mapped: true,
            });
        }
        // Twenty intervals go by without a sample once in 500 million times.
        let explained = log
            .heap_bound
            .saturating_add(self.inherited + 20 * log.interval);
        let stacks =
            (STACK_BYTES * u64::from(log.most_threads)).saturating_add(self.stack_touched.total);
        let bytes = self
            .low_touched
            .total
            .max(self.most_anonymous.saturating_sub(stacks))
            .saturating_sub(explained);
        let is_mapped = log.mapped_and_touched.is_none() && log.mapped >= bytes;
        (bytes >= LEAST_ELSEWHERE).then_some(Unexplained { bytes, is_mapped })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn log(heap_bound: u64) -> Explanation {
        Explanation {
            heap_bound,
            mapped: 0,
            mapped_and_touched: Some(0),
            most_threads: 1,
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
            Some(Unexplained {
                bytes: 19 * MIB,
                is_mapped: false
            })
        );
    }
}
