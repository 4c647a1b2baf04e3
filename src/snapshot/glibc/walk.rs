//! Walks all of glibc's heap in order of address, and checks what it finds against the allocator's
//! own records.

use std::ops::Range;

use rangemap::RangeSet;

use super::arena::{AllocatorTotals, Arena, MainArena};
use super::caches::CachedChunks;
use super::chunks::{Chunk, ChunkReader, Step};
use super::mapped::{self, MappedChunk, PageSearch, count_and_bytes};
use super::{ArenaHeap, BLOCK_OFFSET, HEADER_BYTES, MAX_HEAP_BYTES};
use crate::diagnostics::HeapFault;
use crate::model::Set;
use crate::snapshot::areas::stacks_ending;
use crate::snapshot::memory::{Memory, PAGE, Pages};
use crate::snapshot::process::{ProcessMapping, StoppedProcess};

/// How many false starts the searches for further chunks may have, in all.
const SEARCH_BUDGET: u64 = 1 << 20;

/// A block that the program has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LiveChunk {
    pub start: u64,
    pub usable: u64,
    /// In a C++ object with virtual functions, this leads to its vtable.
    pub first_word: u64,
}

/// Memory in which chunks lie end to end.
pub struct Segment {
    pub range: Range<u64>,
    /// The address of its arena, or 0 for a main one.
    pub arena: u64,
}

/// Where glibc's memory is.
#[derive(Default)]
pub struct WalkedHeap {
    pub segments: Vec<Segment>,
    /// The mappings that each hold one block.
    pub mapped: Vec<Range<u64>>,
    /// The main arenas.
    pub variables: Vec<Range<u64>>,
    /// The other arenas, the threads' caches and the chunks in those.
    pub cached: Vec<Range<u64>>,
    /// The parts of segments whose chunks could not be followed.
    pub skipped: Vec<Range<u64>>,
    /// The first thing that was found to be wrong, and its address.
    pub fault: Option<(HeapFault, u64)>,
}

/// Memory that may have segments.
struct Region {
    /// From its first chunk to an address that none goes beyond.
    range: Range<u64>,
    kind: RegionKind,
}

enum RegionKind {
    /// From `brk`, or with `is_whole` false from either that or `mmap`. The program may have taken
    /// memory of its own between the segments.
    Main {
        is_whole: bool,
    },
    /// One segment that a main arena may have got from `mmap`.
    Candidate,
    /// A heap of an arena other than a main one.
    Heap,
    Mapped(MappedChunk),
}

struct Walker<'a> {
    memory: &'a dyn Memory,
    /// The private memory that has no file, with neighbouring mappings joined.
    anonymous: RangeSet<u64>,
    heap: WalkedHeap,
    /// The addresses of the arenas' top chunks, in order.
    tops: Vec<u64>,
    /// The free chunks that are marked as in use and that the walk has yet to come to, from the
    /// highest address down. Each says whether it is a thread's.
    cached: Vec<(u64, bool)>,
    /// Every free chunk is in a bin, whose links make a ring. So the links of all chunks and bins
    /// add up to their addresses, and these differences come to 0.
    link_sums: [u64; 2],
    /// Whether a main arena has memory from `mmap`, which only a search can find.
    has_scattered_segments: bool,
    budget: u64,
}

/// Calls `visit` with each live block, in order of address. The threads' variables take up to
/// `thread_local_bytes`.
pub fn walk(
    process: &StoppedProcess<'_>,
    main_arenas: &[MainArena],
    thread_local_bytes: u64,
    mut visit: impl FnMut(LiveChunk),
) -> WalkedHeap {
    let memory = process.memory;
    let anonymous = || process.mappings.iter().filter(|one| one.is_anonymous());
    let mut walker = Walker {
        memory,
        anonymous: anonymous().map(|mapping| mapping.range.clone()).collect(),
        heap: WalkedHeap::default(),
        tops: Vec::new(),
        cached: Vec::new(),
        link_sums: [0; 2],
        has_scattered_segments: false,
        budget: SEARCH_BUDGET,
    };
    let (mut regions, mut cached) = (Vec::new(), CachedChunks::default());
    let (mut totals, mut main_bytes) = (Vec::new(), 0u64);
    for main in main_arenas {
        let Some(arenas) = main.arenas(memory) else {
            walker.note(HeapFault::Arena, main.address);
            continue;
        };
        walker.heap.variables.push(main.address..arenas[0].end);
        main_bytes = main_bytes.saturating_add(arenas[0].system_bytes);
        totals.push(walker.add_main_regions(main, &arenas[0], &mut regions));
        for arena in &arenas[1..] {
            walker.add_heaps(arena, &mut regions);
        }
        for arena in arenas.iter().filter(|arena| arena.system_bytes > 0) {
            walker.tops.push(arena.top);
            walker.add_links(arena.bin_sums);
            cached.add_fast_bins(memory, arena);
        }
    }
    if main_arenas.is_empty() {
        return walker.heap;
    }
    walker.tops.sort_unstable();
    let first_chunks: Set<u64> = regions.iter().map(|one| one.range.start).collect();
    // A fork has the caches of its parent's other threads too, whose stacks are still there.
    let is_written = |page| !memory.runs(page..page + PAGE, Pages::Written).is_empty();
    let stacks = anonymous().flat_map(|mapping| stacks_ending(memory, mapping, is_written));
    let mut control_blocks = Vec::from_iter(stacks.map(|(block, _)| block));
    control_blocks.extend(process.threads.iter().map(|thread| thread.control_block));
    control_blocks.sort_unstable();
    control_blocks.dedup();
    cached.add_thread_caches(
        memory,
        (&control_blocks, thread_local_bytes),
        |address| walker.anonymous.contains(&address),
        |chunk| first_chunks.contains(&chunk),
    );
    walker.expect_cached(cached);

    let counted = totals
        .into_iter()
        .try_fold([0u64; 2], |[count, bytes], one| {
            let one = one?;
            Some([
                count + one.mapped_count,
                bytes.saturating_add(one.mapped_bytes),
            ])
        });
    walker.add_mappings(process.mappings, counted, &mut regions);
    regions.sort_by_key(|region| region.range.start);
    let (mut end, mut found_bytes) = (0, 0);
    let is_mapped = |one: &&Region| matches!(one.kind, RegionKind::Mapped(_));
    let mapped = Vec::from_iter(regions.iter().filter(is_mapped).map(|one| one.range.start));
    for region in &regions {
        if region.range.start >= end {
            let next_known = mapped.get(mapped.partition_point(|&at| at <= region.range.start));
            end = walker.walk_region(region, next_known.copied().unwrap_or(u64::MAX), &mut visit);
            if matches!(region.kind, RegionKind::Main { .. } | RegionKind::Candidate) {
                found_bytes += end - region.range.start;
            }
        } else if matches!(region.kind, RegionKind::Heap) {
            walker.note(HeapFault::Arena, region.range.start);
        }
    }
    let first = main_arenas[0].address;
    // A segment from `brk` may start with some bytes for alignment.
    if found_bytes + PAGE < main_bytes {
        walker.note(HeapFault::Arena, first);
    }
    if let Some(&(chunk, _)) = walker.cached.last() {
        walker.note(HeapFault::FreeList, chunk);
    } else if walker.link_sums != [0; 2] {
        walker.note(HeapFault::Bins, first);
    }
    if counted.is_some_and(|counted| counted != count_and_bytes(walker.heap.mapped.iter())) {
        walker.note(HeapFault::MappedChunks, first);
    }
    walker.heap
}

impl Walker<'_> {
    fn note(&mut self, fault: HeapFault, address: u64) {
        self.heap.fault.get_or_insert((fault, address));
    }

    fn add_links(&mut self, differences: [u64; 2]) {
        for (sum, difference) in self.link_sums.iter_mut().zip(differences) {
            *sum = sum.wrapping_add(difference);
        }
    }

    /// Adds the memory that a main arena has from `brk`, and returns glibc's totals if it finds
    /// them.
    fn add_main_regions(
        &mut self,
        main: &MainArena,
        arena: &Arena,
        regions: &mut Vec<Region>,
    ) -> Option<AllocatorTotals> {
        let memory = self.memory;
        if arena.system_bytes == 0 {
            return main.totals(memory, |start| start == 0);
        }
        let end = arena.top_end(memory).filter(|_| arena.is_contiguous);
        let whole = end.and_then(|end| {
            let start = end.checked_sub(arena.system_bytes)?;
            let mapped = self.anonymous.get(&end.checked_sub(1)?)?;
            // In a static program, the heap may begin in the last page of the variables.
            let is_mapped = start.saturating_add(PAGE) > mapped.start;
            is_mapped.then(|| start.next_multiple_of(BLOCK_OFFSET)..end)
        });
        if let Some(range) = whole {
            let totals = main.totals(memory, |start| start == range.start);
            let kind = RegionKind::Main { is_whole: true };
            regions.push(Region { range, kind });
            return totals;
        }
        self.has_scattered_segments = true;
        let limit = |start: u64| {
            Some(
                self.anonymous
                    .get(&start.checked_next_multiple_of(PAGE)?)?
                    .end,
            )
        };
        let totals = main.totals(memory, |start| limit(start).is_some())?;
        let kind = RegionKind::Main { is_whole: false };
        let range = totals.heap_start..limit(totals.heap_start)?;
        regions.push(Region { range, kind });
        Some(totals)
    }

    /// Adds the heaps of an arena other than a main one, from the newest back to the first.
    fn add_heaps(&mut self, arena: &Arena, regions: &mut Vec<Region>) {
        let header_bytes = arena.address % MAX_HEAP_BYTES;
        let (mut start, mut bytes) = (arena.top - arena.top % MAX_HEAP_BYTES, 0);
        let mut seen = Set::default();
        while seen.insert(start)
            && let Some(heap) =
                ArenaHeap::at(self.memory, start).filter(|it| it.arena == arena.address)
        {
            let first = match heap.range.contains(&arena.address) {
                true => arena.end,
                false => start + header_bytes,
            };
            let range = first.next_multiple_of(BLOCK_OFFSET)..heap.end;
            self.heap.cached.push(start..range.start);
            self.heap.segments.push(Segment {
                range: heap.range,
                arena: arena.address,
            });
            regions.push(Region {
                range,
                kind: RegionKind::Heap,
            });
            (start, bytes) = (heap.previous, bytes + (heap.end - start));
        }
        if start != 0 || bytes != arena.system_bytes {
            self.note(HeapFault::Arena, arena.address);
        }
    }

    fn expect_cached(&mut self, chunks: CachedChunks) {
        let of_threads = chunks.in_thread_caches.into_iter().map(|at| (at, true));
        self.cached = chunks
            .in_fast_bins
            .into_iter()
            .map(|at| (at, false))
            .collect();
        self.cached.extend(of_threads);
        self.cached.sort_unstable_by(|a, b| b.cmp(a));
        let twice = self.cached.windows(2).find(|pair| pair[0].0 == pair[1].0);
        if let Some(chunk) = chunks
            .broken
            .first()
            .copied()
            .or(twice.map(|pair| pair[0].0))
        {
            self.note(HeapFault::FreeList, chunk);
        }
        self.cached.dedup_by_key(|(at, _)| *at);
    }

    /// Adds what glibc has mapped outside the known `regions`. Every page is looked at only if a
    /// quicker search does not find the number and the bytes of chunks that glibc has `counted`.
    fn add_mappings(
        &mut self,
        mappings: &[ProcessMapping],
        counted: Option<[u64; 2]>,
        regions: &mut Vec<Region>,
    ) {
        let mut rest = self.anonymous.clone();
        let has_scattered_segments = self.has_scattered_segments;
        for Region { range, kind } in regions.iter().filter(|one| !one.range.is_empty()) {
            match kind {
                RegionKind::Main { is_whole: false } => {}
                _ => rest.remove(range.start / PAGE * PAGE..range.end.next_multiple_of(PAGE)),
            }
        }
        let at_start = |range| mapped::at_start(self.memory, range);
        let mut chunks = Vec::from_iter(rest.iter().flat_map(at_start));
        let found = count_and_bytes(chunks.iter().map(|chunk| &chunk.mapping));
        if has_scattered_segments || counted != Some(found) {
            chunks.clear();
            for range in rest.iter() {
                let search = PageSearch::of(self.memory, range);
                chunks.extend(search.chunks);
                let starts = search.segment_starts.into_iter();
                regions.extend(
                    starts
                        .filter(|_| has_scattered_segments)
                        .map(|start| Region {
                            range: start..range.end,
                            kind: RegionKind::Candidate,
                        }),
                );
            }
        }
        let found = count_and_bytes(chunks.iter().map(|chunk| &chunk.mapping));
        if let Some(counted) = counted.filter(|counted| counted[0] < found[0]) {
            let known = mappings.iter().map(|one| &one.range).chain(rest.iter());
            let edges = known.flat_map(|range| [range.start, range.end]).collect();
            mapped::drop_lookalikes(&mut chunks, &edges, counted);
        }
        regions.extend(chunks.into_iter().map(|chunk| Region {
            range: chunk.mapping.clone(),
            kind: RegionKind::Mapped(chunk),
        }));
    }

    /// Visits the blocks in `region`, and returns where glibc's memory in it ends. The first
    /// chunk with a mapping of its own beyond its start is at `next_known`.
    fn walk_region(
        &mut self,
        region: &Region,
        next_known: u64,
        visit: &mut impl FnMut(LiveChunk),
    ) -> u64 {
        let Range { start, end: limit } = region.range;
        let (is_main, may_have_gaps) = match &region.kind {
            RegionKind::Mapped(chunk) => {
                visit(LiveChunk {
                    start: chunk.block.start,
                    usable: chunk.block.end - chunk.block.start,
                    first_word: self
                        .memory
                        .words(chunk.block.start)
                        .map_or(0, |[word]| word),
                });
                self.heap.mapped.push(chunk.mapping.clone());
                return limit;
            }
            RegionKind::Main { .. } => (true, true),
            RegionKind::Candidate => (true, false),
            RegionKind::Heap => (false, false),
        };
        let first_top = self.tops.partition_point(|&top| top < start);
        let tops = self.tops[first_top..]
            .iter()
            .take_while(|&&top| top < limit);
        let tops = Vec::from_iter(tops.copied());
        let mut reader = ChunkReader::new(self.memory, limit, &tops, is_main);
        if matches!(region.kind, RegionKind::Candidate) && !reader.starts_run(start) {
            return start;
        }
        let (mut segment_start, mut at) = (start, start);
        loop {
            let (end, next) = match reader.step(at) {
                Step::Chunk(chunk) => {
                    self.take(&chunk, visit);
                    at += chunk.size;
                    continue;
                }
                // What follows a fence is the program's own, from `sbrk`. If the arena has memory
                // from `mmap` too, the next segment is looked for only up to other known memory.
                Step::End(end) if is_main && !tops.contains(&at) && may_have_gaps => (
                    end,
                    reader.find_run(end..next_known, true, &mut self.budget),
                ),
                Step::End(end) => (end, None),
                Step::Damage => {
                    self.note(HeapFault::Chunk, at);
                    let next = reader.find_run(at + BLOCK_OFFSET..limit, false, &mut self.budget);
                    self.heap.skipped.push(at..next.unwrap_or(limit).max(at));
                    match next {
                        Some(next) => {
                            at = next;
                            continue;
                        }
                        None => (limit, None),
                    }
                }
            };
            if is_main {
                let range = segment_start..end;
                self.heap.segments.push(Segment { range, arena: 0 });
            }
            match next {
                Some(next) => (segment_start, at) = (next, next),
                None => return end.max(start),
            }
        }
    }

    #[inline]
    fn take(&mut self, chunk: &Chunk, visit: &mut impl FnMut(LiveChunk)) {
        if !chunk.is_marked_in_use {
            return self.add_links(chunk.words.map(|link| link.wrapping_sub(chunk.address)));
        }
        while let Some((address, is_threads)) = self.cached.pop_if(|(at, _)| *at <= chunk.address) {
            if address == chunk.address {
                let bytes = address + HEADER_BYTES..address + HEADER_BYTES + chunk.size;
                return self.heap.cached.extend(is_threads.then_some(bytes));
            }
            self.note(HeapFault::FreeList, address);
        }
        visit(LiveChunk {
            start: chunk.address + BLOCK_OFFSET,
            usable: chunk.size - HEADER_BYTES,
            first_word: chunk.words[0],
        });
    }
}
