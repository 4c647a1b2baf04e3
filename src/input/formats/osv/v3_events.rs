//! Splits a version-3 file into events, on a thread of its own. An event does not give its length,
//! so its backtrace and its payload have to be measured.

use nom::number::Endianness::Little;

use super::{OsvRecord, OsvTracepoint, PayloadSignature, RECORD_HEAD_BYTES};
use crate::diagnostics::Result;
use crate::input::io::relay::Exchange;
use crate::input::io::source::ByteWindow;
use crate::input::shared::binary::unsigned;
use crate::model::{Map, limits};

const BLOCK_BYTES: usize = 128 << 10;

/// Some whole events, end to end, and the extent of each.
#[derive(Default)]
pub struct EventBlock {
    bytes: Vec<u8>,
    extents: Vec<EventExtent>,
}

/// An event's index in the table of tracepoints, and the sizes of its variable parts.
struct EventExtent {
    tracepoint: u32,
    backtrace_bytes: u32,
    payload_bytes: u32,
}

impl EventBlock {
    /// Hands each event to `take`.
    #[inline(always)]
    pub fn each(&self, mut take: impl FnMut(&OsvRecord<'_>) -> Result<()>) -> Result<()> {
        let mut rest = &self.bytes[..];
        for extent in &self.extents {
            let Some((head, body)) = rest.split_first_chunk() else {
                break;
            };
            let (backtrace, after) = body.split_at(extent.backtrace_bytes as usize);
            let payload = extent.payload_bytes as usize;
            let tracepoint = extent.tracepoint as usize;
            let payload = &after[8..][..payload];
            rest = &after[8 + payload.len()..];
            take(&OsvRecord::of_v3(tracepoint, head, backtrace, payload))?;
        }
        Ok(())
    }
}

/// Finds where events end, from the signatures of their tracepoints.
pub struct EventSplitter<'a> {
    /// The index and the signature of each tracepoint.
    by_key: Map<u64, (usize, &'a PayloadSignature)>,
}

impl<'a> EventSplitter<'a> {
    pub fn new(tracepoints: &'a [OsvTracepoint]) -> Self {
        let all = tracepoints.iter().enumerate();
        let by_key = all.map(|(index, point)| (point.key, (index, &point.signature)));
        Self {
            by_key: by_key.collect(),
        }
    }

    /// The event that `bytes` start with, if all of it is there, and the bytes after it. The error
    /// is a key that no tracepoint has.
    #[inline(always)]
    pub fn next<'b>(&self, bytes: &'b [u8]) -> Result<Option<(OsvRecord<'b>, &'b [u8])>, u64> {
        let Some((head, body)) = bytes.split_first_chunk::<RECORD_HEAD_BYTES>() else {
            return Ok(None);
        };
        let key = unsigned(&head[..8], Little);
        let &(tracepoint, signature) = self.by_key.get(&key).ok_or(key)?;
        let mut words = body.as_chunks::<8>().0.iter();
        let Some(depth) = words.position(|word| *word == [0; 8]) else {
            return Ok(None);
        };
        let (backtrace, after) = (&body[..depth * 8], &body[depth * 8 + 8..]);
        Ok(signature.payload(after).map(|payload| {
            let record = OsvRecord::of_v3(tracepoint, head, backtrace, payload);
            (record, &after[payload.len()..])
        }))
    }
}

/// Fills blocks and hands them to `exchange`, for as long as that returns one to fill. Returns why
/// the file ended early, if it did.
pub fn split(
    source: &mut ByteWindow,
    splitter: &EventSplitter<'_>,
    exchange: Exchange<'_, EventBlock>,
) -> Option<String> {
    let mut block = EventBlock::default();
    let mut unfinished = Vec::new();
    loop {
        let room = unfinished.len() + BLOCK_BYTES.max(unfinished.len());
        block.bytes.resize(block.bytes.len().max(room), 0);
        block.bytes[..unfinished.len()].copy_from_slice(&unfinished);
        let length = unfinished.len() + source.fill(&mut block.bytes[unfinished.len()..room]);
        let mut rest = &block.bytes[..length];
        block.extents.clear();
        let unknown_key = loop {
            match splitter.next(rest) {
                Ok(Some((record, after))) => {
                    block.extents.push(EventExtent {
                        tracepoint: record.tracepoint as u32,
                        backtrace_bytes: record.backtrace.len() as u32,
                        payload_bytes: record.payload.len() as u32,
                    });
                    rest = after;
                }
                end => break end.err(),
            }
        };
        rest.clone_into(&mut unfinished);
        block = exchange(block)?;
        let at = source.offset() - unfinished.len() as u64;
        if let Some(key) = unknown_key {
            return Some(format!(
                "damaged at offset {at}: no tracepoint has the key {key:#x}"
            ));
        } else if unfinished.len() > limits::MAX_STACK_DEPTH * 8 {
            return Some(format!(
                "damaged at offset {at}: the event there has no end"
            ));
        } else if length < room {
            return (!unfinished.is_empty())
                .then(|| format!("truncated inside the event at offset {at}"));
        }
    }
}
