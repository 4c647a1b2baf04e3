//! `perf script` text, folded stacks, and bpftrace and DTrace output.

use crate::support::{NAMES, fed, read_text, stacks, trace};

const BY_THREAD: &str = "flame --weight samples -g thread-name";

#[test]
fn every_shape_of_script_text_has_the_same_stacks() {
    let expected = stacks(&read_text("tests/data/perf/fp.folded"));
    for name in ["default", "pid-srcline", "side-band", "addresses-only"] {
        assert_eq!(
            trace(&format!(
                "{BY_THREAD} --no-inline {NAMES} tests/data/text/{name}.txt.gz"
            ))
            .stacks(),
            expected,
            "{name}"
        );
    }
    assert_eq!(
        trace(&format!("{BY_THREAD} tests/data/text/minimal.txt.gz")).through("io worker;"),
        238.0
    );
    assert_eq!(
        trace(&format!("{BY_THREAD} tests/data/text/no-callchain.txt.gz")).stacks(),
        stacks(&read_text("tests/data/perf/no-callchain.folded"))
    );
}

#[test]
fn text_reads_the_same_however_it_was_saved() {
    for path in [
        "tests/data/text/default.txt.gz",
        "tests/data/text/plain.folded",
        "tests/data/text/bpftrace.txt",
        "tests/data/heap/mtrace.log.gz",
    ] {
        let text = read_text(path);
        let utf16 = |unit: fn(u16) -> [u8; 2]| {
            format!("\u{feff}{}", text.replace('\n', "\r\n"))
                .encode_utf16()
                .flat_map(unit)
                .collect::<Vec<_>>()
        };
        let plain = [
            text.replace('\n', "\r\n"),
            format!("\u{feff}{text}"),
            format!("\n\n{}", text.replace('\n', "\n\n")),
            text.trim_end().to_owned(),
        ];
        let expected = fed("flame -x", &text).ok();
        for bytes in plain
            .map(String::into_bytes)
            .into_iter()
            .chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)])
        {
            let run = fed("flame -x", bytes);
            assert_eq!(
                (&run.out, &run.err),
                (&expected.out, &expected.err),
                "{path}"
            );
        }
        fed("flame -x", text.replace('\n', "\r")).fails(1, "carriage return alone");
    }
}

#[test]
fn names_are_never_split_or_trimmed() {
    let text = "7 8  3106 [002] 1.000001:  5 cycles:u: \n\t  1f ns::Box<[u8; 4]>::operator()(int) const+0x1f (/my dir/a (1).so (deleted))\n\
                \t  2f (anonymous namespace)::run+0x2 (/a)\n\t  3f [unknown] (/lib/libc.so.6)\n";
    assert_eq!(
        fed("flame -g thread-name", text).ok().out,
        "7 8;[libc.so.6];(anonymous namespace)::run;ns::Box<[u8: 4]>::operator()(int) const 5\n"
    );
}

#[test]
fn columns_may_be_left_out() {
    for text in [
        "\n\t            1124 leaf\n\t            2224 main\n\n\t            1124 leaf\n\t            2224 main\n",
        "mix \n\t            1124 leaf\n\t            2224 main\n\nmix \n\t            1124 leaf\n\t            2224 main\n",
        "mix  3100          2 cycles: \n\t            1124 leaf\n\t            2224 main\n",
        "         2 \n\t            1124 leaf\n\t            2224 main\n insn: 48 8b\n|12   source();\n",
        "mix  3100/3101 [001] U     5.000001:          2 \n\t            1124 leaf\n\t            2224 main\n",
    ] {
        assert_eq!(fed("flame", text).ok().out, "main;leaf 2\n", "{text}");
    }
}

#[test]
fn samples_without_call_chains_stay_apart() {
    for (before, after) in [
        ("", ""),
        ("         1 ", ""),
        ("[001] ", ""),
        ("    5.000001: ", ""),
        ("             mix  3100 ", " (/a) insn: 48 8b"),
    ] {
        let text: String = ["hot", "cold", "hot", "cold", "hot"]
            .iter()
            .map(|name| format!("{before}     555ce9c8a1ae {name}{after}\n"))
            .collect();
        assert_eq!(
            fed("flame --strict", &text).ok().out,
            "cold 2\nhot 3\n",
            "{text}"
        );
    }
}

#[test]
fn a_number_stays_in_a_threads_name_where_there_are_no_ids() {
    let text = "main 1.0: cycles: \n\t1 f\n\t2 g\n\nworker 12 2.0: cycles: \n\t1 f\n";
    assert_eq!(
        fed("flame --strict -g thread-name", text).ok().out,
        "main;g;f 1\nworker 12;f 1\n"
    );
}

#[test]
fn text_in_many_chunks_adds_up_and_numbers_its_lines() {
    let one = read_text("tests/data/text/default.txt.gz");
    let run = fed(
        "flame --weight samples",
        format!("{}no sample\n\n{}", one.repeat(9), one.repeat(3)),
    );
    assert_eq!(run.through(""), 427.0 * 12.0);
    run.says(&format!(
        "line {} cannot be parsed",
        one.lines().count() * 9 + 1
    ));
}

#[test]
fn a_sample_that_is_cut_is_left_out() {
    let text = "a 1 1.0: 1 cycles: \n\t1 leaf (/a)\n\t2 main (/a)\n\na 1 2.0: 1 cycles: \n\t1 leaf (/a)\n\t2 ma";
    for text in [text, &format!("{}   ", text.trim_end_matches("2 ma"))] {
        assert_eq!(
            fed("flame", text)
                .ok()
                .says("truncated inside the sample at line 7")
                .out,
            "main;leaf 1\n"
        );
    }
}

#[test]
fn folded_fractions_are_exact() {
    assert_eq!(
        fed(
            "flame",
            "# a comment\nmain;a 0.1\nmain;a; 0.2 \nmain;b 1e-3\n"
        )
        .ok()
        .out,
        "main;a 0.3\nmain;b 0.001\n"
    );
    fed("flame", "main;a 1\nmain;b\nmain;c -2\n")
        .ok()
        .says("2 lines cannot be parsed")
        .says("line 2, 3");
}

#[test]
fn folded_text_with_two_columns_gives_either() {
    assert_eq!(
        fed("flame", "a;b 1 5\na;c 2 6\n").ok().says("before").out,
        "a;b 5\na;c 6\n"
    );
    assert_eq!(
        fed("flame --weight before", "a;b 1 5\na;c 2 6\n").ok().out,
        "a;b 1\na;c 2\n"
    );
}

#[test]
fn the_kernels_stack_is_innermost_whichever_key_it_is() {
    let text = "@[\n    read+1\n    main+2\n,\n    vfs_read+3\n    entry_SYSCALL_64+4\n]: 5\n";
    assert_eq!(
        fed("flame", text).ok().out,
        "main;read;entry_SYSCALL_64;vfs_read 5\n"
    );
}

#[test]
fn dtrace_keys_are_not_counts() {
    let text = "     1234\n              a`f+0x1\n                5\n              a`g+0x1\n  cat                   7\n";
    assert_eq!(fed("flame", text).ok().out, "1234;f 5\ncat;g 7\n");
}

#[test]
fn an_absolute_address_is_not_taken_for_an_offset() {
    let line =
        |module: &str| format!("  demo 1 1.0:          1 cycles:            401110 ({module})\n");
    assert_eq!(
        fed("flame -e samples/demo", line("/opt/demo/demo+0x1110"))
            .ok()
            .out,
        "validate 1\n"
    );
    assert_eq!(
        fed("flame -e samples/demo", line("/opt/demo/demo"))
            .ok()
            .says("-F +sym")
            .out,
        "[demo] 1\n"
    );
}

#[test]
fn both_types_of_core_count_as_one_event() {
    let text = "a 1 1.0: 1 cpu_atom/instructions/P: \n\t1 f (/a)\n\na 1 2.0: 9 cpu_core/instructions/P: \n\t1 f (/a)\n";
    fed("top", text).shows("10 instructions in all");
}

#[test]
fn aggregations_keep_their_other_keys_as_roots() {
    assert_eq!(
        trace("flame tests/data/text/bpftrace.txt").ok().out,
        "cat;[unknown];read;ksys_read;vfs_read 12\nworker 1;main;spin 30\n"
    );
    assert_eq!(
        trace("flame tests/data/text/dtrace.txt").ok().out,
        "main;[unknown];ns::run(int) 3\nthread_start;cv_broadcast 19\n"
    );
}

#[test]
fn headings_that_differ_in_one_column_stay_apart() {
    let headings = [
        "a 1 1.5: 7 cycles:",
        "a 1 2.5: 7 cycles:",
        "b 1 3.5: 7 cycles:",
        "a 1 4.5: 9 cycles:",
        "a 1 0.x: 7 cycles:",
    ];
    let text = headings
        .map(|heading| format!("{heading}\n\t1 f (/x)\n\n"))
        .concat();
    assert_eq!(
        fed("flame -g thread-name --since 2", text)
            .ok()
            .says("line 13")
            .out,
        "a;f 16\nb;f 7\n"
    );
}

#[test]
fn columns_may_be_parted_by_tabs_and_frames_may_have_no_indent() {
    for text in [
        "Render Thread\t8140 [002] 5120.100200:\t\t7 cpu-clock:\n      7a41c31a10\tleaf (/a.so)\n      7a41c2d0f4\tmain (/a.so)\n",
        "Render Thread\t81/8140 [002] 5120.100200: 7 cpu-clock:\n\t      7a41c31a10 leaf (/a.so)\n\t      7a41c2d0f4 main (/a.so)\n",
        "Render Thread 8140 5120.100200: 7 cpu-clock:\n1731 leaf+0x91 (/a)\n1420 main+0x40 (/a)\n",
        "Render Thread 8140 5120.100200: 7 cpu-clock:\n5601a2c01731 leaf\n5601a2c01420 main\n",
    ] {
        let run = fed(
            "flame --strict -g thread-name --thread 8140",
            format!("{text}\n{text}"),
        );
        assert_eq!(run.ok().out, "Render Thread;main;leaf 14\n", "{text}");
    }
    let cut =
        "a 1 1.0: 1 cycles:\n1 leaf (/a)\n2 main (/a)\n\na 1 2.0: 1 cycles:\n1 leaf (/a)\n2 ma";
    assert_eq!(
        fed("flame", cut).ok().says("truncated").out,
        "main;leaf 1\n"
    );
}

#[test]
fn bpftrace_frames_have_places_and_may_be_inlined_or_raw() {
    let text = "@[\n    [inlined] mix@/src/a@2/hash.h:7\n    scan+61@/src/scan.c:15\n    read@@GLIBC_2.2+5@read.c:3\n]: 4\n";
    assert_eq!(fed("flame", text).ok().out, "read@@GLIBC_2.2;scan;mix 4\n");
    assert_eq!(
        fed("flame --no-inline", text).ok().out,
        "read@@GLIBC_2.2;scan 4\n"
    );
    fed("top --by line", text).shows("hash.h:7");
    let raw = "@[\n401136\n401200\n, \nffffffff81000010\nffffffff81000020\n, cat]: 2\n";
    assert_eq!(
        fed("flame", raw).ok().out,
        "cat;401200;401136;ffffffff81000020;ffffffff81000010 2\n"
    );
}

#[test]
fn a_wide_dtrace_key_is_told_from_the_count_of_an_empty_stack() {
    let wide = |number: u64| format!("{number:17}\n");
    let frame = "              a`f+0x1\n";
    let keyed = [
        &wide(4096),
        frame,
        &wide(3),
        &wide(512),
        &wide(5),
        &wide(1),
        "\n",
        frame,
        &wide(7),
    ]
    .concat();
    assert_eq!(fed("flame", keyed).ok().out, "1;f 7\n4096;f 3\n512 5\n");
    let plain = ["\n\n", &wide(2), "\n", frame, &wide(3), "\n", &wide(9)].concat();
    assert_eq!(fed("flame", plain).ok().out, "[unknown] 11\nf 3\n");
}

#[test]
fn a_text_that_is_cut_in_a_frames_indent_says_so() {
    let sample = "app 1 1.0: 1 cycles:\n        10 inner (/app)\n        20 outer (/app)\n";
    let run = fed("flame", format!("{sample}\n{sample}    "))
        .ok()
        .says("truncated inside the sample");
    assert_eq!(run.out, "outer;inner 1\n");
}
