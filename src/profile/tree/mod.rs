//! Call trees, and their nodes.

pub(crate) mod facet;
mod grow;
mod paths;

use grow::{Grown, Node, grow};
use paths::{Paths, Step};

use super::{Facet, FacetValue, Profile};
use crate::analysis::HeapUsage;
use crate::analysis::counter::Sum;
use crate::model::{PrefetchQueue, StackWalker, prefetch};

/// Which end of the stacks is next to a tree's root.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Orientation {
    /// The functions that were running, with their callers below them.
    #[default]
    CalleesFirst,
    /// The outermost functions, with what they called below them.
    CallersFirst,
}

impl Orientation {
    pub(crate) fn callers_first_if(chosen: bool) -> Self {
        if chosen {
            Self::CallersFirst
        } else {
            Self::CalleesFirst
        }
    }

    /// What steps through stacks from this end.
    pub(crate) fn walker(self) -> StackWalker {
        StackWalker::new(self == Self::CallersFirst)
    }
}

/// When a node and its child become one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Collapse {
    #[default]
    Never,
    /// When the child has all of the node's samples.
    Equal,
    /// When it is the only child, even if some stacks end at the node. The root and facets stay apart.
    OnlyChild,
}

/// How to build a tree.
#[derive(Clone, Copy)]
pub(crate) struct TreeOptions<'a> {
    pub orientation: Orientation,
    pub collapse: Collapse,
    /// What to branch on, in order.
    pub facets: &'a [Facet],
    pub most_levels: Option<usize>,
    pub most_frames: Option<usize>,
    /// Whether to keep a node, given its sums, those of the root or facet above it, and whether it is a frame.
    pub keep: &'a dyn Fn(Sum, Sum, bool) -> bool,
}

impl Default for TreeOptions<'_> {
    fn default() -> Self {
        Self {
            orientation: Orientation::default(),
            collapse: Collapse::default(),
            facets: &[Facet::Backtrace],
            most_levels: None,
            most_frames: None,
            keep: &|_, _, _| true,
        }
    }
}

/// The stacks of a [`Profile`], merged where they start alike.
#[derive(Debug)]
pub struct Tree<'p> {
    paths: Paths<'p>,
    /// Siblings lie together, after their parent.
    nodes: Vec<Node>,
    /// The keys of each node lie together.
    steps: Vec<u32>,
    /// Each node's samples lie together.
    order: Vec<u32>,
}

impl Profile {
    /// The call tree, with one function in each node and the heaviest children first.
    pub fn tree(&self, orientation: Orientation) -> Tree<'_> {
        self.tree_of(
            self.counted(),
            &TreeOptions {
                orientation,
                ..TreeOptions::default()
            },
        )
    }

    pub(crate) fn tree_of(&self, samples: Vec<u32>, shape: &TreeOptions<'_>) -> Tree<'_> {
        let paths = Paths::new(self, shape);
        let Grown {
            nodes,
            steps,
            samples,
        } = grow(&paths, &samples, shape);
        Tree {
            paths,
            nodes,
            steps,
            order: samples,
        }
    }
}

impl<'p> Tree<'p> {
    /// The node that holds everything. Its name is `All`.
    pub fn root(&self) -> ProfNode<'_> {
        ProfNode {
            tree: self,
            index: 0,
        }
    }

    /// Every node, each before its children. This takes no recursion, so it is safe on stacks of any depth.
    pub fn walk(&self) -> impl Iterator<Item = ProfNode<'_>> {
        let mut waiting = vec![self.root()];
        std::iter::from_fn(move || {
            let node = waiting.pop()?;
            waiting.extend(node.children().rev());
            Some(node)
        })
    }

    /// What became of the allocations under each node, by its [`index`](ProfNode::index). Each is added up once.
    pub(crate) fn heap_uses(&self) -> Vec<HeapUsage> {
        let mut uses = vec![HeapUsage::default(); self.nodes.len()];
        for node in (0..self.nodes.len() as u32)
            .rev()
            .map(|index| ProfNode { tree: self, index })
        {
            let rows = &self.profile().series.heap;
            let mut waiting = PrefetchQueue::default();
            let due = node
                .own_samples()
                .map(|index| &rows[index as usize].used)
                .filter_map(|used| {
                    prefetch(Some(used));
                    prefetch(Some(&used.suppressed));
                    waiting.pass(used)
                });
            let own = due.fold(HeapUsage::default(), |sum, used| sum.plus(used));
            let own = waiting.drain().fold(own, |sum, used| sum.plus(used));
            uses[node.index()] = node
                .children()
                .fold(own, |sum, child| sum.plus(&uses[child.index()]));
        }
        uses
    }

    pub(crate) fn profile(&self) -> &'p Profile {
        self.paths.profile
    }

    /// Reorders every node's children. Equal ones come in order of first appearance.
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

/// A function in a [`Tree`], with the weight of all the stacks that reach it by the same way.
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
            .map_or("All", Step::name)
    }

    /// What to show people: the name as a programmer would write it, with the least that tells it from its namesakes.
    pub fn label(&self) -> &'t str {
        self.steps()
            .next()
            .filter(|_| self.index > 0)
            .map_or("All", Step::label)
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

    pub(crate) fn index(&self) -> usize {
        self.index as usize
    }

    fn node(&self) -> &'t Node {
        &self.tree.nodes[self.index as usize]
    }

    /// The node's own step and those that collapsed into it. The root has only the latter.
    pub(crate) fn steps(&self) -> impl Iterator<Item = Step<'t>> + use<'t> {
        let tree = self.tree;
        self.node()
            .steps
            .clone()
            .map(move |step| tree.paths.step(tree.steps[step as usize]))
    }

    pub(crate) fn facet(&self) -> Option<&'t FacetValue> {
        if let Some(Step::Facet(value)) = self.steps().next() {
            Some(value)
        } else {
            None
        }
    }

    /// The sums of the root or facet above.
    pub(crate) fn base(&self) -> Sum {
        self.node().base
    }

    /// The samples that are in none of its children.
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

    pub(crate) fn samples(&self) -> &'t [u32] {
        &self.tree.order[self.node().samples.start as usize..self.node().samples.end as usize]
    }
}
