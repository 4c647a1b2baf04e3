//! Splits a heaptrack log into batches of parsed calls and unparsed other lines. This runs on a
//! thread of its own, while `heaptrack` applies the previous batch.

use super::heaptrack_calls::CallLineParser;
use crate::diagnostics::Result;
use crate::input::io::relay::Exchange;
use crate::input::io::source::ByteWindow;
use crate::model::HeapCall;

/// A batch is handed over once it takes this much memory.
const BATCH_BYTES: usize = 256 << 10;

/// Consecutive lines of the log.
#[derive(Default)]
pub struct HeaptrackBatch {
    calls: Vec<HeapCall>,
    /// The lines that are not in `calls`, one after another.
    text: Vec<u8>,
    /// For each line in `text`: how many calls come before it, and the offset at which it ends.
    lines: Vec<(u32, u32)>,
    /// Whether the last line has no line ending.
    ends_inside_line: bool,
}

/// A part of a batch: a run of calls, or one other line.
pub enum BatchPart<'a> {
    /// Calls that have been parsed, one for each line.
    Calls(&'a [HeapCall]),
    /// A line that is still to be parsed, and whether it had a line ending.
    Line { text: &'a [u8], ended: bool },
}

impl HeaptrackBatch {
    /// Passes the batch's parts to `take`, in the order of the file.
    #[inline(always)]
    pub fn for_each_part(&self, mut take: impl FnMut(BatchPart<'_>) -> Result<()>) -> Result<()> {
        let mut call = 0;
        let mut start = 0;
        for (count, &(calls, end)) in (1..).zip(&self.lines) {
            if calls as usize > call {
                take(BatchPart::Calls(
                    &self.calls[std::mem::replace(&mut call, calls as usize)..calls as usize],
                ))?;
            }
            let text = &self.text[std::mem::replace(&mut start, end as usize)..end as usize];
            take(BatchPart::Line {
                text,
                ended: !self.ends_inside_line || count < self.lines.len(),
            })?;
        }
        take(BatchPart::Calls(&self.calls[call..]))
    }
}

/// Fills batches and hands them to `exchange`, until the input ends or no more are wanted. The
/// calls of a raw log hold addresses rather than sites, so they stay unparsed lines.
pub fn split(
    source: &mut ByteWindow,
    is_raw: bool,
    exchange: Exchange<'_, HeaptrackBatch>,
) -> Result<()> {
    let mut batch = HeaptrackBatch::default();
    let mut call_lines = CallLineParser::new();
    let mut site_count = 0;
    loop {
        if !is_raw
            && let [b'+' | b'-', ..] = source.window()
            && let (calls, length @ 1..) = call_lines.read(source.window(), site_count)
        {
            source.consume(length);
            batch.calls.extend(calls);
        } else {
            let line = match source.next_line() {
                Ok(Some(line)) => line,
                end => {
                    exchange(batch);
                    return end.map(drop);
                }
            };
            site_count += usize::from(line.text.starts_with(b"a"));
            batch.text.extend(line.text);
            batch
                .lines
                .push((batch.calls.len() as u32, batch.text.len() as u32));
            batch.ends_inside_line = !line.ended;
        }
        if size_of_val(&batch.calls[..]) + size_of_val(&batch.lines[..]) + batch.text.len()
            >= BATCH_BYTES
        {
            let Some(recycled) = exchange(batch) else {
                return Ok(());
            };
            batch = HeaptrackBatch {
                ends_inside_line: false,
                ..recycled
            };
            batch.calls.clear();
            batch.text.clear();
            batch.lines.clear();
        }
    }
}
