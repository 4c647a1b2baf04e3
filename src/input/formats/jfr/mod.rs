//! Reads Java Flight Recorder (JFR) files, from the JDK and from async-profiler.
//!
//! A file is a series of chunks that each stand alone: a header, and then events. Each event starts
//! with its size and the id of its class. A metadata event declares the classes and their fields.
//! Checkpoint events hold constant pools: the threads, stacks and strings that other events refer
//! to by key.
//!
//! This file walks the chunks. The work has three stages:
//!
//! - Decoding: `header`, `cursor` (integers and strings), `schema` (the metadata), `constants` (the
//!   pools), and `hidden_classes` (stable names for lambdas).
//! - Collecting: `events` reduces each event to a `record`, guided by `roles` (what each class of
//!   event means) and `settings` (async-profiler's intervals).
//! - Sending, once all is read and sorted by time: `sender`, helped by `batches` (wall-clock
//!   samples) and `first_samples` (allocations from before the recording).

mod batches;
mod constants;
mod cursor;
mod events;
mod first_samples;
mod header;
mod hidden_classes;
mod record;
mod roles;
mod schema;
mod sender;
mod settings;

use constants::ConstantPools;
use cursor::JfrCursor;
use events::{JfrChunk, JfrEventCollector};
use header::{ChunkHeader, HEADER_BYTES, MAGIC};
pub(crate) use hidden_classes::stable_method_name;
use schema::JfrSchema;

use crate::diagnostics::{Error, JavaNotice, Result};
use crate::input::shared::expansion;
use crate::input::shared::expansion::JoinedNames;
use crate::input::{InputFormat, ReadContext};
use crate::model::{Catalog, Conventions, Map};

pub const FORMAT: InputFormat = InputFormat {
    name: "JFR",
    recognise: |head| head.starts_with(MAGIC),
    read,
    conventions: &Conventions::JAVA_EVENTS,
};

/// The class id of a metadata event.
const METADATA: u64 = 0;
/// The class id of a checkpoint event, which holds constant pools.
const CHECKPOINT: u64 = 1;

/// An event whose fields have not been decoded.
#[derive(Clone, Copy)]
struct RawJfrEvent<'a> {
    /// The offset in the chunk at which it starts.
    start: usize,
    end: usize,
    class: u64,
    contents: JfrCursor<'a>,
}

impl<'a> RawJfrEvent<'a> {
    /// The event at the offset `start`, or `None` if it is incomplete.
    #[inline]
    fn at(chunk: &'a [u8], start: usize) -> Option<Self> {
        let size = usize::try_from(JfrCursor(chunk.get(start..)?).varint()?).ok()?;
        let mut contents = JfrCursor(chunk[start..].get(..size)?);
        contents.varint()?;
        Some(Self {
            start,
            end: start + size,
            class: contents.varint()?,
            contents,
        })
    }

    /// The events of a chunk, up to the first that is incomplete.
    fn all(chunk: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::successors(Self::at(chunk, HEADER_BYTES), |entry| {
            Self::at(chunk, entry.end)
        })
    }
}

/// Adds the events of the chunk `bytes`, which is at `offset` in the file. If the chunk is
/// truncated or damaged, returns the offset in it at which reading stopped.
fn read_chunk(
    catalog: &mut Catalog,
    events: &mut JfrEventCollector,
    joined: &mut JoinedNames,
    header: &ChunkHeader,
    bytes: &[u8],
    offset: u64,
) -> Result<Option<usize>> {
    let mut metadata =
        RawJfrEvent::at(bytes, header.metadata).filter(|entry| entry.class == METADATA);
    let header_finds_metadata = metadata.is_some();
    let mut checkpoints = Vec::new();
    let mut end = HEADER_BYTES;
    for entry in RawJfrEvent::all(bytes) {
        match entry.class {
            METADATA if !header_finds_metadata => metadata = Some(entry),
            CHECKPOINT => checkpoints.push(entry),
            _ => {}
        }
        end = entry.end;
    }
    let Some(schema) = metadata.and_then(|entry| JfrSchema::parse(entry.contents)) else {
        return Ok(Some(metadata.map_or(end, |entry| entry.start)));
    };
    let input_bytes = offset + bytes.len() as u64;
    joined.input_bytes = input_bytes;
    let mut chunk = JfrChunk {
        constants: ConstantPools::new(&schema, joined),
        clock: header.clock,
    };
    let intact_checkpoints = checkpoints
        .iter()
        .take_while(|entry| chunk.constants.add_checkpoint(entry.contents).is_some())
        .count();
    let stop = checkpoints
        .get(intact_checkpoints)
        .map(|entry| entry.start)
        .or((end < header.size).then_some(end));
    // An event's stack comes in a later checkpoint, so in a damaged chunk only the events before
    // the last intact checkpoint can be used.
    let usable = if stop.is_some() {
        checkpoints[..intact_checkpoints]
            .last()
            .map_or(0, |entry| entry.start)
    } else {
        end
    };
    events.start_chunk(header, &mut chunk.constants);
    let mut positions_by_class = Map::default();
    let mut values = Vec::new();
    for mut entry in RawJfrEvent::all(bytes)
        .take_while(|entry| entry.start < usable)
        .filter(|entry| entry.class > CHECKPOINT)
    {
        let Some(class) = schema.classes.get(&entry.class) else {
            return Ok(Some(entry.start));
        };
        let positions = positions_by_class
            .entry(entry.class)
            .or_insert_with(|| events.field_positions(catalog, class));
        let is_setting = &*class.name == "jdk.ActiveSetting";
        if positions.is_none() && !is_setting {
            catalog.lost_events += u64::from(&*class.name == "jdk.DataLoss");
            continue;
        }
        if schema
            .read_fields(class, &mut entry.contents, &mut values)
            .is_none()
        {
            return Ok(Some(entry.start));
        }
        if is_setting {
            let text = |field| {
                chunk
                    .constants
                    .text(class.position(field).map(|position| values[position]))
            };
            let [name, value] = ["name", "value"].map(text);
            events.settings.set(&name, &value);
        }
        if let Some(positions) = positions {
            events.add(catalog, &mut chunk, positions, class, &values)?;
        }
        expansion::check_text("events' fields", events.payload_bytes, input_bytes)?;
        chunk.constants.joined.check("methods' names")?;
    }
    Ok(stop)
}

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    catalog.has_times = true;
    catalog.host.epoch_offset = Some(0);
    let mut events = JfrEventCollector::new(catalog);
    let mut joined = JoinedNames::default();
    let mut damage = None;
    while damage.is_none() && !source.peek(HEADER_BYTES).is_empty() {
        let offset = source.offset();
        let header = match ChunkHeader::parse(source.window(), offset) {
            Ok(header) => header,
            Err(error) => {
                damage = Some(error);
                break;
            }
        };
        let length = source.peek(header.size).len().min(header.size);
        damage = read_chunk(
            catalog,
            &mut events,
            &mut joined,
            &header,
            &source.window()[..length],
            offset,
        )?
        .map(|stop| {
            let cause = if length < header.size {
                "truncated"
            } else {
                "damaged"
            };
            Error::input(format!("{cause} at offset {}", offset + stop as u64))
        });
        source.consume(length);
    }
    match damage {
        Some(damage) if events.is_empty() => return Err(damage),
        Some(damage) if source.damage().is_none() => catalog.mark_truncated(damage),
        _ => {}
    }
    if catalog.lost_events > 0 {
        catalog.warn(JavaNotice::LostJavaEvents {
            times: catalog.lost_events,
        });
    }
    events.send(catalog, sink, source.offset())?;
    expansion::check(catalog, source.offset())
}
