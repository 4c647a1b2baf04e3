//! Follows the chunks of one segment by their sizes.

use std::ops::Range;

use super::{BLOCK_OFFSET, MIN_CHUNK_BYTES, flag};
use crate::snapshot::memory::{Memory, PAGE, Pages, WordCursor};

/// A chunk in a segment.
#[derive(Clone, Copy)]
pub struct Chunk {
    pub address: u64,
    pub size: u64,
    /// It is true of the chunks in fast bins and caches too.
    pub is_marked_in_use: bool,
    /// The first two words of its block. In a free chunk, they are the links of its bin.
    pub words: [u64; 2],
}

/// What lies where a chunk should.
pub enum Step {
    Chunk(Chunk),
    /// The top chunk, or the fence that glibc leaves when it moves on to other memory. The segment
    /// ends at this address.
    End(u64),
    Damage,
}

/// Reads the chunks of one arena that lie below `limit`.
pub struct ChunkReader<'a> {
    memory: &'a dyn Memory,
    cursor: WordCursor<'a>,
    limit: u64,
    /// The addresses of the top chunks that it may come to.
    tops: &'a [u64],
    /// The flag that a chunk in use has.
    arena_flag: u64,
}

impl<'a> ChunkReader<'a> {
    pub fn new(memory: &'a dyn Memory, limit: u64, tops: &'a [u64], is_main: bool) -> Self {
        Self {
            memory,
            cursor: WordCursor::new(memory),
            limit,
            tops,
            arena_flag: if is_main { 0 } else { flag::NON_MAIN_ARENA },
        }
    }

    #[inline]
    pub fn step(&mut self, address: u64) -> Step {
        self.try_step(address).unwrap_or(Step::Damage)
    }

    #[inline]
    fn try_step(&mut self, address: u64) -> Option<Step> {
        let [_, head, first, second] = self.cursor.words(address)?;
        let size = head & !flag::ALL;
        let next = address.checked_add(size).filter(|&end| end <= self.limit)?;
        if head & flag::MAPPED != 0 || size == 0 {
            return None;
        } else if self.tops.contains(&address) {
            return Some(Step::End(next));
        } else if !size.is_multiple_of(BLOCK_OFFSET) {
            return None;
        }
        let [previous_size, next_head] = self.cursor.words(next)?;
        let is_main = self.arena_flag == 0;
        if !is_main && next + BLOCK_OFFSET == self.limit {
            return (next_head == flag::PREVIOUS_IN_USE).then_some(Step::End(self.limit));
        } else if size < MIN_CHUNK_BYTES {
            // The main arena's fence is two or three headers without blocks, at the end of a page.
            let end = (next + BLOCK_OFFSET).next_multiple_of(PAGE);
            let is_fence =
                next_head == BLOCK_OFFSET | flag::PREVIOUS_IN_USE && end - next <= 2 * BLOCK_OFFSET;
            return (is_main && is_fence).then_some(Step::End(end));
        }
        let is_marked_in_use = next_head & flag::PREVIOUS_IN_USE != 0;
        let is_sound = match is_marked_in_use {
            true => head & flag::NON_MAIN_ARENA == self.arena_flag,
            false => previous_size == size,
        };
        is_sound.then_some(Step::Chunk(Chunk {
            address,
            size,
            is_marked_in_use,
            words: [first, second],
        }))
    }

    /// Whether so many sound chunks follow each other from `address` that it is no coincidence.
    pub fn starts_run(&mut self, mut address: u64) -> bool {
        const ENOUGH: usize = 16;
        for _ in 0..ENOUGH {
            match self.step(address) {
                Step::Chunk(chunk) => address += chunk.size,
                Step::End(_) => break,
                Step::Damage => return false,
            }
        }
        true
    }

    /// The first address in `range` at which chunks go on. With `is_fresh`, that must be the first
    /// chunk in memory that had no use before. Each false start takes one from `budget`.
    pub fn find_run(&mut self, range: Range<u64>, is_fresh: bool, budget: &mut u64) -> Option<u64> {
        /// The kernel is asked about so much at a time, since the next chunk is usually near.
        const STRIDE: u64 = 1 << 20;
        let (mut cursor, limit) = (WordCursor::new(self.memory), self.limit);
        let is_header = |at: u64, [previous_size, head]: [u64; 2]| {
            let is_first = previous_size == 0 && head & flag::ALL == flag::PREVIOUS_IN_USE;
            (MIN_CHUNK_BYTES..=limit - at + flag::ALL).contains(&head) && (is_first || !is_fresh)
        };
        let mut start = range.start.next_multiple_of(BLOCK_OFFSET);
        while start < range.end.min(limit) {
            let piece = start..range.end.min(limit).min(start + STRIDE);
            start = piece.end;
            let runs = self.memory.runs(piece, Pages::Touched).into_iter();
            for at in runs.flat_map(|run| run.step_by(BLOCK_OFFSET as usize)) {
                if is_header(at, cursor.words(at)?) {
                    *budget = budget.checked_sub(1)?;
                    if self.starts_run(at) {
                        return Some(at);
                    }
                }
            }
            *budget = budget.checked_sub(1)?;
        }
        None
    }
}
