//! Builds a tree from the root down, by splitting the samples of each node among its children.
//!
//! Only the nodes that are expanded cost anything, so what is pruned or never looked at is never
//! built. It works like a radix sort of the samples by their paths. Each node owns a range of one
//! array of samples, and expanding it reorders that range so that each child owns a part:
//!
//! ```text
//! root   [ a;b   c   a   a;d ]
//! split  [ a;b   a   a;d ][ c ]      the children are `a` and `c`
//! split  [ a;b ][ a ][ a;d ]         `a` gets `b` and `d`; one sample ends at `a` itself
//! ```

use std::cmp::Reverse;
use std::ops::Range;

use super::options::{Collapse, TreeOptions};
use super::paths::{END, PathProgress, TreePaths};
use crate::analysis::WeightSum;
use crate::model::{StackCursor, StackWalker};
use crate::profile::{EntryId, Profile, ProfileTables};

/// How many samples ahead of the one in hand a stack is prefetched.
const PREFETCH_DISTANCE: usize = 16;

/// A node as it is stored. Its ranges index the arrays of the tree that it is in.
#[derive(Debug, Clone, Default)]
pub struct TreeNode {
    pub sum: WeightSum,
    /// The sum of the nearest root or facet above.
    pub base: WeightSum,
    pub depth: u32,
    /// The keys that it stands for. There are several where a chain of frames was merged.
    pub steps: Range<u32>,
    /// Its samples, including those of its children.
    pub samples: Range<u32>,
    pub children: Range<u32>,
}

/// A sample, with all that splitting needs of it, so that the profile need not be read again.
#[derive(Clone, Copy)]
struct SampleCursor {
    sum: WeightSum,
    /// It has passed the frames of the deepest node that the sample has reached.
    cursor: StackCursor,
    /// Its index in the profile.
    sample: u32,
    /// While its node is being split, its next key and then the index of its [`Branch`].
    branch: u32,
}

/// The samples of a node that go on to the same key.
struct Branch {
    key: u32,
    sum: WeightSum,
    /// First the number of the samples, and then, while they are moved, where the next one goes.
    place: u32,
}

/// A node whose children have not been made yet.
#[derive(Clone, Copy)]
pub struct PendingNode {
    /// Its index in [`TreeBuilder::nodes`].
    pub index: usize,
    /// `None` for the root.
    pub key: Option<u32>,
    /// How far its samples had come before `key`.
    passed: PathProgress,
}

/// A tree that is partly built. It does not borrow its profile, so that the two can be stored side
/// by side; every call must be given the profile and the options that it was made with.
pub struct TreeBuilder {
    pub paths: TreePaths,
    /// The root is first. Siblings are adjacent, heaviest first, and come after their parent.
    pub nodes: Vec<TreeNode>,
    /// The keys that the expanded nodes stand for.
    pub steps: Vec<u32>,
    /// The nodes that have been made and not expanded. The caller takes them from here.
    pub pending: Vec<PendingNode>,
    walker: StackWalker,
    items: Vec<SampleCursor>,
    /// The branches of the node that is being split.
    branches: Vec<Branch>,
    /// The index in `branches` of each key, or [`END`]. The last slot is that of `END` itself.
    slots: Vec<u32>,
    // These are scratch buffers, kept so that a split does not allocate.
    spare: Vec<SampleCursor>,
    shared: Vec<EntryId>,
    children: Vec<(u32, TreeNode)>,
}

impl TreeBuilder {
    /// A tree of the `samples` with these indexes that has only its root, which is pending.
    pub fn new(profile: &Profile, samples: &[u32], options: &TreeOptions<'_>) -> Self {
        let paths = TreePaths::new(profile, options);
        let mut walker = options.orientation.walker();
        let item = |&index: &u32| {
            let sample = profile.sample(index);
            SampleCursor {
                sum: sample.sum(),
                cursor: walker.start(&profile.tables.stacks, sample.stack),
                sample: index,
                branch: 0,
            }
        };
        let items: Vec<_> = samples.iter().map(item).collect();
        let sum = items.iter().map(|item| item.sum).sum();
        Self {
            slots: vec![END; paths.key_count() + 1],
            paths,
            walker,
            nodes: vec![TreeNode {
                sum,
                base: sum,
                samples: 0..samples.len() as u32,
                ..TreeNode::default()
            }],
            steps: Vec::new(),
            items,
            pending: vec![PendingNode {
                index: 0,
                key: None,
                passed: PathProgress::default(),
            }],
            branches: Vec::new(),
            spare: Vec::new(),
            shared: Vec::new(),
            children: Vec::new(),
        }
    }

    /// The indexes of the samples, in the order that the nodes' ranges refer to.
    pub fn sample_order(&self) -> Vec<u32> {
        self.items.iter().map(|item| item.sample).collect()
    }

    /// The weight of the stacks that end at a pending node, and whether any others go on.
    #[cfg(feature = "explore")]
    pub fn ending_weight(&self, node: PendingNode) -> (u64, bool) {
        let samples = &self.nodes[node.index].samples;
        let (mut weight, mut goes_on) = (0, false);
        for item in &self.items[samples.start as usize..samples.end as usize] {
            let ends_here = item.cursor.is_done();
            weight += if ends_here { item.sum.weight } else { 0 };
            goes_on |= !ends_here;
        }
        (weight, goes_on)
    }

    /// Merges into a node the frames that the options collapse, and makes its children, which
    /// are added to `pending`. A node must be expanded only once.
    pub fn expand(&mut self, profile: &Profile, options: &TreeOptions<'_>, node: PendingNode) {
        let PendingNode {
            index,
            key,
            mut passed,
        } = node;
        let tables = &profile.tables;
        let mut node = self.nodes[index].clone();
        let is_frame = key.is_some_and(|key| self.paths.is_frame(key));
        let may_merge = match options.collapse {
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
                passed = self.pass_shared_frames(tables, samples.clone(), passed);
            }
            self.count_branches(tables, samples.clone(), passed);
            next = self.only_next_frame(options.collapse).filter(|_| may_merge);
            if next.is_none() {
                break;
            }
        }
        node.steps = first_step..self.steps.len() as u32;
        if options
            .max_levels
            .is_none_or(|most| (node.depth as usize) < most)
        {
            self.split(options, &mut node, is_frame, passed);
        }
        self.nodes[index] = node;
    }

    /// Adds as steps the next frames that all the samples in `range` share. This is the fast path
    /// for a long chain of calls: it takes two passes in all, rather than two for each frame.
    fn pass_shared_frames(
        &mut self,
        tables: &ProfileTables,
        range: Range<usize>,
        mut passed: PathProgress,
    ) -> PathProgress {
        /// Chains are seldom longer than this, so looking further would mostly be wasted.
        const MAX_LOOKAHEAD: usize = 32;
        let Self {
            paths,
            walker,
            shared,
            ..
        } = self;
        let items = &mut self.items[range];
        let Some(mut guide) = items.first().map(|item| item.cursor) else {
            return passed;
        };
        shared.clear();
        walker.take(
            &tables.stacks,
            &mut guide,
            paths.frames_left(passed).min(MAX_LOOKAHEAD) as u32,
            |frame| shared.push(frame),
        );
        for (index, item) in items.iter().enumerate() {
            if shared.is_empty() {
                return passed;
            }
            if let Some(later) = items.get(index + PREFETCH_DISTANCE) {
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

    /// The frame of the only branch that was just counted, if `collapse` merges it into the node.
    fn only_next_frame(&self, collapse: Collapse) -> Option<u32> {
        let counts = |branch: &&Branch| branch.key != END || collapse == Collapse::Equal;
        let mut ways = self.branches.iter().filter(counts);
        let only = ways.next().filter(|_| ways.next().is_none())?;
        self.paths.is_frame(only.key).then_some(only.key)
    }

    /// Advances each sample in `range` by a step, and assigns it to the branch for that key.
    fn count_branches(
        &mut self,
        tables: &ProfileTables,
        range: Range<usize>,
        passed: PathProgress,
    ) {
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
        // Keys are fetched in a loop of their own, so that many cache misses overlap.
        for index in 0..items.len() {
            if let Some(later) = items.get(index + PREFETCH_DISTANCE) {
                walker.prefetch(&tables.stacks, later.cursor);
            }
            let item = &mut items[index];
            item.branch = paths.next_key(tables, item.sample, passed, walker, &mut item.cursor);
        }
        for item in items {
            let slot = &mut slots[last.min(item.branch as usize)];
            if *slot == END {
                *slot = branches.len() as u32;
                branches.push(Branch {
                    key: item.branch,
                    sum: WeightSum::default(),
                    place: 0,
                });
            }
            let branch = &mut branches[*slot as usize];
            branch.sum += item.sum;
            branch.place += 1;
            item.branch = *slot;
        }
    }

    /// Gives a node a child for each branch that is kept, and makes each branch's samples adjacent.
    fn split(
        &mut self,
        options: &TreeOptions<'_>,
        node: &mut TreeNode,
        is_frame: bool,
        passed: PathProgress,
    ) {
        let base = if is_frame { node.base } else { node.sum };
        let mut start = node.samples.start;
        for branch in &mut self.branches {
            let samples = start..start + branch.place;
            branch.place = start;
            start = samples.end;
            if branch.key != END
                && (options.keep)(branch.sum, base, self.paths.is_frame(branch.key))
            {
                let child = TreeNode {
                    sum: branch.sum,
                    base,
                    depth: node.depth + 1,
                    samples,
                    ..TreeNode::default()
                };
                self.children.push((branch.key, child));
            }
        }
        self.children.sort_by_key(|(_, child)| Reverse(child.sum));
        let first_child = self.nodes.len() as u32;
        for (key, child) in self.children.drain(..) {
            self.pending.push(PendingNode {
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
