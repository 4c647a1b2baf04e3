//! Lists the chunks that are free although they are marked as in use: those in fast bins and in the
//! threads' caches, which glibc calls tcaches.
//!
//! A thread's cache is itself a chunk, with a count and a list for each size. A thread-local
//! variable points to it, at an offset that is the same in every thread.

use std::collections::BTreeMap;

use super::arena::Arena;
use super::{BLOCK_OFFSET, HEADER_BYTES, MIN_CHUNK_BYTES, flag};
use crate::model::Set;
use crate::snapshot::memory::{Memory, Pages, WORD, WordCursor};

/// The bins that each have one size. Any further ones have a range of sizes.
const SMALL_BINS: usize = 64;

/// How one version of glibc lays out a thread's cache.
struct CacheLayout {
    bins: usize,
    count_bytes: usize,
    /// Whether a count is of the places that are left, and not of the chunks.
    counts_down: bool,
}

/// From glibc 2.26, from 2.30, and from 2.42.
const LAYOUTS: [CacheLayout; 3] = [
    CacheLayout {
        bins: 64,
        count_bytes: 1,
        counts_down: false,
    },
    CacheLayout {
        bins: 64,
        count_bytes: 2,
        counts_down: false,
    },
    CacheLayout {
        bins: 76,
        count_bytes: 2,
        counts_down: true,
    },
];

/// The cache of one thread.
struct ThreadCache {
    chunk: u64,
    /// The first block in each bin, or 0.
    lists: Vec<u64>,
    /// Whether it is all zeros, as any block from `calloc` is.
    is_blank: bool,
}

/// The chunks that glibc has for itself, by their addresses.
#[derive(Default)]
pub struct CachedChunks {
    pub in_fast_bins: Vec<u64>,
    /// The caches themselves are among these.
    pub in_thread_caches: Vec<u64>,
    /// The chunks at which a list could not be followed.
    pub broken: Vec<u64>,
}

fn size_of_bin(bin: usize) -> Option<u64> {
    (bin < SMALL_BINS).then_some(MIN_CHUNK_BYTES + bin as u64 * BLOCK_OFFSET)
}

/// The word that starts the block of `chunk`, if that has `size`, or any large one for `None`.
fn link_of(cursor: &mut WordCursor<'_>, chunk: u64, size: Option<u64>) -> Option<u64> {
    let is_aligned = chunk.is_multiple_of(BLOCK_OFFSET);
    let [_, head, link] = cursor.words(Some(chunk).filter(|_| is_aligned)?)?;
    let actual = Some(head & !flag::ALL);
    (actual == size || size.is_none() && actual > size_of_bin(SMALL_BINS - 1)).then_some(link)
}

impl ThreadCache {
    /// The cache in the block at `block`, if that looks like one.
    fn at(memory: &dyn Memory, block: u64) -> Option<Self> {
        let [head] = memory.words(block.checked_sub(HEADER_BYTES)?)?;
        let bytes = |layout: &CacheLayout| layout.bins * (layout.count_bytes + WORD as usize);
        let layout = LAYOUTS.iter().find(|layout| {
            let size = (bytes(layout) as u64 + HEADER_BYTES).next_multiple_of(BLOCK_OFFSET);
            // A chunk is not split if the rest would be too small for another.
            [size, size + BLOCK_OFFSET].contains(&(head & !flag::ALL))
        })?;
        let contents = memory.bytes(block, bytes(layout));
        let (counts, lists) = contents.split_at_checked(layout.bins * layout.count_bytes)?;
        let lists = lists.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        let lists = Vec::from_iter(lists);
        let counts = counts.chunks(layout.count_bytes);
        let counts = Vec::from_iter(counts.map(|count| {
            count
                .iter()
                .rfold(0, |sum, &byte| sum << 8 | u32::from(byte))
        }));
        let empty = match layout.counts_down {
            true => counts.iter().copied().max()?,
            false => 0,
        };
        let mut cursor = WordCursor::new(memory);
        let is_odd = |&bin: &usize| match lists[bin] {
            0 => counts[bin] != empty,
            first => {
                let chunk = first.wrapping_sub(BLOCK_OFFSET);
                link_of(&mut cursor, chunk, size_of_bin(bin)).is_none()
            }
        };
        // One bin may be in the middle of a change, or be corrupt.
        let odd = (0..lists.len()).filter(is_odd).count();
        let used = lists.iter().filter(|&&first| first != 0).count();
        (odd <= 1).then_some(Self {
            chunk: block - BLOCK_OFFSET,
            is_blank: used <= odd && empty == 0,
            lists,
        })
    }
}

impl CachedChunks {
    pub fn add_fast_bins(&mut self, memory: &dyn Memory, arena: &Arena) {
        for (bin, &first) in arena.fast_bins.iter().enumerate() {
            let broken = follow(memory, first, 0, size_of_bin(bin), &mut self.in_fast_bins);
            self.broken.extend(broken);
        }
    }

    /// Adds the caches of the threads with these `control_blocks`, whose variables take up to
    /// `thread_local_bytes`. `is_in_heap` tells which addresses are worth a look, and
    /// `is_first_chunk` those that start an arena.
    pub fn add_thread_caches(
        &mut self,
        memory: &dyn Memory,
        (control_blocks, thread_local_bytes): (&[u64], u64),
        is_in_heap: impl Fn(u64) -> bool,
        is_first_chunk: impl Fn(u64) -> bool,
    ) {
        let mut by_offset = BTreeMap::<u64, Vec<ThreadCache>>::new();
        for &block in control_blocks {
            let variables = block.saturating_sub(thread_local_bytes)..block;
            memory.visit(variables, Pages::Touched, |start, words| {
                let words = (start..).step_by(WORD as usize).zip(words.iter().copied());
                let pointers =
                    words.filter(|&(_, it)| it.is_multiple_of(BLOCK_OFFSET) && is_in_heap(it));
                for (at, pointer) in pointers {
                    if let Some(cache) = ThreadCache::at(memory, pointer) {
                        by_offset.entry(block - at).or_default().push(cache);
                    }
                }
            });
        }
        // A variable of the program's may point to zeros of the same size. glibc's is known by a
        // cache that has chunks, or that was the first thing that its arena gave out.
        let is_certain = |cache: &ThreadCache| !cache.is_blank || is_first_chunk(cache.chunk);
        let caches = by_offset.values().filter(|all| all.iter().any(is_certain));
        let mut seen = Set::default();
        for cache in caches.flatten().filter(|cache| seen.insert(cache.chunk)) {
            let chunks = &mut self.in_thread_caches;
            chunks.push(cache.chunk);
            for (bin, &first) in cache.lists.iter().enumerate() {
                let broken = follow(memory, first, BLOCK_OFFSET, size_of_bin(bin), chunks);
                self.broken.extend(broken);
            }
        }
    }
}

/// Adds to `chunks` those of the list from `first`, whose links point `offset` bytes into chunks.
/// Returns the chunk at which the list is broken, if it is.
///
/// From glibc 2.32 on, a link is mixed with its own address. Only the right reading of a list leads
/// to its end, so both are tried.
fn follow(
    memory: &dyn Memory,
    first: u64,
    offset: u64,
    size: Option<u64>,
    chunks: &mut Vec<u64>,
) -> Option<u64> {
    let mut cursor = WordCursor::new(memory);
    let mut longest = Vec::new();
    for is_mixed in [true, false] {
        let (mut list, mut next) = (Vec::new(), first);
        while next != 0 {
            let chunk = next.wrapping_sub(offset);
            // A double free makes a cycle. The middle of the list so far comes to lie within that.
            let is_cycle = list.get(list.len() / 2) == Some(&chunk);
            let Some(link) = link_of(&mut cursor, chunk, size).filter(|_| !is_cycle) else {
                break;
            };
            list.push(chunk);
            next = link
                ^ if is_mixed {
                    (chunk + BLOCK_OFFSET) >> 12
                } else {
                    0
                };
        }
        if next == 0 {
            chunks.append(&mut list);
            return None;
        } else if list.len() > longest.len() {
            longest = list;
        }
    }
    chunks.extend(&longest);
    Some(longest.pop().unwrap_or(first.wrapping_sub(offset)))
}
