//! Flat tables of functions with their self and total weights, as text, JSON and CSV.

use std::io::Write;

use super::abbreviations::short_label;
use super::envelope::JsonEnvelope;
use super::table::{self, Columns, PercentCell};
use super::text::{Paint, escape_controls, percent, quantity, quantity_with_unit};
use super::text_table::{GUTTER, start_table, write_group_title, write_omitted};
use super::weight_words::described_quantity;
use crate::diagnostics::Result;
use crate::model::{Map, Unit};
use crate::profile::{EntryId, Profile};
use crate::reports::top::FunctionWeight;
use crate::reports::waits::sites::CallerShare;

/// The functions of a whole profile, or of one group of it, such as a thread. The writers take a
/// list of these, in which the first is the whole profile's, with no title, and any others are the
/// groups'.
pub struct FunctionTable<'p> {
    pub title: String,
    /// The weight that counts as 100% in this table.
    pub total: u64,
    pub rows: Vec<FunctionWeight<'p>>,
    /// In a table by cause, how the rows that serve several purposes divide among their callers.
    pub purposes: Map<EntryId, Vec<CallerShare>>,
    /// How many rows were cut from the end.
    pub omitted: usize,
}

pub fn write_text(
    out: &mut dyn Write,
    profile: &Profile,
    tables: &[FunctionTable<'_>],
    paint: Paint,
) -> Result<()> {
    let unit = profile.unit();
    let profile_total = profile.total();
    writeln!(
        out,
        "{} in all",
        paint.bold(described_quantity(profile_total, profile))
    )?;
    for table in groups_or_whole(tables) {
        if !table.title.is_empty() {
            let mut title = escape_controls(&table.title).into_owned();
            if table.total != profile_total {
                let weight = quantity_with_unit(table.total, unit);
                title += &format!(": {weight}, {:.2}%", percent(table.total, profile_total));
            }
            write_group_title(out, title, paint)?;
        }
        let share = |weight| percent(weight, table.total);
        let cells = table.rows.iter().map(|row| {
            let [own, total] = [row.self_weight(), row.total_weight()];
            [
                quantity(own, unit),
                format!("{:.2}%", share(own)),
                quantity(total, unit),
                format!("{:.2}%", share(total)),
                String::new(),
            ]
        });
        let header = ["self", "self%", "total", "total%", "name"];
        let lines = start_table(out, header, cells, paint)?;
        for (cells, row) in lines.iter().zip(&table.rows) {
            let [own, total] = [row.self_weight(), row.total_weight()].map(share);
            // The rows `[self]` and `[root]` are no entries of the profile.
            let label = if row.row.index() < profile.tables.entries.len() {
                profile.label_with_module(row.row)
            } else {
                row.label().into()
            };
            let painted = [
                paint.heat(own, cells[..2].join(GUTTER)),
                paint.heat(total, cells[2..4].join(GUTTER)),
                paint.name(own, &label),
            ];
            writeln!(out, "{}", painted.join(GUTTER))?;
            let indent = cells[..4].join(GUTTER).chars().count() + GUTTER.len();
            for purpose in table.purposes.get(&row.row).into_iter().flatten() {
                let line = purpose_line(purpose, table.total);
                writeln!(out, "{:indent$}  {}", "", escape_controls(&line))?;
            }
        }
        write_omitted(out, table.omitted, "more", paint)?;
    }
    Ok(())
}

/// The share of `whole` that one chain of callers has, and their short names.
pub(super) fn purpose_line(purpose: &CallerShare, whole: u64) -> String {
    let callers = Vec::from_iter(purpose.callers.iter().map(|label| short_label(label)));
    let share = percent(purpose.weight, whole);
    format!("{share:.1}% from {}", callers.join(" <- "))
}

/// The tables that text and CSV show: those of the groups if there are any, and otherwise that of
/// the whole profile.
fn groups_or_whole<'a, 'p>(tables: &'a [FunctionTable<'p>]) -> &'a [FunctionTable<'p>] {
    &tables[usize::from(tables.len() > 1)..]
}

/// A row of CSV or JSON: a function, and the table that it is in.
type FunctionRow<'a> = (&'a FunctionWeight<'a>, &'a FunctionTable<'a>);

fn function_rows<'a>(table: &'a FunctionTable<'a>) -> impl Iterator<Item = FunctionRow<'a>> {
    table.rows.iter().map(move |function| (function, table))
}

fn function_columns(columns: &mut Columns<FunctionRow<'_>>, unit: &Unit) {
    columns.both("name", |(function, _)| function.name());
    columns.json("label", |(function, _)| function.label());
    columns.json("module", |(function, _)| function.module());
    columns.json("file", |(function, _)| function.file());
    columns.json("line", |(function, _)| function.line());
    columns.json_if_some("cause", |(function, _)| function.cause());
    columns.both("self", |(function, _)| unit.amount(function.self_weight()));
    columns.both("total", |(function, _)| {
        unit.amount(function.total_weight())
    });
    columns.csv("self_percent", |(function, table)| {
        PercentCell(percent(function.self_weight(), table.total))
    });
    columns.csv("total_percent", |(function, table)| {
        PercentCell(percent(function.total_weight(), table.total))
    });
}

pub fn write_json(
    out: &mut dyn Write,
    profile: &Profile,
    tables: &[FunctionTable<'_>],
) -> Result<()> {
    let unit = profile.unit();
    let functions = table::Table::new(|columns| function_columns(columns, unit));
    JsonEnvelope::open(out)?
        .weight_and_unit(profile)?
        .field("total", unit.amount(profile.total()))?
        .table("rows", &functions, function_rows(&tables[0]))?
        .sections("groups", &tables[1..], |group, table| {
            group
                .field("name", &table.title)?
                .field("total", unit.amount(table.total))?
                .table("rows", &functions, function_rows(table))
        })?
        .finish(profile.warnings())
}

pub fn write_csv(
    out: &mut dyn Write,
    profile: &Profile,
    tables: &[FunctionTable<'_>],
) -> Result<()> {
    let functions = table::Table::new(|columns| {
        function_columns(columns, profile.unit());
        if tables.len() > 1 {
            columns.csv("group", |(_, table)| &table.title);
        }
    });
    let rows = groups_or_whole(tables)
        .iter()
        .flat_map(|table| function_rows(table));
    functions.write_csv(out, rows)
}
