//! The overview's topics about code: which functions and lines have the most weight.

use std::cmp::Reverse;

use super::{HotLine, OverviewBuilder, OverviewFinding, callers, has_idle_tasks, mostly_waited};
use crate::analysis::TimeAccount;
use crate::diagnostics::{Gap, Result};
use crate::model::{Unit, UnitKind, Weight};
use crate::profile::build::heap_views::HeapViews;
use crate::profile::frames::provenance::is_mine;
use crate::profile::{EntryId, EntryTable, Profile, View};
use crate::recording::Recording;
use crate::reports::annotate::lines::{FunctionLines, with_positions};
use crate::reports::own_code;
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
    /// The row of each finding, in the profile that it comes from.
    rows: Vec<EntryId>,
    /// The profile of the user's own code.
    own: Profile,
    pub is_own_code: bool,
    /// The lines of each finding, if any has those, until the hottest have been picked from them.
    lines: Vec<FunctionLines>,
    /// The weight of the profile that the findings come from.
    total: u64,
}

impl HotFunctions {
    /// Finds the hottest functions of `view`, whose profile is `whole`. It reads no source files,
    /// so several views can be searched at once.
    pub(super) fn find(
        recording: &Recording,
        heaps: &HeapViews<'_>,
        view: &View,
        whole: &Profile,
    ) -> Result<Self> {
        let of_own_code = view.clone().mine(true);
        let own = heaps.evaluate(recording, &of_own_code)?;
        let is_own_code = own_code::explains_most([&own]);
        let (view, profile) = if is_own_code {
            (&of_own_code, &own)
        } else {
            (view, whole)
        };
        let functions = hottest(profile);
        let rows = Vec::from_iter(functions.iter().map(|function| function.row));
        let mut lines = Vec::new();
        if functions.iter().any(|function| function.file().is_some()) {
            let positions = heaps.evaluate(recording, &with_positions(view))?;
            lines.extend((rows.iter()).map(|&row| FunctionLines::new(profile, row, &positions)));
        }
        let is_telling = &|row| callers::is_telling(profile, row);
        let findings = functions
            .iter()
            .map(|one| finding(profile, one, is_telling));
        Ok(Self {
            findings: findings.collect(),
            rows,
            lines,
            total: profile.total(),
            own,
            is_own_code,
        })
    }
}

impl OverviewBuilder<'_, '_> {
    /// Adds the topics on hot functions. `whole` is the profile of `view`.
    pub(super) fn hot_code(&mut self, view: &View, whole: &Profile) -> Result<()> {
        let is_cpu_time = self.samples_cpu_time(whole);
        let account = self.overview.account().filter(|_| is_cpu_time);
        let all_time = account.map(TimeAccount::whole);
        let unsampled = self.unsampled_time(whole, is_cpu_time);
        if whole.why_empty().is_some() && unsampled.is_empty() {
            return Ok(());
        }
        self.keep_warnings(whole);
        let in_unsampled: u64 = unsampled.iter().map(|finding| finding.weight).sum();
        let total = whole.total().saturating_add(in_unsampled);
        // The samples can come to a little more than the kernel has counted.
        let of_percentages = all_time.unwrap_or(0).max(total);
        let what = match whole.unit().measure {
            _ if all_time.is_some() => "CPU time".to_owned(),
            _ if *whole.weight() == Weight::Duration => "Time in calls".to_owned(),
            UnitKind::Nanoseconds if whole.series.sampled => "Sampled time".to_owned(),
            UnitKind::Nanoseconds => "Time".to_owned(),
            _ => capitalised(whole.unit().name()),
        };
        let what = if has_idle_tasks(self.recording) {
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
        let purpose = match hot.findings.first() {
            Some(first) if first.lines.is_empty() => "the hottest function that has source lines",
            _ => "the hottest function, line by line",
        };
        self.suggest_lines(&hot, &flags, purpose);
        self.suggest(
            &[&["flame", "-o", "flame.svg"], &flags[..]].concat(),
            "a flame graph",
        );
        let shown: Vec<_> = hot
            .findings
            .iter()
            .map(|finding| finding.label.clone())
            .collect();
        self.note_interpreters(whole, of_percentages);
        if self.recording.is_symbolized && self.is_of_perf_data() {
            self.note_missing_debug_info(&hot.own, of_percentages);
        }
        let (shown_profile, title) = match hot.is_own_code {
            true => (&hot.own, "in your code and the libraries that it calls"),
            false => (whole, "by function"),
        };
        let mut callers = callers::heaviest(shown_profile, &hot.rows);
        callers.retain(|caller| caller.weight >= of_percentages / MIN_SHARE_DIVISOR);
        let mut findings = hot.findings;
        let least = of_percentages / 100;
        let large = findings.iter().filter(|one| one.weight >= least).count();
        findings.truncate(large.max(1));
        findings.extend(unsampled);
        findings.sort_by_key(|finding| Reverse(finding.weight));
        let topic = self.add("hot_code", &format!("{what} {title}"), whole, findings);
        (topic.total, topic.whole) = (total, of_percentages);
        // A profile without any sample has no unit of time.
        if all_time.is_some() {
            topic.unit = Unit::NANOSECONDS;
        }
        if !callers.is_empty() {
            let title = "Callers, with all that they call";
            self.add("hot_callers", title, whole, callers).whole = of_percentages;
        }
        if hot.is_own_code && (all_time.is_some() || !mostly_waited(whole)) {
            self.hot_libraries(whole, &shown, of_percentages);
        }
        Ok(())
    }

    /// Adds the hottest functions of `whole` other than those `shown`, if they have a tenth of what
    /// the percentages are of.
    fn hot_libraries(&mut self, whole: &Profile, shown: &[String], of_percentages: u64) {
        let mut others = hottest(whole);
        others.retain(|function| {
            !shown
                .iter()
                .any(|label| *label == whole.label_with_module(function.row))
        });
        let in_others: u64 = others.iter().map(FunctionWeight::self_weight).sum();
        if in_others >= of_percentages.div_ceil(10) {
            // The callers that say most are the user's, however deep in a library the function is.
            let entries = &whole.tables.entries;
            let is_users = |id| {
                let frame = entries.frame(id);
                frame.is_some_and(|frame| is_mine(&whole.tables.code, frame.function))
            };
            let users: Vec<_> = entries.ids().map(is_users).collect();
            let is_own = &|row: EntryId| users[row.index()];
            let findings = others
                .iter()
                .map(|function| finding(whole, function, is_own))
                .collect();
            self.add(
                "hot_libraries",
                "Hottest in the libraries and the kernel that your code calls",
                whole,
                findings,
            )
            .whole = of_percentages;
        }
    }

    /// Rows for the CPU time that the kernel counted and that `sampled` has no samples for. Time in
    /// the kernel is also listed as not seen.
    fn unsampled_time(&mut self, sampled: &Profile, is_cpu_time: bool) -> Vec<OverviewFinding> {
        let sources = self.recording.sources.iter();
        let mut subjects = sources.filter_map(|source| source.catalog.host.subject());
        let has_modifier = |end| self.sampled_kinds().any(|kind| kind.name.ends_with(end));
        let lacks_kernel = has_modifier(":u") && !subjects.any(|subject| subject.stops_threads);
        let lacks_user = has_modifier(":k");
        let account = self.overview.account().map(|it| (it.cpu, it.whole()));
        let Some((counted, whole)) = account.filter(|_| is_cpu_time) else {
            let is_of_time = is_cpu_time || self.sampled_kinds().any(|it| it.frequency.is_some());
            if lacks_kernel && is_of_time && sampled.why_empty().is_none() {
                self.note_kernel_time(None);
            }
            return Vec::new();
        };
        let in_kernel = if lacks_kernel { counted.kernel } else { 0 };
        self.note_kernel_time(Some(in_kernel));
        // What the user has left out would look as if it had been missed.
        if self.view.rules.filters_stacks() || lacks_user {
            return Vec::new();
        }
        let missing = counted.total().saturating_sub(sampled.total());
        let row = |label: &str, weight| OverviewFinding {
            label: label.to_owned(),
            weight,
            ..OverviewFinding::default()
        };
        let elsewhere = missing.saturating_sub(in_kernel);
        let kernel_row = (in_kernel > whole / MIN_SHARE_DIVISOR)
            .then(|| row("[in the kernel, not sampled]", in_kernel));
        let other_row = Gap::is_large(elsewhere, counted.total()).then(|| {
            self.note_time_between_samples(elsewhere);
            row("[on a CPU, not sampled]", elsewhere)
        });
        kernel_row.into_iter().chain(other_row).collect()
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
        let hot = HotFunctions::find(self.recording, &self.heaps, view, whole)?;
        Ok(self.with_hot_lines(hot))
    }

    /// Gives each finding its hottest lines, with their text.
    pub(super) fn with_hot_lines(&mut self, mut hot: HotFunctions) -> HotFunctions {
        for (finding, lines) in hot.findings.iter_mut().zip(std::mem::take(&mut hot.lines)) {
            finding.lines = self.hot_lines(lines, hot.total);
        }
        hot
    }

    fn hot_lines(&mut self, lines: FunctionLines, total: u64) -> Vec<HotLine> {
        let annotation = self.annotator.annotate(lines);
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
            .take_while(|line| line.weight >= total / MIN_SHARE_DIVISOR)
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

fn finding(
    profile: &Profile,
    function: &FunctionWeight<'_>,
    is_wanted_caller: &dyn Fn(EntryId) -> bool,
) -> OverviewFinding {
    let callers = heaviest_callers(profile, function.row, is_wanted_caller).into_iter();
    OverviewFinding {
        label: profile.label_with_module(function.row).into_owned(),
        weight: function.self_weight(),
        callers: callers
            .map(|caller| profile.label(caller).to_owned())
            .collect(),
        ..OverviewFinding::default()
    }
}

/// The heaviest chain of wanted callers of `row`, innermost first, among the stacks in which
/// it is the innermost function. Recursive calls are skipped.
fn heaviest_callers(
    profile: &Profile,
    row: EntryId,
    is_wanted: &dyn Fn(EntryId) -> bool,
) -> Vec<EntryId> {
    let mut samples = profile.nonzero_samples();
    samples.retain(|&index| profile.rows_of(index).next() == Some(row));
    let mut chain = vec![row];
    let mut is_candidate = vec![None; profile.tables.entries.len()];
    while chain.len() <= MAX_CALLERS {
        is_candidate[chain[chain.len() - 1].index()] = Some(false);
        let next = |&index: &u32| {
            let mut rows = profile.rows_of(index);
            rows.find(|&row| *is_candidate[row.index()].get_or_insert_with(|| is_wanted(row)))
        };
        let callers = Vec::from_iter(samples.iter().map(next));
        let mut weights = std::collections::BTreeMap::new();
        for (&index, &caller) in samples.iter().zip(&callers) {
            *weights.entry(caller).or_insert(0) += profile.sample(index).weight;
        }
        let Some((Some(caller), _)) = weights.into_iter().max_by_key(|&(_, weight)| weight) else {
            break;
        };
        let mut callers = callers.into_iter();
        samples.retain(|_| callers.next() == Some(Some(caller)));
        chain.push(caller);
    }
    chain.split_off(1)
}
