//! A comparison's report, and the words for its figures that every format for people shares.

use crate::diagnostics::{Warning, counted};
use crate::model::{Measure, Unit, Weight};
use crate::render::text::{clean, percent, quantity};
use crate::reports::diff::{Change, Comparison, Delta, GateVerdict, Offender, Timing};

/// A comparison, and all that is to be said of it.
pub struct Report<'a> {
    pub comparison: &'a Comparison,
    pub changes: Vec<Change<'a>>,
    /// The lines behind the functions that changed.
    pub lines: Vec<Change<'a>>,
    /// What was run on each side and how long that took, if we ran it.
    pub commands: Option<&'a [String; 2]>,
    pub timing: Option<Timing>,
    /// Whether it is of two separate runs, whose spread is unknown.
    pub is_two_runs: bool,
    /// If there is a budget.
    pub verdict: Option<GateVerdict<'a>>,
    pub warnings: Vec<Warning>,
}

/// How to show amounts: in a unit, or as shares of a total when the sides were normalised.
#[derive(Clone, Copy)]
pub(super) struct Scale<'a> {
    unit: &'a Unit,
    share_of: Option<u64>,
}

impl<'a> Scale<'a> {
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

    /// What the true change lies between: in percent, unless there was nothing before.
    pub(super) fn interval(&self, delta: Delta) -> Option<String> {
        let bound = |change: i128| match delta.before {
            0 => self.amount(u64::try_from(change).unwrap_or(u64::MAX)),
            before => format!("{:+.1}%", change as f64 * 100.0 / before as f64),
        };
        delta
            .interval()
            .map(|range| format!("{} to {}", bound(*range.start()), bound(*range.end())))
    }

    /// `BEFORE -> AFTER (CHANGE, PERCENT)`, with the interval if there is one.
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
            relative(delta)
        )
    }
}

pub(super) fn relative(delta: Delta) -> String {
    match delta.percent() {
        Some(percent) => format!("{percent:+.1}%"),
        None if delta.after > 0 => "new".to_owned(),
        None => "-".to_owned(),
    }
}

/// One of the figures that head a report.
pub(super) struct Headline<'a> {
    pub what: String,
    pub delta: Delta,
    pub scale: Scale<'a>,
}

impl Headline<'_> {
    /// For several runs, what they show in a word or two.
    pub(super) fn finding(&self) -> &'static str {
        let is_time = self.scale.unit.measure == Measure::Nanoseconds;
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

impl Report<'_> {
    pub(super) fn scale(&self) -> Scale<'_> {
        let share_of = self
            .comparison
            .is_normalized()
            .then(|| self.comparison.total().after);
        Scale {
            unit: self.comparison.unit(),
            share_of,
        }
    }

    pub(super) fn headlines(&self) -> Vec<Headline<'_>> {
        let profile = &self.comparison.profile;
        let weight = profile.weight().to_string();
        let unit = profile.unit().name();
        let is_cpu_time = *profile.weight() == Weight::Period
            && self.timing.is_some_and(|timing| timing.is_judged);
        let what = match weight == unit {
            _ if is_cpu_time => "CPU time".to_owned(),
            true => format!("Total ({})", clean(&weight)),
            false => format!("Total ({}, in {})", clean(&weight), clean(unit)),
        };
        let total = Headline {
            what,
            delta: self.comparison.total(),
            scale: Scale::of(profile.unit()),
        };
        let elapsed = self.timing.map(|timing| Headline {
            what: "Elapsed".to_owned(),
            delta: timing.delta(),
            scale: Scale::of(&Unit::NANOSECONDS),
        });
        elapsed.into_iter().chain([total]).collect()
    }

    /// How to read the figures.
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
                "Means of {} before and {after} after. ~ marks a change that is within the spread between runs.",
                counted(before as u64, "run")
            ),
            None if is_sampled => "~ marks a change that is within sampling noise.".to_owned(),
            None => "The weights are counts, not samples.".to_owned(),
        };
        let caveat = match self.is_two_runs {
            true => "\nOne run a side cannot see differences between runs; --versus takes several.",
            false => "",
        };
        format!("{shares}{noise}{caveat}")
    }

    pub(super) fn remark(&self, change: &Change<'_>) -> &'static str {
        let can_be_noise =
            self.comparison.profile.series.sampled || self.comparison.run_counts().is_some();
        match change {
            Change { is_moved: true, .. } => "moved",
            Change {
                own,
                total,
                verdict,
                ..
            } if own.is_noise && total.is_noise && verdict.is_noise && can_be_noise => "noise",
            _ => "",
        }
    }

    /// What went over the budget. `name` gives a function's label as it is to be shown.
    pub fn offence(&self, offender: &Offender<'_>, name: impl Fn(&str) -> String) -> String {
        let scale = self.scale();
        match offender {
            Offender::Elapsed(delta) => format!(
                "Elapsed: {}",
                Scale::of(&Unit::NANOSECONDS).sentence(*delta)
            ),
            Offender::Function(change) => format!(
                "{}: {}",
                name(change.label()),
                scale.sentence(change.verdict)
            ),
            Offender::Total(delta, None) => format!("All: {}", scale.sentence(*delta)),
            Offender::Total(delta, Some(culprit)) => format!(
                "All: {}; {} grew most, by {}",
                scale.sentence(*delta),
                name(culprit.label()),
                scale.amount(culprit.verdict.after - culprit.verdict.before)
            ),
        }
    }
}
