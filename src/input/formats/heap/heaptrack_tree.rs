//! Turns the nodes of heaptrack's tree of calls into stacks.

use crate::diagnostics::Result;
use crate::model::{Callers, Deduplication, FrameId, StackId, Stacks, limits};

/// Stacks share their outer frames in segments of this many nodes.
const NODES_PER_SEGMENT: usize = 6;
/// In place of an instruction pointer, marks a node whose frames and callers have been stored.
const STORED: u32 = u32::MAX;

/// A `t` line. A log has several for each stack, and they are read at random, so it is kept small.
#[derive(Clone, Copy)]
struct TraceNode {
    /// The number of its instruction pointer, or [`STORED`].
    ip: u32,
    /// The number of the calling node. In a stored node, an index into [`TraceTree::stored`].
    caller: u32,
    /// The stack whose innermost node is this one, or the default until that is first needed.
    stack: StackId,
}

/// The instruction pointers and the nodes of a log, each by its number.
pub struct TraceTree {
    /// The frames at each instruction pointer, innermost first. Inlining makes them several.
    frames: Vec<FrameId>,
    /// Those of the pointer `n` are `frames[bounds[n]..bounds[n + 1]]`.
    bounds: Vec<usize>,
    nodes: Vec<TraceNode>,
    /// The frames from each node at the end of a segment to the root, for deeper stacks to share.
    stored: Vec<Callers>,
    /// Buffers that [`Self::stack`] reuses: one of nodes and one of frames.
    path: Vec<u32>,
    segment_frames: Vec<FrameId>,
}

impl TraceTree {
    /// Node 0 is the empty stack. Instruction pointer 0 stands for an address that heaptrack could
    /// not resolve, and has the frame `unknown`.
    pub fn new(unknown: FrameId) -> Self {
        Self {
            frames: vec![unknown],
            bounds: vec![0, 1],
            nodes: vec![TraceNode {
                ip: STORED,
                caller: 0,
                stack: StackId::default(),
            }],
            stored: vec![Callers::default()],
            path: Vec::new(),
            segment_frames: Vec::new(),
        }
    }

    pub fn ip_count(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// Returns the number of the new instruction pointer.
    pub fn add_ip(&mut self, frames: &[FrameId]) -> usize {
        self.frames.extend(frames);
        self.bounds.push(self.frames.len());
        self.ip_count() - 1
    }

    /// Both numbers must have been added.
    #[inline]
    pub fn add_node(&mut self, ip: u32, caller: u32) {
        let stack = StackId::default();
        self.nodes.push(TraceNode { ip, caller, stack });
    }

    /// The stack whose innermost node is `node`. It walks towards the root only as far as the first
    /// segment that is already stored, and stores the whole segments that it passed.
    pub fn stack(&mut self, node: usize, stacks: &mut Stacks<FrameId>) -> Result<StackId> {
        if node == 0 || self.nodes[node].stack != StackId::default() {
            return Ok(self.nodes[node].stack);
        }
        self.path.clear();
        let mut at = node;
        while self.nodes[at].ip != STORED {
            self.path.push(at as u32);
            at = self.nodes[at].caller as usize;
        }
        let mut callers = self.stored[self.nodes[at].caller as usize];
        while let Some(start) = self.path.len().checked_sub(NODES_PER_SEGMENT) {
            self.collect_frames(start)?;
            callers = stacks.add_callers(&self.segment_frames, callers, Deduplication::New)?;
            let end = &mut self.nodes[self.path[start] as usize];
            (end.ip, end.caller) = (STORED, self.stored.len() as u32);
            self.stored.push(callers);
            self.path.truncate(start);
        }
        self.collect_frames(0)?;
        self.nodes[node].stack = stacks.add(&self.segment_frames, callers, Deduplication::New)?;
        Ok(self.nodes[node].stack)
    }

    /// Replaces `segment_frames` with the frames of the nodes in `path` from `start` on.
    #[inline]
    fn collect_frames(&mut self, start: usize) -> Result<()> {
        self.segment_frames.clear();
        for &at in &self.path[start..] {
            let ip = self.nodes[at as usize].ip as usize;
            // There are too few for a call of `memcpy` to pay.
            for &frame in &self.frames[self.bounds[ip]..self.bounds[ip + 1]] {
                self.segment_frames.push(frame);
            }
            limits::check_depth(self.segment_frames.len())?;
        }
        Ok(())
    }
}
