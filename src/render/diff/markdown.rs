//! A comparison as Markdown, for a pull request.

use std::io::Write;

use super::report::{Report, Scale, relative};
use crate::diagnostics::Result;
use crate::render::text::clean;
use crate::reports::diff::{Delta, GateOutcome};

/// `text` as a code span, in which nothing is markup, a mention or a link.
fn code(text: &str) -> String {
    let text = clean(text);
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1);
    let padding = if text.contains('`') { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// In a table, a bar ends a cell even within a code span, unless one backslash is before it.
fn code_cell(text: &str) -> String {
    code(&text.replace("\\|", "\\ |")).replace('|', "\\|")
}

/// Two tildes on a line would strike out what is between them.
fn plain(text: &str) -> String {
    let escape = |c: char| {
        if "\\`*_[]<>|~@#&".contains(c) {
            format!("\\{c}")
        } else {
            c.to_string()
        }
    };
    text.chars().map(escape).collect()
}

pub fn write_markdown(out: &mut dyn Write, report: &Report<'_>) -> Result<()> {
    if let Some(verdict) = &report.verdict {
        let (heading, offenders) = match &verdict.outcome {
            GateOutcome::Within => ("Within budget.", &[][..]),
            GateOutcome::Over(offenders) => ("Over budget.", &offenders[..]),
            GateOutcome::Unproved(offenders) => (
                "Could not tell: this is over budget as measured, but not proved.",
                &offenders[..],
            ),
            GateOutcome::Incomplete => (
                "Could not tell whether this is within budget, as a recording is incomplete.",
                &[][..],
            ),
        };
        writeln!(out, "**{heading}**\n")?;
        for offender in offenders {
            writeln!(out, "- {}", report.offence(offender, code))?;
        }
        if !offenders.is_empty() {
            writeln!(out)?;
        }
    }
    if let Some([before, after]) = report.commands {
        writeln!(
            out,
            "- Before: {}\n- After: {}\n",
            code(before),
            code(after)
        )?;
    }
    let figures = |scale: Scale<'_>, delta: Delta| {
        let interval = scale
            .interval(delta)
            .map(|text| format!(" ({text})"))
            .unwrap_or_default();
        let percent = relative(delta) + &interval;
        [
            scale.amount(delta.before),
            scale.amount(delta.after),
            scale.change(delta),
            percent,
        ]
        .map(|cell| plain(&cell))
    };
    let header = |what: &str| {
        format!("| {what} | Before | After | Change | % | |\n|---|--:|--:|--:|--:|---|")
    };
    writeln!(out, "{}", header(""))?;
    for headline in report.headlines() {
        let finding = if report.comparison.run_counts().is_some() {
            headline.finding()
        } else {
            ""
        };
        let cells = figures(headline.scale, headline.delta).join(" | ");
        writeln!(out, "| {} | {cells} | {finding} |", plain(&headline.what))?;
    }
    for (what, rows) in [("Name", &report.changes), ("Line", &report.lines)] {
        if !rows.is_empty() {
            writeln!(out, "\n{}", header(what))?;
        }
        for change in rows {
            let cells = figures(report.scale(), change.verdict).join(" | ");
            writeln!(
                out,
                "| {} | {cells} | {} |",
                code_cell(change.label()),
                report.remark(change)
            )?;
        }
    }
    writeln!(out, "\n{}", plain(&report.legend()))?;
    for warning in report.warnings.iter().filter(|warning| !warning.is_note()) {
        writeln!(out, "\nWarning: {}", code(warning.message()))?;
    }
    Ok(())
}
