//! Java Flight Recorder's files, from the JDK and from async-profiler. A file is a series of chunks that each stand
//! alone: a header, and then events. Some events declare the chunk's types, and some hold its constants.

mod batches;
mod constants;
mod cursor;
mod events;
mod first_samples;
mod header;
mod hidden_classes;
mod roles;
mod schema;
mod sender;
mod settings;

use constants::Constants;
use cursor::Cursor;
use events::{Chunk, Events};
use header::{HEADER_BYTES, Header, MAGIC};
pub(crate) use hidden_classes::stable_method_name;
use schema::Schema;

use crate::diagnostics::{Error, JavaNotice, Result};
use crate::input::shared::expansion;
use crate::input::shared::expansion::JoinedNames;
use crate::input::{Format, ReadContext};
use crate::model::{Catalog, Conventions, Map};

pub const FORMAT: Format = Format {
    name: "JFR",
    recognise: |head| head.starts_with(MAGIC),
    read,
    conventions: &Conventions::JAVA_EVENTS,
};

const METADATA: u64 = 0;
const CHECKPOINT: u64 = 1;

/// An event, before it is decoded.
#[derive(Clone, Copy)]
struct Entry<'a> {
    /// Its place in the chunk.
    start: usize,
    end: usize,
    class: u64,
    contents: Cursor<'a>,
}

impl<'a> Entry<'a> {
    #[inline]
    fn at(chunk: &'a [u8], start: usize) -> Option<Self> {
        let size = usize::try_from(Cursor(chunk.get(start..)?).number()?).ok()?;
        let mut contents = Cursor(chunk[start..].get(..size)?);
        contents.number()?;
        Some(Self {
            start,
            end: start + size,
            class: contents.number()?,
            contents,
        })
    }

    /// Those of a chunk, up to the first that is not whole.
    fn all(chunk: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::successors(Self::at(chunk, HEADER_BYTES), |entry| {
            Self::at(chunk, entry.end)
        })
    }
}

/// Takes the events of a chunk at `offset`. Returns where in it reading had to stop, if that is before its end.
fn read_chunk(
    catalog: &mut Catalog,
    events: &mut Events,
    joined: &mut JoinedNames,
    header: &Header,
    bytes: &[u8],
    offset: u64,
) -> Result<Option<usize>> {
    let mut declarations =
        Entry::at(bytes, header.metadata).filter(|entry| entry.class == METADATA);
    let is_declared = declarations.is_some();
    let mut checkpoints = Vec::new();
    let mut end = HEADER_BYTES;
    for entry in Entry::all(bytes) {
        match entry.class {
            METADATA if !is_declared => declarations = Some(entry),
            CHECKPOINT => checkpoints.push(entry),
            _ => {}
        }
        end = entry.end;
    }
    let Some(schema) = declarations.and_then(|entry| Schema::parse(entry.contents)) else {
        return Ok(Some(declarations.map_or(end, |entry| entry.start)));
    };
    let input_bytes = offset + bytes.len() as u64;
    joined.input_bytes = input_bytes;
    let mut chunk = Chunk {
        constants: Constants::new(&schema, joined),
        clock: header.clock,
    };
    let sound = checkpoints
        .iter()
        .take_while(|entry| chunk.constants.add_checkpoint(entry.contents).is_some())
        .count();
    let stop = checkpoints
        .get(sound)
        .map(|entry| entry.start)
        .or((end < header.size).then_some(end));
    // The stacks of events come in a checkpoint after them.
    let usable = if stop.is_some() {
        checkpoints[..sound].last().map_or(0, |entry| entry.start)
    } else {
        end
    };
    events.start_chunk(header, &mut chunk.constants);
    let mut plans = Map::default();
    let mut values = Vec::new();
    for mut entry in Entry::all(bytes)
        .take_while(|entry| entry.start < usable)
        .filter(|entry| entry.class > CHECKPOINT)
    {
        let Some(class) = schema.classes.get(&entry.class) else {
            return Ok(Some(entry.start));
        };
        let plan = plans
            .entry(entry.class)
            .or_insert_with(|| events.plan(catalog, class));
        let is_setting = &*class.name == "jdk.ActiveSetting";
        if plan.is_none() && !is_setting {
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
        if let Some(plan) = plan {
            events.take(catalog, &mut chunk, plan, class, &values)?;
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
    let mut events = Events::new(catalog);
    let mut joined = JoinedNames::default();
    let mut damage = None;
    while damage.is_none() && !source.peek(HEADER_BYTES).is_empty() {
        let offset = source.offset();
        let header = match Header::parse(source.window(), offset) {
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
        Some(damage) if source.damage().is_none() => catalog.cut(damage),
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
