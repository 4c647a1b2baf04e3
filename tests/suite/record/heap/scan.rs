//! The scan for pointers, on a program whose lost and reachable blocks are known.

use std::collections::BTreeMap;

use serde_json::json;

use super::super::live::LiveRecording;
use super::super::machine::{PERF_IF_ALLOWED, PTRACE, has_perf_events, is_root, samplers};
use super::super::{assert_unchanged, folded, not_seen};
use super::{allocators, build, memory, record, record_with, recorder_with, total};
use crate::explore::terminal::Terminal;
use crate::support::{Scratch, has, trace, unignore_signal};

/// What `lose_plain` loses.
const PLAIN: u64 = 10 * 2001;

fn holders() -> (Scratch, String) {
    let scratch = Scratch::new();
    let program = build(
        &scratch,
        "cc",
        "holders.c",
        &["-g", "-fno-optimize-sibling-calls"],
    );
    (scratch, program)
}

/// The lost and the reachable bytes of the program's own cases.
fn figures(scratch: &Scratch) -> [u64; 2] {
    let totals = &memory(scratch, "--focus /^(zeroed|push)$/")["totals"];
    assert_eq!(totals["unscanned_bytes"], 0);
    ["leaked_bytes", "reachable_bytes"].map(|name| totals[name].as_u64().unwrap())
}

#[test]
fn each_kind_of_root_holds_and_nothing_else_does_under_every_allocator() {
    let (scratch, program) = holders();
    let runs = allocators()
        .into_iter()
        .map(|allocator| (PERF_IF_ALLOWED, allocator));
    for (sampler, allocator) in runs.chain([(PTRACE, String::new())]) {
        let flags = format!("--heap {sampler} -- {program} everything");
        record_with(&scratch, &flags, &allocator).fails(5, "Reachable at the end");

        let mut lost = BTreeMap::new();
        for (stack, bytes) in folded(&scratch, "--weight leaked").stacks() {
            let case = stack.split(';').find(|frame| frame.starts_with("lose_"));
            *lost.entry(case.unwrap_or(&stack).to_owned()).or_insert(0) += bytes as u64;
        }
        let expected = json!({
            "lose_plain": PLAIN,
            "lose_list": 2002 + 50 * (16 + 200),
            "lose_cycle": 2 * 2003,
            "lose_behind_freed": 2004,
            "lose_in_dead_stack": 2005,
            "lose_in_ended_thread": 2006 + 2007 + 2008,
            "lose_before_top": 40_008,
        });
        assert_eq!(json!(lost), expected, "{sampler} {allocator}");
        assert_eq!(
            total(&scratch, "", "indirectly_leaked_bytes"),
            50 * (16 + 200) + 2003
        );

        let mut held = folded(&scratch, "--weight retained").stacks();
        held.retain(|chain, _| chain.contains(";zeroed") || chain.contains(";push"));
        let expected = json!({
            "sessions;push from holders.c:51": 16_000.0,
            "sessions;push from holders.c:51;zeroed from holders.c:37": 100_000.0,
            "file_static;zeroed from holders.c:37": 1001.0,
            "interior;zeroed from holders.c:37": 1002.0,
            "[several roots: left, right];zeroed from holders.c:37": 1003.0,
            "[thread-local storage];zeroed from holders.c:37": 1004.0 + 1006.0 + 1008.0,
            "[mapping] keep_in_mapping from holders.c:64;zeroed from holders.c:37": 1005.0,
            "[stack] hold_on_stack;zeroed from holders.c:37": 1007.0,
            "[stack] hold_in_register;zeroed from holders.c:37": 1009.0,
        });
        assert_eq!(json!(held), expected, "{sampler} {allocator}");
    }
}

#[test]
fn every_way_to_exit_is_scanned_after_all_that_it_runs() {
    let (scratch, _) = holders();
    // `main` holds 1011 bytes until it returns, and a variable 2009 until a destructor runs.
    for (way, lost, reachable) in [
        ("return", 1011 + 2009, 0),
        ("exit", 2009, 1011),
        ("_exit", 0, 1011 + 2009),
        ("_Exit", 0, 1011 + 2009),
        ("quick_exit", 0, 1011 + 2009),
        ("exit_group", 0, 1011 + 2009),
        // The child's `_exit` must not pass for its parent's.
        ("vfork", 0, 0),
    ] {
        assert_unchanged(&scratch, "", "--heap", &format!("./program {way}")).fails(5, "Leaked: ");
        assert_eq!(figures(&scratch), [PLAIN + lost, reachable], "{way}");
    }
}

/// Records each of the `scenes` of `endings.c`, which all lose one block and keep another.
fn assert_endings(scenes: &[(&str, i32)]) {
    let scratch = Scratch::new();
    let flags = ["-g", "-fno-optimize-sibling-calls"];
    let program = build(&scratch, "cc", "endings.c", &flags);
    for &(scene, status) in scenes {
        let run = record(&scratch, &format!("--heap -- {program} {scene}"));
        assert_eq!(run.status, Some(status), "{scene}: {}", run.err);
        let bytes = |weight, function| folded(&scratch, weight).through(function);
        assert_eq!(
            [
                bytes("--weight leaked", ";lost"),
                bytes("--weight reachable", ";kept")
            ],
            [2000.0, 1000.0],
            "{scene}"
        );
    }
}

#[test]
fn pointers_hold_in_unusual_stacks_and_mappings() {
    assert_endings(&[
        ("coroutine", 5),
        ("signal-stack", 5),
        ("unjoined", 5),
        ("detached", 5),
        ("shared-file", 5),
        ("break", 5),
        ("large-fork", 5),
        ("daemon", 0),
    ]);
}

/// The locale's name takes one word, so a pointer to it is also one to its last word. Those from
/// glibc's arena are not roots.
#[test]
fn the_c_library_holds_a_block_of_one_word_under_every_allocator() {
    let scratch = Scratch::new();
    let program = build(&scratch, "cc", "endings.c", &[]);
    for allocator in allocators() {
        record_with(&scratch, &format!("--heap -- {program} locale"), &allocator)
            .fails(5, "Leaked: ");
        assert_eq!(total(&scratch, "", "leaked_bytes"), 2000, "{allocator}");
    }
}

#[test]
fn what_comes_during_the_scan_does_not_change_the_exit_status() {
    // These wait to see the program stopped, which the ptrace sampler does all the time.
    if has_perf_events() {
        assert_endings(&[("alarm", 5), ("second-exit", 5)]);
    }
}

#[test]
fn a_fork_reaches_its_blocks_through_those_that_its_parent_has_since_freed() {
    let (scratch, program) = holders();
    for sampler in samplers() {
        for scene in ["fork", "daemon"] {
            record(
                &scratch,
                &format!("--heap {sampler} -d 5m -- {program} {scene}"),
            )
            .fails(5, "Leaked: ");
            assert_eq!(figures(&scratch), [PLAIN, 1010], "{sampler} {scene}");
            let chain = "table;[blocks from before the fork];zeroed";
            assert_eq!(folded(&scratch, "--weight retained").through(chain), 1010.0);
        }
    }
}

#[test]
fn pointers_that_realloc_is_moving_still_hold() {
    let (scratch, program) = holders();
    for _ in 0..5 {
        record(&scratch, &format!("--heap -- {program} resizing")).fails(5, "Leaked: ");
        assert_eq!(figures(&scratch), [0, 3 * 100 * 64]);
    }
}

#[test]
fn a_program_that_runs_on_is_scanned_before_it_is_told_to_stop() {
    let (scratch, program) = holders();
    for sampler in samplers() {
        let recorder = recorder_with(&scratch, &format!("--heap {sampler} -- {program} wait"), "");
        let run = LiveRecording::start(&scratch, recorder)
            .wait_for_message("waiting")
            .detach();
        assert_eq!(run.status, Some(128 + libc::SIGTERM), "{}", run.err);
        assert_eq!(figures(&scratch), [PLAIN, 1011 + 2009], "{sampler}");
        assert_eq!(
            folded(&scratch, "--weight retained").through("[stack] main;zeroed"),
            1011.0
        );
    }
}

#[test]
fn ctrl_c_at_a_terminal_kills_the_program_only_after_its_scan() {
    let (scratch, program) = holders();
    let recorder = recorder_with(&scratch, &format!("--heap -- {program} wait"), "");
    let mut terminal = Terminal::run(recorder, |command| {
        _ = unignore_signal(command, libc::SIGINT)
    });
    let status = terminal
        .sees("waiting with the default")
        .send("\x03")
        .ends();
    assert_eq!(status.code(), Some(128 + libc::SIGINT));
    assert_eq!(figures(&scratch), [PLAIN, 1011 + 2009]);
}

#[test]
fn a_process_that_was_not_scanned_is_named_and_its_blocks_are_only_not_freed() {
    let (scratch, program) = holders();
    let report = |flags: &str| {
        trace(&format!(
            "memory --leaks {flags} {}",
            scratch.word("perf.data")
        ))
    };
    let assert_unscanned = |gaps: &[&str]| {
        let totals = &memory(&scratch, "")["totals"];
        assert_eq!(totals["leaked_bytes"], PLAIN + 1011 + 2009);
        assert!(totals["reachable_bytes"].is_null());
        assert!(!report("").ok().shows("not freed").out.contains("leaked"));
        assert_eq!(not_seen(&scratch), gaps);
    };
    record(&scratch, &format!("--heap -- {program} killed"))
        .fails(137, "as when a signal kills it");
    assert_unscanned(&["not_scanned"]);
    record(&scratch, &format!("--heap --no-scan -- {program} exit")).fails(5, "Not freed: ");
    assert_unscanned(&[]);
    if !is_root() || has("setpriv") {
        let caller = if is_root() {
            "setpriv --bounding-set -sys_ptrace --inh-caps -sys_ptrace"
        } else {
            ""
        };
        assert_unchanged(&scratch, caller, "--heap", "./program undumpable")
            .fails(5, "may not be read");
        assert_unscanned(&["not_scanned"]);
    }
    for flags in ["", "--heap-sample 1KiB", "--heap --heap-sample 1KiB"] {
        record(&scratch, &format!("--no-scan {flags} -- {program}")).fails(2, "--heap");
    }

    // The parent keeps a list, and its child is killed with 1001 bytes.
    record(&scratch, &format!("--heap -- {program} mixed")).fails(5, "Not freed: 1001 B");
    assert_eq!(total(&scratch, "", "reachable_bytes"), 116_000);
    report("--fail-above 1001").ok();
    report("--fail-above 1000").fails(4, "not scanned");
}

#[test]
fn the_recording_has_none_of_the_memory_that_was_scanned() {
    let (scratch, _) = holders();
    assert_unchanged(
        &scratch,
        "SECRET=correct-horse",
        "--heap",
        "./program secret",
    )
    .fails(5, "Leaked: ");
    let recording = scratch.read("perf.data");
    assert!(memchr::memmem::find(&recording, b"correct-horse").is_none());
}
