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

use rayon::prelude::*;

use super::options::{Collapse, TreeOptions};
use super::paths::{END, PathProgress, TreePaths};
use crate::analysis::WeightSum;
use crate::model::{StackCursor, StackWalker};
use crate::profile::{EntryId, Profile, ProfileTables};

/// How many samples ahead of the one in hand a stack is prefetched.
const PREFETCH_DISTANCE: usize = 16;
/// With fewer samples in a node than this, waking threads costs more than it saves.
const MIN_PARALLEL_SAMPLES: usize = 1 << 15;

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

impl TreeNode {
    /// The root of a tree of all these samples.
    pub fn root(items: &[SampleCursor]) -> Self {
        let sum = items.iter().map(|item| item.sum).sum();
        Self {
            sum,
            base: sum,
            samples: 0..items.len() as u32,
            ..Self::default()
        }
    }
}

/// A sample, with all that splitting needs of it, so that the profile need not be read again.
#[derive(Clone, Copy)]
pub struct SampleCursor {
    sum: WeightSum,
    /// It has passed the frames of the deepest node that the sample has reached.
    cursor: StackCursor,
    /// Its index in the profile.
    pub sample: u32,
    /// While its node is being split, its next key and then the index of its [`Branch`].
    branch: u32,
}

/// Given the samples of a node that has not been expanded, returns the weight of those whose stacks
/// end at that node, and whether any stack has further frames.
#[cfg(feature = "explore")]
pub fn ending_weight(items: &[SampleCursor]) -> (u64, bool) {
    let (mut weight, mut goes_on) = (0, false);
    for item in items {
        let ends_here = item.cursor.is_done();
        weight += if ends_here { item.sum.weight } else { 0 };
        goes_on |= !ends_here;
    }
    (weight, goes_on)
}

/// The samples of a node that go on to the same key.
struct Branch {
    key: u32,
    sum: WeightSum,
    /// First the number of the samples, and then, while they are moved, where the next one goes.
    place: u32,
}

/// A node whose children have not been made yet. The default is the root.
#[derive(Clone, Copy, Default)]
pub struct PendingNode {
    /// Its index in [`TreeBuilder::nodes`].
    pub index: usize,
    /// `None` for the root.
    pub key: Option<u32>,
    /// How far its samples had come before `key`.
    passed: PathProgress,
}

/// How to step along the paths of a tree's samples. It does not borrow its profile, so that the two
/// can be stored side by side.
pub struct PathReader {
    pub paths: TreePaths,
    walker: StackWalker,
}

impl PathReader {
    /// Returns a reader, and a cursor at the root for each of the `samples` with these indexes.
    pub fn new(
        profile: &Profile,
        samples: &[u32],
        options: &TreeOptions<'_>,
    ) -> (Self, Vec<SampleCursor>) {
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
        let items = samples.iter().map(item).collect();
        (Self { paths, walker }, items)
    }
}

/// What a tree is built from. `reader` must have been made from the same profile and options.
#[derive(Clone, Copy)]
pub struct TreeSource<'a> {
    pub tables: &'a ProfileTables,
    pub options: &'a TreeOptions<'a>,
    pub reader: &'a PathReader,
}

/// A tree, or a subtree, that is partly built.
pub struct TreeBuilder {
    /// The root is first. Siblings are adjacent, heaviest first, and come after their parent.
    pub nodes: Vec<TreeNode>,
    /// The keys that the expanded nodes stand for.
    pub steps: Vec<u32>,
    /// The nodes that have been made and not expanded. The caller takes them from here.
    pub pending: Vec<PendingNode>,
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
    /// A tree that has only its `root`.
    pub fn new(reader: &PathReader, root: TreeNode) -> Self {
        Self {
            slots: vec![END; reader.paths.key_count() + 1],
            nodes: vec![root],
            steps: Vec::new(),
            pending: Vec::new(),
            branches: Vec::new(),
            spare: Vec::new(),
            shared: Vec::new(),
            children: Vec::new(),
        }
    }

    /// Merges into a node the frames that the options collapse, and makes its children, which
    /// are added to `pending`. `items` are the node's samples. It must be expanded only once.
    pub fn expand(
        &mut self,
        source: TreeSource<'_>,
        node: PendingNode,
        items: &mut [SampleCursor],
    ) {
        let PendingNode {
            index,
            key,
            mut passed,
        } = node;
        let (options, paths) = (source.options, &source.reader.paths);
        let mut node = self.nodes[index].clone();
        let is_frame = key.is_some_and(|key| paths.is_frame(key));
        let may_merge = match options.collapse {
            Collapse::Never => false,
            Collapse::Equal => is_frame || (key.is_none() && !paths.has_facets()),
            Collapse::OnlyChild => is_frame,
        };
        let first_step = self.steps.len() as u32;
        let mut next = key;
        loop {
            if let Some(key) = next {
                self.steps.push(key);
                passed = paths.past(passed, key);
            }
            if may_merge {
                passed = self.pass_shared_frames(source, items, passed);
            }
            self.count_branches(source, items, passed);
            next = self
                .only_next_frame(paths, options.collapse)
                .filter(|_| may_merge);
            if next.is_none() {
                break;
            }
        }
        node.steps = first_step..self.steps.len() as u32;
        if options
            .max_levels
            .is_none_or(|most| (node.depth as usize) < most)
        {
            self.split(source, &mut node, items, is_frame, passed);
        }
        self.nodes[index] = node;
    }

    /// Adds as steps the next frames that all of `items` share. This is the fast path
    /// for a long chain of calls: it takes two passes in all, rather than two for each frame.
    fn pass_shared_frames(
        &mut self,
        source: TreeSource<'_>,
        items: &mut [SampleCursor],
        mut passed: PathProgress,
    ) -> PathProgress {
        /// Chains are seldom longer than this, so looking further would mostly be wasted.
        const MAX_LOOKAHEAD: usize = 32;
        let (tables, PathReader { paths, walker }) = (source.tables, source.reader);
        let shared = &mut self.shared;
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
    fn only_next_frame(&self, paths: &TreePaths, collapse: Collapse) -> Option<u32> {
        let counts = |branch: &&Branch| branch.key != END || collapse == Collapse::Equal;
        let mut ways = self.branches.iter().filter(counts);
        let only = ways.next().filter(|_| ways.next().is_none())?;
        paths.is_frame(only.key).then_some(only.key)
    }

    /// Advances each of `items` by a step, and assigns it to the branch for that key.
    fn count_branches(
        &mut self,
        source: TreeSource<'_>,
        items: &mut [SampleCursor],
        passed: PathProgress,
    ) {
        let (tables, PathReader { paths, walker }) = (source.tables, source.reader);
        let (branches, slots) = (&mut self.branches, &mut self.slots);
        let last = slots.len() - 1;
        branches
            .drain(..)
            .for_each(|branch| slots[last.min(branch.key as usize)] = END);
        // Keys are fetched in a loop of their own, so that many cache misses overlap.
        let fetch_keys = |items: &mut [SampleCursor]| {
            for index in 0..items.len() {
                if let Some(later) = items.get(index + PREFETCH_DISTANCE) {
                    walker.prefetch(&tables.stacks, later.cursor);
                }
                let item = &mut items[index];
                item.branch = paths.next_key(tables, item.sample, passed, walker, &mut item.cursor);
            }
        };
        // Near the root there are too few nodes to keep the other threads busy.
        match items.len() {
            ..MIN_PARALLEL_SAMPLES => fetch_keys(items),
            _ => (items.par_chunks_mut(MIN_PARALLEL_SAMPLES / 8)).for_each(fetch_keys),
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
        source: TreeSource<'_>,
        node: &mut TreeNode,
        items: &mut [SampleCursor],
        is_frame: bool,
        passed: PathProgress,
    ) {
        let (options, paths) = (source.options, &source.reader.paths);
        let base = if is_frame { node.base } else { node.sum };
        let mut start = node.samples.start;
        for branch in &mut self.branches {
            let samples = start..start + branch.place;
            branch.place = start - node.samples.start;
            start = samples.end;
            if branch.key != END && (options.keep)(branch.sum, base, paths.is_frame(branch.key)) {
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
            self.spare.extend_from_slice(items);
            for item in &self.spare {
                let place = &mut self.branches[item.branch as usize].place;
                items[*place as usize] = *item;
                *place += 1;
            }
        }
    }
}
