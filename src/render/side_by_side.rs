//! A table of functions with a column for each event, as text, JSON and CSV.

use std::io::Write;

use super::envelope::JsonEnvelope;
use super::json::{object, streamed};
use super::table::{self, Columns};
use super::text::{Paint, escape_controls, percent, quantity};
use super::text_table::{MAX_COLUMN_WIDTH, write_omitted};
use crate::diagnostics::Result;
use crate::model::DecimalWeight;
use crate::profile::Profile;
use crate::reports::side_by_side::{EventRow, SideBySide};
use crate::reports::top::FunctionWeight;

/// The functions to show, each with its weights under every event of a recording.
pub struct EventTable<'a> {
    pub events: &'a SideBySide,
    pub rows: Vec<EventRow<'a>>,
    /// How many rows were cut from the end.
    pub omitted: usize,
}

fn self_weight(function: &Option<FunctionWeight<'_>>) -> u64 {
    function.map_or(0, |function| function.self_weight())
}

fn total_weight(function: &Option<FunctionWeight<'_>>) -> u64 {
    function.map_or(0, |function| function.total_weight())
}

impl EventTable<'_> {
    /// Text has room for only one weight for each event. That is the self weight, or with
    /// `shows_totals` the total weight.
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
        let weight = if shows_totals {
            total_weight
        } else {
            self_weight
        };
        // The first two lines have the names of the events and their totals.
        let mut lines: Vec<Vec<String>> = vec![
            names
                .iter()
                .map(|name| escape_controls(name).into_owned())
                .collect(),
        ];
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
                    .map(|(function, profile)| cell(weight(function), profile))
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
            .map(|column| width(column).min(MAX_COLUMN_WIDTH))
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
        write_omitted(out, self.omitted, "more", paint)
    }

    pub fn write_json(&self, out: &mut dyn Write) -> Result<()> {
        let SideBySide { names, profiles } = self.events;
        let events = names.iter().zip(profiles).map(|(name, profile)| {
            let unit = profile.unit();
            object! { name: name, unit: unit.name(), total: unit.amount(profile.total()) }
        });
        let warnings: Vec<_> = profiles
            .iter()
            .flat_map(Profile::warnings)
            .cloned()
            .collect();
        let functions = table::Table::new(|columns| function_columns(columns, self.events));
        JsonEnvelope::open(out)?
            .field("events", streamed(events))?
            .table("rows", &functions, &self.rows)?
            .finish_with_kinds_first(&warnings)
    }

    pub fn write_csv(&self, out: &mut dyn Write) -> Result<()> {
        table::Table::new(|columns| function_columns(columns, self.events))
            .write_csv(out, &self.rows)
    }
}

/// A function's weights under one event.
#[derive(serde::Serialize)]
struct EventWeights {
    #[serde(rename = "self")]
    own: DecimalWeight,
    total: DecimalWeight,
}

/// CSV has two columns for each event, where JSON has one array of them all.
fn function_columns(columns: &mut Columns<&EventRow<'_>>, events: &SideBySide) {
    let weights = |row: &EventRow<'_>, event: usize| {
        let unit = events.profiles[event].unit();
        EventWeights {
            own: unit.amount(self_weight(&row.weights[event])),
            total: unit.amount(total_weight(&row.weights[event])),
        }
    };
    columns.both("name", |row| row.function.name());
    columns.json("label", |row| row.function.label());
    columns.json("module", |row| row.function.module());
    columns.json("file", |row| row.function.file());
    columns.json("line", |row| row.function.line());
    columns.json("events", |row| {
        Vec::from_iter((0..events.names.len()).map(|event| weights(row, event)))
    });
    for (event, name) in events.names.iter().enumerate() {
        columns.csv(format_args!("{name} self"), |row| weights(row, event).own);
        columns.csv(format_args!("{name} total"), |row| {
            weights(row, event).total
        });
    }
}
