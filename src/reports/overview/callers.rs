//! Finds the callers that matter: functions with a large total that no single hot function
//! explains.

use std::cmp::Reverse;

use super::OverviewFinding;
use crate::model::Map;
use crate::profile::frames::provenance::is_startup;
use crate::profile::{EntryId, Profile};
use crate::reports::top;

const MAX_CALLERS: usize = 3;
/// A caller has at least this percentage of the total.
const MIN_PERCENT: u128 = 10;
/// Two weights of which one is at least this percentage of the other say the same thing.
const SAME_PERCENT: u128 = 90;

fn is_at_least(part: u64, percent: u128, whole: u64) -> bool {
    u128::from(part) * 100 >= u128::from(whole) * percent
}

/// Whether a caller says anything: it has a name, and is not where every thread starts.
pub(super) fn is_telling(profile: &Profile, row: EntryId) -> bool {
    let name = profile.name(row);
    !name.starts_with('[') && !is_startup(name)
}

/// The heaviest callers in `profile`, with their total weights. `main` and the like, which have all
/// of it, are left out. So is a function whose weight is nearly all that of one of the `leaves`, or
/// of a callee that is listed.
pub(super) fn heaviest(profile: &Profile, leaves: &[EntryId]) -> Vec<OverviewFinding> {
    let total = profile.total();
    let mut candidates = top::all_functions(profile);
    candidates.retain(|function| {
        let weight = function.total_weight();
        profile.function_of(function.row).is_some()
            && is_telling(profile, function.row)
            && is_at_least(weight, MIN_PERCENT, total)
            && !is_at_least(weight, SAME_PERCENT, total)
            && !is_at_least(function.self_weight(), SAME_PERCENT, weight)
    });
    candidates.sort_by_key(|function| Reverse(function.total_weight()));
    candidates.truncate(u64::BITS as usize);
    if candidates.is_empty() {
        return Vec::new();
    }
    let mut bit_of = vec![None; profile.tables.entries.len()];
    for (bit, function) in candidates.iter().enumerate() {
        bit_of[function.row.index()] = Some(bit);
    }
    // The weight of the stacks that have each set of candidates, and that end in each of `leaves`.
    let mut weights: Map<(u64, Option<EntryId>), u64> = Map::default();
    // How far from the root each candidate has been seen at the least.
    let mut depths = vec![usize::MAX; candidates.len()];
    let mut buffer = Vec::new();
    for sample in profile.series.samples.iter().filter(|one| one.weight > 0) {
        let rows = profile.tables.gather_rows(sample.stack, &mut buffer);
        let mut set = 0;
        for (depth, row) in rows.iter().rev().enumerate() {
            if let Some(bit) = bit_of[row.index()] {
                set |= 1 << bit;
                depths[bit] = depths[bit].min(depth);
            }
        }
        let leaf = rows.first().copied().filter(|row| leaves.contains(row));
        *weights.entry((set, leaf)).or_default() += sample.weight;
    }
    let weight_where = |bits: u64, leaf: Option<EntryId>| {
        let matching = weights
            .iter()
            .filter(|((set, end), _)| set & bits == bits && (leaf.is_none() || leaf == *end));
        matching.map(|(_, weight)| weight).sum::<u64>()
    };
    let mut innermost_first: Vec<_> = (0..candidates.len()).collect();
    innermost_first.sort_by_key(|&bit| Reverse(depths[bit]));
    let mut chosen: Vec<usize> = Vec::new();
    for bit in innermost_first {
        let weight = candidates[bit].total_weight();
        let is_one_leaf =
            |&leaf: &EntryId| is_at_least(weight_where(1 << bit, Some(leaf)), SAME_PERCENT, weight);
        let repeats = |&other: &usize| {
            let shared = weight_where(1 << bit | 1 << other, None);
            is_at_least(shared, SAME_PERCENT, weight)
        };
        if !leaves.iter().any(is_one_leaf) && !chosen.iter().any(repeats) {
            chosen.push(bit);
        }
    }
    chosen.sort_unstable();
    let finding = |bit: usize| OverviewFinding {
        label: profile.label_with_module(candidates[bit].row).into_owned(),
        weight: candidates[bit].total_weight(),
        ..OverviewFinding::default()
    };
    chosen.into_iter().take(MAX_CALLERS).map(finding).collect()
}
