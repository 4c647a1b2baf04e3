//! What `--heap` could not see is stored, and no budget passes on it.

use std::time::Duration;

use super::super::live::{LiveRecording, wait_until};
use super::super::machine::{has_perf_events, samplers};
use super::super::{folded, not_seen, start_recording};
use super::{MIB, build, memory, record, record_until_resident};
use crate::support::{Run, Scratch, trace};

/// Checks the recording against a budget for leaks, which `flags` gives.
fn gate(scratch: &Scratch, flags: &str) -> Run {
    trace(&format!(
        "memory --leaks {flags} {}",
        scratch.word("perf.data")
    ))
}

#[test]
fn a_daemons_heap_is_recorded_with_a_duration_and_is_a_gap_without() {
    let scratch = Scratch::new();
    let program = scratch.compile("family");
    for sampler in samplers() {
        let go = scratch.write("go", "");
        record(
            &scratch,
            &format!("--heap {sampler} --duration 900s -- {program} daemon {go}"),
        )
        .ok();
        assert_eq!(
            folded(&scratch, "--weight allocations").through("main;serve"),
            100.0,
            "{sampler}"
        );
        gate(&scratch, "--fail-above 1MiB").fails(3, "from serve");
        gate(&scratch, "--fail-above 1GiB").ok();

        let run = record(
            &scratch,
            &format!("--heap {sampler} -- {program} daemon {go}"),
        );
        scratch.write("go", "");
        wait_until("the daemon's end", || !scratch.path("go").exists());
        run.ok();
        gate(&scratch, "--fail-above 1GiB").fails(4, "ended while family");
    }
}

#[test]
fn a_recording_does_not_end_between_one_fork_of_a_daemon_and_the_next() {
    let scratch = Scratch::new();
    let program = scratch.compile("family");
    for sampler in samplers() {
        let go = scratch.write("go", "");
        record(
            &scratch,
            &format!("--heap {sampler} --duration 900s -- {program} elusive-daemon {go}"),
        )
        .ok();
        assert_eq!(
            folded(&scratch, "--weight allocations").through("main;serve"),
            100.0,
            "{sampler}"
        );
    }
}

#[test]
fn a_stopped_recorder_does_not_stall_a_sampled_program_and_counts_what_was_dropped() {
    let scratch = Scratch::new();
    let program = build(&scratch, "cc", "confined.c", &["-fno-builtin", "-ldl"]);
    record(&scratch, &format!("--heap-sample 64KiB -- {program} stall"))
        .ok()
        .shows("done");
    let dropped = &memory(&scratch, "")["not_seen"][0];
    assert_eq!(dropped["cause"], "recorder_stalled");
    // Of 400,000 blocks, three in five are sampled. The ring holds far fewer than their calls.
    assert!(
        (100_000..800_000).contains(&dropped["calls"].as_u64().unwrap()),
        "{dropped}"
    );
    assert_eq!(
        trace(&format!(
            "overview --format json {}",
            scratch.word("perf.data")
        ))
        .json()["trusted"],
        false
    );
    gate(&scratch, "--fail-above 1GiB").fails(4, "stopped or starved");
}

/// Starts to sample a program that, at a line of input, makes far more calls than the ring holds.
fn start_burst<'a>(scratch: &'a Scratch, sampler: &str) -> LiveRecording<'a> {
    let program = build(scratch, "cc", "confined.c", &["-fno-builtin", "-ldl"]);
    let flags = format!("--heap-sample 64KiB {sampler} -- {program} burst");
    start_recording(scratch, &flags).wait_for_message("ready")
}

#[test]
fn a_busy_recorder_loses_no_call_of_a_sampled_program() {
    for sampler in samplers() {
        let scratch = Scratch::new();
        let live = start_burst(&scratch, sampler).hold_workers(|live| {
            let live = live.send_line();
            // A stopped recorder is given a tenth of this.
            std::thread::sleep(Duration::from_millis(500));
            live
        });
        let run = live.close_input().ok();
        assert!(!run.err.contains("could not be recorded"), "{}", run.err);
        let estimate = folded(&scratch, "--weight allocations").through("main");
        assert!((396_000.0..404_000.0).contains(&estimate), "{estimate}");
    }
}

#[test]
fn a_recorder_that_hangs_does_not_hang_a_sampled_program() {
    let scratch = Scratch::new();
    start_burst(&scratch, "")
        .hold_workers(|live| live.send_line().wait_for_message("done"))
        .close_input()
        .ok();
    assert_eq!(
        memory(&scratch, "")["not_seen"][0]["cause"],
        "recorder_stalled"
    );
}

#[test]
fn an_allocator_without_a_known_symbol_is_found_by_the_memory_that_no_block_explains() {
    let scratch = Scratch::new();
    let program = build(&scratch, "cc", "hoard.c", &["-fno-builtin", "-s"]);
    for sampler in samplers() {
        for (source, is_mapped) in [
            ("sbrk", false),
            ("static", false),
            ("brief", true),
            ("mmap", true),
        ] {
            let flags = format!("--heap {sampler} -- {program} {source}");
            match source {
                "brief" => record(&scratch, &flags).ok(),
                _ => record_until_resident(&scratch, &flags, 40 * MIB).ok(),
            };
            let gap = &memory(&scratch, "")["not_seen"][0];
            assert_eq!(gap["is_mapped"], is_mapped, "{sampler} {source}: {gap}");
            assert!(
                (34..=42).contains(&(gap["bytes"].as_u64().unwrap() >> 20)),
                "{sampler} {source}: {gap}"
            );
            gate(&scratch, "--fail-above 1MiB").fails(4, "in no recorded block");
            trace(&scratch.word("perf.data"))
                .ok()
                .shows("Leaked: nothing in the part that was recorded");
        }
        // The calls to mmap were all recorded, so a budget on those can pass.
        gate(&scratch, "-t mmap --fail-above 1GiB").ok();
        for source in ["malloc", "shared"] {
            record_until_resident(
                &scratch,
                &format!("--heap {sampler} -- {program} {source}"),
                40 * MIB,
            )
            .ok();
            gate(&scratch, "--fail-above 1MiB").ok();
        }
    }
}

#[test]
fn pages_that_fault_again_and_again_are_not_unexplained_memory() {
    let scratch = Scratch::new();
    let program = build(&scratch, "cc", "refault.c", &["-fno-builtin"]);
    for cause in ["forks", "trims"] {
        record(&scratch, &format!("--heap -- {program} {cause}")).ok();
        gate(&scratch, "--fail-above 1MiB").ok();
    }
}

#[test]
fn a_gap_in_the_heap_leaves_a_budget_on_cpu_time_alone() {
    if !has_perf_events() {
        return;
    }
    let scratch = Scratch::new();
    let program = build(&scratch, "cc", "hoard.c", &["-fno-builtin"]);
    record_until_resident(
        &scratch,
        &format!("--heap -e cpu-clock -- {program} mmap"),
        40 * MIB,
    )
    .ok();
    assert_eq!(not_seen(&scratch), ["unexplained_memory"]);
    let file = scratch.word("perf.data");
    trace(&format!("diff --fail-above 5% {file} {file}")).ok();
    trace(&format!(
        "diff --weight leaked --fail-above 5% {file} {file}"
    ))
    .fails(4, "could not tell");
}

#[test]
fn a_brief_static_child_is_a_gap_for_every_weight_of_the_calls() {
    let scratch = Scratch::new();
    let program = build(
        &scratch,
        "cc",
        "own_malloc.c",
        &["-fno-builtin", "-fno-inline", "-static"],
    );
    let file = scratch.word("perf.data");
    for sampler in samplers() {
        record(
            &scratch,
            &format!("--heap {sampler} -- sh -c '$0; :' {program}"),
        )
        .ok()
        .says("the heap of program");
        trace(&format!("diff --fail-above 5% {file} {file}")).fails(4, "could not tell");
    }
}

#[test]
fn a_recording_that_was_cut_short_passes_no_budget() {
    let whole = crate::support::read("samples/heaptrack.zst");
    crate::support::fed("memory --leaks --fail-above 1GiB", &whole).ok();
    let cut = whole[..whole.len() / 2]
        .iter()
        .rposition(|&byte| byte == b'\n')
        .unwrap()
        + 2;
    crate::support::fed("memory --leaks --fail-above 1GiB", &whole[..cut])
        .fails(4, "could not tell");
}
