//! A directed graph in compressed sparse rows, which takes four bytes for each node and each edge.
//! Nothing here recurses, since a linked list makes a graph as deep as it is large.

use crate::model::prefetch;

/// Stands for no node.
pub const NONE: u32 = u32::MAX;

/// A directed graph whose nodes are numbered from 0.
pub struct Graph {
    /// Where the edges of each node start in `targets`, and then the number of all edges.
    starts: Vec<u32>,
    targets: Vec<u32>,
}

/// Builds a graph from edges that come in order of their sources.
pub struct GraphBuilder(Graph);

impl GraphBuilder {
    pub fn with_room_for(nodes: usize) -> Self {
        Self(Graph {
            starts: Vec::with_capacity(nodes + 1),
            targets: Vec::new(),
        })
    }

    /// Makes sure that `node` exists, with all those before it.
    #[inline]
    pub fn add_node(&mut self, node: u32) {
        let Graph { starts, targets } = &mut self.0;
        starts.resize(starts.len().max(node as usize + 1), targets.len() as u32);
    }

    /// Adds an edge, unless it is a loop or repeats the one before.
    #[inline]
    pub fn add_edge(&mut self, source: u32, target: u32) {
        let is_first = self.0.starts.len() <= source as usize;
        if source != target && (is_first || self.0.targets.last() != Some(&target)) {
            self.add_node(source);
            self.0.targets.push(target);
        }
    }

    /// `None` if there are too many edges to number.
    pub fn finish(mut self) -> Option<Graph> {
        self.0
            .starts
            .push(u32::try_from(self.0.targets.len()).ok()?);
        self.0.targets.shrink_to_fit();
        Some(self.0)
    }
}

/// The part of a graph that can be reached from one node, numbered afresh in the order of a
/// depth-first search. The new number of a node is its *position*.
///
/// Following a list through a large heap takes a cache miss at every step. In this numbering its
/// nodes are neighbours, so only the search that makes it pays for that.
pub struct DepthFirstGraph {
    pub graph: Graph,
    /// The old number of the node at each position.
    pub nodes: Vec<u32>,
    /// The position from which the search first reached each. The start has its own, which is 0.
    pub parents: Vec<u32>,
}

impl Graph {
    /// The graph of `nodes` nodes and these edges, in any order. `edges` is called twice, and gives
    /// each source and target to its argument.
    pub fn from_edges(nodes: usize, edges: impl Fn(&mut dyn FnMut(u32, u32))) -> Self {
        let mut starts = vec![0; nodes + 1];
        edges(&mut |source, _| starts[source as usize] += 1);
        let mut total = 0;
        for start in &mut starts {
            total += *start;
            *start = total;
        }
        let mut targets = vec![0; total as usize];
        edges(&mut |source, target| {
            starts[source as usize] -= 1;
            targets[starts[source as usize] as usize] = target;
        });
        Self { starts, targets }
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn nodes(&self) -> std::ops::Range<u32> {
        0..self.len() as u32
    }

    #[inline]
    pub fn targets(&self, node: u32) -> &[u32] {
        let node = node as usize;
        &self.targets[self.starts[node] as usize..self.starts[node + 1] as usize]
    }

    /// The same graph with `more` edges, which are in order of their sources. It is unchanged if
    /// there would be too many to number.
    pub fn with_edges(self, mut more: &[(u32, u32)]) -> Self {
        let mut builder = GraphBuilder::with_room_for(self.len());
        for node in self.nodes() {
            builder.add_node(node);
            builder.0.targets.extend_from_slice(self.targets(node));
            while let [(source, target), rest @ ..] = more
                && *source == node
            {
                builder.0.targets.push(*target);
                more = rest;
            }
        }
        builder.finish().unwrap_or(self)
    }

    /// Removes the edges for whose source and target `keeps` is false.
    pub fn retain_edges(&mut self, keeps: impl Fn(u32, u32) -> bool) {
        let mut kept = 0;
        for node in 0..self.len() {
            let edges = std::mem::replace(&mut self.starts[node], kept)..self.starts[node + 1];
            for edge in edges {
                let target = self.targets[edge as usize];
                self.targets[kept as usize] = target;
                kept += u32::from(keeps(node as u32, target));
            }
        }
        let last = self.len();
        self.starts[last] = kept;
        self.targets.truncate(kept as usize);
    }

    /// Follows edges from `start`, and goes on from each target for which `claim` is true. That
    /// must be true only once for a node.
    pub fn spread(&self, start: u32, mut claim: impl FnMut(u32) -> bool) {
        // A queue lets the processor fetch many nodes at once, which a stack does not.
        let mut queue = std::collections::VecDeque::new();
        let mut next = Some(start);
        while let Some(node) = next {
            prefetch(queue.get(16).map(|&later| &self.starts[later as usize]));
            prefetch(queue.get(8).and_then(|&later| self.targets(later).first()));
            queue.extend(self.targets(node).iter().filter(|&&target| claim(target)));
            next = queue.pop_front();
        }
    }

    /// Gives each node the first of `starts` from which it can be reached, or [`NONE`].
    pub fn first_to_reach(&self, starts: impl Iterator<Item = u32>) -> Vec<u32> {
        let mut first = vec![NONE; self.len()];
        for start in starts {
            let mut claim = |node: u32| {
                let is_new = first[node as usize] == NONE;
                if is_new {
                    first[node as usize] = start;
                }
                is_new
            };
            if claim(start) {
                self.spread(start, claim);
            }
        }
        first
    }

    /// Searches from `start`, and follows each node's edges in order. Beside the result, it returns
    /// the position of each node, or [`NONE`] for one that was not reached.
    pub fn depth_first(&self, start: u32) -> (DepthFirstGraph, Vec<u32>) {
        const AHEAD: usize = 8;
        const STRIDE: usize = 512;
        // This fits in the cache. It gives a guess at where a node's edges are, so that they can be
        // fetched at the same time as the entry that says so.
        let guide = Vec::from_iter(self.starts.iter().step_by(STRIDE).copied());
        let fetch = |&node: &u32| {
            let (row, within) = (node as usize / STRIDE, node as usize % STRIDE);
            let edges = guide.get(row + 1).map_or(0, |next| next - guide[row]) as usize;
            prefetch(self.starts.get(node as usize));
            prefetch(
                self.targets
                    .get(guide[row] as usize + edges * within / STRIDE),
            );
        };
        let mut is_seen = vec![0u64; self.len().div_ceil(64)];
        let mut is_new = |node: u32| {
            let (word, bit) = (&mut is_seen[node as usize / 64], 1 << (node % 64));
            std::mem::replace(word, *word | bit) & bit == 0
        };
        let [mut nodes, mut parents, mut starts] =
            [(); 3].map(|()| Vec::with_capacity(self.len() + 1));
        let mut targets = Vec::with_capacity(self.targets.len());
        // Each position on the way down, with those of its edges that have not been followed.
        let mut path = Vec::new();
        let mut entered = is_new(start).then_some((start, 0));
        while let Some((node, parent)) = entered.take() {
            let first = targets.len() as u32;
            self.targets(node).iter().take(AHEAD).for_each(fetch);
            targets.extend_from_slice(self.targets(node));
            path.push((nodes.len() as u32, first..targets.len() as u32));
            nodes.push(node);
            parents.push(parent);
            starts.push(first);
            while let (None, Some((position, edges))) = (entered, path.last_mut()) {
                let rest = &targets[edges.start as usize..edges.end as usize];
                rest.get(AHEAD).into_iter().for_each(fetch);
                let next = rest.first().filter(|&&target| is_new(target));
                entered = next.map(|&target| (target, *position));
                match rest.len() {
                    0 | 1 => _ = path.pop(),
                    _ => edges.start += 1,
                }
            }
        }
        drop(path);
        starts.push(targets.len() as u32);
        let mut positions = vec![NONE; self.len()];
        for (position, &node) in (0..).zip(&nodes) {
            positions[node as usize] = position;
        }
        for target in &mut targets {
            *target = positions[*target as usize];
        }
        let graph = Self { starts, targets };
        (
            DepthFirstGraph {
                graph,
                nodes,
                parents,
            },
            positions,
        )
    }

    /// The same graph with every edge turned round.
    pub fn reversed(&self) -> Self {
        Self::from_edges(self.len(), |add| {
            for node in self.nodes() {
                self.targets(node)
                    .iter()
                    .for_each(|&target| add(target, node));
            }
        })
    }

    /// The nodes, in the order in which a depth-first search of the whole graph leaves them.
    fn postorder(&self) -> Vec<u32> {
        let mut is_seen = vec![false; self.len()];
        let mut is_new = |&node: &u32| !std::mem::replace(&mut is_seen[node as usize], true);
        let (mut order, mut path) = (Vec::new(), Vec::new());
        for start in self.nodes() {
            if is_new(&start) {
                path.push((start, self.targets(start).iter().copied()));
            }
            while let Some((node, targets)) = path.last_mut() {
                if let Some(next) = targets.find(&mut is_new) {
                    path.push((next, self.targets(next).iter().copied()));
                } else {
                    order.push(*node);
                    path.pop();
                }
            }
        }
        order
    }

    /// For each node, one member of its strongly connected component, by Kosaraju's algorithm.
    pub fn components(&self) -> Vec<u32> {
        self.reversed()
            .first_to_reach(self.postorder().into_iter().rev())
    }
}

#[cfg(test)]
pub mod tests {
    use petgraph::graph::DiGraph;

    use super::*;
    use crate::model::random::SeededRandom;

    /// One random graph, as ours and as petgraph's. It may be sparse or dense, and in half of all
    /// cases its edges are short, which makes it deep.
    pub fn random_graph(seed: u64) -> (Graph, DiGraph<(), ()>) {
        let mut random = SeededRandom(seed);
        let nodes = 1 + random.below(80);
        let reach = [nodes, 4][random.below(2) as usize];
        let count = random.below(4 * nodes);
        let mut edge = |_| {
            let source = random.below(nodes);
            let target = (source + nodes - 1 + random.below(reach)) % nodes;
            (source as u32, target as u32)
        };
        let edges: Vec<_> = (0..count).map(&mut edge).collect();
        let mut theirs = DiGraph::new();
        (0..nodes).for_each(|_| _ = theirs.add_node(()));
        theirs.extend_with_edges(&edges);
        let ours = Graph::from_edges(nodes as usize, |add| {
            edges
                .iter()
                .for_each(|&(source, target)| add(source, target));
        });
        (ours, theirs)
    }

    #[test]
    fn components_are_those_that_petgraph_finds() {
        for seed in 0..500 {
            let (ours, theirs) = random_graph(seed);
            let components = ours.components();
            for expected in petgraph::algo::kosaraju_scc(&theirs) {
                let member = components[expected[0].index()];
                let size = components.iter().filter(|&&other| other == member).count();
                assert_eq!(size, expected.len(), "seed {seed}");
                assert!(
                    expected
                        .iter()
                        .all(|node| components[node.index()] == member)
                );
            }
        }
    }

    #[test]
    fn a_built_graph_has_no_loops_and_can_lose_edges() {
        let mut builder = GraphBuilder::with_room_for(0);
        for (source, target) in [(0, 0), (0, 2), (0, 2), (0, 3), (2, 3), (2, 0)] {
            builder.add_edge(source, target);
        }
        builder.add_node(3);
        let mut graph = builder.finish().unwrap();
        let lists =
            |graph: &Graph| Vec::from_iter(graph.nodes().map(|n| graph.targets(n).to_vec()));
        assert_eq!(lists(&graph), [vec![2, 3], vec![], vec![3, 0], vec![]]);
        graph.retain_edges(|source, target| source != 0 || target != 2);
        assert_eq!(lists(&graph), [vec![3], vec![], vec![3, 0], vec![]]);
    }
}
