//! Go programs, built with whichever Go is installed.

use std::process::Command;

use crate::record::live::LiveRecording;
use crate::record::machine::samplers;
use crate::support::{Run, Scratch, command, fed, has, root, trace};

/// Runs a tool in `scratch`, and returns what it printed.
#[track_caller]
fn run(scratch: &Scratch, tool: &str, words: &[&str]) -> String {
    let mut tool = Command::new(tool);
    tool.args(words)
        .current_dir(scratch.path(""))
        .env("GOCACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/go-cache"))
        .env("CC", "cc");
    Run::from(tool.output().unwrap()).ok().out
}

/// Builds `tests/programs/switching.go` as `app`.
fn build(scratch: &Scratch, flags: &[&str]) {
    let source = root().join("tests/programs/switching.go");
    let words = [&["build", "-o", "app"], flags, &[source.to_str().unwrap()]].concat();
    run(scratch, "go", &words);
}

#[test]
fn a_stripped_binary_has_the_frames_that_its_dwarf_had() {
    if !has("go") || !has("objcopy") || !has("nm") {
        return;
    }
    let external_pie = ["-buildmode=pie", "-trimpath", "-ldflags=-linkmode=external"];
    for flags in [&[][..], &external_pie] {
        let scratch = Scratch::new();
        build(&scratch, flags);
        // The debug file has the DWARF, and none of the contents of Go's own table.
        run(&scratch, "objcopy", &["--only-keep-debug", "app", "dwarf"]);
        run(&scratch, "objcopy", &["--strip-all", "app", "stripped"]);
        let mut addresses = String::new();
        for line in run(&scratch, "nm", &["--print-size", "app"]).lines() {
            if let [start, size, "T" | "t", name] = Vec::from_iter(line.split(' '))[..]
                && (name.starts_with("main.") || name.starts_with("runtime.malloc"))
            {
                let [start, size] = [start, size].map(|hex| u64::from_str_radix(hex, 16).unwrap());
                addresses.extend((start..start + size).map(|address| format!("{address:x}\n")));
            }
        }
        let [ours, dwarfs] = ["stripped", "dwarf"].map(|binary| {
            let found = fed(
                &format!("symbolize -e {}", scratch.word(binary)),
                &addresses,
            );
            // DWARF joins a relative path to the folder of its unit.
            found.ok().out.replace("./", "")
        });
        assert!(ours.contains("main.mix\n") && ours.contains("switching.go:21\n"));
        let mut pairs = ours.split("0x").zip(dwarfs.split("0x"));
        assert_eq!(
            pairs.find(|(ours, dwarfs)| ours != dwarfs),
            None,
            "{flags:?}"
        );
    }
}

#[test]
fn stacks_are_whole_across_the_system_stack_in_a_stripped_binary() {
    if !has("go") {
        return;
    }
    let scratch = Scratch::new();
    build(&scratch, &["-ldflags=-s -w"]);
    let [program, file] = ["app", "perf.data"].map(|name| scratch.word(name));
    for sampler in samplers() {
        let recorder = command(&format!(
            "record --no-cache {sampler} -o {file} -- {program}"
        ));
        LiveRecording::start(&scratch, recorder)
            .wait_for_samples_in("runtime.readmemstats_m", 100.0)
            .wait_for_samples_in("time.now", 100.0)
            .wait_for_samples_in("main.mix", 50.0)
            .close_input()
            .ok();
        let stacks = trace(&format!("flame --weight samples {file}"));
        for (callee, callers) in [
            ("runtime.readmemstats_m", "main.readStatistics"),
            ("time.now", "main.readClock"),
            ("main.mix", "main.compute;main.leaf;main.mix"),
        ] {
            let whole = stacks.through(&format!("runtime.goexit;runtime.main;main.main;{callers}"));
            let cut = stacks.out.lines().filter(|line| {
                line.contains(callee) && !line.starts_with("runtime.goexit;runtime.main;main.main")
            });
            let cut: f64 = crate::support::stacks(&Vec::from_iter(cut).join("\n"))
                .values()
                .sum();
            // A sample is still cut if it falls in the few instructions that make a frame.
            assert!(
                whole >= 50.0 && cut <= whole / 20.0,
                "{sampler} {callee}: {}",
                stacks.out
            );
        }
        let mine = trace(&format!("flame --mine {file}")).stacks();
        let mut frames = mine.keys().flat_map(|stack| stack.split(';'));
        let is_users = |frame: &str| frame.starts_with("main.") || frame == "[hidden]";
        assert_eq!(frames.find(|frame| !is_users(frame)), None);
        trace(&format!("top --mine --by line {file}")).shows("switching.go:14");
    }
}
