//! Decodes the fields of a tracepoint whose payload is already text, as the kernel and perf print
//! it.

use super::text::hex;
use crate::model::{Decode, FieldValue};

/// Reads `a=1 b=two words`, `fd: 0x3, count: 0x10`, and the few other shapes that common
/// tracepoints have.
#[derive(Debug)]
pub struct TextFields;

fn value(text: &str) -> FieldValue<'_> {
    let number = match text {
        "(nil)" => Some(0),
        _ if text.starts_with("0x") => hex(text.as_bytes()).map(i128::from),
        _ => text.parse().ok(),
    };
    number.map_or(FieldValue::Text(text.into()), FieldValue::Int)
}

/// Parses the payloads of `raw_syscalls`: `NR 12 (0, c, ...)` for an entry, and `NR 12 = 0` for an
/// exit.
fn raw_syscall(text: &str) -> Option<Vec<(&str, FieldValue<'_>)>> {
    const NAMES: [&str; 6] = ["args.0", "args.1", "args.2", "args.3", "args.4", "args.5"];
    let (number, rest) = text.strip_prefix("NR ")?.split_once(' ')?;
    let arguments = rest
        .trim_matches(['(', ')'])
        .split(", ")
        .map_while(|word| Some(FieldValue::Int(hex(word.as_bytes())?.into())));
    let result = rest.strip_prefix("= ").map(|result| ("ret", value(result)));
    Some(
        [("id", value(number))]
            .into_iter()
            .chain(NAMES.into_iter().zip(arguments))
            .chain(result)
            .collect(),
    )
}

/// Parses the short forms of the scheduler's events: `a:1 [120] S ==> b:2 [120]` for a switch, and
/// `b:2 [120] CPU:003` for a wake-up.
fn scheduler(text: &str) -> Option<Vec<(&str, FieldValue<'_>)>> {
    fn task(text: &str) -> Option<(FieldValue<'_>, FieldValue<'_>, &str)> {
        let (task, rest) = text.rsplit_once(" [")?;
        let (name, pid) = task.rsplit_once(':')?;
        Some((
            FieldValue::Text(name.into()),
            FieldValue::Int(pid.parse().ok()?),
            rest.split_once(']')?.1.trim(),
        ))
    }
    let Some((previous, next)) = text.split_once(" ==> ") else {
        return task(text)
            .filter(|task| task.2.contains("CPU:"))
            .map(|(name, pid, _)| vec![("comm", name), ("pid", pid)]);
    };
    let (name, pid, state) = task(previous)?;
    let (next_name, next_pid, _) = task(next)?;
    Some(vec![
        ("prev_comm", name),
        ("prev_pid", pid),
        ("prev_state", FieldValue::Text(state.into())),
        ("next_comm", next_name),
        ("next_pid", next_pid),
    ])
}

/// Parses `name=value` and `name: value` pairs. A value may have spaces, and runs up to the next
/// word that starts such a pair.
fn pairs(text: &str) -> Vec<(&str, FieldValue<'_>)> {
    let word_starts = [0]
        .into_iter()
        .chain(text.match_indices(' ').map(|(at, _)| at + 1));
    let key_at = |start: usize| {
        let length = text[start..]
            .find(|c: char| !c.is_alphanumeric() && !"_.-".contains(c))
            .filter(|&length| length > 0)?;
        let mark = ["=", ": "]
            .into_iter()
            .find(|mark| text[start + length..].starts_with(mark))?;
        Some((start, start + length, start + length + mark.len()))
    };
    let keys: Vec<_> = word_starts.filter_map(key_at).collect();
    let ends = keys.iter().skip(1).map(|key| key.0).chain([text.len()]);
    let field = |(&(start, name_end, value_start), end): (&(usize, usize, usize), usize)| {
        let rest = text[value_start.min(end)..end]
            .trim_end()
            .trim_end_matches(" ==>")
            .trim_end_matches(',');
        (&text[start..name_end], value(rest))
    };
    keys.iter().zip(ends).map(field).collect()
}

impl Decode for TextFields {
    fn fields<'a>(&'a self, payload: &'a [u8]) -> Vec<(&'a str, FieldValue<'a>)> {
        let text = payload
            .utf8_chunks()
            .next()
            .map_or("", |chunk| chunk.valid());
        // A system call's exit is its result alone.
        let result = || {
            Some(vec![(
                "ret",
                FieldValue::Int((hex(payload).filter(|_| text.starts_with("0x"))? as i64).into()),
            )])
        };
        raw_syscall(text)
            .or_else(|| scheduler(text))
            .or_else(result)
            .unwrap_or_else(|| pairs(text))
    }

    fn describe(&self, payload: &[u8]) -> String {
        String::from_utf8_lossy(payload).into_owned()
    }
}
