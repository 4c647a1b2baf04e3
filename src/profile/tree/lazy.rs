//! A call tree whose nodes are split only when their children are asked for.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::ops::Range;

use super::options::Orientation;
use super::splitter::{Splitter, UnsplitId};
use crate::profile::{EntryId, Fingerprint, Profile};

/// A hash of the functions on the path from the root to a node. Unlike a [`LazyNodeId`], it
/// identifies the same node in the tree of another view, or of another load of the recording.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct PathHash(u64);

impl PathHash {
    fn then(self, function: Fingerprint) -> Self {
        Self(foldhash::quality::FixedState::default().hash_one((self.0, function)))
    }
}

/// The index of a node in one [`LazyTree`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LazyNodeId(usize);

/// A function in a [`LazyTree`], with all that is known of it before it is split.
#[derive(Clone)]
pub struct LazyNode {
    /// It means nothing for the root.
    pub function: EntryId,
    pub parent: Option<LazyNodeId>,
    pub depth: usize,
    pub hash: PathHash,
    /// The weight of the node and everything below it.
    pub total: u64,
    /// The weight of the stacks that end here.
    pub own: u64,
    pub has_children: bool,
    children: LazyChildren,
}

#[derive(Clone)]
enum LazyChildren {
    Pending(UnsplitId),
    /// Their indexes in the tree's nodes.
    Made(Range<usize>),
}

/// An unpruned call tree with one function in each node. Each call must be given the profile that
/// the tree was made from.
pub struct LazyTree {
    splitter: Splitter,
    nodes: Vec<LazyNode>,
}

impl LazyTree {
    pub const ROOT: LazyNodeId = LazyNodeId(0);

    pub fn new(profile: &Profile, orientation: Orientation) -> Self {
        let root = LazyNode {
            function: EntryId::default(),
            parent: None,
            depth: 0,
            hash: PathHash::default(),
            total: profile.total(),
            own: 0,
            has_children: true,
            children: LazyChildren::Pending(Splitter::ROOT),
        };
        Self {
            splitter: Splitter::new(profile, orientation),
            nodes: vec![root],
        }
    }

    pub fn node(&self, id: LazyNodeId) -> &LazyNode {
        &self.nodes[id.0]
    }

    /// The children of a node, heaviest first. The first call for a node splits it.
    pub fn children(&mut self, profile: &Profile, id: LazyNodeId) -> Vec<LazyNodeId> {
        let children = match self.nodes[id.0].children.clone() {
            LazyChildren::Made(children) => children,
            LazyChildren::Pending(pending) => self.expand(profile, id, pending),
        };
        children.map(LazyNodeId).collect()
    }

    /// How many children a node has been split into, which is 0 until they have been asked for.
    pub fn child_count(&self, id: LazyNodeId) -> usize {
        match &self.node(id).children {
            LazyChildren::Made(children) => children.len(),
            LazyChildren::Pending(_) => 0,
        }
    }

    fn expand(&mut self, profile: &Profile, id: LazyNodeId, pending: UnsplitId) -> Range<usize> {
        let LazyNode { depth, hash, .. } = self.nodes[id.0];
        let first_child = self.nodes.len();
        for child in self.splitter.split(profile, pending) {
            self.nodes.push(LazyNode {
                function: child.function,
                parent: Some(id),
                depth: depth + 1,
                hash: hash.then(profile.tables.fingerprint(child.function)),
                total: child.total,
                own: child.own,
                has_children: child.has_children,
                children: LazyChildren::Pending(child.unsplit),
            });
        }
        // Ties go by function, so that they keep their order from one view to the next.
        self.nodes[first_child..].sort_by_key(|child| (Reverse(child.total), child.function));
        let children = first_child..self.nodes.len();
        self.nodes[id.0].children = LazyChildren::Made(children.clone());
        children
    }

    /// The deepest node on `path` that this tree has, which may be the root.
    pub fn find(&mut self, profile: &Profile, path: &[EntryId]) -> LazyNodeId {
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

    /// The functions from just below the root down to a node.
    pub fn path(&self, id: LazyNodeId) -> Vec<EntryId> {
        let upwards = std::iter::successors(Some(id), |&id| self.node(id).parent)
            .filter(|&id| id != Self::ROOT);
        let mut path: Vec<_> = upwards.map(|id| self.node(id).function).collect();
        path.reverse();
        path
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::query::Query;

    #[test]
    fn it_has_the_nodes_of_the_whole_tree_in_whatever_order_it_is_opened() {
        let profile = Query::file("samples/perf.data").run().unwrap();
        for orientation in [Orientation::CallersFirst, Orientation::CalleesFirst] {
            let whole = profile.tree(orientation);
            let mut path = Vec::new();
            let mut expected = Vec::new();
            for node in whole.walk().skip(1) {
                path.truncate(node.depth() - 1);
                path.extend(node.row());
                expected.push((path.clone(), node));
            }
            let then = |hash: PathHash, row: &EntryId| hash.then(profile.tables.fingerprint(*row));
            expected.sort_by_key(|(path, _)| path.iter().fold(PathHash(0), then).0);
            let mut lazy = LazyTree::new(&profile, orientation);
            assert_eq!(lazy.nodes.len(), 1);
            for (path, node) in &expected {
                let id = lazy.find(&profile, path);
                assert_eq!(lazy.path(id), *path);
                let below: u64 = node.children().map(|child| child.weight()).sum();
                let found = lazy.node(id);
                assert_eq!(
                    (found.total, found.own, found.has_children),
                    (
                        node.weight(),
                        node.weight() - below,
                        node.children().len() > 0
                    )
                );
            }
            assert_eq!(lazy.nodes.len(), expected.len() + 1);
        }
    }
}
