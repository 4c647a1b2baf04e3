//! The account of resident memory and the churn of programs for which those are known.

use std::process::{Command, Stdio};

use serde_json::Value;

use super::super::folded;
use super::super::live::LiveRecording;
use super::super::machine::samplers;
use super::{MIB, allocators, build, memory, record, record_with, recorder_with, total};
use crate::support::{Run, Scratch, has, trace};

fn program(scratch: &Scratch) -> String {
    build(
        scratch,
        "cc",
        "resident.c",
        &["-g", "-fno-builtin", "-fno-optimize-sibling-calls"],
    )
}

fn bytes(account: &Value, part: &str) -> u64 {
    account[format!("{part}_bytes")].as_u64().unwrap_or(0)
}

#[track_caller]
fn assert_near(value: u64, expected: u64, margin: u64, what: &Value) {
    assert!(
        value.abs_diff(expected) <= margin,
        "{value}, not {expected}: {what}"
    );
}

/// Records a program that waits for its input to close, until the widest gap `is_reached`.
fn record_until(scratch: &Scratch, flags: &str, is_reached: impl Fn(&Value) -> bool) -> Run {
    LiveRecording::start(scratch, recorder_with(scratch, flags, ""))
        .wait_for_report("memory -x --format json", |report| {
            is_reached(&report.json()["resident"])
        })
        .close_input()
}

#[test]
fn each_kind_of_memory_is_in_its_own_part() {
    let scratch = Scratch::new();
    let program = program(&scratch);
    for sampler in samplers() {
        record(&scratch, &format!("--heap {sampler} -- {program} kinds")).ok();
        let resident = &memory(&scratch, "")["resident"];
        let account = &resident["at_peak"];
        for (part, mebibytes) in [
            ("live", 4),
            ("mapped", 4),
            ("shared", 4),
            ("unexplained", 4),
            ("variable", 3),
        ] {
            // With transparent huge pages, a header makes 2 MiB of the untouched block resident.
            let margin = if part == "live" { 2 * MIB } else { MIB / 2 };
            assert_near(bytes(account, part), mebibytes * MIB, margin, account);
        }
        let parts = account
            .as_object()
            .unwrap()
            .iter()
            .filter(|(key, _)| key.ends_with("_bytes"));
        let sum: u64 = parts.map(|(_, part)| part.as_u64().unwrap()).sum();
        assert_eq!(account["bytes"], sum);
        assert_near(sum, resident["bytes"].as_u64().unwrap(), sum / 20, resident);
    }
}

#[test]
fn the_recorders_buffer_is_not_the_programs() {
    let scratch = Scratch::new();
    let program = program(&scratch);
    for scene in ["nothing", "holes"] {
        record(&scratch, &format!("--heap -- {program} {scene}")).ok();
        let resident = &memory(&scratch, "")["resident"];
        assert!(resident["bytes"].as_u64() > Some(0));
        assert!(bytes(resident, "shared") < MIB / 8, "{resident}");
    }
}

#[test]
fn free_memory_is_charged_to_the_blocks_that_pin_it_with_any_allocator() {
    let scratch = Scratch::new();
    let program = program(&scratch);
    for allocator in allocators() {
        record_with(&scratch, &format!("--heap -- {program} holes"), &allocator).ok();
        let account = &memory(&scratch, "")["resident"]["at_widest_gap"];
        let pinned = folded(&scratch, "--weight pinned").through(";session") as u64;
        assert_near(pinned, 5000 * (4096 - 512), MIB, account);
        assert_near(bytes(account, "pinned"), pinned, MIB, account);
        assert_near(bytes(account, "live"), 5000 * 500, MIB / 8, account);
    }
    record(&scratch, &format!("--heap-sample 64KiB -- {program} holes")).ok();
    folded(&scratch, "--weight pinned").says("takes the address of every block");
}

#[test]
fn advice_on_arenas_and_trimming_comes_true() {
    let scratch = Scratch::new();
    let program = program(&scratch);
    let sizes = |printed: &str| -> Vec<u64> {
        printed
            .split_whitespace()
            .map(|word| word.parse().unwrap())
            .collect()
    };
    let with_one_arena = |scene: &str| {
        let mut alone = Command::new(scratch.path("program"));
        alone
            .arg(scene)
            .env("MALLOC_ARENA_MAX", "1")
            .stdin(Stdio::null());
        sizes(&Run::from(alone.output().unwrap()).ok().out)
    };
    for (scene, part) in [("arenas", "returnable"), ("tops", "cached")] {
        let is_reached = |resident: &Value| bytes(&resident["at_widest_gap"], part) > 39 * MIB;
        let run = record_until(
            &scratch,
            &format!("--heap -- {program} {scene}"),
            is_reached,
        );
        let [before, after] = sizes(&run.ok().out)[..] else {
            panic!()
        };
        let resident = &memory(&scratch, "")["resident"];
        let account = &resident["at_widest_gap"];
        assert_near(
            bytes(account, "returnable"),
            before.saturating_sub(after),
            MIB,
            account,
        );
        assert_near(bytes(account, "stack"), 4 * MIB, MIB, account);
        let advised = |kind: &str| {
            let mut advice = resident["advice"].as_array().unwrap().iter();
            advice.find(|one| one["kind"] == kind).unwrap()["bytes"]
                .as_u64()
                .unwrap()
        };
        let overview = trace(&scratch.word("perf.data")).shows("MALLOC_ARENA_MAX=1");
        if scene == "arenas" {
            assert_near(advised("release"), before - after, MIB, resident);
            assert_near(
                advised("arenas"),
                before - with_one_arena(scene)[0],
                2 * MIB,
                resident,
            );
            let above = folded(&scratch, "--weight pinned").through(";result") as u64;
            assert_near(above, 40 * MIB, MIB, account);
            overview.shows("malloc_trim(0) would give back");
        } else {
            assert_near(
                advised("arena_tops"),
                before - with_one_arena(scene)[1],
                2 * MIB,
                resident,
            );
        }
    }
}

#[test]
fn a_page_that_forks_share_counts_once() {
    let scratch = Scratch::new();
    let program = program(&scratch);
    let anonymous = |resident: &Value| {
        resident["bytes"].as_u64().unwrap_or(0)
            - bytes(resident, "file")
            - bytes(resident, "shared")
    };
    for sampler in samplers() {
        for heap in ["", "--heap"] {
            let flags = format!("{heap} {sampler} -- {program} forks");
            record_until(&scratch, &flags, |resident| anonymous(resident) >= 25 * MIB).ok();
            let resident = &memory(&scratch, "")["resident"];
            assert_near(anonymous(resident), 27 * MIB, 3 * MIB, resident);
            assert!(
                resident["at_peak"]["bytes"].as_u64() < Some(34 * MIB),
                "{resident}"
            );
        }
    }
}

#[test]
fn only_what_realloc_moved_is_copied_and_each_block_has_its_own_lifetime() {
    let scratch = Scratch::new();
    record(&scratch, &format!("--heap -- {} churn", program(&scratch))).ok();
    let copied = |function| total(&scratch, &format!("--focus /^{function}$/"), "copied_bytes");
    assert_eq!(["append", "move", "remap"].map(copied), [0, 4_950_000, 0]);

    // The newest block of the site is always 2 ms old or less, but it is the oldest that is freed.
    let report = memory(&scratch, "--focus queued --group-by lifetime");
    let groups = report["nodes"].as_array().unwrap();
    let count = |is_wanted: &dyn Fn(&str) -> bool| -> u64 {
        let wanted = groups[1..]
            .iter()
            .filter(|node| is_wanted(node["label"].as_str().unwrap()));
        wanted
            .map(|node| node["allocations"].as_u64().unwrap())
            .sum()
    };
    assert_eq!(count(&|label| label == "never freed"), 10);
    assert_eq!(
        count(&|label| label.starts_with("lived 10") || label.ends_with(" s")),
        20
    );

    let brief = &memory(&scratch, "--focus brief")["totals"];
    assert_eq!(brief["temporary_allocations"], 20_000);
    assert!(
        brief["short_lived_allocations"].as_u64() > Some(39_000),
        "{brief}"
    );
    trace(&scratch.word("perf.data"))
        .shows("Freed within 1 ms")
        .shows("return malloc(40)")
        .shows("reserving the final size first");
}

#[test]
fn a_block_that_is_held_after_a_burst_of_calls_is_not_short_lived() {
    let scratch = Scratch::new();
    let program = program(&scratch);
    for sampler in samplers() {
        record(&scratch, &format!("--heap {sampler} -- {program} bursts")).ok();
        let held = &memory(&scratch, "--focus /^hold$/")["totals"];
        assert_eq!(held["allocations"], 30, "{sampler}");
        assert_eq!(held["short_lived_allocations"], 0, "{sampler}");
    }
}

#[test]
fn a_container_that_grows_gets_the_advice_to_reserve() {
    if !has("c++") {
        return;
    }
    let scratch = Scratch::new();
    let program = build(&scratch, "c++", "growing.cc", &["-g"]);
    record(&scratch, &format!("--heap -- {program}")).ok();
    let overview = trace(&format!(
        "overview --format json {}",
        scratch.word("perf.data")
    ))
    .json();
    let mut topics = overview["topics"].as_array().unwrap().iter();
    let findings = &topics.find(|topic| topic["kind"] == "short_lived").unwrap()["findings"];
    let advice = |index: usize| {
        let finding = &findings[index];
        (
            finding["label"].as_str().unwrap(),
            finding["details"].to_string().contains("reserving"),
        )
    };
    assert_eq!(
        [0, 1].map(advice),
        [("growing()", true), ("reserved()", false)]
    );
}

#[test]
fn a_go_program_is_sent_to_its_own_profile() {
    let scratch = Scratch::new();
    let section = scratch.write(
        "go.c",
        "__attribute__((section(\".go.buildinfo\"))) char info[32] = {1};",
    );
    let section = section.trim_matches('\'');
    let flags = [
        section,
        "-s",
        "-static",
        "-nostdlib",
        "-Wl,--unresolved-symbols=ignore-all,-emain",
    ];
    let alone = build(&scratch, "cc", "resident.c", &flags);
    let refused =
        record(&scratch, &format!("--heap -- {alone}")).fails(1, "pprof.WriteHeapProfile");
    let with_c = build(&scratch, "cc", "resident.c", &flags[..2]);
    let recorded =
        record(&scratch, &format!("--heap -- {with_c} kinds")).says("pprof.WriteHeapProfile");
    let advice = "--weight touched";
    assert!(!refused.err.contains(advice) && !recorded.err.contains(advice));
}

#[test]
fn an_aligned_block_that_the_kernel_moves_is_not_copied() {
    let scratch = Scratch::new();
    record(
        &scratch,
        &format!("--heap -- {} aligned", program(&scratch)),
    )
    .ok();
    let figures =
        ["allocations", "copied_bytes"].map(|name| total(&scratch, "--focus remap", name));
    assert_eq!(figures, [1, 0]);
}

#[test]
fn a_page_counts_once_as_a_fork_outlives_its_parent() {
    let scratch = Scratch::new();
    record(
        &scratch,
        &format!("--heap --duration 5s -- {} orphan", program(&scratch)),
    )
    .ok();
    let resident = &memory(&scratch, "")["resident"];
    for size in [resident, &resident["at_peak"], &resident["at_widest_gap"]] {
        assert!(size["bytes"].as_u64() < Some(25 * MIB), "{resident}");
    }
}
