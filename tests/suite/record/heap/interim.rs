//! Snapshots of processes that then run on.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::super::folded;
use super::super::live::{LiveRecording, Started};
use super::super::machine::{PERF_IF_ALLOWED, PTRACE, may_attach, samplers};
use super::killed::{greedy, labels, overview};
use super::{memory, record, recorder_with};
use crate::support::{Scratch, trace};

/// The bytes of the steps `g`, `q` and `l` of the program, and those that `s` loses.
const ENTRIES: u64 = 2000 * 4000;
const QUEUE: u64 = 500 * 5003;
const LOST: u64 = 10 * 7001;
const LOST_AT_START: u64 = 100 * 3001;

fn start<'a>(scratch: &'a Scratch, flags: &str) -> LiveRecording<'a> {
    LiveRecording::start(scratch, recorder_with(scratch, flags, ""))
}

/// The bytes from `function` that are lost, reachable, and only known not to have been freed.
fn figures(scratch: &Scratch, function: &str) -> Value {
    let totals = &memory(scratch, &format!("--focus /^{function}$/"))["totals"];
    let [leaked, reachable, unscanned] = ["leaked_bytes", "reachable_bytes", "unscanned_bytes"]
        .map(|key| totals[key].as_u64().unwrap());
    json!([leaked - unscanned, reachable, unscanned])
}

fn held_by(scratch: &Scratch, root: &str) -> u64 {
    folded(scratch, "--weight retained").through(root) as u64
}

#[test]
fn the_last_snapshot_has_the_holders_and_later_blocks_are_only_not_freed() {
    let (scratch, program) = greedy();
    samplers();
    for flags in [PERF_IF_ALLOWED, PTRACE, "--keep 256KiB"] {
        // Under `--keep`, the churn has each snapshot summed, and then the frees of its blocks.
        let steps = "sgqwcglqwcglqcck";
        let run = start(&scratch, &format!("--heap {flags} -- {program} {steps}"))
            .wait_for_message("waiting 1")
            .snapshot(1)
            .send_line()
            .wait_for_message("waiting 2")
            .snapshot(2)
            .close_input();
        assert!(!run.err.contains("was not scanned"), "{}", run.err);
        run.fails(137, "is as of the snapshot of program");
        assert_eq!(
            figures(&scratch, "remember"),
            json!([0, 2 * ENTRIES, ENTRIES]),
            "{flags}"
        );
        assert_eq!(
            figures(&scratch, "lose"),
            json!([LOST_AT_START + LOST, 0, LOST]),
            "{flags}"
        );
        // Every block of the queue has been replaced since.
        assert_eq!(
            figures(&scratch, "turn_over"),
            json!([0, QUEUE, QUEUE]),
            "{flags}"
        );
        assert_eq!(held_by(&scratch, "cache"), 2 * ENTRIES, "{flags}");
        assert_eq!(held_by(&scratch, "queue"), QUEUE, "{flags}");
        let budget = format!(
            "memory --leaks --fail-above 1MiB {}",
            scratch.word("perf.data")
        );
        assert_eq!(trace(&budget).status, Some(4), "{flags}");
    }
}

#[test]
fn the_scan_at_an_exit_supersedes_snapshots_and_the_log_of_busy_threads_stays_exact() {
    let (scratch, program) = greedy();
    for flags in [PERF_IF_ALLOWED, "--sampler ptrace --keep 256KiB"] {
        let mut live = start(&scratch, &format!("--heap {flags} -- {program} sgtwjgl"))
            .wait_for_message("waiting 1");
        for count in 1..=3 {
            live = live.snapshot(count);
        }
        let run = live.close_input();
        assert_eq!(run.status, Some(0), "{}", run.err);
        assert!(!run.err.contains("as of the snapshot"), "{}", run.err);
        let churned = run.out.split_whitespace().next_back().unwrap();
        let totals = &memory(&scratch, "--focus /^churn$/")["totals"];
        assert_eq!(totals["allocations"].to_string(), churned, "{flags}");
        assert_eq!(totals["live_bytes"], 0, "{flags}");
        assert_eq!(figures(&scratch, "remember"), json!([0, 2 * ENTRIES, 0]));
        assert_eq!(
            figures(&scratch, "lose"),
            json!([LOST_AT_START + LOST, 0, 0])
        );
    }
}

#[test]
fn a_snapshot_stays_exact_when_its_blocks_are_pooled_and_then_freed() {
    let (scratch, program) = greedy();
    start(
        &scratch,
        &format!("--heap --keep 256KiB -- {program} vwcvck"),
    )
    .wait_for_message("waiting 1")
    .snapshot(1)
    .close_input()
    .fails(137, "distinct sizes of blocks did not fit");
    // Both rounds allocate the same sizes.
    let round = memory(&scratch, "--focus /^vary$/")["totals"]["requested_bytes"]
        .as_u64()
        .unwrap()
        / 2;
    assert_eq!(figures(&scratch, "vary"), json!([0, round, round]));
    assert_eq!(held_by(&scratch, "varied"), round);
}

#[test]
fn an_exec_voids_a_snapshot() {
    let (scratch, program) = greedy();
    let run = start(&scratch, &format!("--heap -- {program} sgwe"))
        .wait_for_message("waiting 1")
        .snapshot(1)
        .close_input();
    assert!(!run.err.contains("as of the snapshot"), "{}", run.err);
    assert_eq!(
        memory(&scratch, "--focus lose")["totals"]["leaked_bytes"],
        0
    );
}

#[test]
fn snapshots_of_an_attached_process_count_its_older_blocks_once() {
    if !may_attach() {
        return;
    }
    let (scratch, _) = greedy();
    for flags in [PERF_IF_ALLOWED, "--sampler ptrace --keep 256KiB"] {
        let mut program = Command::new(scratch.path("program"));
        program
            .arg("gwgwcgcck")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut program = Started(program.spawn().unwrap());
        let mut lines = BufReader::new(program.0.stdout.take().unwrap()).lines();
        let mut input = program.0.stdin.take().unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), "waiting 1");
        let live = start(
            &scratch,
            &format!("--heap {flags} --pid {}", program.0.id()),
        )
        .wait_for_message("hooked");
        input.write_all(b"\n").unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), "waiting 2");
        let live = live.snapshot(1).snapshot(2);
        drop(input);
        live.close_input();
        // An older block counts by its usable size.
        assert_eq!(held_by(&scratch, "cache"), 2000 * 4008 + ENTRIES, "{flags}");
        assert_eq!(
            figures(&scratch, "remember"),
            json!([0, ENTRIES, ENTRIES]),
            "{flags}"
        );
        let found = overview(&scratch, "perf.data");
        assert_eq!(found["killed"][0]["signal"], "SIGKILL");
        assert_eq!(labels(&found, "holders")[0], "cache");
    }
}

#[test]
fn without_a_log_of_all_blocks_the_flag_is_refused_and_the_signal_ends_nothing() {
    let (scratch, program) = greedy();
    for flags in ["", "--heap-sample 1MiB", "--heap --heap-sample 1MiB"] {
        record(&scratch, &format!("{flags} --snapshot-at 1GiB -- true")).fails(2, "--heap makes");
    }
    record(&scratch, "--heap --no-scan --snapshot-at 1GiB -- true").fails(2, "--no-scan");
    record(&scratch, "--heap --snapshot-at 80% -- true").fails(2, "such as 800MiB");
    for flags in ["", PTRACE, "--heap-sample 1MiB"] {
        let run = start(&scratch, &format!("{flags} -- {program} w"))
            .wait_for_message("waiting 1")
            .signal("USR2")
            .wait_for_message("the recording goes on")
            .close_input();
        assert_eq!(run.status, Some(0), "{}", run.err);
    }
}
