//! pprof's protobuf. Each column of values is a kind of event, and labels are its fields.

use std::borrow::Cow;
use std::sync::Arc;

use prost::Message;
use prost::encoding::decode_varint;

use super::linux::user_module;
use super::text::{TextFields, hex};
use super::{Format, Reading};
use crate::model::pprof::{Location, Profile, Sample};
use crate::model::{
    Catalog, Conventions, Declaration, Error, Event, Frame, FrameId, HeapTotals, Kind, KindId, Map, Meaning, Module,
    NamedFrame, Result, Sampling, StackId, Thread, ThreadId, TimeRange, Unit, limits,
};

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
        fields = fields + 1;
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
    /// What its values are multiplied by to be in the kind's unit, and the column that counts its events.
    scale: u64,
    counted_by: Option<usize>,
}

struct Tables<'p>(&'p Profile);

impl Tables<'_> {
    fn string(&self, index: i64) -> Result<Cow<'_, str>> {
        let table = &self.0.string_table;
        let count = self.0.string_table.len();
        let found = usize::try_from(index).ok().and_then(|index| table.get(index));
        found.map(|bytes| String::from_utf8_lossy(bytes)).ok_or_else(|| {
            Error::input(format!("truncated or damaged: string {index} is out of range, as there are {count}"))
        })
    }

    fn names(&self) -> Result<Vec<(Cow<'_, str>, Cow<'_, str>)>> {
        if self.0.sample_type.len() > limits::COLUMNS {
            return Err(Error::input(format!("it has more than the limit of {} columns", limits::COLUMNS)));
        }
        self.0.sample_type.iter().map(|column| Ok((self.string(column.name)?, self.string(column.unit)?))).collect()
    }

    /// Declares the columns, the default one first.
    fn columns(&self, catalog: &mut Catalog) -> Result<Vec<Column>> {
        let names = self.names()?;
        let default = self.string(self.0.default_sample_type)?;
        let last = names
            .len()
            .checked_sub(1)
            .ok_or_else(|| Error::input("truncated or damaged: it has no columns of values"))?;
        let default = names.iter().position(|(name, _)| *name == default).unwrap_or(last);
        let is_count = |index: &usize| matches!(&*names[*index].1, "count" | "samples");
        // A column that only counts samples is what `--weight samples` gives anyway.
        let others = (0..names.len()).filter(|&index| index != default && names[index].0 != "samples");
        let column = |index: usize| {
            let (name, unit) = &names[index];
            let (unit, scale) = match &**unit {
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
                .position(|(name, _)| name == "samples")
                .filter(|_| index == default)
                .or((0..=index).rev().find(is_count));
            let kind = catalog.declare(Kind {
                decoder: Some(Arc::new(TextFields)),
                is_column: true,
                ..Kind::sampled(&**name, unit)
            });
            Column { index, kind, scale, counted_by }
        };
        Ok([default].into_iter().chain(others).map(column).collect())
    }

    /// By location id, its frames, innermost first.
    fn locations(&self, catalog: &mut Catalog) -> Result<Map<u64, Vec<FrameId>>> {
        let functions: Map<_, _> = self.0.function.iter().map(|function| (function.id, function)).collect();
        let mut mappings = Map::default();
        for mapping in &self.0.mapping {
            let id = self.string(mapping.build_id)?;
            let build_id = id
                .as_bytes()
                .chunks(2)
                .map(|pair| hex(pair).map(|byte| byte as u8))
                .collect::<Option<_>>()
                .unwrap_or_default();
            mappings.insert(
                mapping.id,
                (mapping, catalog.module(Module { build_id, ..user_module(&self.string(mapping.filename)?) })),
            );
        }
        let mut frames = |location: &Location| -> Result<Vec<FrameId>> {
            let missing = |what, id| {
                Error::input(format!("location {} refers to {what} {id}, which is out of range", location.id))
            };
            let mapping = Some(location.mapping_id)
                .filter(|&id| id != 0)
                .map(|id| mappings.get(&id).ok_or_else(|| missing("mapping", id)))
                .transpose()?;
            let module = mapping.map(|mapping| mapping.1).unwrap_or_default();
            if location.line.is_empty() {
                // Writers have already moved return addresses back into their calls.
                let address = mapping.map_or(location.address, |(mapping, _)| {
                    location.address.wrapping_sub(mapping.memory_start).wrapping_add(mapping.file_offset)
                });
                return Ok(vec![catalog.frame(Frame::Address { module, address })]);
            }
            let named = |(depth, line): (usize, &crate::model::pprof::Line)| {
                let function = functions.get(&line.function_id).ok_or_else(|| missing("function", line.function_id))?;
                let name = catalog.frame_strings.intern(&self.string(if function.name == 0 {
                    function.system_name
                } else {
                    function.name
                })?);
                let file = catalog.frame_strings.intern(&self.string(function.filename)?);
                let inlined = depth + 1 < location.line.len();
                // For compiled code, some writers give the file of whatever was inlined at the address.
                let is_declared_there = function.start_line > 0 || location.address == 0;
                let declared = Declaration { file, line: function.start_line.try_into().unwrap_or(0), column: 0 };
                Ok(catalog.frame(Frame::Named(NamedFrame {
                    declared: if is_declared_there { declared } else { Declaration::default() },
                    name,
                    module,
                    file,
                    line: line.line.try_into().unwrap_or(0),
                    address: location.address,
                    inlined,
                })))
            };
            location.line.iter().enumerate().map(named).collect()
        };
        self.0.location.iter().map(|location| Ok((location.id, frames(location)?))).collect()
    }

    /// Notes when and how the profile was taken, which an export keeps.
    fn describe_run(&self, catalog: &mut Catalog) -> Result<()> {
        let number = |signed: i64| u64::try_from(signed).unwrap_or(0);
        let start = number(self.0.time_nanos);
        catalog.stated_time = Some(TimeRange { start, end: start.saturating_add(number(self.0.duration_nanos)) });
        if let Some(counted) = self.0.period_type {
            catalog.sampling = Some(Sampling {
                name: self.string(counted.name)?.into_owned(),
                unit: self.string(counted.unit)?.into_owned(),
                period: number(self.0.period),
            });
        }
        Ok(())
    }

    /// A sample's labels as text, and the thread that they name.
    fn labels(&self, catalog: &mut Catalog, sample: &Sample) -> Result<(String, ThreadId)> {
        let mut text = String::new();
        let mut thread = Thread::default();
        for label in &sample.label {
            let key = self.string(label.key)?.replace(' ', "_");
            let value = if label.text == 0 { label.number.to_string().into() } else { self.string(label.text)? };
            match key.as_str() {
                "thread" | "thread_name" | "comm" => thread.name = catalog.strings.intern(&value),
                "tid" | "thread_id" => thread.id = value.parse().unwrap_or(0),
                "pid" => thread.pid = value.parse().ok(),
                _ => {}
            }
            text.extend([if text.is_empty() { "" } else { " " }, &key, "=", &value]);
            if text.len() > limits::LABEL_BYTES {
                return Err(Error::input(format!(
                    "its labels are longer than the limit of {} bytes",
                    limits::LABEL_BYTES
                )));
            }
        }
        Ok((text, catalog.thread(thread)))
    }
}

fn stack(catalog: &mut Catalog, locations: &Map<u64, Vec<FrameId>>, sample: &Sample) -> Result<StackId> {
    let mut frames = Vec::new();
    for id in &sample.location_id {
        frames.extend(locations.get(id).ok_or_else(|| Error::input(format!("location {id} is out of range")))?);
        if frames.len() > limits::STACK_DEPTH {
            break;
        }
    }
    catalog.stack(&frames)
}

fn read(Reading { source, catalog, sink, .. }: Reading<'_>) -> Result<()> {
    let bytes = source.whole()?;
    let (profile, samples) = split(&bytes)?;
    let tables = Tables(&profile);
    let columns = tables.columns(catalog)?;
    let locations = tables.locations(catalog)?;
    let names = tables.names()?;
    let heap = ["alloc_objects", "alloc_space", "inuse_objects", "inuse_space"]
        .map(|wanted| names.iter().position(|(name, _)| name == wanted));
    let heap_kind = (heap[1].or(heap[3]).is_some()).then(|| catalog.declare(Kind::side_band("heap")));
    catalog.has_frees = heap[3].is_some();
    tables.describe_run(catalog)?;
    for range in samples {
        let place = format!("the sample at offset {}", range.start);
        let sample = Sample::decode(&bytes[range])
            .map_err(|error| Error::input(format!("malformed protobuf in {place}: {error}")))?;
        let values: Option<Vec<u64>> = sample.value.iter().map(|&value| value.try_into().ok()).collect();
        let values = values.ok_or_else(|| {
            Error::input(format!("{place} is negative, as in a difference of profiles; give both to `trace diff`"))
        })?;
        if values.len() != names.len() {
            return Err(Error::input(format!(
                "{place} has {} values, but there are {} columns",
                values.len(),
                names.len()
            )));
        }
        let stack = stack(catalog, &locations, &sample).map_err(|error| error.within(&place))?;
        let (labels, thread) = tables.labels(catalog, &sample).map_err(|error| error.within(&place))?;
        let event = |kind| Event { thread, payload: labels.as_bytes(), ..Event::new(kind, stack) };
        for column in columns.iter().filter(|column| values[column.index] > 0) {
            let count = column.counted_by.map_or(1, |index| values[index]);
            let period = values[column.index].saturating_mul(column.scale);
            sink.event(catalog, &Event { count, period, ..event(column.kind) })?;
        }
        if let Some(kind) = heap_kind {
            let [allocations, bytes, live_blocks, live_bytes] =
                heap.map(|index| index.map_or(0, |index| values[index]));
            sink.event(
                catalog,
                &Event {
                    meaning: Meaning::Heap(&HeapTotals { allocations, bytes, live_blocks, live_bytes }),
                    ..event(kind)
                },
            )?;
        }
    }
    Ok(())
}
