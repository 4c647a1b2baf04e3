//! Which format an input is in. Each needs evidence of its own: none is the fallback.

use super::formats::{ftrace, go, gperftools, heap, jfr, json, osv, perf, pprof, text};
use super::io::source::ByteWindow;
use super::{Format, foreign};
use crate::diagnostics::{Error, Result};
use crate::model::limits;

/// Formats with a mark that nothing else has, tried in order.
const MARKED: &[Format] = &[
    perf::FORMAT,
    osv::V3,
    osv::DUMP,
    gperftools::FORMAT,
    jfr::FORMAT,
    heap::HEAPTRACK,
    heap::MTRACE,
    heap::JEMALLOC,
    heap::GPERFTOOLS,
    heap::XTREE,
    heap::MASSIF,
    go::FORMAT,
    json::CHROME,
    json::SPEEDSCOPE,
    json::FIREFOX,
    json::DHAT,
    json::DHAT_COUNTS,
    json::V8_HEAP,
    json::V8,
    json::GPROF2DOT,
    json::ADDRESSES,
    json::HOST_PROFILE,
    ftrace::GRAPH,
    ftrace::EVENTS,
    text::BPFTRACE,
    text::DTRACE,
];

/// Formats that are known only by their shape. They are tried last, after the files that we know and do not read.
const SHAPED: &[Format] = &[pprof::FORMAT, text::PERF_SCRIPT, text::FOLDED];

/// How much of an input a format is first shown.
pub const HEAD_BYTES: usize = 128 << 10;

pub fn recognise(source: &mut ByteWindow) -> Result<&'static Format> {
    let mut wanted = HEAD_BYTES;
    loop {
        let head = source.peek(wanted);
        check_line_endings(head)?;
        let among =
            |formats: &'static [Format]| formats.iter().find(|format| (format.recognise)(head));
        if let Some(format) = among(MARKED) {
            return Ok(format);
        }
        let refusal = foreign::refusal(head);
        let shaped = among(SHAPED);
        // Text may start with a long header, or with one very deep stack.
        let may_look_further =
            head.len() >= wanted && wanted < limits::LINE_BYTES && !head.contains(&0);
        match (refusal, shaped) {
            (Some(refusal), _) => return Err(refusal),
            (None, Some(format)) => return Ok(format),
            (None, None) if may_look_further => wanted *= 8,
            (None, None) if let Some(refusal) = foreign::last_refusal(head) => return Err(refusal),
            (None, None) => {
                let what = describe_unknown(head, head.len() < wanted);
                return Err(Error::input(source.damage().map_or(what, str::to_owned)));
            }
        }
    }
}

fn describe_unknown(head: &[u8], is_whole: bool) -> String {
    match head {
        _ if head.trim_ascii().is_empty() => "the input is empty".to_owned(),
        [1 | 2 | 4..=9, 0, 0, 0, ..] => format!(
            "this looks like an OSv trace of version {}; only 3 is known",
            head[0]
        ),
        _ if json::is_object(head)
            && is_whole
            && let Err(error) =
                json::parse::<serde::de::IgnoredAny>(&String::from_utf8_lossy(head)) =>
        {
            error.to_string()
        }
        _ if head.len() >= limits::LINE_BYTES
            && !head.contains(&b'\n')
            && !json::is_object(head) =>
        {
            super::io::source::too_long(0).to_string()
        }
        _ => {
            let names: Vec<_> = MARKED
                .iter()
                .chain(SHAPED)
                .map(|format| format.name)
                .collect();
            format!("not a format that trace reads; tried {}", names.join(", "))
        }
    }
}

/// Text whose lines end in CR would pass for one long line: one folded stack, or one comment. JSON has no lines to lose.
pub fn check_line_endings(head: &[u8]) -> Result<()> {
    let text = head.trim_ascii();
    if memchr::memchr2(b'\n', 0, text).is_none()
        && text.contains(&b'\r')
        && !json::is_object(head)
        && !json::is_array_of_objects(head)
    {
        return Err(Error::input(
            "its lines end in a carriage return alone; convert them with `tr '\\r' '\\n'`",
        ));
    }
    Ok(())
}
