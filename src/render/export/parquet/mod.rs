//! Writes a profile as Parquet tables, for SQL. An event refers to its stack by `stack_id`. The
//! stacks table has a row for each frame of each stack, which refers to it by `frame_id`. The
//! folded table has each stack as one text, since no two engines join strings in order with the
//! same SQL.
//!
//! docs/fleets.md describes the layout, which stored exports and users' queries depend on.

mod columns;
pub(crate) mod stored;

use std::borrow::Cow;
use std::fs::File;

use columns::Column::{Flag, Number, Text, Timestamp, Unsigned};
use columns::write_table;
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::KeyValue;

use crate::diagnostics::{Error, Result};
use crate::model::{Module, NO_CPU, base_name};
use crate::profile::{Profile, ProfileStackId, SampleRow};
use crate::reports::fleet::{ContentIds, InputRows, programs, stable_address};

/// The version of the layout. Version 1 did not state its version, and had ids of its own in each
/// folder.
const VERSION: &str = "2";
const VERSION_KEY: &str = "version";
const CHECKPOINTS_KEY: &str = "checkpoints";

/// The names of the tables, in the order of the files that [`write`] takes. Each refers only to
/// those before it.
pub const TABLES: [&str; 4] = ["frames", "stacks", "folded", "events"];

/// Writes the [`TABLES`] to `files`, with the frames and stacks that the rows of `inputs` need.
pub fn write(
    files: [&File; 4],
    profile: &Profile,
    ids: &ContentIds<'_>,
    inputs: &[InputRows<'_>],
) -> Result<()> {
    let pair = |key: &str, value: &str| KeyValue::new(key.to_owned(), value.to_owned());
    let mut metadata = vec![
        pair(VERSION_KEY, VERSION),
        pair("weight", profile.weight().name()),
        pair("unit", profile.unit().name()),
    ];
    let stacks = used_stacks(profile, ids, inputs);
    let [frames_file, stacks_file, folded_file, events_file] = files;
    let failed = |error| Error::output(std::io::Error::other(error));
    write_frames(frames_file, &metadata, profile, ids, &stacks).map_err(failed)?;
    let mut stacks = stacks;
    stacks.dedup_by_key(|stack| ids.stack_id(*stack));
    write_stacks(stacks_file, &metadata, profile, ids, &stacks).map_err(failed)?;
    let folded = [
        ("stack_id", Number(&|row| Some(ids.stack_id(stacks[row])))),
        ("stack", Text(&|row| ids.folded(stacks[row]).into())),
    ];
    write_table(folded_file, &metadata, &folded, stacks.len()).map_err(failed)?;
    let checkpoints: Option<Vec<_>> = inputs.iter().map(|input| input.checkpoint).collect();
    if let Some(checkpoints) = checkpoints {
        let json = serde_json::to_string(&checkpoints).map_err(std::io::Error::other)?;
        metadata.push(pair(CHECKPOINTS_KEY, &json));
    }
    write_events(events_file, &metadata, profile, ids, inputs).map_err(failed)
}

/// The stacks of the rows, sorted by id. Those that differ only in what ids leave out are
/// neighbours.
fn used_stacks(
    profile: &Profile,
    ids: &ContentIds<'_>,
    inputs: &[InputRows<'_>],
) -> Vec<ProfileStackId> {
    let mut is_used = vec![false; profile.tables.stacks.len()];
    for row in inputs.iter().flat_map(|input| input.rows) {
        is_used[row.stack.index()] = true;
    }
    let all = (0..is_used.len() as u32).map(ProfileStackId);
    let mut stacks = Vec::from_iter(all.filter(|stack| is_used[stack.index()]));
    stacks.sort_by_key(|&stack| ids.stack_id(stack));
    stacks
}

fn write_events(
    file: &File,
    metadata: &[KeyValue],
    profile: &Profile,
    ids: &ContentIds<'_>,
    inputs: &[InputRows<'_>],
) -> ParquetResult<()> {
    let tables = &profile.tables;
    let mut rows: Vec<(&InputRows<'_>, &SampleRow)> = Vec::new();
    for input in inputs {
        rows.extend(input.rows.iter().map(|row| (input, row)));
    }
    let origin = |row: usize| rows[row].0;
    let sample = |row: usize| rows[row].1;
    let thread = |row| tables[sample(row).thread];
    let text = |id| Cow::from(&tables.strings[id]);
    let programs = programs(profile, ids, inputs);
    let program = |row: usize| programs[row].map_or("", |module| base_name(module.file_path()));
    let time_ns = |row| (origin(row).input.has_times).then_some(sample(row).time as i64);
    let thread_id = |row| Some(thread(row).id as i64).filter(|&id| id != 0);
    let cpu = |row| (sample(row).cpu != NO_CPU).then_some(sample(row).cpu.into());
    let stack_id = |row| Some(ids.stack_id(sample(row).stack));
    let time = |row| origin(row).input.wall_time(sample(row));
    let recording_id = |row| Some(origin(row).checkpoint?.recording_id);
    let unit = profile.unit();
    let columns = [
        ("time_ns", Number(&time_ns)),
        ("event", Text(&|row| text(sample(row).name))),
        ("pid", Number(&|row| thread(row).pid.map(i64::from))),
        ("thread_id", Number(&thread_id)),
        ("thread_name", Text(&|row| text(thread(row).name))),
        ("cpu", Number(&cpu)),
        ("stack_id", Number(&stack_id)),
        ("hits", Number(&|row| Some(sample(row).hits as i64))),
        ("weight", Number(&|row| Some(sample(row).weight as i64))),
        ("weight_name", Text(&|_| profile.weight().name().into())),
        ("unit", Text(&|_| unit.name().into())),
        ("decimals", Number(&|_| Some(unit.decimals().into()))),
        ("is_span", Flag(&|row| sample(row).is_span)),
        ("time", Timestamp(&time)),
        ("host", Text(&|row| origin(row).host.into())),
        ("program", Text(&|row| program(row).into())),
        ("build_id", Text(&|row| build_id(programs[row]))),
        ("recording_id", Number(&recording_id)),
    ];
    write_table(file, metadata, &columns, rows.len())
}

fn write_stacks(
    file: &File,
    metadata: &[KeyValue],
    profile: &Profile,
    ids: &ContentIds<'_>,
    stacks: &[ProfileStackId],
) -> ParquetResult<()> {
    let mut rows = Vec::new();
    for &stack in stacks {
        let entries = (0u32..).zip(profile.tables.stacks.frames(stack));
        rows.extend(entries.map(|(depth, entry)| (stack, depth, entry)));
    }
    let frame_id = |row: usize| Some(ids.frame_ids[rows[row].2.index()]);
    let columns = [
        ("stack_id", Number(&|row| Some(ids.stack_id(rows[row].0)))),
        ("depth", Number(&|row| Some(rows[row].1.into()))),
        ("frame_id", Number(&frame_id)),
    ];
    write_table(file, metadata, &columns, rows.len())
}

fn write_frames(
    file: &File,
    metadata: &[KeyValue],
    profile: &Profile,
    ids: &ContentIds<'_>,
    stacks: &[ProfileStackId],
) -> ParquetResult<()> {
    let mut is_used = vec![false; ids.frames.len()];
    for &stack in stacks {
        for entry in profile.tables.stacks.frames(stack) {
            is_used[entry.index()] = true;
        }
    }
    let all = ids.frame_ids.iter().zip(&ids.frames).zip(is_used);
    let mut rows = Vec::from_iter(all.filter_map(|(row, is_used)| is_used.then_some(row)));
    // An id has one row, whose paths must not depend on the order of the inputs.
    rows.sort_by_key(|&(id, frame)| (id, frame.module_path(), frame.file));
    rows.dedup_by_key(|(id, _)| **id);
    let frame = |row: usize| rows[row].1;
    let line = |row| Some(frame(row).line.into()).filter(|&line| line > 0);
    let columns = [
        ("frame_id", Number(&|row| Some(*rows[row].0))),
        ("name", Text(&|row| frame(row).name.into())),
        ("file", Text(&|row| frame(row).file.into())),
        ("line", Number(&line)),
        ("module", Text(&|row| frame(row).module_path().into())),
        ("address", Unsigned(&|row| stable_address(frame(row)))),
        ("inlined", Flag(&|row| frame(row).is_inlined)),
        ("build_id", Text(&|row| build_id(frame(row).module))),
    ];
    write_table(file, metadata, &columns, rows.len())
}

/// A module's build id in hexadecimal, or nothing.
fn build_id(module: Option<&Module>) -> Cow<'static, str> {
    let bytes = module.iter().flat_map(|module| &module.build_id);
    let digits = bytes.flat_map(|byte| [byte >> 4, byte & 15]);
    digits
        .filter_map(|digit| char::from_digit(digit.into(), 16))
        .collect()
}
