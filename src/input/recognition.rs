//! Decides which format an input is in. Every format needs evidence of its own: none is a fallback
//! for input that matches nothing else.

use super::formats::{core, ftrace, go, gperftools, heap, jfr, json, osv, perf, pprof, text};
use super::io::source::ByteWindow;
use super::{HEAD_BYTES, InputFormat, foreign};
use crate::diagnostics::{Error, Result};
use crate::model::limits;

/// The formats that have a magic number or another unmistakable sign, in the order in which they
/// are tried.
const BY_SIGNATURE: &[InputFormat] = &[
    perf::SNAPSHOT_FORMAT,
    perf::HEAP_FORMAT,
    perf::FORMAT,
    core::FORMAT,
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

/// The formats that can be told only by their general shape. Other files could pass for these, so
/// they are tried last, after the formats that we know and do not read.
const BY_SHAPE: &[InputFormat] = &[pprof::FORMAT, text::PERF_SCRIPT, text::FOLDED];

/// Finds the format of `source` without consuming any of it. The error says as much as is known
/// about an input that is in none.
pub fn recognise(source: &mut ByteWindow) -> Result<&'static InputFormat> {
    let mut wanted = HEAD_BYTES;
    loop {
        let head = source.peek(wanted);
        check_encoding(head)?;
        check_line_endings(head)?;
        let among = |formats: &'static [InputFormat]| {
            formats.iter().find(|format| (format.recognise)(head))
        };
        if let Some(format) = among(BY_SIGNATURE) {
            return Ok(format);
        }
        let refusal = foreign::refusal(head);
        let shaped = among(BY_SHAPE);
        // Text may start with a long header, or with one very deep stack.
        let may_look_further =
            head.len() >= wanted && wanted < limits::MAX_LINE_BYTES && !head.contains(&0);
        match (refusal, shaped) {
            (Some(refusal), _) => return Err(refusal),
            (None, Some(format)) => return Ok(format),
            (None, None) if may_look_further => wanted *= 8,
            (None, None) if let Some(refusal) = foreign::tracer_refusal(head) => {
                return Err(refusal);
            }
            (None, None) => {
                let unknown = describe_unknown(head, head.len() < wanted);
                return Err(source.damage().map_or(unknown, Error::input));
            }
        }
    }
}

/// The error for an input that matches no format. `is_whole` says that `head` is all of it.
fn describe_unknown(head: &[u8], is_whole: bool) -> Error {
    match head {
        _ if head.trim_ascii().is_empty() => Error::input("the input is empty"),
        [1 | 2 | 4..=9, 0, 0, 0, ..] => Error::input(format!(
            "this looks like an OSv trace of version {}; only 3 is known",
            head[0]
        )),
        _ if json::is_object(head)
            && is_whole
            && let Err(error) =
                json::parse::<serde::de::IgnoredAny>(&String::from_utf8_lossy(head)) =>
        {
            error
        }
        _ if head.len() >= limits::MAX_LINE_BYTES
            && !head.contains(&b'\n')
            && !json::is_object(head) =>
        {
            super::io::source::too_long(0)
        }
        _ => {
            let formats = BY_SIGNATURE.iter().chain(BY_SHAPE);
            let mut names: Vec<_> = formats.map(|format| format.name).collect();
            names.dedup();
            Error::input(format!(
                "not a format that trace reads; tried {}",
                names.join(", ")
            ))
        }
    }
}

/// Refuses UTF-16 text that has no byte order mark. Only marked text is decoded, and any other
/// refusal would hide the cause. Such text starts with ASCII characters that alternate with zeros.
pub fn check_encoding(head: &[u8]) -> Result<()> {
    let encoding = match head {
        [9..=126, 0, 9..=126, 0, 9..=126, 0, 9..=126, 0, ..] => "UTF-16LE",
        [0, 9..=126, 0, 9..=126, 0, 9..=126, 0, 9..=126, ..] => "UTF-16BE",
        _ => return Ok(()),
    };
    Err(Error::input(format!(
        "this is UTF-16 text without a byte order mark; convert it with `iconv -f {encoding} -t \
         UTF-8`"
    )))
}

/// Refuses text whose lines end in a carriage return alone. It would pass for one long line, and so
/// for one folded stack or one comment. JSON is let through, since it does not depend on lines.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unmarked_utf16_is_refused_with_its_byte_order() {
        let units = || "main;work 3\n".encode_utf16();
        for (bytes, encoding) in [
            (
                Vec::from_iter(units().flat_map(u16::to_le_bytes)),
                "UTF-16LE",
            ),
            (
                Vec::from_iter(units().flat_map(u16::to_be_bytes)),
                "UTF-16BE",
            ),
        ] {
            let mut source = ByteWindow::new(std::io::Cursor::new(bytes));
            let message = recognise(&mut source).err().unwrap().to_string();
            assert!(message.contains("without a byte order mark"), "{message}");
            assert!(message.contains(encoding), "{message}");
        }
    }
}
