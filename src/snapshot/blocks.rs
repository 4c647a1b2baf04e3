//! The live blocks of a process in order of address, and the search for pointers into them.

use std::ops::Range;

use super::graph::GraphBuilder;
use super::memory::{Memory, PAGE, Pages, WORD};
use super::progress::{ScanProgress, ScanStage};
use crate::diagnostics::ScanObstacle;
use crate::model::prefetch;

/// Blocks whose starts are further apart than this go into different [`Cluster`]s.
const MAX_GAP: u64 = 1 << 20;

/// A live block. It takes 32 bytes.
#[derive(Debug, Clone, Copy)]
pub struct Block {
    pub start: u64,
    /// A pointer to it is below this address, which is past at least one byte.
    pub end: u64,
    /// The usable bytes beyond `end`. A program that asks for their number may keep pointers there.
    pub slack: u32,
    pub origin: BlockOrigin,
}

/// Where and when a block was allocated.
#[derive(Debug, Clone, Copy)]
pub struct BlockOrigin {
    /// The number of its site, or [`INHERITED`](Self::INHERITED).
    pub site: u32,
    /// A later block of the process has a number that is no lower.
    pub birth: u32,
}

impl BlockOrigin {
    /// The site of a block that the process has from its parent. Such a block passes pointers on,
    /// but is the parent's to account for.
    pub const INHERITED: u32 = u32::MAX;

    pub fn is_inherited(self) -> bool {
        self.site == Self::INHERITED
    }
}

impl Block {
    pub fn new(start: u64, requested: u64, usable: u64, origin: BlockOrigin) -> Self {
        // The numbers come from the process, which may have written anything.
        let [start, requested] = [start, requested.max(1)].map(|number| number.min(1 << 60));
        Self {
            start,
            end: start + requested,
            slack: u32::try_from(usable.saturating_sub(requested)).unwrap_or(u32::MAX),
            origin,
        }
    }

    pub fn usable_end(&self) -> u64 {
        self.end + u64::from(self.slack)
    }

    /// Whether `pointer`, which is into this block, may be a link of glibc's to the next chunk. A
    /// chunk's header overlaps the last word of the block before it. That is never its first word,
    /// as it can be with other allocators.
    fn may_be_link(&self, pointer: u64) -> bool {
        pointer + WORD == self.usable_end() && pointer != self.start
    }
}

/// A word that points into a block.
#[derive(Clone, Copy)]
pub struct Pointer {
    /// Where the word is.
    pub address: u64,
    pub value: u64,
    /// The index of the block.
    pub target: u32,
    /// See [`Block::may_be_link`]. It is worked out while the block is in the cache.
    pub may_be_link: bool,
}

/// Blocks that lie near each other. Their addresses are divided into cells of equal size, about as
/// many as there are blocks.
struct Cluster {
    addresses: Range<u64>,
    /// The base-2 logarithm of a cell's size.
    shift: u32,
    /// Its part of [`BlockIndex::cells`], without the entry that closes the last cell.
    cells: Range<u32>,
}

/// Finds the block at an address with two cache misses, however many blocks there are.
pub struct BlockIndex {
    /// In order of address. No two overlap.
    blocks: Vec<Block>,
    clusters: Vec<Cluster>,
    /// For each cell, the last block that starts no later than the cell does.
    cells: Vec<u32>,
}

impl BlockIndex {
    pub fn new(mut blocks: Vec<Block>) -> Result<Self, ScanObstacle> {
        // There are up to three cells for a block, and their numbers have 32 bits.
        if blocks.len() > u32::MAX as usize / 4 {
            return Err(ScanObstacle::TooLarge);
        }
        blocks.sort_unstable_by_key(|block| block.start);
        separate(&mut blocks);
        let (mut clusters, mut cells) = (Vec::new(), Vec::new());
        let mut base = 0;
        for members in blocks.chunk_by(|a, b| b.start - a.start <= MAX_GAP) {
            let (start, last) = (members[0].start, &members[members.len() - 1]);
            let shift = ((last.start - start) / members.len() as u64 + 1).ilog2() + 1;
            let first_cell = cells.len() as u32;
            let mut member = 0;
            for cell in 0..=((last.start - start) >> shift) + 1 {
                let later = &members[member + 1..];
                let has_begun = |block: &&Block| block.start - start <= cell << shift;
                member += later.iter().take_while(has_begun).count();
                cells.push((base + member) as u32);
            }
            base += members.len();
            clusters.push(Cluster {
                addresses: start..last.end,
                shift,
                cells: first_cell..cells.len() as u32 - 1,
            });
        }
        Ok(Self {
            blocks,
            clusters,
            cells,
        })
    }

    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    pub fn into_blocks(self) -> Vec<Block> {
        self.blocks
    }

    /// Replaces `found` with the pointers among `words`, which start at `address`.
    ///
    /// It makes two passes, so that the cache misses of many words overlap. Between them,
    /// `target` is a cell.
    pub fn find_pointers(&self, address: u64, words: &[u64], found: &mut Vec<Pointer>) {
        const AHEAD: usize = 12;
        found.clear();
        let Some((first, last)) = self.clusters.first().zip(self.clusters.last()) else {
            return;
        };
        let all = first.addresses.start..last.addresses.end;
        let mut cluster = first;
        for (index, &value) in (0..).zip(words).filter(|(_, value)| all.contains(value)) {
            if !cluster.addresses.contains(&value) {
                let begun = self
                    .clusters
                    .partition_point(|one| one.addresses.start <= value);
                cluster = &self.clusters[begun - 1];
            }
            if value < cluster.addresses.end {
                let cell = (value - cluster.addresses.start) >> cluster.shift;
                let target = cluster.cells.start + cell.min(cluster.cells.len() as u64 - 1) as u32;
                prefetch(self.cells.get(target as usize));
                found.push(Pointer {
                    address: address + index * WORD,
                    value,
                    target,
                    may_be_link: false,
                });
            }
        }
        let mut kept = 0;
        for index in 0..found.len() {
            if let Some(ahead) = found.get(index + AHEAD) {
                let first = self.cells[ahead.target as usize] as usize;
                prefetch(self.blocks.get(first));
                prefetch(self.blocks.get(first + 2));
            }
            let pointer = found[index];
            let [first, last] = [0, 1].map(|next| self.cells[pointer.target as usize + next]);
            let later = &self.blocks[first as usize + 1..=last as usize];
            let target = first + later.partition_point(|one| one.start <= pointer.value) as u32;
            let block = &self.blocks[target as usize];
            found[kept] = Pointer {
                target,
                may_be_link: block.may_be_link(pointer.value),
                ..pointer
            };
            kept += usize::from(pointer.value < block.end);
        }
        found.truncate(kept);
    }

    /// The parts of `range` that no block covers.
    pub fn outside_blocks(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let first = self
            .blocks
            .partition_point(|block| block.usable_end() <= range.start);
        let inside = self.blocks[first..]
            .iter()
            .take_while(|block| block.start < range.end);
        let mut start = range.start;
        let mut parts = Vec::new();
        for block in inside {
            parts.push(start..block.start);
            start = block.usable_end();
        }
        parts.push(start..range.end);
        parts.retain(|part| !part.is_empty());
        parts
    }

    /// Reads every block, and returns a graph with a node for each. If there is a list of
    /// `doubtful` edges, it gets those that [may be stale links](Block::may_be_link) in place of
    /// the graph.
    pub fn read_edges(
        &self,
        memory: &dyn Memory,
        mut doubtful: Option<&mut Vec<(u32, u32)>>,
        progress: &ScanProgress,
    ) -> GraphBuilder {
        let mut graph = GraphBuilder::with_room_for(self.blocks.len());
        // The free memory between blocks is read with them, unless it may hold a whole page.
        let runs = || self.blocks.chunk_by(|a, b| b.start - a.usable_end() < PAGE);
        let extent = |run: &[Block]| run[0].start..run[run.len() - 1].usable_end();
        let total = runs()
            .map(extent)
            .map(|range| range.end - range.start)
            .sum();
        let (mut done, mut source, mut found) = (0, 0, Vec::new());
        for range in runs().map(extent) {
            memory.visit(range.clone(), Pages::Touched, |address, words| {
                progress.set(ScanStage::Reading, done + (address - range.start), total);
                self.find_pointers(address, words, &mut found);
                for pointer in &found {
                    while self.blocks[source].usable_end() <= pointer.address {
                        source += 1;
                    }
                    match &mut doubtful {
                        _ if pointer.address < self.blocks[source].start => {}
                        Some(edges) if pointer.may_be_link => {
                            edges.push((source as u32, pointer.target));
                        }
                        _ => graph.add_edge(source as u32, pointer.target),
                    }
                }
            });
            done += range.end - range.start;
        }
        graph
    }
}

/// Makes sorted blocks disjoint. An inherited block that overlaps one of the process's own has been
/// freed. Two inherited ones are from different times, and become one. Two of its own overlap only
/// if a free was not seen, and the first is then cut short.
fn separate(blocks: &mut Vec<Block>) {
    let mut next_own = u64::MAX;
    let mut is_stale = vec![false; blocks.len()];
    for (block, is_stale) in blocks.iter_mut().zip(&mut is_stale).rev() {
        if block.origin.is_inherited() {
            *is_stale = block.end > next_own;
            continue;
        }
        let usable_end = block.usable_end().min(next_own);
        block.end = block.end.min(next_own);
        block.slack = (usable_end - block.end) as u32;
        next_own = block.start;
    }
    let (mut is_stale, mut own_end) = (is_stale.into_iter(), 0);
    blocks.retain(|block| {
        let is_stale = is_stale.next() == Some(true);
        if !block.origin.is_inherited() {
            own_end = block.usable_end();
            return true;
        }
        !is_stale && block.start >= own_end
    });
    blocks.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        kept.end = if overlaps {
            kept.end.max(next.end)
        } else {
            kept.end
        };
        overlaps
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::random::SeededRandom;

    fn block(start: u64, size: u64, site: u32) -> Block {
        Block::new(start, size, size, BlockOrigin { site, birth: 0 })
    }

    #[test]
    fn a_word_points_to_the_block_that_holds_its_value() {
        for seed in 0..200 {
            let mut random = SeededRandom(seed);
            let mut address = 4096;
            let mut blocks = Vec::new();
            for site in 0..random.below(60) as u32 {
                let mut size = || {
                    let bits = [3, 6, 6, 12, 22][random.below(5) as usize];
                    random.below(1 << bits)
                };
                blocks.push(block(address + size(), size(), site));
                address = blocks[site as usize].end;
            }
            let edges = blocks
                .iter()
                .flat_map(|block| [block.start - 1, block.start, block.end - 1, block.end]);
            let mut words: Vec<_> = edges.collect();
            words.extend((0..100).map(|_| random.below(address + 100)));
            let expected = (0..).zip(&words).filter_map(|(index, word)| {
                let holds = |block: &Block| (block.start..block.end).contains(word);
                Some((index * WORD, blocks.iter().position(holds)? as u32))
            });
            let mut found = Vec::new();
            let index = BlockIndex::new(blocks.iter().rev().copied().collect()).unwrap();
            index.find_pointers(0, &words, &mut found);
            let found = found
                .iter()
                .map(|pointer| (pointer.address, pointer.target));
            assert!(found.eq(expected), "seed {seed}");
        }
    }

    #[test]
    fn overlapping_blocks_give_way_to_those_that_are_known_to_be_live() {
        let inherited = |start, size| block(start, size, BlockOrigin::INHERITED);
        let blocks = vec![
            inherited(0, 20),
            block(16, 32, 0),
            inherited(40, 16),
            inherited(100, 20),
            inherited(110, 30),
            inherited(140, 10),
            block(200, 100, 1),
            block(250, 10, 2),
        ];
        let index = BlockIndex::new(blocks).unwrap();
        let ranges = index.blocks().iter().map(|block| block.start..block.end);
        assert!(ranges.eq([16..48, 100..140, 140..150, 200..250, 250..260]));
        assert_eq!(index.outside_blocks(20..220), [48..100, 150..200]);
    }
}
