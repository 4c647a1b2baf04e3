//! Java Flight Recorder. The recording is of `bench/Work.java`, and the expected stacks are from `jfr print`.

use crate::support::{fed, read, read_text, stacks, trace};

const WORK: &str = "tests/data/java/work.jfr.gz";

#[test]
fn samples_allocations_and_waits_are_those_that_jfr_prints() {
    for weight in ["samples", "requested", "wait"] {
        let expected = stacks(&read_text(&format!("tests/data/java/{weight}.folded")));
        assert_eq!(trace(&format!("flame --strict --weight {weight} {WORK}")).stacks(), expected, "{weight}");
    }
}

#[test]
fn events_have_threads_lines_and_fields() {
    let contended = trace(&format!("flame --weight wait {WORK}")).through("Work.contend");
    assert_eq!(trace(&format!("flame --weight lock {WORK}")).through(""), contended);
    let on_objects = "--weight wait --where 'monitorClass == java.lang.Object'";
    assert_eq!(trace(&format!("flame {on_objects} {WORK}")).through(""), contended);
    trace(&format!("locks {WORK}")).shows("Work.contend Work.java:");
    let of_other = trace(&format!("flame --thread other {WORK}"));
    assert!(of_other.through("Work.compute") > 0.0 && of_other.through("Work.main") == 0.0);
}

#[test]
fn chunks_add_up_and_those_before_a_cut_are_kept() {
    let chunk = read(WORK);
    let one = fed("flame", &chunk).through("");
    assert_eq!(fed("flame --strict", chunk.repeat(3)).through(""), one * 3.0);
    assert_eq!(fed("flame", [&chunk[..], &chunk[..3000]].concat()).says("truncated at offset").through(""), one);
    fed("flame", [&b"FLR\0\0\0\0\x09"[..], &chunk[8..]].concat()).fails(1, "version 0.9");
}
