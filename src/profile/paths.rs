//! The way from a tree's root to each sample: facets and frames, in the order asked for.

use super::{EntryId, Facet, FacetValue, Orientation, Profile, Shape};
use crate::model::{Map, prefetch};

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
    callers_first: bool,
    most_frames: usize,
    /// How many facets there are, and how many of them come before the stack.
    facets: usize,
    leading: usize,
    keys: Vec<u32>,
    values: Vec<FacetValue>,
}

/// The key after a path's last.
pub const END: u32 = u32::MAX;

impl<'p> Paths<'p> {
    pub fn new(profile: &'p Profile, shape: &Shape<'_>) -> Self {
        let stack_at = shape.facets.iter().position(|&facet| facet == Facet::Backtrace);
        let facets: Vec<_> = shape.facets.iter().copied().filter(|&facet| facet != Facet::Backtrace).collect();
        let mut known = Map::default();
        let mut keys = Vec::new();
        let mut values = Vec::new();
        for index in 0..profile.series.heap.len() as u32 {
            keys.extend(facets.iter().map(|facet| {
                *known.entry((*facet, facet.number(profile, index))).or_insert_with_key(|&(_, number)| {
                    values.push(facet.value(profile, number));
                    (profile.tables.entries.len() + values.len() - 1) as u32
                })
            }));
        }
        Self {
            profile,
            callers_first: shape.orientation == Orientation::CallersFirst,
            most_frames: stack_at.map_or(0, |_| shape.most_frames.unwrap_or(usize::MAX)),
            facets: facets.len(),
            leading: stack_at.unwrap_or(facets.len()),
            keys,
            values,
        }
    }

    /// `stack` is the sample's.
    #[inline(always)]
    pub fn key(&self, sample: u32, stack: &[EntryId], position: u32) -> u32 {
        let facet = |at| if at < self.facets { self.keys[sample as usize * self.facets + at] } else { END };
        let Some(level) = (position as usize).checked_sub(self.leading) else { return facet(position as usize) };
        match stack.len().min(self.most_frames) {
            depth if level >= depth => facet(position as usize - depth),
            _ if self.callers_first => stack[stack.len() - 1 - level].0,
            _ => stack[level].0,
        }
    }

    pub fn has_facets(&self) -> bool {
        self.facets > 0
    }

    pub fn key_count(&self) -> usize {
        self.profile.tables.entries.len() + self.values.len()
    }

    /// How many frames from `position` on two stacks share, up to `most`, where `position` is past the leading facets.
    #[inline]
    pub fn shared_frames(&self, [a, b]: [&[EntryId]; 2], position: u32, most: usize) -> usize {
        let level = position as usize - self.leading;
        let most = most.min(self.most_frames.saturating_sub(level));
        let is_same = |(a, b): &(&EntryId, &EntryId)| a == b;
        match self.callers_first {
            true => a.iter().rev().skip(level).zip(b.iter().rev().skip(level)).take(most).take_while(is_same).count(),
            false => a.iter().skip(level).zip(b.iter().skip(level)).take(most).take_while(is_same).count(),
        }
    }

    /// Says that the frame at `position`, which is past the leading facets, will soon be read.
    #[inline]
    pub fn expect(&self, stack: &[EntryId], position: u32) {
        let level = position as usize - self.leading;
        prefetch(stack.get(if self.callers_first { stack.len().wrapping_sub(level + 1) } else { level }));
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
