//! Small compressed files that unpack to a great many tiny entries, read under `ulimit -v`.

use prost::encoding::bytes;

use crate::formats::Pprof;
use crate::support::{Run, Scratch, trace_within};

const KIBIBYTES: u32 = 2_000_000;

/// Runs `line` on a file that unpacks to `start`, and then to about so many `mebibytes` of `unit`
/// again and again.
fn run(kibibytes: u32, line: &str, start: &[u8], unit: &[u8], mebibytes: usize) -> Run {
    let packed = |bytes: &[u8]| zstd::encode_all(bytes, 1).unwrap();
    let block = unit.repeat((1usize << 20).div_ceil(unit.len()));
    let scratch = Scratch::new();
    let file = scratch.write(
        "input",
        [packed(start), packed(&block).repeat(mebibytes)].concat(),
    );
    trace_within(kibibytes, &format!("{line} {file}"))
}

fn small_pprof() -> Vec<u8> {
    Pprof {
        names: &["f"],
        locations: vec![vec![1]],
        samples: vec![(vec![1], [3, 3])],
        ..Pprof::default()
    }
    .encode()
}

fn field(number: u32, content: Vec<u8>) -> Vec<u8> {
    let mut field = Vec::new();
    bytes::encode(number, &content, &mut field);
    field
}

#[test]
fn a_pprof_table_of_empty_entries_names_its_limit() {
    for (number, limit) in [
        (1, "256 columns"),
        (3, "1048576 mappings"),
        (6, "8388608 strings"),
    ] {
        run(
            KIBIBYTES,
            "top",
            &small_pprof(),
            &field(number, Vec::new()),
            200,
        )
        .fails(1, limit)
        .says("input: ");
    }
    assert_eq!(
        run(KIBIBYTES, "flame", &small_pprof(), &field(6, Vec::new()), 1)
            .ok()
            .out,
        "f 3\n"
    );
}

#[test]
fn a_pprof_entry_of_empty_lines_or_labels_names_its_limit() {
    for (number, part) in [(4, 4), (2, 3)] {
        let entry = field(number, field(part, Vec::new()).repeat(9 << 20));
        run(KIBIBYTES, "top", &small_pprof(), &entry, 10)
            .fails(1, "longer than the limit of 16 MiB");
    }
}

#[test]
fn a_report_on_a_heap_of_empty_samples_names_its_limit() {
    run(
        KIBIBYTES,
        "memory",
        &small_pprof(),
        &field(2, Vec::new()),
        9,
    )
    .fails(1, "4194304 records in a heap profile");
}

#[test]
fn a_text_stack_without_end_is_refused_once_it_is_too_deep() {
    for (start, frames) in [
        ("@[\n", ",f".repeat(1000) + "\n"),
        ("\n   a`f\n   1\n\n", "   f\n".to_owned()),
        (
            "desc: a\ntime_unit: ms\nsnapshot=0\nheap_tree=peak\n",
            "n1: 1 f\n".to_owned(),
        ),
        (
            "goroutine profile: total 1\n1 @ 0x2\n",
            "#\t0x1\n".to_owned(),
        ),
    ] {
        run(KIBIBYTES, "top", start.as_bytes(), frames.as_bytes(), 4000)
            .fails(1, "deeper than the limit");
    }
}

#[test]
fn memory_that_the_limit_refuses_is_an_error_and_no_abort() {
    run(
        500_000,
        "top",
        &small_pprof(),
        &field(6, vec![b'x'; 1000]),
        600,
    )
    .fails(1, "500000 KiB that `ulimit -v` sets");
}
