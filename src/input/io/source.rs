//! A buffered window that slides over a stream of bytes. Every reader gets its input through one.

use std::io::{self, Read};

use super::read_ahead::{HEADROOM, ReadAhead};
use crate::diagnostics::{Error, Result};
use crate::model::limits;

/// The usual size of the buffer: small enough to stay in the CPU's cache between the read and the
/// parse.
const WINDOW_BYTES: usize = 256 << 10;

/// Where a window gets more bytes.
enum ByteSupply {
    /// A reader that is called on this thread.
    Direct(Box<dyn Read + Send>),
    /// Blocks that another thread has decompressed.
    ReadAhead(ReadAhead),
}

/// A buffered stream, whose reader can [`peek`](Self::peek) at any number of bytes before it
/// [consumes](Self::consume) them.
///
/// A failed read is not returned as an error. It ends the stream and is kept as its
/// [`damage`](Self::damage), so that the events before it are still reported.
pub struct ByteWindow {
    supply: ByteSupply,
    buffer: Vec<u8>,
    /// The window is `buffer[start..end]`.
    start: usize,
    end: usize,
    /// How many bytes have been consumed.
    offset: u64,
    /// How many lines [`next_line`](Self::next_line) has returned.
    line: u64,
    ended: bool,
    damage: Option<String>,
}

/// One line of text, without its line ending.
pub struct TextLine<'a> {
    pub text: &'a [u8],
    /// The line's number, counted from 1.
    pub number: u64,
    /// False for a last line that has no line ending, and so may have been cut.
    pub ended: bool,
}

impl ByteWindow {
    pub fn new(reader: impl Read + Send + 'static) -> Self {
        Self::of(ByteSupply::Direct(Box::new(reader)), vec![0; WINDOW_BYTES])
    }

    /// A window on the blocks that another thread produces.
    pub fn ahead(ahead: ReadAhead) -> Self {
        Self::of(ByteSupply::ReadAhead(ahead), Vec::new())
    }

    fn of(supply: ByteSupply, buffer: Vec<u8>) -> Self {
        Self {
            supply,
            buffer,
            start: 0,
            end: 0,
            offset: 0,
            line: 0,
            ended: false,
            damage: None,
        }
    }

    /// The rest of the stream, as a reader that bypasses the window once that is empty. Another
    /// window on top of it then costs no extra copy.
    pub fn unbuffered(self) -> impl Read + Send {
        Unbuffered(self)
    }

    /// The bytes that are buffered and not yet consumed.
    #[inline]
    pub fn window(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Where the window starts in the stream.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Drops `count` bytes from the front of the window, which must have that many.
    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.start += count;
        self.offset += count as u64;
    }

    /// Why the stream ended early, if it did.
    pub fn damage(&self) -> Option<&str> {
        self.damage.as_deref()
    }

    /// Lengthens the window. Returns false at the end of the stream.
    pub fn refill(&mut self) -> bool {
        let kept = self.end - self.start;
        let next = if let ByteSupply::ReadAhead(ahead) = &self.supply {
            Some(ahead)
        } else {
            None
        };
        if let Some(ahead) = next.filter(|_| !self.ended) {
            match ahead.next() {
                Ok(Some((mut block, end))) if kept <= HEADROOM => {
                    block[HEADROOM - kept..HEADROOM].copy_from_slice(self.window());
                    ahead.give_back(std::mem::replace(&mut self.buffer, block));
                    self.start = HEADROOM - kept;
                    self.end = end;
                }
                Ok(Some((block, end))) => {
                    self.buffer.truncate(self.end);
                    self.buffer.drain(..self.start);
                    self.buffer.extend(&block[HEADROOM..end]);
                    self.start = 0;
                    self.end = self.buffer.len();
                    ahead.give_back(block);
                }
                end => (self.ended, self.damage) = (true, end.err().map(|error| error.to_string())),
            }
        } else if !self.ended {
            let mut buffer = std::mem::take(&mut self.buffer);
            if self.start > 0 {
                buffer.copy_within(self.start..self.end, 0);
            }
            buffer.resize(
                if kept == buffer.len() {
                    kept * 2
                } else {
                    buffer.len()
                },
                0,
            );
            self.start = 0;
            self.end = kept + self.read_directly(&mut buffer[kept..]);
            self.buffer = buffer;
        }
        !self.ended
    }

    /// Reads once from a direct supply, bypassing the window. Returns 0 at the end of the stream,
    /// and for any other supply.
    fn read_directly(&mut self, into: &mut [u8]) -> usize {
        while let (ByteSupply::Direct(reader), false) = (&mut self.supply, self.ended) {
            match reader.read(into) {
                Ok(0) => {}
                Ok(count) => return count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => self.damage = Some(error.to_string()),
            }
            self.ended = true;
        }
        0
    }

    /// The window, extended to at least `count` bytes unless the stream ends first. Memory grows
    /// only with the bytes that really arrive, so `count` may be an unchecked number from the
    /// input.
    pub fn peek(&mut self, count: usize) -> &[u8] {
        while self.end - self.start < count && self.refill() {}
        self.window()
    }

    /// Fills `into`, bypassing the window where it can. Returns the number of bytes, which is short
    /// only if the stream has ended.
    pub fn fill(&mut self, into: &mut [u8]) -> usize {
        let mut filled = 0;
        while filled < into.len() {
            let count = self.window().len().min(into.len() - filled);
            into[filled..][..count].copy_from_slice(&self.window()[..count]);
            self.consume(count);
            filled += count;
            match self.supply {
                _ if filled == into.len() || self.ended => break,
                ByteSupply::ReadAhead(_) => drop(self.refill()),
                ByteSupply::Direct(_) => {
                    let count = self.read_directly(&mut into[filled..]);
                    filled += count;
                    self.offset += count as u64;
                }
            }
        }
        filled
    }

    /// Discards `count` bytes. Returns false if the stream ends first.
    pub fn skip(&mut self, mut count: u64) -> bool {
        loop {
            let step = count.min(self.window().len() as u64);
            self.consume(step as usize);
            count -= step;
            if count == 0 || !self.refill() {
                return count == 0;
            }
        }
    }

    /// Reads all that is left into memory, for formats that cannot be parsed in pieces.
    pub fn rest(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        loop {
            let window = self.window();
            if bytes.len() + window.len() > limits::MAX_WHOLE_FILE_BYTES {
                let limit = limits::MAX_WHOLE_FILE_BYTES >> 20;
                return Err(Error::input(format!(
                    "larger than {limit} MiB, the limit for a format that is read whole"
                )));
            }
            // Plain doubling could ask for nearly twice the limit, which is a power of two.
            let room = (bytes.len() + window.len()).next_power_of_two() - bytes.len();
            bytes
                .try_reserve_exact(room)
                .map_err(|_| Error::input("too large for the memory available"))?;
            bytes.extend_from_slice(window);
            self.consume(window.len());
            if !self.refill() {
                return Ok(bytes);
            }
        }
    }

    /// Reads all that is left into memory, and fails if the stream was damaged. This is for formats
    /// of which a part is worth nothing.
    pub fn whole(&mut self) -> Result<Vec<u8>> {
        let bytes = self.rest()?;
        match self.damage.take() {
            Some(damage) => Err(Error::input(format!(
                "{damage}, and this format cannot be read in part"
            ))),
            None => Ok(bytes),
        }
    }

    /// Consumes and returns the next line, which may end in LF or CRLF.
    pub fn next_line(&mut self) -> Result<Option<TextLine<'_>>> {
        let length = self.line_length()?;
        if length == 0 {
            return Ok(None);
        }
        self.consume(length);
        self.line += 1;
        let line = &self.buffer[self.start - length..self.start];
        let text = line.strip_suffix(b"\n").unwrap_or(line);
        let ended = text.len() < line.len();
        Ok(Some(TextLine {
            text: text.strip_suffix(b"\r").unwrap_or(text),
            number: self.line,
            ended,
        }))
    }

    /// Buffers the next line, and returns its length with its ending. That is 0 at the end of the
    /// stream.
    fn line_length(&mut self) -> Result<usize> {
        let mut searched = 0;
        loop {
            let found = memchr::memchr(b'\n', &self.window()[searched..]);
            searched = found.map_or(self.window().len(), |at| searched + at);
            if searched > limits::MAX_LINE_BYTES {
                return Err(too_long(self.offset));
            }
            if found.is_some() {
                return Ok(searched + 1);
            }
            if !self.refill() {
                return Ok(searched);
            }
        }
    }
}

/// The error for a line or a record, starting at `offset`, that is over the limit on length.
pub fn too_long(offset: u64) -> Error {
    Error::input(format!(
        "the text at offset {offset} is longer than the limit of {} MiB",
        limits::MAX_LINE_BYTES >> 20
    ))
}

/// Lets a decoder read from a window. Damage to the stream reaches the decoder as an error.
impl Read for ByteWindow {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.peek(1).len().min(into.len());
        if count == 0
            && let Some(damage) = &self.damage
        {
            return Err(io::Error::other(damage.clone()));
        }
        into[..count].copy_from_slice(&self.window()[..count]);
        self.consume(count);
        Ok(count)
    }
}

/// See [`ByteWindow::unbuffered`].
struct Unbuffered(ByteWindow);

impl Read for Unbuffered {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.0.window().is_empty()
            && !into.is_empty()
            && let count @ 1.. = self.0.read_directly(into)
        {
            return Ok(count);
        }
        self.0.read(into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives its bytes and then fails.
    struct Failing(&'static [u8]);

    impl Read for Failing {
        fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
            match self.0.read(&mut into[..2])? {
                0 => Err(io::Error::other("bad disk")),
                count => Ok(count),
            }
        }
    }

    #[test]
    fn lines_before_a_failure_are_kept_through_two_windows() {
        let mut inner = ByteWindow::new(Failing(b"one\r\n\ntwo"));
        inner.peek(3);
        let mut source = ByteWindow::new(inner.unbuffered());
        let mut lines = Vec::new();
        while let Some(line) = source.next_line().unwrap() {
            lines.push((line.number, line.text.to_vec(), line.ended));
        }
        let expected = [
            (1, b"one".to_vec(), true),
            (2, Vec::new(), true),
            (3, b"two".to_vec(), false),
        ];
        assert_eq!(lines, expected);
        assert_eq!(source.damage(), Some("bad disk"));
    }
}
