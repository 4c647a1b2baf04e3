//! Comparisons as a table, a tree, JSON, CSV, two-column folded text and SVG.

use std::io::Write;

use owo_colors::Style;

use super::svg::{self, Lines, Look};
use super::text::{Paint, aligned, clean, csv_field, percent, quantity, quantity_with_unit};
use super::tree::{chain, draw};
use super::{kinds_of, object, write_json};
use crate::model::{Result, Unit};
use crate::profile::{Change, Comparison, Delta, Order, Orientation, Tree, Wording};

/// How to show amounts: in a unit, or as shares of a total when the sides were normalised.
#[derive(Clone, Copy)]
pub struct Scale<'a> {
    pub unit: &'a Unit,
    pub share_of: Option<u64>,
}

impl Scale<'_> {
    fn amount(&self, weight: u64) -> String {
        self.share_of.map_or_else(|| quantity(weight, self.unit), |total| format!("{:.2}%", percent(weight, total)))
    }

    /// The signed change, with `~` before it if it is noise.
    fn change(&self, delta: Delta) -> String {
        let sign = ["-", "", "+"][(delta.change().signum() + 1) as usize];
        format!(
            "{}{sign}{}",
            if delta.is_noise && delta.change() != 0 { "~" } else { "" },
            self.amount(delta.before.abs_diff(delta.after))
        )
    }

    /// `BEFORE -> AFTER (CHANGE, PERCENT)`.
    pub fn sentence(&self, delta: Delta) -> String {
        let before = self.amount(delta.before);
        let after = self.amount(delta.after);
        format!("{before} -> {after} ({}, {})", self.change(delta), relative(delta))
    }
}

fn relative(delta: Delta) -> String {
    delta
        .percent()
        .map_or_else(|| if delta.after > 0 { "new" } else { "-" }.to_owned(), |percent| format!("{percent:+.1}%"))
}

fn tinted(paint: Paint, delta: Delta, text: String) -> String {
    let style = match delta.change() {
        _ if delta.is_noise => Style::new().dimmed(),
        0.. => Style::new().red().bold(),
        _ => Style::new().blue().bold(),
    };
    paint.with(style, text)
}

fn write_heading(out: &mut dyn Write, comparison: &Comparison, scale: Scale<'_>, paint: Paint) -> Result<()> {
    let total = comparison.total();
    let profile = &comparison.profile;
    let sentence = Scale { share_of: None, ..scale }.sentence(total);
    let weight = profile.weight().to_string();
    let unit = profile.unit().name();
    let what = if weight == unit { weight } else { format!("{weight}, in {unit}") };
    writeln!(out, "Total ({}): {}", clean(&what), tinted(paint, total, sentence))?;
    let shares = if scale.share_of.is_some() { "Figures are shares of each side's total. " } else { "" };
    let noise = if profile.series.sampled {
        "~ marks a change that is within sampling noise."
    } else {
        "The weights are counts, not samples."
    };
    Ok(writeln!(out, "{}\n", paint.dim(format_args!("{shares}{noise}")))?)
}

pub fn write_table(
    out: &mut dyn Write,
    comparison: &Comparison,
    changes: &[Change<'_>],
    scale: Scale<'_>,
    paint: Paint,
) -> Result<()> {
    write_heading(out, comparison, scale, paint)?;
    let header =
        ["self before", "after", "change", "%", "total before", "after", "change", "", "name"].map(String::from);
    let cells = changes.iter().map(|&Change { own, total, .. }| {
        let [a, b, c, d] = [own.before, own.after, total.before, total.after].map(|weight| scale.amount(weight));
        let verdict = if own.is_noise && total.is_noise && comparison.profile.series.sampled { "noise" } else { "" };
        [a, b, scale.change(own), relative(own), c, d, scale.change(total), verdict.to_owned(), String::new()]
    });
    let cells: Vec<_> = [header].into_iter().chain(cells).collect();
    let mut lines = aligned(&cells);
    writeln!(out, "{}", paint.dim(lines.next().unwrap_or_default().join("  ")))?;
    for (cells, change) in lines.zip(changes) {
        let own = tinted(paint, change.own, cells[..4].join("  "));
        let total = tinted(paint, change.total, cells[4..8].join("  "));
        writeln!(out, "{own}  {total}  {}", clean(change.label()))?;
    }
    Ok(())
}

pub fn write_tree(
    out: &mut dyn Write,
    comparison: &Comparison,
    tree: &Tree<'_>,
    scale: Scale<'_>,
    paint: Paint,
) -> Result<()> {
    write_heading(out, comparison, scale, paint)?;
    draw(out, tree, &|node| {
        let delta = comparison.delta_of(node.samples());
        let figures =
            format!("{} ({} -> {})", scale.change(delta), scale.amount(delta.before), scale.amount(delta.after));
        format!("{} {}", tinted(paint, delta, figures), chain(node, paint, 0.0))
    })
}

pub fn write_json_changes(
    out: &mut dyn Write,
    comparison: &Comparison,
    changes: &[Change<'_>],
    scale: Scale<'_>,
) -> Result<()> {
    #[derive(serde::Serialize)]
    struct Row<'a, D> {
        name: &'a str,
        label: &'a str,
        #[serde(rename = "self")]
        own: D,
        total: D,
    }
    let unit = scale.unit;
    let delta = |d: Delta| object! { before: unit.amount(d.before), after: unit.amount(d.after), change: unit.amount(d.change()), noise: d.is_noise };
    let rows: Vec<_> = changes
        .iter()
        .map(|change| Row {
            name: change.name(),
            label: change.label(),
            own: delta(change.own),
            total: delta(change.total),
        })
        .collect();
    let report = object! {
        weight: comparison.profile.weight().to_string(),
        unit: unit.name(),
        normalized: scale.share_of.is_some(),
        total: delta(comparison.total()),
        rows: rows,
        warnings: comparison.warnings(),
        warning_kinds: kinds_of(comparison.warnings()),
    };
    write_json(out, &report)
}

pub fn write_csv(out: &mut dyn Write, changes: &[Change<'_>], unit: &Unit) -> Result<()> {
    writeln!(
        out,
        "name,self_before,self_after,self_change,self_noise,total_before,total_after,total_change,total_noise"
    )?;
    let fields = |d: Delta| {
        format!("{},{},{},{}", unit.amount(d.before), unit.amount(d.after), unit.amount(d.change()), d.is_noise)
    };
    for change in changes {
        writeln!(out, "{},{},{}", csv_field(change.name()), fields(change.own), fields(change.total))?;
    }
    Ok(())
}

pub fn write_folded(out: &mut dyn Write, comparison: &Comparison, for_terminal: bool) -> Result<()> {
    let profile = &comparison.profile;
    let spell = |name: &str| if for_terminal { clean(name).into_owned() } else { name.to_owned() };
    let folded = profile.folded(Orientation::CallersFirst, Order::Text, Wording::Names, &spell);
    folded.each_line(|stack, samples| {
        let delta = comparison.delta_of(samples);
        out.write_all(stack)?;
        Ok(writeln!(out, "{} {}", profile.unit().amount(delta.before), profile.unit().amount(delta.after))?)
    })
}

/// Widths are the later side's. A frame's colour is the change in it and all that it calls; noise stays white.
pub fn write_svg(out: &mut dyn Write, comparison: &Comparison, look: &Look) -> Result<()> {
    let profile = &comparison.profile;
    let total = comparison.total();
    let mut lines = Lines::default();
    let least_weight = (total.after as f64 * svg::NARROWEST) as u64;
    for (group, tree) in svg::trees(profile, Orientation::CallersFirst, &|sum, _, _| sum.weight >= least_weight) {
        lines.push_tree(group, &tree, |node| {
            let delta = comparison.delta_of(node.samples());
            (delta.after, Some(if delta.is_noise { 0 } else { delta.change() }))
        });
    }
    let [before, after] = [total.before, total.after].map(|weight| quantity_with_unit(weight, profile.unit()));
    lines.draw(
        out,
        profile,
        look,
        &format!("All: {before} to {after}. Widths are after; red grew, blue shrank, white is within noise"),
    )
}
