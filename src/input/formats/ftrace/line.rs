//! Parses the columns that start the line of an ftrace event.
//!
//! The line is `BUFFER: TASK-PID (TGID) [CPU] FLAGS TIME: REST`, where the buffer, the TGID and the
//! flags may be left out. Only `trace-cmd report` prints the buffer, which is the name of an ftrace
//! instance or of one of several files.

use crate::input::shared::text::decimal;
use crate::model::{CpuContext, SECOND};

/// The kernel cuts the name of a task to this many bytes.
const MAX_TASK_NAME_BYTES: usize = 15;
/// The CPU's column starts within this many bytes, even after the longest name of a file.
const MAX_CPU_COLUMN_OFFSET: usize = 320;

/// A thread, as ftrace names it.
#[derive(Clone, Copy)]
pub struct FtraceTask<'a> {
    /// The task's `comm`, or empty if the kernel had forgotten it.
    pub name: &'a [u8],
    pub id: u32,
}

impl<'a> FtraceTask<'a> {
    /// Parses `NAME-PID`.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let text = text.trim_ascii();
        let dash = memchr::memrchr(b'-', text).filter(|&dash| dash > 0)?;
        let name = if &text[..dash] == b"<...>" {
            b""
        } else {
            &text[..dash]
        };
        Some(Self {
            name,
            id: decimal(&text[dash + 1..])?.try_into().ok()?,
        })
    }
}

/// The columns of one event's line.
pub struct EventLine<'a> {
    /// The name of the ftrace instance, or empty for the top-level buffer.
    pub buffer: &'a [u8],
    pub task: FtraceTask<'a>,
    /// The TGID, if the line has that column.
    pub process: Option<u32>,
    pub cpu: u32,
    /// Whether the CPU was in a thread or an interrupt, if the line has a column of flags.
    pub context: Option<CpuContext>,
    /// The timestamp, in nanoseconds, or in ticks if `is_counter_clock`.
    pub time: u64,
    /// Whether the trace clock counts ticks rather than time, as `counter` and `x86-tsc` do.
    pub is_counter_clock: bool,
    /// The text after the timestamp: the event's name and fields.
    pub rest: &'a [u8],
}

/// Parses `SECONDS.FRACTION` into nanoseconds.
pub fn parse_seconds(text: &[u8]) -> Option<u64> {
    let (whole, fraction) = text.split_at(memchr::memchr(b'.', text)?);
    let scale = 10u64.pow(10u32.checked_sub(fraction.len().try_into().ok()?)?);
    decimal(whole)?
        .checked_mul(SECOND)?
        .checked_add(decimal(&fraction[1..])? * scale)
}

/// Splits `text` at its first `: `, which is where trace-cmd ends the name of a buffer.
pub fn split_buffer(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let colon =
        memchr::memchr_iter(b':', text).find(|&colon| text.get(colon + 1) == Some(&b' '))?;
    Some((
        text[..colon].trim_ascii_start(),
        &text[colon + ": ".len()..],
    ))
}

/// The buffer and the task in `BUFFER: NAME-PID`. A task's own name may have a colon, as in
/// `sshd: alice`. But trace-cmd pads names to 16 columns, so after a buffer the text is too long
/// for a name, and has more than one space.
fn buffer_and_task(text: &[u8]) -> Option<(&[u8], FtraceTask<'_>)> {
    let task = FtraceTask::parse(text)?;
    match split_buffer(task.name) {
        Some((buffer, name)) if task.name.len() > MAX_TASK_NAME_BYTES || name.starts_with(b" ") => {
            Some((buffer, FtraceTask::parse(split_buffer(text)?.1)?))
        }
        _ => Some((b"", task)),
    }
}

/// The context that a column of flags such as `d.h2.` gives, or `None` if it is not such a column.
///
/// The context is the third flag. Real-time kernels with lazy preemption put `L` or `.` there and
/// the context fourth. Elsewhere the fourth is a depth in hex, which is never one of the letters of
/// a context.
fn context_of(flags: &[u8]) -> Option<CpuContext> {
    let of_letter = |letter: &u8| match letter {
        b'h' | b'H' | b'z' | b'Z' => Some(CpuContext::Interrupt),
        b's' => Some(CpuContext::SoftInterrupt),
        _ => None,
    };
    match flags.get(2)? {
        b'.' | b'L' => flags
            .get(3)
            .and_then(of_letter)
            .or(Some(CpuContext::Thread)),
        third => of_letter(third),
    }
}

impl<'a> EventLine<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        // A task's name may have brackets too.
        memchr::memchr_iter(b'[', &line[..line.len().min(MAX_CPU_COLUMN_OFFSET)])
            .find_map(|bracket| Self::parse_around(line, bracket))
    }

    /// Parses `line` on the assumption that its `[CPU]` column starts at the offset `bracket`.
    fn parse_around(line: &'a [u8], bracket: usize) -> Option<Self> {
        let before = line[..bracket].trim_ascii_end();
        let after = &line[bracket + 1..];
        let close = after.iter().take(8).position(|&byte| byte == b']')?;
        let cpu = decimal(&after[..close])?.try_into().ok()?;
        let group = before
            .strip_suffix(b")")
            .and_then(|open| Some(open.split_at(memchr::memrchr(b'(', open)?)));
        let (buffer, task) = buffer_and_task(group.map_or(before, |(task, _)| task))?;
        let process =
            group.and_then(|(_, digits)| decimal(digits[1..].trim_ascii())?.try_into().ok());
        let colon = close
            + after[close..]
                .iter()
                .take(64)
                .position(|&byte| byte == b':')?;
        let columns = after[close + 1..colon].trim_ascii();
        let (flags, stamp) =
            columns.split_at(memchr::memrchr(b' ', columns).map_or(0, |space| space + 1));
        let context = match flags.trim_ascii() {
            [] => None,
            flags => Some(context_of(flags)?),
        };
        let time = parse_seconds(stamp).or_else(|| decimal(stamp))?;
        let is_counter_clock = !stamp.contains(&b'.');
        Some(Self {
            buffer,
            task,
            process,
            cpu,
            context,
            time,
            is_counter_clock,
            rest: after[colon + 1..].trim_ascii(),
        })
    }
}
