//! Reads Chrome's Trace Event format, as Chrome, Node, clang, PyTorch and many others write it.
//!
//! ```text
//! {"traceEvents": [
//!   {"ph": "M", "name": "thread_name", "pid": 1, "tid": 1, "args": {"name": "main"}},
//!   {"ph": "X", "name": "parse", "ts": 10, "dur": 5, "pid": 1, "tid": 1},
//!   {"ph": "B", "name": "paint", "ts": 20, "pid": 1, "tid": 1},
//!   {"ph": "E", "ts": 28, "pid": 1, "tid": 1}
//! ]}
//! ```
//!
//! `ph` is the event's phase, or type, and times are in microseconds. Events may come in any order.
//! The array may also stand alone, and may then lack its closing bracket.
//!
//! - Parsing: this file walks the JSON. Each event becomes a `raw_event` through `fast_path`, or
//!   else through serde, or else after `unescaped` has repaired its strings.
//! - Interpreting: `events` dispatches by phase, with `tracks` for threads, `stacks` for events
//!   that carry one, `args` for payloads, and `span_pairing` for `B` and `E`.
//! - Samples: `profiles` assembles V8's CPU profiles, and `overlap` merges those of one thread.
//! - Particular writers: `producers` knows clang and PyTorch, and `export` our own `trace convert`.

mod args;
mod events;
mod export;
mod fast_path;
mod overlap;
mod producers;
mod profiles;
mod raw_event;
mod span_pairing;
mod stacks;
mod tracks;
mod unescaped;

use events::ChromeEventCollector;
use serde::de::IgnoredAny;

use super::keys::{has_top_key, is_array_of_objects, starts_value};
use super::stream::{JsonStream, ParseMiss, ParsedJson};
use crate::diagnostics::Result;
use crate::input::shared::expansion;
use crate::input::{InputFormat, ReadContext};
use crate::model::Conventions;

pub const FORMAT: InputFormat = InputFormat {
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
    let mut events = ChromeEventCollector::new(catalog, sink.reads_payloads());
    let mut stream = JsonStream::new(source);
    let is_bare = stream.peek() == Some(b'[');
    let parsed = if is_bare {
        read_array(&mut stream, &mut events, true)
    } else {
        read_object(&mut stream, &mut events)
    };
    let damage = parsed.and_then(|()| stream.expect_end()).err();
    let is_damage = damage.is_some() && stream.has_failed() && events.count() > 0;
    match damage {
        // Damage to the compression around the JSON is reported by the code that opened it.
        Some(_) if is_damage && source.damage().is_some() => {}
        Some(damage) if is_damage => events.catalog.mark_truncated(damage),
        Some(error) => return Err(error),
        None => {}
    }
    events.send(sink)?;
    expansion::check(catalog, source.offset())
}

/// Reads a trace whose top level is an object.
fn read_object(stream: &mut JsonStream<'_>, events: &mut ChromeEventCollector<'_>) -> Result<()> {
    stream.expect(b'{')?;
    while let Some(key) = stream.next_key()? {
        match key.as_str() {
            "traceEvents" => read_array(stream, events, false)?,
            "stackFrames" => events.stacks.frames = stream.value()?,
            "samples" => {
                stream.expect(b'[')?;
                read_elements(stream, false, |sample| events.add_sample(&sample))?;
            }
            // Kineto's `traceName` is a path, and is no better escaped than its events.
            _ => stream.parse_value_with(|unread| match unread.parse::<IgnoredAny>() {
                Err(ParseMiss::Malformed(serde_error)) => {
                    Ok(unescaped::repair(unread.text(), serde_error)?.map(drop))
                }
                parsed => Ok(parsed?.map(drop)),
            })?,
        }
    }
    Ok(())
}

fn read_array(
    stream: &mut JsonStream<'_>,
    events: &mut ChromeEventCollector<'_>,
    may_lack_end: bool,
) -> Result<()> {
    stream.expect(b'[')?;
    read_elements(stream, may_lack_end, |event| events.add(&event))
}

/// Passes each element of the open array to `take`. If the array `may_lack_end`, the end of the
/// input closes it.
fn read_elements(
    stream: &mut JsonStream<'_>,
    may_lack_end: bool,
    mut take: impl FnMut(raw_event::ChromeEvent<'_>) -> Result<()>,
) -> Result<()> {
    while !(may_lack_end && stream.ends_after_comma()) && stream.has_element()? {
        stream.parse_value_with(|unread| {
            let repaired;
            let ParsedJson { value, length } =
                match fast_path::event(unread.text()).map_or_else(|| unread.parse(), Ok) {
                    Err(ParseMiss::Malformed(serde_error)) => {
                        repaired = unescaped::repair(unread.text(), serde_error)?;
                        // If this fails too, a value has the wrong type. Parse the original again,
                        // so that the error gives the offset in the file.
                        let event = serde_json::from_str(&repaired.value);
                        event
                            .map(|value| ParsedJson {
                                value,
                                length: repaired.length,
                            })
                            .or_else(|_| unread.parse())?
                    }
                    parsed => parsed?,
                };
            Ok(ParsedJson {
                value: take(value),
                length,
            })
        })??;
    }
    Ok(())
}
