//! Formats that we recognise but do not read. Naming the format, with a way to convert it, helps
//! the user more than a list of the formats that were tried.

use memchr::memmem;

use super::formats::json;
use crate::diagnostics::Error;

/// A kind of file that is refused by name.
struct ForeignFormat {
    /// What the file is, as words that follow "this is" in the message.
    what: &'static str,
    recognise: fn(head: &[u8]) -> bool,
    /// What the user can do instead, which ends the message.
    advice: &'static str,
}

const VIA_SPEEDSCOPE: &str = "open it in speedscope, and export it from there";
const VIA_FIREFOX: &str = "open it in the Firefox Profiler, and download it from there";
const VIA_PPROF: &str = "convert it with `pprof -proto`";

/// The formats that are ruled out before those that we know only by their shape, in the order in
/// which they are tried.
const KNOWN: &[ForeignFormat] = &[
    ForeignFormat {
        what: "a callgrind or cachegrind profile",
        recognise: |head| {
            has_line(head, "# callgrind format")
                || (has_line(head, "events: ") && has_line(head, "fn="))
        },
        advice: "it has callers but no stacks; see it with callgrind_annotate, or open it in \
                 speedscope and export it",
    },
    ForeignFormat {
        what: "a profile from Python's cProfile",
        // A marshalled dictionary whose first key is a tuple of three.
        recognise: |head| {
            matches!(
                head,
                [b'{' | 0xfb, b')' | 0xa9, 3, ..] | [b'{' | 0xfb, b'(' | 0xa8, 3, 0, 0, 0, ..]
            )
        },
        advice: "it has callers but no stacks; `flameprof --format=log` estimates folded stacks, \
                 and `py-spy record --format raw` records them",
    },
    ForeignFormat {
        what: "a report from Python's cProfile",
        recognise: |head| contains(head, "ncalls  tottime  percall"),
        advice: "it has no stacks; record with `py-spy record --format raw`",
    },
    ForeignFormat {
        what: "an export from Instruments",
        recognise: |head| head.starts_with(b"<?xml") && contains(head, "<trace-query-result"),
        advice: "convert it with inferno-collapse-xctrace",
    },
    ForeignFormat {
        what: "a call tree copied from Instruments",
        recognise: |head| contains(first_line(head), "\tSymbol Name"),
        advice: VIA_SPEEDSCOPE,
    },
    ForeignFormat {
        what: "the output of macOS's sample or spindump",
        recognise: |head| {
            has_line(head, "Analysis of sampling ")
                || has_line(head, "Call graph:")
                || has_line(head, "Report Version:")
        },
        advice: "convert it with inferno-collapse-sample",
    },
    ForeignFormat {
        what: "a Windows event trace (ETL)",
        // The first event names the session and then the log's file, in UTF-16.
        recognise: |head| {
            head.starts_with(&[0]) && contains(&head[..head.len().min(2048)], ".\0e\0t\0l\0")
        },
        advice: "convert it with `samply import --save-only`",
    },
    ForeignFormat {
        what: "a Java heap dump or profile (hprof)",
        recognise: |head| head.starts_with(b"JAVA PROFILE 1."),
        advice: "open it in Eclipse MAT, or record allocations with -XX:StartFlightRecording",
    },
    ForeignFormat {
        what: "a Java thread dump",
        recognise: |head| {
            has_line(head, "Full thread dump ") || has_line(head, "   java.lang.Thread.State: ")
        },
        advice: "convert it with FlameGraph's stackcollapse-jstack.pl",
    },
    ForeignFormat {
        what: "a dump of Go's goroutines, from debug=2 or from a panic",
        recognise: |head| head.split(|&byte| byte == b'\n').any(starts_goroutine),
        advice: "fetch /debug/pprof/goroutine with debug=1, or without debug",
    },
    ForeignFormat {
        what: "one of pprof's older profiles of Java, contention or threads",
        recognise: |head| {
            let starts = [
                "--- contentionz ",
                "--- heapz ",
                "--- threadz ",
                "--- Thread ",
            ];
            starts
                .iter()
                .any(|start| head.starts_with(start.as_bytes()))
        },
        advice: VIA_PPROF,
    },
    ForeignFormat {
        what: "one of pprof's older profiles of Java",
        recognise: super::formats::gperftools::is_of_java,
        advice: VIA_PPROF,
    },
    ForeignFormat {
        what: "DTrace's histogram from quantize()",
        recognise: |head| contains(head, "--- Distribution ---"),
        advice: "aggregate stacks with count() or sum()",
    },
    ForeignFormat {
        what: "ftrace's output without events, or in its latency, raw or hex format",
        recognise: |head| has_line(head, "# tracer: "),
        advice: "check that tracing was on, and that options such as latency-format are off",
    },
    ForeignFormat {
        what: "trace-cmd's binary file",
        recognise: |head| head.starts_with(b"\x17\x08\x44tracing"),
        advice: "print it with `trace-cmd report -t`",
    },
    ForeignFormat {
        what: "the output of `perf report` or `perf stat`",
        recognise: |head| {
            has_line(head, "# Overhead ")
                || has_line(head, "# Children ")
                || has_line(head, " Performance counter stats")
        },
        advice: "give perf.data itself, or the output of `perf script`",
    },
    ForeignFormat {
        what: "a jitdump file",
        recognise: |head| head.starts_with(b"DTiJ") || head.starts_with(b"JiTD"),
        advice: "add it to its recording with `perf inject --jit`",
    },
    ForeignFormat {
        what: "simpleperf's protobuf",
        recognise: |head| head.starts_with(b"SIMPLEPERF"),
        advice: VIA_FIREFOX,
    },
    ForeignFormat {
        what: "an Android method trace",
        recognise: |head| head.starts_with(b"*version\n") || head.starts_with(b"SLOW"),
        advice: VIA_FIREFOX,
    },
    ForeignFormat {
        what: "gprof's gmon.out",
        recognise: |head| head.starts_with(b"gmon\x01\0") || head.starts_with(b"gmon\0"),
        advice: "it has callers but no stacks; see it with gprof, or record with `trace record`",
    },
    ForeignFormat {
        what: "V8's tick log",
        recognise: |head| head.starts_with(b"v8-version,"),
        advice: "record with `node --cpu-prof`",
    },
    ForeignFormat {
        what: "a V8 heap snapshot",
        recognise: |head| {
            json::has_top_key(head, "snapshot", "{") && contains(head, "\"node_fields\"")
        },
        advice: "it is a graph of objects; record allocation stacks with `node --heap-prof`",
    },
    ForeignFormat {
        what: "a profile from Ruby's stackprof",
        recognise: |head| {
            json::has_top_key(head, "mode", "\"") && json::has_top_key(head, "frames", "{")
        },
        advice: VIA_SPEEDSCOPE,
    },
    ForeignFormat {
        what: "a recording from Safari",
        recognise: |head| {
            json::has_top_key(head, "recording", "{") && json::has_top_key(head, "version", "")
        },
        advice: VIA_SPEEDSCOPE,
    },
    ForeignFormat {
        what: "a profile from GHC",
        recognise: |head| contains(head, "Time and Allocation Profiling Report"),
        advice: "convert it with inferno-collapse-ghcprof",
    },
    ForeignFormat {
        what: "a JSON profile from GHC",
        recognise: |head| json::has_top_key(head, "cost_centres", "["),
        advice: VIA_SPEEDSCOPE,
    },
    ForeignFormat {
        what: "a report from VTune",
        recognise: |head| has_line(head, "Function Stack,"),
        advice: "convert it with inferno-collapse-vtune",
    },
    ForeignFormat {
        what: "a report from Visual Studio",
        recognise: |head| head.starts_with(b"Level,Function Name,"),
        advice: "convert it with inferno-collapse-vsprof",
    },
    ForeignFormat {
        what: "a call graph from FreeBSD's pmcstat",
        recognise: |head| head.starts_with(b"@ ") && first_line(head).ends_with(b" samples]"),
        advice: "convert it with FlameGraph's stackcollapse-pmc.pl",
    },
    ForeignFormat {
        what: "a .NET trace",
        recognise: |head| head.starts_with(b"Nettrace"),
        advice: "convert it with `dotnet-trace convert --format speedscope`",
    },
    ForeignFormat {
        what: "XML, a picture or a web page",
        recognise: |head| {
            ["<?xml", "<svg", "<!DOCTYPE", "<!doctype", "<html"]
                .iter()
                .any(|start| head.starts_with(start.as_bytes()))
        },
        advice: "give the recording that it was made from",
    },
    ForeignFormat {
        what: "a zip archive",
        recognise: |head| head.starts_with(b"PK\x03\x04"),
        advice: "unpack it first",
    },
    ForeignFormat {
        what: "compressed with xz",
        recognise: |head| head.starts_with(b"\xfd7zXZ\0"),
        advice: "pipe it through `xz -dc`",
    },
    ForeignFormat {
        what: "compressed with bzip2",
        recognise: |head| matches!(head, [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..]),
        advice: "pipe it through `bzip2 -dc`",
    },
];

/// Output of tracing tools that has no stacks. These tools can print any text, including formats
/// that we read, so their banners count only once no format has matched.
const TRACERS: &[ForeignFormat] = &[
    ForeignFormat {
        what: "DTrace's output without any stack",
        recognise: |head| has_line(head, "CPU     ID  ") || has_line(head, "dtrace: "),
        advice: "check that its probes fired, and aggregate with @[ustack()] = count()",
    },
    ForeignFormat {
        what: "bpftrace's output without any stack that has a count",
        recognise: |head| has_line(head, "Attach") && contains(head, " probe"),
        advice: "check that its probes fired, and aggregate with @[ustack] = count() or sum()",
    },
];

/// How much of a file is searched for a format's signature. Further on, the same words could be
/// anything, such as a function's name.
const SIGNATURE_BYTES: usize = 8 << 10;

fn contains(text: &[u8], part: &str) -> bool {
    memmem::find(text, part.as_bytes()).is_some()
}

fn first_line(head: &[u8]) -> &[u8] {
    head.split(|&byte| byte == b'\n')
        .next()
        .unwrap_or_default()
        .trim_ascii_end()
}

/// Whether any line of `head` begins with `start`.
fn has_line(head: &[u8], start: &str) -> bool {
    head.split(|&byte| byte == b'\n')
        .any(|line| line.starts_with(start.as_bytes()))
}

/// Whether a line is like `goroutine 7 [chan receive]:`.
fn starts_goroutine(line: &[u8]) -> bool {
    let rest = line.strip_prefix(b"goroutine ").unwrap_or_default();
    rest.first().is_some_and(u8::is_ascii_digit) && rest.trim_ascii_end().ends_with(b"]:")
}

/// The error for a file that starts with `head`, if it is in a format that we know and do not read.
pub fn refusal(head: &[u8]) -> Option<Error> {
    if head.starts_with(b"\x7fELF") {
        let refusal = Error::input("this is an ELF binary, which trace does not read");
        return Some(refusal.with_hint("give a recording, and binaries with -e"));
    }
    refusal_among(KNOWN, head)
}

/// The error for a file that matched no format, if it is DTrace's or bpftrace's output.
pub fn tracer_refusal(head: &[u8]) -> Option<Error> {
    refusal_among(TRACERS, head)
}

fn refusal_among(known: &[ForeignFormat], head: &[u8]) -> Option<Error> {
    let head = &head[..head.len().min(SIGNATURE_BYTES)];
    let ForeignFormat { what, advice, .. } =
        known.iter().find(|foreign| (foreign.recognise)(head))?;
    Some(Error::input(format!(
        "this is {what}, which trace does not read; {advice}"
    )))
}
