//! Reads back what appending needs from an earlier export: its checkpoints, and sometimes its rows.

use std::fs::File;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::rc::Rc;

use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};

use super::{CHECKPOINTS_KEY, VERSION, VERSION_KEY};
use crate::analysis::WeightSum;
use crate::diagnostics::{Error, Result};
use crate::model::Map;
use crate::reports::fleet::{Checkpoint, RowKey, StoredRow};

/// The checkpoints in a file of events. It fails if a later run cannot go on from that file.
pub fn checkpoints(path: &Path) -> Result<Vec<Checkpoint>> {
    let reader = with_reader(path, Ok)?;
    let pairs = reader.metadata().file_metadata().key_value_metadata();
    let value = |key| pairs?.iter().find(|pair| pair.key == key)?.value.as_deref();
    let problem = match (value(VERSION_KEY).unwrap_or("1"), value(CHECKPOINTS_KEY)) {
        (VERSION, Some(json)) => {
            return serde_json::from_str(json).map_err(|error| {
                let damaged = Error::input("its checkpoints are damaged").caused_by(error);
                damaged.within(&path.display().to_string())
            });
        }
        (VERSION, None) => "it is an export of filtered events, of a level or of another format \
                            than perf.data, so nothing can be added to it"
            .to_owned(),
        (version, _) => {
            format!("its layout has version {version}, and only {VERSION} can be added to")
        }
    };
    let error = Error::input(problem).with_hint("append to another folder");
    Err(error.within(&path.display().to_string()))
}

/// Passes the rows of one recording in `events` to `take`. `folded` is the file of their stacks.
pub fn rows(
    events: &Path,
    folded: &Path,
    recording_id: i64,
    take: &mut dyn FnMut(StoredRow),
) -> Result<()> {
    let mut stacks: Map<i64, Rc<str>> = Map::default();
    each_group(folded, |group| {
        let texts = column::<ByteArrayType>(group, "stack")?;
        let ids = column::<Int64Type>(group, "stack_id")?;
        stacks.extend(
            ids.into_iter()
                .zip(texts.iter().map(|one| text(one).into())),
        );
        Ok(())
    })?;
    each_group(events, |group| {
        let numbers = |name| column::<Int64Type>(group, name);
        let texts = |name| column::<ByteArrayType>(group, name);
        let (recordings, times) = (numbers("recording_id")?, numbers("time_ns")?);
        let (thread_ids, stack_ids) = (numbers("thread_id")?, numbers("stack_id")?);
        let (hits, weights) = (numbers("hits")?, numbers("weight")?);
        let (names, thread_names) = (texts("event")?, texts("thread_name")?);
        let are_spans = column::<BoolType>(group, "is_span")?;
        for row in (0..recordings.len()).filter(|&row| recordings[row] == recording_id) {
            take(StoredRow {
                key: RowKey {
                    event: text(&names[row]),
                    thread_id: thread_ids[row] as u64,
                    thread_name: text(&thread_names[row]),
                    stack_id: stack_ids[row],
                    stack: stacks.get(&stack_ids[row]).cloned().unwrap_or_default(),
                },
                time: times[row] as u64,
                is_span: are_spans[row],
                sum: WeightSum {
                    weight: weights[row] as u64,
                    hits: hits[row] as u64,
                },
            });
        }
        Ok(())
    })
}

/// Opens a file and runs `read` on it. The library asserts some of what it finds in a file, so a
/// panic is caught, unprinted, and reported as damage.
fn with_reader<T>(
    path: &Path,
    read: impl FnOnce(SerializedFileReader<File>) -> ParquetResult<T>,
) -> Result<T> {
    let file = File::open(path).map_err(|error| Error::unreadable(path, error))?;
    let print_panic = panic::take_hook();
    panic::set_hook(Box::new(|_| {}));
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| read(SerializedFileReader::new(file)?)));
    panic::set_hook(print_panic);
    outcome
        .map_err(|_| Error::unreadable(path, "it is damaged"))?
        .map_err(|error| Error::unreadable(path, error))
}

fn each_group(
    path: &Path,
    mut read: impl FnMut(&dyn RowGroupReader) -> ParquetResult<()>,
) -> Result<()> {
    with_reader(path, |reader| {
        (0..reader.num_row_groups()).try_for_each(|index| read(&*reader.get_row_group(index)?))
    })
}

/// One value for each row of the group. A null becomes the type's default.
fn column<T: DataType>(group: &dyn RowGroupReader, name: &str) -> ParquetResult<Vec<T::T>> {
    let damaged = || ParquetError::General(format!("the column {name} is missing or damaged"));
    let chunks = group.metadata().columns();
    let index = (chunks.iter())
        .position(|chunk| chunk.column_descr().name() == name)
        .ok_or_else(damaged)?;
    let mut reader = T::get_column_reader(group.get_column_reader(index)?).ok_or_else(damaged)?;
    let (mut levels, mut values) = (Vec::new(), Vec::new());
    let (rows, ..) = reader.read_records(usize::MAX, Some(&mut levels), None, &mut values)?;
    if rows as i64 != group.metadata().num_rows() {
        return Err(damaged());
    }
    // A column that cannot be null has no levels.
    levels.resize(rows, 1);
    let mut values = values.into_iter();
    let cell = |level| if level > 0 { values.next() } else { None };
    let cells = levels.into_iter().map(cell);
    Ok(cells.map(Option::unwrap_or_default).collect())
}

fn text(cell: &ByteArray) -> String {
    cell.as_utf8().unwrap_or_default().to_owned()
}
