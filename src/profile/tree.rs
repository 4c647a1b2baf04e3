//! Call trees, built from the top by splitting the samples of each node, so that what is pruned is never built.

use std::cmp::Reverse;
use std::ops::Range;

use super::{Facet, FacetValue, Profile, Sum};
use crate::model::Map;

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
        if chosen { Self::CallersFirst } else { Self::CalleesFirst }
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
pub(crate) struct Shape<'a> {
    pub orientation: Orientation,
    pub collapse: Collapse,
    /// What to branch on, in order.
    pub facets: &'a [Facet],
    pub most_levels: Option<usize>,
    pub most_frames: Option<usize>,
    /// Whether to keep a node, given its sums, those of the root or facet above it, and whether it is a frame.
    pub keep: &'a dyn Fn(Sum, Sum, bool) -> bool,
}

impl Default for Shape<'_> {
    fn default() -> Self {
        let (orientation, collapse, most_levels, most_frames) = Default::default();
        Self { orientation, collapse, facets: &[Facet::Backtrace], most_levels, most_frames, keep: &|_, _, _| true }
    }
}

/// One step on the way from the root to a node.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Step<'a> {
    Function(&'a str),
    Facet(&'a FacetValue),
}

impl<'a> Step<'a> {
    pub fn label(self) -> &'a str {
        match self {
            Self::Function(label) => label,
            Self::Facet(value) => &value.label,
        }
    }
}

#[derive(Debug, Clone, Default)]
struct Node {
    sum: Sum,
    /// The sums of the root or facet above.
    base: Sum,
    depth: u32,
    /// The positions, in the path of the sample `guide`, that it stands for.
    steps: Range<u32>,
    guide: u32,
    samples: Range<u32>,
    children: Range<u32>,
}

/// The way from the root to each sample, as keys: a function, or past the functions a facet's value.
#[derive(Debug)]
struct Paths<'p> {
    profile: &'p Profile,
    callers_first: bool,
    most_frames: usize,
    /// How many facets there are, and how many of them come before the stack.
    facets: usize,
    leading: usize,
    keys: Vec<u32>,
    values: Vec<FacetValue>,
}

const END: u32 = u32::MAX;

impl<'p> Paths<'p> {
    fn new(profile: &'p Profile, shape: &Shape<'_>) -> Self {
        let stack_at = shape.facets.iter().position(|&facet| facet == Facet::Backtrace);
        let facets: Vec<_> = shape.facets.iter().copied().filter(|&facet| facet != Facet::Backtrace).collect();
        let (mut known, mut keys, mut values) = (Map::default(), Vec::new(), Vec::new());
        for index in 0..profile.series.heap.len() as u32 {
            keys.extend(facets.iter().map(|facet| {
                *known.entry((*facet, facet.number(profile, index))).or_insert_with_key(|&(_, number)| {
                    values.push(facet.value(profile, number));
                    (profile.tables.functions.len() + values.len() - 1) as u32
                })
            }));
        }
        Self {
            profile,
            callers_first: shape.orientation == Orientation::CallersFirst,
            most_frames: stack_at.map_or(0, |_| shape.most_frames.unwrap_or(usize::MAX)),
            facets: facets.len(),
            leading: stack_at.unwrap_or(facets.len()),
            keys,
            values,
        }
    }

    #[inline]
    fn key(&self, sample: u32, position: u32) -> u32 {
        let facet = |at| if at < self.facets { self.keys[sample as usize * self.facets + at] } else { END };
        let Some(level) = (position as usize).checked_sub(self.leading) else { return facet(position as usize) };
        let stack = self.profile.stack_of(sample);
        match stack.len().min(self.most_frames) {
            depth if level >= depth => facet(position as usize - depth),
            _ if self.callers_first => stack[stack.len() - 1 - level],
            _ => stack[level],
        }
    }

    fn is_frame(&self, key: u32) -> bool {
        (key as usize) < self.profile.tables.functions.len()
    }

    fn step(&self, key: u32) -> Step<'_> {
        match (key as usize).checked_sub(self.profile.tables.functions.len()) {
            Some(value) => Step::Facet(&self.values[value]),
            None => Step::Function(self.profile.tables.label(key)),
        }
    }
}

/// The stacks of a [`Profile`], merged where they start alike.
#[derive(Debug)]
pub struct Tree<'p> {
    paths: Paths<'p>,
    /// Siblings lie together, after their parent.
    nodes: Vec<Node>,
    /// Each node's samples lie together.
    order: Vec<u32>,
}

/// The samples of a node that go on to the same key.
struct Branch {
    key: u32,
    sum: Sum,
    guide: u32,
    /// First their number, and then where the next of them goes.
    place: u32,
}

/// Buffers that splitting reuses.
#[derive(Default)]
struct Scratch {
    branches: Vec<Branch>,
    /// By key, and last for [`END`], its index in `branches`.
    slots: Vec<u32>,
    samples: Vec<(u32, u32)>,
}

impl Profile {
    /// The call tree, with one function in each node and the heaviest children first.
    pub fn tree(&self, orientation: Orientation) -> Tree<'_> {
        self.tree_of(self.counted(), &Shape { orientation, ..Shape::default() })
    }

    pub(crate) fn tree_of(&self, samples: Vec<u32>, shape: &Shape<'_>) -> Tree<'_> {
        let (sum, all) = (self.sum(&samples), 0..samples.len() as u32);
        let root = Node { sum, base: sum, samples: all, ..Node::default() };
        let mut tree = Tree { paths: Paths::new(self, shape), nodes: vec![root], order: samples };
        let keys = self.tables.functions.len() + tree.paths.values.len();
        let mut scratch = Scratch { slots: vec![END; keys + 1], ..Scratch::default() };
        // Depth first, so that a node's stacks are still in the cache when its children are split.
        let mut waiting = vec![0];
        while let Some(index) = waiting.pop() {
            tree.expand(index, shape, &mut scratch);
            waiting.extend(tree.nodes[index].children.clone().map(|child| child as usize));
        }
        tree
    }
}

impl<'p> Tree<'p> {
    /// The node that holds everything. Its name is `All`.
    pub fn root(&self) -> ProfNode<'_> {
        ProfNode { tree: self, index: 0 }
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

    pub(crate) fn profile(&self) -> &'p Profile {
        self.paths.profile
    }

    /// Reorders every node's children. Equal ones come in order of first appearance.
    pub(crate) fn sort_by_key<K: Ord>(&mut self, key: impl Fn(ProfNode<'_>) -> K) {
        for parent in 0..self.nodes.len() {
            let children = self.nodes[parent].children.clone();
            let keyed = |index| (key(ProfNode { tree: self, index }), self.nodes[index as usize].clone());
            let mut sorted: Vec<_> = children.clone().filter(|_| children.len() > 1).map(keyed).collect();
            sorted.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.samples.start.cmp(&b.1.samples.start)));
            children.zip(sorted).for_each(|(index, (_, node))| self.nodes[index as usize] = node);
        }
    }

    /// Lengthens a node while it has one way on, and then gives it its children.
    fn expand(&mut self, index: usize, shape: &Shape<'_>, scratch: &mut Scratch) {
        let mut node = self.nodes[index].clone();
        let is_frame = !node.steps.is_empty() && self.paths.is_frame(self.paths.key(node.guide, node.steps.start));
        let range = node.samples.start as usize..node.samples.end as usize;
        loop {
            self.count_branches(range.clone(), node.steps.end, scratch);
            let mut onward = scratch.branches.iter().filter(|branch| branch.key != END);
            let (Some(only), None) = (onward.next(), onward.next()) else { break };
            let merges = match shape.collapse {
                Collapse::Never => false,
                Collapse::Equal => scratch.branches.len() == 1 && (is_frame || (index == 0 && self.paths.facets == 0)),
                Collapse::OnlyChild => is_frame,
            };
            if !merges || !self.paths.is_frame(only.key) {
                break;
            }
            (node.guide, node.steps.end) = (only.guide, node.steps.end + 1);
        }
        let first_child = self.nodes.len();
        if shape.most_levels.is_none_or(|most| (node.depth as usize) < most) {
            let (base, mut start) = (if is_frame { node.base } else { node.sum }, node.samples.start);
            for branch in &mut scratch.branches {
                let samples = start..start + std::mem::replace(&mut branch.place, start);
                start = samples.end;
                if branch.key != END && (shape.keep)(branch.sum, base, self.paths.is_frame(branch.key)) {
                    let (sum, guide, steps) = (branch.sum, branch.guide, node.steps.end..node.steps.end + 1);
                    self.nodes.push(Node { sum, base, depth: node.depth + 1, steps, guide, samples, children: 0..0 });
                }
            }
            for &(sample, slot) in &scratch.samples {
                let place = &mut scratch.branches[slot as usize].place;
                self.order[*place as usize] = sample;
                *place += 1;
            }
            self.nodes[first_child..].sort_by_key(|child| Reverse(child.sum));
        }
        node.children = first_child as u32..self.nodes.len() as u32;
        self.nodes[index] = node;
    }

    fn count_branches(&self, range: Range<usize>, position: u32, Scratch { branches, slots, samples }: &mut Scratch) {
        let last = slots.len() - 1;
        branches.drain(..).for_each(|branch| slots[last.min(branch.key as usize)] = END);
        samples.clear();
        for &sample in &self.order[range] {
            let key = self.paths.key(sample, position);
            let slot = &mut slots[last.min(key as usize)];
            if *slot == END {
                *slot = branches.len() as u32;
                branches.push(Branch { key, sum: Sum::default(), guide: sample, place: 0 });
            }
            let branch = &mut branches[*slot as usize];
            (branch.sum, branch.place) = (branch.sum.plus(self.paths.profile.sample(sample)), branch.place + 1);
            samples.push((sample, *slot));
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
        self.steps().next().filter(|_| self.index > 0).map_or("All", Step::label)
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
        self.node().children.clone().map(move |index| Self { tree, index })
    }

    fn node(&self) -> &'t Node {
        &self.tree.nodes[self.index as usize]
    }

    /// The node's own step and those that collapsed into it. The root has only the latter.
    pub(crate) fn steps(&self) -> impl Iterator<Item = Step<'t>> + use<'t> {
        let (paths, node) = (&self.tree.paths, self.node());
        node.steps.clone().map(move |position| paths.step(paths.key(node.guide, position)))
    }

    pub(crate) fn facet(&self) -> Option<&'t FacetValue> {
        if let Some(Step::Facet(value)) = self.steps().next() { Some(value) } else { None }
    }

    /// The sums of the root or facet above.
    pub(crate) fn base(&self) -> Sum {
        self.node().base
    }

    /// The positions in a path that the node stands for.
    pub(crate) fn positions(&self) -> Range<u32> {
        self.node().steps.clone()
    }

    /// The samples that are in none of its children.
    pub(crate) fn own_samples(&self) -> impl Iterator<Item = u32> + use<'t> {
        let (all, order) = (&self.node().samples, &self.tree.order);
        let mut taken: Vec<_> =
            self.children().map(|child| child.node().samples.clone()).chain([all.end..all.end]).collect();
        taken.sort_unstable_by_key(|range| range.start);
        let gaps = taken
            .into_iter()
            .scan(all.start, |start, range| Some(std::mem::replace(start, range.end) as usize..range.start as usize));
        gaps.flat_map(move |gap| order[gap].iter().copied())
    }

    pub(crate) fn samples(&self) -> &'t [u32] {
        &self.tree.order[self.node().samples.start as usize..self.node().samples.end as usize]
    }
}
