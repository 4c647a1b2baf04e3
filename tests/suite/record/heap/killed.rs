//! What the first screen says of a process that was killed.

use serde_json::{Value, json};

use super::super::live::LiveRecording;
use super::super::machine::{LimitedCgroup, PERF_IF_ALLOWED, PTRACE, has_perf_events, samplers};
use super::{MIB, build, record, recorder_with};
use crate::support::{Scratch, trace};

const LIMIT: u64 = 96 * MIB;

pub fn greedy() -> (Scratch, String) {
    let scratch = Scratch::new();
    let program = build(&scratch, "cc", "greedy.c", &["-g", "-fno-ipa-cp"]);
    (scratch, program)
}

pub fn overview(scratch: &Scratch, name: &str) -> Value {
    trace(&format!("overview --format json {}", scratch.word(name))).json()
}

/// The labels of the findings of the topic of this kind.
pub fn labels(overview: &Value, kind: &str) -> Vec<String> {
    let mut topics = overview["topics"].as_array().unwrap().iter();
    let topic = topics.find(|topic| topic["kind"] == kind);
    let findings =
        topic.unwrap_or_else(|| panic!("no {kind} in {overview}"))["findings"].as_array();
    let label = |finding: &Value| finding["label"].as_str().unwrap().to_owned();
    findings.unwrap().iter().map(label).collect()
}

/// The words that run a command inside `cgroup`.
fn inside(scratch: &Scratch, cgroup: &LimitedCgroup) -> String {
    std::fs::write(scratch.path("enter"), cgroup.entry_script()).unwrap();
    format!("sh {}", scratch.word("enter"))
}

#[test]
fn a_process_that_is_killed_at_a_memory_limit_has_its_growing_site_named() {
    let Some(cgroup) = LimitedCgroup::new(LIMIT) else {
        return;
    };
    let (scratch, program) = greedy();
    let enter = inside(&scratch, &cgroup);
    samplers();
    // With `f` it is a worker that is killed, and its master exits as usual.
    for (flags, steps, status) in [
        (format!("--heap {PERF_IF_ALLOWED}"), "sG", 137),
        (format!("--heap --keep 256KiB {PTRACE}"), "sG", 137),
        (format!("--heap-sample 64KiB {PTRACE}"), "fsG", 0),
        (format!("--heap --keep 1MiB {PERF_IF_ALLOWED}"), "fsG", 0),
    ] {
        let run = record(&scratch, &format!("{flags} -- {enter} {program} {steps}"));
        assert_eq!(run.status, Some(status), "{flags}: {}", run.err);
        for text in [
            "OOM killer",
            "limit of 96.00 MiB",
            "Heap growth of program",
            "--snapshot-at",
        ] {
            assert!(run.err.contains(text), "{flags}: no {text} in {}", run.err);
        }
        let found = overview(&scratch, "perf.data");
        let [killed] = &found["killed"].as_array().unwrap()[..] else {
            panic!("{flags}: {found}");
        };
        assert_eq!(killed["oom_kill"], "cgroup");
        assert_eq!(killed["limit_bytes"], LIMIT);
        assert_eq!(killed["pid"], found["growth"]["pid"]);
        let sizes = found["growth"]["resident_bytes"].as_array().unwrap();
        assert!(
            sizes[0].as_u64() < sizes.last().unwrap().as_u64(),
            "{sizes:?}"
        );
        // The table is large but old, and the queue is new but no larger than it was.
        let grown = labels(&found, "grown");
        assert_eq!(grown[0], "remember", "{flags}");
        assert!(
            !grown.contains(&"load_table".to_owned()),
            "{flags}: {grown:?}"
        );
        assert!(
            flags.contains("sample") || grown.len() == 1,
            "{flags}: {grown:?}"
        );
    }
}

#[test]
fn a_process_that_only_fills_an_old_block_has_the_code_named_that_does() {
    let Some(cgroup) = LimitedCgroup::new(LIMIT).filter(|_| has_perf_events()) else {
        return;
    };
    let (scratch, program) = greedy();
    let enter = inside(&scratch, &cgroup);
    // A block that comes late in the life of the process also counts as growth of its heap.
    for wrapper in ["", r#"sh -c 'sleep 0.3; exec "$0" "$1"'"#] {
        record(
            &scratch,
            &format!("--heap -- {enter} {wrapper} {program} F"),
        )
        .fails(137, "OOM killer");
        let found = overview(&scratch, "perf.data");
        assert_eq!(labels(&found, "touched"), ["fill"], "{wrapper}");
    }
}

#[test]
fn a_snapshot_before_the_limit_names_the_holder() {
    let Some(cgroup) = LimitedCgroup::new(LIMIT) else {
        return;
    };
    let (scratch, program) = greedy();
    let enter = inside(&scratch, &cgroup);
    let flags =
        format!("--heap --snapshot-at 60MiB --snapshot-at 1GiB -- {enter} {program} sgggggwG");
    let run = LiveRecording::start(&scratch, recorder_with(&scratch, &flags, ""))
        .wait_for_message("took a snapshot of program")
        .close_input();
    assert_eq!(run.err.matches("took a snapshot").count(), 1, "{}", run.err);
    assert!(
        run.err.contains("Reachable at the snapshot "),
        "{}",
        run.err
    );
    let found = overview(&scratch, "perf.data");
    assert_eq!(found["killed"][0]["oom_kill"], "cgroup");
    assert_eq!(labels(&found, "holders")[..2], ["cache", "table"]);
}

#[test]
fn any_other_sigkill_is_not_blamed_on_memory_and_a_recording_of_time_has_the_size() {
    let (scratch, program) = greedy();
    for sampler in samplers() {
        let flags = format!("{sampler} -- {program} swk");
        let run = LiveRecording::start(&scratch, recorder_with(&scratch, &flags, ""))
            .wait_for_resident_size(24 * MIB)
            .close_input();
        assert!(!run.err.contains("OOM"), "{}", run.err);
        run.fails(137, ") was killed by SIGKILL, ");
        let found = overview(&scratch, "perf.data");
        let killed = &found["killed"][0];
        assert_eq!(
            json!([
                killed["name"],
                killed["signal"],
                killed["oom_kill"],
                killed["limit_bytes"]
            ]),
            json!(["program", "SIGKILL", null, null])
        );
        let sizes = found["growth"]["resident_bytes"].as_array().unwrap();
        assert!(sizes.iter().any(|size| size.as_u64() >= Some(24 * MIB)));
    }
    record(&scratch, &format!("--heap -- {program} sg"));
    let found = overview(&scratch, "perf.data");
    assert_eq!(json!([found["killed"], found["growth"]]), json!([[], null]));
}

#[test]
fn the_file_of_a_recorder_that_was_killed_too_still_names_the_site() {
    let (scratch, program) = greedy();
    let flags = format!("--heap -- {program} swgggw");
    let live = LiveRecording::start(&scratch, recorder_with(&scratch, &flags, ""))
        .wait_for_resident_size(24 * MIB)
        .send_line()
        .wait_for_report("memory --format json", |report| {
            report.json()["totals"]["live_bytes"].as_u64() >= Some(24 * MIB + 24_000_000)
        });
    let name = live.unfinished_name().unwrap();
    live.signal("KILL").close_input();
    let found = overview(&scratch, &name);
    assert_eq!(found["killed"], json!([]));
    assert_eq!(found["growth"]["is_killed"], false);
    assert_eq!(labels(&found, "grown"), ["remember"]);
    let text = trace(&scratch.word(&name)).out;
    assert!(
        text.contains("was running where the recording stops"),
        "{text}"
    );
}
