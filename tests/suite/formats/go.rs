//! Go's profiles in text. `tests/programs/contend.go` wrote each both as text and as protobuf.

use crate::support::{fed, read_text, trace};

const GOROUTINES: &str = "tests/data/go/goroutine.txt";

#[test]
fn contention_has_the_figures_of_the_same_profile_as_protobuf() {
    for name in ["block", "mutex", "mutex-1.19"] {
        for weight in ["period", "delay", "contentions", "samples"] {
            let [text, protobuf] = ["txt", "pb.gz"].map(|suffix| {
                trace(&format!(
                    "flame --strict --weight {weight} tests/data/go/{name}.{suffix}"
                ))
                .stacks()
            });
            assert_eq!(text, protobuf, "{name} by {weight}");
        }
    }
    // Both sampled one contention in five, but only the newer Go had scaled its figures.
    let contentions = |name| {
        trace(&format!(
            "flame --weight contentions tests/data/go/{name}.txt"
        ))
    };
    assert_eq!(contentions("mutex").through("main.hold"), 190.0);
    assert_eq!(
        contentions("mutex-1.19")
            .says("one contention in every 5")
            .through("main.hold"),
        250.0
    );
}

#[test]
fn goroutines_have_their_lines_inlining_and_labels() {
    let run = trace(&format!("flame --strict {GOROUTINES}"));
    assert_eq!(
        (run.through(""), run.through("main.idle;main.receive")),
        (11.0, 10.0)
    );
    assert_eq!(
        trace(&format!("flame --no-inline {GOROUTINES}")).stacks()["main.idle"],
        10.0
    );
    trace(&format!("top --by line {GOROUTINES}")).shows("contend.go:14");
    trace(&format!("flame -g label:pool {GOROUTINES}"))
        .shows("pool=a \"b\", c;main.idle;main.receive 3\n");
    trace(&format!("list {GOROUTINES}")).shows("tenant=é\t1");
    assert_eq!(
        trace("flame --strict tests/data/go/threadcreate.txt")
            .ok()
            .out,
        "[unknown] 4\n"
    );
}

#[test]
fn names_and_paths_may_have_spaces_and_recursion_is_not_inlining() {
    let text = "conns profile: total 2\n2 @ 0x111 0x121 0x131 0x9\n#\t0x110\tmain.walk+0x10\tC:/my src/a.go:3\n\
                #\t0x120\tmain.visit[struct { a int }]+0x20\tC:/my src/a.go:7\n#\t0x130\tmain.walk+0x30\ta.go:4\n\n";
    assert_eq!(
        fed("flame --weight conns", text).ok().out,
        "main.walk;main.visit[struct { a int }];main.walk 2\n"
    );
    assert_eq!(
        fed("flame --no-inline", text).ok().out,
        "main.walk;main.walk 2\n"
    );
}

#[test]
fn the_way_that_the_text_was_saved_makes_no_difference() {
    for path in [
        GOROUTINES,
        "tests/data/go/block.txt",
        "tests/data/go/mutex.txt",
    ] {
        let text = read_text(path);
        let expected = fed("flame", &text).ok().out;
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [
            windows.into_bytes(),
            utf16,
            text.trim_end().into(),
            text.replace('\t', "    ").into(),
        ] {
            assert_eq!(fed("flame --strict", bytes).ok().out, expected, "{path}");
        }
    }
}

#[test]
fn the_whole_records_of_a_cut_profile_are_kept() {
    let text = read_text(GOROUTINES);
    let before = |mark| &text[..text.find(mark).unwrap()];
    for (cut, cause) in [
        (before("1 @ 0x44"), "1 of its total are missing"),
        (before("0x4c8f71"), "inside line 11"),
        (before("#\t0x4c5c28"), "inside the record at line 11"),
    ] {
        assert_eq!(
            fed("flame", cut).ok().says(cause).out,
            "main.idle;main.receive 10\n"
        );
    }
    fed(
        "flame",
        "--- mutex:\n10 1 @ 0x11\n#\t0x10\tf+0x1\ta.go:1\n\n",
    )
    .fails(1, "cycles/second");
}

#[test]
fn a_dump_of_goroutines_is_named_with_a_way_on() {
    let dump = "goroutine 7 [chan receive, 2 minutes]:\nmain.idle(0x0?)\n\t/a.go:17 +0x15\n\
                created by main.main in goroutine 1\n\t/a.go:43 +0x57\n";
    for start in ["", "panic: oh\n\n"] {
        fed("flame", format!("{start}{dump}"))
            .fails(1, "a dump of Go's goroutines")
            .says("debug=1");
    }
}
