//! Adds up waits by their reason and by the last line of the user's code, and divides a line that
//! serves several purposes among its callers.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::model::{FunctionId, Map};
use crate::profile::build::wait_stacks::SplitWaitStack;
use crate::profile::frames::classifier::StackClassifier;
use crate::profile::frames::entries::CodeFrame;
use crate::profile::{EntryId, EntryTable, Granularity, Profile, View, WaitReason};
use crate::recording::Recording;
use crate::reports::annotate::lines::with_positions;

/// A site is divided among at most this many chains of callers.
const MAX_PURPOSES: usize = 6;
/// A chain with under 1/25 of its site's weight is not told apart.
const MIN_PURPOSE_DIVISOR: u64 = 25;
/// Callers further out than this no longer say what a wait is for.
const MAX_DEPTH: usize = 8;
/// How many callers are named where nothing divides the site, or beyond the one that does.
const SHOWN_CALLERS: usize = 3;

/// The waits of one reason at one line.
pub(crate) struct WaitSite {
    pub reason: WaitReason,
    /// `None` for waits without a stack.
    frame: Option<EntryId>,
    /// Whether its stacks go beyond the kernel.
    pub has_user_stack: bool,
    pub weight: u64,
    paths: Vec<CallPath>,
}

/// The part of a site that one chain of callers has.
pub(crate) struct CallerShare {
    pub weight: u64,
    /// Innermost first.
    pub callers: Vec<String>,
}

/// What a site's callers say about its purpose.
pub(crate) struct SiteCallers {
    /// The callers that nearly all its waits have, innermost first.
    pub shared: Vec<String>,
    /// How it divides among the callers beyond those. Empty if it serves one purpose.
    pub purposes: Vec<CallerShare>,
}

/// What tells one site from another: the reason, and the function and line if there is a stack.
type SiteKey = (WaitReason, Option<(FunctionId, u32)>);

fn key_of(entries: &EntryTable, reason: WaitReason, frame: Option<EntryId>) -> SiteKey {
    // A thread waits at one line, but is preempted all over a function.
    let line = |code: CodeFrame| {
        if reason == WaitReason::Ready {
            0
        } else {
            code.line
        }
    };
    let code = frame.and_then(|id| entries.frame(id));
    (reason, code.map(|code| (code.function, line(code))))
}

/// The callers of a site on one stack, innermost first.
struct CallPath {
    callers: Vec<(FunctionId, EntryId)>,
    weight: u64,
}

/// Adapts `view` to what [`sites`] needs: whole stacks, with their lines and their wait reasons.
pub(crate) fn view(view: &View) -> View {
    let mut view = with_positions(&view.clone().by(Granularity::Function));
    view.events.detail.waits.reasons = true;
    view
}

/// The sites of `profile`, heaviest first. Its view must come from [`view`].
pub(crate) fn sites(recording: &Recording, profile: &Profile) -> Vec<WaitSite> {
    let entries = &profile.tables.entries;
    let mut classifier = StackClassifier::new(recording);
    let mut all: Vec<WaitSite> = Vec::new();
    let mut indexes = Map::default();
    for sample in profile.series.samples.iter().filter(|one| one.weight > 0) {
        let stack = profile.tables.stack(sample.stack);
        let halves = SplitWaitStack::of(entries, &stack);
        let reason = halves.wait_reason.unwrap_or(WaitReason::Unknown);
        let function_of = |&id: &EntryId| entries.frame(id).map(|frame| frame.function);
        let functions = halves.waiter.iter().map(function_of);
        let own = classifier.innermost_user_frame(functions.clone());
        let outside = classifier.innermost_user_frame(functions.rev());
        let frame = own.map(|at| halves.waiter[at]);
        let key = key_of(entries, reason, frame);
        let index = *indexes.entry(key).or_insert(all.len());
        if index == all.len() {
            all.push(WaitSite {
                reason,
                frame,
                has_user_stack: key.1.is_some_and(|(function, _)| {
                    let code = &recording.code;
                    !code[code.details(function).module].is_kernel()
                }),
                weight: 0,
                paths: Vec::new(),
            });
        }
        let end = halves.waiter.len() - outside.unwrap_or(0);
        let callers = own.map_or(&[][..], |at| &halves.waiter[at + 1..end]).iter();
        let callers = callers.filter_map(|id| Some((function_of(id)?, *id)));
        all[index].weight += sample.weight;
        all[index].paths.push(CallPath {
            callers: callers.take(MAX_DEPTH + SHOWN_CALLERS).collect(),
            weight: sample.weight,
        });
    }
    all.sort_by_key(|site| Reverse(site.weight));
    all
}

/// Paths that have their first `depth` callers in common.
struct PathGroup<'s> {
    paths: Vec<&'s CallPath>,
    depth: usize,
}

impl PathGroup<'_> {
    fn weight(&self) -> u64 {
        self.paths.iter().map(|path| path.weight).sum()
    }

    /// The groups of `least` weight or more that the next caller makes, heaviest first.
    fn by_next_caller(&self, least: u64) -> Vec<Self> {
        let mut groups: BTreeMap<FunctionId, Vec<_>> = BTreeMap::new();
        for &path in &self.paths {
            if let Some(&(function, _)) = path.callers.get(self.depth) {
                groups.entry(function).or_default().push(path);
            }
        }
        let depth = self.depth + 1;
        let groups = groups.into_values().map(|paths| Self { paths, depth });
        let mut groups: Vec<_> = groups.filter(|one| one.weight() >= least).collect();
        groups.sort_by_key(|group| Reverse(group.weight()));
        groups
    }

    /// The groups at the nearest depth at which there are several, or else none.
    fn divided(&self, least: u64) -> Vec<Self> {
        let mut groups = self.by_next_caller(least);
        while let [only] = &groups[..] {
            groups = only.by_next_caller(least);
        }
        groups.retain(|group| group.depth <= MAX_DEPTH);
        groups
    }

    /// The labels of its heaviest path's callers, from the one at `start` up to the one at `end`.
    fn labels(&self, profile: &Profile, start: usize, end: usize) -> Vec<String> {
        let heaviest = self.paths.iter().max_by_key(|path| path.weight);
        let callers = heaviest.iter().flat_map(|path| &path.callers);
        let callers = callers.take(end).skip(start);
        callers
            .map(|&(_, id)| profile.label(id).to_owned())
            .collect()
    }
}

/// How each row of `by_cause` divides among its callers, for the rows that serve several purposes.
/// `waits` is the profile of the same waits under [`view`].
pub(crate) fn purposes_of_rows(
    recording: &Recording,
    by_cause: &Profile,
    waits: &Profile,
) -> Map<EntryId, Vec<CallerShare>> {
    let all = sites(recording, waits);
    let key = |site: &WaitSite| key_of(&waits.tables.entries, site.reason, site.frame);
    let by_key: Map<_, _> = all.iter().map(|site| (key(site), site)).collect();
    let entries = &by_cause.tables.entries;
    let purposes = entries.ids().filter_map(|row| {
        let site = by_key.get(&key_of(entries, entries.wait_reason(row)?, Some(row)))?;
        Some((row, site.callers(waits).purposes))
    });
    purposes.collect()
}

impl WaitSite {
    /// Its reason and its line, as a row of a table by cause has them.
    pub fn label(&self, profile: &Profile) -> String {
        let place = self.frame.map(|frame| match self.reason {
            WaitReason::Ready => format!(" in {}", profile.label_with_module(frame)),
            _ => format!(" in {}", profile.label_with_line(frame)),
        });
        format!("{}{}", self.reason, place.unwrap_or_default())
    }

    pub fn callers(&self, profile: &Profile) -> SiteCallers {
        let least = (self.weight / MIN_PURPOSE_DIVISOR).max(1);
        let whole = PathGroup {
            paths: self.paths.iter().collect(),
            depth: 0,
        };
        let mut purposes = whole.divided(least);
        let shared = purposes.first().map(|first| first.depth - 1);
        let mut next = 0;
        while next < purposes.len() {
            let parts = purposes[next].divided(least);
            // Only a wrapper is looked through. Once a caller has a name of its own for the wait,
            // its own callers add nothing.
            if !parts.is_empty() && parts[0].depth == purposes[next].depth + 1 {
                purposes.splice(next..=next, parts);
            } else {
                next += 1;
            }
        }
        purposes.sort_by_key(|purpose| Reverse(purpose.weight()));
        let share = |purpose: &PathGroup<'_>| CallerShare {
            weight: purpose.weight(),
            callers: purpose.labels(
                profile,
                shared.unwrap_or(0),
                purpose.depth + SHOWN_CALLERS - 1,
            ),
        };
        SiteCallers {
            shared: match purposes.first() {
                Some(first) => first.labels(profile, 0, shared.unwrap_or(0)),
                None => whole.labels(profile, 0, SHOWN_CALLERS),
            },
            purposes: purposes.iter().take(MAX_PURPOSES).map(share).collect(),
        }
    }
}
