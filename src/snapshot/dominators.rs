//! The dominator tree of a graph. A node dominates another if every path from the start to the
//! other passes through it. In a heap, it is what keeps the other alive.
//!
//! This is Lengauer and Tarjan's algorithm with simple path compression, which takes O(m log n).
//! Semi-NCA is a little faster on most graphs, but quadratic on a long list whose items are also in
//! a table, and caches are built like that.

use super::graph::Graph;
use crate::model::prefetch;

/// What the algorithm keeps for one position. All four are positions too.
#[derive(Clone, Copy)]
struct ForestNode {
    /// Its parent in the search, until path compression moves that further up.
    ancestor: u32,
    /// The node with the least semidominator on the path from here up to `ancestor`, and that
    /// semidominator.
    least: u32,
    least_semi: u32,
    /// The next node in a circular list of those whose semidominator is the list's owner. A node
    /// starts as the owner of an empty list, and joins another's once its own has been dealt with.
    bucket: u32,
}

/// The immediate dominator of each node of a [`DepthFirstGraph`](super::graph::DepthFirstGraph),
/// from its `parents` and its reversed graph. A node comes after all that dominate it, but for the
/// start, which is given as its own dominator.
pub fn immediate_dominators(parents: Vec<u32>, predecessors: &Graph) -> Vec<u32> {
    let unlinked = |(position, ancestor)| ForestNode {
        ancestor,
        least: position,
        least_semi: position,
        bucket: position,
    };
    let mut forest: Vec<_> = (0..).zip(parents).map(unlinked).collect();
    let mut dominators = vec![0; forest.len()];
    // Whether a node's entry in `dominators` is only a node that has the same dominator.
    let mut is_deferred = vec![false; forest.len()];
    let mut path = Vec::new();
    for position in (0..forest.len() as u32).rev() {
        let coming = |ahead| predecessors.targets(position.saturating_sub(ahead)).iter();
        coming(12)
            .take(8)
            .for_each(|&node| prefetch(forest.get(node as usize)));
        for &node in coming(6).take(8) {
            prefetch(forest.get(forest[node as usize].ancestor as usize));
        }
        let mut member = forest[position as usize].bucket;
        while member != position {
            let node = evaluate(&mut forest, member, position, &mut path);
            is_deferred[member as usize] = node.least_semi < position;
            dominators[member as usize] = match node.least_semi < position {
                true => node.least,
                false => position,
            };
            member = node.bucket;
        }
        let parent = forest[position as usize].ancestor;
        let candidates =
            predecessors.targets(position).iter().map(|&predecessor| {
                match predecessor <= position {
                    true => predecessor,
                    false => evaluate(&mut forest, predecessor, position, &mut path).least_semi,
                }
            });
        let semi = candidates.fold(parent, u32::min);
        forest[position as usize].least_semi = semi;
        if semi == parent {
            dominators[position as usize] = parent;
        } else {
            let next = std::mem::replace(&mut forest[semi as usize].bucket, position);
            forest[position as usize].bucket = next;
        }
    }
    for position in (0..dominators.len()).filter(|&position| is_deferred[position]) {
        dominators[position] = dominators[dominators[position] as usize];
    }
    dominators
}

/// Compresses the path from `node` up through the nodes after `current`, which are those that have
/// been linked to their parents, and returns `node`. `path` is scratch space.
#[inline]
fn evaluate(forest: &mut [ForestNode], node: u32, current: u32, path: &mut Vec<u32>) -> ForestNode {
    let mut top = node;
    while forest[top as usize].ancestor > current {
        path.push(top);
        top = forest[top as usize].ancestor;
    }
    let mut above = forest[top as usize];
    while let Some(next) = path.pop() {
        let below = &mut forest[next as usize];
        below.ancestor = above.ancestor;
        if above.least_semi < below.least_semi {
            (below.least, below.least_semi) = (above.least, above.least_semi);
        }
        above = *below;
    }
    above
}

#[cfg(test)]
mod tests {
    use super::super::graph::tests::random_graph;
    use super::*;

    /// The immediate dominator of each node, if it has one.
    fn by_node(graph: Graph) -> Vec<Option<u32>> {
        let mut dominators = vec![None; graph.len()];
        let (search, _) = graph.depth_first(0);
        let by_position = immediate_dominators(search.parents, &search.graph.reversed());
        for (&node, &dominator) in search.nodes.iter().zip(&by_position).skip(1) {
            dominators[node as usize] = Some(search.nodes[dominator as usize]);
        }
        dominators
    }

    #[test]
    fn dominators_are_those_that_petgraph_finds() {
        let mut compared = 0;
        for seed in 0..3000 {
            let (ours, theirs) = random_graph(seed);
            let oracle = petgraph::algo::dominators::simple_fast(&theirs, 0.into());
            let expected = theirs
                .node_indices()
                .map(|node| Some(oracle.immediate_dominator(node)?.index() as u32));
            let found = by_node(ours);
            compared += found.iter().flatten().count();
            assert_eq!(found, Vec::from_iter(expected), "seed {seed}");
        }
        assert!(compared > 20_000, "{compared}");
    }

    /// Recursion would overflow the stack here, and a quadratic algorithm would run for minutes.
    #[test]
    fn a_long_list_holds_none_of_the_items_that_a_table_has_too() {
        const LENGTH: u32 = 500_000;
        let (table, item) = (LENGTH + 1, |link| LENGTH + 1 + link);
        let graph = Graph::from_edges(2 * LENGTH as usize + 2, |add| {
            add(0, table);
            for link in 1..=LENGTH {
                add(link - 1, link);
                add(link, item(link));
                add(table, item(link));
            }
        });
        let dominators = by_node(graph);
        for link in 1..=LENGTH {
            assert_eq!(dominators[link as usize], Some(link - 1));
            assert_eq!(dominators[item(link) as usize], Some(0));
        }
    }
}
