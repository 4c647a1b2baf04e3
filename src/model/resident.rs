//! The parts that resident memory is divided into. The recorder measures them, and the heap
//! analysis adds them up over processes.

use std::ops::{Index, IndexMut};

use super::{AllocatorModel, SiteId};

/// What some resident bytes are used for. Recordings store the parts in this order, so a new one
/// goes at the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ResidentPart {
    /// The requested bytes of live blocks, as far as their pages are resident.
    Live,
    /// The allocator's rounding, headers and tables.
    Overhead,
    /// Free memory that shares a page, or an allocator's slab, with a live block.
    Pinned,
    /// Whole free pages that the allocator can give back.
    Returnable,
    /// Free memory that `malloc_trim` leaves although no block pins it: the tops of glibc's thread
    /// arenas, and the pages of its thread caches.
    Cached,
    /// The anonymous mappings that the program made itself.
    Mapped,
    Stacks,
    /// The pages of global variables and of private file mappings that have been written to.
    Variables,
    Files,
    Shared,
    /// Anonymous pages that belong to none of the above.
    Unexplained,
    /// Anonymous memory whose pages were not looked at, or whose blocks are not all known.
    Undivided,
}

impl ResidentPart {
    pub const ALL: [Self; 12] = [
        Self::Live,
        Self::Overhead,
        Self::Pinned,
        Self::Returnable,
        Self::Cached,
        Self::Mapped,
        Self::Stacks,
        Self::Variables,
        Self::Files,
        Self::Shared,
        Self::Unexplained,
        Self::Undivided,
    ];
}

/// The bytes of each [`ResidentPart`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ResidentParts(pub [u64; ResidentPart::ALL.len()]);

impl Index<ResidentPart> for ResidentParts {
    type Output = u64;

    fn index(&self, part: ResidentPart) -> &u64 {
        &self.0[part as usize]
    }
}

impl IndexMut<ResidentPart> for ResidentParts {
    fn index_mut(&mut self, part: ResidentPart) -> &mut u64 {
        &mut self.0[part as usize]
    }
}

impl ResidentParts {
    pub fn sum(&self, parts: &[ResidentPart]) -> u64 {
        let add = |sum: u64, &part| sum.saturating_add(self[part]);
        parts.iter().fold(0, add)
    }

    pub fn total(&self) -> u64 {
        self.sum(&ResidentPart::ALL)
    }

    pub fn anonymous(&self) -> u64 {
        self.total() - self.sum(&[ResidentPart::Files, ResidentPart::Shared])
    }

    /// The memory that the allocator holds and has not given out.
    pub fn free(&self) -> u64 {
        use ResidentPart::{Cached, Pinned, Returnable};
        self.sum(&[Pinned, Returnable, Cached])
    }
}

/// The anonymous memory of one process at one moment, divided page by page. It holds until the
/// process's next account. That of a process which has ended is empty.
///
/// The pages that forks share are in the account of the eldest alone, so accounts can be added up.
#[derive(Debug, Clone, Default)]
pub struct PageAccount {
    pub pid: u32,
    pub time: u64,
    pub parts: ResidentParts,
    /// Whether the process was freeing its heap on its way out. What it freed then was not held.
    pub is_teardown: bool,
    /// The allocator that has most of the heap, if it is a known one.
    pub allocator: Option<AllocatorModel>,
    /// The free bytes that one arena would not have needed: those outside the arena that has the
    /// most, as far as the heap exceeds the most that was ever live in it.
    pub arena_excess: u64,
    pub pins: Vec<PinningBlocks>,
}

/// The live blocks of one site that keep free memory resident.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PinningBlocks {
    pub site: SiteId,
    pub blocks: u64,
    /// The free bytes that they keep.
    pub bytes: u64,
}
