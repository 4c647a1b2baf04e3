//! A comparison as Markdown, for a pull request.

use std::io::Write;

use super::report::{AmountFormat, DiffReport, percent_change};
use crate::diagnostics::Result;
use crate::render::text::escape_controls;
use crate::reports::diff::{Delta, GateOutcome};

/// Makes `text` a code span, in which nothing is markup, a mention or a link. The fence is longer
/// than any run of backticks in the text.
fn code_span(text: &str) -> String {
    let text = escape_controls(text);
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1);
    let padding = if text.contains('`') { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// Makes `text` a code span for a table. There a `|` ends the cell even within a code span, unless
/// exactly one backslash is before it.
fn code_cell(text: &str) -> String {
    code_span(&text.replace("\\|", "\\ |")).replace('|', "\\|")
}

/// Escapes the characters that Markdown gives a meaning. Those include `~`, our mark for noise,
/// since two on a line would strike out what is between them.
fn escape_markdown(text: &str) -> String {
    let escape = |c: char| {
        if "\\`*_[]<>|~@#&".contains(c) {
            format!("\\{c}")
        } else {
            c.to_string()
        }
    };
    text.chars().map(escape).collect()
}

pub fn write_markdown(out: &mut dyn Write, report: &DiffReport<'_>) -> Result<()> {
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
            writeln!(out, "- {}", report.offence(offender, code_span))?;
        }
        if !offenders.is_empty() {
            writeln!(out)?;
        }
    }
    if let Some([before, after]) = report.commands {
        writeln!(
            out,
            "- Before: {}\n- After: {}\n",
            code_span(before),
            code_span(after)
        )?;
    }
    let figures = |scale: AmountFormat<'_>, delta: Delta| {
        let interval = scale
            .interval(delta)
            .map(|text| format!(" ({text})"))
            .unwrap_or_default();
        let percent = percent_change(delta) + &interval;
        [
            scale.amount(delta.before),
            scale.amount(delta.after),
            scale.change(delta),
            percent,
        ]
        .map(|cell| escape_markdown(&cell))
    };
    let header = |what: &str| {
        format!("| {what} | Before | After | Change | % | |\n|---|--:|--:|--:|--:|---|")
    };
    writeln!(out, "{}", header(""))?;
    for headline in report.headlines() {
        let conclusion = if report.comparison.run_counts().is_some() {
            headline.conclusion()
        } else {
            ""
        };
        let cells = figures(headline.scale, headline.delta).join(" | ");
        writeln!(
            out,
            "| {} | {cells} | {conclusion} |",
            escape_markdown(&headline.what)
        )?;
    }
    for (what, rows) in [("Name", &report.changes), ("Line", &report.lines)] {
        if !rows.is_empty() {
            writeln!(out, "\n{}", header(what))?;
        }
        for change in rows {
            let cells = figures(report.scale(), change.judged_delta).join(" | ");
            writeln!(
                out,
                "| {} | {cells} | {} |",
                code_cell(change.label()),
                report.remark(change)
            )?;
        }
    }
    writeln!(out, "\n{}", escape_markdown(&report.legend()))?;
    for warning in report.warnings.iter().filter(|warning| !warning.is_note()) {
        writeln!(out, "\nWarning: {}", code_span(warning.message()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_code_span_or_its_cell() {
        assert_eq!(code_span("f<T>"), "`f<T>`");
        assert_eq!(code_span("a``b`"), "``` a``b` ```");
        assert_eq!(code_cell("operator||"), r"`operator\|\|`");
        assert_eq!(code_cell(r"a\|b"), r"`a\ \|b`");
    }
}
