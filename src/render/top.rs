//! Tables of functions as text, JSON and CSV.

use std::io::Write;

use super::text::{Paint, aligned, clean, csv_field, percent, quantity, quantity_with_unit};
use super::{kinds_of, object, write_json};
use crate::diagnostics::Result;
use crate::model::Unit;
use crate::profile::Profile;
use crate::reports::top::FunctionWeight;

/// One table. The first of a report has no title, and covers what the others divide.
pub struct Table<'p> {
    pub title: String,
    /// What its shares are of.
    pub total: u64,
    pub rows: Vec<FunctionWeight<'p>>,
    /// How many rows were cut from the end.
    pub omitted: usize,
}

pub fn write_text(
    out: &mut dyn Write,
    profile: &Profile,
    tables: &[Table<'_>],
    paint: Paint,
) -> Result<()> {
    let unit = profile.unit();
    let all = profile.total();
    writeln!(
        out,
        "{} in all ({})",
        paint.bold(quantity_with_unit(all, unit)),
        clean(&profile.weight().to_string())
    )?;
    for table in tables.iter().skip(usize::from(tables.len() > 1)) {
        if !table.title.is_empty() {
            let whole = quantity_with_unit(table.total, unit);
            let whole = if table.total == all {
                String::new()
            } else {
                format!(": {whole}, {:.2}%", percent(table.total, all))
            };
            write!(
                out,
                "\n{}\n",
                paint.bold(format_args!("=== {}{whole} ===", clean(&table.title)))
            )?;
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
        let cells: Vec<_> = [["self", "self%", "total", "total%", "name"].map(String::from)]
            .into_iter()
            .chain(cells)
            .collect();
        let mut lines = aligned(&cells);
        writeln!(
            out,
            "\n{}",
            paint.dim(lines.next().unwrap_or_default().join("  "))
        )?;
        for (cells, row) in lines.zip(&table.rows) {
            let [own, total] = [row.self_weight(), row.total_weight()].map(share);
            let left = paint.heat(own, cells[..2].join("  "));
            let right = paint.heat(total, cells[2..4].join("  "));
            writeln!(
                out,
                "{left}  {right}  {}",
                paint.name(own, &profile.label_with_module(row.row))
            )?;
        }
        if table.omitted > 0 {
            writeln!(
                out,
                "{}",
                paint.dim(format_args!(
                    "... and {} more; --top 0 shows all",
                    table.omitted
                ))
            )?;
        }
    }
    Ok(())
}

#[derive(serde::Serialize)]
struct JsonRow<'a> {
    name: &'a str,
    label: &'a str,
    module: Option<&'a str>,
    file: Option<&'a str>,
    line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<&'a str>,
    #[serde(rename = "self")]
    own: crate::model::Amount,
    total: crate::model::Amount,
}

fn json_rows<'a>(table: &'a Table<'_>, unit: &Unit) -> Vec<JsonRow<'a>> {
    let row = |row: &'a FunctionWeight<'_>| JsonRow {
        name: row.name(),
        label: row.label(),
        module: row.module(),
        file: row.file(),
        line: row.line(),
        cause: row.cause(),
        own: unit.amount(row.self_weight()),
        total: unit.amount(row.total_weight()),
    };
    table.rows.iter().map(row).collect()
}

pub fn write_json_tables(
    out: &mut dyn Write,
    profile: &Profile,
    tables: &[Table<'_>],
) -> Result<()> {
    let unit = profile.unit();
    let groups = tables[1..]
        .iter()
        .map(|table| object! { name: &table.title, total: unit.amount(table.total), rows: json_rows(table, unit) });
    let report = object! {
        weight: profile.weight().to_string(),
        unit: unit.name(),
        total: unit.amount(profile.total()),
        rows: json_rows(&tables[0], unit),
        groups: groups.collect::<Vec<_>>(),
        warnings: profile.warnings(),
        warning_kinds: kinds_of(profile.warnings()),
    };
    write_json(out, &report)
}

pub fn write_csv(out: &mut dyn Write, profile: &Profile, tables: &[Table<'_>]) -> Result<()> {
    let is_grouped = tables.len() > 1;
    writeln!(
        out,
        "name,self,total,self_percent,total_percent{}",
        if is_grouped { ",group" } else { "" }
    )?;
    for table in tables.iter().skip(usize::from(is_grouped)) {
        let group = if is_grouped {
            format!(",{}", csv_field(&table.title))
        } else {
            String::new()
        };
        for row in &table.rows {
            let weights = [row.self_weight(), row.total_weight()];
            let [own, total] = weights.map(|w| profile.unit().amount(w));
            let [own_share, total_share] = weights.map(|w| percent(w, table.total));
            writeln!(
                out,
                "{},{own},{total},{own_share:.2},{total_share:.2}{group}",
                csv_field(row.name())
            )?;
        }
    }
    Ok(())
}
