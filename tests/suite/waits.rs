//! Why it waited: switches, system calls, pairs, locks and wake-ups.

use crate::support::{NAMES, fed, trace};

/// `perf script` text from lines of thread, milliseconds, event with its payload, and function.
fn script(events: &[(u32, u32, &str, &str)]) -> String {
    let sample = |(tid, time, event, function): &(u32, u32, &str, &str)| {
        format!(
            "app {tid} [000] 1.{time:03}000: {event}\n\t10 {function} (/app)\n\t20 main (/app)\n\n"
        )
    };
    events.iter().map(sample).collect()
}

#[test]
fn switch_records_give_exact_waits() {
    let weigh = |flags: &str| {
        trace(&format!(
            "flame {NAMES} {flags} tests/data/perf/offcpu.data"
        ))
        .through("")
    };
    assert_eq!(
        (weigh("--weight wait"), weigh("--weight off-cpu")),
        (953_315_309.0, 980_344_634.0)
    );
    assert_eq!(weigh("--weight wait --thread sleeper"), 206_955_895.0);
    let from_text = trace("flame --weight wait tests/data/text/switches.txt.gz").through(";nap;");
    assert!((from_text - 206_955_895.0).abs() < 20_000.0, "{from_text}");
}

#[test]
fn wall_time_is_running_and_waiting_together() {
    let weigh = |flags: &str| trace(&format!("flame {flags} samples/waits.data")).through("");
    assert_eq!(
        weigh("--weight wall"),
        weigh("--weight off-cpu") + weigh("-t cpu-clock")
    );
    assert_eq!(weigh("--weight wall --slower-than 9s"), 0.0);
    let last_millisecond =
        trace("flame -x --weight wait --since -1ms tests/data/perf/offcpu.data").through("");
    assert!(last_millisecond <= 5e6, "{last_millisecond}");
    trace("flame --weight wall samples/perf.data").says("no context switches");
}

#[test]
fn raw_system_calls_get_their_names() {
    for path in ["perf/raw-syscalls.data", "text/raw-syscalls.txt.gz"] {
        trace(&format!("summary --timed tests/data/{path}")).shows("  clock_nanosleep ");
        let [lock, futex] = ["--weight lock", "--weight duration -t futex"]
            .map(|flags| trace(&format!("flame -x {flags} tests/data/{path}")).through(""));
        assert!(lock > 1e8 && lock < futex, "{lock} {futex}");
    }
}

#[test]
fn a_system_wide_recording_needs_no_switch_records() {
    let switch = |from, state, to| {
        format!(
            "sched:sched_switch: prev_comm=app prev_pid={from} prev_prio=120 prev_state={state} ==> next_comm=app next_pid={to} next_prio=120"
        )
    };
    let text = script(&[
        (1, 0, &switch(1, "S", 2), "read"),
        (
            2,
            30,
            "sched:sched_waking: comm=app pid=1 prio=120 target_cpu=000",
            "write",
        ),
        (2, 34, &switch(2, "R+", 1), "spin"),
        (1, 40, &switch(1, "X", 2), "exit"),
    ]);
    assert_eq!(
        fed("flame --weight wait", &text).ok().out,
        "main;read 34000000\n"
    );
    assert_eq!(
        fed("flame --weight off-cpu", &text).ok().out,
        "main;read 34000000\nmain;spin 6000000\n"
    );
    assert_eq!(
        fed("wakeup-latency --format json", &text).json()["events"][0]["latency_ns"],
        4_000_000
    );
}

#[test]
fn probes_and_declared_pairs_nest_and_are_clipped() {
    let text = script(&[
        (1, 0, "probe_app:work: (10)", "outer"),
        (1, 10, "probe_app:work: (10)", "inner"),
        (1, 15, "probe_app:work__return: (10 <- 20)", "inner"),
        (2, 20, "app:begin: len=5000", "send"),
        (2, 27, "app:end: ok=1", "send"),
        (1, 50, "probe_app:work__return: (10 <- 20)", "outer"),
    ]);
    assert_eq!(
        fed("flame --weight duration", &text).ok().out,
        "main;inner 5000000\nmain;outer 50000000\n"
    );
    assert_eq!(
        fed("flame --weight duration --since +40ms", &text).ok().out,
        "main;outer 10000000\n"
    );
    assert_eq!(
        fed("flame --slower-than 6ms", &text).ok().out,
        "main;outer 50000000\n"
    );
    assert_eq!(
        fed("flame --slower-than p99", &text).ok().out,
        "main;outer 50000000\n"
    );
    assert_eq!(
        fed("flame --pair app:begin:app:end --where 'len > 4096'", &text)
            .ok()
            .out,
        "main;send 7000000\n"
    );
    fed("list-timed --sort duration", &text).shows(" 50.000 probe_app:work");
}

#[test]
fn a_pair_that_matches_nothing_is_mentioned_beside_the_waits() {
    let text = script(&[
        (1, 0, "app:begin: len=1", "send"),
        (1, 7, "app:end: ok=1", "send"),
    ]);
    for command in ["list", "list-timed", "summary", "summary --timed"] {
        let run = trace(&format!(
            "{command} --format json --pair no_entry:no_exit samples/waits.data"
        ));
        assert_eq!(
            run.says("no entry and exit pairs were found").json()["warning_kinds"][0],
            "no_such_pair"
        );
        let run = fed(&format!("{command} --pair app:begin:app:end"), &text)
            .ok()
            .shows("7.000");
        assert!(!run.err.contains("--pair"), "{command}: {}", run.err);
    }
}

#[test]
fn a_weight_that_the_input_lacks_names_the_recording_command() {
    assert_eq!(
        trace("flame --weight wait samples/perf.data")
            .ok()
            .says("--switch-events")
            .out,
        ""
    );
    trace("flame --weight wait --slower-than 9s samples/waits.data")
        .ok()
        .says("that slow");
    trace("memory samples/perf.data")
        .ok()
        .says("heaptrack PROGRAM");
    trace("flame --weight wiat samples/perf.data").fails(2, "choose from samples, period");
}
