//! Decides whether a text is the output of `perf script`, and which columns it has.
//!
//! Much other text has numbers and words that end in colons. So there must be one whole sample of
//! the right shape, and at least half of the lines from there on must fit too.

use super::script_line::{HeadingAnchor, SampleHeading, ScriptFrame};
use crate::input::shared::text::content_lines;

/// The first sample must be within this many lines. perf's own messages may come before it.
const LINES_TO_FIRST_SAMPLE: usize = 40;
const LINES_CHECKED: usize = 200;

/// The column that marks the headings in `head`, or `None` if it is not `perf script` text.
pub fn anchor(head: &[u8]) -> Option<HeadingAnchor> {
    let lines: Vec<_> = content_lines(head)
        .filter(|line| !line.starts_with(b"PERF_RECORD_"))
        .take(LINES_CHECKED)
        .collect();
    if lines
        .iter()
        .take(LINES_TO_FIRST_SAMPLE)
        .all(|line| line.contains(&0))
    {
        return None;
    }
    let sample_at =
        |at: usize| Some((at, anchor_of_sample(lines[at], lines.get(at + 1).copied())?));
    let Some((start, anchor)) = (0..lines.len().min(LINES_TO_FIRST_SAMPLE)).find_map(sample_at)
    else {
        let fits = |line: &&[u8]| frame_in_chain(line).is_some() || line.starts_with(b"  ");
        let has_only_frames =
            is_surely_frame(lines[0]) && lines[0].len() > 16 && lines.iter().all(fits);
        return has_only_frames.then_some(HeadingAnchor::Absent);
    };
    // Source lines, registers and the like are indented. Without a time, nearly any line parses as
    // a heading.
    let fits = |&at: &usize| {
        let line = lines[at];
        let is_heading = match anchor {
            HeadingAnchor::Time => SampleHeading::parse(line, anchor, true).is_some(),
            _ => sample_at(at).is_some(),
        };
        line[0].is_ascii_whitespace()
            || line.starts_with(b"|")
            || frame_in_chain(line).is_some()
            || is_heading
    };
    let rest = start..lines.len();
    (rest.clone().filter(fits).count() * 2 >= rest.len()).then_some(anchor)
}

/// The column that marks `line` as a heading, if it surely starts a sample. `next` is the line
/// after it.
fn anchor_of_sample(line: &[u8], next: Option<&[u8]>) -> Option<HeadingAnchor> {
    if line.starts_with(b"\t") || line.contains(&0) {
        return None;
    }
    // Samples without call chains look like frames themselves.
    let chain = next.filter(|next| {
        frame_in_chain(next).is_some() && (next.starts_with(b"\t") || !is_indented_frame(line))
    });
    let is_sample = |&anchor: &HeadingAnchor| {
        let Some(heading) = SampleHeading::parse(line, anchor, true) else {
            return false;
        };
        let has_more =
            heading.has_numbers() || !heading.event.is_empty() || !heading.comm.is_empty();
        if has_more && is_surely_frame_column(heading.frame) {
            return true;
        }
        match (anchor, chain) {
            (HeadingAnchor::Time, Some(_)) => true,
            (HeadingAnchor::Time, None) => is_surely_heading(&heading),
            (HeadingAnchor::Event, Some(frame)) => is_surely_frame(frame),
            (_, Some(frame)) => is_surely_frame(frame) && frame[0].is_ascii_whitespace(),
            (_, None) => false,
        }
    };
    [
        HeadingAnchor::Time,
        HeadingAnchor::Event,
        HeadingAnchor::Bare,
    ]
    .into_iter()
    .find(is_sample)
}

/// Whether a heading without frames is convincing. Besides its time it needs an event, and two of
/// these: a time to the microsecond, a thread id, a period, and a group in the event's name.
fn is_surely_heading(heading: &SampleHeading<'_>) -> bool {
    let has_microseconds = heading
        .time_word
        .split(|&byte| byte == b'.')
        .nth(1)
        .is_some_and(|digits| digits.len() > 6);
    let signs = [
        has_microseconds,
        heading.tid.is_some(),
        heading.period.is_some(),
        heading.event.contains(&b':'),
    ];
    !heading.event.is_empty() && signs.into_iter().filter(|&sign| sign).count() >= 2
}

/// Parses `line`, which must not be empty, if it could be a frame of a call chain.
fn frame_in_chain(line: &[u8]) -> Option<ScriptFrame> {
    if !line[0].is_ascii_whitespace() {
        return ScriptFrame::parse_unindented(line);
    }
    ScriptFrame::parse(line)
        .filter(|frame| frame.symbol.is_some() || frame.module.is_some() || line.len() == 17)
}

fn is_indented_frame(line: &[u8]) -> bool {
    line[0].is_ascii_whitespace() && frame_in_chain(line).is_some()
}

/// Whether `line` can only be a frame, which a count and a word could otherwise pass for. A real
/// frame has its module, or has its address after a tab or in perf's column.
fn is_surely_frame(line: &[u8]) -> bool {
    let indent = line
        .iter()
        .take_while(|byte| byte.is_ascii_whitespace())
        .count();
    let digits = line[indent..]
        .iter()
        .take_while(|byte| byte.is_ascii_hexdigit())
        .count();
    let Some(frame) = frame_in_chain(line).filter(|_| !line[indent..].starts_with(b"0x")) else {
        return false;
    };
    frame.module.as_deref().is_some_and(is_module)
        || (line.starts_with(b"\t") && indent + digits == 17)
        || (indent + digits >= 16 && is_address(&line[indent..][..digits]))
}

/// Whether `text`, the end of a heading, can only be the frame of a sample without a call chain. A
/// count in a wide column could otherwise pass for one.
fn is_surely_frame_column(text: &[u8]) -> bool {
    let digits = text
        .split(u8::is_ascii_whitespace)
        .next()
        .unwrap_or_default();
    ScriptFrame::parse(text).is_some_and(|frame| {
        frame
            .module
            .as_deref()
            .is_some_and(|module| is_module(module) || is_address(digits))
            || (is_address(digits)
                && (frame.symbol.is_some() || digits.iter().any(u8::is_ascii_alphabetic)))
    })
}

/// Whether what a frame has in parentheses is a path or a name such as `[vdso]`, rather than a
/// remark such as `(0.0%)`.
fn is_module(text: &[u8]) -> bool {
    text.is_empty() || text.contains(&b'/') || text[0] == b'['
}

/// Whether `digits` look like an address as perf prints it. That is in lower case and not short,
/// since no code lies in the first pages of memory.
fn is_address(digits: &[u8]) -> bool {
    digits.len() >= 5
        && digits.iter().any(u8::is_ascii_digit)
        && !digits.iter().any(u8::is_ascii_uppercase)
}
