//! Which function of a later recording is which of an earlier one. A rebuild moves lines and addresses, and may rename
//! the binary.

use std::collections::BTreeMap;

use super::Tables;
use crate::model::{Code, FunctionId, Map, Set, base_name};

/// One side's function, in terms that can be compared with the other's.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    function: FunctionId,
    scope: &'a str,
    /// Empty unless the other side has a module of that name too.
    home: &'a str,
    file: &'a str,
    position: Position,
    build_id: &'a [u8],
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    line: u32,
    column: u32,
    start: Option<u64>,
}

impl Candidate<'_> {
    fn is_of_same_build(&self, other: &Self) -> bool {
        !self.build_id.is_empty() && self.build_id == other.build_id
    }
}

/// The earlier and the later functions that have something in common.
#[derive(Default)]
struct Sides<'a> {
    before: Vec<Candidate<'a>>,
    after: Vec<Candidate<'a>>,
}

/// By each later function that has one, its earlier self.
pub type Pairs = Map<FunctionId, FunctionId>;

fn homes(code: &Code) -> Set<&str> {
    code.functions.iter().map(|identity| &code.strings[identity.home]).collect()
}

/// Each function of `tables` that has a name, once, with that name.
fn candidates<'a>(tables: &'a Tables, other_homes: &Set<&str>) -> Vec<(&'a str, Candidate<'a>)> {
    let Tables { code, entries, .. } = tables;
    let named =
        entries.ids().filter(|&id| entries.facts(id).unnamed.is_none() || entries.kin(id).identity.start.is_none());
    let mut functions: Vec<_> = named.filter_map(|id| Some(entries.frame(id)?.function)).collect();
    functions.sort_unstable();
    functions.dedup();
    let candidate = |function: FunctionId| {
        let identity = code[function];
        let home = &code.strings[identity.home];
        let candidate = Candidate {
            function,
            scope: &code.strings[identity.scope],
            home: if other_homes.contains(home) { home } else { "" },
            file: base_name(&code.strings[identity.declared.file]),
            position: Position {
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

pub fn pair_functions(before: &Tables, after: &Tables) -> Pairs {
    let mut by_name: Map<&str, Sides<'_>> = Map::default();
    for (name, candidate) in candidates(before, &homes(&after.code)) {
        by_name.entry(name).or_default().before.push(candidate);
    }
    for (name, candidate) in candidates(after, &homes(&before.code)) {
        by_name.entry(name).or_default().after.push(candidate);
    }
    let mut pairs = Pairs::default();
    for namesakes in by_name.into_values() {
        let mut left = Sides::default();
        for mut in_one_file in namesakes.divide(|one| (one.home, one.file, one.scope)) {
            in_one_file.pair_by_position(&mut pairs);
            left.before.append(&mut in_one_file.before);
            left.after.append(&mut in_one_file.after);
        }
        // What is left has moved to another file, or one side has no debug data.
        for in_one_module in left.divide(|one| one.home) {
            if let ([earlier], [later]) = (&in_one_module.before[..], &in_one_module.after[..])
                && (!earlier.is_of_same_build(later) || earlier.file.is_empty() != later.file.is_empty())
                && (earlier.scope == later.scope || earlier.file.is_empty() || later.file.is_empty())
            {
                pairs.insert(later.function, earlier.function);
            }
        }
    }
    pairs
}

impl<'a> Sides<'a> {
    fn divide<K: Ord>(self, key: impl Fn(&Candidate<'a>) -> K) -> impl Iterator<Item = Self> {
        let mut parts: BTreeMap<K, Self> = BTreeMap::new();
        for earlier in self.before {
            parts.entry(key(&earlier)).or_default().before.push(earlier);
        }
        for later in self.after {
            parts.entry(key(&later)).or_default().after.push(later);
        }
        parts.into_values()
    }

    /// Pairs namesakes of one file, and leaves those that have no partner.
    fn pair_by_position(&mut self, pairs: &mut Pairs) {
        let Some((earlier, later)) = self.before.first().zip(self.after.first()) else { return };
        let may_have_moved = !earlier.is_of_same_build(later);
        self.before.sort_by_key(|one| one.position);
        self.after.sort_by_key(|one| one.position);
        // An edit moves all that follows it, so one function may now be on the line that another was on.
        if !may_have_moved || self.before.len() != self.after.len() {
            self.after.retain(|later| {
                let unmoved = self.before.binary_search_by_key(&later.position, |one| one.position);
                unmoved.map(|at| pairs.insert(later.function, self.before.remove(at).function)).is_err()
            });
        }
        if !may_have_moved {
            return;
        }
        while !self.before.is_empty() && !self.after.is_empty() {
            let mut earlier = 0;
            let mut later = 0;
            // With functions to spare on one side, the nearest of them is taken.
            if self.before.len() > self.after.len() {
                earlier = nearest(&self.before[..=self.before.len() - self.after.len()], &self.after[0]);
            } else {
                later = nearest(&self.after[..=self.after.len() - self.before.len()], &self.before[0]);
            }
            pairs.insert(self.after.remove(later).function, self.before.remove(earlier).function);
        }
    }
}

fn nearest(candidates: &[Candidate<'_>], other: &Candidate<'_>) -> usize {
    let distance = |&index: &usize| candidates[index].position.line.abs_diff(other.position.line);
    (0..candidates.len()).min_by_key(distance).unwrap_or(0)
}
