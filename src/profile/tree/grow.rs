//! Builds a tree from the top, by splitting the samples of each node, so that what is pruned is never built.

use std::cmp::Reverse;
use std::ops::Range;

use super::paths::{END, Passed, Paths};
use crate::analysis::counter::Sum;
use crate::model::{StackCursor, StackWalker};
use crate::profile::{Collapse, EntryId, TreeOptions};

#[derive(Debug, Clone, Default)]
pub struct Node {
    pub sum: Sum,
    /// The sums of the root or facet above.
    pub base: Sum,
    pub depth: u32,
    /// The keys that it stands for, and the same for its samples and its children.
    pub steps: Range<u32>,
    pub samples: Range<u32>,
    pub children: Range<u32>,
}

#[derive(Debug)]
pub struct Grown {
    /// Siblings lie together, after their parent.
    pub nodes: Vec<Node>,
    pub steps: Vec<u32>,
    /// Each node's lie together.
    pub samples: Vec<u32>,
}

/// A sample, with all that splitting needs of it.
#[derive(Clone, Copy)]
struct Item {
    sum: Sum,
    cursor: StackCursor,
    sample: u32,
    /// Its branch, while its node is being split.
    branch: u32,
}

/// The samples of a node that go on to the same key.
struct Branch {
    key: u32,
    sum: Sum,
    /// First their number, and then where the next of them goes.
    place: u32,
}

/// A node whose children have not been made yet.
struct Bud {
    index: usize,
    /// `None` for the root.
    key: Option<u32>,
    /// Up to its key.
    passed: Passed,
}

struct Grower<'a, 'p> {
    paths: &'a Paths<'p>,
    shape: &'a TreeOptions<'a>,
    walker: StackWalker,
    nodes: Vec<Node>,
    steps: Vec<u32>,
    items: Vec<Item>,
    buds: Vec<Bud>,
    branches: Vec<Branch>,
    /// By key, and last for [`END`], its index in `branches`.
    slots: Vec<u32>,
    /// Buffers that are used again and again.
    spare: Vec<Item>,
    shared: Vec<EntryId>,
    children: Vec<(u32, Node)>,
}

pub fn grow(paths: &Paths<'_>, samples: &[u32], shape: &TreeOptions<'_>) -> Grown {
    let profile = paths.profile;
    let mut walker = shape.orientation.walker();
    let item = |&index: &u32| {
        let sample = profile.sample(index);
        Item {
            sum: sample.sum(),
            cursor: walker.start(&profile.tables.stacks, sample.stack),
            sample: index,
            branch: 0,
        }
    };
    let items: Vec<_> = samples.iter().map(item).collect();
    let sum = items.iter().map(|item| item.sum).sum();
    let mut grower = Grower {
        paths,
        shape,
        walker,
        nodes: vec![Node {
            sum,
            base: sum,
            samples: 0..samples.len() as u32,
            ..Node::default()
        }],
        steps: Vec::new(),
        items,
        buds: vec![Bud {
            index: 0,
            key: None,
            passed: Passed::default(),
        }],
        branches: Vec::new(),
        slots: vec![END; paths.key_count() + 1],
        spare: Vec::new(),
        shared: Vec::new(),
        children: Vec::new(),
    };
    // Depth first, so that a node's samples are still in the cache when its children are split.
    while let Some(bud) = grower.buds.pop() {
        grower.open(bud);
    }
    Grown {
        nodes: grower.nodes,
        steps: grower.steps,
        samples: grower.items.iter().map(|item| item.sample).collect(),
    }
}

impl Grower<'_, '_> {
    fn open(
        &mut self,
        Bud {
            index,
            key,
            mut passed,
        }: Bud,
    ) {
        let mut node = self.nodes[index].clone();
        let is_frame = key.is_some_and(|key| self.paths.is_frame(key));
        let may_merge = match self.shape.collapse {
            Collapse::Never => false,
            Collapse::Equal => is_frame || (key.is_none() && !self.paths.has_facets()),
            Collapse::OnlyChild => is_frame,
        };
        let first_step = self.steps.len() as u32;
        let samples = node.samples.start as usize..node.samples.end as usize;
        let mut next = key;
        loop {
            if let Some(key) = next {
                self.steps.push(key);
                passed = self.paths.past(passed, key);
            }
            if may_merge {
                passed = self.pass_shared_frames(samples.clone(), passed);
            }
            self.count_branches(samples.clone(), passed);
            next = self.only_way_on().filter(|_| may_merge);
            if next.is_none() {
                break;
            }
        }
        node.steps = first_step..self.steps.len() as u32;
        if self
            .shape
            .most_levels
            .is_none_or(|most| (node.depth as usize) < most)
        {
            self.split(&mut node, is_frame, passed);
        }
        self.nodes[index] = node;
    }

    /// Makes steps of the next frames that some items all have. That takes two passes, rather than two for each frame.
    fn pass_shared_frames(&mut self, range: Range<usize>, mut passed: Passed) -> Passed {
        /// Looking further would mostly be in vain.
        const MOST: usize = 32;
        let Self {
            paths,
            walker,
            shared,
            ..
        } = self;
        let tables = &paths.profile.tables;
        let items = &mut self.items[range];
        let Some(mut guide) = items.first().map(|item| item.cursor) else {
            return passed;
        };
        shared.clear();
        walker.take(
            &tables.stacks,
            &mut guide,
            paths.frames_left(passed).min(MOST) as u32,
            |frame| shared.push(frame),
        );
        for (index, item) in items.iter().enumerate() {
            if shared.is_empty() {
                return passed;
            }
            if let Some(later) = items.get(index + 16) {
                walker.prefetch(&tables.stacks, later.cursor);
            }
            let mut cursor = item.cursor;
            let same = shared
                .iter()
                .take_while(|&&frame| walker.advance(&tables.stacks, &mut cursor) == Some(frame));
            shared.truncate(same.count());
        }
        for item in items {
            walker.take(&tables.stacks, &mut item.cursor, shared.len() as u32, drop);
        }
        for key in shared.iter().map(|&frame| tables.row(frame).0) {
            self.steps.push(key);
            passed = paths.past(passed, key);
        }
        passed
    }

    /// The frame that all the branches just counted come to, if the shape takes that for the same node.
    fn only_way_on(&self) -> Option<u32> {
        let counts = |branch: &&Branch| branch.key != END || self.shape.collapse == Collapse::Equal;
        let mut ways = self.branches.iter().filter(counts);
        let only = ways.next().filter(|_| ways.next().is_none())?;
        self.paths.is_frame(only.key).then_some(only.key)
    }

    /// Moves each of some items on by a step, and sorts them into branches by where that leads.
    fn count_branches(&mut self, range: Range<usize>, passed: Passed) {
        let Self {
            paths,
            walker,
            branches,
            slots,
            ..
        } = self;
        let items = &mut self.items[range];
        let last = slots.len() - 1;
        branches
            .drain(..)
            .for_each(|branch| slots[last.min(branch.key as usize)] = END);
        // Keys are fetched in a loop of their own, so that many can be on their way from memory at once.
        for index in 0..items.len() {
            if let Some(later) = items.get(index + 16) {
                walker.prefetch(&paths.profile.tables.stacks, later.cursor);
            }
            let item = &mut items[index];
            item.branch = paths.next_key(item.sample, passed, walker, &mut item.cursor);
        }
        for item in items {
            let slot = &mut slots[last.min(item.branch as usize)];
            if *slot == END {
                *slot = branches.len() as u32;
                branches.push(Branch {
                    key: item.branch,
                    sum: Sum::default(),
                    place: 0,
                });
            }
            let branch = &mut branches[*slot as usize];
            branch.sum += item.sum;
            branch.place += 1;
            item.branch = *slot;
        }
    }

    /// Gives a node a child for each branch that is kept, and moves the samples of each branch together.
    fn split(&mut self, node: &mut Node, is_frame: bool, passed: Passed) {
        let base = if is_frame { node.base } else { node.sum };
        let mut start = node.samples.start;
        for branch in &mut self.branches {
            let samples = start..start + branch.place;
            branch.place = start;
            start = samples.end;
            if branch.key != END
                && (self.shape.keep)(branch.sum, base, self.paths.is_frame(branch.key))
            {
                let child = Node {
                    sum: branch.sum,
                    base,
                    depth: node.depth + 1,
                    samples,
                    ..Node::default()
                };
                self.children.push((branch.key, child));
            }
        }
        self.children.sort_by_key(|(_, child)| Reverse(child.sum));
        let first_child = self.nodes.len() as u32;
        for (key, child) in self.children.drain(..) {
            self.buds.push(Bud {
                index: self.nodes.len(),
                key: Some(key),
                passed,
            });
            self.nodes.push(child);
        }
        node.children = first_child..self.nodes.len() as u32;
        if self.branches.len() > 1 && !node.children.is_empty() {
            self.spare.clear();
            self.spare
                .extend(&self.items[node.samples.start as usize..node.samples.end as usize]);
            for item in &self.spare {
                let place = &mut self.branches[item.branch as usize].place;
                self.items[*place as usize] = *item;
                *place += 1;
            }
        }
    }
}
