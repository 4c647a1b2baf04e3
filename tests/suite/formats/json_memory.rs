//! Small compressed files that hold huge JSON values, read with a limit on memory.

use crate::support::{Run, Scratch, gzip, trace_within};

const CHROME: &str = r#"{"traceEvents":[{"ph":"X","name":"a","ts":0,"dur":1}"#;

/// Reads `start`, then `mebibytes` of `filler` over and over, then `end`, under `ulimit -v
/// kibibytes`.
fn read_within(kibibytes: u32, [start, filler, end]: [&str; 3], mebibytes: usize) -> Run {
    let block = gzip(filler.repeat((1 << 20) / filler.len()).as_bytes());
    let scratch = Scratch::new();
    let file = scratch.write(
        "huge.gz",
        [
            gzip(start.as_bytes()),
            block.repeat(mebibytes),
            gzip(end.as_bytes()),
        ]
        .concat(),
    );
    trace_within(kibibytes, &format!("flame {file}"))
}

#[test]
fn a_huge_string_is_refused_at_the_limit_on_its_length() {
    read_within(
        2_000_000,
        [r#"{"events":[],"functions":[{"name":""#, "a", r#""}]}"#],
        1126,
    )
    .fails(
        1,
        "huge.gz: the JSON value at offset 0 is longer than the limit of 1024 MiB",
    );
}

#[test]
fn a_huge_value_or_list_is_refused_at_the_limit_on_memory() {
    let firefox = r#"{"meta":{"version":30,"interval":1},"threads":["#;
    let speedscope = r#"{"$schema":"https://www.speedscope.app/","profiles":["#;
    for parts in [
        [&format!(r#"{CHROME}],"skipped":""#), "a", r#""}"#],
        [&format!(r#"{CHROME},{{"name":""#), "a", r#""}]}"#],
        [&format!(r#"{CHROME},{{"ts":1"#), "1", "}]}"],
        [&format!(r#"{CHROME}],""#), r"\n", r#"":1}"#],
        [r#"{"timeDeltas":["#, "1,", "1]}"],
        [r#"{"head":{"hitCount":0,"children":["#, "{},", "{}]}}"],
        [r#"{"dhatFileVersion":2,"pps":["#, "{},", "{}]}"],
        [r#"{"events":[],"functions":[{"name":""#, "a", r#""}]}"#],
        [speedscope, "{},", "{}]}"],
        [
            &format!(r#"{firefox}{{"samples":{{"data":["#),
            "[0],",
            "[0]]}}]}",
        ],
        [firefox, &format!(r#""{}","#, "a".repeat(100_000)), "{}]}"],
    ] {
        read_within(400_000, parts, 500).fails(
            1,
            "huge.gz` needs more than the limit of 400000 KiB that `ulimit -v` sets",
        );
    }
}

#[test]
fn large_values_that_fit_are_read() {
    let start = format!(r#"{CHROME}],"other":""#);
    assert_eq!(
        read_within(600_000, [&start, "a", r#""}"#], 20).ok().out,
        "a 1000\n"
    );
    let start = format!(r#"{CHROME},{{"ph":"X","name":"b","ts":1,"dur":2,"args":{{"source":""#);
    assert_eq!(
        read_within(600_000, [&start, "a", r#""}}]}"#], 6).ok().out,
        "a 1000\nb 2000\n"
    );
}
