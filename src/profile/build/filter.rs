//! The user's choice of stacks and of frames. Every report and every listing goes through this one filter.

use crate::diagnostics::{ReportNotice, Warning};
use crate::model::{StackSummaries, StrId};
use crate::profile::frames::entries::{EntryId, KinId};
use crate::profile::frames::matching::Matcher;
use crate::profile::frames::provenance;
use crate::profile::tables::{NamedStackId, StackTable};
use crate::profile::{Orientation, Pattern};

/// What the user wants done to stacks.
#[derive(Debug, Clone, Default)]
pub struct StackRules {
    pub no_strip: bool,
    pub focus: Vec<Pattern>,
    pub ignore: Vec<Pattern>,
    pub hide: Vec<Pattern>,
    /// These two go by the paths of modules and source files.
    pub hide_in: Vec<Pattern>,
    pub only_in: Vec<Pattern>,
    pub mine: bool,
    pub collapse_modules: bool,
    pub collapse_recursion: bool,
    pub root: Option<RootFunction>,
    pub most_frames: Option<FrameLimit>,
    /// Charge time in system libraries to the two nearest callers outside them.
    pub library_callers: bool,
    pub suppressions: Vec<Pattern>,
}

/// Keep the stacks through a function, from it onwards.
#[derive(Debug, Clone)]
pub struct RootFunction {
    pub function: String,
    pub direction: Orientation,
}

/// Keep some frames, counting from one end.
#[derive(Debug, Clone, Copy)]
pub struct FrameLimit {
    pub count: usize,
    pub direction: Orientation,
}

impl StackRules {
    /// Whether some stacks may be left out.
    pub fn picks_stacks(&self) -> bool {
        !self.focus.is_empty() || !self.ignore.is_empty() || self.root.is_some()
    }

    /// Whether the stacks that are kept may lose frames.
    pub fn changes_stacks(&self) -> bool {
        self.hides_frames()
            || self.collapse_modules
            || self.collapse_recursion
            || self.root.is_some()
            || self.most_frames.is_some()
            || self.library_callers
    }

    /// The lists of patterns that the user can get wrong.
    fn pattern_lists(&self) -> [PatternList<'_>; 5] {
        let list = |flag, patterns, target| PatternList {
            flag,
            patterns,
            target,
        };
        [
            list("--focus", &self.focus[..], PatternTarget::Function),
            list("--ignore", &self.ignore, PatternTarget::Function),
            list("--hide", &self.hide, PatternTarget::Function),
            list("--hide-in", &self.hide_in, PatternTarget::Path),
            list("--only-in", &self.only_in, PatternTarget::Path),
        ]
    }

    pub fn has_patterns(&self) -> bool {
        self.pattern_lists()
            .iter()
            .any(|list| !list.patterns.is_empty())
    }

    fn hides_frames(&self) -> bool {
        !self.hide.is_empty() || self.goes_by_paths()
    }

    pub fn goes_by_paths(&self) -> bool {
        !self.hide_in.is_empty() || !self.only_in.is_empty() || self.mine
    }
}

/// The patterns that were given with one flag.
struct PatternList<'a> {
    flag: &'static str,
    patterns: &'a [Pattern],
    target: PatternTarget,
}

#[derive(Clone, Copy)]
enum PatternTarget {
    Function,
    /// The path of a function's module or of its source file.
    Path,
}

/// What the rules make of an entry, as a set of bits.
type Marks = u8;

const FOCUSED: Marks = 1;
const IGNORED: Marks = 1 << 1;
const HIDDEN: Marks = 1 << 2;
const ROOT: Marks = 1 << 3;
const REQUIRED: Marks = 1 << 4;
const SYSTEM_LIBRARY: Marks = 1 << 5;
const KERNEL: Marks = 1 << 6;
/// It is not code, and what is inside it may be another thread's.
const MARKER: Marks = 1 << 7;

/// [`StackRules`] at work. Patterns are matched once for each entry.
pub struct StackFilter<'a> {
    rules: &'a StackRules,
    /// Only stacks with a function whose name contains this count.
    through: Option<&'a str>,
    /// By entry.
    marks: Vec<Marks>,
    kins: Vec<KinId>,
    libraries: Vec<Option<StrId>>,
    /// By function, where it was last put in a stack whose recursion was being collapsed.
    positions: Vec<usize>,
}

impl<'a> StackFilter<'a> {
    pub fn new(rules: &'a StackRules, through: Option<&'a str>) -> Self {
        Self {
            rules,
            through,
            marks: Vec::new(),
            kins: Vec::new(),
            libraries: Vec::new(),
            positions: Vec::new(),
        }
    }

    /// Whether it leaves every stack as it is.
    pub fn is_idle(&self) -> bool {
        !self.rules.picks_stacks() && !self.rules.changes_stacks() && self.through.is_none()
    }

    /// Looks at the entries that are new since the last call.
    pub fn learn(&mut self, matcher: Matcher<'_>) {
        let Matcher { code, entries } = matcher;
        for id in entries.ids().skip(self.marks.len()) {
            let function = entries.frame(id).map(|frame| frame.function);
            let library = function.filter(|&function| {
                self.rules.collapse_modules
                    && provenance::is_library(&code[code.details(function).module])
            });
            self.marks.push(self.marks_of(matcher, id));
            self.kins.push(entries.facts(id).kin);
            self.libraries
                .push(library.map(|function| code[function].home));
        }
        self.positions.resize(entries.kin_count(), 0);
        for id in self
            .rules
            .root
            .iter()
            .flat_map(|root| matcher.called(&root.function))
        {
            self.marks[id.index()] |= ROOT;
        }
    }

    fn marks_of(&self, matcher: Matcher<'_>, id: EntryId) -> Marks {
        let Matcher { code, entries } = matcher;
        let rules = self.rules;
        let function = entries.frame(id).map(|frame| frame.function);
        let is_in = |patterns| matcher.is_in_any(id, patterns);
        let is_marker = entries.facts(id).marker.is_some();
        let is_hidden = matcher.matches_any(id, &rules.hide)
            || is_in(&rules.hide_in)
            || (!rules.only_in.is_empty() && !is_in(&rules.only_in))
            || (rules.mine
                && !function.is_some_and(|function| provenance::is_mine(code, function)));
        let marks = [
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
                self.through
                    .is_some_and(|part| entries.texts[entries.facts(id).bare_name].contains(part)),
            ),
            (
                SYSTEM_LIBRARY,
                rules.library_callers && provenance::is_system_library(matcher.paths(id)[0]),
            ),
        ];
        marks
            .into_iter()
            .filter(|&(_, is_set)| is_set)
            .map(|(mark, _)| mark)
            .sum()
    }

    /// A note on each of the user's patterns that matches none of the entries that `is_present`.
    /// A mistyped pattern would otherwise leave a report that only looks filtered.
    pub fn unmatched(
        &self,
        matcher: Matcher<'_>,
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

    fn has(&self, id: EntryId, mark: Marks) -> bool {
        self.marks[id.index()] & mark != 0
    }

    pub fn judge(&self, stack: &[EntryId]) -> StackVerdict {
        self.verdict(self.add_marks(0, stack))
    }

    /// The same for any stacks of one table.
    pub fn judge_of<'s>(
        &'s self,
        stacks: &'s StackTable,
    ) -> impl FnMut(NamedStackId) -> StackVerdict + 's {
        let mut summaries = StackSummaries::new(stacks);
        move |stack| {
            self.verdict(summaries.of(stack, |outer, frames| self.add_marks(outer, frames)))
        }
    }

    fn add_marks(&self, marks: Marks, frames: &[EntryId]) -> Marks {
        frames
            .iter()
            .fold(marks, |all, id| all | self.marks[id.index()])
    }

    fn verdict(&self, marks: Marks) -> StackVerdict {
        let is_unfocused = !self.rules.focus.is_empty() && marks & FOCUSED == 0;
        let lacks_root = self.rules.root.is_some() && marks & ROOT == 0;
        if self.through.is_some() && marks & REQUIRED == 0 {
            StackVerdict::NotOfTheWeight
        } else if is_unfocused || lacks_root || marks & IGNORED != 0 {
            StackVerdict::TurnedAway
        } else {
            StackVerdict::Kept
        }
    }

    /// Leaves the frames that are to be shown of a stack that is kept. There may be none.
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
        match rules.most_frames {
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

    /// Of a run of frames in one library, keeps the outermost: the one that was called.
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

    /// Where a function is called again, drops all that lies between. So each is left once, the innermost function
    /// stays innermost, and every call that remains was really made.
    fn collapse_recursion(&mut self, stack: &mut Vec<EntryId>) {
        stack.reverse();
        let mut kept = 0;
        // Where the frames of the thread in hand begin: a waker's follow the waiter's.
        let mut own_start = 0;
        for index in 0..stack.len() {
            let id = stack[index];
            let kin = self.kins[id.index()];
            let position = &mut self.positions[kin.index()];
            let is_on_the_way =
                (own_start..kept).contains(position) && self.kins[stack[*position].index()] == kin;
            if !is_on_the_way {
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

    /// For a stack that is in a system library, the two nearest callers that are not. A thread that `waits` does so in
    /// the kernel, and is in whatever called that.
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

/// What becomes of a stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StackVerdict {
    Kept,
    /// By the user's filters.
    TurnedAway,
    NotOfTheWeight,
}
