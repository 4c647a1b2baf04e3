//! The trees in massif's format, whose root is the allocator and whose children are callers.

use super::valgrind;
use crate::diagnostics::Result;
use crate::input::formats::text::decimal;
use crate::input::shared::expansion;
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
    /// Those that no caller has accounted for yet.
    bytes: u64,
}

/// How much work the trees have been. A short line can stand for a stack of any depth, and for the same one again.
#[derive(Default)]
pub struct Effort {
    frames: u64,
    pub input_bytes: u64,
}

/// A tree, as far as it has been read.
#[derive(Default)]
pub struct Tree {
    /// The text of the root, which says what the tree measures.
    pub title: String,
    open: Vec<OpenNode>,
    /// Of the open nodes but the root.
    frames: Vec<NamedFrame>,
    /// Of those of the frames that have been in a stack. A frame's id depends on the one after it.
    ids: Vec<FrameId>,
    /// The stacks whose nodes have ended, each with the amount that none of its callers has.
    pub held: Vec<(StackId, u64)>,
}

impl Tree {
    /// Whether the root and all of its callers have been read.
    pub fn is_whole(&self) -> bool {
        self.open.is_empty() && !self.held.is_empty()
    }

    /// Whether the callers that have been read account for all of the root.
    pub fn is_accounted_for(&self) -> bool {
        !self.open.is_empty() && self.open.iter().all(|node| node.bytes == 0)
    }

    pub fn add(
        &mut self,
        catalog: &mut Catalog,
        line: &NodeLine<'_>,
        effort: &mut Effort,
    ) -> Result<()> {
        // heaptrack counts callers that hold nothing without listing them, so the indent can end a node early.
        if line.indent > 0 {
            self.end_nodes_from(line.indent, catalog, effort)?;
        }
        if let Some(callee) = self.open.last_mut() {
            callee.callers_left = callee.callers_left.saturating_sub(1);
            callee.bytes = callee.bytes.saturating_sub(line.bytes);
            let is_rest = line.frame.starts_with("in ") && line.frame.contains("threshold");
            self.frames.push(valgrind::frame(
                catalog,
                if is_rest {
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
        self.end_nodes_from(unfinished.map_or(0, |depth| depth + 1), catalog, effort)
    }

    /// Ends the open nodes that are at `depth` or deeper, where the root is at 0.
    pub fn end_nodes_from(
        &mut self,
        depth: usize,
        catalog: &mut Catalog,
        effort: &mut Effort,
    ) -> Result<()> {
        while self.open.len() > depth
            && let Some(node) = self.open.pop()
        {
            // An empty heap still has a row, which tells it from a snapshot without a tree.
            if node.bytes > 0 || (self.open.is_empty() && self.held.is_empty()) {
                effort.frames += self.frames.len() as u64;
                expansion::check_frame_count(effort.frames, effort.input_bytes)?;
                let stack = self.stack(catalog)?;
                self.held.push((stack, node.bytes));
                limits::check_heap_records(self.held.len())?;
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
