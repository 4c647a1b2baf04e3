//! A comparison for programs: JSON and CSV.

use std::io::Write;

use serde::Serialize;

use super::report::DiffReport;
use crate::diagnostics::Result;
use crate::model::Unit;
use crate::render::envelope::JsonEnvelope;
use crate::render::object;
use crate::render::table::{Columns, Table, known_line, known_text};
use crate::reports::diff::{BudgetViolation, Change, Comparison, Delta, GateOutcome, GateVerdict};

fn json_delta(delta: Delta, unit: &Unit) -> impl Serialize {
    let interval = delta.interval().map(|range| [*range.start(), *range.end()]);
    object! {
        before: unit.amount(delta.before),
        after: unit.amount(delta.after),
        change: unit.amount(delta.change()),
        noise: delta.is_noise,
        interval: interval.map(|bounds| bounds.map(|bound| unit.amount(bound))),
    }
}

/// JSON has an object for the change in self weight and one for that in total weight. CSV spreads
/// each over several columns, and has those for intervals only if there were several runs a side.
fn change_columns(columns: &mut Columns<&Change<'_>>, comparison: &Comparison) {
    let unit = comparison.unit();
    columns.both("name", |change| change.name());
    columns.json("label", |change| change.label());
    columns.json("file", |change| known_text(change.heading.file));
    columns.json("line", |change| known_line(change.heading.line));
    type GetDelta = fn(&Change<'_>) -> Delta;
    let deltas: [(_, GetDelta); 2] = [
        ("self", |change| change.own),
        ("total", |change| change.total),
    ];
    for (name, delta) in deltas {
        columns.json(name, |change| json_delta(delta(change), unit));
        columns.csv(format_args!("{name}_before"), |change| {
            unit.amount(delta(change).before)
        });
        columns.csv(format_args!("{name}_after"), |change| {
            unit.amount(delta(change).after)
        });
        columns.csv(format_args!("{name}_change"), |change| {
            unit.amount(delta(change).change())
        });
        columns.csv(format_args!("{name}_noise"), |change| {
            delta(change).is_noise
        });
    }
    columns.json("moved", |change| change.is_moved);
    if comparison.run_counts().is_some() {
        for (name, delta) in deltas {
            columns.csv(format_args!("{name}_low"), |change| {
                Some(unit.amount(*delta(change).interval()?.start()))
            });
            columns.csv(format_args!("{name}_high"), |change| {
                Some(unit.amount(*delta(change).interval()?.end()))
            });
        }
        columns.csv("moved", |change| change.is_moved);
    }
}

/// Whether the comparison is within its budget, what went over, and how many runs would decide it.
fn json_budget<'a>(GateVerdict { outcome, runs }: &GateVerdict<'a>) -> impl Serialize + use<'a> {
    let name = |offender: &BudgetViolation<'a>| match offender {
        BudgetViolation::Elapsed(_) => "Elapsed",
        BudgetViolation::Total(..) => "All",
        BudgetViolation::Function(change) => change.name(),
    };
    let offenders = match outcome {
        GateOutcome::Over(offenders) => offenders.iter().map(name).collect(),
        GateOutcome::Within | GateOutcome::Unproved(_) | GateOutcome::Incomplete => Vec::new(),
    };
    object! {
        verdict: match outcome {
            GateOutcome::Within => "within",
            GateOutcome::Over(_) => "over",
            GateOutcome::Unproved(_) | GateOutcome::Incomplete => "undecided",
        },
        offenders: offenders,
        runs_needed: runs.needed().filter(|_| !matches!(outcome, GateOutcome::Over(_))),
    }
}

pub fn write_json(out: &mut dyn Write, report: &DiffReport<'_>) -> Result<()> {
    let comparison = report.comparison;
    let [before, after] = comparison.run_counts().unwrap_or([1, 1]);
    let elapsed = report
        .timing
        .map(|timing| json_delta(timing.delta(), &Unit::NANOSECONDS));
    let changes = Table::new(|columns| change_columns(columns, comparison));
    JsonEnvelope::open(out)?
        .weight_and_unit(&comparison.profile)?
        .field("normalized", comparison.is_normalized())?
        .field("own_code", report.is_own_code)?
        .field("runs", object! { before: before, after: after })?
        .field("commands", report.commands)?
        .field("elapsed", elapsed)?
        .field("total", json_delta(comparison.total(), comparison.unit()))?
        .table("rows", &changes, &report.changes)?
        .table("lines", &changes, &report.lines)?
        .field("budget", report.verdict.as_ref().map(json_budget))?
        .gaps(&report.warnings)?
        .finish(&report.warnings)
}

pub fn write_csv(out: &mut dyn Write, report: &DiffReport<'_>) -> Result<()> {
    Table::new(|columns| change_columns(columns, report.comparison)).write_csv(out, &report.changes)
}
