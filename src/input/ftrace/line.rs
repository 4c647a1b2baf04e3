//! The line of one event: `TASK-PID (TGID) [CPU] FLAGS TIME: REST`, of which the group and the flags may be left out.

use crate::input::text::decimal;
use crate::model::{Context, SECOND};

#[derive(Clone, Copy)]
pub struct Task<'a> {
    /// Empty if the kernel had forgotten it.
    pub name: &'a [u8],
    pub id: u32,
}

impl<'a> Task<'a> {
    /// `NAME-PID`.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let text = text.trim_ascii();
        let dash = memchr::memrchr(b'-', text).filter(|&dash| dash > 0)?;
        let name = if &text[..dash] == b"<...>" { b"" } else { &text[..dash] };
        Some(Self { name, id: decimal(&text[dash + 1..])?.try_into().ok()? })
    }
}

pub struct EventLine<'a> {
    pub task: Task<'a>,
    pub process: Option<u32>,
    pub cpu: u32,
    pub context: Option<Context>,
    pub time: u64,
    /// Whether the clock is one that only counts, such as `counter` or `x86-tsc`.
    pub is_counted: bool,
    pub rest: &'a [u8],
}

/// `SECONDS.FRACTION` in nanoseconds.
pub fn seconds(text: &[u8]) -> Option<u64> {
    let (whole, fraction) = text.split_at(memchr::memchr(b'.', text)?);
    let scale = 10u64.pow(10u32.checked_sub(fraction.len().try_into().ok()?)?);
    decimal(whole)?.checked_mul(SECOND)?.checked_add(decimal(&fraction[1..])? * scale)
}

impl<'a> EventLine<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        // A task's name may have brackets too, but is short.
        memchr::memchr_iter(b'[', &line[..line.len().min(128)]).find_map(|bracket| Self::parse_around(line, bracket))
    }

    fn parse_around(line: &'a [u8], bracket: usize) -> Option<Self> {
        let before = line[..bracket].trim_ascii_end();
        let after = &line[bracket + 1..];
        let close = after.iter().take(8).position(|&byte| byte == b']')?;
        let cpu = decimal(&after[..close])?.try_into().ok()?;
        let group = before.strip_suffix(b")").and_then(|open| Some(open.split_at(memchr::memrchr(b'(', open)?)));
        let task = Task::parse(group.map_or(before, |(task, _)| task))?;
        let process = group.and_then(|(_, digits)| decimal(digits[1..].trim_ascii())?.try_into().ok());
        let colon = close + after[close..].iter().take(64).position(|&byte| byte == b':')?;
        let columns = after[close + 1..colon].trim_ascii();
        let (flags, stamp) = columns.split_at(memchr::memrchr(b' ', columns).map_or(0, |space| space + 1));
        let context = match flags.trim_ascii() {
            [] => None,
            [_, _, b'h' | b'H' | b'z' | b'Z', ..] => Some(Context::Interrupt),
            [_, _, b's', ..] => Some(Context::SoftInterrupt),
            [_, _, b'.', ..] => Some(Context::Thread),
            _ => return None,
        };
        let time = seconds(stamp).or_else(|| decimal(stamp))?;
        let is_counted = !stamp.contains(&b'.');
        Some(Self { task, process, cpu, context, time, is_counted, rest: after[colon + 1..].trim_ascii() })
    }
}
