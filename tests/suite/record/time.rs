//! The account of a program's time, waits without root, and deadlocks. `tests/programs/times.c`
//! has the scenes.

use std::process::Command;

use serde_json::Value;

use super::live::LiveRecording;
use super::machine::{PTRACE, has_unprivileged_perf_events, may_attach, samplers};
use super::{folded, record, without_root};
use crate::support::{Run, Scratch, has, trace};

fn report(scratch: &Scratch, command: &str) -> Run {
    trace(&format!("{command} {}", scratch.word("perf.data")))
}

fn overview(scratch: &Scratch) -> Value {
    report(scratch, "overview --format json").json()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value}"))
}

/// The first of `items` whose `kind` is this one, or null.
fn of_kind<'v>(items: &'v Value, kind: &str) -> &'v Value {
    let mut items = items.as_array().unwrap().iter();
    items
        .find(|item| item["kind"] == kind)
        .unwrap_or(&Value::Null)
}

fn record_scene(scratch: &Scratch, flags: &str, scene: &str) -> Run {
    let flags = format!("{flags} -- {} {scene}", scratch.compile("times"));
    Run::from(without_root(scratch, &flags).output().unwrap()).ok()
}

#[test]
fn user_and_kernel_time_are_the_kernels_own_with_every_sampler() {
    let scratch = Scratch::new();
    let heap = cfg!(all(target_arch = "x86_64", target_env = "gnu")).then_some("--heap");
    for flags in samplers().into_iter().chain(heap) {
        for scene in ["kernel", "children", "exec"] {
            let command = format!("{flags} -- {} {scene}", scratch.compile("times"));
            let run = record(&scratch, &command).ok();
            let printed = run.out.split_whitespace();
            let truth: Vec<f64> = printed.map(|word| word.parse().unwrap()).collect();
            let time = &overview(&scratch)["time"];
            for (key, microseconds) in ["user_ns", "kernel_ns"].into_iter().zip(&truth) {
                // The program's own exit comes after what it printed.
                let error = (number(&time[key]) / 1000.0 - microseconds).abs();
                let limit = (truth[0] + truth[1]) / 20.0;
                assert!(error < limit, "{flags} {scene}: {time} for {truth:?}");
            }
        }
    }
}

#[test]
fn kernel_time_that_may_not_be_sampled_is_a_row_with_a_command() {
    if !has_unprivileged_perf_events() {
        return;
    }
    let scratch = Scratch::new();
    let run = record_scene(&scratch, "", "kernel");
    let found = overview(&scratch);
    if found["events"][0]["name"] == "cpu-clock" {
        // Here every user may sample the kernel.
        return assert_eq!(*of_kind(&found["not_seen"], "kernel_time"), Value::Null);
    }
    run.says("Not seen")
        .says(r#"sudo env PATH="$PATH" trace record -- "#);
    let hot = of_kind(&found["topics"], "hot_code");
    let first = &hot["findings"][0];
    assert_eq!(first["label"], "[in the kernel, not sampled]");
    assert_eq!(first["weight"], found["time"]["kernel_ns"]);
    assert!(number(&hot["whole"]) >= number(&found["time"]["elapsed_ns"]) * 0.99);
    assert_eq!(found["trusted"], false);
    report(&scratch, "top").says("in the kernel");

    // The other advice works without root.
    record_scene(&scratch, PTRACE, "kernel");
    let found = overview(&scratch);
    assert_eq!(*of_kind(&found["not_seen"], "kernel_time"), Value::Null);
    let first = &of_kind(&found["topics"], "hot_code")["findings"][0];
    assert_eq!(first["label"], "read_entropy");
}

#[test]
fn a_program_that_mostly_waits_is_told_how_to_see_why() {
    let scratch = Scratch::new();
    record_scene(&scratch, "", "waits");
    let found = overview(&scratch);
    let time = &found["time"];
    // 45 sleeps of 20 ms, one after another. Some overlap another thread's turn in the run queue.
    let off_cpu = number(&time["waiting_ns"]) + number(&time["runnable_ns"]);
    assert!(off_cpu > 0.8e9, "{time}");
    assert!(time["waiting_ns"].as_u64() < time["elapsed_ns"].as_u64());
    let waits = of_kind(&found["not_seen"], "waits");
    assert_eq!(waits["time_ns"], time["waiting_ns"]);
    let command = waits["command"].as_str().unwrap();
    assert!(command.starts_with("trace record --off-cpu -- ") && command.ends_with("times waits"));
    let hot = of_kind(&found["topics"], "hot_code");
    assert!(number(&hot["total"]) < number(&hot["whole"]) / 4.0, "{hot}");
}

#[test]
fn a_starved_thread_is_not_taken_to_be_waiting() {
    let scratch = Scratch::new();
    record(&scratch, &format!("-- {}", scratch.compile("starved"))).ok();
    let found = report(&scratch, "overview --format json --thread starved").json();
    let [runnable, user, waiting] =
        ["runnable_ns", "user_ns", "waiting_ns"].map(|key| number(&found["time"][key]));
    assert!(
        runnable > 2.0 * user && waiting < runnable / 4.0,
        "{}",
        found["time"]
    );
    let text = report(&scratch, "overview")
        .shows("threads wanted a CPU")
        .out;
    let line = text.lines().find(|line| line.starts_with("Time:")).unwrap();
    assert!(
        line.split(',').next().unwrap().contains("starved"),
        "{line}"
    );
}

#[test]
fn waits_have_stacks_and_locks_without_root() {
    let scratch = Scratch::new();
    for sampler in samplers() {
        let run = record_scene(&scratch, &format!("{sampler} --off-cpu"), "waits");
        run.says("accounts: ").says("sleep in fetch_remote times.c");
        let found = overview(&scratch);
        assert_eq!(found["topics"][0]["kind"], "locks", "{sampler}");
        assert_eq!(*of_kind(&found["not_seen"], "waits"), Value::Null);
        let lock = &report(&scratch, "locks --strict --format json").json()["locks"][0];
        assert_eq!([&lock["name"], &lock["kind"]], ["accounts", "mutex"]);
        assert_eq!(lock["waiters"][0]["function"], "look_up");
        report(&scratch, "top --by cause").shows("mutex in look_up");
        let slept = folded(&scratch, "--weight wait").through("look_up;fetch_remote");
        assert!(slept > 0.7e9, "{sampler}: {slept}");
        if has("perf") {
            let mut script = Command::new("perf");
            script
                .args(["script", "-f", "-i"])
                .arg(scratch.path("perf.data"));
            Run::from(script.output().unwrap()).shows("fetch_remote");
        }
    }
}

#[test]
fn waits_that_are_too_short_to_catch_take_after_those_that_were_caught() {
    if !has_unprivileged_perf_events() {
        return;
    }
    let scratch = Scratch::new();
    record_scene(&scratch, "--off-cpu", "naps");
    let waits = report(&scratch, "flame --weight wait");
    assert!(
        waits.through(";nap;") > waits.through("") * 0.75,
        "{}",
        waits.out
    );
    assert!(waits.through("") > 0.3e9);
}

#[test]
fn one_wait_call_is_divided_by_its_callers() {
    let scratch = Scratch::new();
    record_scene(&scratch, "--off-cpu", "purposes");
    let found = overview(&scratch);
    let site = &of_kind(&found["topics"], "waits")["findings"][0];
    assert!(
        site["label"]
            .as_str()
            .unwrap()
            .contains("in wait_for_event")
    );
    let callers = [0, 1].map(|index| &site["by_caller"][index]["callers"][0]);
    assert_eq!(callers, ["await_client", "await_replica"], "{site}");
    report(&scratch, "top --by cause").shows("from await_replica");
}

#[test]
fn a_parked_thread_is_not_waiting_for_a_mutex() {
    let scratch = Scratch::new();
    record_scene(&scratch, "--off-cpu", "pool").says("futex in idle_worker");
    assert_eq!(
        *of_kind(&overview(&scratch)["topics"], "locks"),
        Value::Null
    );
}

#[test]
fn a_caller_whose_callees_are_each_small_has_its_total() {
    let scratch = Scratch::new();
    record_scene(&scratch, "", "phases");
    let found = overview(&scratch);
    let callers = of_kind(&found["topics"], "hot_callers");
    let labels: Vec<_> = callers["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["label"])
        .collect();
    assert_eq!(labels, ["parse"]);
    let total = report(&scratch, "flame").through(";parse");
    assert_eq!(number(&callers["findings"][0]["weight"]), total);
}

/// Records a scene that hangs, until both of its threads are seen to sleep on futexes.
fn record_hang(scratch: &Scratch, flags: &str, scene: &str) -> Value {
    let flags = format!("{flags} --off-cpu -- {} {scene}", scratch.compile("times"));
    let is_stuck = |report: Run| {
        let locks = report.json()["locks"].as_array().unwrap().clone();
        let long = locks.iter().filter(|it| number(&it["longest_ns"]) > 0.5e9);
        long.map(|it| number(&it["unended_waits"])).sum::<f64>() >= 2.0
    };
    LiveRecording::start(scratch, without_root(scratch, &flags))
        .wait_for_report("locks --format json", is_stuck)
        .detach();
    overview(scratch)
}

#[test]
fn a_deadlock_is_named_with_its_cycle() {
    if !may_attach() {
        return;
    }
    let scratch = Scratch::new();
    for sampler in samplers() {
        let found = record_hang(&scratch, sampler, "deadlock");
        let cycle = found["deadlocks"][0].as_array().unwrap();
        let row =
            |it: &Value| [&it["waiter"]["function"], &it["holds"], &it["wants"]].map(Value::clone);
        let mut rows: Vec<_> = cycle.iter().map(row).collect();
        rows.sort_by_key(|row| row[0].to_string());
        let truth = [
            ["report", "audit", "accounts"],
            ["transfer", "accounts", "audit"],
        ];
        assert_eq!(rows, truth, "{sampler}");
        assert!(number(&found["duration_ns"]) > 0.5e9);
        report(&scratch, "locks").shows("holds accounts and wants audit in transfer");
    }
    record_hang(&scratch, "", "join");
    report(&scratch, "overview")
        .shows("to end in rebuild_table")
        .shows("wants table");
    // That wait ends by itself.
    assert_eq!(
        record_hang(&scratch, "", "timeout")["deadlocks"],
        serde_json::json!([])
    );
}

#[test]
fn a_program_without_any_event_has_its_true_duration() {
    let scratch = Scratch::new();
    for sampler in samplers() {
        record(&scratch, &format!("{sampler} -F 1 -- sleep 0.3")).says("--off-cpu -- sleep 0.3");
        assert!(number(&overview(&scratch)["duration_ns"]) >= 0.3e9);
        let summary = report(&scratch, "summary --format json").json();
        assert!(
            number(&summary["end_ns"]) - number(&summary["start_ns"]) >= 0.3e9,
            "{summary}"
        );
    }
}

#[test]
fn a_binary_without_debug_info_and_an_interpreter_are_not_seen() {
    let scratch = Scratch::new();
    let program = scratch.compile("times");
    if has("strip") {
        let mut strip = Command::new("strip");
        assert!(
            strip
                .arg("-g")
                .arg(scratch.path("times"))
                .status()
                .unwrap()
                .success()
        );
        record(&scratch, &format!("-- {program} phases"))
            .says("times has no debug info; build it with -g");
    }
    if has("perl") {
        record(&scratch, "-- perl -e '$n++ while (times)[0] < 0.3'")
            .says("Perl functions that have no names");
        let found = overview(&scratch);
        let command = &of_kind(&found["not_seen"], "interpreted_frames")["command"];
        assert!(
            command
                .as_str()
                .unwrap()
                .starts_with("PERL5OPT=-d:NYTProf perl -e '"),
            "{command}"
        );
    }
}

#[test]
fn a_busy_program_is_not_taken_to_be_waiting() {
    if !has_unprivileged_perf_events() {
        return;
    }
    let scratch = Scratch::new();
    record_scene(&scratch, "", "unwaited");
    let time = &overview(&scratch)["time"];
    assert!(
        number(&time["user_ns"]) + number(&time["kernel_ns"]) > 0.5e9,
        "{time}"
    );
    // The sampler's own stops are no sleeps of the program's.
    record_scene(&scratch, &format!("{PTRACE} -F 4000"), "phases");
    let time = &overview(&scratch)["time"];
    assert!(
        number(&time["waiting_ns"]) < number(&time["elapsed_ns"]) / 10.0,
        "{time}"
    );
}

#[test]
fn a_thread_that_relocks_its_mutex_is_deadlocked_unless_it_has_been_let_go() {
    if !may_attach() {
        return;
    }
    let scratch = Scratch::new();
    record_scene(&scratch, "", "relock").says("holds accounts and wants accounts");
    record_scene(&scratch, "", "parked");
    assert_eq!(overview(&scratch)["deadlocks"], serde_json::json!([]));
}

#[test]
fn the_waits_of_a_process_that_may_not_be_traced_are_not_seen() {
    if !has_unprivileged_perf_events() {
        return;
    }
    let scratch = Scratch::new();
    let run = record_scene(&scratch, "--off-cpu", "secret");
    if !run.err.contains("trace:sleep") {
        // Here every user gets the stacks from the kernel.
        return drop(run.says("in wait_for_event"));
    }
    let missing = &overview(&scratch)["not_seen"];
    assert!(
        number(&of_kind(missing, "wait_stacks")["time_ns"]) > 0.3e9,
        "{missing}"
    );
    assert!(!missing.to_string().contains("frame pointers"), "{missing}");
}
