//! The overview's topics about code: which functions and lines have the most weight.

use std::cmp::Reverse;

use super::{HotLine, OverviewBuilder, OverviewFinding, mostly_waited};
use crate::diagnostics::Result;
use crate::model::{UnitKind, Weight};
use crate::profile::{EntryId, EntryTable, Profile, View};
use crate::reports::annotate::lines::{FunctionLines, with_positions};
use crate::reports::top::{self, FunctionWeight};

pub(super) const MAX_FUNCTIONS: usize = 5;
const MAX_CALLERS: usize = 4;
const MAX_LINES: usize = 2;
/// A function or line with under 1/50 of the total is not reported, unless it is the heaviest.
pub(super) const MIN_SHARE_DIVISOR: u64 = 50;

/// The hottest functions of a view: those of the user's own code, or of all code if the user's own
/// accounts for too little.
pub(super) struct HotFunctions {
    pub findings: Vec<OverviewFinding>,
    is_own_code: bool,
}

impl OverviewBuilder<'_, '_> {
    /// Adds the topics on hot functions. `whole` is the profile of `view`.
    pub(super) fn hot_code(&mut self, view: &View, whole: &Profile) -> Result<()> {
        if whole.why_empty().is_some() {
            return Ok(());
        }
        self.keep_warnings(whole);
        let what = match whole.unit().measure {
            _ if *whole.weight() == Weight::Duration => "Time in calls".to_owned(),
            UnitKind::Nanoseconds if whole.series.sampled => "Sampled time".to_owned(),
            UnitKind::Nanoseconds => "Time".to_owned(),
            _ => capitalised(whole.unit().name()),
        };
        let what = if self.has_idle_tasks() {
            format!("{what}, but for idle CPUs,")
        } else {
            what
        };
        let hot = self.hot_functions(view, whole)?;
        let event = view
            .events
            .filter
            .event
            .as_deref()
            .filter(|_| self.view.events.filter.event.is_none());
        let flags: Vec<_> = event.into_iter().flat_map(|event| ["-t", event]).collect();
        self.suggest_lines(&hot, &flags, "its hottest function, line by line");
        self.suggest(
            &[&["flame", "-o", "flame.svg"], &flags[..]].concat(),
            "a flame graph",
        );
        let shown: Vec<_> = hot
            .findings
            .iter()
            .map(|finding| finding.label.clone())
            .collect();
        if !hot.is_own_code {
            self.add(
                "hot_code",
                &format!("{what} by function"),
                whole,
                hot.findings,
            );
            return Ok(());
        }
        self.add(
            "hot_code",
            &format!("{what} in your code and the libraries that it calls"),
            whole,
            hot.findings,
        );
        let mut others = hottest(whole);
        others.retain(|function| {
            !shown
                .iter()
                .any(|label| *label == whole.label_with_module(function.row))
        });
        let in_others: u64 = others.iter().map(FunctionWeight::self_weight).sum();
        if in_others >= whole.total() / 10 && !mostly_waited(whole) {
            let findings = others
                .iter()
                .map(|function| finding(whole, function))
                .collect();
            self.add(
                "hot_libraries",
                "Of that, hottest in libraries and the kernel",
                whole,
                findings,
            );
        }
        Ok(())
    }

    /// Suggests `trace annotate` for the hottest function that has line information.
    pub(super) fn suggest_lines(
        &mut self,
        hot: &HotFunctions,
        flags: &[&str],
        purpose: &'static str,
    ) {
        // With -F, -L or -A a label names a file, line or address, but `annotate` takes a function.
        if !self.view.frame_format.is_name_only() {
            return;
        }
        if let Some(first) = hot
            .findings
            .iter()
            .find(|finding| !finding.lines.is_empty())
        {
            // A bare word could be taken for a flag or a file.
            let is_plain =
                !first.label.starts_with(['-', '.', '/']) && !first.label.ends_with(".data");
            let function = if is_plain {
                first.label.clone()
            } else {
                format!("--function={}", first.label)
            };
            self.suggest(&[&["annotate", &function], flags].concat(), purpose);
        }
    }

    /// Finds the hottest functions of `view`, whose profile is `whole`, and their hottest lines.
    pub(super) fn hot_functions(&mut self, view: &View, whole: &Profile) -> Result<HotFunctions> {
        let of_own_code = view.clone().mine(true);
        let own = self.profile(&of_own_code)?;
        // If the user's code has no symbols, or is on few stacks, the libraries are more
        // informative.
        let named = top::all_functions(&own)
            .into_iter()
            .filter(|function| !function.name().starts_with('['));
        let is_own_code =
            named.map(|function| function.self_weight()).sum::<u64>() > whole.total() / 2;
        let (view, profile) = if is_own_code {
            (&of_own_code, &own)
        } else {
            (view, whole)
        };
        let functions = hottest(profile);
        let has_lines = functions.iter().any(|function| function.file().is_some());
        let positions = has_lines
            .then(|| self.profile(&with_positions(view)))
            .transpose()?;
        let mut findings = Vec::new();
        for function in &functions {
            let lines = positions
                .as_ref()
                .map(|positions| self.hot_lines(profile, positions, function.row));
            findings.push(OverviewFinding {
                lines: lines.unwrap_or_default(),
                ..finding(profile, function)
            });
        }
        Ok(HotFunctions {
            findings,
            is_own_code,
        })
    }

    fn hot_lines(&mut self, profile: &Profile, positions: &Profile, row: EntryId) -> Vec<HotLine> {
        let annotation = self
            .annotator
            .annotate(FunctionLines::new(profile, row, positions));
        // The text of a source that has changed since the build would point at the wrong statement.
        let is_text_true = annotation.warnings.iter().all(|warning| warning.is_note());
        let lines = annotation
            .files
            .into_iter()
            .flat_map(|excerpt| excerpt.lines);
        let lines = lines
            .filter(|line| line.weight.number > 0 && line.weight.weights.own > 0)
            .map(|line| HotLine {
                line: line.weight.number,
                weight: line.weight.weights.own,
                file: line.weight.file,
                text: line
                    .text
                    .filter(|_| is_text_true)
                    .map(|text| text.trim().to_owned()),
            });
        let mut lines: Vec<_> = lines.collect();
        lines.sort_by_key(|line| Reverse(line.weight));
        let large = lines
            .iter()
            .take_while(|line| line.weight >= profile.total() / MIN_SHARE_DIVISOR)
            .count();
        lines.truncate(large.clamp(1, MAX_LINES));
        lines
    }
}

pub(super) fn capitalised(word: &str) -> String {
    let mut letters = word.chars();
    letters
        .next()
        .into_iter()
        .flat_map(char::to_uppercase)
        .chain(letters)
        .collect()
}

/// The few functions with the most self weight.
fn hottest(profile: &Profile) -> Vec<FunctionWeight<'_>> {
    let mut functions = top::all_functions(profile);
    functions.retain(|function| function.self_weight() > 0 && function.row != EntryTable::HIDDEN);
    let large = functions
        .iter()
        .take_while(|function| function.self_weight() >= profile.total() / MIN_SHARE_DIVISOR)
        .count();
    functions.truncate(large.clamp(1, MAX_FUNCTIONS));
    functions
}

fn finding(profile: &Profile, function: &FunctionWeight<'_>) -> OverviewFinding {
    let callers = heaviest_callers(profile, function.row, MAX_CALLERS).into_iter();
    OverviewFinding {
        label: profile.label_with_module(function.row).into_owned(),
        weight: function.self_weight(),
        callers: callers
            .map(|caller| profile.label(caller).to_owned())
            .collect(),
        ..OverviewFinding::default()
    }
}

/// The heaviest chain of up to `count` callers of `row`, innermost first, among the stacks in which
/// it is the innermost function. Recursive calls are skipped.
fn heaviest_callers(profile: &Profile, row: EntryId, count: usize) -> Vec<EntryId> {
    let mut samples = profile.nonzero_samples();
    samples.retain(|&index| profile.rows_of(index).next() == Some(row));
    let mut chain = vec![row];
    while chain.len() <= count {
        let next = |index: u32| profile.rows_of(index).find(|frame| !chain.contains(frame));
        let mut weights = std::collections::BTreeMap::new();
        for &index in &samples {
            *weights.entry(next(index)).or_insert(0) += profile.sample(index).weight;
        }
        let Some((Some(caller), _)) = weights.into_iter().max_by_key(|&(_, weight)| weight) else {
            break;
        };
        samples.retain(|&index| next(index) == Some(caller));
        chain.push(caller);
    }
    chain.split_off(1)
}
