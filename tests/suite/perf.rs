//! Real perf.data files, against what `perf script` says of them.

use crate::support::{NAMES, Scratch, fed, read, read_text, stacks, trace};

const AS_PERF: &str = "flame --no-inline --weight samples -g thread-name";

#[test]
fn every_layout_folds_as_perf_script_does() {
    for name in [
        "fp",
        "pipe-zstd",
        "no-callchain",
        "threads-dir",
        "jit",
        "buildid-mmap",
    ] {
        let expected = stacks(&read_text(&format!("tests/data/perf/{name}.folded")));
        assert_eq!(
            trace(&format!("{AS_PERF} {NAMES} tests/data/perf/{name}.data")).stacks(),
            expected,
            "{name}"
        );
    }
}

#[test]
fn a_file_on_a_pipe_keeps_its_closing_sections() {
    assert_eq!(
        fed(
            &format!("{AS_PERF} {NAMES}"),
            read("tests/data/perf/fp.data")
        )
        .stacks(),
        stacks(&read_text("tests/data/perf/fp.folded"))
    );
}

#[test]
fn frame_pointer_stacks_get_inlined_frames() {
    let ours = trace(&format!(
        "flame --weight samples -g thread-name {NAMES} tests/data/perf/fp.data"
    ))
    .stacks();
    assert_eq!(ours, stacks(&read_text("tests/data/perf/fp.inline.folded")));
}

#[test]
fn stack_copies_unwind_to_the_stacks_that_frame_pointers_give() {
    // The program has no `.eh_frame_hdr`, so perf itself finds only the innermost frames.
    let unwound = trace("flame -e samples/demo tests/data/perf/dwarf.data").stacks();
    let walked = trace("flame samples/perf.data").stacks();
    assert!(
        unwound.len() > 10 && unwound.keys().all(|stack| walked.contains_key(stack)),
        "{unwound:?}"
    );
}

#[test]
fn events_of_different_kinds_are_never_added() {
    let first = trace(&format!(
        "flame --weight samples {NAMES} tests/data/perf/group-read.data"
    ))
    .says("choose another with -t")
    .says("page-faults (19)");
    assert_eq!(first.through(""), 320.0);
    assert_eq!(
        trace(&format!(
            "flame -t page-faults {NAMES} tests/data/perf/group-read.data"
        ))
        .through(""),
        710.0
    );
}

#[test]
fn a_cut_file_gives_every_whole_sample() {
    let bytes = read("tests/data/perf/fp.data");
    assert_eq!(
        fed("flame -x --weight samples", &bytes[..30_000])
            .says("truncated at offset")
            .through(""),
        290.0
    );
    assert_eq!(
        fed("flame -x --weight samples", &bytes[..bytes.len() - 600])
            .says("after the samples")
            .through(""),
        427.0
    );
}

#[test]
fn a_record_that_is_half_appended_changes_nothing() {
    let mut bytes = read("tests/data/perf/fp.data");
    bytes[48..56].fill(0);
    let mut end = u64::from_le_bytes(*bytes[40..].first_chunk().unwrap()) as usize;
    let record_size = |at: usize| usize::from(u16::from_le_bytes([bytes[at + 6], bytes[at + 7]]));
    while end < 30_000 {
        end += record_size(end);
    }
    let report = |length: usize| fed("flame -x --weight samples", &bytes[..length]).ok();
    let whole = report(end).says("unfinished");
    assert!(whole.through("") > 200.0);
    for extra in [1, 7, 8, record_size(end) - 1] {
        let torn = report(end + extra);
        assert_eq!(torn.out, whole.out);
        let offset = |length: usize| format!("offset {length} ");
        assert_eq!(
            torn.err.replace(&offset(end + extra), &offset(end)),
            whole.err
        );
    }
}

#[test]
fn a_killed_recorder_loses_nothing() {
    let mut bytes = read("tests/data/perf/fp.data");
    let [start, size] =
        [40, 48].map(|at| u64::from_le_bytes(*bytes[at..].first_chunk().unwrap()) as usize);
    bytes.truncate(start + size);
    bytes[48..56].fill(0);
    assert_eq!(
        fed("flame -x --weight samples", bytes)
            .says("unfinished")
            .through(""),
        427.0
    );
}

#[test]
fn a_rebuilt_binary_gives_no_names() {
    let scratch = Scratch::new();
    let rebuilt = scratch.write("mix", read("tests/data/perf/mix-rebuilt"));
    let run = trace(&format!(
        "flame {NAMES} -e {rebuilt} tests/data/perf/fp.data"
    ))
    .says("another build");
    assert!(run.through("parse_record") == 0.0 && run.through("[mix]") > 0.0);
    trace(&format!(
        "flame --strict {NAMES} -e {rebuilt} tests/data/perf/fp.data"
    ))
    .fails(1, "--strict");
}

#[test]
fn the_summary_says_which_modules_lack_names_and_why() {
    let run = trace(&format!("summary {NAMES} tests/data/perf/fp.data"))
        .shows("Collected 427 samples")
        .shows("io worker");
    run.shows("[libc.so.6]").shows("--symfs");
    let health = trace("summary --format json samples/perf.data").json();
    assert_eq!(
        (&health["lost_events"], &health["stacks"]["unnamed"]),
        (&0.into(), &serde_json::json!([]))
    );
}

#[test]
fn tracepoint_fields_are_listed_and_can_be_picked() {
    trace("list tests/data/perf/offcpu.data").shows("prev_comm=sleeper");
    let picked =
        trace("list --format json --where 'bytes_req > 600 && bytes_req < 1000' tests/data/perf/kmem.data.zst").json();
    let sizes: Vec<_> = picked["events"]
        .as_array()
        .unwrap()
        .iter()
        .map(|event| event["fields"]["bytes_req"].as_u64().unwrap())
        .collect();
    assert!(!sizes.is_empty() && sizes.iter().all(|size| (601..1000).contains(size)));
    trace("list --where 'no_such > 1' tests/data/perf/offcpu.data")
        .ok()
        .says("no event has the fields");
}
