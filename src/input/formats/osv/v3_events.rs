//! Finds where each event of a version-3 file ends, on a thread of its own.

use nom::number::Endianness::Little;

use super::{HEAD_BYTES, Record, Tracepoint};
use crate::diagnostics::Result;
use crate::input::io::relay::Exchange;
use crate::input::io::source::ByteWindow;
use crate::input::shared::binary::unsigned;
use crate::model::{Map, limits};

const RUN_BYTES: usize = 128 << 10;

/// Whole events, end to end.
#[derive(Default)]
pub struct Run {
    bytes: Vec<u8>,
    shapes: Vec<Shape>,
}

struct Shape {
    tracepoint: u32,
    backtrace_bytes: u32,
    payload_bytes: u32,
}

impl Run {
    /// Hands each event to `take`.
    #[inline(always)]
    pub fn each(&self, mut take: impl FnMut(&Record<'_>) -> Result<()>) -> Result<()> {
        let mut rest = &self.bytes[..];
        for shape in &self.shapes {
            let Some((head, body)) = rest.split_first_chunk() else {
                break;
            };
            let (backtrace, after) = body.split_at(shape.backtrace_bytes as usize);
            let payload = shape.payload_bytes as usize;
            let tracepoint = shape.tracepoint as usize;
            let payload = &after[8..][..payload];
            rest = &after[8 + payload.len()..];
            take(&Record {
                tracepoint,
                head,
                backtrace,
                payload,
                order: Little,
            })?;
        }
        Ok(())
    }
}

/// Fills runs and hands them to `exchange`, for as long as that gives one back to fill. Returns why the file ended early.
pub fn split(
    source: &mut ByteWindow,
    tracepoints: &[Tracepoint],
    exchange: Exchange<'_, Run>,
) -> Option<String> {
    let by_key: Map<u64, usize> = tracepoints
        .iter()
        .enumerate()
        .map(|(index, point)| (point.key, index))
        .collect();
    let mut run = Run::default();
    let mut unfinished = Vec::new();
    loop {
        let room = unfinished.len() + RUN_BYTES.max(unfinished.len());
        run.bytes.resize(run.bytes.len().max(room), 0);
        run.bytes[..unfinished.len()].copy_from_slice(&unfinished);
        let length = unfinished.len() + source.fill(&mut run.bytes[unfinished.len()..room]);
        let mut rest = &run.bytes[..length];
        run.shapes.clear();
        let unknown_key = loop {
            let Some((head, body)) = rest.split_first_chunk::<HEAD_BYTES>() else {
                break None;
            };
            let key = unsigned(&head[..8], Little);
            let Some(&tracepoint) = by_key.get(&key) else {
                break Some(key);
            };
            let Some(depth) = body
                .as_chunks::<8>()
                .0
                .iter()
                .position(|word| *word == [0; 8])
            else {
                break None;
            };
            let backtrace = &body[..depth * 8];
            let after = &body[depth * 8 + 8..];
            let Some(payload) = tracepoints[tracepoint].signature.payload(after) else {
                break None;
            };
            run.shapes.push(Shape {
                tracepoint: tracepoint as u32,
                backtrace_bytes: backtrace.len() as u32,
                payload_bytes: payload.len() as u32,
            });
            rest = &after[payload.len()..];
        };
        rest.clone_into(&mut unfinished);
        run = exchange(run)?;
        let at = source.offset() - unfinished.len() as u64;
        if let Some(key) = unknown_key {
            return Some(format!(
                "damaged at offset {at}: no tracepoint has the key {key:#x}"
            ));
        } else if unfinished.len() > limits::STACK_DEPTH * 8 {
            return Some(format!(
                "damaged at offset {at}: the event there has no end"
            ));
        } else if length < room {
            return (!unfinished.is_empty())
                .then(|| format!("truncated inside the event at offset {at}"));
        }
    }
}
