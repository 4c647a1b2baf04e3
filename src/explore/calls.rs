//! A call tree that grows only where it is looked at.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::ops::Range;

use crate::model::Map;
use crate::profile::{EntryId, NamedStackId, Orientation, Profile};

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
    stack: NamedStackId,
    /// Its branch, while its node is being split.
    branch: u32,
    weight: u64,
}

/// The stacks of a node that go on to one function.
#[derive(Clone, Copy, Default)]
struct Branch {
    function: EntryId,
    total: u64,
    own: u64,
    goes_on: bool,
    /// First their number, and then where the next of them goes.
    place: usize,
}

pub struct Calls {
    orientation: Orientation,
    nodes: Vec<Node>,
    /// Each node's lie together.
    stacks: Vec<Weighted>,
    /// By entry, its branch while a node is being split, and otherwise 0.
    slots: Vec<u32>,
}

fn frame_at(stack: &[EntryId], depth: usize, orientation: Orientation) -> Option<EntryId> {
    let index = if orientation == Orientation::CallersFirst { stack.len().checked_sub(depth + 1)? } else { depth };
    stack.get(index).copied()
}

impl Calls {
    pub const ROOT: NodeId = NodeId(0);

    pub fn new(profile: &Profile, orientation: Orientation) -> Self {
        let counted = profile.series.samples.iter().filter(|sample| sample.counts());
        let stacks: Vec<_> = counted.map(|one| Weighted { stack: one.stack, branch: 0, weight: one.weight }).collect();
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
        Self { orientation, nodes: vec![root], stacks, slots: vec![0; profile.tables.entries.len()] }
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }

    /// Heaviest first.
    pub fn children(&mut self, profile: &Profile, id: NodeId) -> Vec<NodeId> {
        let children = self.nodes[id.0].children.clone().unwrap_or_else(|| self.split(profile, id));
        children.map(NodeId).collect()
    }

    /// 0 until they have been asked for.
    pub fn child_count(&self, id: NodeId) -> usize {
        self.node(id).children.as_ref().map_or(0, Range::len)
    }

    fn split(&mut self, profile: &Profile, id: NodeId) -> Range<usize> {
        let parent = self.nodes[id.0].clone();
        let stacks = &mut self.stacks[parent.stacks.clone()];
        // The first is for the stacks that end at the node.
        let mut branches = vec![Branch::default()];
        for one in stacks.iter_mut() {
            let frames = profile.tables.stack(one.stack);
            one.branch = frame_at(frames, parent.depth, self.orientation).map_or(0, |function| {
                let slot = &mut self.slots[function.index()];
                if *slot == 0 {
                    *slot = branches.len() as u32;
                    branches.push(Branch { function, ..Branch::default() });
                }
                *slot
            });
            let branch = &mut branches[one.branch as usize];
            let ends_there = frames.len() == parent.depth + 1;
            branch.total += one.weight;
            branch.own += if ends_there { one.weight } else { 0 };
            branch.goes_on |= !ends_there;
            branch.place += 1;
        }
        let first_child = self.nodes.len();
        let mut start = 0;
        let mut is_divided = false;
        for (index, branch) in branches.iter_mut().enumerate() {
            let count = std::mem::replace(&mut branch.place, start);
            let offset = parent.stacks.start + start;
            start += count;
            is_divided |= count > 0 && count < stacks.len();
            if index > 0 {
                self.slots[branch.function.index()] = 0;
                self.nodes.push(Node {
                    function: branch.function,
                    parent: Some(id),
                    depth: parent.depth + 1,
                    hash: parent.hash.then(branch.function),
                    total: branch.total,
                    own: branch.own,
                    has_children: branch.goes_on,
                    stacks: offset..offset + count,
                    children: None,
                });
            }
        }
        for one in if is_divided { stacks.to_vec() } else { Vec::new() } {
            let place = &mut branches[one.branch as usize].place;
            stacks[*place] = one;
            *place += 1;
        }
        self.nodes[first_child..].sort_by_key(|child| Reverse(child.total));
        let children = first_child..self.nodes.len();
        self.nodes[id.0].children = Some(children.clone());
        children
    }

    /// The last node on `path` that this tree has.
    pub fn find(&mut self, profile: &Profile, path: &[EntryId]) -> NodeId {
        let mut id = Self::ROOT;
        for &function in path {
            match self.children(profile, id).into_iter().find(|&child| self.node(child).function == function) {
                Some(child) => id = child,
                None => break,
            }
        }
        id
    }

    pub fn path(&self, id: NodeId) -> Vec<EntryId> {
        let upwards = std::iter::successors(Some(id), |&id| self.node(id).parent).filter(|&id| id != Self::ROOT);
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
        let mut found: Map<&[EntryId], u64> = Map::default();
        for sample in profile.series.samples.iter().filter(|sample| sample.counts()) {
            let stack = profile.tables.stack(sample.stack);
            let is_wanted = |id: &EntryId| is_wanted[id.index()];
            let way = match is_reversed {
                true => stack.iter().position(is_wanted).map(|at| &stack[..=at]),
                false => stack.iter().rposition(is_wanted).map(|at| &stack[at..]),
            };
            way.into_iter().for_each(|way| *found.entry(way).or_default() += sample.weight);
        }
        let mut found: Vec<_> = found.into_iter().collect();
        let total = found.iter().map(|(_, weight)| weight).sum();
        let count = found.len();
        let order = |&(way, weight): &(&'_ [EntryId], u64)| (Reverse(weight), way.to_vec());
        if count > Self::MOST_PATHS {
            found.select_nth_unstable_by(Self::MOST_PATHS, |a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(b.0)));
            found.truncate(Self::MOST_PATHS);
        }
        found.sort_by_cached_key(order);
        let from_root = |way: &[EntryId]| if is_reversed { way.to_vec() } else { way.iter().rev().copied().collect() };
        Self { paths: found.into_iter().map(|(way, _)| from_root(way)).collect(), count, total }
    }
}
