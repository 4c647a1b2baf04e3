//! pprof's protobuf. Each column of values is a kind of event, and labels are its fields.

mod stacks;

use std::borrow::Cow;
use std::sync::Arc;

use prost::Message;
use prost::encoding::decode_varint;

use super::labels::{self, Labels};
use super::{Format, Reading, expansion};
use crate::model::pprof::{Profile, Sample};
use crate::model::{
    Catalog, Conventions, Error, Event, HeapTotals, Kind, KindId, Meaning, ReadingNotice, Result, Sampling, Thread,
    ThreadId, TimeRange, Unit, limits,
};
use stacks::Stacks;

pub const FORMAT: Format = Format { name: "pprof", recognise, read, conventions: &Conventions::COLUMNS };

const SAMPLE_FIELD: u64 = 2;

/// The number of the top-level field that `bytes` starts with, the length of its header, and that of its contents.
fn field(bytes: &[u8]) -> Option<(u64, usize, u64)> {
    let mut rest = bytes;
    let key = decode_varint(&mut rest).ok()?;
    let value = decode_varint(&mut rest).ok()?;
    let length = match (key >> 3, key & 7) {
        (1..=6 | 11 | 13 | 16..=63, 2) => value,
        (7..=10 | 12..=63, 0) => 0,
        _ => return None,
    };
    Some((key >> 3, bytes.len() - rest.len(), length))
}

/// The format has no magic number, so the first fields must be well formed, and the bytes must not be text.
fn recognise(head: &[u8]) -> bool {
    let mut rest = head;
    let mut fields = 0;
    while let Some((1..=15, header, length)) = field(rest).filter(|_| fields < 8) {
        rest = usize::try_from(length).ok().and_then(|length| rest[header..].get(length..)).unwrap_or_default();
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
        let (number, header, length) =
            field(&bytes[at..]).ok_or_else(|| Error::input(format!("{cause} protobuf at offset {at}")))?;
        let end = usize::try_from(length)
            .ok()
            .and_then(|length| (at + header).checked_add(length))
            .filter(|&end| end <= bytes.len());
        let end = end.ok_or_else(|| Error::input(format!("truncated inside the protobuf field at offset {at}")))?;
        if number == SAMPLE_FIELD {
            samples.push(at + header..end);
        } else {
            profile
                .merge(&bytes[at..end])
                .map_err(|error| Error::input(format!("malformed protobuf at offset {at}: {error}")))?;
        }
        at = end;
    }
    Ok((profile, samples))
}

struct Column {
    index: usize,
    kind: KindId,
    /// The kind of its negative values, once there has been one.
    decrease: Option<KindId>,
    /// What its values are multiplied by to be in the kind's unit, and the column that counts its events.
    scale: u64,
    counted_by: Option<usize>,
}

impl Column {
    /// Weights are never negative, so what shrank in a difference of profiles is a column of its own.
    fn kind_of(&mut self, catalog: &mut Catalog, value: i64) -> KindId {
        if value >= 0 {
            return self.kind;
        }
        *self.decrease.get_or_insert_with(|| {
            let kind = catalog[self.kind].clone();
            catalog.declare(Kind { name: format!("{}_decrease", kind.name), ..kind })
        })
    }
}

struct Tables<'p> {
    profile: &'p Profile,
    strings: Vec<Cow<'p, str>>,
}

impl Tables<'_> {
    fn string(&self, index: i64) -> Result<&str> {
        let count = self.strings.len();
        let found = usize::try_from(index).ok().and_then(|index| self.strings.get(index));
        found.map(|text| &**text).ok_or_else(|| {
            Error::input(format!("truncated or damaged: string {index} is out of range, as there are {count}"))
        })
    }

    /// Each column's name and unit.
    fn names(&self) -> Result<Vec<(&str, &str)>> {
        let columns = &self.profile.sample_type;
        if columns.len() > limits::COLUMNS {
            return Err(Error::input(format!("it has more than the limit of {} columns", limits::COLUMNS)));
        }
        columns.iter().map(|column| Ok((self.string(column.name)?, self.string(column.unit)?))).collect()
    }

    /// Declares the columns, the default one first.
    fn columns(&self, catalog: &mut Catalog) -> Result<Vec<Column>> {
        let names = self.names()?;
        let default = self.string(self.profile.default_sample_type)?;
        let last = names
            .len()
            .checked_sub(1)
            .ok_or_else(|| Error::input("truncated or damaged: it has no columns of values"))?;
        let default = names.iter().position(|(name, _)| *name == default).unwrap_or(last);
        let is_count = |index: &usize| matches!(names[*index].1, "count" | "samples");
        // A column that only counts samples is what `--weight samples` gives anyway.
        let others = (0..names.len()).filter(|&index| index != default && names[index].0 != "samples");
        let column = |index: usize| {
            let (name, unit) = names[index];
            let (unit, scale) = match unit {
                "count" if name == "samples" => (Unit::SAMPLES, 1),
                "count" | "" => (Unit::named(name), 1),
                "microseconds" => (Unit::NANOSECONDS, 1_000),
                "milliseconds" => (Unit::NANOSECONDS, 1_000_000),
                "seconds" => (Unit::NANOSECONDS, 1_000_000_000),
                "kilobytes" => (Unit::BYTES, 1024),
                other => (Unit::named(other), 1),
            };
            let counted_by = names
                .iter()
                .position(|&(name, _)| name == "samples")
                .filter(|_| index == default)
                .or((0..=index).rev().find(is_count));
            let kind =
                catalog.declare(Kind { decoder: Some(Arc::new(Labels)), is_column: true, ..Kind::sampled(name, unit) });
            Column { index, kind, decrease: None, scale, counted_by }
        };
        Ok([default].into_iter().chain(others).map(column).collect())
    }

    /// Notes when and how the profile was taken, which an export keeps.
    fn describe_run(&self, catalog: &mut Catalog) -> Result<()> {
        let number = |signed: i64| u64::try_from(signed).unwrap_or(0);
        let start = number(self.profile.time_nanos);
        catalog.stated_time = Some(TimeRange { start, end: start.saturating_add(number(self.profile.duration_nanos)) });
        if let Some(counted) = self.profile.period_type {
            catalog.sampling = Some(Sampling {
                name: self.string(counted.name)?.to_owned(),
                unit: self.string(counted.unit)?.to_owned(),
                period: number(self.profile.period),
            });
        }
        Ok(())
    }

    /// Writes a sample's labels into `payload`, and returns the thread that they name.
    fn labels(&self, catalog: &mut Catalog, sample: &Sample, payload: &mut Vec<u8>) -> Result<ThreadId> {
        let mut thread = Thread::default();
        payload.clear();
        for label in &sample.label {
            let key = self.string(label.key)?;
            let value: Cow<'_, str> =
                if label.text == 0 { label.number.to_string().into() } else { self.string(label.text)?.into() };
            if payload.len() + key.len() + value.len() > limits::LABEL_BYTES {
                let limit = limits::LABEL_BYTES;
                return Err(Error::input(format!("its labels are longer than the limit of {limit} bytes")));
            }
            let key = key.replace(' ', "_");
            match key.as_str() {
                "thread" | "thread_name" | "comm" => thread.name = catalog.strings.intern(&value),
                "tid" | "thread_id" => thread.id = value.parse().unwrap_or(0),
                "pid" => thread.pid = value.parse().ok(),
                _ => {}
            }
            labels::push(payload, &key, value);
        }
        Ok(catalog.thread(thread))
    }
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
    let strings = profile.string_table.iter().map(|bytes| String::from_utf8_lossy(bytes)).collect();
    let tables = Tables { profile: &profile, strings };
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
