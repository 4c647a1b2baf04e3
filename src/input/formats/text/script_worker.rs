//! Parses chunks of `perf script` text on a worker thread. Nearly every frame line has been seen
//! before, so each distinct line is parsed once and then known by a number.

use std::ops::Range;

use super::chunks::ChunkParser;
use super::known_lines::{LineCache, LineId};
use super::script_headings::RecentHeadings;
use super::script_line::{HeadingAnchor, SampleHeading, ScriptFrame, without_trailer};
use crate::input::shared::text::BadLines;

/// Past this size a worker empties its cache of lines, so that a text in which none repeats cannot
/// fill the memory.
const MAX_CACHED_BYTES: usize = 64 << 20;

/// One sample or `PERF_RECORD_` line. Its strings are ranges of [`ScriptChunk::text`], and its
/// frames are a range of [`ScriptChunk::frames`].
#[derive(Default)]
pub struct ScriptSample {
    pub numbers: SampleHeading<'static>,
    pub comm: Range<usize>,
    pub event: Range<usize>,
    pub payload: Range<usize>,
    pub frames: Range<usize>,
    /// Whether its frames are on lines of their own, rather than in its heading.
    pub has_chain: bool,
}

/// The samples of one chunk, in terms of its worker's numbers for frames.
#[derive(Default)]
pub struct ScriptChunk {
    /// Whether the worker emptied its cache before this chunk, and numbers frames from 0 again.
    pub is_reset: bool,
    /// The frames that the worker first saw in this chunk, which have its next numbers.
    pub new_frames: Vec<ScriptFrame>,
    pub entries: Vec<ScriptSample>,
    /// The frames of all the samples, end to end. Each sample has its innermost first.
    pub frames: Vec<u32>,
    /// The thread names, event names and payloads of all the samples, end to end.
    pub text: Vec<u8>,
    pub lines: u64,
    pub bad_lines: BadLines,
    /// Whether the text ends inside its last sample, which is then left out.
    pub is_cut: bool,
}

impl ScriptChunk {
    /// Adds a frame to the call chain of the last sample. The first replaces any in its heading.
    #[inline(always)]
    fn add_to_chain(&mut self, frame: Option<u32>) {
        if let Some(entry) = self.entries.last_mut()
            && !std::mem::replace(&mut entry.has_chain, true)
        {
            self.frames.truncate(entry.frames.start);
        }
        self.frames.extend(frame);
    }
}

/// The state that one worker thread keeps from chunk to chunk.
pub struct ScriptWorker {
    anchor: HeadingAnchor,
    /// Whether headings have a column of thread ids.
    has_ids: bool,
    headings: RecentHeadings,
    /// The lines seen so far, with their endings. A `FILE:LINE` line is cached with the number of
    /// its frame in front, since it means another frame after each.
    lines: LineCache,
    /// The frames that have been parsed, indexed by their numbers.
    frames: Vec<ScriptFrame>,
    /// For each frame, whether its line has no indent.
    is_unindented: Vec<bool>,
    /// The most samples that a chunk has had, so that the list of the next need not grow.
    most_entries: usize,
}

impl ChunkParser for ScriptWorker {
    type Output = ScriptChunk;

    fn last_record(&self, text: &[u8]) -> Option<usize> {
        let mut end = memchr::memrchr(b'\n', text)?;
        loop {
            let start = memchr::memrchr(b'\n', &text[..end])? + 1;
            let line = text[start..end].trim_ascii_end();
            let starts_sample = match self.anchor {
                HeadingAnchor::Absent => {
                    line.is_empty()
                        || (line.starts_with(b" ") && ScriptFrame::parse(line).is_some())
                }
                _ => self.heading(line).is_some(),
            };
            if starts_sample {
                return Some(start);
            }
            end = start - 1;
        }
    }

    fn parse(&mut self, mut rest: &[u8]) -> ScriptChunk {
        let mut parsed = ScriptChunk {
            is_reset: self.lines.size() > MAX_CACHED_BYTES,
            ..ScriptChunk::default()
        };
        if parsed.is_reset {
            *self = Self::new(self.anchor, self.has_ids);
        }
        parsed.frames.reserve(rest.len() / 48);
        parsed.entries.reserve(self.most_entries);
        let known = self.frames.len();
        let mut previous = None;
        let mut is_open = false;
        while !rest.is_empty() {
            parsed.lines += 1;
            // The fast path: this line is the one that followed the previous line last time.
            if let Some(guess) = previous.and_then(|previous| self.lines.follower(previous))
                && let Some(after) = rest.strip_prefix(self.lines.text(guess))
            {
                parsed.frames.extend(self.lines.frame(guess));
                previous = Some(guess);
                rest = after;
                continue;
            }
            let line = match self.lines.find_by_start(rest).filter(|_| is_open) {
                Some(line) => {
                    rest = &rest[self.lines.text(line).len()..];
                    parsed.add_to_chain(self.lines.frame(line));
                    Some(line)
                }
                None => {
                    let end = memchr::memchr(b'\n', rest).map(|at| at + 1);
                    let text;
                    (text, rest) = rest.split_at(end.unwrap_or(rest.len()));
                    let line = self.line(text, &mut is_open, &mut parsed);
                    line.filter(|_| end.is_some())
                        .inspect(|&line| self.lines.note_start(line))
                }
            };
            if let Some((previous, line)) = previous.zip(line) {
                self.lines.set_follower(previous, line);
            }
            previous = line;
        }
        let mut end = parsed.frames.len();
        parsed
            .entries
            .iter_mut()
            .rev()
            .for_each(|entry| entry.frames.end = std::mem::replace(&mut end, entry.frames.start));
        if parsed.is_cut {
            parsed.entries.pop();
        }
        self.most_entries = self.most_entries.max(parsed.entries.len());
        parsed.new_frames = self.frames[known..].to_vec();
        parsed
    }
}

impl ScriptWorker {
    pub fn new(anchor: HeadingAnchor, has_ids: bool) -> Self {
        Self {
            anchor,
            has_ids,
            headings: RecentHeadings::default(),
            lines: LineCache::default(),
            frames: Vec::new(),
            is_unindented: Vec::new(),
            most_entries: 0,
        }
    }

    /// Parses `line` if it is a heading.
    fn heading<'a>(&self, line: &'a [u8]) -> Option<SampleHeading<'a>> {
        let is_indented = line.starts_with(b" ");
        let heading = SampleHeading::parse(line, self.anchor, self.has_ids)
            .filter(|_| !line.is_empty() && !line.starts_with(b"\t") && !line.starts_with(b"#"))?;
        // Only a sample without a call chain has spaces before its name, and it has a frame after.
        let is_whole = if heading.comm.is_empty() {
            heading.has_numbers()
        } else {
            !heading.frame.is_empty()
        };
        (self.anchor == HeadingAnchor::Time
            || !is_indented
            || is_whole
            || (self.anchor == HeadingAnchor::Event && heading.tid.is_some()))
        .then_some(heading)
    }

    /// Finds or adds `key` in the cache of lines. For a new line, `parse` gives its frame if it has
    /// one.
    #[inline]
    fn intern(&mut self, key: &[u8], parse: impl FnOnce(&Self) -> Option<ScriptFrame>) -> LineId {
        self.lines.find(key).unwrap_or_else(|| {
            let number = parse(self).map(|frame| {
                self.frames.push(frame);
                self.is_unindented
                    .push(key.first().is_some_and(u8::is_ascii_hexdigit));
                self.frames.len() as u32 - 1
            });
            self.lines.add(key, number)
        })
    }

    /// The number of the frame that `key` stands for, if it is one.
    #[inline]
    fn number(
        &mut self,
        key: &[u8],
        parse: impl FnOnce(&Self) -> Option<ScriptFrame>,
    ) -> Option<u32> {
        let line = self.intern(key, parse);
        self.lines.frame(line)
    }

    /// Whether the last line was a frame without an indent, so that the next may well be another.
    fn is_in_unindented_chain(&self, parsed: &ScriptChunk) -> bool {
        let is_unindented = |&frame: &u32| self.is_unindented[frame as usize];
        parsed.entries.last().is_some_and(|entry| entry.has_chain)
            && parsed.frames.last().is_some_and(is_unindented)
    }

    /// Takes one line, with its ending, and returns it if it is a frame of a call chain. `is_open`
    /// says whether there is a sample that frames can be added to.
    fn line(
        &mut self,
        whole: &[u8],
        is_open: &mut bool,
        parsed: &mut ScriptChunk,
    ) -> Option<LineId> {
        let line = whole.trim_ascii_end();
        let is_last = !whole.ends_with(b"\n");
        let start = parsed.frames.len();
        if !whole.starts_with(b"\t") || line.is_empty() {
            // `|` starts a line of source code.
            let is_extra = line.starts_with(b"|")
                || (line.starts_with(b" ")
                    && line.get(1).is_some_and(u8::is_ascii_alphabetic)
                    && without_trailer(line).is_empty());
            if line.is_empty()
                || is_extra
                || line.starts_with(b"#")
                || line.starts_with(b"PERF_RECORD_")
            {
                let has_chain = parsed.entries.last().is_some_and(|entry| entry.has_chain);
                let is_indent = whole.starts_with(b"\t")
                    || (has_chain && line.is_empty() && whole.starts_with(b" "));
                parsed.is_cut |= is_last && is_indent && !parsed.entries.is_empty();
                *is_open &= self.anchor != HeadingAnchor::Absent;
                return None;
            }
            let known = self.headings.find(line);
            if let Some(heading) = known.or_else(|| {
                self.heading(line)
                    .inspect(|new| self.headings.remember(line, new))
            }) {
                let mut keep = |text: &[u8]| {
                    parsed.text.extend(text);
                    parsed.text.len() - text.len()..parsed.text.len()
                };
                let comm = keep(heading.comm);
                let event = keep(heading.event);
                let payload = keep(heading.payload);
                let numbers = heading.numbers();
                parsed.is_cut = is_last
                    && parsed.entries.last().is_some_and(|last| {
                        last.has_chain
                            || (line.contains(&b'(')
                                && !line.ends_with(b")")
                                && !heading.frame.is_empty())
                    });
                parsed.entries.push(ScriptSample {
                    numbers,
                    comm,
                    event,
                    payload,
                    frames: start..start,
                    has_chain: false,
                });
                parsed.frames.extend(
                    Some(heading.frame)
                        .filter(|frame| !frame.is_empty())
                        .and_then(|frame| self.number(frame, |_| ScriptFrame::parse(frame))),
                );
                *is_open = true;
                return None;
            }
            let last_frame = parsed.frames.last_mut().filter(|_| {
                parsed
                    .entries
                    .last()
                    .is_some_and(|entry| entry.frames.start < start)
            });
            if let Some(last) = last_frame.filter(|_| line.starts_with(b"  ") && line[2] != b' ') {
                let key = [&[0][..], &last.to_le_bytes(), line].concat();
                if let Some(number) =
                    self.number(&key, |own| own.frames[*last as usize].with_source(line))
                {
                    *last = number;
                    return None;
                }
            }
        }
        let known = self.intern(whole, |_| match line[0] {
            b'\t' => ScriptFrame::parse_in_chain(line),
            b' ' => ScriptFrame::parse(line),
            _ => ScriptFrame::parse_unindented(line),
        });
        let frame = self.lines.frame(known);
        if frame.is_some()
            && self.anchor == HeadingAnchor::Absent
            && (!*is_open || !whole.starts_with(b"\t"))
        {
            parsed.entries.push(ScriptSample {
                frames: start..start,
                ..ScriptSample::default()
            });
            *is_open = true;
        }
        let has_module = |number: &u32| self.frames[*number as usize].module.is_some();
        match (frame, parsed.entries.last_mut()) {
            (_, Some(_))
                if is_last
                    && (frame.is_none()
                        || (parsed.frames.last().is_some_and(has_module)
                            && !frame.iter().any(has_module))) =>
            {
                // An unfinished line that is not indented would have started another sample.
                if !line[0].is_ascii_whitespace() && !self.is_in_unindented_chain(parsed) {
                    parsed.entries.push(ScriptSample {
                        frames: start..start,
                        ..ScriptSample::default()
                    });
                }
                parsed.is_cut = true;
            }
            (Some(_), Some(_)) if *is_open => {
                parsed.add_to_chain(frame);
                // Without headings, a line that has no tab is a sample of its own.
                return Some(known)
                    .filter(|_| self.anchor != HeadingAnchor::Absent || whole.starts_with(b"\t"));
            }
            _ => {
                parsed.bad_lines.add(parsed.lines);
                // After a blank line this was a heading, and its frames are not the previous
                // sample's.
                *is_open &= line[0].is_ascii_whitespace();
            }
        }
        None
    }
}
