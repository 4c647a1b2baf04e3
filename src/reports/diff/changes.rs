//! Computes each function's change, and detects work that only moved between functions.

use super::{Comparison, Delta};
use crate::analysis::WeightSum;
use crate::model::{Map, Set, Weight};
use crate::profile::{EntryId, StackFrame};
use crate::reports::top::{self, Relation};

/// How the weight of one function changed between the two sides of a [`Comparison`].
#[derive(Debug, Clone, Copy)]
pub struct Change<'p> {
    pub(crate) heading: StackFrame<'p>,
    pub(crate) row: EntryId,
    pub(crate) own: Delta,
    pub(crate) total: Delta,
    /// The change that the function is judged by: that of its self weight, or of its self weight
    /// plus the code inlined into it if that changed more. A holder is judged by its total.
    pub(crate) judged_delta: Delta,
    pub(crate) is_moved: bool,
}

impl<'p> Change<'p> {
    /// The function's name. Different functions can have the same one.
    pub fn name(&self) -> &'p str {
        self.heading.name
    }

    /// The name to display, with just enough added to tell it from other functions of the same
    /// name.
    pub fn label(&self) -> &'p str {
        self.heading.label
    }

    /// The weight of the stacks in which it is the innermost function.
    pub fn self_weight(&self) -> Delta {
        self.own
    }

    /// The weight of the stacks that it is in.
    pub fn total_weight(&self) -> Delta {
        self.total
    }

    /// Whether what it gained or lost only came from or went to another function, as through
    /// inlining or renaming. This is only ever found [between several runs](Comparison::of_runs).
    pub fn is_moved(&self) -> bool {
        self.is_moved
    }

    /// Whether the change is neither noise nor moved work.
    pub(crate) fn is_real(&self) -> bool {
        !self.judged_delta.is_noise && !self.is_moved
    }

    /// Whether the function appears on only one side.
    fn is_one_sided(&self) -> bool {
        self.total.before == 0 || self.total.after == 0
    }
}

/// A sort key that puts significant changes first, and larger changes before smaller ones.
fn rank(delta: &Delta) -> (bool, i128) {
    (delta.is_noise, -delta.change().abs())
}

/// The weights of each function in one run, indexed by entry id.
struct RunSums {
    own: Vec<WeightSum>,
    total: Vec<WeightSum>,
    /// The samples whose machine code is its own: its self weight and that of what was inlined into
    /// it.
    hosted: Vec<WeightSum>,
}

/// The functions that are gone or new, taken together.
struct OneSided {
    /// Their summed self weight in each run.
    own: Vec<WeightSum>,
    hosted: Vec<WeightSum>,
    /// The signs of their real changes.
    directions: Set<i128>,
}

impl OneSided {
    fn of(changes: &[Change<'_>], runs: &[RunSums]) -> Self {
        let members = || changes.iter().filter(|change| change.is_one_sided());
        let sum = |column: &[WeightSum]| members().map(|member| column[member.row.index()]).sum();
        let real = members().filter(|member| member.is_real());
        Self {
            own: runs.iter().map(|run| sum(&run.own)).collect(),
            hosted: runs.iter().map(|run| sum(&run.hosted)).collect(),
            directions: real
                .map(|member| member.judged_delta.change().signum())
                .collect(),
        }
    }
}

impl Comparison {
    /// Every function: real changes first, and larger changes before smaller ones.
    pub fn changes(&self) -> Vec<Change<'_>> {
        let counted = self.profile.nonzero_samples();
        let mut rest = &counted[..];
        let mut runs = Vec::new();
        for run in &self.runs {
            let (samples, later) = rest.split_at(rest.partition_point(|&index| index < run.end));
            runs.push(self.run_sums(samples));
            rest = later;
        }
        let total = self.total();
        let direction = if total.is_noise || self.is_normalized {
            0
        } else {
            total.change().signum()
        };
        // A holder grows by what it holds, whatever the types and sizes of that are.
        let is_by_holder = *self.profile.weight() == Weight::Retained;
        let change = |row: EntryId| {
            // A share that moved the way the total did is the cause of that, and needs no more
            // proof than the total.
            let is_cause = self
                .shifts
                .get(&row)
                .is_some_and(|shift| shift.signum() == direction);
            let risk = is_cause.then(|| self.total_risk());
            let delta = |column: fn(&RunSums) -> &Vec<WeightSum>| {
                self.delta_at(
                    &runs
                        .iter()
                        .map(|run| column(run)[row.index()])
                        .collect::<Vec<_>>(),
                    risk,
                )
            };
            let own = delta(|run| &run.own);
            Change {
                heading: self.profile.describe(row),
                row,
                own,
                total: delta(|run| &run.total),
                judged_delta: match is_by_holder {
                    true => delta(|run| &run.total),
                    false => std::cmp::min_by_key(own, delta(|run| &run.hosted), rank),
                },
                is_moved: false,
            }
        };
        let is_present = |row: &EntryId| {
            runs.iter()
                .any(|run| run.total[row.index()] > WeightSum::default())
        };
        let mut changes: Vec<_> = self
            .profile
            .tables
            .entries
            .ids()
            .filter(is_present)
            .map(change)
            .collect();
        if self.is_repeated {
            self.mark_moves(&mut changes, &runs, &counted);
        }
        if is_by_holder {
            changes.retain(|change| change.own.change() != 0 || change.total.change() != 0);
        }
        // A function and the code inlined into it can have the same change. List the function
        // first.
        changes.sort_by_key(|change| {
            (
                !change.is_real(),
                rank(&change.judged_delta),
                -change.total.change().abs(),
                change.own.change().abs(),
                change.name(),
                change.label(),
            )
        });
        changes
    }

    /// In a comparison by line, the lines of the function called `name`, ordered by the change in
    /// their total weight.
    pub(crate) fn changes_in(&self, name: &str) -> Vec<Change<'_>> {
        let rows = top::rows_named(&self.profile, name);
        let mut changes = self.changes();
        changes.retain(|change| rows.contains(&change.row));
        for change in &mut changes {
            change.judged_delta = change.total;
        }
        changes.sort_by_key(|change| rank(&change.total));
        changes
    }

    /// In a comparison by line, the lines that explain the real changes among `functions`. Such a
    /// line changed significantly itself, or has at least a quarter of its function's change.
    pub(crate) fn lines_behind(&self, functions: &[Change<'_>]) -> Vec<Change<'_>> {
        let entries = &self.profile.tables.entries;
        let explains = |line: &Change<'_>| {
            let name = &entries.texts[entries.info(line.row).bare_name];
            let is_most_of = |function: &Change<'_>| {
                let whole = function.judged_delta.change();
                whole.signum() == line.judged_delta.change().signum()
                    && line.judged_delta.change().abs() * 4 >= whole.abs()
            };
            let mut own = functions
                .iter()
                .filter(|function| function.is_real() && function.name() == name);
            own.any(|function| {
                line.is_real() && line.judged_delta.change() != 0 || is_most_of(function)
            })
        };
        let mut lines = self.changes();
        lines.retain(|line| line.heading.line > 0 && explains(line));
        lines
    }

    fn run_sums(&self, samples: &[u32]) -> RunSums {
        let entries = &self.profile.tables.entries;
        let mut hosted = vec![WeightSum::default(); entries.len()];
        for &index in samples {
            if let Some(host) = self
                .profile
                .rows_of(index)
                .find(|&row| !entries.info(row).is_always_inlined)
            {
                hosted[host.index()] += self.profile.sample(index).sum();
            }
        }
        let sums = top::function_sums(&self.profile, samples, Relation::All);
        RunSums {
            own: sums.iter().map(|sums| sums.own).collect(),
            total: sums.iter().map(|sums| sums.total).collect(),
            hosted,
        }
    }

    /// Marks the changes that are only moved work: a related function changed the other way, and
    /// their sum did not change. Inlining and outlining move work between a caller and a callee,
    /// and renaming moves it from functions that are gone to ones that are new.
    fn mark_moves(&self, changes: &mut [Change<'_>], runs: &[RunSums], counted: &[u32]) {
        let real: Map<EntryId, Change<'_>> = changes
            .iter()
            .filter(|change| change.is_real())
            .map(|change| (change.row, *change))
            .collect();
        let neighbours = self.neighbours(counted, &real);
        let one_sided = OneSided::of(changes, runs);
        for change in changes.iter_mut().filter(|change| change.is_real()) {
            let direction = change.judged_delta.change().signum();
            let is_opposite =
                |other: &&Change<'_>| other.judged_delta.change().signum() == -direction;
            let near = neighbours
                .get(&change.row)
                .into_iter()
                .flatten()
                .map(|row| &real[row]);
            let mut group: Vec<&Change<'_>> = near.filter(is_opposite).collect();
            let may_be_renamed =
                change.is_one_sided() && one_sided.directions.contains(&-direction);
            if group.is_empty() && !may_be_renamed {
                continue;
            }
            group.retain(|other| other.row != change.row);
            group.push(change);
            let is_judged_alone = change.judged_delta == change.own;
            let mut sums = vec![WeightSum::default(); runs.len()];
            if may_be_renamed {
                sums.clone_from(if is_judged_alone {
                    &one_sided.own
                } else {
                    &one_sided.hosted
                });
                group.retain(|member| !member.is_one_sided());
            }
            for (sum, run) in sums.iter_mut().zip(runs) {
                let column = if is_judged_alone {
                    &run.own
                } else {
                    &run.hosted
                };
                *sum += group.iter().map(|member| column[member.row.index()]).sum();
            }
            let net = self.delta(&sums);
            let is_mostly_offset = net.change().abs() * 2 < change.judged_delta.change().abs();
            // Growth also counts as moved if a larger saving offsets it, but a net saving is a real
            // change.
            let is_outweighed = direction > 0 && net.change() <= 0;
            change.is_moved =
                is_outweighed || (is_mostly_offset && (net.is_noise || net.change() == 0));
        }
    }

    /// For each of `rows`, the others that it calls or is called by.
    fn neighbours(
        &self,
        samples: &[u32],
        rows: &Map<EntryId, Change<'_>>,
    ) -> Map<EntryId, Set<EntryId>> {
        let mut neighbours: Map<EntryId, Set<EntryId>> = Map::default();
        for &index in samples {
            for pair in self.profile.stack_of(index).windows(2) {
                if pair.iter().all(|row| rows.contains_key(row)) {
                    neighbours.entry(pair[0]).or_default().insert(pair[1]);
                    neighbours.entry(pair[1]).or_default().insert(pair[0]);
                }
            }
        }
        neighbours
    }
}
