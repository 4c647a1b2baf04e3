//! Who made a thread wait, in programs whose truth is known by construction.

use serde_json::Value;

use super::machine::has_tracepoints;
use super::{folded, record};
use crate::holdups::{critical_time, legs};
use crate::support::{Scratch, trace};

fn report(scratch: &Scratch, command: &str) -> Value {
    trace(&format!(
        "{command} --format json {}",
        scratch.word("perf.data")
    ))
    .json()
}

/// Records one of `tests/programs` with its waits, if this machine allows that.
#[track_caller]
fn record_waits(program: &str) -> Option<Scratch> {
    let scratch = has_tracepoints().then(Scratch::new)?;
    record(
        &scratch,
        &format!("--off-cpu -- {}", scratch.compile(program)),
    )
    .ok();
    Some(scratch)
}

#[test]
fn the_contended_mutex_comes_first_with_its_holder_above_idle_workers() {
    let Some(scratch) = record_waits("contention") else {
        return;
    };
    let locks = report(&scratch, "locks");
    let first = &locks["locks"][0];
    assert_eq!([&first["name"], &first["kind"]], ["ledger_lock", "mutex"]);
    assert!(
        first["waiters"][0].to_string().contains("read_ledger"),
        "{first}"
    );
    assert!(
        first["releasers"][0].to_string().contains("rewrite_ledger"),
        "{first}"
    );
    let idle = locks["locks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|lock| lock["kind"] == "condition")
        .unwrap();
    assert!(
        idle["wait_ns"].as_u64() > first["wait_ns"].as_u64(),
        "{idle}"
    );

    let overview = trace(&scratch.word("perf.data")).ok();
    overview
        .shows("ledger_lock")
        .shows("by thread writer in rewrite_ledger")
        .shows("mutex in read_ledger");

    let woken = folded(&scratch, "--weight wait --wakers --focus read_ledger");
    assert!(woken.through("[woken by writer]") > 0.0, "{}", woken.out);
    assert_eq!(
        woken.through(""),
        folded(&scratch, "--weight wait --wakers").through("read_ledger")
    );
    let sleeps = folded(
        &scratch,
        "--weight wait --wakers --thread writer --focus nanosleep",
    );
    assert_eq!(
        sleeps.through("[woken by reader]") + sleeps.through("[woken by worker]"),
        0.0,
        "{}",
        sleeps.out
    );
}

#[test]
fn the_critical_path_of_a_pipeline_runs_through_its_slow_stage() {
    let Some(scratch) = record_waits("pipeline") else {
        return;
    };
    let path = report(&scratch, "critical-path");
    // How long a stage waits for a CPU depends on the machine, so only its running time counts.
    let in_stage = |name: &str| {
        critical_time(&path, |leg| {
            leg["thread_name"] == name && leg["state"] == "running"
        })
    };
    assert!(
        in_stage("transform") > in_stage("parse") + in_stage("store"),
        "{path}"
    );
    let on_path = folded(&scratch, "--critical -g thread-name");
    assert_eq!(on_path.through(""), path["elapsed_ns"].as_f64().unwrap());
}

#[test]
fn the_critical_path_has_the_work_before_a_request_and_not_the_idle_driver() {
    let Some(scratch) = record_waits("driver") else {
        return;
    };
    let path = report(&scratch, "critical-path --thread driver");
    let on_device = critical_time(&path, |leg| {
        leg["thread_name"] == "device" && leg["state"] != "ready"
    });
    assert!(
        (1..path["elapsed_ns"].as_u64().unwrap() / 4).contains(&on_device),
        "{path}"
    );
    assert!(
        critical_time(&path, |leg| leg["thread_name"] == "driver") > 450_000_000,
        "{path}"
    );
}

#[test]
fn the_one_long_compile_of_a_build_is_named() {
    let scratch = Scratch::new();
    if !has_tracepoints() {
        return;
    }
    scratch.script("compile", "i=0; while [ $i -lt $2 ]; do i=$((i + 1)); done");
    let steps = r#"cd "$(dirname "$0")"
        ./compile first.c 5000 & ./compile huge.c 300000 & ./compile last.c 5000 &
        wait; ./compile link 5000"#;
    scratch.script("build", steps);
    record(&scratch, &format!("--off-cpu -- {}", scratch.word("build"))).ok();
    let is_huge = |row: &Value| {
        row["command"]
            .as_str()
            .is_some_and(|command| command.contains("huge.c"))
    };

    let report_of_processes = report(&scratch, "processes");
    let processes = report_of_processes["processes"].as_array().unwrap();
    let longest = processes
        .iter()
        .max_by_key(|process| process["cpu_ns"].as_u64())
        .unwrap();
    assert!(is_huge(longest), "{longest}");
    assert_eq!(longest["parent"], processes[0]["pid"]);

    let path = report(&scratch, "critical-path");
    assert!(
        critical_time(&path, is_huge) > path["elapsed_ns"].as_u64().unwrap() / 2,
        "{path}"
    );
    assert!(
        legs(&path)
            .iter()
            .any(|leg| leg["command"].to_string().contains("compile link")),
        "{path}"
    );
    assert!(
        folded(&scratch, "-g command").through("huge.c")
            > folded(&scratch, "-g command").through("first.c")
    );
}
