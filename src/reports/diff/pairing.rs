//! Matches the functions of a later recording to those of an earlier one. A rebuild moves lines and
//! addresses, and may rename the binary, so ids cannot simply be compared.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Code, FunctionId, Map, Set, base_name};
use crate::profile::ProfileTables;

/// One side's function, in terms that can be compared with the other's.
#[derive(Clone, Copy)]
struct PairCandidate<'a> {
    function: FunctionId,
    scope: &'a str,
    /// The name of the function's module, or empty if the other side has no module of that name.
    home: &'a str,
    file: &'a str,
    position: DeclaredPosition,
    build_id: &'a [u8],
}

/// Where a function is declared and where its code starts, which orders those of the same name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct DeclaredPosition {
    line: u32,
    column: u32,
    start: Option<u64>,
}

impl PairCandidate<'_> {
    fn is_of_same_build(&self, other: &Self) -> bool {
        !self.build_id.is_empty() && self.build_id == other.build_id
    }
}

/// The earlier and the later functions that have something in common.
#[derive(Default)]
struct CandidateSides<'a> {
    before: Vec<PairCandidate<'a>>,
    after: Vec<PairCandidate<'a>>,
}

/// Maps each function of the later side to its counterpart in the earlier one, if it has any.
pub type FunctionPairs = Map<FunctionId, FunctionId>;

fn module_names(code: &Code) -> Set<&str> {
    code.functions
        .iter()
        .map(|identity| &code.strings[identity.module_name])
        .collect()
}

/// Each function of `tables` that has a name, once, with that name.
fn candidates<'a>(
    tables: &'a ProfileTables,
    other_modules: &Set<&str>,
) -> Vec<(&'a str, PairCandidate<'a>)> {
    let ProfileTables { code, entries, .. } = tables;
    let named = entries.ids().filter(|&id| {
        entries.info(id).unnamed.is_none() || entries.function_key(id).identity.start.is_none()
    });
    let mut functions: Vec<_> = named
        .filter_map(|id| Some(entries.frame(id)?.function))
        .collect();
    functions.sort_unstable();
    functions.dedup();
    let candidate = |function: FunctionId| {
        let identity = code[function];
        let home = &code.strings[identity.module_name];
        let candidate = PairCandidate {
            function,
            scope: &code.strings[identity.scope],
            home: if other_modules.contains(home) {
                home
            } else {
                ""
            },
            file: base_name(&code.strings[identity.declared.file]),
            position: DeclaredPosition {
                line: identity.declared.line,
                column: identity.declared.column,
                start: identity.start,
            },
            build_id: &code[code.details(function).module].build_id,
        };
        (&code.strings[identity.name], candidate)
    };
    functions.into_iter().map(candidate).collect()
}

/// Pairs functions of the same name: first within the same module, file and scope, and then any
/// that is the only one left in its module on both sides.
pub fn pair_functions(before: &ProfileTables, after: &ProfileTables) -> FunctionPairs {
    let mut by_name: Map<&str, CandidateSides<'_>> = Map::default();
    for (name, candidate) in candidates(before, &module_names(&after.code)) {
        by_name.entry(name).or_default().before.push(candidate);
    }
    for (name, candidate) in candidates(after, &module_names(&before.code)) {
        by_name.entry(name).or_default().after.push(candidate);
    }
    let mut pairs = FunctionPairs::default();
    for same_name in by_name.into_values() {
        let mut left = CandidateSides::default();
        for mut in_one_file in same_name.divide(|one| (one.home, one.file, one.scope)) {
            in_one_file.pair_by_position(&mut pairs);
            left.before.append(&mut in_one_file.before);
            left.after.append(&mut in_one_file.after);
        }
        // What is left has moved to another file, or one side has no debug data.
        for in_one_module in left.divide(|one| one.home) {
            if let ([earlier], [later]) = (&in_one_module.before[..], &in_one_module.after[..])
                && (!earlier.is_of_same_build(later)
                    || earlier.file.is_empty() != later.file.is_empty())
                && (earlier.scope == later.scope
                    || earlier.file.is_empty()
                    || later.file.is_empty())
            {
                pairs.insert(later.function, earlier.function);
            }
        }
    }
    pairs
}

impl<'a> CandidateSides<'a> {
    /// Splits both sides into groups with equal keys.
    fn divide<K: Ord>(self, key: impl Fn(&PairCandidate<'a>) -> K) -> impl Iterator<Item = Self> {
        let mut parts: BTreeMap<K, Self> = BTreeMap::new();
        for earlier in self.before {
            parts.entry(key(&earlier)).or_default().before.push(earlier);
        }
        for later in self.after {
            parts.entry(key(&later)).or_default().after.push(later);
        }
        parts.into_values()
    }

    /// Pairs the functions of one name in one file, and leaves behind those that have no partner.
    fn pair_by_position(&mut self, pairs: &mut FunctionPairs) {
        let Some((earlier, later)) = self.before.first().zip(self.after.first()) else {
            return;
        };
        let may_have_moved = !earlier.is_of_same_build(later);
        self.before.sort_by_key(|one| one.position);
        self.after.sort_by_key(|one| one.position);
        // An edit moves all that follows it, so one function may now be on the line that another
        // was on.
        if !may_have_moved || self.before.len() != self.after.len() {
            self.pair_unmoved(pairs);
        }
        if !may_have_moved {
            return;
        }
        if self.before.len() > self.after.len() {
            let partners = take_nearest(&mut self.before, &self.after);
            pairs.extend(
                self.after
                    .drain(..)
                    .map(|later| later.function)
                    .zip(partners),
            );
        } else {
            let partners = take_nearest(&mut self.after, &self.before);
            pairs.extend(
                partners
                    .into_iter()
                    .zip(self.before.drain(..).map(|earlier| earlier.function)),
            );
        }
    }

    /// Pairs those that have the same position. Both sides are in order.
    fn pair_unmoved(&mut self, pairs: &mut FunctionPairs) {
        let mut before = std::mem::take(&mut self.before).into_iter().peekable();
        for later in std::mem::take(&mut self.after) {
            while let Some(passed) = before.next_if(|earlier| earlier.position < later.position) {
                self.before.push(passed);
            }
            if let Some(earlier) = before.next_if(|earlier| earlier.position == later.position) {
                pairs.insert(later.function, earlier.function);
            } else {
                self.after.push(later);
            }
        }
        self.before.extend(before);
    }
}

/// Removes a partner from `many` for each of `few` in turn. Both must be sorted by position. If
/// `many` has N more functions than `few`, the partner is the nearest by line among the first N + 1
/// that remain. Ties go to the earlier one.
fn take_nearest(many: &mut Vec<PairCandidate<'_>>, few: &[PairCandidate<'_>]) -> Vec<FunctionId> {
    let spare = many.len() - few.len();
    let key_of = |index: usize| LineAndIndex {
        line: many[index].position.line,
        index,
    };
    let mut within_reach: BTreeSet<LineAndIndex> = (0..spare).map(key_of).collect();
    let mut partners = Vec::new();
    for (turn, one) in few.iter().enumerate() {
        within_reach.insert(key_of(spare + turn));
        let line = one.position.line;
        let first_from = |line: u32| {
            within_reach
                .range(LineAndIndex { line, index: 0 }..)
                .next()
                .copied()
        };
        let above = within_reach
            .range(..LineAndIndex { line, index: 0 })
            .next_back()
            .and_then(|last| first_from(last.line));
        let neighbours = above.into_iter().chain(first_from(line));
        if let Some(nearest) = neighbours.min_by_key(|key| key.line.abs_diff(line)) {
            within_reach.remove(&nearest);
            partners.push(many[nearest.index].function);
        }
    }
    *many = within_reach.iter().map(|key| many[key.index]).collect();
    partners
}

/// A candidate's line, and its index in its list.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LineAndIndex {
    line: u32,
    index: usize,
}
