//! The stacks of the past as a tree of frames, in which each is a node.

use crate::model::{Catalog, FrameId, Interner, Map, StackId};

/// Node 0 is the empty stack. A node comes after its caller.
#[derive(Default)]
pub struct StackTree {
    /// The caller and the frame of each node from 1 on.
    links: Interner<(u32, FrameId)>,
    of_stacks: Map<StackId, u32>,
}

impl StackTree {
    pub fn len(&self) -> usize {
        self.links.len() + 1
    }

    pub fn node_of(&mut self, catalog: &Catalog, stack: StackId) -> u32 {
        *self.of_stacks.entry(stack).or_insert_with(|| {
            let frames = catalog.stacks.to_vec(stack).into_iter().rev();
            frames.fold(0, |caller, frame| self.links.intern((caller, frame)) + 1)
        })
    }

    /// The caller and the frame of a node other than 0.
    pub fn link(&self, node: u32) -> (u32, FrameId) {
        self.links[node as usize - 1]
    }

    /// The frames of `node`, innermost first.
    pub fn frames(&self, node: u32) -> impl Iterator<Item = FrameId> {
        let link = |node: u32| (node > 0).then(|| self.link(node));
        std::iter::successors(link(node), move |&(caller, _)| link(caller)).map(|(_, frame)| frame)
    }
}
