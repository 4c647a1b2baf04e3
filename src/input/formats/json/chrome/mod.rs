//! Chrome's trace events, as Chrome, Node, clang, PyTorch and many others write them: an array of events, bare or as
//! `traceEvents`, in any order. A bare array may lack its end.

mod args;
mod brackets;
mod events;
mod export;
mod overlap;
mod plain;
mod producers;
mod profiles;
mod raw;
mod stacks;
mod tracks;
mod unescaped;

use events::Events;
use serde::de::IgnoredAny;

use super::keys::{has_top_key, is_array_of_objects, starts_value};
use super::stream::{Miss, Parsed, Stream};
use crate::diagnostics::Result;
use crate::input::shared::expansion;
use crate::input::{Format, ReadContext};
use crate::model::Conventions;

pub const FORMAT: Format = Format {
    name: "Chrome trace",
    recognise,
    read,
    conventions: &Conventions::LINUX_EVENTS,
};

fn recognise(head: &[u8]) -> bool {
    let has_phase =
        || memchr::memmem::find_iter(head, "\"ph\"").any(|at| starts_value(&head[at + 4..], "\""));
    (is_array_of_objects(head) && has_phase()) || has_top_key(head, "traceEvents", "[")
}

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let mut events = Events::new(catalog, sink.reads_payloads());
    let mut stream = Stream::new(source);
    let is_bare = stream.peek() == Some(b'[');
    let parsed = if is_bare {
        read_array(&mut stream, &mut events, true)
    } else {
        read_object(&mut stream, &mut events)
    };
    let damage = parsed.and_then(|()| stream.expect_end()).err();
    let is_damage = damage.is_some() && stream.has_failed() && events.count() > 0;
    match damage {
        // A damaged wrapper is reported by whoever opened it.
        Some(_) if is_damage && source.damage().is_some() => {}
        Some(damage) if is_damage => events.catalog.cut(damage),
        Some(error) => return Err(error),
        None => {}
    }
    events.send(sink)?;
    expansion::check(catalog, source.offset())
}

fn read_object(stream: &mut Stream<'_>, events: &mut Events<'_>) -> Result<()> {
    stream.expect(b'{')?;
    while let Some(key) = stream.next_key()? {
        match key.as_str() {
            "traceEvents" => read_array(stream, events, false)?,
            "stackFrames" => events.stacks.frames = stream.value()?,
            "samples" => {
                stream.expect(b'[')?;
                read_elements(stream, false, |sample| events.take_sample(&sample))?;
            }
            // Kineto's `traceName` is a path, and is no better escaped than its events.
            _ => stream.with_value(|ahead| match ahead.parse::<IgnoredAny>() {
                Err(Miss::Malformed(refusal)) => {
                    Ok(unescaped::repair(ahead.text(), refusal)?.map(drop))
                }
                parsed => Ok(parsed?.map(drop)),
            })?,
        }
    }
    Ok(())
}

fn read_array(stream: &mut Stream<'_>, events: &mut Events<'_>, may_lack_end: bool) -> Result<()> {
    stream.expect(b'[')?;
    read_elements(stream, may_lack_end, |event| events.take(&event))
}

fn read_elements(
    stream: &mut Stream<'_>,
    may_lack_end: bool,
    mut take: impl FnMut(raw::Event<'_>) -> Result<()>,
) -> Result<()> {
    while !(may_lack_end && stream.ends_after_comma()) && stream.has_element()? {
        stream.with_value(|ahead| {
            let repaired;
            let Parsed { value, length } =
                match plain::event(ahead.text()).map_or_else(|| ahead.parse(), Ok) {
                    Err(Miss::Malformed(refusal)) => {
                        repaired = unescaped::repair(ahead.text(), refusal)?;
                        // If this fails too then a type is wrong, and the place to name is the one in the file.
                        let event = serde_json::from_str(&repaired.value);
                        event
                            .map(|value| Parsed {
                                value,
                                length: repaired.length,
                            })
                            .or_else(|_| ahead.parse())?
                    }
                    parsed => parsed?,
                };
            Ok(Parsed {
                value: take(value),
                length,
            })
        })??;
    }
    Ok(())
}
