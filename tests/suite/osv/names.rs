//! Which files name a guest's code, and what is said of the rest.

use std::process::Command;

use serde_json::{Value, json};

use super::generated::Generated;
use super::{PLANT, WRAPPED};
use crate::support::{Run, Scratch, command, read, trace};

/// A third run of `plant.so`. The dump lists that module, but has none of its symbols.
const DUMP: &str = "tests/data/osv/plant.dump.zst";
const KERNEL: &str = "build/release/loader.elf";

/// Links functions, each a name and a size, one after the other from `start`. Line N of `code.c` is
/// at offset 16 × N.
fn link(scratch: &Scratch, name: &str, start: u64, functions: &[(&str, u64)]) -> String {
    let mut source = ".file 1 \"code.c\"\n.text\n".to_owned();
    let mut lines = 0..;
    for (function, size) in functions {
        source += &format!(".globl {function}\n.type {function}, @function\n{function}:\n");
        source.extend(
            lines
                .by_ref()
                .take(*size as usize / 16)
                .map(|line| format!(".loc 1 {line}\nnop\n.skip 15\n")),
        );
        source += &format!(".size {function}, {size}\n");
    }
    scratch.write("code.s", source);
    std::fs::create_dir_all(scratch.path(name).parent().unwrap()).unwrap();
    let kind = if name.ends_with(".so") {
        "-shared"
    } else {
        "-static"
    };
    let mut cc = Command::new("cc");
    cc.args([
        "-nostdlib",
        "-g",
        kind,
        &format!("-Wl,-Ttext={start:#x},-e,0"),
        "code.s",
        "-o",
        name,
    ]);
    assert!(cc.current_dir(scratch.path("")).status().unwrap().success());
    scratch.word(name)
}

fn run_in(scratch: &Scratch, line: &str) -> Run {
    Run::from(
        command(line)
            .current_dir(scratch.path(""))
            .output()
            .unwrap(),
    )
    .ok()
}

fn quoted(path: &str) -> String {
    format!("'{}'", crate::support::root().join(path).display())
}

/// A trace of `outer` calling `inner`, with the names that gdb gave them, but other files than the
/// kernel has.
fn extracted(scratch: &Scratch) {
    scratch.write(
        "tracefile",
        Generated::default()
            .event_at(1, 0, 1, "call", &[0x4020_0010, 0x4020_00f0])
            .bytes(),
    );
    scratch.write(
        "tracefile.symbols",
        "0x40200010 gdb.c 1 inner(int) [clone .cold]\n0x402000f0 gdb.c 15 outer\n",
    );
}

#[test]
fn the_kernel_that_ran_is_used_and_one_that_was_linked_again_is_not() {
    let scratch = Scratch::new();
    extracted(&scratch);
    link(
        &scratch,
        KERNEL,
        0x4020_0000,
        &[("_Z5inneri", 0x80), ("outer", 0x80)],
    );
    assert_eq!(
        run_in(&scratch, "flame -F --strict")
            .shows("code.c")
            .through("outer"),
        1.0
    );

    link(
        &scratch,
        KERNEL,
        0x4020_0000,
        &[("added", 0x20), ("_Z5inneri", 0x80), ("outer", 0x80)],
    );
    for report in ["flame -F", "list -b -F", &format!("prof -F -e {KERNEL}")] {
        let run = run_in(&scratch, report).shows("inner(int)").shows("gdb.c");
        let run = run
            .says("loader.elf is not of the build that ran")
            .says("tracefile.symbols at 1 of 2 addresses");
        assert!(
            !run.out.contains("added") && !run.out.contains("code.c"),
            "{}",
            run.out
        );
    }
    run_in(&scratch, "annotate --asm")
        .says("cannot be shown: build/release/loader.elf is not of the build");
}

#[test]
fn a_function_without_lines_has_its_name_when_gdb_had_only_the_kernel() {
    let scratch = Scratch::new();
    extracted(&scratch);
    let lines =
        "0x40200010 inner + 16 in section .text <?> inner\n0x402000f0 loader.elf <?> outer\n";
    scratch.write("tracefile.symbols", lines);
    assert_eq!(run_in(&scratch, "flame").out, "outer;inner 1\n");
    link(
        &scratch,
        KERNEL,
        0x4020_0000,
        &[("inner", 0x80), ("outer", 0x80)],
    );
    run_in(&scratch, "flame -F --strict").shows("code.c");
}

#[test]
fn a_kernel_whose_code_moved_within_its_functions_is_told_by_its_lines() {
    let scratch = Scratch::new();
    let frames: Vec<_> = (4..14).map(|line| 0x4020_0000 + 16 * line).collect();
    scratch.write(
        "tracefile",
        Generated::default()
            .event_at(1, 0, 1, "call", &frames)
            .bytes(),
    );
    let line_of = |address: &u64| format!("{address:#x} gdb.c {} only\n", address % 0x100 / 16);
    scratch.write(
        "tracefile.symbols",
        frames.iter().map(line_of).collect::<String>(),
    );
    link(&scratch, KERNEL, 0x4020_0000, &[("only", 0x100)]);
    run_in(&scratch, "flame -F --strict").shows("code.c");
    link(&scratch, KERNEL, 0x4020_0010, &[("only", 0x100)]);
    run_in(&scratch, "flame -F")
        .shows("gdb.c")
        .says("at 10 of 10 addresses");
}

#[test]
fn the_symbols_file_of_another_trace_does_not_discredit_the_kernel() {
    let scratch = Scratch::new();
    extracted(&scratch);
    scratch.write(
        "tracefile.symbols",
        "0x40200020 old.c 7 older\n0x40200090 old.c 70 oldest\n",
    );
    link(
        &scratch,
        KERNEL,
        0x4020_0000,
        &[("inner", 0x80), ("outer", 0x80)],
    );
    assert_eq!(run_in(&scratch, "flame --strict").out, "outer;inner 1\n");
}

#[test]
fn a_dumps_own_symbols_come_before_those_of_another_build() {
    let scratch = Scratch::new();
    scratch.write("tracefile", read("tests/data/osv/little-endian.dump"));
    let alone = run_in(&scratch, "list -b").out;
    link(
        &scratch,
        KERNEL,
        0x10000,
        &[("lowest", 0x100), ("middle", 0x100), ("highest", 0x100)],
    );
    run_in(&scratch, "list -b -F --strict").shows("code.c");

    link(
        &scratch,
        KERNEL,
        0x10000,
        &[("lowest", 0x120), ("middle", 0x100), ("highest", 0x100)],
    );
    assert_eq!(
        run_in(&scratch, "list -b")
            .says("loader.elf is not of the build that ran")
            .out,
        alone
    );
    scratch.write("tracefile.symbols", "0x10110 old.c 7 older\n");
    assert_eq!(
        run_in(&scratch, "list -b")
            .says("tracefile.symbols is not of the build that ran")
            .out,
        alone
    );
}

#[test]
fn real_traces_keep_their_names_beside_another_kernel() {
    let scratch = Scratch::new();
    link(&scratch, KERNEL, 0x4030_0000, &[("wrong", 0x10_0000)]);
    for file in [PLANT, DUMP] {
        let run = run_in(&scratch, &format!("flame {}", quoted(file)))
            .says("loader.elf is not of the build that ran");
        assert_eq!(run.out, trace(&format!("flame {file}")).out);
    }
}

fn report(line: &str) -> Value {
    trace(&format!("{line} --format json")).json()
}

#[test]
fn a_dumps_frames_have_their_modules() {
    let top = report(&format!("top --by module --thread /plant.so {DUMP}"));
    let rows = top["rows"].as_array().unwrap();
    assert_eq!(
        [&rows[0]["name"], &rows[1]["name"]],
        ["plant.so", "loader.elf"],
        "{top}"
    );

    for command in ["top", "overview"] {
        trace(&format!("{command} {DUMP}"))
            .ok()
            .shows("0x100000839380 [plant.so]");
    }
    trace(&format!("locks {DUMP}"))
        .ok()
        .shows("waited in 0x100000839")
        .shows("[plant.so]");
    let lock = &report(&format!("locks {DUMP}"))["locks"][0];
    assert_eq!(
        [
            &lock["waiters"][0]["module"],
            &lock["releasers"][0]["module"]
        ],
        ["plant.so"; 2]
    );
}

#[test]
fn the_advice_to_give_a_binary_is_given_only_where_it_helps() {
    let scratch = Scratch::new();
    let application = link(&scratch, "plant.so", 0x1000, &[("planted", 0x1000)]);
    trace(&format!("top {DUMP}"))
        .says("in [plant.so]: give plant.so with -e")
        .says("give the kernel, loader.elf, with");
    let named = trace(&format!("locks -e {application} {DUMP}"))
        .ok()
        .shows("waited in planted");
    assert!(!named.err.contains("plant.so"), "{}", named.err);
    let other = link(&scratch, "other.so", 0x1000, &[("planted", 0x1000)]);
    trace(&format!("top -e {other} {DUMP}")).says("other.so is not used: the dump lists no module");

    // A version-3 file does not say where the application was.
    let plain = trace(&format!("flame {WRAPPED}")).says("gdb had no names for them");
    assert!(!plain.err.contains("with -e"), "{}", plain.err);
    assert_eq!(
        trace(&format!("flame -e {application} {WRAPPED}"))
            .says("plant.so is not used")
            .out,
        plain.out
    );
    assert!(
        report(&format!("top -e {application} {WRAPPED}"))["warning_kinds"]
            .as_array()
            .unwrap()
            .contains(&json!("unused_binary"))
    );
}

#[test]
fn a_shared_object_does_not_take_the_place_of_the_default_kernel() {
    let scratch = Scratch::new();
    extracted(&scratch);
    link(
        &scratch,
        KERNEL,
        0x4020_0000,
        &[("inner", 0x80), ("outer", 0x80)],
    );
    link(&scratch, "app.so", 0x1000, &[("app", 0x10)]);
    run_in(&scratch, "flame -F -e app.so").shows("code.c");
}
