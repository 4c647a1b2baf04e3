//! The dominator tree of a graph. A node dominates another if every path from the start to the
//! other passes through it. In a heap, it is what keeps the other alive.
//!
//! This is the Semi-NCA algorithm. It finds semidominators as Lengauer and Tarjan do, and then each
//! dominator by climbing the tree that it has built so far. A climb of single steps is quadratic on
//! a long list whose items are also in a table, and caches are built like that. So it takes jumps,
//! and the whole is O(m log n).

use super::graph::Graph;
use crate::model::prefetch;

/// What the search for semidominators keeps for one position. Both are positions too.
#[derive(Clone, Copy)]
struct ForestNode {
    /// Its parent in the search, until path compression moves that further up.
    ancestor: u32,
    /// The least semidominator on the path from here up to `ancestor`.
    least_semi: u32,
}

/// A shortcut up the dominator tree. The lengths are those of Myers's skew-binary lists, so any
/// ancestor is a logarithmic number of jumps and steps away.
#[derive(Clone, Copy, Default)]
struct Jump {
    target: u32,
    length: u32,
}

/// The immediate dominator of each node of a [`DepthFirstGraph`](super::graph::DepthFirstGraph),
/// from its `parents` and its reversed graph. A node comes after all that dominate it, but for the
/// start, which is given as its own dominator.
pub fn immediate_dominators(parents: Vec<u32>, predecessors: &Graph) -> Vec<u32> {
    let semis = semidominators(&parents, predecessors);
    let mut dominators = parents;
    let mut jumps = vec![Jump::default(); dominators.len()];
    for position in 1..dominators.len() {
        // It is the nearest of the parent and its dominators that is not after the semidominator.
        let (mut node, semi) = (dominators[position], semis[position]);
        while node > semi {
            node = match jumps[node as usize].target {
                target if target >= semi => target,
                _ => dominators[node as usize],
            };
        }
        dominators[position] = node;
        let first = jumps[node as usize];
        let second = jumps[first.target as usize];
        let (target, length) = match first.length == second.length {
            true => (second.target, 2 * first.length + 1),
            false => (node, 1),
        };
        jumps[position] = Jump { target, length };
    }
    dominators
}

/// For each node, the earliest from which a path leads to it through later nodes alone.
fn semidominators(parents: &[u32], predecessors: &Graph) -> Vec<u32> {
    let unlinked = |&ancestor| ForestNode {
        ancestor,
        least_semi: ancestor,
    };
    let mut forest = Vec::from_iter(parents.iter().map(unlinked));
    let (mut semis, mut path) = (vec![0; parents.len()], Vec::new());
    for position in (0..parents.len() as u32).rev() {
        // Each step of a path is a cache miss, so it is fetched some positions before the next.
        for (steps, ahead) in [24, 16, 8].into_iter().enumerate() {
            let coming = predecessors.targets(position.saturating_sub(ahead));
            for &node in coming.iter().take(8) {
                let reached = (0..steps).fold(node, |node, _| forest[node as usize].ancestor);
                prefetch(forest.get(reached as usize));
            }
        }
        let candidate = |&predecessor: &u32| match predecessor <= position {
            true => predecessor,
            false => evaluate(&mut forest, predecessor, position, &mut path),
        };
        let candidates = predecessors.targets(position).iter().map(candidate);
        let semi = candidates.fold(parents[position as usize], u32::min);
        (
            semis[position as usize],
            forest[position as usize].least_semi,
        ) = (semi, semi);
    }
    semis
}

/// Compresses the path from `node` up through the nodes after `current`, which are those that have
/// been linked to their parents, and returns the least semidominator on it. `path` is scratch
/// space.
#[inline]
fn evaluate(forest: &mut [ForestNode], node: u32, current: u32, path: &mut Vec<u32>) -> u32 {
    let mut top = node;
    while forest[top as usize].ancestor > current {
        path.push(top);
        top = forest[top as usize].ancestor;
    }
    let mut above = forest[top as usize];
    while let Some(next) = path.pop() {
        above.least_semi = above.least_semi.min(forest[next as usize].least_semi);
        forest[next as usize] = above;
    }
    above.least_semi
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
