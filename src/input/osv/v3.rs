//! The version-3 file: a tracepoint table, then events in time order up to the end.

use nom::multi::length_data;
use nom::number::Endianness::Little;
use nom::number::streaming::{le_i32, le_u16, le_u64};
use nom::{IResult, Parser};

use super::translate::Translator;
use super::{HEAD_BYTES, Record, Signature, Tracepoint};
use crate::input::Reading;
use crate::input::binary::unsigned;
use crate::input::source::Source;
use crate::model::{Error, Guest, Map, Result, limits};

pub fn read(Reading { source, catalog, sink, .. }: Reading<'_>) -> Result<()> {
    let tracepoints = table(source)?;
    let by_key: Map<u64, usize> = tracepoints.iter().enumerate().map(|(index, point)| (point.key, index)).collect();
    let mut translator = Translator::new(catalog, sink, &tracepoints, Guest::default());
    loop {
        let mut rest = source.window();
        let unknown_key = loop {
            let Some((head, body)) = rest.split_first_chunk::<HEAD_BYTES>() else { break None };
            let key = unsigned(&head[..8], Little);
            let Some(&tracepoint) = by_key.get(&key) else { break Some(key) };
            let Some(depth) = body.as_chunks::<8>().0.iter().position(|word| *word == [0; 8]) else { break None };
            let (backtrace, after) = (&body[..depth * 8], &body[depth * 8 + 8..]);
            let Some(payload) = tracepoints[tracepoint].signature.payload(after) else { break None };
            translator.push(&Record { tracepoint, head, backtrace, payload, order: Little })?;
            rest = &after[payload.len()..];
        };
        let left = rest.len();
        source.consume(source.window().len() - left);
        let at = source.offset();
        if let Some(key) = unknown_key {
            translator.catalog.cut(format!("damaged at offset {at}: no tracepoint has the key {key:#x}"));
        } else if left > limits::STACK_DEPTH * 8 {
            translator.catalog.cut(format!("damaged at offset {at}: the event there has no end"));
        } else if source.refill() {
            continue;
        } else if left > 0 {
            translator.catalog.cut(format!("truncated inside the event at offset {at}"));
        }
        translator.finish(None);
        return Ok(());
    }
}

fn table(source: &mut Source) -> Result<Vec<Tracepoint>> {
    let count = take(source, |input| (le_i32, le_u64).map(|(_version, count)| count).parse(input))?;
    let mut tracepoints = Vec::new();
    for _ in 0..count {
        let at = source.offset();
        let (key, name, signature, format) = take(source, |input| (le_u64, text, text, text).parse(input))?;
        let damaged = |cause| Error::input(format!("the tracepoint at offset {at} is damaged: {cause}"));
        if name.is_empty() {
            return Err(damaged("it has no name".to_owned()));
        }
        let signature = Signature::parse(signature.as_bytes(), Little).map_err(damaged)?;
        tracepoints.push(Tracepoint { key, name, signature, format });
    }
    Ok(tracepoints)
}

fn text(input: &[u8]) -> IResult<&[u8], String> {
    length_data(le_u16).map(|bytes| String::from_utf8_lossy(bytes).into_owned()).parse(input)
}

/// Runs a streaming parser, reading more until it has enough.
fn take<T>(source: &mut Source, parser: impl Fn(&[u8]) -> IResult<&[u8], T>) -> Result<T> {
    loop {
        if let Ok((rest, value)) = parser(source.window()) {
            source.consume(source.window().len() - rest.len());
            return Ok(value);
        }
        if !source.refill() {
            let at = source.offset();
            return Err(Error::input(format!(
                "truncated at offset {at}, inside the tracepoint table and before any event"
            )));
        }
    }
}
