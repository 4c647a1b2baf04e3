//! What a report on a comparison holds, and the wording that its text and Markdown forms share.

use crate::diagnostics::{Warning, counted};
use crate::model::{Unit, UnitKind, Weight};
use crate::render::text::{percent, quantity};
use crate::render::weight_words::{OWN_CODE_LEGEND, what_is_counted};
use crate::reports::diff::{BudgetViolation, Change, Comparison, Delta, ElapsedTimes, GateVerdict};

/// A comparison, with everything that its report shows.
pub struct DiffReport<'a> {
    pub comparison: &'a Comparison,
    /// The functions to show.
    pub changes: Vec<Change<'a>>,
    /// The source lines that account for the changes in those functions.
    pub lines: Vec<Change<'a>>,
    /// The commands before and after, if `trace` ran them itself.
    pub commands: Option<&'a [String; 2]>,
    /// The elapsed times of those commands.
    pub timing: Option<ElapsedTimes>,
    /// Whether each side is one separate run, so that the spread between runs is unknown.
    pub is_two_runs: bool,
    /// Whether the rows are only the user's own code, though no flag asked for that.
    pub is_own_code: bool,
    /// How the comparison stands against its budget, if it was given one.
    pub verdict: Option<GateVerdict<'a>>,
    pub warnings: Vec<Warning>,
}

/// How to show the weights of a comparison: in their unit, or as shares if it was normalised.
#[derive(Clone, Copy)]
pub(super) struct AmountFormat<'a> {
    unit: &'a Unit,
    /// The weight that counts as 100%, if shares are shown.
    share_of: Option<u64>,
}

impl<'a> AmountFormat<'a> {
    fn of(unit: &'a Unit) -> Self {
        Self {
            unit,
            share_of: None,
        }
    }

    pub(super) fn amount(&self, weight: u64) -> String {
        self.share_of.map_or_else(
            || quantity(weight, self.unit),
            |total| format!("{:.2}%", percent(weight, total)),
        )
    }

    /// The signed change, with `~` before it if it is noise.
    pub(super) fn change(&self, delta: Delta) -> String {
        let mark = if delta.is_noise && delta.change() != 0 {
            "~"
        } else {
            ""
        };
        let sign = match delta.change() {
            ..0 => "-",
            0 => "",
            1.. => "+",
        };
        format!(
            "{mark}{sign}{}",
            self.amount(delta.before.abs_diff(delta.after))
        )
    }

    /// The confidence interval of the change. It is in percent, unless the weight before was zero.
    pub(super) fn interval(&self, delta: Delta) -> Option<String> {
        let bound = |change: i128| match delta.before {
            0 => self.amount(u64::try_from(change).unwrap_or(u64::MAX)),
            before => format!("{:+.1}%", change as f64 * 100.0 / before as f64),
        };
        delta
            .interval()
            .map(|range| format!("{} to {}", bound(*range.start()), bound(*range.end())))
    }

    /// Formats a change as `BEFORE -> AFTER (CHANGE, PERCENT)`, with its interval if it has one.
    pub(super) fn sentence(&self, delta: Delta) -> String {
        let before = self.amount(delta.before);
        let after = self.amount(delta.after);
        let interval = self
            .interval(delta)
            .map(|text| format!("; {text}"))
            .unwrap_or_default();
        format!(
            "{before} -> {after} ({}, {}{interval})",
            self.change(delta),
            percent_change(delta)
        )
    }
}

/// A change as a percentage of the weight before, or "new" if that was zero.
pub(super) fn percent_change(delta: Delta) -> String {
    match delta.percent() {
        Some(percent) => format!("{percent:+.1}%"),
        None if delta.after > 0 => "new".to_owned(),
        None => "-".to_owned(),
    }
}

/// One of the figures at the top of a report: the elapsed time or the total weight.
pub(super) struct Headline<'a> {
    pub what: String,
    pub delta: Delta,
    pub scale: AmountFormat<'a>,
}

impl Headline<'_> {
    /// What a comparison of several runs a side shows about this figure, in a few words.
    pub(super) fn conclusion(&self) -> &'static str {
        let is_time = self.scale.unit.measure == UnitKind::Nanoseconds;
        match self.delta.change() {
            _ if self.delta.margin.is_none() => "too few runs",
            0 => "no change",
            _ if self.delta.is_noise => "no clear change",
            1.. if is_time => "slower",
            1.. => "more",
            _ if is_time => "faster",
            _ => "less",
        }
    }
}

impl DiffReport<'_> {
    pub(super) fn scale(&self) -> AmountFormat<'_> {
        let share_of = self
            .comparison
            .is_normalized()
            .then(|| self.comparison.total().after);
        AmountFormat {
            unit: self.comparison.unit(),
            share_of,
        }
    }

    pub(super) fn headlines(&self) -> Vec<Headline<'_>> {
        let profile = &self.comparison.profile;
        let is_cpu_time = *profile.weight() == Weight::Period
            && self.timing.is_some_and(|timing| timing.is_judged);
        let what = match is_cpu_time {
            true => "CPU time".to_owned(),
            false => format!("Total {}", what_is_counted(profile)),
        };
        let total = Headline {
            what,
            delta: self.comparison.total(),
            scale: AmountFormat::of(profile.unit()),
        };
        let elapsed = self.timing.map(|timing| Headline {
            what: "Elapsed".to_owned(),
            delta: timing.delta(),
            scale: AmountFormat::of(&Unit::NANOSECONDS),
        });
        elapsed.into_iter().chain([total]).collect()
    }

    /// The sentences that say what the figures are, and what counts as noise.
    pub(super) fn legend(&self) -> String {
        let is_sampled = self.comparison.profile.series.sampled;
        let runs = self.comparison.run_counts();
        let shares = match (self.comparison.is_normalized(), runs) {
            (false, _) => "",
            (true, None) => "Figures are shares of each side's total. ",
            (true, Some(_)) => "Figures are shares of each run's total. ",
        };
        let noise = match runs {
            Some([before, after]) => format!(
                "Means of {} before and {after} after. ~ marks a change that is within the \
                 spread between runs.",
                counted(before as u64, "run")
            ),
            None if is_sampled => "~ marks a change that is within sampling noise.".to_owned(),
            None => "The weights are counts, not samples.".to_owned(),
        };
        let caveat = match self.is_two_runs {
            true => "\nOne run a side cannot see differences between runs; --versus takes several.",
            false => "",
        };
        let own_code = match self.is_own_code {
            true => format!("\n{OWN_CODE_LEGEND}"),
            false => String::new(),
        };
        format!("{shares}{noise}{caveat}{own_code}")
    }

    /// The note beside a function's row: "moved" if its weight only went to or came from another
    /// function, "noise" if chance explains all its changes, or nothing.
    pub(super) fn remark(&self, change: &Change<'_>) -> &'static str {
        let can_be_noise =
            self.comparison.profile.series.sampled || self.comparison.run_counts().is_some();
        match change {
            Change { is_moved: true, .. } => "moved",
            Change {
                own,
                total,
                judged_delta: verdict,
                ..
            } if own.is_noise && total.is_noise && verdict.is_noise && can_be_noise => "noise",
            _ => "",
        }
    }

    /// Describes something that went over the budget. `name` escapes a function's label for the
    /// output format.
    pub fn offence(&self, offender: &BudgetViolation<'_>, name: impl Fn(&str) -> String) -> String {
        let scale = self.scale();
        match offender {
            BudgetViolation::Elapsed(delta) => format!(
                "Elapsed: {}",
                AmountFormat::of(&Unit::NANOSECONDS).sentence(*delta)
            ),
            BudgetViolation::Function(change) => format!(
                "{}: {}",
                name(change.label()),
                scale.sentence(change.judged_delta)
            ),
            BudgetViolation::Total(delta, None) => format!("All: {}", scale.sentence(*delta)),
            BudgetViolation::Total(delta, Some(culprit)) => format!(
                "All: {}; {} grew most, by {}",
                scale.sentence(*delta),
                name(culprit.label()),
                scale.amount(culprit.judged_delta.after - culprit.judged_delta.before)
            ),
        }
    }
}
