//! Reads stacks with counts as DTrace prints its aggregations: a line for each frame, as
//! ``module`function+offset``, and then the count. Other keys come on a line before the frames, or
//! on the line of the count.

use super::printed_frames::printed_frame;
use crate::diagnostics::{Error, Result};
use crate::input::shared::text::{BadLines, content_lines, decimal, hex};
use crate::input::{InputFormat, ReadContext};
use crate::model::{
    Catalog, Conventions, Event, EventKind, Frame, FrameId, KindId, Sink, Unit, limits,
};

pub const FORMAT: InputFormat = InputFormat {
    name: "DTrace stacks",
    recognise,
    read,
    conventions: &Conventions::COUNTS,
};

/// The width of the column that a count, or a key of 64 bits, is printed in. A number in a narrower
/// column is a key, such as a pid.
const COUNT_WIDTH: usize = 17;

/// What one line of the output is, as far as the line alone can tell.
enum DtraceLine<'a> {
    Blank,
    /// A message from DTrace itself, or the name of the probe that printed the aggregation.
    Message,
    Frame {
        module: &'a [u8],
        symbol: &'a [u8],
    },
    /// A number, with any keys before it.
    Number {
        keys: &'a [u8],
        number: u64,
        is_wide: bool,
    },
    Keys,
}

impl<'a> DtraceLine<'a> {
    fn parse(line: &'a [u8]) -> Self {
        let text = line.trim_ascii();
        let indent = line
            .iter()
            .take_while(|byte| byte.is_ascii_whitespace())
            .count();
        if text.is_empty() {
            return Self::Blank;
        }
        // A probe that fired is printed as `CPU ID FUNCTION:NAME`.
        let numbers = text
            .split(|&byte| byte == b' ')
            .filter(|word| !word.is_empty())
            .take(2)
            .filter_map(decimal);
        if numbers.count() == 2 && text.contains(&b':') {
            return Self::Message;
        }
        let (keys, last_word) = text.split_at(
            text.iter()
                .rposition(u8::is_ascii_whitespace)
                .map_or(0, |at| at + 1),
        );
        let is_column =
            keys.is_empty() || (indent > 0 && (keys.ends_with(b"  ") || !keys.contains(&b'`')));
        if let Some(number) = decimal(last_word).filter(|_| is_column) {
            return Self::Number {
                keys: keys.trim_ascii(),
                number,
                is_wide: indent + text.len() >= COUNT_WIDTH,
            };
        }
        match split_frame(text) {
            Some((module, symbol)) => Self::Frame { module, symbol },
            None if is_address(text) => Self::Frame {
                module: b"",
                symbol: text,
            },
            None if indent == 0 => Self::Message,
            // Other keys are indented by two spaces, and frames by more.
            None if indent <= 2 && !line.starts_with(b"\t") => Self::Keys,
            None => Self::Frame {
                module: b"",
                symbol: text,
            },
        }
    }
}

fn is_address(text: &[u8]) -> bool {
    text.starts_with(b"0x") && hex(text).is_some()
}

/// Splits a frame at its backquote into a module and a symbol. A backquote that starts a word is a
/// quotation mark in prose.
fn split_frame(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let at = memchr::memchr(b'`', text)?;
    (at > 0 && text[at - 1] != b' ' && at + 1 < text.len()).then(|| (&text[..at], &text[at + 1..]))
}

/// Looks for frames followed by a count. At least one frame must have a module or be an address.
fn recognise(head: &[u8]) -> bool {
    let mut has_sure_frame = false;
    for line in content_lines(head).take(2000) {
        match DtraceLine::parse(line) {
            DtraceLine::Frame { module, symbol } => {
                let has_module =
                    !module.is_empty() && !module.contains(&b' ') && !symbol.contains(&b'`');
                has_sure_frame |= has_module || (is_address(symbol) && line.starts_with(b"      "));
            }
            DtraceLine::Number { keys, is_wide, .. }
                if has_sure_frame && (is_wide || keys.is_empty()) =>
            {
                return true;
            }
            _ => has_sure_frame = false,
        }
    }
    false
}

/// A number alone in the count's column, with no frames before it. It is either a key or the count
/// of an empty stack, and only the lines after it tell which.
struct LoneNumber {
    number: u64,
    /// Whether blank lines surround it. DTrace starts each stack with a line break, so they do
    /// surround the count of an empty one.
    is_set_apart: bool,
}

/// Collects the lines of each entry of an aggregation, and sends an event at its count.
struct DtraceReader<'a> {
    catalog: &'a mut Catalog,
    sink: &'a mut dyn Sink,
    kind: KindId,
    /// The frames of the stack that is being read, innermost first.
    frames: Vec<FrameId>,
    /// The line of keys before the frames, as the outermost frame, and the line's number.
    root: Option<(FrameId, u64)>,
    /// A number whose role is not known yet.
    lone: Option<LoneNumber>,
    follows_blank: bool,
    bad_lines: BadLines,
}

impl DtraceReader<'_> {
    /// Takes the next line of the input.
    fn take(&mut self, text: &[u8], line_number: u64) -> Result<()> {
        let line = DtraceLine::parse(text);
        match line {
            DtraceLine::Blank | DtraceLine::Message => {}
            DtraceLine::Frame { module, symbol } => {
                if let Some(lone) = self.lone.as_mut().filter(|_| self.frames.is_empty()) {
                    lone.is_set_apart &= self.follows_blank;
                }
                self.add_frame(module, symbol);
            }
            DtraceLine::Number { keys, number, .. } if !self.frames.is_empty() => {
                self.send(keys, number)?
            }
            // The only key is a function, which is on the line of its count.
            DtraceLine::Number { keys, number, .. }
                if let Some((module, symbol)) = split_frame(keys) =>
            {
                self.add_frame(module, symbol);
                self.send(b"", number)?;
            }
            DtraceLine::Number {
                keys: [],
                number,
                is_wide: true,
            } if self.root.is_none() => match self.lone.take() {
                Some(key) if !self.follows_blank || !key.is_set_apart => {
                    self.lone = Some(LoneNumber {
                        is_set_apart: false,
                        ..key
                    });
                    self.send(b"", number)?;
                }
                earlier => {
                    earlier
                        .map(|lone| self.send_stack(&[], lone.number))
                        .transpose()?;
                    self.lone = Some(LoneNumber {
                        number,
                        is_set_apart: self.follows_blank,
                    });
                }
            },
            DtraceLine::Number {
                keys: [],
                number,
                is_wide: true,
            } => self.send(b"", number)?,
            DtraceLine::Number { .. } | DtraceLine::Keys => {
                let root = self.catalog.named_frame(&spaced_once(text));
                // No stack came after the earlier keys.
                if let Some((_, number)) = self.root.replace((root, line_number)) {
                    self.bad_lines.add(number);
                }
            }
        }
        self.follows_blank = matches!(line, DtraceLine::Blank | DtraceLine::Message);
        limits::check_depth(self.frames.len())
    }

    fn add_frame(&mut self, module: &[u8], symbol: &[u8]) {
        let frame = printed_frame(self.catalog, module, symbol);
        self.frames.push(self.catalog.frame(Frame::Named(frame)));
    }

    /// Ends a stack with its count, and with the `keys` on that line.
    fn send(&mut self, keys: &[u8], count: u64) -> Result<()> {
        let mut frames = std::mem::take(&mut self.frames);
        if !keys.is_empty() {
            frames.push(self.catalog.named_frame(&spaced_once(keys)));
        }
        match self.lone.take() {
            // DTrace prints counts in rising order, so a larger number must have been a key.
            Some(lone) if lone.is_set_apart && lone.number <= count => {
                self.send_stack(&[], lone.number)?
            }
            Some(key) => frames.push(self.catalog.named_frame(&key.number.to_string())),
            None => {}
        }
        frames.extend(self.root.take().map(|(root, _)| root));
        self.send_stack(&frames, count)
    }

    fn send_stack(&mut self, frames: &[FrameId], count: u64) -> Result<()> {
        let stack = self.catalog.stack(frames)?;
        self.sink.event(
            self.catalog,
            &Event {
                count,
                period: count,
                ..Event::new(self.kind, stack)
            },
        )
    }
}

/// The columns of keys in `text`, with one space between them.
fn spaced_once(text: &[u8]) -> String {
    String::from_utf8_lossy(text)
        .split_ascii_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let mut reader = DtraceReader {
        kind: catalog.declare_kind(EventKind::sampled("samples", Unit::SAMPLES)),
        catalog,
        sink,
        frames: Vec::new(),
        root: None,
        lone: None,
        follows_blank: true,
        bad_lines: BadLines::default(),
    };
    let histogram = memchr::memmem::Finder::new("--- Distribution ---");
    let mut stack_start = 0;
    while let Some(line) = source.next_line()? {
        if histogram.find(line.text).is_some() {
            return Err(Error::input(format!(
                "line {} starts DTrace's histogram from quantize(), which trace does not read; \
                 aggregate stacks with count() or sum()",
                line.number
            )));
        }
        if reader.frames.is_empty() {
            stack_start = line.number;
        }
        reader.take(line.text, line.number)?;
    }
    let lone = reader.lone.take();
    match lone {
        Some(lone) if lone.is_set_apart && reader.frames.is_empty() => {
            reader.send_stack(&[], lone.number)?
        }
        None if reader.frames.is_empty() => {}
        _ => reader
            .catalog
            .mark_truncated(format!("truncated inside the stack at line {stack_start}")),
    }
    if let Some((_, number)) = reader.root.filter(|_| reader.frames.is_empty()) {
        reader.bad_lines.add(number);
    }
    reader
        .bad_lines
        .report(reader.catalog, "a DTrace stack with a count");
    Ok(())
}
