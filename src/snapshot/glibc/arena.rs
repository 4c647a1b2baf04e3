//! Finds the main arena among a binary's variables by its shape, and the other arenas through it.
//!
//! An arena is a `malloc_state`. What comes before its top chunk differs between versions, and the
//! rest has been the same since glibc 2.23, which added `attached_threads`:
//!
//! ```text
//! lock, flags | fast bins | top | last remainder | 127 bins | bitmap | next | next free | ...
//! ... attached threads | system memory | the most system memory
//! ```

use std::ops::Range;

use super::{BLOCK_OFFSET, MAX_HEAP_BYTES, flag};
use crate::model::Set;
use crate::snapshot::areas::overlap;
use crate::snapshot::memory::{Memory, PAGE, Pages, WORD};
use crate::snapshot::process::{LoadedImage, ProcessMapping};

/// The offset of `top`: from glibc 2.27, before that, and from 2.43, which has no fast bins.
const TOP_OFFSETS: [u64; 3] = [96, 88, 8];
const FAST_BINS: usize = 10;
/// The indices of some fields, in words from `top`. A bin is two words.
const BINS: Range<usize> = 2..256;
const NEXT: usize = 258;
const WORDS_FROM_TOP: usize = NEXT + 5;
/// glibc makes eight arenas for each CPU, unless it is told otherwise.
const MAX_ARENAS: usize = 1 << 16;

/// Where a main arena is. A process has one for each copy of glibc in it.
#[derive(Debug, Clone)]
pub struct MainArena {
    pub address: u64,
    top_offset: u64,
    /// The variables around it, among which are the allocator's totals.
    variables: Range<u64>,
}

/// One arena as it is at one moment.
pub struct Arena {
    pub address: u64,
    pub is_locked: bool,
    /// Whether all its memory has come from `brk`. It is never so for any but a main arena.
    pub is_contiguous: bool,
    /// The first chunk in each fast bin, from the smallest size up.
    pub fast_bins: Vec<u64>,
    /// The last chunk, which is free.
    pub top: u64,
    /// The size of its segments. It is 0 until the arena is first used.
    pub system_bytes: u64,
    /// The sums of where its bins lead, less those of where they are: forwards, and backwards.
    pub bin_sums: [u64; 2],
    /// Where the structure ends.
    pub end: u64,
    next: u64,
}

/// What glibc has counted of the blocks with mappings of their own, and where its heap starts.
#[derive(Clone, Copy)]
pub struct AllocatorTotals {
    pub mapped_count: u64,
    pub mapped_bytes: u64,
    pub heap_start: u64,
}

impl Arena {
    fn read(memory: &dyn Memory, address: u64, top_offset: u64) -> Option<Self> {
        const NON_CONTIGUOUS: u64 = 2 << 32;
        let head: [u64; FAST_BINS + 2] = memory.words(address)?;
        let top_at = address + top_offset;
        let words: [u64; WORDS_FROM_TOP] = memory.words(top_at)?;
        let mut bin_sums = [0u64; 2];
        // A bin is taken for a chunk, whose links are its third and fourth words.
        let bins = (top_at..).step_by(2 * WORD as usize);
        for (bin, links) in bins.zip(words[BINS].as_chunks::<2>().0) {
            for (sum, link) in bin_sums.iter_mut().zip(links) {
                *sum = sum.wrapping_add(link.wrapping_sub(bin));
            }
        }
        let is_set_up = words[BINS.end - 1] == top_at + (BINS.end as u64 - 4) * WORD;
        if !is_set_up && words[..NEXT].iter().any(|&word| word != 0) {
            return None;
        }
        let fast_bins = head[..(top_offset / WORD) as usize].last_chunk::<FAST_BINS>();
        // No arena with any memory has as little as this, nor as many threads.
        let has_thread_count = top_offset != 88 || words[NEXT + 2] < 4 * PAGE;
        let system_at = NEXT + 2 + usize::from(has_thread_count);
        Some(Self {
            address,
            is_locked: head[0] as u32 != 0,
            is_contiguous: head[0] & NON_CONTIGUOUS == 0,
            fast_bins: fast_bins.map_or(Vec::new(), Vec::from),
            top: words[0],
            system_bytes: words[system_at],
            bin_sums: if is_set_up { bin_sums } else { [0; 2] },
            end: top_at + (system_at as u64 + 2) * WORD,
            next: words[NEXT],
        })
    }

    /// Where its top chunk ends.
    pub fn top_end(&self, memory: &dyn Memory) -> Option<u64> {
        let [_, size] = memory.words(self.top)?;
        self.top.checked_add(size & !flag::ALL)
    }
}

impl MainArena {
    /// Searches the initialised variables of `images`. The process need not stand still.
    pub fn find_all<'a>(
        memory: &dyn Memory,
        mappings: &[ProcessMapping],
        images: impl Iterator<Item = &'a LoadedImage>,
    ) -> Vec<Self> {
        let is_data = |one: &&ProcessMapping| one.is_writable() && !one.is_anonymous();
        let mut found = Vec::new();
        for image in images {
            let first = mappings.partition_point(|one| one.range.end <= image.range.start);
            let within = mappings[first..]
                .iter()
                .take_while(|one| one.range.start < image.range.end);
            for mapping in within.filter(is_data) {
                let variables = overlap(&mapping.range, &image.range);
                let tops = Self::candidates(memory, variables.clone());
                let arenas = tops.into_iter().filter_map(|top_at| {
                    let layouts = TOP_OFFSETS.into_iter().map(|top_offset| Self {
                        address: top_at.wrapping_sub(top_offset),
                        top_offset,
                        variables: variables.clone(),
                    });
                    layouts.into_iter().find(|one| one.arenas(memory).is_some())
                });
                found.extend(arenas);
            }
        }
        found.sort_by_key(|arena| arena.address);
        found.dedup_by_key(|arena| arena.address);
        found
    }

    /// The addresses that may be that of an arena's `top`. Its `next` leads back to it while it is
    /// the only one. Its last bin is never used, and so has two links to itself.
    fn candidates(memory: &dyn Memory, variables: Range<u64>) -> Vec<u64> {
        const MAX_CANDIDATES: usize = 1 << 12;
        const LAST_LINK: u64 = (BINS.end as u64 - 1) * WORD;
        const NEXT_AT: u64 = NEXT as u64 * WORD;
        let mut tops = Vec::new();
        memory.visit(variables, Pages::Written, |start, words| {
            for (at, &word) in (start..).step_by(WORD as usize).zip(words) {
                let back = at.wrapping_sub(word);
                if back == BLOCK_OFFSET + WORD {
                    tops.push(at.wrapping_sub(LAST_LINK));
                } else if TOP_OFFSETS.contains(&back.wrapping_sub(NEXT_AT)) {
                    tops.push(at.wrapping_sub(NEXT_AT));
                }
            }
        });
        tops.truncate(MAX_CANDIDATES);
        tops
    }

    /// The main arena and then the others, unless their ring is broken.
    pub fn arenas(&self, memory: &dyn Memory) -> Option<Vec<Arena>> {
        let mut arenas = vec![Arena::read(memory, self.address, self.top_offset)?];
        let mut seen = Set::default();
        loop {
            let next = arenas[arenas.len() - 1].next;
            if next == self.address {
                return Some(arenas);
            }
            let follows_heap_header = (32..=64).contains(&(next % MAX_HEAP_BYTES));
            if !follows_heap_header || !seen.insert(next) || seen.len() > MAX_ARENAS {
                return None;
            }
            arenas.push(Arena::read(memory, next, self.top_offset)?);
        }
    }

    /// Whether a thread holds the lock of any of its arenas.
    pub fn is_locked(&self, memory: &dyn Memory) -> bool {
        let arenas = self.arenas(memory);
        arenas.is_none_or(|all| all.iter().any(|arena| arena.is_locked))
    }

    /// Finds the end of `malloc_par`, whose last field here passes `is_heap_start`. That is 0
    /// until the arena is first used. Four `int`s and three words describe the mapped chunks:
    ///
    /// ```text
    /// count, its limit, its maximum, a flag | bytes | their maximum | (0 before 2.24) | sbrk_base
    /// ```
    pub fn totals(
        &self,
        memory: &dyn Memory,
        mut is_heap_start: impl FnMut(u64) -> bool,
    ) -> Option<AllocatorTotals> {
        /// The two are neighbours in one source file, and so in the binary.
        const MAX_DISTANCE: u64 = 2 * PAGE;
        let near = self.address.saturating_sub(MAX_DISTANCE)..self.address + MAX_DISTANCE;
        let mut words = Vec::new();
        memory.visit(overlap(&near, &self.variables), Pages::All, |_, more| {
            words.extend_from_slice(more);
        });
        let readings = words.array_windows().flat_map(|words: &[u64; 7]| {
            let ints: [u32; 6] = bytemuck::cast([words[0], words[1], words[2]]);
            let sizes = [words[3], words[4], words[5], words[6]];
            // From glibc 2.35 on, another `int` comes first, and padding last.
            [1, 2].map(|first| AllocatorTotals::parse(*ints[first..].first_chunk()?, sizes))
        });
        readings.flatten().find(|it| is_heap_start(it.heap_start))
    }
}

impl AllocatorTotals {
    fn parse(
        [count, limit, most_count, is_fixed]: [u32; 4],
        [bytes, most_bytes, third, fourth]: [u64; 4],
    ) -> Option<Self> {
        const DEFAULT_LIMIT: u32 = 1 << 16;
        let start = match third {
            0 if fourth >= PAGE => fourth,
            // So few values are known then that the limit must be the usual one.
            0 if limit != DEFAULT_LIMIT => return None,
            start => start,
        };
        let is_plausible = (1..1 << 31).contains(&limit)
            && is_fixed <= 1
            && count <= most_count
            && bytes <= most_bytes
            && (count == 0) == (bytes == 0)
            && (bytes | most_bytes).is_multiple_of(PAGE);
        is_plausible.then_some(Self {
            mapped_count: count.into(),
            mapped_bytes: bytes,
            heap_start: start.checked_next_multiple_of(BLOCK_OFFSET)?,
        })
    }
}
