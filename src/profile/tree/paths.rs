//! The way from a tree's root to each sample: facets and frames, in the order asked for.

use crate::model::{Map, StackCursor, StackWalker};
use crate::profile::{EntryId, Facet, FacetValue, Profile, TreeOptions};

/// One step on the way from the root to a node.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Step<'a> {
    Row(&'a Profile, EntryId),
    Facet(&'a FacetValue),
}

impl<'a> Step<'a> {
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

/// The way from the root to each sample, as keys: a function, or past the functions a facet's value.
#[derive(Debug)]
pub struct Paths<'p> {
    pub profile: &'p Profile,
    most_frames: usize,
    /// How many facets there are, and how many of them come before the stack.
    facets: usize,
    leading: usize,
    keys: Vec<u32>,
    values: Vec<FacetValue>,
}

/// How far the samples of a node have come.
#[derive(Debug, Clone, Copy, Default)]
pub struct Passed {
    facets: usize,
    frames: usize,
}

/// The key after a path's last.
pub const END: u32 = u32::MAX;

impl<'p> Paths<'p> {
    pub fn new(profile: &'p Profile, shape: &TreeOptions<'_>) -> Self {
        let stack_at = shape
            .facets
            .iter()
            .position(|&facet| facet == Facet::Backtrace);
        let facets: Vec<_> = shape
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
            profile,
            most_frames: stack_at.map_or(0, |_| shape.most_frames.unwrap_or(usize::MAX)),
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
        sample: u32,
        passed: Passed,
        walker: &StackWalker,
        cursor: &mut StackCursor,
    ) -> u32 {
        let tables = &self.profile.tables;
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
    pub fn frames_left(&self, passed: Passed) -> usize {
        if passed.facets == self.leading {
            self.most_frames - passed.frames
        } else {
            0
        }
    }

    /// `passed`, and then `key`.
    pub fn past(&self, mut passed: Passed, key: u32) -> Passed {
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
        self.profile.tables.entries.len() + self.values.len()
    }

    pub fn is_frame(&self, key: u32) -> bool {
        (key as usize) < self.profile.tables.entries.len()
    }

    pub fn step(&self, key: u32) -> Step<'_> {
        match (key as usize).checked_sub(self.profile.tables.entries.len()) {
            Some(value) => Step::Facet(&self.values[value]),
            None => Step::Row(self.profile, EntryId(key)),
        }
    }
}
