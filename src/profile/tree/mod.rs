//! Call trees, and their nodes.
//!
//! A tree is built by splitting a node's samples among its children (`grow`). A [`Tree`] does that
//! at once, as far as its pruning allows, and in parallel (`subtrees`). A `LazyTree` does it only
//! for the nodes that are asked for, and needs no samples' indexes, so its `splitter` can move many
//! stacks as one.

pub(crate) mod facet;
mod grow;
#[cfg(feature = "explore")]
pub(crate) mod lazy;
mod options;
mod paths;
#[cfg(feature = "explore")]
mod splitter;
mod subtrees;

use grow::{PathReader, TreeNode, TreeSource};
pub use options::Orientation;
pub(crate) use options::{Collapse, TreeOptions};
use paths::{TreePaths, TreeStep};

use super::{EntryId, FacetValue, Profile};
use crate::analysis::{HeapUsage, WeightSum};

/// The stacks of a [`Profile`], merged where they start alike.
#[derive(Debug)]
pub struct Tree<'p> {
    profile: &'p Profile,
    orientation: Orientation,
    paths: TreePaths,
    /// The root is first. Siblings are adjacent, and come after their parent.
    nodes: Vec<TreeNode>,
    /// The keys that the nodes stand for. Each node has a range of them.
    steps: Vec<u32>,
    /// Indexes of the profile's samples, in an order in which those of each node are adjacent.
    order: Vec<u32>,
}

impl<'p> Tree<'p> {
    /// The tree of the samples with these indexes.
    pub(crate) fn new(profile: &'p Profile, samples: Vec<u32>, options: &TreeOptions<'_>) -> Self {
        let (reader, mut items) = PathReader::new(profile, &samples, options);
        let source = TreeSource {
            tables: &profile.tables,
            options,
            reader: &reader,
        };
        let built = subtrees::build(source, &mut items);
        let mut order = samples;
        for (sample, item) in order.iter_mut().zip(items) {
            *sample = item.sample;
        }
        Self {
            profile,
            orientation: options.orientation,
            order,
            paths: reader.paths,
            nodes: built.nodes,
            steps: built.steps,
        }
    }

    /// The node that holds everything. Its name is `All`.
    pub fn root(&self) -> ProfNode<'_> {
        ProfNode {
            tree: self,
            index: 0,
        }
    }

    /// Every node, each before its children. This takes no recursion, so it is safe on stacks of
    /// any depth.
    pub fn walk(&self) -> impl Iterator<Item = ProfNode<'_>> {
        let mut waiting = vec![self.root()];
        std::iter::from_fn(move || {
            let node = waiting.pop()?;
            waiting.extend(node.children().rev());
            Some(node)
        })
    }

    /// The heap usage under each node, indexed by [`ProfNode::index`]. It works from the leaves
    /// up, so each sample is added only once.
    pub(crate) fn heap_uses(&self) -> Vec<HeapUsage> {
        let mut uses = vec![HeapUsage::default(); self.nodes.len()];
        for node in (0..self.nodes.len() as u32)
            .rev()
            .map(|index| ProfNode { tree: self, index })
        {
            let own = self.profile().series.heap.usage_of(node.own_samples());
            uses[node.index()] = node
                .children()
                .fold(own, |sum, child| sum.plus(&uses[child.index()]));
        }
        uses
    }

    pub(crate) fn profile(&self) -> &'p Profile {
        self.profile
    }

    pub(crate) fn orientation(&self) -> Orientation {
        self.orientation
    }

    /// Sorts every node's children by `key`. Ties come in order of first appearance.
    pub(crate) fn sort_by_key<K: Ord>(&mut self, key: impl Fn(ProfNode<'_>) -> K) {
        for parent in 0..self.nodes.len() {
            let children = self.nodes[parent].children.clone();
            let keyed = |index| {
                (
                    key(ProfNode { tree: self, index }),
                    self.nodes[index as usize].clone(),
                )
            };
            let mut sorted: Vec<_> = children
                .clone()
                .filter(|_| children.len() > 1)
                .map(keyed)
                .collect();
            sorted.sort_by(|a, b| {
                a.0.cmp(&b.0)
                    .then(a.1.samples.start.cmp(&b.1.samples.start))
            });
            children
                .zip(sorted)
                .for_each(|(index, (_, node))| self.nodes[index as usize] = node);
        }
    }
}

/// A function in a [`Tree`], with the weight of all the stacks that reach it by the same path.
#[derive(Debug, Clone, Copy)]
pub struct ProfNode<'t> {
    tree: &'t Tree<'t>,
    index: u32,
}

impl<'t> ProfNode<'t> {
    /// The function's name, or `All` for the root.
    pub fn name(&self) -> &'t str {
        self.steps()
            .next()
            .filter(|_| self.index > 0)
            .map_or("All", TreeStep::name)
    }

    /// The text to display: the name as a programmer would write it, with just enough added to
    /// tell it from other functions of that name.
    pub fn label(&self) -> &'t str {
        self.steps()
            .next()
            .filter(|_| self.index > 0)
            .map_or("All", TreeStep::label)
    }

    /// The name of the binary that the function is in, if that is known. The root has none.
    pub fn module(&self) -> Option<&'t str> {
        self.tree.profile.describe(self.row()?).module()
    }

    /// The source file that declares the function, if that is known. The root has none.
    pub fn file(&self) -> Option<&'t str> {
        self.tree.profile.describe(self.row()?).file()
    }

    /// The line that declares the function or, in a view [by line](crate::View::by), the node's
    /// own line, if that is known. The root has none.
    pub fn line(&self) -> Option<u32> {
        self.tree.profile.describe(self.row()?).line()
    }

    /// The part of the node's weight in which its function was the innermost one.
    ///
    /// Over all the nodes of a function, this adds up to its
    /// [`FunctionWeight::self_weight`](crate::FunctionWeight::self_weight). With callers first, it
    /// is the weight that none of the node's children has. With callees first, it is all of the
    /// weight for a child of the root, and 0 for the callers below. The root has none.
    pub fn self_weight(&self) -> u64 {
        match (self.tree.orientation, self.depth()) {
            (_, 0) | (Orientation::CalleesFirst, 2..) => 0,
            (Orientation::CalleesFirst, 1) => self.weight(),
            (Orientation::CallersFirst, _) => {
                self.weight() - self.children().map(|child| child.weight()).sum::<u64>()
            }
        }
    }

    /// The weight of the node and everything below it.
    pub fn weight(&self) -> u64 {
        self.node().sum.weight
    }

    /// The number of events, spans or blocks behind the weight.
    pub fn hits(&self) -> u64 {
        self.node().sum.hits
    }

    /// How far it is below the root, whose depth is 0.
    pub fn depth(&self) -> usize {
        self.node().depth as usize
    }

    /// The nodes directly below, heaviest first.
    pub fn children(&self) -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator + use<'t> {
        let tree = self.tree;
        self.node()
            .children
            .clone()
            .map(move |index| Self { tree, index })
    }

    /// A number below the count of the tree's nodes, for indexing tables kept beside it.
    pub(crate) fn index(&self) -> usize {
        self.index as usize
    }

    /// The row of the profile that the node stands for. The root and facets have none.
    fn row(&self) -> Option<EntryId> {
        self.steps().next().filter(|_| self.index > 0)?.row()
    }

    fn node(&self) -> &'t TreeNode {
        &self.tree.nodes[self.index as usize]
    }

    /// The node's own step and those that collapsed into it. The root has only the latter.
    pub(crate) fn steps(&self) -> impl Iterator<Item = TreeStep<'t>> + use<'t> {
        let tree = self.tree;
        self.node()
            .steps
            .clone()
            .map(move |step| tree.paths.step(tree.profile, tree.steps[step as usize]))
    }

    pub(crate) fn facet(&self) -> Option<&'t FacetValue> {
        if let Some(TreeStep::Facet(value)) = self.steps().next() {
            Some(value)
        } else {
            None
        }
    }

    /// The sum of the nearest root or facet above, which the node's percentages are shares of.
    pub(crate) fn base(&self) -> WeightSum {
        self.node().base
    }

    /// The indexes of the node's samples that are in none of its children, because their stacks
    /// end here or their child was pruned.
    pub(crate) fn own_samples(&self) -> impl Iterator<Item = u32> + use<'t> {
        let all = &self.node().samples;
        let order = &self.tree.order;
        let mut taken: Vec<_> = self
            .children()
            .map(|child| child.node().samples.clone())
            .chain(std::iter::once(all.end..all.end))
            .collect();
        taken.sort_unstable_by_key(|range| range.start);
        let gaps = taken.into_iter().scan(all.start, |start, range| {
            Some(std::mem::replace(start, range.end) as usize..range.start as usize)
        });
        gaps.flat_map(move |gap| order[gap].iter().copied())
    }

    /// The indexes of the samples of the node and of everything below it.
    pub(crate) fn samples(&self) -> &'t [u32] {
        &self.tree.order[self.node().samples.start as usize..self.node().samples.end as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::query::Query;

    const ORIENTATIONS: [Orientation; 2] = [Orientation::CallersFirst, Orientation::CalleesFirst];

    #[test]
    fn self_weight_is_where_the_function_was_innermost() {
        let folded = b"main 1\nmain;a 2\nmain;a;b 4\nmain;b 8\n";
        let profile = Query::bytes("folded", &folded[..]).run().unwrap();
        let self_weights = |orientation| {
            let tree = profile.tree(orientation);
            let describe = |node: ProfNode<'_>| format!("{}={}", node.name(), node.self_weight());
            tree.walk().map(describe).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(
            self_weights(Orientation::CallersFirst),
            "All=0 main=1 b=8 a=2 b=4"
        );
        assert_eq!(
            self_weights(Orientation::CalleesFirst),
            "All=0 b=12 main=0 a=0 main=0 a=2 main=0 main=1"
        );
    }

    #[test]
    fn nodes_agree_with_the_table_of_functions() {
        let profile = Query::file("samples/perf.data").run().unwrap();
        let functions = profile.functions();
        assert!(functions.iter().any(|function| function.line().is_some()));
        for tree in ORIENTATIONS.map(|orientation| profile.tree(orientation)) {
            let root = tree.root();
            assert_eq!(
                (root.module(), root.file(), root.line()),
                (None, None, None)
            );
            for function in &functions {
                let nodes = || tree.walk().filter(|node| node.label() == function.label());
                let own: u64 = nodes().map(|node| node.self_weight()).sum();
                assert_eq!(own, function.self_weight(), "{}", function.label());
                for node in nodes() {
                    assert_eq!(
                        (node.module(), node.file(), node.line()),
                        (function.module(), function.file(), function.line())
                    );
                }
            }
        }
    }
}
