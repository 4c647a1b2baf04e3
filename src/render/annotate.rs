//! Annotated functions as text, JSON and CSV.

use std::io::Write;

use owo_colors::Style;

use super::text::{Paint, aligned, clean, csv_field, percent, quantity, quantity_with_unit};
use super::{kinds_of, object, write_json};
use crate::diagnostics::{Result, Warning};
use crate::model::{Amount, Unit};
use crate::profile::Profile;
use crate::reports::annotate::lines::FunctionLines;
use crate::reports::annotate::{Annotation, Brevity, ListingRow, RowKind, SourceLine};

/// Generated and minified sources have lines that would fill a screen.
const LONGEST_LINE: usize = 240;
const TAB_WIDTH: usize = 4;

/// What a report has to show.
pub struct Report<'a> {
    pub profile: &'a Profile,
    pub annotations: &'a [Annotation],
    pub has_instructions: bool,
}

/// A row's text, safe to print and with its tabs as spaces.
pub fn printable(text: &str) -> String {
    let mut line = String::new();
    let mut width = 0;
    for letter in clean(text).chars() {
        if width >= LONGEST_LINE {
            line.push('…');
            break;
        }
        let count = if letter == '\t' {
            TAB_WIDTH - width % TAB_WIDTH
        } else {
            1
        };
        line.extend(std::iter::repeat_n(
            if letter == '\t' { ' ' } else { letter },
            count,
        ));
        width += count;
    }
    line
}

/// A row's self weight, total weight and share of `whole`. Each is empty if it is zero.
pub fn figures(row: &ListingRow, whole: u64, unit: &Unit) -> [String; 3] {
    let amount = |weight| {
        if weight == 0 {
            String::new()
        } else {
            quantity(weight, unit)
        }
    };
    let share = if row.total == 0 {
        String::new()
    } else {
        format!("{:.1}%", percent(row.total, whole))
    };
    [amount(row.own), amount(row.total), share]
}

/// What a function weighs, in words.
pub fn summary(function: &FunctionLines, profile: &Profile) -> String {
    let weights = function.weights;
    let amount = |weight| quantity_with_unit(weight, profile.unit());
    let mut text = format!(
        "{} ({:.2}% of all)",
        amount(weights.total),
        percent(weights.total, profile.total())
    );
    for (weight, place) in [
        (weights.own, "its own code"),
        (weights.inlined, "inlined code"),
    ] {
        text.extend((weight > 0).then(|| format!(", {} in {place}", amount(weight))));
    }
    text
}

impl Report<'_> {
    pub fn write_text(&self, out: &mut dyn Write, brevity: Brevity, paint: Paint) -> Result<()> {
        for (index, annotation) in self.annotations.iter().enumerate() {
            let function = &annotation.function;
            let space = if index > 0 { "\n" } else { "" };
            writeln!(
                out,
                "{space}{}: {}",
                paint.bold(clean(&function.label)),
                summary(function, self.profile)
            )?;
            let rows = annotation.rows(brevity);
            write_rows(
                out,
                &rows,
                function.weights.total,
                self.profile.unit(),
                paint,
            )?;
        }
        Ok(())
    }

    fn lines(&self) -> impl Iterator<Item = (&FunctionLines, &SourceLine)> {
        self.annotations.iter().flat_map(|annotation| {
            annotation
                .files
                .iter()
                .flat_map(|excerpt| &excerpt.lines)
                .map(|line| (&annotation.function, line))
        })
    }

    pub fn write_json(&self, out: &mut dyn Write, warnings: &[Warning]) -> Result<()> {
        let unit = self.profile.unit();
        let known = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        let number = |line: u32| Some(line).filter(|&line| line > 0);
        let functions = self
            .annotations
            .iter()
            .map(|Annotation { function, .. }| JsonFunction {
                name: &function.name,
                label: &function.label,
                module: known(&function.module),
                file: known(&function.file),
                line: number(function.line),
                own: unit.amount(function.weights.own),
                inlined: unit.amount(function.weights.inlined),
                total: unit.amount(function.weights.total),
            });
        let lines = self
            .lines()
            .map(|(function, SourceLine { weight: line, text })| JsonLine {
                function: &function.label,
                file: known(&line.file),
                line: number(line.number),
                own: unit.amount(line.weights.own),
                inlined: unit.amount(line.weights.inlined),
                total: unit.amount(line.weights.total),
                text: text.as_deref(),
                callees: Vec::from_iter(line.callees.iter().map(|callee| JsonCallee {
                    label: &callee.label,
                    is_inlined: callee.is_inlined,
                    total: unit.amount(callee.total),
                })),
            });
        let instructions = self.annotations.iter().flat_map(|annotation| {
            annotation
                .instructions
                .iter()
                .map(|instruction| JsonInstruction {
                    function: &annotation.function.label,
                    address: instruction.address,
                    text: instruction.text.as_deref(),
                    own: unit.amount(instruction.own),
                    total: unit.amount(instruction.total),
                    file: known(&instruction.file),
                    line: number(instruction.line),
                    jumps_to: instruction.jumps_to,
                })
        });
        let report = object! {
            weight: self.profile.weight().to_string(),
            unit: unit.name(),
            total: unit.amount(self.profile.total()),
            functions: functions.collect::<Vec<_>>(),
            lines: lines.collect::<Vec<_>>(),
            instructions: self.has_instructions.then(|| instructions.collect::<Vec<_>>()),
            warnings: warnings,
            warning_kinds: kinds_of(warnings),
        };
        write_json(out, &report)
    }

    /// A row for each line, or for each instruction if there are those.
    pub fn write_csv(&self, out: &mut dyn Write) -> Result<()> {
        let unit = self.profile.unit();
        let field = |text: &Option<String>| csv_field(text.as_deref().unwrap_or_default());
        if !self.has_instructions {
            writeln!(out, "function,file,line,self,total,text")?;
            for (function, SourceLine { weight: line, text }) in self.lines() {
                let [label, file] = [&function.label, &line.file].map(|text| csv_field(text));
                let [own, total] =
                    [line.weights.own, line.weights.total].map(|weight| unit.amount(weight));
                writeln!(
                    out,
                    "{label},{file},{},{own},{total},{}",
                    line.number,
                    field(text)
                )?;
            }
            return Ok(());
        }
        writeln!(out, "function,file,line,self,total,text,address")?;
        for annotation in self.annotations {
            for one in &annotation.instructions {
                let [label, file] =
                    [&annotation.function.label, &one.file].map(|text| csv_field(text));
                let [own, total] = [one.own, one.total].map(|weight| unit.amount(weight));
                writeln!(
                    out,
                    "{label},{file},{},{own},{total},{},{:#x}",
                    one.line,
                    field(&one.text),
                    one.address
                )?;
            }
        }
        Ok(())
    }
}

fn write_rows(
    out: &mut dyn Write,
    rows: &[ListingRow],
    whole: u64,
    unit: &Unit,
    paint: Paint,
) -> Result<()> {
    let cells = rows.iter().map(|row| {
        let [own, total, share] = figures(row, whole, unit);
        [own, total, share, row.place.clone(), printable(&row.text)]
    });
    let (title, skipped) = match rows.first() {
        Some(first) if first.kind == RowKind::Heading => (printable(&first.text), 1),
        _ => (String::new(), 0),
    };
    let header = ["self", "total", "share", "line", &title].map(String::from);
    let cells: Vec<_> = std::iter::once(header).chain(cells.skip(skipped)).collect();
    let mut lines = aligned(&cells);
    writeln!(
        out,
        "\n{}",
        paint.dim(lines.next().unwrap_or_default().join("  ").trim_end())
    )?;
    for (cells, row) in lines.zip(&rows[skipped..]) {
        let share = percent(row.total, whole);
        let figures = cells[..3].join("  ");
        let [.., place, text] = &cells;
        let line = match row.kind {
            RowKind::Source => {
                format!(
                    "{}  {}  {}",
                    paint.heat(share, figures),
                    paint.dim(place),
                    paint.name(share, text)
                )
            }
            RowKind::Instruction => {
                let text = paint.with(Style::new().cyan(), text);
                format!(
                    "{}  {}  {text}",
                    paint.heat(share, figures),
                    paint.dim(place)
                )
            }
            _ => paint.dim(cells.join("  ")),
        };
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

#[derive(serde::Serialize)]
struct JsonFunction<'a> {
    name: &'a str,
    label: &'a str,
    module: Option<String>,
    file: Option<String>,
    line: Option<u32>,
    #[serde(rename = "self")]
    own: Amount,
    inlined: Amount,
    total: Amount,
}

#[derive(serde::Serialize)]
struct JsonLine<'a> {
    function: &'a str,
    file: Option<String>,
    line: Option<u32>,
    #[serde(rename = "self")]
    own: Amount,
    inlined: Amount,
    total: Amount,
    text: Option<&'a str>,
    callees: Vec<JsonCallee<'a>>,
}

#[derive(serde::Serialize)]
struct JsonCallee<'a> {
    label: &'a str,
    is_inlined: bool,
    total: Amount,
}

#[derive(serde::Serialize)]
struct JsonInstruction<'a> {
    function: &'a str,
    address: u64,
    text: Option<&'a str>,
    #[serde(rename = "self")]
    own: Amount,
    total: Amount,
    file: Option<String>,
    line: Option<u32>,
    jumps_to: Option<u64>,
}
