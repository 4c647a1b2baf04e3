//! Divides the resident anonymous memory of a process, page by page, from outside it.
//!
//! The process need not stand still, so there are two steps.
//!
//! 1. [`ResidentPages::read`] asks the kernel which pages are resident, and finds the stacks and
//!    glibc's arenas among them.
//! 2. Once the heap's log has reached that moment, [`ResidentPages::divide`] lays the live blocks
//!    over the pages. What they leave of an allocator's pages is free.
//!
//! No free list is walked, so this works with any allocator. Where glibc's heap has been walked,
//! [`ResidentPages::apply_walk`] makes use of that.

mod divide;
mod pages;

use std::ops::Range;

pub use divide::HeapLayout;
use pages::{PageOwner, PageTable};

use super::areas::stacks_ending;
use super::glibc::{self, ArenaHeap, WalkedHeap};
use super::memory::{Memory, PAGE, Pages};
use super::process::{LoadedImage, ProcessMapping};
use crate::model::Set;

/// The pages that one process had in memory at one moment.
#[derive(Default)]
pub struct ResidentPages {
    table: PageTable,
    /// In order of address.
    heaps: Vec<GlibcHeap>,
    /// The starts of the heaps whose arenas have newer ones.
    superseded: Set<u64>,
    /// The memory in those heaps that glibc uses itself, or has in a thread's cache.
    cached: Vec<Range<u64>>,
}

/// Memory that one of glibc's arenas gives out, and that can shrink only from its end.
struct GlibcHeap {
    range: Range<u64>,
    /// The address of its arena, or 0 for the main one.
    arena: u64,
}

impl ResidentPages {
    /// Reads which pages of `mappings` are resident. With `skips_shared`, it leaves out those
    /// that another process has too.
    pub fn read(
        memory: &dyn Memory,
        mappings: &[ProcessMapping],
        skips_shared: bool,
        images: &[LoadedImage],
    ) -> Self {
        let mut pages = Self::default();
        let mappings_with_pages = || mappings.iter().filter(|one| may_have_anonymous_pages(one));
        let wanted = match skips_shared {
            true => Pages::Exclusive,
            false => Pages::Anonymous,
        };
        for mapping in mappings_with_pages() {
            let owner = match mapping.path.as_str() {
                "[heap]" => PageOwner::Arena,
                "[stack]" => PageOwner::Stack,
                path if path.starts_with('/') => PageOwner::Variables,
                _ => PageOwner::Unclaimed,
            };
            for run in memory.runs(mapping.range.clone(), wanted) {
                pages.table.add(run, owner);
            }
        }
        for image in images {
            pages.table.claim(image.range.clone(), PageOwner::Variables);
        }
        for mapping in mappings_with_pages().filter(|mapping| !mapping.path.starts_with('/')) {
            pages.find_heaps(memory, mapping);
            let is_unclaimed = |page| pages.table.owner_at(page) == PageOwner::Unclaimed;
            for (_, stack) in stacks_ending(memory, mapping, is_unclaimed) {
                pages.table.claim(stack, PageOwner::Stack);
            }
        }
        pages
    }

    /// Replaces the guesses at glibc's memory by what a walk found. All other memory that has no
    /// owner is then the program's own, or another allocator's.
    pub fn apply_walk(&mut self, walked: &WalkedHeap) {
        self.table.each(0..u64::MAX, |_, page| {
            if matches!(page.owner, PageOwner::Arena | PageOwner::Unclaimed) {
                page.owner = PageOwner::Program;
            }
        });
        self.heaps.clear();
        for segment in &walked.segments {
            let (range, arena) = (segment.range.clone(), segment.arena);
            self.table.claim(range.clone(), PageOwner::Arena);
            self.heaps.push(GlibcHeap { range, arena });
        }
        for range in &walked.mapped {
            self.table.claim(range.clone(), PageOwner::MappedChunk);
        }
        for range in &walked.skipped {
            self.table.claim(range.clone(), PageOwner::Unwalked);
        }
        self.cached.clone_from(&walked.cached);
    }

    fn find_heaps(&mut self, memory: &dyn Memory, mapping: &ProcessMapping) {
        if mapping.path == "[heap]" {
            match self.heaps.last_mut().filter(|heap| heap.arena == 0) {
                // A fork's `brk` heap grows in a mapping of its own.
                Some(main) => main.range.end = mapping.range.end,
                None => self.add_heap(memory, mapping.range.clone(), 0),
            }
            return;
        }
        for start in ArenaHeap::starts_in(&mapping.range) {
            // Reading a page that is not there would change the process. A fork's may be shared.
            let is_there = !memory
                .runs(start..start + PAGE, Pages::Anonymous)
                .is_empty();
            if let Some(heap) = is_there.then(|| ArenaHeap::at(memory, start)).flatten() {
                self.table.claim(heap.range.clone(), PageOwner::Arena);
                self.add_heap(memory, heap.range, heap.arena);
                self.superseded.insert(heap.previous);
            }
        }
    }

    fn add_heap(&mut self, memory: &dyn Memory, range: Range<u64>, arena: u64) {
        if arena == 0 || range.contains(&arena) {
            // The arena itself and its first thread's cache are in the first page.
            self.cached.push(range.start..range.start + PAGE);
            self.cached
                .extend(glibc::cached_chunks(memory, range.start));
        }
        self.heaps.push(GlibcHeap { range, arena });
    }
}

/// Whether the program may have written to `mapping` without writing to a file. Large mappings that
/// are not writable are reservations or data files, and would take long to look through.
fn may_have_anonymous_pages(mapping: &ProcessMapping) -> bool {
    const MAX_READ_ONLY_BYTES: u64 = 16 << 20;
    let is_small = mapping.range.end - mapping.range.start <= MAX_READ_ONLY_BYTES;
    let is_private = mapping.permissions.ends_with('p') && !mapping.path.starts_with("[v");
    is_private && !mapping.is_recorders && (is_small || mapping.permissions.contains('w'))
}
