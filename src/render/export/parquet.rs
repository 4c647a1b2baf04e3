//! Writes a profile as three Parquet tables, for SQL. An event refers to its stack by `stack_id`,
//! and the stacks table has a row for each frame of each stack, which refers to it by `frame_id`.

use std::fs::File;
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, Int64Type};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use crate::diagnostics::{Error, Result};
use crate::model::{Map, NO_CPU};
use crate::profile::{Profile, ProfileStackId};
use crate::reports::call_graph::exported_frames;

/// The names of the tables, in the order of the files that [`write`] takes.
pub const TABLES: [&str; 3] = ["events", "stacks", "frames"];
const ROWS_PER_GROUP: usize = 1 << 20;

/// A column, as a function from a row's index to its value. `None` and empty text are written as
/// null.
enum ParquetColumn<'a> {
    Number(&'a dyn Fn(usize) -> Option<u64>),
    Text(&'a dyn Fn(usize) -> &'a str),
    Flag(&'a dyn Fn(usize) -> bool),
}
use ParquetColumn::{Flag, Number, Text};

/// Writes the [`TABLES`] to `files`.
pub fn write(files: [&File; 3], profile: &Profile) -> Result<()> {
    let tables = &profile.tables;
    let samples = profile.nonzero_samples();
    let sample = |row: usize| profile.sample(samples[row]);
    let thread = |row| tables[sample(row).thread];
    let events = [
        (
            "time_ns",
            Number(&|row| {
                profile
                    .extent
                    .filter(|_| !profile.weight().is_heap())
                    .map(|_| sample(row).time)
            }),
        ),
        ("event", Text(&|row| &tables.strings[sample(row).name])),
        ("pid", Number(&|row| thread(row).pid.map(u64::from))),
        (
            "thread_id",
            Number(&|row| Some(thread(row).id).filter(|&id| id != 0)),
        ),
        (
            "thread_name",
            Text(&|row| &tables.strings[thread(row).name]),
        ),
        (
            "cpu",
            Number(&|row| {
                Some(sample(row).cpu)
                    .filter(|&cpu| cpu != NO_CPU)
                    .map(u64::from)
            }),
        ),
        ("stack_id", Number(&|row| Some(sample(row).stack.0.into()))),
        ("hits", Number(&|row| Some(sample(row).hits))),
        ("weight", Number(&|row| Some(sample(row).weight))),
    ];
    let mut stack_rows = Vec::new();
    for stack in 0..tables.stacks.len() as u32 {
        let entries = (0u32..).zip(tables.stacks.frames(ProfileStackId(stack)));
        stack_rows.extend(entries.map(|(depth, entry)| [stack, depth, entry.0]));
    }
    let exported_frames = exported_frames(profile);
    let stacks = [
        ("stack_id", Number(&|row| Some(stack_rows[row][0].into()))),
        ("depth", Number(&|row| Some(stack_rows[row][1].into()))),
        ("frame_id", Number(&|row| Some(stack_rows[row][2].into()))),
    ];
    let frames = [
        ("frame_id", Number(&|row| Some(row as u64))),
        ("name", Text(&|row| exported_frames[row].name)),
        ("file", Text(&|row| exported_frames[row].file)),
        (
            "line",
            Number(&|row| Some(exported_frames[row].line.into()).filter(|&line| line > 0)),
        ),
        ("module", Text(&|row| exported_frames[row].module_path())),
        ("address", Number(&|row| Some(exported_frames[row].address))),
        ("inlined", Flag(&|row| exported_frames[row].is_inlined)),
    ];
    let contents = [
        (&events[..], samples.len()),
        (&stacks, stack_rows.len()),
        (&frames, exported_frames.len()),
    ];
    let written = files
        .into_iter()
        .zip(contents)
        .try_for_each(|(file, (columns, rows))| write_table(file, profile, columns, rows));
    written.map_err(|error| Error::output(std::io::Error::other(error)))
}

fn write_table(
    file: &File,
    profile: &Profile,
    columns: &[(&str, ParquetColumn<'_>)],
    rows: usize,
) -> parquet::errors::Result<()> {
    let field = |(name, column): &(&str, ParquetColumn<'_>)| match column {
        Number(_) if *name == "address" => format!("optional int64 {name} (INTEGER(64, false));"),
        Number(_) => format!("optional int64 {name};"),
        Text(_) => format!("optional binary {name} (STRING);"),
        Flag(_) => format!("required boolean {name};"),
    };
    let schema = parquet::schema::parser::parse_message_type(&format!(
        "message table {{ {} }}",
        columns.iter().map(field).collect::<String>()
    ))?;
    let metadata = [
        ("weight", profile.weight().to_string()),
        ("unit", profile.unit().name().to_owned()),
    ]
    .map(|(key, value)| KeyValue::new(key.to_owned(), value));
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_key_value_metadata(Some(metadata.into()));
    let mut writer =
        SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties.build()))?;
    // Rows that have the same text share one copy of it.
    let mut texts: Map<&str, ByteArray> = Map::default();
    for range in (0..rows)
        .step_by(ROWS_PER_GROUP)
        .map(|start| start..rows.min(start + ROWS_PER_GROUP))
    {
        let mut group = writer.next_row_group()?;
        for (_, column) in columns {
            let (Some(mut chunk), rows) = (group.next_column()?, range.clone()) else {
                break;
            };
            match column {
                Number(value) => {
                    let (values, levels) = with_definition_levels(
                        rows.map(|row| value(row).map(|number| number as i64)),
                    );
                    chunk
                        .typed::<Int64Type>()
                        .write_batch(&values, Some(&levels), None)?
                }
                Text(value) => {
                    let mut shared =
                        |text| texts.entry(text).or_insert_with(|| text.into()).clone();
                    let (values, levels) = with_definition_levels(
                        rows.map(value)
                            .map(|text| (!text.is_empty()).then(|| shared(text))),
                    );
                    chunk
                        .typed::<ByteArrayType>()
                        .write_batch(&values, Some(&levels), None)?
                }
                Flag(value) => chunk.typed::<BoolType>().write_batch(
                    &rows.map(value).collect::<Vec<_>>(),
                    None,
                    None,
                )?,
            };
            chunk.close()?;
        }
        group.close()?;
    }
    writer.close().map(drop)
}

/// Splits a nullable column as Parquet stores it: the values that are not null, and for each row a
/// definition level, which is 1 if it has a value.
fn with_definition_levels<T>(cells: impl Iterator<Item = Option<T>>) -> (Vec<T>, Vec<i16>) {
    let mut levels = Vec::new();
    let mut values = Vec::new();
    for cell in cells {
        levels.push(cell.is_some().into());
        values.extend(cell);
    }
    (values, levels)
}
