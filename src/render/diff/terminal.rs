//! A comparison for a terminal: a table or a tree.

use std::io::Write;

use owo_colors::Style;

use super::report::{DiffReport, percent_change};
use crate::diagnostics::Result;
use crate::profile::Tree;
use crate::render::text::{Paint, escape_controls};
use crate::render::text_table::{GUTTER, aligned};
use crate::render::tree::{TreeLabels, draw};
use crate::reports::diff::Delta;
use crate::reports::diff::changes::Change;

/// Colours `text` red for growth and blue for shrinkage, or dims it if the change is noise.
fn paint_change(paint: Paint, delta: Delta, text: String) -> String {
    let style = match delta.change() {
        _ if delta.is_noise => Style::new().dimmed(),
        0.. => Style::new().red().bold(),
        _ => Style::new().blue().bold(),
    };
    paint.with(style, text)
}

/// Writes the commands, the overall changes and the legend.
fn write_heading(out: &mut dyn Write, report: &DiffReport<'_>, paint: Paint) -> Result<()> {
    if let Some([before, after]) = report.commands {
        writeln!(
            out,
            "Before: {}\nAfter:  {}\n",
            escape_controls(before),
            escape_controls(after)
        )?;
    }
    for headline in report.headlines() {
        let mut text = headline.scale.sentence(headline.delta);
        if report.comparison.run_counts().is_some() {
            text = format!("{text}: {}", headline.conclusion());
        }
        writeln!(
            out,
            "{}: {}",
            headline.what,
            paint_change(paint, headline.delta, text)
        )?;
    }
    Ok(writeln!(out, "{}\n", paint.dim(report.legend()))?)
}

pub fn write_table(out: &mut dyn Write, report: &DiffReport<'_>, paint: Paint) -> Result<()> {
    write_heading(out, report, paint)?;
    write_rows(out, report, &report.changes, "name", paint)?;
    if !report.lines.is_empty() {
        writeln!(out)?;
        write_rows(out, report, &report.lines, "line", paint)?;
    }
    Ok(())
}

/// Writes a table of changes in self and total weight. `what` is the title of the column of names.
fn write_rows(
    out: &mut dyn Write,
    report: &DiffReport<'_>,
    rows: &[Change<'_>],
    what: &str,
    paint: Paint,
) -> Result<()> {
    const INTERVAL_COLUMN: usize = 4;
    let scale = report.scale();
    let header = [
        "self before",
        "after",
        "change",
        "%",
        "interval",
        "total before",
        "after",
        "change",
        "",
        what,
    ]
    .map(String::from);
    let cells = rows.iter().map(|change| {
        let Change { own, total, .. } = *change;
        [
            scale.amount(own.before),
            scale.amount(own.after),
            scale.change(own),
            percent_change(own),
            scale.interval(own).unwrap_or_default(),
            scale.amount(total.before),
            scale.amount(total.after),
            scale.change(total),
            report.remark(change).to_owned(),
            escape_controls(change.label()).into_owned(),
        ]
    });
    let cells: Vec<_> = [header].into_iter().chain(cells).collect();
    // The column of intervals is left out unless some row has one.
    let own_columns =
        INTERVAL_COLUMN + usize::from(rows.iter().any(|change| change.own.margin.is_some()));
    for (index, cells) in aligned(&cells).enumerate() {
        let own = cells[..own_columns].join(GUTTER);
        let total = cells[INTERVAL_COLUMN + 1..9].join(GUTTER);
        let name = &cells[9];
        match index.checked_sub(1).map(|index| &rows[index]) {
            None => writeln!(out, "{}", paint.dim(format_args!("{own}  {total}  {name}")))?,
            Some(change) => {
                writeln!(
                    out,
                    "{}  {}  {name}",
                    paint_change(paint, change.own, own),
                    paint_change(paint, change.total, total)
                )?;
            }
        }
    }
    Ok(())
}

pub fn write_tree(
    out: &mut dyn Write,
    report: &DiffReport<'_>,
    tree: &Tree<'_>,
    labels: &TreeLabels,
    paint: Paint,
) -> Result<()> {
    write_heading(out, report, paint)?;
    let comparison = report.comparison;
    let scale = report.scale();
    draw(out, tree, &|node| {
        let delta = comparison.delta_of(node.samples());
        let figures = format!(
            "{} ({} -> {})",
            scale.change(delta),
            scale.amount(delta.before),
            scale.amount(delta.after)
        );
        format!(
            "{} {}",
            paint_change(paint, delta, figures),
            labels.painted(node, paint, 0.0)
        )
    })
}
