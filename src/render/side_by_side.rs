//! A table of functions with a column for each event, as text, JSON and CSV.

use std::io::Write;

use super::text::{Paint, clean, csv_field, percent, quantity};
use super::{kinds_of, object, write_json};
use crate::diagnostics::Result;
use crate::profile::Profile;
use crate::reports::side_by_side::{EventRow, SideBySide};
use crate::reports::top::FunctionWeight;

/// An event's name may be of any length, and the formatter panics on a width beyond 16 bits.
const WIDEST: usize = 200;

pub struct Table<'a> {
    pub events: &'a SideBySide,
    pub rows: Vec<EventRow<'a>>,
    /// How many rows were cut from the end.
    pub omitted: usize,
}

fn own(function: &Option<FunctionWeight<'_>>) -> u64 {
    function.map_or(0, |function| function.self_weight())
}

fn total(function: &Option<FunctionWeight<'_>>) -> u64 {
    function.map_or(0, |function| function.total_weight())
}

impl Table<'_> {
    /// There is room for one weight for each event: the self weight, or the total.
    pub fn write_text(&self, out: &mut dyn Write, shows_totals: bool, paint: Paint) -> Result<()> {
        let SideBySide { names, profiles } = self.events;
        if self.rows.is_empty() {
            return Ok(());
        }
        let cell = |weight: u64, profile: &Profile| {
            format!(
                "{} {:6.2}%",
                quantity(weight, profile.unit()),
                percent(weight, profile.total())
            )
        };
        let weight = if shows_totals { total } else { own };
        let mut lines: Vec<Vec<String>> =
            vec![names.iter().map(|name| clean(name).into_owned()).collect()];
        lines.push(
            profiles
                .iter()
                .map(|profile| cell(profile.total(), profile))
                .collect(),
        );
        for row in &self.rows {
            lines.push(
                row.weights
                    .iter()
                    .zip(profiles)
                    .map(|(one, profile)| cell(weight(one), profile))
                    .collect(),
            );
        }
        let width = |column: usize| {
            lines
                .iter()
                .map(|cells| cells[column].chars().count())
                .max()
                .unwrap_or(0)
        };
        let widths: Vec<_> = (0..names.len())
            .map(|column| width(column).min(WIDEST))
            .collect();
        let joined = |cells: &[String]| -> String {
            cells
                .iter()
                .zip(&widths)
                .map(|(cell, &width)| format!("{cell:>width$}  "))
                .collect()
        };
        let what = if shows_totals { "total" } else { "self" };
        writeln!(
            out,
            "{}",
            paint.dim(format_args!("{}name ({what})", joined(&lines[0])))
        )?;
        writeln!(
            out,
            "{}",
            paint.bold(format_args!("{}All", joined(&lines[1])))
        )?;
        for (cells, row) in lines[2..].iter().zip(&self.rows) {
            let share = percent(weight(&row.weights[0]), profiles[0].total());
            writeln!(
                out,
                "{}{}",
                paint.heat(share, joined(cells)),
                paint.name(share, row.function.label())
            )?;
        }
        if self.omitted > 0 {
            writeln!(
                out,
                "{}",
                paint.dim(format_args!(
                    "... and {} more; --top 0 shows all",
                    self.omitted
                ))
            )?;
        }
        Ok(())
    }

    pub fn write_json(&self, out: &mut dyn Write) -> Result<()> {
        #[derive(serde::Serialize)]
        struct Weights {
            #[serde(rename = "self")]
            own: crate::model::Amount,
            total: crate::model::Amount,
        }
        let SideBySide { names, profiles } = self.events;
        let events = names.iter().zip(profiles).map(|(name, profile)| {
            object! { name: name, unit: profile.unit().name(), total: profile.unit().amount(profile.total()) }
        });
        let rows = self.rows.iter().map(|EventRow { function, weights }| {
            let weights = weights.iter().zip(profiles).map(|(one, profile)| Weights {
                own: profile.unit().amount(own(one)),
                total: profile.unit().amount(total(one)),
            });
            object! {
                name: function.name(),
                label: function.label(),
                module: function.module(),
                file: function.file(),
                line: function.line(),
                events: weights.collect::<Vec<_>>(),
            }
        });
        let warnings: Vec<_> = profiles
            .iter()
            .flat_map(Profile::warnings)
            .cloned()
            .collect();
        let report = object! {
            events: events.collect::<Vec<_>>(),
            rows: rows.collect::<Vec<_>>(),
            warning_kinds: kinds_of(&warnings),
            warnings: warnings,
        };
        write_json(out, &report)
    }

    pub fn write_csv(&self, out: &mut dyn Write) -> Result<()> {
        let SideBySide { names, profiles } = self.events;
        let headings = names
            .iter()
            .flat_map(|name| ["self", "total"].map(|what| csv_field(&format!("{name} {what}"))));
        writeln!(out, "name,{}", headings.collect::<Vec<_>>().join(","))?;
        for row in &self.rows {
            write!(out, "{}", csv_field(row.function.name()))?;
            for (one, profile) in row.weights.iter().zip(profiles) {
                write!(
                    out,
                    ",{},{}",
                    profile.unit().amount(own(one)),
                    profile.unit().amount(total(one))
                )?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
