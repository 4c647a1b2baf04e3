//! Subtracts the rows that a folder has from those that the recording now has for the same time.
//!
//! Since the export, the recorder may have replaced the innermost frames of a stack by one called
//! `[merged callees]`, or put an ended thread with its namesakes under a new id. So an exported row
//! is taken from the row that is most like it, and the rest from the next most alike.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::increment::{RowNames, take, take_from_row};
use crate::analysis::WeightSum;
use crate::model::Map;
use crate::model::sums::MERGED_CALLEES;
use crate::profile::SampleRow;

/// What a row is about, in terms that hold from one run to the next.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RowKey {
    pub event: String,
    pub thread_id: u64,
    pub thread_name: String,
    pub stack_id: i64,
    /// The stack as folded text.
    pub stack: Rc<str>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ThreadMatch<'k> {
    Id(u64),
    Name(&'k str),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum StackMatch<'k> {
    Id(i64),
    Names(&'k str),
    /// These callers, each with `;` after it, and then [`MERGED_CALLEES`].
    Merged(&'k str),
}

/// The rows of a recording, from which those of the folder are yet to be taken.
pub(super) struct Unexported {
    /// In time order.
    rows: Vec<SampleRow>,
    /// For each row, its index in `keys` and `sums`.
    groups: Vec<usize>,
    keys: Vec<RowKey>,
    sums: Vec<WeightSum>,
}

impl Unexported {
    pub fn new(mut rows: Vec<SampleRow>, names: &dyn RowNames) -> Self {
        rows.sort_by_key(|row| row.time);
        let (mut keys, mut sums) = (Vec::new(), Vec::<WeightSum>::new());
        let mut known = Map::default();
        let group_of = |row: &SampleRow| {
            let group = known.entry((row.name, row.thread, row.stack));
            let group = *group.or_insert_with(|| {
                keys.push(names.key(row));
                sums.push(WeightSum::default());
                keys.len() - 1
            });
            sums[group] += row.sum();
            group
        };
        Self {
            groups: rows.iter().map(group_of).collect(),
            rows,
            keys,
            sums,
        }
    }

    /// The rows that are left without `exported`. Of equal rows, the latest are left.
    pub fn without(mut self, exported: Map<RowKey, WeightSum>) -> Vec<SampleRow> {
        let (keys, mut debts): (Vec<_>, Vec<_>) = BTreeMap::from_iter(exported).into_iter().unzip();
        let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (group, key) in self.keys.iter().enumerate() {
            let names = match key.stack.strip_suffix(MERGED_CALLEES) {
                Some(callers) => StackMatch::Merged(callers),
                None => StackMatch::Names(&key.stack),
            };
            for thread in threads_of(key) {
                for stack in [StackMatch::Id(key.stack_id), names] {
                    let alike = groups.entry((&*key.event, thread, stack));
                    alike.or_default().push(group);
                }
            }
        }
        let mut left = self.sums.clone();
        // Every exported row gets its closest matches before any gets a looser one.
        for (by_thread, is_exact) in [(0, true), (0, false), (1, true), (1, false)] {
            for (key, debt) in keys.iter().zip(&mut debts) {
                if *debt == WeightSum::default() {
                    continue;
                }
                let stacks = match is_exact {
                    true => vec![StackMatch::Id(key.stack_id)],
                    false => loose_matches(&key.stack),
                };
                for stack in stacks {
                    let alike = groups.get(&(&*key.event, threads_of(key)[by_thread], stack));
                    for &group in alike.into_iter().flatten() {
                        take(&mut left[group], debt);
                    }
                }
            }
        }
        // What each group has lost comes out of its rows.
        for (sum, left) in self.sums.iter_mut().zip(&mut left) {
            take(sum, left);
        }
        for (row, &group) in self.rows.iter_mut().zip(&self.groups) {
            take_from_row(row, &mut self.sums[group]);
        }
        self.rows.retain(SampleRow::is_nonzero);
        self.rows
    }
}

fn threads_of(key: &RowKey) -> [ThreadMatch<'_>; 2] {
    [
        ThreadMatch::Id(key.thread_id),
        ThreadMatch::Name(&key.thread_name),
    ]
}

/// The stacks that `stack` may have become. The deepest come first, since a shallower one can also
/// stand for stacks that have no other match.
fn loose_matches(stack: &str) -> Vec<StackMatch<'_>> {
    let ends = stack.rmatch_indices(';').map(|(at, _)| at + 1).chain([0]);
    let merged = ends.map(|end| StackMatch::Merged(&stack[..end]));
    [StackMatch::Names(stack)]
        .into_iter()
        .chain(merged)
        .collect()
}
