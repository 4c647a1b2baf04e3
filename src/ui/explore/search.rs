//! Finds the paths in the call tree that lead to some functions, without growing the tree.

use crate::model::Map;
use crate::profile::{EntryId, Profile};

/// The paths from the root of a call tree to the first node of any of some functions.
#[derive(Default)]
pub struct MatchingPaths {
    /// The heaviest of the paths, heaviest first.
    pub paths: Vec<Vec<EntryId>>,
    /// How many paths there are, including those that were left out of `paths`.
    pub count: usize,
    /// The weight of all of them.
    pub total: u64,
}

impl MatchingPaths {
    /// Nobody steps through more matches than this, so the rest are not sorted or kept.
    const MAX_PATHS: usize = 500;

    /// `is_wanted` marks the functions, and is indexed by [`EntryId`].
    pub fn of(profile: &Profile, is_reversed: bool, is_wanted: &[bool]) -> Self {
        let mut found: Map<Vec<EntryId>, u64> = Map::default();
        let mut rows = Vec::new();
        let is_wanted = |id: &EntryId| is_wanted[id.index()];
        let samples = profile.passing_through(profile.nonzero_samples(), |row| is_wanted(&row));
        for (at, &index) in samples.iter().enumerate() {
            profile.prefetch(&samples[at..]);
            let sample = profile.sample(index);
            let stack = profile.tables.gather_rows(sample.stack, &mut rows);
            let way = match is_reversed {
                true => stack.iter().position(is_wanted).map(|at| &stack[..=at]),
                false => stack.iter().rposition(is_wanted).map(|at| &stack[at..]),
            };
            if let Some(way) = way {
                *found.entry_ref(way).or_default() += sample.weight;
            }
        }
        let mut found: Vec<_> = found.into_iter().collect();
        let total = found.iter().map(|(_, weight)| weight).sum();
        let count = found.len();
        let order = |a: &(Vec<EntryId>, u64), b: &(Vec<EntryId>, u64)| {
            b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0))
        };
        if count > Self::MAX_PATHS {
            found.select_nth_unstable_by(Self::MAX_PATHS, order);
            found.truncate(Self::MAX_PATHS);
        }
        found.sort_unstable_by(order);
        let mut paths: Vec<_> = found.into_iter().map(|(way, _)| way).collect();
        if !is_reversed {
            paths.iter_mut().for_each(|path| path.reverse());
        }
        Self {
            paths,
            count,
            total,
        }
    }
}
