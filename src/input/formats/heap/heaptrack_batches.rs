//! Splits a heaptrack log into batches, and parses the lines that it has many of: calls, nodes and
//! sites. This runs on a thread of its own, while `heaptrack` applies the previous batch.

use super::heaptrack_calls::CallLineParser;
use crate::diagnostics::Result;
use crate::input::io::relay::Exchange;
use crate::input::io::source::ByteWindow;
use crate::model::HeapCall;

/// A batch is handed over once it has about this many calls, or this many bytes of other lines.
const BATCH_CALLS: usize = 48 << 10;
const BATCH_LINE_BYTES: usize = 64 << 10;

/// A line that is not a call.
#[derive(Clone, Copy)]
enum BatchLine {
    Node {
        ip: u32,
        caller: u32,
    },
    Site {
        size: u32,
        node: u32,
    },
    /// How many calls come before it, and the offset in [`HeaptrackBatch::text`] at which it ends.
    Text {
        calls: u32,
        end: u32,
    },
}

/// Consecutive lines of the log.
#[derive(Default)]
pub struct HeaptrackBatch {
    /// A buffer that lines are parsed straight into. Only the first `call_count` are in use.
    calls: Vec<HeapCall>,
    call_count: usize,
    lines: Vec<BatchLine>,
    /// The lines that have not been parsed, one after another.
    text: Vec<u8>,
    /// Whether the last line has no line ending.
    ends_inside_line: bool,
}

/// A part of a batch. The numbers in a parsed line all refer to lines that came before it.
pub enum BatchPart<'a> {
    /// Calls that have been parsed, one for each line.
    Calls(&'a [HeapCall]),
    /// A `t` line.
    Node { ip: u32, caller: u32 },
    /// An `a` line.
    Site { size: u32, node: u32 },
    /// A line that is still to be parsed, and whether it had a line ending.
    Line { text: &'a [u8], ended: bool },
}

impl HeaptrackBatch {
    /// Passes the batch's parts to `take`. They are in the order of the file, except that nodes and
    /// sites overtake calls. That changes no call's meaning, and makes their runs much longer.
    #[inline(always)]
    pub fn for_each_part(&self, mut take: impl FnMut(BatchPart<'_>) -> Result<()>) -> Result<()> {
        let (mut call, mut start) = (0, 0);
        for (count, &line) in (1..).zip(&self.lines) {
            let part = match line {
                BatchLine::Node { ip, caller } => BatchPart::Node { ip, caller },
                BatchLine::Site { size, node } => BatchPart::Site { size, node },
                BatchLine::Text { calls, end } => {
                    let (calls, end) = (calls as usize, end as usize);
                    if calls > call {
                        let first = std::mem::replace(&mut call, calls);
                        take(BatchPart::Calls(&self.calls[first..calls]))?;
                    }
                    BatchPart::Line {
                        text: &self.text[std::mem::replace(&mut start, end)..end],
                        ended: !self.ends_inside_line || count < self.lines.len(),
                    }
                }
            };
            take(part)?;
        }
        take(BatchPart::Calls(&self.calls[call..self.call_count]))
    }

    fn is_full(&self) -> bool {
        self.call_count + 8 > BATCH_CALLS
            || size_of_val(&self.lines[..]) + self.text.len() >= BATCH_LINE_BYTES
    }

    /// The same buffers, ready to be filled.
    fn emptied(mut self) -> Self {
        self.calls.resize(BATCH_CALLS, HeapCall::NONE);
        self.lines.clear();
        self.text.clear();
        (self.call_count, self.ends_inside_line) = (0, false);
        self
    }
}

/// How many instruction pointers, nodes and sites can be referred to so far. A line that is counted
/// here and turns out to be malformed ends the log.
struct Declared {
    ips: usize,
    nodes: usize,
    sites: usize,
}

impl Declared {
    #[inline]
    fn count(&mut self, line: &[u8]) {
        match line {
            [b'i', ..] => self.ips += 1,
            [b't', ..] => self.nodes += 1,
            [b'a', ..] => self.sites += 1,
            _ => {}
        }
    }

    /// Parses the node or the site that `text` starts with, and returns it with its length. It
    /// leaves any that is unusual or wrong to the general parser.
    #[inline]
    fn parse(&self, text: &[u8]) -> Option<(BatchLine, usize)> {
        let [letter @ (b't' | b'a'), b' ', rest @ ..] = text else {
            return None;
        };
        let (first, rest) = short_hex(rest, b' ')?;
        let (node, rest) = short_hex(rest, b'\n')?;
        let line = match letter {
            b'a' => BatchLine::Site { size: first, node },
            _ if first as usize >= self.ips => return None,
            _ => BatchLine::Node {
                ip: first,
                caller: node,
            },
        };
        ((node as usize) < self.nodes).then_some((line, text.len() - rest.len()))
    }
}

/// The number in one to eight digits of lower-case hex that `text` starts with, and the text after
/// the byte `end` that must follow it.
#[inline(always)]
fn short_hex(text: &[u8], end: u8) -> Option<(u32, &[u8])> {
    const NOT_HEX: u8 = 16;
    const VALUES: [u8; 256] = {
        let (mut values, mut value) = ([NOT_HEX; 256], 0);
        while value < 16 {
            values[b"0123456789abcdef"[value] as usize] = value as u8;
            value += 1;
        }
        values
    };
    let (mut number, mut length) = (0, 0);
    while let value @ ..NOT_HEX = VALUES[usize::from(*text.get(length)?)]
        && length < 8
    {
        number = number << 4 | u32::from(value);
        length += 1;
    }
    (length > 0 && text[length] == end).then_some((number, &text[length + 1..]))
}

/// Fills batches and hands them to `exchange`, until the input ends or no more are wanted. The
/// lines of a raw log hold addresses rather than indexes, so they all stay unparsed.
pub fn split(
    source: &mut ByteWindow,
    is_raw: bool,
    exchange: Exchange<'_, HeaptrackBatch>,
) -> Result<()> {
    let mut batch = HeaptrackBatch::default().emptied();
    let call_lines = CallLineParser::new();
    // Instruction pointer 0 and node 0 need no line.
    let mut declared = Declared {
        ips: 1,
        nodes: 1,
        sites: 0,
    };
    loop {
        let text = if is_raw { &[] } else { source.window() };
        if let [b'+' | b'-', ..] = text
            && let (count, length @ 1..) =
                call_lines.read(text, &mut batch.calls[batch.call_count..], declared.sites)
        {
            source.consume(length);
            batch.call_count += count;
        } else if let Some((line, length)) = declared.parse(text) {
            declared.count(text);
            source.consume(length);
            batch.lines.push(line);
        } else {
            let line = match source.next_line() {
                Ok(Some(line)) => line,
                end => {
                    exchange(batch);
                    return end.map(drop);
                }
            };
            declared.count(line.text);
            batch.text.extend(line.text);
            batch.lines.push(BatchLine::Text {
                calls: batch.call_count as u32,
                end: batch.text.len() as u32,
            });
            batch.ends_inside_line = !line.ended;
        }
        if batch.is_full() {
            let Some(recycled) = exchange(batch) else {
                return Ok(());
            };
            batch = recycled.emptied();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_declarations_that_refer_to_earlier_ones_are_parsed() {
        let declared = Declared {
            ips: 0x10,
            nodes: 0x20,
            sites: 0,
        };
        let parse = |text: &str| match declared.parse(text.as_bytes())? {
            (BatchLine::Node { ip, caller }, length) => Some(('t', ip, caller, length)),
            (BatchLine::Site { size, node }, length) => Some(('a', size, node, length)),
            (BatchLine::Text { .. }, _) => None,
        };
        assert_eq!(parse("t f 1f\n+ 0\n"), Some(('t', 15, 31, 7)));
        assert_eq!(parse("a ffffffff 0\n"), Some(('a', u32::MAX, 0, 13)));
        let others = [
            "t 10 0\n",
            "t 0 20\n",
            "a 1 20\n",
            "a 100000000 0\n",
            "a 1 1",
            "a 1 1\r\n",
            "a A 1\n",
            "a  1\n",
            "a 1 1 1\n",
            "i 1 1\n",
        ];
        assert_eq!(others.map(parse), [None; 10]);
    }
}
