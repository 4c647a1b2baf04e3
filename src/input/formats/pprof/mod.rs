//! Reads pprof's protobuf, `profile.proto`.
//!
//! A profile names its columns of values, such as `samples` and `cpu`. Each sample has one value
//! for each column, a list of location ids, and labels. A location is an address with the functions
//! and lines at it, and all text is an index into a table of strings. Each column becomes a kind of
//! event, and labels become the fields of events.
//!
//! `file` finds the tables without decoding them. `tables` interprets strings, columns and labels,
//! with `sample_labels`, and `stacks` turns locations into stacks. This file sends the samples.

mod file;
mod sample_labels;
mod stacks;
mod tables;

use file::{FieldHeader, PprofFile};
pub use sample_labels::SampleLabels;
use stacks::PprofStacks;
use tables::PprofTables;

use crate::diagnostics::{Error, ReadingNotice, Result};
use crate::input::shared::expansion;
use crate::input::{InputFormat, ReadContext};
use crate::model::pprof::PprofSample;
use crate::model::{Conventions, Event, EventKind, HeapTotals, Meaning, limits};

pub const FORMAT: InputFormat = InputFormat {
    name: "pprof",
    recognise,
    read,
    conventions: &Conventions::COLUMNS,
};

/// The format has no magic number, so the first fields must be well formed, and the bytes must not
/// be text.
fn recognise(head: &[u8]) -> bool {
    let mut rest = head;
    let mut fields = 0;
    while let Some(field) = FieldHeader::at(rest).filter(|field| field.number <= 15 && fields < 8) {
        rest = field.split(rest).unwrap_or_default().1;
        fields += 1;
    }
    (fields == 8 || (fields > 1 && rest.len() < 2)) && head.iter().take(256).any(|&byte| byte < 9)
}

/// Fails unless the sample has one value for each column.
fn check_values(sample: &PprofSample, columns: usize) -> Result<()> {
    if sample.value.len() != columns {
        return Err(Error::input(format!(
            "it has {} values, but there are {columns} columns",
            sample.value.len()
        )));
    }
    Ok(())
}

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let bytes = source.whole()?;
    let size = bytes.len() as u64;
    let file = PprofFile::parse(&bytes)?;
    let tables = PprofTables::new(&file);
    let mut columns = tables.declare_columns(catalog)?;
    let mut stacks = PprofStacks::new(&file, &tables, catalog)?;
    let names = tables.column_names()?;
    let heap_columns = [
        "alloc_objects",
        "alloc_space",
        "inuse_objects",
        "inuse_space",
    ]
    .map(|wanted| names.iter().position(|&(name, _)| name == wanted));
    let heap_kind = (heap_columns[1].or(heap_columns[3]).is_some())
        .then(|| catalog.declare_kind(EventKind::side_band("heap")));
    // A report on the heap keeps a row for each sample, whereas others keep one for each stack.
    if heap_kind.is_some() && sink.needs().heap {
        limits::check_heap_records(file.samples.count)?;
    }
    catalog.has_frees = heap_columns[3].is_some();
    tables.describe_run(catalog)?;
    let mut sample = PprofSample::default();
    let mut labels = SampleLabels::default();
    let mut label_count = 0;
    let mut label_bytes = 0;
    for entry in file.samples.entries() {
        let in_sample =
            |error: Error| error.within(&format!("the sample at offset {}", entry.offset));
        entry.decode_into(&mut sample)?;
        check_values(&sample, names.len()).map_err(in_sample)?;
        let stack = stacks
            .get(catalog, &sample.location_id)
            .map_err(in_sample)?;
        tables
            .labels(catalog, &sample, &mut labels)
            .map_err(in_sample)?;
        let thread = catalog.thread(labels.thread);
        label_count += sample.label.len();
        label_bytes += labels.payload.len() as u64;
        limits::check_count(label_count, limits::MAX_PPROF_LABELS, "labels")?;
        expansion::check_frames(catalog, size)?;
        expansion::check_text("samples' labels", label_bytes, size)?;
        let values = &sample.value;
        let event = |kind| Event {
            thread,
            payload: &labels.payload,
            ..Event::new(kind, stack)
        };
        for column in columns
            .iter_mut()
            .filter(|column| values[column.index] != 0)
        {
            let kind = column.kind_of(catalog, values[column.index]);
            let count = column
                .counted_by
                .map_or(1, |index| values[index].unsigned_abs());
            let period = values[column.index]
                .unsigned_abs()
                .saturating_mul(column.scale);
            sink.event(
                catalog,
                &Event {
                    count,
                    period,
                    ..event(kind)
                },
            )?;
        }
        if let Some(kind) = heap_kind {
            // A difference of profiles has negative values, which the heap's totals leave out.
            let growth = |index: usize| values[index].try_into().unwrap_or(0);
            let [allocations, bytes, live_blocks, live_bytes] =
                heap_columns.map(|index| index.map_or(0, growth));
            let totals = HeapTotals {
                allocations,
                bytes,
                live_blocks,
                live_bytes,
                ..HeapTotals::default()
            };
            sink.event(
                catalog,
                &Event {
                    meaning: Meaning::Heap(&totals),
                    ..event(kind)
                },
            )?;
        }
    }
    let signed = columns.iter().filter(|column| column.decrease.is_some());
    let signed: Vec<_> = signed
        .map(|column| catalog[column.kind].name.clone())
        .collect();
    if !signed.is_empty() {
        catalog.warn(ReadingNotice::NegativeValues { columns: signed });
    }
    expansion::check(catalog, size)
}
