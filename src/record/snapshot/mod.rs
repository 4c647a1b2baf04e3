//! Scans the memory of a process for pointers, from outside it. That tells the blocks that are lost
//! from those that can be reached, and finds what holds the latter.
//!
//! The scan is conservative, as valgrind's is: any aligned word whose value lies in a live block
//! counts as a pointer to that block. It has two parts, and the process waits only for the first.
//!
//! 1. [`capture`] reads the process into a graph. `threads` stops its threads, `areas` decides what
//!    each part of its memory is, `roots` finds the pointers from outside the heap, and `blocks`
//!    those between blocks. `inherited` cuts that short for the fork of a large process.
//! 2. [`Snapshot::analyse`] reduces the graph to sums. `holders` does that with `graph` and
//!    `dominators`.
//!
//! No contents of the memory are kept, only which block points to which.
//!
//! `resident` looks at the same process's pages instead of its pointers.

mod areas;
mod blocks;
mod dominators;
pub mod glibc;
mod graph;
mod holders;
mod inherited;
mod memory;
mod progress;
mod resident;
mod roots;
mod threads;

pub use areas::{MemoryOwner, ProcessLayout};
use blocks::BlockIndex;
pub use blocks::{Block, BlockOrigin};
use graph::Graph;
pub use memory::ProcessReader;
pub use progress::{ScanProgress, ScanStage};
pub use resident::{HeapLayout, ResidentPages};
use roots::Root;
pub use threads::{Activity, ThreadState, live_thread, while_stopped};

use super::observer::Observer;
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
    origins: Vec<BlockOrigin>,
    /// In order of rank.
    roots: Vec<Root>,
}

/// Reads the pointers of a process whose `threads` are all stopped. `blocks` are its live blocks,
/// in any order.
pub fn capture(
    memory: &mut ProcessReader,
    layout: &ProcessLayout<'_>,
    threads: &[ThreadState],
    mut blocks: Vec<Block>,
    observer: &mut Observer<'_>,
    progress: &ScanProgress,
) -> Result<Snapshot, ScanObstacle> {
    // With nothing to look for, no memory is read.
    let (mappings, threads) = match blocks.is_empty() {
        true => (Vec::new(), &[][..]),
        false => (areas::mappings(memory), threads),
    };
    if !layout.has_forked && blocks.iter().any(|block| block.origin.is_inherited()) {
        inherited::skip_shared_pages(memory, &mappings, &mut blocks);
    }
    let index = BlockIndex::new(blocks)?;
    let mut graph = index.read_edges(memory, progress);
    let roots = roots::add_to(
        &mut graph, memory, &mappings, layout, threads, &index, observer,
    );
    Ok(Snapshot {
        graph: graph.finish().ok_or(ScanObstacle::TooLarge)?,
        origins: index.into_origins(),
        roots,
    })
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
