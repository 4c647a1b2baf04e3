//! Sorts stacks by their frames.
//!
//! Comparing two stacks directly would fetch both from memory each time. So the ranks of the next
//! few frames of each stack are packed into a 128-bit key, and the keys are sorted. Only stacks
//! whose keys are equal go on to their next frames, as in a most-significant-digit radix sort.

use rayon::prelude::*;

use crate::model::{StackCursor, StackWalker};
use crate::profile::Orientation;
use crate::profile::tables::{ProfileStackId, StackTable};

/// With fewer stacks than this, a second thread costs more than it saves.
const MIN_PARALLEL_STACKS: usize = 4096;

/// A frame's position in the sort order. Ranks start at 1, since 0 pads the key of a short stack.
#[derive(Debug, Clone, Copy, Default)]
pub struct FrameRank {
    /// The rank when another frame follows.
    pub inside: u32,
    /// The rank when the frame is the last of its stack.
    pub last: u32,
}

/// A stack being sorted: the key of its current frames, and a cursor at the frames after them.
#[derive(Clone, Copy)]
struct SortItem {
    key: u128,
    cursor: StackCursor,
    tag: u32,
}

/// Collects stacks, and then sorts them by the ranks of their frames.
pub struct StackSorter<'a> {
    stacks: &'a StackTable,
    walker: StackWalker,
    items: Vec<SortItem>,
}

/// Packs the ranks of frames into sort keys.
struct KeyPacker<'a> {
    stacks: &'a StackTable,
    walker: &'a StackWalker,
    ranks: &'a [FrameRank],
    bits_per_rank: u32,
}

impl<'a> StackSorter<'a> {
    /// Makes a sorter with room for `count` stacks.
    pub fn new(stacks: &'a StackTable, orientation: Orientation, count: usize) -> Self {
        Self {
            stacks,
            walker: orientation.walker(),
            items: Vec::with_capacity(count),
        }
    }

    /// Adds a stack. Stacks are ordered by `section` first, and then by their frames. `tag` is what
    /// [`sorted`](Self::sorted) returns for this stack.
    #[inline]
    pub fn push(&mut self, section: u32, stack: ProfileStackId, tag: u32) {
        self.items.push(SortItem {
            key: section.into(),
            cursor: self.walker.start(self.stacks, stack),
            tag,
        });
    }

    /// Returns the tags in sorted order. `ranks` is indexed by entry id. A stack comes before any
    /// that extends it, provided that no `last` rank is above its `inside` rank.
    pub fn sorted(mut self, ranks: &[FrameRank]) -> Vec<u32> {
        let highest = ranks
            .iter()
            .map(|rank| rank.inside.max(rank.last))
            .max()
            .unwrap_or(0);
        let keys = KeyPacker {
            stacks: self.stacks,
            walker: &self.walker,
            ranks,
            bits_per_rank: (highest | 1).ilog2() + 1,
        };
        let mut large = Vec::new();
        let mut small = Vec::new();
        let is_large = self.items.len() >= MIN_PARALLEL_STACKS;
        sort(&mut self.items);
        large.extend(ties(&mut self.items));
        while let Some(run) = large.pop() {
            if run.len() < MIN_PARALLEL_STACKS {
                small.push(run);
                continue;
            }
            run.par_chunks_mut(MIN_PARALLEL_STACKS / 2)
                .for_each(|chunk| keys.advance(chunk));
            sort(run);
            large.extend(ties(run));
        }
        if is_large {
            small
                .into_par_iter()
                .for_each_init(Vec::new, |waiting, run| keys.finish(run, waiting));
        } else {
            small
                .into_iter()
                .for_each(|run| keys.finish(run, &mut Vec::new()));
        }
        self.items.iter().map(|item| item.tag).collect()
    }
}

impl KeyPacker<'_> {
    /// Gives each item the key of its next frames.
    fn advance(&self, items: &mut [SortItem]) {
        // The remainder changes nothing, but lets the compiler shift by less than a word.
        let bits = self.bits_per_rank % 64;
        let ranks_per_key = u128::BITS / bits;
        for index in 0..items.len() {
            if let Some(later) = items.get(index + 8) {
                self.walker.prefetch(self.stacks, later.cursor);
            }
            let item = &mut items[index];
            let mut cursor = item.cursor;
            let mut key = 0u128;
            let mut latest = FrameRank::default();
            let taken = self
                .walker
                .take(self.stacks, &mut cursor, ranks_per_key, |frame| {
                    latest = self.ranks[frame.index()];
                    key = key << bits | u128::from(latest.inside);
                });
            if cursor.is_done() {
                key ^= u128::from(latest.inside ^ latest.last);
            }
            // A key without frames is 0 however far it is shifted.
            item.key = key.wrapping_shl((ranks_per_key - taken) * bits);
            item.cursor = cursor;
        }
    }

    /// Finishes sorting a run of tied stacks on this thread. `waiting` is scratch space.
    fn finish<'i>(&self, run: &'i mut [SortItem], waiting: &mut Vec<&'i mut [SortItem]>) {
        waiting.push(run);
        while let Some(run) = waiting.pop() {
            self.advance(run);
            sort(run);
            waiting.extend(ties(run));
        }
    }
}

fn sort(items: &mut [SortItem]) {
    if items.len() < MIN_PARALLEL_STACKS {
        items.sort_unstable_by_key(|item| item.key);
    } else {
        items.par_sort_unstable_by_key(|item| item.key);
    }
}

/// The runs of sorted items that have equal keys and still have frames to compare.
fn ties(items: &mut [SortItem]) -> impl Iterator<Item = &mut [SortItem]> {
    let runs = items.chunk_by_mut(|a, b| a.key == b.key);
    runs.filter(|run| run.len() > 1 && run.iter().any(|item| !item.cursor.is_done()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::EntryId;

    /// Sorts pseudo-random stacks, and checks the order against a plain comparison of ranks.
    fn check(count: u32, ranks: &[FrameRank], orientation: Orientation) {
        let mut state = 1u64;
        let mut random = |below: usize| {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            (state >> 33) as usize % below
        };
        let mut table = StackTable::default();
        let mut stacks = Vec::new();
        let mut keys = Vec::new();
        for _ in 0..count {
            // Most stacks share a prefix that is longer than one key, so that ties last for rounds.
            let prefix = [0, 50, 50, 50, 50, 51, 90][random(7)];
            let mut frames = vec![EntryId(0); prefix];
            for _ in 0..=random(4) {
                frames.push(EntryId(random(ranks.len()) as u32));
            }
            let section = u32::from(random(8) == 0);
            let mut key = Vec::from_iter(frames.iter().map(|frame| ranks[frame.index()].inside));
            key[frames.len() - 1] = ranks[frames[frames.len() - 1].index()].last;
            keys.push((section, key));
            // The table stores the innermost frame first.
            if orientation == Orientation::CallersFirst {
                frames.reverse();
            }
            stacks.push((section, table.insert_whole(&frames).unwrap()));
        }
        let mut sorter = StackSorter::new(&table, orientation, stacks.len());
        for (tag, &(section, stack)) in (0..).zip(&stacks) {
            sorter.push(section, stack, tag);
        }
        let mut tags = sorter.sorted(ranks);
        assert!(tags.iter().map(|&tag| &keys[tag as usize]).is_sorted());
        tags.sort_unstable();
        assert!(tags.into_iter().eq(0..count));
    }

    fn ranks(pairs: &[(u32, u32)]) -> Vec<FrameRank> {
        pairs
            .iter()
            .map(|&(inside, last)| FrameRank { inside, last })
            .collect()
    }

    #[test]
    fn stacks_sort_by_their_ranks_in_either_orientation() {
        let ranks = ranks(&[(2, 2), (1, 1), (4, 4), (3, 3)]);
        check(500, &ranks, Orientation::CallersFirst);
        check(500, &ranks, Orientation::CalleesFirst);
    }

    /// These are the ranks of `f`, `f2` and `g`, since `f ` < `f2 ` < `f2;` < `f;` < `g ` < `g;`.
    #[test]
    fn the_last_frame_sorts_by_its_own_rank() {
        check(
            500,
            &ranks(&[(4, 1), (3, 2), (6, 5)]),
            Orientation::CallersFirst,
        );
    }

    #[test]
    fn many_stacks_with_wide_ranks_sort_in_parallel() {
        let ranks = ranks(&[(70_000, 9), (300, 200), (u32::MAX, 80_000)]);
        check(
            3 * MIN_PARALLEL_STACKS as u32,
            &ranks,
            Orientation::CallersFirst,
        );
    }
}
