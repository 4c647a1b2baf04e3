//! Functions annotated with the weight of each source line or instruction, as text, JSON and CSV.

use std::io::Write;

use owo_colors::Style;

use super::abbreviations::short_label;
use super::envelope::JsonEnvelope;
use super::object;
use super::table::{Columns, HexCell, Table, known_line, known_text};
use super::text::{Paint, escape_controls, percent, quantity, quantity_with_unit};
use super::text_table::{GUTTER, start_table};
use super::weight_words::OWN_CODE_LEGEND;
use crate::diagnostics::{Result, Warning};
use crate::model::{Unit, base_name};
use crate::profile::Profile;
use crate::reports::annotate::lines::FunctionLines;
use crate::reports::annotate::{
    AnnotatedInstruction, Annotation, AnnotationRow, AnnotationRowKind, Brevity, SourceLine,
};

/// A source line is cut after this many columns, since generated and minified sources have lines
/// that would fill a screen.
const MAX_LINE_WIDTH: usize = 240;
const TAB_WIDTH: usize = 4;

/// The annotated functions to write, with the profile that their weights come from.
pub struct AnnotationReport<'a> {
    pub profile: &'a Profile,
    pub annotations: &'a [Annotation],
    /// Whether disassembly was asked for.
    pub has_instructions: bool,
    /// Whether the profile has only the user's own code, so that self weight includes libraries.
    pub hides_libraries: bool,
    /// Whether that is so though no flag asked for it.
    pub is_own_code: bool,
}

/// Makes a line of source safe to print: escapes it, expands its tabs, and cuts it if it is too
/// long.
pub fn printable(text: &str) -> String {
    let mut line = String::new();
    let mut width = 0;
    for letter in escape_controls(text).chars() {
        if width >= MAX_LINE_WIDTH {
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

/// A row's self weight, its total weight, and that as a share of `function_total`. Each is empty if
/// it is zero.
pub fn row_figures(row: &AnnotationRow, function_total: u64, unit: &Unit) -> [String; 3] {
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
        format!("{:.1}%", percent(row.total, function_total))
    };
    [amount(row.own), amount(row.total), share]
}

/// Describes a function's total weight in words, with how much is in its own code and in inlined
/// code.
pub fn describe_weights(
    function: &FunctionLines,
    profile: &Profile,
    hides_libraries: bool,
) -> String {
    let weights = function.weights;
    let amount = |weight| quantity_with_unit(weight, profile.unit());
    let mut text = format!(
        "{} ({:.2}% of all)",
        amount(weights.total),
        percent(weights.total, profile.total())
    );
    let own = match hides_libraries {
        true => "its own code and libraries",
        false => "its own code",
    };
    for (weight, place) in [(weights.own, own), (weights.inlined, "inlined code")] {
        text.extend((weight > 0).then(|| format!(", {} in {place}", amount(weight))));
    }
    text
}

impl AnnotationReport<'_> {
    pub fn write_text(&self, out: &mut dyn Write, brevity: Brevity, paint: Paint) -> Result<()> {
        if self.is_own_code {
            writeln!(out, "{}\n", paint.dim(OWN_CODE_LEGEND))?;
        }
        for (index, annotation) in self.annotations.iter().enumerate() {
            let function = &annotation.function;
            let separator = if index > 0 { "\n" } else { "" };
            writeln!(
                out,
                "{separator}{}: {}",
                paint.bold(escape_controls(&function.label)),
                describe_weights(function, self.profile, self.hides_libraries)
            )?;
            self.write_hottest_line(out, annotation)?;
            let rows = annotation.rows(brevity);
            write_rows(
                out,
                &rows,
                function.weights.total,
                self.profile.unit(),
                paint,
            )?;
            write_callers(out, annotation, paint)?;
        }
        Ok(())
    }

    /// Names the line that the overview calls the hottest, where libraries make it so. Its self
    /// weight would not show that.
    fn write_hottest_line(&self, out: &mut dyn Write, annotation: &Annotation) -> Result<()> {
        let Some(line) = annotation
            .hottest_line()
            .filter(|line| line.in_libraries > 0)
        else {
            return Ok(());
        };
        Ok(writeln!(
            out,
            "Its hottest line, with the libraries that it calls, is {}:{}: {} ({:.2}% of all)",
            escape_controls(base_name(&line.file)),
            line.number,
            quantity_with_unit(line.with_libraries(), self.profile.unit()),
            percent(line.with_libraries(), self.profile.total())
        )?)
    }

    /// Every source line, with the function that it is in.
    fn lines(&self) -> impl Iterator<Item = (&FunctionLines, &SourceLine)> {
        self.annotations.iter().flat_map(|annotation| {
            let lines = annotation.files.iter().flat_map(|excerpt| &excerpt.lines);
            lines.map(|line| (&annotation.function, line))
        })
    }

    /// Every instruction, with the function that it is in.
    fn instructions(&self) -> impl Iterator<Item = (&FunctionLines, &AnnotatedInstruction)> {
        self.annotations.iter().flat_map(|annotation| {
            let instructions = annotation.instructions.iter();
            instructions.map(|instruction| (&annotation.function, instruction))
        })
    }

    pub fn write_json(&self, out: &mut dyn Write, warnings: &[Warning]) -> Result<()> {
        let unit = self.profile.unit();
        let functions = self
            .annotations
            .iter()
            .map(|annotation| &annotation.function);
        let function_table = Table::new(|columns| function_columns(columns, unit));
        let line_table = Table::new(|columns| line_columns(columns, unit));
        let instruction_table = Table::new(|columns| instruction_columns(columns, unit));
        let instructions = self.has_instructions.then(|| self.instructions());
        JsonEnvelope::open(out)?
            .weight_and_unit(self.profile)?
            .field("total", unit.amount(self.profile.total()))?
            .field("own_code", self.is_own_code)?
            .table("functions", &function_table, functions)?
            .table("lines", &line_table, self.lines())?
            .optional_table("instructions", &instruction_table, instructions)?
            .finish(warnings)
    }

    /// Writes a row for each instruction if those were asked for, and otherwise for each line.
    pub fn write_csv(&self, out: &mut dyn Write) -> Result<()> {
        let unit = self.profile.unit();
        if self.has_instructions {
            Table::new(|columns| instruction_columns(columns, unit))
                .write_csv(out, self.instructions())
        } else {
            Table::new(|columns| line_columns(columns, unit)).write_csv(out, self.lines())
        }
    }
}

fn function_columns(columns: &mut Columns<&FunctionLines>, unit: &Unit) {
    columns.json("name", |function| &function.name);
    columns.json("label", |function| &function.label);
    columns.json("module", |function| known_text(&function.module));
    columns.json("file", |function| known_text(&function.file));
    columns.json("line", |function| known_line(function.line));
    columns.json("self", |function| unit.amount(function.weights.own));
    columns.json("inlined", |function| unit.amount(function.weights.inlined));
    columns.json("total", |function| unit.amount(function.weights.total));
}

fn line_columns(columns: &mut Columns<(&FunctionLines, &SourceLine)>, unit: &Unit) {
    columns.both("function", |(function, _)| &function.label);
    columns.both("file", |(_, line)| known_text(&line.weight.file));
    // An unknown line is 0 in CSV, and null in JSON.
    columns.csv("line", |(_, line)| line.weight.number);
    columns.json("line", |(_, line)| known_line(line.weight.number));
    columns.both("self", |(_, line)| unit.amount(line.weight.weights.own));
    columns.json("inlined", |(_, line)| {
        unit.amount(line.weight.weights.inlined)
    });
    columns.both("total", |(_, line)| unit.amount(line.weight.weights.total));
    columns.both("text", |(_, line)| &line.text);
    columns.json("callees", |(_, line)| {
        let callees = line.weight.callees.iter().map(|callee| {
            object! {
                label: &callee.label,
                is_inlined: callee.is_inlined,
                total: unit.amount(callee.total),
            }
        });
        callees.collect::<Vec<_>>()
    });
}

/// In CSV, an instruction has the columns of a source line, and then its address.
fn instruction_columns(
    columns: &mut Columns<(&FunctionLines, &AnnotatedInstruction)>,
    unit: &Unit,
) {
    columns.both("function", |(function, _)| &function.label);
    columns.csv("file", |(_, instruction)| &instruction.file);
    columns.csv("line", |(_, instruction)| instruction.line);
    columns.json("address", |(_, instruction)| instruction.address);
    columns.json("text", |(_, instruction)| &instruction.text);
    columns.both("self", |(_, instruction)| unit.amount(instruction.own));
    columns.both("total", |(_, instruction)| unit.amount(instruction.total));
    columns.csv("text", |(_, instruction)| &instruction.text);
    columns.csv("address", |(_, instruction)| HexCell(instruction.address));
    columns.json("file", |(_, instruction)| known_text(&instruction.file));
    columns.json("line", |(_, instruction)| known_line(instruction.line));
    columns.json("jumps_to", |(_, instruction)| instruction.jumps_to);
}

/// Writes each main line that calls the function, with its share of the function's weight.
fn write_callers(out: &mut dyn Write, annotation: &Annotation, paint: Paint) -> Result<()> {
    for (index, line) in annotation.callers.iter().enumerate() {
        let place = format!(
            "{:.1}% is called from {} at {}:{}",
            percent(line.total, annotation.function.weights.total),
            escape_controls(&short_label(&line.label)),
            escape_controls(base_name(&line.file)),
            line.number
        );
        let text = line.text.as_deref().map(|text| printable(text.trim()));
        let text = text.map(|text| format!("  {text}")).unwrap_or_default();
        let separator = if index == 0 { "\n" } else { "" };
        writeln!(out, "{separator}{}{text}", paint.dim(place))?;
    }
    Ok(())
}

/// Writes one function's listing as an aligned table.
fn write_rows(
    out: &mut dyn Write,
    rows: &[AnnotationRow],
    function_total: u64,
    unit: &Unit,
    paint: Paint,
) -> Result<()> {
    let cells = rows.iter().map(|row| {
        let [own, total, share] = row_figures(row, function_total, unit);
        [
            own,
            total,
            share,
            row.position.clone(),
            printable(&row.text),
        ]
    });
    // A heading in the first row becomes the title of the last column.
    let (title, skipped) = match rows.first() {
        Some(first) if first.kind == AnnotationRowKind::Heading => (printable(&first.text), 1),
        _ => (String::new(), 0),
    };
    let header = ["self", "total", "share", "line", &title];
    let lines = start_table(out, header, cells.skip(skipped), paint)?;
    for (cells, row) in lines.iter().zip(&rows[skipped..]) {
        let share = percent(row.total, function_total);
        let figures = cells[..3].join(GUTTER);
        let [.., place, text] = cells;
        let line = match row.kind {
            AnnotationRowKind::Source => {
                format!(
                    "{}  {}  {}",
                    paint.heat(share, figures),
                    paint.dim(place),
                    paint.name(share, text)
                )
            }
            AnnotationRowKind::Instruction => {
                let text = paint.with(Style::new().cyan(), text);
                format!(
                    "{}  {}  {text}",
                    paint.heat(share, figures),
                    paint.dim(place)
                )
            }
            _ => paint.dim(cells.join(GUTTER)),
        };
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}
