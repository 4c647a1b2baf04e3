//! Each child's calls go to its own process, whatever id it has for itself.

use super::super::machine::{is_root, may_unshare, samplers};
use super::super::{assert_unchanged, not_seen};
use super::{build, memory, total};
use crate::support::{Scratch, has};

/// The ways in which `forks.c` starts children, each with the blocks that `hold` never frees. A
/// block that is held until an `exec` does not count.
const WAYS: [(&str, u64); 10] = [
    ("plain", 1),
    ("short", 1),
    ("exec", 1),
    ("thread", 3),
    ("raw", 1),
    ("raw-short", 1),
    ("raw-exec", 1),
    ("raw-grandchild", 1),
    ("raw-orphan", 2),
    ("orphan-exec", 2),
];

/// The blocks that `hold` never freed, whatever a scan made of them.
fn unfreed_blocks(scratch: &Scratch) -> u64 {
    let totals = &memory(scratch, "--focus hold")["totals"];
    totals["leaked_blocks"].as_u64().unwrap() + totals["reachable_blocks"].as_u64().unwrap_or(0)
}

fn forks() -> Scratch {
    let scratch = Scratch::new();
    build(&scratch, "cc", "forks.c", &["-fno-builtin", "-fno-ipa-cp"]);
    scratch
}

/// Records `command` with and without perf events. It runs `forks.c` as many times as `copies`
/// says.
#[track_caller]
fn assert_exact(scratch: &Scratch, caller: &str, command: &str, copies: u64, leaks: u64) {
    for sampler in samplers() {
        let run = assert_unchanged(scratch, caller, &format!("--heap {sampler}"), command)
            .ok()
            .shows("done");
        let found = (
            total(scratch, "--focus churn", "allocations"),
            unfreed_blocks(scratch),
        );
        assert_eq!(
            found,
            (1000 * copies, leaks * copies),
            "{caller} {sampler} {command}: {}",
            run.err
        );
        let expected_gap = command.contains("undumpable").then_some("not_scanned");
        assert_eq!(
            not_seen(scratch),
            expected_gap.as_slice(),
            "{caller} {sampler} {command}: {}",
            run.err
        );
        // The short ways have no worker that lives long enough for its pid to be sure.
        if !command.contains("short") {
            let pids = std::fs::read_to_string(scratch.path("pids")).unwrap();
            for pid in pids.lines().rev().take(copies as usize) {
                let found = total(
                    scratch,
                    &format!("--focus churn --pid {pid}"),
                    "allocations",
                );
                assert_eq!(found, 1000, "{caller} {sampler} {command}: process {pid}");
            }
        }
    }
}

#[test]
fn a_child_is_told_from_its_parent_and_its_idle_siblings() {
    let scratch = forks();
    for (way, leaks) in WAYS {
        assert_exact(&scratch, "", &format!("./program {way}"), 1, leaks);
    }
}

#[test]
fn children_that_end_while_they_are_looked_at_are_no_gap() {
    assert_exact(&forks(), "", "./program idle", 1, 1);
}

#[test]
fn a_child_in_a_pid_namespace_is_found_while_other_processes_start() {
    if !may_unshare() {
        return;
    }
    let scratch = forks();
    // In a container, the recorder's own pids are as small as those inside the program's namespace.
    for caller in ["", "unshare --pid --fork --mount-proc"] {
        for (way, leaks) in WAYS {
            assert_exact(
                &scratch,
                caller,
                &format!("./program {way} namespace"),
                1,
                leaks,
            );
        }
    }
}

#[test]
fn children_with_the_same_id_in_two_namespaces_are_told_apart() {
    if !may_unshare() {
        return;
    }
    let scratch = forks();
    for (way, leaks) in WAYS {
        let command =
            format!("sh -c './program {way} namespace & ./program {way} namespace; wait'");
        assert_exact(&scratch, "", &command, 2, leaks);
    }
}

#[test]
fn a_child_whose_memory_may_not_be_read_is_found_by_its_id() {
    if is_root() && !has("setpriv") {
        return;
    }
    let scratch = forks();
    let caller = if is_root() {
        "setpriv --bounding-set -sys_ptrace --inh-caps -sys_ptrace"
    } else {
        ""
    };
    for way in ["plain", "short", "exec", "raw-short"] {
        assert_exact(
            &scratch,
            caller,
            &format!("./program {way} undumpable"),
            1,
            1,
        );
    }
}
