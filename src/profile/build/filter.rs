//! Applies a view's [`StackRules`] to stacks. Every report and every listing goes through this one
//! filter.

use crate::diagnostics::{ReportNotice, Warning};
use crate::model::{Map, StackSummaries, StrId};
use crate::profile::Orientation;
use crate::profile::frames::entries::{EntryId, FunctionKeyId};
use crate::profile::frames::matching::FunctionMatcher;
use crate::profile::frames::provenance;
use crate::profile::rules::{FrameLimit, PatternList, PatternTarget, StackRules};
use crate::profile::tables::{ProfileStackId, StackTable};

/// The rules that an entry matches, as a set of the bits below.
type RuleFlags = u16;

const FOCUSED: RuleFlags = 1;
const IGNORED: RuleFlags = 1 << 1;
const HIDDEN: RuleFlags = 1 << 2;
const ROOT: RuleFlags = 1 << 3;
/// The entry is the function that the weight requires a stack to pass through.
const REQUIRED: RuleFlags = 1 << 4;
const SYSTEM_LIBRARY: RuleFlags = 1 << 5;
const KERNEL: RuleFlags = 1 << 6;
/// The entry is a wait's marker rather than code. The frames inside it may be another thread's.
const MARKER: RuleFlags = 1 << 7;

/// Decides which stacks are kept, and rewrites them. Patterns are matched once for each entry, so
/// that the work on a stack is only to combine bits.
#[derive(Clone)]
pub struct StackFilter<'a> {
    rules: &'a StackRules,
    /// If set, only the stacks with a function whose name contains this count towards the weight.
    required_function: Option<&'a str>,
    /// The rules that each entry matches, indexed by [`EntryId`].
    flags: Vec<RuleFlags>,
    /// The function of each entry, by which recursion is found.
    function_keys: Vec<FunctionKeyId>,
    /// The name of each entry's module, if that is a library and modules are to be collapsed.
    libraries: Vec<Option<StrId>>,
    /// Scratch space for `collapse_recursion`: the position at which each function was last kept.
    /// It is not cleared between stacks, so a position is checked before it is trusted.
    positions: Vec<usize>,
}

impl<'a> StackFilter<'a> {
    pub fn new(rules: &'a StackRules, required_function: Option<&'a str>) -> Self {
        Self {
            rules,
            required_function,
            flags: Vec::new(),
            function_keys: Vec::new(),
            libraries: Vec::new(),
            positions: Vec::new(),
        }
    }

    /// Whether it leaves every stack as it is.
    pub fn is_noop(&self) -> bool {
        !self.rules.filters_stacks()
            && !self.rules.changes_stacks()
            && self.required_function.is_none()
    }

    /// Matches the rules against the entries that are new since the last call. It must have seen
    /// every entry of a stack before that stack is filtered.
    pub fn classify_new_entries(&mut self, matcher: FunctionMatcher<'_>) {
        let FunctionMatcher { code, entries } = matcher;
        // In a view by lines, a function has many entries.
        let mut is_mine = Map::default();
        for id in entries.ids().skip(self.flags.len()) {
            let function = entries.frame(id).map(|frame| frame.function);
            let library = function.filter(|&function| {
                self.rules.collapse_modules
                    && provenance::is_library(&code[code.details(function).module])
            });
            let is_others = self.rules.mine
                && !function.is_some_and(|function| {
                    let decide = || provenance::is_mine(code, function);
                    *is_mine.entry(function).or_insert_with(decide)
                });
            self.flags.push(self.flags_of(matcher, id, is_others));
            self.function_keys.push(entries.info(id).function_key);
            self.libraries
                .push(library.map(|function| code[function].module_name));
        }
        self.positions.resize(entries.function_key_count(), 0);
        for id in self
            .rules
            .root
            .iter()
            .flat_map(|root| matcher.entries_named(&root.function))
        {
            self.flags[id.index()] |= ROOT;
        }
    }

    /// `is_others` says whether the entry is to be hidden because it is not the user's code.
    fn flags_of(&self, matcher: FunctionMatcher<'_>, id: EntryId, is_others: bool) -> RuleFlags {
        let FunctionMatcher { code, entries } = matcher;
        let rules = self.rules;
        let function = entries.frame(id).map(|frame| frame.function);
        let is_in = |patterns| matcher.is_in_any(id, patterns);
        let is_marker = entries.info(id).marker.is_some();
        let is_hidden = matcher.matches_any(id, &rules.hide)
            || is_in(&rules.hide_in)
            || (!rules.only_in.is_empty() && !is_in(&rules.only_in))
            || is_others;
        let flags = [
            (FOCUSED, matcher.matches_any(id, &rules.focus)),
            (IGNORED, matcher.matches_any(id, &rules.ignore)),
            (HIDDEN, is_hidden && !is_marker),
            (MARKER, is_marker),
            (
                KERNEL,
                function.is_some_and(|function| code[code.details(function).module].is_kernel()),
            ),
            (
                REQUIRED,
                self.required_function
                    .is_some_and(|part| entries.texts[entries.info(id).bare_name].contains(part)),
            ),
            (
                SYSTEM_LIBRARY,
                rules.library_callers && provenance::is_system_library(matcher.paths(id)[0]),
            ),
        ];
        flags
            .into_iter()
            .filter(|&(_, is_set)| is_set)
            .map(|(flag, _)| flag)
            .sum()
    }

    /// A note on each of the user's patterns that matches none of the entries that `is_present`.
    /// A mistyped pattern would otherwise leave a report that only looks filtered.
    pub fn unmatched(
        &self,
        matcher: FunctionMatcher<'_>,
        is_present: impl Fn(EntryId) -> bool,
    ) -> Vec<Warning> {
        let mut notes = Vec::new();
        for PatternList {
            flag,
            patterns,
            target,
        } in self.rules.pattern_lists()
        {
            for pattern in patterns.iter().filter(|pattern| !pattern.is_built_in()) {
                let alone = std::slice::from_ref(pattern);
                let mut present = matcher.entries.ids().filter(|&id| is_present(id));
                let (is_matched, noun) = match target {
                    PatternTarget::Function => {
                        (present.any(|id| matcher.matches_any(id, alone)), "function")
                    }
                    PatternTarget::Path => (
                        present.any(|id| matcher.is_in_any(id, alone)),
                        "module or source file",
                    ),
                };
                if !is_matched {
                    let value = pattern.to_string();
                    notes.push(ReportNotice::UnmatchedFilter { flag, noun, value }.into());
                }
            }
        }
        notes
    }

    fn has(&self, id: EntryId, flag: RuleFlags) -> bool {
        self.flags[id.index()] & flag != 0
    }

    /// Replaces `shown` with those of `frames` that no rule hides.
    pub fn copy_shown(&self, frames: &[EntryId], shown: &mut Vec<EntryId>) {
        shown.clear();
        shown.extend(frames.iter().filter(|&&id| !self.has(id, HIDDEN)));
    }

    /// Decides whether a stack is kept.
    pub fn verdict_for(&self, stack: &[EntryId]) -> StackVerdict {
        self.verdict(self.add_flags(0, stack))
    }

    /// Returns a function that decides whether a stack of `stacks` is kept. It looks at shared
    /// callers only once.
    pub fn verdicts_for_table<'s>(
        &'s self,
        stacks: &'s StackTable,
    ) -> impl FnMut(ProfileStackId) -> StackVerdict + 's {
        let mut summaries = StackSummaries::new(stacks);
        move |stack| {
            self.verdict(summaries.of(stack, |outer, frames| self.add_flags(outer, frames)))
        }
    }

    fn add_flags(&self, flags: RuleFlags, frames: &[EntryId]) -> RuleFlags {
        frames
            .iter()
            .fold(flags, |all, id| all | self.flags[id.index()])
    }

    fn verdict(&self, flags: RuleFlags) -> StackVerdict {
        let is_unfocused = !self.rules.focus.is_empty() && flags & FOCUSED == 0;
        let lacks_root = self.rules.root.is_some() && flags & ROOT == 0;
        if self.required_function.is_some() && flags & REQUIRED == 0 {
            StackVerdict::LacksRequiredFunction
        } else if is_unfocused || lacks_root || flags & IGNORED != 0 {
            StackVerdict::FilteredOut
        } else {
            StackVerdict::Kept
        }
    }

    /// Removes from a kept stack, which is innermost first, the frames that are not to be shown. It
    /// may leave none.
    pub fn rewrite(&mut self, stack: &mut Vec<EntryId>) {
        let rules = self.rules;
        match rules.root.as_ref().map(|root| root.direction) {
            Some(Orientation::CalleesFirst) => {
                stack.drain(..stack.iter().position(|&id| self.has(id, ROOT)).unwrap_or(0));
            }
            Some(Orientation::CallersFirst) => {
                stack.truncate(
                    stack
                        .iter()
                        .rposition(|&id| self.has(id, ROOT))
                        .map_or(0, |at| at + 1),
                );
            }
            None => {}
        }
        if rules.hides_frames() {
            stack.retain(|&id| !self.has(id, HIDDEN));
        }
        if rules.collapse_modules {
            self.collapse_modules(stack);
        }
        if rules.collapse_recursion {
            self.collapse_recursion(stack);
        }
        match rules.max_frames {
            Some(FrameLimit {
                count,
                direction: Orientation::CalleesFirst,
            }) => stack.truncate(count),
            Some(FrameLimit { count, .. }) => {
                drop(stack.drain(..stack.len().saturating_sub(count)))
            }
            None => {}
        }
    }

    /// Replaces consecutive frames in one library with the outermost, which is the one that was
    /// called.
    fn collapse_modules(&self, stack: &mut Vec<EntryId>) {
        stack.dedup_by(|caller, kept| {
            let library = self.libraries[kept.index()];
            let is_same_run = library.is_some() && library == self.libraries[caller.index()];
            if is_same_run {
                *kept = *caller;
            }
            is_same_run
        });
    }

    /// Where a function is called again, drops all the frames since its earlier call, so that `main
    /// a b a c` becomes `main a c`. Each function is then left once, the innermost function stays
    /// innermost, and every call that remains was really made.
    fn collapse_recursion(&mut self, stack: &mut Vec<EntryId>) {
        stack.reverse();
        let mut kept = 0;
        // Where the current thread's frames begin. A waker's frames follow the waiter's, and a
        // function that is in both has not recursed.
        let mut own_start = 0;
        for index in 0..stack.len() {
            let id = stack[index];
            let key = self.function_keys[id.index()];
            let position = &mut self.positions[key.index()];
            let is_recursive_call = (own_start..kept).contains(position)
                && self.function_keys[stack[*position].index()] == key;
            if !is_recursive_call {
                *position = kept;
            }
            stack[*position] = id;
            kept = *position + 1;
            if self.has(id, MARKER) {
                own_start = kept;
            }
        }
        stack.truncate(kept);
        stack.reverse();
    }

    /// If the innermost frame is in a system library, gives the two nearest callers that are not.
    /// If the weight is of `waits`, the kernel's frames are skipped first, since every wait ends
    /// there.
    pub fn library_callers(&self, stack: &[EntryId], waits: bool) -> Option<Vec<EntryId>> {
        let skipped = stack
            .iter()
            .take_while(|&&id| waits && self.has(id, KERNEL))
            .count();
        let stack = &stack[skipped..];
        let outside = stack
            .iter()
            .copied()
            .filter(|&id| !self.has(id, SYSTEM_LIBRARY));
        stack
            .first()
            .is_some_and(|&id| self.has(id, SYSTEM_LIBRARY))
            .then(|| outside.take(2).collect())
    }
}

/// Whether a stack is kept, and if not, why.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StackVerdict {
    Kept,
    /// The user's filters leave it out.
    FilteredOut,
    /// It does not pass through the function that the weight requires.
    LacksRequiredFunction,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Code;
    use crate::profile::frames::entries::{EntryTable, WaitMarker};

    /// Collapses a stack that is written outermost first, with a letter for each function and `|`
    /// for the marker between a waiter and its waker.
    fn collapse(stack: &str) -> String {
        let mut entries = EntryTable::new(Default::default());
        let entry = |letter: char| match letter {
            '|' => entries.marker("|", WaitMarker::Waker),
            _ => entries.text(&letter.to_string()),
        };
        let mut frames: Vec<_> = stack.chars().rev().map(entry).collect();
        let rules = StackRules {
            collapse_recursion: true,
            ..StackRules::default()
        };
        let mut filter = StackFilter::new(&rules, None);
        filter.classify_new_entries(FunctionMatcher {
            code: &Code::default(),
            entries: &entries,
        });
        // Another stack goes first, since the filter keeps positions from one stack to the next.
        filter.rewrite(&mut frames.iter().rev().copied().collect());
        filter.rewrite(&mut frames);
        frames.iter().rev().map(|&id| entries.name(id)).collect()
    }

    #[test]
    fn direct_and_indirect_recursion_collapse() {
        assert_eq!(collapse("maaab"), "mab");
        assert_eq!(collapse("mabcad"), "mad");
        assert_eq!(collapse("mababa"), "ma");
    }

    #[test]
    fn a_waker_does_not_recurse_into_the_waiter() {
        assert_eq!(collapse("maa|mbb"), "ma|mb");
    }

    #[test]
    fn collapsing_keeps_both_ends_and_invents_no_call() {
        // Every stack of six frames over four functions.
        for number in 0..4usize.pow(6) {
            let letter = |at: usize| ['a', 'b', 'c', 'd'][(number >> (2 * at)) & 3];
            let stack: String = (0..6).map(letter).collect();
            let collapsed = collapse(&stack);
            assert!(
                collapsed.starts_with(letter(0)) && collapsed.ends_with(letter(5)),
                "{stack}"
            );
            assert!(
                collapsed
                    .chars()
                    .all(|one| collapsed.matches(one).count() == 1),
                "{stack}"
            );
            assert!(
                (1..collapsed.len()).all(|at| stack.contains(&collapsed[at - 1..=at])),
                "{stack}"
            );
        }
    }
}
