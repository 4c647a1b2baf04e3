//! A call tree that grows only where it is looked at.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::ops::Range;

use crate::model::{Map, StackCursor, StackWalker};
use crate::profile::{EntryId, Orientation, Profile, SampleRow};

/// Stands for the way from the root to a node, in the tree of any selection.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct PathHash(u64);

impl PathHash {
    pub fn then(self, function: EntryId) -> Self {
        Self(foldhash::quality::FixedState::default().hash_one((self.0, function)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NodeId(usize);

#[derive(Debug, Clone)]
pub struct Node {
    /// Means nothing for the root.
    pub function: EntryId,
    pub parent: Option<NodeId>,
    pub depth: usize,
    pub hash: PathHash,
    pub total: u64,
    /// The weight of the stacks that end here.
    pub own: u64,
    pub has_children: bool,
    stacks: Range<usize>,
    /// `None` until they are asked for.
    children: Option<Range<usize>>,
}

#[derive(Clone, Copy)]
struct Weighted {
    /// Past the frames of the deepest node that it has reached.
    cursor: StackCursor,
    /// Where it goes on to, while that node is being split.
    next: EntryId,
    weight: u64,
}

pub struct Calls {
    walker: StackWalker,
    nodes: Vec<Node>,
    /// Each node's lie together.
    stacks: Vec<Weighted>,
}

/// Moves the stacks that pass `test` before the others, and returns their number.
fn move_first(stacks: &mut [Weighted], test: impl Fn(&Weighted) -> bool) -> usize {
    let mut front = 0;
    let mut back = stacks.len();
    while front < back {
        if test(&stacks[front]) {
            front += 1;
        } else {
            back -= 1;
            stacks.swap(front, back);
        }
    }
    front
}

impl Calls {
    pub const ROOT: NodeId = NodeId(0);

    pub fn new(profile: &Profile, orientation: Orientation) -> Self {
        let counted = profile
            .series
            .samples
            .iter()
            .filter(|sample| sample.counts());
        let mut walker = orientation.walker();
        let weighted = |sample: &SampleRow| Weighted {
            cursor: walker.start(&profile.tables.stacks, sample.stack),
            next: EntryId::default(),
            weight: sample.weight,
        };
        let stacks: Vec<_> = counted.map(weighted).collect();
        let root = Node {
            function: EntryId::default(),
            parent: None,
            depth: 0,
            hash: PathHash::default(),
            total: profile.total(),
            own: 0,
            has_children: true,
            stacks: 0..stacks.len(),
            children: None,
        };
        Self {
            walker,
            nodes: vec![root],
            stacks,
        }
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }

    /// Heaviest first.
    pub fn children(&mut self, profile: &Profile, id: NodeId) -> Vec<NodeId> {
        let children = self.nodes[id.0]
            .children
            .clone()
            .unwrap_or_else(|| self.split(profile, id));
        children.map(NodeId).collect()
    }

    /// 0 until they have been asked for.
    pub fn child_count(&self, id: NodeId) -> usize {
        self.node(id).children.as_ref().map_or(0, Range::len)
    }

    fn split(&mut self, profile: &Profile, id: NodeId) -> Range<usize> {
        let tables = &profile.tables;
        let node = &self.nodes[id.0];
        let mut start = node.stacks.start;
        let stacks = &mut self.stacks[node.stacks.clone()];
        let going_on = move_first(stacks, |one| !one.cursor.is_done());
        let stacks = &mut stacks[..going_on];
        for one in stacks.iter_mut() {
            one.next = tables.row(
                self.walker
                    .advance(&tables.stacks, &mut one.cursor)
                    .unwrap_or_default(),
            );
        }
        // As a rule most stacks go the same way, and only the others need sorting.
        let usual = stacks.get(going_on / 2).map(|one| one.next);
        let followers = move_first(stacks, |one| Some(one.next) == usual);
        stacks[followers..].sort_unstable_by_key(|one| one.next);
        let branches: Vec<_> = stacks
            .chunk_by(|a, b| a.next == b.next)
            .map(|run| (run[0].next, run.len()))
            .collect();
        let first_child = self.nodes.len();
        for (function, count) in branches {
            self.add_child(id, function, start..start + count);
            start += count;
        }
        self.nodes[first_child..].sort_by_key(|child| (Reverse(child.total), child.function));
        let children = first_child..self.nodes.len();
        self.nodes[id.0].children = Some(children.clone());
        children
    }

    fn add_child(&mut self, parent: NodeId, function: EntryId, stacks: Range<usize>) {
        let above = self.node(parent);
        let mut node = Node {
            function,
            parent: Some(parent),
            depth: above.depth + 1,
            hash: above.hash.then(function),
            total: 0,
            own: 0,
            has_children: false,
            stacks: stacks.clone(),
            children: None,
        };
        for one in &self.stacks[stacks] {
            let ends_here = one.cursor.is_done();
            node.total += one.weight;
            node.own += if ends_here { one.weight } else { 0 };
            node.has_children |= !ends_here;
        }
        self.nodes.push(node);
    }

    /// The last node on `path` that this tree has.
    pub fn find(&mut self, profile: &Profile, path: &[EntryId]) -> NodeId {
        let mut id = Self::ROOT;
        for &function in path {
            match self
                .children(profile, id)
                .into_iter()
                .find(|&child| self.node(child).function == function)
            {
                Some(child) => id = child,
                None => break,
            }
        }
        id
    }

    pub fn path(&self, id: NodeId) -> Vec<EntryId> {
        let upwards = std::iter::successors(Some(id), |&id| self.node(id).parent)
            .filter(|&id| id != Self::ROOT);
        let mut path: Vec<_> = upwards.map(|id| self.node(id).function).collect();
        path.reverse();
        path
    }
}

/// Where some functions are first met on the way from the root.
#[derive(Default)]
pub struct Sightings {
    /// Heaviest first.
    pub paths: Vec<Vec<EntryId>>,
    pub count: usize,
    pub total: u64,
}

impl Sightings {
    /// More than anyone steps through.
    const MOST_PATHS: usize = 500;

    /// `is_wanted` is by entry.
    pub fn of(profile: &Profile, is_reversed: bool, is_wanted: &[bool]) -> Self {
        let mut found: Map<Vec<EntryId>, u64> = Map::default();
        let mut rows = Vec::new();
        let is_wanted = |id: &EntryId| is_wanted[id.index()];
        for index in profile.passing_through(profile.counted(), |row| is_wanted(&row)) {
            let sample = profile.sample(index);
            let stack = profile.tables.gather_rows(sample.stack, &mut rows);
            let way = match is_reversed {
                true => stack.iter().position(is_wanted).map(|at| &stack[..=at]),
                false => stack.iter().rposition(is_wanted).map(|at| &stack[at..]),
            };
            if let Some(way) = way {
                *found.entry_ref(way).or_default() += sample.weight;
            }
        }
        let mut found: Vec<_> = found.into_iter().collect();
        let total = found.iter().map(|(_, weight)| weight).sum();
        let count = found.len();
        let order = |a: &(Vec<EntryId>, u64), b: &(Vec<EntryId>, u64)| {
            b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0))
        };
        if count > Self::MOST_PATHS {
            found.select_nth_unstable_by(Self::MOST_PATHS, order);
            found.truncate(Self::MOST_PATHS);
        }
        found.sort_unstable_by(order);
        let mut paths: Vec<_> = found.into_iter().map(|(way, _)| way).collect();
        if !is_reversed {
            paths.iter_mut().for_each(|path| path.reverse());
        }
        Self {
            paths,
            count,
            total,
        }
    }
}
