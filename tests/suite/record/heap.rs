//! `trace record --heap`, on programs whose allocations are known.

mod attach;
mod cores;
mod forks;
mod gaps;
mod interim;
mod killed;
mod linked;
mod older_blocks;
mod resident;
mod scan;
mod snapshot;
mod unchanged;

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::live::LiveRecording;
use super::machine::{PERF_IF_ALLOWED, PTRACE, has_perf_events, samplers};
use super::{folded, recorder};
use crate::support::{Run, Scratch, available, has, root, trace};

const MIB: u64 = 1 << 20;

/// Builds one of `tests/programs` as the file `name`, optimised and without frame pointers.
fn build_as(scratch: &Scratch, name: &str, compiler: &str, source: &str, flags: &[&str]) -> String {
    let mut cc = Command::new(compiler);
    cc.args(["-O2", "-fomit-frame-pointer", "-pthread", "-o"])
        .arg(scratch.path(name));
    assert!(
        cc.arg(root().join("tests/programs").join(source))
            .args(flags)
            .status()
            .unwrap()
            .success()
    );
    scratch.word(name)
}

fn build(scratch: &Scratch, compiler: &str, source: &str, flags: &[&str]) -> String {
    build_as(scratch, "program", compiler, source, flags)
}

fn blocks(scratch: &Scratch) -> String {
    build(scratch, "cc", "blocks.c", &["-fno-ipa-cp", "-ldl"])
}

/// `trace record`, with `allocator` preloaded and a folder of its own for the heap library.
fn recorder_with(scratch: &Scratch, flags: &str, allocator: &str) -> Command {
    let mut command = recorder(scratch, flags);
    command
        .env("XDG_CACHE_HOME", scratch.path("cache"))
        .env("LD_PRELOAD", allocator);
    command
}

fn record_with(scratch: &Scratch, flags: &str, allocator: &str) -> Run {
    recorder_with(scratch, flags, allocator)
        .output()
        .unwrap()
        .into()
}

/// Records a program that holds on to its memory until its standard input is closed, which is done
/// once the recorder has read a resident size of `bytes`.
#[track_caller]
fn record_until_resident(scratch: &Scratch, flags: &str, bytes: u64) -> Run {
    LiveRecording::start(scratch, recorder_with(scratch, flags, ""))
        .wait_for_resident_size(bytes)
        .close_input()
}

fn record(scratch: &Scratch, flags: &str) -> Run {
    record_with(scratch, flags, "")
}

fn memory(scratch: &Scratch, flags: &str) -> Value {
    trace(&format!(
        "memory --format json {flags} {}",
        scratch.word("perf.data")
    ))
    .json()
}

fn total(scratch: &Scratch, flags: &str, name: &str) -> u64 {
    memory(scratch, flags)["totals"][name].as_u64().unwrap()
}

/// Values of `LD_PRELOAD`: none, for the C library's allocator, and then each other allocator that
/// is installed.
fn allocators() -> Vec<String> {
    let shared = [
        "libjemalloc.so.2",
        "libtcmalloc_minimal.so.4",
        "libmimalloc.so.2",
    ];
    let paths = shared.map(|name| format!("/usr/lib/x86_64-linux-gnu/{name}"));
    let installed: Vec<_> = paths
        .into_iter()
        .filter(|path| available(Path::new(path).exists(), path))
        .collect();
    [vec![String::new()], installed].concat()
}

#[test]
fn stacks_that_begin_alike_are_told_apart() {
    let scratch = Scratch::new();
    let program = build(&scratch, "cc", "twins.c", &[]);
    record(&scratch, &format!("--heap -- {program}")).ok();
    for size in 11..=17 {
        let totals = &memory(&scratch, &format!("--focus /^by_{size}$/"))["totals"];
        let found = ["allocations", "requested_bytes"].map(|name| totals[name].as_u64().unwrap());
        assert_eq!(found, [4000, 4000 * size], "{size}");
    }
}

#[test]
fn counts_leaks_and_the_peak_are_exact_on_several_threads() {
    let scratch = Scratch::new();
    let program = blocks(&scratch);
    let runs = allocators()
        .into_iter()
        .map(|allocator| (PERF_IF_ALLOWED, allocator))
        .chain([(PTRACE, String::new())]);
    for (sampler, allocator) in runs {
        record_with(
            &scratch,
            &format!("--heap {sampler} -- {program} threads"),
            &allocator,
        )
        .fails(7, "trace memory --leaks");
        let workers = &memory(&scratch, "--focus /^work$/")["totals"];
        let figures = [
            "allocations",
            "requested_bytes",
            "leaked_blocks",
            "leaked_bytes",
            "peak_bytes",
        ];
        let expected = [
            4 * 50_011,
            4 * (MIB + 50_000 * 40 + 10_000),
            40,
            40_000,
            4 * MIB,
        ];
        assert_eq!(
            figures.map(|name| workers[name].as_u64().unwrap()),
            expected,
            "{sampler} {allocator}"
        );
        assert!(
            workers["allocated_bytes"].as_u64().unwrap() > expected[1],
            "{allocator}"
        );

        let calls = &memory(&scratch, "--focus every_call")["totals"];
        assert_eq!(
            [&calls["requested_bytes"], &calls["leaked_bytes"]],
            [300 + 500 + 700 + 11 + 512, 11 + 512]
        );
        let leaks = folded(&scratch, "--weight leaked -g thread").stacks();
        assert_eq!(
            leaks
                .iter()
                .filter(|(stack, bytes)| stack.ends_with(";work;leak") && **bytes == 1e4)
                .count(),
            4
        );
    }
}

#[test]
fn every_form_of_new_is_counted_once_and_may_throw() {
    if !has("c++") {
        return;
    }
    let scratch = Scratch::new();
    let program = build(&scratch, "c++", "objects.cc", &["-std=c++17"]);
    for allocator in allocators() {
        // mimalloc is built as C, and aborts where it should throw.
        let alone = Command::new(scratch.path("program"))
            .env("LD_PRELOAD", &allocator)
            .output()
            .unwrap();
        let run = record_with(&scratch, &format!("--heap -- {program}"), &allocator);
        assert_eq!(
            run.status,
            alone.status.code().or(Some(134)),
            "{allocator}: {}",
            run.err
        );
        let totals = &memory(&scratch, "--focus make_objects")["totals"];
        assert_eq!(
            [&totals["allocations"], &totals["leaked_bytes"]],
            [4, 8 + 100 + 256],
            "{allocator}"
        );
        assert_eq!(
            folded(&scratch, "--weight leaked").through("main;make_objects"),
            364.0
        );
    }
}

#[test]
fn forks_and_execs_are_followed() {
    let scratch = Scratch::new();
    let program = blocks(&scratch);
    for sampler in samplers() {
        let run =
            record(&scratch, &format!("--heap {sampler} -- {program} family")).fails(7, "Events: ");
        // Page faults are sampled too, and the kernel cannot copy a stack from a page that is not
        // there yet.
        let is_of_a_fault = |line: &str| {
            sampler == PERF_IF_ALLOWED && line.contains("could not find the outermost callers")
        };
        assert!(
            run.err
                .lines()
                .filter(|line| line.contains("warning"))
                .all(is_of_a_fault),
            "{}",
            run.err
        );
        // What a process held before its exec is no leak.
        assert_eq!(
            total(&scratch, "--focus /^leak$/", "leaked_bytes"),
            111 + 3 * MIB + 222,
            "{sampler}"
        );
        // Without perf events, the end of a process is noticed only some time after.
        if sampler == PERF_IF_ALLOWED && has_perf_events() {
            assert_eq!(total(&scratch, "", "peak_bytes"), 111 + 5 + MIB);
        }
    }
}

#[test]
fn stacks_are_whole_through_signals_and_errno_is_kept() {
    let scratch = Scratch::new();
    let run = record(&scratch, &format!("--heap -- {} odd", blocks(&scratch))).fails(7, "Events: ");
    assert!(!run.err.contains("stop short"), "{}", run.err);
    let stacks = folded(&scratch, "--weight requested").stacks();
    let is_whole = |stack: &str| {
        stack.contains(";main;")
            && stack.contains(";realigned;")
            && stack.ends_with(";handler;leak")
    };
    assert!(
        stacks
            .iter()
            .any(|(stack, bytes)| is_whole(stack) && *bytes == 300.0),
        "{stacks:?}"
    );
    assert!(
        stacks
            .keys()
            .any(|stack| stack.contains(";main;") && stack.contains("dlopen")),
        "{stacks:?}"
    );
}

#[test]
fn either_side_may_be_killed() {
    let scratch = Scratch::new();
    let program = blocks(&scratch);
    for sampler in samplers() {
        record(&scratch, &format!("--heap {sampler} -- {program} crash")).fails(137, "Events: ");
        assert_eq!(
            folded(&scratch, "--weight leaked").through("main;leak"),
            222.0
        );
    }
    assert_eq!(
        record(&scratch, &format!("--heap -- {program} outlive")).out,
        "done\n"
    );
}

#[test]
fn sampled_figures_are_within_their_error_and_say_so() {
    let scratch = Scratch::new();
    record(
        &scratch,
        &format!("--heap-sample 16KiB -- {} many", blocks(&scratch)),
    )
    .fails(7, "estimates");
    let is_close = |estimate: u64, truth: f64| {
        (estimate as f64 - truth).abs() < 5.0 * (truth * 16_384.0).sqrt()
    };
    assert!(is_close(
        total(&scratch, "--focus churn", "requested_bytes"),
        200e6
    ));
    assert!(is_close(
        100 * total(&scratch, "--focus churn", "allocations"),
        200e6
    ));
    assert!(is_close(
        total(&scratch, "--focus /^leak$/", "leaked_bytes"),
        100e6
    ));
    assert!(is_close(
        folded(&scratch, "").through(";churn") as u64,
        200e6
    ));
    assert_eq!(total(&scratch, "--focus churn", "leaked_bytes"), 0);
    assert!(memory(&scratch, "")["totals"]["temporary_allocations"].is_null());
    assert!(scratch.read("perf.data").len() < 1 << 20);
}

#[test]
fn resident_memory_is_explained_by_stack() {
    let scratch = Scratch::new();
    let program = blocks(&scratch);
    record_until_resident(&scratch, &format!("--heap -- {program} map"), 64 * MIB)
        .fails(7, "resident");
    let report = memory(&scratch, "");
    assert_eq!(report["totals"]["peak_bytes"], 222);
    let is_near = |bytes: u64| bytes.abs_diff(64 * MIB) < 4 * MIB;
    assert!(
        is_near(report["resident"]["mapped_bytes"].as_u64().unwrap()),
        "{}",
        report["resident"]
    );
    assert_eq!(
        folded(&scratch, "--weight peak --event mmap").through("main;map_and_touch") as u64,
        96 * MIB
    );
    assert_eq!(total(&scratch, "--event mmap", "leaked_bytes"), 64 * MIB);
    if has_perf_events() {
        assert!(is_near(
            folded(&scratch, "--weight touched").through("main;map_and_touch") as u64
        ));
    }
    // A recording without --heap has the resident size too.
    record_until_resident(&scratch, &format!("-- {program} map"), 64 * MIB).fails(7, "Events: ");
    assert!(is_near(
        memory(&scratch, "")["resident"]["other_anonymous_bytes"]
            .as_u64()
            .unwrap()
    ));
}

#[test]
fn the_heap_shares_a_recording_with_cpu_time_that_perf_opens() {
    if !has_perf_events() {
        return;
    }
    let scratch = Scratch::new();
    record(
        &scratch,
        &format!("--heap -e cpu-clock -- {} threads", blocks(&scratch)),
    )
    .fails(7, "Events: ");
    assert!(folded(&scratch, "").through(";work;churn") > 0.0);
    assert_eq!(
        folded(&scratch, "--weight leaked").through(";work;leak"),
        40_000.0
    );
    if has("perf") {
        Run::from(
            Command::new("perf")
                .args(["script", "-i"])
                .arg(scratch.path("perf.data"))
                .output()
                .unwrap(),
        )
        .ok()
        .shows("churn");
    }
}

#[test]
fn a_program_that_cannot_be_followed_gets_a_message() {
    let scratch = Scratch::new();
    let program = build(&scratch, "cc", "split.c", &["-Dthree=_rjem_malloc", "-O0"]);
    record(&scratch, &format!("--heap -- {program} 1")).fails(7, "an allocator of its own");
    record(&scratch, &format!("--heap -F 99 -- {program} 1")).fails(2, "-e cpu-clock");
    record(&scratch, &format!("--heap-sample 5ms -- {program} 1")).fails(2, "such as 512KiB");
    if has_perf_events() {
        record(&scratch, &format!("--heap -- env -i {program} 1"))
            .fails(7, "the heap of program was not recorded");
    }
    let program = build(
        &scratch,
        "cc",
        "blocks.c",
        &[
            "-static",
            "-nostdlib",
            "-Wl,--unresolved-symbols=ignore-all,-emain",
        ],
    );
    record(&scratch, &format!("--heap -- {program}")).fails(1, "linked statically");
}

#[test]
fn a_complete_log_has_no_sampling_noise_in_any_view_and_a_sampled_one_has() {
    let scratch = Scratch::new();
    let program = format!("{} {}", scratch.compile("sized"), scratch.word("counter"));
    let sides = |flags: &str, blocks: [u32; 2]| {
        let side = |blocks: u32| {
            record(&scratch, &format!("{flags} -- {program} {blocks}")).ok();
            scratch.write(&format!("{blocks}.data"), scratch.read("perf.data"))
        };
        blocks.map(side).join(" ")
    };
    let complete = sides("--heap", [2, 12]);
    for weight in ["leaked", "peak", "live", "requested", "allocations"] {
        let diff = |flags: &str| trace(&format!("diff --weight {weight} {flags} {complete}"));
        assert!(
            !diff("--fail-above 5%")
                .fails(3, "over budget: All")
                .out
                .contains('~'),
            "{weight}"
        );
        assert!(
            !diff("--tree")
                .shows("counts, not samples")
                .out
                .contains('~'),
            "{weight}"
        );
    }
    let sampled = sides("--heap-sample 64KiB", [20_000, 20_010]);
    trace(&format!("diff --weight leaked {sampled}")).shows("within sampling noise");
}

#[test]
fn a_recording_that_lost_its_end_keeps_its_heap_and_its_command_lines() {
    let scratch = Scratch::new();
    let program = format!("{} {}", scratch.compile("sized"), scratch.word("counter"));
    record(
        &scratch,
        &format!(
            "--heap -- sh -c '{} 1234; sleep 0.2'",
            program.replace('\'', "\"")
        ),
    )
    .ok();
    let whole = scratch.read("perf.data");
    let word = |at: usize| u64::from_le_bytes(whole[at..at + 8].try_into().unwrap()) as usize;
    let end_of_data = word(40) + word(48);
    for length in [whole.len() - 1, end_of_data, end_of_data - 4] {
        scratch.write("perf.data", &whole[..length]);
        let run =
            folded(&scratch, "--weight allocations --thread sized").says("truncated at offset");
        assert_eq!(run.through("main"), 1234.0, "{length}");
        trace(&format!("processes {}", scratch.word("perf.data"))).shows("sleep 0.2");
    }
}
