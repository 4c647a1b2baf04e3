//! The path from a tree's root to each sample: its facets and frames, in the order asked for.

use super::facet::{Facet, FacetValue};
use super::options::TreeOptions;
use crate::model::{Map, StackCursor, StackWalker};
use crate::profile::{EntryId, Profile, ProfileTables};

/// One step on the path from the root to a node: a frame, or the value of a facet.
#[derive(Debug, Clone, Copy)]
pub(crate) enum TreeStep<'a> {
    Row(&'a Profile, EntryId),
    Facet(&'a FacetValue),
}

impl<'a> TreeStep<'a> {
    /// The row of the profile, unless it is a facet.
    pub fn row(self) -> Option<EntryId> {
        match self {
            Self::Row(_, row) => Some(row),
            Self::Facet(_) => None,
        }
    }

    pub fn name(self) -> &'a str {
        match self {
            Self::Row(profile, row) => profile.name(row),
            Self::Facet(value) => &value.label,
        }
    }

    pub fn label(self) -> &'a str {
        match self {
            Self::Row(profile, row) => profile.label(row),
            Self::Facet(value) => &value.label,
        }
    }
}

/// Gives the path of each sample of one profile as a series of keys.
///
/// A key below `row_count` is the [`EntryId`] of a frame's row, and one from there on stands for
/// the value of a facet. With the facets `allocator, backtrace, size`, a sample's path is the key
/// of its allocator, those of its frames, the key of its size, and then [`END`].
#[derive(Debug)]
pub struct TreePaths {
    row_count: usize,
    /// How many frames of a stack are on a path.
    max_frames: usize,
    /// How many facets there are, other than the stack.
    facets: usize,
    /// How many of those facets come before the stack.
    leading: usize,
    /// The keys of the facets, with `facets` of them for each sample in turn.
    keys: Vec<u32>,
    /// The value of each facet key, indexed by the key less `row_count`.
    values: Vec<FacetValue>,
}

/// How many facets and frames of their paths the samples of a node have passed.
#[derive(Debug, Clone, Copy, Default)]
pub struct PathProgress {
    facets: usize,
    frames: usize,
}

/// The key that follows the last step of a path.
pub const END: u32 = u32::MAX;

impl TreePaths {
    pub fn new(profile: &Profile, options: &TreeOptions<'_>) -> Self {
        let stack_at = options
            .facets
            .iter()
            .position(|&facet| facet == Facet::Backtrace);
        let facets: Vec<_> = options
            .facets
            .iter()
            .copied()
            .filter(|&facet| facet != Facet::Backtrace)
            .collect();
        let mut known = Map::default();
        let mut keys = Vec::new();
        let mut values = Vec::new();
        for index in 0..profile.series.heap.len() as u32 {
            keys.extend(facets.iter().map(|facet| {
                *known
                    .entry((*facet, facet.number(profile, index)))
                    .or_insert_with_key(|&(_, number)| {
                        values.push(facet.value(profile, number));
                        (profile.tables.entries.len() + values.len() - 1) as u32
                    })
            }));
        }
        Self {
            row_count: profile.tables.entries.len(),
            max_frames: stack_at.map_or(0, |_| options.max_frames.unwrap_or(usize::MAX)),
            facets: facets.len(),
            leading: stack_at.unwrap_or(facets.len()),
            keys,
            values,
        }
    }

    /// The key that follows what a sample has `passed`. Its `cursor` moves on if that is a frame.
    #[inline(always)]
    pub fn next_key(
        &self,
        tables: &ProfileTables,
        sample: u32,
        passed: PathProgress,
        walker: &StackWalker,
        cursor: &mut StackCursor,
    ) -> u32 {
        if self.frames_left(passed) > 0
            && let Some(frame) = walker.advance(&tables.stacks, cursor)
        {
            tables.row(frame).0
        } else if passed.facets < self.facets {
            self.keys[sample as usize * self.facets + passed.facets]
        } else {
            END
        }
    }

    /// How many frames may come next.
    #[inline(always)]
    pub fn frames_left(&self, passed: PathProgress) -> usize {
        if passed.facets == self.leading {
            self.max_frames - passed.frames
        } else {
            0
        }
    }

    /// The progress after `key` has been passed too.
    pub fn past(&self, mut passed: PathProgress, key: u32) -> PathProgress {
        if self.is_frame(key) {
            passed.frames += 1;
        } else {
            passed.facets += 1;
        }
        passed
    }

    pub fn has_facets(&self) -> bool {
        self.facets > 0
    }

    pub fn key_count(&self) -> usize {
        self.row_count + self.values.len()
    }

    pub fn is_frame(&self, key: u32) -> bool {
        (key as usize) < self.row_count
    }

    pub fn step<'a>(&'a self, profile: &'a Profile, key: u32) -> TreeStep<'a> {
        match (key as usize).checked_sub(self.row_count) {
            Some(value) => TreeStep::Facet(&self.values[value]),
            None => TreeStep::Row(profile, EntryId(key)),
        }
    }
}
