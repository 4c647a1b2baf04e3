//! Reads folded stacks, the input of FlameGraph: `outer;inner VALUE` on each line, or two values
//! for a comparison.

use super::chunks;
use super::chunks::ChunkParser;
use crate::diagnostics::Result;
use crate::input::shared::sums::{StackSums, billionths};
use crate::input::shared::text::{BadLines, content_lines};
use crate::input::{HEAD_BYTES, InputFormat, ReadContext};
use crate::model::{Conventions, EventKind, FrameId, SliceInterner, StackQueue, Unit, limits};

pub const FORMAT: InputFormat = InputFormat {
    name: "folded stacks",
    recognise,
    read,
    conventions: &Conventions::COUNTS,
};

/// Splits off the last word of a line as a weight, in billionths.
fn split_value(line: &[u8]) -> Option<(&[u8], u128)> {
    let line = line.trim_ascii_end();
    let at = line.iter().rposition(|byte| matches!(byte, b' ' | b'\t'))?;
    Some((line[..at].trim_ascii_end(), billionths(&line[at + 1..])?))
}

/// The first lines of content in `head`, without a last one that `head` may have cut short.
fn first_lines(head: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    let whole = if head.len() < HEAD_BYTES {
        head
    } else {
        &head[..memchr::memrchr(b'\n', head).unwrap_or(0)]
    };
    content_lines(whole).take(200)
}

fn recognise(head: &[u8]) -> bool {
    let good = first_lines(head)
        .filter(|line| split_value(line).is_some_and(|(stack, _)| !stack.is_empty()));
    let all = first_lines(head).count();
    let has_callers = good.clone().any(|line| line.contains(&b';'));
    let is_text = !first_lines(head).any(|line| line.contains(&0));
    if all == 0 || !is_text {
        return false;
    }
    // Lines that end in a number are common in other text. In code and prose, a space follows each
    // `;`.
    let is_stack = |line: &&[u8]| {
        line.windows(2)
            .any(|pair| pair[0] == b';' && pair[1] != b' ')
    };
    if has_callers && good.clone().filter(is_stack).count() * 10 >= good.clone().count().min(10) {
        return good.count() * 3 >= all;
    }
    // Without callers, every line must be a name and a count, rather than a row of a table.
    let is_name = |line: &&[u8]| {
        let name = split_value(line).map_or(&[][..], |(name, _)| name);
        let first_word = name
            .split(u8::is_ascii_whitespace)
            .next()
            .unwrap_or_default();
        let has_columns = name.contains(&b'\t') || memchr::memmem::find(name, b"  ").is_some();
        !first_word.is_empty()
            && billionths(first_word).is_none()
            && !has_columns
            && !name.ends_with(b"=")
    };
    good.filter(is_name).count() == all
}

/// Parses chunks of folded stacks, and numbers the names in them.
struct FoldedWorker {
    has_two_values: bool,
    /// The names that this worker has seen. Its chunks refer to them by index.
    names: SliceInterner<u8>,
}

/// The stacks of one chunk, in terms of its worker's numbers for names.
#[derive(Default)]
struct FoldedChunk {
    /// The names that the worker first saw in this chunk, which have its next numbers.
    new_names: Vec<Vec<u8>>,
    /// For each line, where its frames end in `frames`, and its values from the last backwards.
    stacks: Vec<(usize, [u128; 2])>,
    /// The frames of all the stacks, end to end. Each stack has its outermost first.
    frames: Vec<u32>,
    lines: u64,
    bad_lines: BadLines,
}

impl ChunkParser for FoldedWorker {
    type Output = FoldedChunk;

    fn last_record(&self, text: &[u8]) -> Option<usize> {
        memchr::memrchr(b'\n', text).map(|at| at + 1)
    }

    fn parse(&mut self, chunk: &[u8]) -> FoldedChunk {
        let mut parsed = FoldedChunk::default();
        let known = self.names.len();
        for line in pieces(chunk.strip_suffix(b"\n").unwrap_or(chunk), b'\n') {
            parsed.lines += 1;
            // Joining files with `cat` leaves their byte order marks inside.
            let line = line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line);
            let is_comment =
                line.starts_with(b"#") && (line.starts_with(b"# ") || !line.contains(&b';'));
            if is_comment || line.trim_ascii().is_empty() {
                continue;
            }
            let values = split_value(line).and_then(|(rest, last)| match self.has_two_values {
                true => split_value(rest).map(|(stack, first)| (stack, [last, first])),
                false => Some((rest, [last, 0])),
            });
            let Some((stack, values)) = values else {
                parsed.bad_lines.add(parsed.lines);
                continue;
            };
            let names = pieces(stack, b';')
                .filter(|name| !name.is_empty())
                .map(|name| self.names.intern(name));
            if stack.len() <= limits::MAX_STACK_DEPTH {
                parsed.frames.extend(names);
            } else {
                // One frame past the limit is enough for the stack to be refused.
                parsed
                    .frames
                    .extend(names.take(limits::MAX_STACK_DEPTH + 1));
            }
            parsed.stacks.push((parsed.frames.len(), values));
        }
        parsed.new_names = (known..self.names.len())
            .map(|number| self.names.get(number).to_vec())
            .collect();
        parsed
    }
}

/// Splits `text` at each `separator`, with a vectorised search that `slice::split` lacks.
fn pieces(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let ends = memchr::memchr_iter(separator, text).chain([text.len()]);
    ends.scan(0, |start, end| {
        Some(&text[std::mem::replace(start, end + 1)..end])
    })
}

fn read(
    ReadContext {
        source,
        catalog,
        sink,
        ..
    }: ReadContext<'_>,
) -> Result<()> {
    let two_values = |line: &[u8]| {
        split_value(line)
            .and_then(|(rest, _)| split_value(rest))
            .is_some()
    };
    // A single line that ends in two numbers is as likely to have a name that ends in a number.
    let has_two_values =
        first_lines(source.window()).all(two_values) && first_lines(source.window()).count() > 1;
    // The frame of each name, indexed by worker and then by the worker's number for the name.
    let mut names: Vec<Vec<FrameId>> = Vec::new();
    let mut stack = Vec::new();
    let mut queue = StackQueue::default();
    let mut sums = [StackSums::default(), StackSums::default()];
    let mut bad_lines = BadLines::default();
    let mut lines = 0;
    let new_worker = || FoldedWorker {
        has_two_values,
        names: SliceInterner::default(),
    };
    chunks::parse(source, new_worker, |worker, parsed| {
        names.resize_with(names.len().max(worker + 1), Vec::new);
        names[worker].extend(
            parsed
                .new_names
                .iter()
                .map(|name| catalog.named_frame(&String::from_utf8_lossy(name))),
        );
        let mut start = 0;
        for &(end, _) in &parsed.stacks {
            stack.clear();
            stack.extend(
                parsed.frames[start..end]
                    .iter()
                    .rev()
                    .map(|&number| names[worker][number as usize]),
            );
            queue.push_whole(&stack);
            start = end;
        }
        for (stack, (_, values)) in catalog
            .stacks
            .add_all(&mut queue)?
            .into_iter()
            .zip(&parsed.stacks)
        {
            for (sums, &value) in sums.iter_mut().zip(values).filter(|(_, value)| **value > 0) {
                sums.add(stack, value);
            }
        }
        bad_lines.append(&parsed.bad_lines, lines);
        lines += parsed.lines;
        Ok(())
    })?;
    catalog.stacks.seal();
    bad_lines.report(catalog, "a folded stack");
    let columns: &[&str] = if has_two_values {
        &["after", "before"]
    } else {
        &["samples"]
    };
    sums.into_iter().zip(columns).try_for_each(|(sums, name)| {
        sums.send(catalog, sink, EventKind::sampled(*name, Unit::SAMPLES))
    })
}
