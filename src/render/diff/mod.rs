//! Comparisons as a table, Markdown, a tree, JSON, CSV, two-column folded text and SVG.

mod data;
mod table;

use std::io::Write;

pub use data::{write_csv, write_json_changes};
use owo_colors::Style;
pub use table::{write_markdown, write_table};

use super::svg::{self, Lines, Look};
use super::text::{Paint, clean, percent, quantity, quantity_with_unit};
use super::tree::{chain, draw};
use crate::model::{Result, Unit, Warning};
use crate::profile::diff::{Outcome, Timing};
use crate::profile::{Change, Comparison, Delta, Order, Orientation, Tree, Wording};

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
    pub outcome: Option<Outcome<'a>>,
    pub warnings: Vec<Warning>,
}

impl Report<'_> {
    fn scale(&self) -> Scale<'_> {
        let share_of = self.comparison.is_normalized().then(|| self.comparison.total().after);
        Scale { unit: self.comparison.unit(), share_of }
    }
}

/// How to show amounts: in a unit, or as shares of a total when the sides were normalised.
#[derive(Clone, Copy)]
struct Scale<'a> {
    unit: &'a Unit,
    share_of: Option<u64>,
}

impl<'a> Scale<'a> {
    fn of(unit: &'a Unit) -> Self {
        Self { unit, share_of: None }
    }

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

    /// What the true change lies between: in percent, unless there was nothing before.
    fn interval(&self, delta: Delta) -> Option<String> {
        let bound = |change: i128| match delta.before {
            0 => self.amount(u64::try_from(change).unwrap_or(u64::MAX)),
            before => format!("{:+.1}%", change as f64 * 100.0 / before as f64),
        };
        delta.interval().map(|range| format!("{} to {}", bound(*range.start()), bound(*range.end())))
    }

    /// `BEFORE -> AFTER (CHANGE, PERCENT)`, with the interval if there is one.
    fn sentence(&self, delta: Delta) -> String {
        let before = self.amount(delta.before);
        let after = self.amount(delta.after);
        let interval = self.interval(delta).map(|text| format!("; {text}")).unwrap_or_default();
        format!("{before} -> {after} ({}, {}{interval})", self.change(delta), relative(delta))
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

pub fn write_tree(out: &mut dyn Write, report: &Report<'_>, tree: &Tree<'_>, paint: Paint) -> Result<()> {
    table::write_heading(out, report, paint)?;
    let comparison = report.comparison;
    let scale = report.scale();
    draw(out, tree, &|node| {
        let delta = comparison.delta_of(node.samples());
        let figures =
            format!("{} ({} -> {})", scale.change(delta), scale.amount(delta.before), scale.amount(delta.after));
        format!("{} {}", tinted(paint, delta, figures), chain(node, paint, 0.0))
    })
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
