//! Reduces the graph of a heap to sums: for each site, how many of its blocks are lost, and how
//! many each chain of holders keeps alive.
//!
//! A block's chain is its dominators, grouped by allocation stack. A recursive structure would give
//! chains as long as itself. So stacks whose blocks hold each other in a cycle count as one
//! structure, and all its blocks hang directly off its first.
//!
//! ```text
//! dominators                                chain of the last block
//! sessions > node > node > node > text      sessions; node; text
//! config > map > array > map > array        config; map; array
//! ```

use std::cmp::Reverse;

use super::blocks::BlockOrigin;
use super::dominators::immediate_dominators;
use super::graph::{DepthFirstGraph, Graph, NONE};
use super::progress::{ScanProgress, ScanStage};
use super::{HolderStack, Snapshot};
use crate::model::{
    HeapScan, Holder, HolderId, Interner, Map, Reachability, ScannedBlocks, Set, SiteId,
};

/// A process's allocations are divided into this many periods, and blocks of different periods are
/// not summed. That lets a slice of time tell which blocks of a site are its own.
const PERIODS: u64 = 256;

pub fn analyse(
    snapshot: Snapshot,
    stack_of: impl Fn(u32) -> u32,
    progress: &ScanProgress,
) -> HeapScan<HolderStack> {
    const PASSES: u64 = 5;
    let passes_done = |passes| progress.set(ScanStage::FindingHolders, passes, PASSES);
    let Snapshot {
        mut graph,
        mut doubtful,
        origins,
        roots,
    } = snapshot;
    passes_done(0);
    let mut sums = BlockSums::new(&origins);
    let top = (origins.len() + roots.len()) as u32;
    let (mut search, mut positions) = graph.depth_first(top);
    doubtful.retain(|&(_, target)| positions[target as usize] == NONE);
    if doubtful
        .iter()
        .any(|&(source, _)| positions[source as usize] != NONE)
    {
        drop((search, positions));
        graph = graph.with_edges(&doubtful);
        (search, positions) = graph.depth_first(top);
    }
    add_lost(&graph, &origins, &positions, &mut sums);
    // The search takes the roots in order. Each is followed by the blocks that it reaches first.
    let root_positions = positions[origins.len()..][..roots.len()].to_vec();
    let first_root = |position| root_positions.partition_point(|&root| root <= position) - 1;
    drop((graph, positions));
    passes_done(1);

    let DepthFirstGraph {
        mut graph,
        nodes,
        parents,
    } = search;
    let ranked = root_positions.iter().zip(&roots);
    let mut rank_starts = Vec::from_iter(ranked.map(|(&position, root)| (position, root.rank)));
    rank_starts.dedup_by_key(|(_, rank)| *rank);
    let rank = |position| rank_starts.partition_point(|&(start, _)| start <= position);
    // An edge back to what a root of a lower rank reaches must not take that from its holder.
    graph.retain_edges(|source, target| source < target || rank(source) == rank(target));
    passes_done(2);
    // A block that no root holds alone is named by the first and the last root that reach it.
    let (last_roots, predecessors) = rayon::join(
        || graph.first_to_reach(root_positions.iter().rev().copied()),
        || graph.reversed(),
    );
    drop(graph);
    passes_done(3);
    let dominators = immediate_dominators(parents, &predecessors);
    drop(predecessors);
    passes_done(4);

    let origin = |&node: &u32| origins.get(node as usize).copied();
    let blocks = Vec::from_iter(nodes.iter().map(origin));
    let stack_at = |position: usize| {
        blocks[position].map(|origin| (!origin.is_inherited()).then(|| stack_of(origin.site)))
    };
    let mut chains = Chains::new(&dominators, &stack_at);
    let mut holders = vec![HolderId::default(); blocks.len()];
    let mut root_holders = vec![None; roots.len()];
    let mut shared_holders = Map::default();
    for position in 0..blocks.len() {
        let Some((origin, stack)) = blocks[position].zip(stack_at(position)) else {
            continue;
        };
        let mut root = |position| {
            let number = first_root(position);
            *root_holders[number]
                .get_or_insert_with(|| chains.add(roots[number].holder.clone(), None))
        };
        let above = match dominators[position] {
            0 => {
                let two = [root(position as u32), root(last_roots[position])];
                *shared_holders
                    .entry(two)
                    .or_insert_with(|| chains.add(Holder::SeveralRoots(two), None))
            }
            dominator if blocks[dominator as usize].is_none() => root(dominator),
            dominator => holders[dominator as usize],
        };
        holders[position] = chains.below(above, stack);
        sums.add(origin, Reachability::Held(holders[position]));
    }
    HeapScan {
        holders: chains.holders.iter().cloned().collect(),
        blocks: sums.finish(),
    }
}

/// Adds the blocks that no root reaches, which are those with [`NONE`] in `positions`. Of a cycle
/// that nothing else points to, the block with the lowest address counts as the head, as in
/// valgrind.
fn add_lost(graph: &Graph, origins: &[BlockOrigin], positions: &[u32], sums: &mut BlockSums) {
    let is_lost =
        |node: u32| positions[node as usize] == NONE && !origins[node as usize].is_inherited();
    let lost = || (0..origins.len() as u32).filter(|&node| is_lost(node));
    let mut heads = vec![NONE; origins.len()];
    for head in lost() {
        if heads[head as usize] != NONE {
            continue;
        }
        // This may claim an earlier head, and with it all that that had claimed.
        graph.spread(head, |node| {
            let is_new = node != head && is_lost(node) && heads[node as usize] == NONE;
            if is_new {
                heads[node as usize] = head;
            }
            is_new
        });
    }
    // A head is claimed only by a later one, so going backwards settles each before its members.
    for node in lost().rev() {
        let head = heads[node as usize];
        if head != NONE && head > node && heads[head as usize] != NONE {
            heads[node as usize] = heads[head as usize];
        }
    }
    for node in lost() {
        let claimer = heads[node as usize];
        let later = heads.get(claimer as usize).filter(|&&later| later != NONE);
        let reachability = match origins.get(*later.unwrap_or(&claimer) as usize) {
            Some(head) => Reachability::IndirectlyLost(SiteId(head.site)),
            None => Reachability::Lost,
        };
        sums.add(origins[node as usize], reachability);
    }
}

/// The number of an allocation stack, or `None` for inherited blocks.
type BlockStack = Option<u32>;

/// Builds the tree of holders.
struct Chains {
    holders: Interner<Holder<HolderStack>>,
    /// For each holder of blocks, its stack and the first holder of its structure.
    links: Vec<Option<(BlockStack, HolderId)>>,
    /// For each stack that holds another or is held by one, a number that the stacks of one
    /// recursive structure share.
    structures: Map<BlockStack, u32>,
}

impl Chains {
    /// `stack_at` gives the stack of the block at a position, or `None` for a root.
    fn new(dominators: &[u32], stack_at: &impl Fn(usize) -> Option<BlockStack>) -> Self {
        let mut stacks = Interner::default();
        let mut edges = Set::default();
        for (position, &dominator) in dominators.iter().enumerate() {
            let pair = stack_at(dominator as usize).zip(stack_at(position));
            edges.extend(pair.filter(|(holder, held)| holder != held));
        }
        let number = |(holder, held)| (stacks.intern(holder), stacks.intern(held));
        let edges: Vec<_> = edges.into_iter().map(number).collect();
        let graph = Graph::from_edges(stacks.len(), |add| {
            edges.iter().for_each(|&(holder, held)| add(holder, held));
        });
        Self {
            holders: Interner::default(),
            links: Vec::new(),
            structures: stacks.iter().copied().zip(graph.components()).collect(),
        }
    }

    /// Finds or adds a holder. For one of `blocks`, that has their stack and the first holder of
    /// their structure, unless they begin one.
    fn add(
        &mut self,
        holder: Holder<HolderStack>,
        blocks: Option<(BlockStack, Option<HolderId>)>,
    ) -> HolderId {
        let id = HolderId(self.holders.intern(holder));
        if id.index() == self.links.len() {
            let link = blocks.map(|(stack, first)| (stack, first.unwrap_or(id)));
            self.links.push(link);
        }
        id
    }

    /// The holder of a block from `stack` whose dominator has the holder `above`.
    fn below(&mut self, above: HolderId, stack: BlockStack) -> HolderId {
        let first = match self.links[above.index()] {
            Some((own, _)) if own == stack => return above,
            Some((own, first)) if self.structures[&own] == self.structures[&stack] => Some(first),
            _ => None,
        };
        let is_like = |first: &HolderId| self.links[first.index()] == Some((stack, *first));
        if let Some(first) = first.filter(is_like) {
            return first;
        }
        let holder = Holder::Blocks {
            parent: first.unwrap_or(above),
            stack: stack.map(HolderStack::Recorded),
        };
        self.add(holder, Some((stack, first)))
    }
}

/// Counts blocks by site, period and reachability.
struct BlockSums {
    /// One more than the latest birth.
    births: u64,
    /// Each count has the earliest birth among its blocks beside it.
    counts: Map<(u32, u8, Reachability), (u64, u32)>,
}

impl BlockSums {
    fn new(origins: &[BlockOrigin]) -> Self {
        let latest = origins.iter().map(|origin| origin.birth).max();
        Self {
            births: u64::from(latest.unwrap_or(0)) + 1,
            counts: Map::default(),
        }
    }

    fn add(&mut self, origin: BlockOrigin, reachability: Reachability) {
        if origin.is_inherited() {
            return;
        }
        let period = (u64::from(origin.birth) * PERIODS / self.births) as u8;
        let key = (origin.site, period, reachability);
        let (count, birth) = self.counts.entry(key).or_insert((0, origin.birth));
        *count += 1;
        *birth = origin.birth.min(*birth);
    }

    fn finish(self) -> Vec<ScannedBlocks> {
        let mut counts = Vec::from_iter(self.counts);
        counts.sort_unstable_by_key(|&((site, _, reachability), (_, birth))| {
            (site, Reverse(birth), reachability)
        });
        let group = |((site, _, reachability), (count, _))| ScannedBlocks {
            site: SiteId(site),
            count,
            reachability,
        };
        let mut groups: Vec<_> = counts.into_iter().map(group).collect();
        groups.dedup_by(|next, kept| {
            let is_alike = (next.site, next.reachability) == (kept.site, kept.reachability);
            kept.count += if is_alike { next.count } else { 0 };
            is_alike
        });
        groups
    }
}

#[cfg(test)]
mod tests {
    use super::super::graph::GraphBuilder;
    use super::super::roots::Root;
    use super::*;

    /// Scans blocks that are named by letters, and roots that are named by digits and have the
    /// `ranks`. Letters that differ only in case are from one site. Returns a line for each group.
    fn scan(edges: &str, ranks: &[u32]) -> Vec<String> {
        scan_with_doubtful(edges, &[], ranks)
    }

    fn scan_with_doubtful(edges: &str, doubtful: &[[char; 2]], ranks: &[u32]) -> Vec<String> {
        let mut names: Vec<_> = edges.chars().filter(char::is_ascii_alphabetic).collect();
        names.sort_unstable();
        names.dedup();
        let node = |name: char| match name.to_digit(10) {
            Some(root) => names.len() as u32 + root,
            None => names.iter().position(|&one| one == name).unwrap() as u32,
        };
        let top = (names.len() + ranks.len()) as u32;
        let steps = edges
            .split(' ')
            .flat_map(|path| path.chars().zip(path.chars().skip(1)));
        let mut edges = Vec::from_iter(steps.map(|(source, target)| (node(source), node(target))));
        edges.extend((names.len() as u32..top).map(|root| (top, root)));
        edges.sort_unstable();
        let mut graph = GraphBuilder::with_room_for(0);
        edges
            .into_iter()
            .for_each(|(source, target)| graph.add_edge(source, target));
        graph.add_node(top);
        let origin = |name: &char| BlockOrigin {
            site: name.to_ascii_lowercase().into(),
            birth: 0,
        };
        let root = |(index, &rank): (usize, _)| Root {
            rank,
            holder: Holder::Variable(index.to_string()),
        };
        let snapshot = Snapshot {
            graph: graph.finish().unwrap(),
            doubtful: doubtful
                .iter()
                .map(|&[from, to]| (node(from), node(to)))
                .collect(),
            origins: names.iter().map(origin).collect(),
            roots: ranks.iter().enumerate().map(root).collect(),
        };
        let scan = analyse(snapshot, |site| site, &ScanProgress::default());
        fn chain(scan: &HeapScan<HolderStack>, id: HolderId) -> String {
            match &scan.holders[id.index()] {
                Holder::Variable(name) => name.clone(),
                Holder::SeveralRoots(two) => two.map(|root| chain(scan, root)).join("+"),
                Holder::Blocks {
                    parent,
                    stack: Some(HolderStack::Recorded(stack)),
                } => format!("{}{}", chain(scan, *parent), *stack as u8 as char),
                other => panic!("{other:?}"),
            }
        }
        let line = |group: &ScannedBlocks| {
            let (site, count) = (group.site.0 as u8 as char, group.count);
            match group.reachability {
                Reachability::Held(id) => format!("{count} {}", chain(&scan, id)),
                Reachability::Lost => format!("{count} lost {site}"),
                Reachability::IndirectlyLost(head) => {
                    format!("{count} lost {site} behind {}", head.0 as u8 as char)
                }
            }
        };
        scan.blocks.iter().map(line).collect()
    }

    #[test]
    fn a_list_is_one_link_and_so_is_a_structure_of_alternating_nodes() {
        assert_eq!(scan("0nNt", &[0]), ["2 0n", "1 0nt"]);
        assert_eq!(scan("0maMAt", &[0]), ["2 0ma", "2 0m", "1 0mat"]);
    }

    #[test]
    fn a_block_that_two_roots_share_is_charged_to_neither() {
        assert_eq!(
            scan("0ac 1bcd", &[0, 0]),
            ["1 0a", "1 1b", "1 0+1c", "1 0+1cd"]
        );
    }

    #[test]
    fn a_root_of_a_later_rank_holds_only_what_the_earlier_ones_do_not() {
        assert_eq!(
            scan("0ac 1bcd", &[0, 1]),
            ["1 0a", "1 1b", "1 0ac", "1 0acd"]
        );
    }

    #[test]
    fn a_doubtful_edge_holds_only_what_nothing_else_does() {
        assert_eq!(
            scan_with_doubtful("0ac 1b dede", &[['b', 'c'], ['b', 'd']], &[0, 0]),
            ["1 0a", "1 1b", "1 0ac", "1 1bd", "1 1bde"]
        );
    }

    #[test]
    fn a_lost_structure_has_one_head_wherever_that_lies() {
        let behind = |head: char, others: &str| {
            let line = |site| match site == head {
                true => format!("1 lost {site}"),
                false => format!("1 lost {site} behind {head}"),
            };
            Vec::from_iter(others.chars().map(line))
        };
        assert_eq!(scan("abc", &[]), behind('a', "abc"));
        assert_eq!(scan("edcba", &[]), behind('e', "abcde"));
        assert_eq!(scan("dcae", &[]), behind('d', "acde"));
        assert_eq!(scan("bcb ca", &[]), behind('b', "abc"));
        assert_eq!(scan("0a ba", &[0]), ["1 0a", "1 lost b"]);
    }
}
