//! Takes the whole snapshot of a process that has no log, so that its blocks come from a walk.

use rangemap::RangeMap;

use super::allocators::Allocators;
use super::blocks::Block;
use super::found::{FoundBlocks, FoundSites};
use super::glibc::WalkedHeap;
use super::process::StoppedProcess;
use super::progress::ScanProgress;
use super::resident::{HeapLayout, ResidentPages};
use super::{HolderStack, Snapshot};
use crate::diagnostics::{Gap, HeapFault, OtherAllocator, ProcessName, ScanObstacle};
use crate::model::{HeapScan, PageAccount, ResidentPart};

/// Anonymous memory outside the heap is a gap from this size on. The loader and the C library have
/// some of their own in every process.
const MIN_UNWALKED_BYTES: u64 = 4 << 20;

/// All that had to be read while a process stood still.
pub struct UnpreparedProcess {
    found: FoundBlocks,
    pointers: Result<Snapshot, ScanObstacle>,
    pages: Option<ResidentPages>,
    is_changing: bool,
}

/// How the heap of a process stood. A [`HolderStack::Recorded`] is the index of a name, and a
/// `SiteId` that of a site.
pub struct HeapSnapshot {
    pub sites: FoundSites,
    /// `None` if no block was found, or if there were too many.
    pub scan: Option<HeapScan<HolderStack>>,
    pub account: Option<PageAccount>,
    pub gaps: Vec<Gap>,
}

impl Allocators {
    /// Whether any thread of `process` may be in the middle of changing glibc's heap.
    pub fn is_changing(&self, process: &StoppedProcess<'_>) -> bool {
        let mut awake = process.threads.iter().filter(|thread| !thread.is_asleep);
        awake.any(|it| self.may_be_inside(process.memory, it.stack.addresses().chain([it.pc])))
    }

    /// The gap for the `bytes` of anonymous memory outside glibc's heap, if they may have blocks.
    fn gap_outside_heap(&self, process: &ProcessName, bytes: u64) -> Option<Gap> {
        let lacks_glibc = self.main_arenas.is_empty();
        let allocator = (self.other)
            .or(lacks_glibc.then_some(OtherAllocator::Unknown))
            .or((bytes >= MIN_UNWALKED_BYTES).then_some(OtherAllocator::OwnMappings))?;
        Some(Gap::HeapNotWalked {
            process: process.clone(),
            allocator,
            bytes,
        })
    }
}

impl WalkedHeap {
    /// The gap for what was wrong with it. `is_changing` says that a thread was in the allocator.
    pub fn gap(&self, process: &ProcessName, is_changing: bool) -> Option<Gap> {
        let (cause, address) = match is_changing {
            true => (HeapFault::Changing, self.fault.map_or(0, |(_, at)| at)),
            false => self.fault?,
        };
        Some(Gap::HeapInconsistent {
            process: process.clone(),
            cause,
            address,
            skipped_bytes: self.skipped.iter().map(|it| it.end - it.start).sum(),
        })
    }
}

impl UnpreparedProcess {
    /// Reads the pointers between the blocks that were `found`. `pages` must have been read before
    /// the walk, which may make pages of zeros look resident.
    pub fn read(
        process: &StoppedProcess<'_>,
        allocators: &Allocators,
        mut found: FoundBlocks,
        pages: Option<ResidentPages>,
        progress: &ScanProgress,
    ) -> Self {
        Self {
            pointers: found.capture(process, allocators, RangeMap::new(), Vec::new(), progress),
            found,
            pages,
            is_changing: allocators.is_changing(process),
        }
    }

    /// Finds what holds each block, and divides the resident pages. The process is not needed.
    pub fn analyse(
        self,
        process: &ProcessName,
        allocators: &Allocators,
        progress: &ScanProgress,
    ) -> HeapSnapshot {
        let FoundBlocks {
            blocks,
            sites,
            heap,
            ..
        } = self.found;
        let obstacle = self.pointers.as_ref().err().copied();
        let pages = self.pages.filter(|_| obstacle.is_none());
        let pointers = self.pointers.ok().filter(|_| !blocks.is_empty());
        let name_of = |site: u32| sites.sites[site as usize].name;
        let (scan, account) = rayon::join(
            || pointers.map(|snapshot| snapshot.analyse(name_of, progress)),
            || pages.map(|pages| divide(pages, &heap, blocks)),
        );
        let other_bytes = account
            .as_ref()
            .map_or(0, |it| it.parts[ResidentPart::Mapped]);
        let mut gaps = Vec::from_iter(allocators.gap_outside_heap(process, other_bytes));
        gaps.extend(heap.gap(process, self.is_changing));
        gaps.extend(obstacle.map(|cause| Gap::HeapNotScanned {
            programs: vec![process.name.clone()],
            cause,
        }));
        HeapSnapshot {
            sites,
            scan,
            account,
            gaps,
        }
    }
}

fn divide(mut pages: ResidentPages, heap: &WalkedHeap, blocks: Vec<Block>) -> PageAccount {
    pages.apply_walk(heap);
    let layout = HeapLayout {
        allocators_memory: Vec::new(),
        allocator: None,
        programs_memory: Vec::new(),
        had_blocks: &|_| true,
        // How much was ever live is unknown, so no arena is called needless.
        arena_peak: u64::MAX,
        is_teardown: false,
    };
    let mut account = pages.divide(&layout, || blocks.iter().copied());
    account.pins.sort_unstable_by_key(|pin| pin.site);
    account
}
