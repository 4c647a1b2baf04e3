//! All the stacks of a wide profile, without the frames that some rules hide or collapse.

use std::sync::Arc;

use rayon::prelude::*;

use crate::diagnostics::Result;
use crate::model::{Callers, Deduplication, StackPart, StackSummaries};
use crate::profile::tables::{ProfileStackId, StackTable};
use crate::profile::{EntryId, EntryTable, Profile, StackFilter, StackRules};

/// Below this, starting a thread costs more than it saves.
const MIN_STACKS_PER_THREAD: usize = 1 << 13;

/// A rewritten table of stacks. It serves every slice, thread and focus under the same rules.
pub struct RewrittenStacks {
    pub rules: StackRules,
    pub stacks: Arc<StackTable>,
    /// The id in `stacks` of each stack of the wide profile.
    pub ids: Vec<ProfileStackId>,
}

impl RewrittenStacks {
    /// Those of the rules that the cache knows which remove frames.
    pub fn rules_among(rules: &StackRules) -> StackRules {
        StackRules {
            focus: Vec::new(),
            ignore: Vec::new(),
            ..rules.clone()
        }
    }

    /// Each thread rewrites a range of the stacks into a table of its own. Where the ranges end
    /// decides only which equal stacks share an id, and no figure depends on that.
    pub fn new(wide: &Profile, rules: StackRules) -> Result<Self> {
        let source = &wide.tables.stacks;
        let filter = super::stack_filter(wide, &rules);
        let share = source
            .len()
            .div_ceil(rayon::current_num_threads())
            .max(MIN_STACKS_PER_THREAD);
        let tables: Result<Vec<_>> = Vec::from_iter(source.ids())
            .par_chunks(share)
            .map(|range| Rewriter::new(filter.clone(), &rules).rewrite_all(source, range))
            .collect();
        let mut tables = tables?.into_iter();
        let (mut stacks, mut ids) = tables.next().unwrap_or_default();
        for (more, more_ids) in tables {
            let first = stacks.len() as u32;
            stacks.append(&more, |frame| frame)?;
            ids.extend(more_ids.iter().map(|id| ProfileStackId(first + id.0)));
        }
        Ok(Self {
            rules,
            stacks: stacks.into(),
            ids,
        })
    }
}

/// Rewrites one part of a stack at a time.
struct Rewriter<'r> {
    filter: StackFilter<'r>,
    /// Whether a frame can take the place of its callers.
    collapses: bool,
    /// Whether rewriting can go on from callers that have been rewritten. Each rule allows that,
    /// since it works inwards from the outermost frame. But collapsing recursion can bring two
    /// frames of one library together, which collapsing modules must not then merge.
    is_stepwise: bool,
    stacks: StackTable,
    /// The frames of the part that was rewritten last.
    frames: Vec<EntryId>,
    /// Scratch space for the frames of its callers.
    outer: Vec<EntryId>,
}

/// Only a part that is left with few frames is likely to equal another, and looking for an equal
/// one takes longer than rewriting.
fn deduplication(frames: &[EntryId]) -> Deduplication {
    match frames {
        [] | [_] => Deduplication::MaybeKnown,
        _ => Deduplication::New,
    }
}

impl<'r> Rewriter<'r> {
    fn new(filter: StackFilter<'r>, rules: &StackRules) -> Self {
        Self {
            filter,
            collapses: rules.collapse_modules || rules.collapse_recursion,
            is_stepwise: !(rules.collapse_modules && rules.collapse_recursion),
            stacks: StackTable::default(),
            frames: Vec::new(),
            outer: Vec::new(),
        }
    }

    /// A table of these stacks of `source`, and the id of each in it. Callers that they share are
    /// rewritten once, and stay shared.
    fn rewrite_all(
        mut self,
        source: &StackTable,
        stacks: &[ProfileStackId],
    ) -> Result<(StackTable, Vec<ProfileStackId>)> {
        let mut shared = StackSummaries::new(source);
        let mut ids = Vec::with_capacity(stacks.len());
        let mut whole = Vec::new();
        for &stack in stacks {
            shared.prefetch_after(stack);
            let own = source.own_part(stack);
            let callers = if self.is_stepwise {
                let outer = shared.of_callers(own.callers, |outer, inner| {
                    let callers = self.rewrite(inner, outer);
                    let frames = &self.frames;
                    self.stacks
                        .insert_callers(StackPart { frames, callers }, deduplication(frames))
                })?;
                self.rewrite(own.frames, outer)
            } else {
                self.rewrite(source.copy_into(stack, &mut whole), Callers::default())
            };
            if self.frames.is_empty() && callers.depth() == 0 && source.depth(stack) > 0 {
                self.frames.push(EntryTable::HIDDEN);
            }
            let frames = &self.frames;
            ids.push(
                self.stacks
                    .insert(StackPart { frames, callers }, deduplication(frames))?,
            );
        }
        self.stacks.seal();
        Ok((self.stacks, ids))
    }

    /// Rewrites `inner`, whose `callers` have been rewritten. It leaves the new part's frames in
    /// `self.frames`, and returns its callers.
    fn rewrite(&mut self, inner: &[EntryId], mut callers: Callers) -> Callers {
        self.frames.clear();
        self.frames.extend_from_slice(inner);
        if !self.collapses {
            self.filter.rewrite(&mut self.frames);
            return callers;
        }
        self.outer.clear();
        let mut rest = callers;
        while rest.depth() > 0 {
            let part = self.stacks.part_of(rest);
            self.outer.extend_from_slice(part.frames);
            rest = part.callers;
        }
        self.frames.extend_from_slice(&self.outer);
        self.filter.rewrite(&mut self.frames);
        let pairs = self.frames.iter().rev().zip(self.outer.iter().rev());
        let unchanged = pairs.take_while(|(new, old)| new == old).count();
        while callers.depth() > unchanged {
            callers = self.stacks.part_of(callers).callers;
        }
        self.frames.truncate(self.frames.len() - callers.depth());
        callers
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::random::SeededRandom;
    use crate::profile::Pattern;
    use crate::profile::query::Query;

    #[test]
    fn rewriting_by_parts_and_ranges_equals_rewriting_each_whole_stack() {
        let mut wide = Query::file("samples/perf.data").run().unwrap();
        let rows = Vec::from_iter(wide.functions().iter().map(|function| function.row));
        let hidden: Pattern = wide.name(rows[0]).parse().unwrap();
        let mut random = SeededRandom(1);
        let mut stacks = StackTable::default();
        let mut chains = vec![Callers::default()];
        for _ in 0..3 * MIN_STACKS_PER_THREAD {
            let callers = chains[random.below(chains.len() as u64) as usize];
            let frames =
                (0..random.below(5)).map(|_| rows[random.below(rows.len() as u64) as usize]);
            let frames = &Vec::from_iter(frames);
            let part = StackPart { frames, callers };
            stacks.insert(part, Deduplication::New).unwrap();
            chains.push(stacks.insert_callers(part, Deduplication::New).unwrap());
        }
        wide.tables.stacks = stacks.into();
        let threads = rayon::ThreadPoolBuilder::new()
            .num_threads(3)
            .build()
            .unwrap();
        for choice in 1..16 {
            let rules = StackRules {
                hide: Vec::from_iter((choice & 1 != 0).then(|| hidden.clone())),
                mine: choice & 2 != 0,
                collapse_modules: choice & 4 != 0,
                collapse_recursion: choice & 8 != 0,
                ..StackRules::default()
            };
            let rewritten = threads
                .install(|| RewrittenStacks::new(&wide, rules.clone()))
                .unwrap();
            let mut filter = super::super::stack_filter(&wide, &rules);
            for stack in wide.tables.stacks.ids() {
                let mut expected = wide.tables.stacks.to_vec(stack);
                let had_frames = !expected.is_empty();
                filter.rewrite(&mut expected);
                expected.extend((had_frames && expected.is_empty()).then_some(EntryTable::HIDDEN));
                assert_eq!(
                    rewritten.stacks.to_vec(rewritten.ids[stack.index()]),
                    expected,
                    "{rules:?}"
                );
            }
        }
    }
}
