//! Writes one Parquet table, from a function for each column.

use std::borrow::Cow;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::column::writer::ColumnWriterImpl;
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

const ROWS_PER_GROUP: usize = 1 << 20;
/// A folded stack can take kilobytes, so only this many values are in memory at once.
const ROWS_PER_BATCH: usize = 1 << 12;

/// A column, as a function from a row's index to its value. `None` and empty text are written as
/// null.
pub enum Column<'a> {
    Number(&'a dyn Fn(usize) -> Option<i64>),
    Unsigned(&'a dyn Fn(usize) -> Option<u64>),
    /// From nanoseconds since 1970. It is stored in microseconds, since Spark reads nothing finer.
    Timestamp(&'a dyn Fn(usize) -> Option<u64>),
    Text(&'a dyn Fn(usize) -> Cow<'a, str>),
    Flag(&'a dyn Fn(usize) -> bool),
}
use Column::{Flag, Number, Text, Timestamp, Unsigned};

pub fn write_table(
    file: &File,
    metadata: &[KeyValue],
    columns: &[(&str, Column<'_>)],
    rows: usize,
) -> Result<()> {
    let field = |(name, column): &(&str, Column<'_>)| match column {
        Number(_) => format!("optional int64 {name};"),
        Unsigned(_) => format!("optional int64 {name} (INTEGER(64, false));"),
        Timestamp(_) => format!("optional int64 {name} (TIMESTAMP(MICROS, true));"),
        Text(_) => format!("optional binary {name} (STRING);"),
        Flag(_) => format!("required boolean {name};"),
    };
    let schema = parquet::schema::parser::parse_message_type(&format!(
        "message table {{ {} }}",
        columns.iter().map(field).collect::<String>()
    ))?;
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_key_value_metadata(Some(metadata.into()));
    let mut writer =
        SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties.build()))?;
    for range in pieces(0..rows, ROWS_PER_GROUP) {
        let mut group = writer.next_row_group()?;
        for (_, column) in columns {
            let Some(mut chunk) = group.next_column()? else {
                break;
            };
            for rows in pieces(range.clone(), ROWS_PER_BATCH) {
                match column {
                    Number(value) => write_nullable::<Int64Type>(chunk.typed(), rows.map(value))?,
                    Unsigned(value) => write_nullable::<Int64Type>(
                        chunk.typed(),
                        rows.map(|row| Some(value(row)? as i64)),
                    )?,
                    Timestamp(value) => write_nullable::<Int64Type>(
                        chunk.typed(),
                        rows.map(|row| Some((value(row)? / 1000) as i64)),
                    )?,
                    Text(value) => {
                        write_nullable::<ByteArrayType>(chunk.typed(), texts(rows.map(value)))?
                    }
                    Flag(value) => {
                        let values = Vec::from_iter(rows.map(value));
                        chunk.typed::<BoolType>().write_batch(&values, None, None)?
                    }
                };
            }
            chunk.close()?;
        }
        group.close()?;
    }
    writer.close().map(drop)
}

fn pieces(range: Range<usize>, length: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range
        .step_by(length)
        .map(move |start| start..end.min(start + length))
}

/// Most rows have the same text as the one before, and share its copy.
fn texts<'a>(cells: impl Iterator<Item = Cow<'a, str>>) -> impl Iterator<Item = Option<ByteArray>> {
    let mut last = ByteArray::from("");
    cells.map(move |text| {
        if last.data() != text.as_bytes() {
            last = ByteArray::from(&*text);
        }
        (!text.is_empty()).then(|| last.clone())
    })
}

/// Parquet stores the values that are not null, and for each row a definition level, which is 1 if
/// it has a value.
fn write_nullable<T: DataType>(
    writer: &mut ColumnWriterImpl<'_, T>,
    cells: impl Iterator<Item = Option<T::T>>,
) -> Result<usize> {
    let mut levels = Vec::new();
    let mut values = Vec::new();
    for cell in cells {
        levels.push(cell.is_some().into());
        values.extend(cell);
    }
    writer.write_batch(&values, Some(&levels), None)
}
