//! Finds the structures of glibc's allocator in another process, without its symbols.
//!
//! An *arena* gives out *chunks*, which lie end to end in its *segments*: the `brk` heap for the
//! main arena, and a chain of aligned heaps for each other. A chunk starts two words before its
//! block, and the second of those has its size. So the chunks can be walked from first to last.
//!
//! ```text
//! | previous size | size, flags | block ...        | previous size | size, flags |
//! ^ chunk                       ^ what malloc gave   the block's too   bit 0: the block is in use
//! ```
//!
//! `arena` finds the arenas, and `chunks` follows a segment. The chunks in fast bins and in the
//! threads' caches are free but marked as in use, so `caches` lists them. A large block has a
//! mapping of its own and is in no list, so `mapped` searches for those. `walk` puts it all
//! together, and checks the result against the allocator's own totals.
//!
//! All that is read may be corrupt. No address or size is trusted before it has been checked.

mod arena;
mod caches;
mod chunks;
mod mapped;
#[cfg(test)]
mod tests;
mod walk;

use std::ops::Range;

pub use arena::MainArena;
pub use walk::{LiveChunk, WalkedHeap, walk};

use super::memory::{Memory, PAGE, WORD};

/// The most that one heap of a thread's arena grows to, and so also its alignment.
const MAX_HEAP_BYTES: u64 = 64 << 20;
/// The word before a block, which has the size of its chunk.
pub const HEADER_BYTES: u64 = WORD;
/// How far a block lies from the start of its chunk, which is also the alignment of both.
const BLOCK_OFFSET: u64 = 2 * WORD;
const MIN_CHUNK_BYTES: u64 = 32;

/// The low bits of a chunk's size.
mod flag {
    pub const PREVIOUS_IN_USE: u64 = 1;
    pub const MAPPED: u64 = 2;
    pub const NON_MAIN_ARENA: u64 = 4;
    pub const ALL: u64 = 7;
}

/// One heap of an arena other than the main one. glibc maps it without a call that can be hooked,
/// but it is aligned to its largest size and starts with a `heap_info`.
pub struct ArenaHeap {
    pub range: Range<u64>,
    /// The address of its arena.
    pub arena: u64,
    /// The start of the heap that the arena had before it, or 0.
    pub previous: u64,
    /// Where its last chunk ends. A heap that has shrunk is still accessible beyond that.
    end: u64,
}

impl ArenaHeap {
    /// The addresses in `mapping` at which a heap could start.
    pub fn starts_in(mapping: &Range<u64>) -> impl Iterator<Item = u64> + use<> {
        (mapping.start.next_multiple_of(MAX_HEAP_BYTES)..mapping.end)
            .step_by(MAX_HEAP_BYTES as usize)
    }

    pub fn at(memory: &dyn Memory, start: u64) -> Option<Self> {
        let [arena, previous, size, accessible] = memory.words(start)?;
        // An arena lies just after the `heap_info` of its first heap.
        let is_heap = (32..=64).contains(&(arena % MAX_HEAP_BYTES))
            && previous.is_multiple_of(MAX_HEAP_BYTES)
            && (size | accessible).is_multiple_of(PAGE)
            && (1..=accessible).contains(&size)
            && accessible <= MAX_HEAP_BYTES;
        is_heap.then(|| Self {
            range: start..start + accessible,
            arena,
            previous,
            end: start + size,
        })
    }
}

/// Whether glibc gave a block a mapping of its own, going by its address and its usable size.
#[inline]
pub fn is_mapped_chunk(address: u64, usable: u64) -> bool {
    address % PAGE == 2 * WORD && usable % PAGE == PAGE - 2 * WORD
}

/// Whether a block that is known to be glibc's has a mapping of its own, which it need not start if
/// it is aligned. A block in an arena ends a word past a multiple of 16.
pub fn ends_mapping(address: u64, usable: u64) -> bool {
    usable > 0 && address.wrapping_add(usable).is_multiple_of(PAGE)
}

/// The free chunks in the cache of the thread that first used the arena whose memory begins at
/// `start`. That cache is the arena's first chunk. To the rest of the allocator, its chunks are in
/// use.
pub fn cached_chunks(memory: &dyn Memory, start: u64) -> Vec<Range<u64>> {
    const BINS: usize = 64;
    /// The size of the cache's own chunk, from glibc 2.30 to 2.41: a count and a list for each bin.
    const CACHE_BYTES: u64 = 16 + BINS as u64 * 10;
    /// A bin holds 7 chunks, unless a tunable says otherwise.
    const MAX_CHUNKS: usize = 16;
    let size_in = |header: u64| header & !0xf;
    let lists = memory
        .words::<{ PAGE as usize / 8 }>(start)
        .and_then(|page| {
            let mut headers = page.iter().enumerate().skip(1).step_by(2);
            let (at, _) = headers.find(|&(_, &word)| size_in(word) == CACHE_BYTES)?;
            page.get(at + 1 + BINS / 4..)?
                .first_chunk::<BINS>()
                .copied()
        });
    let mut chunks = Vec::new();
    for (size, mut block) in (32..).step_by(16).zip(lists.into_iter().flatten()) {
        for _ in 0..MAX_CHUNKS {
            let words = block
                .checked_sub(HEADER_BYTES)
                .and_then(|header| memory.words(header));
            let Some([_, link]) = words.filter(|&[header, _]| size_in(header) == size) else {
                break;
            };
            chunks.push(block - HEADER_BYTES..block - HEADER_BYTES + size);
            // From glibc 2.32 on, a link is mixed with its own address. Only one reading is
            // aligned.
            let unmixed = link ^ block >> 12;
            block = if unmixed.is_multiple_of(16) {
                unmixed
            } else {
                link
            };
        }
    }
    chunks
}
