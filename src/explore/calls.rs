//! A call tree that grows only where it is looked at.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::ops::Range;

use crate::model::Map;
use crate::profile::{EntryId, NamedStackId, Orientation, Profile, Sample};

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
    /// One of its stacks. Those that follow it can be split level by level without a look at their frames.
    guide: Option<NamedStackId>,
    /// `None` until they are asked for.
    children: Option<Range<usize>>,
}

#[derive(Clone, Copy)]
struct Weighted {
    stack: NamedStackId,
    length: u32,
    /// How many frames it shares with its node's guide.
    shared: u32,
    /// Where it goes on to, once it has left the guide's way.
    next: EntryId,
    weight: u64,
}

pub struct Calls {
    orientation: Orientation,
    nodes: Vec<Node>,
    /// Each node's lie together.
    stacks: Vec<Weighted>,
}

fn frame_at(stack: &[EntryId], depth: usize, orientation: Orientation) -> Option<EntryId> {
    let index = if orientation == Orientation::CallersFirst { stack.len().checked_sub(depth + 1)? } else { depth };
    stack.get(index).copied()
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
        let counted = profile.series.samples.iter().filter(|sample| sample.counts());
        let weighted = |sample: &Sample| Weighted {
            stack: sample.stack,
            length: profile.tables.stack(sample.stack).len() as u32,
            shared: 0,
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
            guide: None,
            children: None,
        };
        Self { orientation, nodes: vec![root], stacks }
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
        let Node { depth, stacks: range, guide, .. } = self.nodes[id.0].clone();
        let guide = guide.unwrap_or_else(|| self.choose_guide(profile, id));
        let orientation = self.orientation;
        let next = |stack: NamedStackId| frame_at(profile.tables.stack(stack), depth, orientation).unwrap_or_default();
        let stacks = &mut self.stacks[range.clone()];
        let followers = move_first(stacks, |one| one.shared as usize > depth);
        let others = &mut stacks[followers..];
        let going_on = move_first(others, |one| one.length as usize > depth);
        let others = &mut others[..going_on];
        others.iter_mut().for_each(|one| one.next = next(one.stack));
        others.sort_unstable_by_key(|one| one.next);
        let branches: Vec<_> = others.chunk_by(|a, b| a.next == b.next).map(|run| (run[0].next, run.len())).collect();
        let first_child = self.nodes.len();
        let mut start = range.start + followers;
        if followers > 0 {
            self.add_child(id, next(guide), range.start..start, Some(guide));
        }
        for (function, count) in branches {
            self.add_child(id, function, start..start + count, None);
            start += count;
        }
        self.nodes[first_child..].sort_by_key(|child| (Reverse(child.total), child.function));
        let children = first_child..self.nodes.len();
        self.nodes[id.0].children = Some(children.clone());
        children
    }

    /// Takes the stack that holds the middle of the weight, which is likely to stay with the most of it for long.
    fn choose_guide(&mut self, profile: &Profile, id: NodeId) -> NamedStackId {
        let node = &self.nodes[id.0];
        let stacks = &mut self.stacks[node.stacks.clone()];
        let mut so_far = 0;
        let middle = stacks.iter().find(|one| {
            so_far += one.weight;
            so_far >= node.total / 2
        });
        let guide = middle.map_or(NamedStackId::default(), |one| one.stack);
        for one in stacks {
            let [own, other] = [one.stack, guide].map(|stack| profile.tables.stack(stack).iter());
            let is_same = |(a, b): &(&EntryId, &EntryId)| a == b;
            let further = match self.orientation {
                Orientation::CallersFirst => own.rev().zip(other.rev()).skip(node.depth).take_while(is_same).count(),
                Orientation::CalleesFirst => own.zip(other).skip(node.depth).take_while(is_same).count(),
            };
            one.shared = (node.depth + further) as u32;
        }
        guide
    }

    fn add_child(&mut self, parent: NodeId, function: EntryId, stacks: Range<usize>, guide: Option<NamedStackId>) {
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
            guide,
            children: None,
        };
        for one in &self.stacks[stacks] {
            let ends_here = one.length as usize == node.depth;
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
            if let Some(way) = way {
                *found.entry(way).or_default() += sample.weight;
            }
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
