//! Reads OSv's version-3 file: a table of tracepoints, and then events in time order up to the end
//! of the file.

use nom::multi::length_data;
use nom::number::Endianness::Little;
use nom::number::streaming::{le_i32, le_u16, le_u64};
use nom::{IResult, Parser};

use super::translate::OsvTranslator;
use super::v3_events::EventSplitter;
use super::v3_ranges::EventData;
use super::{OsvTracepoint, PayloadSignature, v3_events, v3_ranges};
use crate::diagnostics::{Error, Result};
use crate::input::ReadContext;
use crate::input::io::ranges::{length_of, range_bytes};
use crate::input::io::relay::relay;
use crate::input::io::source::ByteWindow;
use crate::model::Guest;

pub fn read(
    ReadContext {
        source,
        catalog,
        sink,
        file,
        pinned_length,
        progress,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let tracepoints = table(source)?;
    let mut translator = OsvTranslator::new(catalog, sink, &tracepoints, Guest::default());
    let splitter = EventSplitter::new(&tracepoints);
    if let Some(file) = file.as_deref()
        && let Some(end) = length_of(file, pinned_length)
    {
        let start = source.offset();
        let data = EventData {
            file,
            start,
            end,
            range_bytes: range_bytes(end.saturating_sub(start)),
            splitter: &splitter,
        };
        if v3_ranges::read(data, &mut translator, progress)? {
            translator.finish(None);
            return Ok(());
        }
    }
    let cut = relay(
        4,
        |exchange| v3_events::split(source, &splitter, exchange),
        |block| block.each(|record| translator.push(record)),
    )?;
    cut.into_iter()
        .for_each(|cut| translator.catalog.mark_truncated(cut));
    translator.finish(None);
    Ok(())
}

/// Reads the version and the table of tracepoints that start the file.
fn table(source: &mut ByteWindow) -> Result<Vec<OsvTracepoint>> {
    let count = take(source, |input| {
        (le_i32, le_u64).map(|(_version, count)| count).parse(input)
    })?;
    let mut tracepoints = Vec::new();
    for _ in 0..count {
        let at = source.offset();
        let (key, name, signature, format) =
            take(source, |input| (le_u64, text, text, text).parse(input))?;
        let damaged =
            |cause| Error::input(format!("the tracepoint at offset {at} is damaged: {cause}"));
        if name.is_empty() {
            return Err(damaged("it has no name".to_owned()));
        }
        let signature = PayloadSignature::parse(signature.as_bytes(), Little).map_err(damaged)?;
        tracepoints.push(OsvTracepoint {
            key,
            name,
            signature,
            format,
        });
    }
    Ok(tracepoints)
}

fn text(input: &[u8]) -> IResult<&[u8], String> {
    length_data(le_u16)
        .map(|bytes| String::from_utf8_lossy(bytes).into_owned())
        .parse(input)
}

/// Runs a streaming parser, reading more until it has enough.
fn take<T>(source: &mut ByteWindow, parser: impl Fn(&[u8]) -> IResult<&[u8], T>) -> Result<T> {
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
