//! Java Flight Recorder. The recording is of `bench/Work.java`, and the expected stacks are from
//! `jfr print`, without the numbers in lambdas' names and without each thread's first allocation
//! sample.

mod heap;
mod lambdas;
mod native;
mod samples;
mod writer;

use writer::{Declarations, numbers, string};

use crate::support::{fed, read, read_text, stacks, trace};

const WORK: &str = "tests/data/java/work.jfr.gz";

#[test]
fn samples_allocations_and_waits_are_those_that_jfr_prints() {
    for weight in ["samples", "requested", "wait"] {
        let expected = stacks(&read_text(&format!("tests/data/java/{weight}.folded")));
        assert_eq!(
            trace(&format!("flame --strict --weight {weight} {WORK}")).stacks(),
            expected,
            "{weight}"
        );
    }
}

#[test]
fn events_have_threads_lines_and_fields() {
    let contended = trace(&format!("flame --weight wait {WORK}")).through("Work.contend");
    assert_eq!(
        trace(&format!("flame --weight lock {WORK}")).through(""),
        contended
    );
    let on_objects = "--weight wait --where 'monitorClass == java.lang.Object'";
    assert_eq!(
        trace(&format!("flame {on_objects} {WORK}")).through(""),
        contended
    );
    trace(&format!("locks {WORK}")).shows("Work.contend Work.java:");
    let of_other = trace(&format!("flame --thread other {WORK}"));
    assert!(of_other.through("Work.compute") > 0.0 && of_other.through("Work.main") == 0.0);
}

#[test]
fn chunks_add_up_and_those_before_a_cut_are_kept() {
    let chunk = read(WORK);
    let one = fed("flame", &chunk).through("");
    assert_eq!(
        fed("flame --strict", chunk.repeat(3)).through(""),
        one * 3.0
    );
    assert_eq!(
        fed("flame", [&chunk[..], &chunk[..3000]].concat())
            .says("truncated at offset")
            .through(""),
        one
    );
    fed("flame", [&b"FLR\0\0\0\0\x09"[..], &chunk[8..]].concat()).fails(1, "version 0.9");
}

#[test]
fn the_names_that_methods_make_of_shared_strings_count_against_a_limit() {
    let recording = |text: &str, methods: usize| {
        let mut declared = Declarations::default();
        let classes = [
            declared.class("id=2 name=long", &[]),
            declared.class("id=3 name=java.lang.String", &[]),
            declared.class(
                "id=4 name=M",
                &[
                    "name=type class=3 constantPool=true",
                    "name=name class=3 constantPool=true",
                ],
            ),
            declared.class(
                "id=5 name=Frame",
                &["name=method class=4 constantPool=true"],
            ),
            declared.class("id=6 name=Stack", &["name=frames class=5 dimension=1"]),
            declared.class(
                "id=7 name=Sample",
                &[
                    "name=startTime class=2",
                    "name=stackTrace class=6 constantPool=true",
                ],
            ),
        ];
        // A checkpoint with three pools: of one string, of the methods, and of one stack that has
        // them all.
        let mut pools = [
            numbers(&[1, 0, 0, 0]),
            vec![0],
            numbers(&[3, 3, 1, 1]),
            string(text),
        ]
        .concat();
        pools.extend(numbers(&[4, methods]));
        pools.extend((0..methods).flat_map(|key| numbers(&[key, 1, 1])));
        pools.extend(numbers(&[6, 1, 1, methods]));
        pools.extend((0..methods).flat_map(|key| numbers(&[key])));
        declared.chunk(&classes, &[numbers(&[7, 1, 1]), pools])
    };
    assert_eq!(fed("flame", recording("a", 2)).ok().out, "a.a;a.a 1\n");
    fed("flame", recording(&"a".repeat(16_000), 1200))
        .fails(1, "methods' names come to more than the limit");
}

#[cfg(target_os = "linux")]
#[test]
fn fields_share_their_names() {
    let mut declared = Declarations::default();
    let field = declared.element(
        "field",
        &format!("class=2 name={}", "a".repeat(16_000)),
        &[],
    );
    let classes = [
        declared.class("id=2 name=long", &[]),
        declared.element("class", "id=3 name=C", &vec![field; 150_000]),
    ];
    let scratch = crate::support::Scratch::new();
    let file = scratch.write("fields.jfr", declared.chunk(&classes, &[]));
    let limited = format!("ulimit -d 1500000; exec \"$0\" flame {file}");
    let output = std::process::Command::new("sh")
        .args(["-c", &limited, crate::support::TRACE])
        .output()
        .unwrap();
    crate::support::Run::from(output).fails(1, "damaged at offset 68");
}
