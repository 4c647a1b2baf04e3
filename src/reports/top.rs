//! Tables of functions with their self and total weights, as `trace top` shows them.

use rayon::prelude::*;

use crate::analysis::WeightSum;
use crate::profile::{EntryId, FunctionMatcher, Profile, StackFrame, WaitReason};

/// A function's self weight (`own`) and total weight.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct FunctionSums {
    pub own: WeightSum,
    pub total: WeightSum,
}

/// One row of [`Profile::functions`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FunctionWeight<'p> {
    frame: StackFrame<'p>,
    pub(crate) row: EntryId,
    sums: FunctionSums,
}

impl<'p> FunctionWeight<'p> {
    /// The function's name. Different functions can have the same one.
    pub fn name(&self) -> &'p str {
        self.frame.name
    }

    /// The name to display: as a programmer would write it, with just enough added to tell it from
    /// other functions of the same name.
    pub fn label(&self) -> &'p str {
        self.frame.label
    }

    /// The name of the binary that it is in, if that is known.
    pub fn module(&self) -> Option<&'p str> {
        self.frame.module()
    }

    /// The source file that declares it, if that is known.
    pub fn file(&self) -> Option<&'p str> {
        self.frame.file()
    }

    /// The line that declares it or, in a table of lines, the row's own.
    pub fn line(&self) -> Option<u32> {
        self.frame.line()
    }

    /// In a table by cause, the wait reason, such as `mutex`, `sleep` or `disk`.
    pub fn cause(&self) -> Option<&'static str> {
        self.frame.wait_reason.map(WaitReason::name)
    }

    /// The weight of the stacks in which it is the innermost function.
    pub fn self_weight(&self) -> u64 {
        self.sums.own.weight
    }

    /// The weight of the stacks that it is in, each counted once however often it recurs.
    pub fn total_weight(&self) -> u64 {
        self.sums.total.weight
    }

    /// The number of events or blocks behind its self weight.
    pub(crate) fn self_hits(&self) -> u64 {
        self.sums.own.hits
    }
}

/// Which frames of a stack a table counts.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Relation<'a> {
    All,
    /// The direct callees of these rows. Their self weight goes to an extra row, `[self]`.
    CalledBy(&'a [EntryId]),
    /// The direct callers of these rows. Stacks with no caller go to an extra row, `[root]`.
    Calling(&'a [EntryId]),
}

/// Every function of `profile`, by descending self weight.
pub(crate) fn all_functions(profile: &Profile) -> Vec<FunctionWeight<'_>> {
    functions(profile, &profile.nonzero_samples(), Relation::All)
}

/// The rows of the functions that match `name`, as the user typed it.
pub(crate) fn rows_named(profile: &Profile, name: &str) -> Vec<EntryId> {
    let entries = &profile.tables.entries;
    let mut named = FunctionMatcher {
        code: &profile.tables.code,
        entries,
    }
    .entries_named(name);
    named.retain(|&id| entries.format.has_functions() || entries.name(id) == name);
    let is_shown = profile.shown_rows();
    let mut rows: Vec<_> = named.into_iter().map(|id| entries.info(id).row).collect();
    rows.retain(|row| is_shown[row.index()]);
    rows.sort_unstable();
    rows.dedup();
    rows
}

/// The functions in `samples`, by descending self weight, then total weight, then name.
pub(crate) fn functions<'p>(
    profile: &'p Profile,
    samples: &[u32],
    relation: Relation<'_>,
) -> Vec<FunctionWeight<'p>> {
    let extra = if matches!(relation, Relation::Calling(_)) {
        "[root]"
    } else {
        "[self]"
    };
    let to_row = |(row, sums): (EntryId, FunctionSums)| {
        let is_extra = row.index() == profile.tables.entries.len();
        let frame = if is_extra {
            StackFrame {
                name: extra,
                label: extra,
                ..StackFrame::default()
            }
        } else {
            profile.describe(row)
        };
        FunctionWeight { frame, row, sums }
    };
    let sums = (0..)
        .map(EntryId)
        .zip(function_sums(profile, samples, relation));
    let mut rows: Vec<_> = sums
        .filter(|(_, sums)| sums.total != WeightSum::default())
        .map(to_row)
        .collect();
    let order =
        |row: &FunctionWeight<'_>| std::cmp::Reverse((row.self_weight(), row.total_weight()));
    rows.sort_by(|a, b| (order(a), a.name(), a.label()).cmp(&(order(b), b.name(), b.label())));
    rows
}

/// The weights of each function in `samples`, indexed by entry id. One more element at the end
/// holds the `[self]` or `[root]` row.
pub(crate) fn function_sums(
    profile: &Profile,
    samples: &[u32],
    relation: Relation<'_>,
) -> Vec<FunctionSums> {
    /// Below this many samples, starting a thread costs more than it saves.
    const MIN_SAMPLES_PER_THREAD: usize = 1 << 14;
    if samples.len() < 2 * MIN_SAMPLES_PER_THREAD {
        return part_of_sums(profile, samples, relation);
    }
    let parts = samples.par_chunks(
        samples
            .len()
            .div_ceil(rayon::current_num_threads())
            .max(MIN_SAMPLES_PER_THREAD),
    );
    let add = |mut all: Vec<FunctionSums>, part: Vec<FunctionSums>| {
        for (sums, more) in all.iter_mut().zip(part) {
            sums.own += more.own;
            sums.total += more.total;
        }
        all
    };
    parts
        .map(|part| part_of_sums(profile, part, relation))
        .reduce_with(add)
        .unwrap_or_default()
}

/// Computes [`function_sums`] for one thread's share of the samples.
fn part_of_sums(profile: &Profile, samples: &[u32], relation: Relation<'_>) -> Vec<FunctionSums> {
    match relation {
        Relation::All => sums_of_all(profile, samples),
        Relation::CalledBy(rows) => sums_of_neighbours(profile, samples, rows, true),
        Relation::Calling(rows) => sums_of_neighbours(profile, samples, rows, false),
    }
}

fn sums_of_all(profile: &Profile, samples: &[u32]) -> Vec<FunctionSums> {
    let tables = &profile.tables;
    let rows: Vec<_> = tables.entries.ids().map(|id| tables.row(id)).collect();
    let mut all = vec![FunctionSums::default(); rows.len() + 1];
    let mut counted_in = vec![u32::MAX; rows.len()];
    for (at, &index) in samples.iter().enumerate() {
        profile.prefetch(&samples[at..]);
        let sample = profile.sample(index);
        let sum = sample.sum();
        if let Some(innermost) = tables.stacks.frames(sample.stack).next() {
            all[rows[innermost.index()].index()].own += sum;
        }
        for frames in tables.stacks.parts(sample.stack) {
            for frame in frames {
                let row = rows[frame.index()].index();
                // Whether a function recurs cannot be predicted, so this has no branch on it.
                let is_new = u64::from(std::mem::replace(&mut counted_in[row], index) != index);
                all[row].total += WeightSum {
                    weight: sum.weight & is_new.wrapping_neg(),
                    hits: sum.hits & is_new.wrapping_neg(),
                };
            }
        }
    }
    all
}

/// The sums of the direct callees of `named` rows, or else of their direct callers.
fn sums_of_neighbours(
    profile: &Profile,
    samples: &[u32],
    named: &[EntryId],
    of_callees: bool,
) -> Vec<FunctionSums> {
    let extra = EntryId(profile.tables.entries.len() as u32);
    let mut all = vec![FunctionSums::default(); extra.index() + 1];
    let mut counted_in = vec![u32::MAX; all.len()];
    let mut rows = Vec::new();
    for (at, &index) in samples.iter().enumerate() {
        profile.prefetch(&samples[at..]);
        let sum = profile.sample(index).sum();
        let stack = profile
            .tables
            .gather_rows(profile.sample(index).stack, &mut rows);
        // Frames come innermost first, so a function is innermost, if at all, the first time that
        // it is seen.
        let mut count = |row: EntryId, is_innermost: bool| {
            if std::mem::replace(&mut counted_in[row.index()], index) != index {
                all[row.index()].total += sum;
                if is_innermost {
                    all[row.index()].own += sum;
                }
            }
        };
        for (at, _) in (stack.iter().enumerate()).filter(|(_, row)| named.contains(row)) {
            if of_callees {
                count(
                    at.checked_sub(1).map_or(extra, |inner| stack[inner]),
                    at <= 1,
                );
            } else {
                count(stack.get(at + 1).copied().unwrap_or(extra), at == 0);
            }
        }
    }
    all
}
