//! The one table type behind every CSV report, and behind the rows of the JSON reports.
//!
//! A report declares its columns in one function, each as a name and a closure that gets a cell
//! from a row. A column may be for CSV only or for JSON only, since JSON has room for more detail.
//!
//! ```text
//! fn lock_columns(columns: &mut Columns<&Lock>) {
//!     columns.both("name", |lock| &lock.name);
//!     columns.json("waiters", |lock| &lock.waiters);
//!     columns.both("pid", |lock| lock.pid);
//! }
//!
//! CSV    name,pid
//!        "a,b",
//! JSON   [{"name":"a,b","waiters":[7,8],"pid":null}]
//! ```
//!
//! The table calls that function once for the header and once for each row, and each declaration
//! writes its part of the line straight away. So nothing is stored for a row or a cell, a cell that
//! the format lacks is never computed, and a listing of millions of rows can be streamed.
//!
//! Both formats have their columns in the order of declaration. Where they differ in order, the
//! column is declared twice, once for each.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

use super::text::escape_controls;
use crate::diagnostics::Result;
use crate::model::DecimalWeight;

/// Writes rows as CSV or JSON. `F` is the function that declares the columns.
pub(super) struct Table<F> {
    declare: F,
}

impl<F> Table<F> {
    pub fn new<R: Copy>(declare: F) -> Self
    where
        F: Fn(&mut Columns<R>),
    {
        Self { declare }
    }

    /// Adds the names of the CSV columns to `line`, with a newline.
    pub fn push_csv_header<R: Copy>(&self, line: &mut Vec<u8>) -> Result<()>
    where
        F: Fn(&mut Columns<R>),
    {
        self.push(line, LineKind::CsvHeader)
    }

    /// Adds `row` to `line` as CSV, with a newline.
    pub fn push_csv_row<R: Copy>(&self, line: &mut Vec<u8>, row: R) -> Result<()>
    where
        F: Fn(&mut Columns<R>),
    {
        self.push(line, LineKind::CsvRow(row))
    }

    /// Adds `row` to `line` as a JSON object, with no newline.
    pub fn push_json_row<R: Copy>(&self, line: &mut Vec<u8>, row: R) -> Result<()>
    where
        F: Fn(&mut Columns<R>),
    {
        self.push(line, LineKind::JsonRow(row))
    }

    /// Writes the header and then a line for each of `rows`.
    pub fn write_csv<R: Copy>(
        &self,
        out: &mut dyn Write,
        rows: impl IntoIterator<Item = R>,
    ) -> Result<()>
    where
        F: Fn(&mut Columns<R>),
    {
        let mut line = Vec::new();
        self.push_csv_header(&mut line)?;
        out.write_all(&line)?;
        for row in rows {
            line.clear();
            self.push_csv_row(&mut line, row)?;
            out.write_all(&line)?;
        }
        Ok(())
    }

    /// Writes a JSON array with an object for each of `rows`.
    pub fn write_json<R: Copy>(
        &self,
        out: &mut dyn Write,
        rows: impl IntoIterator<Item = R>,
    ) -> Result<()>
    where
        F: Fn(&mut Columns<R>),
    {
        let mut line = Vec::new();
        out.write_all(b"[")?;
        for (index, row) in rows.into_iter().enumerate() {
            line.clear();
            line.extend((index > 0).then_some(b','));
            self.push_json_row(&mut line, row)?;
            out.write_all(&line)?;
        }
        Ok(out.write_all(b"]")?)
    }

    fn push<R: Copy>(&self, line: &mut Vec<u8>, kind: LineKind<R>) -> Result<()>
    where
        F: Fn(&mut Columns<R>),
    {
        let is_json = matches!(kind, LineKind::JsonRow(_));
        line.extend(is_json.then_some(b'{'));
        let mut columns = Columns {
            kind,
            line: std::mem::take(line),
            is_first: true,
            error: None,
        };
        (self.declare)(&mut columns);
        *line = columns.line;
        line.push(if is_json { b'}' } else { b'\n' });
        columns.error.map_or(Ok(()), |error| Err(error.into()))
    }
}

/// Which line of a table is being written.
#[derive(Clone, Copy)]
enum LineKind<R> {
    CsvHeader,
    CsvRow(R),
    JsonRow(R),
}

/// Takes the declarations of a [`Table`]'s columns, and writes one line from them. `R` is the type
/// of a row, which is usually a reference.
pub(super) struct Columns<R> {
    kind: LineKind<R>,
    line: Vec<u8>,
    /// Whether the line has no cell yet.
    is_first: bool,
    /// The first failure to format a cell. Keeping it here spares each declaration a `?`.
    error: Option<io::Error>,
}

impl<R: Copy> Columns<R> {
    /// Declares a column that both CSV and JSON have.
    pub fn both<C: CsvCell + Serialize>(&mut self, name: &'static str, cell: impl Fn(R) -> C) {
        self.csv(name, &cell);
        self.json(name, &cell);
    }

    /// Declares a column that only CSV has. Its name is protected as any text is, since it may come
    /// from an input.
    pub fn csv<C: CsvCell>(&mut self, name: impl Display, cell: impl Fn(R) -> C) {
        let written = match self.kind {
            LineKind::CsvHeader => name.to_string().write_csv(self.next_cell()),
            LineKind::CsvRow(row) => cell(row).write_csv(self.next_cell()),
            LineKind::JsonRow(_) => return,
        };
        self.keep_error(written);
    }

    /// Declares a column that only JSON has. Its cells may be nested. `key` is not escaped.
    pub fn json<C: Serialize>(&mut self, key: &'static str, cell: impl Fn(R) -> C) {
        self.json_if_some(key, |row| Some(cell(row)));
    }

    /// Declares a JSON column whose key is left out of the rows for which `cell` gives `None`.
    pub fn json_if_some<C: Serialize>(&mut self, key: &'static str, cell: impl Fn(R) -> Option<C>) {
        if let LineKind::JsonRow(row) = self.kind
            && let Some(value) = cell(row)
        {
            let line = self.next_cell();
            line.push(b'"');
            line.extend_from_slice(key.as_bytes());
            line.extend_from_slice(b"\":");
            let written = serde_json::to_writer(line, &value);
            self.keep_error(written.map_err(io::Error::from));
        }
    }

    /// Declares a JSON column for each field of the struct that `cells` gives, like serde's
    /// `flatten`. The struct must have at least one field.
    pub fn json_flattened<C: Serialize>(&mut self, cells: impl Fn(R) -> C) {
        if let LineKind::JsonRow(row) = self.kind {
            let line = self.next_cell();
            let opening_brace = line.len();
            let written = serde_json::to_writer(&mut *line, &cells(row)).map(|()| {
                line.pop();
                line.remove(opening_brace);
            });
            self.keep_error(written.map_err(io::Error::from));
        }
    }

    /// The line, ready for another cell: both formats put a comma between two.
    fn next_cell(&mut self) -> &mut Vec<u8> {
        if !std::mem::take(&mut self.is_first) {
            self.line.push(b',');
        }
        &mut self.line
    }

    fn keep_error(&mut self, written: io::Result<()>) {
        if let Err(error) = written {
            self.error.get_or_insert(error);
        }
    }
}

/// A value that can be a cell of a CSV table. Its type decides how it is written: text is quoted
/// and protected, numbers are not, and `None` is an empty cell.
pub(super) trait CsvCell {
    fn write_csv(&self, line: &mut Vec<u8>) -> io::Result<()>;
}

/// Text comes from inputs, so it cannot be trusted. Control characters are escaped, which also
/// keeps a row on one line, and a `'` goes before text that a spreadsheet would run as a formula.
impl CsvCell for str {
    fn write_csv(&self, line: &mut Vec<u8>) -> io::Result<()> {
        let text = escape_controls(self);
        let is_formula = text.starts_with(['=', '+', '-', '@', '\t']);
        let needs_quotes = text.bytes().any(|byte| matches!(byte, b',' | b'"'));
        line.extend(needs_quotes.then_some(b'"'));
        line.extend(is_formula.then_some(b'\''));
        if !needs_quotes {
            return line.write_all(text.as_bytes());
        }
        for part in text.split_inclusive('"') {
            line.extend_from_slice(part.as_bytes());
            line.extend(part.ends_with('"').then_some(b'"'));
        }
        line.write_all(b"\"")
    }
}

impl CsvCell for String {
    fn write_csv(&self, line: &mut Vec<u8>) -> io::Result<()> {
        self.as_str().write_csv(line)
    }
}

impl<C: CsvCell + ?Sized> CsvCell for &C {
    fn write_csv(&self, line: &mut Vec<u8>) -> io::Result<()> {
        (**self).write_csv(line)
    }
}

impl<C: CsvCell> CsvCell for Option<C> {
    fn write_csv(&self, line: &mut Vec<u8>) -> io::Result<()> {
        self.as_ref().map_or(Ok(()), |cell| cell.write_csv(line))
    }
}

/// Makes cells of types whose `Display` never needs quoting or protection.
macro_rules! plain_cells {
    ($($type:ty),*) => {$(
        impl CsvCell for $type {
            fn write_csv(&self, line: &mut Vec<u8>) -> io::Result<()> {
                write!(line, "{self}")
            }
        }
    )*};
}
plain_cells!(bool, u32, u64, usize, DecimalWeight);

/// A percentage, which CSV gives to two decimals and without a `%`.
pub(super) struct PercentCell(pub f64);

impl CsvCell for PercentCell {
    fn write_csv(&self, line: &mut Vec<u8>) -> io::Result<()> {
        write!(line, "{:.2}", self.0)
    }
}

/// An address, which is written as `0x1f`. In JSON it is a string.
pub(super) struct HexCell(pub u64);

impl CsvCell for HexCell {
    fn write_csv(&self, line: &mut Vec<u8>) -> io::Result<()> {
        write!(line, "{:#x}", self.0)
    }
}

impl Serialize for HexCell {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:#x}", self.0))
    }
}

/// `text`, unless it is empty, which is how the model stores a name that is unknown.
pub(super) fn known_text(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// `line`, unless it is 0, which is how the model stores a line number that is unknown.
pub(super) fn known_line(line: u32) -> Option<u32> {
    Some(line).filter(|&line| line > 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Unit;
    use crate::render::object;

    fn csv<R: Copy>(declare: impl Fn(&mut Columns<R>), rows: &[R]) -> String {
        let mut out = Vec::new();
        let table = Table::new(declare);
        table.write_csv(&mut out, rows.iter().copied()).unwrap();
        String::from_utf8(out).unwrap()
    }

    fn json<R: Copy>(declare: impl Fn(&mut Columns<R>), rows: &[R]) -> String {
        let mut out = Vec::new();
        let table = Table::new(declare);
        table.write_json(&mut out, rows.iter().copied()).unwrap();
        String::from_utf8(out).unwrap()
    }

    fn cell(value: impl CsvCell) -> String {
        let mut line = Vec::new();
        value.write_csv(&mut line).unwrap();
        String::from_utf8(line).unwrap()
    }

    fn lock_columns(columns: &mut Columns<(Option<u64>, &str)>) {
        columns.both("address", |(address, _)| address.map(HexCell));
        columns.json("lengths", |(_, name)| [name.len()]);
        columns.csv("share", |_| PercentCell(100.0 / 3.0));
        columns.json_if_some("known", |(_, name)| known_text(name));
        columns.both("name", |(_, name)| name);
    }

    #[test]
    fn each_format_has_its_own_columns_and_empty_cells() {
        let rows = [(Some(31), "=a,b"), (None, "")];
        assert_eq!(
            csv(lock_columns, &rows),
            "address,share,name\n0x1f,33.33,\"'=a,b\"\n,33.33,\n"
        );
        assert_eq!(
            json(lock_columns, &rows),
            concat!(
                r#"[{"address":"0x1f","lengths":[4],"known":"=a,b","name":"=a,b"},"#,
                r#"{"address":null,"lengths":[0],"name":""}]"#
            )
        );
    }

    #[test]
    fn a_table_without_rows_keeps_its_header() {
        assert_eq!(csv(lock_columns, &[]), "address,share,name\n");
        assert_eq!(json(lock_columns, &[]), "[]");
    }

    #[test]
    fn only_commas_and_quotes_need_quoting() {
        assert_eq!(cell("a b;c'd"), "a b;c'd");
        assert_eq!(cell("f(a, b)"), r#""f(a, b)""#);
        assert_eq!(cell(r#""a""b""#), r#""""a""""b""""#);
    }

    #[test]
    fn text_like_a_formula_is_protected_but_a_negative_number_is_not() {
        for text in ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1"] {
            assert_eq!(cell(text), format!("'{text}"));
        }
        assert_eq!(cell("a=1"), "a=1");
        assert_eq!(cell(Unit::BYTES.amount(-1)), "-1");
        let header = csv::<u32>(|columns| columns.csv("=a,b", |row| row), &[]);
        assert_eq!(header, "\"'=a,b\"\n");
    }

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(cell("a\r\nb\x1b[0m\u{202e}"), r"a\r\nb\x1b[0m\u{202e}");
        assert_eq!(cell("a\tb é"), "a\tb é");
    }

    #[test]
    fn flattened_fields_join_the_row() {
        let declare = |columns: &mut Columns<u32>| {
            columns.json_flattened(|row| object! { a: row, b: [row] });
            columns.json_flattened(|row| object! { c: row });
        };
        assert_eq!(json(declare, &[1]), r#"[{"a":1,"b":[1],"c":1}]"#);
    }

    #[test]
    fn a_cell_that_cannot_be_serialised_is_an_error() {
        // The keys of a JSON object cannot be arrays.
        let table = Table::new(|columns: &mut Columns<u32>| {
            columns.json("map", |row| std::collections::BTreeMap::from([([row], 0)]));
            columns.json("fine", |row| row);
        });
        assert!(table.write_json(&mut Vec::new(), [1]).is_err());
    }

    /// Splits a line into cells by the rules of RFC 4180.
    fn parse_csv_line(line: &str) -> Vec<String> {
        let mut cells = vec![String::new()];
        let mut is_quoted = false;
        let mut letters = line.chars().peekable();
        while let Some(letter) = letters.next() {
            match letter {
                '"' if !is_quoted || letters.next_if_eq(&'"').is_none() => is_quoted = !is_quoted,
                ',' if !is_quoted => cells.push(String::new()),
                _ => cells.last_mut().unwrap().push(letter),
            }
        }
        cells
    }

    #[test]
    fn every_short_text_reads_back_as_one_harmless_cell() {
        const LETTERS: [&str; 8] = ["", "a", ",", "\"", "=", "\n", "\t", "é"];
        for number in 0..LETTERS.len().pow(4) {
            let text = [0, 3, 6, 9].map(|bit| LETTERS[number >> bit & 7]).concat();
            let line = format!("{0},{0}", cell(&text));
            let guard = if text.starts_with(['=', '\t']) {
                "'"
            } else {
                ""
            };
            let expected = format!("{guard}{}", text.replace('\n', "\\n"));
            assert_eq!(parse_csv_line(&line), [expected.as_str(); 2], "{text:?}");
        }
    }
}
