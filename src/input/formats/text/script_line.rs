//! Parses single lines of `perf script` text. The user chooses its columns, and names may hold any
//! character, so much is told from the widths that perf pads columns to.

use super::printed_frames::without_offset;
use crate::input::shared::text::{decimal, hex};
use crate::model::SECOND;

/// The line that starts a sample: `COMM PID/TID [CPU] TIME: PERIOD EVENT: REST`. Any of the columns
/// may be left out.
#[derive(Debug, Default, Clone, Copy)]
pub struct SampleHeading<'a> {
    pub comm: &'a [u8],
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub cpu: Option<u32>,
    /// The time in nanoseconds.
    pub time: Option<u64>,
    /// The time as it was printed, with its colon.
    pub time_word: &'a [u8],
    pub period: Option<u64>,
    pub event: &'a [u8],
    pub payload: &'a [u8],
    /// The one frame of a sample that has no call chain.
    pub frame: &'a [u8],
}

/// The column that every heading of a text has. It tells a heading from a line that merely looks
/// like one, and the other columns are found from it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HeadingAnchor {
    /// A time, such as `12.345678:`.
    Time,
    /// An event's name with a colon, in a text without times.
    Event,
    /// Headings have neither a time nor an event, so any line that is not a frame is one.
    Bare,
    /// There are no headings. Samples are parted by blank lines, or each line is a sample.
    Absent,
}

/// Whether `byte` separates columns. perf uses spaces, and simpleperf tabs.
#[inline]
fn is_gap(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

/// Each word of `line`, with the index at which it starts.
fn words(line: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + line[end..].iter().position(|byte| !is_gap(byte))?;
        end = line[start..]
            .iter()
            .position(is_gap)
            .map_or(line.len(), |length| start + length);
        Some((start, &line[start..end]))
    })
}

/// Splits `text` before its last word. The first part keeps its trailing spaces.
fn last_word(text: &[u8]) -> (&[u8], &[u8]) {
    let text = text.trim_ascii_end();
    text.split_at(text.iter().rposition(is_gap).map_or(0, |at| at + 1))
}

/// Parses `SECONDS.FRACTION:` into nanoseconds.
pub fn time(word: &[u8]) -> Option<u64> {
    let word = word.strip_suffix(b":")?;
    let (whole, fraction) = word.split_at(word.iter().position(|&byte| byte == b'.')?);
    let scale = 10u64.pow(10u32.checked_sub(fraction.len() as u32)?);
    decimal(whole)?
        .checked_mul(SECOND)?
        .checked_add(decimal(&fraction[1..])? * scale)
}

/// Parses a process id, a thread id or a CPU. perf prints an unknown one as -1.
fn id(word: &[u8]) -> Option<u32> {
    if word == b"-1" || word == b"-01" {
        Some(u32::MAX)
    } else {
        decimal(word)?.try_into().ok()
    }
}

/// Where the frame starts in `text`: at the last hex number that fills a column of sixteen.
fn frame_start(text: &[u8]) -> Option<usize> {
    let is_column = |&(at, word): &(usize, &[u8])| {
        let padding = text[..at]
            .iter()
            .rev()
            .take_while(|&&byte| byte == b' ')
            .count();
        padding + word.len() >= 16 && !word.starts_with(b"0x") && hex(word).is_some()
    };
    words(text).filter(is_column).last().map(|(at, _)| at)
}

impl<'a> SampleHeading<'a> {
    /// Parses `line` as a heading, if it has the `anchor` column. Unless the text `has_ids`, a
    /// number at the end of a thread's name is part of the name.
    pub fn parse(line: &'a [u8], anchor: HeadingAnchor, has_ids: bool) -> Option<Self> {
        let mut heading = Self::default();
        let is_event = |word: &[u8]| {
            (word.len() > 1 && word.ends_with(b":")) || word.starts_with(b"PERF_RECORD_")
        };
        let (mut left, mut right) = match anchor {
            HeadingAnchor::Time => {
                let ends = memchr::memchr_iter(b':', line)
                    .filter(|&at| line.get(at + 1).is_none_or(is_gap));
                let (at, word, nanoseconds) = ends
                    .map(|end| last_word(&line[..=end]))
                    .find_map(|(before, word)| Some((before.len(), word, time(word)?)))?;
                heading.time = Some(nanoseconds);
                heading.time_word = word;
                (&line[..at], &line[at + word.len()..])
            }
            HeadingAnchor::Event => line.split_at(words(line).find(|(_, word)| is_event(word))?.0),
            HeadingAnchor::Bare => line.split_at(
                frame_start(line).map_or(line.len(), |at| line[..at].trim_ascii_end().len()),
            ),
            HeadingAnchor::Absent => return None,
        };
        // A period fills a column of ten, and so can be told from a thread id or an address.
        let (before, word) = last_word(left);
        if anchor != HeadingAnchor::Time
            && left.trim_ascii_end().len() - before.trim_ascii_end().len()
                > 10 - usize::from(before.trim_ascii().is_empty())
        {
            heading.period = decimal(word);
            left = if heading.period.is_some() {
                before
            } else {
                left
            };
        }
        let mut ahead = words(right);
        match (ahead.next(), ahead.next()) {
            (Some((at, word)), next)
                if anchor == HeadingAnchor::Time
                    && (at + word.len() < 16 || next.is_some_and(|next| is_event(next.1))) =>
            {
                heading.period = decimal(word);
                right = if heading.period.is_some() {
                    &right[at + word.len()..]
                } else {
                    right
                };
            }
            _ => {}
        }
        if let Some((at, word)) = words(right).next().filter(|(_, word)| is_event(word)) {
            heading.event = word.strip_suffix(b":").unwrap_or(word);
            right = &right[at + word.len()..];
        }
        // Where spaces have been squeezed, a counter's frame is still the first thing after its
        // name.
        let squeezed = || {
            words(right).next().filter(|(_, word)| {
                hex(word).is_some() && right.ends_with(b")") && heading.period.is_some()
            })
        };
        let start = frame_start(right)
            .or_else(|| Some(squeezed()?.0))
            .unwrap_or(right.len());
        heading.payload = right[..start].trim_ascii();
        heading.frame = &right[start..];
        heading.take_thread(left, has_ids);
        Some(heading)
    }

    /// A copy with only the numeric columns, which does not borrow the line.
    pub fn numbers(&self) -> SampleHeading<'static> {
        let &Self {
            pid,
            tid,
            cpu,
            time,
            period,
            ..
        } = self;
        SampleHeading {
            pid,
            tid,
            cpu,
            time,
            period,
            ..SampleHeading::default()
        }
    }

    /// Whether it has a column that a line of a call chain could not be mistaken for.
    pub fn has_numbers(&self) -> bool {
        self.tid.or(self.cpu).is_some() || self.time.or(self.period).is_some()
    }

    /// Reads `COMM PID/TID [CPU]` from the right, since the name may end in anything.
    fn take_thread(&mut self, mut left: &'a [u8], has_ids: bool) {
        let is_id = |word: &[u8]| {
            has_ids
                && word
                    .split(|&byte| byte == b'/')
                    .all(|part| id(part).is_some())
        };
        let cpu = |word: &[u8]| id(word.strip_prefix(b"[")?.strip_suffix(b"]")?);
        // `-F +tod` and `-F +misc` put a date, a time of day and some letters after the ids.
        let mut rest = left;
        let mut skipped = 0;
        while let (before, word) = last_word(rest)
            && skipped < 3
            && !before.is_empty()
            && !is_id(word)
            && cpu(word).is_none()
        {
            let is_extra = word.iter().all(|byte| b"KUHGgMESp".contains(byte))
                || (word.len() >= 8 && word.iter().all(|byte| b"0123456789-:.".contains(byte)));
            rest = before;
            skipped = if is_extra { skipped + 1 } else { 4 };
        }
        if skipped < 4 && (is_id(last_word(rest).1) || cpu(last_word(rest).1).is_some()) {
            left = rest;
        }
        if let (before, word) = last_word(left)
            && let Some(cpu) = cpu(word)
        {
            self.cpu = Some(cpu);
            left = before;
        }
        if let (before, word) = last_word(left)
            && is_id(word)
        {
            let mut ids = word.rsplit(|&byte| byte == b'/').map(id);
            self.tid = ids.next().flatten();
            self.pid = ids.next().flatten();
            left = before;
        }
        self.comm = left.trim_ascii();
    }
}

/// A line of a call chain: `ADDRESS SYMBOL+OFFSET (MODULE)`. The symbol or the module may be left
/// out.
#[derive(Debug, Clone, Default)]
pub struct ScriptFrame {
    pub address: u64,
    /// The offset into the module's file, where that is known.
    pub offset: Option<u64>,
    /// `None` when the text has no symbols, and empty when perf knew none for the address.
    pub symbol: Option<Vec<u8>>,
    pub module: Option<Vec<u8>>,
    pub file: Vec<u8>,
    pub line: u32,
    pub inlined: bool,
}

/// The index of the parenthesis that opens the module at the end of `text`. Returns `None` if the
/// last parentheses hold a function's parameters.
fn module_start(text: &[u8]) -> Option<usize> {
    let mut depth = 0i64;
    let balanced = text.strip_suffix(b")")?.iter().rposition(|&byte| {
        depth += i64::from(byte == b')') - i64::from(byte == b'(');
        depth < 0
    });
    let is_module = |&at: &usize| {
        let inside = &text[at + 1..text.len() - 1];
        let is_word = !inside.is_empty() && !inside.iter().any(|byte| b" ,*&<:".contains(byte));
        (at == 0 || is_gap(&text[at - 1]))
            && (inside.starts_with(b"/")
                || inside.starts_with(b"[")
                || inside.ends_with(b"(deleted)")
                || is_word)
    };
    balanced
        .filter(is_module)
        .or_else(|| memchr::memmem::rfind(text, b" (/").map(|at| at + 1))
}

/// `line` without the columns that perf prints after a sample's frames: its instruction and its
/// registers.
pub fn without_trailer(line: &[u8]) -> &[u8] {
    let starts = [&b" insn: "[..], b" ilen: ", b" ABI:"]
        .into_iter()
        .filter_map(|mark| memchr::memmem::find(line, mark));
    &line[..starts.min().unwrap_or(line.len())]
}

impl ScriptFrame {
    pub fn parse(line: &[u8]) -> Option<Self> {
        let line = without_trailer(line).trim_ascii();
        let (address, rest) = line.split_at(
            line.iter()
                .position(u8::is_ascii_whitespace)
                .unwrap_or(line.len()),
        );
        let mut frame = Self {
            address: hex(address)?,
            ..Self::default()
        };
        let mut rest = rest.trim_ascii_start();
        if let Some(at) = module_start(rest) {
            let module = without_offset(&rest[at + 1..rest.len() - 1], false);
            frame.offset = rest[at + 1 + module.len()..rest.len() - 1]
                .strip_prefix(b"+")
                .and_then(hex);
            frame.inlined = module == b"inlined";
            frame.module = Some(if frame.inlined || module == b"[unknown]" {
                Vec::new()
            } else {
                module.to_vec()
            });
            rest = rest[..at].trim_ascii_end();
        }
        let symbol = without_offset(rest, false);
        frame.symbol = (!rest.is_empty()).then(|| {
            if symbol == b"[unknown]" {
                Vec::new()
            } else {
                symbol.to_vec()
            }
        });
        Some(frame)
    }

    /// Parses a line of a call chain. Versions of perf that cannot print the file offset separately
    /// print it there in place of the address, so a small address is taken as an offset.
    pub fn parse_in_chain(line: &[u8]) -> Option<Self> {
        Self::parse(line).map(|frame| Self {
            offset: frame
                .offset
                .or(Some(frame.address).filter(|&address| address < 1 << 32)),
            ..frame
        })
    }

    /// Parses a line of a call chain that has lost its indent. Other text can start with a short
    /// number too, so it needs a module, or a symbol and a long address.
    pub fn parse_unindented(line: &[u8]) -> Option<Self> {
        Self::parse_in_chain(line).filter(|frame| {
            frame.module.is_some() || (frame.symbol.is_some() && frame.address > 0xfffff)
        })
    }

    /// This frame with the `FILE:LINE` on `line`, which follows the frame's own line. Where perf
    /// knew no source, it prints `MODULE[ADDRESS]` or `??:0`.
    pub fn with_source(&self, line: &[u8]) -> Option<Self> {
        let whole = line.trim_ascii();
        let place = whole.strip_suffix(b" (inlined)").unwrap_or(whole);
        let mut frame = Self {
            inlined: self.inlined || place.len() < whole.len(),
            ..self.clone()
        };
        if !place.ends_with(b"]") {
            let (file, number) = place.split_at(memchr::memrchr(b':', place)?);
            frame.line = decimal(number[1..].split(|&byte| byte == b' ').next()?)
                .or((number == b":?").then_some(0))?
                .try_into()
                .ok()?;
            frame.file = if file == b"??" {
                Vec::new()
            } else {
                file.to_vec()
            };
        }
        Some(frame)
    }
}
