//! The layout that the tables for people share: figures aligned to the right, two spaces between
//! columns, and a name in the last column.

use std::fmt::Display;
use std::io::Write;

use super::text::Paint;
use crate::diagnostics::Result;

/// What goes between two columns.
pub(super) const GUTTER: &str = "  ";

/// The most that a column is padded to, where its width follows a name from an input. Such a name
/// may be of any length, and Rust's formatter panics on a width beyond 16 bits.
pub(super) const MAX_COLUMN_WIDTH: usize = 200;

/// Pads the cells so that every column but the last is aligned to the right.
pub(super) fn aligned<const N: usize>(rows: &[[String; N]]) -> impl Iterator<Item = [String; N]> {
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: [usize; N] =
        std::array::from_fn(|column| if column + 1 < N { width(column) } else { 0 });
    rows.iter().map(move |row| {
        std::array::from_fn(|column| format!("{:>1$}", row[column], widths[column]))
    })
}

/// Writes a blank line and a dim `header`, and returns `rows` aligned with it. The caller writes
/// those, since each report colours them in its own way and some put other lines between them.
pub(super) fn start_table<const N: usize>(
    out: &mut dyn Write,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    paint: Paint,
) -> Result<Vec<[String; N]>> {
    let cells: Vec<_> = std::iter::once(header.map(String::from))
        .chain(rows)
        .collect();
    let mut lines = aligned(&cells);
    if let Some(header) = lines.next() {
        writeln!(out, "\n{}", paint.dim(header.join(GUTTER).trim_end()))?;
    }
    Ok(lines.collect())
}

/// Writes an aligned row of figures and a name, which stand out according to `percent`.
pub(super) fn write_row<const N: usize>(
    out: &mut dyn Write,
    cells: &[String; N],
    percent: f64,
    paint: Paint,
) -> Result<()> {
    let figures = paint.heat(percent, cells[..N - 1].join(GUTTER));
    let name = paint.name(percent, &cells[N - 1]);
    Ok(writeln!(out, "{figures}{GUTTER}{name}")?)
}

/// Says how many rows were cut from a table, if any, as in "... and 3 `what`".
pub(super) fn write_omitted(
    out: &mut dyn Write,
    count: usize,
    what: &str,
    paint: Paint,
) -> Result<()> {
    if count > 0 {
        let note = format!("... and {count} {what}; --top 0 shows all");
        writeln!(out, "{}", paint.dim(note))?;
    }
    Ok(())
}

/// Writes a blank line and the title of one group of a report, such as a thread.
pub(super) fn write_group_title(
    out: &mut dyn Write,
    title: impl Display,
    paint: Paint,
) -> Result<()> {
    let title = paint.bold(format_args!("=== {title} ==="));
    Ok(writeln!(out, "\n{title}")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_are_as_wide_as_their_characters_and_names_are_not_padded() -> Result<()> {
        let mut out = Vec::new();
        let paint = Paint(false);
        let rows = [["±1000", "1", "a\nb"], ["2", "3", "longer name"]];
        let rows = rows.map(|row| row.map(String::from));
        for cells in start_table(&mut out, ["x", "wide", ""], rows, paint)? {
            write_row(&mut out, &cells, 0.0, paint)?;
        }
        write_omitted(&mut out, 0, "more", paint)?;
        assert_eq!(
            String::from_utf8_lossy(&out),
            "\n    x  wide\n±1000     1  a\\nb\n    2     3  longer name\n"
        );
        Ok(())
    }
}
