//! A comparison for programs: JSON and CSV.

use std::io::Write;

use serde::Serialize;

use super::report::Report;
use crate::diagnostics::Result;
use crate::model::Unit;
use crate::render::text::csv_field;
use crate::render::{kinds_of, not_seen, object, write_json};
use crate::reports::diff::{Change, Delta, GateOutcome, GateVerdict, Offender};

fn figures(delta: Delta, unit: &Unit) -> impl Serialize {
    object! {
        before: unit.amount(delta.before),
        after: unit.amount(delta.after),
        change: unit.amount(delta.change()),
        noise: delta.is_noise,
        interval: delta.interval().map(|range| [unit.amount(*range.start()), unit.amount(*range.end())]),
    }
}

fn rows<'a>(changes: &'a [Change<'_>], unit: &'a Unit) -> Vec<impl Serialize> {
    #[derive(Serialize)]
    struct Row<'a, D> {
        name: &'a str,
        label: &'a str,
        file: Option<&'a str>,
        line: Option<u32>,
        #[serde(rename = "self")]
        own: D,
        total: D,
        moved: bool,
    }
    let row = |change: &'a Change<'_>| Row {
        name: change.name(),
        label: change.label(),
        file: Some(change.heading.file).filter(|file| !file.is_empty()),
        line: Some(change.heading.line).filter(|&line| line > 0),
        own: figures(change.own, unit),
        total: figures(change.total, unit),
        moved: change.is_moved,
    };
    changes.iter().map(row).collect()
}

fn budget<'a>(GateVerdict { outcome, runs }: &GateVerdict<'a>) -> impl Serialize + use<'a> {
    let name = |offender: &Offender<'a>| match offender {
        Offender::Elapsed(_) => "Elapsed",
        Offender::Total(..) => "All",
        Offender::Function(change) => change.name(),
    };
    object! {
        verdict: match outcome {
            GateOutcome::Within => "within",
            GateOutcome::Over(_) => "over",
            GateOutcome::Unproved(_) | GateOutcome::Incomplete => "undecided",
        },
        offenders: if let GateOutcome::Over(offenders) = outcome { offenders.iter().map(name).collect() } else { Vec::new() },
        runs_needed: runs.needed().filter(|_| !matches!(outcome, GateOutcome::Over(_))),
    }
}

pub fn write_json_changes(out: &mut dyn Write, report: &Report<'_>) -> Result<()> {
    let comparison = report.comparison;
    let unit = comparison.unit();
    let [before, after] = comparison.run_counts().unwrap_or([1, 1]);
    let runs = object! { before: before, after: after };
    let json = object! {
        weight: comparison.profile.weight().to_string(),
        unit: unit.name(),
        normalized: comparison.is_normalized(),
        runs: runs,
        commands: report.commands,
        elapsed: report.timing.map(|timing| figures(timing.delta(), &Unit::NANOSECONDS)),
        total: figures(comparison.total(), unit),
        rows: rows(&report.changes, unit),
        lines: rows(&report.lines, unit),
        budget: report.verdict.as_ref().map(budget),
        not_seen: not_seen(&report.warnings),
        warnings: &report.warnings,
        warning_kinds: kinds_of(&report.warnings),
    };
    write_json(out, &json)
}

pub fn write_csv(out: &mut dyn Write, report: &Report<'_>) -> Result<()> {
    let unit = report.comparison.unit();
    let has_runs = report.comparison.run_counts().is_some();
    writeln!(
        out,
        "name,self_before,self_after,self_change,self_noise,total_before,total_after,total_change,total_noise{}",
        if has_runs {
            ",self_low,self_high,total_low,total_high,moved"
        } else {
            ""
        }
    )?;
    let fields = |d: Delta| {
        format!(
            "{},{},{},{}",
            unit.amount(d.before),
            unit.amount(d.after),
            unit.amount(d.change()),
            d.is_noise
        )
    };
    let bounds = |delta: Delta| match delta.interval() {
        Some(range) => format!(
            "{},{}",
            unit.amount(*range.start()),
            unit.amount(*range.end())
        ),
        None => ",".to_owned(),
    };
    for change in &report.changes {
        write!(
            out,
            "{},{},{}",
            csv_field(change.name()),
            fields(change.own),
            fields(change.total)
        )?;
        if has_runs {
            write!(
                out,
                ",{},{},{}",
                bounds(change.own),
                bounds(change.total),
                change.is_moved
            )?;
        }
        writeln!(out)?;
    }
    Ok(())
}
