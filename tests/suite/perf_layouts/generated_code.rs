//! Names for code that is in no file: perf maps, jitdumps and memfds.

use super::pipe::{Pipe, attr, words};
use crate::support::{Scratch, fed, read, trace};

const MONOTONIC: [(usize, u64); 2] = [(attr::FLAGS, 1 << 25), (attr::COPY_AND_CLOCK, 1 << 32)];

fn anonymous(bits: &[(usize, u64)]) -> Pipe {
    Pipe::new(bits).map(1, 0x7000..0x9000, "//anon")
}

#[test]
fn the_later_entry_of_a_map_wins_even_if_it_is_shorter() {
    let scratch = Scratch::new();
    scratch.write(
        "perf-7.map",
        "7000 100 old\n7000 20 new one\n7200 10 inner\n71f0 40 a.B::outer->a.C::inlined\n",
    );
    let pipe = anonymous(&[])
        .samples(1, 2, &[0x7010])
        .samples(2, 3, &[0x7080])
        .samples(3, 4, &[0x7208]);
    let run = trace(&format!("flame {}", scratch.write("perf.data", pipe)));
    assert_eq!(
        run.ok().out,
        "a.B::outer;a.C::inlined 3\nnew one 1\nold 2\n"
    );
}

#[test]
fn a_map_under_a_containers_pid_is_known_by_its_addresses() {
    let scratch = Scratch::new();
    let line = format!(
        "flame --symfs {} {}",
        scratch.word(""),
        scratch.write("perf.data", anonymous(&[]).samples(1, 2, &[0x7010]))
    );
    scratch.write("perf-2.map", "5000 100 elsewhere\n");
    trace(&line).says("no perf-7.map was found");
    scratch.write("perf-1.map", "7000 100 contained\n");
    assert_eq!(trace(&line).out, "contained 1\n");
    scratch.write("perf-3.map", "7000 100 rival\n");
    trace(&line).says("no perf-7.map was found");
}

#[test]
fn a_map_in_the_recording_comes_first() {
    let section = |version| {
        [
            words(&[version, 7 << 32 | 99, 0, 0, 7 << 32 | 3, 0, 15]),
            b"7000 100 kept\n\n\0".to_vec(),
        ]
        .concat()
    };
    let scratch = Scratch::new();
    scratch.write("perf-7.map", "7000 100 stale\n");
    let fold = |version| {
        let pipe = Pipe::new(&[])
            .feature(250, &section(version))
            .map(1, 0x7000..0x9000, "//anon")
            .samples(1, 2, &[0x7010]);
        trace(&format!("flame {}", scratch.write("perf.data", pipe)))
    };
    assert_eq!(fold(1).out, "kept 1\n");
    fold(2).says("from a later version");
}

#[test]
fn a_memfd_may_hold_a_binary_or_generated_code() {
    let pipe = Pipe::new(&[])
        .map(1, 0x40_0000..0x40_2000, "/memfd:payload (deleted)")
        .samples(1, 2, &[0x40_1110]);
    let scratch = Scratch::new();
    let line = format!(
        "flame --symfs {} {}",
        scratch.word(""),
        scratch.write("perf.data", pipe)
    );
    trace(&line)
        .says("give a copy called 'payload' with -e")
        .shows("[memfd:payload] 1");
    assert_eq!(
        trace(&format!(
            "{line} -e {}",
            scratch.write("payload", read("samples/demo"))
        ))
        .out,
        "validate 1\n"
    );
    scratch.write("perf-7.map", "401100 100 generated\n");
    assert_eq!(trace(&line).out, "generated 1\n");
}

fn dump_record(kind: u64, time: u64, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [words(&[(16 + body.len() as u64) << 32 | kind, time]), body].concat()
}

/// `first` is loaded at 0x7000 and moved to 0x8000, and `second` takes its place. Addresses of
/// lines are `shift` too high.
fn dump(start: u64, shift: u64) -> Vec<u8> {
    let load = |time, number, name: &[u8]| {
        dump_record(
            0,
            start + time,
            &[&words(&[0, 0, 0x7000, 0x80, number]), name, &[0x90; 0x80]],
        )
    };
    let lines = [
        &words(&[0x7000, 2, 0x7000 + shift, 10])[..],
        b"app.js\0",
        &words(&[0x7020 + shift, 11]),
        b"\xff\0",
    ];
    [
        words(&[1 << 32 | 0x4a69_5444, 62 << 32 | 40, 7 << 32, 0, 0]),
        dump_record(2, start, &lines),
        load(0, 1, b"first\0"),
        dump_record(4, start, &[&[0; 24]]),
        dump_record(1, start + 100, &[&words(&[0, 0, 0x7000, 0x8000, 0x80, 1])]),
        // As Node 20 writes for some code.
        dump_record(
            2,
            start,
            &[
                &words(&[0x7000, 2, 0x7000, 10]),
                b"V\x17\x02\0\0\0C]\0",
                &words(&[0x7004, 11]),
                b"V\0\0",
            ],
        ),
        load(200, 2, b"second\0"),
    ]
    .concat()
}

fn with_dump(bits: &[(usize, u64)], mapped_at: u64) -> Pipe {
    let pipe = anonymous(bits).map(mapped_at, 0x1000..0x2000, "/gone/jit-7.dump");
    let pipe = pipe
        .samples(1, 1050, &[0x7010])
        .samples(2, 1060, &[0x7030])
        .samples(4, 1150, &[0x8010]);
    // A runtime that toggles the protection of its code maps it again and again.
    pipe.map(1210, 0x7000..0x9000, "//anon")
        .samples(8, 1250, &[0x7010])
}

#[test]
fn a_jitdump_gives_names_and_lines_as_code_moves_and_is_replaced() {
    let scratch = Scratch::new();
    let line = format!(
        "flame -L {}",
        scratch.write("perf.data", with_dump(&MONOTONIC, 5))
    );
    trace(&line).says("/gone/jit-7.dump");
    for shift in [0, 0x40] {
        scratch.write("jit-7.dump", dump(1000, shift));
        let run = trace(&line).ok();
        assert_eq!(
            [
                run.through(":10"),
                run.through(":11"),
                run.through("first"),
                run.through("second")
            ],
            [5.0, 2.0, 7.0, 8.0]
        );
    }
    let pack = scratch.word("run.tar");
    trace(&format!("pack {} -o {pack}", scratch.word("perf.data"))).ok();
    let expected = trace(&line).out;
    std::fs::remove_file(scratch.path("jit-7.dump")).unwrap();
    assert_eq!(trace(&format!("flame -L {pack}")).out, expected);
}

#[test]
fn a_jitdump_on_another_clock_is_aligned_or_warned_of() {
    let scratch = Scratch::new();
    scratch.write("jit-7.dump", dump(77_000, 0));
    let fold = |mapped_at| {
        trace(&format!(
            "flame {}",
            scratch.write("perf.data", with_dump(&[], mapped_at))
        ))
    };
    assert_eq!(fold(1000).says("only estimated").out, "first 7\nsecond 8\n");
    fold(0).says("have the later names").says("-k mono");
}

#[test]
fn a_jitdump_that_is_cut_anywhere_gives_no_wrong_name() {
    let scratch = Scratch::new();
    let whole = dump(1000, 0);
    let pipe = anonymous(&MONOTONIC)
        .map(5, 0x1000..0x2000, "/gone/jit-7.dump")
        .samples(1, 1050, &[0x7010]);
    for length in (0..whole.len()).step_by(23) {
        scratch.write("jit-7.dump", &whole[..length]);
        let run = fed(&format!("flame --symbols {}", scratch.word("")), &pipe).ok();
        assert!(
            run.out == "first 1\n" || run.err.contains("unnamed frames"),
            "{length}: {run:?}"
        );
    }
}

/// The own weight of each function, from one sample in each entry of a perf map that has these
/// `names`.
fn functions_of_map(names: &[&str]) -> Vec<(String, u64)> {
    let entries = (0x7000..).step_by(0x10).zip(names);
    let scratch = Scratch::new();
    scratch.write(
        "perf-7.map",
        entries
            .clone()
            .map(|(at, name)| format!("{at:x} 10 {name}\n"))
            .collect::<String>(),
    );
    let pipe = entries.fold(anonymous(&[]), |pipe, (at, _)| pipe.samples(1, 2, &[at]));
    let table = trace(&format!(
        "top --weight samples --format json {}",
        scratch.write("perf.data", pipe)
    ))
    .json();
    let row = |row: &serde_json::Value| {
        (
            row["label"].as_str().unwrap().to_owned(),
            row["self"].as_u64().unwrap(),
        )
    };
    table["rows"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn no_mark_of_a_v8_tier_splits_a_function() {
    let marks = [
        "", "~", "^", "-", "+", "*", "+'", "*'", "o+", "o*", "o+'", "o*'",
    ];
    // The name starts like the mark of on-stack replacement.
    let names = marks.map(|mark| format!("JS:{mark}open /app.js:1:13"));
    assert_eq!(
        functions_of_map(&names.each_ref().map(String::as_str)),
        [("open".into(), 12)]
    );
    assert_eq!(
        functions_of_map(&["JS:~ /app.js:1:1", "JS:o* /app.js:1:1"]),
        [("(anonymous)".into(), 2)]
    );
    assert_eq!(
        functions_of_map(&["JS:fib-3-liftoff", "JS:fib-3-turbofan"]),
        [("fib-3".into(), 2)]
    );
}

#[test]
fn a_java_lambda_is_one_function_whatever_its_address() {
    let names = [
        "int L$$Lambda$2/0x00007fccec000c30.getAsInt()",
        "int L$$Lambda/0x000000008f040440.getAsInt()",
    ];
    assert_eq!(
        functions_of_map(&names),
        [("int L$$Lambda.getAsInt()".into(), 2)]
    );
}
