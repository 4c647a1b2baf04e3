//! The options that shape a call tree: its direction, what it branches on, and what is pruned.

use super::facet::Facet;
use crate::analysis::WeightSum;
use crate::model::StackWalker;

/// Which end of the stacks is next to a tree's root.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Orientation {
    /// The functions that were running, with their callers below them.
    #[default]
    CalleesFirst,
    /// The outermost functions, with what they called below them.
    CallersFirst,
}

impl Orientation {
    pub(crate) fn callers_first_if(chosen: bool) -> Self {
        if chosen {
            Self::CallersFirst
        } else {
            Self::CalleesFirst
        }
    }

    /// A walker that steps through stacks from the end that is next to the root.
    pub(crate) fn walker(self) -> StackWalker {
        StackWalker::new(self == Self::CallersFirst)
    }
}

/// When a node and its child are merged into one node that stands for a chain of frames.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Collapse {
    #[default]
    Never,
    /// When the child has all of the node's samples.
    Equal,
    /// When the child is the only one, even if some stacks end at the node. The root and facets
    /// are never merged.
    OnlyChild,
}

/// How to build a tree.
#[derive(Clone, Copy)]
pub(crate) struct TreeOptions<'a> {
    pub orientation: Orientation,
    pub collapse: Collapse,
    /// What to branch on, from the root down. [`Facet::Backtrace`] stands for all the frames.
    pub facets: &'a [Facet],
    /// The greatest depth of a node. A chain of merged frames counts as one level.
    pub max_levels: Option<usize>,
    /// How many frames of each stack are used, counting from the root.
    pub max_frames: Option<usize>,
    /// A frame's node that weighs less than this gets neither a name nor children. It is there only
    /// to be counted.
    pub min_expanded_weight: u64,
    /// Whether to keep a node, given its sum, the sum of the root or facet above it, and whether
    /// it is a frame. Nothing is built below a node that is not kept.
    pub keep: &'a (dyn Fn(WeightSum, WeightSum, bool) -> bool + Sync),
}

impl Default for TreeOptions<'_> {
    fn default() -> Self {
        Self {
            orientation: Orientation::default(),
            collapse: Collapse::default(),
            facets: &[Facet::Backtrace],
            max_levels: None,
            max_frames: None,
            min_expanded_weight: 0,
            keep: &|_, _, _| true,
        }
    }
}
