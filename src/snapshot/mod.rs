//! Shows how the memory of a process stands at one moment: its live blocks, the pointers between
//! them, and its resident pages. The process is either stopped, which the recorder sees to, or is
//! in a core file. `memory` and `process` hide that difference.
//!
//! The blocks come from the recorder's log where there is one. Otherwise `glibc` walks the
//! allocator's own structures, and `found` names each block by its C++ type or its size.
//! `unprepared` does all that is needed for such a process, and `core` applies that to a core file.
//!
//! The scan for pointers tells the blocks that are lost from those that can be reached, and finds
//! what holds the latter. It is conservative, as valgrind's is: any aligned word whose value lies
//! in a live block counts as a pointer to that block. The process waits only for its first part.
//!
//! 1. [`capture`] reads the process into a graph. `areas` decides what each part of its memory is,
//!    `roots` finds the pointers from outside the heap, and `blocks` those between blocks.
//! 2. [`Snapshot::analyse`] reduces the graph to sums. `holders` does that with `graph` and
//!    `dominators`.
//!
//! No contents of the memory are kept, only which block points to which.
//!
//! `resident` looks at the same process's pages instead of its pointers.
#![cfg_attr(
    not(target_os = "linux"),
    allow(
        dead_code,
        unused_imports,
        reason = "only cores are read on other systems"
    )
)]

mod allocators;
mod areas;
mod blocks;
mod core;
mod dominators;
mod found;
pub mod glibc;
mod graph;
mod holders;
mod memory;
mod process;
mod progress;
mod resident;
mod roots;
mod unprepared;

pub use self::core::CoreSnapshots;
pub use allocators::Allocators;
pub use areas::{MemoryOwner, ProcessLayout};
use blocks::BlockIndex;
pub use blocks::{Block, BlockOrigin};
pub use found::{FoundBlocks, FoundSites};
use graph::Graph;
pub use memory::{Memory, PAGE, Pages, WORD};
pub use process::{Activity, LoadedImage, ProcessMapping, ScannedThread, StoppedProcess};
pub use progress::{ScanProgress, ScanStage};
pub use resident::{HeapLayout, ResidentPages};
use roots::Root;
pub use unprepared::{HeapSnapshot, UnpreparedProcess};

use crate::diagnostics::ScanObstacle;
use crate::model::HeapScan;

/// How a holder refers to a stack while recording.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum HolderStack {
    /// A stack that is in the recording, by its number.
    Recorded(u32),
    /// A stack of this one return address, which is not in the recording yet.
    Frame(u64),
}

/// The pointers in a process at one moment.
pub struct Snapshot {
    /// Its nodes are the blocks, then the roots, and last a node that points to each root in turn.
    graph: Graph,
    /// Edges between blocks that are not in `graph`, in order. A block that was not initialised
    /// still has the links that it had while it was free, and those must not share what they point
    /// to with its true holder. So these count only for a block that nothing else reaches.
    doubtful: Vec<(u32, u32)>,
    origins: Vec<BlockOrigin>,
    /// In order of rank.
    roots: Vec<Root>,
}

/// Reads the pointers of a process. `blocks` are its live blocks, in any order, and come back in
/// order of address.
pub fn capture(
    process: &StoppedProcess<'_>,
    layout: &ProcessLayout<'_>,
    blocks: Vec<Block>,
    progress: &ScanProgress,
) -> Result<(Snapshot, Vec<Block>), ScanObstacle> {
    // With nothing to look for, no memory is read.
    let process = match blocks.is_empty() {
        true => &StoppedProcess {
            mappings: &[],
            threads: &[],
            ..*process
        },
        false => process,
    };
    let index = BlockIndex::new(blocks)?;
    let mut doubtful = Vec::new();
    // Only a walk takes the last word for a part of every block, having no other size to go by.
    let is_walked = !layout.allocators_variables.is_empty();
    let mut graph = index.read_edges(process.memory, is_walked.then_some(&mut doubtful), progress);
    let roots = roots::add_to(&mut graph, process, layout, &index);
    let blocks = index.into_blocks();
    let snapshot = Snapshot {
        graph: graph.finish().ok_or(ScanObstacle::TooLarge)?,
        doubtful,
        origins: blocks.iter().map(|block| block.origin).collect(),
        roots,
    };
    Ok((snapshot, blocks))
}

impl Snapshot {
    /// Finds which blocks are lost, and what holds each of the others. `stack_of` gives the number
    /// of a site's stack.
    pub fn analyse(
        self,
        stack_of: impl Fn(u32) -> u32,
        progress: &ScanProgress,
    ) -> HeapScan<HolderStack> {
        holders::analyse(self, stack_of, progress)
    }
}
