//! pprof's protobuf. Each column of values is a kind of event, and labels are its fields.

mod stacks;
mod tables;

use prost::Message;
use prost::encoding::decode_varint;

use super::{Format, Reading, expansion};
use crate::model::pprof::{Profile, Sample};
use crate::model::{Conventions, Error, Event, HeapTotals, Kind, Meaning, ReadingNotice, Result};
use stacks::Stacks;
use tables::Tables;

pub const FORMAT: Format = Format { name: "pprof", recognise, read, conventions: &Conventions::COLUMNS };

const SAMPLE_FIELD: u64 = 2;

/// The start of a top-level field.
struct Field {
    number: u64,
    header_bytes: usize,
    content_bytes: u64,
}

impl Field {
    fn at(bytes: &[u8]) -> Option<Self> {
        let mut rest = bytes;
        let key = decode_varint(&mut rest).ok()?;
        let value = decode_varint(&mut rest).ok()?;
        let number = key >> 3;
        let content_bytes = match (number, key & 7) {
            (1..=6 | 11 | 13 | 16..=63, 2) => value,
            (7..=10 | 12..=63, 0) => 0,
            _ => return None,
        };
        Some(Self { number, header_bytes: bytes.len() - rest.len(), content_bytes })
    }

    /// What follows it in `bytes`, which it starts. `None` if they end inside it.
    fn after<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        bytes[self.header_bytes..].get(usize::try_from(self.content_bytes).ok()?..)
    }
}

/// The format has no magic number, so the first fields must be well formed, and the bytes must not be text.
fn recognise(head: &[u8]) -> bool {
    let mut rest = head;
    let mut fields = 0;
    while let Some(field) = Field::at(rest).filter(|field| field.number <= 15 && fields < 8) {
        rest = field.after(rest).unwrap_or_default();
        fields += 1;
    }
    (fields == 8 || (fields > 1 && rest.len() < 2)) && head.iter().take(256).any(|&byte| byte < 9)
}

/// All but the samples, and where each of those is, so that only one is decoded at a time.
fn split(bytes: &[u8]) -> Result<(Profile, Vec<std::ops::Range<usize>>)> {
    let mut profile = Profile::default();
    let mut samples = Vec::new();
    let mut at = 0;
    while at < bytes.len() {
        let cause = if bytes.len() - at < 3 { "truncated" } else { "malformed" };
        let field = Field::at(&bytes[at..]).ok_or_else(|| Error::input(format!("{cause} protobuf at offset {at}")))?;
        let rest = field.after(&bytes[at..]);
        let rest = rest.ok_or_else(|| Error::input(format!("truncated inside the protobuf field at offset {at}")))?;
        let end = bytes.len() - rest.len();
        if field.number == SAMPLE_FIELD {
            samples.push(at + field.header_bytes..end);
        } else {
            profile
                .merge(&bytes[at..end])
                .map_err(|error| Error::input(format!("malformed protobuf at offset {at}: {error}")))?;
        }
        at = end;
    }
    Ok((profile, samples))
}

fn decode_sample(bytes: &[u8], columns: usize) -> Result<Sample> {
    let sample = Sample::decode(bytes).map_err(|error| Error::input(format!("malformed protobuf: {error}")))?;
    if sample.value.len() != columns {
        return Err(Error::input(format!("it has {} values, but there are {columns} columns", sample.value.len())));
    }
    Ok(sample)
}

fn read(Reading { source, catalog, sink, .. }: Reading<'_>) -> Result<()> {
    let bytes = source.whole()?;
    let size = bytes.len() as u64;
    let (profile, samples) = split(&bytes)?;
    let tables = Tables::new(&profile);
    let mut columns = tables.columns(catalog)?;
    let mut stacks = Stacks::new(&tables, catalog)?;
    let names = tables.names()?;
    let heap = ["alloc_objects", "alloc_space", "inuse_objects", "inuse_space"]
        .map(|wanted| names.iter().position(|&(name, _)| name == wanted));
    let heap_kind = (heap[1].or(heap[3]).is_some()).then(|| catalog.declare(Kind::side_band("heap")));
    catalog.has_frees = heap[3].is_some();
    tables.describe_run(catalog)?;
    let mut payload = Vec::new();
    let mut label_bytes = 0;
    for range in samples {
        let start = range.start;
        let in_sample = |error: Error| error.within(&format!("the sample at offset {start}"));
        let sample = decode_sample(&bytes[range], names.len()).map_err(in_sample)?;
        let stack = stacks.get(catalog, &sample.location_id).map_err(in_sample)?;
        let thread = tables.labels(catalog, &sample, &mut payload).map_err(in_sample)?;
        label_bytes += payload.len() as u64;
        expansion::check_frames(catalog, size)?;
        expansion::check_text("samples' labels", label_bytes, size)?;
        let values = &sample.value;
        let event = |kind| Event { thread, payload: &payload, ..Event::new(kind, stack) };
        for column in columns.iter_mut().filter(|column| values[column.index] != 0) {
            let kind = column.kind_of(catalog, values[column.index]);
            let count = column.counted_by.map_or(1, |index| values[index].unsigned_abs());
            let period = values[column.index].unsigned_abs().saturating_mul(column.scale);
            sink.event(catalog, &Event { count, period, ..event(kind) })?;
        }
        if let Some(kind) = heap_kind {
            let growth = |index: usize| values[index].try_into().unwrap_or(0);
            let [allocations, bytes, live_blocks, live_bytes] = heap.map(|index| index.map_or(0, growth));
            let totals = HeapTotals { allocations, bytes, live_blocks, live_bytes, ..HeapTotals::default() };
            sink.event(catalog, &Event { meaning: Meaning::Heap(&totals), ..event(kind) })?;
        }
    }
    let signed = columns.iter().filter(|column| column.decrease.is_some());
    let signed: Vec<_> = signed.map(|column| catalog[column.kind].name.clone()).collect();
    if !signed.is_empty() {
        catalog.warn(ReadingNotice::NegativeValues { columns: signed });
    }
    expansion::check(catalog, size)
}
