//! Builds a tree from the top, by splitting the samples of each node, so that what is pruned is never built.

use std::cmp::Reverse;
use std::ops::Range;

use super::paths::{END, Paths};
use super::{Collapse, EntryId, Shape, Sum};

#[derive(Debug, Clone, Default)]
pub struct Node {
    pub sum: Sum,
    /// The sums of the root or facet above.
    pub base: Sum,
    pub depth: u32,
    /// The positions, in the path of the sample `guide`, that it stands for.
    pub steps: Range<u32>,
    pub guide: u32,
    pub samples: Range<u32>,
    pub children: Range<u32>,
}

/// A sample, with all that splitting needs of it.
#[derive(Clone, Copy)]
struct Item<'p> {
    stack: &'p [EntryId],
    sum: Sum,
    sample: u32,
    /// Its branch, while its node is being split.
    branch: u32,
}

/// The samples of a node that go on to the same key.
struct Branch {
    key: u32,
    sum: Sum,
    guide: u32,
    /// First their number, and then where the next of them goes.
    place: u32,
}

struct Grower<'a, 'p> {
    paths: &'a Paths<'p>,
    shape: &'a Shape<'a>,
    nodes: Vec<Node>,
    items: Vec<Item<'p>>,
    branches: Vec<Branch>,
    /// By key, and last for [`END`], its index in `branches`.
    slots: Vec<u32>,
    spare: Vec<Item<'p>>,
}

/// The nodes, with siblings together and after their parent, and the samples, with each node's together.
pub fn grow(paths: &Paths<'_>, samples: &[u32], shape: &Shape<'_>) -> (Vec<Node>, Vec<u32>) {
    let profile = paths.profile;
    let item =
        |&sample: &u32| Item { stack: profile.stack_of(sample), sum: profile.sample(sample).sum(), sample, branch: 0 };
    let sum = profile.sum(samples);
    let nodes = vec![Node { sum, base: sum, samples: 0..samples.len() as u32, ..Node::default() }];
    let items = samples.iter().map(item).collect();
    let slots = vec![END; paths.key_count() + 1];
    let mut grower = Grower { paths, shape, nodes, items, branches: Vec::new(), slots, spare: Vec::new() };
    // Depth first, so that a node's stacks are still in the cache when its children are split.
    let mut waiting = vec![0];
    while let Some(index) = waiting.pop() {
        let mut node = grower.nodes[index].clone();
        let is_frame =
            index > 0 && paths.is_frame(paths.key(node.guide, profile.stack_of(node.guide), node.steps.start));
        grower.lengthen(&mut node, is_frame);
        grower.split(&mut node, is_frame);
        waiting.extend(node.children.clone().map(|child| child as usize));
        grower.nodes[index] = node;
    }
    (grower.nodes, grower.items.iter().map(|item| item.sample).collect())
}

impl Grower<'_, '_> {
    /// Adds steps to a node while it has one way on, and leaves its branches counted.
    fn lengthen(&mut self, node: &mut Node, is_frame: bool) {
        let range = node.samples.start as usize..node.samples.end as usize;
        let may_merge = match self.shape.collapse {
            Collapse::Never => false,
            Collapse::Equal => is_frame || (node.depth == 0 && !self.paths.has_facets()),
            Collapse::OnlyChild => is_frame,
        };
        if let Some(first) = self.items[range.clone()].first().filter(|_| may_merge) {
            // What all the stacks share is found in one pass over each, rather than in one for each level.
            let items = &self.items[range.clone()];
            let shared = items.iter().enumerate().try_fold(usize::MAX, |most, (index, item)| {
                items.get(index + 16).into_iter().for_each(|later| self.paths.expect(later.stack, node.steps.end));
                Some(self.paths.shared_frames([first.stack, item.stack], node.steps.end, most))
                    .filter(|&shared| shared > 0)
            });
            node.guide = first.sample;
            node.steps.end += shared.unwrap_or(0) as u32;
        }
        loop {
            self.count_branches(range.clone(), node.steps.end);
            let mut onward = self.branches.iter().filter(|branch| branch.key != END);
            match (onward.next(), onward.next()) {
                (Some(only), None)
                    if may_merge && self.shape.collapse == Collapse::OnlyChild && self.paths.is_frame(only.key) =>
                {
                    node.guide = only.guide;
                    node.steps.end += 1;
                }
                _ => return,
            }
        }
    }

    fn count_branches(&mut self, range: Range<usize>, position: u32) {
        let Self { branches, slots, .. } = self;
        let last = slots.len() - 1;
        branches.drain(..).for_each(|branch| slots[last.min(branch.key as usize)] = END);
        // Keys are fetched in a loop of their own, so that many can be on their way from memory at once.
        self.items[range.clone()]
            .iter_mut()
            .for_each(|item| item.branch = self.paths.key(item.sample, item.stack, position));
        for item in &mut self.items[range] {
            let slot = &mut slots[last.min(item.branch as usize)];
            if *slot == END {
                *slot = branches.len() as u32;
                branches.push(Branch { key: item.branch, sum: Sum::default(), guide: item.sample, place: 0 });
            }
            let branch = &mut branches[*slot as usize];
            branch.sum += item.sum;
            branch.place += 1;
            item.branch = *slot;
        }
    }

    /// Gives a node a child for each branch that is kept, and moves the samples of each branch together.
    fn split(&mut self, node: &mut Node, is_frame: bool) {
        if self.shape.most_levels.is_some_and(|most| node.depth as usize >= most) {
            return;
        }
        let base = if is_frame { node.base } else { node.sum };
        let first_child = self.nodes.len();
        let mut start = node.samples.start;
        for branch in &mut self.branches {
            let samples = start..start + std::mem::replace(&mut branch.place, start);
            start = samples.end;
            if branch.key != END && (self.shape.keep)(branch.sum, base, self.paths.is_frame(branch.key)) {
                let sum = branch.sum;
                let guide = branch.guide;
                let steps = node.steps.end..node.steps.end + 1;
                self.nodes.push(Node { sum, base, depth: node.depth + 1, steps, guide, samples, children: 0..0 });
            }
        }
        node.children = first_child as u32..self.nodes.len() as u32;
        self.nodes[first_child..].sort_by_key(|child| Reverse(child.sum));
        if self.branches.len() > 1 && !node.children.is_empty() {
            self.spare.clear();
            self.spare.extend(&self.items[node.samples.start as usize..node.samples.end as usize]);
            for item in &self.spare {
                let place = &mut self.branches[item.branch as usize].place;
                self.items[*place as usize] = *item;
                *place += 1;
            }
        }
    }
}
