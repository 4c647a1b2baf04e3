//! A comparison as a table for a terminal, and as Markdown for a pull request.

use std::io::Write;

use super::{Report, Scale, relative, tinted};
use crate::model::{Measure, Result, Unit, Weight, counted};
use crate::profile::diff::{Change, Delta, Offender, Outcome};
use crate::render::text::{Paint, aligned, clean};

/// One of the figures that head a report.
struct Headline<'a> {
    what: String,
    delta: Delta,
    scale: Scale<'a>,
}

impl Headline<'_> {
    /// For several runs, what they show in a word or two.
    fn finding(&self) -> &'static str {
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
    fn headlines(&self) -> Vec<Headline<'_>> {
        let profile = &self.comparison.profile;
        let weight = profile.weight().to_string();
        let unit = profile.unit().name();
        let is_cpu_time = *profile.weight() == Weight::Period && self.timing.is_some_and(|timing| timing.is_judged);
        let what = match weight == unit {
            _ if is_cpu_time => "CPU time".to_owned(),
            true => format!("Total ({})", clean(&weight)),
            false => format!("Total ({}, in {})", clean(&weight), clean(unit)),
        };
        let total = Headline { what, delta: self.comparison.total(), scale: Scale::of(profile.unit()) };
        let elapsed = self.timing.map(|timing| Headline {
            what: "Elapsed".to_owned(),
            delta: timing.delta(),
            scale: Scale::of(&Unit::NANOSECONDS),
        });
        elapsed.into_iter().chain([total]).collect()
    }

    /// How to read the figures.
    fn legend(&self) -> String {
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

    fn remark(&self, change: &Change<'_>) -> &'static str {
        let can_be_noise = self.comparison.profile.series.sampled || self.comparison.run_counts().is_some();
        match change {
            Change { is_moved: true, .. } => "moved",
            Change { own, total, verdict, .. }
                if own.is_noise && total.is_noise && verdict.is_noise && can_be_noise =>
            {
                "noise"
            }
            _ => "",
        }
    }

    /// What went over the budget. `name` gives a function's label as it is to be shown.
    pub fn offence(&self, offender: &Offender<'_>, name: impl Fn(&str) -> String) -> String {
        let scale = self.scale();
        match offender {
            Offender::Elapsed(delta) => format!("Elapsed: {}", Scale::of(&Unit::NANOSECONDS).sentence(*delta)),
            Offender::Function(change) => format!("{}: {}", name(change.label()), scale.sentence(change.verdict)),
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

pub(super) fn write_heading(out: &mut dyn Write, report: &Report<'_>, paint: Paint) -> Result<()> {
    if let Some([before, after]) = report.commands {
        writeln!(out, "Before: {}\nAfter:  {}\n", clean(before), clean(after))?;
    }
    for headline in report.headlines() {
        let mut text = headline.scale.sentence(headline.delta);
        if report.comparison.run_counts().is_some() {
            text = format!("{text}: {}", headline.finding());
        }
        writeln!(out, "{}: {}", headline.what, tinted(paint, headline.delta, text))?;
    }
    Ok(writeln!(out, "{}\n", paint.dim(report.legend()))?)
}

pub fn write_table(out: &mut dyn Write, report: &Report<'_>, paint: Paint) -> Result<()> {
    write_heading(out, report, paint)?;
    write_rows(out, report, &report.changes, "name", paint)?;
    if !report.lines.is_empty() {
        writeln!(out)?;
        write_rows(out, report, &report.lines, "line", paint)?;
    }
    Ok(())
}

fn write_rows(out: &mut dyn Write, report: &Report<'_>, rows: &[Change<'_>], what: &str, paint: Paint) -> Result<()> {
    const INTERVAL: usize = 4;
    let scale = report.scale();
    let header = ["self before", "after", "change", "%", "interval", "total before", "after", "change", "", what]
        .map(String::from);
    let cells = rows.iter().map(|change| {
        let Change { own, total, .. } = *change;
        [
            scale.amount(own.before),
            scale.amount(own.after),
            scale.change(own),
            relative(own),
            scale.interval(own).unwrap_or_default(),
            scale.amount(total.before),
            scale.amount(total.after),
            scale.change(total),
            report.remark(change).to_owned(),
            clean(change.label()).into_owned(),
        ]
    });
    let cells: Vec<_> = [header].into_iter().chain(cells).collect();
    let own_columns = INTERVAL + usize::from(rows.iter().any(|change| change.own.margin.is_some()));
    for (index, cells) in aligned(&cells).enumerate() {
        let own = cells[..own_columns].join("  ");
        let total = cells[INTERVAL + 1..9].join("  ");
        let name = &cells[9];
        match index.checked_sub(1).map(|index| &rows[index]) {
            None => writeln!(out, "{}", paint.dim(format_args!("{own}  {total}  {name}")))?,
            Some(change) => {
                writeln!(out, "{}  {}  {name}", tinted(paint, change.own, own), tinted(paint, change.total, total))?;
            }
        }
    }
    Ok(())
}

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
    let escape = |c: char| if "\\`*_[]<>|~@#&".contains(c) { format!("\\{c}") } else { c.to_string() };
    text.chars().map(escape).collect()
}

pub fn write_markdown(out: &mut dyn Write, report: &Report<'_>) -> Result<()> {
    match &report.outcome {
        Some(Outcome::Within) => writeln!(out, "**Within budget.**\n")?,
        Some(Outcome::Undecided { .. }) => writeln!(out, "**Too few runs to tell whether this is within budget.**\n")?,
        Some(Outcome::Over(offenders)) => {
            writeln!(out, "**Over budget.**\n")?;
            for offender in offenders {
                writeln!(out, "- {}", report.offence(offender, code))?;
            }
            writeln!(out)?;
        }
        None => {}
    }
    if let Some([before, after]) = report.commands {
        writeln!(out, "- Before: {}\n- After: {}\n", code(before), code(after))?;
    }
    let figures = |scale: Scale<'_>, delta: Delta| {
        let interval = scale.interval(delta).map(|text| format!(" ({text})")).unwrap_or_default();
        let percent = relative(delta) + &interval;
        [scale.amount(delta.before), scale.amount(delta.after), scale.change(delta), percent].map(|cell| plain(&cell))
    };
    let header = |what: &str| format!("| {what} | Before | After | Change | % | |\n|---|--:|--:|--:|--:|---|");
    writeln!(out, "{}", header(""))?;
    for headline in report.headlines() {
        let finding = if report.comparison.run_counts().is_some() { headline.finding() } else { "" };
        let cells = figures(headline.scale, headline.delta).join(" | ");
        writeln!(out, "| {} | {cells} | {finding} |", plain(&headline.what))?;
    }
    for (what, rows) in [("Name", &report.changes), ("Line", &report.lines)] {
        if !rows.is_empty() {
            writeln!(out, "\n{}", header(what))?;
        }
        for change in rows {
            let cells = figures(report.scale(), change.verdict).join(" | ");
            writeln!(out, "| {} | {cells} | {} |", code_cell(change.label()), report.remark(change))?;
        }
    }
    writeln!(out, "\n{}", plain(&report.legend()))?;
    for warning in report.warnings.iter().filter(|warning| !warning.is_note()) {
        writeln!(out, "\nWarning: {}", code(warning.message()))?;
    }
    Ok(())
}
