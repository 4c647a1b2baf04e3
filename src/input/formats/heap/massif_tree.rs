//! Turns a tree in massif's format into stacks. The root is the allocator, and a node's children
//! are its callers.

use super::valgrind;
use crate::diagnostics::Result;
use crate::input::shared::expansion;
use crate::input::shared::text::decimal;
use crate::model::{Catalog, FrameId, NamedFrame, StackId, limits};

/// A line of a tree: `nCALLERS: BYTES FRAME`, indented by a space for each level.
pub struct NodeLine<'a> {
    indent: usize,
    callers: u64,
    bytes: u64,
    frame: &'a str,
}

impl<'a> NodeLine<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let text = line.trim_start();
        let (callers, rest) = text.strip_prefix('n')?.split_once(": ")?;
        let (bytes, frame) = rest.split_once(' ')?;
        let indent = line.len() - text.len();
        Some(Self {
            indent,
            callers: decimal(callers.as_bytes())?,
            bytes: decimal(bytes.as_bytes())?,
            frame,
        })
    }
}

/// A node whose callers are still being listed.
struct OpenNode {
    callers_left: u64,
    /// The node's bytes that no caller has accounted for yet.
    bytes: u64,
}

/// Counts the frames that the trees have expanded to, and the bytes read, so that the first can be
/// limited by the second. A short line can stand for a stack of any depth, again and again.
#[derive(Default)]
pub struct ExpansionCounter {
    frames: u64,
    pub input_bytes: u64,
}

/// A tree, as far as it has been read.
#[derive(Default)]
pub struct MassifTree {
    /// The text of the root, which says what the tree measures.
    pub title: String,
    /// The path from the root to the latest node.
    open: Vec<OpenNode>,
    /// The frames of the open nodes other than the root, innermost first.
    frames: Vec<NamedFrame>,
    /// The ids of as many of `frames` as have been used in a stack. Whether a frame is inlined
    /// depends on the next one, so its id is dropped when that one is.
    ids: Vec<FrameId>,
    /// The stack of each node that has ended, with the bytes that none of its callers accounts for.
    pub stack_bytes: Vec<(StackId, u64)>,
}

impl MassifTree {
    /// Whether the root and all of its callers have been read.
    pub fn is_complete(&self) -> bool {
        self.open.is_empty() && !self.stack_bytes.is_empty()
    }

    /// Whether the callers that have been read account for all of the root.
    pub fn is_accounted_for(&self) -> bool {
        !self.open.is_empty() && self.open.iter().all(|node| node.bytes == 0)
    }

    /// Adds the node of one line, and ends the nodes that it completes.
    pub fn add(
        &mut self,
        catalog: &mut Catalog,
        line: &NodeLine<'_>,
        expansion_counter: &mut ExpansionCounter,
    ) -> Result<()> {
        // heaptrack counts callers that hold nothing without listing them, so the indent can end a
        // node early.
        if line.indent > 0 {
            self.end_nodes_from(line.indent, catalog, expansion_counter)?;
        }
        if let Some(callee) = self.open.last_mut() {
            callee.callers_left = callee.callers_left.saturating_sub(1);
            callee.bytes = callee.bytes.saturating_sub(line.bytes);
            let is_below_threshold =
                line.frame.starts_with("in ") && line.frame.contains("threshold");
            self.frames.push(valgrind::frame(
                catalog,
                if is_below_threshold {
                    "[below the threshold]"
                } else {
                    line.frame
                },
            ));
            limits::check_depth(self.frames.len())?;
        } else {
            line.frame.clone_into(&mut self.title);
        }
        self.open.push(OpenNode {
            callers_left: line.callers,
            bytes: line.bytes,
        });
        let unfinished = self.open.iter().rposition(|node| node.callers_left > 0);
        self.end_nodes_from(
            unfinished.map_or(0, |depth| depth + 1),
            catalog,
            expansion_counter,
        )
    }

    /// Ends the open nodes that are at `depth` or deeper, where the root is at 0.
    pub fn end_nodes_from(
        &mut self,
        depth: usize,
        catalog: &mut Catalog,
        expansion_counter: &mut ExpansionCounter,
    ) -> Result<()> {
        while self.open.len() > depth
            && let Some(node) = self.open.pop()
        {
            // An empty heap still gets an entry, which tells it from a snapshot without a tree.
            if node.bytes > 0 || (self.open.is_empty() && self.stack_bytes.is_empty()) {
                expansion_counter.frames += self.frames.len() as u64;
                expansion::check_frame_count(
                    expansion_counter.frames,
                    expansion_counter.input_bytes,
                )?;
                let stack = self.stack(catalog)?;
                self.stack_bytes.push((stack, node.bytes));
                limits::check_heap_records(self.stack_bytes.len())?;
            }
            self.frames.pop();
            self.ids.truncate(self.frames.len().saturating_sub(1));
        }
        Ok(())
    }

    /// The stack of the open nodes.
    fn stack(&mut self, catalog: &mut Catalog) -> Result<StackId> {
        for depth in self.ids.len()..self.frames.len() {
            self.ids
                .push(valgrind::frame_at(catalog, &self.frames, depth));
        }
        catalog.stack(&self.ids)
    }
}
