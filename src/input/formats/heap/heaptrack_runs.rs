//! Sorts a heaptrack log into calls and other lines, on a thread of its own.

use super::call_lines::CallLines;
use crate::diagnostics::Result;
use crate::input::io::relay::Exchange;
use crate::input::io::source::ByteWindow;
use crate::model::HeapCall;

const RUN_BYTES: usize = 256 << 10;

/// A stretch of the log.
#[derive(Default)]
pub struct Run {
    calls: Vec<HeapCall>,
    text: Vec<u8>,
    /// For each other line: how many calls come before it, and where it ends in `text`.
    lines: Vec<(u32, u32)>,
    /// Its last line has no line ending.
    is_cut: bool,
}

pub enum Piece<'a> {
    /// One for each line.
    Calls(&'a [HeapCall]),
    Line {
        text: &'a [u8],
        ended: bool,
    },
}

impl Run {
    #[inline(always)]
    pub fn each(&self, mut take: impl FnMut(Piece<'_>) -> Result<()>) -> Result<()> {
        let mut call = 0;
        let mut start = 0;
        for (count, &(calls, end)) in (1..).zip(&self.lines) {
            if calls as usize > call {
                take(Piece::Calls(
                    &self.calls[std::mem::replace(&mut call, calls as usize)..calls as usize],
                ))?;
            }
            let text = &self.text[std::mem::replace(&mut start, end as usize)..end as usize];
            take(Piece::Line {
                text,
                ended: !self.is_cut || count < self.lines.len(),
            })?;
        }
        take(Piece::Calls(&self.calls[call..]))
    }
}

/// Fills runs for as long as they are wanted. A raw log has addresses in its calls, so they stay lines.
pub fn split(source: &mut ByteWindow, is_raw: bool, exchange: Exchange<'_, Run>) -> Result<()> {
    let mut run = Run::default();
    let mut call_lines = CallLines::new();
    let mut kinds = 0;
    loop {
        if !is_raw
            && let [b'+' | b'-', ..] = source.window()
            && let (calls, length @ 1..) = call_lines.read(source.window(), kinds)
        {
            source.consume(length);
            run.calls.extend(calls);
        } else {
            let line = match source.next_line() {
                Ok(Some(line)) => line,
                end => {
                    exchange(run);
                    return end.map(drop);
                }
            };
            kinds += usize::from(line.text.starts_with(b"a"));
            run.text.extend(line.text);
            run.lines
                .push((run.calls.len() as u32, run.text.len() as u32));
            run.is_cut = !line.ended;
        }
        if size_of_val(&run.calls[..]) + size_of_val(&run.lines[..]) + run.text.len() >= RUN_BYTES {
            let Some(spent) = exchange(run) else {
                return Ok(());
            };
            run = Run {
                is_cut: false,
                ..spent
            };
            run.calls.clear();
            run.text.clear();
            run.lines.clear();
        }
    }
}
