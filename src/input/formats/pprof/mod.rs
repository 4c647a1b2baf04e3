//! pprof's protobuf. Each column of values is a kind of event, and labels are its fields.

mod file;
mod sample_labels;
mod stacks;
mod tables;

use file::{Field, File};
pub use sample_labels::SampleLabels;
use stacks::Stacks;
use tables::Tables;

use crate::diagnostics::{Error, ReadingNotice, Result};
use crate::input::shared::expansion;
use crate::input::{Format, ReadContext};
use crate::model::pprof::Sample;
use crate::model::{Conventions, Event, EventKind, HeapTotals, Meaning, limits};

pub const FORMAT: Format = Format {
    name: "pprof",
    recognise,
    read,
    conventions: &Conventions::COLUMNS,
};

/// The format has no magic number, so the first fields must be well formed, and the bytes must not be text.
fn recognise(head: &[u8]) -> bool {
    let mut rest = head;
    let mut fields = 0;
    while let Some(field) = Field::at(rest).filter(|field| field.number <= 15 && fields < 8) {
        rest = field.split(rest).unwrap_or_default().1;
        fields += 1;
    }
    (fields == 8 || (fields > 1 && rest.len() < 2)) && head.iter().take(256).any(|&byte| byte < 9)
}

fn check_values(sample: &Sample, columns: usize) -> Result<()> {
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
    let file = File::parse(&bytes)?;
    let tables = Tables::new(&file);
    let mut columns = tables.columns(catalog)?;
    let mut stacks = Stacks::new(&file, &tables, catalog)?;
    let names = tables.names()?;
    let heap = [
        "alloc_objects",
        "alloc_space",
        "inuse_objects",
        "inuse_space",
    ]
    .map(|wanted| names.iter().position(|&(name, _)| name == wanted));
    let heap_kind =
        (heap[1].or(heap[3]).is_some()).then(|| catalog.declare(EventKind::side_band("heap")));
    // A report on the heap keeps a row for each sample, where others keep one for each stack.
    if heap_kind.is_some() && sink.needs().heap {
        limits::check_heap_records(file.samples.count)?;
    }
    catalog.has_frees = heap[3].is_some();
    tables.describe_run(catalog)?;
    let mut sample = Sample::default();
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
        limits::check_count(label_count, limits::PPROF_LABELS, "labels")?;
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
            let growth = |index: usize| values[index].try_into().unwrap_or(0);
            let [allocations, bytes, live_blocks, live_bytes] =
                heap.map(|index| index.map_or(0, growth));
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
